import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from support.streams import make_tones
from support.subjects import make_subjects

from sklearn_esn import MultiscaleStreamTransformer, StreamClassifier, StreamTransformer

X, Y = make_subjects(14)


@pytest.fixture(scope="module")
def model():
    return StreamClassifier(StreamTransformer(80), random_state=0).fit(X[:4], Y[:4])


def test_fit_selects_multiscale_features_for_new_subjects(model):
    reservoir = clone(model).set_params(transformer__bias_scaling=1.0).fit(X[:4], Y[:4])
    assert isinstance(model.transformer_, MultiscaleStreamTransformer)
    assert isinstance(reservoir.transformer_, StreamTransformer)
    accuracy = model.score(X[4:], Y[4:])
    assert accuracy > max(reservoir.score(X[4:], Y[4:]) + 0.1, 0.85)
    assert model.validation_score_ == pytest.approx(accuracy, abs=0.05)


def test_fit_with_clone_of_selected_transformer_reproduces_model(model):
    assert model.best_params_ == {"time_scale": model.transformer_.time_scale}
    refitted = StreamClassifier(clone(model.transformer_), model.alpha_).fit(X[:4], Y[:4])
    assert_array_equal(refitted.predict_proba(X[5]), model.predict_proba(X[5]))


def test_history_and_live_steps_match_predict_proba(model):
    expected = model.predict_proba(X[5])
    assert_allclose(model.predict_proba(X[5][500:], history=X[5][:500]), expected[500:], atol=1e-9)
    online = model.live(probabilities=True)
    assert_allclose([online.step(row) for row in X[5][:30]], expected[:30], atol=1e-9)


def test_fit_keeps_reservoir_for_parity_of_last_steps():
    bits = np.random.default_rng(0).integers(2, size=1500)
    parity = (bits + np.roll(bits, 1) + np.roll(bits, 2)) % 2
    model = StreamClassifier(StreamTransformer(60), random_state=0)
    model.fit(bits[:1000, None], parity[:1000])
    assert isinstance(model.transformer_, StreamTransformer)
    assert model.score(bits[1000:, None], parity[1000:]) > 0.99


def test_fit_selects_longer_time_scale_for_noisier_and_longer_segments():
    model = StreamClassifier(MultiscaleStreamTransformer(40), random_state=0)
    fast = model.fit(*make_tones(np.arange(100) % 2 * 4, 20, noise=0.1)).best_params_["time_scale"]
    slow = model.fit(*make_tones(np.arange(20) % 2, 400, noise=2)).best_params_["time_scale"]
    assert slow >= 4 * fast


def test_fit_does_not_replace_frozen_transformer():
    frozen = FrozenEstimator(StreamTransformer(20, random_state=0).fit(X))
    assert isinstance(StreamClassifier(frozen).fit(X[:4], Y[:4]).transformer_, StreamTransformer)


def test_fit_selects_multiscale_features_for_custom_readout():
    readout = LogisticRegression(max_iter=500)
    model = StreamClassifier(StreamTransformer(40), readout=readout, random_state=0)
    assert model.fit(X[:4], Y[:4]).score(X[4:], Y[4:]) > 0.85


def test_fit_names_location_of_nan():
    series = [np.tile(X[0], (30, 1)), X[1].copy()]
    series[1][700] = np.nan
    with pytest.raises(ValueError, match="step 700 of series 1"):
        StreamClassifier(StreamTransformer(20)).fit(series, [np.tile(Y[0], 30), Y[1]])
