"""The stored state of recursive least squares (RLS), which updates a ridge readout online."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._persistence import serializable
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error

ROOT_BLOCK_SIZE = 16  # the length of a SIMD vector in the CPU kernel; part of the storage format


@serializable
@dataclass(frozen=True, eq=False)
class RLSState:
    """The covariance ``inflation * S S'`` of ``[coef, intercept]``, the inverse Gram matrix.

    Rounding cannot make this square-root form indefinite. `root` concatenates the columns of the
    upper triangular ``S`` down to the diagonal, each zero-padded to a multiple of ROOT_BLOCK_SIZE.
    """

    n_weights: int
    root: np.ndarray
    inflation: np.ndarray  # (1,): the effect of forgetting that has not yet been applied to `root`
    initial_variance: float  # the largest variance of a weight at the start, at least 1

    def __post_init__(self) -> None:
        # Checked on construction, because the kernel relies on these sizes.
        check_integers(1, self.n_weights)
        quotient, remainder = divmod(int(self.n_weights), ROOT_BLOCK_SIZE)
        n_blocks = (quotient + 1) * (ROOT_BLOCK_SIZE * quotient + 2 * remainder) // 2
        check_finite_array((n_blocks * ROOT_BLOCK_SIZE,), self.root)
        check_finite_array((1,), self.inflation)
        check_finite_array((), self.initial_variance)
        if self.inflation[0] < 1 or self.initial_variance < 1:
            raise make_invalid_state_error()

    @classmethod
    def from_root(cls, root: np.ndarray, inflation: float, initial_variance: float) -> Self:
        """Return the state for a square, upper triangular `root`."""
        columns = np.pad(np.triu(root).T, [(0, 0), (0, -len(root) % ROOT_BLOCK_SIZE)])
        blocks = np.arange(columns.shape[1]) // ROOT_BLOCK_SIZE
        is_stored = blocks <= blocks[: len(root), None]
        return cls(len(root), columns[is_stored], np.array([inflation]), float(initial_variance))
