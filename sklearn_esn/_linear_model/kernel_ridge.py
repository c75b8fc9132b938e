"""Ridge regression in dual form with exact holdout predictions, and the line search for alpha.

With ``A`` the inverse of the regularized kernel, holding out a set of rows ``g`` gives them the
residuals ``inv(A[g, g]) @ (A @ y)[g]``. So evaluating one alpha costs one Cholesky factorization.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._engine import Readout, check_finite_samples
from .._utils.blas import limit_blas_threads
from .._utils.linalg import (
    compute_gram,
    factorize_cholesky,
    invert_triangular,
    solve_cholesky,
    update_gram,
)
from .equations import FLOAT64_RESOLUTION, center_rows, compute_output_weights
from .ridge import MIN_RESIDUAL_DOF
from .samples import VALIDATION_SIZE, TrainingSamples
from .statistics import FLOAT32_RESOLUTION, is_float32_sufficient

_MAX_SCAN_ROWS = 128  # up to this many rows, the search starts from a scan of all powers of ten
WARM_START_ROWS = 1000  # a search on many rows starts at the best alpha of this many
_STEPS_PER_DECADE = 2  # in the grid of `search_alpha`
_MIN_GAIN = 1e-3  # the relative loss reduction for which a smaller alpha is accepted
_MIN_GAIN_TO_CONTINUE = 5e-3  # and for which the next smaller one is tried as well


def search_alpha(
    compute_loss: Callable[[float], float], initial_alpha: float, min_alpha: float, max_alpha: float
) -> float:
    """Return the local minimum of the loss nearest to `initial_alpha` on a logarithmic grid."""

    def get_alpha(grid_index: int) -> float:
        return 10 ** (grid_index / _STEPS_PER_DECADE)

    min_index = math.ceil(math.log10(min_alpha) * _STEPS_PER_DECADE)
    max_index = max(math.floor(math.log10(max_alpha) * _STEPS_PER_DECADE), min_index)
    initial_index = round(math.log10(initial_alpha) * _STEPS_PER_DECADE)
    index = initial_index = min(max(initial_index, min_index), max_index)
    best_loss = compute_loss(get_alpha(index))
    gain = 1.0
    while index > min_index and 0 < best_loss < math.inf and gain > _MIN_GAIN_TO_CONTINUE:
        loss = compute_loss(get_alpha(index - 1))
        gain = 1 - loss / best_loss
        if gain > _MIN_GAIN:
            index -= 1
            best_loss = loss
    # Unless a smaller alpha was better, search upward. Any gain counts, because the loss is nearly
    # flat below the eigenvalues. So do ties, so that the search leaves a range of infinite loss.
    while initial_index <= index < max_index and (
        (loss := compute_loss(get_alpha(index + 1))) <= best_loss
    ):
        index += 1
        best_loss = loss
    return get_alpha(index)


class _DualSolution(NamedTuple):
    alpha: float  # larger than requested if rounding errors required it
    dual_coef: np.ndarray  # (n_rows, n_outputs)
    intercept: np.ndarray
    residuals: np.ndarray  # holdout residuals of the validation rows, times sqrt(weight)
    loss: float  # infinite if the estimate is unreliable


class KernelRidgeCV:
    """Linear-kernel ridge regression with leave-one-group-out predictions for any alpha.

    `validation_samples` are the rows that it predicts, without their features.
    """

    def __init__(
        self, samples: TrainingSamples, fit_intercept: bool, same_units: bool, allow_float32: bool
    ) -> None:
        self._samples = samples
        self._fit_intercept = fit_intercept
        self._same_units = same_units
        self._allow_float32 = allow_float32

        groups = samples.get_holdout_groups()
        order, n_validation_rows = _order_validation_rows_last(groups, samples.is_grouped)
        targets = dataclasses.replace(samples, X=samples.X[:, :0])[order]
        self._validation_rows = slice(len(samples) - n_validation_rows, None)
        self.validation_samples = targets[self._validation_rows]
        self._validation_groups = groups[order][self._validation_rows]
        self._group_rows_by_size = _list_group_rows_by_size(self._validation_groups)
        self._has_several_groups = (groups != groups[0]).any()

        # A float32 Cholesky factor is about as accurate as the float32 kernel that it is made of.
        use_float32 = allow_float32 and is_float32_sufficient([samples])
        dtype: Any = np.float32 if use_float32 else np.float64
        weights = targets.weights
        self._sqrt_weights = np.sqrt(weights)[:, None]
        self._X = samples.X[order].astype(dtype, "C", copy=isinstance(order, slice))
        Y = targets.Y.astype(np.float64)
        self._x_mean = center_rows(self._X, weights, fit_intercept)
        self._y_mean = center_rows(Y, weights, fit_intercept)
        self._rhs = np.hstack([Y * self._sqrt_weights, self._sqrt_weights])  # targets, constant
        self._output_weights = compute_output_weights(weights @ Y**2, same_units)
        if (weights != 1).any():
            self._X *= self._sqrt_weights.astype(dtype)

        self._kernel = compute_gram(self._X.T, dtype)
        self._factor_buffer = np.empty_like(self._kernel)
        check_finite_samples(self._kernel.diagonal())
        trace = float(self._kernel.trace()) or 1.0
        if fit_intercept:  # a centered kernel is singular; add a constant, which it absorbs
            constant = trace / len(samples) / weights.sum()
            update_gram(self._kernel, self._sqrt_weights.T * math.sqrt(constant))
        resolution = FLOAT32_RESOLUTION / len(samples) if use_float32 else FLOAT64_RESOLUTION
        self._min_alpha = trace * resolution
        self._max_alpha = 100 * trace  # lets pure noise get a constant prediction
        self._solutions: dict[float, _DualSolution] = {}

    def select_alpha(self) -> float:
        """Return the alpha of least holdout error."""
        if not self._has_several_groups:
            return 1.0
        n_rows = len(self._samples)
        if n_rows <= _MAX_SCAN_ROWS:
            initial_alpha = self._scan_powers_of_ten()
        else:
            size = WARM_START_ROWS if n_rows > 2 * WARM_START_ROWS else _MAX_SCAN_ROWS // 2
            subsample = self._samples.select_subsample(size)
            initial_alpha = KernelRidgeCV(
                subsample, self._fit_intercept, self._same_units, self._allow_float32
            ).select_alpha()
        return search_alpha(self._compute_loss, initial_alpha, self._min_alpha, self._max_alpha)

    def compute_readout(self, alpha: float) -> Readout | None:
        """Return the readout, or None if `alpha` is below the rounding error of the kernel."""
        solution = self._get_solution(alpha)
        if solution.alpha != alpha:
            return None
        with limit_blas_threads():
            coef = (solution.dual_coef.T.astype(self._X.dtype) @ self._X).astype(np.float64)
            return Readout(coef, solution.intercept - coef @ self._x_mean)

    def predict_holdout(self, alpha: float) -> np.ndarray:
        """Return the holdout predictions for `validation_samples`."""
        residuals = self._get_solution(alpha).residuals / self._sqrt_weights[self._validation_rows]
        return self.validation_samples.Y - residuals

    def compute_design_effect(self, alpha: float) -> float:
        """Return the variance of the groups' summed residuals relative to independent rows."""
        residuals = self._get_solution(alpha).residuals
        scale = self._sqrt_weights[self._validation_rows]
        residuals = residuals - scale * (scale * residuals).sum(axis=0) / (scale**2).sum()
        group_sums = np.zeros((len(self._samples), residuals.shape[1]))
        np.add.at(group_sums, self._validation_groups, residuals)
        group_squares = (group_sums**2).sum(axis=0) @ self._output_weights
        row_squares = (residuals**2).sum(axis=0) @ self._output_weights
        return max(float(group_squares / (row_squares or 1.0)), 1.0)

    def _scan_powers_of_ten(self) -> float:
        """Return the best power of ten below the trace; among nearly equal ones, the largest."""
        solutions = [self._get_solution(10.0 ** math.floor(math.log10(self._max_alpha) - 2))]
        while (alpha := 10.0 ** round(math.log10(solutions[-1].alpha) - 1)) >= self._min_alpha:
            solution = self._get_solution(alpha)
            change = np.abs(solution.dual_coef - solutions[-1].dual_coef).max(axis=0)
            solutions.append(solution)
            # Below the smallest eigenvalue, alpha no longer affects the solution.
            has_converged = (change <= 0.1 * np.abs(solution.dual_coef).max(axis=0)).all()
            if solution.alpha != alpha or has_converged:
                break
        max_loss = (1 + _MIN_GAIN) * min(solution.loss for solution in solutions)
        return next(solution.alpha for solution in solutions if solution.loss <= max_loss)

    def _compute_loss(self, alpha: float) -> float:
        return self._get_solution(alpha).loss

    def _get_solution(self, alpha: float) -> _DualSolution:
        if alpha not in self._solutions:
            self._solutions[alpha] = self._solve_dual(max(alpha, self._min_alpha))
        return self._solutions[alpha]

    def _solve_dual(self, alpha: float) -> _DualSolution:
        factor = self._factor_buffer
        factor[:] = self._kernel
        np.fill_diagonal(factor, factor.diagonal() + alpha)
        if not factorize_cholesky(factor):
            return self._solve_dual(10 * alpha)._replace(loss=np.inf)
        solution = solve_cholesky(factor, self._rhs)
        # The intercept is not penalized, which removes one direction from the inverse.
        direction = solution[:, -1:] * self._fit_intercept
        norm = math.sqrt((self._sqrt_weights * direction).sum()) or 1.0
        offset = (self._sqrt_weights * solution[:, :-1]).sum(axis=0) * self._fit_intercept / norm**2
        dual_coef = solution[:, :-1] - direction * offset
        direction = direction / norm
        intercept = self._y_mean + offset

        rows = self._validation_rows
        if not self._has_several_groups:  # no training row remains, so the prediction is zero
            residuals = self.validation_samples.Y * self._sqrt_weights[rows]
            return _DualSolution(alpha, dual_coef, intercept, residuals, np.inf)
        # The trailing block of the inverse depends only on the trailing block of the factor.
        root = invert_triangular(np.asfortranarray(factor[rows, rows]))
        with limit_blas_threads():
            residuals = self._compute_holdout_residuals(root, direction[rows], dual_coef[rows])
            is_reliable = len(factor) > _MAX_SCAN_ROWS or self._has_enough_dof(root, direction)
        loss = float((residuals**2).sum(axis=0) @ self._output_weights) if is_reliable else np.inf
        return _DualSolution(alpha, dual_coef, intercept, residuals, loss)

    def _compute_holdout_residuals(
        self, root: np.ndarray, direction: np.ndarray, dual_coef: np.ndarray
    ) -> np.ndarray:
        """Return the residuals for the inverse ``root @ root.T - direction @ direction.T``."""
        diagonal = np.einsum("ij,ij->i", root, root)[:, None]
        # The two terms cancel for a row that has nearly all the weight.
        jitter = FLOAT64_RESOLUTION * diagonal
        residuals = dual_coef / np.maximum(diagonal - direction**2, jitter)
        for rows in self._group_rows_by_size:
            group_roots = root[rows]
            blocks = group_roots @ group_roots.mT - direction[rows] * direction[rows].mT
            blocks += jitter[rows] * np.eye(rows.shape[1])
            residuals[rows] = np.linalg.solve(blocks, dual_coef[rows])
        return residuals

    def _has_enough_dof(self, root: np.ndarray, direction: np.ndarray) -> bool:
        """Return True if the residuals have enough effective degrees of freedom for an estimate."""
        inverse = root @ root.T - direction * direction.T
        inverse /= inverse.trace()
        dof = len(root) - self._fit_intercept
        return bool(1 / (inverse**2).sum() >= min(MIN_RESIDUAL_DOF, dof / 4))


def _order_validation_rows_last(
    holdout_groups: np.ndarray, is_grouped: bool
) -> tuple[slice | np.ndarray, int]:
    """Return a row order that ends with the validation rows, and their number."""
    n_rows = len(holdout_groups)
    if n_rows <= VALIDATION_SIZE or is_grouped:
        return slice(None), n_rows
    sampled_rows = np.random.default_rng(0).permutation(n_rows)[:VALIDATION_SIZE]
    is_validation_row = np.isin(holdout_groups, holdout_groups[sampled_rows])
    return np.argsort(is_validation_row, kind="stable"), int(is_validation_row.sum())


def _list_group_rows_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of the groups: one ``(n_groups, size)`` array per size above 1."""
    sizes = np.bincount(groups)[groups]
    order = np.argsort(groups, kind="stable")
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes[sizes > 1])]
