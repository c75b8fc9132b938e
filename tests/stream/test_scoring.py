import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import f1_score, log_loss, mean_absolute_error, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from support.streams import U, Y, make_transformer
from support.subjects import make_subjects

from sklearn_esn import (
    MultiscaleStreamTransformer,
    StreamClassifier,
    StreamRegressor,
    make_stream_scorer,
)

X, LABELS = make_subjects(9, 600)
X[0] = X[0][:550]
LABELS[0] = LABELS[0][:550]
X_TRAIN = np.vstack(X[:6])
Y_TRAIN = np.concatenate(LABELS[:6])
GROUPS = np.arange(6).repeat([len(series) for series in X[:6]])
MODEL = StreamClassifier(MultiscaleStreamTransformer(40, time_scale=6), random_state=0)
GRID = {"transformer__time_scale": [300, 6]}


@pytest.mark.parametrize(
    ("scoring", "method", "metric"),
    [
        ("f1", "predict", f1_score),
        ("roc_auc", "decision_function", roc_auc_score),
        ("neg_log_loss", "predict_proba", lambda *args: -log_loss(*args)),
    ],
)
def test_make_stream_scorer_matches_metric_on_labelled_steps(scoring, method, metric):
    y = [np.where(np.arange(len(labels)) % 5, labels == 1, np.nan) for labels in LABELS]
    model = clone(MODEL).fit(X[3:], y[3:])
    y_true = np.concatenate(y[:3])
    has_label = ~np.isnan(y_true)
    outputs = np.concatenate([getattr(model, method)(series) for series in X[:3]])
    scorer = pickle.loads(pickle.dumps(make_stream_scorer(scoring)))
    expected = metric(y_true[has_label], outputs[has_label])
    assert scorer(model, X[:3], y[:3]) == pytest.approx(expected)


def test_make_stream_scorer_skips_incomplete_regression_targets():
    y = np.c_[Y, 2 * Y]
    model = StreamRegressor(make_transformer()).fit(U[:900], y[:900])
    y[900:910, 1] = np.nan
    score = make_stream_scorer("neg_mean_absolute_error")(model, U[900:], y[900:])
    assert score == pytest.approx(-mean_absolute_error(y[910:], model.predict(U[900:])[10:]))


@pytest.mark.parametrize("scoring", [None, "unknown"])
def test_make_stream_scorer_rejects_invalid_scoring(scoring):
    with pytest.raises(ValueError, match="scoring"):
        make_stream_scorer(scoring)


@pytest.mark.parametrize("scoring", [None, make_stream_scorer("f1_macro")])
def test_grid_search_on_list_of_series(scoring):
    search = GridSearchCV(MODEL, GRID, scoring=scoring, cv=KFold(2), error_score="raise")
    assert search.fit(X[:6], LABELS[:6]).best_index_ == 1
    assert search.best_score_ > 0.8


@pytest.mark.parametrize("has_routing", [False, True])
@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss"])
def test_grid_search_on_concatenated_subjects(scoring, has_routing):
    search = GridSearchCV(MODEL, GRID, scoring=scoring, cv=GroupKFold(2), error_score="raise")
    with sklearn.config_context(enable_metadata_routing=has_routing):
        search.fit(X_TRAIN, Y_TRAIN, groups=GROUPS)
    assert search.best_index_ == 1
    expected = clone(MODEL).fit(X_TRAIN, Y_TRAIN, groups=GROUPS if has_routing else None)
    assert search.best_estimator_.validation_score_ == expected.validation_score_


@pytest.mark.parametrize("ensemble", [False, True])
def test_calibrated_classifier_on_concatenated_subjects(ensemble):
    cv = list(GroupKFold(3).split(X_TRAIN, groups=GROUPS))
    calibrated = CalibratedClassifierCV(MODEL, cv=cv, ensemble=ensemble)
    calibrated.fit(X_TRAIN, Y_TRAIN, groups=GROUPS)
    probabilities = np.vstack([calibrated.predict_proba(series) for series in X[6:]])
    accuracy = np.mean(probabilities.argmax(axis=1) == np.concatenate(LABELS[6:]))
    assert accuracy > 0.8
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)
