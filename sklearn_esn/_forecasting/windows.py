"""The series state of the models that forecast from a window of each series' latest rows.

Its ``"values"`` and ``"calendar"`` are ``(n_series, n_steps, n_columns)``, left-padded with NaN. It
also has the ``"static_covariates"``, and ``"is_signed"``: whether each channel has been negative.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._data.panel import FutureCovariates, PanelData
from .._utils.blas import limit_blas_threads
from .._utils.validation import make_invalid_state_error
from .protocol import SeriesState, select_series

_BATCH_CELLS = 300_000  # bounds the memory of a forecast: window and forecast steps in one batch


class WindowModel:
    """The methods of a `ForecastModel` whose state is a window.

    A subclass has the attributes `lags` (the window length), `calendar_columns`, `n_channels` and
    `n_static_channels`, and implements `_forecast_batch`.
    """

    lags: Any
    calendar_columns: Any
    n_channels: Any
    n_static_channels: Any
    strategy = "direct"

    @property
    def best_params(self) -> dict[str, Any]:
        return {}

    def compute_state(self, panel: PanelData) -> SeriesState:
        return self.advance_state(make_empty_state(panel, self.calendar_columns), panel)

    def advance_state(self, state: SeriesState, panel: PanelData) -> SeriesState:
        return slide_windows(state, panel, self.calendar_columns, self.lags)

    def forecast(self, state: SeriesState, future: FutureCovariates) -> np.ndarray:
        return self._forecast_batches(partial(select_series, state), future)

    def forecast_quantiles(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray
    ) -> np.ndarray:
        return self._forecast_batches(partial(select_series, state), future, levels)

    def forecast_rolling(
        self, state: SeriesState, panel: PanelData, origins: np.ndarray, future: FutureCovariates
    ) -> np.ndarray:
        series_indices = panel.find_series_indices(origins)
        n_rows = origins - panel.offsets[series_indices]

        def get_state(batch: slice) -> SeriesState:
            return slide_windows(
                state, panel, self.calendar_columns, self.lags, series_indices[batch], n_rows[batch]
            )

        return self._forecast_batches(get_state, future)

    @limit_blas_threads()
    def _forecast_batches(
        self,
        get_state: Callable[[slice], SeriesState],
        future: FutureCovariates,
        levels: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the quantiles at `levels`, or point forecasts if None, in bounded memory."""
        n_series, n_steps, _ = future.values.shape
        batch_size = max(_BATCH_CELLS // ((self.lags + 8 * n_steps) * self.n_channels), 1)
        results = []
        for start in range(0, n_series, batch_size):
            batch = slice(start, start + batch_size)
            batch_future = FutureCovariates(future.values[batch], future.calendar[batch])
            result = self._forecast_batch(get_state(batch), batch_future, levels)
            result = result.reshape(len(batch_future.values), -1, *result.shape[1:])
            results.append(result.swapaxes(1, 2))
        return np.concatenate(results)

    def _forecast_batch(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray | None
    ) -> np.ndarray:
        """Return ``(n_series * n_targets, n_steps)`` forecasts, with a last axis for `levels`."""
        raise NotImplementedError

    def check_series_state(self, state: SeriesState) -> None:
        n_series = len(state["values"])
        expected = {
            "values": ((n_series, self.lags, self.n_channels), "f"),
            "calendar": ((n_series, self.lags, len(self.calendar_columns)), "f"),
            "static_covariates": ((n_series, self.n_static_channels), "f"),
            "is_signed": ((n_series, self.n_channels), "b"),
        }
        actual = {key: (array.shape, array.dtype.kind) for key, array in state.items()}
        if actual != expected or any(np.isinf(array).any() for array in state.values()):
            raise make_invalid_state_error()


def make_empty_state(panel: PanelData, calendar_columns: tuple[int, ...]) -> SeriesState:
    """Return the state of the series before their first row."""
    n_channels = panel.values.shape[1]
    return {
        "values": np.empty((panel.n_series, 0, n_channels)),
        "calendar": np.empty((panel.n_series, 0, len(calendar_columns)), np.float32),
        "static_covariates": panel.static_covariates.copy(),
        "is_signed": np.zeros((panel.n_series, n_channels), bool),
    }


def slide_windows(
    state: SeriesState,
    panel: PanelData,
    calendar_columns: tuple[int, ...],
    width: int,
    series_indices: np.ndarray | None = None,
    n_new_rows: np.ndarray | None = None,
) -> SeriesState:
    """Append `n_new_rows` rows of `panel` to each of `series_indices`, and keep the last `width`.

    The defaults are all series and all their rows.
    """
    if series_indices is None:
        series_indices = np.arange(panel.n_series)
    if n_new_rows is None:
        n_new_rows = panel.lengths[series_indices]
    offsets = panel.offsets[series_indices]
    positions = n_new_rows[:, None] + np.arange(-width, 0)  # 0 is the first new row
    is_new = positions >= 0
    is_old = ~is_new & (positions >= -state["values"].shape[1])
    new_rows = (offsets[:, None] + positions)[is_new]
    old_rows = np.broadcast_to(series_indices[:, None], positions.shape)[is_old], positions[is_old]
    result = {"static_covariates": state["static_covariates"][series_indices]}
    calendar = panel.calendar[:, list(calendar_columns)]
    for key, new_values in (("values", panel.values), ("calendar", calendar)):
        result[key] = np.full((*positions.shape, new_values.shape[1]), np.nan, state[key].dtype)
        if new_values.size:
            result[key][is_new] = new_values[new_rows]
            result[key][is_old] = state[key][old_rows]

    n_negative = np.zeros((len(panel.values) + 1, panel.values.shape[1]), np.int64)
    np.cumsum(panel.values < 0, axis=0, out=n_negative[1:])
    has_negative = n_negative[offsets + n_new_rows] > n_negative[offsets]
    result["is_signed"] = state["is_signed"][series_indices] | has_negative
    # If a whole window is missing, its first row retains the last observation.
    for row, channel in np.argwhere(np.isnan(result["values"]).all(axis=1)):
        appended = panel.values[offsets[row] : offsets[row] + n_new_rows[row], channel]
        history = np.r_[state["values"][series_indices[row], :, channel], appended]
        result["values"][row, 0, channel] = np.r_[np.nan, history[~np.isnan(history)]][-1]
    return result
