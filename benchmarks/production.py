"""Memory maps, grid searches, scaling, denormals, Ctrl-C latency and Dask.

python benchmarks/production.py [SECTION ...]
"""

import pickle
import signal
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from timing import format_duration, measure_min_time, measure_time, print_row

from sklearn_esn import (
    ReservoirClassifier,
    ReservoirTransformer,
    StreamForecaster,
    StreamRegressor,
    StreamTransformer,
)
from sklearn_esn.datasets import make_heartbeats

RNG = np.random.default_rng(0)
FIXED_PARAMS = {"spectral_radius": 0.9, "leak_rate": 1, "input_scaling": 1, "bias_scaling": 0}


def make_float32_beats(n_beats):
    X, y = make_heartbeats(n_beats, random_state=0)
    return X.astype(np.float32), y


def format_megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.{0 if n_bytes > 1e7 else 2}f} MB"


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def benchmark_memory_maps():
    transformer = ReservoirTransformer(100, window=25, pooling="mean")
    print_row("fit on a 2 GB float32 memory map", "allocated")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "values"
        with path.open("wb") as file:
            for _ in range(128):
                RNG.random(2**22, np.float32).tofile(file)
        for name, model, shape in [
            ("ReservoirClassifier()", ReservoirClassifier(), (8192, 1024, 64)),
            ("  100 units, window=25", ReservoirClassifier(transformer), (2**29 // 187, 187)),
            ("StreamRegressor, 100 units", StreamRegressor(StreamTransformer(100)), (2**23, 64)),
        ]:
            X = np.memmap(path, np.float32, "r", shape=shape)
            y = RNG.integers(5, size=shape[0])
            peak_bytes = measure_peak_bytes(partial(model.fit, X, y))
            print_row(f"{name} {shape}", format_megabytes(peak_bytes))


def benchmark_grid_searches():
    X, y = make_float32_beats(1000)
    radii = [0.3, 0.6, 0.9, 1.2]
    n_folds = 3
    pipeline = make_pipeline(ReservoirTransformer(random_state=0), RidgeClassifier())
    print_row("grid search on 1,000 beats", "weight init", "outer jobs", "inner threads", "both")
    for name, template, prefix in [
        ("ReservoirClassifier", ReservoirClassifier(random_state=0), "transformer"),
        ("Pipeline with RidgeClassifier", pipeline, "reservoirtransformer"),
    ]:
        grid = {f"{prefix}__spectral_radius": radii}
        times = []
        for n_outer_jobs, n_inner_jobs in (2, 1), (1, -1), (2, -1):
            model = clone(template).set_params(**{f"{prefix}__n_jobs": n_inner_jobs})
            search = GridSearchCV(model, grid, cv=n_folds, n_jobs=n_outer_jobs)
            times.append(measure_min_time(partial(search.fit, X, y)))
        model = clone(template).set_params(**{f"{prefix}__spectral_radius": 0.9})
        transformer = model.get_params()[prefix]
        n_fits = n_folds * len(radii) + 1
        init_seconds = n_fits * measure_min_time(partial(transformer.fit, X[:667]))
        print_row(name, f"{init_seconds / times[1]:.1%}", *map(format_duration, times))


def make_transform_task(sequences, length, channels, units):
    X = RNG.random((sequences, length, channels), np.float32)
    model = ReservoirTransformer(units, pooling="mean", stride=1, random_state=0)
    return lambda: model.fit_transform(X)


def make_regression_task(sequences, length, channels, units):
    X = list(RNG.random((sequences, length, channels)))
    model = StreamRegressor(StreamTransformer(units, **FIXED_PARAMS), 1.0, random_state=0)
    return lambda: model.fit(X, [series[:, 0] for series in X]).predict(X)


def benchmark_scaling():
    print_row("with 10 times the ...", "time", "memory")
    for name, make_task, base_sizes in [
        ("ReservoirTransformer", make_transform_task, (256, 200, 2, 500)),
        ("StreamRegressor", make_regression_task, (1, 20_000, 2, 200)),
    ]:
        sizes = dict(zip(("sequences", "length", "channels", "units"), base_sizes, strict=True))
        base_seconds = measure_min_time(make_task(**sizes))
        base_bytes = measure_peak_bytes(make_task(**sizes))
        for dimension, size in sizes.items():
            task = make_task(**sizes | {dimension: 10 * size})
            ratios = measure_min_time(task) / base_seconds, measure_peak_bytes(task) / base_bytes
            print_row(f"{name}: {dimension}", *(f"{ratio:.1f}x" for ratio in ratios))


def benchmark_denormals():
    """Time zero input. Without a bias, it makes the state decay through the denormal range."""
    params = FIXED_PARAMS | {"standardize_input": False, "random_state": 0}
    print_row("time on mostly zeros / time on noise", "float32", "float64")
    for name, model, shape in [
        ("ReservoirTransformer", ReservoirTransformer(window=1, **params), (32, 10_000)),
        ("StreamTransformer", StreamTransformer(**params), (100_000, 1)),
        ("StreamRegressor", StreamRegressor(StreamTransformer(**params), 1.0), (100_000, 1)),
    ]:
        ratios = []
        fit = getattr(model, "fit_transform", model.fit)
        for dtype in (np.float32, np.float64):
            noise = RNG.normal(size=shape).astype(dtype)
            bursts = noise * (np.arange(noise.size) % 10_000 < 50).reshape(shape)
            times = [measure_min_time(partial(fit, X, X[:, 0])) for X in (bursts, noise)]
            ratios.append(f"{times[0] / times[1]:.2f}")
        print_row(name, *ratios)


def measure_signal_latency(function, timeout):
    """Return the longest interval without signal handling in the first `timeout` seconds."""
    times = [time.perf_counter()]

    def record_signal(*_):
        times.append(time.perf_counter())
        if times[-1] - times[0] > timeout:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, record_signal)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        function()
    except KeyboardInterrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return np.diff(times).max()


def benchmark_interrupts():
    X, y = make_float32_beats(6000)
    series = RNG.normal(size=(10**7, 1))
    print_row("maximum Ctrl-C latency", "")
    for name, function in {
        "one sequence of 10,000,000 steps": lambda: ReservoirTransformer().fit_transform([series]),
        "StreamRegressor.fit, 10,000,000 steps": lambda: StreamRegressor().fit(series, series),
        "StreamForecaster.fit, 100,000 steps": lambda: StreamForecaster().fit(series[:100_000]),
        "initializing 1,000,000 sparse units": lambda: StreamTransformer(10**6).fit(X[:, :1]),
    }.items():
        print_row(name, format_duration(measure_signal_latency(function, timeout=4)))
    latency = measure_signal_latency(lambda: ReservoirClassifier().fit(X, y), timeout=np.inf)
    print_row("ReservoirClassifier.fit, 6,000 beats", format_duration(latency))


def benchmark_dask():
    import dask.array as da
    from distributed import Client, LocalCluster

    block_size = 10_000
    X, y = make_float32_beats(2 * block_size)
    model = ReservoirClassifier(alpha=1.0, random_state=0, keep_statistics=True)
    model.fit(X[:100], y[:100])
    local_times = measure_time(lambda: model.fit(X, y)), measure_time(lambda: model.predict(X))
    print(f"{model.coef_.shape[1]:,} features; blocks of {block_size:,} beats")
    print_row("input of a block", format_megabytes(X[:block_size].nbytes))
    print_row("ridge statistics", format_megabytes(len(pickle.dumps(model._statistics))))
    print_row("transformer", format_megabytes(len(pickle.dumps(model.transformer_))))
    print_row("readout", format_megabytes(model.coef_.nbytes))

    options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster("", 2, 1, dashboard_address=None, **options) as cluster, Client(cluster):
        X_dask = da.concatenate([da.from_array(block).persist() for block in np.split(X, 2)])
        model.predict(X_dask[::100]).compute()
        fit_seconds = measure_time(lambda: model.fit(X_dask, y))
        predict_seconds = measure_time(model.predict(X_dask).compute)
    print_row("two blocks", "fit", "predict")
    print_row("one process", *map(format_duration, local_times))
    print_row("two single-threaded workers", *map(format_duration, (fit_seconds, predict_seconds)))


SECTIONS = {
    "memory_maps": benchmark_memory_maps,
    "searches": benchmark_grid_searches,
    "growth": benchmark_scaling,
    "zeros": benchmark_denormals,
    "interrupts": benchmark_interrupts,
    "dask_blocks": benchmark_dask,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
        print()
