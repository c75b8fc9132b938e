"""Tests that distinguish nearly deterministic dynamics from a noisy series.

A series has dynamics if an autoregression on its latest values predicts the next change far better
than any naive forecast. All errors are per channel, on standardized values.
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg
from scipy.spatial.distance import cdist

from ..._data.panel import PanelData
from ..._preprocessing.imputation import forward_fill
from ..._preprocessing.statistics import compute_statistics
from ..._utils.blas import limit_blas_threads
from ..protocol import ForecastTask

# Maximum ratio of the autoregression's error to the naive error. It accepts the Santa Fe laser, all
# finely and 3/4 of the coarsely sampled tuning systems (every second one of benchmarks/chaos.py),
# and 8 of the 3,720 M3, M4, NN5 and Tourism series.
_MAX_ERROR_RATIO = 0.4
# Maximum ratios of a linear and of a kernel autoregression's error to that of an additive covariate
# effect, for a driven system. They separate simulated plants (linear, saturating, NARMA) from
# simulated sales and loads, as does the error ratio below which a series is seasonal.
_MAX_DRIVEN_LINEAR_RATIO = 0.75
_MAX_DRIVEN_KERNEL_RATIO = 0.4
_MAX_SEASONAL_RATIO = 0.7
_SCREENING_FACTOR = 1.3  # on the first two, before a backtest: nearly any gain then qualifies

_MIN_STEPS = 100  # a shorter series is not tested, and counts as noisy
_MAX_STEPS = 400  # this and the next three bound the cost of the tests
_MAX_KERNEL_ROWS = 250
_MAX_SERIES = 3
_MAX_CHANNELS = 8
_N_LAGS = 6  # lag features of the autoregressions
_N_DRIVEN_LAGS = 12  # the same in the test for a driven system
_N_EFFECT_STEPS = 3  # steps over which a covariate acts in the direct model
_STRIDES = 1, 4  # at a high sampling rate, noise hides the dynamics between consecutive steps
_KERNEL_GAMMA = 0.5  # of the RBF kernel, before division by the number of features
_KERNEL_ALPHA = 1e-5  # ridge penalty of the kernel autoregression
_MIN_MEDIAN_CROSSINGS = 4  # a series with a single turning point is a trend
_TOLERANCE = 1e-6  # in standard deviations, so that float32 data counts as exact


def has_dynamics(panel: PanelData, task: ForecastTask) -> bool:
    """Return True if most series have an attractor or follow an exact linear recurrence."""
    return _holds_for_majority(panel, task, lambda y, exog: _is_attractor(y, exog) or _is_exact(y))


def has_attractor(panel: PanelData, task: ForecastTask) -> bool:
    """Return True if most series follow bounded dynamics with little noise."""
    return _holds_for_majority(panel, task, _is_attractor)


def may_be_driven(panel: PanelData, task: ForecastTask) -> bool:
    """Return True if the covariates act enough like a plant's input to backtest a closed loop."""
    return bool(task.future_channels) and _holds_for_majority(panel, task, _may_be_driven)


def _may_be_driven(values: np.ndarray, covariates: np.ndarray) -> bool:
    values = values[-_MAX_STEPS:, :_MAX_CHANNELS]
    covariates = covariates[-_MAX_STEPS:, :_MAX_CHANNELS]
    inputs = np.hstack([values[:-1], covariates[1:]])
    X, Y = _make_lag_samples(inputs, min(_N_DRIVEN_LAGS * inputs.shape[1], len(inputs) // 3))
    is_exact = abs(_compute_linear_errors(X, Y[:, : values.shape[1]])).max() < _TOLERANCE
    return bool(is_exact) or _is_driven(values, covariates, _SCREENING_FACTOR)


@limit_blas_threads()  # starting the threads would take longer than these small products
def _holds_for_majority(
    panel: PanelData, task: ForecastTask, predicate: Callable[..., bool]
) -> bool:
    """Return True if ``predicate(targets, covariates)`` holds for most of a few series' ends."""
    is_long = panel.lengths >= _MIN_STEPS
    if 2 * panel.lengths[is_long].sum() <= len(panel.values):
        return False
    long_indices = np.flatnonzero(is_long)
    indices = long_indices[:: -(-len(long_indices) // _MAX_SERIES)]
    starts = np.maximum(panel.lengths[indices] - _MAX_STEPS * _STRIDES[-1], 0)
    n_passed = 0
    for series in panel.take(indices, starts).split():
        targets = _standardize_varying_channels(series[:, task.target_channels])
        covariates = _standardize_varying_channels(series[:, task.future_channels])
        n_passed += targets.size > 0 and predicate(targets, covariates)
    return 2 * n_passed > len(indices)


def _standardize_varying_channels(values: np.ndarray) -> np.ndarray:
    """Return the non-constant channels, standardized and forward filled."""
    if not values.size:
        return values
    statistics = compute_statistics([values])
    values = forward_fill((values - statistics.mean) / statistics.scale)
    return values[:, np.ptp(values, axis=0) > _TOLERANCE]


def _is_attractor(values: np.ndarray, covariates: np.ndarray) -> bool:
    """Return True if a series is bounded, and predictable from its lags or its covariates."""
    subsampled = [values[::stride][-_MAX_STEPS:, :_MAX_CHANNELS] for stride in _STRIDES]
    return is_bounded(values) and (
        any(_is_predictable(series) for series in subsampled if len(series) >= _MIN_STEPS)
        or _is_driven(subsampled[0], covariates[-_MAX_STEPS:, :_MAX_CHANNELS])
    )


def is_bounded(values: np.ndarray) -> bool:
    """Return True if standardized ``(steps, channels)`` values oscillate without a trend."""
    is_above_median = values > np.median(values, axis=0)
    n_crossings = (is_above_median[1:] != is_above_median[:-1]).sum(axis=0)
    # A straight line has a mean shift of 1.7 and a range ratio of 1.25.
    first_half, second_half = np.array_split(values, 2)
    has_stable_mean = np.abs(first_half.mean(axis=0) - second_half.mean(axis=0)) < 1
    early_range = np.ptp(values[: 4 * len(values) // 5], axis=0)
    has_stable_range = np.ptp(values, axis=0) <= 1.05 * early_range
    is_stationary = (has_stable_mean | has_stable_range).all()
    return bool(is_stationary and np.median(n_crossings) >= _MIN_MEDIAN_CROSSINGS)


def _is_predictable(values: np.ndarray) -> bool:
    """Return True if a linear or kernel autoregression has far less than the naive error."""
    X, Y = _make_lag_samples(values)
    thresholds = _MAX_ERROR_RATIO * _compute_naive_error(values) - _TOLERANCE
    return any(
        2 * (_summarize_errors(compute_errors(X, Y)) < thresholds).sum() > len(thresholds)
        for compute_errors in (_compute_linear_errors, _compute_kernel_errors)
    )


def _is_driven(values: np.ndarray, covariates: np.ndarray, factor: float = 1.0) -> bool:
    """Return True if the covariates act through the state of the series, as in a controlled plant.

    That is the case if an autoregression on the lags of both beats an additive covariate effect.
    """
    if not covariates.size:
        return False
    effects = sliding_window_view(np.hstack([covariates, covariates**2]), _N_EFFECT_STEPS, axis=0)
    effects = effects.reshape(len(effects), -1)
    aligned = values[_N_EFFECT_STEPS - 1 :]
    coef = np.linalg.lstsq(np.diff(effects, axis=0), np.diff(aligned, axis=0), rcond=None)[0]
    residuals = aligned - effects @ coef
    changes = np.diff(residuals, axis=0)
    # An effect that multiplies a seasonal pattern is not additive, but the direct model fits it.
    if (_compute_seasonal_error(changes) < _MAX_SEASONAL_RATIO * _summarize_errors(changes)).all():
        return False
    linear_errors = _compute_linear_errors(*_make_lag_samples(residuals, _N_DRIVEN_LAGS))
    additive_error = np.minimum(_compute_naive_error(residuals), _summarize_errors(linear_errors))
    # Pair each row of covariates with the targets of the previous step.
    inputs = np.hstack([values[:-1], covariates[1:]])
    n_targets = values.shape[1]
    for compute_errors, n_features, max_ratio in (
        (_compute_linear_errors, 2 * _N_DRIVEN_LAGS, _MAX_DRIVEN_LINEAR_RATIO),
        (_compute_kernel_errors, _N_LAGS, _MAX_DRIVEN_KERNEL_RATIO),
    ):
        X, Y = _make_lag_samples(inputs, n_features)
        error = _summarize_errors(compute_errors(X, Y[:, :n_targets]))
        if 2 * (error < factor * max_ratio * additive_error - _TOLERANCE).sum() > n_targets:
            return True
    return False


def _is_exact(values: np.ndarray) -> bool:
    """Return True if a linear autoregression is exact, as for sinusoids, but no naive one is."""
    values = values[-_MAX_STEPS:, :_MAX_CHANNELS]
    is_linear = np.abs(_compute_linear_errors(*_make_lag_samples(values))).max() < _TOLERANCE
    return bool(is_linear and (_compute_naive_error(values) > _TOLERANCE / _MAX_ERROR_RATIO).any())


def _make_lag_samples(values: np.ndarray, n_features: int = _N_LAGS) -> tuple[np.ndarray, ...]:
    """Return rows of about `n_features` lagged values, and the change that follows each row."""
    n_lags = max(n_features // values.shape[1], 2)
    X = sliding_window_view(values[:-1], n_lags, axis=0).reshape(len(values) - n_lags, -1)
    return X, np.diff(values, axis=0)[n_lags - 1 :]


def _summarize_errors(errors: np.ndarray) -> np.ndarray:
    """Return the upper quartile of the absolute errors, which is robust to spikes and plateaus."""
    return np.sort(np.abs(errors), axis=0)[3 * len(errors) // 4]


def _compute_naive_error(values: np.ndarray) -> np.ndarray:
    """Return the lowest error of the mean, the drift and the seasonal naive forecasts."""
    changes = np.diff(values, axis=0)
    mean_error = _summarize_errors(values - values.mean(axis=0))
    drift_error = _summarize_errors(changes - np.median(changes, axis=0))
    return np.min([mean_error, drift_error, _compute_seasonal_error(changes)], axis=0)


def _compute_seasonal_error(changes: np.ndarray) -> np.ndarray:
    """Return the error of repeating the change of one period ago, at the best seasonal period."""
    n_steps = len(changes)
    errors = []
    for channel in changes.T - changes.mean(axis=0)[:, None]:
        winsorized = np.clip(channel, *np.sort(channel)[[2, -3]])  # outliers must not set a period
        autocovariance = np.correlate(winsorized, winsorized, "full")[n_steps - 1 :]
        energy = np.cumsum(winsorized**2)[::-1] + np.cumsum(winsorized[::-1] ** 2)[::-1]
        squared_error = (energy - 2 * autocovariance) / np.arange(n_steps, 0, -1)
        period = 2 + np.argmin(squared_error[2 : n_steps // 2])
        errors.append(float(_summarize_errors(channel[period:] - channel[:-period])))
    return np.array(errors)


def _compute_linear_errors(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the leave-one-out errors of ordinary least squares."""
    basis = np.linalg.qr(np.column_stack([X, np.ones(len(X))]))[0]
    leverages = (basis**2).sum(axis=1, keepdims=True)
    return (Y - basis @ (basis.T @ Y)) / np.maximum(1 - leverages, _TOLERANCE)


def _compute_kernel_errors(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the leave-one-out errors of ridge regression with a Gaussian kernel."""
    X = X[-_MAX_KERNEL_ROWS:]
    kernel = np.exp(-_KERNEL_GAMMA / X.shape[1] * cdist(X, X, "sqeuclidean"))
    inverse = linalg.inv(kernel + _KERNEL_ALPHA * np.eye(len(X)), check_finite=False)
    return inverse @ Y[-_MAX_KERNEL_ROWS:] / inverse.diagonal()[:, None]
