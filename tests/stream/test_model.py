import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support.streams import U, Y, make_transformer, simulate_cart

from sklearn_esn import NVARTransformer, StreamRegressor, StreamTransformer


def make_sensitive_regressor(**params):
    """Return a regressor whose readout strongly amplifies a weak input."""
    transformer = make_transformer(100, input_scaling=0.01, leak_rate=1, spectral_radius=0.9)
    return StreamRegressor(transformer, alpha=1e-12, **params)


@pytest.mark.parametrize("transformer", [make_transformer(), NVARTransformer()])
def test_predict_ignores_channel_constant_in_training(transformer):
    X = np.c_[U, np.full(1200, 0.1)]
    model = StreamRegressor(transformer).fit(X, Y)
    assert_array_equal(model.predict(np.c_[U, Y]), model.predict(X))


def test_transform_does_not_clip_after_single_row_fit():
    assert np.ptp(make_transformer().fit(U[:1]).transform(U)[100:], axis=0).min() > 0


def test_fit_widens_input_bounds_on_copy_of_frozen_transformer():
    frozen = make_transformer().fit(U[:2])
    bounds = frozen.input_bounds_.copy()
    assert StreamRegressor(FrozenEstimator(frozen)).fit(U, U[:, 0]).score(U, U[:, 0]) > 0.95
    assert_array_equal(frozen.input_bounds_, bounds)


@pytest.mark.parametrize("feedback", [False, True])
@pytest.mark.parametrize("rows", [slice(50, 51), slice(50, 90)])
def test_predict_is_bounded_and_recovers_after_outliers(feedback, rows):
    model = make_sensitive_regressor(output_feedback=feedback).fit(U[:900], Y[:900])
    X = U[900:].copy()
    X[rows] = 1e6
    with pytest.warns(UserWarning, match="In row 50 of X"):
        y_pred = model.predict(X)
    margin = np.ptp(Y[:900])
    assert Y.min() - margin <= y_pred.min() <= y_pred.max() <= Y.max() + margin
    if not feedback:
        assert_allclose(y_pred[-50:], model.predict(U[900:])[-50:], atol=0.01)


def test_predict_has_small_initial_transient():
    model = make_sensitive_regressor().fit(U[:900], Y[:900])
    assert np.abs(model.predict([U[900:]])[0] - Y[900:])[:30].max() < 0.3


def test_predict_ignores_unscaled_history_in_pipeline():
    X = 1000 * U + 5000
    pipeline = make_pipeline(StandardScaler(), make_sensitive_regressor()).fit(X[:900], Y[:900])
    with pytest.warns(UserWarning, match=r"history=pipeline\[:-1\].transform\(past\)"):
        y_cold = pipeline.predict(X[1000:], history=X[:1000])
    assert_array_equal(y_cold, pipeline[-1].predict([pipeline[0].transform(X[1000:])])[0])
    y_warm = pipeline.predict(X[1000:], history=pipeline[:-1].transform(X[:1000]))
    assert_allclose(y_warm, pipeline.predict(X[900:])[100:], atol=1e-5)


def test_unbounded_closed_loop_raises_on_divergence():
    transformer = make_transformer(standardize_input=False, bias_scaling=0)
    model = StreamRegressor(transformer, 0.01, output_feedback=True, include_input=True).fit(U, Y)
    model.coef_[-1] = 3
    with pytest.raises(ValueError, match="closed loop diverged"):
        model.predict(U)
    live = model.live()
    with pytest.raises(ValueError, match="diverged in this step"):
        for u in U:
            previous_state = live.state
            live.step(u)
    assert_array_equal(live.state, previous_state)


def test_output_feedback_matches_reference_loop():
    model = StreamRegressor(
        make_transformer(standardize_input=False),
        alpha=0.01,
        washout=0,
        output_feedback=True,
        initial_state="zero",
    ).fit(U[:900], Y[:900])
    W = model.transformer_.recurrent_weights_
    W_in = model.transformer_.input_weights_
    state = np.zeros(40)
    output = 0.0
    states = []
    outputs = []
    for t, u in enumerate(U[:, 0]):
        preactivation = W @ state + W_in @ [u, output] + model.transformer_.bias_
        state = 0.1 * state + 0.9 * np.tanh(preactivation)
        output = Y[t] if t < 900 else state @ model.coef_ + model.intercept_
        states.append(state)
        outputs.append(output)
    assert_allclose(model.coef_, Ridge(0.01).fit(states[:900], Y[:900]).coef_, atol=1e-8)
    assert_allclose(model.predict(U[900:]), outputs[900:], atol=1e-9)


def test_output_feedback_learns_flip_flop_beyond_reservoir_memory():
    pulses = np.random.default_rng(0).choice([-1.0, 0.0, 1.0], 3000, p=[0.01, 0.98, 0.01])
    pulses[0] = 1
    y = pd.Series(pulses).replace(0, np.nan).ffill().to_numpy()
    model = StreamRegressor(StreamTransformer(50), output_feedback=True, random_state=0)
    model.fit(pulses[:2000, None], y[:2000])
    assert model.score(pulses[2000:, None], y[2000:]) > 0.99


def test_changes_feedback_matches_integrated_ridge_on_differences():
    u, y = simulate_cart()
    model = StreamRegressor(
        make_transformer(), 0.01, washout=0, output_feedback="changes", initial_state="zero"
    )
    states = model.fit(u[:900], y[:900]).transformer_.transform(u)
    changes = Ridge(0.01).fit(states[1:900], np.diff(y[:900])).predict(states)
    assert_allclose(model.predict(u[900:]), y[899] + np.cumsum(changes[900:]), atol=1e-8)
    assert_allclose(model.predict([u])[0], y[0] + np.cumsum(changes), atol=1e-8)


def test_changes_feedback_integrates_over_trailing_missing_targets():
    u, y = simulate_cart()
    model = StreamRegressor(make_transformer(), 1e-6, output_feedback="changes")
    model.fit(u[:900], np.where(np.arange(900) < 800, y[:900], np.nan))
    free_run = model.predict([u])[0]
    assert_allclose(model.predict(u[900:]), y[799] + free_run[900:] - free_run[799], atol=1e-6)


@pytest.mark.parametrize(
    ("params", "is_zero"),
    [
        ({}, False),
        ({"bias": 0.5, "bias_scaling": "auto"}, False),
        ({"standardize_input": False}, False),
        ({"standardize_input": False, "bias": 0.5, "bias_scaling": "auto"}, True),
        ({"standardize_input": False, "bias_scaling": 0}, True),
    ],
)
def test_auto_initial_state_is_zero_only_for_raw_network(params, is_zero):
    model = StreamRegressor(make_transformer(**params), alpha=0.01).fit(U, Y)
    assert (not model.live().reset().state.any()) == is_zero


def test_auto_washout_is_zero_for_multiple_series_without_feedback():
    X = np.split(U, 4)
    y = np.split(Y, 4)
    assert StreamRegressor(make_transformer(), 0.01).fit(X, y).washout_ == 0
    assert StreamRegressor(make_transformer(), 0.01).fit(X[:1], y[:1]).washout_ == 30
    assert StreamRegressor(make_transformer(), 0.01, output_feedback=True).fit(X, y).washout_ == 30
