"""Mean MASE, prediction interval coverage and CPU time on forecasting competition datasets.

    python benchmarks/competitions.py DIRECTORY [--inside] [--alone] [--peer] [--every N] [NAME ...]

DIRECTORY contains NAME.npz, with the concatenated series in `values`, and their `lengths`,
`horizon` and `season`. The last `horizon` values of each series are its test set. `--inside` drops
them and tests on the end of the training data instead. `--alone` fits one model per series, and
`--peer` fits one statsforecast AutoETS per series. `--every N` uses every Nth series.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Competition(NamedTuple):
    train: list
    test: np.ndarray
    season: int

    @classmethod
    def from_file(cls, path, drop_test=False, stride=1):
        data = np.load(path)
        horizon = int(data["horizon"])
        season = int(data["season"])
        series = np.split(data["values"].astype(float), data["lengths"].cumsum()[:-1])[::stride]
        if drop_test:
            min_length = 2 * (horizon + max(season, 4)) + 1
            series = [values[:-horizon] for values in series if len(values) >= min_length]
        train = [values[:-horizon] for values in series]
        return cls(train, np.array([values[-horizon:] for values in series]), season)

    def compute_mase(self, forecasts):
        lag = self.season
        naive_errors = [np.abs(values[lag:] - values[:-lag]).mean() for values in self.train]
        return np.mean(np.abs(forecasts - self.test).mean(axis=1) / naive_errors)


def forecast_with_esn(series, horizon, season, seed):
    """Return the CPU time of fit plus forecast, the forecasts, and their 90% interval bounds."""
    from sklearn_esn import StreamForecaster

    season = "auto" if season == 24 else season
    start = time.process_time()
    model = StreamForecaster(horizon=horizon, season=season, random_state=seed).fit(series)
    forecasts = model.forecast(horizon)
    return time.process_time() - start, forecasts, *model.forecast_interval(horizon, 0.9)


def forecast_with_ets(series, horizon, season, seed):
    """Like `forecast_with_esn`, with AutoETS."""
    from statsforecast.models import AutoETS

    start = time.process_time()
    model = AutoETS(season_length=season).fit(series)
    forecasts = model.predict(horizon)["mean"]
    seconds = time.process_time() - start
    bounds = model.predict(horizon, level=[90])
    return seconds, forecasts, bounds["lo-90"], bounds["hi-90"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    for flag in ("--inside", "--alone", "--peer"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    forecast = forecast_with_ets if args.peer else forecast_with_esn
    for name in args.names or sorted(path.stem for path in args.directory.glob("*.npz")):
        dataset = Competition.from_file(args.directory / f"{name}.npz", args.inside, args.every)
        params = {"horizon": dataset.test.shape[1], "season": dataset.season, "seed": args.seed}
        forecast(dataset.train[0], **params)  # warm-up
        training_sets = dataset.train if args.alone or args.peer else [dataset.train]
        times, *outputs = zip(*(forecast(X, **params) for X in training_sets), strict=True)
        forecasts, lower, upper = (np.reshape(output, dataset.test.shape) for output in outputs)
        coverage = np.mean((lower <= dataset.test) & (dataset.test <= upper))
        print(
            f"{name:16} MASE {dataset.compute_mase(forecasts):.3f}, 90% coverage {coverage:.1%}, "
            f"{sum(times):.2f} CPU s, slowest fit {max(times) * 1e3:.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
