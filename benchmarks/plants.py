"""System identification with a default `StreamRegressor`: median simulation error over seeds.

    python benchmarks/plants.py DIRECTORY [--seeds 3] [--only silverbox]

DIRECTORY contains silverbox.npz and emps.npz. Each has the official splits u_train, y_train, u_test
and y_test (Silverbox also u_arrow and y_arrow), and `warmup`, the number of unscored initial steps.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from sklearn_esn import StreamRegressor

TEST_SPLITS = {"silverbox": ("test", "arrow"), "emps": ("test",)}


def evaluate_plant(data, splits, seed):
    """Return the CPU time of the fit, and each split's free-run RMSE from the initial state."""
    model = StreamRegressor(random_state=seed)
    start = time.process_time()
    model.fit(data["u_train"][:, None], data["y_train"])
    metrics = {"fit CPU s": time.process_time() - start}
    for split in splits:
        [y_pred] = model.predict([data[f"u_{split}"][:, None]])
        errors = (y_pred - data[f"y_{split}"])[data["warmup"] :]
        metrics[f"RMSE x 1000, {split}"] = 1000 * np.sqrt(np.mean(errors**2))
    print(
        f"  seed {seed}: output_feedback={model.output_feedback_!r}, "
        f"include_input={model.include_input_}, alpha={model.alpha_:.0e}, {model.best_params_}",
        flush=True,
    )
    return metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=TEST_SPLITS)
    args = parser.parse_args()
    for name in [args.only] if args.only else TEST_SPLITS:
        print(name)
        data = np.load(args.directory / f"{name}.npz")
        runs = [evaluate_plant(data, TEST_SPLITS[name], seed) for seed in range(args.seeds)]
        for metric in runs[0]:
            values = [run[metric] for run in runs]
            value_range = f"({min(values):.3g} to {max(values):.3g})"
            print(f"  {metric:20} {np.median(values):<7.3g} {value_range}")


if __name__ == "__main__":
    main()
