"""Recordings of several subjects, whose offsets and frequencies differ."""

import numpy as np


def make_subjects(n_subjects, n_steps=900, seed=0):
    """Return two-channel series and their labels: rest, or a slow or a fast oscillation."""
    rng = np.random.default_rng(seed)
    X = []
    y = []
    for _ in range(n_subjects):
        labels = rng.permutation(np.arange(n_steps // 100) % 3).repeat(100)
        phase = np.cumsum(np.array([0, 0.4, 0.8])[labels] * rng.uniform(0.9, 1.1))
        motion = np.c_[np.sin(phase), np.cos(phase)] * (labels > 0)[:, None] * rng.uniform(0.3, 0.5)
        X.append(motion + rng.normal(0, 1, 2) + rng.normal(0, 0.05, motion.shape))
        y.append(labels)
    return X, y


def make_offset_series(n_series, n_steps=150, seed=0):
    """Return series that differ only in a random offset, which predicts nothing on a new one."""
    rng = np.random.default_rng(seed)
    return list(rng.normal(size=(n_series, 1, 8)) + rng.normal(0, 0.1, (n_series, n_steps, 8)))
