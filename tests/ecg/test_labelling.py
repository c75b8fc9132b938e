import numpy as np
import pytest
from scipy.signal import butter, resample_poly, sosfilt
from support.recordings import FS, get_small_classifier, make_gaussian_ecg, make_patient

from sklearn_esn.ecg import label_beats

SIGNAL, PEAKS, LABELS = make_patient()
START = 30 * FS + 17
STOP = 50 * FS + 17
NOISE = np.random.default_rng(0).normal(size=STOP - START)


@pytest.mark.parametrize("fs", [125, 250, 1000])
def test_label_beats_invariant_to_fs_unit_and_baseline_wander(fs):
    signal = resample_poly(SIGNAL, fs, FS)
    signal = -1000 * (signal + 2 * np.sin(np.arange(len(signal)) / fs))
    table = label_beats(get_small_classifier(), signal, fs)
    assert table["label"].tolist() == LABELS.tolist()
    assert abs(table["time"] - PEAKS / FS).max() < 0.1
    assert (table["sample"] == (table["time"] * fs).round()).all()


@pytest.mark.parametrize(
    ("cause", "segment"),
    [
        ("flat", 0),
        ("flat", 3),
        ("missing", 50),
        ("flat", 0.002 * NOISE),
        ("missing", np.nan),
        ("missing", np.inf),
        ("clipped", (20 * SIGNAL[START:STOP]).clip(-2, 2)),
        ("fibrillation", np.sin(np.arange(len(NOISE)) / 8) + 0.02 * NOISE),
        ("noise", 0.5 * NOISE),
        ("noise", 20 * NOISE),
        ("noise", 0.1 * NOISE.cumsum()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_label_beats_reports_unreadable_segment_as_one_row(cause, segment):
    signal = SIGNAL.copy()
    signal[START:STOP] = segment
    table = label_beats(get_small_classifier(), signal, FS)
    (row,) = table[table["unreadable"] != ""].itertuples()
    assert (row.unreadable, row.label, row.probability) == (cause, "Q", 0)
    assert (row.time, row.until) == pytest.approx((30, 50), abs=1.5)
    assert not table["time"].drop(row.Index).between(START / FS, STOP / FS).any()
    is_outside = (PEAKS < 28 * FS) | (PEAKS > 52 * FS)
    nearest = abs(table["sample"].to_numpy() - PEAKS[is_outside, np.newaxis]).argmin(axis=1)
    assert table["label"][nearest].tolist() == LABELS[is_outside].tolist()


def test_label_beats_reports_irregular_oscillation_as_fibrillation():
    signal = SIGNAL.copy()
    signal[START:STOP] = sosfilt(butter(3, (3, 8), "bandpass", fs=FS, output="sos"), 2 * NOISE)
    table = label_beats(get_small_classifier(), signal, FS)
    (row,) = table[table["unreadable"] != ""].itertuples()
    assert row.unreadable == "fibrillation"
    assert (row.time, row.until) == pytest.approx((30, 50), abs=2)


@pytest.mark.parametrize("duration", [3.5, 15])
def test_label_beats_reports_pause(duration):
    signal, beat_times = make_gaussian_ecg([70] * 30 + [60 / duration] + [70] * 30)
    table = label_beats(get_small_classifier(), signal, FS)
    (row,) = table[table["unreadable"] != ""].itertuples()
    assert row.unreadable == "pause"
    assert (row.time, row.until) == pytest.approx(beat_times[29:31], abs=0.05)
    assert len(table) == len(beat_times) + 1


@pytest.mark.parametrize("gain", [8, 0.2, -1, -3])
@pytest.mark.parametrize("beats", [(40, 55), (50, -1)])
def test_label_beats_invariant_to_gain_change(gain, beats):
    signal = SIGNAL.copy()
    signal[slice(*PEAKS[list(beats)] - 70)] *= gain
    table = label_beats(get_small_classifier(), signal, FS)
    nearest = abs(table["sample"].to_numpy() - PEAKS[:, np.newaxis]).argmin(axis=1)
    assert (table["label"].to_numpy()[nearest] != LABELS).sum() <= 2  # the beats at the steps


@pytest.mark.parametrize(
    ("heart_rate", "p_height", "spike_height", "label", "note"),
    [
        (70, 0.15, 0, "N", "wide, as in bundle branch block"),
        (70, 0, 0, "Q", "ventricular"),
        (150, 0, 0, "Q", "ventricular"),
        (70, 0.15, 1.5, "Q", "looks paced,"),
    ],
)
def test_label_beats_assesses_wide_dominant_beat(heart_rate, p_height, spike_height, label, note):
    signal, beat_times = make_gaussian_ecg([heart_rate] * 60, (-0.3, 0.05), 2.6, p_height, fs=500)
    signal[np.rint(500 * (beat_times - 0.06)).astype(int)] += spike_height
    with pytest.warns(UserWarning, match=note):
        table = label_beats(get_small_classifier(), signal, 500)
    assert table["label"].tolist() == [label] * 60
