"""Series and fitted detectors for the anomaly tests."""

import numpy as np

from sklearn_esn import StreamAnomalyDetector

N_TRAIN = 3000


def make_waves(n_steps=5000, n_channels=1, seed=0, noise=0.05):
    """Return noisy sine waves, with another period in each channel."""
    phases = np.arange(n_steps)[:, None] / (5 + 3.3 * np.arange(n_channels))
    return np.sin(phases) + np.random.default_rng(seed).normal(0, noise, phases.shape)


def fit_detector(X, **params):
    return StreamAnomalyDetector(**{"random_state": 0} | params).fit(X)


def assert_flags_only(labels, *spans, margin=64):
    """Assert that each (start, stop) has a flagged step, and that none is far from all of them."""
    is_flagged = labels == -1
    is_near = np.zeros(len(labels), bool)
    for start, stop in spans:
        assert is_flagged[start:stop].any(), (start, stop)
        is_near[max(start - margin, 0) : stop + margin] = True
    false_alarms = np.flatnonzero(is_flagged & ~is_near)
    assert len(false_alarms) == 0, false_alarms[[0, -1]]
