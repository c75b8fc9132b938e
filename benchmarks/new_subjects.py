"""Per-step classification of new subjects: StreamClassifier and forests on rolling statistics.

    python benchmarks/new_subjects.py [--data DIRECTORY] [--trials 8] [--development] [TASK ...]

DIRECTORY contains the records of the MIT-BIH Arrhythmia Database. Without it, only "wearables"
runs. `--development` uses other generated subjects, and only the training patients of MIT-BIH.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import wfdb
from new_patients import DS1, DS2, FS, SYMBOL_CLASSES
from scipy.spatial.transform import Rotation
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score

from sklearn_esn import StreamClassifier

WEARABLE_FS = 25
ACTIVITIES = pd.DataFrame(
    [
        ("sit", 0.30, 0.65, 0.0, 0.0, 0.0),
        ("stand", 0.20, 0.0, 0.0, 0.0, 0.0),
        ("walk", 0.28, 0.0, 1.8, 0.3, 0.3),
        ("run", 0.12, 0.1, 2.7, 0.8, 0.3),
        ("stairs", 0.10, 0.15, 1.5, 0.35, 0.7),
    ],
    columns=["name", "probability", "tilt", "frequency", "amplitude", "harmonic"],
)
ECG_DECIMATION = 4  # to 90 Hz
ECG_SPAN = 180 * FS  # samples of each record in one trial
QRS_HALF_WIDTH = 30  # samples
FOREST_WINDOWS = {"forest, 1 window": [25], "forest, 3 windows": [6, 25, 100]}
MAX_FOREST_ROWS = 20_000
SCORED_STEPS = slice(None, None, 7)  # adjacent steps are near-duplicates


def simulate_wearer(rng, n_steps=2400):
    """Return an accelerometer series and its activities. Mounting and gait differ by wearer."""
    bouts = rng.choice(len(ACTIVITIES), n_steps // WEARABLE_FS, p=ACTIVITIES.probability)
    durations = rng.integers(4 * WEARABLE_FS, 10 * WEARABLE_FS, len(bouts))
    steps = ACTIVITIES.iloc[bouts.repeat(durations)[:n_steps]]
    tilt, frequency, amplitude, harmonic = steps.iloc[:, 2:].to_numpy().T
    cadence = rng.uniform(0.85, 1.15) * rng.normal(1, 0.05, n_steps)
    phase = 2 * np.pi * np.cumsum(frequency * cadence) / WEARABLE_FS
    vertical = np.sin(phase) + harmonic * np.sin(2 * phase)
    gait = np.column_stack([0.6 * np.cos(phase - 0.5), 0.4 * np.sin(phase / 2), vertical])
    gravity = np.column_stack([np.sin(tilt), np.zeros(n_steps), np.cos(tilt)])
    acceleration = gravity + rng.uniform(0.7, 1.3) * amplitude[:, None] * gait
    mounting = Rotation.from_rotvec(rng.normal(0, 0.25, 3))
    return mounting.apply(acceleration) + rng.normal(0, 0.06, gait.shape), steps.name.to_numpy(str)


def split_wearers(trial, is_development):
    rng = np.random.default_rng([trial, is_development])
    subjects = [simulate_wearer(rng) for _ in range(26)]
    return subjects[:6], subjects[6:]


@cache
def read_record(path):
    """Return lead MLII, and the sample index and the class of each beat."""
    record = wfdb.read_record(f"{path}.hea", layout="uniform", channel_names=["MLII"])
    annotations = wfdb.read_annotations(f"{path}.atr")
    classes = np.array([SYMBOL_CLASSES.get(symbol, "") for symbol in annotations.symbol])
    is_beat = np.isin(classes, list("NSVF"))
    return record.signals.values[:, 0], annotations.sample[is_beat], classes[is_beat]


def label_last_beat(samples, beat_samples, beat_classes):
    """Return the class of the latest beat at each sample."""
    return beat_classes[np.maximum(np.searchsorted(beat_samples, samples, side="right") - 1, 0)]


def label_qrs(samples, beat_samples, beat_classes):
    """Return "V" or "other" around the annotation of a beat, and "none" between beats."""
    nearest = np.searchsorted((beat_samples[1:] + beat_samples[:-1]) / 2, samples)
    is_qrs = np.abs(samples - beat_samples[nearest]) < QRS_HALF_WIDTH
    return np.where(is_qrs, np.where(beat_classes[nearest] == "V", "V", "other"), "none")


def split_patients(directory, label_steps, trial, is_development):
    def load_span(name):
        signal, *beats = read_record(directory / str(name))
        start = trial * ECG_SPAN
        X = signal[start : start + ECG_SPAN].reshape(-1, ECG_DECIMATION).mean(axis=1, keepdims=True)
        return X, label_steps(start + ECG_DECIMATION * np.arange(1, len(X) + 1) - 1, *beats)

    halves = DS1[trial % 2 :: 2], DS1[1 - trial % 2 :: 2]
    return [list(map(load_span, names)) for names in (halves if is_development else (DS1, DS2))]


def compute_rolling_statistics(X, windows):
    """Return the mean, the spread and the roughness of each channel and of their norm."""

    def compute_features(series):
        values = pd.DataFrame(series).assign(norm=np.linalg.norm(series, axis=1))
        changes = values.diff().abs().fillna(0)
        for window in windows:
            yield values.rolling(window, min_periods=1).mean()
            yield values.rolling(window, min_periods=1).std(ddof=0)
            yield changes.rolling(window, min_periods=1).mean()

    return np.vstack([np.hstack(list(compute_features(series))) for series in X])


def iter_results(train, test, seed):
    """Yield the scores of each model on the subjects `test`."""
    X_train, y_train = map(list, zip(*train, strict=True))
    X_test, y_test = map(list, zip(*test, strict=True))
    y_true = np.concatenate(y_test)[SCORED_STEPS]

    def score_labels(name, y_pred, **measurements):
        f1 = f1_score(y_true, y_pred, average="macro")
        return {"model": name, "accuracy": np.mean(y_pred == y_true), "macro F1": f1} | measurements

    start = time.process_time()
    model = StreamClassifier(random_state=seed).fit(X_train, y_train)
    measurements = {"fit CPU s": time.process_time() - start}
    probabilities = np.vstack(model.predict_proba(X_test))[SCORED_STEPS]
    y_pred = model.classes_[probabilities.argmax(axis=1)]
    error = model.validation_score_ - np.mean(y_pred == y_true)
    measurements |= {"validation error": error, "absolute": abs(error)}
    measurements["confidence"] = probabilities.max(axis=1).mean()
    yield score_labels("StreamClassifier", y_pred, **measurements)

    labels = np.concatenate(y_train)
    yield score_labels("majority class", np.full(len(y_true), pd.Series(labels).mode()[0]))
    rows = slice(None, None, len(labels) // MAX_FOREST_ROWS + 1)
    for name, windows in FOREST_WINDOWS.items():
        start = time.process_time()
        forest = RandomForestClassifier(50, min_samples_leaf=3, random_state=seed)
        forest.fit(compute_rolling_statistics(X_train, windows)[rows], labels[rows])
        measurements = {"fit CPU s": time.process_time() - start}
        y_pred = forest.predict(compute_rolling_statistics(X_test, windows)[SCORED_STEPS])
        yield score_labels(name, y_pred, **measurements)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--trials", type=int, default=8, choices=range(1, 11))
    parser.add_argument("--development", action="store_true")
    args = parser.parse_args()
    tasks = {"wearables": split_wearers}
    if args.data:
        tasks["last_beat"] = partial(split_patients, args.data, label_last_beat)
        tasks["qrs"] = partial(split_patients, args.data, label_qrs)
    for task in args.tasks or tasks:
        results = pd.DataFrame(
            result | {"trial": trial}
            for trial in range(args.trials)
            for result in iter_results(*tasks[task](trial, args.development), seed=trial)
        )
        means = results.drop(columns="trial").groupby("model", sort=False).mean()
        accuracies = results.pivot(index="trial", columns="model", values="accuracy")
        means["beaten in"] = accuracies.lt(accuracies["StreamClassifier"], axis=0).sum()
        print(f"\n{task}: means of {args.trials} trials\n{means.round(3).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
