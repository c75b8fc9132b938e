"""The groups of steps, such as subjects, that cross-validation holds out whole."""

__lazy_modules__ = ["pandas"]

from typing import Any

import numpy as np
import pandas as pd

from .._data.collection import SeriesCollection
from .._io.tables import check_index_aligned
from .._linear_model.samples import compute_group_keys
from .._utils.arrays import is_series_list
from .._utils.dataframes import get_pandas_index
from .targets import StreamTargets

# Without `groups`, each series is a group if there are this many, and if the other series can
# train a model for most targets: they must hold a part of the steps of the target's class.
_MIN_SERIES = 3
_MIN_CLASS_FRACTION_ELSEWHERE = 0.25
_MIN_PREDICTABLE_FRACTION = 0.8


def resolve_groups(
    groups: Any, collection: SeriesCollection, targets: StreamTargets
) -> np.ndarray | None:
    """Return the group index of each step, or None if blocks of steps must be held out instead."""
    if groups is not None:
        return _parse_groups(groups, collection, targets)
    if len(collection) < _MIN_SERIES:
        return None
    series_indices = np.arange(len(collection)).repeat(collection.lengths)
    mask = targets.sample_mask
    codes = targets.values[mask] if targets.n_classes else np.zeros(mask.sum(), np.intp)
    counts = _count_classes(series_indices[mask], codes)
    is_predictable = counts <= (1 - _MIN_CLASS_FRACTION_ELSEWHERE) * counts.sum(axis=0)
    is_sufficient = counts[is_predictable].sum() >= _MIN_PREDICTABLE_FRACTION * counts.sum()
    return series_indices if is_sufficient and len(counts) >= _MIN_SERIES else None


def assign_group_folds(groups: np.ndarray, codes: np.ndarray, max_folds: int) -> list[np.ndarray]:
    """Return the row indices of each fold, which consists of whole groups.

    The groups are assigned in rotation, in the order of their most frequent class index in `codes`,
    so that a class that fills whole groups is spread over the folds.
    """
    counts = _count_classes(groups, codes)
    ranks = np.argsort(np.argsort(counts.argmax(axis=1), kind="stable"))
    n_folds = min(max(len(counts), 2), max_folds)
    folds = ranks[np.unique(groups, return_inverse=True)[1]] % n_folds
    return [np.flatnonzero(folds == fold) for fold in range(n_folds)]


def _parse_groups(groups: Any, collection: SeriesCollection, targets: StreamTargets) -> np.ndarray:
    """Validate one label per series of a list, or per row of one series, and return step codes."""
    n_labels = len(collection) if collection.is_list else len(targets.sample_mask)
    if is_series_list(groups) or np.shape(groups) != (n_labels,):
        actual = "a list of arrays" if is_series_list(groups) else f"shape {np.shape(groups)}"
        raise ValueError(
            f"groups must have one label for each of the {n_labels} "
            f"{'series' if collection.is_list else 'rows'} of X, got {actual}."
        )
    if not collection.is_list and collection.step_labels:
        check_index_aligned(collection.step_labels[0], get_pandas_index(groups), "groups")
    # Numbered by first occurrence, so that the folds do not depend on the type of the labels.
    codes = pd.factorize(compute_group_keys(groups))[0]
    if collection.is_list:
        codes = codes.repeat(collection.lengths)
    if np.ptp(codes[targets.sample_mask]) == 0:
        raise ValueError(
            "All steps with a target have the same label in groups, so no group can be held out. "
            "Pass at least 2 groups, or groups=None to validate on blocks of steps."
        )
    return codes


def _count_classes(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the ``(n_groups, n_classes)`` row counts of the groups that occur, in sorted order."""
    shape = (groups.max(initial=0) + 1, codes.max(initial=0) + 1)
    counts = np.bincount(groups * shape[1] + codes, minlength=shape[0] * shape[1]).reshape(shape)
    return counts[counts.any(axis=1)]
