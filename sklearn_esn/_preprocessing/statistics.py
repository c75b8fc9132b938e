"""Per-channel mean, standard deviation and range, computed incrementally over batches."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

_CHUNK_VALUES = 2**16  # bounds the values that are reduced at a time, so that they stay in cache
_MIN_OUTLIER_SAMPLE = 20  # channels with fewer observations are not searched for outliers
_MAX_OUTLIER_SAMPLE = 20_000  # longer inputs are subsampled to about this many rows
# An outlier lies more than _FENCE_WIDTHS times the width of the central range outside that range.
# The central range excludes _TAIL_FRACTION of the values at each end.
_FENCE_WIDTHS = 10
_TAIL_FRACTION = 0.02
_MAX_DISTINCT_OUTLIERS = 10  # plus one per 1,000 rows; more than that are treated as signal
_MAX_SENTINEL_FRACTION = 0.25  # a more frequent extreme value is not a sentinel such as -9999
# A channel of at least _MIN_CONSTANT_ROWS rows is treated as constant if at most _MAX_DEVIATIONS
# of them differ from its median, which is too few to learn from.
_MIN_CONSTANT_ROWS = 100
_MAX_DEVIATIONS = 2


class ChannelStatistics(NamedTuple):
    """Statistics of each channel, ignoring NaN."""

    n_observed: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    value_range: np.ndarray  # (2, n_channels): minimum and maximum

    @property
    def scale(self) -> np.ndarray:
        """The divisor for standardization: `std`, or 1 where `std` is only rounding error."""
        floor = np.maximum(16 * np.finfo(float).eps * np.abs(self.mean), np.finfo(float).tiny)
        return np.where(self.std > floor, self.std, 1.0)


def merge_statistics(first: ChannelStatistics, second: ChannelStatistics) -> ChannelStatistics:
    """Return the statistics of the union of two samples."""
    n_observed = first.n_observed + second.n_observed
    weight = second.n_observed / np.maximum(n_observed, 1)
    mean_difference = second.mean - first.mean
    within_std = np.hypot(np.sqrt(1 - weight) * first.std, np.sqrt(weight) * second.std)
    std = np.hypot(within_std, np.sqrt(weight * (1 - weight)) * mean_difference)
    value_range = merge_ranges(first.value_range, second.value_range)
    return ChannelStatistics(n_observed, first.mean + weight * mean_difference, std, value_range)


def merge_ranges(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the smallest ``(2, n_channels)`` range that contains both. A NaN range is empty."""
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])


def widen_range(value_range: np.ndarray, n_widths: float = 1.0) -> np.ndarray:
    """Extend a ``(2, n_channels)`` range by `n_widths` times its width on both sides."""
    return value_range + np.multiply.outer([-n_widths, n_widths], value_range[1] - value_range[0])


def compute_statistics(batches: Iterable[np.ndarray]) -> ChannelStatistics:
    """Return the statistics of one or more ``(n_steps, n_channels)`` batches."""
    return functools.reduce(merge_statistics, map(_compute_chunk_statistics, _iter_chunks(batches)))


def _iter_chunks(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for batch in batches:
        n_rows = max(_CHUNK_VALUES // batch.shape[1], 256)
        yield from (batch[start : start + n_rows] for start in range(0, len(batch), n_rows))


def _compute_chunk_statistics(chunk: np.ndarray) -> ChannelStatistics:
    channels = np.array(chunk.T, np.float64, order="C")
    is_missing = np.isnan(channels)
    n_observed = np.full(len(channels), len(chunk))
    value_range = np.array([np.fmin.reduce(channels, axis=1), np.fmax.reduce(channels, axis=1)])
    if is_missing.any():
        n_observed -= is_missing.sum(axis=1)
        channels[is_missing] = 0
    # Dividing by the largest magnitude keeps the squares from overflowing or underflowing.
    max_abs = np.fmax(np.abs(value_range).max(axis=0), np.finfo(float).tiny)
    channels /= max_abs[:, None]
    mean = channels.sum(axis=1) / np.maximum(n_observed, 1)
    channels -= mean[:, None]
    channels[is_missing] = 0
    variance = np.einsum("ij,ij->i", channels, channels) / np.maximum(n_observed, 1)
    return ChannelStatistics(n_observed, mean * max_abs, np.sqrt(variance) * max_abs, value_range)


def compute_robust_statistics(get_batches: Callable[[], Iterable[np.ndarray]]) -> ChannelStatistics:
    """Return the statistics without rare outliers and sentinel values, in up to three passes."""
    statistics = compute_statistics(get_batches())
    n_observed, mean, std, value_range = statistics
    # Rare outliers lie many standard deviations from the mean. Frequent ones inflate the standard
    # deviation beyond the distance from the mean to the opposite extreme.
    distances = np.abs(value_range - mean)
    is_suspect = distances.max(axis=0) > np.minimum(5, np.sqrt(n_observed) / 2) * std
    is_suspect |= distances.min(axis=0) < 0.9 * std
    suspects = np.flatnonzero(is_suspect & (n_observed >= _MIN_OUTLIER_SAMPLE))
    if len(suspects) == 0:
        return statistics
    stride = math.ceil(n_observed.max() / _MAX_OUTLIER_SAMPLE)
    sample = np.concatenate([batch[::stride, suspects] for batch in get_batches()], dtype=float)
    allow_constant = stride == 1 and int((std > 0).sum()) > 1  # keep the only varying channel
    low, high = value_range.copy()
    for channel, column in zip(suspects, sample.T, strict=True):
        sorted_values = np.sort(column[~np.isnan(column)])
        low[channel], high[channel] = _compute_outlier_fences(sorted_values, allow_constant)
    if not ((value_range[0] < low) | (value_range[1] > high)).any():
        return statistics
    return compute_statistics(
        np.where((batch < low) | (batch > high), np.nan, batch) for batch in get_batches()
    )


def _compute_outlier_fences(values: np.ndarray, allow_constant: bool) -> tuple[float, float]:
    """Return the bounds outside which the sorted `values` are outliers.

    If `allow_constant`, both bounds of a nearly constant channel are its median.
    """
    if allow_constant and len(values) >= _MIN_CONSTANT_ROWS:
        median = values[len(values) // 2]
        if (values != median).sum() <= _MAX_DEVIATIONS:
            return median, median
    for end in (0, -1):  # count a repeated extreme, a possible sentinel, only once
        if len(values) and (is_repeat := values == values[end]).mean() <= _MAX_SENTINEL_FRACTION:
            is_repeat[end] = False
            values = values[~is_repeat]
    n_tail = math.ceil(_TAIL_FRACTION * len(values))
    if len(values) >= _MIN_OUTLIER_SAMPLE and (width := values[-1 - n_tail] - values[n_tail]) > 0:
        low, high = values[[n_tail, -1 - n_tail]] + _FENCE_WIDTHS * np.array([-width, width])
        outliers = np.unique(values[(values < low) | (values > high)])
        if len(outliers) <= _MAX_DISTINCT_OUTLIERS + len(values) // 1000:
            return low, high
    return -np.inf, np.inf
