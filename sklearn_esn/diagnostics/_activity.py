"""Saturated and dead units, and the separation of different inputs."""

from typing import Any, NamedTuple

import numpy as np

from .._engine import BOUNDED_ACTIVATIONS, MAX_SLOPES
from .._reservoir.dynamics import iter_layers
from .._utils.parallel import call_interruptibly
from ._probe import MAX_SERIES, ReservoirProbe

_SATURATED_SLOPE = 0.05  # as a fraction of the maximum slope of the activation function
_RANK_TOLERANCE = 1e-6  # relative to the norm of the features: about the resolution of float32


class UnitActivity(NamedTuple):
    """The result of `unit_activity`."""

    saturated: float
    dead: float


class Separation(NamedTuple):
    """The result of `separation`."""

    distance: float
    rank: int
    max_rank: int


def unit_activity(estimator: Any, X: Any) -> UnitActivity:
    """Return the fractions of units that are saturated and dead on `X`.

    It uses up to 5,000 steps, from the start of the series or from random sequences.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input.

    Returns
    -------
    saturated : float
        The fraction of units with a bounded activation whose slope is below 5% of its maximum at
        most steps. For "tanh", that is an activation beyond ±0.975.
    dead : float
        The fraction of units whose states are within 1e-9 of their states without input.

    Examples
    --------
    >>> from sklearn_esn import StreamTransformer, diagnostics
    >>> X = [[-1.0], [1.0]]
    >>> model = StreamTransformer(input_weights=[[0.0], [1.0], [9.0]], spectral_radius=0, bias=0)
    >>> [round(fraction, 2) for fraction in diagnostics.unit_activity(model.fit(X), X)]
    [0.33, 0.33]
    """
    return measure_activity(ReservoirProbe(estimator, X))


def measure_activity(probe: ReservoirProbe) -> UnitActivity:
    """Compute `unit_activity` on the sample of `probe`."""
    is_saturated = np.zeros(probe.network.n_units, bool)
    for units, activation, _ in iter_layers(probe.network):
        if activation in BOUNDED_ACTIVATIONS:
            is_flat = probe.slopes[:, units] < _SATURATED_SLOPE * MAX_SLOPES[activation]
            is_saturated[units] = is_flat.mean(axis=0) > 0.5
    zero_input = probe.projections.with_values(np.zeros_like(probe.projections.values))
    zero_input_states = probe.compute_states(zero_input)
    is_dead = np.abs(probe.states - zero_input_states).max(axis=0) <= 1e-9
    return UnitActivity(float(is_saturated.mean()), float(is_dead.mean()))


def separation(estimator: Any, X: Any) -> Separation:
    """Return how well the features separate different inputs.

    It compares up to 256 feature vectors: those of random sequences, or those of random steps of
    a stream after its first fifth.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator.
    X : array-like or list
        Its input, with at least two sequences or three steps.

    Returns
    -------
    distance : float
        The root mean square difference of a feature between two vectors.
    rank : int
        The kernel rank: the number of singular values of the centered vectors that exceed 1e-6 of
        their norm. A linear readout can fit about that many arbitrary targets.
    max_rank : int
        The largest possible rank for these numbers of vectors and features.

    Examples
    --------
    >>> from sklearn_esn import ReservoirTransformer, diagnostics
    >>> X = [[0.0, 1.0, 5.0], [1.0, 0.0, 5.0], [2.0, 2.0, 3.0]]
    >>> memoryless = ReservoirTransformer(window=1, pooling="last", spectral_radius=0).fit(X)
    >>> result = diagnostics.separation(memoryless, X)
    >>> result.rank, result.max_rank
    (1, 2)
    """
    result = measure_separation(ReservoirProbe(estimator, X))
    if result.max_rank == 0:
        raise ValueError("X must have at least two sequences, or a series of three steps.")
    return result


def measure_separation(probe: ReservoirProbe) -> Separation:
    """Compute `separation` on the sample of `probe`. All fields are 0 for a single vector."""
    if probe.pooling_config is None:
        is_after_warmup = [np.arange(length) >= length / 5 for length in probe.projections.lengths]
        rows = np.random.default_rng(0).permutation(np.flatnonzero(np.concatenate(is_after_warmup)))
        features = probe.states[rows[:MAX_SERIES]][:, probe.network.feature_units]
    else:
        features = probe.transform_sample().astype(np.float64)
    if len(features) < 2:
        return Separation(0.0, 0, 0)
    work = 8 * features.size * min(features.shape)
    singular_values = call_interruptibly(work, np.linalg.svdvals, features - features.mean(axis=0))
    return Separation(
        distance=float(np.sqrt(2 * features.var(axis=0, ddof=1).mean())),
        rank=int((singular_values > _RANK_TOLERANCE * np.linalg.norm(features)).sum()),
        max_rank=min(len(features) - 1, features.shape[1]),
    )
