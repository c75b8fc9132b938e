"""Series with per-step targets, and a transformer with fixed hyperparameters."""

import numpy as np
from scipy.signal import lfilter

from sklearn_esn import StreamTransformer
from sklearn_esn.datasets import make_narma

U, Y = make_narma(1200, random_state=0)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [0.32, 0.42])]


def make_transformer(size=40, **params):
    """Return a seeded transformer that has no "auto" hyperparameter."""
    defaults = dict(spectral_radius=0.8, leak_rate=0.9, input_scaling=0.3, bias_scaling=0.5)
    return StreamTransformer(size, **defaults | {"random_state": 0} | params)


def simulate_oscillator(n_steps=1500, seed=0):
    """Return the force on a lightly damped hardening spring, and its position."""
    u = np.random.default_rng(seed).uniform(-1, 1, (n_steps, 1))
    y = np.zeros(n_steps)
    for t in range(2, n_steps):
        y[t] = 1.5 * y[t - 1] - 0.9 * y[t - 2] - 0.3 * y[t - 1] ** 3 + 0.15 * u[t, 0]
    return u, y


def simulate_cart(n_steps=1500, seed=0):
    """Return the force on a cart with drag, and its position, which starts at 3."""
    u = np.random.default_rng(seed).uniform(-1, 1, n_steps // 10).repeat(10)
    return u[:, None], 3 + np.cumsum(lfilter([0.1], [1, -0.9], u))


def make_tones(segment_labels, length=100, noise=0.3, seed=0):
    """Return a noisy sine whose frequency depends on the label, and the label of each step."""
    labels = np.repeat(segment_labels, length)
    wave = np.sin(np.cumsum(0.4 + 0.25 * labels))
    return (wave + np.random.default_rng(seed).normal(0, noise, len(wave)))[:, None], labels
