import lzma
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from support.format1_forecasters import (
    FIXTURE_PATH,
    get_case_data,
    iter_live_outputs,
    iter_outputs,
    make_future,
)
from support.storage import make_round_trip_copies

CASES = pickle.loads(lzma.decompress(FIXTURE_PATH.read_bytes()))

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("ignore:X does not have valid feature names"),
]


def assert_outputs_close(actual_outputs, expected_outputs):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_migrated_forecaster_preserves_outputs_and_attributes(name):
    case = CASES[name]
    model = pickle.loads(case["model"])
    assert_outputs_close(iter_outputs(model, *get_case_data(name)), case["answers"])
    for attribute, value in case["attributes"].items():
        if attribute != "members_":  # the forecaster has no such attribute
            np.testing.assert_equal(getattr(model, attribute), value)


@pytest.mark.parametrize("name", CASES)
def test_migrated_live_forecaster_preserves_outputs(name):
    model, online = (pickle.loads(CASES[name][key]) for key in ("model", "handle"))
    assert_outputs_close(
        iter_live_outputs(online, model, get_case_data(name)[1]), CASES[name]["handle answers"]
    )


@pytest.mark.parametrize("name", ["seasonal", "list", "direct exog"])
def test_migrated_models_survive_round_trip(name, tmp_path):
    model, online = (pickle.loads(CASES[name][key]) for key in ("model", "handle"))
    for copied in make_round_trip_copies(model, tmp_path):
        assert_outputs_close(iter_outputs(copied, *get_case_data(name)), CASES[name]["answers"])
    (tmp_path / "model.joblib").unlink()
    for copied in make_round_trip_copies(online, tmp_path):
        assert_outputs_close(
            iter_live_outputs(copied, model, get_case_data(name)[1]), CASES[name]["handle answers"]
        )


@pytest.mark.parametrize("name", CASES)
def test_migrated_forecaster_supports_partial_fit(name):
    model = pickle.loads(CASES[name]["model"])
    X_train, X_new = get_case_data(name)
    old_coef = model.coef_
    future = make_future(model, 6)
    if isinstance(X_train, list):
        X_all = [np.concatenate(pair) for pair in zip(X_train, X_new, strict=True)]
    else:
        X_all = (pd.concat if hasattr(X_train, "iloc") else np.concatenate)([X_train, X_new])
    before_update = np.array(model.forecast(6, history=X_all, future=future))
    after_update = model.partial_fit(X_new).forecast(6, future=future)
    assert np.any(model.coef_ != old_coef)
    magnitudes = np.abs(before_update).max(
        axis=-1 if isinstance(X_train, list) else 0, keepdims=True
    )
    assert (np.abs(np.array(after_update) - before_update) < 0.2 * magnitudes).all()
    if hasattr(X_new, "iloc"):
        assert after_update.index[0] == X_new.index[-1] + X_new.index.freq


def test_migrated_forecaster_supports_clone_and_fit():
    model = pickle.loads(CASES["seasonal"]["model"])
    X_train, X_new = get_case_data("seasonal")
    assert_allclose(clone(model).fit(X_train).forecast(6), X_new[:6], rtol=0.1)
