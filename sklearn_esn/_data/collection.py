"""Shape-checked sequence or stream input, converted and validated lazily in batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._utils.arrays import find_invalid_value, is_all_finite, locate_row, split_into_batches
from .ragged import RaggedArray

BATCH_VALUES = 2**23  # bounds the input values that are converted and validated at a time


@dataclass(frozen=True)
class SeriesCollection:
    """Series with the same channels. A sample is a step of a stream, or a whole sequence.

    Only a stream may be split across batches, and only a sequence may be padded with NaN.
    """

    series: Any  # a list of (n_steps, n_channels) arrays; for sequences, or a 3-D NumPy/Dask array
    dtype: np.dtype  # of the batches
    _: KW_ONLY
    is_stream: bool
    input_name: str = "X"  # for error messages
    channel_names: list[Any] | None = None
    # Streams only
    is_list: bool = False  # the input was a list of series, so the output is a list too
    step_labels: Sequence[Any] = ()  # for each series: its dates, its pandas index or None
    # Sequences only
    is_wide: bool = False  # the input was 2-D, with one column per step
    sample_labels: Any = None  # the pandas index of a table or Series of arrays
    static_covariates: dict[Any, np.ndarray] = field(default_factory=dict)  # categorical: object
    source_indices: np.ndarray | None = None  # of a subset: its indices in the user's input

    def __len__(self) -> int:
        return len(self.series)

    @property
    def n_channels(self) -> int:
        return self.series[0].shape[1]

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps in each series, including NaN padding."""
        if isinstance(self.series, list):
            return np.fromiter(map(len, self.series), np.intp, len(self.series))
        return np.full(len(self.series), self.series.shape[1])

    def get_source_indices(self, indices: np.ndarray) -> np.ndarray:
        """Map `indices` in this collection to indices in the user's input, for error messages."""
        return indices if self.source_indices is None else self.source_indices[indices]

    def take(self, indices: np.ndarray) -> Self:
        """Return the sequences `indices`, loaded into memory."""
        if isinstance(self.series, list):
            series: Any = [self.series[index] for index in indices]
        else:
            series = np.asarray(self.series[indices])
        static = {name: column[indices] for name, column in self.static_covariates.items()}
        source_indices = self.get_source_indices(indices)
        return replace(self, series=series, static_covariates=static, source_indices=source_indices)

    def format_output(self, values: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Split per-step `values` into one array per stream if the input was a list."""
        return RaggedArray(values, self.lengths).split() if self.is_list else values

    def iter_batches(
        self, missing: str, max_samples: int | None = None
    ) -> Iterator[tuple[RaggedArray, slice, slice]]:
        """Yield each batch in order, with the slices of samples and of series that it covers.

        Raise ValueError for infinity, and for missing values unless ``missing="carry"``.
        """
        lengths = self.lengths
        max_steps = max(BATCH_VALUES // self.n_channels, 1)
        if not self.is_stream:
            for indices in split_into_batches(lengths, max_steps, max_samples or len(lengths)):
                yield self.load_sequences(indices, missing), indices, indices
            return
        max_steps = min(max_samples or max_steps, max_steps)
        first_row = 0
        for indices in split_into_batches(lengths, max_steps, len(lengths)):
            # A series longer than max_steps is split evenly, because a short last batch is slow.
            n_steps = int(lengths[indices].sum())
            batch_size = math.ceil(n_steps / math.ceil(n_steps / max_steps))
            for first_step in range(0, n_steps, batch_size):
                batch = self._load_steps(indices, first_step, batch_size, missing)
                yield batch, slice(first_row, first_row + len(batch.values)), indices
                first_row += len(batch.values)

    def load_sequences(self, indices: slice | np.ndarray, missing: str) -> RaggedArray:
        """Return the sequences `indices` without NaN padding, validated as in `iter_batches`."""
        selected = np.arange(*indices.indices(len(self))) if isinstance(indices, slice) else indices
        if isinstance(self.series, list):
            arrays = [self.series[index] for index in selected.tolist()]
            batch = RaggedArray.from_arrays(arrays, self.dtype)
        else:
            values = np.ascontiguousarray(self.series[indices], self.dtype)
            lengths = np.full(len(selected), self.series.shape[1])
            batch = RaggedArray(values.reshape(-1, self.n_channels), lengths)
        if not is_all_finite(batch.values):
            source_indices = self.get_source_indices(selected)
            batch = _strip_padding(batch, source_indices)
            self._check_values(batch, missing, source_indices)
        return batch

    def _load_steps(self, indices: slice, start: int, n_steps: int, missing: str) -> RaggedArray:
        """Return up to `n_steps` from step `start` of the streams `indices`, copying if needed."""
        parts = [series[start : start + n_steps] for series in self.series[indices]]
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        lengths = np.array([len(part) for part in parts])
        batch = RaggedArray(np.ascontiguousarray(values, self.dtype), lengths)
        if not is_all_finite(batch.values):
            self._check_values(batch, missing, np.arange(indices.start, indices.stop), start)
        return batch

    def _check_values(
        self, batch: RaggedArray, missing: str, source_indices: np.ndarray, first_step: int = 0
    ) -> None:
        """Raise ValueError with the location of the first invalid value in `batch`, if any."""
        if (invalid_value := find_invalid_value(batch.values, missing)) is None:
            return
        row, description = invalid_value
        position, step = locate_row(batch.lengths, row)
        index = source_indices[position]
        if self.is_stream:
            location = f"series {index} of {self.input_name}" if self.is_list else self.input_name
            raise ValueError(f"At step {first_step + step} of {location}, {description}")
        if "carry" in description:
            description += " Set that parameter on the ReservoirTransformer, and fit again."
        raise ValueError(f"In sequence {index} of {self.input_name}, at step {step}, {description}")


def _strip_padding(batch: RaggedArray, source_indices: np.ndarray) -> RaggedArray:
    """Remove the trailing all-NaN rows of each sequence."""
    is_observed = ~np.isnan(batch.values).all(axis=1)
    # A sequence ends with its last run of observed rows, so only the ends of runs are searched.
    is_run_end = is_observed.copy()
    is_run_end[:-1] &= ~is_observed[1:]
    is_run_end[batch.ends - 1] = is_observed[batch.ends - 1]
    run_ends = np.concatenate([[0], np.flatnonzero(is_run_end) + 1])
    lengths = run_ends[np.searchsorted(run_ends, batch.ends, side="right") - 1] - batch.offsets
    if (lengths <= 0).any():
        raise ValueError(
            f"Sequence {source_indices[(lengths <= 0).argmax()]} of X is empty: it contains only "
            "NaN, which is treated as padding. Remove it."
        )
    data_and_padding_lengths = np.column_stack([lengths, batch.lengths - lengths]).ravel()
    is_data = np.tile([True, False], len(lengths)).repeat(data_and_padding_lengths)
    return RaggedArray(batch.values.compress(is_data, axis=0), lengths)
