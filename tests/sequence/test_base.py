import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support.sequences import make_sine_waves, make_small_transformer

from sklearn_esn import ReservoirClassifier, ReservoirRegressor, ReservoirTransformer

BATCH_FEATURES_PATH = "sklearn_esn._sequence.features.MAX_BATCH_FEATURES"
parametrize_predictor = pytest.mark.parametrize(
    "predictor_class", [ReservoirClassifier, ReservoirRegressor]
)


@parametrize_with_checks(
    [ReservoirClassifier(ReservoirTransformer(40)), ReservoirRegressor(ReservoirTransformer(40))],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "the transformer ignores sample weights"
    },
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@parametrize_predictor
def test_dataframe_column_names_consistency(predictor_class):
    model = predictor_class(make_small_transformer())
    check_dataframe_column_names_consistency(predictor_class.__name__, model)


@pytest.mark.parametrize("n_sequences", [30, 300])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fit_matches_sklearn_ridge_on_features(n_sequences, fit_intercept, monkeypatch):
    monkeypatch.setattr(BATCH_FEATURES_PATH, 1)
    X, y = make_sine_waves(n_sequences)
    weights = np.random.default_rng(0).uniform(0, 2, n_sequences)
    params = {"alpha": 0.1, "fit_intercept": fit_intercept}
    targets = np.column_stack([y, X[:, 0]])
    regressor = ReservoirRegressor(make_small_transformer(), **params).fit(X, targets, weights)
    features = regressor.transformer_.transform(X)
    expected = Ridge(**params).fit(features, targets, weights).predict(features)
    assert_allclose(regressor.predict(X), expected, atol=1e-9)

    params["class_weight"] = {0: 3.0, 1: 1.0, 2: 0.5}
    classifier = ReservoirClassifier(make_small_transformer(), **params).fit(X, y, weights)
    features = classifier.transformer_.transform(X)
    expected = RidgeClassifier(**params).fit(features, y, weights).decision_function(features)
    assert_allclose(classifier.decision_function(X), expected, atol=1e-9)


@parametrize_predictor
@pytest.mark.parametrize("n_sequences", [30, 120])
def test_partial_fit_and_weights_equal_repeated_sequences(predictor_class, n_sequences):
    X, y = make_sine_waves(n_sequences)
    counts = np.arange(n_sequences) % 4
    incremental = predictor_class(FrozenEstimator(make_small_transformer().fit(X)), alpha=0.01)
    repeated = clone(incremental).fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = clone(incremental).fit(X, y, counts)
    fit_params = {"classes": [0, 1, 2]} if predictor_class is ReservoirClassifier else {}
    for rows in np.array_split(np.argsort(y), 6):
        incremental.partial_fit(X[rows], y[rows], sample_weight=counts[rows], **fit_params)
    for model in weighted, incremental:
        assert_allclose(model.coef_, repeated.coef_, atol=1e-9)
        assert_allclose(model.intercept_, repeated.intercept_, atol=1e-9)


def test_partial_fit_reuses_transformer_and_reselects_alpha_when_rows_double():
    X, y = make_sine_waves(400, noise=1.0)
    model = ReservoirRegressor(make_small_transformer(views="values")).partial_fit(X[:10], y[:10])
    frozen = FrozenEstimator(model.transformer_)
    initial_alpha = model.alpha_
    assert model.partial_fit(X[10:19], y[10:19]).alpha_ == initial_alpha
    model.partial_fit(X[19:], y[19:])
    expected = ReservoirRegressor(frozen).fit(X, y)
    assert model.alpha_ == expected.alpha_ != initial_alpha
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)


def test_partial_fit_error_leaves_model_unchanged():
    X, y = make_sine_waves(90)
    model = ReservoirClassifier(make_small_transformer(), keep_statistics=True).fit(X, y)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit(X, y + 1)
    X[-1, 3] = np.inf
    with pytest.raises(ValueError, match="sequence 89"):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == expected


def test_fit_warns_if_time_is_last_axis():
    X, y = make_sine_waves(12)
    with pytest.warns(UserWarning, match="transpose"):
        ReservoirClassifier(make_small_transformer()).fit(X[:, None, :], y)


def test_cross_val_score_is_equal_for_ragged_input_formats():
    X, y = make_sine_waves(30)
    ragged = [row[: 25 + index % 16] for index, row in enumerate(X)]
    padded = np.array([np.pad(row, (0, 40 - len(row)), constant_values=np.nan) for row in ragged])
    labels = np.array(["a", "b", "c"])[y]
    model = ReservoirClassifier(make_small_transformer())
    expected = cross_val_score(model, ragged, labels, cv=2, scoring="neg_log_loss")
    for sequences in padded, pd.Series(ragged), [row.tolist() for row in ragged]:
        scores = cross_val_score(model, sequences, labels, cv=2, scoring="neg_log_loss")
        assert_allclose(scores, expected)


def test_random_state_overrides_cloned_but_not_frozen_transformer():
    X, y = make_sine_waves(12)
    transformer = make_small_transformer()
    assert ReservoirRegressor(transformer, random_state=5).fit(X, y).transformer_.random_state == 5
    assert transformer.random_state == 0
    assert not hasattr(transformer, "bias_")
    frozen = FrozenEstimator(transformer.fit(X))
    assert ReservoirRegressor(frozen, random_state=5).fit(-X, y).transformer_ is frozen


def test_predictors_reject_invalid_input():
    X, y = make_sine_waves(12)
    transformer = make_small_transformer()
    with pytest.raises(TypeError, match="must be a ReservoirTransformer"):
        ReservoirClassifier(StandardScaler()).fit(X, y)
    with pytest.raises(ValueError, match="12 sequences and 11 targets"):
        ReservoirRegressor(transformer).fit(X, y[1:])
    with pytest.raises(ValueError, match="Pass a dict"):
        ReservoirClassifier(transformer, class_weight="sqrt").partial_fit(X, y, classes=[0, 1, 2])
    with pytest.raises(ValueError, match="transpose"):
        ReservoirRegressor(transformer).fit(X[:, :, None], y).predict(X[:, None, :])


def test_keep_statistics_controls_stored_features_and_partial_fit():
    X, y = make_sine_waves(300)
    default = ReservoirClassifier(random_state=0).fit(X, y)
    with_statistics = ReservoirClassifier(random_state=0, keep_statistics=True).fit(X, y)
    feature_bytes = default.transformer_.transform(X[:1]).tobytes()
    assert feature_bytes in pickle.dumps(with_statistics)
    assert feature_bytes[:64] not in pickle.dumps(default)
    assert len(pickle.dumps(default)) < 2e6
    assert not hasattr(default, "partial_fit")
    with pytest.raises(AttributeError, match="keep_statistics=True"):
        default.partial_fit(X, y)
    assert_array_equal(with_statistics.coef_, default.coef_)
    assert not np.allclose(with_statistics.partial_fit(X + 1, y).coef_, default.coef_)


def test_partial_fit_with_frozen_views_equals_fit():
    X, y = make_sine_waves(90)
    model = ReservoirClassifier(ReservoirTransformer(64), random_state=0).fit(X, y)
    incremental = ReservoirClassifier(FrozenEstimator(model.transformer_), alpha=model.alpha_)
    for rows in slice(40), slice(40, None):
        incremental.partial_fit(X[rows], y[rows], classes=range(3))
    assert len(model.transformer_.views_) > 1
    assert_allclose(incremental.coef_, model.coef_, atol=1e-8)


def test_fit_holds_out_groups_and_requests_their_routing():
    rng = np.random.default_rng(0)
    groups = np.arange(120) // 4
    X = rng.normal(size=(30, 30))[groups] + 0.05 * rng.normal(size=(120, 30))
    y = rng.normal(size=30)[groups]  # predictable only from other rows of the same group
    model = ReservoirRegressor(ReservoirTransformer(64), random_state=0)
    assert model.fit(X, y).validation_score_ > 0.9
    assert model.fit(X, y, groups=groups).validation_score_ < 0.3
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(3), "params": {"groups": groups}, "return_estimator": True}
        assert cross_validate(model, X, y, **options)["estimator"][0].validation_score_ < 0.5
    with pytest.raises(ValueError, match="groups has 119 labels for 120"):
        model.fit(X, y, groups=groups[1:])


@parametrize_predictor
def test_validation_score_estimates_test_score(predictor_class):
    X, y = make_sine_waves(900, noise=1.0)
    model = predictor_class(ReservoirTransformer(64), random_state=0).fit(X[:300], y[:300])
    assert model.validation_score_ == pytest.approx(model.score(X[300:], y[300:]), abs=0.08)


def test_targets_are_aligned_by_column_name_and_index():
    X, y = make_sine_waves(30)
    X = pd.Series(list(X), [f"s{row}" for row in range(30)])
    Y = pd.DataFrame({"u": y, "v": 100.0 - y}, X.index)
    model, swapped = (
        ReservoirRegressor(make_small_transformer()).partial_fit(X, Y).partial_fit(X, Y[names])
        for names in (["u", "v"], ["v", "u"])
    )
    assert_array_equal(model.coef_, swapped.coef_)
    assert model.score(X, Y[["v", "u"]]) == model.score(X, Y)
    with pytest.raises(ValueError, match="index of y does not match"):
        model.score(X, Y[::-1])
    with pytest.raises(ValueError, match="index of groups does not match"):
        model.fit(X, Y, groups=Y["u"][::-1])


def test_decision_function_is_independent_of_batch():
    X, y = make_sine_waves(70)
    X = X.astype(np.float32)
    model = ReservoirClassifier(random_state=0).fit(X, y)
    assert_allclose(model.decision_function(X[5:6]), model.decision_function(X)[5:6], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predict_preserves_input_dtype(dtype):
    X, y = make_sine_waves(12)
    transformer = make_small_transformer()
    assert ReservoirRegressor(transformer).fit(X, y).predict(X.astype(dtype)).dtype == dtype
    assert ReservoirClassifier(transformer).fit(X, y).predict_proba(X.astype(dtype)).dtype == dtype


def test_fit_memmap_does_not_allocate_full_feature_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(BATCH_FEATURES_PATH, 2**16)
    X, y = make_sine_waves(60_000, length=4)
    np.save(tmp_path / "X.npy", X)
    memmap = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = ReservoirClassifier(ReservoirTransformer(150, pooling="mean", views="values"))
    model.fit(X[:129], y[:129])  # compiles the kernels for both tile widths
    tracemalloc.start()
    model.fit(memmap, y).predict(memmap)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 60_000 * 150 * 8 / 3
