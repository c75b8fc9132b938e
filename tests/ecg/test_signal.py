import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import resample_poly
from support.recordings import FS, make_patient

from sklearn_esn.ecg import _signal
from sklearn_esn.ecg._quality import CLIPPED, QUALITY_NAMES
from sklearn_esn.ecg._signal import preprocess_lead


@pytest.mark.parametrize("fs", [125, 257.3, 1000])
def test_preprocess_lead_removes_baseline_wander_and_power_line(fs):
    def make_sine(frequency, rate):
        return np.sin(2 * np.pi * frequency * np.arange(int(30 * rate)) / rate)

    lead = preprocess_lead(
        1e6 + make_sine(9.7, fs) + make_sine(0.3, fs) + 0.3 * make_sine(60, fs), fs
    )
    assert_allclose(lead.values[1500:6000], make_sine(9.7, 250)[1500:6000], atol=0.01)
    assert not lead.quality.any()


def test_preprocess_lead_independent_of_chunk_size(monkeypatch):
    signal = make_patient()[0]
    signal[4900:5600] = np.nan
    unchunked = preprocess_lead(signal, FS)
    monkeypatch.setattr(_signal, "_CHUNK_FRAMES", 100)
    chunked = preprocess_lead(signal, FS)
    assert_allclose(chunked.values, unchunked.values, atol=1e-5)
    assert chunked.quality.tolist() == unchunked.quality.tolist()


@pytest.mark.parametrize(("period", "length"), [(100, 5), (9, 1)])
def test_preprocess_lead_interpolates_short_dropouts(period, length):
    signal = make_patient()[0]
    signal[np.arange(len(signal)) % period < length] = np.nan
    assert not preprocess_lead(signal, FS).quality.any()


@pytest.mark.parametrize(("fs", "noise"), [(FS, 0.01), (180, 0), (1000, 0)])
@pytest.mark.parametrize("amplitude", [3, 300])
def test_preprocess_lead_detects_soft_saturation(fs, noise, amplitude):
    signal = make_patient()[0]
    baseline_wander = amplitude * np.sin(np.arange(20 * FS) / 100)
    signal[30 * FS : 50 * FS] = (signal[30 * FS : 50 * FS] + baseline_wander).clip(-1.5, 1.5)
    signal += np.random.default_rng(0).normal(0, noise, len(signal))
    quality = preprocess_lead(resample_poly(signal, fs, FS), fs).quality
    assert {QUALITY_NAMES[index] for index in quality[155:245]} == {"clipped"}
    assert not np.r_[quality[:140], quality[260:]].any()


@pytest.mark.parametrize("seed", range(100, 106))
def test_preprocess_lead_coarse_quantization_is_not_clipping(seed):
    assert CLIPPED not in preprocess_lead(make_patient(seed)[0].round(1), FS).quality


def test_preprocess_lead_noise_free_baseline_is_not_clipping():
    spikes = np.exp(-0.5 * ((np.arange(5000) % 200 - 100) / 3) ** 2).round(3)
    assert not preprocess_lead(spikes, FS).quality.any()


def test_preprocess_lead_masked_samples_are_missing():
    signal = np.ma.array(make_patient()[0])
    signal[1000:2000] = np.ma.masked
    assert QUALITY_NAMES[preprocess_lead(signal, FS).quality[30]] == "missing"


@pytest.mark.parametrize(
    ("signal", "fs", "message"),
    [
        (np.ones(5000), None, "sampling rate fs must be 100 .* not None"),
        (np.ones(5000), 0.004, "not 0.004"),
        (np.ones(5000), np.nan, "not nan"),
        (np.ones((5000, 2)), 250, r"one lead.* \(5000, 2\)"),
        (np.full(5000, "a"), 250, "real numbers"),
        (np.ones(187), 125, "lasts 1.5 s"),
    ],
)
def test_preprocess_lead_rejects_invalid_input(signal, fs, message):
    with pytest.raises(ValueError, match=message):
        preprocess_lead(signal, fs)


@pytest.mark.parametrize("sentinel", [-9999, 32767])
def test_preprocess_lead_treats_sentinel_as_nan(sentinel):
    signal = make_patient()[0]
    is_missing = (np.arange(len(signal)) % 700 == 5) | (np.arange(len(signal)) // 300 == 9)
    actual, expected = (
        preprocess_lead(np.where(is_missing, fill, signal), FS) for fill in (sentinel, np.nan)
    )
    assert_allclose(actual.values, expected.values)
    assert actual.quality.tolist() == expected.quality.tolist()
