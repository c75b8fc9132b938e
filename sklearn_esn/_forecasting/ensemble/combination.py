"""The weights of the candidates and the scale of the ensemble's errors, fitted on backtests.

Both are log-linear in the same terms: a constant, the log lead time, whether the history is short,
and the target. Each maximizes a Laplace likelihood (a normal one for means) under a normal prior,
so few backtests leave the prior nearly unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from ..._persistence import serializable
from ..._utils.validation import check_finite_array, check_integers
from ..direct.intervals import ErrorDistribution
from .features import MAX_ONE_HOT_TARGETS
from .reservoir import TAIL_LEVEL

TAIL_QUANTILE = 1.7  # the quantile at 1 - TAIL_LEVEL, in error scales, of the prior distribution
# This group was tuned on the development backtests.
PRIOR_WEIGHTS = {
    "smoothing": 1.0,
    "smoothing_without_covariates": 0.03,
    "smoothing_without_seasonality": 0.03,
    "reservoir": 0.6,
    "seasonal_naive": 0.02,
    "naive": 0.02,
}
_SHORT_HISTORY_ODDS = 5.0  # the factor on the reservoir's, since it learns from other series
_TEMPERING_ERRORS = 30  # beyond this many, the evidence grows as their root, since regimes change
_WEIGHT_STDS = (2.0, 0.7, 2.0, 0.7)  # of the prior on the four kinds of terms
_SCALE_STDS = (0.3, 0.2, 0.3, 0.1)
_PRIOR_SCALE_MIX = (0.5, 0.5, 0.1)  # of the smoothing's scale, the reservoir's and the disagreement
_MIX_STD = 0.7
_MIN_WEIGHT = 0.03  # is subtracted from every weight, so that most candidates need not be run

_MAX_CELLS = 30_000  # bounds the stored backtests
_MAX_ITERATIONS = 25


@serializable
@dataclass(frozen=True)
class Backtests:
    """The errors of forecasts at some lead times. Each row is in units of its history's changes."""

    errors: np.ndarray  # (n_rows, n_steps, n_candidates): forecast minus observation
    scales: np.ndarray  # (n_rows, n_steps, 3): as `CandidateForecasts.scales`
    weights: np.ndarray  # (n_rows, n_steps): they sum to the number of independent errors
    groups: np.ndarray  # (n_rows,): 2 * target, plus 1 for a short history
    is_mean: np.ndarray  # (n_rows,)

    def append_rows(self, other: Self, decay: float) -> Self:
        """Multiply the weights by `decay`, append `other`, and keep the rows of most weight."""
        older = replace(self, weights=self.weights * np.float32(decay))
        names = [field.name for field in fields(self)]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in (older, other)]) for name in names
        }
        order = np.argsort(arrays["weights"].sum(axis=1), kind="stable")
        retained = np.sort(order[-_MAX_CELLS // self.weights.shape[1] :])
        return replace(self, **{name: array[retained] for name, array in arrays.items()})

    def check_state(self) -> None:
        check_finite_array(self.errors.shape[:2], self.weights)
        check_finite_array((*self.weights.shape, self.errors.shape[2]), self.errors)
        check_finite_array((*self.weights.shape, 3), self.scales)
        check_finite_array(self.weights.shape[:1], self.groups, self.is_mean.view(np.uint8))
        check_integers(0, self.groups.min(initial=0))


@serializable
@dataclass(frozen=True)
class Combination:
    """The mapping from the forecasts of the candidates to the ensemble's distribution."""

    horizon: int
    n_targets: int
    weight_coef: np.ndarray  # (n_terms, n_candidates): logits
    scale_coef: np.ndarray  # (n_terms, 2): the log factors on the lower and the upper scale
    scale_mix: np.ndarray  # (3,), as _PRIOR_SCALE_MIX
    error_distribution: ErrorDistribution

    def compute_weights(self, steps: np.ndarray) -> np.ndarray:
        """Return ``(n_groups, n_steps, n_candidates)`` weights."""
        logits = _make_terms(self.n_targets, self.horizon, steps) @ self.weight_coef
        weights = np.maximum(special.softmax(logits, axis=2) - _MIN_WEIGHT, 0)
        return weights / weights.sum(axis=2, keepdims=True)

    def compute_scales(
        self, sources: np.ndarray, groups: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Return ``(n_rows, n_steps, 2)`` lower and upper scales from `stack_scale_sources`."""
        log_factors = _make_terms(self.n_targets, self.horizon, steps) @ self.scale_coef
        return sources @ self.scale_mix * np.exp(log_factors)[groups]

    def check_state(self) -> None:
        check_integers(1, self.horizon, self.n_targets)
        n_terms = _make_terms(self.n_targets, self.horizon, np.ones(1)).shape[2]
        check_finite_array((n_terms, self.weight_coef.shape[1]), self.weight_coef)
        check_finite_array((n_terms, 2), self.scale_coef)
        check_finite_array((3,), self.scale_mix)


def combine_forecasts(
    forecasts: np.ndarray, scales: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted forecast, and the ``(n_rows, n_steps, 2, 3)`` sources of its scales."""
    center = np.einsum("rsc,rsc->rs", forecasts, weights)
    disagreement = np.einsum("rsc,rsc->rs", abs(forecasts - center[:, :, None]), weights)
    sources = np.broadcast_arrays(scales[:, :, :1], scales[:, :, 1:], disagreement[:, :, None])
    return center, np.stack(sources, axis=3)


def fit_combination(
    backtests: Backtests,
    names: tuple[str, ...],
    n_targets: int,
    steps: np.ndarray,
    distribution: ErrorDistribution,
) -> Combination:
    """Fit the weights of the candidates `names` and the scales, and update `distribution`."""
    horizon = int(steps[-1])
    terms = _make_terms(n_targets, horizon, steps)
    groups = backtests.groups
    membership = (np.arange(len(terms))[:, None] == groups).astype(np.float32)

    def sum_terms(gradient: np.ndarray) -> np.ndarray:
        """Sum a ``(n_rows, n_steps, n_outputs)`` gradient into one of the coefficients."""
        by_group = membership @ gradient.reshape(len(groups), gradient.shape[1] * gradient.shape[2])
        return terms.reshape(-1, terms.shape[2]).T @ by_group.reshape(-1, gradient.shape[2])

    def compute_likelihood(losses: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log likelihood with a scale for each group, and its gradient."""
        keys = 2 * groups + backtests.is_mean
        counts = np.bincount(keys, weights.sum(axis=1))
        totals = np.bincount(keys, (weights * losses).sum(axis=1)) + 1e-9 * counts + 1e-20
        return float(counts @ np.log(totals)), weights * (counts / totals)[keys, None].astype(
            np.float32
        )

    is_mean = backtests.is_mean[:, None]
    tempering = (1 + backtests.weights[~backtests.is_mean].sum() / _TEMPERING_ERRORS) ** -0.5
    exponent_weights = backtests.weights * np.where(is_mean, 0.5, tempering).astype(np.float32)
    # A smooth loss, so that the result does not depend on rounding errors at its kinks.
    huber_delta = 0.2 * abs(backtests.errors).mean(axis=1).min(axis=1, keepdims=True) + 1e-12

    def evaluate_weights(coef: np.ndarray) -> tuple[float, np.ndarray]:
        weights = special.softmax(terms @ coef, axis=2).astype(np.float32)[groups]
        error = np.einsum("rsc,rsc->rs", backtests.errors, weights)
        absolute = np.sqrt(error**2 + huber_delta**2)
        loss, slope = compute_likelihood(np.where(is_mean, error**2, absolute), exponent_weights)
        slope *= np.where(is_mean, 2 * error, error / absolute)
        return loss, sum_terms(slope[:, :, None] * weights * (backtests.errors - error[:, :, None]))

    def expand_stds(stds: tuple[float, ...]) -> np.ndarray:
        return np.array(stds)[np.minimum(np.arange(terms.shape[2]), 3), None]

    prior = np.zeros((terms.shape[2], len(names)))
    prior[0] = np.log([PRIOR_WEIGHTS[name] for name in names])
    prior[2] = np.log(_SHORT_HISTORY_ODDS) * (np.array(names) == "reservoir")
    weight_coef = _maximize_posterior(evaluate_weights, prior, expand_stds(_WEIGHT_STDS))
    combination = Combination(horizon, n_targets, weight_coef, prior[:, :2], prior[0], distribution)

    weights = combination.compute_weights(steps).astype(np.float32)[groups]
    error, sources = combine_forecasts(backtests.errors, backtests.scales, weights)
    excursions = np.stack([error, -error], axis=2)  # of the observation, below and above the center
    flat_sources = sources.reshape(-1, 3)

    def evaluate_scales(params: np.ndarray) -> tuple[float, np.ndarray]:
        mix = np.exp(params[:3]).astype(np.float32)
        factors = (
            TAIL_QUANTILE * np.exp(terms @ params[3:].reshape(-1, 2)).astype(np.float32)[groups]
        )
        margins = (flat_sources @ mix).reshape(factors.shape) * factors
        signs = np.float32(TAIL_LEVEL) - (excursions > margins)
        losses = signs * (margins - excursions)
        loss, slope = compute_likelihood(
            losses[:, :, 0] + losses[:, :, 1], backtests.weights * ~is_mean
        )
        signs *= slope[:, :, None]
        return loss, np.r_[
            (signs * factors).ravel() @ flat_sources * mix, sum_terms(signs * margins).ravel()
        ]

    prior = np.r_[np.log(_PRIOR_SCALE_MIX), np.zeros(2 * terms.shape[2])]
    stds = np.r_[[_MIX_STD] * 3, expand_stds(_SCALE_STDS).repeat(2)]
    params = _maximize_posterior(evaluate_scales, prior, stds)
    combination = replace(
        combination, scale_mix=np.exp(params[:3]), scale_coef=params[3:].reshape(-1, 2)
    )

    scales = combination.compute_scales(sources, groups, steps)
    standardized = -error / (np.where(error > 0, scales[:, :, 0], scales[:, :, 1]) + 1e-6)
    is_observed = (backtests.weights > 0) & (groups % 2 == 0)[:, None]
    distribution = ErrorDistribution.from_errors(
        standardized, is_observed, backtests.is_mean, steps, distribution
    )
    return replace(combination, error_distribution=distribution)


def _make_terms(n_targets: int, horizon: int, steps: np.ndarray) -> np.ndarray:
    """Return the ``(n_groups, n_steps, n_terms)`` terms. They are constant beyond the horizon."""
    n_indicators = n_targets if 1 < n_targets <= MAX_ONE_HOT_TARGETS else 0
    terms = np.ones((2 * n_targets, len(steps), 3 + n_indicators))
    terms[:, :, 1] = np.log(np.minimum(steps, horizon) / ((horizon + 1) / 2)) / 1.5
    terms[::2, :, 2] = 0
    terms[:, :, 3:] = np.eye(n_targets, n_indicators).repeat(2, axis=0)[:, None]
    return terms


def _maximize_posterior(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]], mean: np.ndarray, std: np.ndarray
) -> np.ndarray:
    """Minimize a negative log likelihood, with its gradient, under an independent normal prior."""

    def compute_objective(z_scores: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = evaluate(mean + std * z_scores.reshape(mean.shape).clip(-10, 10))
        return loss + z_scores @ z_scores / 2, (std * gradient).ravel() + z_scores

    options = {"maxfun": _MAX_ITERATIONS, "maxls": 10, "ftol": 0, "gtol": 0.1}
    result = optimize.minimize(
        compute_objective,
        np.zeros(mean.size),
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    return mean + std * result.x.reshape(mean.shape)
