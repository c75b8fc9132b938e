"""Views: fixed transformations of a sequence, each of which is the input of its own reservoir.

A view function takes standardized sequences without missing values, and the median length of the
training sequences. It transforms each sequence independently of the others. The views and their
hyperparameters were chosen on two thirds of the 54 data sets of ``benchmarks/accuracy.py``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft

from .._data.ragged import RaggedArray
from .._reservoir.multiscale import FilterConfig
from .._utils.arrays import compute_offsets
from .._utils.jit import jit_kernel

_MAX_FRAME_SIZE = 4096  # time steps in one Fourier transform
_VARIANCE_FLOOR = 1e-8  # relative to the channel's variance; smaller ones are not amplified


def get_values(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the sequences unchanged."""
    return batch


def compute_differences(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the first differences, with 0 at the first step of each sequence."""
    differences = np.empty_like(batch.values)
    np.subtract(batch.values[1:], batch.values[:-1], out=differences[1:])
    differences[batch.offsets] = 0
    return batch.with_values(differences)


def compute_activity(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the square root of the absolute first differences."""
    values = compute_differences(batch, median_length).values
    return batch.with_values(np.sqrt(np.abs(values, out=values), out=values))


def compute_texture(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the sequences standardized by their centered moving mean and standard deviation."""
    radius = max(int(median_length**0.5), 2)
    residuals = batch.values - _compute_moving_means(batch.values, batch.lengths, radius)
    variances = _compute_moving_means(residuals * residuals, batch.lengths, radius)
    floors = 1e-3 * _compute_segment_means(variances, batch.offsets, batch.lengths)
    variances += (floors + _VARIANCE_FLOOR).repeat(batch.lengths, axis=0)
    return batch.with_values(np.divide(residuals, np.sqrt(variances, out=variances), out=residuals))


def compute_piecewise_means(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Downsample every sequence to the same number of segment means, at most `median_length`."""
    n_segments = median_length // max(round((median_length / 40) ** 0.6), 1)
    edges = np.arange(n_segments + 1) * batch.lengths[:, None] // n_segments
    edges += batch.offsets[:, None]
    # In a short sequence, an empty segment takes the value of the next step.
    sizes = np.maximum(np.diff(edges), 1).ravel()
    means = _compute_segment_means(batch.values, edges[:, :-1].ravel(), sizes)
    return RaggedArray(means, np.full(batch.n_series, n_segments))


def compute_shape(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the piecewise means, standardized per sequence."""
    downsampled = compute_piecewise_means(batch, median_length)
    values = downsampled.values
    lengths = downsampled.lengths
    values -= _compute_segment_means(values, downsampled.offsets, lengths).repeat(lengths, axis=0)
    variances = _compute_segment_means(values * values, downsampled.offsets, lengths)
    values /= np.sqrt(variances + _VARIANCE_FLOOR).repeat(lengths, axis=0)
    return downsampled


def compute_spectrum(batch: RaggedArray, median_length: int) -> RaggedArray:
    """Return the log amplitude spectrum, averaged over zero-padded frames of the median length."""
    n_rows, n_channels = batch.values.shape
    frame_size = min(median_length, _MAX_FRAME_SIZE)
    n_frames = -(-batch.lengths // frame_size)
    frame_offsets = compute_offsets(n_frames)
    row_shifts = (frame_offsets * frame_size - batch.offsets).repeat(batch.lengths)
    frames = np.zeros((n_frames.sum() * frame_size, n_channels))
    frames[np.arange(n_rows) + row_shifts] = batch.values
    coefficients = fft.rfft(frames.reshape(-1, frame_size, n_channels), axis=1)
    power = coefficients.real**2 + coefficients.imag**2
    if len(power) > batch.n_series:
        power = np.add.reduceat(power, frame_offsets)
    power *= (frame_size / batch.lengths)[:, None, None]
    log_amplitudes = np.log1p(np.sqrt(power, dtype=batch.values.dtype)).reshape(-1, n_channels)
    return RaggedArray(log_amplitudes, np.full(batch.n_series, power.shape[1]))


def _compute_segment_means(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, starts) / sizes[:, None].astype(values.dtype)


def _compute_moving_means(values: np.ndarray, lengths: np.ndarray, radius: int) -> np.ndarray:
    """Average each value with those of its sequence that are at most `radius` steps away."""
    means = np.empty_like(values)
    _write_moving_means(values, lengths, radius, means)
    return means


@jit_kernel
def _write_moving_means(
    values: np.ndarray, lengths: np.ndarray, radius: int, out: np.ndarray
) -> None:
    for channel in range(values.shape[1]):
        start = 0
        for length in lengths:
            stop = start + length
            total = 0.0
            count = 0
            for row in range(start - radius, stop):
                if row + radius < stop:
                    total += values[np.uintp(row + radius), channel]
                    count += 1
                if row - radius > start:
                    total -= values[np.uintp(row - radius - 1), channel]
                    count -= 1
                if row >= start:
                    out[np.uintp(row), channel] = total / count
            start = stop


class ViewConfig(NamedTuple):
    """A view function and the hyperparameters of its reservoir."""

    transform: Callable[[RaggedArray, int], RaggedArray]
    size: float  # the number of units, relative to the "values" view
    prior: float  # the feature variance before validation, relative to the "values" view
    filters: FilterConfig = FilterConfig()
    preserves_steps: bool = True  # if True, the stride of the "values" view applies
    n_segments: int = 1
    poolings: tuple[str, ...] | None = None  # None uses the transformer's
    is_recurrent: bool = True  # if False, the units have neither a leak nor recurrent weights


_LOWPASS = FilterConfig(lowpass_fraction=0.5)
_SHORT_SPAN = FilterConfig(relative_span=0.2, lowpass_fraction=0)
_SEQUENCE_SPAN = FilterConfig(relative_span=1)
_LOW_GAIN = FilterConfig(relative_span=1, lowpass_fraction=0.3, gain=0.3)

# The names are hashed into the seeds, and the order is the order of the features.
VIEWS = {
    "values": ViewConfig(get_values, size=1, prior=1),
    "detail": ViewConfig(
        get_values,
        size=1 / 2,
        prior=0.4,
        filters=_SHORT_SPAN,
        poolings=("ppv", "power", "roughness"),
    ),
    "differences": ViewConfig(compute_differences, size=3 / 8, prior=0.6),
    "activity": ViewConfig(compute_activity, size=3 / 8, prior=0.3, filters=_LOWPASS),
    "texture": ViewConfig(compute_texture, size=1 / 2, prior=0.4, filters=_SEQUENCE_SPAN),
    "shape": ViewConfig(compute_shape, size=3 / 8, prior=0.5, preserves_steps=False),
    "parts": ViewConfig(
        compute_piecewise_means,
        size=1 / 8,
        prior=0.45,
        filters=_LOWPASS,
        preserves_steps=False,
        n_segments=3,
    ),
    "spectrum": ViewConfig(
        compute_spectrum, size=1 / 2, prior=0.5, filters=_LOWPASS, preserves_steps=False
    ),
    # Low-gain units do not saturate on the background signal, and without recurrence they do not
    # smooth it. So their maxima detect short, rare events.
    "peaks": ViewConfig(
        get_values, size=1 / 4, prior=0.15, filters=_LOW_GAIN, poolings=("max",), is_recurrent=False
    ),
    "static": ViewConfig(get_values, size=1, prior=1),  # has no time steps: see static.py
}
