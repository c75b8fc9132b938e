"""Properties that hold for every estimator."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from support.stored_models import (
    SEQUENCES,
    TEST_ROWS,
    TRAIN_ROWS,
    assert_outputs_equal,
    get_data,
    get_fit_args,
    iter_outputs,
    make_unfitted_models,
)

import sklearn_esn as esn

MODELS = make_unfitted_models(include_direct=True)
parametrize_model = pytest.mark.parametrize("name", MODELS)


def fit_model(name, **params):
    return clone(MODELS[name]).set_params(**params).fit(*get_fit_args(MODELS[name], TRAIN_ROWS))


def compute_output(model, X):
    if isinstance(model, esn.StreamForecaster):
        return model.forecast(4, history=X)
    names = ("transform", "decision_function", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


@parametrize_model
def test_output_is_independent_of_earlier_calls_and_batch_order(name):
    model = fit_model(name)
    X = get_data(MODELS[name], TEST_ROWS)[0]
    first = compute_output(model, X)
    compute_output(model, -X[::-1])
    assert_array_equal(compute_output(model, X), first)

    batch = list(X) if name.startswith("Reservoir") else [X[start:] for start in range(12)]
    order = np.random.default_rng(0).permutation(len(batch))
    in_order = compute_output(model, batch)
    shuffled = compute_output(model, [batch[i] for i in order])
    assert_outputs_equal(shuffled, [in_order[i] for i in order], 1e-12)


@parametrize_model
def test_concurrent_fits_are_identical(name):
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(fit_model, [name] * 4))
    expected = list(iter_outputs(fit_model(name)))
    # The direct model learns in float32, whose rounding can differ between threads.
    tolerance = 1e-5 if name == "direct" else 0.0
    for model in models:
        assert_outputs_equal(iter_outputs(model), expected, tolerance)


@parametrize_model
def test_unseeded_fit_does_not_use_global_generator(name):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    seeds = [key for key in MODELS[name].get_params() if key.endswith("random_state")]
    list(iter_outputs(fit_model(name, **dict.fromkeys(seeds))))
    esn.Reservoir(1, 5).feed(1.0).run()
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


COMMON_PARAMS = {"transformer": None, "alpha": 5.0, "random_state": 1}
RIDGE_PARAMS = COMMON_PARAMS | {"fit_intercept": False}
STREAM_PARAMS = RIDGE_PARAMS | {"washout": 20}
CHANGED_PARAMS = {
    "ReservoirClassifier": RIDGE_PARAMS | {"class_weight": "balanced"},
    "ReservoirRegressor": RIDGE_PARAMS,
    "StreamClassifier": STREAM_PARAMS
    | {"class_weight": "sqrt", "include_input": False, "readout": LogisticRegression()},
    "StreamRegressor": STREAM_PARAMS | {"include_input": True, "output_feedback": False},
    "StreamForecaster": COMMON_PARAMS
    | {"horizon": 3, "strategy": "recursive", "lags": 5, "washout": 20, "power": 0.4},
    "MultiscaleStreamTransformer": {"reservoir_size": 9, "time_scale": 5, "random_state": 1},
    "NVARTransformer": {"n_lags": 3, "spacing": 1, "degree": 3, "standardize_input": False},
}


@pytest.mark.parametrize("name", CHANGED_PARAMS)
def test_every_parameter_affects_output(name):
    X, y = get_data(MODELS[name], TRAIN_ROWS)

    def fit_and_predict(**params):
        if "transformer" in params:
            params = {"transformer__reservoir_size": 9}
        return compute_output(clone(MODELS[name]).set_params(**params).fit(X + 2, y), X + 2)

    baseline = fit_and_predict()
    for parameter, value in CHANGED_PARAMS[name].items():
        changed = fit_and_predict(**{parameter: value})
        assert changed.shape != baseline.shape or not np.allclose(changed, baseline), parameter


@parametrize_model
def test_fit_names_invalid_parameter(name):
    for parameter in MODELS[name].get_params():
        with pytest.raises((ValueError, TypeError), match=parameter.split("__")[-1]):
            fit_model(name, **{parameter: "nonsense"})


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("Reservoir")])
def test_swapped_axes_error_suggests_transpose(name):
    with pytest.raises(ValueError, match=r"transpose\(0, 2, 1\)"):
        compute_output(fit_model(name), SEQUENCES.transpose(0, 2, 1))


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("Reservoir")])
def test_live_steps_in_two_batches_equal_one_batch(name):
    model = fit_model(name)
    X = get_data(MODELS[name], TEST_ROWS)[0]
    online = model.live()
    batched = np.concatenate([online.steps(X[:7]), online.steps(X[7:])])
    assert_outputs_equal([batched], [model.live().steps(X)], 1e-12)


@parametrize_model
@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_output_is_scale_invariant_with_constant_channel(name, scale, offset):
    X, y = get_data(MODELS[name], TRAIN_ROWS)
    X = np.stack([X if X.ndim == 1 else X[..., 0], np.zeros(X.shape[: max(X.ndim - 1, 1)])], -1)
    model = clone(MODELS[name])
    if name == "StreamForecaster":
        model.set_params(power=1.0)
    if name == "direct" and offset:
        X = X + 1e6  # its features include the sign and the relative changes of the level
    expected = compute_output(model.fit(X, y), X)
    actual = compute_output(model.fit(X * scale + offset, y), X * scale + offset)
    if isinstance(model, esn.StreamForecaster):
        actual = (actual - offset) / scale
    assert_allclose(actual, expected, atol=1e-4, equal_nan=False)


def test_parallel_grid_search_equals_serial():
    for name, model in MODELS.items():
        if hasattr(model, "score"):
            grid = {"season": [1, 4]} if name == "direct" else {"alpha": [0.01, 1.0]}
            search = GridSearchCV(model, grid, cv=2, error_score="raise")
            serial, parallel = (
                search.set_params(n_jobs=n).fit(*get_fit_args(model, TRAIN_ROWS)).cv_results_
                for n in (1, 2)
            )
            assert_allclose(parallel["mean_test_score"], serial["mean_test_score"], equal_nan=False)
