import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import r2_score
from support.readouts import (
    make_regression_problem,
    parametrize_fit_intercept,
    parametrize_shape,
    split_into_batches,
)

from sklearn_esn._linear_model.ridge import RidgePath
from sklearn_esn._linear_model.samples import VALIDATION_SIZE, compute_group_keys
from sklearn_esn._linear_model.statistics import accumulate_statistics, merge_statistics
from sklearn_esn._linear_model.validation import fit_ridge_cv


def fit_arrays(
    X, Y, weights=None, groups=None, alpha="auto", subsample_size=VALIDATION_SIZE, **options
):
    keys = None if groups is None else compute_group_keys(groups)
    statistics = accumulate_statistics([(X, Y, weights, keys)], subsample_size=subsample_size)
    return fit_ridge_cv(statistics, alpha, **options)


def make_low_rank_problem(n_rows, n_features, noise=0.5):
    """Return features with a decaying spectrum, like a reservoir's, and one target."""
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(n_rows, 6))
    X = np.tanh(latents @ rng.normal(0, 0.4, (6, n_features)) + rng.normal(size=n_features))
    return X, np.sin(latents[:, :1]) + latents[:, 1:2] + noise * rng.normal(size=(n_rows, 1))


@parametrize_shape
@parametrize_fit_intercept
def test_fit_ridge_cv_matches_sklearn(shape, fit_intercept):
    X, Y, weights = make_regression_problem(*shape)
    readout = fit_arrays(X, Y, weights, alpha=0.7, fit_intercept=fit_intercept).readout
    expected = Ridge(0.7, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_allclose(readout.coef, expected.coef_, atol=1e-9)
    assert_allclose(readout.intercept, expected.intercept_, atol=1e-9)


@parametrize_fit_intercept
@pytest.mark.parametrize("n_features", [6, 40])
@pytest.mark.parametrize("case", ["rows", "duplicates", "groups"])
def test_fit_ridge_cv_holdout_matches_refits(case, n_features, fit_intercept):
    X, Y, weights = make_regression_problem(24, n_features)
    folds = np.arange(24) if case == "rows" else np.sqrt(np.arange(24) * 3).astype(int)
    X = X[folds] if case == "duplicates" else X
    groups = folds if case == "groups" else None
    holdout = fit_arrays(X, Y, weights, groups, 2.0, fit_intercept=fit_intercept).holdout
    assert len(holdout.scores) == 24
    for target, score in zip(holdout.targets, holdout.scores, strict=True):
        row = np.flatnonzero(Y[:, 0] == target[0])
        train = folds != folds[row]
        refit = Ridge(2.0, fit_intercept=fit_intercept).fit(X[train], Y[train], weights[train])
        assert_allclose(score, refit.predict(X[row])[0])
    assert holdout.compute_r2() == pytest.approx(r2_score(holdout.targets, holdout.scores))


@pytest.mark.parametrize("shape", [(2100, 2100), (900, 30)])
def test_fit_ridge_cv_holdout_of_subsample_trains_on_all_other_rows(shape):
    X, Y = make_low_rank_problem(*shape)
    holdout = fit_arrays(X, Y, alpha=30.0, subsample_size=50).holdout
    train = Y[:, 0] != holdout.targets[0, 0]
    assert len(holdout.scores) < len(X)
    expected = Ridge(30.0).fit(X[train], Y[train]).predict(X[~train])
    assert_allclose(holdout.scores[0], expected.ravel())


@pytest.mark.parametrize("noise", [0.003, 0.5, 5])
@pytest.mark.parametrize("shape", [(40, 300), (400, 500), (1000, 100), (1000, 650)])
def test_fit_ridge_cv_alpha_is_near_leave_one_out_optimum(shape, noise):
    X, Y = make_low_rank_problem(*shape, noise)
    alphas = [fit_arrays(X, Y).alpha, *np.logspace(-8, 6, 29)]
    errors = RidgeCV(alphas, store_cv_results=True).fit(X, Y).cv_results_.mean(axis=(0, 1))
    assert errors[0] < 1.03 * errors.min()


@pytest.mark.parametrize("n_features", [100, 650])
def test_fit_ridge_cv_alpha_is_near_gcv_optimum_beyond_subsample(n_features):
    X, Y = make_low_rank_problem(1500, n_features)
    path = RidgePath(accumulate_statistics([(X, Y, None)]))
    alpha = fit_arrays(X, Y, subsample_size=200).alpha
    error, min_error = path.estimate_errors([alpha, path.select_alpha()])
    assert error < 1.005 * min_error


@pytest.mark.parametrize("n_features", [60, 140])
def test_fit_ridge_cv_has_no_error_peak_at_interpolation_threshold(n_features):
    for seed in range(20):
        X, Y, _ = make_regression_problem(600, n_features, seed)
        n_rows = n_features - seed % 2
        readout = fit_arrays(X[:n_rows], Y[:n_rows, :1]).readout
        assert r2_score(Y[200:, :1], readout(X[200:])) > -0.3


@pytest.mark.parametrize("n_features", [100, 300, 700])
def test_fit_ridge_cv_treats_duplicates_as_weights(n_features):
    X, Y = make_low_rank_problem(200, n_features)
    counts = 1 + np.arange(200) % 4
    repeated = fit_arrays(X.repeat(counts, 0), Y.repeat(counts, 0))
    weighted = fit_arrays(X, Y, counts)
    assert r2_score(weighted.readout(X), repeated.readout(X)) > 0.995
    assert repeated.holdout.compute_r2() == pytest.approx(weighted.holdout.compute_r2(), abs=0.03)


@pytest.mark.parametrize("n_features", [50, 400])
def test_fit_ridge_cv_interpolates_frequent_duplicates(n_features):
    rng = np.random.default_rng(0)
    indices = rng.integers(10, size=300)
    X = rng.normal(size=(10, n_features))[indices]
    Y = rng.normal(size=(10, 1))[indices]
    result = fit_arrays(X, Y)
    assert min(r2_score(Y, result.readout(X)), result.holdout.compute_r2()) > 0.99


@pytest.mark.parametrize(("n_features", "subsample_size"), [(900, 900), (200, 400)])
def test_fit_ridge_cv_groups_prevent_leakage(n_features, subsample_size):
    X, Y = make_low_rank_problem(2100, n_features)
    crops = X[:100].repeat(8, 0) + np.random.default_rng(1).normal(0, 0.01, (800, n_features))
    groups = np.arange(800) // 8
    grouped = fit_arrays(crops, Y[groups], groups=groups, subsample_size=subsample_size)
    ungrouped = fit_arrays(crops, Y[groups], subsample_size=subsample_size)
    score = r2_score(Y[100:], grouped.readout(X[100:]))
    assert score > r2_score(Y[100:], Ridge(10.0).fit(X[:100], Y[:100]).predict(X[100:])) - 0.03
    assert grouped.holdout.compute_r2() == pytest.approx(score, abs=0.08)
    assert ungrouped.holdout.compute_r2() > score + 0.15


def test_fit_ridge_cv_is_independent_of_batching():
    X, Y = make_low_rank_problem(1500, 80)
    data = X, Y, np.ones(1500), compute_group_keys(np.arange(1500) // 50)
    parts = [
        accumulate_statistics([batch], subsample_size=300) for batch in split_into_batches(data, 25)
    ]
    merged = fit_ridge_cv(functools.reduce(merge_statistics, parts), "auto")
    expected = fit_ridge_cv(accumulate_statistics([data], subsample_size=300), "auto")
    assert_allclose(merged.alpha, expected.alpha)
    assert_allclose(merged.holdout.compute_r2(), expected.holdout.compute_r2())


@pytest.mark.parametrize("shape", [(200, 300), (800, 650)])
def test_fit_ridge_cv_large_scale_noise_output_does_not_dominate(shape):
    X, Y = make_low_rank_problem(shape[0] + 500, shape[1], noise=0.05)
    with_noise = np.hstack([Y, 1e6 * np.random.default_rng(1).normal(size=Y.shape)])
    readout = fit_arrays(X[500:], with_noise[500:]).readout
    assert r2_score(Y[:500], readout(X[:500])[:, 0]) > 0.85


@pytest.mark.parametrize("n_rows", [1, 2, 5, 700])
@pytest.mark.parametrize("value", [0.0, 0.1])
@pytest.mark.parametrize("alpha", ["auto", 0.0])
def test_fit_ridge_cv_constant_features_predict_mean(n_rows, value, alpha):
    _, Y, _ = make_regression_problem(n_rows, 8)
    result = fit_arrays(np.full((n_rows, 8), value), Y, alpha=alpha)
    assert_allclose(result.readout.coef, 0, atol=1e-6)
    assert_allclose(result.readout.intercept, Y.mean(axis=0), atol=1e-6)
    assert np.isfinite(result.holdout.compute_r2())


@parametrize_shape
def test_fit_ridge_cv_zero_alpha_gives_minimum_norm_solution(shape):
    X, Y, _ = make_regression_problem(*shape)
    X[:, 1] = X[:, 0]
    X[1] = X[0]
    result = fit_arrays(X, Y, alpha=0.0, fit_intercept=False)
    assert_allclose(result.readout.coef.T, np.linalg.lstsq(X, Y, rcond=1e-10)[0], atol=1e-7)
    assert np.isfinite(result.holdout.scores).all()


@parametrize_shape
@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_fit_ridge_cv_is_invariant_to_feature_scale_and_offset(shape, scale, offset):
    X, Y, _ = make_regression_problem(*shape)
    readout = fit_arrays(X * scale + offset, Y).readout
    assert_allclose(readout.coef * scale, fit_arrays(X, Y).readout.coef, atol=1e-5)


def test_fit_ridge_cv_score_is_finite_with_dominant_weight():
    X, Y, weights = make_regression_problem(20, 30)
    weights[0] = 1e20
    assert np.isfinite(fit_arrays(X, Y, weights).holdout.compute_r2())


def test_fit_ridge_cv_score_is_nan_without_subsample():
    X, Y, _ = make_regression_problem(90, 30)
    result = fit_arrays(X, Y, alpha=0.7, subsample_size=0)
    assert_allclose(result.readout.coef, Ridge(0.7).fit(X, Y).coef_)
    assert np.isnan(result.holdout.compute_r2())
