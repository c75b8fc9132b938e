"""The fitted closed-loop model and its series state, which has these arrays:

================= ================== ===============================================================
Key               Shape per series   Content
================= ================== ===============================================================
"scaler"          (4, channels)      the fields of the series' `PowerScaler`
"value_range"     (2, channels)      the minimum and maximum so far, in original units
"n_steps"         ()                 the length so far
"n_missing_steps" ()                 the number of trailing rows in which all targets are missing
"residual"        (targets,)         the scaled absolute error for the last row, with an attractor
"recent_rows"     (rows, channels)   the last scaled rows, left-padded with NaN
"network_state"   (units,)           the network's state before the last `n_lead_times` rows
================= ================== ===============================================================

The network's state is delayed because its input includes the future covariates of the next row, and
because a training sample is complete only when the targets of all its lead times are observed.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._data.panel import FutureCovariates, PanelData
from ..._engine import Readout
from ..._linear_model.statistics import RidgeStatistics, accumulate_statistics
from ..._persistence import serializable
from ..._preprocessing.imputation import forward_fill
from ..._preprocessing.scaling import PowerScaler, fit_series_scaler
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from ..protocol import SeriesState, select_series
from .dynamics import is_bounded
from .intervals import (
    ATTRACTOR_MARGIN,
    MEDIAN_INDEX,
    QUANTILE_LEVELS,
    ForecastBounds,
    IntervalModel,
)
from .network import ClosedLoopNetwork
from .regression import BaselineReadout, compute_sample_mask, iter_training_samples

# A history of bounded dynamics is assumed to be in other units, and is rescaled, if it has this
# many steps, and either too small an amplitude or more rows off the attractor than outliers give.
_MIN_RESCALING_STEPS = 20
_MIN_RELATIVE_STD = 0.125
_MAX_OUTLIER_FRACTION = 0.25


@serializable
@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedLoopModel:
    """A `ClosedLoopNetwork` with a readout that is fed back. It implements `ForecastModel`."""

    transformer: Any
    best_params: dict[str, Any] = field(default_factory=dict)
    future_channels: tuple[int, ...]
    season: int
    lags: int
    detrend: bool
    strategy: str = "recursive"
    n_lead_times: int
    washout: int
    uses_steady_state: bool = True  # for a history no longer than `washout`
    power: float = 1.0
    scaler: PowerScaler
    per_series_channels: tuple[int, ...]  # scaled separately in each series
    is_nonnegative: np.ndarray  # (channels,): clipped at 0 until the series itself is negative
    attractor_quantiles: np.ndarray | None  # (QUANTILE_LEVELS, targets), scaled; None if unbounded

    baseline: BaselineReadout
    statistics: RidgeStatistics
    alpha: float
    coef: np.ndarray
    intercept: np.ndarray

    interval_model: IntervalModel
    error_correlation: np.ndarray
    validation_score: float | None

    point = "median"

    @property
    def network(self) -> ClosedLoopNetwork:
        """Not cached, because users may edit the transformer's weights."""
        return ClosedLoopNetwork(
            transformer=self.transformer,
            n_channels=len(self.scaler.mean),
            future_channels=self.future_channels,
            lags=self.lags,
            season=self.season,
            detrend=self.detrend,
            n_lead_times=self.n_lead_times,
        )

    @cached_property
    def target_channels(self) -> list[int]:
        return self.network.target_channels

    @property
    def readout(self) -> Readout:
        return Readout(self.coef, self.intercept)

    @property
    def n_recent_rows(self) -> int:
        return max(self.n_lead_times, self.interval_model.volatility_window + 1)

    def check_state(self) -> None:
        n_channels = len(self.scaler.mean)
        n_targets = n_channels - len(self.future_channels)
        check_integers(0, self.lags, self.washout, *self.future_channels, *self.per_series_channels)
        check_integers(1, self.n_lead_times, self.season)
        check_integers(1 if self.baseline.is_relative else 0, self.lags)
        check_finite_array((n_channels,), *self.scaler, self.is_nonnegative.astype(float))
        check_finite_array((), self.alpha, self.power)
        check_finite_array((len(self.error_correlation),) * 2, self.error_correlation)
        network = self.network
        coef_shape = self.n_lead_times * n_targets, network.n_features
        check_finite_array(coef_shape, self.coef, self.baseline.readout.coef)
        check_finite_array(coef_shape[:1], self.intercept)
        check_finite_array((n_targets,), self.interval_model.mean_volatility)
        if self.attractor_quantiles is not None:
            check_finite_array((len(QUANTILE_LEVELS), n_targets), self.attractor_quantiles)
        if (
            (network.reservoir.n_channels, len(network.target_channels)) != (n_channels, n_targets)
            or (self.statistics.n_outputs, self.statistics.n_features) != coef_shape
            or not self.scaler.scale.all()
        ):
            raise make_invalid_state_error()

    def check_series_state(self, state: SeriesState) -> None:
        network = self.network
        n_series = len(state["network_state"])
        check_finite_array((n_series, network.combined.n_units), state["network_state"])
        check_finite_array((n_series, len(self.scaler), network.n_channels), state["scaler"])
        check_finite_array((n_series, len(network.target_channels)), state["residual"])
        for key, n_rows in ("value_range", 2), ("recent_rows", self.n_recent_rows):
            without_nan = np.where(np.isnan(state[key]), 0, state[key])
            check_finite_array((n_series, n_rows, network.n_channels), without_nan)
        for counts in state["n_steps"], state["n_missing_steps"]:
            if counts.shape != (n_series,) or counts.dtype.kind != "i" or (counts < 0).any():
                raise make_invalid_state_error()
        if not state["scaler"][:, -1].all():
            raise make_invalid_state_error()

    def _fit_series_scaler(self, series: np.ndarray) -> PowerScaler:
        """Return the scaler of a series: a separate one if it does not match the attractor."""
        scaler = fit_series_scaler(self.scaler, series, self.per_series_channels)
        if self.attractor_quantiles is None or len(series) < _MIN_RESCALING_STEPS:
            return scaler
        rows = forward_fill(scaler.transform(series))
        targets = rows[:, self.target_channels]
        std = targets.std(axis=0)
        is_small = not self.future_channels and std.min() > 0 and std.max() < _MIN_RELATIVE_STD
        is_small = is_small and is_bounded(targets / std)  # not a short segment of a slow orbit
        if is_small or self.is_off_attractor(rows).mean() >= _MAX_OUTLIER_FRACTION:
            return fit_series_scaler(self.scaler, series, range(series.shape[1]))
        return scaler

    def is_off_attractor(self, rows: np.ndarray) -> np.ndarray:
        """Return which scaled rows have a target far outside the range of the attractor."""
        if self.attractor_quantiles is None:
            return np.zeros(len(rows), bool)
        lower, upper = self.attractor_quantiles[[0, -1]]
        padding = ATTRACTOR_MARGIN * np.maximum(upper - lower, 1)
        targets = rows[:, self.target_channels]
        return np.asarray(((targets < lower - padding) | (targets > upper + padding)).any(axis=1))

    def warn_if_off_attractor(self, state: SeriesState) -> None:
        if self.is_off_attractor(state["recent_rows"][:, -1]).any():
            warnings.warn(
                "The last row lies far outside the range of the fitted dynamics, so the forecast "
                "is unreliable. If the row is an outlier, pass NaN instead. If the series has "
                "shifted, call fit on its recent rows.",
                stacklevel=2,
            )

    def initialize_state(self, series: Sequence[np.ndarray]) -> SeriesState:
        """Return the state before the first row of each of `series`."""
        network = self.network
        scalers = [self._fit_series_scaler(rows) for rows in series]
        # The readout was not fitted on the initial transient, and may amplify it a millionfold.
        network_states = [
            network.compute_initial_state(
                scaler.transform(rows[: self.season + 1]),
                steady=self.uses_steady_state and len(rows) <= self.washout,
            )
            for scaler, rows in zip(scalers, series, strict=True)
        ]
        return make_initial_state(network, scalers, network_states, self.n_recent_rows)

    def compute_state(self, panel: PanelData) -> SeriesState:
        return self.advance_state(self.initialize_state(panel.split()), panel)

    def advance_state(self, state: SeriesState, panel: PanelData) -> SeriesState:
        network = self.network
        series = panel.split()
        n_missing_steps = []
        for rows, n_before in zip(series, state["n_missing_steps"], strict=True):
            observed = np.flatnonzero(~np.isnan(rows[:, self.target_channels]).all(axis=1))
            last_observed = observed[-1] if len(observed) else -1 - n_before
            n_missing_steps.append(len(rows) - 1 - last_observed)
        state = _feed_rows(state, network, self._impute_targets(state, series))
        state["n_missing_steps"] = np.array(n_missing_steps, np.int64)
        if self.attractor_quantiles is not None:
            states = compute_current_states(state, network, None)
            covariates = np.zeros((len(states), 1, len(self.future_channels)))
            predicted = network.forecast(self.readout, states, covariates)[:, 0]
            residual = np.abs(state["recent_rows"][:, -1, self.target_channels] - predicted)
            state["residual"] = np.nan_to_num(residual)
        return state

    def _impute_targets(self, state: SeriesState, series: list[np.ndarray]) -> list[np.ndarray]:
        """With an attractor, replace each run of missing targets by the forecast from its start."""
        if self.attractor_quantiles is None:
            return series
        imputed = list(series)
        targets = self.target_channels
        channels = list(self.future_channels)
        for index, rows in enumerate(series):
            is_missing = np.isnan(rows[:, targets]).any(axis=1)
            if not is_missing.any():
                continue
            imputed[index] = rows = rows.copy()
            current = select_series(state, [index])
            scaled = forward_fill(get_scaled_rows(current, [rows])[0])[-len(rows) :, channels]
            covariates = get_scaler(current, channels).inverse_transform(scaled[None])
            runs = np.flatnonzero(np.diff(is_missing, prepend=0, append=0)).reshape(-1, 2)
            n_fed = 0
            for start, stop in runs:
                if start > 0:
                    current = _feed_rows(current, self.network, [rows[n_fed:start]])
                    n_fed = start
                if current["n_steps"][0] > 0:
                    future = FutureCovariates(covariates[:, start:stop], np.empty(0))
                    forecast = self.forecast(current, future)[0]
                    values = rows[start:stop, targets]
                    rows[start:stop, targets] = np.where(np.isnan(values), forecast, values)
        return imputed

    def partial_fit(self, state: SeriesState | None, panel: PanelData) -> tuple[Self, SeriesState]:
        network = self.network
        series = panel.split()
        state = self.initialize_state(series) if state is None else state
        rows = _select_unread_rows(state, network, get_scaled_rows(state, series))
        n_read = np.maximum(state["n_steps"] - self.n_lead_times, 0)
        starts = np.maximum(self.washout - n_read, 0).tolist()
        n_recovery = 0 if self.attractor_quantiles is None else self.washout
        weights = compute_sample_mask(network, rows, starts, n_recovery).astype(float)
        samples = iter_training_samples(network, self.baseline, rows, state["network_state"])
        batches = ((X, Y, weights[batch]) for batch, _, X, Y in samples)
        statistics = accumulate_statistics(batches, initial=self.statistics)
        coef, intercept, _ = self.baseline.fit_readout(network, statistics, self.alpha)
        model = replace(self, statistics=statistics, coef=coef, intercept=intercept)
        return model, model.advance_state(state, panel)

    def make_bounds(self, state: SeriesState) -> ForecastBounds:
        """Return the limits on the forecasts of each series."""
        targets = self.target_channels
        scaler = get_scaler(state, targets)
        minimum, maximum = state["value_range"][:, :, None, targets].swapaxes(0, 1)
        floor = np.where(self.is_nonnegative[targets] & ~(minimum < 0), 0.0, -np.inf)
        if self.attractor_quantiles is None:
            return ForecastBounds(scaler, minimum, maximum, floor, None)
        low, median, high = map(scaler.inverse_transform, self.attractor_quantiles[::MEDIAN_INDEX])
        return ForecastBounds(scaler, np.fmin(minimum, low), np.fmax(maximum, high), floor, median)

    def forecast_scaled(self, state: SeriesState, future: FutureCovariates) -> np.ndarray:
        """Return the network's scaled ``(series, steps, targets)`` output, which may diverge."""
        network = self.network
        covariates = get_scaler(state, self.future_channels).transform(future.values)
        states = compute_current_states(state, network, covariates[:, 0])
        return network.forecast(self.readout, states, covariates)

    def forecast(self, state: SeriesState, future: FutureCovariates) -> np.ndarray:
        self.warn_if_off_attractor(state)
        return self.make_bounds(state).postprocess_forecast(self.forecast_scaled(state, future))

    def forecast_quantiles(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray
    ) -> np.ndarray:
        return self.compute_quantiles(self.forecast_scaled(state, future), state, levels)

    def compute_quantiles(
        self, scaled: np.ndarray, state: SeriesState, levels: np.ndarray
    ) -> np.ndarray:
        """Return ``(series, steps, targets, levels)``, given the output of `forecast_scaled`."""
        self.warn_if_off_attractor(state)
        bounds = self.make_bounds(state)
        scaled, is_diverged = bounds.replace_diverged(scaled)
        lead_times = np.tile(np.arange(1, scaled.shape[1] + 1), (len(scaled), 1))
        if self.attractor_quantiles is None:
            histories = [rows[:, self.target_channels] for rows in get_scaled_rows(state)]
            factors = self.interval_model.compute_volatility_factors(histories)
        else:
            # Lead times count from the last observed row. After an outlier, or a history too short
            # for the warm-up, errors start at the last residual and grow at the fitted rate.
            lead_times += state["n_missing_steps"][:, None]
            factors = self.interval_model.compute_innovation_factors(state["residual"])
        error_scales = self.interval_model.compute_error_scales(lead_times) * factors[:, None]
        offsets = self.interval_model.compute_unit_quantiles(levels)[:, None, None] * error_scales
        if self.attractor_quantiles is not None:
            # Blend the offsets into the attractor's quantiles as the errors approach its radius.
            table = self.attractor_quantiles
            marginal = np.transpose([np.interp(levels, QUANTILE_LEVELS, row) for row in table.T])
            radius = np.abs(table - table[MEDIAN_INDEX]).max(axis=0)
            widths = error_scales * self.interval_model.compute_unit_quantiles(np.array([0.95]))[0]
            is_narrow = (widths < radius) & ~is_diverged
            weights = np.divide(widths, radius, out=np.ones(widths.shape), where=is_narrow) ** 2
            offsets = (1 - weights) * offsets + weights * (marginal[:, None, None] - scaled)
            signs = np.sign(levels - 0.5)[:, None, None, None]
            offsets = signs * np.maximum(signs * offsets, 0)  # an interval contains the forecast
            offsets = np.clip(scaled + offsets, *bounds.compute_divergence_limits()) - scaled
        return np.moveaxis(bounds.unscale_values(scaled + offsets), 0, -1)

    def forecast_rolling(
        self, state: SeriesState, panel: PanelData, origins: np.ndarray, future: FutureCovariates
    ) -> np.ndarray:
        network = self.network
        series = self._impute_targets(state, panel.split())
        unread = _select_unread_rows(state, network, get_scaled_rows(state, series))
        series_indices = panel.find_series_indices(origins)
        n_prepended = np.cumsum([len(rows) for rows in unread] - panel.lengths)
        last_rows = origins + n_prepended[series_indices] - 1
        states = np.empty((len(origins), network.combined.n_units))
        for batch, batch_states in network.iter_states(unread, state["network_state"]):
            is_inside = (batch.start <= last_rows) & (last_rows < batch.stop)
            states[is_inside] = batch_states[last_rows[is_inside] - batch.start]

        # The bounds at an origin depend on the range of the rows before it.
        at_origins = {key: state[key][series_indices] for key in ("scaler", "value_range")}
        value_range = at_origins["value_range"]
        has_new_rows = (origins > panel.offsets[series_indices])[:, None]
        for side, extremum in enumerate((np.fmin, np.fmax)):
            running = np.concatenate([extremum.accumulate(rows) for rows in series])[origins - 1]
            running = np.where(has_new_rows, running, np.nan)
            value_range[:, side] = extremum(value_range[:, side], running)
        covariates = get_scaler(at_origins, self.future_channels).transform(future.values)
        scaled = network.forecast(self.readout, states, covariates)
        return self.make_bounds(at_origins).postprocess_forecast(scaled)

    def compute_reservoir_input(self, panel: PanelData) -> list[np.ndarray]:
        """Return the transformer's input for each series, from its first row."""
        network = self.network
        scaled = [self._fit_series_scaler(rows).transform(rows) for rows in panel.split()]
        return [network.compute_reservoir_input(rows) for rows in scaled]


def make_initial_state(
    network: ClosedLoopNetwork,
    scalers: Sequence[PowerScaler],
    network_states: Sequence[np.ndarray],
    n_recent_rows: int,
) -> SeriesState:
    """Return the state of series that have no rows yet."""
    n_series = len(scalers)
    return {
        "scaler": np.array(scalers),
        "value_range": np.full((n_series, 2, network.n_channels), np.nan),
        "n_steps": np.zeros(n_series, np.int64),
        "n_missing_steps": np.zeros(n_series, np.int64),
        "residual": np.zeros((n_series, len(network.target_channels))),
        "recent_rows": np.full((n_series, n_recent_rows, network.n_channels), np.nan),
        "network_state": np.array(network_states),
    }


def get_scaler(state: SeriesState, channels: Sequence[int]) -> PowerScaler:
    """Return the scaler of `channels`, which broadcasts over ``(series, steps, channels)``."""
    return PowerScaler(*state["scaler"].swapaxes(0, 1)[:, :, None]).select_channels(channels)


def get_scaled_rows(
    state: SeriesState, new_rows: Sequence[np.ndarray] | None = None
) -> list[np.ndarray]:
    """Return each series' recent rows without padding, followed by its scaled `new_rows`."""
    recent_rows = [
        rows[max(len(rows) - n_steps, 0) :]
        for rows, n_steps in zip(state["recent_rows"], state["n_steps"], strict=True)
    ]
    if new_rows is None:
        return recent_rows
    return [
        np.vstack([recent, PowerScaler(*fields).transform(rows)])
        for recent, fields, rows in zip(recent_rows, state["scaler"], new_rows, strict=True)
    ]


def _select_unread_rows(
    state: SeriesState, network: ClosedLoopNetwork, scaled_rows: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return the rows from `get_scaled_rows` that the network's state does not include yet."""
    n_recent = np.minimum(state["n_steps"], state["recent_rows"].shape[1])
    starts = np.maximum(n_recent - network.n_lead_times, 0)
    return [_slice_rows(rows, start) for rows, start in zip(scaled_rows, starts, strict=True)]


def _slice_rows(rows: np.ndarray, start: int) -> np.ndarray:
    """Return ``rows[start:]``, with its first row forward filled from the rows before it."""
    if not np.isnan(rows[start]).any():
        return rows[start:]
    return np.vstack([forward_fill(rows[: start + 1])[-1:], rows[start + 1 :]])


def record_rows(
    state: SeriesState, new_rows: Sequence[np.ndarray], scaled_rows: Sequence[np.ndarray]
) -> SeriesState:
    """Update the recent rows, range and length. `scaled_rows` are from `get_scaled_rows`."""
    recent_rows = np.full(state["recent_rows"].shape, np.nan)
    for recent, rows in zip(recent_rows, scaled_rows, strict=True):
        recent[-len(rows) :] = _slice_rows(rows, max(len(rows) - len(recent), 0))
    minimum = np.fmin(state["value_range"][:, 0], [np.fmin.reduce(rows) for rows in new_rows])
    maximum = np.fmax(state["value_range"][:, 1], [np.fmax.reduce(rows) for rows in new_rows])
    value_range = np.stack([minimum, maximum], axis=1)
    n_steps = state["n_steps"] + [len(rows) for rows in new_rows]
    return state | {"recent_rows": recent_rows, "value_range": value_range, "n_steps": n_steps}


def _feed_rows(
    state: SeriesState, network: ClosedLoopNetwork, new_rows: Sequence[np.ndarray]
) -> SeriesState:
    """Record `new_rows` and advance the network's state."""
    scaled_rows = get_scaled_rows(state, new_rows)
    unread = _select_unread_rows(state, network, scaled_rows)
    inputs = [network.make_inputs(rows)[: -network.n_lead_times] for rows in unread]
    network_state = network.advance_states(inputs, state["network_state"])
    return record_rows(state, new_rows, scaled_rows) | {"network_state": network_state}


def compute_current_states(
    state: SeriesState, network: ClosedLoopNetwork, next_covariates: np.ndarray | None
) -> np.ndarray:
    """Return the network's states after the last row, or before it without `next_covariates`."""
    unread = _select_unread_rows(state, network, get_scaled_rows(state))
    inputs = [network.make_inputs(rows) for rows in unread]
    if next_covariates is None:
        inputs = [rows[:-1] for rows in inputs]
    elif network.future_channels:
        for rows, covariates in zip(inputs, next_covariates, strict=True):
            rows[-1, network.future_channels] = covariates
    return network.advance_states(inputs, state["network_state"])
