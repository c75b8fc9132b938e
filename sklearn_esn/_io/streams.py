"""Parsing of stream input: one series, a list of series, or a single time step."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.collection import SeriesCollection
from .._utils.arrays import check_input_shape, get_compute_dtype, is_series_list, to_numeric_array
from .._utils.dataframes import get_column_names, get_pandas_index, is_dataframe, reorder_columns
from .tables import check_dates_sorted, check_feature_names, extract_dates

_SHAPE_HINT = "Expected shape (n_steps, n_channels), or a list of such arrays for several series."


def validate_streams(
    estimator: Any, X: Any, *, reset: bool, input_name: str = "X"
) -> SeriesCollection:
    """Parse `X` and check its channels against the fitted `estimator`, or record them (`reset`)."""
    fitted_names = None if reset else getattr(estimator, "feature_names_in_", None)
    # By scikit-learn's convention, a table X with permuted columns is rejected, not reordered.
    column_order = None if input_name == "X" and is_dataframe(X) else fitted_names
    streams = parse_streams(X, input_name, column_order)
    # If X was already parsed, the calling estimator has checked its names.
    names = fitted_names if X is streams else streams.channel_names
    check_feature_names(estimator, names, streams.n_channels, reset=reset)
    return streams


def parse_streams(
    X: Any, input_name: str = "X", channel_names: Sequence[Any] | None = None
) -> SeriesCollection:
    """Check the shapes and dates of stream input, without converting its values.

    The columns of each table are reordered to match `channel_names`, or else the first table.
    """
    if isinstance(X, SeriesCollection):
        return X
    is_list = is_series_list(X)
    first_names = None
    series: list[np.ndarray] = []
    step_labels = []
    for index, item in enumerate(X if is_list else [X]):
        location = f"Series {index} of {input_name}" if is_list else input_name
        dates = None
        if type(item) is not np.ndarray:
            item, dates = extract_dates(item, location)
            check_dates_sorted(dates, location)
            column_order = first_names if channel_names is None else channel_names
            item = reorder_columns(item, column_order, location)
            first_names = first_names or get_column_names(item)
        step_labels.append(get_pandas_index(item) if dates is None else dates)
        series.append(to_numeric_array(item, location))
        reshape = "to_frame()" if hasattr(item, "to_frame") else "np.reshape(X, (-1, 1))"
        check_input_shape(series[-1], location, (2,), _SHAPE_HINT, f"{reshape} for one channel.")
        if series[-1].shape[1] != series[0].shape[1]:
            raise ValueError(
                f"{location} has {series[-1].shape[1]} channels, but series 0 has "
                f"{series[0].shape[1]}."
            )
    return SeriesCollection(
        series,
        get_compute_dtype(series),
        is_stream=True,
        input_name=input_name,
        channel_names=first_names,
        is_list=is_list,
        step_labels=step_labels,
    )


def parse_sample(sample: Any, channel_names: Sequence[Any] | None, input_name: str) -> np.ndarray:
    """Convert one time step to an array. A dict, Series or one-row table is matched by name."""
    if isinstance(sample, Mapping) or (get_pandas_index(sample) is not None and sample.ndim == 1):
        sample = pd.DataFrame([dict(sample)])
    if is_dataframe(sample):
        sample = reorder_columns(extract_dates(sample, input_name)[0], channel_names, input_name)
    return to_numeric_array(sample, input_name)
