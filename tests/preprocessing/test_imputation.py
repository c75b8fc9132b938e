import numpy as np
from numpy.testing import assert_array_equal

from sklearn_esn import ReservoirTransformer, StreamTransformer
from sklearn_esn._data.ragged import RaggedArray
from sklearn_esn._preprocessing.imputation import forward_fill

VALUES = np.array([[np.nan], [1], [np.nan], [np.nan], [2]])


def test_forward_fill_array_starts_from_zero():
    assert_array_equal(forward_fill(VALUES)[:, 0], [0, 1, 1, 1, 2])
    assert np.isnan(VALUES).sum() == 3


def test_forward_fill_does_not_cross_series_boundaries():
    actual = forward_fill(RaggedArray(VALUES, np.array([3, 2])), initial=[[7], [8]])
    assert_array_equal(actual[:, 0], [7, 1, 1, 8, 2])


def test_missing_carry_uses_last_value_or_channel_mean():
    incomplete = np.array([[np.nan, 1], [2, np.nan], [np.nan, np.nan], [6, 5]])
    imputed = np.array([[4, 1], [2, 1], [2, 1], [6, 5]])
    for transformer_class in (ReservoirTransformer, StreamTransformer):
        model = transformer_class(9, missing="carry", standardize_input=False)
        model.fit([incomplete, incomplete])
        expected = model.transform([imputed, imputed])
        assert_array_equal(model.transform([incomplete, incomplete]), expected)
