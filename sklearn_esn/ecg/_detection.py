"""Beat detection in a whole lead, and the segments without beats: noise, fibrillation and pauses.

The constants were chosen on both leads of MIT-BIH's DS1 records, and on synthetic signals.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.signal import butter, sosfiltfilt

from . import _signal
from ._qrs import FRAME_STEPS, STEP_RATE, STEP_SIZE, Envelope, compute_envelope, find_qrs_complexes
from ._quality import FIBRILLATION, FLAT, NOISE, QUALITY_NAMES, READABLE
from ._signal import FRAME_SIZE, RESAMPLED_FS, FilteredLead, extract_windows

_MIN_PAUSE = 3 * RESAMPLED_FS  # positions between beats; the customary limit in Holter reports

_FRAME_RATE = RESAMPLED_FS // FRAME_SIZE  # Hz
_N_NOISE_PEAKS = 7  # consecutive peaks over which their statistics are median-filtered
_MORPHOLOGY_OFFSETS = np.arange(-STEP_RATE // 5, STEP_RATE // 4)  # steps
_BACKGROUND_OFFSETS = np.arange(-STEP_RATE // 2, STEP_RATE // 2, 2)
_PAUSE_NOISE_RATIOS = (0.2, 3)  # range of a pause's envelope over the baseline of adjacent beats
_MAX_OSCILLATING_PAUSE_RATIO = 1.3  # atrial fibrillation continues in a pause, but does not grow
_FIBRILLATION_FILTER = butter(2, (2.5, 11), "bandpass", fs=RESAMPLED_FS / 5, output="sos")
_MIN_FIBRILLATION_POWER = 0.6  # fraction in that band
_MAX_FIBRILLATION_KURTOSIS = 3.6  # a sinusoid has 1.5, noise 3, and a rhythm with a baseline more
_MIN_TACHYCARDIA_RR = 0.23 * STEP_RATE  # a regular oscillation that is faster is flutter

_PLAUSIBLE_HEART_RATES = (27, 330)  # beats per minute: 30 to 300, and a tenth for variation
_MAX_SINUS_RATE = 180  # beats per minute, above which the QRS complexes must corroborate fs
_QRS_FREQUENCIES = (3, 30)  # Hz, the median frequency of the slope; DS1 spans 9 to 24
_MIN_PEAK_DISTANCE = int(0.12 * RESAMPLED_FS)  # closer peaks belong to one QRS complex


def detect_beats(lead: FilteredLead) -> tuple[FilteredLead, np.ndarray]:
    """Return the lead with all unreadable frames marked, and the beat positions in the others."""
    quality = lead.quality.copy()
    baseline = np.zeros(len(quality))  # the minimum of the envelope in each frame
    is_oscillating = np.zeros(len(quality), bool)

    def detect_in_chunk(core: slice, padded: slice) -> np.ndarray:
        offset = padded.start * FRAME_SIZE
        values = lead.values[offset : padded.stop * FRAME_SIZE]
        envelope = compute_envelope(values)
        is_readable = lead.quality[padded] == READABLE
        peaks = find_qrs_complexes(values, envelope, is_readable)
        oscillation = _detect_oscillation(values)
        is_noise = _detect_noise(envelope, peaks, oscillation) & is_readable
        inner = slice(core.start - padded.start, core.stop - padded.start)
        quality[core][is_noise[inner]] = NOISE
        is_oscillating[core] = oscillation[inner]
        baseline[core] = np.asfortranarray(envelope.get_frames()[inner]).min(axis=1)
        points = _signal.find_fiducial_points(values, STEP_SIZE * peaks)
        positions = offset + np.unique(np.rint(points).astype(np.int64))
        frames = positions // FRAME_SIZE
        return positions[(frames >= core.start) & (frames < core.stop)]

    positions = np.concatenate(_signal.map_chunks(detect_in_chunk, len(quality)))
    positions = positions[quality[positions // FRAME_SIZE] == READABLE]
    _mark_false_pauses(quality, positions, baseline, is_oscillating)
    _mark_fibrillation(quality, is_oscillating)
    lead = replace(lead, quality=quality)
    _check_heart_rate(lead, positions)
    return lead, positions


def find_pauses(lead: FilteredLead, positions: np.ndarray) -> np.ndarray:
    """Return the start and the stop of each readable span of at least 3 s without a beat."""
    segments = find_segments(lead.quality == READABLE) * FRAME_SIZE
    edges = np.sort(np.r_[positions, segments.ravel().clip(max=len(lead.values))])
    is_pause = np.diff(edges) >= _MIN_PAUSE
    spans = np.c_[edges[:-1][is_pause], edges[1:][is_pause]]
    return spans[lead.quality[spans.sum(axis=1) // 2 // FRAME_SIZE] == READABLE]


def find_segments(mask: np.ndarray) -> np.ndarray:
    """Return the start and the stop of each run of True, with shape ``(runs, 2)``."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _detect_oscillation(values: np.ndarray) -> np.ndarray:
    """Return a mask of the frames in a continuous oscillation at 2.5 to 11 Hz."""
    padded = np.pad(values, (0, -len(values) % FRAME_SIZE))
    decimated = (padded.reshape(-1, 5) @ np.ones(5, np.float32)).astype(np.float64)

    def average_frames(terms: np.ndarray) -> np.ndarray:
        sums = terms.reshape(-1, FRAME_SIZE // 5) @ np.ones(FRAME_SIZE // 5)
        return ndimage.correlate1d(sums / (FRAME_SIZE // 5), np.ones(11) / 11)

    squares = decimated**2
    power = average_frames(squares)
    band_power = average_frames(sosfiltfilt(_FIBRILLATION_FILTER, decimated) ** 2)
    is_continuous = average_frames(squares**2) < _MAX_FIBRILLATION_KURTOSIS * power**2
    return is_continuous & (band_power > _MIN_FIBRILLATION_POWER * power)


def _detect_noise(envelope: Envelope, peaks: np.ndarray, is_oscillating: np.ndarray) -> np.ndarray:
    """Return a mask of the frames whose peaks have low prominence and low mutual correlation."""
    if len(peaks) < 3:
        return np.zeros(len(is_oscillating), bool)

    def smooth(statistic: np.ndarray) -> np.ndarray:
        return ndimage.median_filter(statistic, min(_N_NOISE_PEAKS, len(peaks)))

    background = np.sort(abs(extract_windows(envelope.curvature, peaks, _BACKGROUND_OFFSETS)))
    beats = extract_windows(envelope.curvature, peaks, _MORPHOLOGY_OFFSETS)
    heights = abs(beats).max(axis=1)
    prominence = smooth(heights / (background[:, background.shape[1] // 2] + 1e-9 * heights))
    beats = _signal.normalize_rows(beats)
    correlation = np.zeros(len(peaks))  # the highest with the four peaks on each side
    for lag in range(1, min(5, len(peaks))):
        products = np.vecdot(beats[lag:], beats[:-lag])
        correlation = np.max(
            [correlation, np.pad(products, (lag, 0)), np.pad(products, (0, lag))], 0
        )
    correlation = smooth(correlation)
    rr = np.diff(peaks, prepend=2 * peaks[0] - peaks[1])
    is_tachycardia = smooth(abs(np.diff(rr, prepend=rr[0])) / rr) < 0.08
    is_tachycardia &= (smooth(rr) > _MIN_TACHYCARDIA_RR) & (correlation > 0.9)
    # A sinusoid has a prominence of 1.4, and Gaussian noise of any spectrum about 4. A run of
    # QRS complexes may have as little, but they are correlated.
    is_noise_peak = (prominence < 1.7) | ((prominence < 5.5) & (correlation < 0.75))
    is_oscillating = ndimage.maximum_filter1d(is_oscillating, 11)  # its window hides its edges
    is_noise_peak |= is_oscillating[peaks // FRAME_STEPS] & (prominence < 4) & ~is_tachycardia
    centers = (np.arange(len(is_oscillating)) + 0.5) * FRAME_STEPS
    is_noise = ndimage.grey_closing(np.interp(centers, peaks, is_noise_peak) > 0.5, 3 * _FRAME_RATE)
    # Dilated, because the first and last peaks of noise are prominent against the clean signal.
    return ndimage.maximum_filter1d(is_noise, 2 * _FRAME_RATE + 1)


def _mark_false_pauses(
    quality: np.ndarray, positions: np.ndarray, baseline: np.ndarray, is_oscillating: np.ndarray
) -> None:
    """Mark the long intervals without beats whose baseline differs from that of adjacent beats.

    A detached lead is far quieter than a real pause, and noise or fibrillation is far louder.
    """
    frames = np.r_[-1, positions // FRAME_SIZE, len(quality)]
    for i in np.flatnonzero(np.diff(frames) >= _MIN_PAUSE // FRAME_SIZE):
        interval = slice(frames[i] + 1, frames[i + 1])
        is_readable = quality[interval] == READABLE
        if is_readable.sum() < 2 * _FRAME_RATE:  # only the margins of another fault
            continue
        around = np.r_[interval.start - 10 * _FRAME_RATE : interval.start]
        around = np.r_[around, interval.stop : interval.stop + 10 * _FRAME_RATE]
        around = around[(around >= 0) & (around < len(quality))]
        level = np.median(baseline[interval][is_readable])
        oscillates = is_oscillating[interval].mean() > 0.5
        max_ratio = _MAX_OSCILLATING_PAUSE_RATIO if oscillates else _PAUSE_NOISE_RATIOS[1]
        if not len(around) or level > max_ratio * np.median(baseline[around]):
            quality[interval][is_readable] = NOISE
        elif level < _PAUSE_NOISE_RATIOS[0] * np.quantile(baseline[around], 0.25):
            quality[interval][is_readable] = FLAT


def _mark_fibrillation(quality: np.ndarray, is_oscillating: np.ndarray) -> None:
    """Change the noise segments that mostly oscillate to FIBRILLATION, in place."""
    for start, stop in find_segments(quality == NOISE):
        if is_oscillating[start:stop].mean() > 0.4:
            quality[start:stop] = FIBRILLATION


def _check_heart_rate(lead: FilteredLead, positions: np.ndarray) -> None:
    """Raise ValueError for fewer than three beats, or for an implausible median heart rate."""
    intervals = np.diff(positions)[~lead.is_interrupted(positions)]
    if len(positions) < 3 or not len(intervals):
        fractions = np.bincount(lead.quality) / len(lead.quality)
        named_fractions = zip(QUALITY_NAMES, fractions, strict=False)
        faults = [f"{value:.0%} {name}" for name, value in named_fractions if name and value]
        raise ValueError(
            f"The recording is unreadable ({', '.join(faults) or 'fewer than three beats'}). Check "
            "that this lead is an ECG (--lead selects another), and its sampling rate: if "
            f"fs={lead.fs:g} Hz is far off, the heart rate is too implausible for beat detection."
        )
    heart_rate = 60 * RESAMPLED_FS / np.median(intervals)
    # If the detector skips most beats, it finds the few large ones, at irregular intervals.
    is_irregular = np.median(abs(np.diff(np.log(intervals), prepend=0))) > 0.25
    tall_peak_rate = _measure_peak_rate(lead, positions, min_height=0.7)
    peak_rate = _measure_peak_rate(lead, positions, 0.12) if is_irregular else tall_peak_rate
    peak_rate = max(peak_rate, heart_rate)
    frequency = _measure_qrs_frequency(lead, positions)
    low, high = _PLAUSIBLE_HEART_RATES
    if not low <= heart_rate <= high or tall_peak_rate > high:
        reason = "(expected 30 to 300)"
    elif frequency > _QRS_FREQUENCIES[1] and peak_rate > _MAX_SINUS_RATE:
        reason = "with QRS complexes this narrow"
    elif frequency < _QRS_FREQUENCIES[0]:
        reason = "with QRS complexes this wide"
    else:
        return
    rate = peak_rate if peak_rate > _MAX_SINUS_RATE else heart_rate
    raise ValueError(
        f"At a sampling rate of fs={lead.fs:g} Hz, the heart rate would be {rate:.0f} beats per "
        f"minute, which is implausible {reason}. Check fs, and that this lead is an ECG."
    )


def _measure_peak_rate(lead: FilteredLead, positions: np.ndarray, min_height: float) -> float:
    """Return the median rate per minute of a beat and the next peak of a relative `min_height`."""
    offsets = np.arange(-_MIN_PEAK_DISTANCE, RESAMPLED_FS // 2)
    windows = extract_windows(lead.values, positions[:: len(positions) // 500 + 1], offsets)
    sharpness = abs(2 * windows[:, 3:-3] - windows[:, :-6] - windows[:, 6:])
    offsets = offsets[3:-3]
    own = np.where(offsets < _MIN_PEAK_DISTANCE / 2, sharpness, 0)
    delays = np.arange(len(offsets)) - own.argmax(axis=1, keepdims=True)
    is_next = (sharpness > min_height * own.max(axis=1, keepdims=True)) & (
        delays > _MIN_PEAK_DISTANCE
    )
    return 60 * RESAMPLED_FS / np.median(np.where(is_next, delays + 2, np.inf).min(axis=1))


def _measure_qrs_frequency(lead: FilteredLead, positions: np.ndarray) -> float:
    """Return the median frequency in Hz of the slope of the unfiltered mean beat."""
    beat = lead.average_raw_beats(positions, -0.1, 0.1)
    power = abs(np.fft.rfft(np.diff(beat) * np.hanning(len(beat) - 1), int(lead.fs))) ** 2
    return float(np.searchsorted(power.cumsum(), power.sum() / 2))
