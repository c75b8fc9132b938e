import ctypes

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose

from sklearn_esn._utils import linalg


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_cholesky_routines_match_numpy(dtype, tolerance):
    rows = np.random.default_rng(0).normal(size=(200, 40))
    gram = rows.T @ rows
    factor = linalg.compute_gram(rows, dtype)
    assert linalg.factorize_cholesky(factor)
    expected_inverse = np.linalg.inv(np.linalg.cholesky(gram).T)
    solution = linalg.solve_cholesky(factor, rows.T)
    assert_allclose(solution, np.linalg.solve(gram, rows.T), atol=tolerance)
    whitened = linalg.whiten_rows(factor, rows.copy())
    assert_allclose(whitened, rows @ expected_inverse, atol=tolerance)
    assert_allclose(linalg.invert_triangular(factor), expected_inverse, atol=tolerance)


@pytest.mark.parametrize("n_features", [1, 2, 7, 90])
def test_tridiagonal_eigenpairs_reconstruct_matrix(n_features):
    rows = np.random.default_rng(0).normal(size=(100, n_features))
    decomposition = linalg.TridiagonalDecomposition(linalg.compute_gram(rows))
    eigenvalues, eigenvectors = decomposition.compute_eigenpairs()
    eigenvectors = decomposition.apply_q(eigenvectors, transpose=False)
    assert_allclose(eigenvectors * eigenvalues @ eigenvectors.T, rows.T @ rows, atol=1e-10)


def test_ilp64_blas_receives_64_bit_integers(monkeypatch):
    calls = []
    config = {"Build Dependencies": {"blas": {"cython blas ilp64": True}}}
    monkeypatch.setattr(scipy, "show_config", lambda mode: config)
    monkeypatch.setattr(linalg, "_get_integer_type", linalg._get_integer_type.__wrapped__)
    monkeypatch.setattr(linalg, "_get_routine", lambda name: lambda *args: calls.append(args))
    linalg.factorize_cholesky(np.eye(3, order="F"))
    [(_, n, _, _, info)] = calls
    assert ctypes.sizeof(n._obj) == info._arr.itemsize == 8
