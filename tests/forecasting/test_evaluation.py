import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from support.forecasts import (
    PAIR,
    WAVE,
    convert_table,
    make_closed_loop_forecaster,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    make_weekly_series,
    split_by_day,
)

from sklearn_esn._forecasting import evaluation

TABLE = make_sales_table(84)
# Store "a" ends early, and store "b" starts late.
RAGGED_TABLE = make_sales_table(70).drop(range(59, 70)).drop(range(70, 128))
BACKTEST_COLUMNS = ["id", "origin", "time", "step", "truth", "forecast", "lower", "upper"]


@pytest.mark.parametrize("refit", [True, False])
def test_backtest_matches_forecast_at_each_origin(refit):
    result = make_sales_forecaster().backtest(RAGGED_TABLE, 2, 5, coverage=0.8, refit=refit)
    assert result.columns.tolist() == BACKTEST_COLUMNS
    model = make_sales_forecaster()
    for n_previous_days, n_days in (0, 58), (58, 63):
        train, test = split_by_day(RAGGED_TABLE, n_days)
        if refit:
            model.fit(train)
        else:
            model.partial_fit(split_by_day(train, n_previous_days)[1])
        rows = result[result["origin"] == train["day"].max()]
        assert set(rows["id"]) == set(train["store"]) & set(test["store"])
        for store, actual in rows.groupby("id"):
            observed = test[test["store"] == store][:7]
            assert actual["time"].tolist() == observed["day"].tolist()
            forecast = model.forecast(len(observed), future=observed)
            lower, upper = model.forecast_interval(len(observed), 0.8, future=observed)
            expected = [table["sales"] for table in (observed, forecast, lower, upper)]
            assert_allclose(actual[BACKTEST_COLUMNS[4:]].T, expected)


def test_backtest_undated_origins_count_from_series_end():
    model = make_forecaster(3)
    table = model.backtest([PAIR[:50], PAIR[:40]], n_origins=2)
    assert not hasattr(model, "n_features_in_")
    assert table.groupby("id")["origin"].unique().map(list).tolist() == [[43, 46], [33, 36]]
    assert_allclose(table["truth"], PAIR[table["time"], table["target"]])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_backtest_preserves_table_library(library):
    table = convert_table(RAGGED_TABLE, library)
    actual = make_sales_forecaster().backtest(table, 1)
    expected = make_sales_forecaster().backtest(RAGGED_TABLE, 1)
    assert type(actual) is type(table)
    assert nw.from_native(actual).rows() == list(expected.itertuples(index=False))


def test_backtest_rejects_origin_before_data():
    with pytest.raises(ValueError, match="X has 20 steps, but the first origin would lie 21"):
        make_forecaster().backtest(pd.Series(make_weekly_series(20), np.arange(1990, 2010)))


@pytest.mark.parametrize("max_batch_values", [2**22, 60])
def test_score_matches_forecast_from_every_origin(max_batch_values, monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_BATCH_VALUES", max_batch_values)
    table = TABLE.drop(range(72, 84)).drop(range(156, 168)).drop(range(229, 252))
    train, test = split_by_day(table, 60)
    model = make_sales_forecaster(horizon=3).fit(train)
    errors = []
    for _, rows in table.groupby("store"):
        for origin in range(60, max(len(rows) - 2, 61)):
            observed = rows[origin : origin + 3]
            forecast = model.forecast(len(observed), rows[:origin], observed)
            errors.extend(forecast["sales"] - observed["sales"].to_numpy())
    assert model.score(test) == pytest.approx(-np.abs(errors).mean())


def test_score_discontinuous_series_uses_first_rows_as_history():
    series = pd.Series(WAVE, pd.date_range("2020-01-01", periods=400))
    model = make_closed_loop_forecaster().fit(series[:300])
    with pytest.raises(ValueError, match="gap: expected 2020-11-06"):
        model.score(series[300:].drop(series.index[310]))
    assert model.score(series[306:]) > -0.12 > model.score(WAVE[306:])
    with pytest.raises(ValueError, match="no value to score"):
        model.score(series[300:] * np.nan)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("missing", ["error", "unknown"])
def test_cross_val_score_table_sorted_by_time(missing):
    table = TABLE.drop(range(84, 150)).sort_values("day")  # store "b" starts late
    cv = TimeSeriesSplit(2, test_size=29)
    assert (cross_val_score(make_sales_forecaster(missing=missing), table, cv=cv) > -30).all()


def test_cross_val_score_warns_on_table_sorted_by_id():
    with pytest.warns(match="pass one long table, sorted by time"):
        cross_val_score(make_sales_forecaster(), TABLE, cv=TimeSeriesSplit(2))


def test_grid_search_selects_season():
    cv = TimeSeriesSplit(2, test_size=14)
    search = GridSearchCV(make_forecaster(), {"season": [1, 7]}, cv=cv).fit(make_weekly_series(60))
    assert search.best_params_ == {"season": 7}
    assert search.best_estimator_.validation_score_ == pytest.approx(search.best_score_, rel=0.5)


@pytest.mark.filterwarnings("error")
def test_score_missing_zero_warns_only_on_split_within_date():
    table = TABLE.sort_values("day")
    with pytest.warns(match="replaced the other part by zeros"):
        make_sales_forecaster(missing="zero").fit(table[:-29]).score(table[-29:])
    is_train = table["day"] < "2024-03-10"
    cv = [(np.flatnonzero(is_train), np.flatnonzero(~is_train))]
    actual = cross_val_score(make_sales_forecaster(missing="zero"), table, cv=cv)
    assert actual == cross_val_score(make_sales_forecaster(missing="error"), table, cv=cv)


def test_backtest_gap_and_quantiles_match_longer_forecast():
    result = make_sales_forecaster(horizon=3).backtest(TABLE, 1, quantiles=[0.7, 0.2], gap=2)
    train, test = split_by_day(TABLE, 79)
    expected = (
        make_sales_forecaster(horizon=5).fit(train).forecast_quantiles(5, [0.7, 0.2], None, test)
    )
    expected = expected.groupby("store").tail(3)
    assert result["step"].tolist() == [3, 4, 5] * 3
    assert result["time"].tolist() == expected["day"].tolist()
    assert_allclose(result[["forecast_0.7", "forecast_0.2"]], expected[["sales_0.7", "sales_0.2"]])
    with pytest.raises(ValueError, match="gap must be an int of at least 0"):
        make_sales_forecaster().backtest(TABLE, gap=-1)


def test_score_after_gap_continues_training_series():
    series = pd.Series(make_weekly_series(70), pd.date_range("2024-01-01", periods=70))
    model = make_forecaster().fit(series[:60])
    history = series[:63].mask(np.arange(63) >= 60)
    expected = (model.forecast(7, history) - series[63:]).abs().mean()
    assert -model.score(series[63:]) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_cross_val_score_standard_scorer_matches_forecast(library):
    table = TABLE.sort_values("day")
    X = convert_table(table, library)
    cv = TimeSeriesSplit(2, test_size=21, gap=6)
    scoring = "neg_root_mean_squared_error"
    scores = cross_val_score(make_sales_forecaster(), X, X["sales"], cv=cv, scoring=scoring)
    train, test = split_by_day(TABLE, 75)
    future = test.assign(offer=test["offer"].mask(test["day"] < "2024-03-18"))
    errors = make_sales_forecaster().fit(train).forecast(9, future=future)["sales"]
    errors = (errors - test["sales"].to_numpy()).to_numpy().reshape(3, 9)[:, 2:]
    assert -scores[-1] == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.filterwarnings("error")
def test_grid_search_standard_scorer_selects_season():
    series = make_weekly_series(60)
    cv = TimeSeriesSplit(2, test_size=14)
    search = GridSearchCV(make_forecaster(), {"season": [1, 7]}, cv=cv, scoring="r2")
    assert search.fit(series, series).best_params_ == {"season": 7}
    assert search.best_score_ > 0.9


def test_predict_ignores_targets_and_rejects_observed_dates():
    train, test = split_by_day(TABLE, 77)
    model = make_sales_forecaster().fit(train)
    expected = model.forecast(7, future=test)["sales"].to_numpy()
    assert_allclose(model.predict(test.assign(sales=0.0)[::-1]), expected[::-1])
    with pytest.raises(ValueError, match="overlap with those seen during fit"):
        model.predict(TABLE)
