"""Metrics that scikit-learn does not have."""

import numpy as np
from numpy.typing import ArrayLike

from ._utils.arrays import find_spans
from ._utils.jit import jit_kernel

__all__ = ["vus_pr_score"]

_N_THRESHOLDS = 250  # as in TSB-AD, so that the results are comparable with published ones


def vus_pr_score(y_true: ArrayLike, y_score: ArrayLike, max_buffer: int = 100) -> float:
    """Compute VUS-PR, the volume under the precision-recall surface of anomaly scores.

    It is an average precision for anomalous spans. A detection within ``buffer // 2`` steps of a
    span earns partial credit, and recall is multiplied by the fraction of spans that are detected.
    The result is averaged over the buffers 0 to `max_buffer`. The metric is by Paparrizos et al.
    (VLDB 2022), and the conventions are those of the TSB-AD benchmark.

    Parameters
    ----------
    y_true : array-like of shape (steps,)
        1 or True at anomalous steps, and 0 or False at the others.
    y_score : array-like of shape (steps,)
        Higher at anomalous steps, as from `StreamAnomalyDetector.score_anomalies`.
    max_buffer : int, default=100
        The largest buffer, in steps. TSB-AD uses the period of the series.

    Returns
    -------
    score : float
        Between 0 and 1. Higher is better.

    Examples
    --------
    >>> from sklearn_esn.metrics import vus_pr_score
    >>> vus_pr_score([0, 0, 1, 1, 0, 0], [0.1, 0.2, 0.9, 0.8, 0.3, 0.1], max_buffer=2)
    1.0
    """
    labels = np.asarray(y_true)
    scores = np.asarray(y_score, np.float64)
    if labels.ndim != 1 or labels.shape != scores.shape:
        raise ValueError(
            "y_true and y_score must be 1-D and of equal length, got shapes "
            f"{labels.shape} and {scores.shape}."
        )
    is_anomalous = labels == 1
    if not is_anomalous.any() or not (is_anomalous | (labels == 0)).all():
        raise ValueError(
            "y_true must be 1 at anomalous steps and 0 at the others, with at least one 1, got the "
            f"values {np.unique(labels)[:5]}. Convert labels of -1 and 1 with y_true == -1."
        )
    if not np.isfinite(scores).all():
        raise ValueError("y_score contains NaN or infinity.")
    if not isinstance(max_buffer, int | np.integer) or max_buffer < 0:
        raise ValueError(f"max_buffer must be an int of at least 0, got {max_buffer!r}.")

    # The level of a step is the index of the first threshold that flags it.
    descending = np.sort(-scores)
    thresholds = descending[np.linspace(0, len(scores) - 1, _N_THRESHOLDS).astype(int)]
    levels = np.searchsorted(thresholds, -scores)
    n_flagged = np.searchsorted(descending, thresholds, side="right")
    hits = np.bincount(levels[is_anomalous], minlength=_N_THRESHOLDS).cumsum()

    spans = find_spans(is_anomalous)
    credits, detections = counts = np.zeros((2, max_buffer + 1, _N_THRESHOLDS))
    _count_buffered_hits(levels, is_anomalous, spans, np.zeros(len(scores)), credits, detections)
    counts.cumsum(axis=2, out=counts)
    true_positives = hits + credits
    recall = np.minimum(true_positives / (hits[-1] + credits / 2), 1)
    recall *= detections / detections[:, -1:]
    areas = (np.diff(recall, prepend=0) * true_positives / n_flagged).sum(axis=1)
    return float(areas.mean())


@jit_kernel
def _count_buffered_hits(
    levels: np.ndarray,
    is_anomalous: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    credits: np.ndarray,
    detections: np.ndarray,
) -> None:
    """Sum, by buffer and level, the credits of normal steps and the spans that are first detected.

    Spans whose buffers overlap count as one. `weights` is a zeroed workspace with an item per step.
    """
    n_steps = len(levels)
    for buffer in range(len(credits)):
        radius = buffer // 2
        merged_start = max(spans[0, 0] - radius, 0)
        for index in range(len(spans)):
            start = spans[index, 0]
            stop = spans[index, 1]
            for distance in range(1, radius + 1):
                weight = np.sqrt(1 - distance / buffer)
                for step in (start - distance, stop - 1 + distance):
                    if 0 <= step < n_steps and not is_anomalous[step]:
                        weights[step] += weight
            if index + 1 < len(spans) and spans[index + 1, 0] - radius < stop + radius:
                continue
            first_level = _N_THRESHOLDS - 1
            for step in range(merged_start, min(stop + radius, n_steps)):
                first_level = min(first_level, levels[step])
                if weights[step] > 0:
                    credits[buffer, levels[step]] += min(weights[step], 1.0)
                    weights[step] = 0
            detections[buffer, first_level] += 1
            merged_start = spans[min(index + 1, len(spans) - 1), 0] - radius
