import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse, stats
from sklearn.exceptions import ConvergenceWarning
from support.networks import compute_dense_radius

from sklearn_esn._engine.cpu import radius
from sklearn_esn.spectral import spectral_radius


def make_random_matrix(n, density, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, n)) * (rng.random((n, n)) < density)


def make_ring_matrix(weights):
    return np.roll(np.diag(weights), 1, axis=0)


@settings(max_examples=60)
@given(
    n=st.integers(1, 250), degree=st.sampled_from([0.5, 1.2, 2, 10, 250]), seed=st.integers(0, 999)
)
def test_spectral_radius_random_matrices(n, degree, seed):
    matrix = make_random_matrix(n, degree / n, seed)
    assert spectral_radius(sparse.csr_array(matrix)) == pytest.approx(
        compute_dense_radius(matrix), 1e-4
    )


@pytest.mark.parametrize("n", [400, 1000])
def test_spectral_radius_large_random_matrices(n):
    matrix = make_random_matrix(n, 10 / n)
    assert spectral_radius(matrix) == pytest.approx(compute_dense_radius(matrix), 1e-4)


def make_structured_matrices():
    rng = np.random.default_rng(0)
    orthogonal = stats.ortho_group.rvs(120, random_state=0)
    scales = rng.uniform(1, 3, 120)
    small = make_random_matrix(70, 0.2, 1)
    large = 3 * make_random_matrix(60, 0.2, 2)
    return {
        "ring": make_ring_matrix(rng.normal(size=300)),
        "bidirectional ring": make_ring_matrix(np.ones(101)) + make_ring_matrix(np.ones(101)).T,
        "ring with self-loops": make_ring_matrix(np.ones(150)) + 0.3 * np.eye(150),
        "orthogonal": 0.7 * orthogonal,
        "similar to orthogonal": scales[:, None] * orthogonal / scales,
        "reducible": np.block([[small, np.ones((70, 60))], [np.zeros((60, 70)), large]]),
        "triangular": np.triu(make_random_matrix(80, 1)),
        "bipartite": np.block([[np.zeros((70, 70)), small], [small.T @ small, np.zeros((70, 70))]]),
        "period 20": np.kron(make_ring_matrix(np.ones(20)), make_random_matrix(6, 1)),
        "positive": rng.random((200, 200)),
        "rank one": np.outer(scales, scales[::-1]),
        "skew-symmetric": small - small.T,
        "one huge weight": small + 1e9 * np.eye(70, k=69),
        "many small blocks": linalg.block_diag(*rng.normal(size=(40, 3, 3))),
    }


STRUCTURED_MATRICES = make_structured_matrices()


@pytest.mark.parametrize("name", STRUCTURED_MATRICES)
def test_spectral_radius_structured_matrices(name):
    matrix = STRUCTURED_MATRICES[name]
    assert spectral_radius(matrix) == pytest.approx(compute_dense_radius(matrix), 1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_spectral_radius_extreme_scales(scale):
    matrix = make_random_matrix(100, 0.1)
    assert spectral_radius(matrix * scale) / scale == pytest.approx(
        compute_dense_radius(matrix), 1e-4
    )


def test_spectral_radius_exactly_zero_for_acyclic_matrices():
    order = np.random.default_rng(0).permutation(200)
    assert spectral_radius(np.triu(make_random_matrix(200, 0.3), 1)[order][:, order]) == 0
    assert spectral_radius(sparse.eye_array(50_000, k=-1)) == 0
    assert spectral_radius(np.zeros((3, 3))) == 0
    assert spectral_radius(sparse.csr_array(([0.0, 1.0], [1, 0], [0, 1, 2]))) == 0


def test_spectral_radius_equal_moduli_without_dense_fallback(monkeypatch):
    monkeypatch.setattr(radius, "_MAX_FALLBACK_UNITS", 0)
    assert spectral_radius(STRUCTURED_MATRICES["similar to orthogonal"]) == pytest.approx(1, 1e-4)


def test_spectral_radius_warns_without_convergence(monkeypatch):
    monkeypatch.setattr(radius, "_MAX_FALLBACK_UNITS", 0)
    monkeypatch.setattr(radius, "_MAX_STEPS_WITHOUT_FALLBACK", 160)
    with pytest.warns(ConvergenceWarning, match="only known to about"):
        spectral_radius(STRUCTURED_MATRICES["ring with self-loops"])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), "square"),
        (np.ones(3), "shape"),
        (np.ones((0, 0)), "empty"),
        ([[np.nan]], "finite"),
        ([[1j]], "Complex"),
        (sparse.csr_array(([1.0], [7], [0, 1, 1]), shape=(2, 2)), "malformed"),
    ],
)
def test_spectral_radius_rejects_invalid_matrix(matrix, message):
    with pytest.raises(ValueError, match=message):
        spectral_radius(matrix)
