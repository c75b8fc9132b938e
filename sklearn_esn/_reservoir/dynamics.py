"""NumPy versions of the terms of the state update, which the engine's kernels do not expose."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, special

from .._engine import Network, PoolingConfig

ACTIVATION_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "logistic": special.expit,
    "softsign": lambda x: x / (1 + np.abs(x)),
}
_MAX_BATCH_VALUES = 2**20  # bounds the temporary arrays of the input projection


def compute_input_projection(
    network: Network, series: np.ndarray, pooling_config: PoolingConfig | None, max_steps: int
) -> np.ndarray:
    """Return the batches of `iter_input_projection`, concatenated."""
    return np.concatenate(list(iter_input_projection(network, series, pooling_config, max_steps)))


def iter_input_projection(
    network: Network, series: np.ndarray, pooling_config: PoolingConfig | None, max_steps: int
) -> Iterator[np.ndarray]:
    """Yield ``W_in u`` for up to `max_steps` reservoir steps, in ``(steps, units)`` batches.

    `pooling_config` gives the stride and the window alignment of a sequence. None is a stream.
    """
    window = network.window
    n_steps = min(len(series), max_steps)
    stride = 1
    left_padding = 0
    if pooling_config is not None:
        n_steps = min(int(pooling_config.count_steps(np.array(len(series)), window)), max_steps)
        stride = pooling_config.stride
        left_padding = window // 2 if pooling_config.is_centered else 0
    padded = np.zeros(((n_steps - 1) * stride + window, network.n_channels))
    values = series[: len(padded) - left_padding]
    padded[left_padding : left_padding + len(values)] = network.standardize_input(values)
    n_inputs = network.input_weights.shape[1]
    windows = sliding_window_view(padded.ravel(), n_inputs)[:: stride * network.n_channels]
    batch_size = max(_MAX_BATCH_VALUES // max(network.input_weights.shape), 1)
    for start in range(0, n_steps, batch_size):
        batch = windows[start : start + batch_size]
        yield np.ascontiguousarray((network.input_weights @ batch.T).T)


def remove_input_projection(network: Network) -> Network:
    """Return the network whose input is the result of `compute_input_projection`."""
    return dataclasses.replace(
        network,
        input_weights=sparse.eye_array(network.n_units, format="csr"),
        input_mean=np.zeros(network.n_units),
        input_scale=np.ones(network.n_units),
        input_bounds=None,
    )


def iter_layers(network: Network) -> Iterator[tuple[slice, str, sparse.csr_array | None]]:
    """Yield each layer's slice of units, its activation, and its rows of the forward weights."""
    forward = network.forward_weights
    start = 0
    for n_units, activation in network.layers:
        units = slice(start, start + n_units)
        yield units, activation, None if forward is None else forward[units]
        start += n_units


def apply_matrix(matrix: sparse.csr_array | None, states: np.ndarray) -> np.ndarray:
    """Return ``matrix @ states`` for a square matrix, where None is the zero matrix."""
    return np.zeros(states.shape) if matrix is None else matrix @ states
