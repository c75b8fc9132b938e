"""Conversion to numeric arrays, shape and finiteness checks, and offsets of concatenated series."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .columns import is_nested_column, read_column, to_numbers
from .dataframes import get_column_names, has_only_numbers, is_dataframe, read_columns
from .memory import check_memory


def to_numeric_array(data: Any, input_name: str) -> np.ndarray:
    """Convert `data` to a real array with NaN for missing values, without copying if possible."""
    if type(data) is np.ndarray and data.dtype.kind == "f":
        return data
    if sparse.issparse(data):
        raise TypeError(f"{input_name} is sparse, but dense data is required. Call its toarray().")
    if hasattr(type(data), "chunks"):  # Dask, Zarr or HDF5
        check_memory(data.nbytes, f"Loading {input_name}", "Pass it in parts, or as a memory map.")
    if is_dataframe(data):
        if not has_only_numbers(data):
            columns = zip(get_column_names(data) or (), read_columns(data), strict=True)
            data = np.array([_to_channel(column, name, input_name) for name, column in columns]).T
    elif _is_series(data):
        data = _to_channel(read_column(data), getattr(data, "name", None), input_name)
    elif hasattr(type(data), "collect"):
        raise TypeError(f"{input_name} is a lazy table. Call its collect() first.")
    if np.ma.isMaskedArray(data):
        data = np.where(data.mask, np.nan, data.data)
    try:
        array = np.asarray(data)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{input_name} must contain only numbers, in rows of equal length: {error}. Remove "
            "text, dates and labels."
        ) from error
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported. Pass the real and imaginary parts of {input_name} as "
            "separate channels."
        )
    if array.dtype.kind not in "fiub":
        raise ValueError(
            f"{input_name} contains text or dates (dtype {array.dtype}). Convert it to numbers."
        )
    return array


def _is_series(data: Any) -> bool:
    return not isinstance(data, np.ndarray | list) and nw.dependencies.is_into_series(data)


def _to_channel(column: Any, name: Any, input_name: str) -> np.ndarray:
    """Return a result of `read_column` as numbers. Text is parsed."""
    if (numbers := to_numbers(column)) is not None:
        return numbers
    location = input_name if name is None else f"Column {name!r} of {input_name}"
    if is_nested_column(column):
        raise ValueError(
            f"{location} contains a sequence in each row, expected a number. ReservoirClassifier "
            "and ReservoirRegressor accept such tables."
        )
    if getattr(column, "categories", column).inferred_type.startswith(("date", "time", "period")):
        raise ValueError(f"{location} contains dates or times. Drop it.")
    try:
        return np.asarray(column, object).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{location} must contain only numbers: {error}. Remove text, dates and labels."
        ) from error


def check_input_shape(
    array: np.ndarray, input_name: str, ndims: tuple[int, ...], shape_hint: str, reshape_hint: str
) -> None:
    """Raise ValueError unless `array` is non-empty and its number of axes is in `ndims`."""
    if array.ndim > 0 and len(array) == 0:
        raise ValueError(f"{input_name} is empty: it has 0 sample(s) (shape={array.shape}).")
    if array.ndim == 1:
        raise ValueError(f"{input_name} is 1-D. {shape_hint} Reshape your data with {reshape_hint}")
    if array.ndim not in ndims:
        raise ValueError(f"{input_name} has {array.ndim} dimensions. {shape_hint}")
    if array.size == 0:
        raise ValueError(
            f"{input_name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is "
            "required: its samples are empty."
        )


def is_series_list(X: Any) -> bool:
    """Return True if `X` is a list or object array of series, False for a list of matrix rows."""
    if not isinstance(X, list | tuple):
        if getattr(X, "ndim", 1) != 1 or not hasattr(X, "dtype") or isinstance(X, np.generic):
            return False
        X = np.asarray(X)
        return X.dtype.kind == "O" and X.size > 0 and np.ndim(X[0]) > 0
    if len(X) == 0 or not np.iterable(X[0]) or isinstance(X[0], str):
        return False
    if not all(isinstance(item, list | tuple) for item in X):
        return True
    first_item: Any = X[0]
    return len(set(map(len, X))) > 1 or (len(first_item) > 0 and np.ndim(first_item[0]) > 0)


def get_compute_dtype(arrays: Iterable[Any]) -> np.dtype:
    """Return float32 if all `arrays` are float16 or float32, and float64 otherwise."""
    dtypes = {array.dtype for array in arrays}
    is_single_precision = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if is_single_precision else np.float64)


def is_all_finite(values: np.ndarray) -> bool:
    """Return True if `values` contains neither NaN nor infinity."""
    return bool(np.isfinite(values).all())


def find_invalid_value(values: np.ndarray, missing: str) -> tuple[int, str] | None:
    """Return the row and a description of the first invalid value in ``(n_steps, n_channels)``.

    Infinity is always invalid, and NaN is invalid unless ``missing="carry"``.
    """
    is_invalid = np.isinf(values) if missing == "carry" else ~np.isfinite(values)
    if not is_invalid.any():
        return None
    row, channel = divmod(int(is_invalid.argmax()), values.shape[1])
    if np.isinf(values[row, channel]):
        return row, f"channel {channel} is infinite (inf). Clip or remove that value."
    hint = "Impute the missing value, or set missing='carry' to forward-fill it."
    return row, f"channel {channel} is NaN. {hint}"


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the first row of each series in the concatenation of series with these `lengths`."""
    return lengths.cumsum() - lengths


def locate_row(lengths: np.ndarray, row: int | np.integer) -> tuple[int, int]:
    """Return the series index and the step of `row` in concatenated series with these `lengths`."""
    offsets = compute_offsets(lengths)
    series_index = int(np.searchsorted(offsets, row, side="right")) - 1
    return series_index, int(row - offsets[series_index])


def split_into_batches(sizes: np.ndarray, max_size: int, max_count: int) -> list[slice]:
    """Group consecutive items into batches of at most `max_count` items and `max_size` in total.

    An item that is larger than `max_size` forms its own batch.
    """
    ends = sizes.cumsum()
    if ends[-1] <= max_size and len(sizes) <= max_count:
        return [slice(0, len(sizes))]
    batches = []
    start = 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] - sizes[start] + max_size, side="right"))
        stop = min(max(stop, start + 1), start + max_count)
        batches.append(slice(start, stop))
        start = stop
    return batches


def find_spans(mask: np.ndarray) -> np.ndarray:
    """Return the start and the stop of each run of True in a 1-D `mask`, ``(n_spans, 2)``."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
