"""Compare ReservoirClassifier with aeon's MiniRocketClassifier, with defaults, on one thread.

    python benchmarks/accuracy.py DIRECTORY [--seeds 5] [--plot doc/images/accuracy.png]
    python benchmarks/accuracy.py DIRECTORY [--seeds 5] --ablation | --links

DIRECTORY contains NAME.npz for each dataset, with X_train, y_train, X_test and y_test. X is float32
of shape (sequences, time, channels), padded with trailing NaN. Times are the CPU time of fit plus
predict. The optional DIRECTORY/published.csv has one row per dataset and one column per method.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import gmean, wilcoxon
from sklearn.linear_model import RidgeClassifierCV
from threadpoolctl import threadpool_limits
from timing import format_duration, print_row

from sklearn_esn import ReservoirClassifier, StreamTransformer
from sklearn_esn._sequence.views import VIEWS

ABLATIONS = {
    "default": {},
    "values view only, same feature count": {"views": "values", "reservoir_size": 2816},
    "all views, unweighted": {"views": {view: 1 for view in VIEWS if view != "static"}},
    "256 units for the values view": {"reservoir_size": 256},
    "no feature activation": {"squash_features": False},
}
WINDOW_1 = {"window": 1, "reservoir_size": 512, "topology": "ring", "leak_rate": (0.2, 1.0)}
CONNECTIVITY_VARIANTS = {
    "ring": {},
    "no recurrence": {"spectral_radius": 0},
    "no recurrence and no leak": {"spectral_radius": 0, "leak_rate": 1.0},
    "ring at radius 0.9": {"spectral_radius": 0.9},
    "random": {"topology": "random"},
    "small world": {"topology": "small_world"},
    "two layers of half the size": {"n_layers": 2, "reservoir_size": 384},
    "window=1, ring": WINDOW_1,
    "window=1, random": WINDOW_1 | {"topology": "random"},
    "window=1, no recurrence": WINDOW_1 | {"spectral_radius": 0},
    "window=1, two layers": WINDOW_1 | {"n_layers": 2, "reservoir_size": 256},
}


def load_dataset(path):
    """Return the training and test ``(X, y)``, with NaN other than padding replaced by zero."""
    with np.load(path) as data:
        splits = [(data[f"X_{split}"], data[f"y_{split}"]) for split in ("train", "test")]
    for X, _ in splits:
        has_later_value = np.logical_or.accumulate(~np.isnan(X[:, ::-1]), axis=1)[:, ::-1]
        X[np.isnan(X) & has_later_value] = 0
    return splits


def to_minirocket_format(splits):
    """Put channels first, and zero-pad to a common length. MiniRocket requires at least 9 steps."""
    length = max(9, *(X.shape[1] for X, _ in splits))
    converted = []
    for X, y in splits:
        padded = np.pad(np.nan_to_num(X), [(0, 0), (0, length - X.shape[1]), (0, 0)])
        converted.append((padded.transpose(0, 2, 1).copy(), y))
    return converted


def make_classifier(seed, **params):
    params = {f"transformer__{name}": value for name, value in {"n_jobs": 1, **params}.items()}
    return ReservoirClassifier(random_state=seed).set_params(**params)


def make_minirocket(seed):
    from aeon.classification.convolution_based import MiniRocketClassifier

    return MiniRocketClassifier(random_state=seed, n_jobs=1)


def evaluate_models(models, splits):
    """Return the mean accuracy and the minimum time, which excludes JIT compilation."""
    (X_train, y_train), (X_test, y_test) = splits
    accuracies = []
    times = []
    for model in models:
        start = time.process_time()
        accuracies.append(np.mean(model.fit(X_train, y_train).predict(X_test) == y_test))
        times.append(time.process_time() - start)
    return np.mean(accuracies), min(times)


def compare_with_minirocket(paths, seeds):
    """Return the accuracy and time of both classifiers, with one row per dataset."""
    print_row("", "accuracy", "MiniRocket", "time", "MiniRocket", label_width=28)
    rows = []
    for path in paths:
        splits = load_dataset(path)
        accuracy, seconds = evaluate_models(map(make_classifier, seeds), splits)
        peer_splits = to_minirocket_format(splits)
        peer_accuracy, peer_seconds = evaluate_models(map(make_minirocket, seeds), peer_splits)
        rows.append((accuracy, peer_accuracy, seconds, peer_seconds))
        durations = map(format_duration, (seconds, peer_seconds))
        print_row(path.stem, f"{accuracy:.3f}", f"{peer_accuracy:.3f}", *durations, label_width=28)
    columns = ["accuracy", "peer_accuracy", "seconds", "peer_seconds"]
    return pd.DataFrame(rows, [path.stem for path in paths], columns)


def print_summary(title, results):
    differences = np.round(results.accuracy - results.peer_accuracy, 9)
    time_ratios = results.seconds / results.peer_seconds
    print(
        f"{title} ({len(results)}): accuracy {results.accuracy.mean():.4f} against "
        f"{results.peer_accuracy.mean():.4f}; {(differences > 0).sum()} wins, "
        f"{(differences < 0).sum()} losses, Wilcoxon p = {wilcoxon(differences).pvalue:.2g}; time "
        f"{format_duration(results.seconds.sum())} against "
        f"{format_duration(results.peer_seconds.sum())}, geometric mean ratio "
        f"{gmean(time_ratios):.2f}, maximum {time_ratios.max():.2f}"
    )


def save_plot(path, results):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
    left.axline((0.5, 0.5), (1, 1), color="grey", linewidth=1)
    left.scatter(results.peer_accuracy, results.accuracy, s=18, zorder=2)
    left.set(title="Test accuracy", xlabel="MiniRocket", ylabel="ReservoirClassifier")
    limits = np.array([results.peer_seconds.min(), results.peer_seconds.max()])
    right.loglog(limits, limits, color="grey", linewidth=1, label="equal")
    right.loglog(limits, limits / 2, color="grey", linewidth=1, linestyle="--", label="half")
    right.scatter(results.peer_seconds, results.seconds, s=18, zorder=2)
    right.set(title="Seconds to fit and predict", xlabel="MiniRocket", ylabel="ReservoirClassifier")
    right.legend()
    figure.savefig(path, dpi=100)


def compare_variants(datasets, seeds, variants):
    for name, params in variants.items():
        results = [
            evaluate_models((make_classifier(seed, **params) for seed in seeds), splits)
            for splits in datasets
        ]
        accuracies, times = np.transpose(results)
        print_row(name, f"{accuracies.mean():.4f}", format_duration(times.sum()))


def compute_model_space(splits, radius):
    """Represent each sequence by the ridge readout that predicts its next step from the state."""
    unpadded = [[sequence[~np.isnan(sequence[:, 0])] for sequence in X] for X, _ in splits]
    reservoir = StreamTransformer(48, spectral_radius=radius, leak_rate=(0.2, 1.0), random_state=0)
    reservoir.fit(unpadded[0])

    def fit_readout(states, values):
        states = np.column_stack([states, np.ones(len(states))])[:-1]
        targets = (values[1:] - reservoir.input_mean_) / reservoir.input_scale_
        return np.linalg.solve(states.T @ states + np.eye(49), states.T @ targets).ravel()

    return [np.array(list(map(fit_readout, reservoir.transform(X), X))) for X in unpadded]


def evaluate_model_space(datasets):
    """Print the accuracy of model-space features, alone and as 20% of the total variance."""
    accuracies = []
    for splits in datasets:
        (X_train, y_train), (X_test, y_test) = splits
        transformer = make_classifier(0).fit(X_train, y_train).transformer_
        pooled = [transformer.transform(X_train), transformer.transform(X_test)]
        recurrent = compute_model_space(splits, 0.9)
        feedforward = compute_model_space(splits, 0)
        weight = np.sqrt(pooled[0].var(axis=0).sum() / recurrent[0].var(axis=0).sum() / 4)
        combined = [np.hstack([a, weight * b]) for a, b in zip(pooled, recurrent, strict=True)]
        ridge = RidgeClassifierCV(np.logspace(-4, 4, 9))
        feature_sets = recurrent, feedforward, pooled, combined
        scores = [ridge.fit(train, y_train).score(test, y_test) for train, test in feature_sets]
        accuracies.append(scores)
    names = "model space", "model space, no recurrence", "default features", "both"
    for name, accuracy in zip(names, np.mean(accuracies, axis=0), strict=True):
        print_row(f"RidgeClassifierCV on {name}", f"{accuracy:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="at least 2, to exclude compilation")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--ablation", action="store_true")
    parser.add_argument("--links", action="store_true", help="compare recurrent connectivities")
    args = parser.parse_args()
    paths = sorted(args.directory.glob("*.npz"))
    seeds = range(args.seeds)
    with threadpool_limits(1):
        if args.ablation or args.links:
            datasets = [load_dataset(path) for path in paths]
            compare_variants(datasets, seeds, CONNECTIVITY_VARIANTS if args.links else ABLATIONS)
            if args.links:
                evaluate_model_space(datasets)
            return
        results = compare_with_minirocket(paths, seeds)
    # These datasets were not used to tune the defaults.
    is_held_out = (np.arange(len(paths)) % 3 == 2) & (results.index != "PigAirwayPressure")
    print_summary("All datasets", results)
    print_summary("Tuned on", results[~is_held_out])
    print_summary("Held out", results[is_held_out])
    if (args.directory / "published.csv").exists():
        published = pd.read_csv(args.directory / "published.csv", index_col=0)
        published["sklearn_esn"] = results.accuracy
        for title, names in ("All", results.index), ("Held out", results.index[is_held_out]):
            subset = published[published.index.isin(names)]
            print(f"{title}, published ({len(subset)}): {subset.mean().round(4).to_dict()}")
    if args.plot:
        save_plot(args.plot, results)


if __name__ == "__main__":
    main()
