import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support.networks import (
    SERIES,
    TOPOLOGIES,
    compute_dense_radius,
    fit_stream_transformer,
    get_dense_weights,
    make_recurrent_weights,
)


@pytest.mark.parametrize("topology", sorted(set(TOPOLOGIES) - {"delay_line"}))
@pytest.mark.parametrize("size", [1, 2, 3, 5, 17, 101])
def test_topology_scaled_to_spectral_radius(topology, size):
    W = make_recurrent_weights(size, topology=topology, spectral_radius=0.7)
    assert compute_dense_radius(W) == pytest.approx(0.7, 1e-4)
    assert not make_recurrent_weights(size, topology=topology, spectral_radius=0).any()


def test_scale_to_radius_leaves_nilpotent_matrix_unscaled():
    nilpotent = np.array([[5, -3, 2], [15, -9, 6], [10, -6, 4]])
    assert_array_equal(make_recurrent_weights(3, topology=lambda n, rng: nilpotent), nilpotent)


def test_deterministic_topologies_match_definition():
    cycle = np.roll(np.eye(16), 1, axis=0)
    assert_array_equal(make_recurrent_weights(16, topology="ring"), 0.9 * cycle)
    assert_array_equal(make_recurrent_weights(16, topology="delay_line"), 0.9 * np.eye(16, k=-1))
    for a, b in [(0, 4), (4, 8), (8, 12), (12, 0)]:
        cycle[a, b] = cycle[b, a] = 0.5
    assert_array_equal(
        make_recurrent_weights(16, topology="cycle_jumps", spectral_radius=None), cycle
    )


@pytest.mark.parametrize(("density", "n_connections"), [("auto", 10), (0.03, 3), (1.0, 103)])
def test_orthogonal_topology_is_orthogonal_with_requested_density(density, n_connections):
    W = make_recurrent_weights(103, topology="orthogonal", density=density)
    assert_allclose(W @ W.T, 0.81 * np.eye(103), atol=1e-12)
    assert np.count_nonzero(W) / 103 == pytest.approx(n_connections, rel=0.05)


def test_small_world_rewires_tenth_of_lattice():
    targets, sources = make_recurrent_weights(500, topology="small_world").nonzero()
    distances = np.minimum((targets - sources) % 500, (sources - targets) % 500)
    assert len(distances) == pytest.approx(5000, rel=0.01)
    assert distances.min() == 1
    assert np.mean(distances > 5) == pytest.approx(0.1, abs=0.02)


def test_callable_topology_is_seeded_scaled_and_unused_after_fit():
    model = fit_stream_transformer(topology=lambda n, rng: rng.normal(size=(n, n)))
    assert compute_dense_radius(get_dense_weights(model)[0]) == pytest.approx(0.9)
    states = model.transform(SERIES)
    assert_array_equal(clone(model).fit_transform(SERIES), states)
    stored = pickle.dumps(model.set_params(topology="random"))
    assert_array_equal(pickle.loads(stored).transform(SERIES), states)
