import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeClassifier

from sklearn_esn._linear_model import classification
from sklearn_esn._linear_model.samples import VALIDATION_SIZE
from sklearn_esn._linear_model.statistics import accumulate_statistics
from sklearn_esn._linear_model.validation import fit_ridge_cv


def make_classification_problem(n_rows, n_features, n_classes):
    rng = np.random.default_rng(0)
    codes = rng.choice(n_classes, n_rows, p=rng.dirichlet([8] * n_classes))
    centers = rng.normal(0, 1.5 / np.sqrt(n_features), (n_classes, n_features))
    return centers[codes] + rng.normal(size=(n_rows, n_features)), np.array(list("wxyz"))[codes]


def fit_calibrated(X, targets, weights, alpha, is_multilabel=False):
    statistics = accumulate_statistics([(X, targets, weights)], subsample_size=VALIDATION_SIZE)
    readout, _, holdout = fit_ridge_cv(statistics, alpha, same_units=True)
    temperature = classification.fit_temperature(
        holdout.scores, holdout.targets, holdout.weights, is_multilabel
    )
    return readout, holdout, temperature


def fit_classifier(X, y, alpha, class_weight=None):
    classes, codes = classification.encode_labels(y)
    targets = classification.make_class_targets(codes, len(classes))
    weights = classification.apply_class_weight(class_weight, classes, codes, None)
    readout, _, temperature = fit_calibrated(X, targets, weights, alpha)
    return classes, readout, temperature


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"x": 3.0}])
def test_predict_labels_matches_ridge_classifier(n_classes, class_weight):
    X, y = make_classification_problem(200, 10, n_classes)
    classes, readout, _ = fit_classifier(X, y, 3.0, class_weight)
    expected = RidgeClassifier(3.0, class_weight=class_weight).fit(X, y)
    scores = readout(X)
    assert_allclose(scores.squeeze(), expected.decision_function(X))
    assert_array_equal(classification.predict_labels(scores, classes), expected.predict(X))


def test_apply_class_weight_sqrt():
    codes = np.repeat([0, 1], [90, 10])
    weights = classification.apply_class_weight("sqrt", np.arange(2), codes, None)
    assert_allclose([weights[-1] / weights[0], weights.sum()], [3, 100])


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_rows", [280, 400, 3000])
def test_fit_temperature_calibrates_test_probabilities(n_rows, n_classes):
    X, y = make_classification_problem(n_rows + 3000, 300, n_classes)
    classes, readout, temperature = fit_classifier(X[:n_rows], y[:n_rows], 30.0)
    probabilities = classification.compute_probabilities(readout(X[n_rows:]), temperature)
    accuracy = np.mean(classes[probabilities.argmax(axis=1)] == y[n_rows:])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


def test_compute_probabilities_preserves_argmax_of_near_ties():
    assert classification.compute_probabilities(np.array([1e-30]), 1.0).argmax() == 1


@pytest.mark.parametrize("n_rows", [150, 1500])
def test_multilabel_probabilities_and_accuracy_match_test_set(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows + 3000, 8)) @ rng.normal(size=(8, 200))
    y = X[:, :3] + rng.normal(size=(len(X), 3)) > 1
    targets = classification.make_multilabel_targets(y[:n_rows])
    readout, holdout, temperature = fit_calibrated(
        X[:n_rows], targets, None, "auto", is_multilabel=True
    )
    scores = readout(X[n_rows:])
    probabilities = classification.compute_multilabel_probabilities(scores, temperature)
    assert_array_equal(probabilities > 0.5, scores > 0)
    is_correct = (scores > 0) == y[n_rows:]
    confidence = np.maximum(probabilities, 1 - probabilities).mean()
    assert confidence == pytest.approx(is_correct.mean(), abs=0.03)
    accuracy = classification.compute_holdout_accuracy(holdout, is_multilabel=True)
    assert accuracy == pytest.approx(is_correct.all(axis=1).mean(), abs=0.08)


def test_make_multilabel_targets_rejects_multiclass_columns():
    with pytest.raises(ValueError, match="only 0 and 1"):
        classification.make_multilabel_targets(np.array([[0, 2], [1, 0]]))
