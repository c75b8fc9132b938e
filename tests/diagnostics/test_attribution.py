import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklearn_esn as esn
from sklearn_esn.diagnostics import attribution

RNG = np.random.default_rng(0)
LABELS = np.arange(80) % 2
PATTERN_STARTS = RNG.integers(5, 60, 80)
PATTERNS = {"bump": 4 * np.hanning(12), "burst": 3 * np.sin(1.3 * np.arange(12))}


def make_sequences(pattern="bump"):
    """Return noise in which channel 1 of each sequence of class 1 contains `pattern`."""
    X = np.random.default_rng(1).normal(size=(80, 80, 2)).astype(np.float32)
    for row in np.flatnonzero(LABELS):
        X[row, PATTERN_STARTS[row] : PATTERN_STARTS[row] + 12, 1] += PATTERNS[pattern]
    return X


def make_transformer():
    return esn.ReservoirTransformer(96, random_state=0)


MODELS = {
    "classifier": esn.ReservoirClassifier(make_transformer()),
    "regressor": GridSearchCV(esn.ReservoirRegressor(make_transformer()), {}, cv=2),
    "pipeline": make_pipeline(
        FunctionTransformer(np.negative), make_transformer(), LogisticRegression()
    ),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_attribution_locates_pattern(model, pattern):
    X = make_sequences(pattern)
    rows = np.arange(71, 80, 2)
    effects = attribution(model.fit(X[:70], LABELS[:70]), X[rows])
    steps, channels = np.divmod(effects.reshape(5, -1).argmax(axis=1), 2)
    assert (channels == 1).all()
    assert ((PATTERN_STARTS[rows] <= steps) & (steps < PATTERN_STARTS[rows] + 12)).all()


def test_attribution_preserves_input_format():
    X = make_sequences()[:, :, 1]
    model = MODELS["classifier"].fit(X, LABELS)
    wide = attribution(model, X[:2], target=1)
    assert_allclose(attribution(model, X[:2], target=0), -wide)
    ragged = attribution(model, [X[0], X[1, :50]], target=1)
    padded = attribution(model, np.where(np.arange(80) < 50, X[1:2], np.nan), target=1)
    assert_allclose(ragged[0], wide[0], atol=1e-6)
    assert_allclose(padded[0], np.pad(ragged[1], (0, 30)), atol=1e-6)
    with pytest.raises(ValueError, match=r"target must be one of \[0, 1\]"):
        attribution(model, X[:1], target=2)


@pytest.mark.parametrize("library", [pd, pl])
def test_attribution_static_covariate_effect(library):
    ages = RNG.normal(size=80)
    sequences = list(make_sequences()[:, :20, 0])
    table = library.DataFrame({"age": ages, "x": sequences, "k": list("ab" * 40)})
    model = esn.ReservoirRegressor(make_transformer()).fit(table, 3 * ages)
    effects = attribution(model, table[:4])
    assert type(effects) is type(table)
    assert_allclose(effects["age"], 3 * (ages[:4] - ages.mean()), atol=0.3)
    assert np.abs(np.array(effects["x"].to_list())).sum(axis=1).max() < 0.3


def test_attribution_requires_sequence_predictor():
    X = make_sequences()[:, :, 0]
    with pytest.raises(TypeError, match="a ReservoirTransformer does not make"):
        attribution(make_transformer().fit(X), X)
    with pytest.raises(TypeError, match="not a StreamTransformer"):
        attribution(esn.StreamTransformer(5).fit(X), X)
