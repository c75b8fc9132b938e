"""Ridge regression that selects alpha and scores itself by cross-validation.

A group is held out as a whole, and so are the duplicates of a row. In "rows" form this is exact.
In "gram" form only a subsample of the rows is available: see `GramRidgeCV` and `_fit_grouped`.
"""

from typing import NamedTuple

import numpy as np

from .._engine import Readout
from .._utils.blas import limit_blas_threads
from .._utils.linalg import solve_cholesky, whiten_rows
from .equations import (
    FLOAT64_RESOLUTION,
    NormalEquations,
    center_rows,
    check_not_empty,
    compute_output_weights,
)
from .kernel_ridge import WARM_START_ROWS, KernelRidgeCV, search_alpha
from .ridge import MIN_RESIDUAL_DOF, RidgePath, solve_ridge
from .samples import TrainingSamples
from .statistics import FLOAT32_RESOLUTION, RidgeStatistics

_MAX_PATH_FEATURES = 600  # up to this many, evaluating every alpha is faster than a search
_MAX_DUPLICATE_FRACTION = 0.01  # more duplicates begin to bias generalized cross-validation
_N_TRACE_PROBES = 16  # random sign vectors that estimate the trace of an inverse


class HoldoutPredictions(NamedTuple):
    """Training rows, or a subsample, each predicted without its group and its duplicates."""

    targets: np.ndarray  # (n_rows, n_outputs)
    scores: np.ndarray  # (n_rows, n_outputs)
    weights: np.ndarray
    duplicate_counts: np.ndarray

    def compute_r2(self) -> float:
        """Return the mean R² of the outputs, as `sklearn.metrics.r2_score` does."""
        if len(self.targets) == 0:  # the statistics were accumulated without a subsample
            return np.nan
        centered = self.targets.astype(np.float64)
        center_rows(centered, self.duplicate_counts)
        totals = self.duplicate_counts @ centered**2
        errors = self.duplicate_counts @ (self.scores - self.targets) ** 2
        return 1 - float(np.divide(errors, totals, out=1.0 * (errors > 0), where=totals > 0).mean())


class RidgeCVResult(NamedTuple):
    """A fitted readout, its alpha, and its holdout predictions."""

    readout: Readout
    alpha: float
    holdout: HoldoutPredictions


def fit_ridge_cv(
    statistics: RidgeStatistics,
    alpha: float | str,
    fit_intercept: bool = True,
    *,
    same_units: bool = False,
) -> RidgeCVResult:
    """Fit statistics in "rows" form, or in "gram" form with a subsample.

    Unless `same_units`, the outputs contribute equally whatever their scales, as in the mean R².
    """
    check_not_empty(statistics)
    samples = statistics.samples
    if statistics.form == "rows":
        if not samples.has_frequent_duplicates:
            samples = samples.merge_duplicates()
        dual = KernelRidgeCV(samples, fit_intercept, same_units, statistics.use_float32_gram)
        alpha = dual.select_alpha() if isinstance(alpha, str) else alpha
        readout = dual.compute_readout(alpha)
        if readout is None:
            readout, _ = solve_ridge(statistics, alpha, fit_intercept)
        return _make_result(readout, alpha, dual.validation_samples, dual.predict_holdout(alpha))
    if samples.is_grouped:
        return _fit_grouped(statistics, alpha, fit_intercept, same_units)
    primal = GramRidgeCV(statistics, fit_intercept, same_units)
    alpha = primal.select_alpha() if isinstance(alpha, str) else alpha
    readout, scores = primal.fit_predict(alpha)
    return _make_result(readout, alpha, samples, scores)


def _fit_grouped(
    statistics: RidgeStatistics, alpha: float | str, fit_intercept: bool, same_units: bool
) -> RidgeCVResult:
    """Fit grouped rows in "gram" form, and cross-validate a separate fit on their subsample.

    A group cannot be removed from the Gram matrix, because the subsample holds only a part of it.
    The fit on the subsample has less training data, so its holdout scores are pessimistic.
    """
    subsample = statistics.samples
    dual = KernelRidgeCV(subsample, fit_intercept, same_units, statistics.use_float32_gram)
    subsample_alpha = dual.select_alpha() if isinstance(alpha, str) else alpha
    # Errors that a group has in common do not average out over its rows, so alpha must grow with
    # Kish's design effect, whose excess over 1 is proportional to the group size. On five sets of
    # patients' heartbeats, the square root of that growth came within 2% of the least error.
    design_effect = dual.compute_design_effect(subsample_alpha)
    sampled_fraction = subsample.duplicate_counts.sum() / statistics.n_rows
    alpha_ratio = np.sqrt((1 + (design_effect - 1) / sampled_fraction) / design_effect)
    if isinstance(alpha, str):
        min_alpha = GramRidgeCV(statistics, fit_intercept, same_units).min_alpha
        alpha = max(subsample_alpha * alpha_ratio, min_alpha)
    else:
        subsample_alpha = alpha / alpha_ratio
    readout, alpha = solve_ridge(statistics, alpha, fit_intercept)
    scores = dual.predict_holdout(subsample_alpha)
    return _make_result(readout, alpha, dual.validation_samples, scores)


def _make_result(
    readout: Readout, alpha: float, samples: TrainingSamples, scores: np.ndarray
) -> RidgeCVResult:
    holdout = HoldoutPredictions(samples.Y, scores, samples.weights, samples.duplicate_counts)
    return RidgeCVResult(readout, float(alpha), holdout)


class GramRidgeCV:
    """Ridge regression on a Gram matrix, with exact holdout predictions for the subsample."""

    def __init__(self, statistics: RidgeStatistics, fit_intercept: bool, same_units: bool) -> None:
        self._statistics = statistics
        self._fit_intercept = fit_intercept
        self._same_units = same_units
        self._equations = NormalEquations(statistics, fit_intercept)
        self._output_weights = compute_output_weights(self._equations.target_scatter, same_units)

        samples = statistics.samples
        n_sampled_rows = samples.duplicate_counts.sum()
        if samples.has_frequent_duplicates:  # hold out one duplicate at a time
            self._holdout_groups = np.arange(len(samples))
            self._holdout_weights = samples.weights / samples.duplicate_counts
            self._has_duplicates = False
        else:
            self._holdout_groups = samples.first_duplicate_indices
            self._holdout_weights = samples.weights
            n_distinct = len(np.unique(self._holdout_groups))
            self._has_duplicates = n_distinct < (1 - _MAX_DUPLICATE_FRACTION) * n_sampled_rows
        # Generalized cross-validation (GCV) assumes that all rows have the same leverage, so it is
        # used only if it covers more rows than the subsample does.
        self._use_gcv = not self._has_duplicates and n_sampled_rows != statistics.n_rows

        trace = self._equations.compute_trace() or 1.0
        if statistics.use_float32_gram:
            self.min_alpha = trace * (FLOAT32_RESOLUTION / statistics.n_features)
        else:
            self.min_alpha = trace * FLOAT64_RESOLUTION
        self._max_alpha = 100 * trace
        self._best_loss = np.inf
        self._best_factor: dict[float, np.ndarray] = {}  # one entry, keyed by its alpha

    def select_alpha(self) -> float:
        """Return the alpha of least estimated error."""
        statistics = self._statistics
        if statistics.n_features <= _MAX_PATH_FEATURES and not self._has_duplicates:
            alpha = RidgePath(statistics, self._fit_intercept, self._same_units).select_alpha()
            if self._use_gcv:
                return alpha
        else:
            subsample = statistics.samples.select_subsample(WARM_START_ROWS)
            alpha = KernelRidgeCV(
                subsample, self._fit_intercept, self._same_units, statistics.use_float32_gram
            ).select_alpha()
        return search_alpha(self._compute_loss, alpha, self.min_alpha, self._max_alpha)

    def fit_predict(self, alpha: float) -> tuple[Readout, np.ndarray]:
        """Return the readout for `alpha`, and its holdout predictions for the subsample."""
        equations = self._equations
        factor = self._best_factor.get(alpha)
        if factor is None:
            factor = self._try_factorize(alpha)
        if factor is None:
            readout, _ = RidgePath(self._statistics, self._fit_intercept).solve_alpha(alpha)
            factor = equations.factorize_with_jitter(alpha)
        else:
            readout = equations.to_readout(solve_cholesky(factor, equations.rhs))
        return readout, self._predict_holdout(factor, readout)

    def _try_factorize(self, alpha: float) -> np.ndarray | None:
        use_float32 = self._statistics.use_float32_gram and alpha >= self.min_alpha
        return self._equations.try_factorize(alpha, np.float32 if use_float32 else np.float64)

    def _compute_loss(self, alpha: float) -> float:
        if (factor := self._try_factorize(alpha)) is None:
            return np.inf
        solution = solve_cholesky(factor, self._equations.rhs)
        if self._use_gcv:
            loss = self._compute_gcv_loss(factor, solution, alpha)
        else:
            readout = self._equations.to_readout(solution)
            errors = self._predict_holdout(factor, readout) - self._statistics.samples.Y
            loss = float(self._holdout_weights @ errors**2 @ self._output_weights)
        if loss < self._best_loss:
            self._best_loss = loss
            self._best_factor = {alpha: factor}
        return loss

    def _compute_gcv_loss(self, factor: np.ndarray, solution: np.ndarray, alpha: float) -> float:
        """Return the generalized cross-validation error, up to a constant factor."""
        n_features = len(factor)
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (_N_TRACE_PROBES, n_features))
        probe_squares = float((whiten_rows(factor, probes) ** 2).sum())
        model_dof = n_features - alpha * probe_squares / _N_TRACE_PROBES
        residual_dof = self._statistics.n_rows - self._fit_intercept - model_dof
        if residual_dof < MIN_RESIDUAL_DOF:
            return np.inf
        total = self._equations.target_scatter
        explained = (solution * (self._equations.rhs + alpha * solution)).sum(axis=0)
        residual_squares = np.maximum(total - explained, FLOAT64_RESOLUTION * total)
        return float(residual_squares @ self._output_weights / residual_dof**2)

    def _predict_holdout(self, factor: np.ndarray, readout: Readout) -> np.ndarray:
        """Return the leave-one-out predictions for the subsample, from the rows' leverages."""
        samples = self._statistics.samples
        groups = self._holdout_groups
        centered = samples.X - self._equations.x_mean
        with limit_blas_threads():
            predictions = centered @ readout.coef.T + self._equations.y_mean
        whitened = whiten_rows(factor, centered)
        unit_leverage = np.einsum("ij,ij->i", whitened, whitened)  # of a row of weight 1
        unit_leverage += self._fit_intercept / self._statistics.total_weight
        # Rows with identical features influence the fit as one row of their summed weight does.
        residual_sums = np.zeros(predictions.shape)
        np.add.at(residual_sums, groups, self._holdout_weights[:, None] * (samples.Y - predictions))
        leverage = np.bincount(groups, self._holdout_weights)[groups] * unit_leverage
        influence = unit_leverage / np.maximum(1 - leverage, FLOAT64_RESOLUTION)
        return predictions - residual_sums[groups] * influence[:, None]
