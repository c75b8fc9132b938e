"""Signal processing of one lead: filtering, resampling and beat alignment.

A *sample* is an index into the recording, and a *position* is an index into the resampled lead.
A *frame* is 0.2 s of either.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.signal import butter, sosfiltfilt

from .._utils.blas import call_with_one_blas_thread, limit_blas_threads
from .._utils.jit import jit_kernel
from .._utils.parallel import MIN_THREAD_WORK, count_threads, run_jobs
from ._quality import READABLE, assess_quality, interpolate_missing, replace_sentinels

RESAMPLED_FS = 250  # Hz
FRAME_SIZE = 50  # positions

_PASSBAND = (0.8, 35)  # Hz: above respiratory baseline wander, below power-line interference
_MAX_THREADS = 4  # each holds a chunk in memory, and the Python parts do not scale further
_MAX_RAW_BEATS = 100  # averaging them reduces noise tenfold
_MIN_FS = 100
_MAX_FS = 20_000
_MIN_DURATION = 3  # seconds
_CHUNK_FRAMES = 3000  # a long recording is processed up to ten minutes at a time
_OVERLAP_FRAMES = 75  # on each side of a chunk, for the filter transients to decay
_SPLINE_POLE = np.sqrt(3) - 2  # of the filter that turns samples into cubic B-spline coefficients

_MAX_ALIGNMENT_SHIFT = int(0.08 * RESAMPLED_FS)  # between a given peak and its fiducial point
_SLOPE_SMOOTHING_SIGMA = 0.028 * RESAMPLED_FS  # merges the slopes of a QRS complex into one maximum
_ALIGNMENT_MARGIN = _MAX_ALIGNMENT_SHIFT + int(4 * _SLOPE_SMOOTHING_SIGMA)
_SMOOTHING_MATRIX = ndimage.gaussian_filter1d(
    np.eye(2 * _ALIGNMENT_MARGIN + 1), _SLOPE_SMOOTHING_SIGMA
)


@dataclass(frozen=True)
class FilteredLead:
    """A band-pass filtered lead, resampled to `RESAMPLED_FS`."""

    values: np.ndarray
    quality: np.ndarray  # per frame, an index into QUALITY_NAMES
    fs: float  # of the recording
    signal: np.ndarray  # the recording's unfiltered samples

    def to_samples(self, positions: np.ndarray) -> np.ndarray:
        """Return the recording's sample nearest to each position."""
        samples = np.rint(positions * (self.fs / RESAMPLED_FS)).astype(np.int64)
        return samples.clip(0, len(self.signal) - 1)

    def to_positions(self, samples: np.ndarray) -> np.ndarray:
        """Return the position nearest to each of the recording's samples."""
        positions = np.rint(samples * (RESAMPLED_FS / self.fs)).astype(np.int64)
        return positions.clip(0, len(self.values) - 1)

    def average_raw_beats(self, positions: np.ndarray, start: float, stop: float) -> np.ndarray:
        """Return the mean unfiltered beat from `start` to `stop` seconds around `positions`.

        The beats are first given the same norm and polarity.
        """
        positions = positions[:: -(-len(positions) // _MAX_RAW_BEATS)]
        offsets = np.arange(round(start * self.fs), round(stop * self.fs))
        samples = self.to_samples(positions)[:, np.newaxis] + offsets
        beats = self.signal.take(samples, mode="clip").astype(np.float64)
        for beat, is_finite in zip(beats, np.isfinite(beats), strict=True):
            if is_finite.any():
                beat[:] = np.interp(offsets, offsets[is_finite], beat[is_finite])
            else:
                beat[:] = 0
        shapes = normalize_rows(extract_windows(self.values, positions, np.arange(-20, 21)))
        signs = np.sign(np.linalg.eigh(shapes @ shapes.T)[1][:, -1])
        return signs @ normalize_rows(beats) / len(beats)

    def is_interrupted(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the intervals between `positions` that overlap an unreadable frame."""
        n_unreadable = np.r_[0, np.cumsum(self.quality != READABLE)]
        frames = positions.astype(np.int64) // FRAME_SIZE
        return n_unreadable[frames[1:] + 1] > n_unreadable[frames[:-1]]


def preprocess_lead(signal: ArrayLike, fs: float) -> FilteredLead:
    """Filter and resample a lead, and mark the frames that are missing, flat or clipped."""
    check_fs(fs)
    signal = _check_signal(signal, fs)
    values = np.empty(int((len(signal) - 1) * RESAMPLED_FS / fs) + 1, np.float32)
    quality = np.empty(-(-len(values) // FRAME_SIZE), np.int8)
    frame_starts = (np.arange(len(quality)) * (FRAME_SIZE * fs / RESAMPLED_FS)).astype(np.int64)
    frame_edges = np.r_[frame_starts, len(signal)]
    sos = _design_filter(float(fs))

    def process_chunk(core: slice, padded: slice) -> None:
        offset = frame_edges[padded.start]
        edges = frame_edges[padded.start : padded.stop + 1] - offset
        chunk = signal[offset : frame_edges[padded.stop]].astype(np.float64)
        replace_sentinels(chunk)
        chunk_quality = assess_quality(chunk, edges)
        quality[core] = chunk_quality[core.start - padded.start : core.stop - padded.start]
        # A step at the edge of an unreadable segment would cause ringing in the adjacent beats.
        chunk = interpolate_missing(chunk, chunk_quality != READABLE, edges)
        coefficients = sosfiltfilt(sos, chunk, padtype="even", padlen=int(2 * fs))
        step = fs / RESAMPLED_FS
        start = core.start * FRAME_SIZE
        output = values[start : core.stop * FRAME_SIZE]
        _evaluate_spline(np.pad(coefficients, 2, "edge"), start * step - offset + 2, step, output)

    map_chunks(process_chunk, len(quality))
    return FilteredLead(values, quality, float(fs), signal)


@cache
def _design_filter(fs: float) -> np.ndarray:
    """Return the second-order sections of the band-pass filter and of the spline prefilter."""
    highpass = butter(4, _PASSBAND[0], "highpass", fs=fs, output="sos")
    lowpass = butter(4, _PASSBAND[1], "lowpass", fs=fs, output="sos")
    return np.vstack([highpass, lowpass, [1 - _SPLINE_POLE, 0, 0, 1, -_SPLINE_POLE, 0]])


@jit_kernel
def _evaluate_spline(coefficients: np.ndarray, start: float, step: float, out: np.ndarray) -> None:
    """Write the cubic B-spline at the coordinates ``start + step * i`` to ``out[i]``."""
    for i in range(len(out)):
        coordinate = start + step * i
        index = min(max(int(coordinate), 1), len(coefficients) - 3)
        right = coordinate - index
        left = 1 - right
        out[i] = (
            coefficients[index - 1] * left * left * left
            + coefficients[index] * (4 + right * right * (3 * right - 6))
            + coefficients[index + 1] * (4 + left * left * (3 * left - 6))
            + coefficients[index + 2] * right * right * right
        ) * (1 / 6)


def map_chunks[Result](function: Callable[[slice, slice], Result], n_frames: int) -> list[Result]:
    """Call `function` with the frames of each chunk, without and with the overlap."""

    n_chunks = -(-n_frames // _CHUNK_FRAMES)
    size = -(-n_frames // n_chunks)  # equal sizes balance the threads

    def process_chunk(start: int) -> Result:
        stop = min(start + size, n_frames)
        padded = slice(max(start - _OVERLAP_FRAMES, 0), min(stop + _OVERLAP_FRAMES, n_frames))
        return function(slice(start, stop), padded)

    return map_threaded(process_chunk, range(0, n_frames, size))


def map_threaded[Result](function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Return ``list(map(function, items))``, computed on up to `_MAX_THREADS` threads."""
    results: dict[int, Result] = {}

    def process_items(indices: Iterator[int]) -> Iterator[None]:
        for index in indices:
            results[index] = call_with_one_blas_thread(function, items[index])
            yield

    n_threads = count_threads(_MAX_THREADS, len(items) * MIN_THREAD_WORK)
    with limit_blas_threads() if n_threads > 1 else nullcontext():
        run_jobs(range(len(items)), process_items, n_threads)
    return [results[index] for index in range(len(items))]


def check_fs(fs: float | None) -> None:
    """Raise ValueError unless `fs` is a supported sampling rate."""
    if not isinstance(fs, Real) or not _MIN_FS <= float(fs) <= _MAX_FS:
        raise ValueError(f"The sampling rate fs must be {_MIN_FS} to {_MAX_FS} Hz, not {fs!r}.")


def _check_signal(signal: ArrayLike, fs: float) -> np.ndarray:
    lead = np.asarray(signal).squeeze()
    if lead.dtype.kind not in "fiuO" or lead.ndim != 1:
        raise ValueError(
            f"signal must be one lead: real numbers of shape (samples,), not {lead.dtype} of shape "
            f"{np.shape(signal)}. Of several leads, pass one column, preferably lead II."
        )
    if len(lead) < _MIN_DURATION * fs:
        raise ValueError(
            f"The recording lasts {len(lead) / fs:.2g} s ({len(lead):,} samples at {fs:g} Hz), "
            f"but at least {_MIN_DURATION} s are required to compare its beats with each other."
        )
    if np.ma.is_masked(signal):
        return np.where(np.ma.getmaskarray(signal).squeeze(), np.nan, lead)
    return lead


def extract_windows(values: np.ndarray, positions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return ``values[positions[:, None] + offsets]``, interpolated at fractional positions."""
    windows = np.empty((len(positions), len(offsets)))
    _interpolate_windows(values, positions.astype(np.float64), offsets.astype(np.float64), windows)
    return windows


@jit_kernel
def _interpolate_windows(
    values: np.ndarray, positions: np.ndarray, offsets: np.ndarray, windows: np.ndarray
) -> None:
    for row in range(len(positions)):
        for column in range(len(offsets)):
            coordinate = min(max(positions[row] + offsets[column], 0.0), len(values) - 1.0)
            index = min(int(coordinate), len(values) - 2)
            weight = coordinate - index
            windows[row, column] = (1 - weight) * values[index] + weight * values[index + 1]


def find_fiducial_points(values: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Return the fractional position of the maximum smoothed squared slope near each peak.

    It depends neither on the polarity nor on which wave of the QRS complex the peak marks.
    """
    margin = _ALIGNMENT_MARGIN
    slopes = np.gradient(extract_windows(values, peaks, np.arange(-margin, margin + 1)), axis=1)
    energy = slopes**2 @ _SMOOTHING_MATRIX
    search = slice(margin - _MAX_ALIGNMENT_SHIFT, margin + _MAX_ALIGNMENT_SHIFT + 1)
    best = energy[:, search].argmax(axis=1) + search.start
    # Parabolic interpolation between the maximum and its two neighbors.
    left, center, right = (energy[np.arange(len(peaks)), best + step] for step in (-1, 0, 1))
    curvature = 2 * center - left - right
    fraction = np.divide(right - left, 2 * curvature, out=np.zeros(len(peaks)), where=curvature > 0)
    return (peaks + best - margin + fraction.clip(-0.5, 0.5)).clip(0, len(values) - 1)


def compute_medians(rows: np.ndarray) -> np.ndarray:
    """Return the median of each row. For short rows, sorting is faster than `numpy.median`."""
    rows = np.array(rows, order="C")
    rows.sort()
    return (rows[:, (rows.shape[1] - 1) // 2] + rows[:, rows.shape[1] // 2]) / 2


def center_rows(rows: np.ndarray) -> np.ndarray:
    """Subtract from each row its mean."""
    return rows - rows @ np.full((rows.shape[-1], 1), 1 / rows.shape[-1])


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Center the rows and scale them to unit norm, so that a dot product is a correlation."""
    rows = center_rows(rows)
    return rows / (np.sqrt(np.vecdot(rows, rows))[..., np.newaxis] + np.finfo(np.float32).tiny)
