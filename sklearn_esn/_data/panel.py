"""The array input of the forecasting models: observed series and future covariates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._persistence import serializable
from .._utils.validation import check_integers, make_invalid_state_error
from .ragged import RaggedArray


@serializable
@dataclass(frozen=True)
class PanelData(RaggedArray):
    """Evenly spaced, non-empty series with their static covariates and calendar features.

    `values` is float64 of shape (n_rows, n_channels), with NaN for missing values.
    """

    static_covariates: np.ndarray  # (n_series, n_static_channels) float64; one-hot categories
    calendar: np.ndarray  # (n_rows, n_calendar_periods) float32: elapsed fraction of each period

    def check_state(self) -> None:
        check_integers(1, *self.lengths.tolist())
        has_all_rows = len(self.values) == len(self.calendar) == self.lengths.sum()
        if not has_all_rows or len(self.static_covariates) != self.n_series:
            raise make_invalid_state_error()

    def take(self, indices: np.ndarray, start: Any = 0, stop: Any = None) -> "PanelData":
        """Return steps ``[start, stop)`` of the series `indices`. The bounds may be per series."""
        rows, lengths = self.get_row_indices(indices, start, stop)
        static_covariates = self.static_covariates[indices]
        return PanelData(self.values[rows], lengths, static_covariates, self.calendar[rows])

    def append_rows(self, other: "PanelData", series_indices: np.ndarray) -> "PanelData":
        """Append series ``i`` of `other` to series ``series_indices[i]``, and return the result.

        New series must have consecutive indices from `n_series` on.
        """
        lengths = np.concatenate([self.lengths, other.lengths])
        row_series = np.concatenate([np.arange(self.n_series), series_indices]).repeat(lengths)
        order = np.argsort(row_series, kind="stable")
        new_static_covariates = other.static_covariates[series_indices >= self.n_series]
        return PanelData(
            values=np.concatenate([self.values, other.values])[order],
            lengths=np.bincount(row_series),
            static_covariates=np.concatenate([self.static_covariates, new_static_covariates]),
            calendar=np.concatenate([self.calendar, other.calendar])[order],
        )


class FutureCovariates(NamedTuple):
    """The future covariates and calendar features of the steps to forecast."""

    values: np.ndarray  # (n_series, n_steps, n_future_channels) float64, finite
    calendar: np.ndarray  # (n_series, n_steps, n_calendar_periods) float32
