import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.recordings import FS, make_gaussian_ecg, make_patient

from sklearn_esn.ecg import _signal, find_beats, read_recording
from sklearn_esn.ecg._files import read_beat_labels


@pytest.mark.parametrize(("seed", "fs"), [(100, 125), (101, 360), (102, 1000)])
def test_find_beats_detects_all_beats(seed, fs):
    signal, peaks, _ = make_patient(seed, fs=fs)
    assert_allclose(find_beats(signal, fs), peaks, atol=0.1 * fs)


@pytest.mark.parametrize("scale", [-1, 1e-6, 1e6])
def test_find_beats_invariant_to_unit_and_polarity(scale):
    signal = make_patient()[0]
    assert find_beats(scale * signal, FS).tolist() == find_beats(signal, FS).tolist()


def test_find_beats_recovers_after_artifact_and_gain_change():
    signal, peaks, _ = make_patient()
    signal[peaks[5] : peaks[5] + 10] += 100
    signal[peaks[50] + 100 :] /= 3
    detected = find_beats(signal, FS)
    assert (abs(detected - peaks[:, np.newaxis]).min(axis=1) > 0.1 * FS).sum() <= 3


@pytest.mark.parametrize("heart_rate", [30, 60, 120])
@pytest.mark.parametrize("t_wave", [(1.5, 0.03), (-2, 0.04)])
def test_find_beats_ignores_tall_t_waves(heart_rate, t_wave):
    signal, beat_times = make_gaussian_ecg([heart_rate] * 40, t_wave)
    assert_allclose(find_beats(signal, FS) / FS, beat_times, atol=0.05)


@pytest.mark.parametrize("heart_rates", [(30, 30), (60, 200), (140, 280), (300, 300)])
def test_find_beats_follows_heart_rate(heart_rates):
    signal, beat_times = make_gaussian_ecg(np.repeat([*heart_rates, heart_rates[0]], 25))
    assert_allclose(find_beats(signal, FS) / FS, beat_times, atol=0.05)


@pytest.mark.parametrize("gain", [10, 0.1, -1])
def test_find_beats_follows_gain_change(gain):
    signal, beat_times = make_gaussian_ecg([70] * 60)
    start, stop = (FS * (beat_times[[20, 35]] + 0.5)).astype(int)
    signal[start:stop] *= gain
    assert_allclose(find_beats(signal, FS) / FS, beat_times, atol=0.05)


def test_find_beats_ignores_blocked_p_waves():
    signal, beat_times = make_gaussian_ecg([60] * 60, t_wave=(0, 0.04), p_height=0.2)
    blocked = [10, 20, *range(30, 42)]
    for beat_time in beat_times[blocked]:
        start = int((beat_time - 0.06) * FS)
        signal[start : start + 35] = signal[start + 35 : start + 70]
    assert_allclose(find_beats(signal, FS) / FS, np.delete(beat_times, blocked), atol=0.05)


def test_find_beats_all_qrs_wide():
    signal, peaks, _ = make_patient(114)
    assert_allclose(find_beats(signal, FS), peaks, atol=0.15 * FS)


@pytest.mark.parametrize("offset", [-10, 10, 30])
@pytest.mark.parametrize("seed", [100, 101, 102])
def test_find_beats_ignores_leading_t_wave(seed, offset):
    signal, peaks, _ = make_patient(seed, duration=20)
    start = peaks[2] + offset
    assert abs(start + find_beats(signal[start:], FS)[0] - peaks).min() < 0.1 * FS


def test_find_beats_independent_of_chunk_size(monkeypatch):
    signal = make_patient()[0]
    expected = find_beats(signal, FS)
    monkeypatch.setattr(_signal, "_CHUNK_FRAMES", 37)
    assert find_beats(signal, FS).tolist() == expected.tolist()


@pytest.mark.parametrize(("true_fs", "given_fs"), [(1000, 250), (500, 125), (250, 1000)])
def test_find_beats_rejects_wrong_fs(true_fs, given_fs):
    with pytest.raises(ValueError, match=f"fs={given_fs} Hz.* heart rate .*implausible"):
        find_beats(make_patient(fs=true_fs)[0], given_fs)


@pytest.mark.parametrize(("seed", "duration"), [(104, 90), (105, 100), (111, 100)])
def test_find_beats_rejects_too_high_fs_despite_ventricular_beats(seed, duration):
    with pytest.raises(ValueError, match="fs=1000 Hz.* heart rate .*implausible"):
        find_beats(make_patient(seed, duration)[0], 1000)


@pytest.mark.parametrize(
    ("signal", "cause"),
    [
        (np.zeros(5000), "flat"),
        (np.full(5000, np.nan), "missing"),
        (np.random.default_rng(0).normal(size=5000), "noise"),
    ],
)
def test_find_beats_rejects_unreadable_signal(signal, cause):
    with pytest.raises(ValueError, match=f"unreadable .100% {cause}"):
        find_beats(signal, FS)


def test_find_beats_real_record(data_dir):
    pytest.importorskip("wfdb")
    signal, fs, _ = read_recording(data_dir / "mitdb" / "208")
    peaks, _ = read_beat_labels(data_dir / "mitdb" / "208", len(signal), fs)
    is_near = abs(find_beats(signal, fs) - peaks[:, np.newaxis]) <= 0.15 * fs
    assert min(is_near.any(axis=0).mean(), is_near.any(axis=1).mean()) > 0.99
