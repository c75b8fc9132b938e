"""Parsing of the forecaster's input (arrays, series, tables, lists, dicts) into flat columns."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from .._data.series_index import InputFormat
from .._persistence import serializable
from .._time.dates import MAX_YEAR, MIN_YEAR, parse_dates
from .._utils.arrays import compute_offsets, is_series_list, locate_row, to_numeric_array
from .._utils.columns import factorize_ids, is_nested_column, read_column, serialize_dtype
from .._utils.dataframes import (
    check_unique_names,
    drop_arrow_index,
    get_column_names,
    get_pandas_index,
    is_dataframe,
    read_columns,
)

COVARIATE_PARAMETERS = "exog_columns", "past_columns", "static_columns"


@serializable
class KeyColumns(NamedTuple):
    """The labels of the columns that have a role. Covariates and targets are never the time."""

    id_columns: tuple[Any, ...] = ()
    time_column: Any = None
    covariate_columns: tuple[Any, ...] = ()
    target_columns: tuple[Any, ...] = ()  # empty if they are all other columns

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        """Return the columns that the parameters of a `StreamForecaster` name."""
        covariates = [to_label_tuple(params[name]) for name in COVARIATE_PARAMETERS]
        ids, targets = (to_label_tuple(params[name]) for name in ("id_column", "target_columns"))
        return cls(ids, params["time_column"], sum(covariates, ()), targets)

    def is_ignored(self, name: Any) -> bool:
        """Return True if the roles are given by name, and the column `name` has none."""
        labels = self.covariate_columns + self.target_columns
        is_by_name = bool(self.target_columns) and all(isinstance(label, str) for label in labels)
        return is_by_name and name not in (*self.id_columns, self.time_column, *labels)


@dataclass(frozen=True, kw_only=True)
class ParsedTable:
    """The columns of concatenated series. Within a series, rows are in input order."""

    columns: list[Any]  # a NumPy array if numeric, else a pandas Index; without ids and times
    column_names: list[Any] | None  # of `columns`
    all_column_names: list[Any] | None  # including the id and time columns
    lengths: np.ndarray
    times: Any  # a pandas Index or None; a list with one per series if they are incompatible
    declared_offset: Any  # the `freq` of the index
    ids: list[Any]  # unless `has_ids`, the name of each series, which may be None or repeated
    has_ids: bool = False
    input_format: InputFormat
    key_columns: KeyColumns
    input_name: str  # for error messages
    input_rows: np.ndarray | None = None  # the position of each row in a reordered long table

    @property
    def n_input_columns(self) -> int:
        """The number of columns, including the id and time columns."""
        return len(self.all_column_names or self.columns)

    def describe_series(self, index: Any) -> str:
        """Name series `index` for an error message."""
        if self.input_format.container == "single":
            return self.input_name
        return f"series {self.ids[index] if self.has_ids else int(index)!r} of {self.input_name}"

    def describe_series_at(self, row: Any) -> str:
        """Name the series that contains `row` for an error message."""
        return self.describe_series(locate_row(self.lengths, row)[0])

    def with_format(self, **changes: Any) -> Self:
        """Return a copy with some fields of `input_format` replaced."""
        return replace(self, input_format=replace(self.input_format, **changes))

    @property
    def series_indices(self) -> np.ndarray:
        """The series of each row."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return the rows in `mask`, without the series that have none."""
        offsets = compute_offsets(self.lengths)
        lengths = np.add.reduceat(mask, offsets, dtype=np.int64)
        indices = np.flatnonzero(lengths)
        times: Any
        if isinstance(self.times, list):
            masks = np.split(mask, offsets[1:])
            times = [None if self.times[i] is None else self.times[i][masks[i]] for i in indices]
        else:
            times = None if self.times is None else self.times[mask]
        return replace(
            self,
            columns=[column[mask] for column in self.columns],
            lengths=lengths[indices],
            times=times,
            ids=[self.ids[index] for index in indices],
            input_rows=None,
        )

    def pop_columns(self, names: Sequence[Any]) -> tuple[Self, list[Any]]:
        """Return a copy without the columns `names`, and those columns."""
        columns = dict(zip(self.column_names or (), self.columns, strict=True))
        removed = [columns.pop(name) for name in names]
        return replace(self, columns=list(columns.values()), column_names=list(columns)), removed


def to_label_tuple(labels: Any) -> tuple[Any, ...]:
    """Convert a parameter that is None, one column label or several to a tuple."""
    labels = () if labels is None else [labels] if np.isscalar(labels) else labels
    return tuple(label.item() if isinstance(label, np.generic) else label for label in labels)


def parse_table(
    data: Any, key_columns: KeyColumns, input_name: str, *, is_list: bool = False
) -> ParsedTable:
    """Parse an array, a series, a table, or a list or dict of them.

    If `is_list`, a list of equally long lists is several series, and not the rows of one.
    """
    if isinstance(data, Mapping) and not sparse.issparse(data):  # a DOK matrix is a dict
        ids = [_to_python_scalar(key) for key in data]
        table = _parse_items(list(data.values()), ids, key_columns, input_name)
        return replace(table, ids=ids, has_ids=True).with_format(container="dict")
    if is_list or is_series_list(data):
        items = list(data)
        return _parse_items(items, range(len(items)), key_columns, input_name)
    return _parse_item(data, key_columns, input_name)


def _parse_items(
    items: list[Any], keys: Sequence[Any], key_columns: KeyColumns, input_name: str
) -> ParsedTable:
    """Parse one series from each of `items`, and concatenate them."""
    if not items:
        raise ValueError(f"{input_name} is empty: it has no series.")
    tables = [
        _parse_item(item, key_columns, f"series {key!r} of {input_name}")
        for item, key in zip(items, keys, strict=True)
    ]
    first = tables[0]
    columns_by_series = [_match_columns(table, first) for table in tables]
    ids = [table.ids[0] for table in tables]
    times, declared_offset = _concatenate_times(tables)
    if first.input_format.library in ("polars", "pyarrow"):  # they have no index for the times
        names = (table.input_format.time_column for table in tables)
        first = first.with_format(time_column=next(filter(None, names), None))
    if any(table.input_format.time_dtype != first.input_format.time_dtype for table in tables):
        first = first.with_format(time_dtype=None)
    return replace(
        first.with_format(container="list", id_names=(), id_dtypes=(), time_level=0),
        columns=[_concatenate_column(parts) for parts in zip(*columns_by_series, strict=True)],
        lengths=np.concatenate([table.lengths for table in tables]),
        times=times,
        declared_offset=declared_offset,
        ids=ids,
        has_ids=None not in ids and len(set(ids)) == len(ids),
        input_name=input_name,
    )


def _match_columns(table: ParsedTable, first: ParsedTable) -> list[Any]:
    """Return the columns of the single series in `table`, in the column order of `first`."""
    if len(table.lengths) > 1:
        raise ValueError(
            f"Found several ids in {table.input_name}, expected one. Pass one long table instead."
        )
    names = table.column_names
    if first.column_names is None or names is None or names == first.column_names:
        if len(table.columns) == len(first.columns):
            return table.columns
        raise ValueError(
            f"Found {len(table.columns)} channels in {table.input_name}, but {len(first.columns)} "
            "in the first series."
        )
    if set(names) != set(first.column_names):
        raise ValueError(
            f"The columns of {table.input_name} are {names}, expected {first.column_names} as in "
            "the first series. Columns are matched by name: select or rename them."
        )
    return [table.columns[names.index(name)] for name in first.column_names]


def _concatenate_column(parts: Sequence[Any]) -> Any:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    values = np.concatenate([np.asarray(part, object) for part in parts])
    is_declared = all(getattr(part, "categories", part).dtype != object for part in parts)
    return (
        pd.CategoricalIndex(values) if is_declared else read_column(pd.Series(values, dtype=object))
    )


def _concatenate_times(tables: list[ParsedTable]) -> tuple[Any, Any]:
    """Return the `times` and the `declared_offset` of the concatenation of `tables`."""
    indexes = [table.times for table in tables]
    if all(index is None for index in indexes):
        return None, None
    index_types = {
        None if index is None else (index.dtype.kind, getattr(index, "tz", None))
        for index in indexes
    }
    offsets = {table.declared_offset for table in tables} - {None}
    if len(index_types) > 1 or len(offsets) > 1:
        return indexes, None
    return indexes[0].append(indexes[1:]).rename(indexes[0].name), next(iter(offsets), None)


def _parse_item(data: Any, key_columns: KeyColumns, input_name: str) -> ParsedTable:
    """Parse one array, series or table."""
    id_columns = key_columns.id_columns
    levels = [name for name in id_columns if is_pandas_dataframe(data) and name in data.index.names]
    if levels and (len(levels) == data.index.nlevels or len(levels) < len(id_columns)):
        data = data.reset_index(levels)  # the index has no time level, or only some of the ids
    index = get_pandas_index(data)
    library = "numpy" if index is None else "pandas"
    all_names = column_names = series_name = None
    if is_dataframe(data):
        all_names, column_names, columns = _read_dataframe(data, key_columns, input_name)
        library = "pandas" if index is not None else nw.from_native(data).implementation.value
        n_rows = len(data)
    else:
        if index is not None:
            series_name = _to_python_scalar(data.name)
        elif nw.dependencies.is_into_series(data):
            series = nw.from_native(data, series_only=True)
            library = series.implementation.value
            series_name = series.name or None
        array = _read_array(data, input_name)
        columns = [array] if array.ndim == 1 else list(array.T)
        n_rows = len(array)
    if n_rows == 0:
        raise ValueError(f"{input_name} is empty: it has 0 sample(s) (shape={np.shape(data)}).")
    table = ParsedTable(
        columns=columns,
        column_names=column_names,
        all_column_names=all_names,
        lengths=np.array([n_rows], np.int64),
        times=_read_index(index),
        declared_offset=getattr(index, "freq", None),
        ids=[series_name],
        input_format=InputFormat("single", library, column_names is None and array.ndim == 1),
        key_columns=key_columns,
        input_name=input_name,
    )
    if index is not None and _has_extension_dtype(index):
        table = table.with_format(time_dtype=serialize_dtype(index))
    if column_names is not None:
        table = _extract_time_column(table, data)
        if id_columns and set(id_columns) <= set(column_names):
            return _extract_id_columns(table, data)
    return _extract_index_levels(table) if getattr(table.times, "nlevels", 1) > 1 else table


def _read_array(data: Any, input_name: str) -> np.ndarray:
    array = to_numeric_array(data, input_name)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{input_name} has {array.ndim} dimensions, expected shape (n_steps,) or (n_steps, "
            "n_channels). Pass several series as a list of such arrays."
        )
    if len(array) and not array.size:
        raise ValueError(
            f"{input_name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def _read_dataframe(
    data: Any, key_columns: KeyColumns, input_name: str
) -> tuple[list[Any], list[Any], list[Any]]:
    """Return all column names of `data`, and the names and values of those that may be used."""
    check_unique_names(get_column_names(data) or [], input_name)
    data = drop_arrow_index(data)
    names = get_column_names(data) or []
    has_time = key_columns.time_column in (*names, getattr(get_pandas_index(data), "name", None))
    has_time = has_time and key_columns.time_column is not None
    columns = {
        name: column
        for name, column in zip(names, read_columns(data), strict=True)
        if not key_columns.is_ignored(name)
        or (not has_time and (_is_date_column(column) or str(name).lower() == "year"))
    }
    for name, column in columns.items():
        if is_nested_column(column):
            raise ValueError(
                f"Column {name!r} of {input_name} contains a sequence in each row, expected one "
                "row per time step. Call explode() on the table, and set id_column to its column "
                "of series ids."
            )
        if column.dtype.kind == "c":
            to_numeric_array(column, input_name)  # raises the error for complex data
    return names, list(columns), list(columns.values())


def _has_extension_dtype(index: pd.Index) -> bool:
    """Return True if `index` is nullable or backed by Arrow, like few indexes but many columns."""
    return hasattr(index.dtype, "numpy_dtype")


def _read_index(index: Any) -> Any:
    if index is None or not _has_extension_dtype(index):
        return index
    return pd.Index(read_column(index), name=index.name)


def _extract_time_column(table: ParsedTable, data: Any) -> ParsedTable:
    """Move the time column to `times`: the named one, else one of dates, else one of years."""
    keys = table.key_columns
    if keys.time_column is not None and keys.time_column in (table.column_names or ()):
        names = [keys.time_column]
    else:
        others = {
            name: column
            for name, column in zip(table.column_names or (), table.columns, strict=True)
            if name not in keys.id_columns + keys.covariate_columns + keys.target_columns
        }
        names = [name for name, column in others.items() if _is_date_column(column)]
        if len(names) > 1:
            raise ValueError(
                f"{table.input_name} has several date columns, {names}, expected at most one. "
                "Set time_column to the one with the time of each row."
            )
        names = names or [name for name in others if _is_year_column(table, name, others[name])]
    if not names:
        return table
    table, (times,) = table.pop_columns(names[:1])
    times = times.astype(np.float32) if times.dtype == np.float16 else times  # as pandas requires
    table = replace(table, times=pd.Index(times, name=names[0]), declared_offset=None)
    return table.with_format(time_column=names[0], time_dtype=serialize_dtype(data[names[0]]))


def _is_date_column(column: Any) -> bool:
    if isinstance(column, np.ndarray) or is_nested_column(column):
        return False
    values = getattr(column, "categories", column)
    return len(values) > 0 and parse_dates(values) is not None


def _is_year_column(table: ParsedTable, name: Any, column: Any) -> bool:
    """Return True if `column` is named "year", holds years, and the index has no dates."""
    if str(name).lower() != "year" or not _are_years(column):
        return False
    if table.times is not None and parse_dates(table.times) is not None:
        return False
    return bool(table.key_columns.id_columns) or len(np.unique(column)) == len(column)


def _are_years(values: Any) -> bool:
    return values.dtype.kind in "iu" and values.min() >= MIN_YEAR and values.max() <= MAX_YEAR


def _extract_id_columns(table: ParsedTable, data: Any) -> ParsedTable:
    """Split the long table `data`, parsed as `table`, into series by its id columns."""
    if table.input_format.time_column is None and table.times is not None:
        time_column = table.key_columns.time_column
        is_named = time_column is not None and table.times.name == time_column
        if table.times.nlevels > 1 or not (is_named or parse_dates(table.times) is not None):
            table = replace(table, times=None).with_format(time_dtype=None)  # only row numbers
    names = table.key_columns.id_columns
    table, id_columns = table.pop_columns(names)
    dtypes = tuple(serialize_dtype(data[name]) for name in names)
    table = table.with_format(container="long", id_names=names, id_dtypes=dtypes)
    return _group_by_id(table, id_columns)


def _extract_index_levels(table: ParsedTable) -> ParsedTable:
    """Split a table with a MultiIndex into series. One level is the time; the others are ids."""
    index = table.times
    id_names, time_name, *_ = table.key_columns
    levels = range(index.nlevels)
    named = [i for i in levels if time_name is not None and index.names[i] == time_name]
    candidates = [i for i in levels if index.names[i] not in id_names] or levels
    dated = [i for i in candidates if parse_dates(index.levels[i]) is not None]
    time_level = (named or dated or candidates)[-1]
    if not (named or dated or id_names) and _is_year_subperiod_index(index):
        raise ValueError(
            f"The index of {table.input_name} has a level of years and a level of periods within "
            "the year, expected (id, time). Convert it to dates or, if the years identify series, "
            "set id_column to that level."
        )
    id_columns = [
        pd.CategoricalIndex(pd.Categorical.from_codes(codes, level), name=level.name)
        for codes, level in zip(index.codes, index.levels, strict=True)
    ]
    del id_columns[time_level]
    table = table.with_format(
        container="levels",
        id_names=tuple(column.name for column in id_columns),
        id_dtypes=tuple(serialize_dtype(column.categories) for column in id_columns),
        time_level=time_level,
        series_name=table.ids[0],
        time_dtype=serialize_dtype(index.levels[time_level]),
    )
    offset = getattr(index.levels[time_level], "freq", None)
    times = _read_index(index.get_level_values(time_level))
    table = replace(table, times=times, declared_offset=offset)
    return _group_by_id(table, id_columns)


def _is_year_subperiod_index(index: pd.MultiIndex) -> bool:
    """Return True if `index` looks like (year, month), (year, day of year) or similar."""
    periods = index.levels[-1]
    return _are_years(index.levels[0]) and periods.dtype.kind in "iu" and periods.max() <= 366


def _group_by_id(table: ParsedTable, id_columns: list[Any]) -> ParsedTable:
    """Sort the rows stably by id, so that the series order does not depend on the row order."""
    series_indices = np.zeros(table.lengths[0], np.int64)
    factorized = []
    for column, name in zip(id_columns, table.input_format.id_names, strict=True):
        codes, uniques = factorize_ids(column, name, table.input_name)
        if (codes < 0).any():
            raise ValueError(
                f"Row {codes.argmin()} of {table.input_name} has a missing id. Set it or drop it."
            )
        factorized.append((codes, uniques))
        series_indices = series_indices * len(uniques) + codes
        if len(factorized) > 1:  # not every combination of ids occurs
            series_indices = pd.factorize(series_indices, sort=True)[0]
    lengths = np.bincount(series_indices)
    first_rows = compute_offsets(lengths)
    if (np.diff(series_indices) < 0).any():
        order = np.argsort(series_indices.astype(np.min_scalar_type(len(lengths))), kind="stable")
        times = None if table.times is None else table.times[order]
        columns = [column[order] for column in table.columns]
        table = replace(table, columns=columns, times=times, input_rows=order)
        first_rows = order[first_rows]
    parts = [map(_to_python_scalar, uniques[codes[first_rows]]) for codes, uniques in factorized]
    ids = list(parts[0] if len(parts) == 1 else zip(*parts, strict=True))
    return replace(table, lengths=lengths, ids=ids, has_ids=True)


def _to_python_scalar(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
