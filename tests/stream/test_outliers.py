"""Outliers in the training data are removed, and signal that resembles them is kept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from support.streams import make_transformer

from sklearn_esn import StreamClassifier, StreamRegressor, StreamTransformer

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 1))
NOISE = RNG.normal(size=1500)
Y = lfilter([1], [1, -0.5], np.tanh(X[:, 0])) + 0.05 * NOISE
PULSES = X / 10 + np.where(np.arange(1500) % 100 == 50, np.resize([20, 50, 100], 1500), 0)[:, None]


def replace_rows(values, rows, new_values):
    values = values.copy()
    values.reshape(len(values))[rows] = new_values
    return values


def fit_and_score(X, y, **params):
    model = StreamRegressor(make_transformer(30), **params)
    return model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])


@pytest.mark.parametrize("rows", [[500], np.arange(500, 620), np.arange(500, 1000, 40)])
@pytest.mark.parametrize("value", [-9999, 1.7e308])
@pytest.mark.parametrize("names", ["X", "y", "Xy"])
def test_fit_removes_fill_values(names, value, rows):
    X_train = replace_rows(X, rows, value) if "X" in names else X
    y_train = replace_rows(Y, rows, value) if "y" in names else Y
    with pytest.warns(UserWarning, match=f"{len(rows)} outlier.* of row 500 of [{names}]"):
        assert fit_and_score(X_train, y_train) == pytest.approx(fit_and_score(X, Y), abs=0.005)


def test_fit_removes_fill_value_among_pulses():
    flag = (X > 2).astype(float)
    y = lfilter([1], [1, -0.8], flag[:, 0]) + 0.02 * NOISE
    with pytest.warns(UserWarning, match="X has 1 outlier"):
        assert fit_and_score(replace_rows(flag, 500, -9999), y) > 0.95
    y = 2 * PULSES[:, 0] + 0.1 * NOISE
    with pytest.warns(UserWarning, match="y has 1 outlier"):
        assert fit_and_score(PULSES, replace_rows(y, 555, -9999)) > 0.99


@pytest.mark.parametrize(
    "response",
    [lambda x: 2 * x, np.square, lambda x: lfilter([1], [1, -0.8], x), lambda x: np.tanh(5 * x)],
    ids=["linear", "quadratic", "dynamic", "saturating"],
)
def test_fit_keeps_pulses_with_response(response):
    assert fit_and_score(PULSES, response(PULSES[:, 0]) + 0.02 * NOISE) > 0.98


def test_fit_clips_heavy_tail_with_saturating_response():
    x = np.random.default_rng(1).standard_cauchy(1500)
    model = StreamRegressor(StreamTransformer(30), random_state=0)
    assert (
        model.fit(x[:1000, None], np.tanh(x[:1000])).score(x[1000:, None], np.tanh(x[1000:])) > 0.99
    )


def test_fit_keeps_pulses_that_determine_labels():
    labels = np.digitize(PULSES[:, 0], [10, 75])
    model = StreamClassifier(make_transformer(30), 1e-4, class_weight="balanced")
    y_pred = model.fit(PULSES[:1000], labels[:1000]).predict(PULSES[1000:])
    assert_array_equal(y_pred[50::100], labels[1050::100])


def test_fit_selects_integrator_despite_fill_value():
    model = StreamRegressor(StreamTransformer(20), random_state=0)
    with pytest.warns(UserWarning, match="X has 1 outlier"):
        model.fit(replace_rows(X, 500, -9999)[:1000], X.cumsum()[:1000])
    assert_allclose(model.predict(X[1000:]), X.cumsum()[1000:], atol=0.1)


def test_partial_fit_removes_or_rejects_fill_values():
    model = StreamRegressor(make_transformer(30)).fit(X[:500], Y[:500])
    with pytest.raises(ValueError, match="In row 3 of y, output 0 is -9999"):
        model.partial_fit(X[500:510], replace_rows(Y[500:510], 3, -9999))
    with pytest.warns(UserWarning, match="In row 3 of X, channel 0 is 1e"):
        model.partial_fit(replace_rows(X[500:510], 3, 1e30), Y[500:510])
    with pytest.warns(UserWarning, match="y has 1 outlier"):
        model.partial_fit(X[510:1000], replace_rows(Y[510:1000], 3, -9999))
    expected = clone(model).fit(X[:1000], Y[:1000]).score(X[1000:], Y[1000:])
    assert model.score(X[1000:], Y[1000:]) == pytest.approx(expected, abs=0.005)
