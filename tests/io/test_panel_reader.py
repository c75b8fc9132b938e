import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from support.forecasts import (
    PAIR,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    make_weekly_series,
    split_by_day,
)

PAST, FUTURE = split_by_day(make_sales_table(70), 60)
DAYS = pd.date_range("2024-01-01", periods=70)
NORTH = pd.Series(make_weekly_series(70), DAYS, name="north")
SOUTH = pd.Series(5 * make_weekly_series(70), DAYS, name="south")
WEST = pd.Series(20 * make_weekly_series(70), DAYS, name="west")


@pytest.fixture(scope="module")
def model():
    return make_sales_forecaster().fit(PAST)


def test_read_future_allows_extra_rows_only_with_dates(model):
    expected = model.forecast(10, future=FUTURE).groupby("store").head(7).reset_index(drop=True)
    assert_frame_equal(model.forecast(7, future=FUTURE), expected)
    undated = FUTURE[["store", "offer"]]
    assert_frame_equal(model.forecast(7, future=undated.groupby("store").head(7)), expected)
    with pytest.raises(ValueError, match="10 rows in series 'a' of future, but.*n_steps=7"):
        model.forecast(7, future=undated)


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (None, "future must contain the next 7 rows"),
        (FUTURE[:5], "no row for 2024-03-06 in series 'a' of future"),
        (FUTURE[1:], "no row for 2024-03-01 in series 'a' of future.*start at 2024-03-01"),
        (PAST, "no row for 2024-03-01 in series 'a' of future"),
        (pd.concat([FUTURE, FUTURE[:1]]), "2024-03-01 is a duplicate"),
        (FUTURE.assign(day=FUTURE["day"] + pd.Timedelta(hours=5)), "not evenly spaced"),
        (FUTURE.assign(offer=np.inf), "series 'a' of future is infinite"),
        (FUTURE.drop(columns="offer"), r"future has the columns \['sales'\], expected \['offer'\]"),
        (FUTURE[:7].drop(columns="store"), "future has 1 series, expected .* each of 3 series"),
    ],
)
def test_read_future_rejects_invalid_input(model, future, message):
    with pytest.raises(ValueError, match=message):
        model.forecast(7, future=future)


def test_read_future_matches_history_by_id(model):
    future = FUTURE[10:20]
    expected = model.forecast(7, future=future)
    assert_frame_equal(model.forecast(7, PAST[::-1], future), expected)
    single = model.forecast(7, PAST[60:120].drop(columns="store"), future.drop(columns="store"))
    assert_frame_equal(single, expected.drop(columns="store"))


def test_read_future_selects_series_without_exog_columns():
    model = make_sales_forecaster(exog_columns=None).fit(PAST)
    selected = model.forecast(2, future=pd.DataFrame({"store": ["b"]}))
    assert_frame_equal(selected, model.forecast(2)[2:4].reset_index(drop=True))
    with pytest.raises(ValueError, match="has no exog_columns"):
        model.forecast(2, future=np.ones(2))


def test_read_future_nested_lists_are_series_after_list_fit():
    model = make_forecaster(exog_columns=[1]).fit([PAIR[:60], PAIR[:50]])
    actual = model.forecast(2, future=[[1, 0], [0, 2]])
    expected = model.forecast(2, future=[np.array([1.0, 0.0]), np.array([0.0, 2.0])])
    np.testing.assert_array_equal(actual, expected)


def test_fit_reader_rejects_many_unknown_covariates_with_missing_zero():
    with pytest.raises(ValueError, match="of the dates of X are missing.*Add the rows"):
        make_sales_forecaster(missing="zero").fit(PAST[PAST["sales"] > 130])


@pytest.mark.parametrize("missing", ["zero", "unknown"])
@pytest.mark.parametrize(("n_rows", "years"), [(180, 1), (180, -1), (60, 1)])
def test_fit_reader_rejects_mistyped_year(missing, n_rows, years):
    table = PAST[:n_rows].copy()
    table.loc[59, "day"] += pd.DateOffset(years=years)
    with pytest.raises(
        ValueError, match=f"date {2024 + years}-02-28 of series 'a' of X is .* steps"
    ):
        make_sales_forecaster(missing=missing).fit(table)


def test_partial_fit_rejects_mistyped_year_but_not_zero_or_reopening():
    model = make_sales_forecaster(missing="zero").fit(PAST)
    rows = FUTURE.groupby("store").head(1).copy()
    rows.loc[60, "day"] += pd.DateOffset(years=1)
    with pytest.raises(ValueError, match="date 2025-03-01 of series 'a' of X"):
        model.partial_fit(rows)
    model.partial_fit(rows.assign(sales=[0.0, 5, 5]))
    reopened = FUTURE.groupby("store").head(1).assign(day=pd.Timestamp("2024-03-20"))
    make_sales_forecaster(missing="unknown").fit(pd.concat([PAST, reopened]))


def test_fit_reader_ignores_pyarrow_index_column(model):
    table = pytest.importorskip("pyarrow").Table.from_pandas(PAST.sample(frac=1, random_state=0))
    forecast = make_sales_forecaster().fit(table).forecast(7, future=FUTURE)
    assert forecast.column_names == ["store", "day", "sales"]
    np.testing.assert_allclose(forecast["sales"], model.forecast(7, future=FUTURE)["sales"])


def test_locate_series_by_name_or_position():
    model = make_forecaster().fit([NORTH[:60], SOUTH[:60]])
    model.partial_fit([SOUTH[60:62], NORTH[60:63]])
    model.partial_fit(SOUTH[62:64])
    model.partial_fit([NORTH.to_numpy()[63:65], SOUTH.to_numpy()[64:66]])
    forecasts = model.partial_fit({"west": WEST[:67]}).forecast(3)
    for forecast, expected in zip(forecasts, (NORTH[65:68], SOUTH[66:69], WEST[67:]), strict=True):
        assert_series_equal(forecast, expected, rtol=0.15)


def test_locate_series_rejects_unmatched_series():
    with pytest.raises(ValueError, match="Pass their ids, such as 'north'"):
        make_forecaster().fit([NORTH[:60], SOUTH[:60]]).partial_fit(WEST[60:])
    with pytest.raises(ValueError, match="new series 'west' of X has no dates"):
        make_forecaster().fit([NORTH[:60], SOUTH[:60]]).partial_fit({"west": make_weekly_series(9)})
    model = make_forecaster().fit([make_weekly_series(60), make_weekly_series(60)])
    with pytest.raises(ValueError, match="has 1 series, expected .* each of 2 series. Pass a list"):
        model.partial_fit(make_weekly_series(9))
    with pytest.raises(ValueError, match="The fitted series have no ids"):
        model.partial_fit({"a": make_weekly_series(9), "b": make_weekly_series(9)})


def test_locate_series_rejects_id_type_mismatch():
    model = make_forecaster().fit({7: make_weekly_series(30)})
    with pytest.raises(ValueError, match="id '7', which differs only in type from the fitted id 7"):
        model.partial_fit({"7": make_weekly_series(9)})
