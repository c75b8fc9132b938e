"""Signal quality codes, and the faults that show in unfiltered samples: missing, flat and clipped.

Quality is assessed per *frame* of 0.2 s. A frame is ``chunk[edges[i] : edges[i + 1]]``.
"""

from functools import partial

import numpy as np
from scipy import ndimage

from .._utils.jit import jit_kernel

QUALITY_NAMES = ("", "missing", "flat", "clipped", "noise", "fibrillation")
READABLE, MISSING, FLAT, CLIPPED, NOISE, FIBRILLATION = range(len(QUALITY_NAMES))

_FLAT_FRAMES = 7  # longer than the baseline between slow beats, which a coarse ADC makes constant
_MAX_MISSING_FRACTION = 0.1  # of a frame; shorter dropouts are interpolated
_MIN_SENTINEL_DISTANCE = 2  # between a missing-value code and the signal, in signal ranges

# Saturation (clipping) is detected in a sliding window. Amplitudes are relative to its range.
_SATURATION_FRAMES = 11
_MAX_SATURATED_FRACTION = 0.03  # of the samples; less only flattens the tips of the tallest beats
_MIN_SATURATION_STEP = 0.03  # change in the 8 ms before the signal reaches its limit
# Soft saturation: chosen on both leads of MIT-BIH's DS1 records, unmodified and clipped.
_MAX_OVERSHOOTS = 4  # samples of a frame that may exceed the limit
_LIMIT_TOLERANCE = 0.015  # distance within which a sample is at the limit
_MIN_CONCENTRATION = 0.75  # samples within 1 tolerance over those within 4; a smooth peak has 0.5
_MIN_LIMIT_HEIGHT = 0.2  # above the median, because a quiet baseline is concentrated too
_MAX_SOFT_SATURATED_FRACTION = 0.05
_SAMPLES_PER_FRAME = 50  # inspected for soft saturation, at any sampling rate


def replace_sentinels(chunk: np.ndarray) -> None:
    """Set to NaN all infinities, and an extreme value such as -9999 that is far from all others."""
    chunk[np.isinf(chunk)] = np.nan
    for extreme in np.fmin.reduce(chunk), np.fmax.reduce(chunk):
        is_extreme = chunk == extreme
        others = np.where(is_extreme, np.nan, chunk)
        low = np.fmin.reduce(others)
        high = np.fmax.reduce(others)
        if max(low - extreme, extreme - high) > _MIN_SENTINEL_DISTANCE * (high - low) > 0:
            chunk[is_extreme] = np.nan


def interpolate_missing(
    chunk: np.ndarray, is_excluded: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return `chunk` with NaN and the excluded frames interpolated, or zeros if nothing is left."""
    is_missing = np.isnan(chunk) | np.repeat(is_excluded, np.diff(edges))
    if not is_missing.any():
        return chunk
    if is_missing.all():
        return np.zeros_like(chunk)
    return np.interp(np.arange(len(chunk)), np.flatnonzero(~is_missing), chunk[~is_missing])


def assess_quality(chunk: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the quality of each frame of unfiltered samples."""
    starts = edges[:-1]
    sizes = np.diff(edges)
    is_missing = np.zeros(len(sizes), bool)
    if (is_nan := np.isnan(chunk)).any():
        is_dropout = ndimage.grey_opening(is_nan, sizes[0] // 40 + 1)  # longer than 5 ms
        is_missing = np.add.reduceat(is_dropout, starts) > _MAX_MISSING_FRACTION * sizes
    maxima = np.nan_to_num(np.fmax.reduceat(chunk, starts), nan=-np.inf)
    minima = np.nan_to_num(np.fmin.reduceat(chunk, starts), nan=np.inf)
    high = ndimage.maximum_filter1d(maxima, _FLAT_FRAMES)
    low = ndimage.minimum_filter1d(minima, _FLAT_FRAMES)
    is_flat = ndimage.maximum_filter1d(high == low, _FLAT_FRAMES)

    high = ndimage.maximum_filter1d(maxima, _SATURATION_FRAMES)
    low = ndimage.minimum_filter1d(minima, _SATURATION_FRAMES)
    resolution = _find_smallest_step(chunk)
    is_resolved = resolution < _LIMIT_TOLERANCE * (high - low)  # or else repeats are quantization
    fraction = np.zeros(len(sizes))
    for limits, extremes in (high, maxima), (low, minima):
        counts = np.zeros(len(sizes))
        onset_steps = np.zeros(len(sizes))
        frames = np.flatnonzero(is_resolved & (extremes == limits))
        _count_samples_at_limit(chunk, edges, frames, limits, counts, onset_steps)
        # A signal reaches a saturation limit on a steep slope, unlike a noise-free baseline.
        has_steep_onset = onset_steps > _MIN_SATURATION_STEP * abs(high - low)
        has_limit = ndimage.maximum_filter1d(has_steep_onset, _SATURATION_FRAMES) & ~is_flat
        fraction += counts / sizes * has_limit
    mean_fraction = ndimage.uniform_filter1d(fraction, _SATURATION_FRAMES)
    is_clipped = (fraction > 0) & (mean_fraction > _MAX_SATURATED_FRACTION)
    is_clipped |= _detect_soft_saturation(chunk, edges, is_flat | is_missing, resolution)
    is_clipped = ndimage.maximum_filter1d(ndimage.grey_closing(is_clipped, _SATURATION_FRAMES), 3)

    masks = [ndimage.maximum_filter1d(mask, 3) for mask in (is_missing, is_flat, is_clipped)]
    return np.select(masks, [MISSING, FLAT, CLIPPED], READABLE)


@jit_kernel
def _find_smallest_step(chunk: np.ndarray) -> float:
    """Return the smallest nonzero difference between consecutive samples."""
    smallest = np.inf
    for i in range(1, len(chunk)):
        step = abs(chunk[i] - chunk[i - 1])
        smallest = min(smallest, step if step > 0 else np.inf)
    return smallest


@jit_kernel
def _count_samples_at_limit(
    chunk: np.ndarray,
    edges: np.ndarray,
    frames: np.ndarray,
    limits: np.ndarray,
    counts: np.ndarray,
    onset_steps: np.ndarray,
) -> None:
    """Count the samples of `frames` that repeat the limit, and find their largest 8 ms change."""
    lag = max((edges[1] - edges[0]) // 25, 2)
    for frame in frames:
        for i in range(max(edges[frame], lag), edges[frame + 1]):
            if chunk[i] == limits[frame] and chunk[i] == chunk[i - 1]:
                counts[frame] += 1
                if abs(chunk[i] - chunk[i - lag]) > onset_steps[frame]:
                    onset_steps[frame] = abs(chunk[i] - chunk[i - lag])


@jit_kernel
def _subsample_frames(chunk: np.ndarray, edges: np.ndarray, frames: np.ndarray) -> None:
    for frame in range(len(frames)):
        size = edges[frame + 1] - edges[frame]
        for i in range(_SAMPLES_PER_FRAME):
            frames[frame, i] = chunk[edges[frame] + i * size // _SAMPLES_PER_FRAME]


@jit_kernel
def _measure_concentration(
    frames: np.ndarray, limits: np.ndarray, tolerances: np.ndarray, fractions: np.ndarray
) -> None:
    """Write the fraction of each frame's samples that is within its tolerance of its limit."""
    for frame in range(len(frames)):
        count = 0
        for i in range(_SAMPLES_PER_FRAME):
            count += abs(frames[frame, i] - limits[frame]) < tolerances[frame]
        fractions[frame] = count / _SAMPLES_PER_FRAME


def _detect_soft_saturation(
    chunk: np.ndarray, edges: np.ndarray, is_excluded: np.ndarray, resolution: float
) -> np.ndarray:
    """Return a mask of the frames whose samples are concentrated near an extreme value.

    This finds saturation after resampling or added noise, when no two samples are exactly equal.
    """
    frames = np.empty((len(is_excluded), _SAMPLES_PER_FRAME))
    _subsample_frames(interpolate_missing(chunk, is_excluded, edges), edges, frames)
    frames.sort()
    running_max = partial(ndimage.maximum_filter1d, size=_SATURATION_FRAMES)
    running_mean = partial(ndimage.uniform_filter1d, size=_SATURATION_FRAMES)
    value_range = running_max(frames[:, -1]) + running_max(-frames[:, 0])
    tolerance = np.clip(0.8 * resolution, _LIMIT_TOLERANCE * value_range, 0.2 * value_range)
    tolerance[is_excluded] = 0
    fraction, at_limit, near_limit = np.zeros((3, len(frames)))
    for sign, descending in (1, frames[:, ::-1]), (-1, frames):  # the upper limit, then the lower
        limit = sign * running_max(sign * descending[:, _MAX_OVERSHOOTS])
        _measure_concentration(frames, limit, tolerance, at_limit)
        _measure_concentration(frames, limit, 4 * tolerance, near_limit)
        baseline = np.median(descending[:, _SAMPLES_PER_FRAME // 2 - 1])
        is_high = sign * (limit - baseline) > _MIN_LIMIT_HEIGHT * value_range
        is_concentrated = running_mean(at_limit) > _MIN_CONCENTRATION * running_mean(near_limit)
        fraction += at_limit * (is_high & is_concentrated)
    is_saturated = (fraction > 0) & (running_mean(fraction) > _MAX_SOFT_SATURATED_FRACTION)
    # The test misses the ends of a saturated segment, and brief saturation within it.
    is_saturated = ndimage.grey_closing(is_saturated, 2 * _SATURATION_FRAMES + 1)
    return ndimage.maximum_filter1d(is_saturated, 5)
