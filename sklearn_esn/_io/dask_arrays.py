"""Blockwise map and tree reduction over the sequences of a Dask array.

All task inputs are in the graph and nothing is scattered, so the scheduler can recompute whatever
a failed worker held. Dask is optional, and is imported only when a Dask array is passed.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.collection import SeriesCollection
from .._utils.arrays import compute_offsets, to_numeric_array
from .._utils.blas import call_with_one_blas_thread, limit_blas_threads

_FAN_IN = 4  # bounds the partial results that one reduction task holds and merges


def is_dask_array(data: Any) -> bool:
    """Return True if `data` is a Dask array, without importing Dask."""
    return isinstance(data, getattr(sys.modules.get("dask.array"), "Array", ()))


def rechunk_by_sequence(X: Any) -> Any:
    """Return `X` as a numeric Dask array that is chunked only along axis 0, in known sizes."""
    if X.ndim == 1 and X.dtype.kind == "O":
        raise ValueError(
            "X is a Dask array of dtype object, expected a rectangular array. Pad the shorter "
            "sequences with trailing NaN."
        )
    meta = to_numeric_array(np.empty((0,) * X.ndim, X.dtype), "X")
    X = X.map_blocks(to_numeric_array, "X", meta=meta)
    if np.isnan(X.size):
        X.compute_chunk_sizes()
    if X.ndim < 2 or X.size == 0:  # the caller rejects these shapes
        return X
    has_split_sequences = X.npartitions > X.numblocks[0]
    row_chunks = "auto" if has_split_sequences else tuple(size for size in X.chunks[0] if size > 0)
    return X.rechunk((row_chunks, *X.shape[1:]))


def compute_dask_arrays(*values: Any) -> tuple[Any, ...]:
    """Return `values` with all Dask arrays among them computed, in one pass over their graphs."""
    if not any(map(is_dask_array, values)):
        return values
    import dask

    return dask.compute(*values, traverse=False)


def map_sequences(
    function: Callable[..., np.ndarray], sequences: SeriesCollection, template_row: np.ndarray
) -> Any:
    """Lazily concatenate ``function(sequences=block)``, whose rows are like `template_row`."""
    import dask.array

    tasks = _make_block_tasks(function, sequences)
    blocks = [
        dask.array.from_delayed(task, (size, *template_row.shape), meta=template_row[None][:0])
        for task, size in zip(tasks, sequences.series.chunks[0], strict=True)
    ]
    return dask.array.concatenate(blocks)


def map_scores(function: Callable[..., np.ndarray], scores: Any, *args: Any) -> Any:
    """Return the row-wise ``function(scores, *args)``, lazily if `scores` is a Dask array."""
    if not is_dask_array(scores):
        return function(scores, *args)
    template = function(np.zeros((1, scores.shape[1]), scores.dtype), *args)
    chunks = scores.chunks[0], *template.shape[1:]
    drop_axis = [1] if template.ndim == 1 else []
    return scores.map_blocks(function, *args, chunks=chunks, drop_axis=drop_axis, meta=template[:0])


def reduce_sequences[T](
    function: Callable[..., T],
    merge: Callable[[T, T], T],
    sequences: SeriesCollection,
    **sample_arrays: np.ndarray | None,
) -> T:
    """Merge ``function(sequences=block, **sample_arrays)`` over all blocks, in a fixed order.

    Each of `sample_arrays` has one row per sequence, and is sliced to the block.
    """
    import dask

    tasks = _make_block_tasks(function, sequences, **sample_arrays)
    while len(tasks) > 1:
        groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
        tasks = [dask.delayed(functools.reduce)(merge, group) for group in groups]
    with limit_blas_threads():  # for the threaded scheduler; worker processes set their own limit
        return tasks[0].compute()


def _make_block_tasks(
    function: Callable[..., Any], sequences: SeriesCollection, **sample_arrays: np.ndarray | None
) -> list[Any]:
    import dask

    # As a separate graph node, the model is sent once per worker instead of once per block.
    shared = dask.delayed([function, dataclasses.replace(sequences, series=None)], traverse=False)
    sizes = np.array(sequences.series.chunks[0])
    blocks = sequences.series.to_delayed().ravel()
    tasks = []
    for block, start, size in zip(blocks, compute_offsets(sizes), sizes, strict=True):
        block_arrays = {
            name: None if array is None else array[start : start + size]
            for name, array in sample_arrays.items()
        }
        tasks.append(dask.delayed(_run_block_task)(shared, block, int(start), **block_arrays))
    return tasks


def _run_block_task(shared: list[Any], block: np.ndarray, start: int, **block_arrays: Any) -> Any:
    function, template = shared
    source_indices = start + np.arange(len(block))
    sequences = dataclasses.replace(template, series=block, source_indices=source_indices)
    return call_with_one_blas_thread(function, sequences=sequences, **block_arrays)
