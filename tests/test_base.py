"""Fits are atomic, and fitted properties are backed by the fields of a model."""

import copy
import inspect
import sys
from typing import NamedTuple

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from support.processes import PACKAGE_DIRECTORY
from support.stored_models import (
    TEST_ROWS,
    TRAIN_ROWS,
    get_data,
    get_fit_args,
    make_unfitted_models,
)

from sklearn_esn._base import fitted_property

MODELS = make_unfitted_models(include_direct=True)
FIT_METHODS = [
    (name, method)
    for name, model in MODELS.items()
    for method in ("fit", "partial_fit")
    if hasattr(model, method)
]


def interrupt_at_call(call_number, function):
    """Run `function`, raising KeyboardInterrupt at its `call_number`-th call into the package.

    Return the number of calls if there are fewer, or if `call_number` is 0.
    """
    n_calls = 0

    def trace_call(frame, event, argument):
        nonlocal n_calls
        is_in_package = frame.f_code.co_filename.startswith(str(PACKAGE_DIRECTORY))
        if is_in_package and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            n_calls += 1
            if n_calls == call_number:
                raise KeyboardInterrupt

    previous_trace = sys.gettrace()
    sys.settrace(trace_call)
    try:
        function()
    finally:
        sys.settrace(previous_trace)
    return n_calls


@pytest.mark.parametrize(("name", "method"), FIT_METHODS)
def test_interrupted_fit_preserves_previous_state(name, method):
    model = clone(MODELS[name]).fit(*get_fit_args(MODELS[name], TRAIN_ROWS))
    data = get_fit_args(model, TEST_ROWS)
    original_hash = joblib.hash(model)
    assert joblib.hash(getattr(copy.copy(model), method)(*data)) != original_hash
    n_calls = interrupt_at_call(0, lambda: getattr(copy.copy(model), method)(*data))
    for call_number in np.linspace(1, n_calls * 0.9, 12, dtype=int):
        with pytest.raises(KeyboardInterrupt):
            interrupt_at_call(call_number, lambda: getattr(model, method)(*data))
        assert joblib.hash(model) == original_hash


@pytest.mark.parametrize("name", MODELS)
def test_failed_first_fit_leaves_estimator_unfitted(name):
    model = clone(MODELS[name])
    X, y = get_data(model, TRAIN_ROWS)
    X = X.copy()
    X[-1] = np.inf
    with pytest.raises(ValueError, match="59 of X.*channel 0 is infinite"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


def test_fitted_property_reads_and_replaces_field():
    class Model(NamedTuple):
        value: float | None

    class Estimator:
        _model = Model(None)
        alpha_ = fitted_property("_model.value", hint="Set alpha.")

    estimator = Estimator()
    with pytest.raises(AttributeError, match=r"This Estimator has no alpha_\. Set alpha\."):
        _ = estimator.alpha_
    estimator.alpha_ = 2.0
    assert estimator._model.value == estimator.alpha_ == 2.0
