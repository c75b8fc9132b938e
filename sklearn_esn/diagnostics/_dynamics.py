"""Stability and memory: the Lyapunov exponent, the echo state property and memory capacity."""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from .._data.ragged import RaggedArray
from .._engine import Stepper
from .._linear_model.ridge import solve_ridge
from .._linear_model.statistics import accumulate_statistics
from .._reservoir.dynamics import apply_matrix, compute_input_projection, iter_layers
from .._reservoir.weights import Seeds
from .._utils.memory import check_memory
from .._utils.validation import check_positive_int
from ._probe import MAX_STEPS, ReservoirProbe

_CONVERGED_DISTANCE = 1e-3  # between two trajectories, relative to their initial distance
_N_INITIAL_STATES = 7  # random states that are compared with the zero state


def lyapunov_exponent(estimator: Any, X: Any) -> float:
    """Return the largest Lyapunov exponent of the reservoir driven by `X`.

    A small perturbation of the state grows by ``exp(exponent)`` per reservoir step. A tangent
    vector is propagated through the exact Jacobians of 5,000 steps. These come from the start of
    the series or from random sequences, and are repeated if there are fewer.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input.

    Returns
    -------
    exponent : float
        Positive for chaotic dynamics, and negative if perturbations decay. It is ``-inf`` if they
        vanish exactly, as in a delay line.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamTransformer, diagnostics
    >>> X = np.sin(np.arange(100.0))[:, None]
    >>> linear = StreamTransformer(50, activation="identity", spectral_radius=0.8, random_state=0)
    >>> round(float(np.exp(diagnostics.lyapunov_exponent(linear.fit(X), X))), 3)
    0.8
    """
    return measure_lyapunov_exponent(ReservoirProbe(estimator, X))


def measure_lyapunov_exponent(probe: ReservoirProbe) -> float:
    """Compute `lyapunov_exponent` on the sample of `probe`."""
    network = probe.network
    layers = list(iter_layers(network))
    tangent = np.random.default_rng(0).standard_normal(network.n_units)
    growth_factors = []
    for slopes in islice(cycle(probe.slopes * network.gain), MAX_STEPS):
        preactivation = apply_matrix(network.recurrent_weights, tangent)
        tangent = apply_matrix(network.carry_weights, tangent)
        for units, _, forward_weights in layers:
            if forward_weights is not None:
                preactivation[units] += forward_weights @ tangent
            tangent[units] += slopes[units] * preactivation[units]
        growth_factors.append(np.abs(tangent).max())
        if growth_factors[-1] == 0:
            return -math.inf
        tangent /= growth_factors[-1]
    # Skip the transient in which the tangent aligns. It may still rotate afterwards, which makes
    # the growth oscillate, so the mean uses a Hann window.
    log_growth = np.log(growth_factors[MAX_STEPS // 5 :])
    return float(np.average(log_growth, weights=np.hanning(len(log_growth))))


def fading_curve(estimator: Any, X: Any, *, n_steps: int = 200) -> np.ndarray:
    """Return the distances between trajectories that have different initial states.

    Seven states drawn uniformly from [-1, 1] receive the same input as the zero state: the start
    of the series, or random sequences in succession, repeated if that is too short.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input.
    n_steps : int, default=200
        The number of reservoir steps.

    Returns
    -------
    distances : ndarray of shape (n_steps + 1, 7)
        From the trajectory of the zero state, relative to the initial distance, so row 0 is 1.

    Examples
    --------
    >>> from sklearn_esn import StreamTransformer, diagnostics
    >>> X = [[0.0], [1.0]]
    >>> leaky = StreamTransformer(spectral_radius=0, leak_rate=0.5).fit(X)
    >>> diagnostics.fading_curve(leaky, X, n_steps=3)[:, 0]
    array([1.   , 0.5  , 0.25 , 0.125])
    """
    n_rows = check_positive_int(n_steps, "n_steps") + 1
    return np.array(list(islice(_iter_distances(ReservoirProbe(estimator, X)), n_rows)))


def echo_state_index(estimator: Any, X: Any) -> float:
    """Return the number of reservoir steps until different initial states converge under `X`.

    That is the first step at which all of `fading_curve` is below 1e-3. It approximates the
    washout that a stream needs, and the number of past steps on which a state depends.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input.

    Returns
    -------
    n_steps : float
        An integer value, or ``inf`` if the states have not converged after 5,000 steps. The
        reservoir then lacks the echo state property for this input, or is very slow.

    Examples
    --------
    >>> from sklearn_esn import StreamTransformer, diagnostics
    >>> X = [[0.0], [1.0]]
    >>> leaky = StreamTransformer(spectral_radius=0, leak_rate=0.5).fit(X)
    >>> diagnostics.echo_state_index(leaky, X)
    10.0
    """
    return measure_echo_state_index(ReservoirProbe(estimator, X))


def measure_echo_state_index(probe: ReservoirProbe) -> float:
    """Compute `echo_state_index` on the sample of `probe`."""
    for step, distances in enumerate(islice(_iter_distances(probe), MAX_STEPS + 1)):
        if distances.max() < _CONVERGED_DISTANCE:
            return float(step)
    return math.inf


def _iter_distances(probe: ReservoirProbe) -> Iterator[np.ndarray]:
    """Yield the rows of `fading_curve` indefinitely."""
    stepper = Stepper(probe.projection_network, np.float64, 1 + _N_INITIAL_STATES)
    states = np.random.default_rng(0).uniform(-1, 1, (1 + _N_INITIAL_STATES, probe.network.n_units))
    states[0] = 0
    stepper.states = states
    initial_distances = np.linalg.norm(states[1:], axis=1)
    yield np.ones(_N_INITIAL_STATES)
    for projection in cycle(probe.projections.values):
        stepper.inputs[:] = projection
        stepper.step()
        with np.errstate(over="ignore", invalid="ignore"):
            distances = np.linalg.norm(stepper.outputs[1:] - stepper.outputs[0], axis=1)
            distances /= initial_distances
        yield np.where(np.isnan(distances), np.inf, distances)


def memory_curve(
    estimator: Any,
    *,
    max_lag: int | None = None,
    n_steps: int = 6000,
    amplitude: float = 0.8,
    channel: int = 0,
    random_state: Any = 0,
) -> np.ndarray:
    """Return how well a linear readout reconstructs the input at each lag from the state.

    The reservoir is driven by uniform noise. A ridge regression predicts the input `k` time steps
    earlier, and is tested on the last sixth of the series. For windowed input, `k` counts from the
    end of a plain window, or from the center of a multiscale window.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    max_lag : int or None, default=None
        At most ``n_steps // 3``. None is ``min(2 * n_features - 1, n_steps // 6)``.
    n_steps : int, default=6000
        The number of reservoir steps. With fewer than ten per unit, the result is biased low.
    amplitude : float, default=0.8
        The noise is in ``[-amplitude, amplitude]`` after any input standardization.
    channel : int, default=0
        The channel that carries the noise. The others are 0 after standardization.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the noise.

    Returns
    -------
    curve : ndarray of shape (max_lag,)
        The squared correlation between the reconstructed and the true input, from lag 1 on.

    Examples
    --------
    >>> from sklearn_esn import NVARTransformer, diagnostics
    >>> delay_line = NVARTransformer(n_lags=4, degree=1).fit([[0.0], [1.0]])
    >>> diagnostics.memory_curve(delay_line, max_lag=5).round(1)
    array([1., 1., 1., 0., 0.])
    """
    probe = ReservoirProbe(estimator)
    network = probe.network
    check_scalar(n_steps, "n_steps", Integral, min_val=60)
    n_test = n_steps // 6
    if max_lag is None:
        max_lag = min(2 * len(network.feature_units) - 1, n_test)
    check_scalar(max_lag, "max_lag", Integral, min_val=1, max_val=n_steps // 3)
    check_scalar(channel, "channel", Integral, min_val=0, max_val=network.n_channels - 1)
    if not 0 < check_scalar(amplitude, "amplitude", Real) < np.inf:
        raise ValueError(f"amplitude must be positive and finite, got {amplitude!r}.")
    n_bytes = 32 * n_steps * (network.n_units + max_lag)
    check_memory(n_bytes, "The memory curve", "Lower n_steps or max_lag.")

    times = np.arange(n_steps)  # the time step of each reservoir step
    if (config := probe.pooling_config) is not None:
        times = times * config.stride + (0 if config.is_centered else network.window - 1)
    noise = Seeds(random_state).make_rng("memory").uniform(-amplitude, amplitude, times[-1] + 1)
    series = np.tile(network.input_mean, (len(noise), 1))
    series[:, channel] += noise * network.input_scale[channel]
    projection = compute_input_projection(network, series, config, n_steps)
    X = probe.compute_states(RaggedArray.from_arrays([projection]))[max_lag:, network.feature_units]
    Y = noise[times[max_lag:, None] - np.arange(1, max_lag + 1)]

    # Long lags appear only in small singular values, which a Gram matrix would lose to rounding.
    statistics = accumulate_statistics([(X[:-n_test], Y[:-n_test], None)], use_qr=True)
    readout, _ = solve_ridge(statistics, "auto")
    y_pred = X[-n_test:] @ readout.coef.T
    y_pred = y_pred - y_pred.mean(axis=0)
    y_true = Y[-n_test:] - Y[-n_test:].mean(axis=0)
    denominators = (y_pred**2).sum(axis=0) * (y_true**2).sum(axis=0)
    return (y_pred * y_true).sum(axis=0) ** 2 / np.where(denominators > 0, denominators, 1)


def memory_capacity(estimator: Any, **options: Any) -> float:
    """Return the linear memory capacity: the sum of `memory_curve`.

    In theory it is at most the number of units. Each lag beyond the memory adds a sampling bias of
    about ``6 / n_steps``.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    **options
        Keyword arguments of `memory_curve`.

    Returns
    -------
    capacity : float
        In time steps.

    Examples
    --------
    >>> from sklearn_esn import ES2N, StreamTransformer, diagnostics
    >>> reservoir = StreamTransformer(
    ...     30, update=ES2N(), input_scaling=0.1, bias_scaling=0, random_state=0
    ... ).fit([[0.0], [1.0]])
    >>> diagnostics.memory_capacity(reservoir) > 27
    True
    """
    return float(memory_curve(estimator, **options).sum())
