import numpy as np
from numpy.testing import assert_allclose

from sklearn_esn import ReservoirRegressor, ReservoirTransformer

RANDOM_WALKS = np.random.default_rng(0).normal(size=(60, 120, 1)).cumsum(axis=1)


def test_regressor_defaults_capture_last_steps():
    X = np.random.default_rng(0).normal(size=(400, 30))
    y = X[:, -1] + X[:, -2] / 2
    assert ReservoirRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.98


def test_squash_features_auto_applies_to_default_poolings():
    def compute_features(**params):
        return ReservoirTransformer(50, random_state=0, **params).fit_transform(RANDOM_WALKS)

    features = compute_features(pooling=("ppv", "power", "roughness", "max"))
    assert np.abs(features).max() < 1
    assert not np.allclose(compute_features(squash_features=False), features)
    assert_allclose(features, compute_features())
    stds = np.arctanh(compute_features()).std(axis=0)
    assert np.quantile(stds, 0.75) < 1.5 * np.quantile(stds, 0.25)


def test_pooling_auto_depends_on_dataset_size():
    X = np.random.default_rng(0).normal(size=(2000, 4))
    small = ReservoirTransformer(5).fit(X[1:])
    large = ReservoirTransformer(5).fit(X)
    assert (small.pooling_[0], small.segments_) == ("ppv", 1)
    assert (large.pooling_[0], large.segments_) == ("mean", 2)
