"""Labeled sequences and a small transformer for the tests of the sequence estimators."""

import numpy as np

from sklearn_esn import ReservoirTransformer


def make_sine_waves(n_sequences, length=40, noise=0.3, seed=0):
    """Return noisy sine waves of random phase, labeled by which of three periods they have."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_sequences) % 3
    phases = np.arange(length) / (1 + 0.5 * y[:, None]) + rng.uniform(0, 7, (n_sequences, 1))
    return np.sin(phases) + noise * rng.standard_normal((n_sequences, length)), y


def make_small_transformer(**params):
    return ReservoirTransformer(20, pooling=("mean", "ppv"), random_state=0, **params)
