import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.forecasts import (
    LIBRARIES,
    PAIR,
    WAVE,
    convert_table,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    split_by_day,
)
from support.storage import make_round_trip_copies

PAST, FUTURE = split_by_day(make_sales_table(67), 60)
KEY_CONVERSIONS = {
    "unchanged": lambda table: table,
    "categories and dates": lambda table: table.assign(
        store=table["store"].astype("category"), day=table["day"].dt.date
    ),
    "int16 and strings": lambda table: table.assign(
        store=table["store"].map(ord).astype("int16"), day=table["day"].dt.strftime("%d.%m.%Y")
    ),
    "time zone": lambda table: table.assign(day=table["day"].dt.tz_localize("America/New_York")),
}


@pytest.fixture(scope="module")
def expected_sales():
    forecast = make_sales_forecaster().fit(PAST).forecast(7, future=FUTURE)
    assert_allclose(forecast["sales"], FUTURE["sales"], rtol=0.06)
    return forecast["sales"].to_numpy()


def split_by_store(table, library):
    groups = table.groupby("store")
    return {store: convert_table(rows.drop(columns="store"), library) for store, rows in groups}


@pytest.mark.parametrize("convert_keys", KEY_CONVERSIONS.values(), ids=KEY_CONVERSIONS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_forecast_long_table_preserves_key_dtypes(library, convert_keys, expected_sales, tmp_path):
    past = convert_table(convert_keys(PAST).sample(frac=1, random_state=0), library)
    future = convert_table(convert_keys(FUTURE).sample(frac=1, random_state=0), library)
    model = make_round_trip_copies(make_sales_forecaster().fit(past), tmp_path)[-1]
    forecast = model.forecast(7, future=future)
    assert type(forecast) is type(past)
    actual = nw.from_native(forecast)
    expected = nw.from_native(convert_table(convert_keys(FUTURE), library))
    assert actual.columns == ["store", "day", "sales"]
    assert actual.schema == expected.drop("offer").schema
    assert actual.select("store", "day").rows() == expected.select("store", "day").rows()
    assert_allclose(actual["sales"].to_numpy(), expected_sales, rtol=1e-3)


@pytest.mark.parametrize("index", [["store", "day"], ["day", "store"], "day"], ids=str)
def test_forecast_keys_in_index(index, expected_sales):
    model = make_sales_forecaster(id_column=None if isinstance(index, list) else "store")
    forecast = model.fit(PAST.set_index(index)).forecast(7, future=FUTURE.set_index(index))
    expected = FUTURE.assign(sales=expected_sales).drop(columns="offer").set_index(index)
    pd.testing.assert_frame_equal(forecast, expected)


def test_forecast_composite_id():
    model = make_sales_forecaster(id_column=["chain", "store"])
    model.fit(PAST.assign(chain=1).set_index("store"))
    forecast = model.forecast(7, future=FUTURE.assign(chain=1)[7:14])
    assert forecast.drop(columns=["day", "sales"]).drop_duplicates().values.tolist() == [[1, "b"]]


@pytest.mark.parametrize("library", LIBRARIES)
def test_forecast_dict_of_tables(library, expected_sales):
    past = split_by_store(PAST, library)
    future = {"c": split_by_store(FUTURE, library)["c"]}
    forecasts = make_sales_forecaster(id_column=None).fit(past).forecast(7, future=future)
    assert list(forecasts) == ["c"]
    assert type(forecasts["c"]) is type(past["c"])
    actual = nw.from_native(forecasts["c"])
    assert actual["day"].to_list() == FUTURE["day"][:7].tolist()
    assert_allclose(actual["sales"].to_numpy(), expected_sales[14:])


def test_forecast_arrays_preserve_shape_and_dtype():
    assert make_forecaster().fit(WAVE[:50, None]).forecast(2).shape == (2, 1)
    assert make_forecaster().fit(WAVE[:50].tolist()).forecast(2).shape == (2,)
    forecasts = make_forecaster().fit([PAIR[:70], PAIR[:50]]).forecast(3)
    assert [forecast.shape for forecast in forecasts] == [(3, 2), (3, 2)]
    assert make_forecaster().fit(WAVE[:50].astype(np.float32)).forecast(2).dtype == np.float32


def test_forecast_polars_series():
    pl = pytest.importorskip("polars")
    model = make_forecaster().fit(pl.Series("level", WAVE[:50]))
    forecast = model.forecast(2)
    assert type(forecast) is pl.Series
    assert forecast.name == "level"
    assert model.forecast_quantiles(2, [0.1, 0.9]).columns == ["0.1", "0.9"]


def test_forecast_quantiles_axis_and_columns_in_requested_order():
    model = make_forecaster().fit(PAIR[:60])
    quantiles = model.forecast_quantiles(5, [0.95, 0.05, 0.5])
    assert quantiles.shape == (5, 2, 3)
    assert_allclose(np.moveaxis(quantiles, 2, 0)[[1, 0]], model.forecast_interval(5))
    table = model.forecast_quantiles(5, [0.95, 0.05, 0.5], pd.DataFrame(PAIR[:60]))
    assert table.columns.tolist() == ["0_0.95", "0_0.05", "0_0.5", "1_0.95", "1_0.05", "1_0.5"]
    assert_allclose(table, quantiles.reshape(5, 6))


def test_forecast_series_with_multiindex():
    model = make_forecaster().fit(PAST.set_index(["store", "day"])["sales"])
    assert model.forecast(2).name == "sales"
    assert model.forecast_quantiles(2).columns.tolist() == [0.1, 0.5, 0.9]


def test_forecast_preserves_polars_enum_ids():
    pl = pytest.importorskip("polars")
    table = convert_table(PAST, "polars").cast({"store": pl.Enum([*"cba"])})
    assert make_sales_forecaster(exog_columns=None).fit(table).forecast(1).schema == table.schema
