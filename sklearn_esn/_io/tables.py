"""Feature names, dates and row alignment of table input, and construction of nested tables."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import is_pyarrow_table
from sklearn.utils.validation import validate_data

from .._time.dates import parse_dates
from .._utils.dataframes import (
    check_unique_names,
    drop_arrow_index,
    get_column_names,
    get_native_columns,
    get_pandas_index,
    is_dataframe,
    read_non_numeric_columns,
    select_columns,
)


def check_feature_names(
    estimator: Any, names: Sequence[Any] | None, n_features: int, *, reset: bool
) -> None:
    """Validate the feature names and count as scikit-learn does, or record them if `reset`."""
    fitted_names = getattr(estimator, "feature_names_in_", None)
    if names is not None and not any(isinstance(name, str) for name in names):
        names = None
    if names is None or fitted_names is None:
        has_same_names = names is fitted_names
    else:
        has_same_names = list(names) == list(fitted_names)
    # validate_data takes as long as running a short series, so it is skipped where possible.
    if reset and names is None:
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = n_features
    elif reset or not has_same_names or n_features != estimator.n_features_in_:
        placeholder: Any = np.empty((1, n_features))
        if names is not None:
            placeholder = pd.DataFrame(placeholder, columns=pd.Index(names))
        validate_data(estimator, placeholder, reset=reset, skip_check_array=True)


def extract_dates(data: Any, input_name: str) -> tuple[Any, Any]:
    """Return `data` without its date column, and the dates of that column or index, or None."""
    if is_pyarrow_table(data):  # unlike pandas, its columns are accessible only by unique names
        check_unique_names(data.column_names, input_name)
    data = drop_arrow_index(data)
    candidates = read_non_numeric_columns(data) if is_dataframe(data) else {}
    parsed_columns = {name: parse_dates(values) for name, values in candidates.items()}
    date_names = [name for name, dates in parsed_columns.items() if dates is not None]
    if len(date_names) > 1:
        raise ValueError(
            f"{input_name} has several date columns, {date_names}, expected at most one. Dates "
            "cannot be channels: keep only the column with the timestamp of each row."
        )
    if not date_names:
        index = get_pandas_index(data)
        return data, None if index is None else parse_dates(index)
    channel_names = [name for name in get_column_names(data) or () if name not in date_names]
    if not channel_names:
        raise ValueError(f"{input_name} contains only dates. Add a numeric column.")
    return select_columns(data, channel_names), parsed_columns[date_names[0]]


def check_dates_sorted(dates: Any, input_name: str) -> None:
    """Raise ValueError if `dates` decrease. Irregular, duplicate and missing dates are allowed."""
    if dates is None or (dates := dates.dropna()).is_monotonic_increasing:
        return
    row = int(np.argmax(dates[1:] < dates[:-1]))
    raise ValueError(
        f"The dates of {input_name} are out of order: {dates[row + 1]} follows {dates[row]}, "
        "expected ascending order. Sort the rows by date or, if they belong to several series, "
        "pass a list with one table per series."
    )


def check_index_aligned(x_index: Any, other_index: Any, input_name: str) -> None:
    """Raise ValueError if `other_index`, the index of `input_name`, differs from that of `X`."""
    if x_index is None or other_index is None or x_index.equals(other_index):
        return
    for first, second in ((x_index, other_index), (other_index, x_index)):
        if _is_default_index(first) and (
            second.dtype.kind != "i" or second.is_monotonic_increasing
        ):
            return
    x_dates = parse_dates(x_index)
    other_dates = parse_dates(other_index)
    if x_dates is not None and other_dates is not None:
        x_index = x_dates
        other_index = other_dates
    is_different = np.asarray(x_index, object) != np.asarray(other_index, object)
    if is_different.any():
        row = int(is_different.argmax())
        raise ValueError(
            f"The index of {input_name} does not match the index of X: row {row} is "
            f"{other_index[row]}, expected {x_index[row]}. Align the indexes, or call to_numpy() "
            "to match rows by position."
        )


def check_labels_aligned(x_index: Any, other_index: Any, input_name: str) -> None:
    """Like `check_index_aligned` for samples, which may have been shuffled and then relabelled."""
    if x_index.equals(other_index):
        return
    is_shared = other_index.isin(x_index)
    is_relabelled = _is_default_index(x_index) or _is_default_index(other_index)
    if is_shared.all() or (is_shared.any() and not is_relabelled):
        check_index_aligned(x_index, other_index, input_name)


def _is_default_index(index: Any) -> bool:
    """Return True for 0, 1, 2, ..., which only indicates that rows are in their original order."""
    return index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def make_nested_table(
    table: Any, row_indices: np.ndarray, columns: dict[Any, Any], index: Any = None
) -> Any:
    """Return the rows `row_indices` of `table`, with `columns` set to arrays or lists of arrays.

    `index` replaces the index of a pandas table, and is ignored for other libraries.
    """
    if nw.dependencies.is_pandas_dataframe(table):
        table = table.iloc[row_indices].copy()
        for name, column in columns.items():
            is_list = isinstance(column, list)
            table[name] = np.fromiter(column, object, len(column)) if is_list else column
        return table if index is None else table.set_axis(index)
    rows = table.take(row_indices) if is_pyarrow_table(table) else table[row_indices]
    unchanged = dict(zip(get_column_names(rows) or (), get_native_columns(rows), strict=True))
    return nw.from_dict(unchanged | columns, backend=nw.get_native_namespace(table)).to_native()
