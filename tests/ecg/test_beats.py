import numpy as np
import pytest
from support.recordings import FS, make_patient, write_patients, write_record

from sklearn_esn import ReservoirClassifier
from sklearn_esn.ecg import cut_beats, find_beats, load_beats

pytest.importorskip("wfdb")

SIGNAL, PEAKS, LABELS = make_patient()


def test_cut_beats_returns_one_row_per_peak():
    assert cut_beats(SIGNAL, FS).index.tolist() == find_beats(SIGNAL, FS).tolist()
    assert cut_beats(list(SIGNAL), FS, 1.0 * PEAKS).index.tolist() == PEAKS.tolist()


@pytest.mark.parametrize(
    ("peaks", "message"),
    [
        (PEAKS[:2], "at least 3"),
        (PEAKS / FS, "integer indices"),
        (PEAKS * 2, "signal's sampling rate"),
        (PEAKS[::-1].astype(np.uint32), "strictly increasing"),
    ],
)
def test_cut_beats_rejects_invalid_peaks(peaks, message):
    with pytest.raises(ValueError, match=message):
        cut_beats(SIGNAL, FS, peaks)


def test_load_beats_trains_default_classifier(tmp_path):
    labels = np.r_[write_patients(tmp_path, [1, 2], 128), write_patients(tmp_path, [201, 202])]
    X, y, subjects = load_beats(tmp_path)
    assert y.tolist() == labels.tolist()
    assert np.unique(subjects).tolist() == [1, 2, 201]
    classifier = ReservoirClassifier(random_state=0).fit(X, y, groups=subjects)
    assert classifier.score(cut_beats(SIGNAL, FS, PEAKS), LABELS) > 0.95


def test_load_beats_error_names_record_with_too_few_beats(tmp_path):
    write_record(tmp_path / "short", {"II": SIGNAL}, FS, PEAKS[:1], LABELS[:1])
    with pytest.raises(ValueError, match="short: .*at least 3"):
        load_beats(tmp_path)
