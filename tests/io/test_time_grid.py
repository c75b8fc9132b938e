import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.forecasts import (
    WAVE,
    make_closed_loop_forecaster,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    make_weekly_series,
    split_by_day,
)
from support.storage import make_round_trip_copies

SERIES = pd.Series(make_weekly_series(100), pd.date_range("2020-01-01", periods=100))
BERLIN_HOURS = pd.date_range("2024-10-25", periods=70, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-31", periods=70, freq="ME", name="when"),
        pd.date_range("2020-01-01", periods=70, freq=pd.offsets.CDay(holidays=["2020-04-03"])),
        pd.date_range("2020-03-26 12:00", periods=70, freq="h", tz="Europe/Paris"),
        pd.date_range("2015-01", periods=70, freq="MS").strftime("%d/%m/%Y"),
        pd.Index([datetime.datetime.fromisoformat(str(hour)) for hour in BERLIN_HOURS]),
        pd.period_range("2020Q1", periods=70, freq="Q"),
        pd.timedelta_range(0, periods=70, freq="250ms"),
        pd.Index(range(1900, 2040, 2)),
        pd.Index(np.arange(70) / 4),
        pd.RangeIndex(5, 215, 3),
    ],
)
def test_forecast_continues_index_after_serialization_and_partial_fit(index, tmp_path):
    series = pd.Series(WAVE[:70], index, name="level")
    model = make_round_trip_copies(make_closed_loop_forecaster().fit(series.iloc[:60]), tmp_path)[
        -1
    ]
    forecast = model.forecast(10)
    assert forecast.index.tolist() == index[60:].tolist()
    assert forecast.name == "level"
    assert forecast.index.name == index.name
    if index.dtype != object:
        assert getattr(forecast.index, "freq", None) == getattr(index, "freq", None)
    model.partial_fit(series.iloc[60:61]).partial_fit(WAVE[61:65])
    assert model.forecast_interval(5)[0].index.tolist() == index[65:].tolist()


def test_forecast_continues_rounded_times_at_mean_step():
    index = pd.to_timedelta(np.arange(400) / 360, unit="s")
    series = pd.Series(WAVE, index)
    model = make_closed_loop_forecaster().fit(series.iloc[:60]).partial_fit(series.iloc[60:300])
    assert abs(model.forecast(100).index - index[300:]).max() < pd.Timedelta(microseconds=1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.delete(range(100), [2, 50]), "gap: expected 2020-01-03, got 2020-01-04"),
        (np.arange(100)[::-1], "increasing order, but 2020-04-08 comes after 2020-04-09. Sort"),
        (np.r_[:50, 49:100], "increasing order, but 2020-02-19 is a duplicate"),
        (np.r_[:100, :100], "For several series, set id_column"),
    ],
)
@pytest.mark.parametrize("use_strings", [False, True])
def test_fit_reports_first_invalid_date(rows, message, use_strings):
    series = SERIES.set_axis(SERIES.index.strftime("%Y-%m-%d")) if use_strings else SERIES
    with pytest.raises(ValueError, match=message):
        make_forecaster().fit(series.iloc[rows])


def test_fit_rejects_off_grid_date_with_missing_zero():
    index = SERIES.index.delete(9).insert(9, pd.Timestamp("2020-01-10 07:00"))
    with pytest.raises(ValueError, match="not evenly spaced: expected 2020-01-10,"):
        make_forecaster(missing="zero").fit(SERIES.set_axis(index))


def test_fit_rejects_nat():
    with pytest.raises(ValueError, match="has a missing date"):
        make_forecaster().fit(SERIES.set_axis(SERIES.index.where(SERIES.index.day != 9)))


@pytest.mark.parametrize("index", [SERIES.index, np.arange(1920, 2020)])
def test_partial_fit_requires_next_dates(index):
    series = SERIES.set_axis(index)
    model = make_forecaster().fit(series.iloc[:60])
    with pytest.raises(ValueError, match="overlap with those already seen"):
        make_forecaster(strategy="recursive").fit(series.iloc[:60]).partial_fit(series.iloc[55:65])
    with pytest.raises(ValueError, match="have a gap"):
        model.partial_fit(series.iloc[61:65])
    with pytest.raises(ValueError, match="do not match the type of the earlier times"):
        model.partial_fit(series.iloc[60:62].set_axis(pd.to_timedelta([1, 2])))
    model.partial_fit(series.iloc[60:62].reset_index(drop=True))
    assert model.forecast(1).index[0] == index[62]


@pytest.mark.parametrize(("missing", "fill_value"), [("zero", 0), ("unknown", np.nan)])
def test_partial_fit_missing_dates_equal_filled_rows(missing, fill_value):
    table = make_sales_table(70).drop(columns="offer")
    is_missing = np.isin(table.index, [5, 6, 52, 60, 68, 69, 90, 129])
    dense = table.assign(sales=table["sales"].mask(is_missing, fill_value))
    sparse = table[~is_missing].sample(frac=1, random_state=0)
    dense_model = make_sales_forecaster(exog_columns=None, missing=missing)
    sparse_model = make_sales_forecaster(exog_columns=None, missing=missing)
    for part in range(2):
        dense_model.partial_fit(split_by_day(dense, 60)[part])
        sparse_model.partial_fit(split_by_day(sparse, 60)[part])
        pd.testing.assert_frame_equal(sparse_model.forecast(7), dense_model.forecast(7))


def test_fit_rejects_gap_that_exceeds_memory():
    index = pd.date_range("2020", periods=9, freq="ms").append(pd.to_datetime(["2200"]))
    with pytest.raises(ValueError, match="Look for a mistyped date"):
        make_forecaster(missing="zero").fit(pd.Series(1.0, index))


def test_forecast_list_with_different_frequencies(tmp_path):
    all_series = [
        pd.Series(WAVE[:66], pd.date_range("2015", periods=66, freq="MS")),
        pd.Series(WAVE[:66], pd.date_range("2020", periods=66, tz="Asia/Tokyo")),
        pd.Series(WAVE[:66], range(66)),
    ]
    model = make_closed_loop_forecaster().fit([series.iloc[:60] for series in all_series])
    model.partial_fit([series.iloc[60:62] for series in all_series])
    forecasts = make_round_trip_copies(model, tmp_path)[0].forecast(4)
    for forecast, series in zip(forecasts, all_series, strict=True):
        assert forecast.index.tolist() == series.index[62:].tolist()
        assert_allclose(forecast, series.iloc[62:], atol=0.5)


def test_forecast_history_uses_fitted_frequency():
    model = make_forecaster().fit(SERIES)
    assert model.forecast(1, history=SERIES.iloc[:1]).index[0] == SERIES.index[1]
    with pytest.raises(ValueError, match="dates of history have a gap"):
        model.forecast(1, history=SERIES.iloc[::7])


def test_forecast_daily_strings_with_changing_utc_offset_use_local_time():
    index = pd.date_range("2024-03-01", periods=70, tz="Europe/Paris")
    series = pd.Series(make_weekly_series(70), list(map(str, index)))
    forecast = make_forecaster().fit(series[:25]).partial_fit(series[25:60]).forecast(10)
    assert forecast.index.tolist() == index[60:].tz_localize(None).tolist()


def test_fit_treats_year_column_and_time_column_as_times():
    values = make_weekly_series(60)
    by_year = pd.DataFrame({"year": np.arange(1950, 2010), "y": values})
    assert make_forecaster().fit(by_year).forecast(2)["year"].tolist() == [2010, 2011]
    with pytest.raises(ValueError, match="gap: expected 1959,"):
        make_forecaster().fit(by_year.drop(9))
    by_step = pd.DataFrame({"step": range(60), "y": values})
    with pytest.raises(ValueError, match="gap: expected 9,"):
        make_forecaster(time_column="step").fit(by_step.drop(9).set_index("step"))


@pytest.mark.parametrize("closed_days", [[6], [5, 6]])
def test_forecast_skips_closed_weekdays_unless_missing_zero(closed_days):
    series = SERIES[~SERIES.index.day_of_week.isin(closed_days)]
    assert not make_forecaster().fit(series).forecast(7).index.day_of_week.isin(closed_days).any()
    forecast = make_forecaster(missing="zero").fit(series).forecast(7)
    assert (forecast < 5).tolist() == forecast.index.day_of_week.isin(closed_days).tolist()
    assert (forecast < 5).sum() == len(closed_days)


@pytest.mark.parametrize("missing", ["error", "zero"])
@pytest.mark.parametrize("freq", ["D", "MS", "6h"])
def test_fit_daylight_saving_error_suggests_valid_conversion(freq, missing):
    index = pd.date_range(end="2024-04-05", periods=63, freq=freq)
    naive = pd.Series(make_weekly_series(63), index)
    local = naive.tz_localize("Europe/Paris")
    invalid = local if freq == "6h" else local.tz_convert("UTC")
    valid = naive if freq == "6h" else local
    hint = "tz_localize" if freq == "6h" else "tz_convert"
    with pytest.raises(ValueError, match=f"daylight saving time.*{hint}"):
        make_forecaster(missing=missing).fit(invalid)
    assert make_forecaster(missing=missing).fit(valid[:-1]).forecast(1).index[0] == valid.index[-1]
