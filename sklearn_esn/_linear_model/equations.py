"""The normal equations of a ridge regression, in primal or dual form, and their factorization."""

import numpy as np
from numpy.typing import DTypeLike

from .._engine import Readout, update_qr_factor
from .._utils.linalg import compute_gram, factorize_cholesky, update_gram
from .statistics import RidgeStatistics

# Eigenvalues of a float64 Gram matrix below this fraction of the largest are rounding error.
FLOAT64_RESOLUTION = 8 * np.finfo(np.float64).eps


class NormalEquations:
    """``(gram + alpha I) solution = rhs``: over the rows in "rows" form, else over the features.

    `target_scatter` is each output's weighted sum of squares about `y_mean`.
    """

    def __init__(self, statistics: RidgeStatistics, fit_intercept: bool) -> None:
        check_not_empty(statistics)
        self.statistics = statistics
        self.fit_intercept = fit_intercept
        self.is_dual = statistics.form == "rows"
        if self.is_dual:
            samples = statistics.samples
            self._sqrt_weights = np.sqrt(samples.weights)
            self._X = samples.X.astype(np.float64, order="C")
            self.rhs = samples.Y.astype(np.float64)
            self.x_mean = center_rows(self._X, samples.weights, fit_intercept)
            self.y_mean = center_rows(self.rhs, samples.weights, fit_intercept)
            self._X *= self._sqrt_weights[:, None]
            self.rhs *= self._sqrt_weights[:, None]
            self.target_scatter = (self.rhs**2).sum(axis=0)
            return
        n_features = statistics.n_features
        matrix = statistics.matrix
        self.x_mean, self.y_mean = np.split(statistics.mean * fit_intercept, [n_features])
        # Without an intercept, adding this row undoes the centering. With one, the row is zero.
        self._mean_row = np.sqrt(statistics.total_weight) * statistics.mean * (not fit_intercept)
        x_offset, y_offset = np.split(self._mean_row, [n_features])
        if statistics.form == "gram":
            self.rhs = matrix[:n_features, n_features:] + np.outer(x_offset, y_offset)
            self.target_scatter = matrix.diagonal()[n_features:] + y_offset**2
        else:
            self.target_scatter = (matrix[:, n_features:] ** 2).sum(axis=0) + y_offset**2

    def make_gram(self, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Return a new column-major array whose upper triangle is that of the Gram matrix.

        `dtype` applies only to statistics in "gram" form.
        """
        n_features = len(self.x_mean)
        if self.statistics.form == "qr":
            return compute_gram(self.make_qr_factor()[:n_features, :n_features])
        if not self.is_dual:
            gram = np.array(self.statistics.matrix[:n_features, :n_features], dtype, order="F")
            if not self.fit_intercept:
                update_gram(gram, self._mean_row[None, :n_features])
            return gram
        gram = compute_gram(self._X.T)
        if not self.fit_intercept:
            return gram
        # Centering creates a null vector. Giving it the largest eigenvalue makes it identifiable.
        null_vector = self._sqrt_weights / np.linalg.norm(self._sqrt_weights)
        return update_gram(gram, np.sqrt(2 * gram.trace() or 1.0) * null_vector[None])

    def compute_trace(self) -> float:
        """Return the trace of the Gram matrix, for statistics in "gram" form."""
        diagonal = self.statistics.matrix.diagonal() + self._mean_row**2
        return float(diagonal[: len(self.x_mean)].sum())

    def make_qr_factor(self) -> np.ndarray:
        """Return the triangular factor of ``[X Y]``, for statistics in "qr" form."""
        return update_qr_factor(np.array(self.statistics.matrix, order="F"), self._mean_row[None])

    def factorize_with_jitter(self, alpha: float) -> np.ndarray:
        """Return the upper Cholesky factor of ``gram + alpha I``, raising alpha until it exists."""
        while True:
            gram = self.make_gram()
            alpha = max(alpha, FLOAT64_RESOLUTION * gram.trace()) or 1.0
            np.fill_diagonal(gram, gram.diagonal() + alpha)
            if factorize_cholesky(gram):
                return gram
            alpha *= 100

    def try_factorize(self, alpha: float, dtype: DTypeLike = np.float64) -> np.ndarray | None:
        """Return the Cholesky factor of ``gram + alpha I``, or None if a pivot is inaccurate."""
        gram = self.make_gram(dtype)
        diagonal = gram.diagonal() + alpha
        np.fill_diagonal(gram, diagonal)
        if not factorize_cholesky(gram):
            return None
        is_accurate = gram.diagonal() ** 2 > len(gram) * FLOAT64_RESOLUTION * diagonal
        return gram if is_accurate.all() else None

    def to_coefficients(self, solutions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert solutions, which lie along the last axis, to coefficients and intercepts."""
        coef = solutions @ self._X if self.is_dual else np.ascontiguousarray(solutions)
        return coef, self.y_mean - coef @ self.x_mean

    def to_readout(self, solution: np.ndarray) -> Readout:
        """Convert a solution with one column per output to a readout."""
        coef, intercept = self.to_coefficients(solution.T)
        return Readout(coef, intercept)


def check_not_empty(statistics: RidgeStatistics) -> None:
    """Raise ValueError if `statistics` summarize no rows."""
    if statistics.n_rows == 0:
        raise ValueError("The readout has no training rows, because every sample weight is zero.")


def center_rows(rows: np.ndarray, weights: np.ndarray, fit_intercept: bool = True) -> np.ndarray:
    """Subtract the weighted mean row in place, and return it. Without an intercept it is zero."""
    if not fit_intercept:
        return np.zeros(rows.shape[1])
    first_row = rows[0].copy()
    rows -= first_row  # makes a constant column exactly zero
    mean = np.einsum("i,ij->j", (weights / weights.sum()).astype(rows.dtype), rows)
    rows -= mean
    return first_row.astype(np.float64) + mean


def compute_output_weights(target_scatter: np.ndarray, same_units: bool) -> np.ndarray:
    """Return each output's weight in the loss: 1 if `same_units`, else 1 / its sum of squares."""
    if same_units:
        return np.ones(len(target_scatter))
    return np.divide(1, target_scatter, out=np.zeros(len(target_scatter)), where=target_scatter > 0)
