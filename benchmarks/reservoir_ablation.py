"""Ablation of the forecaster's reservoir candidate, inside the training spans of long series.

    python benchmarks/reservoir_ablation.py DIRECTORY

DIRECTORY is that of stream_accuracy.py. The model is fitted on the first 60% of a series, and the
next 20% give its MAE, relative to that of the complete ensemble.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from stream_accuracy import FORECAST_TASKS, read_series

from sklearn_esn import StreamForecaster
from sklearn_esn._forecasting.ensemble import fitting, reservoir

VARIANTS = {
    "complete": nullcontext(),
    "without recurrent connections": patch.object(reservoir, "_SPECTRAL_RADIUS", 0.0),
    "without ReLU units": patch.object(reservoir, "_UNIT_NORM", 0.0),
    "without the reservoir": patch.object(fitting, "fit_reservoir_candidate", return_value=None),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    for name in ("sunspots", "etth1"):
        file_name, _, horizon = FORECAST_TASKS[name]
        series = read_series(directory / file_name)
        n_rows = len(series) // 5
        scores = {}
        for variant, context in VARIANTS.items():
            with context:
                model = StreamForecaster(horizon=horizon, random_state=0).fit(series[: 3 * n_rows])
            scores[variant] = model.score(series[3 * n_rows : 4 * n_rows])
            print(f"{name:9} {variant:30} {scores[variant] / scores['complete']:.3f}", flush=True)


if __name__ == "__main__":
    main()
