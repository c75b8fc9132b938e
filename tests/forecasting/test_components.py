import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support.forecasts import PAIR, make_closed_loop_forecaster, make_forecaster


def test_forecast_components_recover_additive_terms():
    rng = np.random.default_rng(0)
    steps = np.arange(214)
    seasonality = np.resize([-7.0, -2, 3, -2, 13, 32, -37], len(steps))
    offer = 1.0 * (rng.random(len(steps)) < 0.2)
    event = rng.choice(["none", "fair"], len(steps), p=[0.8, 0.2])
    terms = np.column_stack([500 + 0.2 * steps, seasonality, 50 * offer, -30 * (event == "fair")])
    sales = terms.sum(axis=1) + rng.normal(0, 0.5, len(steps))
    table = pd.DataFrame({"sales": sales, "offer": offer, "event": event})
    model = make_forecaster(14, exog_columns=["offer", "event"]).fit(table[:200])
    components = model.forecast_components(14, future=table[200:])
    names = ["level", "seasonality", "offer", "event"]
    assert components.columns.tolist() == [f"sales_{name}" for name in names]
    assert_allclose(components, terms[200:], atol=5)
    assert_allclose(components.sum(axis=1), model.forecast(14, future=table[200:])["sales"])


@pytest.mark.parametrize("make_model", [make_forecaster, make_closed_loop_forecaster])
@pytest.mark.parametrize("params", [{}, {"past_columns": [1]}, {"exog_columns": [1]}], ids=str)
def test_forecast_components_sum_to_forecast(make_model, params):
    model = make_model(**params).fit(PAIR[:100])
    future = np.array([1, np.nan, -1]) if "exog_columns" in params else None
    components = model.forecast_components(3, future=future)
    assert components.shape[-1] == 2 + (future is not None)
    assert_allclose(components.sum(axis=-1), model.forecast(3, future=future))
