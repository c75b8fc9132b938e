"""Holdout error and relevance tests for linear kernels, and weights for blocks of features.

Let ``A`` be the inverse of the regularized kernel, and ``B`` its entries within the groups of rows
that are held out together. The holdout residuals are ``R = inv(B) A Y``. With ``S = inv(B) R``, the
gradient of ``|R|² / 2`` in the kernel is ``A M A - A S (A Y)'``, for ``M = S R'`` within groups.

Early stopping keeps the weights near their prior where the data are uninformative. The constants
were tuned on two thirds of the 54 data sets of ``benchmarks/accuracy.py``.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .._linear_model.samples import TrainingSamples
from .._utils.blas import limit_blas_threads

ALPHA = 0.05  # the ridge penalty, for a kernel whose mean diagonal is 1
N_GRADIENT_STEPS = 3
LEARNING_RATE = 4.0
_MAX_LOG_STEP = 1.5  # bounds the change in the logarithm of a variance fraction per step
_MIN_Z_SCORE = 2.0  # up to this, a test result is attributed to chance
_MAX_Z_SCORE = 4.0  # from this on, it is treated as certain
_MIN_ROWS = 8  # for any test
_INTERCEPT_CONSTANT = 10.0  # added to the kernel, which leaves the intercept nearly unpenalized
_MIN_RELATIVE_VARIANCE = 1e-9  # relative to the squared mean; smaller variances are rounding error


class SequenceTargets(NamedTuple):
    """The targets, weight and group of each training sequence."""

    Y: np.ndarray  # (n_sequences, n_outputs): floats for regression, integers ±1 for classes
    weights: np.ndarray | None
    groups: np.ndarray | None

    def select_rows(self, rows: slice | np.ndarray) -> "SequenceTargets":
        """Return the targets of the sequences at `rows`."""
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return SequenceTargets(self.Y[rows], weights, groups)


def compute_confidence(z_scores: np.ndarray) -> np.ndarray:
    """Map `z_scores` linearly from [_MIN_Z_SCORE, _MAX_Z_SCORE] to [0, 1], clipping outside it."""
    return np.clip((z_scores - _MIN_Z_SCORE) / (_MAX_Z_SCORE - _MIN_Z_SCORE), 0, 1)


class KernelEvaluator:
    """Evaluates kernels on fixed rows by leave-one-group-out kernel ridge regression.

    `features` serve only to find duplicate rows, which are held out together.
    """

    def __init__(self, features: np.ndarray, targets: SequenceTargets) -> None:
        weights = targets.weights if targets.weights is not None and targets.weights.any() else None
        samples = TrainingSamples.from_batch(features, targets.Y, weights, targets.groups)
        groups = samples.get_holdout_groups()
        n_groups = len(set(groups))
        self._is_same_group = np.equal.outer(groups, groups) if n_groups < len(groups) else None
        self._weights = samples.weights / samples.weights.mean()
        self._sqrt_weights = np.sqrt(self._weights)[:, None]
        Y = samples.Y - np.average(samples.Y, axis=0, weights=self._weights)
        if samples.Y.dtype.kind == "f":  # regression outputs may have different units
            Y /= np.where(Y.any(axis=0), np.abs(Y).max(axis=0), 1)
            Y /= np.where(Y.any(axis=0), Y.std(axis=0), 1)
        self._Y = Y * self._sqrt_weights
        scatter = self._Y.T @ self._Y if Y.shape[1] < len(Y) else self._Y @ self._Y.T
        self._effective_dof = n_groups * scatter.trace() ** 2 / ((scatter**2).sum() or 1)
        is_constant = (samples.Y[0] == samples.Y).all()
        self.has_enough_data = len(samples) >= _MIN_ROWS and n_groups > 1 and not is_constant

    def compute_kernel(self, features: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the centered linear kernel at a mean diagonal of 1, and the total variance."""
        mean = (self._weights / len(features)).astype(features.dtype) @ features
        centered = features - mean
        kernel = centered @ centered.T
        variance = float(self._weights @ kernel.diagonal()) / len(kernel)
        if not variance > _MIN_RELATIVE_VARIANCE * float(mean @ mean):
            return np.zeros(kernel.shape, np.float32), 0.0
        sqrt_weights = self._sqrt_weights.astype(kernel.dtype)
        kernel *= sqrt_weights / variance
        kernel *= sqrt_weights.T
        return kernel, variance

    def compute_residuals(self, kernel: np.ndarray) -> np.ndarray:
        """Return the holdout residuals ``(n_rows, n_outputs)``."""
        inverse = self._invert_kernel(kernel)
        return self._solve_within_groups(inverse, inverse @ self._Y)

    def compute_alignment_z_scores(
        self, kernels: Iterable[np.ndarray], baseline_kernel: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the z-score of each kernel's alignment with the targets, across groups.

        With a `baseline_kernel`, its holdout residuals replace the targets.
        """
        Y = self._Y if baseline_kernel is None else self.compute_residuals(baseline_kernel)
        similarity = Y @ Y.T
        if self._is_same_group is None:
            np.fill_diagonal(similarity, 0)
        else:
            similarity[self._is_same_group] = 0
        similarity = (similarity / (np.abs(similarity).max() or 1)).astype(np.float32)
        z_scores = []
        for kernel in kernels:
            terms = kernel * similarity
            z_scores.append(terms.sum() / (np.sqrt(2 * np.vdot(terms, terms)) or 1))
        return np.array(z_scores)

    def compute_prediction_z_score(self, kernel: np.ndarray) -> float:
        """Return the z-score by which the holdout predictions improve on the mean, or 0.

        Unlike the alignment, this detects targets that lie along directions of low variance.
        """
        error_ratio = (self._Y**2).sum() / (self.compute_residuals(kernel) ** 2).sum()
        return float(np.sqrt(self._effective_dof * np.log(max(error_ratio, 1))))

    def compute_best_output_z_score(self, kernel: np.ndarray) -> float:
        """Return the z-score of the one class or output that aligns best with `kernel`.

        Without any dependence, an output's fraction of the kernel is chi-squared, whose cube root
        is nearly normal. The result is corrected for the number of outputs.
        """
        trace = float(kernel.trace())
        if trace == 0:
            return 0.0
        squares = (self._Y**2).sum(axis=0)
        alignments = (kernel @ self._Y * self._Y).sum(axis=0)
        fractions = alignments / np.where(squares > 0, squares, 1) / trace
        variance = 2 / 9 * float(np.vdot(kernel, kernel)) / trace**2
        excess = max(np.cbrt(fractions.max() * (len(kernel) - 1)) - 1 + variance, 0)
        return float(np.sqrt(max((excess / variance**0.5) ** 2 - 2 * np.log(len(squares)), 0)))

    def fit_variance_fractions(
        self, blocks: Iterable[np.ndarray], prior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature block's target fraction of the total variance, and its variance.

        The fractions start at `prior` and take exponentiated gradient steps on the holdout error.
        A constant block gets 0.
        """
        n_rows = len(self._Y)
        with limit_blas_threads():
            kernels = np.empty((len(prior), n_rows**2), np.float32)
            variances = np.empty(len(prior))
            for index, block in enumerate(blocks):
                kernel, variances[index] = self.compute_kernel(block)
                kernels[index] = kernel.ravel()
            fractions = prior * (variances > 0)
            # If no block is related to the targets, gradient steps would only fit noise.
            rate: float | np.ndarray = 0
            if self.has_enough_data:
                z_scores = self.compute_alignment_z_scores(kernels.reshape(-1, n_rows, n_rows))
                rate = LEARNING_RATE * compute_confidence(z_scores.max())
            for _ in range(N_GRADIENT_STEPS if rate > 0 else 0):
                fractions /= fractions.sum()
                kernel = (fractions.astype(np.float32) @ kernels).reshape(n_rows, n_rows)
                gradient = kernels @ self._compute_gradient(kernel).ravel().astype(np.float32)
                log_steps = rate * (gradient @ fractions - gradient)
                fractions *= np.exp(np.clip(log_steps, -_MAX_LOG_STEP, _MAX_LOG_STEP))
        return fractions / (fractions.sum() or 1), variances

    def _invert_kernel(self, kernel: np.ndarray) -> np.ndarray:
        """Return ``A``."""
        matrix = kernel + _INTERCEPT_CONSTANT * self._sqrt_weights * self._sqrt_weights.T
        matrix.flat[:: len(matrix) + 1] += ALPHA
        factor, _ = linalg.lapack.dpotrf(matrix.T, overwrite_a=True)
        upper, _ = linalg.lapack.dpotri(factor)
        inverse = upper + upper.T
        inverse.flat[:: len(matrix) + 1] /= 2
        return inverse

    def _solve_within_groups(self, inverse: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return ``inv(B) @ values``."""
        if self._is_same_group is None:
            return values / inverse.diagonal()[:, None]
        factor = linalg.cho_factor(inverse * self._is_same_group, check_finite=False)
        return linalg.cho_solve(factor, values, check_finite=False)

    def _compute_gradient(self, kernel: np.ndarray) -> np.ndarray:
        """Return the gradient of ``log |R|²`` in the kernel, in the module's notation."""
        A = self._invert_kernel(kernel)
        AY = A @ self._Y
        R = self._solve_within_groups(A, AY)
        S = self._solve_within_groups(A, R)
        if self._is_same_group is None:
            AM = A * (S * R).sum(axis=1)
        else:
            AM = A @ (S @ R.T * self._is_same_group)
        gradient = AM.astype(kernel.dtype) @ A.astype(kernel.dtype)
        gradient -= (A @ S) @ AY.T
        return gradient * (2 / (R**2).sum())
