import numpy as np
from sklearn.linear_model import RidgeClassifier

from sklearn_esn.datasets import make_heartbeats


def test_make_heartbeats_matches_mitbih_format():
    X, y = make_heartbeats(500, random_state=0)
    assert X.shape == (500, 187)
    assert (X.min(), X.max()) == (0, 1)
    assert (X[:, -1] == 0).mean() > 0.9
    assert np.bincount(y).tolist() == [360, 30, 50, 15, 45]
    assert set(make_heartbeats(34, random_state=0)[1]) == set(range(5))


def test_make_heartbeats_classes_partly_separable():
    X, y = make_heartbeats(2000, random_state=0)
    assert 0.85 < RidgeClassifier().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) < 0.97
