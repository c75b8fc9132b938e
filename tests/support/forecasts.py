"""Short series, and forecasters that fit quickly."""

import numpy as np
import pandas as pd
import pytest

from sklearn_esn import StreamForecaster, StreamTransformer

LIBRARIES = "pandas", "polars", "pyarrow"
STEPS = np.arange(400)
NOISE = np.random.default_rng(0).normal(size=(400, 2))
WAVE = 5 + np.sin(STEPS * np.pi / 6) + 0.1 * NOISE[:, 0]
PAIR = np.column_stack([WAVE + NOISE[:, 1], NOISE[:, 1]])  # a target and its covariate
WEEKLY_PROFILE = np.array([0, 5, 10, 5, 20, 40, -30.0])
NO_PREPROCESSING = dict(lags=0, detrend=False, power=1)


def make_fixed_transformer(size=20, **params):
    """Return a transformer without any hyperparameter to tune."""
    defaults = dict(spectral_radius=0.8, leak_rate=0.9, input_scaling=0.3, bias_scaling=0.5)
    return StreamTransformer(size, **defaults | {"random_state": 0} | params)


def make_forecaster(horizon=7, **params):
    return StreamForecaster(horizon=horizon, random_state=0, **params)


def make_closed_loop_forecaster(horizon=3, **params):
    """Return a closed-loop forecaster that needs no hyperparameter search."""
    defaults = dict(alpha=0.1, lags=13, season=12, detrend=True, power=1, strategy="recursive")
    defaults["transformer"] = make_fixed_transformer()
    return StreamForecaster(horizon=horizon, **defaults | params)


def make_sales_forecaster(**params):
    """Return a forecaster for `make_sales_table`."""
    defaults = dict(horizon=7, id_column="store", exog_columns=["offer"], random_state=0)
    return StreamForecaster(**defaults | params)


def make_sales_table(n_days=60, stores="abc"):
    """Return a long table in which the stores differ in size, and an offer adds 50% to sales."""
    rng = np.random.default_rng(0)
    tables = []
    for index, store in enumerate(stores):
        offer = 1.0 * (rng.random(n_days) < 0.3)
        profile = np.resize([1, 1, 1.1, 1.2, 1.4, 1.6, 0.7], n_days)
        sales = 100 * (index + 1) * profile * (1 + offer / 2) * rng.normal(1, 0.01, n_days)
        days = pd.date_range("2024-01-01", periods=n_days, unit="us")
        tables.append(pd.DataFrame({"store": store, "day": days, "sales": sales, "offer": offer}))
    return pd.concat(tables, ignore_index=True)


def split_by_day(table, n_days):
    """Return the first `n_days` of a sales table, and the remaining days."""
    is_train = table["day"] < pd.Timestamp("2024-01-01") + pd.Timedelta(days=n_days)
    return table[is_train], table[~is_train]


def convert_table(table, library):
    """Convert a pandas table to one of `library`."""
    if library == "pandas":
        return table
    arrow = pytest.importorskip("pyarrow").Table.from_pandas(table, preserve_index=False)
    return arrow if library == "pyarrow" else pytest.importorskip("polars").from_arrow(arrow)


def make_weekly_series(n_steps, seed=0):
    """Return a weekly pattern with a mean of 107, plus noise with a standard deviation of 2."""
    pattern = np.resize(WEEKLY_PROFILE, n_steps)
    return 100 + pattern + np.random.default_rng(seed).normal(0, 2, n_steps)
