"""The conversion of one column of pandas, polars or pyarrow, which all estimators share.

`read_column` converts it to one of four kinds, and `write_column` converts labels back:

- numbers and booleans: a NumPy array, with NaN for nulls
- timestamps, durations and periods: the pandas Index of that kind
- labels, such as text, dates or any declared categories: a `pandas.CategoricalIndex`
- a sequence in each row: a pandas Index of objects
"""

__lazy_modules__ = ["pandas"]

import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_series, is_pyarrow_chunked_array

# To resolve a dtype that is not a NumPy dtype instance, pandas swaps the global warning filters,
# which corrupts them if two threads do it at once. Calls that cannot avoid that hold the lock.
OBJECT_DTYPE = np.dtype(object)
PANDAS_LOCK = threading.Lock()
# The results of pandas' infer_dtype for which an object column is numeric.
_NUMERIC_TYPES = "integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"
_PLAIN_TYPES = "string", "integer", "floating", "boolean"  # which a stored model can contain
# Labels such as "1", "2", "3", "4+" have at most this many numbers; measurements have more.
_MAX_NUMERIC_LABELS = 12


def read_column(column: Any) -> Any:
    """Convert a series of pandas or polars, a pandas Index or a pyarrow column."""
    if is_polars_series(column):
        return _read_polars_column(column.alias(""))  # polars can interpret a name as a pattern
    if is_pyarrow_chunked_array(column):
        return _read_arrow_column(column)
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _read_arrow_column(column.array.__arrow_array__())
    if isinstance(dtype, pd.SparseDtype):
        return read_column(column.astype(dtype.subtype))
    if dtype.kind in "mM" or isinstance(dtype, pd.CategoricalDtype | pd.PeriodDtype):
        return pd.Index(column)
    if dtype.kind in "fiubc":
        dtype = getattr(dtype, "numpy_dtype", dtype)
        if isinstance(column.dtype, np.dtype) or not column.hasnans:
            return column.to_numpy(dtype)
        return column.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type == "string":
        return _make_labels(*pd.factorize(column))
    values = column.to_numpy(OBJECT_DTYPE)
    is_missing = pd.isna(values)
    if inferred_type in ("integer", "decimal") and not is_missing.any():
        with suppress(OverflowError, ValueError):  # ids can exceed float64's precision
            if ((integers := values.astype(np.int64)) == values).all():
                return integers
    if inferred_type in _NUMERIC_TYPES or is_missing.all():
        return np.where(is_missing, np.nan, values).astype(np.float64)
    if isinstance(cell := values[is_missing.argmin()], tuple) or not isinstance(cell, Hashable):
        return pd.Index(values, OBJECT_DTYPE, tupleize_cols=False)
    return _make_labels(*pd.factorize(values))


def _make_labels(codes: np.ndarray, uniques: Any, *, is_declared: bool = False) -> Any:
    """Return a column of labels. Its categories have dtype object unless they were declared."""
    if len(uniques) == 0:
        return np.full(len(codes), np.nan)
    categories = pd.Index(uniques, None if is_declared else OBJECT_DTYPE, tupleize_cols=False)
    return pd.CategoricalIndex(pd.Categorical.from_codes(codes, categories))


def _read_arrow_column(column: Any) -> Any:
    arrow = _import_library("pyarrow")
    types = arrow.types
    dtype = column.type
    if types.is_timestamp(dtype) or types.is_duration(dtype):
        return _make_times(column.to_numpy(), getattr(dtype, "tz", None))
    if types.is_decimal(dtype) and dtype.scale == 0 and not column.null_count:
        with suppress(arrow.ArrowInvalid):
            return column.cast(arrow.int64()).to_numpy()
    if types.is_decimal(dtype) or types.is_null(dtype):
        return column.cast(arrow.float64()).to_numpy()
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_boolean(dtype):
        needs_cast = column.null_count and not types.is_floating(dtype)
        return (column.cast(arrow.float64(), safe=False) if needs_cast else column).to_numpy()
    if types.is_nested(dtype):
        return pd.Index(column.to_numpy(), OBJECT_DTYPE, tupleize_cols=False)
    if isinstance(dtype, arrow.BaseExtensionType) or types.is_string_view(dtype):
        return read_column(pd.Series(column.to_pylist()))
    is_declared = types.is_dictionary(dtype)
    values = decode_dictionary(column)
    encoded = values.dictionary_encode().combine_chunks()
    codes = encoded.indices.fill_null(-1).to_numpy()
    uniques = encoded.dictionary.to_pylist()
    if types.is_floating(values.type):  # NaN is missing, and cannot be a category
        unique_codes, uniques = pd.factorize(np.array(uniques, float))
        codes = np.append(unique_codes, -1)[codes]
    return _make_labels(codes, uniques, is_declared=is_declared)


def decode_dictionary(data: Any) -> Any:
    """Decode a pyarrow dictionary column, whose nulls NumPy would turn into one of its values."""
    if not (is_pyarrow_chunked_array(data) and hasattr(data.type, "index_type")):
        return data
    arrow = _import_library("pyarrow")
    is_view = arrow.types.is_string_view(data.type.value_type)  # which cannot be indexed
    dtype = arrow.large_string() if is_view else data.type.value_type
    chunks = [chunk.dictionary.cast(dtype).take(chunk.indices) for chunk in data.chunks]
    return arrow.chunked_array(chunks, dtype)


def _read_polars_column(column: Any) -> Any:
    polars = _import_library("polars")
    dtype = column.dtype
    if dtype in (polars.Datetime, polars.Duration):
        return _make_times(column.to_numpy(), getattr(dtype, "time_zone", None))  # in UTC
    if dtype.is_numeric() or dtype in (polars.Boolean, polars.Null):
        has_numpy_type = not (dtype.is_decimal() or "128" in str(dtype) or dtype == polars.Null)
        if not has_numpy_type and not getattr(dtype, "scale", 0):
            integers = column.cast(polars.Int64, strict=False)
            if not integers.null_count():
                return integers.to_numpy()
        is_exact = has_numpy_type and (dtype.is_float() or not column.null_count())
        return (column if is_exact else column.cast(polars.Float64)).to_numpy()
    if dtype.is_nested():
        cells = column.to_list() if dtype == polars.Struct else column.to_numpy()
        return pd.Index(np.fromiter(cells, object, len(column)), OBJECT_DTYPE, tupleize_cols=False)
    if dtype == polars.Object:
        return read_column(pd.Series(column.to_list(), dtype=OBJECT_DTYPE))
    is_declared = dtype in (polars.Categorical, polars.Enum)
    column = column.cast(polars.String) if is_declared else column
    uniques = column.drop_nulls().unique(maintain_order=True)
    if uniques.is_empty():
        return np.full(len(column), np.nan)
    codes = column.replace_strict(uniques, np.arange(len(uniques)), return_dtype=polars.Int32)
    return _make_labels(codes.fill_null(-1).to_numpy(), uniques.to_list(), is_declared=is_declared)


def _make_times(values: np.ndarray, timezone: str | None) -> pd.Index:
    times = pd.Index(values)
    return times if timezone is None else times.tz_localize("UTC").tz_convert(timezone)


def _import_library(library: str) -> Any:
    """Return polars or pyarrow, which is installed if the user has passed one of its tables."""
    return nw.Implementation.from_backend(library).to_native_namespace()  # type: ignore[arg-type]


def is_nested_column(column: Any) -> bool:
    """Return True if a result of `read_column` has a sequence in each row."""
    return not isinstance(column, np.ndarray) and column.dtype == object


def factorize_ids(column: Any, name: Any, input_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank of each row's id, -1 if it is null, and the ids in the order of value."""
    if is_nested_column(column):
        raise ValueError(f"Column {name!r} of {input_name} contains sequences, expected ids.")
    codes, ids = pd.factorize(column)
    if ids.dtype == np.float64 and (codes >= 0).all() and np.abs(ids).max(initial=0) >= 2**53:
        raise ValueError(
            f"Column {name!r} of {input_name} has ids above 2**53, which float64 cannot "
            "distinguish. Convert them to int64 or to text."
        )
    is_time = getattr(ids, "categories", ids).dtype.kind in "mM"
    ranks, ids = pd.factorize(np.asarray(ids, OBJECT_DTYPE if is_time else None), sort=True)
    return np.append(ranks, -1)[codes], ids


def to_numbers(column: Any) -> np.ndarray | None:
    """Return a result of `read_column` as numbers, or None unless its labels are numbers."""
    if isinstance(column, np.ndarray):
        return column
    if hasattr(column, "categories"):
        numbers = read_column(column.categories)
        if isinstance(numbers, np.ndarray):
            return np.append(numbers.astype(np.float64), np.nan)[column.codes]
    return None


def check_text_is_not_numeric(column: Any, name: Any, input_name: str) -> None:
    """Raise ValueError if a column of labels holds measurements that were parsed as text."""
    if not hasattr(column, "categories") or column.categories.dtype != object:
        return
    numbers = pd.to_numeric(column.categories.astype(str), errors="coerce").to_numpy(np.float64)
    is_number = np.isfinite(numbers)
    is_integer = np.where(is_number, numbers, 0.5) % 1 == 0  # integers alone can be codes
    if is_number.sum() > _MAX_NUMERIC_LABELS and is_number.mean() > 0.75 and not is_integer.all():
        example = column.categories[is_integer.argmin() if is_number.all() else is_number.argmin()]
        raise ValueError(
            f"Column {name!r} of {input_name} has numbers, but also the text {example!r}, so it "
            "would be treated as categorical. Convert it with pandas.to_numeric(column, "
            "errors='coerce') or, if its values are labels, to a categorical dtype."
        )


def serialize_dtype(column: Any) -> Any:
    """Return the dtype of a column or index as plain values, for `write_column`.

    The result is a name, a list of categories (a tuple if they are ordered), an Arrow schema in a
    dict, the precision of a polars decimal, or None to infer it.
    """
    if is_polars_series(column):
        dtype = nw.from_native(column, series_only=True).dtype
        if isinstance(dtype, nw.Enum):
            return list(dtype.categories)
        if isinstance(dtype, nw.Decimal) and dtype.scale == 0:
            return dtype.precision
        has_name = dtype.is_integer() or dtype.is_float() or dtype == nw.Categorical
        return type(dtype).__name__ if has_name else None
    if is_pyarrow_chunked_array(column) or isinstance(column.dtype, pd.ArrowDtype):
        arrow_type = column.type if hasattr(column, "type") else column.dtype.pyarrow_dtype
        schema = _import_library("pyarrow").schema([("", arrow_type)])
        return {"arrow": schema.serialize().to_pybytes().hex()}
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.dtype.categories
        if categories.inferred_type not in _PLAIN_TYPES:
            return "category"
        return tuple(categories.tolist()) if column.dtype.ordered else categories.tolist()
    return None if column.dtype.kind in "mM" else str(column.dtype)


def write_column(labels: pd.Index, indices: np.ndarray, library: str, dtype: Any) -> Any:
    """Return ``labels[indices]`` as a pandas Index, or as a polars or pyarrow column.

    `dtype` is a result of `serialize_dtype`. It is used if it can represent the labels, which may
    be new ids or later times.
    """
    is_ordered = isinstance(dtype, tuple)
    if isinstance(dtype, list | tuple):
        dtype = list(dict.fromkeys([*dtype, *labels.tolist()]))
    if library in ("polars", "pyarrow") and labels.dtype == object:
        type_names = sorted({type(label).__name__ for label in labels})
        if len(type_names) > 1:
            raise ValueError(
                f"The ids or names have the types {type_names}, which one {library} column cannot "
                "hold. Convert them to one type."
            )
    if library == "polars":
        return _write_polars_column(labels, dtype).gather(indices)
    if library == "pyarrow":
        return _import_library(library).chunked_array([_write_arrow(labels, indices, dtype)])
    if isinstance(dtype, dict):
        values = pd.arrays.ArrowExtensionArray(_write_arrow(labels, indices, dtype))
        return pd.Index(values, name=labels.name)
    if dtype is not None and dtype != str(labels.dtype):
        dtype = pd.CategoricalDtype(dtype, is_ordered) if isinstance(dtype, list) else dtype
        with suppress(OverflowError, TypeError, ValueError):
            converted = pd.Index(labels.tolist(), dtype, name=labels.name, tupleize_cols=False)
            labels = converted if converted.tolist() == labels.tolist() else labels
    return labels[indices]


def _write_arrow(labels: pd.Index, indices: np.ndarray, dtype: Any) -> Any:
    arrow = _import_library("pyarrow")
    values = arrow.array(labels if labels.dtype.kind in "fiubmM" else labels.tolist()).take(indices)
    with suppress(arrow.ArrowException):
        if isinstance(dtype, str):  # storage format 2 has only narwhals' name of the dtype
            series = nw.from_native(arrow.chunked_array([values]), series_only=True)
            return series.cast(getattr(nw, dtype)).to_native().combine_chunks()
        if dtype is not None:
            target = arrow.ipc.read_schema(arrow.py_buffer(bytes.fromhex(dtype["arrow"]))).types[0]
            if arrow.types.is_dictionary(target):
                values = values.cast(target.value_type).dictionary_encode()
            return values.cast(target)
    return values


def _write_polars_column(labels: pd.Index, dtype: Any) -> Any:
    polars = _import_library("polars")
    if labels.dtype.kind in "mM":
        times = labels.as_unit("ms") if labels.unit == "s" else labels  # polars has no seconds
        if (timezone := getattr(times, "tz", None)) is None:
            return polars.Series(times.to_numpy())
        column = polars.Series(times.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        return column.dt.convert_time_zone(getattr(timezone, "key", "UTC"))  # it has no offsets
    column = polars.Series(labels.to_numpy() if labels.dtype.kind in "fiub" else labels.tolist())
    if dtype is None:
        return column
    if isinstance(dtype, str):
        dtype = getattr(polars, dtype)
    else:
        dtype = polars.Enum(dtype) if isinstance(dtype, list) else polars.Decimal(dtype, 0)
    converted = column.cast(dtype, strict=False)
    return converted if converted.to_list() == column.to_list() else column
