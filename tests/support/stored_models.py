"""One small fitted model of each public class, and the outputs of its public methods.

Running this file writes the models of the current format to ``tests/stored``. The files of a
released format must never be regenerated: they prove that its models still load.
"""

import pickle
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

import sklearn_esn as esn
from sklearn_esn._persistence import FORMAT_VERSION

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"

SERIES = np.sin(np.arange(80.0)[:, None] ** 1.3 * [0.3, 0.7])
VALUES = SERIES[:, 0] * np.roll(SERIES[:, 1], 1)
LABELS = np.array(["low", "middle", "high"])[np.digitize(VALUES, [-0.2, 0.2])]
SEQUENCES = np.stack([np.roll(SERIES, shift, axis=0) for shift in range(11, -1, -1)], axis=1)
TRAIN_ROWS = slice(60)
TEST_ROWS = slice(60, None)


def get_data(model, rows):
    """Return `X` and `y`. An online predictor gets those of a regressor."""
    if "Forecaster" in type(model).__name__:
        return SERIES[:-1, 0][rows], SERIES[1:, 0][rows]
    X = SEQUENCES if type(model).__name__.startswith("Reservoir") else SERIES
    is_labelled = hasattr(model, "fit") and is_classifier(model)
    return X[rows], (LABELS if is_labelled else VALUES)[rows]


def get_fit_args(model, rows):
    """Return the arguments of `fit`."""
    return get_data(model, rows)[: 1 if isinstance(model, esn.StreamForecaster) else 2]


def make_unfitted_models(n_units=5, include_direct=False):
    """Return estimators that together have every type of fitted attribute, by name."""

    def make_sequence_transformer(**params):
        return esn.ReservoirTransformer(n_units, random_state=0, **params)

    def make_stream_transformer(**params):
        fixed = {"spectral_radius": 0.8, "leak_rate": 0.7, "input_scaling": 1, "bias_scaling": 1}
        return esn.StreamTransformer(n_units, random_state=0, **fixed, **params)

    plasticity = esn.IntrinsicPlasticity(n_steps=20)
    models = [
        make_sequence_transformer(
            n_layers=2, update=esn.EuSN(), bidirectional=True, missing="carry"
        ),
        esn.ReservoirClassifier(make_sequence_transformer(), alpha=0.1, keep_statistics=True),
        esn.ReservoirRegressor(
            make_sequence_transformer(window=3, pooling="max", segments=2),
            alpha=0.1,
            keep_statistics=True,
        ),
        make_stream_transformer(
            update=esn.ES2N(), plasticity=plasticity, input_density=0.5, missing="carry"
        ),
        esn.NVARTransformer(spacing=2),
        esn.MultiscaleStreamTransformer(n_units, time_scale=2, random_state=0),
        esn.StreamClassifier(make_stream_transformer(), alpha=0.1, include_input=True),
        esn.StreamRegressor(make_stream_transformer(noise=0.01), alpha=0.1, output_feedback=True),
        esn.StreamForecaster(
            make_stream_transformer(), 0.1, 2, "direct", lags=2, season=1, washout=3
        ),
    ]
    named_models = {type(model).__name__: model for model in models}
    if include_direct:
        named_models["direct"] = make_direct_forecaster()
    return named_models


def make_direct_forecaster():
    return esn.StreamForecaster(horizon=2, season=4, random_state=0)


def make_fitted_models():
    """Return those estimators fitted, and online predictors in mid-stream."""
    models = {
        name: model.fit(*get_fit_args(model, TRAIN_ROWS))
        for name, model in make_unfitted_models().items()
    }
    # Only default configurations store views and the direct forecasting model.
    default = esn.ReservoirClassifier(esn.ReservoirTransformer(16), random_state=0)
    models["views"] = default.fit(*get_fit_args(default, TRAIN_ROWS))
    noise = np.random.default_rng(0).gamma(5, size=60)
    models["direct"] = make_direct_forecaster().fit(noise)
    for name in ("StreamTransformer", "StreamRegressor", "StreamForecaster"):
        online = models[name].live(forgetting=0.99)
        online.steps(*get_data(online, slice(9)))
        models[type(online).__name__] = online
    detector = esn.StreamAnomalyDetector(reservoir_size=5, random_state=0).fit(SERIES[TRAIN_ROWS])
    models["StreamAnomalyDetector"] = detector
    models["LiveAnomalyDetector"] = detector.live(history=SERIES[:30])
    models["Reservoir"] = esn.Reservoir(2, 5, batch_size=3, random_state=0)
    models["Reservoir"].feed(SERIES[1:4]).run()
    models["Reservoir"].feed(SERIES[4:7])
    return models


def iter_outputs(model, learn=True, rows=TEST_ROWS):
    """Yield a model's outputs on new data and, if `learn`, after `partial_fit` on that data."""
    X, y = get_data(model, rows)
    if isinstance(model, esn.Reservoir):
        yield model.run(2)
        return
    if isinstance(model, esn.LiveAnomalyDetector):
        yield model.steps(X[:5])
        yield [model.step(row) for row in X[5:]]
        return
    if isinstance(model, esn.StreamAnomalyDetector):
        yield model.decision_function(X)
        yield model.explain_anomalies(X).channels.to_numpy()
        yield model.live().steps(X)
        return
    if isinstance(model, esn.LiveStream):
        yield model.steps(X[:3], y[:3])
        yield model.reset().step(X[3])
        return
    if isinstance(model, esn.StreamForecaster):
        yield model.forecast(5)
        yield model.forecast_interval(5, history=X)
        yield model.score(X)
    methods = [name for name in ("transform", "predict") if hasattr(model, name)]
    if isinstance(model, esn.StreamForecaster):
        methods = []  # its predict is a forecast, and is newer than the stored outputs
    if is_classifier(model):
        methods += ["decision_function", "predict_proba"]
    for name in methods:
        yield getattr(model, name)(X)[:4]
    if getattr(model, "missing", None) == "carry":
        X_missing = X.copy()
        X_missing[..., 0] = np.nan
        yield model.transform(X_missing)[:2]
    if hasattr(model, "live"):
        yield model.live().steps(X[:3], y[:3])
    if learn and hasattr(model, "partial_fit"):
        model.partial_fit(*get_fit_args(model, rows))
        yield model.coef_ if hasattr(model, "coef_") else model.forecast(5)


def assert_outputs_equal(actual_outputs, expected_outputs, tolerance=0.0):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert np.shape(actual) == np.shape(expected)
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)
        else:
            np.testing.assert_array_equal(actual, expected)


if __name__ == "__main__":
    directory = STORED_DIRECTORY / f"format{FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    for name, model in make_fitted_models().items():
        expected = list(iter_outputs(pickle.loads(pickle.dumps(model))))
        (directory / f"{name}.pickle").write_bytes(pickle.dumps((model, expected)))
