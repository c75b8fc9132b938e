"""Time to compute the last states of a batch of sequences, against the fastest peer."""

from functools import partial
from itertools import product

import numpy as np
import peers
from peers import ReservoirSpec
from timing import format_duration, measure_min_time, print_row, wait_for_idle_threads

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import make_heartbeats

WORKLOADS = [  # n_sequences, window, reservoir
    (4096, 25, ReservoirSpec(625, 0.1, "relu")),
    (512, 1, ReservoirSpec(500, 0.1)),
    (256, 1, ReservoirSpec(2000, 0.005)),
]


def make_last_state_transformer(spec, window=1, topology="random"):
    """Return the transformer that performs the same computation as the peers."""
    return ReservoirTransformer(
        spec.n_units,
        density=spec.density,
        activation=spec.activation,
        topology=topology,
        window=window,
        pooling="last",
        bias_scaling=0,
        standardize_input=False,
        random_state=0,
    )


def measure_sgemm_gflops():
    """Return the GFLOP/s of a large float32 matrix product."""
    matrix = np.ones((2048, 2048), np.float32)
    gflops = 2 * len(matrix) ** 3 / measure_min_time(lambda: matrix @ matrix) / 1e9
    wait_for_idle_threads()
    return gflops


def main():
    print(f"sgemm: {measure_sgemm_gflops():.0f} GFLOP/s")
    for n_sequences, window, spec in WORKLOADS:
        X = make_heartbeats(n_sequences, random_state=0)[0].astype(np.float64)
        windows = np.pad(X, [(0, 0), (0, -X.shape[1] % window)]).reshape(len(X), -1, window)
        times = peers.measure_last_state_times(spec, windows)
        peer_seconds = min(times.values())
        numpy_runner = peers.make_numpy_runner(spec, window)
        times["dense NumPy"] = peers.estimate_total_time(numpy_runner, windows, 256, 24)
        print(f"\n{n_sequences} sequences, window {window}, {spec}")
        for name, seconds in times.items():
            print_row(name, format_duration(seconds), label_width=22)

        for topology, dtype in product(("random", "independent"), ("float32", "float64")):
            model = make_last_state_transformer(spec, window, topology).fit(X)
            seconds = measure_min_time(partial(model.transform, X.astype(dtype)))
            # The first step starts from the zero state, so it skips the recurrent product.
            n_steps = windows.shape[1]
            n_multiply_adds = (n_steps - 1) * model.recurrent_weights_.nnz
            n_multiply_adds += n_steps * model.input_weights_.size
            print_row(
                f"{topology}, {dtype}",
                format_duration(seconds),
                f"{peer_seconds / seconds:.1f}x",
                f"{2 * n_multiply_adds * n_sequences / seconds / 1e9:.0f} GFLOP/s",
                label_width=22,
            )


if __name__ == "__main__":
    main()
