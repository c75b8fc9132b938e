"""A ragged array: series of unequal lengths, concatenated into one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._utils.arrays import compute_offsets


@dataclass(frozen=True)
class RaggedArray:
    """Series that are concatenated along axis 0."""

    values: np.ndarray  # (n_rows, n_channels)
    lengths: np.ndarray  # (n_series,), which sum to n_rows

    @staticmethod
    def from_arrays(arrays: Sequence[np.ndarray], dtype: Any = None) -> "RaggedArray":
        """Concatenate ``(n_steps, n_channels)`` arrays."""
        lengths = np.fromiter(map(len, arrays), np.intp, len(arrays))
        return RaggedArray(np.concatenate(arrays, dtype=dtype), lengths)

    @property
    def n_series(self) -> int:
        return len(self.lengths)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The first row of each series."""
        return compute_offsets(self.lengths)

    @cached_property
    def ends(self) -> np.ndarray:
        """The row after the last row of each series."""
        return self.lengths.cumsum()

    def split(self) -> list[np.ndarray]:
        """Return a view of each series."""
        return np.split(self.values, self.offsets[1:])

    def find_series_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the series that contains each of `rows`."""
        return np.searchsorted(self.offsets, rows, side="right") - 1

    def with_values(self, values: np.ndarray) -> "RaggedArray":
        """Return series of the same lengths with other `values`."""
        return RaggedArray(values, self.lengths)

    def get_row_indices(
        self, indices: np.ndarray, start: Any = 0, stop: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that `take` selects, and their count in each series."""
        lengths = (self.lengths[indices] if stop is None else stop) - start
        lengths = np.broadcast_to(lengths, len(indices)).astype(np.int64)
        shifts = self.offsets[indices] + start - compute_offsets(lengths)
        return np.repeat(shifts, lengths) + np.arange(lengths.sum()), lengths

    def take(self, indices: np.ndarray, start: Any = 0, stop: Any = None) -> "RaggedArray":
        """Return steps ``start:stop`` of the series `indices`. Each bound may be per series."""
        row_indices, lengths = self.get_row_indices(indices, start, stop)
        return RaggedArray(self.values[row_indices], lengths)
