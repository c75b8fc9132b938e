import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.closed_loop import (
    LORENZ,
    SEASONAL_PARAMS,
    fit_lorenz_model,
    fit_model,
    forecast_target,
    make_future,
    make_panel,
)
from support.forecasts import STEPS, WAVE

from sklearn_esn._forecasting.closed_loop import ClosedLoopStepper

LEVELS_90 = np.array([0.05, 0.95])


def compute_coverage(model, series, origins, n_steps, levels, histories=None):
    """Return the fraction of values inside their prediction interval, at each lead time."""
    histories = histories or [series[origin - 300 : origin] for origin in origins]
    state = model.compute_state(make_panel(*histories))
    future = make_future(n_steps, n_series=len(origins))
    bounds = model.forecast_quantiles(state, future, levels)[:, :, 0]
    y_true = series[np.array(origins)[:, None] + np.arange(n_steps)]
    return ((bounds[..., 0] <= y_true) & (y_true <= bounds[..., 1])).mean(axis=0)


def test_forecast_off_attractor_falls_back_to_median():
    model, state = fit_lorenz_model()
    diverging = dataclasses.replace(model, coef=0 * model.coef, intercept=np.array([10.0]))
    train = LORENZ[:800]
    assert forecast_target(diverging, state, 500) == pytest.approx(np.median(train))
    lower, upper = diverging.forecast_quantiles(state, make_future(30), LEVELS_90)[0, -1, 0]
    assert 0.9 <= np.mean((lower <= train) & (train <= upper)) <= 0.95


@pytest.mark.filterwarnings("ignore:The last row lies far outside")
@pytest.mark.parametrize("outlier", [0.0, 30.0, -100.0])
def test_forecast_dynamics_bounded_after_outlier(outlier):
    model, state = fit_lorenz_model()
    forecast = forecast_target(model, model.advance_state(state, make_panel([outlier])), 300)
    one_step = ClosedLoopStepper.from_model(model, state, 1).step([outlier], None, None)
    assert np.abs([*forecast, *one_step]).max() <= 2 * max(abs(outlier), np.abs(LORENZ).max())


def test_forecast_raises_on_divergence():
    params = SEASONAL_PARAMS | {"detrend": False, "alpha": 1e-9}
    model, state = fit_model(1.05 ** STEPS[:100], **params)
    assert forecast_target(model, state, 20) == pytest.approx(1.05 ** STEPS[100:120], rel=0.01)
    with pytest.raises(ValueError, match="forecast diverged: by step"):
        forecast_target(model, state, 100_000)


def test_forecast_nonnegative_until_series_is_negative():
    model, state = fit_model(130 - 0.4 * STEPS[:300] + WAVE[:300], **SEASONAL_PARAMS)
    assert forecast_target(model, state, 100).min() == 0
    negative = WAVE[300:396] - 20
    stepper = ClosedLoopStepper.from_model(model, state, 1)
    assert forecast_target(model, model.advance_state(state, make_panel(negative)), 3).max() < -10
    assert [stepper.step([value], None, None)[0] for value in negative][-1] < -10


@pytest.mark.filterwarnings("error")
def test_forecast_quantiles_dynamics_with_constant_channel():
    table = np.column_stack([np.sin(STEPS / 5), np.full(400, 0.1)])
    model, state = fit_model(table[:300], horizon=20)
    quantiles = model.forecast_quantiles(state, make_future(100), np.array([0.05, 0.5, 0.95]))[0]
    assert model.attractor_quantiles is not None
    assert np.abs(quantiles - table[300:, :, None]).max() < 1e-3


def test_interval_random_walk_coverage_and_growth():
    walk = np.random.default_rng(1).normal(size=5000).cumsum()
    model, state = fit_model(walk[:2000], horizon=5, lags=4)
    coverage = compute_coverage(model, walk, range(2000, 4990, 15), 5, np.array([0.1, 0.9]))
    assert coverage.mean() == pytest.approx(0.8, abs=0.06)
    bounds = model.forecast_quantiles(state, make_future(400), LEVELS_90)
    widths = np.diff(bounds)[0, [0, 24, 399], 0, 0]
    assert_allclose(widths / 2, 1.645 * np.array([1, 5, 20]), rtol=0.45)
    assert_allclose(model.error_correlation[0, [1, 3]], [0.5**0.5, 0.5], atol=0.1)


def test_interval_chaos_covers_and_converges_to_attractor():
    model, state = fit_lorenz_model()
    coverage = compute_coverage(model, LORENZ, range(800, 2400, 20), 600, LEVELS_90)
    assert coverage.reshape(12, -1).mean(axis=1).min() > 0.85
    levels = np.linspace(0.05, 0.95, 19)
    quantiles = model.forecast_quantiles(state, make_future(2000), levels)[0, :, 0]
    assert (np.diff(quantiles) >= 0).all()
    assert np.ptp(quantiles[0]) < 0.01 * np.ptp(LORENZ)
    lower, upper = np.median(quantiles[1000:, [0, -1]], axis=0)
    assert 0.9 <= np.mean((lower <= LORENZ[:800]) & (LORENZ[:800] <= upper)) <= 0.95


def test_interval_widens_for_short_or_noisy_history():
    model, _ = fit_lorenz_model()
    origins = np.arange(900, 2400, 30)
    noisy = LORENZ + np.random.default_rng(0).normal(0, 0.01, len(LORENZ))
    for histories in (
        [LORENZ[origin - 10 : origin] for origin in origins],
        [noisy[origin - 200 : origin] for origin in origins],
    ):
        assert compute_coverage(model, LORENZ, origins, 20, LEVELS_90, histories).mean() > 0.75
