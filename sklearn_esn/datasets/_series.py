"""Generators of the NARMA, Mackey-Glass and Lorenz benchmark series."""

import math
from numbers import Integral, Real

import numpy as np
from scipy.signal import lfilter
from sklearn.utils import check_random_state, check_scalar

_NARMA_MARGIN = 50  # steps; longer than the system takes to converge or to diverge
_NARMA_DIVERGENCE_THRESHOLD = 1.5  # well above the unstable equilibrium near 1
_EULER_STEPS_PER_UNIT = 10
_MACKEY_GLASS_TRANSIENT = 1000  # time units
_LORENZ_TRANSIENT = 30.0  # time units
_LORENZ_MAX_STEP = 0.01  # time units per Runge-Kutta step


def make_narma(
    n_steps: int, order: int = 10, random_state: int | np.random.RandomState | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Generate the input and output of a NARMA system, a test of nonlinear memory.

    With ``n = order``::

        y[t] = 0.3 y[t-1] + (0.5 / n) y[t-1] (y[t-1] + ... + y[t-n]) + 1.5 u[t-n+1] u[t] + 0.1

    Order 10 is the standard NARMA-10, indexed so that ``y[t]`` depends on ``u`` up to step ``t``.
    A rare run of large inputs makes the system diverge. Those inputs are resampled, so the
    equation holds at every step of a series of any length.

    Parameters
    ----------
    n_steps : int
        Length of the series, after the transient is dropped.
    order : int, default=10
        Number of lags in the equation, at least 2. The factor ``0.5 / n`` keeps every order
        stable, so orders 20 and 30 differ from the published variants with their own constants.
    random_state : int, RandomState instance or None, default=None
        Seeds the input.

    Returns
    -------
    u : ndarray of shape (n_steps, 1)
        The input, uniform in [0, 0.5).
    y : ndarray of shape (n_steps,)
        The output.

    Examples
    --------
    >>> from sklearn_esn.datasets import make_narma
    >>> u, y = make_narma(1000, random_state=0)
    >>> u.shape, y.shape
    ((1000, 1), (1000,))
    """
    check_scalar(n_steps, "n_steps", Integral, min_val=1)
    check_scalar(order, "order", Integral, min_val=2)
    rng = check_random_state(random_state)
    margin = _NARMA_MARGIN + 5 * order
    # The trailing margin exposes a divergence that begins in the last steps returned.
    u = rng.uniform(0, 0.5, n_steps + 2 * margin).tolist()
    y = [0.0] * order
    while (t := len(y)) < len(u):
        feedback = y[-1] * (0.3 + 0.5 / order * sum(y[-order:]))
        y.append(feedback + 1.5 * u[t - order + 1] * u[t] + 0.1)
        if y[-1] > _NARMA_DIVERGENCE_THRESHOLD:
            restart = max(order, t - margin)
            u[restart : t + 1] = rng.uniform(0, 0.5, t + 1 - restart).tolist()
            del y[restart:]
    return np.array(u[margin:-margin])[:, np.newaxis], np.array(y[margin:-margin])


def make_mackey_glass(
    n_steps: int, tau: float = 17, random_state: int | np.random.RandomState | None = None
) -> np.ndarray:
    """Generate a Mackey-Glass series, with one value per time unit.

    Integrates ``dx/dt = 0.2 x(t - tau) / (1 + x(t - tau)^10) - 0.1 x(t)`` by Euler steps of 0.1
    and returns every tenth point.

    Parameters
    ----------
    n_steps : int
        Length of the series, after the transient is dropped.
    tau : float, default=17
        The delay, rounded to a multiple of 0.1. The series is mildly chaotic at 17, more so at 30.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial history.

    Returns
    -------
    x : ndarray of shape (n_steps,)
        The series.

    Examples
    --------
    >>> from sklearn_esn.datasets import make_mackey_glass
    >>> make_mackey_glass(1000, random_state=0).shape
    (1000,)
    """
    check_scalar(n_steps, "n_steps", Integral, min_val=1)
    _check_positive(tau, "tau")
    step = 1 / _EULER_STEPS_PER_UNIT
    decay = 1 - 0.1 * step
    n_history = round(tau * _EULER_STEPS_PER_UNIT) + 1
    n_points = (_MACKEY_GLASS_TRANSIENT + n_steps) * _EULER_STEPS_PER_UNIT
    segments = [check_random_state(random_state).uniform(0.5, 1.3, n_history)]
    # For the next `tau` time units the delayed term is known, so the recursion is a linear filter.
    for _ in range(n_points // n_history):
        delayed = segments[-1]
        production = 0.2 * delayed / (1 + delayed**10)
        segments.append(lfilter([step], [1, -decay], production, zi=[decay * delayed[-1]])[0])
    return np.concatenate(segments)[:n_points:_EULER_STEPS_PER_UNIT][-n_steps:].copy()


def make_lorenz(
    n_steps: int, dt: float = 0.02, random_state: int | np.random.RandomState | None = None
) -> np.ndarray:
    """Generate a trajectory on the Lorenz-63 attractor (sigma 10, rho 28, beta 8/3).

    Integrates by fourth-order Runge-Kutta in equal steps of at most 0.01. Unlike with an adaptive
    solver, the map from one sample to the next is then smooth up to rounding error. One Lyapunov
    time is about 1.1 time units.

    Parameters
    ----------
    n_steps : int
        Length of the series, after the transient is dropped.
    dt : float, default=0.02
        Time between samples.
    random_state : int, RandomState instance or None, default=None
        Seeds the initial point.

    Returns
    -------
    xyz : ndarray of shape (n_steps, 3)
        The trajectory.

    Examples
    --------
    >>> from sklearn_esn.datasets import make_lorenz
    >>> make_lorenz(1000, random_state=0).shape
    (1000, 3)
    """
    check_scalar(n_steps, "n_steps", Integral, min_val=1)
    _check_positive(dt, "dt")
    start = check_random_state(random_state).normal((0, 0, 25), 5).tolist()
    point = _integrate_lorenz(start, _LORENZ_TRANSIENT)
    trajectory = np.empty((n_steps, 3))
    for t in range(n_steps):
        trajectory[t] = point = _integrate_lorenz(point, float(dt))
    return trajectory


def _integrate_lorenz(point: list[float], duration: float) -> list[float]:
    """Advance `point` by `duration`. For three values, floats are much faster than arrays."""
    n_substeps = math.ceil(duration / _LORENZ_MAX_STEP)
    h = duration / n_substeps
    x, y, z = point
    for _ in range(n_substeps):
        x1, y1, z1 = _compute_lorenz_rates(x, y, z)
        x2, y2, z2 = _compute_lorenz_rates(x + h / 2 * x1, y + h / 2 * y1, z + h / 2 * z1)
        x3, y3, z3 = _compute_lorenz_rates(x + h / 2 * x2, y + h / 2 * y2, z + h / 2 * z2)
        x4, y4, z4 = _compute_lorenz_rates(x + h * x3, y + h * y3, z + h * z3)
        x += h / 6 * (x1 + 2 * (x2 + x3) + x4)
        y += h / 6 * (y1 + 2 * (y2 + y3) + y4)
        z += h / 6 * (z1 + 2 * (z2 + z3) + z4)
    return [x, y, z]


def _compute_lorenz_rates(x: float, y: float, z: float) -> tuple[float, float, float]:
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def _check_positive(value: float, name: str) -> None:
    check_scalar(value, name, Real)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} == {value}, must be positive and finite.")
