"""The recursive least squares update, in one pass over the matrix where BLAS needs three.

`RLSState` describes the covariance and its layout. A *block* is one vector of a column.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_inline, jit_kernel, jit_subroutine
from .layout import get_group_size
from .memory import load_group, store_vector
from .vector import full_like, multiply, multiply_add, sum_elements

BLOCK_SIZE = get_group_size(1)  # must equal the stored format's `ROOT_BLOCK_SIZE`
_NARROW = (0,)  # the lanes of a narrow tile, whose vectors hold consecutive values
_MAX_VARIANCE_RATIO = 100.0  # bounds the variance of a weight, relative to `initial_variance`
_MAX_INFLATION = 1.1  # bounds the inflation that is deferred before it is applied to the matrix


class RLSWorkspace(NamedTuple):
    """The fields of an `RLSState`, and buffers as long as the longest column of its `root`."""

    root: np.ndarray
    inflation: np.ndarray
    initial_variance: float
    n_weights: int
    row: np.ndarray  # [features, 1], padded with zeros
    gain: np.ndarray
    scratch: np.ndarray  # three rows


@jit_subroutine
def _update_root(
    root: np.ndarray, n_weights: int, row: np.ndarray, variance: float, gain: np.ndarray
) -> None:
    """Apply Carlson's square-root update for a `row` with noise `variance`; write its `gain`."""
    zero = full_like(load_group(_NARROW, row, 0), 0.0)
    n_row_blocks = len(row) // BLOCK_SIZE
    for block in range(n_row_blocks):
        store_vector(gain, block, zero)
    start = 0
    old_std = math.sqrt(variance)
    for column in range(n_weights):
        n_blocks = column // BLOCK_SIZE + 1
        sums = zero
        for block in range(n_blocks):
            values = load_group(_NARROW, root, start + block)
            sums = multiply_add(values, load_group(_NARROW, row, block), sums)
        projection = sum_elements(sums)
        variance += projection * projection
        new_std = math.sqrt(variance)
        cosine = old_std / new_std
        sine = -projection / new_std / old_std
        for block in range(n_blocks):
            values = load_group(_NARROW, root, start + block)
            gains = load_group(_NARROW, gain, block)
            store_vector(root, start + block, multiply_add(gains, sine, multiply(values, cosine)))
            store_vector(gain, block, multiply_add(values, projection, gains))
        start += n_blocks
        old_std = new_std
    for block in range(n_row_blocks):
        store_vector(gain, block, multiply(load_group(_NARROW, gain, block), 1 / variance))


@jit_inline
def _scale_root(root: np.ndarray, n_weights: int, factor: float, variances: np.ndarray) -> None:
    """Multiply `root` by `factor`, and write the variance of each weight to `variances`."""
    for index in range(len(variances)):
        variances[index] = 0.0
    start = 0
    for column in range(n_weights):
        for block in range(column // BLOCK_SIZE + 1):
            values = multiply(load_group(_NARROW, root, start + block), factor)
            store_vector(root, start + block, values)
            sums = multiply_add(values, values, load_group(_NARROW, variances, block))
            store_vector(variances, block, sums)
        start += column // BLOCK_SIZE + 1


@jit_inline
def _compute_variance(root: np.ndarray, n_weights: int, index: int) -> float:
    start = 0
    variance = 0.0
    for column in range(n_weights):
        if column >= index:
            variance += root[start * BLOCK_SIZE + index] ** 2
        start += column // BLOCK_SIZE + 1
    return variance


@jit_kernel
def update_covariance(state: RLSWorkspace, weight: float, forgetting: float) -> None:
    """Add `state.row`, and write the change of the weights per unit of error to `state.gain`.

    Forgetting inflates the covariance without bound in directions that the rows do not excite. So
    a weight whose variance exceeds a limit gets a pseudo-observation of its current value.
    """
    root = state.root
    n_weights = state.n_weights
    limit = _MAX_VARIANCE_RATIO * state.initial_variance
    state.inflation[0] /= forgetting
    _update_root(root, n_weights, state.row, 1 / (weight * state.inflation[0]), state.gain)
    if state.inflation[0] <= _MAX_INFLATION:
        return
    variances = state.scratch[0]
    unit_row = state.scratch[1]
    unused_gain = state.scratch[2]
    _scale_root(root, n_weights, math.sqrt(state.inflation[0]), variances)
    state.inflation[0] = 1.0
    for index in range(n_weights):
        # Recompute the variance, which the pseudo-observations of earlier weights may have lowered.
        if variances[index] > limit and _compute_variance(root, n_weights, index) > limit:
            unit_row[index] = 1.0
            _update_root(root, n_weights, unit_row, state.initial_variance, unused_gain)
            unit_row[index] = 0.0


@jit_kernel
def iter_readout_updates(
    state: RLSWorkspace,
    tile: np.ndarray,
    slots: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    outputs: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
    forgetting: float,
) -> Iterator[int]:
    """Update ``coef[:, slots]`` and `intercept` with the features ``tile[slots]`` on each `next`.

    The caller must keep the arrays alive.
    """
    while True:
        for feature in range(len(slots)):
            state.row[feature] = tile[np.uintp(slots[feature])]
        update_covariance(state, weight[0], forgetting)
        for output in range(len(intercept)):
            error = targets[output] - outputs[output]
            for feature in range(len(slots)):
                coef[output, np.uintp(slots[feature])] += error * state.gain[feature]
            intercept[output] += error * state.gain[len(slots)]
        yield 0
