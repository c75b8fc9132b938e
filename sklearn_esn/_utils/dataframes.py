"""Uniform access to the columns and the index of pandas, polars and pyarrow tables."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_pyarrow_table

from .columns import PANDAS_LOCK, read_column

# The polars and pyarrow types, in lower case, that NumPy has too.
_NUMBER_TYPES = {"float", "double", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def is_dataframe(data: Any) -> bool:
    """Return True if `data` is an in-memory data frame of any supported library."""
    if isinstance(data, np.ndarray | list | tuple | float | int):  # faster than narwhals' check
        return False
    return nw.dependencies.is_into_dataframe(data)


def get_column_names(data: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None for any other object."""
    if is_pandas_dataframe(data):  # narwhals rejects duplicate names
        return data.columns.tolist()
    if is_pyarrow_table(data):
        return data.column_names
    return nw.from_native(data).columns if is_dataframe(data) else None


def check_unique_names(names: list[Any], input_name: str) -> None:
    """Raise ValueError if a column name occurs twice."""
    if len(set(names)) < len(names):
        raise ValueError(f"{input_name} has duplicate column names: {names}. Rename them.")


def get_pandas_index(data: Any) -> Any:
    """Return the index of a pandas DataFrame or Series, or None for any other object."""
    return data.index if is_pandas_dataframe(data) or is_pandas_series(data) else None


def select_columns(table: Any, names: Sequence[Any]) -> Any:
    """Return a table of the same library with the columns `names`, in that order."""
    # Unlike polars' `select`, indexing does not interpret "*" or "^...$" as a pattern.
    return table.select(list(names)) if is_pyarrow_table(table) else table[list(names)]


def reorder_columns(data: Any, names: Sequence[Any] | None, input_name: str) -> Any:
    """Return `data` with its columns in the order of `names`, if both have column names."""
    actual = get_column_names(data)
    if names is None or actual is None or actual == list(names):
        return data
    if len(actual) == len(names) == len(set(actual)) and set(actual) == set(names):
        return select_columns(data, names)
    if not all(any(isinstance(name, str) for name in labels) for labels in (actual, names)):
        return data  # pandas' default integer labels do not count as names
    raise ValueError(
        f"{input_name} has the columns {actual}, expected {list(names)}. Columns are matched by "
        "name: select or rename them."
    )


def drop_arrow_index(data: Any) -> Any:
    """Drop the columns in which pyarrow and Parquet store an unnamed integer pandas index."""
    if not is_dataframe(data) or is_pandas_dataframe(data):
        return data
    names = get_column_names(data) or []
    index_names = [name for name in names if name.startswith("__index_level_")]
    dropped = [name for name in index_names if read_column(data[name]).dtype.kind in "iu"]
    if not dropped:
        return data
    return select_columns(data, [name for name in names if name not in dropped])


def get_native_columns(table: Any) -> list[Any]:
    """Return the columns of `table` as series of its library."""
    if is_pandas_dataframe(table):
        return [column for _, column in table.items()]
    return table.columns if is_pyarrow_table(table) else table.get_columns()


def _get_pandas_dtypes(table: Any) -> set[Any]:
    with PANDAS_LOCK:
        return set(table.dtypes.tolist())


def has_only_numbers(table: Any) -> bool:
    """Return True if ``np.asarray(table)`` converts every column as `read_column` would."""
    if is_pandas_dataframe(table):
        dtypes = _get_pandas_dtypes(table)
        return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)
    dtypes = {column.type for column in table.columns} if is_pyarrow_table(table) else table.dtypes
    return all(str(dtype).lower() in _NUMBER_TYPES for dtype in set(dtypes))


def read_columns(table: Any) -> list[Any]:
    """Return the result of `read_column` for each column of `table`."""
    # For wide or many small tables, accessing pandas columns one by one would dominate the time.
    if is_pandas_dataframe(table) and _get_pandas_dtypes(table) == {np.dtype(np.float64)}:
        return list(table.to_numpy().T)
    return list(map(read_column, get_native_columns(table)))


def read_non_numeric_columns(table: Any) -> dict[Any, Any]:
    """Return the columns for which `read_column` does not return numbers, by name."""
    if has_only_numbers(table):
        return {}
    columns = zip(get_column_names(table) or (), read_columns(table), strict=True)
    return {name: column for name, column in columns if not isinstance(column, np.ndarray)}
