"""Anomaly detection with a default `StreamAnomalyDetector`: accuracy on TSB-AD files, and speed.

    python benchmarks/anomalies.py DIRECTORY [--seed 0] [--reservoir-size 64]
    python benchmarks/anomalies.py --speed [--peer]

DIRECTORY contains published.csv, with the VUS-PR of other methods by file, and .npz archives with
the concatenated `values` and `labels` and each series' `names`, `lengths` and `train_lengths`.
`--peer` also times STUMPY's matrix profile.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import argrelmax, correlate
from timing import format_duration, print_row

from sklearn_esn import StreamAnomalyDetector
from sklearn_esn.metrics import vus_pr_score

PUBLISHED_METHODS = ["CHARM", "SHADE", "MatrixProfile"]
HELD_OUT_SOURCES = ["MITDB", "MSL", "NEK", "WSD"]  # not used while the method was designed


def iter_series(directory):
    """Yield each series' name, (steps, channels) values, labels and training length."""
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as archive:
            offsets = archive["lengths"].cumsum()[:-1]
            labels = archive["labels"].astype(bool)
            values = np.split(archive["values"].reshape(len(labels), -1), offsets)
            columns = archive["names"], values, np.split(labels, offsets), archive["train_lengths"]
            yield from zip(*columns, strict=True)


def estimate_buffer(channel):
    """Return TSB-AD's buffer: the lag of the highest autocorrelation peak, or else 125."""
    values = channel[:20_000].astype(float)
    values -= values.mean()
    correlations = correlate(values, values)[len(values) - 1 :][3:401]
    [peaks] = argrelmax(correlations)
    lag = 3 + peaks[correlations[peaks].argmax()] if len(peaks) else 0
    return lag if 6 <= lag <= 303 else 125


def evaluate_series(values, labels, n_train, params):
    """Return the VUS-PR of each kind of score, and the alarm rates after the training span."""
    detector = StreamAnomalyDetector(**params).fit(values[:n_train])
    live = detector.live().reset()
    scores = {
        "input": detector.score_anomalies(values, "input"),
        "training": detector.score_anomalies(values),
        "causal": live.steps(values),
    }
    max_buffer = estimate_buffer(values[:, 0])
    row = {name: vus_pr_score(labels, score, max_buffer) for name, score in scores.items()}
    for name, threshold in ("training", -detector.offset_), ("causal", live.threshold):
        is_flagged = scores[name][n_train:] > threshold
        row[f"{name} false alarms"] = is_flagged[~labels[n_train:]].mean()
        row[f"{name} detected"] = float(is_flagged[labels[n_train:]].any())
    return row | {"kind": "multivariate" if values.shape[1] > 1 else "univariate"}


def report_accuracy(directory, params):
    rows = {name: evaluate_series(*data, params) for name, *data in iter_series(directory)}
    published = pd.read_csv(directory / "published.csv", index_col="file")
    results = pd.DataFrame.from_dict(rows, orient="index").join(published)
    results["held out"] = results["source"].isin(HELD_OUT_SOURCES)
    aggregations = dict.fromkeys(["input", "training", "causal", *PUBLISHED_METHODS], "mean")
    for name in ("training", "causal"):
        aggregations |= {f"{name} false alarms": "median", f"{name} detected": "mean"}
    for keys in (["kind", "source"], ["kind", "held out"], ["kind"]):
        print(results.groupby(keys).agg({"source": "size"} | aggregations).round(3).to_string())
    print(results.agg(aggregations).round(4).to_string())
    print("mean false alarms", results["training false alarms"].mean().round(3))
    print("files with over 1%", (results["training false alarms"] > 0.01).sum())


def measure_cpu_time(function, n_runs=5):
    """Return the minimum CPU time of `n_runs` calls, summed over all threads."""
    times = []
    for _ in range(n_runs):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report_speed(include_peer):
    noise = np.random.default_rng(0).normal(0, 0.1, 10_000_000)
    long_series = (np.sin(np.arange(len(noise)) / 9) + noise)[:, None]
    X = long_series[:100_000]
    detector = StreamAnomalyDetector(random_state=0)
    seconds = measure_cpu_time(lambda: detector.fit(X).score_anomalies(X))
    print_row("fit and score 100,000 steps, CPU", format_duration(seconds))
    live = detector.live()
    step_seconds = measure_cpu_time(lambda: list(map(live.step, X[:10_000]))) / 10_000
    print_row("one live step, mean", format_duration(step_seconds))
    if include_peer:
        import stumpy

        stumpy.stump(X[:1000, 0], 64)  # compiles
        peer_seconds = measure_cpu_time(lambda: stumpy.stump(X[:, 0], 64), n_runs=1)
        print_row("STUMPY, CPU", format_duration(peer_seconds), f"{peer_seconds / seconds:.0f}x")
    tracemalloc.start()
    scores = detector.fit(long_series).score_anomalies(long_series, "input")
    extra_bytes = tracemalloc.get_traced_memory()[1] - scores.nbytes
    print_row("10 million steps, beyond data and scores", f"{extra_bytes / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reservoir-size", type=int, default=64)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--peer", action="store_true")
    args = parser.parse_args()
    if args.speed:
        report_speed(args.peer)
    if args.directory:
        params = {"reservoir_size": args.reservoir_size, "random_state": args.seed}
        report_accuracy(args.directory, params)


if __name__ == "__main__":
    main()
