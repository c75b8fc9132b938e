"""Inter-patient evaluation of the command line: train on MIT-BIH DS1, label the raw DS2 signals.

    python benchmarks/new_patients.py DIRECTORY [--model MODEL] [TASK ...]

DIRECTORY contains the records of the MIT-BIH Arrhythmia Database. The task "train" writes MODEL,
and the other tasks read it. "choices" and "stability" use only DS1.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import wfdb
from scipy.signal import resample_poly
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold
from wfdb.processing import compare_annotations

from sklearn_esn import ReservoirClassifier, ecg
from sklearn_esn.__main__ import main as run_command

# de Chazal, O'Dwyer and Reilly 2004
DS1 = [101, 106, 108, 109, 112, 114, 115, 116, 118, 119, 122, 124]
DS1 += [201, 203, 205, 207, 208, 209, 215, 220, 223, 230]
DS2 = [100, 103, 105, 111, 113, 117, 121, 123, 200, 202, 210, 212]
DS2 += [213, 214, 219, 221, 222, 228, 231, 232, 233, 234]
PACED = [102, 104, 107, 217]
CLASS_SYMBOLS = {"N": "NLRej", "S": "AaJS", "V": "VE", "F": "F", "Q": "/fQ"}
SYMBOL_CLASSES = {symbol: name for name, symbols in CLASS_SYMBOLS.items() for symbol in symbols}
FS = 360


def copy_records(source_directory, names, target_directory, suffixes=("hea", "dat", "atr")):
    target_directory.mkdir(exist_ok=True)
    for name in names:
        for suffix in suffixes:
            shutil.copy(source_directory / f"{name}.{suffix}", target_directory)
    return target_directory


def profile_command(*arguments):
    """Run the command in a subprocess, and return its wall time and peak memory as text."""
    start = time.perf_counter()
    peak_bytes = 0
    command = [sys.executable, "-m", "sklearn_esn", *map(str, arguments)]
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"Failed: {' '.join(command)}")
    return f"{time.perf_counter() - start:.0f} s, {peak_bytes / 1e9:.2f} GB"


def label_recording(path, model_path, temp_directory, *options):
    """Return the beats that the command writes for the recording at `path`."""
    output_path = temp_directory / "out.csv"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        run_command([str(path), "--model", str(model_path), "--output", str(output_path), *options])
    return pd.read_csv(output_path).query("unreadable.isna()")


def read_annotations(directory, name):
    """Return the sample index and the class of each annotated beat."""
    annotations = wfdb.read_annotations(directory / f"{name}.atr")
    pairs = zip(annotations.sample, annotations.symbol, strict=True)
    beats = [(index, SYMBOL_CLASSES[symbol]) for index, symbol in pairs if symbol in SYMBOL_CLASSES]
    return map(np.array, zip(*beats, strict=True))


def match_beats(samples, y_true, beats):
    """Match beats within 150 ms. A missed beat has no "label", and a false one no "y_true"."""
    detected_samples = np.rint(beats["time"].to_numpy() * FS).astype(int)
    matches = compare_annotations(samples, detected_samples, 0.15 * FS).matching_sample_nums
    true_beats = pd.DataFrame({"y_true": y_true, "match": matches})
    return true_beats.merge(beats.assign(match=range(len(beats))), how="outer", on="match")


def print_ds2_scores(title, directory, label_record):
    matches = pd.concat(
        match_beats(*read_annotations(directory, name), label_record(name)).assign(record=name)
        for name in DS2
    )
    is_annotated = matches["y_true"].notna()
    is_detected = matches["label"].notna()
    is_correct = matches["y_true"] == matches["label"]
    print(
        f"{title}: {is_annotated.sum():,} beats, detection sensitivity "
        f"{is_detected[is_annotated].mean():.4f}, detection precision "
        f"{is_annotated[is_detected].mean():.4f}, accuracy {is_correct[is_annotated].mean():.4f}"
    )
    subsets = [(name, name, matches) for name in CLASS_SYMBOLS]
    subsets.append(("S without 232", "S", matches[matches["record"] != 232]))
    for row_title, class_name, subset in subsets:
        is_true = subset["y_true"] == class_name
        is_predicted = subset["label"] == class_name
        n_correct = (is_true & is_predicted).sum()
        print(
            f"  {row_title}: {is_true.sum():,} beats, sensitivity {n_correct / is_true.sum():.3f}, "
            f"precision {n_correct / max(is_predicted.sum(), 1):.3f}, "
            f"F1 {2 * n_correct / (is_true.sum() + is_predicted.sum()):.3f}"
        )
    for low, high in (0, 0.6), (0.6, 0.9), (0.9, 1):
        is_in_bin = matches["probability"].between(low, high, inclusive="right")
        accuracy = is_correct[is_in_bin].mean()
        print(f"  probability {low} to {high}: {is_in_bin.sum():,} beats, accuracy {accuracy:.3f}")


def append_to_csv(path, millivolts, fs):
    microvolts = np.rint(1000 * resample_poly(millivolts, fs, FS, padtype="line")).astype(int)
    with path.open("a") as file:
        file.write("\n".join(map(str, microvolts.tolist())) + "\n")


def train_model(directory, model_path, temp_directory):
    records = copy_records(directory, DS1, temp_directory / "ds1")
    cost = profile_command(records, "--save", model_path)
    print("Training:", cost, f"{model_path.stat().st_size:,} bytes")


def evaluate_wfdb(directory, model_path, temp_directory):
    records = copy_records(directory, DS2, temp_directory / "ds2", suffixes=("hea", "dat"))

    def label_record(name):
        return label_recording(records / str(name), model_path, temp_directory)

    print_ds2_scores("WFDB", directory, label_record)


def evaluate_csv(directory, model_path, temp_directory):
    def label_record(name):
        path = temp_directory / f"{name}.csv"
        append_to_csv(path, ecg.read_recording(directory / str(name)).signal, 250)
        return label_recording(path, model_path, temp_directory, "--fs", "250")

    print_ds2_scores("CSV at 250 Hz", directory, label_record)


def evaluate_second_lead(directory, model_path, temp_directory):
    def label_record(name):
        return label_recording(directory / str(name), model_path, temp_directory, "--lead=2")

    print_ds2_scores("Second lead", directory, label_record)


def profile_24_hours(directory, model_path, temp_directory):
    """Label a 24-hour recording, concatenated from 48 half-hour records."""
    names = (DS1 + DS2 + DS1)[:48]
    signals = [ecg.read_recording(directory / str(name)).signal for name in names]
    for fs in 250, 1000:
        for signal in signals:
            append_to_csv(temp_directory / f"day{fs}.csv", signal, fs)
    wfdb.write_signals(
        temp_directory / "day",
        np.concatenate(signals)[:, np.newaxis],
        fs=FS,
        kind="physical",
        formats="16",
        channel_names=["MLII"],
        units=["mV"],
        adc_gain=[200],
        baseline=[0],
    )
    for name, fs in ("day", FS), ("day250.csv", 250), ("day1000.csv", 1000):
        options = "--model", model_path, "--fs", fs, "--output", temp_directory / "out.csv"
        print(f"24 hours, {name}:", profile_command(temp_directory / name, *options), flush=True)


def evaluate_paced(directory, model_path, temp_directory):
    """Print the fraction of the paced beats (class Q) that are labelled N."""
    for name in PACED:
        beats = label_recording(directory / str(name), model_path, temp_directory)
        paced = match_beats(*read_annotations(directory, name), beats).query("y_true == 'Q'")
        print(f"Record {name}: {(paced['label'] == 'N').mean():.3f} of {len(paced):,} labelled N")


def profile_detection(directory, model_path, temp_directory):
    signals = [ecg.read_recording(directory / str(name)).signal for name in DS1[:8]]
    ecg.find_beats(signals[0], FS)
    start = time.perf_counter()
    for signal in signals:
        ecg.find_beats(signal, FS)
    print(f"Detection: {(time.perf_counter() - start) / len(signals):.3f} s per half hour")


def evaluate_stability(directory, model_path, temp_directory):
    """Print the fraction of labels that are unchanged by each perturbation of the recording."""
    classifier = ecg.load_model(model_path)
    rng = np.random.default_rng(0)
    agreements = defaultdict(list)
    for name in DS1:
        signal = ecg.read_recording(directory / str(name)).signal
        phase = 2 * np.pi * np.arange(len(signal)) / FS
        perturbed_recordings = {
            "125 Hz": (resample_poly(signal, 125, FS, padtype="line"), 125),
            "1,000 Hz": (resample_poly(signal, 1000, FS, padtype="line"), 1000),
            "inverted, in microvolts": (-1000 * signal, FS),
            "baseline wander": (signal + np.sin(0.3 * phase) + 3 * np.sin(0.05 * phase), FS),
        }
        reference = ecg.label_beats(classifier, signal, FS).query("unreadable == ''")
        peaks = reference["sample"].to_numpy()
        for perturbation, recording in perturbed_recordings.items():
            beats = ecg.label_beats(classifier, *recording).query("unreadable == ''")
            matches = match_beats(peaks, reference["label"].to_numpy(), beats)
            agreements[perturbation].extend(matches["y_true"] == matches["label"])
        shifted_peaks = (peaks + rng.choice([-9, 9], len(peaks))).clip(0, len(signal) - 1)
        labels = classifier.predict(ecg.cut_beats(signal, FS, peaks))
        shifted_labels = classifier.predict(ecg.cut_beats(signal, FS, shifted_peaks))
        agreements["peaks shifted by 25 ms"].extend(labels == shifted_labels)
    for perturbation, is_unchanged in agreements.items():
        print(f"Unchanged labels, {perturbation}: {np.mean(is_unchanged):.4f}")


def compare_training_methods(directory, model_path, temp_directory):
    """Cross-validate over the patients of DS1, on one lead and at the annotated peaks."""
    X, y, subjects = ecg.load_beats(copy_records(directory, DS1, temp_directory / "ds1"))
    fit_functions = {
        "ReservoirClassifier": lambda X, y, groups: ReservoirClassifier(random_state=0).fit(
            X, y, groups=groups
        ),
        "fit_classifier, no synthetic patients": lambda *data: ecg.fit_classifier(
            *data, n_generated=0, random_state=0
        ),
        "fit_classifier": lambda *data: ecg.fit_classifier(*data, random_state=0),
    }
    for name, fit in fit_functions.items():
        y_pred = np.empty_like(y)
        for train, test in GroupKFold(3).split(y, groups=subjects):
            y_pred[test] = fit(X.iloc[train], y[train], subjects[train]).predict(X.iloc[test])
        scores = f1_score(y, y_pred, labels=["S", "V"], average=None).round(3)
        print(f"{name}: accuracy {np.mean(y == y_pred):.4f}, F1 of S and V {scores}", flush=True)


TASKS = {
    "train": train_model,
    "records": evaluate_wfdb,
    "csv": evaluate_csv,
    "second_lead": evaluate_second_lead,
    "paced": evaluate_paced,
    "detection": profile_detection,
    "day": profile_24_hours,
    "stability": evaluate_stability,
    "choices": compare_training_methods,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--model", type=Path, help="default: a temporary file")
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        model_path = args.model or Path(temp_directory, "model.skops")
        for task in args.tasks:
            TASKS[task](args.directory, model_path, Path(temp_directory))


if __name__ == "__main__":
    main()
