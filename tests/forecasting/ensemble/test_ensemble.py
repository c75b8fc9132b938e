"""The ensemble: its parts against plain NumPy and pandas, and its forecasts against known means."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from support.direct import compute_mae, fit_forecaster

from sklearn_esn import StreamForecaster
from sklearn_esn._forecasting.direct.intervals import ErrorDistribution
from sklearn_esn._forecasting.ensemble.combination import Backtests, fit_combination
from sklearn_esn._forecasting.ensemble.history import _mask_leading_zeros
from sklearn_esn._forecasting.ensemble.leaky_states import MEDIAN, compute_leaky_states

WEEKDAY_FACTORS = np.array([0.7, 0.7, 0.7, 0.7, 1.0, 2.2, 1.0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_weights(model):
    return {name: weights[0] for name, weights in model._fitted.model.candidate_weights.items()}


def test_compute_leaky_states_matches_pandas(rng):
    y = np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80))
    origins = np.array([70, 60])  # unsorted, and before the end, which must not be read
    steps = np.tile([1, 3, 9], (2, 1))
    states = compute_leaky_states(y[None], np.zeros(2, int), origins, steps, (7,), 8)
    for index, origin in enumerate(origins):
        history = pd.Series(y[:origin])
        assert_allclose(states.center[index], history.dropna().ewm(alpha=1 / 8).mean().iloc[-1])
        for step, by_phase in zip(steps[index], states.by_phase[index, :, 0], strict=True):
            phase = history[(origin + step - 1) % 7 :: 7]
            assert_allclose(by_phase[1], phase.dropna().ewm(alpha=1 / 3).mean().iloc[-1])
            assert_allclose(by_phase[MEDIAN], phase.iloc[-7:].median())


@pytest.mark.parametrize(
    ("values", "n_masked"),
    [([0] * 50 + [9] * 10, 50), ([0] * 200 + [1], 0), (([0] * 12 + [5] * 12) * 9, 0)],
    ids=["launch", "rare event", "night"],
)
def test_mask_leading_zeros_only_before_launch(values, n_masked):
    values = np.array(values, float)[:, None]
    _mask_leading_zeros(values, np.array([len(values)]), 1)
    assert_array_equal(np.flatnonzero(np.isnan(values)), np.arange(n_masked))


def test_fit_combination_approaches_inverse_variance_weights(rng):
    errors = (rng.normal(size=(4000, 1, 2)) * [2, 1]).astype(np.float32)
    ones = np.ones((4000, 1, 3), np.float32)
    backtests = Backtests(errors, ones, ones[:, :, 0], np.zeros(4000, int), np.zeros(4000, bool))
    steps = np.array([1])
    prior = ErrorDistribution.from_errors(
        ones[:0, 0], ones[:0, 0] > 0, backtests.is_mean[:0], steps
    )
    names = "smoothing", "naive"
    weights = fit_combination(backtests, names, 1, steps, prior).compute_weights(steps)
    assert_allclose(weights[0, 0], [0.2, 0.8], atol=0.06)
    empty = replace(backtests, weights=0 * backtests.weights)
    assert fit_combination(empty, names, 1, steps, prior).compute_weights(steps)[0, 0, 0] == 1


def test_forecast_learns_holiday_by_hour(rng):
    hours = pd.date_range("2024-01-01", periods=24 * 101, freq="h")
    is_holiday = np.r_[rng.random(100) < 0.12, True].repeat(24)
    mean = 1000 + 250 * (~is_holiday & (hours.hour >= 8) & (hours.hour < 18))
    table = pd.DataFrame({"load": rng.normal(mean, 10), "holiday": is_holiday * 1.0}, hours)
    model = fit_forecaster(table[:-24], 24, exog_columns=["holiday"])
    assert compute_mae(model.forecast(24, future=table[["holiday"]][-24:])["load"], 1000) < 25
    assert get_weights(model)["reservoir"] > 0.8


def test_forecast_of_new_series_uses_similar_series(rng):
    days = pd.date_range("2024-03-04", periods=112)
    table = pd.MultiIndex.from_product([range(40), days], names=["item", "day"]).to_frame(False)
    table["category"] = np.where(table["item"] % 2, "slow", "fast")
    rates = np.where(table["item"] % 2, 20, 200) * WEEKDAY_FACTORS[table["day"].dt.day_of_week]
    table["sales"] = rng.poisson(rates) * 1.0
    table.loc[table["item"] < 2, "sales"] = np.nan
    model = fit_forecaster(table, 7, id_column="item", static_columns=["category"])
    forecast = model.forecast(7)["sales"].to_numpy().reshape(40, 7)[:2]
    assert_allclose(forecast.mean(axis=1), [200, 20], rtol=0.3)
    assert (forecast[:, 5] > 2 * forecast[:, 1]).all()


def test_forecast_is_zero_when_closed(rng):
    is_open = np.r_[rng.random(138) > 0.08, False, True]
    X = np.c_[is_open * rng.normal(1000, 50, 140), is_open]
    model = fit_forecaster(X[:-2], 2, exog_columns=[1])
    assert_allclose(model.forecast(2, future=X[-2:, 1:]).ravel(), [0, 1000], rtol=0.05)


def test_forecast_uses_past_covariate_with_long_delay(rng):
    x = rng.normal(size=840)
    X = np.c_[rng.normal(50 + 5 * x[:-40]), x[40:]]
    assert -fit_forecaster(X[:700], 6, past_columns=[1]).score(X[700:]) < 1.5


def test_forecast_interval_widens_outside_covariate_range(rng):
    x = rng.uniform(0, 10, 90)
    model = fit_forecaster(np.c_[rng.normal(100 - 5 * x) - 200, x], 1, exog_columns=[1])
    assert np.ptp(model.forecast_interval(1, future=[[5.0]])) < 6
    assert model.forecast_interval(1, future=[[40.0]])[0] < -300


@pytest.mark.parametrize("common_std", [0, 1])
def test_sample_paths_total_over_series_has_expected_std(rng, common_std):
    y = 100 + rng.normal(size=(30, 200)) + common_std * rng.normal(size=200)
    totals = np.sum(fit_forecaster(list(y), 4).sample_paths(4, 500), axis=0)
    assert totals.std(axis=1).mean() == pytest.approx(np.hypot(30**0.5, 30 * common_std), rel=0.25)


def test_partial_fit_moves_weight_to_better_candidate(rng):
    seasonal = rng.normal(100 * np.resize(WEEKDAY_FACTORS, 280), 2)
    model = fit_forecaster(seasonal, 7)
    # Bypass the estimator, which would refit after so many rows.
    fitted = model._fitted.partial_fit(model._parse_new_rows(100 + rng.normal(size=70).cumsum()))
    assert fitted.model.candidate_weights["smoothing"] < get_weights(model)["smoothing"] - 0.1


def test_fit_selects_closed_loop_for_linear_plant(rng):
    u = rng.uniform(0, 2, 310)
    y = lfilter([0.02], [1, -0.98], u)
    model = StreamForecaster(horizon=10, exog_columns=[1], random_state=0).fit(np.c_[y, u][:300])
    assert_allclose(model.forecast(10, future=u[300:, None]).ravel(), y[300:], atol=1e-5)


def test_live_closed_loop_follows_level_shift():
    y = np.sin(0.4 * np.arange(500)) + np.sin(0.93 * np.arange(500))
    live = StreamForecaster(random_state=0).fit(y[:300]).live()
    with pytest.warns(UserWarning, match="outside the range"):
        forecasts = live.steps(y[300:-1] + 50)
    assert compute_mae(forecasts[-50:], y[-50:] + 50) < 0.3
