import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import r2_score
from support.storage import make_round_trip_copies
from support.streams import make_transformer

from sklearn_esn import StreamClassifier, StreamRegressor
from sklearn_esn.datasets import make_narma

U, Y = make_narma(600, random_state=0)


def make_small_transformer(size=20, **params):
    return make_transformer(size, **{"input_scaling": 1.0} | params)


def fit_regressor(transformer=None, **params):
    params = {"alpha": 0.01, "washout": 0} | params
    return StreamRegressor(transformer or make_small_transformer(), **params).fit(U[:400], Y[:400])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"include_input": True},
        {"readout": Ridge()},
        {"output_feedback": True},
        {"output_feedback": "changes"},
    ],
)
def test_step_matches_predict(params):
    model = fit_regressor(**params)
    live = model.live()
    y_pred = [live.step(u) for u in U[400:450]] + list(live.steps(U[450:]))
    assert_allclose(y_pred, model.predict(U[400:]), atol=1e-10)
    assert_allclose(live.reset().steps(U[:50]), model.predict([U[:50]])[0], atol=1e-10)
    live = model.live(history=U[:50])
    assert live.step(float(U[50, 0])) == pytest.approx(model.predict(U[50:], U[:50])[0])
    assert live.state.shape == (20,)


def test_transformer_step_forward_fills_missing_values():
    X = np.where(np.arange(600)[:, None] % 5 == 0, np.nan, U)
    transformer = make_small_transformer(missing="carry").fit(X)
    live = transformer.live()
    assert_allclose([live.step(x) for x in X], transformer.transform(X), atol=1e-10)
    assert_allclose(live.state, transformer.transform(X)[-1], atol=1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("forgetting", [1.0, 0.99])
def test_online_learning_matches_exponentially_weighted_ridge(forgetting, fit_intercept):
    model = fit_regressor(fit_intercept=fit_intercept, initial_state="zero")
    y_offline = model.predict(U[400:])
    live = model.live(forgetting=forgetting)
    assert live.step(U[400], Y[400]) == pytest.approx(y_offline[0])
    live.steps(U[401:500], Y[401:500])
    states = model.transformer_.transform(U)
    weights = forgetting ** np.minimum(np.arange(500)[::-1], 100)
    ridge = Ridge(0.01 * weights[0], fit_intercept=fit_intercept)
    ridge.fit(states[:500], Y[:500], weights)
    assert_allclose(live.steps(U[500:]), ridge.predict(states[500:]), atol=1e-8)
    assert_array_equal(model.predict(U[400:]), y_offline)


@pytest.mark.parametrize("labels", [np.where(Y > 0.37, "high", "low"), np.digitize(Y, [0.3, 0.4])])
def test_online_learning_matches_partial_fit_for_classifier(labels):
    model = StreamClassifier(make_small_transformer(), alpha=0.01).fit(U[:100], labels[:100])
    live = model.live()
    for t in range(100, 400):
        live.step(U[t], labels[t])
    model.partial_fit(U[100:400], labels[100:400])
    assert_array_equal([live.step(u) for u in U[400:]], model.predict(U[400:]))


def test_online_learning_copies_custom_readout():
    model = fit_regressor(readout=SGDRegressor(random_state=0))
    y_offline = model.predict(U[400:])
    assert model.live().steps(U[400:], Y[400:] + 1)[-1] > y_offline[-1] + 0.2
    assert_array_equal(model.predict(U[400:]), y_offline)


def test_online_learning_has_no_covariance_windup_on_constant_input():
    # With an unbounded covariance, this forgetting factor would overflow after 6,800 steps.
    live = fit_regressor(make_small_transformer(10)).live(forgetting=0.9)
    y_pred = live.steps(np.full((10_000, 1), 0.2), np.full(10_000, 3.0))
    assert y_pred[-1] == pytest.approx(3.0)
    assert_allclose(live.steps(U, 2 * U[:, 0])[-100:], 2 * U[-100:, 0], atol=0.15)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.nan, 1, "sample, channel 0 is NaN"),
        (np.inf, None, "sample, channel 0 is infinite"),
        (1e300, None, "sample contains a value beyond"),
        ([1, 2], 1, r"sample has shape \(2,\)"),
        ("a", 1, "sample contains text"),
        (1, np.inf, "y is infinite"),
        (1, [1, 2], "y has 2 outputs"),
    ],
)
def test_step_with_invalid_sample_leaves_state_unchanged(x, y, message):
    live = fit_regressor().live()
    live.step(U[400], Y[400])
    control = copy.deepcopy(live)
    with pytest.raises(ValueError, match=message):
        live.step(x, y)
    with pytest.raises(ValueError, match="channel 0 is NaN"):
        live.steps([[0.1], [np.nan]], [1.0, 1.0])
    assert_array_equal(live.steps(U[401:], Y[401:]), control.steps(U[401:], Y[401:]))


def test_step_rolls_back_on_divergence():
    live = make_small_transformer(activation="identity", spectral_radius=1.5).fit(U).live()
    with pytest.raises(ValueError, match="diverged"):
        for u in U:
            previous_state = live.state
            live.step(u)
    assert_array_equal(live.state, previous_state)


def test_step_matches_columns_by_name():
    X = pd.DataFrame({"a": U[:, 0], "b": Y})
    model = clone(fit_regressor()).fit(X, Y)
    swapped = X[["b", "a"]]
    live = model.live(history=swapped[:5])
    y_pred = [live.step(x) for x in (swapped.iloc[5], swapped[6:7], dict(swapped.iloc[7]))]
    assert_allclose([*y_pred, *live.steps(swapped[8:])], model.predict([X])[0][5:], atol=1e-10)
    with pytest.raises(ValueError, match=r"has the columns \['a', 'c'\], expected \['a', 'b'\]"):
        live.step({"a": 1.0, "c": 2.0})


@pytest.mark.parametrize("feedback", [True, "changes"])
def test_online_learning_matches_partial_fit_with_feedback(feedback):
    model = fit_regressor(output_feedback=feedback)
    live = model.live()
    live.steps(U[400:500], Y[400:500])
    model.partial_fit(U[400:500], Y[400:500])
    assert_allclose(live.steps(U[500:]), model.predict(U[500:]), atol=1e-7)


def test_online_learning_matches_partial_fit_with_clipped_multioutput():
    y = np.c_[Y, 100 * U[:, 0]]
    model = StreamRegressor(make_small_transformer(input_scaling=0.01), alpha=1e-12)
    live = model.fit(U[:400], y[:400]).live()
    for t in range(100, 200):
        live.step(U[t], y[t])
    model.partial_fit(U[100:200], y[100:200])
    X_outliers = np.where(np.arange(100)[:, None] // 10 == 2, 50, U[500:])
    with pytest.warns(UserWarning, match="channel 0 is 50"):
        assert_allclose([live.step(x) for x in X_outliers], model.predict(X_outliers), atol=0.05)


@pytest.mark.parametrize("params", [{}, {"smoothing": 3}, {"readout": LogisticRegression()}])
def test_step_matches_predict_proba(params):
    model = StreamClassifier(make_small_transformer(), **params)
    live = model.fit(U[:400], np.digitize(Y[:400], [0.3, 0.4])).live(probabilities=True)
    probabilities = [live.step(u) for u in U[400:450]] + list(live.steps(U[450:]))
    assert_allclose(probabilities, model.predict_proba(U[400:]), atol=1e-8)


def test_step_uses_reassigned_forgetting():
    live = fit_regressor().live()
    live.step(U[400], Y[400])
    live.forgetting = 0.9
    control = copy.deepcopy(live)
    for t in range(401, 450):
        assert live.step(U[t], Y[t]) == control.step(U[t], Y[t])


def test_steps_rolls_back_learning_on_divergence():
    unstable = make_small_transformer(activation="identity", spectral_radius=1.5)
    live = StreamRegressor(unstable, alpha=1.0, initial_state="zero").fit(U[:20], Y[:20]).live()
    live.step(U[20], Y[20])
    control = copy.deepcopy(live)
    with pytest.raises(ValueError, match="diverged"):
        live.steps(U, Y)
    assert_array_equal(live.steps(U[:3], Y[:3]), control.steps(U[:3], Y[:3]))


def test_serialization_between_steps(tmp_path):
    live = fit_regressor(output_feedback=True).live(forgetting=0.99)
    live.steps(U[400:500], Y[400:500])
    copies = make_round_trip_copies(live, tmp_path)
    expected = live.steps(U[500:], Y[500:])
    for restored in copies:
        assert_array_equal(restored.steps(U[500:], Y[500:]), expected)


def test_online_learning_widens_input_bounds():
    X = np.random.default_rng(0).normal(size=(2000, 1))
    X[500:] += 30
    y = 2 * X[:, 0]
    transformer = make_transformer(20, spectral_radius=0.9, leak_rate=1)
    model = StreamRegressor(transformer, include_input=True).fit(X[:500], y[:500])
    y_pred = model.live(forgetting=0.98).steps(X[500:], y[500:])
    assert_allclose(y_pred[-100:], y[-100:], atol=0.05)


@pytest.mark.filterwarnings("error")
def test_online_learning_accepts_float32_targets():
    model = fit_regressor()
    y = Y[400:].astype(np.float32)
    assert model.live().step(U[400], y[0]) == pytest.approx(model.predict(U[400:])[0])
    assert_allclose(model.live().steps(U[400:], y), model.live().steps(U[400:], Y[400:]), atol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 2, 10])
def test_online_learning_refits_scaling_after_short_fit(n_rows):
    series = 1000 + np.sin(np.arange(1210) / 40) + np.sin(np.arange(1210) / 17)
    X = series[:-10, None]
    y = (series[10:] - 1000) ** 2
    model = StreamRegressor(make_small_transformer(), alpha=1e-6, washout=0)
    live = model.fit(X[:n_rows], y[:n_rows]).live()
    live.steps(X[n_rows:1000], y[n_rows:1000])
    expected = model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert r2_score(y[1000:], live.steps(X[1000:])) == pytest.approx(expected, abs=0.02)


def test_online_learning_refits_classifier_after_short_fit():
    X = np.sin(np.arange(600) / 20)[:, None]
    labels = np.where(X[:, 0] > 0.07, "high", "low")
    live = StreamClassifier(make_small_transformer(), 0.01).fit(X[:3], labels[:3]).live()
    live.steps(X[3:400], np.where(np.arange(397) % 5, labels[3:400], None))
    assert np.mean(live.steps(X[400:]) == labels[400:]) > 0.95
