import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDRegressor
from support.streams import U, Y, make_transformer, simulate_cart, simulate_oscillator

from sklearn_esn import StreamRegressor, StreamTransformer


@pytest.mark.parametrize("feedback", [False, True])
def test_tuned_model_is_accurate_from_initial_state(feedback):
    model = StreamRegressor(StreamTransformer(100), output_feedback=feedback, random_state=0)
    model.fit(U[:1000], Y[:1000])
    assert model.score([U[1000:]], [Y[1000:]]) > 0.7
    assert_allclose(model.live().reset().steps(U[1000:]), model.predict([U[1000:]])[0], atol=1e-6)
    X = np.split(U, 12)
    y = np.split(Y, 12)
    assert model.fit(X[:9], y[:9]).score(X[9:], y[9:]) > 0.5


@pytest.mark.parametrize(
    ("simulate_plant", "feedback"), [(simulate_oscillator, True), (simulate_cart, "changes")]
)
def test_tuning_selects_feedback_and_reports_reproducible_params(simulate_plant, feedback):
    u, y = simulate_plant()
    u_test, y_test = simulate_plant(seed=1)
    model = StreamRegressor(StreamTransformer(50), random_state=0).fit(u, y)
    assert model.output_feedback_ == feedback
    assert model.score([u_test], [y_test]) > 0.99
    assert model.validation_score_ > 0.99
    names = ("alpha", "washout", "include_input", "output_feedback")
    explicit = clone(model).set_params(**{name: getattr(model, f"{name}_") for name in names})
    explicit.transformer.set_params(**model.best_params_)
    assert_array_equal(explicit.fit(u, y).predict([u_test])[0], model.predict([u_test])[0])


def test_auto_feedback_is_off_with_small_gain_or_fixed_reservoir():
    y_noisy = Y + np.random.default_rng(0).normal(0, 0.05, 1200)
    model = StreamRegressor(StreamTransformer(50), random_state=0).fit(U, y_noisy)
    assert (model.output_feedback_, model.include_input_) == (False, False)
    assert StreamRegressor(make_transformer()).fit(*simulate_oscillator()).output_feedback_ is False


def test_tuning_includes_input_with_fewer_units_than_channels():
    X = np.random.default_rng(0).normal(size=(400, 12))
    model = StreamRegressor(StreamTransformer(5), random_state=0).fit(X, X.sum(axis=1))
    assert model.include_input_
    assert model.score(X, X.sum(axis=1)) > 0.999


def test_tuning_changes_feedback_does_not_memorize_periodic_trajectory():
    u = np.tile(np.repeat([1.0, 0.4, -1.0, -0.4], 150), 5)[:, None]
    u_test = u + np.resize(np.repeat([0, 1, -1, 0], [40, 5, 5, 23]), 3000)[:, None]
    y, y_test = (np.cumsum(lfilter([0.02], [1, -0.98], x[:, 0])) for x in (u, u_test))
    gain_drift = 1 + 0.02 * np.sin(np.arange(3000) / 300)
    model = StreamRegressor(StreamTransformer(60), output_feedback="changes", random_state=0)
    assert model.fit(u, y * gain_drift).score([u_test], [y_test]) > 0.95


def test_tuning_with_unstandardized_input_and_large_targets():
    u, y = simulate_oscillator(600)
    model = StreamRegressor(StreamTransformer(20, standardize_input=False), random_state=0)
    assert model.fit(u, 200 * y).validation_score_ > 0.3


def test_tuning_skips_diverging_params():
    model = StreamRegressor(StreamTransformer(30, activation="identity"), random_state=0)
    assert model.fit(U, np.roll(U[:, 0], 20)).validation_score_ > 0.9


def test_tuning_adds_no_feedback_channel_with_per_channel_scaling():
    transformer = StreamTransformer(20, input_scaling=[0.1], leak_rate=1, bias_scaling=0.5)
    model = StreamRegressor(transformer).fit(*simulate_oscillator(500))
    assert model.transformer_.n_features_in_ == 1


def test_tuning_improves_on_defaults_and_preserves_explicit_params():
    model = StreamRegressor(StreamTransformer(100, leak_rate=1.0), random_state=0)
    model.fit(U[:1000], Y[:1000])
    assert set(model.best_params_) == {"input_scaling", "bias_scaling", "spectral_radius"}
    assert model.transformer_.input_scaling == model.best_params_["input_scaling"]
    untuned = StreamRegressor(FrozenEstimator(StreamTransformer(100, random_state=0).fit(U)))
    untuned.fit(U[:1000], Y[:1000])
    assert 1 - model.score(U[1000:], Y[1000:]) < (1 - untuned.score(U[1000:], Y[1000:])) / 2
    assert_array_equal(clone(model).fit(U[:1000], Y[:1000]).coef_, model.coef_)


def test_tuning_with_sgd_readout():
    model = StreamRegressor(StreamTransformer(60), readout=SGDRegressor(tol=1e-6), random_state=0)
    assert model.fit(U[:900], Y[:900]).score(U[900:], Y[900:]) > 0.4


@pytest.mark.parametrize("seed", range(3))
def test_tuning_extrapolates_exact_integrator(seed):
    flow = np.random.default_rng(seed).uniform(-1, 1, (1200, 1))
    flow[600:] += 0.2
    level = 500 + np.cumsum(flow)
    model = StreamRegressor(StreamTransformer(40), random_state=0).fit(flow[:600], level[:600])
    assert_allclose(model.predict(flow[600:]), level[600:], atol=0.1)


@pytest.mark.parametrize(("decay", "feedback"), [(1.0, "changes"), (0.98, False)])
def test_tuning_distinguishes_noisy_integrator_from_slow_lag(decay, feedback):
    rng = np.random.default_rng(0)
    inflow = np.diff(lfilter([0.3], [1, -0.95], rng.normal(size=600)), prepend=0)
    level = lfilter([1], [1, -decay], inflow) + rng.normal(0, 0.1, 600)
    model = StreamRegressor(StreamTransformer(30), random_state=0).fit(inflow[:, None], level)
    assert model.output_feedback_ == feedback
