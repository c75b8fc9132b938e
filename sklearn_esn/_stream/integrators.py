"""A test for targets that integrate the input, which tolerates measurement noise."""

import numpy as np
from scipy.signal import lfilter

from .._data.ragged import RaggedArray
from .._preprocessing.imputation import forward_fill
from .validation import BlockedSample

_FAST_TIME_CONSTANTS = (1, 2, 4, 8, 16)  # in steps: lags in series with the integrator
_SLOW_LENGTH_FRACTIONS = (1 / 3, 1 / 10, 1 / 30)  # of a span: the competing time constants
_MIN_ROWS_PER_FEATURE = 10
_MAX_RESERVOIR_ERROR_RATIO = 1.1  # to the out-of-fold error of the best reservoir
_MAX_LEAKY_ERROR_RATIO = 0.9  # to the error of each slow first-order lag


def is_integrator(sample: BlockedSample, reservoir_error: float) -> bool:
    """Return True if a linear integrator fits each output as well as any model that leaks.

    Within the training levels, a slow reservoir imitates an integrator, and validates better than
    a fit to noisy differences. This regression is on the levels, so noise does not accumulate.
    `reservoir_error` is the mean over the outputs of the squared error divided by the variance.
    """
    inputs = RaggedArray.from_arrays(sample.spans.series, float)
    n_features = inputs.values.shape[1] * (len(_FAST_TIME_CONSTANTS) + 1) + 1
    if len(sample.rows) < _MIN_ROWS_PER_FEATURE * (n_features + inputs.n_series):
        return False
    values = np.nan_to_num(forward_fill(inputs, np.nan))
    spans = inputs.with_values(values - values.mean(axis=0)).split()
    span_indices = np.searchsorted(inputs.ends, sample.rows, side="right")
    _, span_indices, counts = np.unique(span_indices, return_inverse=True, return_counts=True)

    def center_spans(columns: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(columns, np.cumsum(counts) - counts)
        return columns - (sums / counts[:, None])[span_indices]

    def filter_inputs(time_constant: float) -> np.ndarray:
        denominator = [1, 1 / time_constant - 1]
        return np.vstack([lfilter([1], denominator, span, axis=0) for span in spans])[sample.rows]

    y = center_spans(sample.y_true)
    common = [sample.rows[:, None], *map(filter_inputs, _FAST_TIME_CONSTANTS)]

    def compute_errors(time_constant: float) -> np.ndarray:
        features = center_spans(np.hstack([*common, filter_inputs(time_constant)]))
        features /= np.maximum(np.abs(features).max(axis=0), np.finfo(float).tiny)
        return np.square(y - features @ np.linalg.lstsq(features, y)[0]).mean(axis=0)

    errors = compute_errors(np.inf)
    variances = np.maximum(sample.y_true.var(axis=0), np.finfo(float).tiny)
    if (errors / variances).mean() > _MAX_RESERVOIR_ERROR_RATIO * reservoir_error:
        return False
    time_constants = np.maximum(np.multiply(_SLOW_LENGTH_FRACTIONS, inputs.lengths.max()), 1)
    leaky_errors = np.min([compute_errors(value) for value in time_constants], axis=0)
    return bool((errors < _MAX_LEAKY_ERROR_RATIO * leaky_errors).all())
