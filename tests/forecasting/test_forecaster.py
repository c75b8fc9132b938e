import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from support.forecasts import (
    PAIR,
    WAVE,
    make_closed_loop_forecaster,
    make_fixed_transformer,
    make_forecaster,
    make_weekly_series,
)

from sklearn_esn import StreamForecaster


@pytest.mark.filterwarnings("ignore:StreamForecaster does not use y")
@parametrize_with_checks(
    [
        StreamForecaster(),
        StreamForecaster(make_fixed_transformer(5), lags=2, detrend=False, power=1),
    ],
    expected_failed_checks=lambda _: {
        "check_fit1d": "A 1-D array is a series of one channel.",
        "check_methods_sample_order_invariance": "The rows are consecutive time steps.",
        "check_methods_subset_invariance": "The rows are consecutive time steps.",
    },
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:StreamForecaster does not use y")
def test_feature_names_consistency():
    check_dataframe_column_names_consistency("StreamForecaster", make_forecaster())


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
def test_y_argument_warns(method):
    model = make_forecaster().fit(PAIR[:40])
    with pytest.warns(match="does not use y") as records:
        getattr(model, method)(PAIR[40:80], WAVE[40:80])
    assert [record.filename for record in records] == [__file__]


def test_reservoir_input_reproduces_states():
    model = make_closed_loop_forecaster(exog_columns=[1]).fit(PAIR)
    states = model.transformer_.transform(model.reservoir_input(PAIR))
    assert_allclose(model.live().state, states[-2], atol=1e-10)


@pytest.mark.parametrize("exog_columns", [None, [1]])
@pytest.mark.parametrize("make_model", [make_forecaster, make_closed_loop_forecaster])
def test_forecast_consistent_with_score_and_live(make_model, exog_columns):
    model = make_model(3, exog_columns=exog_columns).fit(PAIR[:390])
    live = model.live()
    errors = []
    for origin in range(390, 398):
        future = None if exog_columns is None else PAIR[origin : origin + 3, 1]
        forecast = model.forecast(3, history=PAIR[:origin], future=future)
        errors.append(forecast - PAIR[origin : origin + 3, : forecast.shape[1]])
        assert_allclose(live.forecast(3, future), forecast, atol=1e-9)
        if origin == 390:
            assert_allclose(model.forecast(3, future=future), forecast, atol=1e-9)
        live.step(PAIR[origin])
    assert model.score(PAIR[390:]) == pytest.approx(-np.abs(errors).mean())

    future = None if exog_columns is None else PAIR[397, 1:]
    one_step = model.live().steps(PAIR[390:397], future=future)
    one_step_errors = one_step - PAIR[391:398, : one_step.shape[1]]
    assert_allclose(one_step_errors, np.array(errors)[1:, 0], atol=1e-9)


def test_set_params_after_fit_leaves_model_unchanged():
    series = pd.Series(make_weekly_series(60), pd.date_range("2020", periods=60))
    model = make_forecaster().fit(series[:50])
    expected = model.forecast(7)
    model.set_params(horizon=2, missing="zero", exog_columns=[0], id_column="store", point="mean")
    assert_array_equal(model.forecast(7), expected)
    with pytest.raises(ValueError, match="gap"):
        model.partial_fit(series[52:])


def test_verbose_progress_bar_completes(capsys):
    make_forecaster().fit(make_weekly_series(40))
    assert capsys.readouterr().err == ""
    make_forecaster(verbose=True).fit(make_weekly_series(40)).backtest(make_weekly_series(60))
    stderr = capsys.readouterr().err
    assert "Fitting: 100%" in stderr
    assert "Backtesting: 100%" in stderr


def test_grid_search_selects_lags():
    grid = {"lags": [1, 13], "transformer__spectral_radius": [0.0]}
    search = GridSearchCV(make_closed_loop_forecaster(6), grid, cv=TimeSeriesSplit(2))
    search.fit(pd.Series(WAVE, pd.date_range("2020", periods=400)))
    assert search.best_params_["lags"] == 13


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.forecast(0), "n_steps must be an int"),
        (lambda model: model.forecast(10**13), "would need.*Lower n_steps"),
        (lambda model: model.sample_paths(9, 10**12), "would need"),
        (lambda model: model.forecast_interval(2, 90), r"coverage must be a number in \(0, 1\)"),
        (lambda model: model.forecast_quantiles(2, [10, 90]), "quantiles must be distinct numbers"),
        (lambda model: model.forecast_quantiles(2, [0.5, 0.5]), "quantiles must be distinct"),
        (lambda model: model.forecast_quantiles(2, np.nan), "quantiles must be distinct"),
    ],
)
def test_forecast_rejects_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_forecaster().fit(make_weekly_series(30)))


@pytest.mark.parametrize("make_model", [make_forecaster, make_closed_loop_forecaster])
def test_candidate_weights_have_a_row_for_each_target(make_model):
    table = pd.DataFrame({"past": WAVE, "a": PAIR[:, 0], "b": PAIR[:, 1]})[:80]
    model = make_model(past_columns=["past"])
    assert not hasattr(model, "candidate_weights_")
    weights = model.fit(table).candidate_weights_
    assert weights.index.tolist() == ["a", "b"]
    assert_allclose(weights.sum(axis=1), 1)
