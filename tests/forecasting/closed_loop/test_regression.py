import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from support.closed_loop import (
    LORENZ,
    PLAIN_ESN_PARAMS,
    SEASONAL_PARAMS,
    fit_model,
    forecast_history,
    forecast_target,
    make_panel,
)
from support.forecasts import PAIR, STEPS, WAVE, make_fixed_transformer

from sklearn_esn._forecasting.closed_loop.regression import compute_sample_mask


def test_fit_readout_direct_strategy_matches_causal_ridge():
    transformer = make_fixed_transformer(standardize_input=False)
    params = PLAIN_ESN_PARAMS | {"strategy": "direct"}
    model, _ = fit_model(PAIR, exog=(1,), transformer=transformer, **params)
    states = model.transformer.transform(model.compute_reservoir_input(make_panel(PAIR))[0])
    rows = np.arange(10, 397)
    for lead_time, coef in enumerate(model.coef):
        X = np.column_stack([states[rows], *(PAIR[rows + 2 + k, 1] for k in range(lead_time))])
        ridge = Ridge(0.1).fit(X, PAIR[rows + 1 + lead_time, 0])
        assert_allclose(coef, np.pad(ridge.coef_, (0, 2 - lead_time)), atol=1e-8)
        assert model.intercept[lead_time] == pytest.approx(ridge.intercept_)


@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_forecast_detrended_is_shift_equivariant(strategy):
    model, state = fit_model(WAVE, strategy=strategy, **SEASONAL_PARAMS)
    shifted = forecast_history(model, WAVE + 1000, 9)
    assert_allclose(shifted - 1000, forecast_target(model, state, 9), atol=1e-8)


def test_compute_sample_mask_excludes_rows_around_missing_value():
    network = fit_model(WAVE, horizon=2, strategy="direct", **SEASONAL_PARAMS)[0].network
    series = [np.where(STEPS[:20] == 10, np.nan, 1.0)[:, None]]
    mask = compute_sample_mask(network, series, starts=[2], n_recovery=0)
    assert np.flatnonzero(~mask).tolist() == [0, 1, 8, 9, 18, 19]
    mask = compute_sample_mask(network, series, starts=[0], n_recovery=3)
    assert np.flatnonzero(~mask).tolist() == [8, 9, 10, 11, 12, 18, 19]


def test_fit_dynamics_with_missing_value_is_accurate():
    series = np.where(np.arange(800) == 300, np.nan, LORENZ[:800])
    transformer = make_fixed_transformer(100, spectral_radius=0.3)
    forecast = forecast_target(*fit_model(series, horizon=20, transformer=transformer), 20)
    assert_allclose(forecast[:8], LORENZ[800:808], atol=0.005)
