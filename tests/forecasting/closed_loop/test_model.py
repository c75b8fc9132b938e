import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.closed_loop import (
    LORENZ,
    PLAIN_ESN_PARAMS,
    SEASONAL_PARAMS,
    fit_lorenz_model,
    fit_model,
    forecast_history,
    forecast_target,
    make_future,
    make_panel,
)
from support.forecasts import PAIR, STEPS, WAVE, make_fixed_transformer

from sklearn_esn._forecasting.closed_loop import ClosedLoopStepper


@pytest.mark.parametrize("exog", [(), (1,)])
@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_forecast_rolling_matches_forecast_from_history(strategy, exog):
    params = SEASONAL_PARAMS | {"exog": exog, "strategy": strategy}
    model, state = fit_model(PAIR[:300], PAIR[:200], **params)
    origins = np.array([0, 7, 19, 20, 21, 34])
    stops = np.array([300, 307, 319, 200, 201, 214])
    future = make_future(5, PAIR[stops[:, None] + np.arange(5)][:, :, exog], len(stops))
    panel = make_panel(PAIR[300:320], PAIR[200:215])
    actual = model.forecast_rolling(state, panel, origins, future)
    origin_state = model.compute_state(make_panel(*(PAIR[:stop] for stop in stops)))
    assert_allclose(actual, model.forecast(origin_state, future), atol=1e-10)


@pytest.mark.parametrize("exog", [(), (1,)])
@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_partial_fit_matches_fit(strategy, exog):
    def fit_unscaled(*series):
        transformer = make_fixed_transformer(standardize_input=False)
        params = PLAIN_ESN_PARAMS | {"lags": 2, "exog": exog, "strategy": strategy}
        return fit_model(*series, transformer=transformer, **params)

    expected, _ = fit_unscaled(PAIR, PAIR[::-1])
    model, state = fit_unscaled(PAIR[:100])
    for batch in np.split(PAIR[100:], [1, 3]):
        model, state = model.partial_fit(state, make_panel(batch))
    model, _ = model.partial_fit(None, make_panel(PAIR[::-1]))
    assert_allclose(model.coef, expected.coef, atol=1e-8)


def test_advance_state_imputes_dynamics_and_widens_interval():
    model, state = fit_lorenz_model()
    missing = np.full(10, np.nan)
    later_state = model.advance_state(state, make_panel(missing))
    expected = forecast_target(model, state, 15)[10:]
    assert_allclose(forecast_target(model, later_state, 5), expected, atol=1e-4)
    levels = np.array([0.05, 0.95])
    widths = np.diff(model.forecast_quantiles(state, make_future(15), levels)).ravel()
    later_widths = np.diff(model.forecast_quantiles(later_state, make_future(15), levels)).ravel()
    assert later_widths[:5] == pytest.approx(widths[10:], rel=0.01)
    history = LORENZ[:940].copy()
    history[[900, 901, 902, 905, 906]] = np.nan
    assert_allclose(forecast_history(model, history, 5), LORENZ[940:945], atol=0.05)


@pytest.mark.parametrize("exog", [(), (1,)])
@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_advance_state_independent_of_batching(strategy, exog):
    rows = np.where(np.isin(STEPS, [99, 100, 101, 300, 399])[:, None], np.nan, PAIR)
    model, expected = fit_model(rows, rows[:200], exog=exog, strategy=strategy, **SEASONAL_PARAMS)
    state = model.compute_state(make_panel(rows[:100], rows[:50]))
    state = model.advance_state(state, make_panel(rows[100:101], rows[50:199]))
    state = model.advance_state(state, make_panel(rows[101:], rows[199:200]))
    for key, array in expected.items():
        assert_allclose(state[key], array, atol=1e-12)
    assert expected["n_missing_steps"].tolist() == [1, 0]


@pytest.mark.parametrize(
    "key",
    [
        "scaler",
        "value_range",
        "n_steps",
        "n_missing_steps",
        "residual",
        "recent_rows",
        "network_state",
    ],
)
def test_check_series_state_rejects_invalid_array(key):
    model, state = fit_model(PAIR, **SEASONAL_PARAMS)
    model.check_series_state(state)
    for invalid in state[key][..., :-1], np.full(state[key].shape, np.inf):
        with pytest.raises(ValueError, match="Invalid model state"):
            model.check_series_state(state | {key: invalid})


def test_forecast_heterogeneous_scales_with_auto_params():
    model, state = fit_model(1e-3 * WAVE[:100], WAVE[:131], 1e6 * WAVE[:8], horizon=6)
    actual = model.forecast(state, make_future(6, n_series=3))[:, :, 0]
    assert_allclose(actual[:2] * [[1e3], [1]], [WAVE[100:106], WAVE[131:137]], atol=0.4)
    assert_allclose(forecast_history(model, 50 * WAVE[:90], 6), 50 * WAVE[90:96], atol=20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scale", "offset"), [(100, 0), (1, 100), (0.01, -5)])
def test_compute_state_rescales_dynamics_in_other_units(scale, offset):
    model, _ = fit_lorenz_model()
    series = scale * LORENZ[:810] + offset
    actual = forecast_history(model, series[:800], 10)
    assert actual == pytest.approx(series[800:], abs=0.05 * scale)


def test_forecast_warns_off_attractor():
    model, state = fit_lorenz_model()
    shifted = LORENZ[800:900] + 100
    with pytest.warns(match="far outside the range of the fitted dynamics"):
        forecast_target(model, model.advance_state(state, make_panel(shifted)), 3)
    stepper = ClosedLoopStepper.from_model(model, state, 1)
    with pytest.warns(match="far outside the range of the fitted dynamics"):
        for value in shifted:
            stepper.step([value], None, None)
