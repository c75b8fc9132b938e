"""Sufficient statistics of a ridge regression, accumulated batch by batch and mergeable."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, starmap

import numpy as np

from .._engine import (
    MAX_NARROW_COLUMNS,
    GramAccumulator,
    ScatterStatistics,
    check_finite_samples,
    make_gram_accumulator,
)
from .._persistence import serializable
from .._utils.linalg import compute_gram, factorize_cholesky
from .._utils.memory import check_memory
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .samples import HashSampler, TrainingSamples

# The smallest alpha for a float32 Gram matrix, as a fraction of its mean eigenvalue. On 2,000
# features of heartbeats, the rounding errors reach a twentieth of it.
FLOAT32_RESOLUTION = 1e-4
_MIN_FLOAT32_ROWS = 600  # below this, the float64 Gram matrix is cheap
_N_PILOT_ROWS = 256  # the size of the subsample that `is_float32_sufficient` factorizes
# The default features of heartbeats have a residual fraction of 0.09. For other reservoirs, the
# best alpha was above the float32 resolution at 0.01, and far below it at 0.003.
_MIN_RESIDUAL_FRACTION = 0.02
_MAX_FLOAT32_MAGNITUDE = 1e15  # of a sum of squares or its inverse: far inside float32's range

type TrainingBatch = (
    tuple[np.ndarray, np.ndarray, np.ndarray | None]  # X, Y, weights
    | tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]  # and groups
)


@serializable
@dataclass(frozen=True, eq=False)
class RidgeStatistics:
    """Sufficient statistics of the training rows. The arrays are never modified in place.

    With ``Z`` the centered and weighted ``[X Y]``, `form` is one of

    ``"rows"``
        At most as many rows as features: `samples` holds them all; `mean` and `matrix` are empty.
    ``"gram"``
        `matrix` is the upper triangle of ``Z'Z``.
    ``"qr"``
        `matrix` is the ``R`` of ``Z = QR``, which resolves twice as many digits of alpha.

    In the last two forms, `samples` is a subsample of at most `subsample_size` rows.
    """

    form: str
    n_rows: int
    samples: TrainingSamples
    subsample_size: int
    use_float32_gram: bool  # `matrix` holds float32 products or, in "rows" form, may do so later
    total_weight: float  # of the rows in `matrix`
    mean: np.ndarray  # of [X Y]
    matrix: np.ndarray

    @property
    def n_features(self) -> int:
        return self.samples.X.shape[1]

    @property
    def n_outputs(self) -> int:
        return self.samples.Y.shape[1]

    def check_state(self) -> None:
        """Raise ValueError if the loaded fields are inconsistent."""
        has_matrix = self.form in ("gram", "qr")
        n_columns = self.n_features + self.n_outputs if has_matrix else 0
        check_integers(len(self.samples), self.n_rows)
        check_integers(0, self.subsample_size)
        check_finite_array((n_columns, n_columns), self.matrix)
        check_finite_array((n_columns,), self.mean)
        check_finite_array((), self.total_weight)
        has_all_rows = self.form == "rows" and self.n_rows == len(self.samples)
        expected_weight_sign = 1 if has_matrix and self.n_rows > 0 else 0
        if (
            not (has_matrix or has_all_rows)
            or np.sign(self.total_weight) != expected_weight_sign
            or self.use_float32_gram not in (False, True)
        ):
            raise make_invalid_state_error()

    def to_matrix_form(self) -> "RidgeStatistics":
        """Return the statistics in "gram" or "qr" form, regardless of the number of rows."""
        if self.form != "rows":
            return self
        builder = StatisticsBuilder(self)
        builder.start_accumulator(use_qr=False)
        return builder.get_statistics()


def accumulate_statistics(
    batches: Iterable[TrainingBatch],
    *,
    initial: RidgeStatistics | None = None,
    use_qr: bool = False,
    use_float32_gram: bool = False,
    subsample_size: int = 0,
) -> RidgeStatistics:
    """Return the statistics of `initial` and one or more ``(X, Y, weights[, groups])`` batches.

    ``X`` and ``Y`` are 2-D and may be overwritten once the next batch is requested. ``weights``
    and ``groups`` may be None; rows of weight zero are skipped unread. `use_float32_gram` allows
    float32 products if `is_float32_sufficient`; they do not resolve the tiny alphas of a nearly
    exact fit. If `initial` is given, its options replace the other keyword arguments.
    """
    remaining = starmap(TrainingSamples.from_batch, batches)
    first = next(remaining)
    if initial is None:
        is_wide = first.X.shape[1] > MAX_NARROW_COLUMNS
        empty = RidgeStatistics(
            form="rows",
            n_rows=0,
            samples=TrainingSamples.concatenate([first[:0]]),
            subsample_size=subsample_size,
            use_float32_gram=use_float32_gram and not use_qr and is_wide,
            total_weight=0.0,
            mean=np.empty(0),
            matrix=np.empty((0, 0)),
        )
        builder = StatisticsBuilder(empty)
        if use_qr:
            builder.start_accumulator(use_qr=True)
    else:
        builder = StatisticsBuilder(initial)
    for samples in chain([first], remaining):
        builder.add_samples(samples)
    return builder.get_statistics()


def merge_statistics(first: RidgeStatistics, second: RidgeStatistics) -> RidgeStatistics:
    """Return the statistics of the union of two sets of rows."""
    if first.form == "rows" and second.form != "rows":
        first, second = second, first
    builder = StatisticsBuilder(first)
    builder.add_statistics(second)
    return builder.get_statistics()


def check_readout_memory(n_rows: int, n_features: int) -> None:
    """Raise ValueError if the Gram matrix and the solver's workspace do not fit in memory."""
    n_rows = int(n_rows)  # NumPy integers would overflow
    n_features = int(n_features)
    # In "rows" form, the features exist three times: as passed, as retained, and centered.
    sample_bytes = 3 * 8 * n_rows * n_features if n_rows <= n_features else 0
    check_memory(
        4 * 8 * min(n_rows, n_features) ** 2 + sample_bytes,
        f"A ridge readout of {n_features:,} features on {n_rows:,} rows",
        "Use fewer features: lower reservoir_size, or use fewer poolings or segments.",
    )


def is_float32_sufficient(parts: list[TrainingSamples]) -> bool:
    """Return True if the features are conditioned well enough for a float32 Gram matrix.

    float32 halves the time of the products and the factorization. The criterion is the residual
    fraction: the fraction of a row's variance that about 200 other rows do not explain.
    """
    n_rows = sum(map(len, parts))
    if n_rows < _MIN_FLOAT32_ROWS or any(part.X.dtype != np.float32 for part in parts):
        return False
    pilot = TrainingSamples.concatenate([part[:: n_rows // _N_PILOT_ROWS] for part in parts])
    with np.errstate(over="ignore", invalid="ignore"):
        kernel = compute_gram((pilot.X - pilot.X.mean(axis=0)).T, np.float32)
    variance = float(kernel.diagonal().mean(dtype=np.float64))
    weights = np.concatenate([part.weights for part in parts])
    is_in_range = all(
        1 / _MAX_FLOAT32_MAGNITUDE < magnitude < _MAX_FLOAT32_MAGNITUDE
        for magnitude in (variance, variance * weights.mean())
    )
    np.fill_diagonal(kernel, kernel.diagonal() * (1 + FLOAT32_RESOLUTION))
    if not (is_in_range and factorize_cholesky(kernel)):
        return False
    residual_fraction = np.median(kernel.diagonal()[len(kernel) // 2 :]) ** 2 / variance
    # The rounding errors of a few rows of large weight can exceed the contribution of all others.
    return bool(residual_fraction * np.median(weights) > _MIN_RESIDUAL_FRACTION * weights.mean())


class StatisticsBuilder:
    """Mutable `RidgeStatistics`. Rows are buffered until they outnumber the features."""

    def __init__(self, initial: RidgeStatistics) -> None:
        self._initial = initial
        self._n_rows = initial.n_rows
        self._use_float32_gram = initial.use_float32_gram
        self._buffer = [initial.samples]
        self._accumulator: GramAccumulator | None = None
        if initial.form != "rows":
            scatter = ScatterStatistics(initial.total_weight, initial.mean, initial.matrix)
            self._accumulator = self._make_accumulator(initial.form == "qr", scatter)
            self._sampler = HashSampler(initial.samples, initial.subsample_size)

    def add_samples(self, samples: TrainingSamples) -> None:
        """Add rows. The caller may then overwrite `samples`."""
        self._check_shape(samples)
        self._n_rows += len(samples)
        if self._accumulator is not None:
            self._accumulator.add_samples(samples.X, samples.Y, samples.weights)
            self._sampler.add_samples(samples)
            return
        check_readout_memory(self._n_rows, self._initial.n_features)
        if self._n_rows <= self._initial.n_features:
            check_finite_samples(samples.X, samples.Y)
            self._buffer.append(TrainingSamples.concatenate([samples]))  # a copy
        else:
            self._buffer.append(samples)
            self.start_accumulator(use_qr=False)

    def add_statistics(self, other: RidgeStatistics) -> None:
        """Add the rows that `other` summarizes."""
        if other.form == "rows":
            self.add_samples(other.samples)
            return
        if self._accumulator is None or self._accumulator.use_qr != (other.form == "qr"):
            raise ValueError("Ridge statistics in 'gram' form and in 'qr' form cannot be merged.")
        self._check_shape(other.samples)
        self._n_rows += other.n_rows
        if other.n_rows > 0:
            scatter = ScatterStatistics(other.total_weight, other.mean, other.matrix)
            self._accumulator.merge_statistics(scatter)
            self._sampler.add_samples(other.samples)
            self._use_float32_gram |= other.use_float32_gram

    def start_accumulator(self, *, use_qr: bool) -> None:
        """Switch from "rows" form to "gram" or "qr" form, and flush the buffered rows."""
        initial = self._initial
        n_columns = initial.n_features + initial.n_outputs
        check_readout_memory(max(self._n_rows, n_columns), initial.n_features)
        check_memory(
            2 * 8 * n_columns**2,
            f"A ridge readout of {initial.n_outputs:,} outputs",
            "Split the outputs into groups, and fit one model per group.",
        )
        self._use_float32_gram = self._use_float32_gram and is_float32_sufficient(self._buffer)
        self._accumulator = self._make_accumulator(use_qr)
        no_samples = TrainingSamples.concatenate([initial.samples[:0]])
        self._sampler = HashSampler(no_samples, initial.subsample_size)
        while self._buffer:
            samples = self._buffer.pop(0)
            self._accumulator.add_samples(samples.X, samples.Y, samples.weights)
            self._sampler.add_samples(samples)

    def get_statistics(self) -> RidgeStatistics:
        """Return the statistics of all rows added so far."""
        if self._accumulator is None:
            parts = [part for part in self._buffer if len(part) > 0] or [self._initial.samples]
            samples = parts[0] if len(parts) == 1 else TrainingSamples.concatenate(parts)
            return dataclasses.replace(self._initial, n_rows=self._n_rows, samples=samples)
        scatter = self._accumulator.get_statistics()
        return RidgeStatistics(
            form="qr" if self._accumulator.use_qr else "gram",
            n_rows=self._n_rows,
            samples=self._sampler.get_subsample(),
            subsample_size=self._initial.subsample_size,
            use_float32_gram=self._use_float32_gram,
            total_weight=scatter.weight,
            mean=scatter.mean,
            matrix=scatter.matrix,
        )

    def _make_accumulator(
        self, use_qr: bool, scatter: ScatterStatistics | None = None
    ) -> GramAccumulator:
        dtype = np.float32 if self._use_float32_gram else np.float64
        return make_gram_accumulator(
            self._initial.n_features, self._initial.n_outputs, dtype, use_qr=use_qr, initial=scatter
        )

    def _check_shape(self, samples: TrainingSamples) -> None:
        initial = self._initial
        if samples.X.shape[1] != initial.n_features or samples.Y.shape[1] != initial.n_outputs:
            raise ValueError(
                f"The new rows have {samples.X.shape[1]} features and {samples.Y.shape[1]} "
                f"outputs, expected {initial.n_features} and {initial.n_outputs} as in the earlier "
                "rows. Call fit to train a new model."
            )
