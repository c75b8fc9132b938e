"""A small 2-D input, and functions that run it through the sequence and stream transformers."""

import numpy as np

from sklearn_esn import ReservoirTransformer, StreamTransformer

RNG = np.random.default_rng(0)
TABLE = RNG.integers(-9, 9, (12, 20)).astype(float)


def transform_sequences(X, **params):
    return ReservoirTransformer(20, random_state=0, **params).fit_transform(X)


def transform_streams(X, **params):
    return StreamTransformer(20, random_state=0, **params).fit_transform(X)


def replace_value(array, index, value):
    """Return a copy of `array` with `value` at `index`."""
    array = array.copy()
    array[index] = value
    return array
