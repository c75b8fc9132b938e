import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.recordings import FS, make_patient

from sklearn_esn.ecg import _features, cut_beats

SIGNAL, PEAKS, LABELS = make_patient()


def to_matrix(X):
    return np.column_stack([np.stack(X["difference"]), X.drop(columns="difference")])


def test_rr_and_morphology_features_separate_classes():
    X = cut_beats(SIGNAL, FS, PEAKS)
    is_conducted = (LABELS[1:] != "V") & (LABELS[:-1] != "V")
    rr_intervals = np.diff(PEAKS) / FS
    assert_allclose(np.exp(X["before"])[1:][is_conducted], rr_intervals[is_conducted], atol=0.01)
    assert X["before_to_61"][LABELS == "S"].max() < X["before_to_61"][LABELS == "N"].min()
    assert X["qrs_distance"][LABELS == "V"].min() > X["qrs_distance"][LABELS != "V"].max()


def test_features_invariant_to_unit_polarity_offset_and_peak_shift():
    shifted_peaks = PEAKS + np.random.default_rng(0).choice([-6, 6], len(PEAKS))
    expected = to_matrix(cut_beats(SIGNAL, FS, PEAKS))
    assert_allclose(
        to_matrix(cut_beats(500 - 1000 * SIGNAL, FS, shifted_peaks)), expected, atol=1e-3
    )


def test_rr_interval_across_dropout_is_imputed():
    signal = SIGNAL.copy()
    signal[PEAKS[40] + 150 : PEAKS[46] - 150] = np.nan
    X = cut_beats(signal, FS, np.delete(PEAKS, range(41, 46)))
    assert abs(X["before_to_61"].iloc[41]) < 0.2


def test_template_is_recomputed_per_batch(monkeypatch):
    monkeypatch.setattr(_features, "_MAX_TEMPLATE_BEATS", len(PEAKS))
    X = cut_beats(np.r_[SIGNAL, -3 * SIGNAL], FS, np.r_[PEAKS, PEAKS + len(SIGNAL)])
    assert_allclose(*X["qrs_likeness"].to_numpy().reshape(2, -1)[:, 3:-3], atol=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("signal", [SIGNAL, 0 * SIGNAL, np.nan * SIGNAL])
@pytest.mark.parametrize("peaks", [PEAKS[:3], [0, 1, len(SIGNAL) - 1], PEAKS])
def test_features_are_finite(signal, peaks):
    assert np.isfinite(to_matrix(cut_beats(signal, FS, peaks))).all()
