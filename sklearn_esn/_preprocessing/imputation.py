"""Imputation of missing values."""

from typing import Any

import numpy as np

from .._data.ragged import RaggedArray


def forward_fill(data: RaggedArray | np.ndarray, initial: Any = 0.0) -> np.ndarray:
    """Return the values of `data`, with each NaN replaced by the last observation in its series.

    A ``(n_steps, n_channels)`` array is one series. Leading NaN become `initial`, which broadcasts
    to ``(n_series, n_channels)``. Values without NaN are not copied.
    """
    values = data.values if isinstance(data, RaggedArray) else data
    if not np.isnan(values).any():
        return values
    offsets = data.offsets if isinstance(data, RaggedArray) else [0]
    values = values.copy()
    values[offsets] = np.where(np.isnan(values[offsets]), initial, values[offsets])
    observed_rows = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(observed_rows), axis=0)
