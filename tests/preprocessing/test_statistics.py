import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.inputs import TABLE, transform_sequences, transform_streams

from sklearn_esn import StreamTransformer


@pytest.mark.parametrize("transform", [transform_sequences, transform_streams])
@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-9, 0), (1e200, 0), (1e-200, 0)])
def test_standardization_is_affine_invariant(transform, scale, shift):
    assert_allclose(transform(TABLE * scale + shift), transform(TABLE), atol=1e-5)


@pytest.mark.parametrize("level", [0, 0.1, 1e9])
def test_constant_channel_has_unit_scale(level):
    model = StreamTransformer(9).fit(np.column_stack([np.full(99_999, level), np.arange(99_999)]))
    assert_allclose(model.input_scale_, [1, np.arange(99_999).std()])
    assert np.isfinite(transform_sequences(np.full((3, 9), level))).all()


@pytest.mark.parametrize(
    "outliers", [[-9999], [-9999] * 30, [1e6, -3e4, 500]], ids=["single", "repeated", "distinct"]
)
@pytest.mark.parametrize("is_binary", [False, True])
def test_robust_statistics_exclude_rare_outliers(outliers, is_binary):
    inliers = np.random.default_rng(0).normal(size=2000)
    if is_binary:
        inliers = (inliers > 0).astype(float)
    model = StreamTransformer(9).fit(np.insert(inliers, 700, outliers)[:, None])
    assert_allclose([*model.input_mean_, *model.input_scale_], [inliers.mean(), inliers.std()])
    assert model.input_bounds_.max() < 12


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_robust_statistics_include_sparse_pulses(noise):
    rng = np.random.default_rng(0)
    pulses = rng.normal(size=5000) * np.where(rng.random(5000) < 0.01, 1, noise)
    assert_allclose(StreamTransformer(9).fit(pulses[:, None]).input_scale_, pulses.std())


@pytest.mark.parametrize("sentinel", [-9999, 65535])
@pytest.mark.parametrize("n_rows", [30, 140])
def test_robust_statistics_exclude_run_of_sentinels(n_rows, sentinel):
    X = np.random.default_rng(0).normal(size=(600, 1))
    X[:n_rows] = sentinel
    assert StreamTransformer(9).fit(X).input_scale_ == pytest.approx(X[n_rows:].std())


def test_nearly_constant_channel_is_ignored_unless_only_channel():
    X = np.c_[np.random.default_rng(0).normal(size=300), np.arange(300) == 50]
    model = StreamTransformer(9).fit(X)
    assert_array_equal(model.transform(X + np.array([0, 1])), model.transform(X))
    assert StreamTransformer(9).fit(X[:, 1:]).input_scale_ == pytest.approx(X[:, 1].std())
