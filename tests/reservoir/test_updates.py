"""Each update rule against a NumPy implementation of its published equation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.networks import (
    SERIES,
    TOPOLOGIES,
    compute_dense_radius,
    get_dense_weights,
    iterate_states,
    make_recurrent_weights,
)

from sklearn_esn import ES2N, EuSN


@pytest.mark.parametrize("a", [1.0, 0.4])
def test_es2n_matches_equation(fit_and_run, a):
    model, states = fit_and_run(update=ES2N(0.1), leak_rate=a)
    W, W_in, b = get_dense_weights(model)

    def update_state(h, u):
        return (1 - a) * h + a * (0.9 * np.roll(h, 1) + 0.1 * np.tanh(W @ h + W_in @ u + b))

    assert_allclose(states, iterate_states(update_state, 30, SERIES), atol=1e-12)


def test_eusn_matches_equation(fit_and_run):
    model, states = fit_and_run(update=EuSN(step_size=0.1, diffusion=0.05))
    _, W_in, b = get_dense_weights(model)
    M = make_recurrent_weights(30)
    W = (M - M.T) * 0.9 / compute_dense_radius(M - M.T) - 0.05 * np.eye(30)
    expected = iterate_states(lambda h, u: h + 0.1 * np.tanh(W @ h + W_in @ u + b), 30, SERIES)
    assert_allclose(states, expected, atol=1e-7)


@pytest.mark.parametrize("topology", sorted(set(TOPOLOGIES) - {"cycle_jumps"}))
def test_eusn_weights_antisymmetric_for_any_topology(topology):
    W = make_recurrent_weights(101, topology=topology, update=EuSN(diffusion=0))
    assert_allclose(W, -W.T, atol=1e-15)
    assert compute_dense_radius(W) == pytest.approx(0.9, abs=1e-3)
