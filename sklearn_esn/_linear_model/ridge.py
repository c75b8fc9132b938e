"""Ridge solvers: one alpha by Cholesky, the path over all alphas, and the initial RLS state."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigvalsh_tridiagonal, lapack

from .._engine import Readout, RLSState
from .._utils.blas import propagate_blas_limits
from .._utils.linalg import TridiagonalDecomposition, solve_cholesky, whiten_rows
from .._utils.parallel import call_interruptibly
from .equations import FLOAT64_RESOLUTION, NormalEquations, compute_output_weights
from .statistics import RidgeStatistics

_ALPHAS_PER_DECADE = 4  # in the grid of `RidgePath`
# An error estimate based on fewer independent residuals than this can be low by chance.
MIN_RESIDUAL_DOF = 16


def solve_ridge(
    statistics: RidgeStatistics, alpha: float | str, fit_intercept: bool = True
) -> tuple[Readout, float]:
    """Minimize the weighted squared error plus ``alpha * |coef|^2``. Return readout and alpha.

    ``alpha="auto"`` assumes independent rows; `fit_ridge_cv` handles groups and duplicates.
    """
    if not isinstance(alpha, str) and statistics.form != "qr":
        equations = NormalEquations(statistics, fit_intercept)
        if (factor := equations.try_factorize(alpha)) is not None:
            return equations.to_readout(solve_cholesky(factor, equations.rhs)), float(alpha)
    return RidgePath(statistics, fit_intercept).solve_alpha(alpha)


def make_rls_state(statistics: RidgeStatistics, alpha: float, fit_intercept: bool) -> RLSState:
    """Return the recursive least squares state that continues the ridge fit of `statistics`.

    An alpha below the rounding error of the Gram matrix is raised to that level.
    """
    statistics = statistics.to_matrix_form()
    equations = NormalEquations(statistics, fit_intercept)
    # Maps the coefficients of the centered problem to [coef, intercept].
    uncentering = np.vstack([np.eye(statistics.n_features), -equations.x_mean])
    # Without an intercept the last row of the root is zero, so updates leave the intercept at zero.
    intercept_column = np.zeros(len(uncentering))
    intercept_column[-1] = np.sqrt(fit_intercept / statistics.total_weight)
    coef_columns = whiten_rows(equations.factorize_with_jitter(alpha), uncentering)
    root = np.column_stack([coef_columns, intercept_column])  # the covariance is root @ root.T
    # Triangularize by an RQ decomposition, computed with NumPy's QR because it allows Ctrl-C.
    compute_qr = propagate_blas_limits(np.linalg.qr)
    upper: Any = call_interruptibly(len(root) ** 3, compute_qr, root[::-1].T, "r")
    max_variance = max((root**2).sum(axis=1).max(), 1.0)
    return RLSState.from_root(upper.T[::-1, ::-1], inflation=1.0, initial_variance=max_variance)


class _Spectrum(NamedTuple):
    """The eigendecomposition of the normal equations, truncated to the rank that the rows allow."""

    eigenvalues: np.ndarray  # (rank,)
    eigenvectors: np.ndarray  # in "gram" form, those of the tridiagonal matrix
    projected_rhs: np.ndarray  # (rank, n_outputs)
    explained_squares: np.ndarray  # (rank, n_outputs): the sum of squares along each eigenvector
    residual_squares: np.ndarray  # (n_outputs,): the sum of squares orthogonal to all of them


class RidgePath:
    """Ridge solutions and their estimated errors for any alpha, from one decomposition.

    In "gram" form, `alphas` and `compute_coefficients` need no eigenvectors.
    """

    def __init__(
        self, statistics: RidgeStatistics, fit_intercept: bool = True, same_units: bool = False
    ) -> None:
        self._equations = NormalEquations(statistics, fit_intercept)
        self._form = statistics.form
        self._n_rows = statistics.n_rows
        self._dof = statistics.n_rows - fit_intercept  # degrees of freedom
        self._rank = min(self._dof, statistics.n_features)
        self._output_weights = compute_output_weights(self._equations.target_scatter, same_units)
        if self._form != "qr":
            self._tridiagonal = TridiagonalDecomposition(self._equations.make_gram())
            self._rotated_rhs = self._tridiagonal.apply_q(self._equations.rhs, transpose=True)

    @cached_property
    def alphas(self) -> np.ndarray:
        """An ascending logarithmic grid over the range in which alpha affects the solution."""
        min_alpha = max(self._resolution, self._compute_eigenvalue(0) / 1e3)
        # Ending far above the largest eigenvalue lets pure noise get a constant prediction.
        max_alpha = 100 * max(self._max_eigenvalue, min_alpha)
        start, stop = np.log10([min_alpha, max_alpha]) * _ALPHAS_PER_DECADE
        return 10 ** (np.arange(np.ceil(start), stop) / _ALPHAS_PER_DECADE)

    def compute_coefficients(self, alphas: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients ``(n_alphas, n_outputs, n_features)`` and the matching intercepts."""
        alpha_list = np.asarray(alphas, dtype=np.float64).tolist()
        solutions = np.hstack([self._solve_equations(alpha) for alpha in alpha_list])
        if self._form == "gram":
            solutions = self._tridiagonal.apply_q(solutions, transpose=False)
        solutions = solutions.T.reshape(len(alpha_list), -1, len(solutions))
        return self._equations.to_coefficients(solutions)

    def estimate_errors(self, alphas: ArrayLike) -> np.ndarray:
        """Estimate the out-of-sample squared error for each alpha, summed over the outputs.

        "rows" form uses leave-one-out, and the other forms generalized cross-validation. Unless
        `same_units`, each output's error is divided by its sum of squares.
        """
        shrinkage = self._compute_shrinkage(alphas)
        spectrum = self._spectrum
        if self._form == "rows":
            one_minus_leverage = shrinkage @ (spectrum.eigenvectors**2).T
            squares = np.empty_like(one_minus_leverage)
            for index, factors in enumerate(shrinkage):
                residuals = spectrum.eigenvectors @ (factors[:, None] * spectrum.projected_rhs)
                squares[index] = residuals**2 @ self._output_weights
            return (squares / one_minus_leverage**2).sum(axis=1) / self._n_rows
        residual_dof = self._dof - self._rank + shrinkage.sum(axis=1)
        squares = spectrum.residual_squares + shrinkage**2 @ spectrum.explained_squares
        return self._n_rows * (squares @ self._output_weights) / residual_dof**2

    def select_alpha(self) -> float:
        """Return the alpha of least estimated error, among those with a reliable estimate."""
        if self._dof == 0:
            return 1.0
        shrinkage = self._compute_shrinkage(self.alphas)
        n_unfitted = self._dof - self._rank
        trace = n_unfitted + shrinkage.sum(axis=1)  # of the matrix that maps targets to residuals
        effective_dof = trace**2 / (n_unfitted + (shrinkage**2).sum(axis=1))
        candidates = self.alphas[effective_dof >= min(MIN_RESIDUAL_DOF, self._dof / 4)]
        return float(candidates[np.argmin(self.estimate_errors(candidates))])

    def solve_alpha(self, alpha: float | str = "auto") -> tuple[Readout, float]:
        """Return the readout for one alpha, and that alpha."""
        alpha = self.select_alpha() if isinstance(alpha, str) else float(alpha)
        coef, intercept = self.compute_coefficients([alpha])
        return Readout(coef[0], intercept[0]), alpha

    @cached_property
    def _max_eigenvalue(self) -> float:
        return self._compute_eigenvalue(self._rank - 1) or 1.0

    @property
    def _resolution(self) -> float:
        """The smallest eigenvalue that can be distinguished from rounding error."""
        return self._max_eigenvalue * FLOAT64_RESOLUTION ** (2 if self._form == "qr" else 1)

    def _compute_eigenvalue(self, index: int) -> float:
        """Return the eigenvalue at `index` in the ascending order of the `_rank` largest."""
        if self._rank == 0:
            return 1.0
        if self._form != "gram" or len(self._rotated_rhs) == 1:
            return float(np.sort(self._spectrum.eigenvalues)[index])
        index += len(self._rotated_rhs) - self._rank
        # Bisection squares the entries, which must neither overflow nor underflow.
        scale = np.abs(self._tridiagonal.diagonal).max() or 1.0
        diagonal = self._tridiagonal.diagonal / scale
        off_diagonal = self._tridiagonal.off_diagonal / scale
        [eigenvalue] = eigvalsh_tridiagonal(diagonal, off_diagonal, "i", (index, index))
        return max(scale * float(eigenvalue), 0.0)

    def _solve_equations(self, alpha: float) -> np.ndarray:
        """Return the solution for one alpha; in "gram" form, in the tridiagonal basis."""
        if self._form == "gram" and len(self._rotated_rhs) > 1 and alpha >= self._resolution:
            *_, solution, info = lapack.dptsv(
                self._tridiagonal.diagonal + alpha,
                self._tridiagonal.off_diagonal,
                self._rotated_rhs,
            )
            if info == 0:
                return solution
        spectrum = self._spectrum
        shifted = spectrum.eigenvalues + alpha
        is_resolved = shifted >= self._resolution
        inverse = np.divide(1, shifted, out=np.zeros_like(shifted), where=is_resolved)
        return spectrum.eigenvectors @ (inverse[:, None] * spectrum.projected_rhs)

    def _compute_shrinkage(self, alphas: ArrayLike) -> np.ndarray:
        """Return ``(n_alphas, rank)``: the unfitted fraction of the targets per eigenvector."""
        column = np.maximum(alphas, self._resolution)[:, None]
        return column / (self._spectrum.eigenvalues + column)

    @cached_property
    def _spectrum(self) -> _Spectrum:
        if self._form == "qr":
            return _compute_qr_spectrum(self._equations, self._rank)
        eigenvalues, eigenvectors = self._tridiagonal.compute_eigenpairs()
        # In the dual, the last eigenvector belongs to the intercept: see NormalEquations.make_gram.
        start = 0 if self._form == "rows" else len(eigenvalues) - self._rank
        eigenvalues = np.maximum(eigenvalues[start : start + self._rank], 0)
        eigenvectors = eigenvectors[:, start : start + self._rank]
        projected_rhs = eigenvectors.T @ self._rotated_rhs
        is_resolved = eigenvalues > FLOAT64_RESOLUTION * eigenvalues.max(initial=0)
        inverse = np.divide(1, eigenvalues, out=np.zeros(len(eigenvalues)), where=is_resolved)
        explained = (projected_rhs * np.sqrt(inverse)[:, None]) ** 2
        total = self._equations.target_scatter
        residual = np.maximum(total - explained.sum(axis=0), FLOAT64_RESOLUTION * total)
        if self._form == "rows":
            eigenvectors = self._tridiagonal.apply_q(eigenvectors, transpose=False)
        return _Spectrum(eigenvalues, eigenvectors, projected_rhs, explained, residual)


def _compute_qr_spectrum(equations: NormalEquations, rank: int) -> _Spectrum:
    """Return the spectrum from the singular value decomposition of the triangular factor."""
    factor = equations.make_qr_factor()
    n_features = len(equations.x_mean)
    compute_svd = propagate_blas_limits(np.linalg.svd)
    feature_factor = factor[:n_features, :n_features]
    U, singular_values, Vt = call_interruptibly(10 * n_features**3, compute_svd, feature_factor)
    rotated_targets = U.T @ factor[:n_features, n_features:]
    residuals = np.vstack([rotated_targets[rank:], factor[n_features:, n_features:]])
    return _Spectrum(
        eigenvalues=singular_values[:rank] ** 2,
        eigenvectors=Vt[:rank].T,
        projected_rhs=singular_values[:rank, None] * rotated_targets[:rank],
        explained_squares=rotated_targets[:rank] ** 2,
        residual_squares=(residuals**2).sum(axis=0),
    )
