"""Time each public call with default parameters, on a small and on a large input."""

import tempfile
from pathlib import Path

import numpy as np
from timing import format_duration, measure_min_time, measure_within_budget, print_row

import sklearn_esn as esn
from sklearn_esn import datasets, diagnostics


def iter_sequence_calls(n_beats):
    """Yield ``(label, function)`` pairs. Later functions use the models that earlier ones fit."""
    X, y = datasets.make_heartbeats(n_beats, random_state=0)
    X = X.astype("f4")
    transformer = esn.ReservoirTransformer()
    classifier = esn.ReservoirClassifier(keep_statistics=True)
    regressor = esn.ReservoirRegressor()
    yield "make_heartbeats", lambda: datasets.make_heartbeats(n_beats)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "beats.csv")
        np.savetxt(path, np.column_stack([X, y]), delimiter=",")
        yield "load_heartbeats", lambda: datasets.load_heartbeats(path)
    yield "ReservoirTransformer.fit", lambda: transformer.fit(X)
    yield "ReservoirTransformer.transform", lambda: transformer.transform(X)
    yield "ReservoirRegressor.fit", lambda: regressor.fit(X, y)
    yield "ReservoirClassifier.fit", lambda: classifier.fit(X, y)
    yield "ReservoirClassifier.predict_proba", lambda: classifier.predict_proba(X)
    yield "ReservoirClassifier.partial_fit, 32 more", lambda: classifier.partial_fit(X[:32], y[:32])
    yield "diagnostics.report, sequences", lambda: diagnostics.report(transformer, X)


def iter_stream_calls(n_steps):
    """Like `iter_sequence_calls`, for the stream estimators."""
    X, y = datasets.make_narma(n_steps, random_state=0)
    train, test = np.split(datasets.make_mackey_glass(2 * n_steps, random_state=0), 2)
    transformer = esn.StreamTransformer()
    regressor = esn.StreamRegressor()
    forecaster = esn.StreamForecaster(horizon=12)
    yield "make_narma", lambda: datasets.make_narma(n_steps)
    yield "make_mackey_glass", lambda: datasets.make_mackey_glass(n_steps)
    yield "make_lorenz", lambda: datasets.make_lorenz(n_steps)
    yield "StreamTransformer.fit", lambda: transformer.fit(X)
    yield "StreamTransformer.transform", lambda: transformer.transform(X)
    yield "NVARTransformer.fit_transform", lambda: esn.NVARTransformer().fit_transform(X)
    yield "StreamClassifier.fit", lambda: esn.StreamClassifier().fit(X, y > y.mean())
    yield "StreamRegressor.fit", lambda: regressor.fit(X, y)
    yield "StreamRegressor.predict", lambda: regressor.predict(X)
    live_predictor = regressor.live()
    yield "live().step", lambda: live_predictor.step(X[0])
    yield "live().step, learning", lambda: live_predictor.step(X[0], y[0])
    yield "StreamRegressor.partial_fit, 32 more", lambda: regressor.partial_fit(X[:32], y[:32])
    yield "StreamForecaster.fit", lambda: forecaster.fit(train)
    yield "StreamForecaster.forecast(12)", lambda: forecaster.forecast(12)
    yield "StreamForecaster.forecast_interval(12)", lambda: forecaster.forecast_interval(12)
    yield "StreamForecaster.score", lambda: forecaster.score(test)
    yield "diagnostics.memory_capacity", lambda: diagnostics.memory_capacity(transformer)
    yield "diagnostics.lyapunov_exponent", lambda: diagnostics.lyapunov_exponent(transformer, X)
    yield "diagnostics.report, stream", lambda: diagnostics.report(transformer, X)


def main():
    for iter_calls, sizes, unit in [
        (iter_sequence_calls, (100, 20_000), "beats"),
        (iter_stream_calls, (300, 100_000), "steps"),
    ]:
        print_row("", *(f"{size:,} {unit}" for size in sizes))
        for (label, small_call), (_, large_call) in zip(*map(iter_calls, sizes), strict=True):
            times = measure_min_time(small_call, 0.1), measure_within_budget(large_call, 0.3)
            print_row(label, *map(format_duration, times))


if __name__ == "__main__":
    main()
