import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score
from support.sequences import make_sine_waves, make_small_transformer

from sklearn_esn import ReservoirClassifier, ReservoirTransformer


def test_predict_proba_is_calibrated():
    X, y = make_sine_waves(2300, noise=1.5)
    model = ReservoirClassifier(ReservoirTransformer(200), random_state=0).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:])
    y_pred = model.predict(X[300:])
    assert_array_equal(probabilities.argmax(axis=1), y_pred)
    accuracy = (y_pred == y[300:]).mean()
    assert 0.5 < accuracy < 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize(("name", "min_accuracy"), [("JapaneseVowels", 0.98), ("GunPoint", 0.98)])
def test_score_on_ucr_datasets(data_dir, name, min_accuracy):
    data = np.load(data_dir / "ucr" / f"{name}.npz")
    model = ReservoirClassifier(random_state=0).fit(data["X_train"], data["y_train"])
    assert model.score(data["X_test"], data["y_test"]) >= min_accuracy


def test_fit_multilabel():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(200, 2))
    X = y @ np.sin(np.arange(50) / [[1], [3]]) + 0.3 * rng.normal(size=(200, 50))
    model = ReservoirClassifier(ReservoirTransformer(64), random_state=0).fit(X[:100], y[:100])
    assert_array_equal(model.predict(X[100:]), y[100:])
    assert_array_equal(model.predict_proba(X[100:]) > 0.5, y[100:])
    assert model.validation_score_ == model.score(X[100:], y[100:]) == 1
    assert_array_equal(clone(model).fit(X[:100], sparse.csr_array(y[:100])).coef_, model.coef_)
    incremental = clone(model).partial_fit(X[:50], y[:50]).partial_fit(X[50:100], y[50:100])
    assert incremental.score(X[100:], y[100:]) > 0.95
    with pytest.raises(ValueError, match="earlier y was multilabel"):
        incremental.partial_fit(X, y[:, 0])
    with pytest.raises(ValueError, match="class_weight must be None for a multilabel y"):
        model.set_params(class_weight="sqrt").fit(X, y)


@pytest.mark.parametrize("missing", [np.nan, None])
def test_fit_reports_missing_label(missing):
    X, _ = make_sine_waves(4)
    with pytest.raises(ValueError, match="missing label.*row 2"):
        ReservoirClassifier(make_small_transformer()).fit(X, ["a", "b", missing, "a"])


@pytest.mark.parametrize("frequencies", [[0.95, 0.05], [0.9, 0.05, 0.05]])
def test_class_offsets_improve_macro_f1_on_imbalanced_data(frequencies):
    rng = np.random.default_rng(0)
    y = rng.choice(len(frequencies), 8000, p=frequencies)
    X = rng.normal(size=(8000, 6)) + 2 * np.eye(6)[y].repeat(2, axis=1)[:, :6]
    transformer = ReservoirTransformer(12, window=6, activation="identity", pooling="last")
    model = ReservoirClassifier(transformer, random_state=0).fit(X[:3000], y[:3000])
    features = model.transformer_.transform(X)
    y_true = y[3000:]
    y_pred = model.predict(X[3000:])
    y_ridge = RidgeClassifier(model.alpha_).fit(features[:3000], y[:3000]).predict(features[3000:])
    assert (y_pred == y_true).mean() >= (y_ridge == y_true).mean()
    assert f1_score(y_true, y_pred, average="macro") > f1_score(y_true, y_ridge, average="macro")
    fixed_alpha_model = model.set_params(alpha=model.alpha_).fit(X[:3000], y[:3000])
    assert (fixed_alpha_model.predict(X[3000:]) == y_ridge).all()
