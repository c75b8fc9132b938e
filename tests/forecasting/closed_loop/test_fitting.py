import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from support.closed_loop import (
    AUTO_PARAMS,
    LORENZ,
    fit_lorenz_model,
    fit_model,
    forecast_target,
    make_panel,
    make_task,
)
from support.forecasts import NOISE, PAIR, STEPS, WAVE, make_fixed_transformer

from sklearn_esn._forecasting.closed_loop import fit_closed_loop_model, fitting


def test_fit_with_selected_params_reproduces_forecast():
    model, state = fit_lorenz_model()
    params = {name: getattr(model, name) for name in AUTO_PARAMS}
    refitted = fit_model(LORENZ[:800], horizon=50, transformer=clone(model.transformer), **params)
    assert_allclose(forecast_target(*refitted, 100), forecast_target(model, state, 100), atol=1e-9)
    assert model.best_params.items() <= model.transformer.get_params().items()


def test_fit_keeps_explicit_params():
    params = dict(lags=5, detrend=False, power=0.3, washout=2, alpha=7, strategy="direct")
    model, _ = fit_model(WAVE, **params)
    assert {name: getattr(model, name) for name in params} == params
    assert model.coef.shape == (3, 25)


def test_fit_keeps_frozen_transformer():
    frozen = make_fixed_transformer().fit(WAVE[:, None])
    model, _ = fit_model(WAVE, transformer=FrozenEstimator(frozen))
    assert model.transformer.input_weights_ is frozen.input_weights_
    assert model.validation_score > -0.11
    with pytest.raises(ValueError, match="2 columns, but the frozen transformer was fitted on 1"):
        fit_model(PAIR, transformer=FrozenEstimator(frozen))


@pytest.mark.parametrize(("strategy", "min_length"), [("recursive", 4), ("direct", 6)])
def test_fit_rejects_short_series(strategy, min_length):
    for length in range(1, min_length):
        with pytest.raises(ValueError, match=f"too short.* longest has {length} sample"):
            fit_model(WAVE[:length], strategy=strategy)
    for length in range(min_length, 10):
        model, _ = fit_model(WAVE[:length], strategy=strategy)
        assert np.isfinite(model.interval_model.error_scales).all()


@pytest.mark.parametrize(
    ("seasonal_periods", "date_periods", "expected"),
    [(None, None, 12), (None, (7, 365), 7), (None, (), 1), ((3, 24), (7,), 24), ((), (7,), 1)],
)
def test_select_season_precedence(seasonal_periods, date_periods, expected):
    panel = make_panel(WAVE)
    task = make_task(panel, seasonal_periods=seasonal_periods, date_periods=date_periods)
    model, _ = fit_closed_loop_model(
        panel, task, make_fixed_transformer(), AUTO_PARAMS | {"alpha": 1}
    )
    assert model.season == expected


@pytest.mark.parametrize("season", [1, 2, 7, 12, 52])
def test_select_season_undated_series_with_trend(season):
    profile = np.resize(NOISE[10 : 10 + season, 1], 400)
    series = 2 * profile + 0.05 * STEPS + 0.3 * NOISE[:, 0]
    model, _ = fit_model(series, series[:250], alpha=0.1, lags=2, detrend=True, power=1)
    assert model.season == season


def test_increase_alpha_until_stable_returns_checked_model(monkeypatch):
    checked = []

    def accept_second(model, *args):
        checked.append(model)
        return len(checked) == 2

    monkeypatch.setattr(fitting, "_is_stable", accept_second)
    model, _ = fit_model(np.sin(np.arange(400) / 3) + 0.3 * NOISE[:, 0])
    assert model is checked[1]
    assert model.alpha > checked[0].alpha
    assert np.abs(model.coef).sum() < np.abs(checked[0].coef).sum()


def test_increase_alpha_until_stable_after_late_burst():
    series = np.append(10 + 0.01 * NOISE[:57, 0], [10.3, 11, 13, 19])
    forecast = forecast_target(*fit_model(series, horizon=12, lags=3, power=1), 12)
    assert np.abs(forecast - 19).max() <= 5 * np.ptp(series)
