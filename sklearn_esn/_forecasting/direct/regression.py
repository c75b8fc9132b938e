"""Per-series regression whose errors have a seasonal profile and a local level, and its filters.

The filters work along the last axis, which is time.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

_OUTLIER_THRESHOLD = 8  # in mean absolute residuals
_MAX_OUTLIER_ROUNDS = 3  # refits after dropping outliers


def apply_coef(coef: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the linear predictor of each series, from its row of `coef` and its design matrix."""
    return (coef[:, None] @ design)[:, 0]


def compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mean of finite `values` where `mask` is True, or 0. The last axis is kept."""
    total = (values * mask).sum(axis=-1, keepdims=True)
    return total / np.maximum(mask.sum(axis=-1, keepdims=True), 1)


def compute_ewm_sum(values: np.ndarray, rate: float) -> np.ndarray:
    """Return the exponentially weighted cumulative sum, which decays by `rate` per step."""
    return lfilter([1.0], [1.0, rate - 1], values.astype(float, copy=False))


def compute_ewm_mean(
    values: np.ndarray, weights: np.ndarray, rate: float, fill_value: float = 0.0
) -> np.ndarray:
    """Return the ratio of two exponentially weighted sums, or `fill_value` without any weight."""
    total_weight = compute_ewm_sum(weights, rate)
    mean = compute_ewm_sum(values, rate) / np.maximum(total_weight, 1e-100)
    return np.where(total_weight > 1e-100, mean, fill_value)


def compute_phase_sums(values: np.ndarray, period: int) -> np.ndarray:
    """Return, at each step, the sum over all steps that have the same phase in `period`."""
    *shape, n_steps = values.shape
    n_periods, n_remaining = divmod(n_steps, period)
    stop = n_periods * period
    sums = np.ones(n_periods) @ values[..., :stop].reshape(*shape, n_periods, period)
    sums[..., :n_remaining] += values[..., stop:]
    return np.tile(sums, n_periods + 1)[..., :n_steps]


class SeasonalMeanFilter:
    """Subtracts each phase's mean from the steps where `mask` is True, and zeroes the others."""

    def __init__(self, mask: np.ndarray, period: int) -> None:
        self.mask = mask.astype(float)
        self.period = period
        self.weights = self.mask / np.maximum(compute_phase_sums(self.mask, period), 1)

    def transform(self, values: np.ndarray) -> np.ndarray:
        values = values * self.mask
        values -= compute_phase_sums(values, self.period) * self.weights
        return values


class InnovationFilter:
    """Computes the one-step errors of a local level model with seasonal means and a drift."""

    def __init__(self, mask: np.ndarray, rate: float, period: int) -> None:
        mask = mask[:, None]
        past_weight = compute_ewm_sum(mask, rate)[:, :, :-1]
        has_past = mask.copy()
        has_past[:, :, 0] = False
        has_past[:, :, 1:] &= past_weight > 1e-100
        self.rate = rate
        self.normalizer = 1 / np.maximum(past_weight, 1e-100)
        self.seasonal_filter = SeasonalMeanFilter(mask, period)
        self.drift_filter = SeasonalMeanFilter(has_past, period)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the innovations of finite ``(n_series, n_columns, n_steps)`` values."""
        centered = self.seasonal_filter.transform(values)
        centered[:, :, 1:] -= compute_ewm_sum(centered, self.rate)[:, :, :-1] * self.normalizer
        return self.drift_filter.transform(centered)


class SeriesEquations(NamedTuple):
    """The normal equations ``gram @ coef = moment`` of each series, over its noise variance."""

    gram: np.ndarray  # (n_series, n_columns, n_columns)
    moment: np.ndarray  # (n_series, n_columns)
    n_rows: int


class InnovationRegression:
    """Generalized least squares of the innovations of `y` on those of `design`, for each series.

    `y` is ``(n_series, n_steps)`` with NaN where missing, and `design` is
    ``(n_series, n_columns, n_steps)``. `rate` is the level's smoothing rate. A multiplicative model
    has a log link. An additive one is in units of each series' mean absolute deviation.
    """

    def __init__(
        self, y: np.ndarray, design: np.ndarray, is_multiplicative: bool, rate: float, period: int
    ) -> None:
        self.design = design
        self.is_multiplicative = is_multiplicative
        self.rate = rate
        self.period = period
        self.is_observed = ~np.isnan(y)
        y = np.where(self.is_observed, y, 0)
        magnitude = np.abs(y).max(axis=1, keepdims=True) + 1e-300
        y = y / magnitude
        mean = compute_masked_mean(y, self.is_observed)
        mean_deviation = compute_masked_mean(np.abs(y - mean), self.is_observed)
        mask = self.is_observed & (mean_deviation > 1e-12)
        if is_multiplicative:
            mask &= (y >= 0).all(axis=1, keepdims=True)
        scale = np.maximum(np.abs(mean) if is_multiplicative else mean_deviation, 1e-12)
        self.y = y / scale
        self.y_scale = scale * magnitude
        self._set_mask(mask)

    def _set_mask(self, mask: np.ndarray) -> None:
        """Restrict the regression to the steps where `mask` is True."""
        self.mask = mask
        self.filter = InnovationFilter(mask, self.rate, self.period)
        self.filtered_design = self.filter.transform(self.design)
        self.gram = self.filtered_design @ self.filtered_design.transpose(0, 2, 1)

    def _find_outliers(self, residuals: np.ndarray) -> np.ndarray:
        """Return a mask of the largest outliers. Smaller ones may be artifacts of those."""
        errors = np.abs(residuals)
        # Zeros are excluded, or the nonzero values of an intermittent series would be outliers.
        mean_error = compute_masked_mean(errors, self.mask & (self.y != 0))
        threshold = _OUTLIER_THRESHOLD * mean_error + 1e-3
        return errors > np.maximum(threshold, errors.max(axis=1, keepdims=True) / 2)

    def compute_equations(self, coef: np.ndarray, drop_outliers: bool) -> SeriesEquations:
        """Return the normal equations, linearized at `coef`. Dropped outliers stay dropped."""
        n_columns = self.design.shape[1]
        n_rounds = _MAX_OUTLIER_ROUNDS if drop_outliers else 0
        for round_index in range(n_rounds + 1):
            response = self.filter.transform(self._compute_working_response(coef)[:, None])[:, 0]
            moment = self.filtered_design @ response[:, :, None]
            ridge = 1e-9 * (np.einsum("scc->s", self.gram)[:, None, None] + 1) * np.eye(n_columns)
            solution = np.linalg.solve(self.gram + ridge, moment)
            if round_index == n_rounds:
                break
            # What the design can explain is no outlier, although `coef` may not explain it yet.
            fitted = apply_coef(solution[:, :, 0], self.filtered_design)
            is_outlier = self._find_outliers(response - fitted)
            if not is_outlier.any():
                break
            self._set_mask(self.mask & ~is_outlier)
        n_rows = self.mask.sum(axis=1)
        n_degrees = n_rows - self.period - 1
        total_squares = (response**2).sum(axis=1)
        residual_squares = total_squares - (moment * solution).sum(axis=(1, 2))
        variance = np.where(
            n_degrees > n_columns + 5,
            np.maximum(residual_squares / np.maximum(n_degrees - n_columns, 1), 1e-7),
            total_squares / np.maximum(n_degrees, 0.1) + 0.01,
        )[:, None, None]
        moment = (moment / variance)[:, :, 0]
        return SeriesEquations(self.gram / variance, moment, int(n_rows.sum()))

    def damp_step(self, coef: np.ndarray, new_coef: np.ndarray) -> np.ndarray:
        """Move from `coef` towards `new_coef`, as far as the log link's linearization holds."""
        if not self.is_multiplicative:
            return new_coef
        step = new_coef - coef
        increase = np.maximum(apply_coef(step, self.design).max(axis=1, keepdims=True), 1)
        return coef + step * (1 + np.log(increase)) / increase

    def compute_log_error(self, coef: np.ndarray) -> float:
        """Return the mean over series of the log mean absolute one-step error, in their units."""
        predictor = apply_coef(coef, self.design)
        factor = np.exp(np.clip(predictor, -3, 20)) if self.is_multiplicative else 1.0
        adjusted = self.y / factor if self.is_multiplicative else self.y - predictor
        errors = np.abs(self.filter.transform(adjusted[:, None])[:, 0]) * factor
        logs = np.log((compute_masked_mean(errors, self.mask) + 1e-9) * self.y_scale + 1e-300)
        return compute_masked_mean(logs.T, self.mask.sum(axis=1) > 0).item()

    def _compute_working_response(self, coef: np.ndarray) -> np.ndarray:
        """Return `y`, or its logarithm linearized at the fitted mean, which is finite at zeros."""
        if not self.is_multiplicative:
            return self.y
        factor = np.exp(np.clip(apply_coef(coef, self.design), -20, 20))
        y = self.y * self.mask
        exposure = factor * self.mask
        mean = y.sum(axis=1, keepdims=True) / (exposure.sum(axis=1, keepdims=True) + 1e-300)
        # The profile is shrunk by a pseudo-observation of half a step at the mean.
        prior_exposure = compute_masked_mean(exposure, self.mask) / 2 + 1e-100
        profile = compute_phase_sums(y, self.period) + prior_exposure * mean
        profile = profile / (compute_phase_sums(exposure, self.period) + prior_exposure)
        exposure *= profile
        forward_level = compute_ewm_mean(y, exposure, self.rate / 2)
        backward_level = compute_ewm_mean(y[:, ::-1], exposure[:, ::-1], self.rate / 2)[:, ::-1]
        fitted = ((forward_level + backward_level) / 2 + 0.02) * profile * factor + 1e-100
        return np.log(fitted) + np.minimum(y / fitted, 100)
