import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support.forecasts import LIBRARIES, convert_table, make_sales_table

from sklearn_esn._io.panel_parser import KeyColumns, parse_table

SALES = make_sales_table(3)


def parse_input(data, *id_columns):
    return parse_table(data, KeyColumns(id_columns), "X")


@pytest.mark.parametrize("library", LIBRARIES)
def test_parse_table_groups_shuffled_rows_by_sorted_id(library):
    data = make_sales_table(5, "cab").sample(frac=1, random_state=0)
    table = parse_input(convert_table(data, library), "store")
    expected = data.sort_values("store", kind="stable")
    assert table.ids == ["a", "b", "c"]
    assert table.column_names == ["sales", "offer"]
    assert table.lengths.tolist() == [5, 5, 5]
    assert_array_equal(table.columns[0], expected["sales"])
    assert_array_equal(table.times, expected["day"])


def test_parse_table_composite_id():
    data = pd.DataFrame({"store": [2, 1, 1, 2], "item": [*"xyxx"], "sales": [1.0, 2, 3, 4]})
    table = parse_input(data, "store", "item")
    assert table.ids == [(1, "x"), (1, "y"), (2, "x")]
    assert table.columns[0].tolist() == [3, 2, 1, 4]


@pytest.mark.parametrize("library", LIBRARIES)
def test_parse_table_matches_list_columns_by_name(library):
    data = pd.DataFrame({"a": [1.0, 2], "b": [3, 4]})
    table = parse_input([convert_table(data, library), convert_table(data[["b", "a"]], library)])
    assert_array_equal(table.columns, [[1, 2, 1, 2], [3, 4, 3, 4]])


@pytest.mark.parametrize("library", LIBRARIES)
def test_parse_table_converts_nulls_to_nan(library):
    data = pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": pd.array([None, True], "boolean")})
    table = parse_input(convert_table(data, library))
    assert_array_equal(table.columns, [[1, np.nan], [np.nan, 1]])


@pytest.mark.parametrize("library", LIBRARIES)
def test_parse_table_all_null_string_column(library):
    data = pd.DataFrame({"event": pd.array([None, None], "string"), "y": [1, 2]})
    assert pd.isna(parse_input(convert_table(data, library)).columns[0]).all()


def test_parse_table_uses_only_distinct_series_names_as_ids():
    first = pd.Series([1.0], name="a")
    second = pd.Series([2.0], name="b")
    assert parse_input([first, second]).has_ids
    assert not parse_input([first, first]).has_ids
    assert not parse_input([first, second.rename(None)]).has_ids


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "X is empty: it has no series"),
        (SALES[:0], "X is empty: it has 0 sample"),
        ({"a": [1, 2], "b": []}, "series 'b' of X is empty"),
        (np.ones((2, 3, 4)), "X has 3 dimensions"),
        ([np.ones((5, 2)), np.ones((5, 3))], "3 channels in series 1 of X, but 2"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], r"series 1 of X are \['b'\]"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate column names"),
        (pd.DataFrame({"a": [[1, 2], [3]]}), "contains a sequence in each row.*explode"),
        (SALES.assign(paid=SALES["day"]), "several date columns"),
        (SALES.replace("b", None), "Row 3 of X has a missing id"),
        ([SALES], "several ids in series 0 of X"),
    ],
)
def test_parse_table_rejects_invalid_input(data, message):
    with pytest.raises(ValueError, match=message):
        parse_input(data, "store")


def test_parse_table_year_month_index_requires_id_column():
    index = pd.MultiIndex.from_product([[2020, 2021], range(1, 13)], names=["year", "month"])
    series = pd.Series(1.0, index)
    with pytest.raises(ValueError, match="level of years and a level of periods"):
        parse_input(series)
    assert parse_input(series, "year").ids == [2020, 2021]
