"""Small fitted reservoirs, and their state update as a NumPy loop."""

import numpy as np
from scipy import sparse

from sklearn_esn import StreamTransformer

TOPOLOGIES = ["random", "ring", "delay_line", "cycle_jumps", "small_world", "orthogonal"]
SERIES = np.random.default_rng(0).normal(size=(60, 2))


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_dense_radius(matrix):
    return np.abs(np.linalg.eigvals(matrix)).max()


def fit_stream_transformer(size=30, series=SERIES, **params):
    params = {"standardize_input": False, "random_state": 0} | params
    return StreamTransformer(size, **params).fit(series)


def make_recurrent_weights(size, **params):
    return fit_stream_transformer(size, **params).recurrent_weights_.toarray()


def get_dense_weights(model):
    """Return the recurrent weights, the input weights and the bias."""
    return to_dense(model.recurrent_weights_), to_dense(model.input_weights_), model.bias_


def iterate_states(step, n_units, series):
    """Return the states ``h = step(h, u)`` for each row `u` of `series`, starting from zero."""
    states = [np.zeros(n_units)]
    for u in series:
        states.append(step(states[-1], u))
    return np.array(states[1:])


def compute_tanh_states(model, series):
    """Return the states of a tanh reservoir without leak that has the weights of `model`."""
    W, W_in, bias = get_dense_weights(model)
    return iterate_states(lambda h, u: np.tanh(W @ h + W_in @ u + bias), len(bias), series)
