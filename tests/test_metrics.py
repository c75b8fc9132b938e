import numpy as np
import pytest
from scipy.ndimage import label
from sklearn.metrics import average_precision_score

from sklearn_esn.metrics import vus_pr_score


def compute_vus_pr_by_definition(labels, scores, max_buffer):
    steps = np.arange(len(labels))
    starts = np.flatnonzero(np.diff(labels, prepend=0) == 1)
    ends = np.flatnonzero(np.diff(labels, append=0) == -1)
    thresholds = np.sort(scores)[::-1][np.linspace(0, len(scores) - 1, 250).astype(int)]
    distances = np.hstack([starts - steps[:, None], steps[:, None] - ends])
    areas = []
    for buffer in range(max_buffer + 1):
        radius = buffer // 2
        is_near = (distances >= 1) & (distances <= radius)
        weights = np.sqrt(np.where(is_near, 1 - distances / max(buffer, 1), 0)).sum(axis=1)
        weights = np.minimum(weights, 1) * (1 - labels)
        # On a grid of half steps, buffers that only touch remain separate.
        grid = np.arange(0, len(labels), 0.5)[:, None]
        groups, n_groups = label(((grid >= starts - radius) & (grid <= ends + radius)).any(axis=1))
        area = previous_recall = 0
        for threshold in thresholds:
            is_flagged = scores >= threshold
            credit = weights[is_flagged].sum()
            true_positives = labels[is_flagged].sum() + credit
            existence = len(set(groups[::2][is_flagged]) - {0}) / n_groups
            recall = min(true_positives / (labels.sum() + credit / 2), 1) * existence
            area += (recall - previous_recall) * true_positives / is_flagged.sum()
            previous_recall = recall
        areas.append(area)
    return np.mean(areas)


@pytest.mark.parametrize("seed", range(4))
def test_vus_pr_score_equals_definition(seed):
    rng = np.random.default_rng(seed)
    labels = (rng.random(100) < 0.12).repeat(3).astype(int)
    labels[[0, -1]] = seed % 2
    scores = (labels + rng.normal(size=len(labels))).round(seed)  # with ties
    expected = compute_vus_pr_by_definition(labels, scores, 15)
    assert vus_pr_score(labels, scores, 15) == pytest.approx(expected, abs=1e-12)


def test_vus_pr_score_without_buffer_is_average_precision():
    labels = abs(np.arange(200) - 80) < 20
    scores = labels + np.random.default_rng(0).normal(size=200)
    assert vus_pr_score(labels, scores, 0) == pytest.approx(average_precision_score(labels, scores))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [1.0]), "equal length"),
        (([0, 0], [1.0, 2.0]), "at least one 1"),
        (([1, -1], [1.0, 2.0]), "y_true == -1"),
        (([0, 1], [1.0, np.nan]), "NaN"),
        (([0, 1], [1.0, 2.0], -1), "max_buffer"),
    ],
)
def test_vus_pr_score_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        vus_pr_score(*arguments)
