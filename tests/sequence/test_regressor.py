import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from support.sequences import make_sine_waves, make_small_transformer

from sklearn_esn import ReservoirRegressor, ReservoirTransformer


def test_fit_has_no_error_peak_at_interpolation_threshold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 12))
    y = X.mean(axis=1) + rng.normal(scale=0.1, size=len(X))
    model = ReservoirRegressor(ReservoirTransformer(500, pooling="mean"), random_state=0)
    errors = [1 - model.fit(X[:n], y[:n]).score(X[600:], y[600:]) for n in (400, 499, 500, 501)]
    assert max(errors[1:]) < 1.1 * errors[0] < 1


def test_predict_is_equivariant_to_output_scale():
    X, y = make_sine_waves(400)
    Y = np.column_stack([y, np.random.default_rng(1).normal(size=400)])
    model = ReservoirRegressor(ReservoirTransformer(64), random_state=0)
    expected = model.fit(X[:200], Y[:200]).predict(X[200:])
    scaled = model.fit(X[:200], Y[:200] * [1, 1e6]).predict(X[200:])
    assert_allclose(scaled / [1, 1e6], expected, atol=1e-6)
    assert r2_score(y[200:], expected[:, 0]) > 0.9


@pytest.mark.parametrize("offset", [1.7e9, 1_700_000_000])
def test_predict_float32_input_preserves_target_precision(offset):
    X, y = make_sine_waves(200)
    X = X.astype(np.float32)
    y = offset + y
    model = ReservoirRegressor(make_small_transformer()).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > 0.8
