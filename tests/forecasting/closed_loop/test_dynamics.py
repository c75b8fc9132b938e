import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support.closed_loop import LORENZ, make_panel, make_task
from support.forecasts import NOISE, STEPS, WAVE, make_weekly_series

from sklearn_esn._forecasting.closed_loop import has_dynamics
from sklearn_esn.datasets import make_lorenz, make_mackey_glass, make_narma


def detect_dynamics(*series, exog=()):
    panel = make_panel(*series)
    return has_dynamics(panel, make_task(panel, exog=exog))


def make_henon(n_steps):
    x = [0.1, 0.1]
    while len(x) < n_steps:
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    return np.array(x)


TRENDING_SINUSOIDS = 0.05 * STEPS + np.sin(STEPS / 3) + np.sin(STEPS / 7.3)
WITH_DYNAMICS = {
    "sinusoids with trend": TRENDING_SINUSOIDS,
    "flow and constant channel": np.column_stack([LORENZ[:400], np.ones(400)]),
    "finely sampled flow": LORENZ[:1000],
    "coarsely sampled flow": LORENZ[:450:3],
    "three channels": make_lorenz(300, random_state=0),
    "map": make_henon(120),
    "noisy map": make_henon(400) + 0.02 * NOISE[:, 0],
    "noisy finely sampled flow": make_mackey_glass(800, random_state=0) + 0.002 * NOISE.ravel(),
    "two sinusoids": np.sin(STEPS / 3) + np.sin(STEPS / 7.3),
    "missing value": np.where(STEPS == 200, np.nan, LORENZ[:400]),
    "large units": 1e12 + 1e9 * LORENZ[:400],
}
WITHOUT_DYNAMICS = {
    "noise": NOISE,
    "random walk": NOISE[:, 0].cumsum(),
    "noisy oscillator": lfilter([1], [1, -1.6, 0.9], NOISE[:, 0]),
    "noisy seasonality": WAVE,
    "nearly exact seasonality": STEPS % 7 + 1e-3 * NOISE[:, 0],
    "exact seasonality": STEPS % 12 == 0,
    "exact seasonality in float32": (0.1 * (STEPS % 7)).astype(np.float32),
    "linear trend": 2.0 * STEPS,
    "exponential trend": np.exp(STEPS / 100) + 1e-3 * NOISE[:, 0],
    "sinusoids with trend and final jump": TRENDING_SINUSOIDS + (STEPS == 399),
    "constant": np.full(400, 3.0),
    "piecewise constant": NOISE[:20, 0].repeat(20),
    "sparse counts": np.random.default_rng(0).poisson(0.2, 400),
    **{f"scaled counts {n}": 20 * np.random.default_rng(n).poisson(0.2, 300) for n in range(4)},
    "seasonality with outlier": make_weekly_series(400) + 1e4 * (STEPS == 1),
    "too short": LORENZ[:99],
    "all missing": np.full(200, np.nan),
}
CONTINUOUS_INPUT = NOISE[:, 1]
BINARY_INPUT = 1.0 * (NOISE[:, 1] > 0.7)


@pytest.mark.parametrize("name", WITH_DYNAMICS)
def test_has_dynamics_deterministic_series(name):
    assert detect_dynamics(WITH_DYNAMICS[name])


@pytest.mark.parametrize("name", WITHOUT_DYNAMICS)
def test_has_dynamics_other_series(name):
    assert not detect_dynamics(WITHOUT_DYNAMICS[name])


@pytest.mark.parametrize(
    ("target", "covariate", "is_driven"),
    [
        (lfilter([1], [1, -0.8], BINARY_INPUT), BINARY_INPUT, True),
        (lfilter([1], [1, -1.5, 0.7], NOISE[:, 1]) + 0.2 * NOISE[:, 0], CONTINUOUS_INPUT, True),
        (*make_narma(400, random_state=0)[::-1], True),
        (3 * CONTINUOUS_INPUT, CONTINUOUS_INPUT, False),
        (lfilter([1], [1, -0.8], NOISE[:, 0]) + 3 * CONTINUOUS_INPUT, CONTINUOUS_INPUT, False),
        ((5 + STEPS % 7) * (1 + BINARY_INPUT / 2), BINARY_INPUT, False),
    ],
)
def test_has_dynamics_driven_system_or_covariate_effect(target, covariate, is_driven):
    assert detect_dynamics(np.column_stack([target, covariate]), exog=(1,)) == is_driven


def test_has_dynamics_follows_majority_of_series():
    assert detect_dynamics(LORENZ[:400], WAVE, LORENZ[400:800])
    assert not detect_dynamics(WAVE, LORENZ[:400], NOISE[:, 1])
    assert not detect_dynamics(LORENZ[:150], *np.split(WAVE, 10))


def test_has_dynamics_real_data(data_dir):
    def load_series(name):
        return pd.read_csv(data_dir / "series" / f"{name}.csv").iloc[:, -1].to_numpy()

    assert detect_dynamics(load_series("santafe_laser")[:1000])
    assert not detect_dynamics(load_series("monthly_sunspots"))
    assert not detect_dynamics(load_series("ETTh1"))
