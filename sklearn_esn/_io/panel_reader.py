"""Conversion of the forecaster's input to `PanelData` and future covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.panel import FutureCovariates, PanelData
from .._data.series_index import SeriesIndex
from .._persistence import serializable
from .._time.calendar import CALENDAR_PERIODS, compute_calendar_phases, compute_period_lengths
from .._time.frequency import Frequency, Timeline
from .._utils.validation import make_invalid_state_error
from .panel_parser import KeyColumns, ParsedTable, parse_table
from .schema import Schema, fit_schema
from .time_grid import (
    TimeAlignment,
    align_continuation,
    align_to_time_grid,
    check_no_isolated_dates,
)

MISSING_OPTIONS = "error", "zero", "unknown"
_MAX_ZERO_FRACTION = 0.1  # of dates filled with zeros; beyond it, covariate effects are too biased


@serializable
@dataclass(frozen=True)
class TableReader:
    """The conversion rules that `fit` chose. It holds no per-series state."""

    key_columns: KeyColumns
    schema: Schema
    missing: str = "error"
    calendar_periods: tuple[str, ...] = ()

    def check_state(self) -> None:
        has_valid_periods = set(self.calendar_periods) <= set(CALENDAR_PERIODS)
        if self.missing not in MISSING_OPTIONS or not has_valid_periods:
            raise make_invalid_state_error()

    def parse_table(self, data: Any, input_name: str) -> ParsedTable:
        """Parse `data` with the fitted id and time columns."""
        return parse_table(data, self.key_columns, input_name)

    def read_history(
        self, data: Any, frequency: Frequency | None, input_name: str, end_times: Any = None
    ) -> tuple[PanelData, SeriesIndex]:
        """Read series from their start. See `align_to_time_grid` for the time parameters."""
        table = self.parse_table(data, input_name)
        alignment = align_to_time_grid(table, self.missing, frequency, end_times)
        return self._read_new_series(table, alignment)

    def read_continuation(
        self, table: ParsedTable, timeline: Timeline, is_new: np.ndarray, *, require_static: bool
    ) -> tuple[PanelData, Timeline]:
        """Read rows that follow `timeline` (see `align_continuation`), and advance it."""
        alignment = align_continuation(table, timeline, self.missing, is_new)
        return self._make_panel(table, alignment, require_static), alignment.timeline

    def read_values(self, table: ParsedTable, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of the steps that follow `timeline`, and the step of each input row."""
        alignment = align_continuation(table, timeline, self.missing)
        values, _ = self.schema.encode_table(table, require_static=False)
        if alignment.row_indices is None:
            return values, np.arange(len(values))
        return self._scatter_rows(values, alignment), alignment.row_indices

    def _read_new_series(
        self, table: ParsedTable, alignment: TimeAlignment
    ) -> tuple[PanelData, SeriesIndex]:
        panel = self._make_panel(table, alignment, require_static=True)
        dtype = self.schema.get_output_dtype(table)
        timeline = alignment.timeline
        return panel, SeriesIndex(table.ids, table.has_ids, timeline, table.input_format, dtype)

    def _make_panel(
        self, table: ParsedTable, alignment: TimeAlignment, require_static: bool
    ) -> PanelData:
        values, static_covariates = self.schema.encode_table(table, require_static=require_static)
        if alignment.lengths.sum() > len(values):
            is_placeholder = ~np.nan_to_num(values[:, self.schema.target_channels]).any(axis=1)
            check_no_isolated_dates(table, alignment, is_placeholder)
        if alignment.row_indices is not None:
            values = self._scatter_rows(values, alignment)
        calendar = compute_calendar_phases(
            alignment.timeline, alignment.time_ordinals, alignment.lengths, self.calendar_periods
        )
        return PanelData(values, alignment.lengths, static_covariates, calendar)

    def _scatter_rows(self, values: np.ndarray, alignment: TimeAlignment) -> np.ndarray:
        """Move each row to its step. Missing steps are NaN, or have zero targets if so set."""
        aligned = np.full((alignment.lengths.sum(), values.shape[1]), np.nan)
        if self.missing == "zero":
            aligned[:, self.schema.target_channels] = 0
        aligned[alignment.row_indices] = values
        return aligned

    def make_unobserved_panel(
        self, timeline: Timeline, time_ordinals: np.ndarray, lengths: np.ndarray
    ) -> PanelData:
        """Return series that have nothing but the calendar of `time_ordinals`."""
        schema = self.schema
        values = np.full((lengths.sum(), schema.count_channels(schema.dynamic_columns)), np.nan)
        static = np.full((len(lengths), schema.count_channels(schema.static_columns)), np.nan)
        calendar = compute_calendar_phases(timeline, time_ordinals, lengths, self.calendar_periods)
        return PanelData(values, lengths, static, calendar)

    def make_future_covariates(
        self, timeline: Timeline, time_ordinals: np.ndarray, values: np.ndarray | None
    ) -> FutureCovariates:
        """Combine `values` with the calendar features of the (n_series, n_steps) ordinals."""
        n_series, n_steps = time_ordinals.shape
        calendar = compute_calendar_phases(
            timeline, time_ordinals.ravel(), np.full(n_series, n_steps), self.calendar_periods
        )
        if values is None:
            values = np.empty((n_series, n_steps, 0))
        return FutureCovariates(values, calendar.reshape(n_series, n_steps, calendar.shape[1]))


def fit_reader(
    table: ParsedTable, params: dict[str, Any], end_times: Any = None
) -> tuple[TableReader, PanelData, SeriesIndex, np.ndarray]:
    """Choose the conversion rules for the training data `table`, and apply them.

    `params` are the forecaster's parameters. The last result is the time ordinal of each row.
    """
    _check_key_columns(table)
    schema = fit_schema(table, params)
    input_format = table.input_format
    # Later input is searched by name for the id and time columns that were detected here.
    id_columns, time_column, *_ = table.key_columns
    if time_column is None and input_format.is_long_table:
        time_column = input_format.time_column
    id_columns = id_columns or tuple(name for name in input_format.id_names if name is not None)
    covariates = tuple(schema.get_names(schema.covariate_columns))
    targets = tuple(schema.get_names(schema.selected_targets))
    key_columns = KeyColumns(id_columns, time_column, covariates, targets)

    if not input_format.is_long_table:
        # Report an undeclared id column before the duplicate dates that it causes.
        schema.encode_columns({i: table.columns[i][:100] for i in schema.target_columns}, "X")
    alignment = align_to_time_grid(table, params["missing"], end_times=end_times)
    period_lengths = compute_period_lengths(alignment.timeline, int(alignment.lengths.max()))
    reader = TableReader(key_columns, schema, params["missing"], tuple(period_lengths or ()))

    panel, series_index = reader._read_new_series(table, alignment)
    missing_fraction = 1 - table.lengths.sum() / alignment.lengths.sum()
    if reader.missing == "zero" and schema.future_columns and missing_fraction > _MAX_ZERO_FRACTION:
        raise ValueError(
            f"{missing_fraction:.0%} of the dates of X are missing. With missing='zero' their "
            "targets are 0 but their exog_columns are unknown, so the effects of exog_columns "
            "cannot be estimated. Add the rows with their covariates, or drop exog_columns."
        )
    return reader, panel, series_index, alignment.time_ordinals


def _check_key_columns(table: ParsedTable) -> None:
    """Raise ValueError if `id_column` or `time_column` names a column that X does not have."""
    id_columns, time_column, *_ = table.key_columns
    id_names = table.input_format.id_names
    times = table.times[0] if isinstance(table.times, list) else table.times
    time_name = getattr(times, "name", None)
    names = list(table.all_column_names or ())
    names += [name for name in (*id_names, time_name) if name not in (None, *names)]
    unmatched = [("id_column", label) for label in id_columns if label not in id_names]
    if time_column is not None and time_column != time_name:
        unmatched.append(("time_column", time_column))
    for parameter, label in unmatched:
        if label not in names or table.input_format.container == "single":
            raise ValueError(f"{parameter} names {label!r}, but X has the columns {names}.")


def locate_series(table: ParsedTable, series_index: SeriesIndex, *, by_name: bool) -> np.ndarray:
    """Return the position in `series_index` of each series of `table`, or -1 for a new series.

    Series are matched by id if both sides have ids, and otherwise by position. Unless `by_name`,
    the names of the series in a list count as ids only if all are known: they can be column names.
    """
    positions = np.array([series_index.positions.get(key, -1) for key in table.ids], np.intp)
    n_series = len(positions)
    container = table.input_format.container
    is_positional = container in ("single", "list")
    has_ids = not is_positional or (table.has_ids and by_name)
    are_all_matched = positions.min() >= 0 and len(set(positions.tolist())) == n_series
    if series_index.has_ids and (has_ids or are_all_matched):
        new_ids = [table.ids[index] for index in np.flatnonzero(positions < 0)]
        _check_id_types(new_ids, series_index.ids, table.input_name)
        return positions
    if n_series == len(series_index) and (is_positional or n_series == 1):
        return np.arange(n_series)
    hint = "Pass a list with one entry per series, in the same order"
    if series_index.has_ids:
        hint = f"Pass their ids, such as {series_index.ids[0]!r}, as dict keys or in a column"
    elif container == "list":
        hint += ". To use TimeSeriesSplit, fit on a long table that is sorted by time"
    elif container != "single":
        hint = f"The fitted series have no ids. {hint}, or fit on a dict or a long table"
    raise ValueError(
        f"{table.input_name} has {n_series} series, expected a continuation of each of "
        f"{len(series_index)} series. {hint}."
    )


def _check_id_types(new_ids: list[Any], fitted_ids: list[Any], input_name: str) -> None:
    """Raise ValueError for a new id such as "7" if 7 was fitted, as after a round trip via CSV."""

    def to_strings(key: Any) -> tuple[str, ...]:
        return tuple(map(str, key if isinstance(key, tuple) else [key]))

    id_type = type(fitted_ids[0])
    suspects = [key for key in new_ids if type(key) is not id_type or isinstance(key, tuple)]
    fitted_by_strings = {to_strings(key): key for key in fitted_ids} if suspects else {}
    for key in suspects:
        if to_strings(key) in fitted_by_strings:
            raise ValueError(
                f"{input_name} has the series id {key!r}, which differs only in type from the "
                f"fitted id {fitted_by_strings[to_strings(key)]!r}. Convert the ids to one type."
            )
