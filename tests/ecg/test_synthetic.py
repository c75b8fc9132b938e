import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_esn.ecg import make_recording


def test_make_recording_same_beats_at_any_fs():
    signal, peaks, labels = make_recording(120, 250, random_state=0)
    fine_signal, fine_peaks, fine_labels = make_recording(120, 1000, random_state=0)
    assert_array_equal(signal, make_recording(120, 250, random_state=0)[0])
    assert_array_equal(labels, fine_labels)
    assert_allclose(fine_peaks / 4, peaks, atol=1)
    assert np.corrcoef(signal, fine_signal[::4])[0, 1] > 0.9


def test_make_recording_ectopic_beats_are_premature():
    _, peaks, labels = make_recording(300, random_state=1)
    intervals = {name: np.diff(peaks)[labels[1:] == name].mean() for name in "NSV"}
    assert max(intervals["S"], intervals["V"]) < 0.75 * intervals["N"]
