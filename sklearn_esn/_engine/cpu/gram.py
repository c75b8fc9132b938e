"""The running mean and centered scatter of ``[X Y]``, as a Gram matrix or as its QR factor."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..._utils.blas import call_with_one_blas_thread, limit_blas_threads
from ..._utils.linalg import update_gram
from ..._utils.parallel import count_threads

_CHUNK_ROWS = 512  # enough for BLAS to reach full speed, few enough to be centered in the cache
_QR_BLOCK_SIZE = 32  # columns per block reflector in LAPACK's dtpqrt
# BLAS threads do little for a matrix this narrow, and nothing for the centering. Instead, its rows
# are split into partitions of at least _PARTITION_ROWS, which threads accumulate independently.
MAX_NARROW_COLUMNS = 1200
_PARTITION_ROWS = 2048
_MAX_FLOAT32_ROWS = 8192  # whose products are summed in float32 before joining the float64 total


class ScatterStatistics(NamedTuple):
    """Weighted float64 statistics of ``[X Y]``, whose centered and weighted form is ``Z``."""

    weight: float  # the total sample weight
    mean: np.ndarray
    matrix: np.ndarray  # the upper triangle of Z'Z, or the R of Z = QR


class GramAccumulator:
    """Accumulates `ScatterStatistics` over batches, overwriting the matrix of `initial`."""

    def __init__(self, initial: ScatterStatistics, dtype: Any, use_qr: bool) -> None:
        self.use_qr = use_qr
        self._weight, self._mean, self._matrix = initial
        self._dtype = np.dtype(dtype)
        shape = self._matrix.shape if self._dtype == np.float32 else (0, 0)
        self._pending_gram = np.zeros(shape, np.float32, order="F")
        self._n_pending = 0

    def add_samples(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        """Add the rows of 2-D `X` and `Y`, with positive float64 `weights`."""
        n_columns = len(self._mean)
        n_partitions = len(X) // _PARTITION_ROWS
        if self.use_qr or n_columns > MAX_NARROW_COLUMNS or n_partitions <= 1:
            return self._add_chunks(X, Y, weights)

        def accumulate_partition(rows: slice) -> ScatterStatistics:
            part = make_gram_accumulator(X.shape[1], Y.shape[1])
            part._add_chunks(X[rows], Y[rows], weights[rows])
            return ScatterStatistics(part._weight, part._mean, part._matrix)

        boundaries = [len(X) * index // n_partitions for index in range(n_partitions + 1)]
        partitions = [slice(start, stop) for start, stop in pairwise(boundaries)]
        worker = partial(call_with_one_blas_thread, accumulate_partition)
        with (
            limit_blas_threads() as n_threads,
            ThreadPoolExecutor(count_threads(n_threads, len(X) * n_columns**2)) as pool,
        ):
            for statistics in pool.map(worker, partitions):
                self.merge_statistics(statistics)

    def merge_statistics(self, other: ScatterStatistics) -> None:
        """Add the statistics of other rows, whose matrix must have the same form."""
        if self.use_qr:
            self._matrix = update_qr_factor(self._matrix, other.matrix)
        else:
            self._matrix += other.matrix
        self._add_centered(self._update_mean(other.mean, other.weight)[None])

    def get_statistics(self) -> ScatterStatistics:
        """Return the statistics of all rows so far, without copying the matrix."""
        self._flush_pending()
        return ScatterStatistics(self._weight, self._mean, self._matrix)

    def _flush_pending(self) -> None:
        if self._n_pending > 0:
            self._matrix += self._pending_gram
            self._pending_gram[:] = 0
            self._n_pending = 0
        check_finite_samples(self._matrix.diagonal())

    @np.errstate(invalid="ignore", over="ignore")  # check_finite_samples reports these
    def _add_chunks(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> None:
        """Center each chunk on its mean, as centering the sums afterward would lose precision."""
        n_features = X.shape[1]
        dtype = np.result_type(X.dtype, self._dtype)
        buffer = np.empty((min(len(X), _CHUNK_ROWS) + 1, len(self._mean)), dtype)
        # Only SciPy's BLAS is used: NumPy's has a separate thread pool, which would compete.
        gemv = blas.get_blas_funcs("gemv", dtype=dtype)
        for start in range(0, len(X), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            chunk_weights = weights[rows]
            total_weight = float(chunk_weights.sum())
            chunk = buffer[: len(chunk_weights)]
            # Subtracting the first row makes a constant column exactly zero.
            origin = np.concatenate([X[start], Y[start]], dtype=np.float64)
            np.subtract(X[rows], origin[:n_features].astype(dtype), out=chunk[:, :n_features])
            np.subtract(Y[rows], origin[n_features:], out=chunk[:, n_features:])
            mean = gemv(1.0, chunk.T, chunk_weights / total_weight)
            check_finite_samples(mean)
            chunk -= mean
            if (chunk_weights != 1).any():
                chunk *= np.sqrt(chunk_weights).astype(dtype)[:, None]
            buffer[len(chunk)] = self._update_mean(origin + mean, total_weight)
            self._add_centered(buffer[: len(chunk) + 1])

    def _update_mean(self, mean: np.ndarray, weight: float) -> np.ndarray:
        """Merge in `mean`, and return the row whose outer product is the between-means scatter."""
        difference = mean - self._mean
        fraction = weight / (self._weight + weight)
        correction = np.sqrt(self._weight * fraction) * difference
        self._weight = self._weight + weight
        self._mean = self._mean + fraction * difference
        return correction

    def _add_centered(self, rows: np.ndarray) -> None:
        if self.use_qr:
            self._matrix = update_qr_factor(self._matrix, rows)
        elif rows.dtype == np.float64:
            update_gram(self._matrix, rows)
        else:
            update_gram(self._pending_gram, rows)
            self._n_pending += len(rows)
            if self._n_pending >= _MAX_FLOAT32_ROWS:
                self._flush_pending()


def make_gram_accumulator(
    n_features: int,
    n_outputs: int,
    dtype: Any = np.float64,
    *,
    use_qr: bool = False,
    initial: ScatterStatistics | None = None,
) -> GramAccumulator:
    """Return an accumulator that starts empty, or from a copy of `initial`.

    With ``dtype=np.float32``, the products of float32 features are computed in float32.
    """
    if initial is None:
        width = n_features + n_outputs
        initial = ScatterStatistics(0.0, np.zeros(width), np.zeros((width, width), order="F"))
    else:
        initial = initial._replace(matrix=np.array(initial.matrix, np.float64, order="F"))
    return GramAccumulator(initial, dtype, use_qr)


def update_qr_factor(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the R of ``[factor; rows] = QR``, overwriting `factor`."""
    return lapack.dtpqrt(0, min(_QR_BLOCK_SIZE, len(factor)), factor, rows, overwrite_a=True)[0]


def check_finite_samples(*arrays: np.ndarray) -> None:
    """Raise ValueError if features, targets or sums of them are not finite."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(
            "The readout's features or targets contain NaN, infinity or values too large to "
            "square. Rescale them, or check the transformer's output."
        )
