"""The cost of each reservoir option, relative to a random reservoir of the same size.

    python benchmarks/options.py

Times are for one thread in float64. "ratio" is the time per non-zero weight and step, divided by
that of a random reservoir with the same numbers of units and weights.
"""

import numpy as np
from timing import format_duration, measure_min_time, print_row

from sklearn_esn import (
    ES2N,
    EuSN,
    IntrinsicPlasticity,
    NVARTransformer,
    ReservoirTransformer,
    StreamTransformer,
)
from sklearn_esn._io.streams import parse_streams

N_UNITS = 500
OPTIONS = {
    "default": {},
    "ring": {"topology": "ring"},
    "delay_line": {"topology": "delay_line"},
    "cycle_jumps": {"topology": "cycle_jumps"},
    "small_world": {"topology": "small_world"},
    "orthogonal": {"topology": "orthogonal"},
    "input_density=0.1": {"input_density": 0.1},
    "n_layers=2": {"n_layers": 2, "reservoir_size": N_UNITS // 2},
    "ES2N": {"update": ES2N()},
    "EuSN": {"update": EuSN()},
    "plasticity": {"plasticity": IntrinsicPlasticity()},
}


def count_weights(network):
    return sum(matrix.nnz for matrix in network.weight_matrices if matrix is not None)


def run_network(transformer, X):
    """Run the reservoir on `X` as a predictor's `fit` does, including any state noise."""
    if isinstance(transformer, ReservoirTransformer):
        transformer.transform(X)
        return
    model = transformer._get_model()
    streams = parse_streams(X)
    runner = model.make_runner(transformer._get_training_network())
    runner.warm_up(streams, model.make_initial_state(len(streams)))


def measure_time_per_weight(transformer, X):
    n_steps = sum(map(len, X)) * (2 if getattr(transformer, "bidirectional", False) else 1)
    seconds = measure_min_time(lambda: run_network(transformer, X), budget=0.25)
    return seconds / n_steps / count_weights(transformer.network_)


def compare_options(title, make_baseline, transformers, X):
    print_row(title, "fit", "weights", "step", "ps per weight", "ratio", label_width=34)
    for name, transformer in transformers.items():
        fit_seconds = measure_min_time(lambda model=transformer: model.fit(X), budget=0)
        network = transformer.network_
        n_weights = count_weights(network)
        density = max(n_weights / network.n_units - network.n_channels, 0) / network.n_units
        seconds_per_weight = measure_time_per_weight(transformer, X)
        baseline = make_baseline(reservoir_size=network.n_units, density=density).fit(X)
        print_row(
            name,
            format_duration(fit_seconds),
            n_weights,
            format_duration(seconds_per_weight * n_weights),
            f"{seconds_per_weight * 1e12:.0f}",
            f"{seconds_per_weight / measure_time_per_weight(baseline, X):.2f}",
            label_width=34,
        )
    print()


def make_sequence_transformer(reservoir_size=N_UNITS, **params):
    return ReservoirTransformer(
        reservoir_size, window=1, pooling="mean", n_jobs=1, random_state=0, **params
    )


def make_stream_transformer(reservoir_size=N_UNITS, **params):
    return StreamTransformer(reservoir_size, n_jobs=1, random_state=0, **params)


def main():
    values = np.random.default_rng(0).normal(size=(64_000, 3))
    options = OPTIONS | {"bidirectional": {"bidirectional": True}}
    models = {name: make_sequence_transformer(**params) for name, params in options.items()}
    sequences = values.reshape(320, 200, 3)
    compare_options("320 sequences of 200 steps", make_sequence_transformer, models, sequences)

    options = OPTIONS | {"noise": {"noise": 1e-3}}
    models = {name: make_stream_transformer(**params) for name, params in options.items()}
    models["NVAR"] = NVARTransformer(10, n_jobs=1)
    streams = np.split(values, 32)
    compare_options("32 series of 2,000 steps", make_stream_transformer, models, streams)
    compare_options("One series of 64,000 steps", make_stream_transformer, models, [values])


if __name__ == "__main__":
    main()
