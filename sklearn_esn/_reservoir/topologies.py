"""Connectivity patterns of one layer's recurrent weights, before scaling to a spectral radius."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.sparse import make_selection_matrix, to_csr
from . import weights

RANDOM_TOPOLOGIES = ("random", "independent", "small_world")  # with independent weight values
DENSITY_TOPOLOGIES = (*RANDOM_TOPOLOGIES, "orthogonal")  # accept the parameter `density`
# These have a spectral norm of 1, so they are scaled without computing their spectral radius.
UNIT_NORM_TOPOLOGIES = ("ring", "delay_line", "orthogonal")
TOPOLOGIES = (*DENSITY_TOPOLOGIES, "ring", "delay_line", "cycle_jumps")

_JUMP_WEIGHT = 0.5  # of "cycle_jumps", relative to the weights of its ring
_REWIRED_FRACTION = 0.1  # of the connections of "small_world"


def draw_topology(
    topology: str | Callable[..., Any],
    n_units: int,
    density: float | str,
    distribution: str,
    rng: np.random.Generator,
) -> sparse.csr_array:
    """Return the unscaled recurrent weights of one layer, of shape ``(n_units, n_units)``."""
    n_connections = weights.count_connections(n_units, density)
    match topology:
        case "random":
            return weights.draw_shared_column_matrix(n_units, density, distribution, rng)
        case "independent":
            return weights.draw_independent_matrix(n_units, density, distribution, rng)
        case "ring":
            return make_ring(n_units)
        case "delay_line":
            return sparse.eye_array(n_units, k=-1, format="csr")
        case "cycle_jumps":
            return _make_cycle_with_jumps(n_units)
        case "small_world":
            return _draw_small_world(n_units, n_connections, distribution, rng)
        case "orthogonal":
            return _draw_sparse_orthogonal(n_units, n_connections, rng)
    assert callable(topology)
    matrix = to_csr(topology(n_units, rng), "The result of topology(n_units, rng)")
    if matrix.shape != (n_units, n_units):
        raise ValueError(
            f"topology(n_units, rng) must return a matrix of shape {(n_units, n_units)}, but "
            f"returned shape {matrix.shape}."
        )
    return matrix


def make_ring(n_units: int) -> sparse.csr_array:
    """Return the cyclic shift matrix: ``make_ring(len(h)) @ h == np.roll(h, 1)``."""
    return make_selection_matrix(np.arange(-1, n_units - 1) % n_units, n_units)


def _make_adjacency(targets: np.ndarray, sources: np.ndarray, n_units: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(targets)), (targets, sources)), shape=(n_units, n_units))


def _make_cycle_with_jumps(n_units: int) -> sparse.csr_array:
    jump_size = max(math.isqrt(n_units), 2)
    starts = np.arange(0, n_units - jump_size + 1, jump_size)
    jumps = _make_adjacency(starts, (starts + jump_size) % n_units, n_units)
    return make_ring(n_units) + _JUMP_WEIGHT * jumps.maximum(jumps.T)


def _draw_small_world(
    n_units: int, n_connections: int, distribution: str, rng: np.random.Generator
) -> sparse.csr_array:
    """Return a ring lattice of in-degree `n_connections`, with some sources rewired at random."""
    n_connections = min(n_connections, max(n_units - 1, 1))
    weights.check_weight_memory(n_units * n_connections, f"A small world of {n_units:,} units")
    ranks = np.arange(n_connections)
    offsets = np.tile((ranks // 2 + 1) * (-1) ** (ranks + 1), n_units)  # -1, 1, -2, 2, ...
    is_rewired = rng.random(len(offsets)) < _REWIRED_FRACTION
    offsets[is_rewired] = rng.integers(1, max(n_units, 2), is_rewired.sum())
    targets = np.arange(n_units).repeat(n_connections)
    matrix = _make_adjacency(targets, (targets + offsets) % n_units, n_units)
    matrix.data = weights.DISTRIBUTIONS[distribution](rng, matrix.nnz)
    return matrix


def _draw_sparse_orthogonal(
    n_units: int, block_size: int, rng: np.random.Generator
) -> sparse.csr_array:
    """Return a block-diagonal orthogonal matrix with randomly permuted columns."""
    n_blocks = round(n_units / block_size)
    size, n_larger = divmod(n_units, n_blocks)
    weights.check_weight_memory(n_units * size, f"An orthogonal matrix of {n_units:,} units")
    blocks = list(_draw_orthogonal_blocks(n_blocks - n_larger, size, rng))
    if n_larger:
        blocks.extend(_draw_orthogonal_blocks(n_larger, size + 1, rng))
    block_diagonal = sparse.block_diag(list(map(sparse.coo_array, blocks)), format="csr")
    matrix = block_diagonal[:, rng.permutation(n_units)]
    matrix.sort_indices()
    return matrix


def _draw_orthogonal_blocks(n_blocks: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return uniformly random orthogonal matrices, as products of Householder reflections.

    LAPACK's QR decomposition is avoided because its rounding depends on the number of threads.
    """
    blocks = np.eye(size) * rng.choice([-1.0, 1.0], (n_blocks, size, 1))
    for width in range(2, size + 1):
        # The reflection that maps the first axis to a random direction.
        normals = rng.standard_normal((n_blocks, width))
        normals[:, 0] -= np.linalg.norm(normals, axis=1)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        trailing = blocks[:, -width:, -width:]
        trailing -= 2 * normals[:, :, None] * np.einsum("bi,bij->bj", normals, trailing)[:, None]
    return blocks
