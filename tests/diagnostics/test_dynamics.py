import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.diagnostics import NOISE, fit_on_sequences, fit_on_stream

from sklearn_esn import ES2N, NVARTransformer, diagnostics


@pytest.mark.parametrize("radius", [0.5, 0.99, 1.5])
@pytest.mark.parametrize("topology", ["random", "ring"])
def test_lyapunov_exponent_of_linear_reservoir_is_log_radius(radius, topology):
    model = fit_on_stream(activation="identity", spectral_radius=radius, topology=topology)
    assert diagnostics.lyapunov_exponent(model, NOISE) == pytest.approx(np.log(radius), abs=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"spectral_radius": 3},
        {"n_layers": 2, "leak_rate": 0.5},
        {"activation": "relu", "update": ES2N(0.5)},
        {"activation": "logistic"},
    ],
    ids=str,
)
def test_lyapunov_exponent_matches_finite_differences(params):
    model = fit_on_stream(50, **params)
    X = NOISE[:1000]
    states = model.transform(X)
    perturbation = np.full(states.shape[1], 1e-8)
    log_growth = []
    for t in range(1, len(X)):
        perturbation *= 1e-7 / np.linalg.norm(perturbation)
        perturbed = model.transform(X[t : t + 1], initial_state=states[t - 1] + perturbation)[0]
        perturbation = perturbed - states[t]
        log_growth.append(np.log(np.linalg.norm(perturbation) / 1e-7))
    expected = np.mean(log_growth)
    tolerance = 0.04 if expected > 0 else 0.008  # in chaos, rounding changes the trajectory
    assert diagnostics.lyapunov_exponent(model, X) == pytest.approx(expected, abs=tolerance)


def test_fading_curve_of_linear_ring_decays_at_radius():
    model = fit_on_stream(topology="ring", activation="identity")
    curve = diagnostics.fading_curve(model, NOISE, n_steps=50)
    assert_allclose(curve.T, np.tile(0.9 ** np.arange(51), (7, 1)), rtol=1e-9)
    assert diagnostics.echo_state_index(model, NOISE) == np.ceil(np.log(1e-3) / np.log(0.9))


def test_echo_state_index_of_delay_line_is_its_length():
    nvar = NVARTransformer(4, spacing=2).fit(NOISE)
    assert diagnostics.echo_state_index(nvar, NOISE) == 7
    assert diagnostics.lyapunov_exponent(nvar, NOISE) == -np.inf


def test_memory_capacity_of_es2n_is_near_unit_count():
    params = {"input_scaling": 0.1, "bias_scaling": 0, "standardize_input": False}
    assert 95 <= diagnostics.memory_capacity(fit_on_stream(update=ES2N(0.05), **params)) <= 100
    assert 20 <= diagnostics.memory_capacity(fit_on_stream(**params)) <= 36


def test_memory_curve_of_single_linear_unit():
    model = fit_on_stream(recurrent_weights=[[0.8]], activation="identity")
    curve = diagnostics.memory_curve(model, max_lag=8, n_steps=120_000)
    assert_allclose(curve, (1 - 0.8**2) * 0.8 ** (2 * np.arange(1, 9)), atol=0.015)


def test_memory_curve_counts_lags_from_window_end():
    model = fit_on_sequences(window=5, spectral_radius=0)
    assert_allclose(diagnostics.memory_curve(model, max_lag=6), [1, 1, 1, 1, 0, 0], atol=0.02)
