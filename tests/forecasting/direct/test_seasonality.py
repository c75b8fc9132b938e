import numpy as np
import pytest
from support.forecasts import make_weekly_series

from sklearn_esn._forecasting.direct.prior import load_prior
from sklearn_esn._forecasting.direct.seasonality import select_seasonal_periods


def select_periods(y, **params):
    return select_seasonal_periods(np.atleast_2d(y), horizon=12, prior=load_prior(), **params)


def make_seasonal_series(period, shape, seed=0):
    rng = np.random.default_rng(seed)
    return np.resize(rng.normal(0, 2, period), shape[-1]) + rng.normal(size=shape)


@pytest.mark.parametrize(
    ("period", "n_steps"), [(3, 90), (7, 60), (12, 48), (37, 400), (365, 1500)]
)
def test_select_periods_finds_fundamental_period(period, n_steps):
    steps = np.arange(float(n_steps))
    assert select_periods(make_seasonal_series(period, (n_steps,)) + 0.05 * steps) == (period,)
    assert select_periods(steps % period) == (period,)


def test_select_periods_has_few_false_positives_on_noise_and_random_walks():
    noise = np.random.default_rng(0).normal(size=(20, 200))
    assert sum(select_periods(y) != () for y in (*noise, *noise.cumsum(axis=1))) <= 2
    assert select_periods(noise[:, :25].cumsum(axis=1)) == ()
    assert select_periods(np.ones(50)) == ()


def test_select_periods_finds_day_and_week_in_hourly_data():
    hours = np.arange(1000)
    is_working_hour = (hours // 24 % 7 < 5) & (hours % 24 > 8)
    assert select_periods(make_seasonal_series(24, (1000,)) + 5 * is_working_hour) == (24, 168)


def test_select_periods_keeps_date_periods_if_series_is_long_enough():
    noise = np.random.default_rng(0).normal(size=800)
    assert select_periods(noise, date_periods=(7, 365)) == (7, 365)
    assert select_periods(noise[:300], date_periods=(7, 365)) == (7,)


def test_select_periods_adds_only_long_period_to_user_periods():
    assert select_periods(make_weekly_series(300), user_periods=()) == ()
    assert select_periods(make_weekly_series(300), user_periods=(5,)) == (5,)
    assert select_periods(make_seasonal_series(52, (30, 90)), user_periods=()) == (52,)


def test_select_periods_finds_none_in_m3_yearly(data_dir):
    data = np.load(data_dir / "competitions/m3_yearly.npz")
    windows = np.array([data["values"][end - 20 : end - 6] for end in data["lengths"].cumsum()])
    assert select_periods(windows) == ()


def test_select_periods_adds_long_period_to_rare_events_only_if_periodic():
    random_events = np.random.default_rng(0).poisson(0.01, (30, 300)).astype(float)
    assert sum(select_periods(y, date_periods=(7,)) != (7,) for y in random_events) <= 1
    periodic_events = 5.0 * (np.arange(300) % 30 == 4)
    assert select_periods(periodic_events, date_periods=(7,)) == (7, 30)
