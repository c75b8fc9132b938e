"""Speed on one long series against the fastest peer: fit, predict, closed loop and single steps."""

import sys
import tracemalloc
from functools import partial

import numpy as np
from peers import SPECTRAL_RADIUS, ReservoirSpec
from stream_peers import ALPHA, PEERS
from timing import (
    format_duration,
    measure_time,
    measure_within_budget,
    print_row,
    wait_for_idle_threads,
)

import sklearn_esn as esn

SPECS = [ReservoirSpec(100, 0.1), ReservoirSpec(500, 0.1), ReservoirSpec(2000, 0.005)]
N_STEPS = 100_000
N_ONLINE_STEPS = 2000
N_SCREENING_STEPS = 500


class SklearnESNAdapter:
    """This package behind the interface of `stream_peers`."""

    def __init__(self, spec):
        self.transformer = esn.StreamTransformer(
            spec.n_units,
            density=spec.density,
            spectral_radius=SPECTRAL_RADIUS,
            leak_rate=1,
            input_scaling=1,
            bias_scaling=0,
            random_state=0,
        )
        self.model = esn.StreamRegressor(self.transformer, alpha=ALPHA)
        self.fit = self.model.fit
        self.predict = self.model.predict

    def prepare_stepping(self, X):
        forecaster = esn.StreamForecaster(self.transformer, ALPHA, strategy="recursive")
        self.forecast = forecaster.fit(X).forecast
        self.live_predictor = self.model.live()

    def predict_online(self, X):
        step = self.live_predictor.step
        for x in X:
            step(x)

    def learn_online(self, X, y):
        for x, target in zip(X, y, strict=True):
            self.live_predictor.step(x, target)


def measure_task(task, model, n_steps, budget=4.0):
    seconds = measure_within_budget(lambda: task(model, n_steps), budget)
    wait_for_idle_threads()
    return seconds


def select_fast_peers(task, peers, n_steps):
    """Return the `peers` that are within 4x of the fastest on a short run."""
    times = {name: measure_task(task, peer, n_steps, 0.5) for name, peer in peers.items()}
    return {name: peers[name] for name in times if times[name] <= 4 * min(times.values())}


def compare_with_peers(spec):
    series = esn.datasets.make_mackey_glass(N_STEPS + 1, random_state=0)[:, None] - 0.9
    X = series[:-1]
    y = series[1:]
    tasks = {
        "fit": lambda model, n_steps: model.fit(X[:n_steps], y[:n_steps]),
        "predict": lambda model, n_steps: model.predict(X[:n_steps]),
        "forecast": lambda model, n_steps: model.forecast(n_steps),
        "steps": lambda model, n_steps: model.predict_online(X[:n_steps]),
        "learn": lambda model, n_steps: model.learn_online(X[:n_steps], y[:n_steps]),
    }
    adapter = SklearnESNAdapter(spec)
    peers = {name: adapter_class(spec) for name, adapter_class in PEERS.items()}
    for model in (adapter, *peers.values()):
        tasks["fit"](model, N_SCREENING_STEPS)
        tasks["predict"](model, N_SCREENING_STEPS)
    adapter.prepare_stepping(X[:5000])
    batch_peers = select_fast_peers(tasks["predict"], peers, 8 * N_SCREENING_STEPS)
    online_peers = {name: peer for name, peer in peers.items() if hasattr(peer, "predict_online")}
    online_peers = select_fast_peers(tasks["steps"], online_peers, N_SCREENING_STEPS)

    print(f"\n{spec}")
    for label, task in tasks.items():
        is_batch = label in ("fit", "predict")
        n_steps = N_ONLINE_STEPS if label in ("steps", "learn") else N_STEPS
        candidates = batch_peers if is_batch else online_peers
        if label == "learn":
            candidates = {"rclib": peers["rclib"]}
        times = {
            name: measure_task(task, model, n_steps) / (1 if is_batch else n_steps)
            for name, model in (candidates | {"sklearn_esn": adapter}).items()
        }
        seconds = times.pop("sklearn_esn")
        fastest = min(times, key=times.get)
        durations = map(format_duration, (seconds, times[fastest]))
        title = label if is_batch else f"{label}, per step"
        print_row(title, *durations, f"{times[fastest] / seconds:.1f}x", fastest, label_width=22)


def benchmark_long_fits():
    print_row("\nfit, 500 units", "time", "allocated", label_width=23)
    for n_steps in (1_000_000, 10_000_000):
        X = np.random.default_rng(0).random((n_steps, 1))
        model = SklearnESNAdapter(SPECS[1])
        model.fit(X[:N_STEPS], X[:N_STEPS])
        tracemalloc.start()
        seconds = measure_time(partial(model.fit, X, X))
        peak_memory = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
        tracemalloc.stop()
        print_row(f"{n_steps:,} steps", format_duration(seconds), peak_memory, label_width=22)


if __name__ == "__main__":
    print_row("", "sklearn_esn", "fastest peer", "speedup", label_width=22)
    for spec in SPECS:
        if str(spec.n_units) in sys.argv[1:] or len(sys.argv) == 1:
            compare_with_peers(spec)
    if "long" in sys.argv[1:] or len(sys.argv) == 1:
        benchmark_long_fits()
