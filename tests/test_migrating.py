"""The code blocks of doc/migrating.rst reproduce the results of the libraries that they convert."""

import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from sklearn_esn import (
    ReservoirClassifier,
    ReservoirTransformer,
    StreamRegressor,
    StreamTransformer,
)

X = np.random.default_rng(0).normal(size=(6000, 3))
Y = X[:, :2] * np.roll(X[:, 1:], 2, axis=0)
READOUT_PARAMS = {"alpha": 1e-2, "fit_intercept": False, "washout": 10}


@pytest.fixture(scope="module")
def guide():
    """The functions that the code blocks of the migration guide define."""
    page = (Path(__file__).parents[1] / "doc" / "migrating.rst").read_text()
    imports = (Ridge, make_pipeline, ReservoirTransformer, StreamTransformer, scipy)
    namespace = {imported.__name__: imported for imported in imports}
    for code_block in re.findall(r"code-block:: python\n\n((?:   .*\n)+)", page):
        exec(textwrap.dedent(code_block), namespace)
    return SimpleNamespace(**namespace)


def assert_close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def make_pyrcn_regressor(**params):
    pyrcn = pytest.importorskip("pyrcn.echo_state_network")
    return pyrcn.ESNRegressor(
        hidden_layer_size=40,
        spectral_radius=0.8,
        input_scaling=0.5,
        bias_scaling=0.3,
        leakage=0.4,
        input_shift=0.1,
        bias_shift=-0.2,
        **READOUT_PARAMS,
        **params,
    )


def make_object_array(arrays):
    object_array = np.empty(len(arrays), object)
    object_array[:] = arrays
    return object_array


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "identity"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_from_reservoirpy_matches_states_and_predictions(guide, activation, has_bias):
    nodes = pytest.importorskip("reservoirpy.nodes")
    bias = pytest.importorskip("reservoirpy.mat_gen").uniform if has_bias else 0.0
    node = nodes.Reservoir(100, lr=0.4, sr=0.8, bias=bias, activation=activation, seed=0)
    states = node.run(X)
    transformer = guide.from_reservoirpy(node)
    assert_close(guide.from_reservoirpy(node).fit_transform(X), states, 1e-12)

    param_names = ["recurrent_weights", "input_weights", "bias", "leak_rate", "activation"]
    params = {name: getattr(transformer, name) for name in param_names}
    sequence_transformer = ReservoirTransformer(**params, standardize_input=False, pooling="last")
    assert_close(sequence_transformer.fit_transform([X[:50], X[:7]]), states[[49, 6]], 1e-12)

    node.reset()
    reference = (node >> nodes.Ridge(1e-2)).fit(X[:5000], Y[:5000], warmup=100)
    model = StreamRegressor(transformer, alpha=1e-2, washout=100).fit(X[:5000], Y[:5000])
    assert_close(model.predict(X[5000:]), reference.run(X[5000:]), 1e-8)


@pytest.mark.parametrize("input_activation", ["identity", "tanh"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"k_in": 2, "k_rec": 5, "reservoir_activation": "relu"},
        {"predefined_recurrent_weights": np.eye(40, k=1), "reservoir_activation": "logistic"},
    ],
    ids=["dense", "sparse", "predefined"],
)
def test_from_pyrcn_matches_states_and_predictions(guide, input_activation, params):
    reference = make_pyrcn_regressor(input_activation=input_activation, **params)
    reference.fit(X[:500], Y[:500])
    input_layer_output = reference.input_to_node.transform(X[:600])
    if input_activation == "tanh":
        convert_model = guide.after_pyrcn_input
        inputs = input_layer_output
    else:
        convert_model = guide.from_pyrcn
        inputs = X[:600]
    states = reference.node_to_node.transform(input_layer_output)
    assert_close(convert_model(reference).fit_transform(inputs), states, 1e-12)

    model = StreamRegressor(convert_model(reference), **READOUT_PARAMS).fit(inputs[:500], Y[:500])
    assert_close(model.predict([inputs[500:]])[0], reference.predict(X[500:600]), 1e-8)


def test_pyrcn_object_arrays_with_per_step_targets(guide):
    series = make_object_array(np.split(X[:500], [100, 350]))
    targets = make_object_array(np.split(Y[:500], [100, 350]))
    reference = make_pyrcn_regressor(input_activation="identity").fit(series, targets)
    model = StreamRegressor(guide.from_pyrcn(reference), **READOUT_PARAMS)
    predictions = model.fit(list(series), list(targets)).predict(list(series))
    assert_close(np.vstack(predictions), np.vstack(reference.predict(series)), 1e-8)


def test_pyrcn_object_arrays_with_per_sequence_targets():
    labels = np.arange(12) % 2
    sequences = make_object_array([X[: 20 + row] + 9 * label for row, label in enumerate(labels)])
    y = make_object_array(list(labels[:, None]))
    model = ReservoirClassifier(ReservoirTransformer(20), random_state=0)
    assert_array_equal(model.fit(sequences, np.concatenate(y)).predict(sequences), labels)


def test_like_edifice_matches_reference_equations(guide):
    sequences = X.reshape(600, 10, 3)
    model = guide.like_edifice().set_params(reservoirtransformer__random_state=0)
    reservoir, readout = model.fit(sequences, Y[9::10])
    W = reservoir.recurrent_weights_.toarray()
    W_in = reservoir.input_weights_
    states = np.zeros((len(sequences), 500))
    for inputs in sequences.transpose(1, 0, 2):
        states = np.tanh(inputs @ W_in.T + states @ W.T)
    assert_close(model.predict(sequences), states @ readout.coef_.T + readout.intercept_, 1e-8)
    assert np.abs(np.linalg.eigvals(W)).max() == pytest.approx(0.9, abs=1e-4)
    assert np.mean(W != 0) == pytest.approx(0.1, abs=0.005)
    assert scipy.stats.kstest(W_in.ravel(), "norm").pvalue > 0.01
