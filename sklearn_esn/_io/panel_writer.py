"""Conversion of forecast arrays to the container and dataframe library of the input."""

__lazy_modules__ = ["pandas"]

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._data.series_index import InputFormat, SeriesIndex
from .._time.frequency import factorize_ordinals
from .._utils.columns import write_column

_PANDAS_OUTPUT_LIBRARIES = "numpy", "pandas"  # input for which tables are returned as pandas


def format_forecasts(
    values: np.ndarray,
    series_index: SeriesIndex,
    time_ordinals: np.ndarray,
    target_names: list[Any],
    variants: Sequence[Any] | None = None,
) -> Any:
    """Return `values`, of shape (n_series, n_steps, n_targets), in the format of the input.

    `time_ordinals` has shape (n_series, n_steps). `variants`, such as quantile levels, label an
    extra last axis of `values`. Arrays keep that axis, and tables get one column per variant.
    """
    input_format = series_index.input_format
    if series_index.output_dtype != "float64":
        limit = np.finfo(series_index.output_dtype).max
        values = np.clip(values, -limit, limit).astype(series_index.output_dtype)
    is_1d = input_format.is_1d
    if input_format.library == "numpy":
        items = list(values[:, :, 0] if is_1d else values)
    else:
        names = target_names
        if variants is not None:
            names = [key if is_1d else f"{name}_{key}" for name in names for key in variants]
            values = values.reshape(*time_ordinals.shape, -1)
            is_1d = False
        if input_format.is_long_table:
            return _make_long_table(values, series_index, time_ordinals, names, is_1d)
        make_items = _make_pandas_items if input_format.library == "pandas" else _make_arrow_items
        items = make_items(values, series_index, time_ordinals, names, is_1d)
    if input_format.container == "dict":
        return dict(zip(series_index.ids, items, strict=True))
    return items if input_format.container == "list" else items[0]


def _make_pandas_items(
    values: np.ndarray, series_index: SeriesIndex, ordinals: np.ndarray, names: list, is_1d: bool
) -> list[Any]:
    """Return a Series or DataFrame per series. Those with the same times share their index."""
    time_column = series_index.input_format.time_column
    columns = pd.Index(names)
    indexes = {}
    items = []
    for position, (rows, series_id) in enumerate(zip(values, series_index.ids, strict=True)):
        frequency = series_index.timeline.get_frequency(position)
        if (key := (id(frequency), ordinals[position, 0])) not in indexes:
            indexes[key] = frequency.to_index(ordinals[position])
            if series_index.input_format.time_dtype is not None:
                steps = np.arange(len(rows))
                dtype = series_index.input_format.time_dtype
                indexes[key] = write_column(indexes[key], steps, "pandas", dtype)
        if is_1d:
            items.append(pd.Series(rows[:, 0], indexes[key], name=series_id, copy=False))
        elif time_column is None:
            items.append(pd.DataFrame(rows, indexes[key], columns, copy=False))
        else:
            targets = dict(zip(names, rows.T, strict=True))
            items.append(pd.DataFrame({time_column: indexes[key]} | targets))
    return items


def _make_arrow_items(
    values: np.ndarray, series_index: SeriesIndex, ordinals: np.ndarray, names: list, is_1d: bool
) -> list[Any]:
    """Return a polars or pyarrow series or table per series."""
    if is_1d:
        library = series_index.input_format.library
        return [
            nw.new_series(str(series_id or ""), rows, backend=library).to_native()
            for series_id, rows in zip(series_index.ids, values[:, :, 0], strict=True)
        ]
    if series_index.timeline.shared_frequency is None:  # their times differ in type
        rows = np.arange(len(series_index))[:, None]
        return [
            _make_long_table(values[i], series_index.take(i), ordinals[i], names, False)
            for i in rows
        ]
    table = _make_long_table(values, series_index, ordinals, names, is_1d)
    n_steps = ordinals.shape[1]
    return [table.slice(start, n_steps) for start in range(0, len(table), n_steps)]


def _make_long_table(
    values: np.ndarray, series_index: SeriesIndex, ordinals: np.ndarray, names: list, is_1d: bool
) -> Any:
    input_format = series_index.input_format
    rows = values.reshape(ordinals.size, -1)
    targets = dict(zip(names, rows.T, strict=True))
    series_indices = np.repeat(np.arange(len(series_index)), ordinals.shape[1])
    ids = make_id_columns(series_index, series_indices) if input_format.is_long_table else []
    times = make_time_column(series_index, series_indices, ordinals.ravel())
    if input_format.container == "levels":
        level_names = list(input_format.id_names)
        level_names.insert(input_format.time_level, times.name)
        ids.insert(input_format.time_level, times)
        index = pd.MultiIndex.from_arrays(ids, names=level_names)
        if is_1d:
            return pd.Series(rows[:, 0], index, name=input_format.series_name)
        return pd.DataFrame(targets, index)
    keys = dict(zip(input_format.id_names, ids, strict=True))
    if input_format.time_column is not None:
        return make_table(keys | {input_format.time_column: times} | targets, input_format)
    table = make_table(keys | targets, input_format)
    return table.set_axis(times) if series_index.timeline.frequencies[0].is_temporal else table


def make_table(columns: dict[Any, Any], input_format: InputFormat) -> Any:
    """Return a table of the input's library, or of pandas if the input was an array."""
    if input_format.library in _PANDAS_OUTPUT_LIBRARIES:
        return pd.DataFrame(columns)
    named = {str(name): column for name, column in columns.items()}
    return nw.from_dict(named, backend=input_format.library).to_native()


def make_column(
    values: Sequence[Any], indices: np.ndarray, input_format: InputFormat, dtype: Any = None
) -> Any:
    """Return ``values[indices]`` as a table column. `dtype` is an item of `id_dtypes`."""
    labels = pd.Index(list(values), tupleize_cols=False)
    return write_column(labels, indices, input_format.library, dtype)


def make_id_columns(series_index: SeriesIndex, series_indices: np.ndarray) -> list[Any]:
    """Return the ids of the series `series_indices`, with one column per id component."""
    input_format = series_index.input_format
    ids = series_index.ids if series_index.has_ids else range(len(series_index))
    components = list(zip(*ids, strict=True)) if len(input_format.id_names) > 1 else [ids]
    return [
        make_column(values, series_indices, input_format, dtype)
        for values, dtype in zip(components, input_format.id_dtypes or [None], strict=True)
    ]


def make_time_column(
    series_index: SeriesIndex, series_indices: np.ndarray, time_ordinals: np.ndarray
) -> Any:
    """Return `time_ordinals` as a column in the input's format. `series_indices` must be sorted."""
    input_format = series_index.input_format
    lengths = np.bincount(series_indices, minlength=len(series_index))
    parts = []
    indices = np.empty(len(time_ordinals), np.intp)
    n_labels = 0
    for frequency, _, rows in series_index.timeline.iter_groups(lengths):
        codes, uniques = factorize_ordinals(time_ordinals[rows])
        indices[rows] = n_labels + codes
        parts.append(frequency.to_labels(uniques))
        n_labels += len(uniques)
    kinds = {(part.inferred_type, getattr(part, "tz", None) is None) for part in parts if len(part)}
    if len(kinds) > 1 and input_format.library not in _PANDAS_OUTPUT_LIBRARIES:
        dtypes = sorted({str(part.dtype) for part in parts})
        raise ValueError(
            f"The times of the series have the types {dtypes}, which one {input_format.library} "
            "column cannot hold. Convert them to one type."
        )
    labels = parts[0].append(parts[1:])
    return write_column(labels, indices, input_format.library, input_format.time_dtype)
