import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support.forecasts import (
    PAIR,
    make_closed_loop_forecaster,
    make_sales_forecaster,
    make_sales_table,
    split_by_day,
)

TABLE = make_sales_table(75)
PAST, FUTURE = split_by_day(TABLE, 60)


def test_future_rows_are_selected_by_each_series_own_dates():
    model = make_sales_forecaster().fit(PAST).partial_fit(FUTURE[:2])
    exact = FUTURE[2:].groupby("store").head(7)
    forecast = model.forecast(7, future=TABLE.sample(frac=1, random_state=0))
    assert_frame_equal(forecast, model.forecast(7, future=exact))
    assert forecast["day"].tolist() == exact["day"].tolist()


def test_future_date_without_row_is_unknown_unless_missing_is_error():
    model = make_sales_forecaster(missing="unknown").fit(PAST)
    with_nan = FUTURE.assign(offer=FUTURE["offer"].mask(FUTURE.index == 60))
    assert_frame_equal(model.forecast(7, future=FUTURE[1:]), model.forecast(7, future=with_nan))
    with pytest.raises(ValueError, match="no row for 2024-03-01"):
        model.forecast(7, future=PAST)


def test_future_nan_gives_forecast_between_known_values():
    model = make_sales_forecaster().fit(PAST)
    low, unknown, high = (
        model.forecast(7, future=FUTURE.assign(offer=offer))["sales"] for offer in (0, np.nan, 1)
    )
    assert ((0.98 * low < unknown) & (unknown < 1.02 * high)).all()


def test_future_nan_is_forward_filled_for_closed_loop():
    model = make_closed_loop_forecaster(exog_columns=[1]).fit(PAIR)
    expected = model.forecast(3, future=np.array([PAIR[-1, 1], 2, 2]))
    future = np.array([np.nan, 2, np.nan])
    assert_allclose(model.forecast(3, future=future), expected)
    assert_allclose(model.live().forecast(3, future), expected)


def test_future_null_category_is_valid_only_if_fit_had_one():
    future = FUTURE.assign(offer=FUTURE["offer"].map({1: "half"}))
    model = make_sales_forecaster().fit(PAST.assign(offer=PAST["offer"].map({1: "half"})))
    assert_allclose(model.forecast(15, future=future)["sales"], FUTURE["sales"], rtol=0.1)
    model.fit(PAST.assign(offer=PAST["offer"].map({0: "none", 1: "half"})))
    with pytest.raises(ValueError, match="'offer' of series 'a' of future has a null"):
        model.forecast(7, future=future)


@pytest.mark.parametrize(("first_day", "start"), [(0, 60), (60, 60), (63, 63)])
def test_future_new_series_matches_history_without_observations(first_day, start):
    model = make_sales_forecaster(static_columns="size").fit(PAST.assign(size=PAST["store"] == "c"))
    rows = TABLE[:75].assign(store="ab", sales=np.nan, size=True)
    forecast = model.forecast(7, future=pd.concat([FUTURE, rows[first_day:]]))
    expected = model.forecast(7, rows[start - 1 : start].assign(offer=np.nan), rows)
    assert_frame_equal(forecast[7:14].reset_index(drop=True), expected)
    assert_allclose(forecast["sales"].drop(range(7, 14)), model.forecast(7, future=FUTURE)["sales"])
    assert expected["sales"].between(50, 600).all()
    with pytest.raises(ValueError, match=r"'ab' of future, which has no .* \['size'\]"):
        model.forecast(7, future=rows.drop(columns="size"))


def test_future_fitted_series_must_be_in_history():
    with pytest.raises(ValueError, match="'c' of future, which has no observations in history"):
        make_sales_forecaster().fit(PAST).forecast(7, PAST[:120], FUTURE)
