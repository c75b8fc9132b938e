import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from support.closed_loop import (
    PLAIN_ESN_PARAMS,
    SEASONAL_PARAMS,
    fit_model,
    forecast_target,
    make_panel,
)
from support.forecasts import PAIR, WAVE, make_fixed_transformer

from sklearn_esn._forecasting.closed_loop import ClosedLoopStepper
from sklearn_esn._forecasting.closed_loop.network import gather_next_rows


@pytest.mark.parametrize(("strategy", "n_lead_times"), [("recursive", 1), ("direct", 3)])
def test_forecast_matches_reference_esn(strategy, n_lead_times):
    transformer = make_fixed_transformer(standardize_input=False)
    model, state = fit_model(WAVE, transformer=transformer, strategy=strategy, **PLAIN_ESN_PARAMS)
    fitted = model.transformer

    def update_state(hidden, value):
        preactivation = fitted.recurrent_weights_ @ hidden + fitted.input_weights_[:, 0] * value
        return 0.1 * hidden + 0.9 * np.tanh(preactivation + fitted.bias_)

    states = fitted.transform(WAVE[:, None])
    targets = np.lib.stride_tricks.sliding_window_view(WAVE, n_lead_times)[11:]
    ridge = Ridge(0.1).fit(states[10:-n_lead_times], targets)
    hidden = states[-1]
    expected = []
    while len(expected) < 8:
        for value in ridge.predict([hidden]).ravel():
            expected.append(value)
            hidden = update_state(hidden, value)
    assert_allclose(forecast_target(model, state, 8), expected[:8], atol=1e-8)


def test_compute_reservoir_input_reproduces_states():
    model, state = fit_model(PAIR, exog=(1,), **SEASONAL_PARAMS)
    states = model.transformer.transform(model.compute_reservoir_input(make_panel(PAIR))[0])
    assert_allclose(ClosedLoopStepper.from_model(model, state, 1.0).state, states[-2], atol=1e-10)


def test_gather_next_rows_stops_at_series_end():
    values = np.arange(5.0)[:, None]
    actual = gather_next_rows(values, np.array([3, 5]), np.array([1, 2, 3]), 2, [0])
    assert_array_equal(actual[:, :, 0], [[2, np.nan], [np.nan, np.nan], [4, np.nan]])
