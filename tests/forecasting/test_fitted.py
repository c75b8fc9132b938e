import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import iqr, norm
from support.forecasts import (
    make_fixed_transformer,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    make_weekly_series,
    split_by_day,
)
from support.storage import make_round_trip_copies

from sklearn_esn._forecasting import fitted
from sklearn_esn._forecasting.fitted import PATH_LEVELS, draw_sample_paths

TABLE = make_sales_table(80, "abcd")


@pytest.mark.parametrize(
    "params", [{}, {"transformer": make_fixed_transformer(), "alpha": 0.1, "lags": 8, "power": 0}]
)
def test_partial_fit_continued_omitted_and_new_series(params):
    train, test = split_by_day(TABLE, 60)
    model = make_sales_forecaster(**params).fit(train[train["store"] != "b"])
    model.partial_fit(pd.concat([test[test["store"] == "d"][:5], TABLE[80:150]]))
    history = pd.concat([train[:60], TABLE[80:150], train[120:180], TABLE[240:305]])
    future = TABLE.drop(history.index)
    forecast = model.forecast(7, future=future)
    pd.testing.assert_frame_equal(forecast, model.forecast(7, history, future), rtol=0.05)
    assert_allclose(forecast["sales"], future.groupby("store").head(7)["sales"], rtol=0.1)


def test_partial_fit_error_leaves_model_unchanged():
    train, test = split_by_day(TABLE, 60)
    model = make_sales_forecaster().fit(train)
    expected = model.forecast(7, future=test)
    with pytest.raises(ValueError, match="series 'd' of X have a gap"):
        model.partial_fit(test.drop(test.index[-2]))
    pd.testing.assert_frame_equal(model.forecast(7, future=test), expected)


def test_partial_fit_refits_when_rows_grow_by_a_quarter(tmp_path):
    series = make_weekly_series(92)
    model = make_forecaster()
    for start in range(0, 85, 5):  # refits at 10, 15, 20, 25, 35, 45, 60 and 75 rows
        model.partial_fit(series[start : start + 5])
        if start == 20:
            model = make_round_trip_copies(model, tmp_path)[-1]
    expected = (
        make_forecaster().fit(series[:75]).partial_fit(series[75:80]).partial_fit(series[80:85])
    )
    assert_allclose(model.forecast(7), expected.forecast(7))
    assert_allclose(model.forecast(7), series[85:], atol=7)


def test_partial_fit_refit_includes_new_series():
    train, test = split_by_day(TABLE, 60)
    first_batch = split_by_day(train[train["store"] < "c"], 10)[0]
    model = make_sales_forecaster().partial_fit(first_batch)
    model.partial_fit(train.drop(first_batch.index))
    expected = make_sales_forecaster().fit(train).forecast(7, future=test)
    pd.testing.assert_frame_equal(model.forecast(7, future=test), expected)


def test_partial_fit_missing_zero_fills_dates_before_row():
    train, test = split_by_day(TABLE.drop(columns="offer"), 60)
    zeros = test[test["store"] == "a"].assign(sales=0.0)
    forecasts = []
    for rows in zeros, zeros[-1:]:
        model = make_sales_forecaster(exog_columns=None, missing="zero").fit(train)
        forecasts.append(model.partial_fit(rows).forecast(2))
    pd.testing.assert_frame_equal(*forecasts)


@pytest.mark.parametrize("n_lead_times", [1, 2, 6, 20])
def test_draw_sample_paths_matches_quantiles_and_correlation(n_lead_times):
    steps = np.arange(12)
    rho = 0.7 if n_lead_times > 1 else 0.0
    lead_times = np.arange(max(n_lead_times, 12))
    correlation = rho ** np.abs(lead_times[:, None] - lead_times)
    quantiles = (steps[:, None] + (1 + steps[:, None]) * norm.ppf(PATH_LEVELS))[None, :, None]
    estimated = correlation[:n_lead_times, :n_lead_times]
    paths = draw_sample_paths(quantiles, estimated, 20_000, np.random.RandomState(0))[0, :, 0]
    assert_allclose(paths.std(axis=1), 1 + steps, rtol=0.03)
    assert_allclose(paths.mean(axis=1), steps, atol=0.25)
    assert_allclose(np.corrcoef(paths), correlation[:12, :12], atol=0.03)


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_sample_paths_total_has_expected_std(is_random_walk):
    noise = np.random.default_rng(0).normal(size=(40, 150))
    model = make_forecaster(10).fit(list(100 + (noise.cumsum(axis=1) if is_random_walk else noise)))
    totals = [paths.sum(axis=0) for paths in model.sample_paths(10, 300)]
    std = np.mean([iqr(total, scale="normal") for total in totals])
    expected_variance = (np.arange(1, 11) ** 2).sum() if is_random_walk else 10
    assert std == pytest.approx(np.sqrt(expected_variance), rel=0.25)


def test_sample_paths_counts_are_integers_and_reproducible():
    model = make_forecaster().fit(np.random.default_rng(0).poisson(0.7, 200))
    paths = model.sample_paths(7, 2000)
    assert paths.shape == (7, 2000)
    assert paths.min() == 0
    assert not (paths % 1).any()
    assert paths.mean() == pytest.approx(model.forecast(7).mean(), rel=0.1)
    assert_array_equal(paths, model.sample_paths(7, 2000))
    assert (paths != model.sample_paths(7, 2000, random_state=1)).any()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_partial_fit_corrected_rows_replace_observations(method):
    train, test = split_by_day(TABLE, 60)
    wrong = train.assign(sales=train["sales"].mask(train.index.isin([58, 59, 139]), 900))
    model = getattr(make_sales_forecaster(), method)(wrong)
    model.partial_fit(TABLE.loc[[139, 59, 58, 60]])
    history = pd.concat([train, test[:1]])
    pd.testing.assert_frame_equal(model.forecast(7, future=test), model.forecast(7, history, test))


def test_partial_fit_repeated_rows_change_nothing():
    train, test = split_by_day(TABLE, 60)
    model = make_sales_forecaster().fit(train)
    expected = model.forecast(7, future=test)
    pd.testing.assert_frame_equal(model.partial_fit(train).forecast(7, future=test), expected)


def test_partial_fit_corrected_row_before_daylight_saving_transition():
    hours = pd.date_range(end="2024-03-31 09:00", periods=400, freq="h", tz="Europe/Paris")
    load = pd.Series(100 + 5.0 * hours.hour + np.random.default_rng(0).normal(size=400), hours)
    model = make_forecaster().fit(load.mask(hours == hours[-12], 0)).partial_fit(load[-12:-11])
    pd.testing.assert_series_equal(model.forecast(24), model.forecast(24, load))


def test_check_forecast_memory_covers_peak_allocation(monkeypatch):
    model = make_forecaster().fit(make_weekly_series(200))
    estimates = []
    monkeypatch.setattr(fitted, "check_memory", lambda n_bytes, *_: estimates.append(n_bytes))
    tracemalloc.start()
    model.forecast(30_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < max(estimates)
