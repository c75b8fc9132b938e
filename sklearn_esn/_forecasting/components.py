"""The decomposition of any model's forecast into level, seasonality and covariate effects."""

from typing import Any

import numpy as np

from .._data.panel import FutureCovariates
from .._io.schema import Schema
from .closed_loop.model import get_scaler
from .protocol import SeriesState

_BASE_COMPONENTS = "level", "seasonality"
_FLAG_LEVEL = 0.25  # a 0/1 covariate has the baseline 0, unless it is 1 in three quarters of rows


def get_recent_covariates(state: SeriesState, schema: Schema) -> np.ndarray:
    """Return the ``(series, steps, future channels)`` last rows of any model's `state`."""
    channels = schema.future_channels
    if "values" in state:
        return state["values"][:, :, channels]
    return get_scaler(state, channels).inverse_transform(state["recent_rows"][:, :, channels])


def get_component_names(schema: Schema) -> list[Any]:
    names = schema.get_names(schema.future_columns)
    return [*_BASE_COMPONENTS, *(f"{n}_effect" if n in _BASE_COMPONENTS else n for n in names)]


def get_longest_period(model: Any) -> int:
    return int(np.max(model.season, initial=1))


def compute_components(
    model: Any, state: SeriesState, future: FutureCovariates, calendar: np.ndarray, schema: Schema
) -> np.ndarray:
    """Return ``(series, steps, targets, components)``: level, seasonality, each exog column.

    `calendar` covers the steps of `future` and two more of the longest seasonal periods.
    """
    n_steps = future.values.shape[1]
    widths = [schema.count_channels([column]) for column in schema.future_columns]
    column_indices = np.arange(len(widths)).repeat(widths)
    baseline = _compute_baseline(get_recent_covariates(state, schema), widths)

    def forecast_with(is_actual: np.ndarray) -> np.ndarray:
        values = np.where(is_actual, future.values, baseline)
        return model.forecast(state, FutureCovariates(values, future.calendar))

    # An effect is the change from switching a column to its actual values. Averaging over two
    # opposite orders splits each interaction equally, as Shapley values do.
    counts = range(len(widths) + 1)
    ascending = np.stack([forecast_with(column_indices < count) for count in counts], axis=-1)
    effects = np.diff(ascending)
    if len(widths) > 1:
        descending = np.stack([forecast_with(column_indices >= count) for count in counts], axis=-1)
        effects = (effects - np.diff(descending)) / 2

    level = ascending[..., 0]
    if (period := get_longest_period(model)) > 1:
        values = baseline.repeat(calendar.shape[1], axis=1)
        extended = model.forecast(state, FutureCovariates(values, calendar))
        means = np.lib.stride_tricks.sliding_window_view(extended, period, axis=1).mean(axis=-1)
        slopes = (means[:, period : period + n_steps] - means[:, :n_steps]) / period
        level = (
            means[:, :n_steps] - slopes * (period - 1) / 2
        )  # moved back from each window's center
    return np.concatenate([np.stack([level, ascending[..., 0] - level], axis=-1), effects], axis=-1)


def _compute_baseline(rows: np.ndarray, widths: list[int]) -> np.ndarray:
    """Return ``(series, 1, channels)``: the median of `rows`, or their most frequent category."""
    is_observed = ~np.isnan(rows)
    is_flag = (np.isin(rows.round(9), (0, 1)) | ~is_observed).all(axis=1, keepdims=True)
    n_observed = is_observed.sum(axis=1, keepdims=True)
    ranks = (np.where(is_flag, _FLAG_LEVEL, 0.5) * np.maximum(n_observed - 1, 0)).astype(np.intp)
    baseline = np.take_along_axis(np.sort(rows, axis=1), ranks, axis=1)
    for stop, width in zip(np.cumsum(widths), widths, strict=True):
        if width > 1:
            counts = np.nansum(rows[:, :, stop - width : stop], axis=1)
            # Rows without a category are all zeros, which may be the most frequent value.
            counts = np.column_stack([counts, n_observed[:, 0, stop - 1] - counts.sum(axis=1)])
            baseline[:, 0, stop - width : stop] = counts.argmax(axis=1)[:, None] == np.arange(width)
    # A series without observations takes the values of the others.
    is_known = ~np.isnan(baseline)
    pooled = np.nansum(baseline, axis=0) / np.maximum(is_known.sum(axis=0), 1)
    return np.where(is_known, baseline, pooled)
