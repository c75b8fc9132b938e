"""Training samples of a ridge regression: duplicates, holdout groups and hash-based subsampling."""

__lazy_modules__ = ["pandas"]

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._persistence import serializable
from .._utils.columns import decode_dictionary
from .._utils.validation import check_finite_array, make_invalid_state_error

# The number of rows that cross-validation predicts: enough to estimate a temperature and a score.
VALIDATION_SIZE = 2000
# From this mean duplicate count on, future rows will probably be duplicates too. Holding out a row
# with all its duplicates would then measure the error on unseen rows that never occur.
_FREQUENT_DUPLICATE_COUNT = 16


@serializable
@dataclass(frozen=True, eq=False)
class TrainingSamples:
    """Weighted rows of features and targets, each array in its original dtype."""

    X: np.ndarray  # (n_rows, n_features)
    Y: np.ndarray  # (n_rows, n_outputs)
    weights: np.ndarray  # positive; summed over the duplicates that a row represents
    groups: np.ndarray  # from `compute_group_keys`; 0 for a row without a group
    duplicate_counts: np.ndarray  # the number of identical training rows that each row represents

    @classmethod
    def from_batch(
        cls,
        X: np.ndarray,
        Y: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Return the rows of nonzero weight, as views of `X` and `Y` if those rows are adjacent."""
        weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=np.float64)
        if (weights < 0).any():
            raise ValueError(
                f"sample_weight and class_weight must not be negative, got {weights.min()}."
            )
        groups = np.zeros(len(X), np.int64) if groups is None else groups.astype(np.int64)
        samples = cls(X, Y, weights, groups, duplicate_counts=np.ones(len(X), np.int64))
        indices = weights.nonzero()[0]
        is_contiguous = len(indices) > 0 and indices[-1] - indices[0] == len(indices) - 1
        return samples[slice(indices[0], indices[-1] + 1) if is_contiguous else indices]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts` in new arrays, even if there is only one part."""
        return cls(
            X=np.concatenate([part.X for part in parts]),
            Y=np.concatenate([part.Y for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            groups=np.concatenate([part.groups for part in parts]),
            duplicate_counts=np.concatenate([part.duplicate_counts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(
            X=self.X[index],
            Y=self.Y[index],
            weights=self.weights[index],
            groups=self.groups[index],
            duplicate_counts=self.duplicate_counts[index],
        )

    def check_state(self) -> None:
        """Raise ValueError if the loaded arrays are inconsistent."""
        for matrix in self.X, self.Y:
            check_finite_array((len(self), matrix.shape[1]), matrix)
        check_finite_array((len(self),), self.weights, self.groups, self.duplicate_counts)
        if (self.weights <= 0).any() or (self.duplicate_counts < 1).any():
            raise make_invalid_state_error()

    @property
    def is_grouped(self) -> bool:
        """Whether the rows belong to more than one group."""
        return bool((self.groups != self.groups[:1]).any())

    @cached_property
    def first_duplicate_indices(self) -> np.ndarray:
        """For each row, the index of the first row with identical features."""
        indices = _find_first_occurrences(_hash_rows(self.X))
        collisions = np.flatnonzero(np.bincount(indices)[indices] > 1)
        if len(collisions) > 0:
            indices[collisions] = collisions[_find_first_occurrences(self.X[collisions])]
        return indices

    @property
    def has_frequent_duplicates(self) -> bool:
        """Whether few distinct rows occur so often that future rows will duplicate them."""
        n_distinct = np.count_nonzero(self.first_duplicate_indices == np.arange(len(self)))
        return bool(self.duplicate_counts.sum() >= _FREQUENT_DUPLICATE_COUNT * n_distinct)

    def get_holdout_groups(self) -> np.ndarray:
        """Return a label per row. Rows of one group, or with identical `X`, share a label."""
        n_rows = len(self)
        indices = np.arange(n_rows)
        duplicates = indices if self.has_frequent_duplicates else self.first_duplicate_indices
        if not self.is_grouped:
            return duplicates
        groups = np.where(self.groups == 0, indices, _find_first_occurrences(self.groups))
        edges = np.tile(indices, 2), np.append(groups, duplicates)
        graph = sparse.coo_array((np.ones(2 * n_rows), edges), shape=(n_rows, n_rows))
        _, components = connected_components(graph, directed=False)
        # A row that occurs in most groups, such as a constant one, must not merge them all.
        return components if np.bincount(components).max() <= n_rows / 2 else groups

    def merge_duplicates(self) -> Self:
        """Replace rows with identical features, targets and group by one row of summed weight."""
        indices = np.arange(len(self))
        if (self.first_duplicate_indices == indices).all():
            return self
        keys = [self.first_duplicate_indices, _find_first_occurrences(self.groups), self.Y]
        first_indices = _find_first_occurrences(np.column_stack(keys))
        retained = np.flatnonzero(first_indices == indices)
        duplicate_counts = np.bincount(first_indices, self.duplicate_counts).astype(np.int64)
        return dataclasses.replace(
            self[retained],
            weights=np.bincount(first_indices, self.weights)[retained],
            duplicate_counts=duplicate_counts[retained],
        )

    def select_subsample(self, size: int) -> Self:
        """Return the `size` rows of lowest hash, or all rows if there are at most `size`."""
        if len(self) <= size:
            return self
        return self[np.argsort(_hash_rows(self.X), kind="stable")[:size]]


class HashSampler:
    """Retains the `size` distinct rows of lowest hash: a subsample independent of the batching."""

    def __init__(self, initial: TrainingSamples, size: int) -> None:
        self._size = size
        self._candidates = [initial]
        self._lowest_hashes = _hash_rows(initial.X)

    def add_samples(self, samples: TrainingSamples) -> None:
        """Copy the rows that may enter the subsample. The caller may then overwrite `samples`."""
        if self._size == 0:
            return
        hashes = _hash_rows(samples.X)
        self._lowest_hashes = np.unique(np.append(self._lowest_hashes, hashes))[: self._size]
        max_hash = self._lowest_hashes.max(initial=0)
        self._candidates.append(samples[np.flatnonzero(hashes <= max_hash)])
        if sum(map(len, self._candidates)) > 4 * self._size:
            self._candidates = [self.get_subsample()]

    def get_subsample(self) -> TrainingSamples:
        """Return the subsample of all rows added so far, with duplicates merged."""
        max_hash = self._lowest_hashes.max(initial=0)
        parts = [part[np.flatnonzero(_hash_rows(part.X) <= max_hash)] for part in self._candidates]
        return TrainingSamples.concatenate(parts).merge_duplicates().select_subsample(self._size)


def check_no_missing_labels(labels: Any, name: str = "y") -> None:
    """Raise ValueError for NaN, None, NA or null. Call it before NumPy converts NaN to "nan"."""
    labels = decode_dictionary(labels)
    values = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if values.dtype.kind in "biuSU" or values.ndim == 0:
        return
    is_missing = pd.isna(values.astype(object) if values.dtype.kind == "T" else values)
    if is_missing.any():
        raise ValueError(
            f"{name} has {is_missing.sum():,} missing label(s) (NaN, None or null), the first in "
            f"row {np.argwhere(is_missing)[0, 0]}. Provide a label for these rows, or remove them."
        )


def compute_group_keys(groups: ArrayLike) -> np.ndarray:
    """Return a nonzero int64 hash of each group label, identical in every call and process."""
    check_no_missing_labels(groups, "groups")
    labels = np.asarray(groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must be 1-D, with one label per row, got shape {labels.shape}.")
    codes, unique_labels = pd.factorize(labels)
    return np.array([_hash_label(label) for label in unique_labels.tolist()], np.int64)[codes]


def _hash_label(label: Any) -> int:
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    digest = hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) | 1


def _find_first_occurrences(values: np.ndarray) -> np.ndarray:
    """For each element of a 1-D array or row of a 2-D array, return its first index."""
    if values.ndim == 2:  # compare each row as one byte string
        values = np.ascontiguousarray(values).view(f"V{values.shape[1] * values.itemsize}")[:, 0]
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]


@np.errstate(over="ignore")
def _hash_rows(X: np.ndarray) -> np.ndarray:
    """Return a multiplicative uint32 hash of the sum of each row's float32 bit patterns."""
    bits = np.ascontiguousarray(X, dtype=np.float32).view(np.uint32)
    return bits.sum(axis=1, dtype=np.uint32) * np.uint32(2654435761)
