import datetime

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_array_equal
from support.forecasts import make_forecaster, make_weekly_series

from sklearn_esn._time.dates import serialize_offset, serialize_timezone
from sklearn_esn._time.frequency import Frequency


@pytest.mark.parametrize(
    "timezone",
    [
        "Europe/Paris",
        tz.gettz("Europe/Paris"),
        tz.tzutc(),
        datetime.timezone(datetime.timedelta(hours=-3.5)),
    ],
    ids=str,
)
def test_make_ranges_preserves_daylight_saving_time(timezone):
    dates = pd.date_range("2024-03-01", periods=60, tz=timezone, unit="s")
    step = serialize_offset(dates.freq)
    frequency = Frequency("datetime", step, "s", timezone=serialize_timezone(dates.tz))
    actual = frequency.to_times(frequency.make_ranges(dates.asi8[:1], np.array([60])))
    assert list(map(str, actual)) == list(map(str, dates))


def test_count_steps_quarters_with_different_start_months():
    frequency = Frequency("datetime", serialize_offset(pd.offsets.MonthBegin(3)), "s")
    start = pd.to_datetime(["2020-01-01", "2020-02-01", "2020-01-01", "2020-01-01"]).as_unit("s")
    end = pd.to_datetime(["2020-04-01", "2021-02-01", "2020-05-01", "2020-04-02"]).as_unit("s")
    assert_array_equal(frequency.count_steps(start.asi8, end.asi8, 4), [1, 4, np.nan, np.nan])
    times = frequency.to_times(frequency.make_ranges(start.asi8[:2], np.array([2, 3])))
    assert times.month.tolist() == [1, 4, 2, 5, 8]


def test_make_ranges_rejects_overflow():
    frequency = Frequency("datetime", serialize_offset(pd.offsets.Day()), "ns")
    with pytest.raises(ValueError, match="overflows the unit 'ns'"):
        frequency.make_ranges(np.array([pd.Timestamp("2260").value]), np.array([1000]))


@pytest.mark.parametrize(
    ("zone", "transition"),
    [
        ("America/Santiago", "2024-09-08 00:00"),
        ("America/Santiago", "2024-09-08 01:00"),
        ("America/Havana", "2024-11-03 00:00"),
        ("Europe/Paris", "2024-03-31 02:30"),
    ],
)
@pytest.mark.parametrize("n_rows", [28, 31, 40])
def test_forecast_daily_series_across_skipped_or_repeated_time(zone, transition, n_rows):
    days = pd.date_range(pd.Timestamp(transition) - pd.Timedelta(days=30), periods=n_rows + 5)
    days = days.tz_localize(zone, nonexistent="shift_forward", ambiguous=np.ones(len(days), bool))
    model = make_forecaster().fit(pd.Series(make_weekly_series(n_rows), days[:n_rows]))
    assert model.forecast(5).index.tolist() == days[n_rows:].tolist()
    assert model.season_ == 7


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_forecast_periods_below_one_minute(unit):
    periods = pd.period_range("2024-01-01", periods=22, freq=unit)
    forecast = make_forecaster().fit(pd.Series(make_weekly_series(20), periods[:20])).forecast(2)
    assert forecast.index.tolist() == periods[20:].tolist()
