"""The interface between the forecaster and its models: arrays in and out, in original units.

A model sees no tables, dates or ids, and holds no data of individual series. That data is a
`SeriesState`, which the forecaster stores. Neither is ever modified in place.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from .._data.panel import FutureCovariates, PanelData

# Axis 0 of each array is the series. The other axes are the same in all states of one model.
type SeriesState = dict[str, np.ndarray]


def select_series(state: SeriesState, indices: np.ndarray | list[int] | slice) -> SeriesState:
    return {key: array[indices] for key, array in state.items()}


def concatenate_states(states: list[SeriesState]) -> SeriesState:
    return {key: np.concatenate([state[key] for state in states]) for key in states[0]}


@dataclass(frozen=True)
class ForecastTask:
    """The forecasting problem for which a model is fitted."""

    horizon: int
    target_channels: tuple[int, ...]
    future_channels: tuple[int, ...] = ()  # covariates that are known in advance
    past_channels: tuple[int, ...] = ()  # covariates that are known only up to the origin
    seasonal_periods: tuple[int, ...] | None = None  # the user's, ascending; None means "auto"
    date_periods: tuple[int, ...] | None = None  # suggested by the dates; None without dates
    calendar_periods: tuple[float, ...] = ()  # in steps, for each column of `PanelData.calendar`
    point: str = "auto"
    seed: int = 0
    n_jobs: int | None = None
    # Called with the fraction of the fit that was completed since the previous call.
    on_progress: Callable[[float], object] = field(default=lambda fraction: None)


class ForecastModel(Protocol):
    """A fitted model. A `panel` that is passed with a `state` continues that state's series."""

    @property
    def lags(self) -> int:
        """The number of latest rows that the readout reads."""

    @property
    def validation_score(self) -> float | None:
        """The negative mean absolute error of backtests within the training data."""

    @property
    def error_correlation(self) -> np.ndarray:
        """The ``(lead times, lead times)`` correlation between the errors of one forecast."""

    def compute_state(self, panel: PanelData) -> SeriesState:
        """Return the state at the end of series that are given from their first row."""

    def advance_state(self, state: SeriesState, panel: PanelData) -> SeriesState:
        """Return the state after the rows of `panel`."""

    def partial_fit(self, state: SeriesState | None, panel: PanelData) -> tuple[Self, SeriesState]:
        """Return the updated model and state after `panel`. Without `state`, its series are new."""

    def forecast(self, state: SeriesState, future: FutureCovariates) -> np.ndarray:
        """Return ``(series, steps, targets)`` point forecasts."""

    def forecast_quantiles(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray
    ) -> np.ndarray:
        """Return ``(series, steps, targets, levels)``, nondecreasing in the ascending `levels`."""

    def forecast_rolling(
        self, state: SeriesState, panel: PanelData, origins: np.ndarray, future: FutureCovariates
    ) -> np.ndarray:
        """Return ``(origins, steps, targets)`` point forecasts that start at rows of `panel`.

        `origins` are the ascending indices of those rows. `future` has an entry for each origin.
        """

    def check_series_state(self, state: SeriesState) -> None:
        """Raise ValueError if a deserialized state does not match this model."""
