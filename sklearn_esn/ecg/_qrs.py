"""The QRS detector: it scores the peaks of an envelope, and selects the best sequence of them.

Indices and durations are in *steps* of the envelope, which has half the rate of the resampled lead.
The constants were chosen by coordinate search on both leads of MIT-BIH's DS1 records, and on
synthetic signals with tall T waves, blocked P waves, tachycardias and gain changes.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks

from .._utils.jit import jit_inline, jit_kernel
from ._signal import FRAME_SIZE, RESAMPLED_FS, extract_windows

STEP_SIZE = 2  # positions
STEP_RATE = RESAMPLED_FS // STEP_SIZE  # Hz
FRAME_STEPS = FRAME_SIZE // STEP_SIZE

# A peak's threshold is the larger of two, relative to the QRS level and to the noise level.
_LEVEL_THRESHOLD = 0.18
_NOISE_THRESHOLD = 4.4
_MAX_THRESHOLD = 0.78  # of the QRS level; in a tachycardia the envelope has no quiet baseline
_MAX_SCORE = 1.2  # so that a tall artifact does not outweigh the rhythm
_REFRACTORY_PERIOD = 0.16 * STEP_RATE

# Rhythm penalties, per unit of log(RR interval / local RR interval) outside the free range.
_FREE_LOG_RR = (-0.57, 0.3)
_SHORT_RR_PENALTY = 1.5
_LONG_RR_PENALTY = 1.1
_MAX_LONG_RR_PENALTY = 1.0  # so that a pause is not filled with noise

# A peak near a larger one must reach a fraction of its size, or else it is its P or T wave.
_P_WINDOW = 0.26 * STEP_RATE
_MIN_SIZE_BEFORE = 0.74
_T_WINDOW = 0.34 * STEP_RATE
_MIN_SIZE_AFTER = 0.46
# A T wave may be larger than its QRS complex, but it is blunter, and recurs at the same delay.
_MAX_T_DELAY = 0.55 * STEP_RATE
_MAX_T_SHARPNESS = 0.6  # relative to its QRS complex
_EARLY_T_DELAY = 0.3 * STEP_RATE  # after which that limit decays, as ventricular beats are likelier
_T_SHARPNESS_DECAY = 0.08 * STEP_RATE
_MIN_T_RECURRENCE = 0.7  # fraction of the similar QRS complexes nearby
_N_T_NEIGHBORS = 20  # peaks on each side
# A small peak that is no larger than the P waves of the nearby beats is a blocked P wave.
_P_OFFSETS = np.arange(-int(0.3 * STEP_RATE), -int(0.11 * STEP_RATE))
_MAX_P_SIZE = 0.35  # of the QRS level
_P_TOLERANCE = 1.5

# Where the level drops, the gain may have changed, or only P waves or noise may remain.
_WEAK_LEVEL = 0.35  # of the size of the prominent beats
_MIN_PROMINENCE = 7  # size over noise level
_MIN_WEAK_SHAPE = 0.75  # sharpness over size, relative to that of the prominent beats


class Envelope(NamedTuple):
    """The curvature of a lead at the scale of a QRS complex, and its smoothed magnitude."""

    curvature: np.ndarray
    magnitude: np.ndarray

    def get_frames(self) -> np.ndarray:
        """Return the magnitude with one row per frame."""
        padding = -len(self.magnitude) % FRAME_STEPS
        return np.pad(self.magnitude, (0, padding), "edge").reshape(-1, FRAME_STEPS)


def compute_envelope(values: np.ndarray, lag: int = 8, width: int = 9) -> Envelope:
    """Return the second difference at `lag` positions, and its RMS over about `width` steps."""
    padded = np.pad(values, lag, "edge")
    outer = padded[: -2 * lag : STEP_SIZE] + padded[2 * lag :: STEP_SIZE]
    curvature = 2 * values[::STEP_SIZE] - outer
    window = np.convolve(np.ones(width) / width, np.ones(5) / 5)
    power = ndimage.correlate1d(np.square(curvature, dtype=np.float64), window)
    return Envelope(curvature, np.sqrt(power))


def find_qrs_complexes(
    values: np.ndarray, envelope: Envelope, is_readable: np.ndarray
) -> np.ndarray:
    """Return the step of each QRS complex in the frames that are `is_readable`."""
    peaks = find_peaks(envelope.magnitude, distance=0.9 * _REFRACTORY_PERIOD)[0]
    peaks = peaks[is_readable[peaks // FRAME_STEPS]]
    if len(peaks) < 3:
        return peaks[:0]
    levels, noise = _estimate_levels(envelope, is_readable, peaks)
    thresholds = np.clip(
        _NOISE_THRESHOLD * noise, _LEVEL_THRESHOLD * levels, _MAX_THRESHOLD * levels
    )
    sizes = envelope.magnitude[peaks]
    fine_magnitude = compute_envelope(values, lag=3, width=7).magnitude.astype(np.float32)
    shapes = extract_windows(fine_magnitude, peaks, np.arange(-3, 4)).max(axis=1) / sizes

    margins = sizes / thresholds
    _mask_waves(peaks, shapes, envelope.magnitude, margins)
    is_clear = margins > 1
    if is_clear.sum() < 3:
        return peaks[:0]
    is_small = sizes < _MAX_P_SIZE * levels
    margins[is_small & _match_p_waves(envelope.curvature, peaks, peaks[is_clear])] = 0

    rr_medians = ndimage.median_filter(np.diff(peaks[is_clear]), min(9, is_clear.sum() - 1))
    candidates = np.flatnonzero(margins > np.exp(-2 * _MAX_LONG_RR_PENALTY))
    local_rr = np.interp(peaks[candidates], peaks[is_clear][1:], rr_medians)
    scores = np.minimum(np.log(margins[candidates]), _MAX_SCORE)
    beats = candidates[_select_sequence(peaks[candidates], scores, local_rr)]
    windows = extract_windows(values, STEP_SIZE * peaks[beats], np.arange(-24, 25, 2))
    statistics = sizes[beats], shapes[beats], levels[beats], noise[beats]
    is_residual = _find_residual_activity(np.ptp(windows, axis=1), *statistics)
    return peaks[beats[~is_residual]]


def _estimate_levels(
    envelope: Envelope, is_readable: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the QRS level and the noise level of the envelope at `peaks`."""
    frames = np.asfortranarray(envelope.get_frames()[is_readable])
    centers = (np.flatnonzero(is_readable) + 0.5) * FRAME_STEPS
    # Closing bridges RR intervals of 2.2 s. Unlike a mean, both filters preserve a gain step.
    levels = ndimage.grey_closing(frames.max(axis=1), 11)
    levels = ndimage.median_filter(levels, min(41, len(levels)))
    levels = np.maximum(levels, 1e-6 * envelope.magnitude.max())
    noise = ndimage.uniform_filter1d(frames.min(axis=1), 7)
    return np.interp(peaks, centers, levels), np.interp(peaks, centers, noise)


@jit_kernel
def _mask_waves(
    peaks: np.ndarray, shapes: np.ndarray, magnitude: np.ndarray, margins: np.ndarray
) -> None:
    """Lower the margin over its threshold of each peak that may be another's P or T wave."""
    for i in range(len(peaks)):
        size = magnitude[peaks[i]]
        for j in range(max(i - 4, 0), min(i + 3, len(peaks))):
            delay = peaks[i] - peaks[j]
            ratio = size / magnitude[peaks[j]]
            if -_P_WINDOW <= delay < 0:
                margins[i] = min(margins[i], ratio / _MIN_SIZE_BEFORE)
            if 0 < delay < _T_WINDOW:
                margins[i] = min(margins[i], ratio / _MIN_SIZE_AFTER)
            if 0 < delay <= _MAX_T_DELAY and margins[i] > 0.3:
                decay = np.exp(min(_EARLY_T_DELAY - delay, 0) / _T_SHARPNESS_DECAY)
                is_blunt = ratio * (shapes[i] / shapes[j]) ** 2 < _MAX_T_SHARPNESS * decay
                if is_blunt and _is_recurrent(peaks, shapes, magnitude, j, delay):
                    margins[i] = 0


@jit_inline
def _is_recurrent(
    peaks: np.ndarray, shapes: np.ndarray, magnitude: np.ndarray, qrs: int, delay: int
) -> bool:
    """Return True if the wave `delay` after the peak `qrs` also follows the similar peaks."""
    sharpness = shapes[qrs] * magnitude[peaks[qrs]]
    min_size = 0.6 * magnitude[peaks[qrs] + delay]
    n_similar = 0
    n_followed = 0
    for i in range(max(qrs - _N_T_NEIGHBORS, 0), min(qrs + _N_T_NEIGHBORS + 1, len(peaks))):
        wave = peaks[i] + delay
        is_similar = 1 / 1.5 < shapes[i] * magnitude[peaks[i]] / sharpness < 1.5
        if i != qrs and is_similar and 3 <= wave < len(magnitude) - 3:
            n_similar += 1
            n_followed += max(magnitude[wave - 3], magnitude[wave], magnitude[wave + 3]) > min_size
    return n_followed > _MIN_T_RECURRENCE * n_similar


def _match_p_waves(curvature: np.ndarray, peaks: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """Return a mask of the `peaks` that are no higher than the P waves of the nearby `beats`."""
    p_heights = abs(extract_windows(curvature, beats, _P_OFFSETS)).max(axis=1)
    p_heights = ndimage.median_filter(p_heights, min(15, len(beats)))
    heights = abs(extract_windows(curvature, peaks, np.arange(-5, 6))).max(axis=1)
    return heights < _P_TOLERANCE * np.interp(peaks, beats, p_heights)


def _select_sequence(peaks: np.ndarray, scores: np.ndarray, local_rr: np.ndarray) -> np.ndarray:
    """Return the indices of the peaks that maximize the sum of scores minus rhythm penalties."""
    totals = np.empty(len(peaks))
    predecessors, best_so_far, path = np.empty((3, len(peaks)), np.int64)
    length = _run_viterbi(peaks, scores, local_rr, totals, predecessors, best_so_far, path)
    return path[:length][::-1]


@jit_kernel
def _run_viterbi(
    peaks: np.ndarray,
    scores: np.ndarray,
    local_rr: np.ndarray,
    totals: np.ndarray,
    predecessors: np.ndarray,
    best_so_far: np.ndarray,
    path: np.ndarray,
) -> int:
    """Write the best sequence to `path`, last peak first, and return its length.

    ``totals[i]`` is the value of the best sequence that ends at peak `i`, and ``best_so_far[i]``
    is the argmax of ``totals[: i + 1]``.
    """
    best = -1
    for i in range(len(peaks)):
        total = 0.0  # of starting the sequence here
        predecessors[i] = -1
        for j in range(i - 1, -1, -1):
            if peaks[i] - peaks[j] < _REFRACTORY_PERIOD:
                continue
            log_rr = np.log((peaks[i] - peaks[j]) / local_rr[i])
            penalty = _LONG_RR_PENALTY * max(log_rr - _FREE_LOG_RR[1], 0)
            is_pause = penalty >= _MAX_LONG_RR_PENALTY  # as from every earlier peak
            penalty = min(penalty, _MAX_LONG_RR_PENALTY)
            penalty += _SHORT_RR_PENALTY * max(_FREE_LOG_RR[0] - log_rr, 0)
            source = best_so_far[j] if is_pause else j
            if totals[source] - penalty > total:
                total = totals[source] - penalty
                predecessors[i] = source
            if is_pause:
                break
        totals[i] = total + scores[i]
        if best < 0 or totals[i] > totals[best]:
            best = i
        best_so_far[i] = best
    length = 0
    while best >= 0:
        path[length] = best
        best = predecessors[best]
        length += 1
    return length


def _find_residual_activity(
    amplitudes: np.ndarray,
    sizes: np.ndarray,
    shapes: np.ndarray,
    levels: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Return a mask of the detections at a low level that are noise or P waves, as in asystole."""
    is_prominent = sizes > _MIN_PROMINENCE * noise
    if is_prominent.sum() < 3:
        return np.zeros(len(sizes), bool)
    reference_size = np.quantile(sizes[is_prominent], 0.75)
    reference_shape = np.median(shapes[is_prominent & (sizes > 0.5 * reference_size)])
    is_weak = np.maximum(levels, sizes) < _WEAK_LEVEL * reference_size
    is_weak &= amplitudes < _WEAK_LEVEL * np.quantile(amplitudes[is_prominent], 0.75)
    is_qrs_like = is_prominent & (shapes > _MIN_WEAK_SHAPE * reference_shape)
    # The vote is local, so that a ventricular beat among weak normal beats is kept.
    votes = ndimage.uniform_filter1d((is_qrs_like & is_weak) - 0.3 * is_weak, 9)
    return is_weak & (votes < 0)
