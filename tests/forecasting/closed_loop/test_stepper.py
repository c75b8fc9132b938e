import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.closed_loop import (
    LORENZ,
    PLAIN_ESN_PARAMS,
    SEASONAL_PARAMS,
    fit_lorenz_model,
    fit_model,
    forecast_history,
    make_future,
    make_panel,
)
from support.forecasts import PAIR, WAVE

from sklearn_esn import NVARTransformer
from sklearn_esn._forecasting.closed_loop import ClosedLoopStepper
from sklearn_esn._persistence.serialization import deserialize, serialize

LEVELS = np.array([0.1, 0.9])


def make_stepper(model, state):
    return ClosedLoopStepper.from_model(model, state, forgetting=1.0)


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize("exog", [(), (1,)])
@pytest.mark.parametrize("strategy", ["recursive", "direct"])
def test_step_matches_model_forecast(strategy, exog, power):
    params = SEASONAL_PARAMS | {"exog": exog, "strategy": strategy, "power": power}
    model, state = fit_model(PAIR[:380], **params)
    stepper = make_stepper(model, state)
    rows = PAIR.copy()
    rows[383, 0] = rows[386, 1] = np.nan
    rows[388:390, 0] = 0.01
    for t in range(380, 395):
        state = model.advance_state(state, make_panel(rows[t : t + 1]))
        covariates = PAIR[t + 1 : t + 5, exog]
        future = make_future(4, covariates)
        next_future = make_future(1, covariates[:1]) if exog else None
        one_step = stepper.step(rows[t].tolist(), None, next_future)
        expected = model.forecast(state, future)[0]
        assert_allclose(one_step, expected[0], atol=1e-9)
        assert_allclose(stepper.forecast(future), expected, atol=1e-9)
    expected = model.forecast_quantiles(state, future, LEVELS)[0]
    assert_allclose(stepper.forecast_quantiles(future, LEVELS), expected, atol=1e-9)


@pytest.mark.parametrize("last_values", [(np.nan, np.nan), LORENZ[1998:2000] + 0.5])
def test_forecast_quantiles_matches_model_after_long_stream_with_anomalies(last_values):
    model, state = fit_lorenz_model()
    stepper = make_stepper(model, state)
    rows = LORENZ[800:2000].copy()
    rows[500] = np.nan
    rows[-2:] = last_values
    for value in rows:
        stepper.step([value], None, None)
    state = model.advance_state(state, make_panel(rows))
    expected = model.forecast_quantiles(state, make_future(5), LEVELS)[0]
    assert_allclose(stepper.forecast_quantiles(make_future(5), LEVELS), expected, atol=1e-4)


@pytest.mark.parametrize("detrend", [False, True])
@pytest.mark.parametrize(
    ("strategy", "exog"), [("recursive", ()), ("direct", ()), ("recursive", (1,))]
)
def test_step_with_target_matches_partial_fit(strategy, exog, detrend):
    params = PLAIN_ESN_PARAMS | {"lags": 3, "detrend": detrend, "exog": exog, "strategy": strategy}
    model, state = fit_model(PAIR[:300], **params)
    start = 300 - model.n_lead_times
    stepper = make_stepper(model, model.compute_state(make_panel(PAIR[:start])))
    for t in range(start, 399):
        stepper.step(PAIR[t].tolist(), PAIR[t + 1, model.target_channels], None)
        if t == 350:
            stepper = deserialize(serialize(stepper))
    stepper.step(PAIR[399].tolist(), None, None)
    expected, _ = model.partial_fit(state, make_panel(PAIR[300:]))
    assert_allclose(stepper.weights[:, :-1], expected.coef, atol=1e-7)


def test_step_error_leaves_state_unchanged():
    stepper = make_stepper(*fit_model(WAVE, transformer=NVARTransformer(), **PLAIN_ESN_PARAMS))
    stepper.step([5.0], None, None)
    reference = copy.deepcopy(stepper)
    with pytest.raises(ValueError, match="forecast diverged"):
        stepper.step([1e100], np.array([5.0]), None)
    assert_array_equal(stepper.step([5.5], None, None), reference.step([5.5], None, None))
    expected = reference.forecast_quantiles(make_future(3), LEVELS)
    assert_array_equal(stepper.forecast_quantiles(make_future(3), LEVELS), expected)


def test_reset_starts_new_series():
    model, state = fit_model(WAVE, **SEASONAL_PARAMS)
    stepper = make_stepper(model, state)
    stepper.reset()
    with pytest.raises(ValueError, match="has been reset"):
        stepper.forecast(make_future(1))
    assert_allclose(stepper.step([4.0], None, None), forecast_history(model, [4.0], 1))


def test_reset_rejects_per_series_scaling():
    model, _ = fit_model(WAVE, 100 * WAVE, **SEASONAL_PARAMS)
    with pytest.raises(ValueError, match="own past values"):
        make_stepper(model, model.compute_state(make_panel(WAVE))).reset()
