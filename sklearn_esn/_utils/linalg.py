"""In-place BLAS and LAPACK routines on the upper triangles of column-major matrices.

SciPy's Python wrappers hold the GIL, which blocks Ctrl-C and a Dask worker's other threads, and
NumPy's copy the matrix twice. SciPy's Cython routines are therefore called through ctypes, each in
the precision of its matrix. `n` is the order of that matrix, as in LAPACK's documentation.
"""

import ctypes
import functools
from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address

from .blas import limit_blas_threads, propagate_blas_limits
from .parallel import call_interruptibly

# Multiply-adds below which a routine runs on one thread. After a call, BLAS threads busy-wait for
# about 0.1 s on cores that the reservoir needs.
_MIN_PARALLEL_WORK = 1e8
_BLOCK_SIZE = 32  # columns of workspace for LAPACK's blocked algorithms
_DTYPE_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}


def update_gram(gram: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Add ``rows.T @ rows`` to `gram`, and return `gram`."""
    rows = np.require(rows, gram.dtype, "A")
    k, n = rows.shape
    _check_matrix(gram, n)
    one = np.ones(1, gram.dtype)
    operand, trans = (rows.T, b"N") if rows.flags.c_contiguous else (np.asfortranarray(rows), b"T")
    args = b"U", trans, n, k, one, operand, len(operand), one, gram, n
    _call_routine("syrk", gram.dtype, args, work=n * n * k / 2)
    return gram


def compute_gram(rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Return the upper triangle of ``rows.T @ rows``."""
    return update_gram(np.zeros((rows.shape[1], rows.shape[1]), dtype, order="F"), rows)


def factorize_cholesky(gram: np.ndarray) -> bool:
    """Overwrite `gram` with its upper Cholesky factor. Return True if it was positive definite."""
    n = _check_matrix(gram, len(gram))
    info = _make_integers(1)
    _call_routine("potrf", gram.dtype, (b"U", n, gram, n, info), work=n**3 / 6)
    return not info[0]


def solve_cholesky(factor: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Return ``inv(factor.T @ factor) @ rhs`` as float64, for a 2-D `rhs`."""
    solution = np.array(rhs, factor.dtype, order="F")
    n, k = solution.shape
    _check_matrix(factor, n)
    args = b"U", n, k, factor, n, solution, n, _make_integers(1)
    _call_routine("potrs", factor.dtype, args, work=n * n * k)
    return solution.astype(np.float64, copy=False)


def invert_triangular(factor: np.ndarray) -> np.ndarray:
    """Overwrite the upper triangular `factor` with its inverse, and return it."""
    n = _check_matrix(factor, len(factor))
    args = b"U", b"N", n, factor, n, _make_integers(1)
    _call_routine("trtri", factor.dtype, args, work=n**3 / 6)
    return factor


def whiten_rows(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return ``rows @ inv(factor)`` for an upper triangular `factor`. May overwrite `rows`."""
    rows = np.require(rows, factor.dtype, ["C", "A", "W"])
    k, n = rows.shape
    _check_matrix(factor, n)
    args = b"L", b"U", b"T", b"N", n, k, np.ones(1, factor.dtype), factor, n, rows.T, n
    _call_routine("trsm", factor.dtype, args, work=n * n * k / 2)
    return rows


class TridiagonalDecomposition:
    """``matrix = Q @ T @ Q.T``, which takes a third of the time of an eigendecomposition.

    `T` has `diagonal` and `off_diagonal`. `Q` overwrites `matrix`, as Householder reflectors.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._reflectors = matrix.astype(np.float64, copy=False)
        n = _check_matrix(self._reflectors, len(matrix))
        self.diagonal, off_diagonal, self._tau = np.zeros((3, n))
        self.off_diagonal = off_diagonal[:-1]
        args = b"U", n, self._reflectors, n, self.diagonal, off_diagonal, self._tau
        workspace = _make_workspace(n * _BLOCK_SIZE)
        _call_routine("sytrd", np.float64, (*args, *workspace, _make_integers(1)), work=2 * n**3)

    def apply_q(self, columns: np.ndarray, *, transpose: bool) -> np.ndarray:
        """Return ``Q.T @ columns`` if `transpose`, and ``Q @ columns`` otherwise."""
        product = np.array(columns, np.float64, order="F")
        n, k = product.shape
        _check_matrix(self._reflectors, n)
        trans = b"T" if transpose else b"N"
        args = b"L", b"U", trans, n, k, self._reflectors, n, self._tau, product, n
        # A large workspace selects the blocked algorithm, which is faster only for several columns.
        workspace = _make_workspace(8 if k < 8 else (k + 4 * 65) * _BLOCK_SIZE)
        _call_routine("ormtr", np.float64, (*args, *workspace, _make_integers(1)), work=n * n * k)
        return product

    def compute_eigenpairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues of `T` in ascending order, and its eigenvectors."""
        n = len(self.diagonal)
        workspaces = *_make_workspace(n * (n + 4) + 1), _make_integers(5 * n + 3), 5 * n + 3
        eigenvalues = self.diagonal.copy()
        eigenvectors = np.empty((n, n), order="F")
        info = _make_integers(1)
        args = b"I", n, eigenvalues, np.append(self.off_diagonal, 0.0), eigenvectors, n
        _call_routine("stedc", np.float64, (*args, *workspaces, info), work=n**3)
        if info[0]:
            raise np.linalg.LinAlgError("The eigenvalues of the Gram matrix did not converge.")
        return eigenvalues, eigenvectors


def _check_matrix(matrix: np.ndarray, n: int) -> int:
    """Return `n`. Raise ValueError unless LAPACK can overwrite `matrix` as one of order `n`."""
    has_valid_layout = matrix.flags.f_contiguous and matrix.flags.behaved
    if matrix.shape != (n, n) or matrix.dtype not in _DTYPE_PREFIXES or not has_valid_layout:
        raise ValueError(f"Expected a writable, column-major float matrix of shape {(n, n)}.")
    return n


@functools.cache
def _get_integer_type() -> Any:
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return ctypes.c_int64 if blas.get("cython blas ilp64") else ctypes.c_int


def _make_integers(size: int) -> np.ndarray:
    return np.zeros(size, _get_integer_type())


def _make_workspace(size: int) -> tuple[np.ndarray, int]:
    """Return LAPACK's WORK and LWORK arguments."""
    if size > np.iinfo(_get_integer_type()).max:
        raise ValueError(
            "With this many features and samples, alpha='auto' needs a workspace that exceeds "
            "LAPACK's 32-bit sizes. Set alpha, or use fewer than 46,000 features."
        )
    return np.empty(size), size


@functools.cache
def _get_routine(name: str) -> Any:
    module = "cython_blas" if name[1:] in ("syrk", "trsm") else "cython_lapack"
    return ctypes.CFUNCTYPE(None)(get_cython_function_address(f"scipy.linalg.{module}", name))


def _to_pointer(value: np.ndarray | bytes | int) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes  # holds a reference to the array
    return value if isinstance(value, bytes) else ctypes.byref(_get_integer_type()(value))


def _call_routine(name: str, dtype: Any, args: tuple[Any, ...], work: float) -> None:
    """Call the `dtype` variant of a routine that performs about `work` multiply-adds."""
    routine = _get_routine(_DTYPE_PREFIXES[np.dtype(dtype)] + name)
    with limit_blas_threads() if work < _MIN_PARALLEL_WORK else nullcontext():
        call_interruptibly(work, propagate_blas_limits(routine), *map(_to_pointer, args))
