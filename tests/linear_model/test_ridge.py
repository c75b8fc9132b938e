import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, RidgeCV
from support.readouts import (
    make_regression_problem,
    parametrize_fit_intercept,
    parametrize_shape,
    parametrize_use_qr,
    split_into_batches,
)

from sklearn_esn._engine import OnlineLearner
from sklearn_esn._linear_model.ridge import RidgePath, make_rls_state, solve_ridge
from sklearn_esn._linear_model.statistics import accumulate_statistics, merge_statistics
from sklearn_esn._persistence.serialization import deserialize, serialize


def fit_ridge(X, Y, alpha, weights=None, *, fit_intercept=True, use_qr=False):
    statistics = accumulate_statistics([(X, Y, weights)], use_qr=use_qr)
    return solve_ridge(statistics, alpha, fit_intercept)


def make_online_learner(X, Y, alpha=0.5, fit_intercept=True, use_qr=False):
    """Return a learner that continues a ridge fit, and that fit's ``[coef, intercept]``."""
    statistics = accumulate_statistics([(X, Y, None)], use_qr=use_qr)
    readout, _ = solve_ridge(statistics, alpha, fit_intercept)
    learner = OnlineLearner(make_rls_state(statistics, alpha, fit_intercept))
    return learner, np.column_stack([readout.coef, readout.intercept])


def update_online(learner, params, X, Y, weights, forgetting):
    for x, y, weight in zip(X, Y, weights, strict=True):
        errors = y - params @ np.append(x, 1)
        params += np.outer(errors, learner.add_sample(x, weight, forgetting))


@parametrize_shape
@parametrize_use_qr
@parametrize_fit_intercept
def test_solve_ridge_matches_sklearn(shape, use_qr, fit_intercept):
    X, Y, weights = make_regression_problem(*shape)
    batches = split_into_batches((X, Y, weights), 7)
    parts = [accumulate_statistics([batch], use_qr=use_qr) for batch in batches]
    halves = [functools.reduce(merge_statistics, half) for half in (parts[:3], parts[3:])]
    expected = Ridge(0.7, fit_intercept=fit_intercept).fit(X, Y, weights)
    for statistics in accumulate_statistics(batches, use_qr=use_qr), merge_statistics(*halves):
        path = RidgePath(statistics, fit_intercept)
        for readout, _ in solve_ridge(statistics, 0.7, fit_intercept), path.solve_alpha(0.7):
            assert_allclose(readout.coef, expected.coef_, atol=1e-9)
            assert_allclose(readout.intercept, expected.intercept_, atol=1e-9)


@parametrize_fit_intercept
def test_estimate_errors_leave_one_out_matches_ridge_cv(fit_intercept):
    X, Y, weights = make_regression_problem(60, 80)
    path = RidgePath(accumulate_statistics([(X, Y, weights)]), fit_intercept, same_units=True)
    expected = RidgeCV(path.alphas, fit_intercept=fit_intercept, store_cv_results=True)
    expected.fit(X, Y, weights)
    assert_allclose(
        path.estimate_errors(path.alphas), expected.cv_results_.sum(axis=1).mean(axis=0)
    )
    assert path.select_alpha() == expected.alpha_


@parametrize_use_qr
def test_estimate_errors_matches_gcv_definition(use_qr):
    X, Y, _ = make_regression_problem(90, 20)
    centered = X - X.mean(axis=0)
    hat = centered @ np.linalg.solve(centered.T @ centered + 5 * np.eye(20), centered.T) + 1 / 90
    expected = ((Y - hat @ Y) ** 2).sum() / 90 / (1 - hat.trace() / 90) ** 2
    path = RidgePath(accumulate_statistics([(X, Y, None)], use_qr=use_qr), same_units=True)
    assert_allclose(path.estimate_errors([5]), expected)


@parametrize_use_qr
@pytest.mark.parametrize("n_rows", [59, 60, 61, 62, 63])
def test_solve_ridge_has_no_error_peak_at_interpolation_threshold(n_rows, use_qr):
    for seed in range(20):
        X, Y, _ = make_regression_problem(400, 60, seed)
        readout, _ = fit_ridge(X[:n_rows], Y[:n_rows, :1], "auto", use_qr=use_qr)
        assert np.mean((readout(X[100:]) - Y[100:, :1]) ** 2) < 1.3 * Y[:, 0].var()


@parametrize_shape
@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_solve_ridge_is_invariant_to_feature_scale_and_offset(shape, scale, offset):
    X, Y, _ = make_regression_problem(*shape)
    expected, _ = fit_ridge(X, Y, "auto")
    actual, _ = fit_ridge(X * scale + offset, Y, "auto")
    assert_allclose(actual.coef * scale, expected.coef, atol=1e-5)


@parametrize_use_qr
@pytest.mark.parametrize("n_rows", [1, 2, 5, 700])
@pytest.mark.parametrize("value", [0.0, 0.1])
@pytest.mark.parametrize("alpha", ["auto", 0.0])
def test_solve_ridge_constant_features_predict_mean(n_rows, value, alpha, use_qr):
    _, Y, _ = make_regression_problem(n_rows, 8)
    readout, _ = fit_ridge(np.full((n_rows, 8), value), Y, alpha, use_qr=use_qr)
    assert_allclose(readout.coef, 0, atol=1e-6)
    assert_allclose(readout.intercept, Y.mean(axis=0), atol=1e-6)


@parametrize_shape
def test_solve_ridge_zero_alpha_gives_minimum_norm_solution(shape):
    X, Y, _ = make_regression_problem(*shape)
    X[:, 1] = X[:, 0]
    X[1] = X[0]
    readout, _ = fit_ridge(X, Y, 0.0, fit_intercept=False)
    assert_allclose(readout.coef.T, np.linalg.lstsq(X, Y, rcond=1e-10)[0], atol=1e-7)


def test_solve_ridge_qr_form_resolves_smaller_alpha_than_gram_form():
    t = np.linspace(0, 1, 3000)
    X = np.vander(t, 25)
    Y = np.sin(12 * t)[:, None]

    def compute_max_error(use_qr):
        statistics = accumulate_statistics(split_into_batches((X, Y, t + 1), 4), use_qr=use_qr)
        readout, _ = solve_ridge(statistics, 1e-22)
        return np.abs(readout(X) - Y).max()

    assert compute_max_error(use_qr=True) < 1e-8 < 1e-6 < compute_max_error(use_qr=False)


@parametrize_shape
def test_solve_ridge_weights_equal_repeated_rows(shape):
    X, Y, _ = make_regression_problem(*shape)
    counts = np.arange(len(X)) % 4
    Y[counts == 0] = np.nan
    weighted, _ = fit_ridge(X, Y, 1.0, counts)
    repeated, _ = fit_ridge(X.repeat(counts, axis=0), Y.repeat(counts, axis=0), 1.0)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-10)


@parametrize_shape
@parametrize_use_qr
def test_solve_ridge_alpha_is_invariant_to_output_scale(shape, use_qr):
    X, Y, _ = make_regression_problem(*shape, noise=np.array([0.01, 0.01, 30]))
    alphas = {
        fit_ridge(X, Y * scales, "auto", use_qr=use_qr)[1]
        for scales in ([1, 1, 1], [1e-6, 1, 1e6], [1e6, 1, 1e-6])
    }
    assert len(alphas) == 1


def test_compute_coefficients_matches_sklearn_for_all_alphas():
    X, Y, weights = make_regression_problem(300, 90)
    path = RidgePath(accumulate_statistics([(X, Y, weights)]))
    coefs, intercepts = path.compute_coefficients(path.alphas)
    for alpha, coef, intercept in zip(path.alphas, coefs, intercepts, strict=True):
        expected = Ridge(alpha).fit(X, Y, weights)
        assert_allclose(coef, expected.coef_, atol=1e-10)
        assert_allclose(intercept, expected.intercept_, atol=1e-10)


@parametrize_shape
@parametrize_use_qr
@parametrize_fit_intercept
@pytest.mark.parametrize("forgetting", [1.0, 0.95])
def test_make_rls_state_continues_ridge_fit(shape, use_qr, fit_intercept, forgetting):
    X, Y, weights = make_regression_problem(*shape)
    learner, params = make_online_learner(X[:-9], Y[:-9], 0.5, fit_intercept, use_qr)
    update_online(learner, params, X[-9:], Y[-9:], weights[-9:], forgetting)
    weights[:-9] = 1
    weights[-9:] /= forgetting ** np.arange(1, 10)
    expected = Ridge(0.5, fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_allclose(params[:, :-1], expected.coef_, atol=1e-9)
    assert_allclose(params[:, -1], expected.intercept_, atol=1e-9)


def test_rls_recovers_from_forgetting_on_constant_input():
    X, Y, _ = make_regression_problem(400, 20, noise=0.0)
    learner, params = make_online_learner(X[:100], 0 * Y[:100])
    update_online(learner, params, X[[0] * 9000], Y[[0] * 9000], np.ones(9000), 0.9)
    update_online(learner, params, X[100:], Y[100:], np.ones(300), 0.9)
    assert_allclose(X @ params[:, :-1].T + params[:, -1], Y, atol=1e-6)


def test_deserialize_resumes_rls_state_and_rejects_invalid_state():
    X, Y, _ = make_regression_problem(60, 20)
    learner, _ = make_online_learner(X, Y)
    learner.add_sample(X[0], 1.0, 0.99)
    state = serialize(learner.state)
    restored = OnlineLearner(deserialize(state))
    assert_array_equal(restored.add_sample(X[1], 1, 0.99), learner.add_sample(X[1], 1, 0.99))
    for fields in {"n_weights": 22}, {"root": state["root"][:-1]}, {"inflation": np.zeros(1)}:
        with pytest.raises(ValueError, match="Invalid model state"):
            deserialize(state | fields)
