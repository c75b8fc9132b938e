"""Single steps of a network, and recursive least squares on its readout."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import SERIES, compute_tanh_states, fit_stream_transformer
from support.readouts import make_regression_problem

from sklearn_esn._engine import (
    OnlineLearner,
    Readout,
    RLSState,
    Stepper,
    make_delay_line,
)
from sklearn_esn._engine.cpu import stepping


def make_state(X):
    """Return the RLS state after a ridge regression on `X` with alpha=0.5."""
    design = np.column_stack([X, np.ones(len(X))])
    gram = design.T @ design + np.diag(np.append(np.full(X.shape[1], 0.5), 0))
    return RLSState.from_root(np.linalg.inv(np.linalg.cholesky(gram).T), 1.0, 2.0)


def test_stepper_features_match_reference():
    model = fit_stream_transformer()
    stepper = Stepper(model.network_, np.float64)
    for row, expected in zip(SERIES, compute_tanh_states(model, SERIES), strict=True):
        stepper.inputs[0] = row
        stepper.step()
        assert_allclose(stepper.get_features(), expected, atol=1e-12)
        assert_array_equal(stepper.get_features(), stepper.outputs[0])


def test_restore_snapshot_undoes_steps():
    stepper = Stepper(fit_stream_transformer().network_, np.float64)
    stepper.inputs[0] = SERIES[0]
    stepper.step()
    expected = stepper.states
    snapshot = stepper.take_snapshot()
    stepper.step()
    assert (stepper.states != expected).any()
    stepper.restore_snapshot(snapshot)
    assert_array_equal(stepper.states, expected)


@pytest.mark.parametrize("n_features", [1, 15, 16, 40])
def test_bind_stepper_matches_add_sample(n_features):
    X, Y, sample_weight = make_regression_problem(80, n_features)
    state = make_state(X[:50])
    expected = np.random.default_rng(0).normal(size=(3, n_features + 1))  # [coef, intercept]
    # The features of this network are its inputs, in shuffled slots.
    order = np.random.default_rng(0).permutation(n_features)
    identity = make_delay_line(1, np.zeros(n_features), np.ones(n_features))
    network = dataclasses.replace(identity, output_units=order)
    stepper = Stepper(network, np.float64, 1, Readout(expected[:, :-1], expected[:, -1]))
    targets = np.zeros(3)
    weight = np.ones(1)
    update_readout = OnlineLearner(state).bind_stepper(stepper, targets, weight, 0.9)
    learner = OnlineLearner(state)
    for x, y, row_weight in zip(X[50:], Y[50:], sample_weight[50:], strict=True):
        stepper.inputs[0, order] = x
        targets[:] = y
        weight[0] = row_weight
        stepper.step()
        update_readout()
        expected += np.outer(y - expected @ np.append(x, 1), learner.add_sample(x, row_weight, 0.9))
    coef, intercept, _ = stepper.get_readout()
    assert_allclose(np.column_stack([coef, intercept]), expected, atol=1e-10)


def test_online_learner_copies_state():
    X, _, _ = make_regression_problem(60, 20)
    state = make_state(X)
    learner = OnlineLearner(state)
    learner.add_sample(X[0], 1.0, 0.99)
    assert (learner.state.root != state.root).any()
    assert_array_equal(state.root, make_state(X).root)
    assert state.inflation == 1


def test_add_sample_ignores_uninitialized_memory(monkeypatch):
    monkeypatch.setattr(stepping, "allocate_aligned", lambda n, dtype: np.full(n, np.nan, dtype))
    X, _, _ = make_regression_problem(60, 20)
    learner = OnlineLearner(make_state(X))
    assert all(np.isfinite(learner.add_sample(x, 1.0, 0.5)).all() for x in X)
