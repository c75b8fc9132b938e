"""The state after a history: the inputs, and the measured outputs, that precede a series."""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._preprocessing.imputation import forward_fill
from .dates import check_dates_follow, get_date_range
from .model import StreamModel, append_channels, lag_values
from .runner import StreamState
from .screening import EXTRAPOLATION_LIMIT, is_outside

_CHECKED_STEPS = 200  # trailing steps of a history that are compared with the input bounds
# In standard deviations, about the width of the usual bounds. The history of a linear channel,
# which has far wider ones, must lie this near to the training mean or to the first row after it.
_MAX_LINEAR_DISTANCE = 10


def compute_history_state(
    model: StreamModel,
    history: SeriesCollection | None,
    history_y: Any = None,
    collection: SeriesCollection | None = None,
) -> StreamState:
    """Return the state from which `collection`, or one series if it is None, is run."""
    if history is None:
        if history_y is not None:
            raise ValueError("history_y requires history: the inputs at the same steps.")
        if collection is not None and not model.continues_training(collection):
            return model.make_initial_state()
        return model.compute_start_state(collection)
    if collection is not None:
        _check_alignment(model, history, collection)
    measured = None if history_y is None else _parse_measured_outputs(model, history, history_y)
    next_rows = [None] if collection is None else [series[0] for series in collection.series]
    pairs = enumerate(zip(history.series, next_rows, strict=True))
    ignored = [index for index, pair in pairs if _is_out_of_range(model, *pair)]
    history = _replace_series(model, history, ignored) if ignored else history

    state = model.make_initial_state(len(history))
    if screen := model.make_input_screen():
        screen = replace(screen, max_excursion_steps=np.inf)
        history, _ = screen.screen_series(history, state, model.missing)
    if measured is not None and model.feedback:
        for index, (inputs, outputs) in enumerate(zip(history.series, measured, strict=True)):
            series = replace(history, series=[inputs], dtype=np.dtype(float), is_list=False)
            series_state = _run_measured_series(model, series, outputs)
            state.assign_series(index, series_state)
            state.is_level_observed = series_state.is_level_observed and len(history) == 1
    elif model.readout is None:
        model.make_runner().warm_up(model.promote_dtype(history), state)
    else:
        model.compute_outputs(history, state)
    for index in ignored:
        state.assign_series(index, model.make_initial_state())
    return state


def _check_alignment(
    model: StreamModel, history: SeriesCollection, collection: SeriesCollection
) -> None:
    """Check that each series of `collection` has a history, and follows its dates."""
    if len(history) != len(collection):
        raise ValueError(
            f"history has {len(history)} series, expected {len(collection)}: one per input series."
        )
    for index in range(len(history)):
        past = get_date_range(history, index)
        check_dates_follow(past, collection, index, "history")
        if past and (dates := get_date_range(collection, index)):
            ranges = [past, dates, model.training_dates or past]
            past = past._replace(max_interval=max(item.max_interval for item in ranges))
            if not past.is_continued_by(dates):
                warnings.warn(
                    f"Rows are missing between history and the first date of X, "
                    f"{collection.step_labels[index][0]}. X is predicted as if none were.",
                    stacklevel=5,
                )


def _parse_measured_outputs(
    model: StreamModel, history: SeriesCollection, history_y: Any
) -> list[np.ndarray]:
    assert model.encoding is not None
    try:
        values = model.encoding.encode_targets(history_y, history).values
    except ValueError as error:
        raise ValueError(f"history_y is not a valid y for X=history. {error}") from None
    return RaggedArray(values.astype(np.float64), history.lengths).split()


def _is_out_of_range(model: StreamModel, series: np.ndarray, next_row: np.ndarray | None) -> bool:
    """Return True if most of the recent values of any non-constant channel are implausible."""
    network = model.network
    if network.input_bounds is None:
        return False
    mean = network.input_mean[: model.n_inputs]
    scale = network.input_scale[: model.n_inputs]
    bounds = network.input_bounds[:, : model.n_inputs]
    recent = series[-_CHECKED_STEPS:]
    is_implausible = is_outside(recent, mean + scale * bounds) & (bounds[0] < bounds[1])
    if next_row is not None:
        distances = np.minimum(np.abs(recent - mean), np.abs(recent - next_row))
        is_linear = np.abs(bounds).min(axis=0) >= EXTRAPOLATION_LIMIT
        is_implausible |= is_linear & (distances > _MAX_LINEAR_DISTANCE * scale)
    return bool((2 * is_implausible.sum(axis=0) > len(recent) + 1).any())


def _replace_series(
    model: StreamModel, history: SeriesCollection, ignored: list[int]
) -> SeriesCollection:
    """Warn about the `ignored` series, and replace them by the mean input, which is safe to run."""
    location = f" in series {ignored}" if history.is_list else ""
    warnings.warn(
        f"history lies far outside the range of the training input{location}, and is ignored. In "
        "a Pipeline, the steps before the predictor do not transform it: pass "
        "history=pipeline[:-1].transform(past).",
        stacklevel=5,
    )
    series = list(history.series)
    for index in ignored:
        series[index] = np.broadcast_to(model.fill_values[: model.n_inputs], series[index].shape)
    return replace(history, series=series)


def _run_measured_series(
    model: StreamModel, collection: SeriesCollection, measured: np.ndarray
) -> StreamState:
    """Return the state after one series, in which each `measured` output but NaN is fed back."""
    state = model.make_initial_state()
    is_missing = np.isnan(measured)
    is_complete = ~is_missing.any(axis=1)
    if state.levels is not None:
        errors = measured - model.compute_outputs(collection, state)
        state.levels += forward_fill(errors)[-1]
        state.is_level_observed = bool(is_complete[-1])
        return state
    # Complete rows are teacher-forced together. Others run freely up to the next measurement.
    is_partial = ~is_complete & ~is_missing.all(axis=1)
    stops = np.flatnonzero(np.diff(is_complete) | is_partial[:-1]) + 1
    feedback = state.last_inputs[0, model.n_inputs :]
    for start, stop in pairwise([0, *stops, len(measured)]):
        part = replace(collection, series=[collection.series[0][start:stop]])
        if is_complete[start]:
            previous = lag_values(measured[start:stop], part.lengths, feedback)
            model.make_runner().warm_up(append_channels(part, previous), state)
        else:
            model.compute_raw_outputs(part, state)
        np.copyto(feedback, measured[stop - 1], where=~is_missing[stop - 1])
    return state
