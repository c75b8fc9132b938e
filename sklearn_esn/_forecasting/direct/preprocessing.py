"""The conversion of the windows of the series to the inputs of the readouts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.panel import FutureCovariates
from ..._persistence import serializable
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from ..protocol import SeriesState
from .covariates import CovariateEffect, Covariates, EffectModel
from .features.extraction import ForecastFeatures, extract_features
from .readout import RandomLayer
from .regression import compute_masked_mean

_MAX_ONE_HOT_TARGETS = 32  # up to this many targets, the inputs have an indicator of the target
# A series is sparse, and its median misleading, if its recent values are often zero or are small
# integers. Both thresholds were tuned on generated sales and load data.
_N_RECENT_STEPS = 100
_SPARSE_ZERO_FRACTION = 0.1
_SPARSE_MEAN = 10.0
_MIN_BINARY_ONES = 20  # a series with fewer may be rare counts that have not yet reached 2


class AdjustedWindows(NamedTuple):
    """Windows without their covariate effects. Row ``series * n_targets + target`` is a target."""

    adjusted_target: np.ndarray  # (n_rows, n_steps)
    effect: CovariateEffect  # on the window and on the forecast steps
    past_covariates: np.ndarray  # (n_series * n_past_channels, n_steps)
    static_inputs: np.ndarray  # (n_rows, n_static_inputs)
    is_signed: np.ndarray  # (n_rows,), like all fields below
    is_mean: np.ndarray  # whether the mean's readout is used in place of the median's
    is_count: np.ndarray  # whether the values are sparse integers
    is_binary: np.ndarray


class OriginInputs(NamedTuple):
    """The inputs of the readouts. Row ``origin * n_targets + target`` is one forecast."""

    window_rows: np.ndarray  # (n_rows,): the row of `AdjustedWindows`
    positions: np.ndarray  # (n_rows,): the origin, as the index of the first forecast step
    features: ForecastFeatures
    inputs: np.ndarray  # (n_rows, n_inputs)
    is_mean: np.ndarray  # (n_rows,)
    lags: np.ndarray  # (n_origins, n_targets + n_past_channels, N_LAGS)


@serializable
@dataclass(frozen=True)
class DirectPreprocessor:
    """The role of each channel, the seasonal periods and the covariate effects."""

    target_channels: tuple[int, ...]
    future_channels: tuple[int, ...]
    past_channels: tuple[int, ...]
    calendar_columns: tuple[int, ...]  # those of `PanelData.calendar` that the state retains
    seasonal_periods: tuple[int, ...]
    window_length: int
    static_statistics: np.ndarray  # (2, n_static_channels): mean and standard deviation
    effect_models: list[EffectModel | None]  # one for each target
    is_signed: np.ndarray  # (n_targets,): whether most training series had a negative value
    is_mean: bool  # whether the point forecast of every series is the mean
    max_negative_fraction: float = 0.0  # a sparse series may have this many negatives per zero

    @property
    def n_targets(self) -> int:
        return len(self.target_channels)

    @property
    def n_channels(self) -> int:
        return self.n_targets + len(self.future_channels) + len(self.past_channels)

    @property
    def n_static_inputs(self) -> int:
        n_indicators = self.n_targets if 1 < self.n_targets <= _MAX_ONE_HOT_TARGETS else 0
        return self.static_statistics.shape[1] + n_indicators

    def remove_effects(
        self, state: SeriesState, future: FutureCovariates | None = None
    ) -> AdjustedWindows:
        """Estimate the covariate effects, through the steps of `future`, and remove them."""
        values = state["values"]
        n_series, width, _ = values.shape
        y = values[:, :, list(self.target_channels)]
        future_values = values[:, :, list(self.future_channels)]
        calendar = state["calendar"]
        if future is not None:
            future_values = np.concatenate([future_values, future.values], axis=1)
            future_calendar = future.calendar[:, :, list(self.calendar_columns)]
            calendar = np.concatenate([calendar, future_calendar], axis=1)
        static = standardize_static(state["static_covariates"], self.static_statistics)
        covariates = Covariates(future_values, calendar, static)

        n_steps = future_values.shape[1]
        factor = np.ones((n_series, self.n_targets, n_steps))
        offset = np.zeros_like(factor)
        for i, model in enumerate(self.effect_models):
            if model is not None:
                factor[:, i], offset[:, i] = model.estimate_effect(y[:, :, i], covariates)
        effect = CovariateEffect(factor.reshape(-1, n_steps), offset.reshape(-1, n_steps))

        is_signed, is_sparse, is_count, is_binary = self.classify_targets(state)
        indicators = np.eye(self.n_targets, self.n_static_inputs - static.shape[1])
        static_inputs = 0.5 * static.repeat(self.n_targets, axis=0)
        past_covariates = values[:, :, list(self.past_channels)]
        return AdjustedWindows(
            adjusted_target=effect.adjust_target(y.transpose(0, 2, 1).reshape(-1, width)),
            effect=effect,
            past_covariates=past_covariates.transpose(0, 2, 1).reshape(-1, width),
            static_inputs=np.hstack([static_inputs, np.tile(indicators, (n_series, 1))]),
            is_signed=is_signed.ravel(),
            is_mean=is_sparse.ravel() | self.is_mean,
            is_count=is_count.ravel(),
            is_binary=is_binary.ravel(),
        )

    def classify_targets(self, state: SeriesState) -> tuple[np.ndarray, ...]:
        """Return ``(n_series, n_targets)`` masks of signed, sparse, count and binary targets."""
        y = state["values"][:, :, list(self.target_channels)]
        is_signed = state["is_signed"][:, list(self.target_channels)] | self.is_signed
        if self.max_negative_fraction:
            recent = y[:, -_N_RECENT_STEPS:]
            n_zeros = (recent == 0).sum(axis=1)
            has_returns = (recent < 0).sum(axis=1) < self.max_negative_fraction * n_zeros
            is_signed &= ~(has_returns & (n_zeros > _SPARSE_ZERO_FRACTION * _N_RECENT_STEPS))
        return is_signed, *classify_values(y, is_signed)

    def make_inputs(
        self,
        layer: RandomLayer,
        windows: AdjustedWindows,
        series_indices: np.ndarray,
        positions: np.ndarray,
        steps: np.ndarray,
        dtype: type,
    ) -> OriginInputs:
        """Return the inputs for forecasts of `series_indices` from `positions` of their windows."""

        def extract_channels(values: np.ndarray, n_channels: int, steps: np.ndarray) -> tuple:
            rows = (series_indices[:, None] * n_channels + np.arange(n_channels)).ravel()
            origins = positions.repeat(n_channels)
            features = extract_features(
                values, rows, origins, self.window_length, self.seasonal_periods, steps
            )
            # The lags of a channel whose last value is missing are not aligned with the origin.
            weights = features.volatility_ratio * (features.lead_times[:, 0] == steps[0])
            lags = np.clip(features.lags * weights[:, None].astype(dtype), -30, 30)
            return rows, features, lags.reshape(len(positions), n_channels, lags.shape[1])

        rows, features, lags = extract_channels(windows.adjusted_target, self.n_targets, steps)
        if n_past := len(self.past_channels):
            *_, past_lags = extract_channels(windows.past_covariates, n_past, steps[:1])
            lags = np.hstack([lags, past_lags])
        inputs = layer.compute_inputs(features, dtype)
        if self.n_static_inputs:
            inputs = np.hstack([inputs, windows.static_inputs[rows].astype(dtype)])
        row_positions = positions.repeat(self.n_targets)
        return OriginInputs(rows, row_positions, features, inputs, windows.is_mean[rows], lags)

    def check_state(self) -> None:
        channels = sorted(self.target_channels + self.future_channels + self.past_channels)
        if channels != list(range(len(channels))) or not isinstance(self.is_mean, bool):
            raise make_invalid_state_error()
        check_integers(0, *self.calendar_columns)
        check_integers(2, self.window_length, *self.seasonal_periods)
        n_static = self.static_statistics.shape[1]
        check_finite_array((2, n_static), self.static_statistics)
        n_models = len(self.effect_models)
        check_finite_array((n_models,), self.target_channels, self.is_signed.view(np.uint8))
        for model in filter(None, self.effect_models):
            model.check_shapes(len(self.future_channels), len(self.calendar_columns), n_static)


def classify_values(y: np.ndarray, is_signed: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return ``(n_series, n_targets)`` masks of the sparse, the count and the binary targets."""
    recent = y[:, -_N_RECENT_STEPS:]
    n_recent = (~np.isnan(recent)).sum(axis=1)
    is_integer = ~(np.floor(recent) < recent).any(axis=1)
    has_many_zeros = (recent == 0).sum(axis=1) > _SPARSE_ZERO_FRACTION * n_recent
    is_small_count = is_integer & (np.nansum(recent, axis=1) < _SPARSE_MEAN * n_recent)
    is_sparse = ~is_signed & (has_many_zeros | is_small_count)
    n_ones = (y == 1).sum(axis=1)
    is_zero_or_one = n_ones + (y == 0).sum(axis=1) == (~np.isnan(y)).sum(axis=1)
    return is_sparse, is_sparse & is_integer, is_zero_or_one & (n_ones >= _MIN_BINARY_ONES)


def compute_static_statistics(static: np.ndarray) -> np.ndarray:
    """Return each static covariate's mean and std. The std of an indicator or a constant is 1."""
    values = np.nan_to_num(static.T)
    is_observed = ~np.isnan(static.T)
    mean = compute_masked_mean(values, is_observed)
    std = np.sqrt(compute_masked_mean((values - mean) ** 2, is_observed))
    is_indicator = np.isin(values, (0, 1)).all(axis=1, keepdims=True)
    return np.hstack([mean, np.where(is_indicator | (std <= 1e-9 * np.abs(mean)), 1, std)]).T


def standardize_static(static: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Return the z-scores of the static covariates, winsorized at 3, and 0 where missing."""
    return np.clip(np.nan_to_num((static - statistics[0]) / statistics[1]), -3, 3)
