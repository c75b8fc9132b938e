"""Estimators with any option load through skops with only the types that the manual lists."""

import datetime
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import clone
from support.forecasts import make_sales_forecaster, make_sales_table
from support.stored_models import (
    TRAIN_ROWS,
    assert_outputs_equal,
    get_fit_args,
    iter_outputs,
    make_unfitted_models,
)

import sklearn_esn as esn
from sklearn_esn._utils.sklearn_compat import StrOptions

TRUSTED = [*(f"sklearn_esn.{name}" for name in esn.__all__), "scipy.sparse._csr.csr_array"]
MODELS = make_unfitted_models(include_direct=True)
for transformer in MODELS["ReservoirTransformer"], MODELS["StreamTransformer"]:
    transformer.set_params(update=None, plasticity=None)  # they exclude other options
# Values for the parameters whose constraints do not enumerate them.
OTHER_VALUES = {
    "update": [esn.ES2N(), esn.EuSN()],
    "plasticity": [esn.IntrinsicPlasticity()],
    "leak_rate": [(0.2, 0.9)],
    "n_layers": [2],
    "class_weight": [{"high": 2.0}],
    "season": [(3, 6), np.array([4])],
    "random_state": [np.int64(1), np.random.RandomState(0)],
}


def iter_options():
    """Yield the name of each model with each string, boolean or listed value of each parameter."""
    for name, model in MODELS.items():
        for parameter, default in model.get_params(deep=False).items():
            values = list(OTHER_VALUES.get(parameter, ()))
            for constraint in model._parameter_constraints.get(parameter, ()):
                if isinstance(constraint, StrOptions):
                    values += sorted(constraint.options - {"auto", "static"})
                elif constraint == "boolean":
                    values += [False, True]
            for index, value in enumerate(values):
                if repr(value) != repr(default):
                    yield pytest.param(name, parameter, value, id=f"{name}-{parameter}-{index}")


def copy_with_skops(model):
    return skops.io.loads(skops.io.dumps(model), trusted=TRUSTED)


@pytest.mark.parametrize(("name", "parameter", "value"), list(iter_options()))
def test_skops_preserves_outputs_with_option(name, parameter, value):
    model = clone(MODELS[name]).set_params(**{parameter: value})
    model.fit(*get_fit_args(model, TRAIN_ROWS))
    loaded = copy_with_skops(model)
    n_outputs = 3 if parameter == "class_weight" else None  # further learning cannot be balanced
    actual, expected = (list(islice(iter_outputs(item), n_outputs)) for item in (loaded, model))
    assert_outputs_equal(actual, expected, 1e-7)


@pytest.mark.parametrize(
    "ids",
    [
        pd.to_datetime(["2020", "2021", "2022"]).as_unit("ms").tz_localize("Europe/Paris"),
        pd.Index([datetime.date(year, 1, 1) for year in (2020, 2021, 2022)]),
        pd.CategoricalIndex([3, 1, 2], ordered=True),
        pd.Index(["a", "b", "c"], "large_string[pyarrow]"),
    ],
    ids=["timestamps", "dates", "categories", "arrow"],
)
def test_skops_preserves_forecast_with_id_type(ids):
    table = make_sales_table(20).assign(store=ids.repeat(20))
    model = make_sales_forecaster(exog_columns=None, target_columns=np.array(["sales"])).fit(table)
    pd.testing.assert_frame_equal(copy_with_skops(model).forecast(2), model.forecast(2))
