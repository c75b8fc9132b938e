"""The limits around a closed-loop forecast: divergence bounds and prediction intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.isotonic import isotonic_regression

from ..._engine import DIVERGENCE_RATIO, DivergenceError
from ..._persistence import serializable
from ..._preprocessing.imputation import forward_fill
from ..._preprocessing.scaling import PowerScaler
from ..._utils.validation import check_finite_array, check_integers

QUANTILE_LEVELS = np.linspace(0, 1, 1001)  # of the stored error and attractor quantiles
MEDIAN_INDEX = len(QUANTILE_LEVELS) // 2

# A forecast of bounded dynamics has diverged once it is this many ranges outside the range.
ATTRACTOR_MARGIN = 0.5
_MAX_GROWTH = DIVERGENCE_RATIO / 100  # times the largest observed value; no trend reaches it
_RANGE_TOLERANCE = 1e-9  # in standard deviations, because a constant target has no range

# Fraction of an interval's width that is proportional to the recent volatility of a noisy series.
# Tuned on the sunspots, the airline passengers and ETTh1.
_VOLATILITY_WEIGHT = 0.6
_MAX_ERROR = 1e6  # replaces the error of a backtest that diverged
_SCALE_QUANTILE = 0.9  # the quantile of a lead time's absolute errors that is its scale
_MIN_POOLED_LEAD_TIMES = 5  # lead times whose errors are pooled into one distribution
_MAX_CORRELATED_LEAD_TIMES = 100  # rows and columns of the error correlation matrix
_MAX_LOG_GROWTH = 100.0  # of an extrapolated error scale, so that it stays finite


@dataclass(frozen=True)
class ForecastBounds:
    """Limits on forecasts, in original units. Each array is ``(series, 1, targets)``."""

    scaler: PowerScaler
    minimum: np.ndarray  # of the observed values
    maximum: np.ndarray
    floor: np.ndarray  # 0 for a target that has never been negative, else -inf
    attractor_median: np.ndarray | None  # None without bounded dynamics

    def _extend_range(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed range, extended on each side by `margin` times its width."""
        padding = margin * (self.maximum - self.minimum) + _RANGE_TOLERANCE * self.scaler.scale
        return self.minimum - padding, self.maximum + padding

    def is_within_range(self, scaled: np.ndarray, margin: float) -> np.ndarray:
        """Return which scaled ``(series, steps, targets)`` forecasts stay in the extended range."""
        lower, upper = self._extend_range(margin)
        values = self.scaler.inverse_transform(scaled)
        return np.asarray(((lower <= values) & (values <= upper)).all(axis=(1, 2)))

    def compute_divergence_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scaled lower and upper limits beyond which a forecast has diverged."""
        transform = self.scaler.transform
        if self.attractor_median is not None:
            lower, upper = self._extend_range(ATTRACTOR_MARGIN)
            return transform(lower), transform(upper)
        magnitude = np.fmax(-self.minimum, self.maximum)
        magnitude = np.fmax(magnitude, self.scaler.inverse_transform(np.ones(1)))
        # After a logarithm or with a floor, downward divergence would look like a steady zero.
        scaled_magnitude = np.fmax(np.fmax(-transform(self.minimum), transform(self.maximum)), 0)
        scaled_limit = _MAX_GROWTH * (1 + scaled_magnitude)
        with np.errstate(over="ignore"):
            lower = transform(-_MAX_GROWTH * magnitude)
            upper = transform(_MAX_GROWTH * magnitude)
        return np.maximum(lower, -scaled_limit), np.minimum(upper, scaled_limit)

    def replace_diverged(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return scaled ``(series, steps, targets)`` forecasts and a mask of the diverged steps.

        From the first step outside the limits, a forecast is the median of the attractor. Without
        an attractor, raise DivergenceError.
        """
        lower, upper = self.compute_divergence_limits()
        is_inside = ((lower <= scaled) & (scaled <= upper)).all(axis=2, keepdims=True)
        is_diverged = ~np.logical_and.accumulate(is_inside, axis=1)
        if not is_diverged.any():
            return scaled, is_diverged
        if self.attractor_median is None:
            raise DivergenceError(
                f"The forecast diverged: by step {is_diverged.any(axis=0).argmax() + 1} it had "
                "grown without bound. Lower n_steps, or fit with a longer horizon, a larger alpha "
                "or strategy='direct'."
            )
        median = self.scaler.transform(self.attractor_median)
        return np.where(is_diverged, median, scaled), is_diverged

    def unscale_values(self, scaled: np.ndarray) -> np.ndarray:
        """Convert scaled ``(..., series, steps, targets)`` to original units, above the floor."""
        return np.maximum(self.scaler.inverse_transform(scaled), self.floor)

    def postprocess_forecast(self, scaled: np.ndarray) -> np.ndarray:
        """Convert the network's output to point forecasts in original units."""
        return self.unscale_values(self.replace_diverged(scaled)[0])


@serializable
@dataclass(frozen=True, eq=False)
class IntervalModel:
    """The distribution of scaled forecast errors, estimated from backtests.

    An error is the product of a scale for its lead time, a factor for the recent volatility of the
    series, and a draw from one empirical distribution. Normality is not assumed.
    """

    error_scales: np.ndarray  # (lead times, targets)
    error_quantiles: np.ndarray  # (targets, QUANTILE_LEVELS) of absolute error divided by scale
    # Beyond the last lead time, a scale grows as this power of the lead time or exponentially at
    # this rate, whichever gives more.
    growth_exponent: np.ndarray  # (targets,)
    growth_rate: np.ndarray  # (targets,)
    volatility_window: int  # in steps; 0 disables the volatility factor
    mean_volatility: np.ndarray  # (targets,): the volatility at which the factor is 1

    def check_state(self) -> None:
        n_targets = len(self.mean_volatility)
        check_integers(0, self.volatility_window, len(self.error_scales) - 1)
        check_finite_array((n_targets,), self.mean_volatility)
        check_finite_array((n_targets,), self.growth_exponent, self.growth_rate)
        check_finite_array((len(self.error_scales), n_targets), self.error_scales)
        check_finite_array((n_targets, len(QUANTILE_LEVELS)), self.error_quantiles)

    def compute_error_scales(self, lead_times: np.ndarray) -> np.ndarray:
        """Return the ``(..., targets)`` error scales at 1-based `lead_times`."""
        last = len(self.error_scales)
        beyond = np.maximum(lead_times, last)[..., None]
        power_growth = self.growth_exponent * np.log(beyond / last)
        log_growth = np.maximum(power_growth, self.growth_rate * (beyond - last))
        scales = self.error_scales[np.minimum(lead_times, last) - 1]
        return scales * np.exp(log_growth.clip(max=_MAX_LOG_GROWTH))

    def compute_innovation_factors(self, residuals: np.ndarray) -> np.ndarray:
        """Return each series' largest ratio of a one-step residual to its scale, at least 1."""
        ratios = np.minimum(residuals, _MAX_ERROR) / self.error_scales[0]
        return np.maximum(ratios, 1).max(axis=1, keepdims=True)

    def compute_volatility_factors(self, histories: Sequence[np.ndarray]) -> np.ndarray:
        """Return the ``(series, targets)`` factors for ``(steps, targets)`` histories."""
        volatility = _compute_volatility(histories, self.volatility_window)
        return _to_volatility_factors(volatility, self.mean_volatility)

    def compute_unit_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the ``(levels, targets)`` quantiles of a symmetric error of scale 1."""
        coverage = np.abs(2 * levels - 1)
        half_widths = [np.interp(coverage, QUANTILE_LEVELS, row) for row in self.error_quantiles]
        return np.sign(levels - 0.5)[:, None] * np.transpose(half_widths)


def _compute_volatility(histories: Sequence[np.ndarray], window: int) -> np.ndarray:
    """Return the mean absolute change in each history's last `window` steps; NaN without any."""
    volatility = np.full((len(histories), histories[0].shape[1]), np.nan)
    for row, history in zip(volatility, histories, strict=True):
        if window and len(history) > 1:
            row[:] = np.abs(np.diff(forward_fill(history)[-window - 1 :], axis=0)).mean(axis=0)
    return volatility


def _to_volatility_factors(volatility: np.ndarray, mean: np.ndarray) -> np.ndarray:
    is_defined = (mean > 0) & (volatility >= 0)
    ratios = np.divide(volatility, mean, out=np.ones(volatility.shape), where=is_defined)
    return 1 + _VOLATILITY_WEIGHT * (ratios - 1)


def fit_interval_model(
    errors: np.ndarray,
    horizon: int,
    histories: Sequence[np.ndarray],
    window: int,
    inflation: float,
    is_chaotic: bool,
) -> IntervalModel:
    """Fit to ``(origins, lead times, targets)`` errors, which are NaN where unobserved."""
    volatility = _compute_volatility(histories, window)
    mean_volatility = np.nan_to_num(volatility).mean(axis=0)
    factors = _to_volatility_factors(volatility, mean_volatility)
    errors = np.minimum(np.abs(errors), _MAX_ERROR) / factors[:, None]
    # Lead times that few origins reach are unreliable, and are extrapolated instead.
    counts = (~np.isnan(errors)).sum(axis=0).min(axis=1)
    last = int(np.argmin(np.append(counts > counts[0] / 2, False)))
    by_target = errors[:, :last].transpose(2, 0, 1)
    target_scales, quantiles = zip(*(_fit_scales(part, horizon) for part in by_target), strict=True)
    scales = np.transpose(target_scales)
    first = max(last // 4, 1)
    log_growth = np.log(scales[-1]) - np.log(scales[first - 1])
    exponent = np.minimum(log_growth / np.log(last / first), 1) if last > 1 else 0.5 + log_growth
    rate = is_chaotic * log_growth / max(last - first, 1)
    inflated = inflation * np.array(quantiles)
    return IntervalModel(scales, inflated, exponent, rate, window, mean_volatility)


def _fit_scales(errors: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one target's error scale at each lead time, and the quantiles of error / scale."""
    counts = (~np.isnan(errors)).sum(axis=0)
    ranks = np.ceil(_SCALE_QUANTILE * (counts - 1)).astype(np.intp)
    scales = np.maximum(np.sort(errors, axis=0)[ranks, range(len(counts))], np.finfo(float).eps)
    # In logarithms, so that one lead time with diverged backtests does not set all later scales.
    scales = np.exp(isotonic_regression(np.log(scales), sample_weight=counts))
    # Errors at long lead times overlap too much to be informative about the distribution.
    normalized = (errors / scales)[:, : max(horizon, _MIN_POOLED_LEAD_TIMES)]
    return scales, np.nanquantile(normalized, QUANTILE_LEVELS)


def compute_error_correlation(errors: np.ndarray) -> np.ndarray:
    """Return the normal-score correlation between the lead times of `fit_interval_model` errors."""
    ranks = rankdata(errors[:, :_MAX_CORRELATED_LEAD_TIMES], axis=0, nan_policy="omit")
    z_scores = np.nan_to_num(ndtri(ranks / ((~np.isnan(ranks)).sum(axis=0) + 1)))
    gram = np.einsum("oit,ojt->ij", z_scores, z_scores) + 1e-6 * np.eye(z_scores.shape[1])
    norms = np.sqrt(gram.diagonal())
    return gram / np.outer(norms, norms)
