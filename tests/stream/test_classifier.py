import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from support.streams import LABELS, U, make_tones, make_transformer

from sklearn_esn import StreamClassifier

X_TRAIN, Y_TRAIN = make_tones(np.arange(20) % 3, noise=0.6)
X_TEST, Y_TEST = make_tones(np.arange(20) % 3, noise=0.6, seed=1)


def test_fit_matches_ridge_classifier_on_states():
    model = StreamClassifier(
        make_transformer(), alpha=0.1, washout=0, class_weight="balanced", initial_state="zero"
    )
    states = model.fit(U[:900], LABELS[:900]).transformer_.transform(U)
    ridge = RidgeClassifier(0.1, class_weight="balanced").fit(states[:900], LABELS[:900])
    assert_allclose(model.decision_function(U[900:]), ridge.decision_function(states[900:]), 1e-6)
    assert_array_equal(model.predict(U[900:]), ridge.predict(states[900:]))


def test_predict_proba_with_class_only_in_washout():
    labels = np.where(np.arange(1200) < 3, "early", LABELS)
    model = StreamClassifier(make_transformer(), readout=LogisticRegression()).fit(U, labels)
    assert_array_equal(model.classes_[model.predict_proba(U).argmax(axis=1)], model.predict(U))


def test_predict_proba_is_uncertain_for_autocorrelated_random_labels():
    rng = np.random.default_rng(0)
    X_train, X_test = rng.normal(size=(2, 900, 1))
    labels = rng.integers(2, size=45).repeat(20)
    model = StreamClassifier(make_transformer(150, leak_rate=0.05), alpha=1e-8).fit(X_train, labels)
    assert model.score([X_train], [labels]) > 0.85
    assert model.validation_score_ < 0.65
    assert model.predict_proba(X_test).max(axis=1).mean() < 0.65


def test_predict_proba_is_calibrated():
    model = StreamClassifier(make_transformer()).fit(X_TRAIN, Y_TRAIN)
    confidence = model.predict_proba(X_TEST).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X_TEST, Y_TEST), abs=0.06)


def test_predict_proba_is_equal_for_tuned_and_explicit_alpha():
    X, y = make_tones(np.arange(30) % 3)
    tuned = StreamClassifier(make_transformer()).fit(X, y)
    explicit = clone(tuned).set_params(alpha=tuned.alpha_).fit(X, y)
    assert_array_equal(explicit.predict_proba(X_TEST), tuned.predict_proba(X_TEST))


def test_smoothing_matches_ewm_continued_from_training():
    unsmoothed = StreamClassifier(make_transformer(), alpha=0.1).fit(X_TRAIN[:1500], Y_TRAIN[:1500])
    smoothed = clone(unsmoothed).set_params(smoothing=4).fit(X_TRAIN[:1500], Y_TRAIN[:1500])
    expected = pd.DataFrame(unsmoothed.decision_function([X_TRAIN])[0]).ewm(com=4).mean()
    assert_allclose(smoothed.decision_function(X_TRAIN[1500:]), expected[1500:], atol=1e-9)


def test_auto_smoothing_reduces_switches_and_errors():
    unsmoothed = StreamClassifier(make_transformer()).fit(X_TRAIN, Y_TRAIN)
    smoothed = clone(unsmoothed).set_params(smoothing="auto").fit(X_TRAIN, Y_TRAIN)
    n_unsmoothed_switches = np.count_nonzero(np.diff(unsmoothed.predict(X_TEST)))
    assert np.count_nonzero(np.diff(smoothed.predict(X_TEST))) < n_unsmoothed_switches / 4
    assert smoothed.score(X_TEST, Y_TEST) > unsmoothed.score(X_TEST, Y_TEST)


def test_smoothing_rejects_custom_readout():
    model = StreamClassifier(make_transformer(), readout=LogisticRegression(), smoothing=3)
    with pytest.raises(ValueError, match="smoothing=3 requires the ridge readout"):
        model.fit(X_TRAIN, Y_TRAIN)
