import numpy as np
import pandas as pd
import pytest

from sklearn_esn._time.inference import infer_frequency, infer_time_format


def make_dates(start, freq="D", tz=None):
    return pd.date_range(start, periods=120, freq=freq, tz=tz)


DAYS = make_dates("2023-11-20")
MONTHS = make_dates("2015-01", "MS")
INDEXES = {
    "days": DAYS,
    "weeks": make_dates("2020", "W-THU"),
    "four weeks": make_dates("2020", "28D"),
    "month starts": MONTHS,
    "month ends": make_dates("2020", "ME"),
    "day 15": MONTHS + pd.Timedelta(days=14),
    "day 30": pd.DatetimeIndex([day + pd.DateOffset(day=30) for day in MONTHS]),
    "business month ends": make_dates("2020", "BME"),
    "half months": make_dates("2020", "SMS"),
    "quarters": make_dates("2000-02", "QS-FEB"),
    "years": make_dates("1900", "YE"),
    "business days": make_dates("2020", "B"),
    "closed on Sundays": make_dates("2020", pd.offsets.CDay(weekmask="1111110")),
    "business hours": make_dates("2020", pd.offsets.BusinessHour(start="08:00", end="18:00")),
    "local hours": make_dates("2020-03-26", "h", tz="Europe/Paris"),
    "local days": make_dates("2020-08-01", tz="Europe/Paris"),
    "UTC days": make_dates("2020-07-13", tz="UTC").tz_convert("Europe/Paris"),
    "periods": pd.period_range("2000Q1", periods=120, freq="Q"),
    "durations": pd.timedelta_range(0, periods=120, freq="250ms"),
    "integer years": pd.Index(np.arange(1800, 2040, 2)),
    "tenths": pd.Index(np.arange(120) / 10),
    "string days": DAYS.strftime("%Y-%m-%d"),
    "day first": MONTHS.strftime("%d/%m/%Y"),
    "string months": MONTHS.strftime("%Y-%m"),
    "integer days": DAYS.strftime("%Y%m%d").astype(int),
    "integer months": MONTHS.strftime("%Y%m").astype(int),
    "string years": pd.Index(np.arange(1900, 2020).astype(str)),
    "string quarters": pd.period_range("2000Q1", periods=120, freq="Q").astype(str),
    "Python dates": pd.Index(DAYS.date),
}


def infer_from_labels(labels):
    time_format = infer_time_format(labels, is_time=True)
    ordinals = time_format.to_ordinals(labels)
    return infer_frequency(time_format, ordinals, np.array([len(labels)]), "X")


@pytest.mark.parametrize("missing_rows", [[], [1, 2, 17, 40, 41, 42]], ids=["complete", "gaps"])
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_infer_frequency_without_declared_offset(index, missing_rows):
    labels = pd.Index(index[:100].delete(missing_rows).tolist())
    frequency = infer_from_labels(labels)
    ordinals = frequency.make_ranges(frequency.to_ordinals(labels)[:1], np.array([120]))
    assert frequency.to_index(ordinals).tolist() == index.tolist()


def test_infer_frequency_prefers_months_to_31_days():
    dates = pd.to_datetime(["2020-07-01", "2020-08-01", "2020-09-01"])
    assert infer_from_labels(dates).offset == pd.offsets.MonthBegin()


def test_infer_frequency_sparse_days():
    dates = DAYS[np.cumsum([0, 2, 2, 3, 2, 5, 2, 4, 9, 2])]
    assert infer_from_labels(dates).offset == pd.offsets.Day()


def test_infer_frequency_ignores_single_off_grid_row():
    dates = DAYS.insert(5, DAYS[4] + pd.Timedelta(hours=12))
    assert infer_from_labels(dates).offset.nanos == 86_400 * 10**9


@pytest.mark.parametrize("labels", [range(50), range(200_001, 200_011), ["a", "b"], [0.5, 7.25]])
def test_infer_time_format_row_labels_are_not_temporal(labels):
    assert not infer_time_format(pd.Index(labels), is_time=False).is_temporal
