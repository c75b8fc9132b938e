import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from dateutil import relativedelta
from numpy.testing import assert_array_equal
from pandas.tseries.holiday import USFederalHolidayCalendar

from sklearn_esn._time.dates import (
    deserialize_offset,
    guess_date_formats,
    parse_dates,
    serialize_offset,
)


@pytest.mark.parametrize(
    "date_format", ["%d/%m/%Y", "%m/%d/%Y", "%Y-%m", "%Y/%m/%d", "%b %Y", "%d.%m.%Y"]
)
def test_parse_dates_month_strings(date_format):
    months = pd.date_range("2020-01", periods=30, freq="MS")
    assert parse_dates(months.strftime(date_format)).tolist() == months.tolist()


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"])
def test_parse_dates_resolves_day_month_order(date_format):
    days = pd.date_range("2020-01-01", periods=10).union(pd.date_range("2020-02-01", periods=10))
    assert parse_dates(days.strftime(date_format)).tolist() == days.tolist()


def test_parse_dates_rejects_ambiguous_day_month_order():
    with pytest.raises(ValueError, match="'01/01/2020' could have the day or the month first"):
        parse_dates(pd.date_range("2020-01", periods=12, freq="MS").strftime("%d/%m/%Y"))


@pytest.mark.parametrize("labels", [["a", "b"], ["1.5", "2"], ["2020", "2021"], [1, 2], [None]])
def test_parse_dates_returns_none_for_other_labels(labels):
    assert parse_dates(labels) is None


@pytest.mark.filterwarnings("error")
def test_guess_date_formats_restores_warning_filters_in_threads():
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(guess_date_formats, ["25/01/2020"] * 1000))
    assert results == [["%d/%m/%Y", "%d/%m/%Y"]] * 1000
    assert warnings.filters == filters


@pytest.mark.parametrize(
    "offset",
    [
        pd.offsets.Minute(15),
        pd.offsets.Week(2, weekday=3),
        pd.offsets.QuarterEnd(startingMonth=2),
        pd.offsets.SemiMonthEnd(day_of_month=10),
        pd.offsets.WeekOfMonth(week=2, weekday=4),
        pd.offsets.FY5253Quarter(weekday=5, startingMonth=1),
        pd.offsets.BusinessHour(start=["08:00", "14:00"], end=["12:00", "18:00"]),
        pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue", holidays=["2024-01-09"]),
        pd.offsets.CustomBusinessDay(calendar=np.busdaycalendar("1111110", ["2024-01-09"])),
        pd.offsets.CustomBusinessMonthEnd(calendar=USFederalHolidayCalendar()),
        pd.DateOffset(months=1, day=1, weekday=relativedelta.FR(2)),
    ],
    ids=str,
)
def test_serialize_offset_round_trip_with_plain_values(offset):
    state = serialize_offset(offset)
    assert b"pandas" not in pickle.dumps(state)
    assert b"datetime" not in pickle.dumps(state)
    actual = pd.date_range("2024", periods=50, freq=deserialize_offset(state))
    assert_array_equal(actual, pd.date_range("2024", periods=50, freq=offset))
