"""Random regression problems for the tests of the ridge readout."""

import numpy as np
import pytest

# Fewer rows than features, as many, one more, and many more.
parametrize_shape = pytest.mark.parametrize("shape", [(30, 50), (50, 50), (51, 50), (1200, 20)])
parametrize_use_qr = pytest.mark.parametrize("use_qr", [False, True])
parametrize_fit_intercept = pytest.mark.parametrize("fit_intercept", [True, False])


def make_regression_problem(n_rows, n_features, seed=0, noise=1.0):
    """Return features, three noisy linear targets, and sample weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 1, (n_rows, n_features))
    Y = X @ rng.normal(0, 0.3, (n_features, 3)) + rng.normal(2, noise, (n_rows, 3))
    return X, Y, rng.uniform(0.2, 3, n_rows)


def split_into_batches(arrays, n_batches):
    return list(zip(*(np.array_split(array, n_batches) for array in arrays), strict=True))
