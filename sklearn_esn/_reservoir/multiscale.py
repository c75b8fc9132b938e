"""Multiscale input weights: each unit applies a random dilated filter around the current step.

A unit is a soft threshold on its filter's response. The threshold is a random quantile of the
responses to the training data, and the gain is proportional to their density at that quantile, so
that both low-amplitude and high-amplitude parts of a signal are resolved by some units.

The constants were tuned on two thirds of the 54 datasets of ``benchmarks/accuracy.py``.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data.ragged import RaggedArray
from .._engine import N_COLUMN_SHARING_UNITS
from .weights import Seeds

N_TAPS = 7  # per filter and channel
MAX_SPAN = 4096  # time steps between a filter's first and last tap
_MAX_CHANNELS = 6  # per filter
_N_RESPONSES = 128  # sampled per filter to calibrate its threshold and gain
_DENSITY_BANDWIDTH = 18  # ranks on each side of a threshold over which the density is estimated


class FilterConfig(NamedTuple):
    """Hyperparameters of the random filters."""

    # The widest span over the median sequence length. Taps in the padding encode the position.
    relative_span: float = 1.7
    lowpass_fraction: float = 0.1  # of the filters, whose taps are not centered to sum to zero
    gain: float = 3.0  # of a unit whose responses have the density of a standard normal at 0


def draw_multiscale_weights(
    config: FilterConfig,
    n_units: int,
    stride: int,
    sample: RaggedArray,
    channel_weights: np.ndarray,
    input_scaling: np.ndarray,
    seeds: Seeds,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return time-major input weights over a centered window, and the bias of each unit.

    `sample` holds standardized training sequences. `channel_weights` scale how often and how
    strongly each channel is used, and `input_scaling` multiplies its calibrated weights.
    """
    rng = seeds.make_rng("input")
    filters = _draw_filters(config, n_units, stride, sample, channel_weights, rng)
    responses, ranks, jitter = _sample_responses(filters, sample, seeds)
    gains = config.gain / _estimate_local_std(responses, ranks)
    channels = filters.indices % len(input_scaling)
    filters.data *= gains.repeat(np.diff(filters.indptr)) * input_scaling[channels]
    if input_scaling.min() == input_scaling.max() > 0:  # the responses keep their order
        return filters, jitter - gains * input_scaling[0] * _compute_thresholds(responses, ranks)
    return filters, compute_multiscale_bias(filters, sample, seeds)


def compute_multiscale_bias(
    input_weights: sparse.csr_array, sample: RaggedArray, seeds: Seeds
) -> np.ndarray:
    """Return the bias that places each unit's threshold at a random quantile of its responses."""
    responses, ranks, jitter = _sample_responses(input_weights, sample, seeds)
    return jitter - _compute_thresholds(responses, ranks)


def _draw_filters(
    config: FilterConfig,
    n_units: int,
    stride: int,
    sample: RaggedArray,
    channel_weights: np.ndarray,
    rng: np.random.Generator,
) -> sparse.csr_array:
    """Return one filter per row, sorted by dilation, so that adjacent units have similar scales."""
    n_channels = len(channel_weights)
    channel_weights = channel_weights / channel_weights.max()
    # A group of adjacent units shares its tap positions, which the engine then loads once, but
    # only if that leaves enough groups to cover all dilations, channels and phases.
    is_shared = n_units >= N_COLUMN_SHARING_UNITS * max(8, channel_weights.sum(), 4 * stride)
    unit_groups = np.arange(n_units) // (N_COLUMN_SHARING_UNITS if is_shared else 1)
    groups = np.arange(unit_groups[-1] + 1)
    span = min(config.relative_span * np.median(sample.lengths), MAX_SPAN)
    max_dilation = max(span / (N_TAPS - 1), 1)
    dilations = ((max_dilation + 1) ** ((groups + 0.5) / len(groups))).astype(np.intp)
    offsets = dilations[:, None] * np.arange(N_TAPS)
    # Groups differ in phase, so that together they cover the time steps that the stride skips.
    offsets += (groups % min(stride, MAX_SPAN) - offsets[:, -1] // 2)[:, None]

    n_slots = min(round(channel_weights.sum()), _MAX_CHANNELS)  # a slot holds one channel
    is_used = np.arange(n_slots) < rng.integers(1, n_slots, len(groups), endpoint=True)[:, None]
    group_channels = np.zeros(is_used.shape, np.intp)
    group_channels[is_used] = _sample_channels(int(is_used.sum()), channel_weights, rng)
    units, slots = np.nonzero(is_used[unit_groups])
    channels = group_channels[unit_groups[units], slots][:, None]

    taps = rng.standard_normal((len(units), N_TAPS))
    is_zero_sum = rng.random(n_units) >= config.lowpass_fraction
    taps -= taps.mean(axis=1, keepdims=True) * is_zero_sum[units, None]
    taps *= channel_weights[channels]
    half_window = np.abs(offsets).max()
    columns = (offsets[unit_groups[units]] + half_window) * n_channels + channels
    indptr = np.searchsorted(units, np.arange(n_units + 1)) * N_TAPS
    shape = n_units, (2 * half_window + 1) * n_channels
    filters = sparse.csr_array((taps.ravel(), columns.ravel(), indptr), shape=shape)
    filters.sum_duplicates()
    return filters


def _sample_channels(size: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `size` shuffled channel indices, by systematic sampling proportional to `weights`."""
    cumulative = weights.cumsum()
    points = (np.arange(size) + rng.random()) * (cumulative[-1] / size)
    return rng.permutation(np.searchsorted(cumulative[:-1], points, side="right"))


def _sample_responses(
    filters: sparse.csr_array, sample: RaggedArray, seeds: Seeds
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each filter's sorted responses at random steps, a threshold rank, and bias jitter."""
    rng = seeds.make_rng("thresholds")
    n_units = filters.shape[0]
    n_channels = sample.values.shape[1]
    is_used = np.bincount(filters.indices) > 0
    steps, channels = np.divmod(np.flatnonzero(is_used)[:, None], n_channels)
    sequences = rng.integers(len(sample.lengths), size=_N_RESPONSES)
    lengths = sample.lengths[sequences]
    times = rng.integers(lengths) + (steps - filters.shape[1] // n_channels // 2)
    flat_indices = (sample.offsets[sequences] + times) * n_channels + channels
    inputs = sample.values.take(flat_indices, mode="clip") * ((times >= 0) & (times < lengths))
    columns = (is_used.cumsum() - 1)[filters.indices]
    compact = sparse.csr_array((filters.data, columns, filters.indptr), (n_units, len(inputs)))
    responses = compact @ inputs
    responses.sort(axis=1)
    ranks = rng.integers(_N_RESPONSES - 1, size=n_units)
    # Constant segments give tied responses. Without jitter, rounding would decide their side.
    return responses, ranks, 0.02 * rng.standard_normal(n_units)


def _compute_thresholds(responses: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    units = np.arange(len(responses))
    return (responses[units, ranks] + responses[units, ranks + 1]) / 2


def _estimate_local_std(responses: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the std of the normal whose peak density equals each row's density at its rank."""
    units = np.arange(len(responses))
    low = np.maximum(ranks - _DENSITY_BANDWIDTH, 0)
    high = np.minimum(ranks + _DENSITY_BANDWIDTH, _N_RESPONSES - 1)
    inverse_density = (responses[units, high] - responses[units, low]) / (high - low) * _N_RESPONSES
    # The floor keeps the std above rounding error. It is higher for ties, which have no density.
    floors = np.maximum(-responses[:, 0], responses[:, -1])
    floors *= np.where(inverse_density > 3e-7 * floors, 3e-5, 3e-2)
    std = inverse_density / np.sqrt(2 * np.pi) + floors
    return np.where(std > 1e-300, std, 1.0)
