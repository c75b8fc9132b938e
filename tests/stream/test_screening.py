"""Input outside the training range is extrapolated, treated as an outlier, or rejected."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from support.streams import LABELS, U, Y, make_transformer

from sklearn_esn import StreamClassifier, StreamRegressor, StreamTransformer

pytestmark = pytest.mark.filterwarnings("error")

NOISE = np.random.default_rng(0).normal(size=(3, 1500))
TREND = np.arange(1500) / 100 + 0.1 * NOISE[0]


@pytest.mark.parametrize(
    "y",
    [2 * TREND, lfilter([0.4], [1, -0.8], TREND), 2 * TREND + np.tanh(2 * NOISE[1])],
    ids=["static", "dynamic", "partly nonlinear"],
)
def test_predict_extrapolates_linear_channel(y):
    X = np.c_[TREND, NOISE[1]]
    y_noisy = (y + 0.1 * NOISE[2])[:300]
    model = StreamRegressor(StreamTransformer(30), random_state=0).fit(X[:300], y_noisy)
    y_pred = model.predict(X[300:])
    assert np.abs(y_pred - y[300:]).max() < 1  # y rises from 6 to 30
    live = model.live()
    assert_allclose([live.step(x) for x in X[300:]], y_pred, atol=1e-6)
    explicit = clone(model).set_params(include_input=model.include_input_, output_feedback=False)
    explicit.transformer.set_params(**model.best_params_)
    assert_allclose(explicit.fit(X[:300], y_noisy).predict(X[300:]), y_pred)


def test_predict_rejects_trend_in_nonlinear_channel():
    x = np.arange(1500)[:, None] + 0.5 * (np.arange(1500)[:, None] >= 300)
    model = StreamRegressor(make_transformer()).fit(x[:300], np.sin(x[:300, 0] / 30))
    with pytest.raises(ValueError, match=r"In row 298 of X, channel 0 is 598.5.*\[-299, 598\]"):
        model.predict(x[300:])
    live = model.live()
    with pytest.warns(UserWarning, match="channel 0 is 598.5"):
        live.steps(x[300:620])
    for row in x[620:648]:
        live.step(row)
    state = live.state
    with pytest.raises(ValueError, match="In the sample, .* more than 50 steps"):
        live.step(x[648])
    assert_array_equal(live.state, state)
    live.step(x[0])
    with pytest.warns(UserWarning, match="In the sample"):
        live.step(x[648])


def test_predict_replaces_fill_value_by_previous_value():
    model = StreamRegressor(make_transformer()).fit(U[:900], Y[:900])
    X = U[900:].copy()
    X[50:53] = X[49]
    expected = model.predict(X)
    X[50:53] = -9999
    live = model.live()
    for predict in (model.predict, lambda X: [live.step(x) for x in X]):
        with pytest.warns(UserWarning, match="channel 0 is -9999"):
            assert_allclose(predict(X), expected, atol=1e-9)


def test_step_does_not_learn_from_fill_values():
    model = StreamRegressor(make_transformer()).fit(U[:900], Y[:900])
    live = model.live()
    with pytest.raises(ValueError, match="Row 1 is invalid. In y, output 0 is -9999"):
        live.steps(U[:2], [0.4, -9999])
    with pytest.warns(UserWarning, match="channel 0 is -9999"):
        live.step(-9999.0, 0.4)
    assert_allclose(live.reset().steps(U), model.predict([U])[0], atol=1e-9)


def test_classifier_and_transformer_warn_about_clipped_input():
    model = StreamClassifier(make_transformer()).fit(U, LABELS)
    X = np.vstack([U[:7], U + 5])
    for method in (model.predict, model.transformer_.transform):
        with pytest.warns(UserWarning, match="In row 7 of X"):
            method(X)


def test_predict_ignores_only_history_that_is_out_of_range():
    model = StreamRegressor(make_transformer()).fit(U, Y)
    with pytest.warns(UserWarning, match=r"in series \[1\]"):
        y_pred = model.predict([U[50:55]] * 2, history=[U[:50], U[:50] + 100])
    assert_allclose(y_pred, [model.predict([U[:55]])[0][50:], model.predict([U[50:55]])[0]])


def test_predict_ignores_history_of_linear_channel_unless_it_leads_to_the_rows():
    y = lfilter([0.4], [1, -0.8], TREND) + 0.1 * NOISE[2]
    X = TREND[:, None]
    model = StreamRegressor(StreamTransformer(30), random_state=0).fit(X[:300], y[:300])
    assert_allclose(model.predict(X[1400:], X[1200:1400]), model.predict(X[300:])[1100:], atol=1e-3)
    with pytest.warns(UserWarning, match="history lies far outside"):
        model.predict(X[200:300], history=X[:200] + 50)
