"""Parsing of sequence input: arrays, lists of sequences, wide tables and nested tables.

A nested table has one row per sequence. Its columns of arrays are the channels, and its other
columns are static covariates.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.collection import SeriesCollection
from .._utils.arrays import check_input_shape, get_compute_dtype, is_series_list, to_numeric_array
from .._utils.columns import check_text_is_not_numeric, is_nested_column
from .._utils.dataframes import (
    check_unique_names,
    drop_arrow_index,
    get_column_names,
    get_pandas_index,
    is_dataframe,
    read_columns,
    read_non_numeric_columns,
    reorder_columns,
)
from .._utils.validation import check_integers, make_invalid_state_error
from .dask_arrays import is_dask_array, rechunk_by_sequence
from .tables import check_dates_sorted, check_feature_names, extract_dates

LONG_TABLE_HINT = (
    "If X is in long format, with one row per time step, convert it with "
    "sklearn_esn.datasets.to_sequences(X, id_column, time_column)."
)
_SHAPE_HINT = "Expected (sequences, time), (sequences, time, channels), or a list of sequences."
_RESHAPE_HINT = "X.reshape(1, -1) for one sequence, or use a Stream* estimator for per-step output."


def validate_sequences(estimator: Any, X: Any, *, reset: bool) -> SeriesCollection:
    """Parse `X` and check its channels against the fitted `estimator`, or record them (`reset`)."""
    sequences = parse_sequences(X)
    if reset:
        vars(estimator).pop("n_features_in_", None)
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_channels_in_ = sequences.n_channels
        estimator.channel_names_in_ = sequences.channel_names
        estimator.static_names_in_ = list(sequences.static_covariates)
    else:
        sequences = _match_names(sequences, estimator.channel_names_in_, estimator.static_names_in_)
    if sequences.n_channels != estimator.n_channels_in_:
        is_transposed = len(sequences.series[0]) == estimator.n_channels_in_
        raise ValueError(
            f"X has {sequences.n_channels} channel(s), but {type(estimator).__name__} was fitted "
            f"on {estimator.n_channels_in_}. The axes must be (sequences, time, channels)"
            + (f": {_get_transpose_hint(sequences)}." if is_transposed else ".")
        )
    if isinstance(X, SeriesCollection):  # the calling estimator has done the remaining checks
        return sequences
    if sequences.is_wide and (reset or hasattr(estimator, "n_features_in_")):
        names = get_column_names(drop_arrow_index(X))
        check_feature_names(estimator, names, sequences.series.shape[1], reset=reset)
    if reset and (message := _get_axis_warning(sequences)):
        warnings.warn(message, stacklevel=4)
    return sequences


def check_input_attributes(estimator: Any) -> None:
    """Raise ValueError if the attributes that `validate_sequences` records are inconsistent."""
    names = estimator.channel_names_in_
    check_integers(1, estimator.n_channels_in_)
    if names is not None and len(names) != estimator.n_channels_in_:
        raise make_invalid_state_error()


def parse_sequences(X: Any) -> SeriesCollection:
    """Check the shape of sequence input. Its values are validated later, batch by batch."""
    if isinstance(X, SeriesCollection):
        return X
    if is_dask_array(X):
        return _parse_array(rechunk_by_sequence(X))
    if is_dataframe(X):
        return _parse_sequence_table(drop_arrow_index(X))
    if is_series_list(X):
        return replace(_parse_list(list(X)), sample_labels=get_pandas_index(X))
    if isinstance(X, np.ndarray) and X.ndim == 2 and is_series_list(X[:1].ravel()):
        raise ValueError(
            "X is a 2-D array with a sequence in each cell. Pass pandas.DataFrame(X) instead, "
            "whose columns are treated as channels."
        )
    return _parse_array(to_numeric_array(X, "X"))


def _parse_array(array: np.ndarray) -> SeriesCollection:
    check_input_shape(array, "X", (2, 3), _SHAPE_HINT, _RESHAPE_HINT)
    is_wide = array.ndim == 2
    series = array[:, :, None] if is_wide else array
    return SeriesCollection(series, get_compute_dtype([array]), is_stream=False, is_wide=is_wide)


def _parse_list(items: list[Any]) -> SeriesCollection:
    series: list[np.ndarray] = []
    names = None
    for index, item in enumerate(items):
        location = f"Sequence {index} of X"
        if type(item) is not np.ndarray:
            item, dates = extract_dates(item, location)
            check_dates_sorted(dates, f"sequence {index} of X")
            names = names or get_column_names(item)
            item = reorder_columns(item, names, location)
        array = to_numeric_array(item, location)
        if array.ndim not in (1, 2) or array.size == 0:
            raise ValueError(
                f"{location} has shape {array.shape}, expected a non-empty array of shape (time,) "
                "or (time, channels)."
            )
        series.append(array[:, None] if array.ndim == 1 else array)
        if series[-1].shape[1] != series[0].shape[1]:
            raise ValueError(
                f"{location} has {series[-1].shape[1]} channels, but sequence 0 has "
                f"{series[0].shape[1]}. The shape must be (time, channels): transpose sequences "
                "of shape (channels, time)."
            )
    if not names or names == list(range(len(names))):  # pandas' default labels are not names
        names = None
    return SeriesCollection(series, get_compute_dtype(series), is_stream=False, channel_names=names)


def _parse_sequence_table(table: Any) -> SeriesCollection:
    if any(map(is_nested_column, read_non_numeric_columns(table).values())):
        return _parse_nested_table(table)
    try:
        array = to_numeric_array(table, "X")
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} {LONG_TABLE_HINT}") from error
    return replace(_parse_array(array), sample_labels=get_pandas_index(table))


def _parse_nested_table(table: Any) -> SeriesCollection:
    names = get_column_names(table) or []
    check_unique_names(names, "X")
    channels = {}
    static_covariates = {}
    for name, column in zip(names, read_columns(table), strict=True):
        if is_nested_column(column):
            channels[name] = [_parse_cell(cell, name, row) for row, cell in enumerate(column)]
        else:
            static_covariates[name] = _parse_static_column(column, name)
    series = []
    for row, cells in enumerate(zip(*channels.values(), strict=True)):
        if len(lengths := {len(cell) for cell in cells}) > 1:
            raise ValueError(
                f"The channels {list(channels)} in row {row} of X have {sorted(lengths)} steps. "
                "Resample them to equal lengths, or pad them with NaN and set missing='carry'."
            )
        series.append(cells[0][:, None] if len(cells) == 1 else np.array(cells).T)
    return SeriesCollection(
        series,
        get_compute_dtype(series),
        is_stream=False,
        channel_names=list(channels),
        sample_labels=get_pandas_index(table),
        static_covariates=static_covariates,
    )


def _parse_cell(cell: Any, name: Any, row: int) -> np.ndarray:
    is_float_array = type(cell) is np.ndarray and cell.dtype.kind == "f"
    array = cell if is_float_array else to_numeric_array(cell, f"Column {name!r} of X")
    if array.ndim != 1 or len(array) == 0:
        raise ValueError(
            f"Row {row} of column {name!r} of X has shape {array.shape}, expected a non-empty 1-D "
            "sequence. Use one column per channel, and remove rows that have no sequence."
        )
    return array


def _parse_static_column(column: Any, name: Any) -> np.ndarray:
    """Return numbers as float64, and labels as objects. A flag with nulls has three labels."""
    if isinstance(column, np.ndarray):
        values = to_numeric_array(column, f"Column {name!r} of X").astype(np.float64)
        is_null = np.isnan(values)
        is_nullable_flag = is_null.any() and set(values[~is_null].tolist()) == {0, 1}
        return values.astype(object) if is_nullable_flag else values
    if getattr(column, "categories", column).inferred_type.startswith(("date", "time", "period")):
        raise ValueError(
            f"Column {name!r} of X contains dates or times, which cannot be static covariates. "
            "Drop it, or derive numeric features from it."
        )
    check_text_is_not_numeric(column, name, "X")
    return np.asarray(column, object)


def _match_names(
    sequences: SeriesCollection, channel_names: list[Any] | None, static_names: list[Any]
) -> SeriesCollection:
    """Return `sequences` with the fitted channels, in order, and the fitted static covariates."""
    actual_names = sequences.channel_names
    static = sequences.static_covariates
    has_same_channels = None in (actual_names, channel_names) or actual_names == channel_names
    if has_same_channels and set(static) == set(static_names):
        return sequences
    if (
        actual_names is None
        or channel_names is None
        or {*actual_names, *static} != {*channel_names, *static_names}
    ):
        raise ValueError(
            f"X has the channels {actual_names or '(unnamed)'} and the static covariates "
            f"{list(static)}, expected {channel_names or '(unnamed)'} and {static_names}. Columns "
            "are matched by name: pass a table with the columns seen during fit."
        )
    if varying_names := [name for name in static_names if name in actual_names]:
        raise ValueError(
            f"Column {varying_names[0]!r} of X contains sequences, but was a static covariate "
            "during fit. Pass one value per row, or fit again with sequences in that column."
        )
    # In long format a constant channel is indistinguishable from a static covariate, so a fitted
    # channel may arrive as one. It is broadcast over the steps that are not padding.
    constant_names = [name for name in channel_names if name not in actual_names]
    series = list(sequences.series)
    for name in constant_names:
        constants = to_numeric_array(static[name], f"Column {name!r} of X")
        series = [
            np.column_stack([values, np.where(np.isnan(values).all(axis=1), np.nan, constant)])
            for values, constant in zip(series, constants, strict=True)
        ]
    order = [[*actual_names, *constant_names].index(name) for name in channel_names]
    return replace(
        sequences,
        series=[values[:, order] for values in series],
        channel_names=channel_names,
        static_covariates={name: static[name] for name in static_names},
    )


def _get_axis_warning(sequences: SeriesCollection) -> str | None:
    """Return a warning message if time appears to be on the wrong axis of the training data."""
    n_steps = int(sequences.lengths.max())
    n_channels = sequences.n_channels
    if sequences.is_wide and n_steps == 1:
        return (
            "X has one column, so each row is treated as a sequence of one step. If the rows are "
            "the time steps of one series, use a Stream* estimator such as StreamTransformer."
        )
    if n_channels <= n_steps or sequences.channel_names is not None:
        return None
    if n_steps == 1 or n_channels >= 16 * n_steps or _is_smoother_across_channels(sequences):
        return (
            f"Each sequence of X is read as {n_steps} step(s) of {n_channels} channels. The axes "
            "must be (sequences, time, channels). If time is the last axis, "
            f"{_get_transpose_hint(sequences)}."
        )
    return None


@np.errstate(all="ignore")
def _is_smoother_across_channels(sequences: SeriesCollection) -> bool:
    """Return True if adjacent channels differ less than half as much as adjacent time steps."""
    sample = [np.asarray(values, float) for values in sequences.series[:8]]

    def compute_mean_difference(axis: int) -> float:
        differences = np.concatenate([np.diff(values, axis=axis).ravel() for values in sample])
        return np.nan_to_num(np.abs(differences)).sum() / differences.size

    return bool(2 * compute_mean_difference(axis=1) < compute_mean_difference(axis=0))


def _get_transpose_hint(sequences: SeriesCollection) -> str:
    if isinstance(sequences.series, list):
        return "transpose each sequence with [np.transpose(sequence) for sequence in X]"
    if sequences.is_wide:
        return "pass a list with one (time, channels) array per sequence"
    return "swap the last two axes with X.transpose(0, 2, 1)"
