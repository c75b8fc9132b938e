import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.inputs import TABLE, replace_value, transform_sequences, transform_streams

from sklearn_esn._data import collection
from sklearn_esn._data.collection import SeriesCollection

SERIES = [np.full((length, 2), float(length)) for length in (2, 3, 9, 1)]


def test_iter_batches_splits_long_stream_evenly():
    streams = SeriesCollection(SERIES, np.dtype(np.float32), is_stream=True)
    batches, rows, series = zip(*streams.iter_batches("error", max_samples=6), strict=True)
    assert [batch.lengths.tolist() for batch in batches] == [[2, 3], [5], [4], [1]]
    assert rows == (slice(0, 5), slice(5, 10), slice(10, 14), slice(14, 15))
    assert series == (slice(0, 2), slice(2, 3), slice(2, 3), slice(3, 4))
    values = np.concatenate([batch.values for batch in batches])
    assert_array_equal(values, np.concatenate(SERIES, dtype=np.float32), strict=True)


def test_iter_batches_never_splits_sequence(monkeypatch):
    monkeypatch.setattr(collection, "BATCH_VALUES", 12)
    sequences = SeriesCollection(SERIES, np.dtype(np.float64), is_stream=False)
    batches, rows, series = zip(*sequences.iter_batches("error"), strict=True)
    assert [batch.lengths.tolist() for batch in batches] == [[2, 3], [9], [1]]
    assert rows == series == (slice(0, 2), slice(2, 3), slice(3, 4))


@pytest.mark.parametrize(("is_stream", "expected_length"), [(True, 4), (False, 3)])
def test_iter_batches_strips_padding_only_from_sequences(is_stream, expected_length):
    values = np.array([[1], [np.nan], [2], [np.nan]])
    series = SeriesCollection([values], values.dtype, is_stream=is_stream)
    [(batch, _, _)] = series.iter_batches("carry")
    assert_array_equal(batch.values, values[:expected_length])


def test_transform_independent_of_batch_size(monkeypatch):
    padded = np.where(np.arange(20) < 8 + np.arange(12)[:, None], TABLE, np.nan)
    incomplete = replace_value(TABLE, np.s_[1:9, 3], np.nan)
    streams = [incomplete, incomplete[2:4], incomplete[:1]]
    expected_features = transform_sequences(padded, pooling="mean")
    expected_states = transform_streams(streams, missing="carry")

    monkeypatch.setattr(collection, "BATCH_VALUES", 70)
    assert_allclose(transform_sequences(padded, pooling="mean"), expected_features, atol=1e-12)
    states = transform_streams(streams, missing="carry")
    assert_allclose(np.vstack(states), np.vstack(expected_states), atol=1e-12)
    with pytest.raises(ValueError, match="sequence 10 of X, at step 4"):
        transform_sequences(replace_value(TABLE, (10, 4), np.inf))
    with pytest.raises(ValueError, match="step 10 of series 1"):
        transform_streams([TABLE, replace_value(TABLE, (10, 4), np.inf)])
