import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.recordings import FS, get_small_classifier, make_patient

from sklearn_esn.ecg import (
    _classifier,
    cut_beats,
    fit_classifier,
    label_beats,
    load_model,
    save_model,
)

SIGNAL, PEAKS, LABELS = make_patient(duration=300)
X = cut_beats(SIGNAL, FS, PEAKS)


def test_fit_classifier_detects_rare_classes_of_new_patient():
    y_pred = get_small_classifier().predict(X)
    for name in "NSV":
        assert np.mean(y_pred[name == LABELS] == name) > 0.7


def test_fit_classifier_learns_absent_classes_from_synthetic_patients():
    is_normal = LABELS == "N"
    beats = X[is_normal], LABELS[is_normal], np.zeros(is_normal.sum())
    classifier = fit_classifier(*beats, n_generated=40, random_state=0)
    assert classifier.score(X[~is_normal], LABELS[~is_normal]) > 0.7


def test_fit_classifier_polars_matches_pandas():
    table = pytest.importorskip("polars").DataFrame({name: X[name].tolist() for name in X})
    first, second = (
        fit_classifier(features, LABELS, np.zeros(len(X)), n_generated=2, random_state=0)
        for features in (X, table)
    )
    assert first.predict_proba(X) == pytest.approx(second.predict_proba(X), abs=1e-3)


def test_fit_classifier_rejects_unknown_labels():
    with pytest.raises(ValueError, match=r"letters N, S, V, F, Q, but has \['0'\]"):
        fit_classifier(X, np.zeros(len(X), int), np.zeros(len(X)))


@pytest.fixture
def skops():
    return pytest.importorskip("skops.io")


class UntrustedObject:
    """Creates a file if it is deserialized."""

    def __init__(self, path):
        self.path = str(path)

    def __setstate__(self, state):
        open(state["path"], "w").close()


def test_save_model_round_trip_preserves_probabilities(tmp_path, skops):
    signal, peaks, _ = make_patient()
    X = cut_beats(signal, FS, peaks)
    save_model(get_small_classifier(), tmp_path / "model")
    actual = load_model(tmp_path / "model").predict_proba(X)
    assert_array_equal(actual, get_small_classifier().predict_proba(X))


@pytest.mark.parametrize("library", ["pickle", "skops"])
def test_load_model_never_restores_untrusted_objects(tmp_path, skops, library):
    content = {"beat_features": 1, "classifier": UntrustedObject(tmp_path / "restored")}
    serializer = {"pickle": pickle, "skops": skops}[library]
    (tmp_path / "model").write_bytes(serializer.dumps(content))
    with pytest.raises(ValueError, match="not a heartbeat model"):
        load_model(tmp_path / "model")
    assert not (tmp_path / "restored").exists()


def test_load_model_rejects_other_feature_version(tmp_path, monkeypatch, skops):
    save_model(get_small_classifier(), tmp_path / "model")
    monkeypatch.setattr(_classifier, "FEATURE_VERSION", 0)
    with pytest.raises(ValueError, match="features of version 1, expected .* version 0"):
        load_model(tmp_path / "model")


def test_load_model_of_release_0_2_0_gives_its_results(skops):
    """Release 0.2.0 wrote both files. Never regenerate them."""
    path = Path(__file__).with_name("model_0_2_0.skops")
    classifier = load_model(path)
    with np.load(path.with_suffix(".npz")) as expected:
        X = cut_beats(expected["signal"], FS, expected["peaks"])
        assert_allclose(X[expected["columns"]], expected["scalars"], atol=2e-3)
        assert_allclose(np.stack(X["difference"]), expected["difference"], atol=2e-3)
        table = label_beats(classifier, expected["signal"], FS)
        assert table["label"].tolist() == expected["labels"].tolist()
        assert_allclose(table["probability"], expected["probabilities"].max(axis=1), atol=1e-3)


def test_save_model_failed_write_preserves_file(tmp_path, monkeypatch, skops):
    def write_partially(path, data):
        path.write_text("truncated")
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(OSError, match="No space"):
        save_model(get_small_classifier(), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
