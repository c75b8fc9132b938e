"""Memory capacity by topology, accuracy of `lyapunov_exponent`, and NVAR's valid time on Lorenz-63.

python benchmarks/designs.py
"""

import numpy as np
from timing import print_row

from sklearn_esn import (
    ES2N,
    NVARTransformer,
    StreamForecaster,
    StreamTransformer,
    datasets,
    diagnostics,
)

SEEDS = range(5)
NOISE = np.random.default_rng(0).uniform(-0.8, 0.8, (1000, 1))
LORENZ_DT = 0.02
LORENZ_LYAPUNOV_EXPONENT = 0.9056


def print_summary(name, values, format_spec=".1f"):
    print_row(name, *(f"{value:{format_spec}}" for value in np.percentile(values, [50, 0, 100])))


def measure_capacity(seed, **params):
    params = {"input_scaling": 0.1, "bias_scaling": 0, "spectral_radius": 0.9} | params
    reservoir = StreamTransformer(100, standardize_input=False, random_state=seed, **params)
    return diagnostics.memory_capacity(reservoir.fit(NOISE), max_lag=199, random_state=seed)


def measure_exponent_error(seed, radius):
    """Return the error of `lyapunov_exponent` on a linear reservoir, where it is log(radius)."""
    reservoir = StreamTransformer(activation="identity", spectral_radius=radius, random_state=seed)
    return abs(diagnostics.lyapunov_exponent(reservoir.fit(NOISE), NOISE) - np.log(radius))


def measure_valid_time(seed, nvar):
    """Return the number of Lyapunov times until the standardized RMS error exceeds 0.4."""
    train, test = np.split(datasets.make_lorenz(12_000, LORENZ_DT, random_state=seed), [10_000])
    forecast = StreamForecaster(nvar, horizon=500).fit(train).forecast(len(test))
    errors = np.sqrt(np.mean(((forecast - test) / train.std(axis=0)) ** 2, axis=1))
    return np.argmax(np.append(errors > 0.4, True)) * LORENZ_DT * LORENZ_LYAPUNOV_EXPONENT


def main():
    print_row("Memory capacity of 100 units", "median", "minimum", "maximum")
    for topology in ["random", "small_world", "cycle_jumps", "ring", "delay_line", "orthogonal"]:
        print_summary(topology, [measure_capacity(seed, topology=topology) for seed in SEEDS])
    for bias in (0, 1):
        values = [measure_capacity(seed, update=ES2N(0.05), bias_scaling=bias) for seed in SEEDS]
        print_summary(f"ES2N, bias_scaling={bias}", values)

    print_row("\nLinear reservoir: |exponent - log(radius)|")
    for radius in (0.5, 0.9, 1.5):
        errors = [measure_exponent_error(seed, radius) for seed in SEEDS]
        print_summary(f"radius {radius}", errors, ".0e")

    print_row("\nValid time of NVAR on Lorenz-63, in Lyapunov times")
    for degree in (2, 3):
        nvar = NVARTransformer(degree=degree)
        print_summary(f"degree={degree}", [measure_valid_time(seed, nvar) for seed in SEEDS])


if __name__ == "__main__":
    main()
