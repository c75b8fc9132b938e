"""Import time, first-call time with an empty and a populated JIT cache, and working memory."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
from timing import format_duration, print_row

from sklearn_esn import ReservoirTransformer

SCRIPT = """
import time
import numba, numpy as np, sklearn.base
start = time.perf_counter()
from sklearn_esn import *
import_end = time.perf_counter()
X = np.random.default_rng(0).random((33, 187))
{call}
print(import_end - start, time.perf_counter() - import_end)
"""
# 33 sequences compile the kernels of both tile widths.
CALLS = [
    "ReservoirTransformer().fit_transform(X)",
    "StreamTransformer().fit_transform(X.reshape(-1, 1))",
]


def measure_in_subprocess(call, cache_directory):
    """Return the seconds that the import and `call` take in a new process."""
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT.format(call=call)],
        env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
    )
    return [float(field) for field in output.split()]


def main():
    print_row("", "import", "empty cache", "full cache")
    for call in CALLS:
        with tempfile.TemporaryDirectory() as cache_directory:
            _, uncached_seconds = measure_in_subprocess(call, cache_directory)
            import_seconds, cached_seconds = measure_in_subprocess(call, cache_directory)
        times = import_seconds, uncached_seconds, cached_seconds
        print_row(call.partition("(")[0], *map(format_duration, times))

    print("\npeak memory, excluding input and output")
    for n_sequences in (1000, 100_000):
        X = np.random.default_rng(0).random((n_sequences, 187), np.float32)
        model = ReservoirTransformer(pooling="mean").fit(X)
        model.transform(X)
        tracemalloc.start()
        output_bytes = model.transform(X).nbytes
        working_bytes = tracemalloc.get_traced_memory()[1] - output_bytes
        tracemalloc.stop()
        print_row(f"{n_sequences:,} beats", f"{working_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
