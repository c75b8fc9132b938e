import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import to_sequences

LONG_TABLE = {
    "id": ["b", "a", "b", "a", "b"],
    "t": [2, 1, 0, 0, 1],
    "x": np.array([5, 2, 3, 1, 4], np.float32),
    "age": [9, 7, 9, 7, 9],
    "site": ["u"] * 5,
}


@pytest.mark.parametrize("table_type", [pd.DataFrame, pl.DataFrame, pa.table])
def test_to_sequences_sorts_by_id_and_time(table_type):
    table, ids = to_sequences(table_type(LONG_TABLE), "id", "t", return_ids=True)
    assert list(ids) == ["a", "b"]
    assert type(table) is type(table_type(LONG_TABLE))
    columns = nw.from_native(table).to_dict(as_series=False)
    columns["x"] = [list(sequence) for sequence in columns["x"]]
    assert columns == {"x": [[1, 2], [3, 4, 5]], "age": [7, 9], "site": ["u", "u"]}
    assert ReservoirTransformer(4).fit_transform(table).dtype == np.float32


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(LONG_TABLE["t"], unit="D", utc=True),
        ["13/01/2024", "02/01/2024", "31/12/2023", "31/12/2023", "02/01/2024"],
    ],
)
def test_to_sequences_dates_in_index(times):
    table = to_sequences(pd.DataFrame(LONG_TABLE | {"t": times}).set_index(["id", "t"]), "id", "t")
    assert_array_equal(table.loc["b", "x"], [3, 4, 5])


def test_to_sequences_explicit_static_columns():
    table = to_sequences(pd.DataFrame(LONG_TABLE), "id", "t", static_columns=[])
    assert_array_equal(table.loc["a", "age"], [7, 7])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"t": [2, 1, 0, 1, 1]}, "Sequence a has several rows at the time 1"),
        ({"t": [2, 1, 0, None, 1]}, "each with a value in 'id' and in 't'"),
        ({"t": list("vwxyz")}, "neither numbers nor dates"),
        ({"site": list("uuvuu")}, "'site' changes within sequence b"),
        ({"x": [1] * 5}, "No column of table changes"),
    ],
)
def test_to_sequences_rejects_invalid_table(overrides, message):
    with pytest.raises(ValueError, match=message):
        to_sequences(pd.DataFrame(LONG_TABLE | overrides), "id", "t")
    with pytest.raises(ValueError, match="no column 'time'"):
        to_sequences(pd.DataFrame(LONG_TABLE | overrides), "id", "time")
