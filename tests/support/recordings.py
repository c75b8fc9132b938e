"""Synthetic patients, as arrays and as WFDB records."""

from functools import cache

import numpy as np
import pandas as pd

from sklearn_esn import ecg

FS = 250


def make_patient(seed=104, duration=90, fs=FS):
    return ecg.make_recording(duration, fs, random_state=seed)


def make_gaussian_ecg(heart_rates, t_wave=(0.3, 0.04), qrs_scale=1, p_height=0.12, fs=FS):
    """Return a signal of Gaussian waves with one beat per heart rate, and the beat times."""
    rng = np.random.default_rng(0)
    intervals = 60 / np.asarray(heart_rates) * rng.normal(1, 0.015, len(heart_rates))
    beat_times = np.cumsum(intervals)
    times = np.arange(int((beat_times[-1] + 0.6) * fs)) / fs
    signal = rng.normal(0, 0.01, len(times))
    for beat_time, scale in zip(beat_times, np.sqrt(intervals.clip(max=2)), strict=True):
        for offset, width, height in [
            (-0.18 * scale, 0.022 * scale, p_height),
            (0, 0.01 * qrs_scale, 1),
            (0.028 * qrs_scale, 0.009 * qrs_scale, -0.25),
            (0.29 * scale, t_wave[1] * scale, t_wave[0]),
        ]:
            signal += height * np.exp(-0.5 * ((times - beat_time - offset) / width) ** 2)
    return signal, beat_times


@cache
def get_small_classifier():
    signals, peaks, labels = zip(*(make_patient(seed) for seed in range(6)), strict=True)
    X = pd.concat(map(ecg.cut_beats, signals, [FS] * 6, peaks))
    subjects = np.repeat(range(6), list(map(len, labels)))
    return ecg.fit_classifier(X, np.concatenate(labels), subjects, n_generated=30, random_state=0)


def write_record(path, leads, fs=FS, peaks=None, labels=None):
    """Write a dict of leads in millivolts, with annotations if `peaks` is given."""
    import wfdb

    n_leads = len(leads)
    wfdb.write_signals(
        path,
        np.column_stack(list(leads.values())),
        fs=fs,
        kind="physical",
        formats="16",
        channel_names=list(leads),
        units=["mV"] * n_leads,
        adc_gain=[1000] * n_leads,
        baseline=[0] * n_leads,
    )
    if peaks is not None:
        symbols = ["A" if label == "S" else label for label in labels]
        annotations = wfdb.Annotation(path.name, "atr", peaks, symbol=symbols)
        wfdb.write_annotations(f"{path}.atr", annotations)


def write_patients(directory, seeds, fs=FS):
    """Write a record for each seed, and return all their labels."""
    all_labels = []
    for seed in seeds:
        signal, peaks, labels = make_patient(seed, fs=fs)
        write_record(directory / str(seed), {"V5": -signal / 2, "MLII": signal}, fs, peaks, labels)
        all_labels.extend(labels)
    return np.array(all_labels)
