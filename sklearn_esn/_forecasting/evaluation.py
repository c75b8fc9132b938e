"""Rolling-origin evaluation: the implementation of `StreamForecaster.score` and `.backtest`."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.panel import FutureCovariates, PanelData
from .._data.series_index import SeriesIndex
from .._io.panel_parser import KeyColumns, ParsedTable, parse_table
from .._io.panel_reader import fit_reader, locate_series
from .._io.panel_writer import make_column, make_id_columns, make_table, make_time_column
from .._io.schema import Schema
from .._io.time_grid import find_first_ordinals
from .._preprocessing.imputation import forward_fill
from .._time.frequency import Timeline
from .._utils.arrays import split_into_batches
from .closed_loop import ClosedLoopModel
from .fitted import FittedForecaster
from .fitting import FitResult
from .protocol import ForecastModel, SeriesState, concatenate_states, select_series

_BACKTEST_COLUMNS = {"origin", "time", "step", "target", "truth", "forecast", "lower", "upper"}
_MAX_BATCH_VALUES = 2**22  # bounds the memory of the forecasts and covariates in `score`


def compute_mean_absolute_error(fitted: FittedForecaster, table: ParsedTable) -> float:
    """Return the mean absolute error of forecasts from every origin in `table`."""
    total = 0.0
    n_errors = 0
    for state, panel in _iter_continuations(fitted, table):
        for errors in _iter_rolling_errors(fitted, state, panel):
            total += np.nansum(np.abs(errors))
            n_errors += (~np.isnan(errors)).sum()
    if n_errors == 0:
        raise ValueError("X has no value to score: every target after its history is NaN.")
    return float(total / n_errors)


def _iter_continuations(
    fitted: FittedForecaster, table: ParsedTable
) -> Iterator[tuple[SeriesState, PanelData]]:
    """Yield states and the rows that follow: first of continued series, then of all others."""
    missing = fitted.reader.missing
    fitted_timeline = fitted.series_index.timeline
    positions = locate_series(table, fitted.series_index, by_name=True)
    is_fitted = positions >= 0
    timeline = fitted_timeline.take(np.maximum(positions, 0))
    first_ordinals, has_times = find_first_ordinals(table, timeline)
    distances = first_ordinals - timeline.last_ordinals
    step = timeline.get_future_ordinals(1)[:, 0] - timeline.last_ordinals
    is_next = (distances > 0) & ((distances < 1.5 * step) | (missing != "error"))
    is_continued = is_fitted & (is_next | ~has_times)
    # After a short gap, as from TimeSeriesSplit(gap=...), the fitted rows are still the history.
    n_skipped = np.nan_to_num(timeline.count_steps_to(first_ordinals) - 1).astype(np.int64)
    max_gap = max(fitted.horizon, fitted.model.lags // 2)
    is_after_gap = is_fitted & ~is_continued & (n_skipped > 0) & (n_skipped <= max_gap)
    if isinstance(fitted.model, ClosedLoopModel):  # it restarts better than it bridges a gap
        is_after_gap &= table.lengths < 2 * fitted.model.washout
    # A fold may end among the rows of one date, whose other rows `fit` then filled in as missing.
    is_split_date = is_fitted & has_times & (distances == 0) & (missing != "error")

    is_concurrent = ~is_fitted & (first_ordinals < fitted_timeline.last_ordinals.max())
    if is_concurrent.any() and not fitted.is_subsample:
        warnings.warn(
            "X has new series within the fitted time range, so the score does not measure future "
            "performance. To split in time with TimeSeriesSplit, pass one long table, sorted by "
            "time.",
            stacklevel=4,
        )
    is_overlapping = is_fitted & has_times & (distances <= 0)
    if missing == "zero" and table.input_format.is_long_table and is_overlapping.any():
        warnings.warn(
            "X has dates that were fitted. If the rows of a date were split between fit and score, "
            "missing='zero' replaced the other part by zeros, so the score is wrong. Split between "
            "dates, as with cv=[(np.flatnonzero(dates < cut), np.flatnonzero(dates >= cut))].",
            stacklevel=4,
        )

    has_state = is_continued | is_split_date | is_after_gap
    panel, _ = fitted.reader.read_continuation(
        table, timeline, ~is_continued, require_static=not has_state.all()
    )
    if len(resumed := np.flatnonzero(is_after_gap)):
        lengths = n_skipped[resumed]
        ordinals = timeline.take(resumed).get_future_ordinals(lengths.max())
        ordinals = ordinals[np.arange(lengths.max()) < lengths[:, None]]
        gap = fitted.reader.make_unobserved_panel(timeline.take(resumed), ordinals, lengths)
        state = select_series(fitted.series_state, positions[resumed])
        yield fitted.model.advance_state(state, gap), panel.take(resumed)
    if len(old := np.flatnonzero(has_state & ~is_after_gap & (panel.lengths > is_split_date))):
        state = select_series(fitted.series_state, positions[old])
        yield state, panel.take(old, is_split_date[old].astype(int))
    if len(new := np.flatnonzero(~has_state & (panel.lengths > 1))):
        n_history = panel.lengths[new] // 2  # their first rows serve as history
        if isinstance(fitted.model, ClosedLoopModel):
            n_history = np.minimum(n_history, max(fitted.model.washout, 1))
        yield fitted.model.compute_state(panel.take(new, 0, n_history)), panel.take(new, n_history)


def _iter_rolling_errors(
    fitted: FittedForecaster, state: SeriesState, panel: PanelData
) -> Iterator[np.ndarray]:
    """Yield batches of errors of the forecasts that start at each row with a full horizon left."""
    horizon = min(fitted.horizon, int(panel.lengths.max()))
    y_true = panel.values[:, fitted.reader.schema.target_channels]
    covariates = _fill_future_covariates(panel, fitted.reader.schema)
    n_origins = np.maximum(panel.lengths - horizon + 1, 1)
    n_columns = panel.values.shape[1] + panel.calendar.shape[1]
    batch_size = max(_MAX_BATCH_VALUES // (horizon * n_columns), 1)
    for group in split_into_batches(n_origins, batch_size, len(n_origins)):
        indices = np.arange(group.start, group.stop)
        group_state = select_series(state, indices)
        for start in range(0, n_origins[group].max(), batch_size):  # repeats only for one series
            batch = panel.take(indices, start, np.minimum(n_origins[group], start + batch_size))
            origins = np.arange(len(batch.values))
            steps = start + origins - np.repeat(batch.offsets, batch.lengths)
            origin_series = np.repeat(indices, batch.lengths)
            rows, exists = _get_horizon_rows(panel, origin_series, steps, horizon)
            future = FutureCovariates(covariates[rows], panel.calendar[rows])
            outputs = fitted.model.forecast_rolling(group_state, batch, origins, future)
            yield (fitted.select_targets(outputs) - y_true[rows])[exists]
            if start + batch_size < n_origins[group].max():
                group_state = fitted.model.advance_state(group_state, batch)


def _fill_future_covariates(panel: PanelData, schema: Schema) -> np.ndarray:
    """Return the ``(rows, channels)`` future covariates, forward filled from an initial 0."""
    return forward_fill(panel.with_values(panel.values[:, schema.future_channels]))


def _get_horizon_rows(
    panel: PanelData, series_indices: np.ndarray, starts: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``(origins, horizon)`` row indices from step `starts` on, and which ones exist."""
    steps = starts[:, None] + np.arange(horizon)
    lengths = panel.lengths[series_indices, None]
    return panel.offsets[series_indices, None] + np.minimum(steps, lengths - 1), steps < lengths


def run_backtest(
    fit_model: Callable[..., FitResult],
    X: Any,
    params: dict[str, Any],
    *,
    distances: np.ndarray,
    levels: dict[str, float],
    gap: int,
    refit: bool,
    on_progress: Callable[[float], object],
) -> Any:
    """Return the backtest table, for origins at descending `distances` from the end of `X`.

    `levels` has the quantile level of each column. The first `gap` steps of a forecast are omitted.
    """
    reader, panel, series_index, time_ordinals = fit_reader(
        parse_table(X, KeyColumns.from_params(params), "X"), params
    )
    schema = reader.schema
    timeline = series_index.timeline
    covariates = _fill_future_covariates(panel, schema)
    n_fits = len(distances) if refit else 1
    history_lengths = _compute_history_lengths(panel, timeline, time_ordinals, distances)
    unique_levels, level_indices = np.unique(list(levels.values()), return_inverse=True)
    results = []
    for fold, lengths in enumerate(history_lengths):
        started = np.flatnonzero(lengths)
        if refit or fold == 0:
            history = panel.take(started, 0, lengths[started])
            model, state, target_indices = fit_model(
                history, schema, timeline, lambda fraction: on_progress(fraction / n_fits)
            )
        else:
            model, state = _update_model(model, state, panel, history_lengths[fold - 1], lengths)
        ongoing = np.flatnonzero(lengths[started] < panel.lengths[started])
        if len(ongoing) == 0:
            continue
        indices = started[ongoing]
        rows, exists = _get_horizon_rows(panel, indices, lengths[indices], int(params["horizon"]))
        exists[:, :gap] = False
        future = FutureCovariates(covariates[rows], panel.calendar[rows])
        ongoing_state = select_series(state, ongoing)
        forecasts = model.forecast(ongoing_state, future)
        bounds = model.forecast_quantiles(ongoing_state, future, unique_levels)[..., level_indices]
        values = np.concatenate([forecasts[..., None], bounds], axis=-1)
        values = values if target_indices is None else values[:, :, list(target_indices)]
        origins = np.broadcast_to(rows[:, :1] - 1, rows.shape)
        results.append((origins[exists], rows[exists], values[exists]))

    # One output row for each series, origin, step and target, in that order.
    origins, rows, values = map(np.concatenate, zip(*results, strict=True))
    y_true = panel.values[rows][:, schema.target_channels, None]
    order = np.lexsort((rows, origins))
    values = np.concatenate([y_true, values], axis=-1)[order].reshape(-1, 2 + len(levels))
    origins = np.repeat(origins[order], len(schema.target_names))
    rows = np.repeat(rows[order], len(schema.target_names))
    indices = panel.find_series_indices(rows)
    columns = _make_named_id_columns(series_index, indices)
    columns["origin"] = make_time_column(series_index, indices, time_ordinals[origins])
    columns["time"] = make_time_column(series_index, indices, time_ordinals[rows])
    columns["step"] = rows - origins
    if len(schema.target_names) > 1:
        targets = np.arange(len(rows)) % len(schema.target_names)
        columns["target"] = make_column(schema.target_names, targets, series_index.input_format)
    columns |= dict(zip(("truth", "forecast", *levels), values.T, strict=True))
    return make_table(columns, series_index.input_format)


def _compute_history_lengths(
    panel: PanelData, timeline: Timeline, time_ordinals: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Return the ``(origins, series)`` number of rows up to origins at `distances` from the end.

    Series with a common frequency share their origins, so that no series leaks another's future.
    """
    frequency = timeline.frequencies[0]
    n_steps = int(panel.lengths.max())
    if has_dates := len(timeline.frequencies) == 1 and frequency.is_temporal:
        dates = np.unique(time_ordinals)
        steps = frequency.count_steps(dates, np.full(len(dates), dates[-1]), panel.n_series)
        dates = dates[~np.isnan(steps)]
        n_steps = len(dates)
    if distances[0] >= n_steps:
        raise ValueError(
            f"X has {n_steps} steps, but the first origin would lie {distances[0]} steps before "
            "its end. Lower n_origins, step, gap or horizon."
        )
    if not has_dates:
        return np.maximum(panel.lengths - distances[:, None], 0)
    masks = (time_ordinals <= origin for origin in dates[-1 - distances])
    return np.array([np.add.reduceat(mask, panel.offsets, dtype=np.int64) for mask in masks])


def _update_model(
    model: ForecastModel, state: SeriesState, panel: PanelData, start: np.ndarray, stop: np.ndarray
) -> tuple[ForecastModel, SeriesState]:
    """Learn from steps `start` to `stop` of each series. A state omits the series without rows."""
    started = np.flatnonzero(start)
    parts = [(started, state)]
    if len(old := np.flatnonzero((start > 0) & (stop > start))):
        old_state = select_series(state, started.searchsorted(old))
        model, old_state = model.partial_fit(old_state, panel.take(old, start[old], stop[old]))
        parts.insert(0, (old, old_state))
    if len(new := np.flatnonzero((start == 0) & (stop > 0))):
        model, new_state = model.partial_fit(None, panel.take(new, 0, stop[new]))
        parts.insert(0, (new, new_state))
    indices, states = zip(*parts, strict=True)
    latest = np.unique(np.concatenate(indices), return_index=True)[1]  # the first occurrences
    return model, select_series(concatenate_states(list(states)), latest)


def _make_named_id_columns(series_index: SeriesIndex, indices: np.ndarray) -> dict[Any, Any]:
    """Return the column "id" of the backtest table, or a column for each part of a compound id."""
    id_names = series_index.input_format.id_names
    names = id_names if len(id_names) > 1 else ["id"]
    if None in names or not _BACKTEST_COLUMNS.isdisjoint(names):
        names = [f"id_{level}" for level in range(len(names))]
    if series_index.input_format.container == "single":
        series_index = replace(series_index, has_ids=series_index.ids[0] is not None)
    return dict(zip(names, make_id_columns(series_index, indices), strict=True))
