"""Accuracy of `spectral_radius` against dense eigenvalues, and its speed against ARPACK."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigs
from timing import format_duration, measure_time, print_row, wait_for_idle_threads

from sklearn_esn.spectral import spectral_radius


def iter_random_matrices(n_units, n_matrices=5):
    density = min(10 / n_units, 1)
    for seed in range(n_matrices):
        rng = np.random.default_rng(seed)
        yield sparse.random_array(
            (n_units, n_units),
            density=density,
            format="csr",
            rng=rng,
            data_sampler=rng.standard_normal,
        )


def measure_median_time(solver, n_units):
    times = [measure_time(partial(solver, matrix)) for matrix in iter_random_matrices(n_units)]
    wait_for_idle_threads()
    return np.median(times)


def main():
    print_row("units", "maximum error", label_width=8)
    for n_units in (1, 10, 100, 500, 2000):
        errors = [
            abs(spectral_radius(matrix) / np.abs(np.linalg.eigvals(matrix.toarray())).max() - 1)
            for matrix in iter_random_matrices(n_units)
        ]
        print_row(n_units, f"{max(errors):.0e}", label_width=8)
    wait_for_idle_threads()
    print_row("units", "sklearn_esn", "eigs(k=6)", "speedup", label_width=8)
    for n_units in (2000, 20_000):
        seconds = measure_median_time(spectral_radius, n_units)
        arpack_seconds = measure_median_time(partial(eigs, k=6, return_eigenvectors=False), n_units)
        durations = map(format_duration, (seconds, arpack_seconds))
        print_row(n_units, *durations, f"{arpack_seconds / seconds:.1f}x", label_width=8)


if __name__ == "__main__":
    main()
