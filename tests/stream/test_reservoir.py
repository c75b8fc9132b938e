import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import compute_states

from sklearn_esn import Reservoir


@pytest.mark.parametrize("batch_size", [1, 2, 11])
def test_run_matches_reference_with_and_without_input(batch_size):
    inputs = np.random.default_rng(0).normal(size=(6, batch_size, 3))
    states = []
    reservoir = Reservoir(3, 40, batch_size=batch_size, observers=[states.append], leak_rate=0.6)
    for u in inputs:
        reservoir.feed(u).run()
    last_state = reservoir.run(4)

    padded_inputs = np.pad(inputs, [(0, 4), (0, 0), (0, 0)]).swapaxes(0, 1)
    expected = [compute_states(reservoir.transformer_, series) for series in padded_inputs]
    assert_allclose(np.reshape(states, (10, batch_size, 40)).swapaxes(0, 1), expected, atol=1e-12)
    assert_array_equal(last_state, states[-1])
    assert last_state.shape == ((40,) if batch_size == 1 else (batch_size, 40))


def test_reset_clears_state_and_pending_input():
    reservoir = Reservoir(1, 20)
    assert reservoir.feed(1.0).run().any()
    reservoir.feed(1.0).reset()
    assert not reservoir.run().any()


def test_state_returns_copy_and_is_assignable():
    reservoir = Reservoir(1, 20, activation="identity")
    reservoir.state[:] = 5
    assert not reservoir.state.any()
    reservoir.state = np.arange(20)
    assert_allclose(reservoir.run(), reservoir.recurrent_weights_ @ np.arange(20), atol=1e-12)


@pytest.mark.parametrize(
    ("u", "message"),
    [
        ([1.0], r"has shape \(1,\)"),
        ([1.0, np.nan], "must contain only finite numbers"),
        ([[1, 2]] * 3, r"has shape \(3, 2\)"),
        (["a", "b"], "contains text"),
    ],
)
def test_feed_invalid_input_leaves_reservoir_unchanged(u, message):
    reservoir, control = (Reservoir(2, 20, random_state=0).feed([1, 2]) for _ in range(2))
    with pytest.raises(ValueError, match=f"The input u {message}"):
        reservoir.feed(u)
    assert_array_equal(reservoir.run(), control.run())


def test_run_raises_on_divergence_and_leaves_finite_state():
    reservoir = Reservoir(1, 20, activation="identity", spectral_radius=1.5, random_state=0)
    with pytest.raises(ValueError, match="diverged.*spectral_radius"):
        reservoir.feed(1).run(500)
    assert np.abs(reservoir.state).max() < 1e9


def test_pickle_preserves_state_and_pending_input():
    reservoir = Reservoir(2, 20, batch_size=3)
    reservoir.feed([1, 2]).run()
    restored = pickle.loads(pickle.dumps(reservoir.feed([3, 4])))
    assert_array_equal(restored.run(2), reservoir.run(2))


@pytest.mark.parametrize(
    "params",
    [{"input_size": 0}, {"batch_size": 1.5}, {"spectral_radius": (0.9,)}, {"noise": 0.1}],
    ids=str,
)
def test_init_error_names_invalid_parameter(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        Reservoir(**{"input_size": 1} | params)
