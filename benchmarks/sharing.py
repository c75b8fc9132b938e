"""Compare random matrices whose adjacent rows share a sparsity pattern with independent ones."""

import numpy as np
from timing import print_row

from sklearn_esn import StreamRegressor, StreamTransformer, diagnostics
from sklearn_esn.datasets import make_narma

PARAMS = {"spectral_radius": 0.9, "leak_rate": 1, "input_scaling": 0.1, "bias_scaling": 0.2}


def evaluate_reservoir(n_units, topology, seed):
    """Return the error of the spectral radius, the memory capacity and the NMSE on NARMA-10."""
    reservoir = StreamTransformer(n_units, topology=topology, random_state=seed, **PARAMS)
    X, y = make_narma(3000, random_state=0)
    model = StreamRegressor(reservoir, alpha=1e-7).fit(X[:2400], y[:2400])
    reservoir.fit(np.random.default_rng(0).uniform(-1, 1, (2000, 1)))
    radius = np.abs(np.linalg.eigvals(reservoir.recurrent_weights_.toarray())).max()
    nmse = 1 - model.score(X[2400:], y[2400:])
    return abs(radius - 0.9), diagnostics.memory_capacity(reservoir), nmse


def main(n_seeds=16):
    print_row("mean ± standard error", "radius error", "memory", "NARMA-10", label_width=26)
    for n_units in (100, 500):
        for topology in ("random", "independent"):
            results = np.array([evaluate_reservoir(n_units, topology, i) for i in range(n_seeds)])
            means = results.mean(axis=0)
            standard_errors = results.std(axis=0) / (n_seeds - 1) ** 0.5
            print_row(
                f"{n_units} units, {topology}",
                f"{results[:, 0].max():.0e}",
                f"{means[1]:.1f}±{standard_errors[1]:.1f}",
                f"{means[2]:.4f}±{standard_errors[2]:.4f}",
                label_width=26,
            )


if __name__ == "__main__":
    main()
