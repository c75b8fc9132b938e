"""Control of a plant: measured outputs, assignable states and rollouts."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import SGDRegressor
from support.streams import LABELS, U, Y, make_transformer

from sklearn_esn import StreamClassifier, StreamRegressor

Y2 = np.c_[Y, np.roll(U[:, 0], 1)]
PARAMS = [
    {},
    {"output_feedback": True, "include_input": True},
    {"output_feedback": "changes"},
    {"readout": SGDRegressor(random_state=0)},
]


def fit_regressor(y=Y, **params):
    transformer = make_transformer(20, missing="carry")
    return StreamRegressor(transformer, 0.01, **params).fit(U[:400], y[:400])


@pytest.mark.parametrize("params", PARAMS)
@pytest.mark.parametrize("has_learned", [False, True])
@pytest.mark.parametrize("convert", [np.ndarray.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_state_assignment_restores_later_steps(params, has_learned, convert):
    model = fit_regressor(**params)
    live = model.live()
    live.steps(U[400:420], Y[400:420], learn=has_learned)
    state = convert(live.state)
    X = np.vstack([[np.nan], U[421:450]])
    expected = live.steps(X, Y[420:450])
    for other in (live, live, model.live()):
        other.state = state
        assert_array_equal(other.steps(X, Y[420:450]), expected)


def test_state_assignment_from_other_source():
    transformer = make_transformer(20).fit(U)
    live = transformer.live()
    live.state = transformer.transform(U)[99]
    assert_allclose(live.steps(U[100:]), transformer.transform(U)[100:], atol=1e-10)
    with pytest.raises(ValueError, match=r"shape \(3,\), expected \(20,\)"):
        live.state = np.zeros(3)
    with pytest.raises(ValueError, match="lacks the previous outputs"):
        fit_regressor(output_feedback=True).live().state = np.zeros(20)

    refitted = fit_regressor(Y + 1)
    live = refitted.live()
    live.state = fit_regressor().live(history=U[:50]).state  # the readout is not transferred
    assert_allclose(live.steps(U[50:]), refitted.predict(U[50:], U[:50]))


@pytest.mark.parametrize("params", PARAMS)
def test_simulate_matches_steps_and_preserves_state(params):
    live = fit_regressor(Y if "readout" in params else Y2, **params).live()
    live.steps(U[400:420])
    control = copy.deepcopy(live)
    inputs = U[:210].reshape(21, 10, 1)
    expected = [copy.deepcopy(live).steps(rollout) for rollout in inputs]
    assert_allclose(live.simulate(inputs), expected, atol=1e-10)
    assert_array_equal(live.steps(U[:5]), control.steps(U[:5]))
    with pytest.raises(ValueError, match=r"expected \(n_rollouts, n_steps, 1\)"):
        live.simulate(U)


@pytest.mark.parametrize("probabilities", [False, True])
def test_simulate_for_classifier(probabilities):
    model = StreamClassifier(make_transformer(20), 0.01, smoothing=2).fit(U, LABELS)
    live = model.live(probabilities=probabilities)
    outputs = live.simulate(U[:30].reshape(3, 10, 1))
    (assert_allclose if probabilities else assert_array_equal)(outputs[2], live.steps(U[20:30]))


@pytest.mark.parametrize("feedback", [False, True, "changes"])
def test_history_y_continues_as_training_does(feedback):
    model = fit_regressor(output_feedback=feedback)
    expected = model.predict(U[400:])
    assert_allclose(model.predict(U[400:], history=U[:400], history_y=Y[:400]), expected, atol=1e-9)
    assert_allclose(model.live(U[:400], history_y=Y[:400]).steps(U[400:]), expected, atol=1e-9)
    live = model.live().reset()
    live.steps(U[:400], Y[:400], learn=False)
    assert_allclose(live.steps(U[400:]), expected, atol=1e-9)
    with pytest.raises(ValueError, match="history_y requires history"):
        model.predict(U, history_y=Y)
    with pytest.raises(ValueError, match="history_y is not a valid y"):
        model.predict(U, history=U[:9], history_y=Y[:8])


@pytest.mark.parametrize("feedback", [True, "changes"])
def test_history_y_with_missing_values_matches_steps(feedback):
    model = fit_regressor(Y2, output_feedback=feedback)
    y = np.where(np.random.default_rng(0).random((60, 2)) < 0.4, np.nan, Y2[:60])
    lengths = range(50, 60)
    y_pred = model.predict([U[:5]] * 10, [U[:n] for n in lengths], [y[:n] for n in lengths])
    for n_steps, actual in zip(lengths, y_pred, strict=True):
        live = model.live().reset()
        live.steps(U[:n_steps], y[:n_steps], learn=False)
        assert_allclose(actual, live.steps(U[:5]), atol=1e-9)
