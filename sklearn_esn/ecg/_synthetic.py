"""Synthetic single-lead ECG recordings, modelled as sums of Gaussian waves.

An array of waves has one row per wave: its amplitude in millivolts, and its time after the R peak
and its width in seconds. The parameter ranges are deliberately wide, so that a classifier sees more
variation than a few real patients provide. They were validated on MIT-BIH's DS1.
"""

from collections.abc import Iterator
from functools import cache
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, sosfilt
from sklearn.utils import check_random_state, check_scalar

from .._utils.jit import jit_kernel
from ._signal import check_fs

_WAVE_SIGMAS = (0.07, 0.015, 0.03)  # of the log-normal variation of a wave from beat to beat


class Rhythm(NamedTuple):
    """The parameters of a patient's cardiac rhythm. Each pair is for S beats and for V beats."""

    rr_interval: float  # seconds between normal beats
    fibrillation_fraction: float = 0  # of the time, in atrial fibrillation
    block_probability: float = 0  # that a normal beat is dropped
    onset_probabilities: tuple[float, float] = (0.07, 0.08)  # of an ectopic beat after a normal one
    repeat_probabilities: tuple[float, float] = (0.1, 0.1)  # of S after S, and of V after V
    coupling_ratios: tuple[float, float] = (0.65, 0.65)  # coupling interval over `rr_interval`
    flutter_period: float = 0  # seconds; if positive, atrial flutter replaces fibrillation
    arrhythmia_scale: float = 1  # of the respiratory variation of the RR interval


def make_recording(
    duration: float = 60.0,
    fs: float = 250.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Generate one ECG lead of a synthetic patient with some premature beats.

    Each seed gives a different heart rate, morphology and noise level. These recordings are for
    examples and tests: a score on them says nothing about real ones.

    Parameters
    ----------
    duration : float, default=60.0
        In seconds, at least 3.
    fs : float, default=250.0
        Sampling rate in Hz.
    random_state : int, RandomState instance or None, default=None
        Seeds the patient. The same seed gives the same beats at any `fs`.

    Returns
    -------
    signal : ndarray of shape (samples,)
        In millivolts.
    peaks : ndarray of shape (beats,)
        The sample index of each beat.
    labels : ndarray of shape (beats,)
        "N", "S", "V" or, rarely, "F".

    Examples
    --------
    >>> from sklearn_esn.ecg import make_recording
    >>> signal, peaks, labels = make_recording(60, fs=250, random_state=0)
    >>> signal.shape, len(peaks) == len(labels)
    ((15000,), True)
    """
    check_scalar(duration, "duration", Real, min_val=3)
    check_fs(fs)
    rng = check_random_state(random_state)
    return draw_recording(Rhythm(rr_interval=rng.uniform(0.7, 1.0)), duration, fs, rng)


def draw_rhythm(rng: np.random.RandomState) -> Rhythm:
    """Draw a rhythm: slow or fast, with fibrillation, flutter, block or ectopic beats."""
    rr_interval = float(np.clip(rng.lognormal(np.log(0.85), 0.28), 0.5, 2))
    fibrillation = rng.choice([0, 0.5, 1], p=[0.6, 0.2, 0.2])
    block = rng.uniform(0, 0.3) * (rng.random() < 0.08)
    onset = np.exp(rng.uniform(np.log([0.005, 0.01]), np.log([0.6, 0.4])))
    onset[1] *= rng.random() < 0.7
    repeat = rng.uniform(0, [0.95, 0.8]) * (rng.random(2) < 0.5)
    max_coupling = np.array([rng.uniform(0.55, 0.9), 0.8]) / rr_interval
    coupling = np.minimum(rng.uniform([0.55, 0.5], [0.85, 0.9]), max_coupling)
    return Rhythm(
        rr_interval,
        fibrillation,
        block,
        tuple(onset),
        tuple(repeat),
        tuple(coupling),
        flutter_period=rng.uniform(0.18, 0.27) * (rng.random() < 0.25),
        arrhythmia_scale=rng.choice([1, 2.5], p=[0.8, 0.2]),
    )


def draw_recording(
    rhythm: Rhythm, duration: float, fs: float, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw a patient's morphology and noise, and return the same arrays as `make_recording`."""
    respiration = 2 * np.pi * rng.uniform(0.15, 0.35)  # rad/s
    beats = _iter_beats(rhythm, duration, respiration, rng)
    times, labels, is_fibrillating = map(np.array, zip(*beats, strict=True))
    conducted = _draw_qrst(rng, is_wide=rng.random() < 0.2)  # wide in bundle branch block
    p_wave = rng.uniform([0.04, -0.22, 0.018], [0.18, -0.13, 0.028])
    ectopic_p_wave = p_wave * rng.uniform([-1, 0.7, 1], [1.1, 1.15, 1])
    ventricular_foci = [_draw_ventricular_qrst(conducted, rng) for _ in range(rng.randint(1, 4))]

    # Each beat has the four waves of a ventricular focus, four conducted waves and a P wave.
    is_ectopic = (labels == "V") | (labels == "F")
    has_wave = np.c_[np.tile(is_ectopic, (4, 1)).T, np.tile(labels != "V", (5, 1)).T]
    has_wave[is_fibrillating, -1] = False
    foci = np.empty(len(times), int)
    weights = (labels == "V").astype(float)
    variation = []
    for i, n_waves in enumerate(has_wave.sum(axis=1).tolist()):
        foci[i] = rng.randint(len(ventricular_foci))
        if n_waves > 5:  # a fusion beat
            weights[i] = rng.uniform(0.3, 0.6)
        variation.append(rng.standard_normal((n_waves, 3)))
    waves = np.empty((len(times), 9, 3))
    waves[:, :4] = np.array(ventricular_foci)[foci]
    waves[:, 4:8] = conducted
    waves[:, 8] = np.where((labels == "S")[:, np.newaxis], ectopic_p_wave, p_wave)
    waves[:, :8, 0] *= np.c_[weights, 1 - weights].repeat(4, axis=1)
    heights, centers, widths = (waves[has_wave] * np.exp(np.vstack(variation) * _WAVE_SIGMAS)).T
    rows = np.nonzero(has_wave)[0]
    rr_ratios = np.diff(times, prepend=times[0] - rhythm.rr_interval) / rhythm.rr_interval
    centers = np.where(centers > 0.18, centers * rr_ratios[rows] ** 0.1, centers)  # QT follows RR
    heights = heights * (1 + 0.06 * np.sin(respiration * times[rows]))
    signal = np.zeros(round(duration * fs))
    _add_gaussians(signal, heights, (times[rows] + centers) * fs, widths * fs)

    def draw_noise(*passband: float) -> np.ndarray:
        noise = sosfilt(_design_bandpass(passband, fs), rng.standard_normal(len(signal)))
        return noise / noise.std()

    muscle_std, motion_std = rng.lognormal(np.log([0.012, 0.015]), 0.6)
    f_wave_std = rng.uniform(0.01, 0.04)  # of the fibrillatory waves
    artifacts = muscle_std * draw_noise(5, 45) + motion_std * draw_noise(0.3, 4)
    signal += artifacts * np.exp(0.5 * draw_noise(0.02, 0.2))
    if is_fibrillating.any():
        f_wave_envelope = np.interp(np.arange(len(signal)) / fs, times, is_fibrillating)
        if rhythm.flutter_period:
            phases = 2 * np.pi * np.arange(len(signal)) / (fs * rhythm.flutter_period)
            signal += 2 * f_wave_std * f_wave_envelope * (np.sin(phases) + np.sin(2 * phases) / 3)
        else:
            signal += f_wave_std * f_wave_envelope * draw_noise(4, 8)
    return signal, np.rint(times * fs).astype(np.int64), labels


@cache
def _design_bandpass(passband: tuple[float, ...], fs: float) -> np.ndarray:
    return butter(2, passband, "bandpass", fs=fs, output="sos")


@jit_kernel
def _add_gaussians(
    signal: np.ndarray, heights: np.ndarray, centers: np.ndarray, widths: np.ndarray
) -> None:
    for wave in range(len(heights)):
        start = max(int(centers[wave] - 5 * widths[wave]), 0)
        for i in range(start, min(int(centers[wave] + 5 * widths[wave]) + 1, len(signal))):
            signal[i] += heights[wave] * np.exp(-0.5 * ((i - centers[wave]) / widths[wave]) ** 2)


def _iter_beats(
    rhythm: Rhythm, duration: float, respiration: float, rng: np.random.RandomState
) -> Iterator[tuple[float, str, bool]]:
    """Yield the time and the label of each beat, and whether it is in atrial fibrillation."""
    sinus_arrhythmia = min(rhythm.arrhythmia_scale * rng.lognormal(np.log(0.02), 0.7), 0.12)
    fibrillation_sigma = rng.uniform(0.13, 0.28)
    fibrillation_rr_ratio = rng.uniform(0.7, 1)
    pause_ratio = rng.uniform(1, 1.25)  # after an S beat, which resets the sinus node
    fusion_probability = rng.uniform(0, 0.4) * (rng.random() < 0.3)
    s_after_s, v_after_v = rhythm.repeat_probabilities
    transitions = {"S": (s_after_s, 0), "V": (0, v_after_v)}
    time = 0.5
    label = "N"
    rr = rhythm.rr_interval
    log_rr_drift = 0.0
    is_fibrillating = rng.random() < rhythm.fibrillation_fraction
    while time < duration - 0.5:
        yield time, label, is_fibrillating
        if rng.random() < 0.02:
            is_fibrillating = rng.random() < rhythm.fibrillation_fraction
        log_rr_drift = 0.98 * log_rr_drift + rng.normal(0, 0.012)
        mean_rr = rhythm.rr_interval * np.exp(log_rr_drift)
        log_variation = sinus_arrhythmia * rng.normal(np.sin(respiration * time), 0.6)
        if is_fibrillating:
            mean_rr *= fibrillation_rr_ratio
            log_variation = rng.normal(0, fibrillation_sigma)
        normal_rr = mean_rr * np.exp(log_variation)
        if is_fibrillating and rhythm.flutter_period:  # every second, third, ... wave is conducted
            n_waves = max(round(normal_rr / rhythm.flutter_period), 2)
            normal_rr = n_waves * rhythm.flutter_period * rng.lognormal(0, 0.03)
        s_probability, v_probability = transitions.get(label, rhythm.onset_probabilities)
        previous_label = label
        uniform = rng.random()
        is_s = uniform < s_probability and not is_fibrillating
        label = "S" if is_s else "V" if uniform > 1 - v_probability else "N"
        if label == "V" and previous_label == "N" and rng.random() < fusion_probability:
            label = "F"
            rr = normal_rr * rng.uniform(0.92, 1)
        elif label != "N":
            rr = mean_rr * rhythm.coupling_ratios["SV".index(label)] * rng.lognormal(0, 0.06)
        elif previous_label == "V" and is_fibrillating:
            rr = 1.1 * normal_rr
        elif previous_label == "V" and rng.random() < 0.85:  # full compensatory pause
            rr = max(2 * normal_rr - rr, normal_rr)
        elif previous_label == "S":
            rr = pause_ratio * normal_rr
        else:
            rr = normal_rr * (2 if rng.random() < rhythm.block_probability else 1)
        rr = max(rr, 0.3)
        time += rr


def _draw_ventricular_qrst(conducted: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Draw the waves of a ventricular beat. In one lead, some resemble a widened normal beat."""
    if rng.random() < 0.3:
        variation = rng.lognormal(0, [0.4, 0.1, 0.1], conducted.shape)
        waves = conducted * variation * [rng.lognormal(0.1, 0.3), 1, 1]
        waves[:3, 1:] *= rng.uniform(1.2, 1.9)
        waves[3, 0] -= rng.uniform(0.1, 0.6)
        return waves
    amplitude = rng.choice([-1, 1]) * rng.lognormal(0.1, 0.4)
    return _draw_qrst(rng, is_wide=True) * [amplitude, 1, 1]


def _draw_qrst(rng: np.random.RandomState, is_wide: bool) -> np.ndarray:
    """Draw the waves Q, R, S and T."""
    time_scale = rng.uniform(1.7, 3.2) if is_wide else rng.uniform(0.8, 1.3)
    waves = np.array([[-0.15, -0.025, 0.008], [1, 0, 0.01], [-0.3, 0.027, 0.01]])
    waves *= rng.lognormal(0, [[0.7, 0.15, 0.2], [0.3, 0.15, 0.2], [0.9, 0.15, 0.2]])
    waves[:, 1:] *= time_scale
    # The T wave after a wide QRS complex is discordant: it has the opposite polarity.
    discordant_amplitude = -np.sign(waves[:, 0] @ waves[:, 2]) * rng.uniform(0.15, 0.5)
    t_amplitude = discordant_amplitude if is_wide else rng.normal(0.2, 0.15)
    return np.vstack([waves, [t_amplitude, rng.uniform(0.22, 0.32), rng.uniform(0.04, 0.07)]])
