import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.forecasts import (
    LIBRARIES,
    NOISE,
    convert_table,
    make_closed_loop_forecaster,
    make_forecaster,
    make_sales_forecaster,
    make_sales_table,
    split_by_day,
)

from sklearn_esn._io.panel_parser import KeyColumns, parse_table
from sklearn_esn._io.panel_reader import fit_reader

PAST, FUTURE = split_by_day(make_sales_table(67), 60)


def test_select_columns_by_name_in_all_methods():
    X = pd.DataFrame({"a": NOISE[:, 0], "y": NOISE @ [3, -1], "b": NOISE[:, 1]})
    model = make_closed_loop_forecaster(exog_columns=["b", "a"], detrend=False).fit(X[:300])
    future = X[300:301][["a", "b"]]
    reordered = X[["b", "a", "y"]]
    forecasts = [
        model.forecast(1, future=future).to_numpy(),
        model.forecast(1, future=future[["b", "a"]].to_numpy()).to_numpy(),
        model.forecast(1, reordered[:300], future.to_dict("list")).to_numpy(),
        model.live().forecast(1, future),
        model.live(X[:299]).steps(reordered[299:300], future=future.iloc[0]),
        [model.live(X[:299]).step(dict(reordered.iloc[299]), future=dict(future.iloc[0]))],
    ]
    assert_allclose(forecasts, X["y"][300], atol=0.05)


@pytest.mark.parametrize("library", LIBRARIES)
def test_encode_table_one_hot_encodes_dynamic_and_static_categories(library):
    data = pd.DataFrame(
        {
            "store": [*"aabb"],
            "event": ["fair", None, "sale", "fair"],
            "sales": [1, 2, 3, 4],
            "region": ["south", "south", None, "north"],
            "area": [np.nan, 70, 90, 90],
        }
    )
    model = make_sales_forecaster(exog_columns="event", static_columns=["region", "area"])
    params = model.get_params()
    table = parse_table(convert_table(data, library), KeyColumns.from_params(params), "X")
    _, panel, _, _ = fit_reader(table, params)
    assert_array_equal(panel.values, [[1, 0, 1], [0, 0, 2], [0, 1, 3], [1, 0, 4]])
    assert_array_equal(panel.static_covariates, [[0, 1, 70], [1, 0, 90]])


def test_forecast_uses_categorical_covariate_and_warns_about_unseen_category():
    categories = {0: "none", 1: "half"}
    past = PAST.assign(offer=PAST["offer"].map(categories))
    future = FUTURE.assign(offer=FUTURE["offer"].map(categories))
    model = make_sales_forecaster().fit(past)
    assert_allclose(model.forecast(7, future=future)["sales"], future["sales"], rtol=0.06)
    with pytest.warns(match="contains 'Half', which was not seen during fit"):
        model.forecast(7, future=future.replace("half", "Half"))


@pytest.mark.parametrize("make_model", [make_forecaster, make_closed_loop_forecaster])
def test_past_columns_are_inputs_but_not_targets(make_model):
    X = pd.DataFrame({"visits": NOISE[1:, 0], "sales": 10 + NOISE[:-1, 0] + 0.05 * NOISE[1:, 1]})
    model = make_model(1, past_columns="visits").fit(X[:350])
    assert model.forecast(1).columns.tolist() == ["sales"]
    assert model.live().step(X.iloc[350]).shape == (1,)
    assert model.score(X[350:]) > -0.3


def test_partial_fit_requires_static_columns_only_for_new_series():
    past = PAST.assign(area=PAST["store"].map(ord))
    future = FUTURE.assign(area=FUTURE["store"].map(ord))
    model = make_sales_forecaster(static_columns="area").fit(past[:120]).partial_fit(FUTURE[:3])
    with pytest.raises(ValueError, match=r"expected \['sales', 'offer', 'area'\]"):
        model.partial_fit(PAST[120:])
    assert len(model.partial_fit(past[120:]).forecast(4, future=future[3:])) == 12


@pytest.mark.parametrize(
    ("params", "table", "message"),
    [
        ({"id_column": None}, PAST, "'store' of X contains 'a'.*set it as id_column"),
        ({"id_column": "shop"}, PAST, "id_column names 'shop', but X has the columns"),
        ({"time_column": "date"}, PAST, "time_column names 'date', but X has the columns"),
        ({"exog_columns": "price"}, PAST, "exog_columns names 'price', but X has the columns"),
        ({"past_columns": "offer"}, PAST, "must name each column once"),
        ({"past_columns": "sales"}, PAST, "leave one to forecast"),
        ({"exog_columns": None, "static_columns": "offer"}, PAST, "changes within series 'a'"),
        ({}, PAST.assign(sales=np.nan), "'sales' of X has no observations"),
        ({}, PAST.replace(PAST["sales"].iloc[62], np.inf), "step 2 of series 'b' of X.*infinite"),
        ({"time_column": "day"}, PAST.assign(day="soon"), "neither dates nor numbers"),
    ],
)
def test_fit_reports_invalid_column(params, table, message):
    with pytest.raises(ValueError, match=message):
        make_sales_forecaster(**params).fit(table)


@pytest.mark.parametrize("library", LIBRARIES)
def test_target_columns_ignore_columns_without_role(library):
    extra = {"note": "x", "tags": [[1, 2]] * len(PAST), "cost": 1.0, "paid": PAST["day"]}
    model = make_sales_forecaster(target_columns="sales", time_column="day")
    model.fit(convert_table(PAST.assign(**extra), library))
    reference = make_sales_forecaster().fit(PAST)
    forecast = model.forecast(7, future=FUTURE)
    assert_allclose(forecast["sales"], reference.forecast(7, future=FUTURE)["sales"])
    assert forecast.shape[1] == 3
    assert model.score(FUTURE.assign(other="y")) == pytest.approx(reference.score(FUTURE))


@pytest.mark.parametrize("make_model", [make_forecaster, make_closed_loop_forecaster])
def test_target_columns_by_position_keep_their_order(make_model):
    X = np.column_stack([NOISE[:, 0], np.full(400, np.inf), NOISE[:, 1], 100 + NOISE[:, 0]])[:90]
    model = make_model(target_columns=[3, 0], exog_columns=[2]).fit(X[:80])
    reference = make_model(exog_columns=[1]).fit(X[:80, [3, 2, 0]])
    future = X[80:82, 2:3]
    assert_allclose(model.forecast(2, future=future), reference.forecast(2, future=future))
    expected = reference.live().step(X[80, [3, 2, 0]], future=future[1])
    assert_allclose(model.live().step(X[80], future=future[1]), expected)


@pytest.mark.parametrize("labels", [["offer"], ["sales", "sales"], [], ["revenue"]], ids=str)
def test_target_columns_must_be_distinct_columns_without_other_role(labels):
    with pytest.raises(ValueError, match="target_columns"):
        make_sales_forecaster(target_columns=labels).fit(PAST)


def test_integer_labels_take_precedence_over_positions():
    table = pd.DataFrame(NOISE[:30], columns=[1, 2])
    forecast = make_forecaster(exog_columns=[1]).fit(table).forecast(1, future=np.zeros((1, 1)))
    assert forecast.columns.tolist() == [2]
    with pytest.raises(ValueError, match=r"exog_columns names 0, but X has the columns \[1, 2\]"):
        make_forecaster(exog_columns=[0]).fit(table)
