"""The spectral radius, by block power iteration on each strongly connected component."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning

from ..._utils.parallel import call_interruptibly
from ..._utils.sparse import to_square_csr
from ..network import Network
from .kernels.layout import get_group_size
from .kernels.power_iteration import run_power_iteration
from .packing import allocate_aligned, count_wide_lanes, get_tile_layout

_MAX_DENSE_UNITS = 48  # up to this size, a dense eigendecomposition is faster than iteration
_MAX_FALLBACK_UNITS = 2000  # up to this size, it is the fallback if iteration fails
_TOLERANCE = 3e-5  # of the Ritz residual and of the change per round, relative to the radius
_MAX_ROUND_STEPS = 40  # between orthonormalizations
_MAX_STEPS_WITH_FALLBACK = 10_000
_MAX_STEPS_WITHOUT_FALLBACK = 40_000


def spectral_radius(W: Any) -> float:
    """Return the largest modulus of the eigenvalues of a square matrix.

    The dominant eigenvalues of a random matrix are usually a complex pair, on which the textbook
    power method fails. This one iterates a block of 8 vectors on each strongly connected
    component, and stops when the dominant Ritz value's residual and change are both under 3e-5.

    Parameters
    ----------
    W : array-like or sparse matrix of shape (n, n)
        Real, and not necessarily symmetric.

    Returns
    -------
    radius : float
        Exactly 0 if the graph of `W` has no cycle. The result does not depend on any seed.

    Warns
    -----
    ConvergenceWarning
        If the estimate has not converged to 1e-4. This requires a component of over 2,000 units
        with many eigenvalues close to the largest.

    Examples
    --------
    >>> from sklearn_esn.spectral import spectral_radius
    >>> spectral_radius([[0.0, -2.0], [2.0, 0.0]])
    2.0
    """
    matrix = to_square_csr(W, "W")
    n_components, labels = connected_components(matrix, connection="strong")
    if n_components == 1 and matrix.nnz > 0:
        return _compute_component_radius(matrix)
    sizes = np.bincount(labels)
    radius = float(np.abs(matrix.diagonal()[sizes[labels] == 1]).max(initial=0))
    order = np.argsort(labels, kind="stable")
    matrix = matrix[order][:, order]
    for size, end in zip(sizes[sizes > 1], np.cumsum(sizes)[sizes > 1], strict=True):
        radius = max(radius, _compute_component_radius(matrix[end - size : end, end - size : end]))
    return radius


def _compute_component_radius(matrix: sparse.csr_array) -> float:
    max_weight = float(np.abs(matrix.data).max())
    if matrix.nnz == matrix.shape[0]:  # a simple cycle: the geometric mean of its weights
        return max_weight * float(np.exp(np.mean(np.log(np.abs(matrix.data) / max_weight))))
    if matrix.shape[0] <= _MAX_DENSE_UNITS:
        return _compute_dense_radius(matrix)
    return max_weight * _compute_iterative_radius(matrix / max_weight)


def _compute_dense_radius(matrix: sparse.csr_array) -> float:
    dense = matrix.toarray()
    radius = np.abs(call_interruptibly(20 * len(dense) ** 3, np.linalg.eigvals, dense)).max()
    return float(f"{radius:.9e}")  # the last digits depend on the number of LAPACK threads


def _compute_iterative_radius(matrix: sparse.csr_array) -> float:
    n_units = matrix.shape[0]
    n_lanes = count_wide_lanes(np.float64)
    network = Network(
        layers=((n_units, "identity"),),
        input_weights=sparse.csr_array((n_units, 1)),
        recurrent_weights=matrix,
        bias=np.zeros(n_units),
        gain=np.ones(n_units),
        input_mean=np.zeros(1),
        input_scale=np.ones(1),
    )
    layout = get_tile_layout(network, np.float64, n_lanes)
    tiles = allocate_aligned(2 * layout.tile_size, np.float64).reshape(2, -1)
    tiles[0] = np.random.default_rng(0).random(layout.tile_size) - 0.5
    tiles[0, n_units * n_lanes :] = 0  # the slots that pad the last group
    products = np.empty((3, n_lanes, get_group_size(n_lanes) * n_lanes))

    has_fallback = n_units <= _MAX_FALLBACK_UNITS
    max_steps = _MAX_STEPS_WITH_FALLBACK if has_fallback else _MAX_STEPS_WITHOUT_FALLBACK
    round_steps = int(np.clip(1e8 // matrix.nnz, 2, _MAX_ROUND_STEPS)) // 2 * 2  # for Ctrl-C
    scale = 1.0  # the inverse growth rate of the previous round, which prevents overflow
    radius = 0.0
    log_rates = []
    for round_index in range(max_steps // round_steps):
        n_steps = 2 if round_index == 0 else round_steps
        growth = run_power_iteration(layout.network, scale, n_steps, tiles, products)
        if growth == 0:
            return 0.0
        estimate, residual = _compute_dominant_ritz_value(*products[:2, :, :n_lanes])
        previous = radius
        radius = estimate / scale
        # For a highly non-normal matrix, a small residual alone does not imply convergence.
        if residual <= _TOLERANCE * estimate and abs(radius - previous) <= _TOLERANCE * radius:
            return radius
        scale /= growth ** (1 / n_steps)
        log_rates.append(-np.log(scale))
    return _compute_dense_radius(matrix) if has_fallback else _estimate_growth_rate(log_rates)


def _compute_dominant_ritz_value(projection: np.ndarray, gram: np.ndarray) -> tuple[float, float]:
    """Return the largest Ritz value's modulus and residual, from ``Q'AQ`` and ``(AQ)'AQ``."""
    squared_norm = gram[0, 0]
    if np.abs(gram - squared_norm * np.eye(len(gram))).max() <= 1e-6 * squared_norm:
        return float(np.sqrt(squared_norm)), 0.0  # A is a multiple of an orthogonal matrix
    values, vectors = np.linalg.eig(projection)
    index = np.abs(values).argmax()
    modulus = abs(values[index])
    squared_residual = (vectors[:, index].conj() @ gram @ vectors[:, index]).real - modulus**2
    return float(modulus), float(np.sqrt(abs(squared_residual)))


def _estimate_growth_rate(log_rates: list[float]) -> float:
    """Return the mean rate in the second half of the rounds, for eigenvalues of similar moduli."""
    *_, earlier, later = (quarter.mean() for quarter in np.array_split(np.array(log_rates), 4))
    if abs(later - earlier) > 1e-4:
        warnings.warn(
            f"The spectral radius is only known to about {abs(later - earlier):.0e}: the power "
            "iteration did not converge, because many eigenvalues are close to the largest.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return float(np.exp((earlier + later) / 2))
