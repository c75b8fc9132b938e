"""Construction of CSR matrices, and index validation that keeps kernels within bounds."""

from typing import Any

import numpy as np
from scipy import sparse

from .arrays import is_all_finite, to_numeric_array
from .validation import check_finite_array, make_invalid_state_error


def check_compressed_format(matrix: Any, name: str) -> None:
    """Raise ValueError unless the arrays of a CSR, CSC or BSR matrix are consistent.

    SciPy's ``check_format`` modifies the matrix, which threads may share.
    """
    block_shape = matrix.data.shape[1:] if matrix.format == "bsr" else ()
    n_major, n_minor = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
    if block_shape:
        n_major //= block_shape[0]
        n_minor //= block_shape[1]
    indptr = matrix.indptr
    indices = matrix.indices
    if not (
        indptr.dtype.kind == indices.dtype.kind == "i"
        and indptr.shape == (n_major + 1,)
        and indices.shape == (indptr[-1],)
        and matrix.data.shape == (indptr[-1], *block_shape)
        and indptr[0] == 0
        and (indptr[1:] >= indptr[:-1]).all()
        and (len(indices) == 0 or 0 <= indices.min() <= indices.max() < n_minor)
    ):
        raise ValueError(
            f"{name} is a malformed {matrix.format.upper()} matrix: its indptr, indices and data "
            f"do not describe a matrix of shape {matrix.shape}."
        )


def check_csr_matrices(n_rows: int, *matrices: Any) -> None:
    """Raise ValueError unless each fitted matrix is None or valid, finite CSR with `n_rows`."""
    for matrix in matrices:
        if matrix is None:
            continue
        if getattr(matrix, "format", None) != "csr" or matrix.shape[0] != n_rows:
            raise make_invalid_state_error()
        check_compressed_format(matrix, "A weight matrix of the model")
        check_finite_array(matrix.data.shape, matrix.data)


def to_csr(weights: Any, name: str) -> sparse.csr_array:
    """Return a finite float64 CSR copy of a dense or sparse matrix, without explicit zeros."""
    if not sparse.issparse(weights):
        weights = to_numeric_array(weights, name).astype(np.float64, copy=False)
    if weights.ndim != 2 or 0 in weights.shape or weights.dtype.kind == "c":
        raise ValueError(
            f"{name} must be a non-empty real matrix, got shape {weights.shape} and dtype "
            f"{weights.dtype}."
        )
    sparse_format = getattr(weights, "format", None)
    if sparse_format in ("csr", "csc", "bsr"):
        check_compressed_format(weights, name)
    elif sparse_format == "coo":  # the constructor validates the indices
        weights = sparse.coo_array((weights.data, (weights.row, weights.col)), weights.shape)
    matrix = sparse.csr_array(weights, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not is_all_finite(matrix.data):
        raise ValueError(f"{name} must be finite, but contains NaN or inf.")
    return matrix


def to_square_csr(weights: Any, name: str) -> sparse.csr_array:
    """Return `to_csr` of `weights`. Raise ValueError unless it is square."""
    matrix = to_csr(weights, name)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, got shape {matrix.shape}.")
    return matrix


def to_csr_with_zeros(weights: np.ndarray | sparse.csr_array) -> sparse.csr_array:
    """Return fitted `weights` as CSR. Storing a dense matrix's zeros makes this much faster."""
    if not isinstance(weights, np.ndarray):
        return weights
    if weights.ndim != 2 or weights.dtype.kind not in "fiu":
        raise make_invalid_state_error()
    n_rows, n_columns = weights.shape
    indices = np.tile(np.arange(n_columns, dtype=np.int32), n_rows)
    indptr = np.arange(n_rows + 1) * n_columns
    return sparse.csr_array((weights.ravel(), indices, indptr), shape=weights.shape)


def make_selection_matrix(columns: np.ndarray, n_columns: int) -> sparse.csr_array:
    """Return the matrix with a 1 at each ``(i, columns[i])``. A negative index gives a zero row."""
    indices = columns[columns >= 0]
    indptr = np.concatenate([[0], np.cumsum(columns >= 0)])
    return sparse.csr_array((np.ones(len(indices)), indices, indptr), (len(columns), n_columns))


def make_diagonal_matrix(values: np.ndarray) -> sparse.csr_array | None:
    """Return the matrix with `values` on its diagonal, or None if they are all zero."""
    if not values.any():
        return None
    indptr = np.arange(len(values) + 1)
    return sparse.csr_array((values, indptr[:-1], indptr), shape=(len(values), len(values)))
