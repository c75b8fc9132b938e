"""Assessment of the dominant beat itself, which the classifier's relative features take as normal.

The limits lie between the conducted beats of MIT-BIH's DS1, in both leads and including its bundle
branch blocks, and the beats of its four paced records.
"""

from typing import Literal

import numpy as np
from scipy import ndimage

from ._signal import FilteredLead

type BeatType = Literal["narrow", "wide", "paced", "ventricular"]

_WINDOW = (-0.4, 0.3)  # seconds around a beat
_MIN_WIDE_QRS = 0.12  # seconds, the clinical limit
_MAX_CONDUCTED_QRS = 0.17  # DS1's widest measures 0.147
_MAX_CONDUCTED_RATE = 130  # beats per minute with a wide QRS complex
_MIN_P_HEIGHT = 0.015  # curvature, relative to the QRS amplitude
_MAX_REGULAR_VARIATION = 0.06  # median change of the RR interval; atrial fibrillation has 0.15
_MAX_STIMULUS = 0.012  # seconds
_MAX_FILTERED_STIMULUS = 0.026  # some conducted beats start as steeply, so more must agree
_MIN_RESPONSE = 0.25  # of the amplitude; after a narrow QRS complex, the ST segment is flatter


def assess_dominant_beat(lead: FilteredLead, positions: np.ndarray, rr: np.ndarray) -> BeatType:
    """Return the type of the similar beats at `positions`, whose RR intervals are `rr` seconds."""
    beat = lead.average_raw_beats(positions, *_WINDOW)
    times = _WINDOW[0] + np.arange(len(beat)) / lead.fs
    onset, offset = _delineate_qrs(beat, times, lead.fs)
    width = offset - onset
    amplitude = np.ptp(beat[abs(times) < 0.16]) or 1
    stimulus_duration, response = _measure_stimulus(beat, times, lead.fs)
    curvature = (
        ndimage.gaussian_filter1d(beat, 0.012 * lead.fs, order=2, truncate=6)
        * (0.025 * lead.fs) ** 2
    )
    p_height = abs(curvature[(times > -0.34) & (times < onset - 0.03)]).max(initial=0) / amplitude
    variation = np.median(abs(np.diff(np.log(rr)))) if len(rr) > 1 else 0
    max_stimulus = _MAX_FILTERED_STIMULUS if p_height < _MIN_P_HEIGHT else _MAX_STIMULUS
    if stimulus_duration <= max_stimulus and response > _MIN_RESPONSE * amplitude:
        return "paced"
    if stimulus_duration <= _MAX_FILTERED_STIMULUS and width > _MAX_CONDUCTED_QRS:
        return "paced"
    if width < _MIN_WIDE_QRS:
        return "narrow"
    is_unconducted = p_height < _MIN_P_HEIGHT and variation < _MAX_REGULAR_VARIATION
    if is_unconducted or 60 / np.median(rr) > _MAX_CONDUCTED_RATE:
        return "ventricular"
    return "wide"


def _delineate_qrs(beat: np.ndarray, times: np.ndarray, fs: float) -> tuple[float, float]:
    """Return the times between which the slope stays above 15% of its maximum."""
    slope = abs(ndimage.gaussian_filter1d(beat, 0.006 * fs, order=1))
    slope = ndimage.uniform_filter1d(slope, 2 * round(0.01 * fs) + 1)
    center = np.argmax(slope * (abs(times) < 0.06))
    is_flat = ndimage.grey_closing(slope, 2 * round(0.012 * fs) + 1) < 0.15 * slope[center]
    onset = times[:center][is_flat[:center]].max(initial=times[0])
    offset = times[center:][is_flat[center:]].min(initial=times[-1])
    return onset + 0.5 / fs, offset - 0.5 / fs


def _measure_stimulus(beat: np.ndarray, times: np.ndarray, fs: float) -> tuple[float, float]:
    """Return the duration of the steep start of a beat, and the range of the 0.1 s after it.

    A pacing stimulus lasts a millisecond, which a recorder's filters spread over up to 20.
    """
    slope = abs(np.diff(beat, append=beat[-1])) * (abs(times) < 0.15)
    start = times[slope >= 0.25 * slope.max()][0]
    stop = times[slope >= 0.5 * slope.max()][-1] + 1 / fs
    return stop - start, np.ptp(beat[(times > stop + 0.03) & (times < stop + 0.13)])
