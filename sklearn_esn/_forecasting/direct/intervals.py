"""The distribution of standardized forecast errors, which gives the prediction intervals."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from ..._persistence import serializable
from ..._utils.validation import check_finite_array
from .preprocessing import AdjustedWindows

_Z_SCORES = np.linspace(-3, 3, 25)  # the normal scores at which quantiles are stored
_LEVELS = special.ndtr(_Z_SCORES)
# The prior, tuned on the development backtests: a scaled Student's t with 5 degrees of freedom.
_PRIOR_QUANTILES = 1.15 * special.stdtrit(5, _LEVELS)
_PRIOR_SAMPLE_SIZE = 40  # its weight, in independent errors
_PRIOR_MAX_CORRELATION = 0.7
_PRIOR_CORRELATION_DECAY = 0.5
_MAX_CORRELATION_ROWS = 3000  # bounds the cost of estimating the correlations


class PredictiveDistribution(NamedTuple):
    """Forecasts in original units, with the rows of `windows`."""

    center: np.ndarray  # (n_rows, n_steps): the mean where `windows.is_mean`, else the median
    lower_scale: np.ndarray  # (n_rows, n_steps): the expected absolute error below the center
    upper_scale: np.ndarray  # and above it
    dispersion: np.ndarray  # (n_rows,)
    windows: AdjustedWindows


@serializable
@dataclass(frozen=True)
class ErrorDistribution:
    """The distribution of forecast errors divided by their predicted error scale.

    Lead times ``i < j`` have the correlation ``max_correlation * (i / j) ** correlation_decay``.
    """

    quantiles: np.ndarray  # (2, len(_Z_SCORES)): around the median and around the mean
    max_correlation: float
    correlation_decay: float

    @classmethod
    def from_errors(
        cls,
        errors: np.ndarray,
        is_observed: np.ndarray,
        is_mean: np.ndarray,
        steps: np.ndarray,
        prior: Self | None = None,
    ) -> Self:
        """Shrink the empirical distribution of ``(n_rows, n_steps)`` errors towards a prior."""
        quantiles = np.tile(_PRIOR_QUANTILES, (2, 1)) if prior is None else prior.quantiles.copy()
        tail_probabilities = np.minimum(_LEVELS, 1 - _LEVELS)
        for point_index, row in enumerate(quantiles):
            sample = errors[is_observed & (is_mean == point_index)[:, None]]
            if len(sample):
                # Errors of adjacent origins and steps are dependent, and tails need more samples.
                n_effective = len(sample) / errors.shape[1] ** 1.5 * 2 * tail_probabilities**0.5
                empirical = np.quantile(sample[:: len(sample) // 50_000 + 1], _LEVELS)
                row += n_effective / (n_effective + _PRIOR_SAMPLE_SIZE) * (empirical - row)
        quantiles.sort(axis=1)
        quantiles[0] -= quantiles[0, len(_Z_SCORES) // 2]  # the median is the point forecast
        return cls(quantiles, *_fit_correlation(errors, is_observed, steps))

    def compute_correlation(self, n_steps: int) -> np.ndarray:
        """Return the correlation matrix of the errors at the first `n_steps` lead times."""
        logs = np.log(np.arange(1, n_steps + 1))
        matrix = self.max_correlation * np.exp(-self.correlation_decay * abs(logs[:, None] - logs))
        np.fill_diagonal(matrix, 1)
        return matrix

    def interpolate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return ``(2, n_levels)`` quantiles, extrapolated linearly in the normal score."""
        z_scores = special.ndtri(levels)
        excess = z_scores - np.clip(z_scores, _Z_SCORES[0], _Z_SCORES[-1])
        quantiles = np.array([np.interp(z_scores, _Z_SCORES, row) for row in self.quantiles])
        slopes = np.diff(self.quantiles, axis=1) / (_Z_SCORES[1] - _Z_SCORES[0])
        return quantiles + excess * np.where(excess < 0, slopes[:, :1], slopes[:, -1:])

    def compute_quantiles(
        self, distribution: PredictiveDistribution, levels: np.ndarray
    ) -> np.ndarray:
        """Return ``(n_rows, n_steps, n_levels)`` location-scale, count or Bernoulli quantiles."""
        center, lower_scale, upper_scale, dispersion, windows = distribution
        errors = self.interpolate_quantiles(levels)[windows.is_mean.astype(int), None]
        scale = np.where(errors < 0, lower_scale[:, :, None], upper_scale[:, :, None])
        quantiles = center[:, :, None] + scale * errors

        is_count = np.broadcast_to(windows.is_count[:, None], center.shape).copy()
        mean = center[is_count]
        count_scale = upper_scale[is_count]
        count_dispersion = np.broadcast_to(dispersion[:, None], center.shape)[is_count]
        # A mean absolute error understates the variance of rare events.
        variance = np.maximum(np.pi / 2 * count_scale**2, count_dispersion * mean)
        is_noisy = (variance > 0.6 * mean) & (count_scale > 0.01 * mean)
        is_count[is_count] = is_noisy
        if is_noisy.any():  # negative binomial quantiles replace the continuous ones
            quantiles[is_count] = compute_count_quantiles(
                mean[is_noisy], variance[is_noisy], levels
            )
        quantiles[windows.is_binary] = levels > 1 - center[windows.is_binary, :, None]
        return np.where(windows.is_signed[:, None, None], quantiles, np.maximum(quantiles, 0))

    def check_state(self) -> None:
        check_finite_array((2, len(_Z_SCORES)), self.quantiles)
        check_finite_array((), self.max_correlation, self.correlation_decay)


def _fit_correlation(
    errors: np.ndarray, is_observed: np.ndarray, steps: np.ndarray
) -> tuple[float, float]:
    """Fit `max_correlation` and `correlation_decay` to shrunk correlations, by least squares."""
    if len(steps) < 2:
        return _PRIOR_MAX_CORRELATION, _PRIOR_CORRELATION_DECAY
    stride = len(errors) // _MAX_CORRELATION_ROWS + 1
    mask = is_observed[::stride].astype(float)
    winsorized = np.clip(errors[::stride], -3, 3) * mask
    pairs = np.triu_indices(len(steps), 1)
    squares = (winsorized**2).T @ mask
    empirical = (winsorized.T @ winsorized / np.sqrt(squares * squares.T + 1e-30))[pairs]
    n_effective = (mask.T @ mask)[pairs] / steps[-1] ** 0.5
    ratios = steps[pairs[0]] / steps[pairs[1]]
    weights = n_effective + 5  # the prior counts as 5 samples
    prior_sum = 5 * _PRIOR_MAX_CORRELATION * ratios**_PRIOR_CORRELATION_DECAY
    correlations = (n_effective * empirical + prior_sum) / weights
    decays = np.geomspace(0.1, 8, 20)
    curves = ratios ** decays[:, None]
    maxima = np.clip(curves @ (weights * correlations) / (curves**2 @ weights), 0, 0.999)
    best = np.argmin((maxima[:, None] * curves - correlations) ** 2 @ weights)
    return float(maxima[best]), float(decays[best])


def compute_count_quantiles(
    mean: np.ndarray, variance: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the ``(n_values, n_levels)`` quantiles of negative binomial distributions."""
    mean = np.maximum(mean, 1e-9)
    probability = np.clip(mean / np.maximum(variance, mean), 1e-4, 0.999)[:, None]
    return stats.nbinom.ppf(levels, mean[:, None] * probability / (1 - probability), probability)
