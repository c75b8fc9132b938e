import numpy as np
from numpy.testing import assert_array_equal

from sklearn_esn._preprocessing.encoding import one_hot_encode


def test_one_hot_encode_gives_zero_rows_for_missing_and_unknown():
    indicators = one_hot_encode(np.array([0, 1, -1, 2]), [1, -1, 0], n_categories=2)
    assert_array_equal(indicators, [[0, 1], [0, 0], [0, 0], [1, 0]])


def test_one_hot_encode_all_missing():
    assert_array_equal(one_hot_encode(np.array([-1, -1]), [], n_categories=1), [[0], [0]])
