import copy
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from support.readouts import (
    make_regression_problem,
    parametrize_shape,
    parametrize_use_qr,
    split_into_batches,
)
from threadpoolctl import threadpool_info

from sklearn_esn._linear_model.ridge import make_rls_state, solve_ridge
from sklearn_esn._linear_model.statistics import (
    accumulate_statistics,
    check_readout_memory,
    merge_statistics,
)
from sklearn_esn._linear_model.validation import fit_ridge_cv
from sklearn_esn._persistence.serialization import deserialize, serialize


def fit_float32_and_float64(batch, **options):
    """Return the cross-validated fits with and without `use_float32_gram`."""
    return [
        fit_ridge_cv(accumulate_statistics([batch], use_float32_gram=flag, **options), "auto")
        for flag in (True, False)
    ]


@parametrize_shape
@parametrize_use_qr
def test_ridge_statistics_are_immutable(shape, use_qr):
    X, Y, weights = make_regression_problem(*shape)
    statistics = accumulate_statistics([(X, Y, weights)], use_qr=use_qr, subsample_size=9)
    expected = copy.deepcopy(statistics)
    merge_statistics(statistics, statistics)
    solve_ridge(statistics, 1.0)
    solve_ridge(statistics, "auto", fit_intercept=False)
    make_rls_state(statistics, 1, fit_intercept=True)
    with pytest.raises(ValueError, match="NaN"):
        accumulate_statistics([(X, Y, None), (X * np.nan, Y, None)], initial=statistics)
    X[:] = Y[:] = weights[:] = 0
    assert_equal(serialize(statistics), serialize(expected))


def test_merge_statistics_subsample_is_independent_of_batching():
    data = make_regression_problem(500, 5)
    expected = accumulate_statistics([data], subsample_size=40)
    parts = [
        accumulate_statistics([batch], subsample_size=40) for batch in split_into_batches(data, 9)
    ]
    merged = functools.reduce(merge_statistics, parts)
    assert_array_equal(np.sort(merged.samples.weights), np.sort(expected.samples.weights))


def test_accumulate_statistics_rejects_invalid_input():
    X, Y, weights = make_regression_problem(9, 3)
    with pytest.raises(ValueError, match="weight is zero"):
        solve_ridge(accumulate_statistics([(X, Y, 0 * weights)]), 1.0)
    with pytest.raises(ValueError, match="negative"):
        accumulate_statistics([(X, Y, -weights)])
    with pytest.raises(ValueError, match="2 outputs"):
        accumulate_statistics([(X, Y, None), (X, Y[:, :2], None)])
    with pytest.raises(ValueError, match="2,000,000 features"):
        check_readout_memory(10**7, 2 * 10**6)


def test_accumulate_statistics_on_threads_matches_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(1e3, 1, (9000, 20))
    Y = rng.normal(size=(9000, 2))
    weights = rng.random(9000)
    weights[:100] = 0
    thread_limits = threadpool_info()
    readout, _ = solve_ridge(accumulate_statistics([(X, Y, weights)]), 0.5)
    assert_allclose(readout.coef, Ridge(0.5).fit(X, Y, weights).coef_, rtol=1e-7)
    assert threadpool_info() == thread_limits


def test_check_readout_memory_does_not_overflow_int32():
    with pytest.raises(ValueError, match="2,097,152 features"):
        check_readout_memory(np.int32(2**21), np.int32(2**21))


def test_float32_gram_readout_is_close_to_float64():
    X, Y, weights = make_regression_problem(9000, 1210)
    X = (X + 100).astype(np.float32)
    batches = split_into_batches((X, Y + 1.7e9, weights), 5)
    first = accumulate_statistics(batches[:1], use_float32_gram=True)
    second = accumulate_statistics(batches[1:], use_float32_gram=True)
    actual, _ = solve_ridge(merge_statistics(first, second), 10.0)
    expected, _ = solve_ridge(accumulate_statistics(batches), 10.0)
    assert 0 < np.abs(actual.coef - expected.coef).max() < 1e-5
    assert_allclose(actual(X[:100]), expected(X[:100]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("n_rows", [700, 1500])
@pytest.mark.parametrize(
    "case",
    ["well_conditioned", "ill_conditioned", "huge", "tiny", "tiny_weights", "uneven_weights"],
)
def test_float32_gram_is_used_only_without_accuracy_loss(case, n_rows):
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(n_rows + 300, 20))
    X = np.tanh(latents @ rng.normal(0, 0.3, (20, 1210)) + rng.normal(size=1210))
    if case == "ill_conditioned":  # one direction dominates the variance
        X += 1e3 * rng.normal(size=(len(X), 1))
    X = (X * {"huge": 1e25, "tiny": 1e-25}.get(case, 1)).astype(np.float32)
    Y = latents[:, :1] + rng.normal(0, 0.3, (len(X), 1))
    weights = np.full(n_rows, 1e-50 if case == "tiny_weights" else 1.0)
    weights[5] *= 1e6 if case == "uneven_weights" else 1
    actual, expected = fit_float32_and_float64((X[300:], Y[300:], weights), subsample_size=300)
    assert r2_score(expected.readout(X[:300]), actual.readout(X[:300])) > 0.9999
    assert actual.holdout.compute_r2() == pytest.approx(expected.holdout.compute_r2(), abs=1e-3)
    is_float64_fallback = np.array_equal(actual.readout.coef, expected.readout.coef)
    assert is_float64_fallback == (case != "well_conditioned")


def test_float32_gram_holdout_is_accurate_for_near_duplicate_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(700) // 2
    Y = rng.normal(size=(350, 1))
    X = (Y + rng.normal(0, 9, (350, 1210)))[groups] + rng.normal(0, 0.01, (700, 1210))
    actual, expected = fit_float32_and_float64((X.astype(np.float32), Y[groups], None, groups + 1))
    assert 0 < np.abs(actual.holdout.scores - expected.holdout.scores).max() < 1e-3


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"form": "rows"},
        {"form": "dual"},
        {"n_rows": 3},
        {"total_weight": -1.0},
        {"mean": np.zeros(3)},
        {"matrix": np.full((8, 8), np.nan)},
    ],
)
def test_deserialize_rejects_invalid_statistics(invalid_fields):
    state = serialize(accumulate_statistics([make_regression_problem(50, 5)], subsample_size=9))
    assert deserialize(state).n_rows == 50
    with pytest.raises(ValueError, match="Invalid model state"):
        deserialize(state | invalid_fields)
