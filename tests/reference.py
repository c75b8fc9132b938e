"""Reference implementations of the model equations: NumPy loops over fitted weights."""

from itertools import pairwise

import numpy as np
from scipy.special import expit

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
    "logistic": expit,
    "softsign": lambda x: x / (1 + np.abs(x)),
}
POOLINGS = {
    "last": lambda states, differences: states[-1],
    "mean": lambda states, differences: states.mean(axis=0),
    "max": lambda states, differences: states.max(axis=0),
    "ppv": lambda states, differences: (states > 0).mean(axis=0),
    "power": lambda states, differences: (states**2).mean(axis=0),
    "roughness": lambda states, differences: np.sqrt((differences**2).mean(axis=0)),
}


def compute_states(model, inputs, state=None):
    """Return the state after each row of `inputs`, which this function does not standardize."""
    activation = ACTIVATIONS[model.activation_]
    if state is None:
        state = np.zeros(len(model.bias_))
    states = []
    for u in inputs:
        preactivation = model.recurrent_weights_ @ state + model.input_weights_ @ u + model.bias_
        state = (1 - model.leak_rate_) * state + model.leak_rate_ * activation(preactivation)
        states.append(state)
    return np.array(states)


def standardize_series(model, series):
    return (np.reshape(series, (len(series), -1)) - model.input_mean_) / model.input_scale_


def make_windows(model, sequence):
    """Return the flattened input window of each reservoir step."""
    values = standardize_series(model, sequence)
    left_padding = model.window_ // 2 if model.centered_ else 0
    padded = np.pad(values, [(left_padding, model.window_ + model.stride_), (0, 0)])
    windows = []
    for start in range(0, len(values), model.stride_):
        windows.append(padded[start : start + model.window_].ravel())
        if not model.centered_ and start + model.window_ >= len(values):
            break
    return windows


def compute_features(model, sequence):
    """Return the pooled features of one sequence."""
    states = compute_states(model, make_windows(model, sequence))
    differences = np.diff(states, axis=0, prepend=0)
    washout = -(-model.washout // model.stride_)
    bounds = washout + (len(states) - washout) * np.arange(model.segments_ + 1) // model.segments_
    pooled = np.concatenate(
        [
            POOLINGS[name](states[a:b], differences[a:b]) if b > a else np.zeros(states.shape[1])
            for name in model.pooling_
            for a, b in pairwise(bounds)
        ]
    )
    if model.feature_gain_ is None:
        return pooled
    return np.tanh(model.feature_gain_ * pooled + model.feature_bias_)
