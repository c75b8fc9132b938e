"""Changes of gain and polarity within a recording, estimated from the beats of the usual shape."""

import numpy as np
from scipy import ndimage

from ._signal import compute_medians, normalize_rows

_N_CANDIDATES = 64  # beats among which the usual shape is sought
_MIN_CORRELATION = 0.9  # of a beat's slope with the usual one, over the P, QRS and T waves
_MIN_BEATS = 5  # consecutive ones of the usual shape that must agree; odd
_MIN_LOG_STEP = np.log(1.6)  # from one beat to the next; respiration and posture act more slowly


def estimate_gains(beats: np.ndarray) -> np.ndarray:
    """Return each beat's signed gain relative to most beats. It is 1 without an abrupt change."""
    slopes = np.diff(beats)
    shapes = normalize_rows(slopes)
    candidates = shapes[:: -(-len(beats) // _N_CANDIDATES)]
    correlations = candidates @ candidates.T
    medoid = np.quantile(abs(correlations), 0.6, axis=1).argmax()
    is_similar = abs(correlations[medoid]) >= _MIN_CORRELATION * correlations[medoid, medoid]
    signed = candidates * np.sign(correlations[medoid])[:, np.newaxis]
    usual_shape = normalize_rows(compute_medians(signed[is_similar].T))
    rows = np.flatnonzero(abs(shapes @ usual_shape) > _MIN_CORRELATION)
    if len(rows) < 2 * _MIN_BEATS:
        return np.ones(len(beats))

    gains = slopes[rows] @ usual_shape
    log_gains = np.log(abs(gains) / np.quantile(abs(gains), 0.5, method="lower"))
    raised, lowered = (_keep_runs(np.maximum(sign * log_gains, 0)) for sign in (1, -1))
    steps = np.flatnonzero(abs(np.diff(raised - lowered)) > _MIN_LOG_STEP) + 1
    for segment in np.split(log_gains, steps):
        median = np.median(segment)
        segment[:] = median if abs(median) > _MIN_LOG_STEP else 0
    is_inverted = _keep_runs((gains < 0) == (np.median(gains) >= 0))
    usual_gain = np.copysign(np.median(abs(gains)), np.median(gains))
    gains = np.where(is_inverted, -1, 1) * np.exp(log_gains)
    # Any other beat gets the gain of the previous or of the next usual beat, whichever fits better.
    indices = np.arange(len(beats))
    adjacent = [np.searchsorted(rows, indices, "right") - 1, np.searchsorted(rows, indices)]
    options = gains.take(adjacent, mode="clip")
    errors = abs(slopes @ usual_shape / (usual_gain * options) - 1)
    return options[errors.argmin(axis=0), indices]


def _keep_runs(values: np.ndarray) -> np.ndarray:
    """Remove the peaks that last under `_MIN_BEATS` beats, such as ectopic beats in bigeminy."""
    return ndimage.grey_opening(values, _MIN_BEATS, mode="mirror")
