"""All formats of sequence input give the same result, and errors locate the invalid value."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from support.inputs import RNG, TABLE, replace_value, transform_sequences

from sklearn_esn import ReservoirRegressor, ReservoirTransformer

RAGGED = [RNG.normal(size=length) * (1 + length % 2) for length in RNG.integers(1, 30, 24)]
PADDED = np.array([np.pad(row, (0, 33 - len(row)), constant_values=np.nan) for row in RAGGED])
RAGGED_FORMATS = {
    "lists": [sequence.tolist() for sequence in RAGGED],
    "column vectors": [sequence[:, None] for sequence in RAGGED],
    "list of Series": [pd.Series(sequence) for sequence in RAGGED],
    "object array": np.array(RAGGED, dtype=object),
    "Series": pd.Series(RAGGED, index=np.arange(24)[::-1]),
    "padded": PADDED,
    "padded 3-D": PADDED[:, :, None],
    "padded list": list(PADDED),
    "padded nullable frame": pd.DataFrame(PADDED).astype("Float64"),
    "masked": np.ma.array(np.nan_to_num(PADDED, nan=7), mask=np.isnan(PADDED)),
}

SEQUENCES = [RNG.normal(size=(length, 2)) for length in RNG.integers(5, 15, 12)]
CHANNEL_COLUMNS = {
    "a": [sequence[:, 0] for sequence in SEQUENCES],
    "b": [sequence[:, 1] for sequence in SEQUENCES],
}
STATIC_COLUMNS = {"n": np.arange(12), "kind": list("xy" * 6), "flag": np.arange(12) < 5}
NESTED_COLUMNS = CHANNEL_COLUMNS | STATIC_COLUMNS
parametrize_library = pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])


def make_transformer():
    return ReservoirTransformer(16, random_state=0)


@pytest.mark.parametrize("input_format", RAGGED_FORMATS)
def test_ragged_formats_are_equivalent(input_format):
    X = RAGGED_FORMATS[input_format]
    assert_array_equal(transform_sequences(X), transform_sequences(RAGGED))
    model = make_pipeline(ReservoirTransformer(20, random_state=0), RidgeClassifier())
    y = [len(sequence) % 2 for sequence in RAGGED]
    assert_array_equal(cross_val_score(model, X, y, cv=2), cross_val_score(model, RAGGED, y, cv=2))


def test_trailing_zeros_are_not_padding():
    assert not np.allclose(*transform_sequences([TABLE[0], np.pad(TABLE[0], (0, 5))]))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (replace_value(TABLE, (3, 7), np.nan), "sequence 3 of X, at step 7.*NaN.*missing='carry'"),
        (replace_value(TABLE, (5, 19), -np.inf), "sequence 5 of X, at step 19.*inf"),
        (
            replace_value(np.ones((2, 4, 2)), (1, 3, 1), np.nan),
            "sequence 1 of X, at step 3, channel 1",
        ),
        (replace_value(TABLE, 4, np.nan), "Sequence 4 of X is empty"),
        ([[1.0, 2.0], []], "Sequence 1 of X.*non-empty"),
        ([], "empty"),
        (np.ones((3, 0, 2)), "empty"),
        (np.ones(5), "1-D.*reshape"),
        (np.ones((2, 3, 4, 5)), "4 dimensions"),
        ([["1", "a"]], "text"),
        (["ab", "c"], "text"),
        (pd.DataFrame({"a": [1.0], "label": ["N"]}), "only numbers.*'N'"),
        ([np.ones((4, 2)), np.ones((2, 4))], "Sequence 1 of X has 4 channels.*transpose"),
        (TABLE + 1j, "Complex"),
    ],
)
def test_fit_transform_rejects_invalid_sequences(X, message):
    with pytest.raises(ValueError, match=message):
        transform_sequences(X)


def test_transform_suggests_transpose_for_swapped_axes():
    X = RNG.normal(size=(4, 30, 3))
    with pytest.raises(ValueError, match=r"30 channel.*transpose\(0, 2, 1\)"):
        ReservoirTransformer(9).fit(X).transform(X.transpose(0, 2, 1))


def test_transform_checks_length_only_between_wide_inputs():
    model = ReservoirTransformer(9).fit(TABLE)
    with pytest.raises(ValueError, match="15 features.*expecting 20"):
        model.transform(TABLE[:, :15])
    assert_array_equal(model.transform(list(TABLE[:, :15])), model.transform(TABLE[:, :15, None]))
    assert len(model.fit(RAGGED).transform(TABLE[:, :15])) == len(TABLE)


def test_fit_suggests_stream_estimator_for_single_column():
    with pytest.warns(UserWarning, match="Stream"):
        transform_sequences(TABLE[:, :1])


def test_fit_rejects_sequence_not_longer_than_washout():
    assert np.isfinite(transform_sequences([np.arange(11.0)], washout=10)).all()
    for length in (1, 10):
        with pytest.raises(ValueError, match=f"Sequence 1 of X has {length} step.*washout=10"):
            transform_sequences([np.arange(30.0), np.arange(length)], washout=10)


@pytest.mark.parametrize("library", [pd, pl])
def test_table_list_matches_channels_by_name_and_drops_dates(library):
    values = RNG.normal(size=(6, 9, 2))
    days = pd.date_range("2024", periods=9).to_numpy()
    tables = [library.DataFrame({"a": x[:, 0], "day": days, "b": x[:, 1]}) for x in values]
    model = ReservoirTransformer(9, random_state=0)
    model.fit([tables[0], tables[1][["b", "a"]], *tables[2:]])
    expected = ReservoirTransformer(9, random_state=0).fit_transform(values)
    assert_array_equal(model.transform([table[["b", "a"]] for table in tables]), expected)
    with pytest.raises(ValueError, match=r"expected \['a', 'b'\]"):
        model.transform([library.DataFrame({"a": [1.0], "c": [2.0]})])
    with pytest.raises(ValueError, match="dates of sequence 1 of X are out of order"):
        model.transform([tables[0], tables[1][::-1]])


def test_table_list_matches_integer_channel_names():
    tables = [pd.DataFrame(values, columns=[10, 20]) for values in RNG.normal(size=(4, 9, 2))]
    model = ReservoirTransformer(9).fit(tables)
    permuted = [table[[20, 10]] for table in tables]
    assert_array_equal(model.transform(permuted), model.transform(tables))


@pytest.mark.filterwarnings("error")
def test_fit_warns_only_if_time_is_last_axis():
    random_walks = RNG.normal(size=(5, 6, 40)).cumsum(axis=2)
    with pytest.warns(UserWarning, match=r"6 step.s. of 40 channels.*X.transpose\(0, 2, 1\)"):
        transform_sequences(random_walks)
    with pytest.warns(UserWarning, match="np.transpose"):
        transform_sequences(list(RNG.normal(size=(5, 2, 40))))
    transform_sequences(RNG.normal(size=(5, 6, 40)).cumsum(axis=1))  # smooth along time


def test_fit_suggests_to_sequences_for_long_table():
    table = pd.DataFrame({"id": np.arange(12) // 4, "t": np.arange(12) % 4, "x": np.ones(12)})
    with pytest.raises(ValueError, match="to_sequences"):
        transform_sequences(table.assign(id=list("aaaabbbbcccc")))
    with pytest.raises(ValueError, match="12 sequences and 3 targets.*to_sequences"):
        ReservoirRegressor().fit(table, [1, 2, 3])


@parametrize_library
def test_nested_table_array_columns_are_channels(make_table):
    expected = make_transformer().fit_transform(SEQUENCES)
    assert_array_equal(make_transformer().fit_transform(make_table(CHANNEL_COLUMNS)), expected)


@parametrize_library
def test_nested_table_matches_columns_by_name(make_table):
    model = make_transformer().fit(pd.DataFrame(NESTED_COLUMNS))
    assert model.channel_names_in_ == ["a", "b"]
    assert model.static_names_in_ == ["n", "kind", "flag"]
    permuted = make_table(dict(reversed(NESTED_COLUMNS.items())))
    assert_array_equal(model.transform(permuted), model.transform(pd.DataFrame(NESTED_COLUMNS)))
    with_extra_column = make_table(NESTED_COLUMNS | {"extra": np.ones(12)})
    for X in make_table(CHANNEL_COLUMNS), with_extra_column, SEQUENCES:
        with pytest.raises(ValueError, match=r"expected \['a', 'b'\] and \['n'"):
            model.transform(X)


def test_nested_table_broadcasts_scalar_to_constant_channel():
    table = pd.DataFrame(CHANNEL_COLUMNS)
    model = make_transformer().fit(table)
    expected = model.transform([sequence * [0, 1] + [2, 0] for sequence in SEQUENCES])
    assert_array_equal(model.transform(table.assign(a=2.0)), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([np.ones(99)] * 12, "in row 0 of X have .*99. steps"),
        ([None, *CHANNEL_COLUMNS["a"][1:]], "Row 0 of column 'c'"),
        (SEQUENCES, "one column per channel"),
        (pd.date_range("2024", periods=12), "'c' of X contains dates"),
    ],
)
def test_nested_table_rejects_invalid_column(column, message):
    with pytest.raises(ValueError, match=message):
        make_transformer().fit(pd.DataFrame(CHANNEL_COLUMNS | {"c": column}))


def test_nested_table_rejects_permuted_target_index():
    table = pd.DataFrame(CHANNEL_COLUMNS, index=list("abcdefghijkl"))
    with pytest.raises(ValueError, match="index of y does not match"):
        ReservoirRegressor().fit(table, pd.Series(np.arange(12), table.index)[::-1])


def test_fit_suggests_dataframe_for_array_of_nested_cells():
    with pytest.raises(ValueError, match=r"pandas.DataFrame\(X\)"):
        make_transformer().fit(pd.DataFrame(CHANNEL_COLUMNS).to_numpy())
