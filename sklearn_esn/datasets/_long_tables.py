"""Conversion of a long-format table (a row per time step) to a table with a row per sequence."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._io.tables import make_nested_table
from .._time.dates import parse_dates
from .._utils import dataframes
from .._utils.columns import factorize_ids, is_nested_column, to_numbers


def to_sequences(
    table: Any,
    id_column: Any,
    time_column: Any,
    *,
    static_columns: Sequence[Any] | None = None,
    return_ids: bool = False,
) -> Any:
    """Convert a long-format table to one row per sequence, for the `Reservoir*` estimators.

    Only the order of the times is used, so resample first if their spacing matters.

    Parameters
    ----------
    table : pandas, polars or pyarrow table
        One row per time step, in any order.
    id_column, time_column : str
        The columns, or levels of a pandas index, that hold each row's sequence id and its time.
    static_columns : list of str or None, default=None
        Columns with one value per sequence. None selects all that are constant in every sequence.
    return_ids : bool, default=False
        Also return the id of each row, to align labels or groups that are stored separately.

    Returns
    -------
    sequences : table
        From the same library, with one row per id, sorted by id. Static columns hold scalars, and
        the others arrays. The ids become the index of a pandas table. In other libraries they are
        omitted, since a column would be used as a feature.
    ids : ndarray
        Only with `return_ids`. Strings sort lexicographically: "s10" comes before "s2".

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_esn.datasets import to_sequences
    >>> long = pd.DataFrame(
    ...     {"id": list("abab"), "t": [1, 0, 0, 1], "x": [0.2, 0.3, 0.1, 0.4], "age": [7, 9, 7, 9]}
    ... )
    >>> to_sequences(long, "id", "t").to_dict("list")
    {'x': [array([0.1, 0.2]), array([0.3, 0.4])], 'age': [7, 9]}
    """
    if dataframes.get_column_names(table) is None:
        raise TypeError(f"table must be a pandas, polars or pyarrow table. Got {type(table)}.")
    if (index := dataframes.get_pandas_index(table)) is not None:
        levels = [name for name in (id_column, time_column) if name in index.names]
        table = table.reset_index([name for name in levels if name not in table.columns])
    names = dataframes.get_column_names(table) or []
    static_names = list(static_columns or ())
    if unknown := [name for name in (id_column, time_column, *static_names) if name not in names]:
        raise ValueError(f"table has no column {unknown[0]!r}. Its columns are {names}.")
    dataframes.check_unique_names(names, "table")
    columns = dict(zip(names, dataframes.read_columns(table), strict=True))
    id_codes, ids = factorize_ids(columns[id_column], id_column, "table")
    time_ranks = _rank_times(columns[time_column], time_column)
    if len(id_codes) == 0 or min(id_codes.min(), time_ranks.min()) < 0:
        raise ValueError(
            f"table must have rows, each with a value in {id_column!r} and in {time_column!r}. "
            "Fill in the missing values, or drop their rows."
        )
    order = np.lexsort((time_ranks, id_codes))
    id_codes = id_codes[order]
    is_same_id = np.diff(id_codes) == 0
    if (duplicates := np.flatnonzero(is_same_id & (np.diff(time_ranks[order]) == 0))).size:
        raise ValueError(
            f"Sequence {ids[id_codes[duplicates[0]]]} has several rows at the time "
            f"{columns[time_column][order[duplicates[0]]]}. Drop or average the duplicates or, "
            "if they are different channels, pivot them into columns."
        )
    starts = np.flatnonzero(np.append(True, ~is_same_id))

    channels = {}
    value_names = [name for name in names if name not in (id_column, time_column)]
    for name in value_names:
        values = columns[name][order]
        changes = np.flatnonzero(is_same_id & (np.diff(pd.factorize(values)[0]) != 0))
        must_be_static = name in static_names or not isinstance(values, np.ndarray)
        if changes.size and must_be_static:
            raise ValueError(
                f"Column {name!r} changes within sequence {ids[id_codes[changes[0]]]}, so it is "
                "not static. A channel must be numeric and not in static_columns. Convert the "
                "column, or remove it."
            )
        if changes.size or not (must_be_static or static_columns is None):
            channels[name] = np.split(values, starts[1:])
    if not channels:
        raise ValueError(
            "No column of table changes within a sequence. Check id_column, or pass "
            "static_columns, which makes all other columns channels."
        )
    table = dataframes.select_columns(table, value_names)
    sequences = make_nested_table(
        table,
        order[starts],
        channels,
        pd.Index(ids.tolist() if ids.dtype == object else ids, name=id_column),
    )
    return (sequences, ids) if return_ids else sequences


def _rank_times(times: Any, name: Any) -> np.ndarray:
    """Return the dense rank of each time, or -1 where it is missing."""
    if (numbers := to_numbers(times)) is not None:
        return pd.factorize(numbers, sort=True)[0]
    codes, unique_times = pd.factorize(times.astype(str) if is_nested_column(times) else times)
    if getattr(unique_times, "categories", unique_times).inferred_type == "time":
        unique_times = pd.to_timedelta(unique_times.astype(str))
    if (dates := parse_dates(unique_times)) is None:
        raise ValueError(
            f"time_column {name!r} holds neither numbers nor dates, so its order is undefined. "
            "Convert it to a numeric or datetime type."
        )
    return np.append(pd.factorize(dates, sort=True)[0], -1)[codes]
