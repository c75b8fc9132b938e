"""Compare the speed of this checkout with that of another, such as release 0.1.0.

    python benchmarks/release.py DIRECTORY [TASK ...]

Each task runs in a new process per checkout. The task "compile" starts with an empty JIT cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import format_duration, print_row

SETUP = """
import numpy as np
from timing import measure_min_time, measure_time
from sklearn_esn import *
from sklearn_esn.datasets import *
X, y = make_heartbeats(2048, random_state=0)
X = X.astype("f4")
"""
TASKS = {
    # Time per output feature of one beat, for the ring reservoir that the classifier uses.
    "ring": """
params = dict(topology="ring", spectral_radius=0.7, leak_rate=(0.2, 1.0), random_state=0)
model = ReservoirTransformer(768, **params).fit(X[:1000])
print(measure_min_time(lambda: model.transform(X), 2) / model.transform(X).size)
""",
    "tuning": """
X, y = make_narma(5000, random_state=0)
print(measure_min_time(lambda: StreamRegressor(random_state=0).fit(X, y)))
""",
    "compile": "print(measure_time(lambda: ReservoirTransformer().fit_transform(X[:33])))",
}


def measure_task(task, checkout):
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)}
        if task == "compile":
            environment["NUMBA_CACHE_DIR"] = cache_directory
        command = [sys.executable, "-c", SETUP + TASKS[task]]
        return float(subprocess.check_output(command, cwd=checkout, env=environment))


def main():
    print_row("", "this checkout", "baseline", "speedup", label_width=10)
    for task in sys.argv[2:] or TASKS:
        seconds = measure_task(task, Path(__file__).parents[1])
        baseline_seconds = measure_task(task, sys.argv[1])
        durations = map(format_duration, (seconds, baseline_seconds))
        print_row(task, *durations, f"{baseline_seconds / seconds:.2f}x", label_width=10)


if __name__ == "__main__":
    main()
