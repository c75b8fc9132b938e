import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.closed_loop import (
    LORENZ,
    PLAIN_ESN_PARAMS,
    fit_lorenz_model,
    fit_model,
    forecast_target,
    make_future,
)
from support.forecasts import NOISE, STEPS, WAVE, make_fixed_transformer

from sklearn_esn import NVARTransformer
from sklearn_esn.datasets import make_lorenz


@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_validation_score_detects_overfitting(strategy):
    transformer = make_fixed_transformer(300, input_scaling=3)
    params = PLAIN_ESN_PARAMS | {"alpha": 1e-6, "strategy": strategy}
    model, _ = fit_model(NOISE[:150, 0], transformer=transformer, **params)
    assert model.validation_score < -0.8  # the mean absolute value of the noise


def test_validation_score_in_original_units():
    model, _ = fit_model(1000 * WAVE)
    assert model.validation_score == pytest.approx(-100 * np.sqrt(2 / np.pi), rel=0.25)


def test_subsample_series_retains_training_samples():
    series = np.tile(WAVE[:396], 25)
    assert fit_model(series, washout=4000)[0].validation_score > -0.12
    assert fit_model(WAVE[:5], series)[0].validation_score > -0.12
    assert fit_model(np.append(np.full(3500, np.nan), series[:6000]))[0].validation_score > -0.12


def test_auto_params_forecast_chaos():
    assert_allclose(forecast_target(*fit_lorenz_model(), 50), LORENZ[800:850], atol=0.5)


def test_auto_params_nvar_forecasts_multivariate_lorenz():
    lorenz = make_lorenz(2100, random_state=0)
    model, state = fit_model(lorenz[:2000], horizon=50, transformer=NVARTransformer(degree=3))
    assert_allclose(model.forecast(state, make_future(100))[0], lorenz[2000:], atol=0.1)


@pytest.mark.parametrize(
    "signal",
    [
        0.2 * STEPS + 3 * np.sin(STEPS * np.pi / 6),
        -0.2 * STEPS + 3 * np.sin(STEPS * np.pi / 6),
        np.exp(0.01 * STEPS) * (3 + np.sin(STEPS * np.pi / 6)),
    ],
)
def test_auto_params_extrapolate_trend(signal):
    model, state = fit_model(signal[:200] * (1 + 0.002 * NOISE[:200, 0]), horizon=12)
    assert_allclose(forecast_target(model, state, 36), signal[200:236], rtol=0.03)


@pytest.mark.parametrize("strategy", ["recursive", "direct"])
@pytest.mark.parametrize("length", [45, 400])
@pytest.mark.parametrize(
    "signal", [lambda t: 2.0 * t, lambda t: t % 7, lambda t: t % 4 + t / 2, lambda t: 0 * t - 3.0]
)
def test_auto_params_extrapolate_exact_pattern(signal, length, strategy):
    model, state = fit_model(signal(STEPS[:length]), horizon=5, strategy=strategy)
    expected = signal(length + STEPS[:30])
    assert_allclose(forecast_target(model, state, 30), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("length", [45, 400])
def test_auto_params_extrapolate_line_far_beyond_horizon(length):
    actual = forecast_target(*fit_model(2.0 * STEPS[:length], horizon=5), 1000)
    assert_allclose(actual, 2.0 * np.arange(length, length + 1000), rtol=1e-4)


@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_auto_params_align_covariate_effect(strategy):
    spikes = (NOISE[:, 1] > 1.3) * 1.0
    table = np.column_stack([spikes, WAVE + 8 * spikes])
    model, state = fit_model(table, horizon=6, exog=(0,), strategy=strategy)
    future = np.array([0, 0, 1, 0, 0, 0, 0, 1.0])
    actual = forecast_target(model, state, 8, future)
    assert_allclose(actual, 5 + np.sin(np.arange(400, 408) * np.pi / 6) + 8 * future, atol=0.4)
    assert_allclose(forecast_target(model, state, 3, future[:3]), actual[:3])
