import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.direct import compute_mae, fit_forecaster
from support.forecasts import make_weekly_series

from sklearn_esn import StreamForecaster

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ANOMALIES = st.tuples(
    st.sampled_from(["spike", "level_shift", "constant", "missing", "zeros"]),
    st.integers(1, 6) | st.integers(1, 300),  # steps before the end
    st.integers(1, 40),  # duration
    st.sampled_from([-1e4, -30, -3, 3, 30, 1e4]),  # magnitude, in standard deviations
)


def insert_anomaly(y, anomaly_type, age, duration, magnitude):
    start = max(len(y) - age, 1)
    match anomaly_type:
        case "spike":
            y[start] += magnitude * np.nanstd(y)
        case "level_shift":
            y[start:] += magnitude * np.nanstd(y)
        case "constant":
            y[start : start + duration] = y[start - 1]
        case "missing":
            y[start : start + duration] = np.nan
        case "zeros":
            y[start : start + duration] = 0


def compute_one_step_mae(model, y, start, stop):
    forecasts = [model.forecast(1, history=y[:origin])[0] for origin in range(start, stop)]
    return compute_mae(forecasts, y[start:stop])


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(8, 300), st.lists(ANOMALIES, min_size=1, max_size=3))
def test_forecast_stays_near_data_range_with_anomalies(seed, n_steps, anomalies):
    random_walk = np.random.default_rng(seed).normal(size=n_steps).cumsum()
    y = [make_weekly_series(n_steps, seed), random_walk, np.arange(float(n_steps))][seed % 3]
    for anomaly in anomalies:
        insert_anomaly(y, *anomaly)
    forecast = StreamForecaster(horizon=14, random_state=0).fit(y).forecast(28)
    minimum = np.nanmin(y)
    maximum = np.nanmax(y)
    assert np.abs(forecast - (minimum + maximum) / 2).max() <= 3.5 * (maximum - minimum) + 1e-9
    assert minimum < 0 or forecast.min() >= 0


@pytest.mark.parametrize("y", [[3], [3, 3], [np.nan, 3, np.nan], [0] * 50, [-7.5] * 50])
def test_forecast_of_constant_series_is_constant(y):
    np.testing.assert_allclose(fit_forecaster(np.array(y, float), 3).forecast(5), np.nanmax(y))


@pytest.mark.parametrize("age", [3, 8, 10, 60])
@pytest.mark.parametrize("shift", [-60, 100])
def test_forecast_follows_level_shift(age, shift):
    y = make_weekly_series(228) + shift * (np.arange(228) >= 200 - age)
    assert compute_mae(fit_forecaster(y[:200], 28).forecast(28), y[200:]) < 5


@pytest.mark.parametrize(
    ("steps", "value"),
    [([198], 1e4), ([180, 187], -9999), (range(100, 103), 5e3), (range(160, 180), 0)],
)
def test_forecast_is_robust_to_past_spikes_and_outages(steps, value):
    y = make_weekly_series(214)
    y[steps] = value
    assert compute_mae(fit_forecaster(y[:200], 14).forecast(14), y[200:]) < 5


@pytest.mark.parametrize("value", [0, 300, 1e4, -9999])
@pytest.mark.parametrize("age", [1, 2, 6, 7, 8])
def test_forecast_is_robust_to_recent_outlier(age, value):
    signal = 100 + 20 * np.sin(2 * np.pi * np.arange(147) / 7)
    y = signal[:140] + np.random.default_rng(0).normal(0, 3, 140)
    y[-age] = value
    assert np.abs(fit_forecaster(y, 7).forecast(7) - signal[140:]).max() < 4


@pytest.mark.parametrize("rate", [0.05, 0.5, 4])
def test_forecast_of_single_count_series_is_unbiased(rate):
    series = np.random.default_rng(0).negative_binomial(2, 2 / (2 + rate), (20, 300)).astype(float)
    mean_forecast = np.mean([fit_forecaster(y, 28).forecast(28) for y in series])
    assert mean_forecast == pytest.approx(series.mean(), rel=0.05, abs=0.006)


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.1])
def test_forecast_of_intermittent_demand_is_unbiased_with_seasonality(rate):
    series = np.random.default_rng(0).poisson(rate, (40, 300)).astype(float)
    params = {"season": 7, "strategy": "direct"}
    global_mean = np.mean(fit_forecaster(list(series), 7, **params).forecast(7))
    local_mean = np.mean([fit_forecaster(y, 7, **params).forecast(7) for y in series])
    np.testing.assert_allclose([global_mean, local_mean], series.mean(), rtol=0.15)


def test_point_selects_median_or_mean():
    rng = np.random.default_rng(0)
    skewed = list(rng.exponential(size=(40, 200)))
    sparse = list(rng.poisson(0.3, (5, 200)).astype(float))
    for point, expected in (("auto", np.log(2)), ("median", np.log(2)), ("mean", 1)):
        forecast = fit_forecaster(skewed, 5, point=point).forecast(5)
        assert np.mean(forecast) == pytest.approx(expected, abs=0.12)
    assert not np.any(fit_forecaster(sparse, 5, point="median").forecast(5))


def test_forecast_is_independent_of_other_series_in_batch():
    series = [make_weekly_series(n_steps, seed=n_steps) * n_steps for n_steps in (30, 100, 400)]
    model = pickle.loads(pickle.dumps(fit_forecaster(series, 7)))
    for y, expected in zip(series, model.forecast(9), strict=True):
        np.testing.assert_allclose(model.forecast(9, history=y), expected, rtol=1e-12)


def test_score_matches_rolling_origin_forecasts():
    y = make_weekly_series(330)
    model = fit_forecaster(y[:300], 1)
    assert -model.score(y[300:]) == pytest.approx(compute_one_step_mae(model, y, 300, 330))
    assert -model.validation_score_ == pytest.approx(1.6, rel=0.25)


def test_partial_fit_learns_autocorrelation_after_short_fit():
    noise = np.random.default_rng(0).normal(size=3400)
    y = np.convolve(noise, (-0.9) ** np.arange(60))[:3400]
    model = fit_forecaster(y[:12], 1, season=1)
    initial_mae = compute_one_step_mae(model, y, 3000, 3200)
    for chunk in np.array_split(y[12:3000], 10):
        model.partial_fit(chunk)
    assert -model.score(y[3000:3200]) < min(0.9 * initial_mae, 1.0)


@pytest.mark.parametrize("rows", [[1.0], [np.nan], [np.nan] * 400])
def test_partial_fit_on_uninformative_series_preserves_other_forecasts(rows):
    model = fit_forecaster({"old": make_weekly_series(60)}, 7)
    expected = model.forecast(7)["old"]
    forecasts = model.partial_fit({"new": np.array(rows)}).forecast(7)
    np.testing.assert_allclose(forecasts["old"], expected)
    assert np.isfinite(forecasts["new"]).all()


def test_forecast_with_horizon_or_period_longer_than_series():
    y = make_weekly_series(900)
    assert compute_mae(fit_forecaster(y[:400], 500).forecast(500), y[400:]) < 2.5
    assert compute_mae(fit_forecaster(y[:400], 7, season=(7, 10**9)).forecast(7), y[400:407]) < 2.5
