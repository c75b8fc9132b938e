"""Helpers for the tests of the direct forecasting model."""

import numpy as np

from sklearn_esn import StreamForecaster
from sklearn_esn._forecasting.direct.features.extraction import extract_features


def fit_forecaster(X, horizon, **params):
    """Fit a `StreamForecaster`, and assert that it selected the direct strategy."""
    model = StreamForecaster(horizon=horizon, random_state=0, **params).fit(X)
    assert model.strategy_ == "direct"
    return model


def compute_mae(y_pred, y_true):
    return np.abs(np.asarray(y_pred) - np.asarray(y_true)).mean()


def extract_series_features(y, periods=(), n_steps=7, origin=None):
    """Return the features of one series at `origin`, by default at its end."""
    origins = np.array([len(y) if origin is None else origin])
    steps = np.arange(1, n_steps + 1)
    return extract_features(y[None], np.array([0]), origins, 512, periods, steps)
