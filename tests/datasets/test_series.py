"""The generators, against their equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from sklearn_esn.datasets import make_heartbeats, make_lorenz, make_mackey_glass, make_narma

GENERATORS = [make_narma, make_mackey_glass, make_lorenz, make_heartbeats]


def as_table(result):
    return np.column_stack(result) if isinstance(result, tuple) else result


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("n_samples", [1, 40])
def test_generator_is_reproducible(generator, n_samples):
    first, repeated, other = (
        as_table(generator(n_samples, random_state=seed)) for seed in (0, 0, 1)
    )
    assert len(first) == n_samples
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("generator", "name", "value"),
    [
        (make_narma, "n_steps", 0),
        (make_narma, "order", 1),
        (make_mackey_glass, "n_steps", 2.5),
        (make_mackey_glass, "tau", np.nan),
        (make_lorenz, "dt", 0),
        (make_lorenz, "dt", "fast"),
    ],
)
def test_generator_error_names_invalid_argument(generator, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        generator(**{"n_steps": 10, name: value})


@pytest.mark.parametrize(("order", "factor"), [(10, 0.05), (2, 0.25), (30, 0.5 / 30)])
def test_make_narma_satisfies_equation_without_diverging(order, factor):
    # Long enough for order 2 to diverge many times unless inputs are resampled.
    u, y = make_narma(100_000, order, random_state=0)
    assert u.shape == (100_000, 1)
    u = u[:, 0]
    t = np.arange(order, len(y))
    lag_sum = sum(y[t - lag] for lag in range(1, order + 1))
    expected = 0.3 * y[t - 1] + factor * y[t - 1] * lag_sum + 1.5 * u[t - order + 1] * u[t] + 0.1
    assert_allclose(y[t], expected, rtol=1e-12)
    assert y.max() < 1.5
    assert_allclose(np.quantile(u, [0, 0.25, 0.5, 1]), [0, 0.125, 0.25, 0.5], atol=0.005)


def test_make_mackey_glass_matches_euler_loop():
    # A delay of 10 is not chaotic, so rounding does not grow over the transient.
    x = list(np.random.RandomState(0).uniform(0.5, 1.3, 101))
    while len(x) < 12_000:
        x.append(x[-1] + 0.1 * (0.2 * x[-101] / (1 + x[-101] ** 10) - 0.1 * x[-1]))
    assert_allclose(make_mackey_glass(200, tau=10, random_state=0), x[10_000::10], atol=1e-10)


def test_make_mackey_glass_default_value_range():
    x = make_mackey_glass(5000, random_state=0)
    assert_allclose([x.min(), x.max()], [0.42, 1.32], atol=0.02)


@pytest.mark.parametrize("dt", [0.005, 0.02, 0.1])
def test_make_lorenz_matches_adaptive_solver(dt):
    def compute_rates(_, p):
        return 10 * (p[1] - p[0]), p[0] * (28 - p[2]) - p[1], p[0] * p[1] - 8 / 3 * p[2]

    xyz = make_lorenz(200, dt, random_state=0)
    for t in range(0, 199, 20):
        exact = solve_ivp(compute_rates, (0, dt), xyz[t], rtol=1e-11, atol=1e-11).y[:, -1]
        assert_allclose(xyz[t + 1], exact, atol=5e-4)
