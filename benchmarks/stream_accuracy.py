"""Accuracy of the stream estimators with default parameters, as the median over seeds.

    python benchmarks/stream_accuracy.py [--data DIRECTORY] [--seeds 5] [TASK ...]

DIRECTORY contains santafe_laser.csv, monthly_sunspots.csv, airline_passengers.csv and ETTh1.csv,
each with a header and with the series in the last column. Without it, only NARMA runs.
"""

import argparse
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import RidgeCV

from sklearn_esn import StreamForecaster, StreamRegressor
from sklearn_esn.datasets import make_narma

MAX_INTERVAL_ORIGINS = 150
FORECAST_TASKS = {  # file name, seasonal period, horizon
    "sunspots": ("monthly_sunspots.csv", 12, 12),
    "airline": ("airline_passengers.csv", 12, 12),
    "etth1": ("ETTh1.csv", 24, 24),
}


def read_series(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=-1)


def measure_fit(model, *data):
    start = time.process_time()
    model.fit(*data)
    return time.process_time() - start


def evaluate_regression(X, y, seed):
    model = StreamRegressor(random_state=seed)
    seconds = measure_fit(model, X[:5000], y[:5000])
    return {"NMSE": 1 - model.score(X[5000:], y[5000:]), "fit CPU s": seconds}


def evaluate_narma(seed):
    return evaluate_regression(*make_narma(7000, random_state=seed), seed)


def compute_baseline_mae(series, n_train, season, horizon):
    """Return the lower MAE of the seasonal naive forecast and direct ridge regression on lags."""
    origins = np.arange(n_train, len(series) - horizon + 1)
    n_lags = max(24, 2 * season)
    windows = sliding_window_view(series[:n_train], n_lags + horizon)
    ridge = RidgeCV(np.logspace(-3, 6, 19)).fit(windows[:, :n_lags], windows[:, n_lags:])
    ridge_forecast = ridge.predict(sliding_window_view(series, n_lags)[origins - n_lags])
    naive_forecast = series[origins[:, None] - season + np.arange(horizon) % season]
    y_true = sliding_window_view(series, horizon)[origins]
    return min(np.abs(y_pred - y_true).mean() for y_pred in (ridge_forecast, naive_forecast))


def evaluate_forecasts(path, season, horizon, seed):
    series = read_series(path)
    n_train = int(0.8 * len(series))
    model = StreamForecaster(horizon=horizon, random_state=seed)
    seconds = measure_fit(model, series[:n_train])
    origins = range(n_train, len(series) - horizon + 1)
    odd_stride = math.ceil(len(origins) / MAX_INTERVAL_ORIGINS) | 1
    is_covered = []
    for origin in origins[::odd_stride]:
        lower, upper = model.forecast_interval(horizon, 0.9, series[:origin])
        y_true = series[origin : origin + horizon]
        is_covered.append((lower <= y_true) & (y_true <= upper))
    ratio = -model.score(series[n_train:]) / compute_baseline_mae(series, n_train, season, horizon)
    return {"MAE / baseline": ratio, "90% coverage": np.mean(is_covered), "fit CPU s": seconds}


def make_real_data_tasks(directory):
    laser = read_series(directory / "santafe_laser.csv")
    tasks = {"laser": partial(evaluate_regression, laser[:-1, None], laser[1:])}
    for name, (file_name, season, horizon) in FORECAST_TASKS.items():
        tasks[name] = partial(evaluate_forecasts, directory / file_name, season, horizon)
    return tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help="default: all")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    tasks = {"narma": evaluate_narma}
    if args.data:
        tasks |= make_real_data_tasks(args.data)
    if unknown := set(args.tasks) - set(tasks):
        parser.error(f"unknown tasks {sorted(unknown)}: choose from {list(tasks)}, or pass --data")

    medians = {}
    for name in args.tasks or tasks:
        runs = [tasks[name](seed) for seed in range(args.seeds)]
        for metric in runs[0]:
            values = [run[metric] for run in runs]
            medians[name, metric] = np.median(values)
            value_range = f"({min(values):.3g} to {max(values):.3g})"
            print(f"{name:13} {metric:17} {medians[name, metric]:<9.3g} {value_range}", flush=True)
    if all((name, "90% coverage") in medians for name in FORECAST_TASKS):
        ratio = np.exp(np.log([medians[name, "MAE / baseline"] for name in FORECAST_TASKS]).mean())
        coverage = np.mean([medians[name, "90% coverage"] for name in FORECAST_TASKS])
        print(f"real series: geometric mean ratio {ratio:.3f}, mean coverage {coverage:.3f}")


if __name__ == "__main__":
    main()
