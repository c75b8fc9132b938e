import numpy as np
import pandas as pd
import pytest
from support.direct import compute_mae, fit_forecaster
from support.forecasts import WEEKLY_PROFILE, make_weekly_series

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def forecast_holdout(y, covariate, n_steps):
    """Fit on all but the last `n_steps` of a target and a future covariate, and forecast those."""
    model = fit_forecaster(np.c_[y, covariate][:-n_steps], n_steps, exog_columns=[1])
    return model.forecast(n_steps, future=covariate[-n_steps:, None].astype(float)).ravel()


def make_promotions(n_steps):
    """Return a random indicator that ends with 1, 0, 1, 0."""
    return np.r_[np.random.default_rng(1).random(n_steps - 4) < 0.15, 1, 0, 1, 0]


@pytest.mark.parametrize("level", [100, -100])
def test_forecast_with_additive_effect_on_trend(level):
    promotions = make_promotions(150)
    y = level + 2 * np.arange(150) + 50 * promotions + np.random.default_rng(0).normal(size=150)
    assert compute_mae(forecast_holdout(y, promotions, 4), y[-4:]) < 2


def test_forecast_with_multiplicative_effect_and_outlier():
    promotions = make_promotions(150)
    y = (make_weekly_series(150) + 2 * np.arange(150)) * (1 + 2 * promotions)
    y[40] = 1e5
    np.testing.assert_allclose(forecast_holdout(y, promotions, 4), y[-4:], rtol=0.04)


def test_forecast_with_indicator_that_zeroes_target():
    is_closed = make_promotions(200)
    y = make_weekly_series(200) * (1 - is_closed)
    np.testing.assert_allclose(forecast_holdout(y, is_closed, 4), y[-4:], atol=6)


def test_forecast_with_v_shaped_effect():
    temperature = np.r_[np.random.default_rng(1).normal(12, 9, 600), -5, 12, 30]
    y = make_weekly_series(603) + 3 * np.abs(temperature - 12)
    np.testing.assert_allclose(forecast_holdout(y, temperature, 3), y[-3:], atol=8)


def test_forecast_with_lagged_effect():
    promotions = make_promotions(200)
    y = make_weekly_series(200) + 30 * np.roll(promotions, 1)
    assert compute_mae(forecast_holdout(y, promotions, 4), y[-4:]) < 4


@pytest.mark.parametrize("extreme_price", [-1e9, 0, 1e9])
def test_forecast_clips_covariate_outside_training_range(extreme_price):
    price = np.r_[np.random.default_rng(1).uniform(9, 11, 200), extreme_price]
    y = make_weekly_series(201) * 10 / np.r_[price[:-1], 10]
    assert 0.75 < forecast_holdout(y, price, 1)[0] / y[-1] < 1.35


def test_forecast_infers_unobserved_effect_from_static_covariate():
    rng = np.random.default_rng(0)
    lifts = {"food": 1.2, "toys": 2.5}
    tables = []
    for series_id, category in enumerate(list(lifts) * 20):
        offer = (rng.random(120) < 0.15) * (series_id > 1)  # the first two series have none
        y = rng.poisson(rng.uniform(30, 90) * lifts[category] ** offer)
        columns = {"id": series_id, "t": range(120), "y": y, "offer": offer, "category": category}
        tables.append(pd.DataFrame(columns))
    params = {"id_column": "id", "time_column": "t", "static_columns": ["category"]}
    model = fit_forecaster(pd.concat(tables), 2, exog_columns=["offer"], **params)
    future = pd.DataFrame({"id": [0, 0, 1, 1], "t": [120, 121] * 2, "offer": [0, 1] * 2})
    forecast = model.forecast(2, future=future)["y"].to_numpy()
    np.testing.assert_allclose(forecast[1::2] / forecast[::2], list(lifts.values()), rtol=0.12)


def test_forecast_with_first_day_of_month_effect():
    days = pd.date_range("2022-01-01", periods=420)
    y = pd.Series(make_weekly_series(420) + 40 * (days.day == 1), days)
    assert np.abs(fit_forecaster(y[:392], 28).forecast(28) - y[392:]).max() < 10


def test_forecast_of_sparse_counts_is_unbiased_with_and_without_promotion():
    rng = np.random.default_rng(0)
    is_promotion = rng.random((60, 314)) < 0.15
    seasonality = 1 + np.resize(WEEKLY_PROFILE, 314) / 100
    rates = rng.uniform(0.1, 2, (60, 1)) * seasonality * (1 + is_promotion)
    X = np.dstack([rng.poisson(rates), is_promotion]).astype(float)
    model = fit_forecaster(list(X[:, :300]), 14, exog_columns=[1])
    forecast = np.squeeze(model.forecast(14, future=list(X[:, 300:, 1:])))
    for mask in (is_promotion[:, 300:], ~is_promotion[:, 300:]):
        assert forecast[mask].sum() == pytest.approx(rates[:, 300:][mask].sum(), rel=0.06)


@pytest.mark.parametrize("lift", [-100, 200, 2000])
@pytest.mark.parametrize("noise_std", [0.1, 5])
@pytest.mark.parametrize("outliers", [{}, {125: 1e4}, {20: 1e6, 90: 1e4}])
def test_forecast_distinguishes_rare_effect_from_outliers(lift, noise_std, outliers):
    is_event = np.isin(np.arange(304), [8, 67, 125, 186, 246, 302])
    mean = 100 + lift * is_event
    y = np.maximum(mean + np.random.default_rng(0).normal(0, noise_std, 304), 0)
    y[list(outliers)] = list(outliers.values())
    np.testing.assert_allclose(forecast_holdout(y, is_event, 4), mean[-4:], rtol=0.03, atol=6)


@pytest.mark.parametrize("error_code", [-9999, 9999])
@pytest.mark.parametrize(
    "covariate", [np.random.default_rng(1).normal(size=300), make_promotions(300).astype(float)]
)
def test_forecast_treats_covariate_error_code_as_missing(covariate, error_code):
    y = make_weekly_series(300) + 30 * covariate
    corrupted = covariate.copy()
    corrupted[[50, 120]] = error_code
    assert compute_mae(forecast_holdout(y, corrupted, 4), y[-4:]) < 3


def test_forecast_retains_extreme_covariate_with_extreme_effect():
    spend = make_promotions(300).astype(float)
    spend[[50, 120, 298]] = 500
    y = make_weekly_series(300) + 2 * spend
    np.testing.assert_allclose(forecast_holdout(y, spend, 4), y[-4:], rtol=0.06)


def test_forecast_of_intermittent_demand_with_irrelevant_covariate():
    rng = np.random.default_rng(0)
    for y, covariate in zip(rng.poisson(0.1, (12, 314)), rng.normal(size=(12, 314)), strict=True):
        assert forecast_holdout(y, covariate, 14).mean() > 0.4 * y.mean()
