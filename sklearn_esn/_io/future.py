"""Reading of the `future` argument of a forecast: the series to forecast, and their covariates."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.panel import PanelData
from .._data.series_index import SeriesIndex
from .._time.frequency import Timeline
from .._utils.arrays import compute_offsets
from .panel_parser import ParsedTable, parse_table
from .panel_reader import TableReader, locate_series
from .time_grid import count_steps_ahead, find_first_ordinals


def parse_future(
    reader: TableReader, data: Any, n_steps: int, *, is_single: bool
) -> ParsedTable | None:
    """Parse `future`, which may be None. `is_single` describes the input that it continues."""
    has_covariates = bool(reader.schema.future_columns)
    if data is None and has_covariates:
        raise ValueError(f"future must contain the next {n_steps} rows of exog_columns.")
    if data is None or isinstance(data, ParsedTable):
        return data
    if isinstance(data, Mapping) and not has_covariates and not reader.schema.static_columns:
        data = dict.fromkeys(data, np.zeros(1))  # its keys only select series
    elif isinstance(data, Mapping) and not has_covariates:
        data = {key: np.zeros(1) if np.ndim(rows) == 0 else rows for key, rows in data.items()}
    elif isinstance(data, Mapping) and is_single:  # its keys are column names
        data = pd.DataFrame(data)
    is_list = not is_single and isinstance(data, list | tuple) and all(map(np.iterable, data))
    table = parse_table(data, reader.key_columns, "future", is_list=is_list)
    if not has_covariates and table.input_format.container in ("single", "list"):
        raise ValueError("future was passed, but the forecaster has no exog_columns.")
    return table


def select_future_series(
    reader: TableReader, table: ParsedTable, series_index: SeriesIndex
) -> tuple[np.ndarray, SeriesIndex, PanelData | None]:
    """Return the position in `series_index` of each series of `table` or -1, and their index.

    The last result has one unobserved row for each new series. Such a series starts where most
    series end, or else at its first date if that is later.
    """
    positions = locate_series(table, series_index, by_name=False)
    is_new = positions < 0
    if not is_new.any():
        return positions, series_index.take(positions), None
    median_series = series_index.timeline.last_ordinals.argsort()[len(series_index) // 2]
    timeline = series_index.timeline.take(np.where(is_new, median_series, positions))
    new_table = table.filter_rows(is_new.repeat(table.lengths))
    new = np.flatnonzero(is_new)
    steps = count_steps_ahead(new_table, timeline.take(new))
    first_steps = np.minimum.reduceat(steps, compute_offsets(new_table.lengths))
    start = timeline.take(new).advance_by(np.maximum(first_steps - 1, 0))
    last_ordinals = timeline.last_ordinals.copy()
    last_ordinals[new] = start.last_ordinals
    timeline = replace(timeline, last_ordinals=last_ordinals)

    static_names = reader.schema.get_names(reader.schema.static_columns)
    if not set(static_names) <= set(table.column_names or ()):
        raise ValueError(
            f"Found {new_table.describe_series(0)}, which has no observations, so "
            f"{table.input_name} must have the static_columns {static_names}."
        )
    panel = reader.make_unobserved_panel(start, start.last_ordinals, np.ones(len(new), np.int64))
    panel = replace(panel, static_covariates=reader.schema.encode_static(new_table))
    return positions, replace(series_index, ids=table.ids, timeline=timeline), panel


def read_future_covariates(
    reader: TableReader, table: ParsedTable | None, n_steps: int, timeline: Timeline
) -> np.ndarray:
    """Return the (n_series, n_steps, n_future_channels) covariates, with NaN where unknown.

    Rows with other dates are ignored. A date without a row is invalid if ``missing="error"``.
    """
    n_series = len(timeline.last_ordinals)
    if table is None or not reader.schema.future_columns:
        return np.empty((n_series, n_steps, 0))
    # Without dates, an extra row could be at either end, so the length must be exact.
    is_invalid = ~find_first_ordinals(table, timeline)[1] & (table.lengths != n_steps)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise ValueError(
            f"Found {table.lengths[index]} rows in {table.describe_series(index)}, but "
            f"expected one for each of the n_steps={n_steps} steps."
        )
    steps = count_steps_ahead(table, timeline)
    is_used = (steps >= 1) & (steps <= n_steps)
    cells = table.series_indices[is_used], steps[is_used] - 1
    has_row = np.zeros((n_series, n_steps), bool)
    has_row[cells] = True
    is_valid = has_row.all(axis=1) if reader.missing == "error" else has_row.any(axis=1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        ordinals = timeline.take([index]).get_future_ordinals(n_steps)[0]
        first, absent = ordinals[[0, has_row[index].argmin()]]
        format_time = timeline.get_frequency(index).format_time
        raise ValueError(
            f"Found no row for {format_time(absent)} in {table.describe_series(index)}, whose "
            f"n_steps={n_steps} steps start at {format_time(first)}. Add the missing rows, with "
            "NaN where a value is unknown."
        )
    rows = reader.schema.encode_future(table.filter_rows(is_used))
    values = np.full((n_series, n_steps, rows.shape[1]), np.nan)
    values[cells] = rows
    return values
