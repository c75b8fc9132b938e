"""Tuned format 1 stream predictors and their online predictors.

Release 0.1.0 wrote ``streams_format1.pickle``, which must never be regenerated.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

from sklearn_esn import StreamClassifier

FIXTURE_PATH = Path(__file__).with_name("streams_format1.pickle")
MODEL_NAMES = ["tuned", "tuned on a list", "tuned loop", "tuned classifier", "products"]
X = np.sin(np.arange(120.0)[:, None] ** 1.3 * [0.3, 0.7])
X[110:] *= 20  # format 1 clips nothing
Y = X[:, 0] * np.roll(X[:, 1], 1)


def get_targets(model):
    return np.digitize(Y, [-0.2, 0.2]) if is_classifier(model) else Y


def iter_outputs(model, online_predictors):
    y = get_targets(model)
    yield model.predict(X[100:])
    yield model.predict([X[100:]])[0]
    yield model.predict(X[100:], history=X[:9])
    if is_classifier(model):
        yield model.predict_proba(X[100:])
    for online in online_predictors:
        yield online.steps(X[100:105], y[100:105])
        yield online.reset().steps(X[105:])
    yield model.partial_fit(X[100:110], y[100:110]).predict(X[110:])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_migrated_predictor_preserves_outputs_and_supports_learning(name):
    model, online_predictors, expected = pickle.loads(FIXTURE_PATH.read_bytes())[name]
    model, online_predictors = pickle.loads(pickle.dumps((model, online_predictors)))
    for actual, expected_output in zip(
        iter_outputs(model, online_predictors), expected, strict=True
    ):
        assert_allclose(actual, expected_output, rtol=1e-6, atol=1e-8)
    assert clone(model).fit(X[:30], get_targets(model)[:30]).n_steps_seen_ == 30


def test_migrated_unfitted_estimator_has_default_parameters():
    actual = pickle.loads(FIXTURE_PATH.read_bytes())["unfitted"]
    assert actual.get_params() == StreamClassifier().get_params()
