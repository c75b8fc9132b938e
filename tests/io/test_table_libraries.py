"""The same data in pandas, polars, pyarrow and Dask gives the same result, in its own types."""

import datetime
import decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.forecasts import make_forecaster, make_weekly_series

from sklearn_esn import (
    NVARTransformer,
    ReservoirClassifier,
    ReservoirRegressor,
    ReservoirTransformer,
    StreamClassifier,
)
from sklearn_esn.datasets import to_sequences

N_DAYS = 24
N_STEPS = 3
DAYS = pd.date_range("2024-08-20", periods=N_DAYS + N_STEPS)  # Chile skips 2024-09-08 00:00


def make_zoned_days(unit, zone):
    return pa.array(DAYS.tz_localize(zone, nonexistent="shift_forward")).cast(
        pa.timestamp(unit, zone)
    )


ID_COLUMNS = {
    "string": pa.array(["a", "b"]),
    "large_string": pa.array(["a", "b"], pa.large_string()),
    "int8": pa.array([2, 10], pa.int8()),
    "uint64": pa.array([2**63, 2**63 + 1], pa.uint64()),
    "float32": pa.array([0.5, 1.5], pa.float32()),
    "bool": pa.array([False, True]),
    "date": pa.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    "timestamp": make_zoned_days("ms", "Europe/Paris")[:2],
    "dictionary": pa.array(["a", "b"]).dictionary_encode(),
    "integer dictionary": pa.array([2, 10], pa.int16()).dictionary_encode(),
}
TIME_COLUMNS = {
    **{f"naive {unit}": make_zoned_days(unit, None) for unit in ("s", "ms", "us", "ns")},
    **{zone: make_zoned_days("us", zone) for zone in ("UTC", "Asia/Kolkata", "America/Santiago")},
    "offset": make_zoned_days("ms", "+01:00"),
    "date32": pa.array(DAYS.date),
    "date64": pa.array(DAYS.date, pa.date64()),
    "text": pa.array(DAYS.strftime("%d/%m/%Y").tolist()),
    "dictionary": pa.array(DAYS.strftime("%Y-%m-%d").tolist()).dictionary_encode(),
    "int32 dates": pa.array(DAYS.strftime("%Y%m%d").astype(int), pa.int32()),
    "int16": pa.array(range(len(DAYS)), pa.int16()),
    "duration": pa.array(DAYS - DAYS[0]),
}
VALUE_TYPES = [pa.float64(), pa.float32(), pa.int16(), pa.uint32(), pa.decimal128(25, 1)]
LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "pyarrow": lambda table: table,
    "dask": lambda table: dd.from_pandas(table.to_pandas(), 3).shuffle(
        "id", shuffle_method="tasks"
    ),
}
SALES = np.concatenate([make_weekly_series(len(DAYS), seed) * (1 + seed) for seed in (0, 1)])
EVENTS = np.random.default_rng(0).choice(["fair", "sale", None], len(SALES), p=[0.2, 0.2, 0.6])
SALES = [
    None if row == 5 else int(value) for row, value in enumerate(SALES + 50 * (EVENTS == "sale"))
]
IS_FUTURE = np.tile(np.arange(len(DAYS)) >= N_DAYS, 2)


def make_table(id_type, time_type, value_type, is_dictionary):
    """Return a pyarrow table that is sorted by id and time, and has nulls in its last columns."""
    events = pa.array(EVENTS.tolist())
    columns = {
        "id": ID_COLUMNS[id_type].take(np.arange(2).repeat(len(DAYS))),
        "time": TIME_COLUMNS[time_type].take(np.tile(np.arange(len(DAYS)), 2)),
        "sales": pa.array(SALES).cast(value_type),
        "event": events.dictionary_encode() if is_dictionary else events,
    }
    return pa.table(columns)


def shuffle_rows(table, seed):
    shuffled = table.take(np.random.default_rng(seed).permutation(len(table)))
    return pa.concat_tables([shuffled[:4], shuffled[4:]])  # in two chunks


def get_column(table, name):
    """Return the dtype and the values of a column."""
    column = table[name]
    if isinstance(column, pa.ChunkedArray):
        return column.type, column.to_pylist()
    return "category" if str(column.dtype) == "category" else column.dtype, column.to_list()


def compute_table(table):
    if not isinstance(table, dd.DataFrame):
        return table
    return table.compute().sort_values("id", kind="stable")


def forecast_sales(past, future):
    model = make_forecaster(
        N_STEPS, id_column="id", time_column="time", exog_columns=["event"], season=7
    )
    return compute_table(model.fit(past).forecast(N_STEPS, future=future))


@pytest.fixture(scope="module")
def expected_sales():
    """The forecasts of plain pandas tables, by whether their times are dates."""
    results = {}
    for has_dates, time_type in (True, "naive us"), (False, "int16"):
        table = make_table("string", time_type, pa.float64(), False).to_pandas()
        results[has_dates] = forecast_sales(table[~IS_FUTURE], table[IS_FUTURE])["sales"]
    return results


@pytest.mark.parametrize("library", LIBRARIES)
@settings(max_examples=20)
@given(
    id_type=st.sampled_from(list(ID_COLUMNS)),
    time_type=st.sampled_from(list(TIME_COLUMNS)),
    value_type=st.sampled_from(VALUE_TYPES),
    is_dictionary=st.booleans(),
    seed=st.integers(0, 99),
)
def test_forecast_is_independent_of_library_and_dtypes(
    expected_sales, library, id_type, time_type, value_type, is_dictionary, seed
):
    table = make_table(id_type, time_type, value_type, is_dictionary)
    convert = LIBRARIES[library]
    with dask.config.set({"scheduler": "sync", "dataframe.convert-string": False}):
        past = convert(shuffle_rows(table.filter(~IS_FUTURE), seed))
        future = convert(shuffle_rows(table.filter(IS_FUTURE), seed))
        forecast = forecast_sales(past, future)
    expected = LIBRARIES["pandas" if library == "dask" else library](table.filter(IS_FUTURE))
    assert type(forecast) is type(expected)
    for name in "id", "time":
        assert get_column(forecast, name) == get_column(expected, name)
    has_dates = time_type not in ("int16", "duration")
    assert_allclose(get_column(forecast, "sales")[1], expected_sales[has_dates], rtol=1e-6)


parametrize_in_memory = pytest.mark.parametrize(
    "library", [key for key in LIBRARIES if key != "dask"]
)


@parametrize_in_memory
@given(
    id_type=st.sampled_from(list(ID_COLUMNS)),
    time_type=st.sampled_from(list(TIME_COLUMNS)),
    value_type=st.sampled_from(VALUE_TYPES),
)
def test_to_sequences_is_independent_of_library_and_dtypes(library, id_type, time_type, value_type):
    table = make_table(id_type, time_type, value_type, False).drop_columns("event")
    regions = pa.array([None] * len(DAYS) + ["north"] * len(DAYS)).dictionary_encode()
    table = LIBRARIES[library](shuffle_rows(table.append_column("region", regions), 0))
    sequences, ids = to_sequences(table, "id", "time", return_ids=True)
    assert ids.tolist() == ID_COLUMNS[id_type].to_pylist()

    expected = pd.DataFrame(
        {"sales": list(np.array(SALES, float).reshape(2, -1)), "region": [None, "north"]}
    )
    model = ReservoirTransformer(8, missing="carry", random_state=0).fit(expected.iloc[[0, 1, 1]])
    assert_allclose(model.transform(sequences), model.transform(expected), atol=1e-4)


@parametrize_in_memory
@pytest.mark.parametrize(
    "column",
    [
        *(pa.array([1, None, 0, 1]).cast(dtype) for dtype in (*VALUE_TYPES, pa.bool_())),
        pa.array([1, None, 0, 1]).dictionary_encode(),
        pa.array([decimal.Decimal(1), None, decimal.Decimal(0), decimal.Decimal(1)]),
    ],
    ids=lambda column: str(column.type),
)
def test_transform_reads_null_as_missing_value(library, column):
    table = LIBRARIES[library](pa.table({"a": column, "b": [1.0, 2, 4, 8]}))
    model = NVARTransformer(missing="carry")
    expected = model.fit_transform([[1, 1], [np.nan, 2], [0, 4], [1, 8]])
    assert_array_equal(model.fit_transform(table), expected)


def test_forecast_reads_null_in_dictionary_values_as_missing_id():
    ids = pa.array(["a", "a", None]).dictionary_encode(null_encoding="encode")
    table = pa.table({"id": ids, "step": [0, 1, 2], "value": [1.0, 2, 3]})
    with pytest.raises(ValueError, match="Row 2 of X has a missing id"):
        make_forecaster(id_column="id").fit(table)
    with pytest.raises(ValueError, match="a value in 'id'"):
        to_sequences(table, "id", "step")


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_forecast_list_keeps_time_type_of_each_table(make_frame):
    columns = [make_zoned_days("us", zone) for zone in (None, "UTC", "Europe/Paris")]
    columns.append(TIME_COLUMNS["date32"])
    tables = [make_frame({"day": days, "sales": make_weekly_series(len(days))}) for days in columns]
    forecasts = make_forecaster().fit([table[:-2] for table in tables]).forecast(2)
    for forecast, table in zip(forecasts, tables, strict=True):
        assert get_column(forecast, "day") == get_column(table[-2:], "day")
    with pytest.raises(ValueError, match="which one (polars|pyarrow) column cannot hold"):
        make_forecaster(2).backtest(tables, 1)


@pytest.mark.parametrize("name", ["*", "^a.*$"])
def test_polars_column_name_is_not_a_pattern(name):
    table = pl.DataFrame(
        {"day": DAYS.date.tolist(), name: SALES[len(DAYS) :], "ab": range(len(DAYS))}
    )
    assert NVARTransformer().fit(table).feature_names_in_.tolist() == [name, "ab"]
    assert make_forecaster().fit(table).forecast(1).schema.names() == table.columns
    labelled = pl.DataFrame({name: ["x"] * len(DAYS), "day": table["day"], "ab": table["ab"]})
    assert make_forecaster(id_column=name).fit(labelled).forecast(1)[name].to_list() == ["x"]
    long = pl.DataFrame({"id": [0] * len(DAYS), **table.to_dict()})
    assert to_sequences(long, "id", "day").columns == [name, "ab"]


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "column",
    [
        [datetime.time(0, minute) for minute in range(4)],
        [b"x"] * 4,
        ["x", "y", None, "x"],
        [{"x": 1.0}] * 4,
        [[1.0, 2.0]] * 4,
        [None, [1.0], [2.0], [3.0]],
    ],
    ids=["time", "binary", "text", "struct", "list", "null list"],
)
@pytest.mark.parametrize("make_model", [NVARTransformer, make_forecaster])
def test_fit_names_non_numeric_column(make_frame, column, make_model):
    with pytest.raises(ValueError, match="Column 'c' of X"):
        make_model().fit(make_frame({"a": [1.0, 2, 3, 4], "c": column}))


@pytest.mark.parametrize("make_model", [NVARTransformer, make_forecaster])
def test_fit_rejects_duplicate_pyarrow_names(make_model):
    with pytest.raises(ValueError, match="duplicate column names"):
        make_model().fit(pa.table([[1.0, 2], [3.0, 4]], names=["a", "a"]))


@parametrize_in_memory
def test_forecast_widens_key_dtypes_that_would_overflow(library):
    def make_rows(series_id):
        ids = pa.array([series_id] * 8, pa.int8() if series_id < 128 else pa.int16())
        times = pa.array(range(2**31 - 8, 2**31), pa.int32())
        return LIBRARIES[library](pa.table({"id": ids, "time": times, "y": np.arange(8.0)}))

    model = make_forecaster(id_column="id", time_column="time").fit(make_rows(1))
    forecast = model.partial_fit(make_rows(300)).forecast(1)
    assert get_column(forecast, "id")[1] == [1, 300]
    assert get_column(forecast, "time")[1] == [2**31] * 2


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_fit_rejects_measurements_in_text_column(make_frame):
    cells = ["?", *map(str, range(20, 59))]
    signals = np.random.default_rng(0).normal(size=(40, 5))
    with pytest.raises(ValueError, match=r"'age' of X has numbers, but also the text '\?'"):
        ReservoirTransformer(8).fit(make_frame({"signal": signals.tolist(), "age": cells}))
    model = make_forecaster(exog_columns=["age"])
    with pytest.raises(ValueError, match=r"'age' of X has numbers, but also the text '\?'"):
        model.fit(make_frame({"y": signals[:, 0], "age": cells}))
    model.fit(make_frame({"y": signals[:, 0], "age": ["1", "2", "3", "4+"] * 10}))
    model.fit(pd.DataFrame({"y": signals[:, 0], "age": pd.Categorical(cells)}))


def test_fit_reads_null_in_dictionary_y_as_missing():
    X = np.random.default_rng(0).normal(size=(20, 3))
    labels = [0, 1] * 9 + [None, 0]
    y = pa.chunked_array([pa.array(labels).dictionary_encode()])
    for model_type in ReservoirClassifier, ReservoirRegressor:
        with pytest.raises(ValueError, match="missing label|NaN"):
            model_type(ReservoirTransformer(8)).fit(X, y)
    model = StreamClassifier(NVARTransformer(), alpha=1.0)
    expected = model.fit(X, labels).coef_
    assert_allclose(model.fit(X, y).coef_, expected)


@parametrize_in_memory
def test_forecast_keeps_decimal_ids_beyond_float_precision(library):
    ids = [decimal.Decimal(2**60), decimal.Decimal(2**60 + 1)]
    table = pa.table({"id": pa.array(ids * 5, pa.decimal128(38)), "y": np.arange(10.0)})
    table = LIBRARIES[library](table)
    forecast = make_forecaster(id_column="id").fit(table).forecast(1)
    assert get_column(forecast, "id") == (get_column(table, "id")[0], ids)


@pytest.mark.parametrize("is_dictionary", [False, True])
def test_forecast_keeps_string_view_ids(is_dictionary):
    ids = pa.array(["a", "b"] * 5, pa.string_view())
    table = pa.table({"id": ids.dictionary_encode() if is_dictionary else ids, "y": np.arange(10)})
    forecast = make_forecaster(id_column="id").fit(table).forecast(1)
    assert get_column(forecast, "id") == (table["id"].type, ["a", "b"])


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_backtest_rejects_ids_of_several_types(make_frame):
    table = make_frame({"y": make_weekly_series(20)})
    with pytest.raises(ValueError, match=r"ids or names have the types \['int', 'str'\]"):
        make_forecaster(2).backtest({1: table, "a": table}, 1)
