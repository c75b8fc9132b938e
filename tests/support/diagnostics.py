"""Fitted transformers and their input, for the tests of the diagnostics."""

import numpy as np

from sklearn_esn import ReservoirTransformer, StreamTransformer

NOISE = np.random.default_rng(0).uniform(-0.8, 0.8, (2000, 1))
SEQUENCES = NOISE.reshape(20, 100)
FIXED_PARAMS = {"spectral_radius": 0.9, "leak_rate": 1.0, "input_scaling": 1.0, "bias_scaling": 1.0}


def fit_on_stream(size=100, **params):
    return StreamTransformer(size, random_state=0, **FIXED_PARAMS | params).fit(NOISE)


def fit_on_sequences(**params):
    return ReservoirTransformer(100, random_state=0, **params).fit(SEQUENCES)
