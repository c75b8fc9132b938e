"""Random initialization of reservoir weights, and validation of user-specified weights."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._engine import N_COLUMN_SHARING_UNITS, spectral_radius
from .._utils.arrays import is_all_finite, to_numeric_array
from .._utils.memory import check_memory
from .._utils.sparse import to_csr

AUTO_CONNECTIONS_PER_UNIT = 10  # for density="auto"
# Rows share their columns only from these sizes on. With fewer connections per unit, some columns
# would be empty. With fewer units, sharing lowers the memory capacity.
_MIN_SHARED_CONNECTIONS = 10
_MIN_SHARED_LAYER_SIZE = 100
_BYTES_PER_WEIGHT = 48  # peak memory while a matrix is drawn and packed

DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, Any], np.ndarray]] = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.uniform(-1, 1, size),
    "sign": lambda rng, size: rng.choice([-1.0, 1.0], size),
}


class Seeds:
    """Independent random streams by name, so that one component's draws affect no other's."""

    def __init__(self, random_state: Any) -> None:
        if isinstance(random_state, np.random.RandomState | np.random.Generator):
            random_state = int.from_bytes(random_state.bytes(16), "little")
        self._entropy = np.random.SeedSequence(random_state).entropy

    def make_rng(self, name: str) -> np.random.Generator:
        """Return a generator at the start of the stream `name`, whose hash is part of the seed."""
        key = zlib.crc32(name.encode())
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=[key]))


def check_weight_memory(n_weights: float, description: str) -> None:
    """Raise ValueError if a matrix of `n_weights` nonzero entries cannot fit in memory."""
    hint = "Lower reservoir_size, density or window."
    check_memory(n_weights * _BYTES_PER_WEIGHT, description, hint)


def _draw_sparsity_pattern(
    shape: tuple[int, int], density: float, rng: np.random.Generator
) -> sparse.csr_array:
    """Return a matrix whose entries are each 1 with probability `density`, in O(nonzeros)."""
    n_entries = shape[0] * shape[1]
    expected_nnz = n_entries * density
    description = f"A {shape[0]:,} x {shape[1]:,} matrix of density {density:.3g}"
    check_weight_memory(expected_nnz + 20 * shape[0], description)
    # The distances between the flat indices of successive nonzero entries are geometric.
    indices = np.array([-1 if density > 0 else n_entries])
    while indices[-1] < n_entries:
        distances = rng.geometric(density, int(expected_nnz + 4 * expected_nnz**0.5) + 1)
        indices = np.append(indices, indices[-1] + np.cumsum(np.minimum(distances, n_entries + 1)))
    indices = indices[1 : np.searchsorted(indices, n_entries)]
    indptr = np.searchsorted(indices, np.arange(shape[0] + 1) * shape[1])
    return sparse.csr_array((np.ones(len(indices)), indices % shape[1], indptr), shape=shape)


def count_connections(n_units: int, density: float | str) -> int:
    """Return the number of incoming connections per unit at `density`, in [1, n_units]."""
    count = AUTO_CONNECTIONS_PER_UNIT if isinstance(density, str) else round(density * n_units)
    return min(max(count, 1), n_units)


def draw_independent_matrix(
    n_units: int, density: float | str, distribution: str, rng: np.random.Generator
) -> sparse.csr_array:
    """Return an unscaled square matrix with independent entries."""
    if isinstance(density, str):
        density = min(AUTO_CONNECTIONS_PER_UNIT / n_units, 1.0)
    matrix = _draw_sparsity_pattern((n_units, n_units), density, rng)
    matrix.data = DISTRIBUTIONS[distribution](rng, matrix.nnz)
    return matrix


def draw_shared_column_matrix(
    n_units: int, density: float | str, distribution: str, rng: np.random.Generator
) -> sparse.csr_array:
    """Return an unscaled square matrix in which groups of adjacent rows have the same columns.

    The kernels then load each state once per group. All columns are used, about equally often.
    A small, very sparse or dense matrix has independent entries instead.
    """
    row_nnz = count_connections(n_units, density)
    if row_nnz < _MIN_SHARED_CONNECTIONS or n_units < _MIN_SHARED_LAYER_SIZE or row_nnz == n_units:
        return draw_independent_matrix(n_units, density, distribution, rng)
    check_weight_memory(n_units * row_nnz, f"A {n_units:,} x {n_units:,} matrix")
    # Groups take their columns from consecutive slices of random permutations of all columns.
    n_groups = -(-n_units // N_COLUMN_SHARING_UNITS)
    n_slices = -(-n_units // row_nnz)  # per permutation; the last one wraps around
    all_columns = np.tile(np.arange(n_units, dtype=np.int32), (-(-n_groups // n_slices), 1))
    permutations = rng.permuted(all_columns, axis=1)
    slices = permutations.take(np.arange(n_slices * row_nnz), axis=1, mode="wrap")
    group_columns = np.sort(rng.permutation(slices.reshape(-1, row_nnz)[:n_groups]), axis=1)
    columns = group_columns.repeat(N_COLUMN_SHARING_UNITS, axis=0)[:n_units]
    values = DISTRIBUTIONS[distribution](rng, columns.size)
    indptr = np.arange(n_units + 1, dtype=np.int64) * row_nnz
    return sparse.csr_array((values, columns.ravel(), indptr), shape=(n_units, n_units))


def draw_forward_weights(n_units: int, n_layers: int, rng: np.random.Generator) -> sparse.csr_array:
    """Return the weights from each layer to the next, scaled to preserve the signal's variance."""
    blocks = [draw_independent_matrix(n_units, "auto", "uniform", rng) for _ in range(n_layers - 1)]
    matrix = sparse.block_diag([sparse.csr_array((n_units, 0)), *blocks], format="csr")
    matrix.resize(n_units * n_layers, n_units * n_layers)
    return matrix * np.sqrt(3 / count_connections(n_units, "auto"))


def scale_to_radius(matrix: sparse.csr_array, radius: float | None) -> sparse.csr_array:
    """Scale `matrix` to the spectral radius `radius`. A nilpotent matrix is returned unscaled."""
    if radius == 0:
        return sparse.csr_array(matrix.shape)
    if radius is None or (current_radius := spectral_radius(matrix)) == 0:
        return matrix
    # The radius of an integer matrix is 0 or at least 1, so a value in between is rounding error.
    if current_radius < 0.5 and (matrix.data == matrix.data.round()).all():
        return matrix
    return matrix * (radius / current_radius)


def draw_input_weights(
    n_units: int,
    window: int,
    channel_scaling: np.ndarray,
    density: float,
    distribution: str,
    rng: np.random.Generator,
) -> np.ndarray | sparse.csr_array:
    """Return time-major input weights of shape ``(n_units, window * n_channels)``."""
    shape = n_units, window * len(channel_scaling)
    n_weights = max(n_units * density, 1) * shape[1]
    check_weight_memory(n_weights, f"A {n_units:,} x {shape[1]:,} input matrix")
    scaling = np.tile(channel_scaling, window)
    if density == 1:
        return DISTRIBUTIONS[distribution](rng, shape) * scaling
    matrix = _draw_sparsity_pattern(shape, density, rng)
    empty_columns = np.flatnonzero(matrix.sum(axis=0) == 0)  # every input must reach some unit
    rows = rng.integers(n_units, size=len(empty_columns))
    matrix += sparse.csr_array((np.ones(len(rows)), (rows, empty_columns)), shape=shape)
    matrix.data = DISTRIBUTIONS[distribution](rng, matrix.nnz) * scaling[matrix.indices]
    return matrix


def parse_distribution(distribution: Any) -> tuple[str, str]:
    """Return the names of the distributions of the recurrent weights and of the input weights."""
    names = (distribution,) * 2 if isinstance(distribution, str) else tuple(distribution)
    if len(names) != 2 or any(name not in tuple(DISTRIBUTIONS) for name in names):
        raise ValueError(
            f"distribution must be one of {tuple(DISTRIBUTIONS)}, or a (recurrent, input) pair of "
            f"them. Got {distribution!r}."
        )
    return names[0], names[1]


def scale_rows(matrix: Any, factors: np.ndarray) -> Any:
    """Return ``diag(factors) @ matrix`` in the format of `matrix`, which is dense or CSR."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    data = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def to_finite_array(value: Any, name: str) -> np.ndarray:
    """Return the parameter `name` as a new float64 array. Raise ValueError unless it is finite."""
    array = to_numeric_array(value, name).astype(np.float64)
    if not is_all_finite(array):
        raise ValueError(f"{name} must contain only finite numbers, but contains NaN or inf.")
    return array


def broadcast_parameter(value: Any, size: int, name: str, item_name: str) -> np.ndarray:
    """Return a scalar or vector parameter as a new float64 array of shape ``(size,)``."""
    dense = to_csr(value, name).toarray() if sparse.issparse(value) else value
    array = to_finite_array(dense, name)
    if array.ndim > 0 and array.shape not in [(size,), (size, 1), (1, size)]:
        raise ValueError(
            f"{name} must be a scalar or have one value per {item_name} ({size}), but has shape "
            f"{array.shape}."
        )
    return np.broadcast_to(array.ravel(), size).copy()


def make_leak_rates(leak_rate: Any, n_units: int, n_layers: int, seeds: Seeds) -> np.ndarray:
    """Expand the parameter `leak_rate` to shape ``(n_layers * n_units,)``."""
    is_range = isinstance(leak_rate, tuple)
    rates = to_finite_array(leak_rate, "leak_rate")
    is_invalid_range = is_range and (rates.shape != (2,) or rates[0] > rates[1])
    if is_invalid_range or not ((rates > 0) & (rates <= 1)).all():
        raise ValueError(
            "leak_rate must be a number in (0, 1], a (low, high) tuple of such numbers, or an "
            f"array with one value per unit. Got {leak_rate!r}."
        )
    if is_range:
        rng = seeds.make_rng("leak")
        layer_rates = np.geomspace(rates[0], rates[1], n_units)
        return np.concatenate([rng.permutation(layer_rates) for _ in range(n_layers)])
    if n_layers > 1 and rates.shape == (n_layers,):
        return rates.repeat(n_units)
    return broadcast_parameter(rates, n_units * n_layers, "leak_rate", "unit")


def check_input_weights(
    input_weights: Any, n_units: int, n_channels: int, window: int | None
) -> np.ndarray | sparse.csr_array:
    """Return a validated copy of `input_weights`. A `window` of None accepts any window."""
    matrix = to_csr(input_weights, "input_weights")
    n_columns = (window or max(matrix.shape[1] // n_channels, 1)) * n_channels
    if matrix.shape != (n_units, n_columns):
        raise ValueError(
            f"input_weights has shape {matrix.shape}, expected (units, window * channels) = "
            f"{(n_units, n_columns)}."
        )
    return matrix if sparse.issparse(input_weights) else matrix.toarray()
