"""The candidates of the ensemble: their forecasts, and their errors in rolling backtests."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._data.panel import FutureCovariates, PanelData
from ..._persistence import serializable
from ..._utils.validation import check_integers, make_invalid_state_error
from ..direct import DirectModel
from ..direct.intervals import PredictiveDistribution
from ..direct.preprocessing import AdjustedWindows
from ..direct.regression import compute_masked_mean
from ..protocol import SeriesState
from ..windows import slide_windows
from .combination import TAIL_QUANTILE, Backtests
from .history import ChannelSelection, gather_steps
from .reservoir import LOWER, MEAN, MEDIAN, UPPER, ReservoirCandidate

_MAX_BACKTEST_STEPS = 24  # lead times whose errors are stored
_MAX_ROW_ERROR = 10  # of the best candidate, in the units of a row of the backtests
_MAX_COUNT = 30  # the quantiles of sparse integers with a lower mean are negative binomial,
_MIN_COUNT_NOISE = 0.1  # if at least this fraction of their variance is noise
_ERRORS_PER_WINDOW = (
    0.5  # independent ones, per root of the horizon; tuned on the development backtests
)
_N_SEASONAL_NAIVE_PERIODS = 3  # that are searched for an observation
# Bounds on the cost of the backtests. A row is one target at one origin.
_MAX_ROWS = 1200
_MAX_FORECAST_STEPS = 120_000  # of all rows
_MAX_HISTORY_STEPS = 500_000


class CandidateForecasts(NamedTuple):
    """Forecasts in original units. Row ``series * n_targets + target`` is one target."""

    forecasts: np.ndarray  # (n_rows, n_steps, n_candidates)
    # (n_rows, n_steps, 3): the smoothing's error scale, and the reservoir's lower and upper one
    scales: np.ndarray
    groups: np.ndarray  # (n_rows,), as in `Backtests`
    smoothing: PredictiveDistribution


@serializable
@dataclass(frozen=True)
class Candidates:
    """The fitted candidates. Their states and covariates have the channels of `selection`."""

    selection: ChannelSelection
    smoothing: DirectModel
    reservoir: ReservoirCandidate | None
    periods: tuple[int, ...]
    window_length: int
    n_short_steps: int  # a history with fewer observations has separate weights

    @property
    def names(self) -> tuple[str, ...]:
        preprocessor = self.smoothing.preprocessor
        is_available = {
            "smoothing": True,
            "smoothing_without_covariates": any(preprocessor.effect_models),
            "smoothing_without_seasonality": preprocessor.seasonal_periods,
            "reservoir": self.reservoir,
            "seasonal_naive": self.periods,
            "naive": True,
        }
        return tuple(name for name, available in is_available.items() if available)

    def truncate_state(self, state: SeriesState) -> SeriesState:
        """Return the state of the smoothing model, whose window may be shorter."""
        start = max(state["values"].shape[1] - self.smoothing.lags, 0)
        values = state["values"][:, start:].copy()
        # As in `slide_windows`, a window without observations retains the last one.
        for series, channel in np.argwhere(np.isnan(values).all(axis=1)) if start else ():
            values[series, 0, channel] = _find_last_values(
                state["values"][series, None, :, channel]
            )[0]
        return state | {"values": values, "calendar": state["calendar"][:, start:]}

    def predict_forecasts(
        self,
        state: SeriesState,
        future: FutureCovariates,
        wants_mean: np.ndarray | bool,
        is_needed: np.ndarray | None = None,
    ) -> CandidateForecasts:
        """Forecast the mean of counts, and of other sparse rows if `wants_mean`; else the median.

        `is_needed` is a ``(n_groups, n_candidates)`` mask. Unneeded candidates are skipped.
        """
        n_steps = future.values.shape[1]
        history = self.selection.make_history(state, future)
        y = history.targets
        n_observed = (~np.isnan(y)).sum(axis=1)
        targets = np.arange(len(y)) % history.n_targets
        groups = 2 * targets + (n_observed < self.n_short_steps)
        is_needed = (
            np.ones((len(y), len(self.names)), bool) if is_needed is None else is_needed[groups]
        )
        needs = dict(zip(self.names, is_needed.T, strict=True))

        smoothing_state = self.truncate_state(state)
        windows = self.smoothing.preprocessor.remove_effects(smoothing_state, future)
        is_sparse_integer = windows.is_count
        is_count = is_sparse_integer.copy()
        level = _compute_observed_mean(counts := y[is_count])
        noise = _compute_observed_mean(np.diff(counts) ** 2) / 2
        is_noisy = noise >= _MIN_COUNT_NOISE * _compute_observed_mean((counts - level) ** 2)
        is_count[is_count] = ((level < _MAX_COUNT) & is_noisy)[:, 0]
        is_mean = is_count | (windows.is_mean & wants_mean)
        windows = windows._replace(is_mean=is_mean, is_count=is_count)
        smoothing = self.smoothing.predict_distribution(windows, n_steps)
        distributions = {"smoothing": smoothing}
        for name in self.names:
            if name.startswith("smoothing_") and needs[name].any():
                distributions[name] = self._predict_reduced(name, windows, smoothing_state, future)
        forecasts = {name: distribution.center for name, distribution in distributions.items()}
        scales = np.repeat(smoothing.upper_scale[:, :, None], 3, axis=2)
        if self.reservoir is not None and (needs["reservoir"] | (n_observed == 0)).any():
            outputs = self.reservoir.predict_statistics(history, is_sparse_integer)
            forecasts["reservoir"] = np.where(
                is_mean[:, None], outputs[..., MEAN], outputs[..., MEDIAN]
            )
            spreads = (outputs[..., [LOWER, UPPER]] - outputs[..., MEDIAN, None]) * [-1, 1]
            # Quantiles that cross, or nearly do, are no evidence of certainty.
            spreads = np.maximum(spreads, 0.2 * abs(spreads).mean(axis=(1, 2), keepdims=True))
            has_spreads = (needs["reservoir"] | (n_observed == 0)) & ~is_count
            scales[has_spreads, :, 1:] = spreads[has_spreads] / TAIL_QUANTILE
            is_short = has_spreads & (groups % 2 == 1)  # the smoothing model has no scale for it
            scales[is_short, :, 0] = scales[is_short, :, 1:].mean(axis=2)
        forecasts["naive"] = _find_last_values(y)[:, None].repeat(n_steps, axis=1)
        if self.periods:
            forecasts["seasonal_naive"] = _repeat_last_period(y, self.periods, n_steps)
        for name in {"naive", "seasonal_naive"} & set(forecasts):  # one count says next to nothing
            forecasts[name][is_count] = _compute_observed_mean(y[is_count])

        stacked = np.stack([forecasts.get(name, smoothing.center) for name in self.names], axis=2)
        is_rare = (abs(future.values[:, :, self.selection.rare_indices]) > 0).any(axis=2)
        is_unknown = np.isnan(stacked) | is_rare.repeat(history.n_targets, axis=0)[:, :, None]
        stacked = np.where(is_unknown, smoothing.center[:, :, None], stacked)
        if "reservoir" in forecasts:  # only it reads the level from the static covariates
            stacked[n_observed == 0] = forecasts["reservoir"][n_observed == 0, :, None]
        stacked = np.where(windows.is_signed[:, None, None], stacked, np.maximum(stacked, 0))
        stacked[windows.is_binary] = np.minimum(stacked[windows.is_binary], 1)
        return CandidateForecasts(stacked, scales, groups, smoothing)

    def _predict_reduced(
        self, name: str, windows: AdjustedWindows, state: SeriesState, future: FutureCovariates
    ) -> PredictiveDistribution:
        """Evaluate the smoothing model without some of its terms, and with the same readouts."""
        preprocessor = self.smoothing.preprocessor
        if name == "smoothing_without_seasonality":
            preprocessor = replace(preprocessor, seasonal_periods=())
        else:
            preprocessor = replace(preprocessor, effect_models=[None] * preprocessor.n_targets)
            unadjusted = preprocessor.remove_effects(state, future)
            windows = unadjusted._replace(is_mean=windows.is_mean, is_count=windows.is_count)
        model = replace(self.smoothing, preprocessor=preprocessor, lag_readouts=[])
        return model.predict_distribution(windows, future.values.shape[1])

    def count_backtest_origins(self) -> int:
        """Return the largest number of origins that one call of `run_backtests` may have."""
        n_rows = min(
            _MAX_FORECAST_STEPS // self.smoothing.horizon,
            _MAX_HISTORY_STEPS // self.smoothing.lags,
            _MAX_ROWS,
        )
        return max(n_rows // self.selection.n_targets, 4)

    def run_backtests(
        self,
        state: SeriesState,
        panel: PanelData,
        origins: np.ndarray,
        weights: np.ndarray,
        max_lengths: np.ndarray | None = None,
    ) -> tuple[Backtests, np.ndarray]:
        """Forecast from the rows `origins` of a selected `panel`, which continues `state`.

        `weights` is the number of independent errors of each origin. Its history is truncated to
        `max_lengths`. Also return the unit of each row of the backtests.
        """
        horizon = self.smoothing.horizon
        steps = select_backtest_steps(horizon)
        n_targets = self.selection.n_targets
        series = panel.find_series_indices(origins)
        columns = self.smoothing.calendar_columns
        state = slide_windows(
            state, panel, columns, self.window_length, series, origins - panel.offsets[series]
        )
        if max_lengths is not None:
            is_hidden = np.arange(self.window_length, 0, -1) > max_lengths[:, None]
            state["values"][:, :, :n_targets][is_hidden] = np.nan
        rows = origins[:, None] + np.arange(horizon)
        is_inside = rows < panel.ends[series, None]
        rows = np.minimum(rows, panel.ends[series, None] - 1)
        values = panel.values[rows]
        future = FutureCovariates(values[:, :, self.selection.future_slice], panel.calendar[rows])
        y_true = np.where(is_inside[:, :, None], values[:, :, :n_targets], np.nan)
        y_true = y_true.swapaxes(1, 2).reshape(-1, horizon)[:, steps - 1]

        # Sparse series have both a mean and a median forecast, so the origins alternate.
        wants_mean = (np.arange(len(origins)) % 2 == 0).repeat(n_targets)
        result = self.predict_forecasts(state, future, wants_mean)
        y = state["values"][:, :, :n_targets].swapaxes(1, 2).reshape(len(y_true), -1)
        errors = result.forecasts[:, steps - 1] - y_true[:, :, None]
        units = _compute_error_units(y, errors, result, min(self.periods, default=1))[:, None, None]
        is_valid = ~np.isnan(y_true) & (units[:, 0] > 0)
        with np.errstate(all="ignore"):
            errors /= units
            scales = result.scales[:, steps - 1] / units
        weights = weights.repeat(n_targets) / len(steps)
        weights *= np.where(
            result.smoothing.windows.is_count, horizon**0.5, 1
        )  # mostly white noise
        backtests = Backtests(
            errors=np.nan_to_num(errors).clip(-1e3, 1e3).astype(np.float32),
            scales=np.nan_to_num(scales).clip(0, 1e3).astype(np.float32),
            weights=(is_valid * weights[:, None]).astype(np.float32),
            groups=result.groups,
            is_mean=result.smoothing.windows.is_mean,
        )
        return backtests, units[:, 0, 0]

    def check_state(self) -> None:
        check_integers(2, *self.periods)
        check_integers(0, self.n_short_steps)
        check_integers(self.smoothing.lags, self.window_length)
        preprocessor = self.smoothing.preprocessor
        expected = len(self.selection.channels), self.selection.n_targets
        if (preprocessor.n_channels, preprocessor.n_targets) != expected:
            raise make_invalid_state_error()


def select_backtest_steps(horizon: int) -> np.ndarray:
    """Return evenly spaced lead times from 1 to `horizon`."""
    return np.linspace(1, horizon, min(horizon, _MAX_BACKTEST_STEPS)).round().astype(np.int64)


def _compute_observed_mean(y: np.ndarray) -> np.ndarray:
    return compute_masked_mean(np.nan_to_num(y), ~np.isnan(y))


def _find_last_values(y: np.ndarray) -> np.ndarray:
    return y[np.arange(len(y)), -1 - np.isnan(y[:, ::-1]).argmin(axis=1)]


def _repeat_last_period(y: np.ndarray, periods: tuple[int, ...], n_steps: int) -> np.ndarray:
    """Repeat the longest multiple of the shortest period, or earlier ones where it is missing."""
    period = max(period for period in periods if period <= 7 * periods[0])
    forecast = np.full((len(y), n_steps), np.nan)
    for n_periods in range(1, _N_SEASONAL_NAIVE_PERIODS + 1):
        positions = y.shape[1] - n_periods * period + np.arange(n_steps) % period
        earlier = gather_steps(y, np.arange(len(y)), np.broadcast_to(positions, forecast.shape))
        forecast = np.where(np.isnan(forecast), earlier, forecast)
    return forecast


def _compute_error_units(
    y: np.ndarray, errors: np.ndarray, result: CandidateForecasts, period: int
) -> np.ndarray:
    """Return the mean absolute seasonal change, or more if one row would dominate the backtests."""
    units = _compute_observed_mean(abs(y[:, period:] - y[:, :-period]))[:, 0]
    is_count = result.smoothing.windows.is_count
    units = np.where(is_count, np.sqrt(units**2 + units + 0.1), units)  # rare counts are noisier
    mean_errors = _compute_observed_mean(abs(errors).swapaxes(1, 2))[:, :, 0]
    is_short = result.groups % 2 == 1
    return np.where(
        is_short,
        mean_errors.mean(axis=1),
        np.maximum(units, mean_errors.min(axis=1) / _MAX_ROW_ERROR),
    )


def compute_origin_weight(stride: float, horizon: int) -> float:
    """Return the number of independent errors that each of origins `stride` steps apart adds."""
    return _ERRORS_PER_WINDOW * min(stride / horizon, 1) * horizon**0.5
