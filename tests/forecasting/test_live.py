import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support.forecasts import (
    NO_PREPROCESSING,
    PAIR,
    WAVE,
    make_closed_loop_forecaster,
    make_fixed_transformer,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    make_weekly_series,
)
from support.storage import make_round_trip_copies

from sklearn_esn import LiveForecaster


@pytest.mark.parametrize(
    ("strategy", "exog_columns"), [("recursive", None), ("direct", None), ("recursive", [1])]
)
def test_online_learning_and_partial_fit_match_fit(strategy, exog_columns):
    model = make_closed_loop_forecaster(
        transformer=make_fixed_transformer(standardize_input=False),
        strategy=strategy,
        exog_columns=exog_columns,
        washout=10,
        **NO_PREPROCESSING,
    )
    future = None if exog_columns is None else np.ones(5)
    expected = clone(model).fit(PAIR).forecast(5, future=future)
    incremental = clone(model)
    for batch in np.split(PAIR, [100, 101, 103]):
        incremental.partial_fit(batch)
    assert_allclose(incremental.forecast(5, future=future), expected, atol=1e-8)

    start = 300 - (3 if strategy == "direct" else 1)
    live = model.fit(PAIR[:300]).live(history=PAIR[:start])
    live.steps(PAIR[start:-1], PAIR[start + 1 :, : expected.shape[1]])
    live.step(PAIR[-1])
    assert_allclose(live.forecast(5, future), expected, atol=1e-7)


def test_live_state_after_invalid_step_serialization_and_reset(tmp_path):
    live = make_closed_loop_forecaster(strategy="direct").fit(WAVE[:300]).live(forgetting=0.99)
    live.steps(WAVE[300:320], WAVE[301:321])
    copies = [copy.deepcopy(live), *make_round_trip_copies(live, tmp_path)]
    for x, y, message in [
        (np.inf, 1, "channel 0 is infinite"),
        (1, np.inf, "y must be 1 finite number"),
        ([1, 2], None, r"sample has shape \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.step(x, y)
    expected = live.steps(WAVE[320:340], WAVE[321:341])
    for live_copy in copies:
        assert_array_equal(live_copy.steps(WAVE[320:340], WAVE[321:341]), expected)
    with pytest.raises(ValueError, match="has been reset"):
        live.reset().forecast(1)
    assert_allclose(live.steps(WAVE[:60])[-12:], WAVE[49:61], atol=0.4)


def test_step_requires_consecutive_dates():
    table = pd.DataFrame({"level": WAVE}, pd.date_range("2020-01-01", periods=400))
    model = make_closed_loop_forecaster().fit(table[:300])
    live = LiveForecaster(model)
    live.step(WAVE[300])
    live.step(table.iloc[301])
    with pytest.raises(ValueError, match="overlap with those already seen"):
        live.step(table.iloc[301])
    with pytest.raises(ValueError, match="gap: expected 2020-10-29"):
        live.steps(table[303:310])
    live.steps(table[302:310])
    expected = model.forecast_quantiles(3, history=WAVE[:310, None])
    assert_allclose(live.forecast_quantiles(3), expected)
    assert len(live.reset().steps(table[:20])) == 20


def test_steps_checks_series_id_and_fills_missing_dates():
    table = make_sales_table(70)
    model = make_sales_forecaster(missing="unknown").fit(table)
    with pytest.raises(ValueError, match="follows one series, not 3"):
        model.live()
    live = model.live(table[:50])
    with pytest.raises(ValueError, match="follows series 'a', not 'b'"):
        live.steps(table[120:125])
    assert len(live.steps(table.iloc[[50, 53, 54]], future=table[55:56])) == 3
    expected = model.forecast(3, table[:55].drop([51, 52]), table[55:58])
    assert_allclose(live.forecast(3, table[55:58]), expected[["sales"]])


def test_steps_direct_model_matches_forecast_from_history():
    table = make_sales_table(150, "a")
    model = make_sales_forecaster().fit(table[:60])
    live = model.live()
    one_step = live.steps(table[60:140], future=table[140:141])
    for row in (61, 92, 93, 140):
        expected = model.forecast(1, table[:row], table[row : row + 1])["sales"]
        assert_allclose(one_step[row - 61], expected)
    bounds = model.forecast_interval(10, 0.8, table[:140], table[140:])
    expected = [bound[["sales"]] for bound in bounds]
    assert_allclose(live.forecast_interval(10, 0.8, table[140:]), expected)


def test_online_learning_direct_model_matches_partial_fit(tmp_path):
    series = pd.Series(make_weekly_series(70), pd.date_range("2024-01-01", periods=70))
    model = make_forecaster().fit(series[:60])
    learning = model.live(series[:59])
    learning.steps(series[59:63], series.to_numpy()[60:64])
    not_learning = model.live(series[:59])
    not_learning.steps(series[59:64])
    for row in range(60, 64):
        model.partial_fit(series[row : row + 1])
    for live in (learning, *make_round_trip_copies(learning, tmp_path)):
        live.step(series.iloc[63])
        assert_allclose(live.forecast(100), model.forecast(100))
        assert (live.forecast(7) != not_learning.forecast(7)).any()


def test_reset_direct_model_starts_new_series():
    model = make_forecaster().fit(make_weekly_series(60))
    live = model.live().reset()
    with pytest.raises(ValueError, match="has been reset"):
        live.forecast(1)
    history = np.append(make_weekly_series(20, seed=1), np.nan)
    live.steps(history)
    assert_array_equal(live.forecast(3), model.forecast(3, history))


def test_step_direct_model_learns_from_y_but_continues_x():
    series = make_weekly_series(130)
    model = make_forecaster().fit(series[:100])
    forecasts = []
    for offset in 0, 20:
        live = model.live()
        live.steps(series[100:129], series[101:] + offset)
        forecasts.append(live.forecast(7))
    assert 0 < np.abs(forecasts[1] - forecasts[0]).mean() < 25
