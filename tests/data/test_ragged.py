import numpy as np
from numpy.testing import assert_array_equal

from sklearn_esn._data.ragged import RaggedArray

SERIES = [np.arange(3)[:, None], np.arange(10, 11)[:, None], np.arange(20, 24)[:, None]]


def test_from_arrays_round_trips_through_split():
    ragged = RaggedArray.from_arrays(SERIES, np.float32)
    assert ragged.values.dtype == np.float32
    assert ragged.n_series == 3
    assert_array_equal(ragged.offsets, [0, 3, 4])
    assert_array_equal(ragged.ends, [3, 4, 8])
    for actual, expected in zip(ragged.split(), SERIES, strict=True):
        assert_array_equal(actual, expected)


def test_take_selects_series_in_given_order():
    subset = RaggedArray.from_arrays(SERIES).take(np.array([2, 1]))
    assert_array_equal(subset.lengths, [4, 1])
    assert_array_equal(subset.values[:, 0], [20, 21, 22, 23, 10])


def test_take_accepts_scalar_and_per_series_bounds():
    subset = RaggedArray.from_arrays(SERIES).take(np.array([0, 2]), 1, np.array([2, 4]))
    assert_array_equal(subset.lengths, [1, 3])
    assert_array_equal(subset.values[:, 0], [1, 21, 22, 23])
