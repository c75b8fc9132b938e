import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.forecasts import make_forecaster

from sklearn_esn._io.panel_parser import KeyColumns, parse_table
from sklearn_esn._io.panel_reader import fit_reader
from sklearn_esn._time.calendar import compute_period_lengths, suggest_seasonal_periods


def read_constant_series(index):
    table = parse_table(pd.Series(1.0, index), KeyColumns(), "X")
    _, panel, series_index, _ = fit_reader(table, make_forecaster().get_params())
    return panel, series_index


def get_suggested_periods(index):
    _, series_index = read_constant_series(index)
    return suggest_seasonal_periods(compute_period_lengths(series_index.timeline, len(index)))


@pytest.mark.parametrize(
    ("freq", "expected"),
    [
        ("s", None),
        ("15min", (96, 672)),
        ("h", (24, 168)),
        ("bh", (8, 40)),
        ("D", (7, 365)),
        ("B", (5, 261)),
        ("W", (52,)),
        ("SMS", (24,)),
        ("ME", (12,)),
        ("BME", (12,)),
        ("QS", (4,)),
        ("YS", ()),
    ],
)
@pytest.mark.parametrize("timezone", [None, "Europe/Paris"])
def test_suggest_seasonal_periods_datetimes(freq, expected, timezone):
    index = pd.date_range(end="2020-03-25", periods=30, freq=freq, tz=timezone)
    assert get_suggested_periods(index) == expected


def test_suggest_seasonal_periods_other_index_types():
    assert get_suggested_periods(pd.period_range("2020", periods=9, freq="M")) == (12,)
    assert get_suggested_periods(range(1960, 2020)) == ()
    assert get_suggested_periods(range(1500, 2000)) is None


def test_compute_calendar_phases_uses_local_time():
    hours = pd.date_range("2024-03-20", periods=400, freq="h", tz="Europe/Paris")
    panel, _ = read_constant_series(hours)
    day, week, month, year = panel.calendar.T
    assert_allclose(day, hours.hour / 24, atol=1e-6)
    assert_allclose(np.floor(week * 7 + 1e-4), hours.day_of_week)
    assert_allclose(np.floor(month * hours.days_in_month + 1e-4), hours.day - 1)
    assert_allclose(np.floor(year * 12 + 1e-4), hours.month - 1)
