import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.frozen import FrozenEstimator
from support.forecasts import (
    PAIR,
    make_closed_loop_forecaster,
    make_fixed_transformer,
    make_forecaster,
    make_weekly_series,
)

from sklearn_esn import StreamTransformer, diagnostics
from sklearn_esn.datasets import make_mackey_glass


@pytest.mark.parametrize(
    ("params", "is_closed_loop"),
    [
        ({}, False),
        ({"strategy": "direct", "season": (7, 14)}, False),
        ({"transformer": StreamTransformer(missing="carry")}, False),
        ({"transformer": make_fixed_transformer(missing="carry")}, True),
        ({"strategy": "recursive"}, True),
    ],
)
def test_fit_selects_model_from_params(params, is_closed_loop):
    model = make_forecaster(**params).fit(make_weekly_series(60))
    assert hasattr(model, "transformer_") == is_closed_loop


def test_fit_selects_closed_loop_for_dynamics():
    model = make_forecaster(2).fit(make_mackey_glass(400, random_state=0))
    assert model.strategy_ == "recursive"


def test_fit_selects_closed_loop_for_plant_with_white_noise_input():
    inputs = np.random.default_rng(0).uniform(-1, 1, 310)
    table = np.column_stack([lfilter([1, 0.5], [1, -1.5, 0.7], inputs), inputs])
    model = make_forecaster(10, exog_columns=[1]).fit(table[:300])
    forecast = model.forecast(10, future=inputs[300:])
    assert np.abs(forecast[:, 0] - table[300:, 0]).max() < 0.01


def test_fit_closed_loop_warns_on_static_columns():
    table = pd.DataFrame(PAIR[:60], columns=["a", "b"]).assign(area=1)
    with pytest.warns(match="static_columns are not used"):
        make_closed_loop_forecaster(static_columns="area").fit(table)


def test_fit_rejects_frozen_transformer_column_mismatch():
    table = pd.DataFrame(PAIR[:60], columns=["a", "b"])
    frozen = FrozenEstimator(make_fixed_transformer().fit(table[["b", "a"]]))
    with pytest.raises(ValueError, match=r"but the frozen transformer expects \['b', 'a'\]"):
        make_closed_loop_forecaster(transformer=frozen).fit(table)


@pytest.mark.parametrize("season", [(7, 0), (7, 365.25), [[7]]])
def test_fit_rejects_invalid_season(season):
    with pytest.raises(ValueError, match="season must be 'auto', or one or more ints"):
        make_forecaster(season=season).fit(make_weekly_series(30))


@pytest.mark.parametrize("seed", range(40))
def test_forecast_stays_in_scale_after_anomalies(seed):
    rng = np.random.default_rng(seed)
    n_steps = rng.integers(30, 130)
    steps = np.arange(n_steps)
    signals = [
        make_weekly_series(n_steps, seed),
        rng.normal(size=n_steps).cumsum(),
        np.sin(steps / 3.3) + steps / 50,
        1.05**steps,
    ]
    series = signals[seed % 4]
    for anomaly in np.array(["spike", "shift", "plateau", "missing"])[rng.integers(4, size=2)]:
        start = rng.choice([rng.integers(1, n_steps), n_steps - rng.integers(1, 4)])
        magnitude = rng.normal() * 5 * np.nanstd(series)
        if anomaly == "spike":
            series[start] += 4 * magnitude
        elif anomaly == "shift":
            series[start:] += magnitude
        else:
            series[start : start + 9] = series[start - 1] if anomaly == "plateau" else np.nan
    forecast = make_forecaster(12).fit(series).forecast(12)
    margin = 4 * (np.nanmax(series) - np.nanmin(series))
    assert forecast.min() >= np.nanmin(series) - margin
    assert forecast.max() <= np.nanmax(series) + margin


@pytest.mark.parametrize(
    "name", ["coef_", "intercept_", "transformer_", "washout_", "detrend_", "power_"]
)
def test_closed_loop_attribute_raises_for_direct_model(name):
    with pytest.raises(AttributeError, match=rf"no {name}\. .*transformer=StreamTransformer\(\)"):
        getattr(make_forecaster().fit(make_weekly_series(30)), name)
    assert hasattr(make_closed_loop_forecaster().fit(make_weekly_series(60)), name)


def test_reservoir_input_raises_for_direct_model():
    series = make_weekly_series(30)
    with pytest.raises(AttributeError, match=r"transformer=StreamTransformer\(\)"):
        make_forecaster().fit(series).reservoir_input(series)


def test_diagnostics_report_raises_for_direct_model():
    series = make_weekly_series(30)
    with pytest.raises(TypeError, match=r"with transformer=StreamTransformer\(\)"):
        diagnostics.report(make_forecaster().fit(series), series)
