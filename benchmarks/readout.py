"""Speed of the default classifier on MIT-BIH beats, and the effect of `groups` on its validation.

    python benchmarks/readout.py PATH [time] [groups]

PATH is as for heartbeats.py. The task "time" also runs with release 0.1.0.
"""

import sys
import time
from pathlib import Path

import numpy as np
from heartbeats import load_beats
from sklearn.model_selection import GroupKFold
from timing import format_duration, print_row

from sklearn_esn import ReservoirClassifier

N_TEST_BEATS = 5000
N_GROUPED_BEATS = 18_000


def benchmark_time(X, y, patients):
    model = ReservoirClassifier(random_state=0)
    model.fit(X[:200], y[:200]).predict(X[:200])
    print_row("beats", "fit + predict", "CPU time", "accuracy", label_width=12)
    for n_beats in 4500, 19_000:
        start = np.array([time.perf_counter(), time.process_time()])
        accuracy = model.fit(X[:n_beats], y[:n_beats]).score(X[-N_TEST_BEATS:], y[-N_TEST_BEATS:])
        times = [time.perf_counter(), time.process_time()] - start
        print_row(f"{n_beats:,}", *map(format_duration, times), f"{accuracy:.4f}", label_width=12)


def benchmark_groups(X, y, patients):
    """Compare `validation_score_` and confidence with accuracy in 3-fold CV across patients."""
    X, y, patients = (array[:N_GROUPED_BEATS] for array in (X, y, patients))
    print_row("", "validation", "confidence", "accuracy", label_width=12)
    for name in "no groups", "groups":
        results = []
        for train, test in GroupKFold(3).split(X, y, patients):
            groups = patients[train] if name == "groups" else None
            model = ReservoirClassifier(random_state=0).fit(X[train], y[train], groups=groups)
            probabilities = model.predict_proba(X[test])
            accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == y[test])
            results.append([model.validation_score_, probabilities.max(axis=1).mean(), accuracy])
        print_row(name, *(f"{mean:.3f}" for mean in np.mean(results, axis=0)), label_width=12)


TASKS = {"time": benchmark_time, "groups": benchmark_groups}

if __name__ == "__main__":
    X, y, patients = load_beats(Path(sys.argv[1]))
    order = np.random.default_rng(0).permutation(len(X))
    for task in sys.argv[2:] or TASKS:
        TASKS[task](X[order].astype(np.float32), y[order], patients[order])
