import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.forecasts import make_forecaster
from support.storage import make_round_trip_copies


def make_load_series(end, timezone="Europe/Paris", freq="h"):
    """Return five weeks of a load in Paris time that is high from 8:00 to 18:00 in `timezone`."""
    times = pd.date_range(pd.Timestamp(end) - pd.Timedelta(days=35), end, freq=freq, tz="UTC")
    hours = times.tz_convert(timezone).hour
    noise = np.random.default_rng(0).normal(size=len(hours))
    values = 100 + 40 * ((hours >= 8) & (hours < 18)) + noise
    return pd.Series(values, times.tz_convert("Europe/Paris"))


@pytest.mark.parametrize(
    "end", ["2024-03-31 22:00", "2024-04-02", "2024-10-27 22:00", "2024-10-29"]
)
@pytest.mark.parametrize(("freq", "n_steps"), [("h", 30), ("30min", 60)])
def test_forecast_follows_local_time_across_dst_change(end, freq, n_steps):
    series = make_load_series(end, freq=freq)
    model = make_forecaster(n_steps).fit(series[:-n_steps])
    assert_allclose(model.forecast(n_steps), series[-n_steps:], atol=6)
    assert_allclose(model.forecast_interval(n_steps)[1], series[-n_steps:], atol=10)


def test_forecast_follows_utc_if_series_ignores_dst():
    series = make_load_series("2024-04-03", timezone="UTC")
    assert_allclose(make_forecaster(24).fit(series[:-24]).forecast(24), series[-24:], atol=6)


@pytest.mark.parametrize("end", ["2024-03-31 12:00", "2024-10-27 12:00", "2024-10-27 01:00"])
def test_score_live_and_partial_fit_consistent_across_dst_change(end, tmp_path):
    series = make_load_series(end)
    model = make_round_trip_copies(make_forecaster(1).fit(series[:-16]), tmp_path)[-1]
    expected = [model.forecast(1, series[:stop]).iloc[0] for stop in range(-16, 0)]
    assert_allclose(expected, series[-16:], atol=6)
    assert model.score(series[-16:]) == pytest.approx(-np.abs(series[-16:] - expected).mean())
    live = model.live()
    assert_allclose(np.ravel([live.step(x) for x in series[-16:-1]]), expected[1:])
    for row in range(len(series) - 16, len(series) - 1):
        model.partial_fit(series[row : row + 1])
    assert model.forecast(1).iloc[0] == pytest.approx(expected[-1], abs=2)


@pytest.mark.parametrize("weekmask", ["Mon Tue Wed Thu Fri", "Sun Mon Wed Thu"])
def test_forecast_weekday_pattern_stays_in_phase_across_holidays(weekmask, tmp_path):
    holidays = [
        *pd.date_range("2023-01-09", periods=14, freq="23D"),
        *pd.date_range("2023-10-02", periods=9),
    ]
    offset = pd.offsets.CustomBusinessDay(weekmask=weekmask, holidays=holidays)
    days = pd.date_range("2023-01-01", "2023-11-15", freq=offset)
    expected = pd.Series(100.0 + np.array([0, 10, 20, 30, -20, 0, 40])[days.day_of_week], days)
    series = expected + np.random.default_rng(0).normal(size=len(days))
    model = make_round_trip_copies(make_forecaster(20).fit(series[:-40]), tmp_path)[-1]
    assert_allclose(model.forecast(40), expected[-40:], atol=3)
    assert_allclose(model.live().steps(series[-40:-1]), expected[-39:], atol=3)
    assert model.score(series[-40:]) > -1.2

    model = make_forecaster().fit(series.mask(days == days[-45], 0)).partial_fit(series[-45:-44])
    assert_allclose(model.forecast(5), model.forecast(5, series))
