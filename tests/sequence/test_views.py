from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_esn._data.ragged import RaggedArray
from sklearn_esn._sequence.views import VIEWS

RNG = np.random.default_rng(0)
SEQUENCES = [RNG.normal(size=(length, 2)) for length in (120, 1, 7, 240, 60)]


def compute_moving_mean(x):
    return pd.DataFrame(x).rolling(21, min_periods=1, center=True).mean().to_numpy()


def compute_texture(x):
    residuals = x - compute_moving_mean(x)
    variances = compute_moving_mean(residuals**2)
    return residuals / np.sqrt(variances + 1e-3 * variances.mean(axis=0) + 1e-8)


def compute_piecewise_means(x):
    edges = np.arange(61) * len(x) // 60
    return np.array(
        [x[start : max(stop, start + 1)].mean(axis=0) for start, stop in pairwise(edges)]
    )


def compute_shape(x):
    means = compute_piecewise_means(x)
    return (means - means.mean(axis=0)) / np.sqrt(means.var(axis=0) + 1e-8)


def compute_spectrum(x):
    powers = [np.abs(np.fft.rfft(x[t : t + 120], 120, axis=0)) ** 2 for t in range(0, len(x), 120)]
    return np.log1p(np.sqrt(sum(powers) * 120 / len(x)))


REFERENCE_VIEWS = {
    "differences": lambda x: np.diff(x, axis=0, prepend=x[:1]),
    "activity": lambda x: np.abs(np.diff(x, axis=0, prepend=x[:1])) ** 0.5,
    "texture": compute_texture,
    "parts": compute_piecewise_means,
    "shape": compute_shape,
    "spectrum": compute_spectrum,
}


@pytest.mark.parametrize("name", REFERENCE_VIEWS)
def test_view_matches_reference(name):
    outputs = VIEWS[name].transform(RaggedArray.from_arrays(SEQUENCES), 120).split()
    for output, sequence in zip(outputs, SEQUENCES, strict=True):
        assert_allclose(output, REFERENCE_VIEWS[name](sequence), atol=1e-9)
