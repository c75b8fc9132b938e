"""Helpers that fit and run the closed-loop model on plain arrays."""

import functools

import numpy as np
from support.forecasts import NO_PREPROCESSING, make_fixed_transformer

from sklearn_esn import StreamTransformer
from sklearn_esn._data.panel import FutureCovariates, PanelData
from sklearn_esn._forecasting.closed_loop import fit_closed_loop_model
from sklearn_esn._forecasting.protocol import ForecastTask
from sklearn_esn.datasets import make_lorenz

LORENZ = make_lorenz(6000, random_state=0)[::2, 0]
AUTO_PARAMS = dict.fromkeys(["alpha", "strategy", "lags", "detrend", "power", "washout"], "auto")
SEASONAL_PARAMS = {"alpha": 0.1, "lags": 13, "detrend": True, "power": 1, "periods": (12,)}
PLAIN_ESN_PARAMS = NO_PREPROCESSING | {"alpha": 0.1, "washout": 10, "periods": ()}


def make_panel(*series):
    arrays = [np.reshape(rows, (len(rows), -1)).astype(float) for rows in series]
    values = np.concatenate(arrays)
    lengths = np.array([len(rows) for rows in arrays])
    return PanelData(values, lengths, np.empty((len(arrays), 0)), np.empty((len(values), 0)))


def make_future(n_steps, covariates=(), n_series=1):
    n_channels = np.size(covariates) // n_series // n_steps
    return FutureCovariates(np.reshape(covariates, (n_series, n_steps, n_channels)), None)


def make_task(panel, horizon=3, exog=(), **fields):
    targets = tuple(channel for channel in range(panel.values.shape[1]) if channel not in exog)
    return ForecastTask(horizon, targets, exog, **fields)


def fit_model(*series, horizon=3, exog=(), periods=None, transformer=None, **params):
    """Return a fitted model and its state. `exog` are the channels of future covariates."""
    panel = make_panel(*series)
    task = make_task(panel, horizon, exog, seasonal_periods=periods)
    transformer = transformer or make_fixed_transformer()
    return fit_closed_loop_model(panel, task, transformer, AUTO_PARAMS | params)


def forecast_target(model, state, n_steps, covariates=()):
    """Return the ``(n_steps,)`` forecast of the first target of the first series."""
    return model.forecast(state, make_future(n_steps, covariates))[0, :, 0]


def forecast_history(model, history, n_steps):
    """Return `forecast_target` from the end of `history`."""
    return forecast_target(model, model.compute_state(make_panel(history)), n_steps)


@functools.cache
def fit_lorenz_model():
    """Return a model that is tuned on one coordinate of Lorenz-63, and its state."""
    return fit_model(LORENZ[:800], horizon=50, transformer=StreamTransformer(100, random_state=0))
