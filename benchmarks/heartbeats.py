"""Classification accuracy on the MIT-BIH beats, split by beat and by patient.

    python benchmarks/heartbeats.py PATH [--seeds 1] [TASK ...]

PATH is a directory of MIT-BIH records, or an .npz file with the arrays X, y and record.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score, recall_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from sklearn_esn import ReservoirClassifier, ReservoirTransformer
from sklearn_esn.datasets import load_mitbih


def load_beats(path):
    """Return the beats, their labels and their patient ids."""
    if path.is_dir():
        return load_mitbih(path)
    with np.load(path) as data:
        records = data["record"].astype(int)
        return data["X"], data["y"], np.where(records == 202, 201, records)  # the same patient


def make_reservoir_pipeline(classifier, seed):
    return make_pipeline(ReservoirTransformer(random_state=seed), classifier)


MODELS = {
    "ReservoirClassifier": lambda seed: ReservoirClassifier(random_state=seed),
    "sqrt weights": lambda seed: ReservoirClassifier(class_weight="sqrt", random_state=seed),
    "transformer, ridge": lambda seed: make_reservoir_pipeline(RidgeClassifier(), seed),
    "transformer, MLP": lambda seed: make_reservoir_pipeline(
        MLPClassifier(random_state=seed), seed
    ),
    "raw values, MLP": lambda seed: MLPClassifier(random_state=seed),
}
TASKS = {  # the sizes for train_test_split, or None to split by patient, and the model names
    "small": (
        {"train_size": 15_000, "test_size": 3000},
        ["transformer, MLP", "transformer, ridge", "raw values, MLP"],
    ),
    "full": ({"test_size": 0.2}, ["ReservoirClassifier", "sqrt weights"]),
    "full-mlp": ({"test_size": 0.2}, ["transformer, MLP"]),
    "patients": (None, ["ReservoirClassifier"]),
}


def predict_with_beat_split(model, X, y, split_sizes, seed):
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=seed, **split_sizes
    )
    return y_test, model.fit(X_train, y_train).predict(X_test)


def predict_with_patient_split(model, X, y, patients):
    """Predict each half of the patients with a model that is fitted on the other half."""
    return y, cross_val_predict(model, X, y, groups=patients, cv=StratifiedGroupKFold(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=1, help="each seeds a split and a model")
    args = parser.parse_intermixed_args()
    X, y, patients = load_beats(args.path)
    X = X.astype(np.float32)
    ReservoirClassifier().fit(X[:33], np.arange(33) % 2)  # compiles the kernels
    tracemalloc.start()
    for task in args.tasks:
        split_sizes, model_names = TASKS[task]
        for name in model_names:
            for seed in range(args.seeds):
                tracemalloc.reset_peak()
                model = MODELS[name](seed)
                start = time.perf_counter()
                if split_sizes is None:
                    y_true, y_pred = predict_with_patient_split(model, X, y, patients)
                else:
                    y_true, y_pred = predict_with_beat_split(model, X, y, split_sizes, seed)
                print(
                    f"{task}, {name}, seed {seed}: "
                    f"accuracy {accuracy_score(y_true, y_pred):.4f}, "
                    f"macro-F1 {f1_score(y_true, y_pred, average='macro'):.4f}, "
                    f"recall of N S V F Q {recall_score(y_true, y_pred, average=None).round(3)}, "
                    f"{time.perf_counter() - start:.0f} s, "
                    f"{tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB including the split's copy",
                    flush=True,
                )


if __name__ == "__main__":
    main()
