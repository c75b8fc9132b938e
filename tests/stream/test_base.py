import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support.streams import LABELS, U, Y, make_transformer

from sklearn_esn import NVARTransformer, StreamClassifier, StreamRegressor, StreamTransformer
from sklearn_esn._io.streams import parse_streams


def get_expected_failed_checks(estimator):
    reason = "A row is a time step, so its output depends on the rows before it."
    return {
        "check_methods_subset_invariance": reason,
        "check_methods_sample_order_invariance": reason,
        "check_sample_weight_equivalence_on_dense_data": "Repeating a step changes the series.",
    }


@parametrize_with_checks(
    [
        StreamRegressor(StreamTransformer(30, leak_rate=1.0, bias_scaling=0.5)),
        StreamClassifier(StreamTransformer(30, leak_rate=1.0, bias_scaling=0.5)),
    ],
    expected_failed_checks=get_expected_failed_checks,
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", [StreamRegressor, StreamClassifier])
def test_column_names_consistency(estimator_class):
    estimator = estimator_class(make_transformer(), alpha=1.0)
    check_dataframe_column_names_consistency(estimator_class.__name__, estimator)


def test_predict_start_state():
    model = StreamRegressor(make_transformer(), alpha=1e-6).fit(U[:800], Y[:800])
    states = model.transformer_.transform(np.vstack([np.full((500, 1), U[:800].mean()), U]))
    expected = states[500:] @ model.coef_ + model.intercept_  # from the steady state
    continuation = model.predict(U[800:])
    assert_allclose(continuation, expected[800:], atol=1e-9)
    assert_allclose(model.predict(U[500:], history=U[:500]), expected[500:], atol=1e-9)
    assert_allclose(model.predict([U, U[:7]])[1], expected[:7], atol=1e-9)
    predictions = model.predict([U[500:], U[30:40]], history=[U[:500], U[:30]])
    assert_allclose(predictions[1], expected[30:40], atol=1e-9)
    assert_array_equal(model.predict(U[800:]), continuation)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(U[800:]), continuation)
    with pytest.raises(ValueError, match="history has 1 series, expected 2"):
        model.predict([U, U], history=U)


def test_fit_list_applies_washout_to_each_series():
    X = np.split(U, [300, 305, 700])
    y = np.split(Y, [300, 305, 700])
    model = StreamRegressor(make_transformer(), alpha=0.01, washout=10, initial_state="zero")
    states = model.fit(X, y).transformer_.transform(X)
    ridge = Ridge(0.01).fit(np.vstack([s[10:] for s in states]), np.hstack([t[10:] for t in y]))
    assert_allclose(model.predict(X[0]), ridge.predict(states[0]), atol=1e-9)
    assert model.score(X, y) == pytest.approx(r2_score(Y, ridge.predict(np.vstack(states))))
    with pytest.raises(ValueError, match="y must be a list"):
        model.fit(X, Y)


@pytest.mark.parametrize("feedback", [False, True, "changes"])
def test_partial_fit_matches_fit(feedback):
    transformer = make_transformer(standardize_input=False, bias_scaling=0)
    model = StreamRegressor(transformer, alpha=0.01, washout=10, output_feedback=feedback)
    expected = clone(model).fit(U[:900], Y[:900]).predict(U[900:])
    for rows in np.split(np.arange(900), [20, 21, 500, 501, 700]):
        model.partial_fit(U[rows], Y[rows])
    assert_allclose(model.predict(U[900:]), expected, atol=1e-8)


@pytest.mark.parametrize("is_list", [False, True])
def test_partial_fit_refits_after_small_first_batch(is_list):
    model = StreamRegressor(StreamTransformer(20, leak_rate=1), random_state=0)
    incremental = clone(model)
    X_batches = np.split(U, [16])
    y_batches = np.split(Y, [16])
    for X, y in zip(X_batches, y_batches, strict=True):
        incremental.partial_fit([X] if is_list else X, [y] if is_list else y)
    model.fit(X_batches if is_list else U, y_batches if is_list else Y)
    assert_array_equal(incremental.coef_, model.coef_)
    assert incremental.n_steps_seen_ == 1200


def test_partial_fit_with_enough_targets_fixes_params_and_drops_buffer():
    model = StreamRegressor(make_transformer()).partial_fit(U[:999], Y[:999])
    assert U[:999].tobytes() in pickle.dumps(model)
    model = clone(model).partial_fit(U, Y)
    assert U[:100].tobytes() not in pickle.dumps(model)
    expected = (model.transformer_.input_mean_, model.alpha_)
    model.partial_fit(np.tile(U, (2, 1)) / 2, np.tile(Y, 2))
    assert (model.transformer_.input_mean_, model.alpha_) == expected


def test_partial_fit_reselects_alpha_after_constant_first_batch():
    model = StreamRegressor(make_transformer()).partial_fit(U[:50], np.full(50, 0.4))
    assert model.partial_fit(U[50:900], Y[50:900]).score(U[900:], Y[900:]) > 0.5


def test_partial_fit_learns_from_initially_constant_channel():
    flag = np.random.default_rng(0).integers(2, size=1200)
    model = StreamRegressor(make_transformer(), alpha=1e-6).partial_fit(np.c_[U, 0 * flag], Y)
    model.partial_fit(np.c_[U, flag][:1000], (Y + 5 * flag)[:1000])
    assert model.score(np.c_[U, flag][1000:], (Y + 5 * flag)[1000:]) > 0.99


def test_predict_uses_modified_fitted_attributes():
    model = StreamRegressor(make_transformer(), alpha=0.01).fit(U, Y)
    y_pred = model.predict(U)
    model.intercept_ += 0.1
    assert_allclose(model.predict(U), y_pred + 0.1)
    model.transformer_.input_weights_[:] = 0
    assert np.ptp(model.predict(U)[200:]) < 1e-9
    with pytest.raises(ValueError, match="Invalid model state"):
        model.coef_ = np.ones(3)


def test_fit_and_score_exclude_missing_targets():
    is_missing = np.arange(1200) % 3 == 0
    y = np.where(is_missing, np.nan, Y)
    model = StreamRegressor(make_transformer(), alpha=0.01, washout=0, initial_state="zero")
    states = model.fit(U, y).transformer_.transform(U)
    ridge = Ridge(0.01).fit(states[~is_missing], Y[~is_missing])
    assert_allclose(model.coef_, ridge.coef_, atol=1e-8)
    expected_score = r2_score(Y[~is_missing], model.predict(U)[~is_missing])
    assert model.score(U, y) == pytest.approx(expected_score)

    classifier = StreamClassifier(make_transformer(), alpha=0.01)
    weighted = clone(classifier).fit(U, LABELS, sample_weight=~is_missing)
    for labels in (
        np.where(is_missing, None, LABELS),
        pd.Series(LABELS, dtype="string").mask(is_missing),
        np.ma.array(LABELS, mask=is_missing),
        [np.nan if is_missing[t] else label for t, label in enumerate(LABELS.tolist())],
    ):
        assert_allclose(classifier.fit(U, labels).coef_, weighted.coef_)
        assert classifier.score(U, labels) == pytest.approx(weighted.score(U, LABELS, ~is_missing))


@pytest.mark.parametrize("length", [1, 10])
def test_fit_rejects_series_within_washout(length):
    with pytest.raises(ValueError, match="washout=10 leaves no step"):
        StreamRegressor(washout=10).fit(U[:length], Y[:length])


def test_fit_with_one_step_after_washout():
    assert_allclose(StreamRegressor(washout=10).fit(U[:11], Y[:11]).predict(U[:5]), Y[10])


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_score_is_invariant_to_affine_scaling(scale, offset):
    X = np.column_stack([U, np.ones(1200)])
    expected = StreamRegressor(make_transformer()).fit(X[:900], Y[:900]).score(X[900:], Y[900:])
    X = X * scale + offset
    y = Y * scale + offset
    score = StreamRegressor(make_transformer()).fit(X[:900], y[:900]).score(X[900:], y[900:])
    assert score == pytest.approx(expected, abs=0.01)


def test_fit_with_custom_readout():
    model = StreamRegressor(make_transformer(), readout=Ridge(0.01)).fit(U[:900], Y[:900])
    ridge = StreamRegressor(make_transformer(), alpha=0.01).fit(U[:900], Y[:900])
    assert_allclose(model.predict(U[900:], U[:50]), ridge.predict(U[900:], U[:50]), atol=1e-9)
    assert not hasattr(model, "partial_fit")

    sgd = StreamRegressor(make_transformer(), readout=SGDRegressor(), random_state=0)
    first_readout = sgd.partial_fit(U[:100], Y[:100]).readout_
    assert sgd.partial_fit(U[100:], Y[100:]).readout_.t_ > first_readout.t_

    classifier = StreamClassifier(make_transformer(), readout=LogisticRegression())
    states = classifier.fit(U[:900], LABELS[:900]).transformer_.transform(U)[900:]
    assert_allclose(classifier.predict_proba(U[900:]), classifier.readout_.predict_proba(states))


def test_fit_rejects_column_mismatch_with_frozen_transformer():
    X = pd.DataFrame({"a": U[:, 0], "b": Y})
    with pytest.raises(ValueError, match="frozen transformer"):
        StreamRegressor(FrozenEstimator(make_transformer().fit(X))).fit(X[["b", "a"]], Y)


def test_grid_search_with_pipeline_and_time_series_split():
    pipeline = make_pipeline(StandardScaler(), StreamRegressor(make_transformer()))
    grid = {"streamregressor__transformer__spectral_radius": [0.0, 0.9]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2)).fit(U, Y)
    assert list(search.best_params_.values()) == [0.9]


def test_fit_accepts_only_stream_transformers():
    y = U[:, 0] * np.roll(U[:, 0], 1)
    assert StreamRegressor(NVARTransformer()).fit(U[:900], y[:900]).score(U[900:], y[900:]) > 0.999
    with pytest.raises(TypeError, match="must be a StreamTransformer"):
        StreamRegressor(StandardScaler()).fit(U, Y)


def test_increase_alpha_until_stable_bounds_closed_loop():
    y = 1.02 ** np.arange(200) + Y[:200] / 100
    transformer = make_transformer(5, input_scaling=0.01)
    model = StreamRegressor(transformer, alpha=1e-9, output_feedback=True, include_input=True)
    assert model.fit(U[:200], y).predict([U])[0].max() > 1.9 * y.max()
    model._increase_alpha_until_stable(parse_streams([U]))
    assert model.predict([U])[0].max() < 1.9 * y.max()
    assert model.alpha_ > 1e-9
