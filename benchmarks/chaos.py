"""Accuracy on chaotic systems with default parameters, on one core, and online step latency.

    python benchmarks/chaos.py [--data DIRECTORY] [--seeds 3] [TASK ...]

DIRECTORY contains systems/chaos.npz and series/santafe_laser.csv. Without it, only the synthetic
tasks run. The defaults were tuned on the "tuning" systems, and not on the "holdout" systems.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from timing import measure_min_time

from sklearn_esn import StreamForecaster, StreamRegressor, StreamTransformer
from sklearn_esn.datasets import make_lorenz, make_mackey_glass

STEPS_PER_LYAPUNOV_TIME = 1 / (0.9056 * 0.02)  # of make_lorenz
SYSTEM_SPLITS = {"tuning": slice(0, None, 2), "holdout": slice(1, None, 2)}


def fit_forecaster(series, horizon, seed):
    """Return a fitted default forecaster and the CPU time of its fit."""
    start = time.process_time()
    model = StreamForecaster(horizon=horizon, n_jobs=1, random_state=seed).fit(series)
    return model, time.process_time() - start


def compute_coverage(model, history, y_true):
    lower, upper = model.forecast_interval(len(y_true), 0.9, history)
    return np.mean((lower <= y_true) & (y_true <= upper))


def evaluate_systems(path, sampling, split, seed):
    data = np.load(path)
    rows = []
    nbeats_smapes = data[f"nbeats_{sampling}"][split]
    for series, nbeats_smape in zip(data[sampling][split], nbeats_smapes, strict=True):
        train, test = np.split(series[:-1], [len(series) * 5 // 6])
        model, seconds = fit_forecaster(train, len(test), seed)
        forecast = model.forecast(len(test))
        smape = 200 * np.mean(np.abs(forecast - test) / (np.abs(forecast) + np.abs(test)))
        long_forecast = model.forecast(10 * len(test))
        excursion = max(long_forecast.max() - train.max(), train.min() - long_forecast.min())
        coverage = compute_coverage(model, None, test)
        is_recursive = model.strategy_ == "recursive"
        relative_excursion = excursion / np.ptp(train)
        rows.append((smape / nbeats_smape, coverage, relative_excursion, is_recursive, seconds))
    smape_ratios, coverages, relative_excursions, is_recursive, times = np.transpose(rows)
    return {
        "median sMAPE / N-BEATS": np.median(smape_ratios),
        "win rate against N-BEATS": np.mean(smape_ratios < 1),
        "90% coverage": coverages.mean(),
        "max excursion / range": relative_excursions.max(),
        "closed-loop fraction": is_recursive.mean(),
        "median fit CPU s": np.median(times),
        "max fit CPU s": times.max(),
    }


def evaluate_mackey_glass(seed):
    series = make_mackey_glass(7000, random_state=seed)
    model, seconds = fit_forecaster(series[:3000], 84, seed)
    origins = range(3000, 7000, 200)
    errors = [model.forecast(84, series[:origin])[-1] - series[origin + 83] for origin in origins]
    nrmse = np.sqrt(np.mean(np.square(errors))) / series.std()
    return {"NRMSE at step 84": nrmse, "fit CPU s": seconds}


def evaluate_lorenz(seed, n_steps=2500):
    series = make_lorenz(23_000, random_state=seed)
    model, seconds = fit_forecaster(series[:10_000], 500, seed)
    valid_times = []
    coverages = []
    for origin in range(10_000, 20_000, 500):
        history = series[origin - 1000 : origin]
        y_true = series[origin : origin + n_steps]
        errors = (model.forecast(n_steps, history) - y_true) / series.std(axis=0)
        has_diverged = np.sqrt(np.mean(errors**2, axis=1)) > 0.4
        valid_times.append(np.argmax(np.append(has_diverged, True)) / STEPS_PER_LYAPUNOV_TIME)
        coverages.append(compute_coverage(model, history, y_true))
    return {
        "Lyapunov times": np.median(valid_times),
        "90% coverage": np.mean(coverages),
        "fit CPU s": seconds,
    }


def evaluate_laser(path, seed):
    series = np.loadtxt(path, delimiter=",", skiprows=1, usecols=-1)
    model, seconds = fit_forecaster(series[:1000], 100, seed)
    origins = range(1000, 2900, 50)
    coverages = [compute_coverage(model, series[:t], series[t : t + 100]) for t in origins]
    mae = -model.score(series[1000:3000])
    return {"MAE": mae, "90% coverage": np.mean(coverages), "fit CPU s": seconds}


def measure_step_latency(seed):
    """Time a forecaster's online step against a regressor's, which is almost only arithmetic."""
    series = make_lorenz(2000, random_state=seed)
    params = {"spectral_radius": 0.9, "leak_rate": 1, "input_scaling": 1, "bias_scaling": 1}
    metrics = {}
    for n_units, n_channels in (100, 1), (100, 3), (1000, 1):
        X = series[:, :n_channels].copy()
        rows = list(X)
        transformer = StreamTransformer(n_units, random_state=seed, **params)
        forecaster = StreamForecaster(transformer, 1e-3, lags=0, detrend=False, power=1).fit(X)
        regressor = StreamRegressor(transformer, alpha=1e-3).fit(X[:-1], X[1:])
        for name, model in ("forecaster", forecaster), ("regressor", regressor):
            step = model.live().step
            seconds = measure_min_time(lambda step=step, rows=rows: [step(x) for x in rows], 0.2)
            metrics[f"{name} µs, {n_units} x {n_channels}"] = 1e6 * seconds / len(rows)
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help="default: all")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    tasks = {
        "mackey_glass": evaluate_mackey_glass,
        "lorenz": evaluate_lorenz,
        "live": measure_step_latency,
    }
    if args.data:
        tasks["laser"] = partial(evaluate_laser, args.data / "series/santafe_laser.csv")
        systems_path = args.data / "systems/chaos.npz"
        tasks |= {
            f"{sampling}_{name}": partial(evaluate_systems, systems_path, sampling, split)
            for sampling in ("coarse", "fine")
            for name, split in SYSTEM_SPLITS.items()
        }
    if unknown := set(args.tasks) - set(tasks):
        parser.error(f"unknown tasks {sorted(unknown)}: choose from {list(tasks)}, or pass --data")

    for warmup_series in make_mackey_glass(150, random_state=0), np.arange(150) % 7:
        fit_forecaster(warmup_series, 10, 0)
    for name in args.tasks or tasks:
        runs = [tasks[name](seed) for seed in range(args.seeds)]
        for metric in runs[0]:
            values = [run[metric] for run in runs]
            value_range = f"({min(values):.3g} to {max(values):.3g})"
            print(f"{name:14} {metric:26} {np.median(values):<9.3g} {value_range}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
