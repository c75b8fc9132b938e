"""Small fitted models that together contain every stored record type, with their predictions.

Running this file writes ``tests/stored/variants_format<N>.pickle.xz`` for the current format.
The file of a released format must never be regenerated.
"""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import sklearn_esn as esn
from sklearn_esn._persistence import FORMAT_VERSION
from sklearn_esn.datasets import make_heartbeats, make_mackey_glass

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
HORIZON = 3


def make_forecasting_data():
    """Return the parameters, training data and subsequent data of each forecaster, by name."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=70)
    sales = pd.MultiIndex.from_product([list("abcd"), days], names=["item", "day"])
    sales = sales.to_frame(index=False)
    sales["aisle"] = np.where(sales["item"] < "c", "fruit", "dairy")
    sales["offer"] = rng.random(len(sales)) < 0.2
    sales["visits"] = rng.normal(size=len(sales))
    is_weekend = sales["day"].dt.day_of_week > 4
    sales["sales"] = rng.poisson(20 * (1 + is_weekend) * (1 + sales["offer"]))
    roles = {
        "id_column": "item",
        "time_column": "day",
        "exog_columns": ["offer"],
        "past_columns": ["visits"],
        "static_columns": ["aisle"],
    }
    hours = pd.date_range(end="2024-03-31 06:00", periods=300, freq="h", tz="Europe/Paris")
    load = pd.Series(100 + 40 * (hours.hour // 12) + rng.normal(size=300), hours, name="load")
    leading = rng.normal(size=500)
    lagged = np.column_stack([50 + 10 * np.roll(leading, 3) + rng.normal(size=500), leading])
    months = pd.period_range("2000-01", periods=200, freq="M")
    chaotic = pd.DataFrame({"x": make_mackey_glass(200, random_state=0)}, months)
    closed_loop = {"transformer": esn.StreamTransformer(8)}
    return {
        "long table": (roles, sales[sales["day"] < days[-10]], sales[sales["day"] >= days[-10]]),
        "local time": ({}, load[:-10], load[-10:]),
        "past covariate": ({"past_columns": [1]}, lagged[:-10], lagged[-10:]),
        "dated closed loop": (closed_loop, chaotic[:-10], chaotic[-10:]),
    }


def make_stream_data():
    X = np.sin(np.arange(120.0)[:, None] ** 1.3 * [0.3, 0.7])
    return X, X[:, 0] * np.roll(X[:, 1], 1)


def make_sequence_table():
    beats, labels = make_heartbeats(60, random_state=0)
    table = pd.DataFrame({"beat": list(beats[:, :90:3]), "age": np.arange(60.0)})
    return table.assign(sex=list("fm") * 30), labels


def fit_variants():
    """Return the fitted estimators and the online predictors in mid-stream, by name."""
    models = {}
    for name, (params, X_train, X_new) in make_forecasting_data().items():
        forecaster = esn.StreamForecaster(horizon=HORIZON, random_state=0, **params)
        models[name] = forecaster.fit(X_train)
        if name != "long table":
            models[f"{name}, live"] = forecaster.live()
            models[f"{name}, live"].steps(X_new[:2])
    X_train = make_forecasting_data()["local time"][1]
    forecaster = esn.StreamForecaster(horizon=HORIZON, random_state=0)
    models["local time, partial_fit"] = forecaster.partial_fit(X_train[-30:])

    X, y = make_stream_data()
    options = {"transformer": esn.StreamTransformer(6), "random_state": 0}
    integrator = esn.StreamRegressor(output_feedback="changes", **options)
    models["stream changes"] = integrator.fit(X[:100], y[:100].cumsum())
    models["stream partial_fit"] = esn.StreamRegressor(**options).partial_fit(X[:100], y[:100])
    classifier = esn.StreamClassifier(smoothing=2.0, **options)
    models["stream smoothing"] = classifier.partial_fit(X[:100], y[:100] > 0, classes=[False, True])
    models["stream short"] = esn.StreamRegressor(**options).fit(X[:2], y[:2])
    dated = pd.DataFrame(X[:100], pd.date_range("2024-01-01", periods=100))
    models["stream dated"] = esn.StreamRegressor(**options).fit(dated, y[:100])
    for name in ("stream changes", "stream smoothing", "stream short"):
        models[f"{name}, live"] = models[name].live()
        models[f"{name}, live"].steps(X[100:103])

    table, labels = make_sequence_table()
    regressor = esn.ReservoirRegressor(esn.ReservoirTransformer(8), random_state=0)
    models["sequence table"] = regressor.partial_fit(table[:50], labels[:50] + table["age"][:50])
    return models


def iter_predictions(name, model):
    """Yield the predictions of a model on new data, before and after it learns from that data."""
    data_name = name.split(",")[0]
    if isinstance(model, esn.LiveForecaster):
        yield np.asarray(model.steps(make_forecasting_data()[data_name][2][2:]))
        yield np.asarray(model.forecast_interval(HORIZON))
    elif isinstance(model, esn.StreamForecaster):
        X_new = make_forecasting_data()[data_name][2]
        future = X_new[["item", "day", "offer"]] if model.exog_columns else None
        quantiles = pd.DataFrame(np.squeeze(model.forecast_quantiles(4, [0.1, 0.9], future=future)))
        yield quantiles.select_dtypes("number").to_numpy()
        yield quantiles.select_dtypes(exclude="number").to_csv()
        yield model.score(X_new)
        model.partial_fit(X_new)
        if future is not None:
            future = future.assign(day=future["day"] + pd.Timedelta(days=10))
        yield pd.DataFrame(model.forecast(4, future=future)).select_dtypes("number").to_numpy()
    elif isinstance(model, esn.ReservoirRegressor):
        table, labels = make_sequence_table()
        yield model.predict(table[50:])
        yield model.partial_fit(table[50:], labels[50:] + table["age"][50:]).predict(table[:5])
    else:
        X, y = make_stream_data()
        y = y > 0 if "smoothing" in name else y
        if isinstance(model, esn.LivePredictor):
            yield model.steps(X[103:], y[103:])
        else:
            yield model.predict(X[100:])
            yield model.partial_fit(X[100:110], y[100:110]).predict(X[110:])


if __name__ == "__main__":
    stored = {}
    for name, model in fit_variants().items():
        content = pickle.dumps(model)
        stored[name] = content, list(iter_predictions(name, pickle.loads(content)))
    path = STORED_DIRECTORY / f"variants_format{FORMAT_VERSION}.pickle.xz"
    path.write_bytes(lzma.compress(pickle.dumps(stored)))
