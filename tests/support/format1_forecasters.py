"""The data of the format 1 forecasters in ``tests/migrations/forecasters.pickle.xz``.

Release 0.1.0 wrote that file, which must never be regenerated. For each case it holds the fitted
forecaster, its attributes, an online forecaster in mid-stream, and the outputs of both.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from sklearn_esn.datasets import make_mackey_glass

FIXTURE_PATH = Path(__file__).parents[1] / "migrations" / "forecasters.pickle.xz"
N_NEW = 24
N_STEPS = 30


def _make_series():
    """Return the series of each case, by name."""
    steps = np.arange(150)
    rng = np.random.default_rng(0)
    months = pd.date_range("2010-01", periods=150, freq="MS")
    wave = 5 + np.sin(steps * np.pi / 6) + 0.1 * rng.normal(size=150)
    offers = (rng.random(150) < 0.2) * 1.0
    table = pd.DataFrame({"offer": offers, "sales": wave + 3 * offers}, months)
    return {
        "seasonal": pd.Series(np.exp(0.02 * steps) * wave, months, name="sales"),
        "counts": rng.poisson(np.where(steps % 7 == 0, 6, 0.2)) * 1.0,
        "list": [wave, 1000 * wave[:131], wave[:40] / 1000],
        "exog": table,
        "direct exog": table,
        "direct": wave,
        "gaps": np.column_stack([np.where(steps % 37 == 5, np.nan, wave), wave[::-1] - 5]),
        "chaos": make_mackey_glass(500, random_state=0),
        "nvar": wave,
    }


def _select_rows(data, rows):
    return [series[rows] for series in data] if isinstance(data, list) else data[rows]


def make_future(model, n_steps):
    return None if model.exog_columns is None else np.resize([[0.0], [1.0], [0.0]], (n_steps, 1))


def iter_outputs(model, X_train, X_new):
    """Yield forecasts from the training data, from other histories, and step by step."""
    future = make_future(model, N_STEPS)
    yield model.forecast(N_STEPS, future=future)
    yield from model.forecast_interval(200, 0.8, future=make_future(model, 200))
    yield model.score(X_new)
    first = X_train[0] if isinstance(X_train, list) else X_train
    for history in first[:4], first[:70], first[:70] - 2:
        yield from model.forecast_interval(N_STEPS, history=history, future=future)
    yield from iter_live_outputs(model.live(first), model, X_new)


def iter_live_outputs(online, model, X_new):
    """Yield an online forecaster's outputs on further rows, and again after `reset`."""
    rows = np.asarray(X_new[0] if isinstance(X_new, list) else X_new)
    yield online.state
    yield online.forecast(5, make_future(model, 5))
    yield online.steps(rows[:9])
    if not isinstance(X_new, list):
        yield online.reset().steps(rows[9:])


def get_case_data(name):
    """Return the rows that a case was fitted on, and the subsequent rows."""
    data = _make_series()[name]
    return _select_rows(data, slice(-N_NEW)), _select_rows(data, slice(-N_NEW, None))
