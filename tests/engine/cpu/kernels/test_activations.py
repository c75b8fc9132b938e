import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_esn import StreamTransformer


def apply_activation(name, x):
    identity = np.eye(8)
    model = StreamTransformer(
        activation=name, input_weights=identity, spectral_radius=0, bias=0, standardize_input=False
    )
    return model.fit_transform(x.reshape(-1, 8)).ravel()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tanh_within_six_ulp_over_full_range(dtype):
    limits = np.finfo(dtype)
    log_grid = np.geomspace(limits.tiny * 4, limits.max / 4, 40_000)
    magnitudes = np.concatenate([log_grid, np.linspace(0, 22, 200_000)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    actual = apply_activation("tanh", x)
    expected = np.tanh(x.astype(np.longdouble))
    assert (np.abs(actual - expected) <= 6 * limits.eps * np.abs(expected)).all()
    assert np.abs(actual).max() <= 1
    assert_array_equal(actual[: len(x) // 2], -actual[len(x) // 2 :])
