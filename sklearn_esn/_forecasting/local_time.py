"""Seasonality in local time, from which daylight saving time and holidays make the rows drift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .._data.panel import FutureCovariates, PanelData
from .._persistence import serializable
from .._utils.arrays import compute_offsets
from .._utils.validation import check_integers, make_invalid_state_error
from .direct import DirectModel
from .ensemble import EnsembleModel, fit_ensemble_model
from .protocol import ForecastModel, ForecastTask, SeriesState

type StepCounter = Callable[[np.ndarray, np.ndarray], np.ndarray]  # `_count_steps` of one model


def fit_local_time_model(
    panel: PanelData, task: ForecastTask, steps_per_day: int, weekdays: tuple[int, ...] = ()
) -> tuple[ForecastModel, SeriesState]:
    """Fit an ensemble in local time, unless the series repeat better in elapsed time."""

    def compute_seasonal_error(data: PanelData) -> float:
        values = data.values[:, task.target_channels]
        lags = [len(weekdays)] if weekdays else [steps_per_day, 7 * steps_per_day]
        errors = np.concatenate([np.abs(values[lag:] - values[:-lag]) for lag in lags])
        return float(np.nansum(errors) / max(np.isfinite(errors).sum(), 1))

    local, _, end_times = _to_local_time(panel, partial(_count_steps, steps_per_day, weekdays))
    if compute_seasonal_error(local) <= compute_seasonal_error(panel):
        model, state = fit_ensemble_model(local, task)
        return LocalTimeModel(model, steps_per_day, weekdays), state | {"time_of_day": end_times}
    return fit_ensemble_model(panel, task)  # as for solar power


@serializable
@dataclass(frozen=True)
class LocalTimeModel:
    """A `ForecastModel` that passes one row for each local time to a `WindowModel`.

    A skipped hour or a holiday is missing, and a repeated hour counts once. The first calendar
    period must be the day or, for business days, the week. The state has the extra key
    "time_of_day": the phase of the last row in that period.
    """

    model: EnsembleModel | DirectModel
    steps_per_day: int
    weekdays: tuple[int, ...] = ()  # of business days, ascending from Monday = 0

    def __getattr__(self, name: str) -> Any:
        if name == "model" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.model, name)

    def check_state(self) -> None:
        check_integers(1 if self.weekdays else 24, self.steps_per_day)
        check_integers(0, *self.weekdays)

    @cached_property
    def _counter(self) -> StepCounter:
        return partial(_count_steps, self.steps_per_day, self.weekdays)

    def locate_rows(self, panel: PanelData) -> np.ndarray:
        """Return the negative index of each row in the state after `panel`, or 0 if it has none."""
        local, n_preceding, _ = _to_local_time(panel, self._counter)
        n_reached = np.roll(n_preceding, -1)
        n_reached[panel.ends - 1] = local.lengths
        indices = n_reached - 1 - local.lengths.repeat(panel.lengths)
        return np.where(n_reached > n_preceding, indices, 0)

    def check_series_state(self, state: SeriesState) -> None:
        if state["time_of_day"].ndim != 1 or np.isinf(state["time_of_day"]).any():
            raise make_invalid_state_error()
        self.model.check_series_state(_drop_time(state))

    def compute_state(self, panel: PanelData) -> SeriesState:
        local, _, end_times = _to_local_time(panel, self._counter)
        return self.model.compute_state(local) | {"time_of_day": end_times}

    def advance_state(self, state: SeriesState, panel: PanelData) -> SeriesState:
        local, _, end_times = _to_local_time(panel, self._counter, state)
        if not len(local.values):
            return state
        return self.model.advance_state(_drop_time(state), local) | {"time_of_day": end_times}

    def partial_fit(
        self, state: SeriesState | None, panel: PanelData, forgetting: float = 1.0
    ) -> tuple[Self, SeriesState]:
        local, _, end_times = _to_local_time(panel, self._counter, state)
        if state is not None and not len(local.values):
            return self, state
        inner_state = None if state is None else _drop_time(state)
        model, inner_state = self.model.partial_fit(inner_state, local, forgetting)
        return replace(self, model=model), inner_state | {"time_of_day": end_times}

    def forecast(self, state: SeriesState, future: FutureCovariates) -> np.ndarray:
        local, indices = self._convert_future(future, state["time_of_day"])
        return self.model.forecast(_drop_time(state), local)[indices]

    def forecast_quantiles(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray
    ) -> np.ndarray:
        local, indices = self._convert_future(future, state["time_of_day"])
        return self.model.forecast_quantiles(_drop_time(state), local, levels)[indices]

    def forecast_rolling(
        self, state: SeriesState, panel: PanelData, origins: np.ndarray, future: FutureCovariates
    ) -> np.ndarray:
        # An origin in a repeated hour at the end of a series needs a padding row to start at.
        local, n_preceding, _ = _to_local_time(panel, self._counter, state, n_padding=1)
        series = panel.find_series_indices(origins)
        steps = n_preceding[origins]
        rows = local.offsets[series] + steps
        times = np.where(steps > 0, local.calendar[rows - 1, 0], state["time_of_day"][series])
        local_future, indices = self._convert_future(future, times)
        return self.model.forecast_rolling(_drop_time(state), local, rows, local_future)[indices]

    def _convert_future(
        self, future: FutureCovariates, origin_times: np.ndarray
    ) -> tuple[FutureCovariates, tuple[np.ndarray, ...]]:
        """Return `future` in local time, and the (series, step) indices of its steps there."""
        times = np.column_stack([origin_times, future.calendar[:, :, 0]])
        local_steps = np.maximum(self._counter(times[:, :-1], times[:, 1:]).cumsum(axis=1) - 1, 0)
        series = np.arange(len(local_steps))[:, None]
        source_steps = np.zeros((len(local_steps), local_steps.max() + 1), np.int64)
        source_steps[series, local_steps] = np.arange(local_steps.shape[1])
        source = series, np.maximum.accumulate(source_steps, axis=1)
        local = FutureCovariates(future.values[source], future.calendar[source])
        return local, (series, local_steps)


def _to_local_time(
    panel: PanelData, count_steps: StepCounter, state: SeriesState | None = None, n_padding: int = 0
) -> tuple[PanelData, np.ndarray, np.ndarray]:
    """Return `panel` in local time, the local rows before each input row, and the last times."""
    starts = panel.offsets
    lengths = panel.lengths
    times = panel.calendar[:, 0]
    end_times = np.full(len(starts), np.nan, np.float32) if state is None else state["time_of_day"]
    previous_times = np.roll(times, 1)
    previous_times[starts] = end_times
    increments = count_steps(previous_times, times)
    positions = increments.cumsum()
    positions -= np.repeat(positions[starts] - increments[starts], lengths)
    # The shift makes the running maximum restart in each series.
    shift = np.repeat(np.arange(len(starts)), lengths) * (positions.max() + 1)
    n_reached = np.maximum.accumulate(np.maximum(positions, 0) + shift) - shift
    n_preceding = np.roll(n_reached, 1)
    n_preceding[starts] = 0
    is_new_time = n_reached > n_preceding

    n_rows = n_reached[starts + lengths - 1]
    local_lengths = n_rows + n_padding
    local_starts = compute_offsets(local_lengths)
    rows = (np.repeat(local_starts, lengths) + n_reached - 1)[is_new_time]
    values = np.full((local_lengths.sum(), panel.values.shape[1]), np.nan)
    values[rows] = panel.values[is_new_time]
    calendar = np.full((len(values), panel.calendar.shape[1]), np.nan, np.float32)
    calendar[rows] = panel.calendar[is_new_time]
    end_times = end_times.copy()
    end_times[n_rows > 0] = calendar[(local_starts + n_rows - 1)[n_rows > 0], 0]
    local = PanelData(values, local_lengths, panel.static_covariates, calendar)
    return local, n_preceding, end_times


def _count_steps(
    steps_per_day: int, weekdays: tuple[int, ...], start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Return the signed steps between phases of the day or week. NaN (no dates) is one step."""
    if weekdays:  # a whole week of holidays leaves the phase unchanged, and counts as no step
        first, last = (np.searchsorted(weekdays, np.floor(7 * x + 1e-4)) for x in (start, end))
        steps = np.where(np.isnan(end - start), np.nan, (last - first - 1) % len(weekdays) + 1)
    else:
        steps = ((end - start + 0.5) % 1 - 0.5) * steps_per_day
    return np.rint(np.nan_to_num(steps, nan=1)).astype(np.int64)


def _drop_time(state: SeriesState) -> SeriesState:
    return {key: array for key, array in state.items() if key != "time_of_day"}
