"""Speed on input shapes and formats that were not used for tuning, and thread scaling."""

import sys

import numpy as np
import pandas as pd
import peers
from batches import make_last_state_transformer
from peers import ReservoirSpec
from timing import format_duration, measure_min_time, print_row

from sklearn_esn import ReservoirTransformer, StreamTransformer

RNG = np.random.default_rng(0)
DEFAULT_SPEC = ReservoirSpec(500, 0.02)


def make_noise(*shape):
    return RNG.standard_normal(shape)


def make_ragged_noise(n_sequences):
    lengths = RNG.permutation(np.geomspace(5, 5000, n_sequences))
    return [make_noise(int(length), 1) for length in lengths]


WORKLOADS = {  # the shape of X, or None for ragged input, and the reservoir
    "1 sequence of 187": ((1, 187, 1), DEFAULT_SPEC),
    "7 sequences of 187": ((7, 187, 1), DEFAULT_SPEC),
    "33 sequences of 187": ((33, 187, 1), DEFAULT_SPEC),
    "3 sequences of 1,000,000, 100 units": ((3, 1_000_000, 1), ReservoirSpec(100, 0.1)),
    "1,000,000 sequences of 8, 100 units": ((1_000_000, 8, 1), ReservoirSpec(100, 0.1)),
    "200 sequences of 187, 100 channels": ((200, 187, 100), DEFAULT_SPEC),
    "200 sequences of 5 to 5,000": (None, DEFAULT_SPEC),
    "1 sequence of 187, 20 units": ((1, 187, 1), ReservoirSpec(20, 0.5)),
    "1,000 sequences of 187, 20 units": ((1000, 187, 1), ReservoirSpec(20, 0.5)),
    "32 sequences of 187, 20,000 units": ((32, 187, 1), ReservoirSpec(20_000, 0.0005)),
}
CONVERTERS = {
    "float64": lambda X: X.astype("f8"),
    "3-D": lambda X: X[:, :, None],
    "Fortran order": np.asfortranarray,
    "DataFrame": pd.DataFrame,
    "list of arrays": list,
    "NaN-padded to twice the length": lambda X: np.hstack([X, X * np.nan]),
}


def to_float32(X):
    return [sequence.astype("f4") for sequence in X] if isinstance(X, list) else X.astype("f4")


def measure_transform(model, X):
    return measure_min_time(lambda: model.transform(X), budget=0.3)


def benchmark_shapes():
    print_row("last state", "fastest peer", "", "float64", "float32", "GFLOP/s")
    for label, (shape, spec) in WORKLOADS.items():
        X = make_ragged_noise(200) if shape is None else make_noise(*shape)
        times = peers.measure_last_state_times(spec, X)
        fastest = min(times, key=times.get)
        model = make_last_state_transformer(spec).fit(X)
        float64_seconds = measure_transform(model, X)
        float32_seconds = measure_transform(model, to_float32(X))
        n_flops = 2 * (model.recurrent_weights_.nnz + model.input_weights_.size) * sum(map(len, X))
        print_row(
            label,
            format_duration(times[fastest]),
            fastest,
            f"{times[fastest] / float64_seconds:.1f}x",
            f"{times[fastest] / float32_seconds:.1f}x",
            f"{n_flops / float32_seconds / 1e9:.1f}",
        )


def benchmark_formats():
    print_row("\ntransform time relative to a float32 array", "10 sequences", "4,000")
    arrays = [make_noise(n_sequences, 187).astype("f4") for n_sequences in (10, 4000)]
    for label, convert in CONVERTERS.items():
        ratios = []
        for X in arrays:
            baseline_seconds, seconds = (
                measure_transform(ReservoirTransformer(random_state=0).fit(data), data)
                for data in (X, convert(X))
            )
            ratios.append(f"{seconds / baseline_seconds:.2f}x")
        print_row(label, *ratios)


def benchmark_scaling():
    print()
    beats = make_noise(4000, 187).astype("f4")
    model = ReservoirTransformer(random_state=0).fit(beats)
    parallel_seconds = measure_transform(model, beats)
    serial_seconds = measure_transform(model.set_params(n_jobs=1), beats)
    relative_latency = measure_transform(model, beats[:1]) / serial_seconds * len(beats)
    print_row("one beat, relative to a batched beat", f"{relative_latency:.1f}")
    print_row("speedup of two threads, sequences", f"{serial_seconds / parallel_seconds:.2f}x")

    series = make_noise(200_000, 1).astype("f4")
    model = StreamTransformer(random_state=0).fit(series)
    parallel_seconds = measure_transform(model, series)
    serial_seconds = measure_transform(model.set_params(n_jobs=1), series)
    print_row("speedup of two threads, one series", f"{serial_seconds / parallel_seconds:.2f}x")

    for n_sequences in (50, 200, 1000):
        ragged = to_float32(make_ragged_noise(n_sequences))
        rectangular = make_noise(n_sequences, sum(map(len, ragged)) // n_sequences, 1).astype("f4")
        model = ReservoirTransformer(random_state=0).fit(rectangular)
        ratio = measure_transform(model, ragged) / measure_transform(model, rectangular)
        print_row(f"{n_sequences} of 5 to 5,000, against equal lengths", f"{ratio:.2f}x")


TASKS = {"shapes": benchmark_shapes, "forms": benchmark_formats, "scaling": benchmark_scaling}

if __name__ == "__main__":
    for name, task in TASKS.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            task()
