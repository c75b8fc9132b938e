"""In pandas, polars and pyarrow tables, columns are matched by name and dates are not channels."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_esn import NVARTransformer, ReservoirRegressor, ReservoirTransformer, StreamRegressor

parametrize_library = pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
VALUES = np.random.default_rng(0).normal(size=(40, 2))
COLUMNS = {"a": VALUES[:, 0], "b": VALUES[:, 1]}
PERMUTED_COLUMNS = dict(reversed(COLUMNS.items()))
DAYS = pd.date_range("2024-01-05", periods=40)
DATE_FORMATS = {
    "timestamps": DAYS.to_numpy("M8[us]"),
    "dates": DAYS.date.tolist(),
    "ISO text": DAYS.strftime("%Y-%m-%d").tolist(),
    "day first": DAYS.strftime("%d/%m/%Y").tolist(),
    "month first": DAYS.strftime("%m/%d/%Y").tolist(),
    "durations": [datetime.timedelta(seconds=seconds) for seconds in range(40)],
}
EXPECTED_FEATURES = NVARTransformer().fit_transform(VALUES)


def make_regressor():
    return StreamRegressor(NVARTransformer(), alpha=1.0)


@parametrize_library
def test_table_list_matches_columns_by_name(make_table):
    model = NVARTransformer().fit([make_table(COLUMNS), make_table(PERMUTED_COLUMNS)])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    for features in model.transform([make_table(PERMUTED_COLUMNS), make_table(COLUMNS)]):
        assert_allclose(features, EXPECTED_FEATURES)
    with pytest.raises(ValueError, match=r"Series 1 of X has the columns \['a', 'c'\], expected"):
        model.transform([make_table(COLUMNS), make_table({"a": VALUES[:, 0], "c": VALUES[:, 1]})])


@parametrize_library
def test_predict_reorders_history_columns_but_rejects_permuted_x(make_table):
    table = make_table(COLUMNS)
    model = make_regressor().fit(table, VALUES.prod(axis=1))
    expected = model.predict(table, history=table)
    assert_array_equal(model.predict(table, history=make_table(PERMUTED_COLUMNS)), expected)
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict(make_table(PERMUTED_COLUMNS))


@parametrize_library
@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_column_is_dropped_and_must_be_sorted(make_table, date_format):
    dates = DATE_FORMATS[date_format]
    features = NVARTransformer().fit_transform(make_table({"t": dates} | COLUMNS))
    assert_array_equal(features, EXPECTED_FEATURES)
    with pytest.raises(ValueError, match="dates of X are out of order"):
        NVARTransformer().fit(make_table({"t": dates[::-1]} | COLUMNS))


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_index_may_be_irregular_but_must_be_sorted(date_format):
    index = pd.Index(DATE_FORMATS[date_format])
    irregular = pd.DataFrame(COLUMNS, index[np.sort(np.arange(40) ** 2 % 40)])
    assert_array_equal(NVARTransformer().fit_transform(irregular), EXPECTED_FEATURES)
    with pytest.raises(ValueError, match="dates of X are out of order"):
        NVARTransformer().fit(pd.DataFrame(COLUMNS, np.roll(index, 7)))


@parametrize_library
def test_fit_error_names_invalid_column(make_table):
    date_columns = {"t": DATE_FORMATS["dates"], "u": DATE_FORMATS["timestamps"]}
    with pytest.raises(ValueError, match=r"several date columns, \['t', 'u'\]"):
        NVARTransformer().fit(make_table(date_columns | COLUMNS))
    with pytest.raises(ValueError, match="Column 'c' of X contains a sequence in each row"):
        NVARTransformer().fit(make_table(COLUMNS | {"c": VALUES.tolist()}))
    with pytest.raises(ValueError, match="At step 1 of X, channel 0 is NaN"):
        NVARTransformer().fit(make_table({"a": [1, None], "b": [True, False]}))


def test_arrow_index_column_is_dropped():
    table = pa.Table.from_pandas(pd.DataFrame(COLUMNS, np.arange(40) ** 2))
    assert_array_equal(NVARTransformer().fit_transform(table), EXPECTED_FEATURES)
    assert ReservoirTransformer(8).fit(table).feature_names_in_.tolist() == ["a", "b"]


def test_fit_suggests_collect_for_lazy_frame():
    with pytest.raises(TypeError, match=r"Call its collect\(\) first"):
        ReservoirTransformer().fit(pl.LazyFrame(COLUMNS))


@pytest.mark.parametrize("index", [DAYS, pd.RangeIndex(40), pd.RangeIndex(100, 140)])
def test_fit_rejects_misaligned_target_index(index):
    X = pd.DataFrame(COLUMNS, index)
    y = pd.Series(VALUES.prod(axis=1), index)
    expected = make_regressor().fit(VALUES, y.to_numpy()).coef_
    for aligned_y in y, y.reset_index(drop=True), y.to_numpy():
        assert_array_equal(make_regressor().fit(X, aligned_y).coef_, expected)
    with pytest.raises(ValueError, match="index of y does not match the index of X: row 0"):
        make_regressor().fit(X, y[::-1])
    with pytest.raises(ValueError, match="index of y does not match the index of X: row 0"):
        make_regressor().fit(X.iloc[1:-1], y.iloc[2:])


@pytest.mark.parametrize(
    "rows", [np.arange(30)[::-1], np.arange(1, 31)], ids=["reversed", "shifted"]
)
def test_fit_wide_table_rejects_misaligned_target_index(rows):
    X = pd.DataFrame(VALUES, [f"sample {number}" for number in range(40)])
    model = ReservoirRegressor(ReservoirTransformer(8))
    with pytest.raises(ValueError, match="index of y does not match the index of X"):
        model.fit(X[:30], X[0].iloc[rows])
    shuffled = X.reset_index(drop=True).sample(30, random_state=0)
    model.fit(shuffled, shuffled[0].reset_index(drop=True))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_fit_rejects_targets_of_extreme_scale(scale):
    with pytest.raises(ValueError, match="Rescale y"):
        ReservoirRegressor(ReservoirTransformer(8)).fit(VALUES, scale * VALUES[:, 0])


def test_fit_rejects_fill_value_but_not_distant_levels():
    X = np.random.default_rng(0).normal(size=(30, 20))
    ReservoirTransformer(8).fit(X + 1e9 * np.arange(30)[:, None])
    X[3, 7] = 9.96921e36
    with pytest.raises(ValueError, match=r"contains 9.96921e\+36.*fill value"):
        ReservoirTransformer(8).fit(X)
