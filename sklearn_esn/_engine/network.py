"""`Network` and `Readout`, which describe everything that the engine runs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._persistence import serializable
from .._utils.sparse import check_csr_matrices, make_selection_matrix
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error

ACTIVATIONS = ("tanh", "relu", "identity", "logistic", "softsign")
BOUNDED_ACTIVATIONS = ("tanh", "logistic", "softsign")
MAX_SLOPES = {"tanh": 1.0, "relu": 1.0, "identity": 1.0, "logistic": 0.25, "softsign": 1.0}
# A state has diverged if it is this many times larger than both 1 and its input projection.
DIVERGENCE_RATIO = 1e8


class DivergenceError(ValueError):
    """The state or the closed loop grew without bound."""


def make_divergence_error(location: str) -> DivergenceError:
    """Return the error for a state that diverged at `location`, such as "on sequence 3"."""
    return DivergenceError(
        f"The reservoir diverged {location}: its state grew without bound. Lower spectral_radius "
        "(or scale down user-specified recurrent_weights), use a bounded activation such as "
        "'tanh', or scale down the input."
    )


@serializable
@dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    """The state update ``h' = C h + gain g(bias + W_in u + W h + F h')``.

    ``C``, ``W_in``, ``W`` and ``F`` are the carry, input, recurrent and forward weights; None is a
    zero matrix. The input ``u`` is ``(x - input_mean) / input_scale``, clipped to `input_bounds`,
    over a window of time steps in time-major order.

    `layers` lists ``(n_units, activation)`` in the order of the units, and ``F`` may connect a
    layer only to later ones. In a layer with the activation ``"product"``, each unit multiplies
    its preactivation by the units for which its row of ``F`` has a weight of 1.

    Leaky, deep, edge-of-stability and Euler reservoirs, delay lines and polynomial features all
    have this form.
    """

    layers: tuple[tuple[int, str], ...]
    input_weights: sparse.csr_array
    recurrent_weights: sparse.csr_array | None
    bias: np.ndarray
    gain: np.ndarray
    input_mean: np.ndarray
    input_scale: np.ndarray
    input_bounds: np.ndarray | None = None  # (2, n_channels): the lower and upper bounds of u
    carry_weights: sparse.csr_array | None = None
    forward_weights: sparse.csr_array | None = None
    output_units: np.ndarray | None = None  # the units that are features; None means all
    noise_amplitudes: np.ndarray | None = None  # per unit, of uniform state noise in streams
    noise_seed: int = 0
    # True if distances between states are known to shrink under any input. Otherwise, each chunk
    # of a time-parallel run is checked against a perturbed trajectory, which doubles the cost.
    is_contractive: bool = False
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_units(self) -> int:
        return len(self.bias)

    @property
    def n_channels(self) -> int:
        return len(self.input_mean)

    @property
    def window(self) -> int:
        """The number of input time steps that one step reads."""
        return self.input_weights.shape[1] // self.n_channels

    @cached_property
    def feature_units(self) -> np.ndarray:
        return np.arange(self.n_units) if self.output_units is None else self.output_units

    @property
    def weight_matrices(self) -> tuple[sparse.csr_array | None, ...]:
        """``W_in``, ``W``, ``F`` and ``C``, the order in which a step applies them."""
        return self.input_weights, self.recurrent_weights, self.forward_weights, self.carry_weights

    @cached_property
    def step_cost(self) -> int:
        """The work of one step of one sequence, in multiply-adds."""
        return 20 * self.n_units + sum(m.nnz for m in self.weight_matrices if m is not None)

    @cached_property
    def is_bounded(self) -> bool:
        return all(activation in BOUNDED_ACTIVATIONS for _, activation in self.layers)

    def get_derived[T](self, key: Hashable, factory: Callable[[], T]) -> T:
        """Return ``factory()``, cached by `key`. It must depend on this network alone."""
        if key not in self._derived:
            self._derived[key] = factory()
        return self._derived[key]

    def check_indices(self) -> None:
        """Raise ValueError if a kernel would access the arrays out of bounds. Runs only once."""
        self.get_derived("indices checked", self._check_indices)

    def _check_indices(self) -> None:
        n_units = self.n_units
        units = self.feature_units
        check_csr_matrices(n_units, *self.weight_matrices)
        check_integers(1, self.n_channels, self.window, *(size for size, _ in self.layers))
        is_consistent = (
            self.bias.shape == self.gain.shape == (n_units,)
            and self.input_mean.shape == self.input_scale.shape == (self.n_channels,)
            and (self.input_bounds is None or self.input_bounds.shape == (2, self.n_channels))
            and sum(size for size, _ in self.layers) == n_units
            and all(activation in (*ACTIVATIONS, "product") for _, activation in self.layers)
            and self.input_weights.shape[1] % self.n_channels == 0
            and all(m is None or m.shape[1] == n_units for m in self.weight_matrices[1:])
            and (units.ndim, units.dtype.kind) == (1, "i")
            and 0 <= units.min() <= units.max() < n_units
        )
        if not is_consistent:
            raise make_invalid_state_error()

    def check_state(self) -> None:
        """Raise ValueError if the arrays are inconsistent or not finite."""
        self.check_indices()
        check_finite_array((self.n_units,), self.bias, self.gain)
        check_finite_array((self.n_channels,), self.input_mean, self.input_scale)
        if self.noise_amplitudes is not None:
            check_finite_array((self.n_units,), self.noise_amplitudes)
        if self.input_bounds is not None:  # an infinite bound is valid
            check_finite_array((2, self.n_channels), self.input_bounds.clip(-1, 1))
        if not self.input_scale.all():
            raise make_invalid_state_error()

    def standardize_input(self, values: np.ndarray) -> np.ndarray:
        """Return ``(n_steps, n_channels)`` input, standardized and clipped to `input_bounds`."""
        standardized = (values - self.input_mean) / self.input_scale
        return standardized if self.input_bounds is None else standardized.clip(*self.input_bounds)

    def find_divergence(self, state_norms: np.ndarray, values: np.ndarray) -> int | None:
        """Return the index of the first state norm that is too large for the input `values`."""
        if state_norms.max() <= DIVERGENCE_RATIO:
            return None
        limit = float(np.finfo(np.float64).max)
        if all(activation != "product" for _, activation in self.layers):
            with np.errstate(over="ignore"):
                above = np.nanmax(values, axis=0) - self.input_mean
                below = self.input_mean - np.nanmin(values, axis=0)
                max_input = (np.maximum(above, below) / self.input_scale).max()
                max_row_sum = abs(self.input_weights).sum(axis=1).max()
                max_projection = max_row_sum * max_input + np.abs(self.bias).max()
                limit = min(limit, DIVERGENCE_RATIO * max(max_projection, 1.0))
        diverged = np.flatnonzero(~(state_norms.astype(np.float64) <= limit))  # NaN and inf too
        return int(diverged[0]) if len(diverged) else None


@serializable
class Readout(NamedTuple):
    """The affine map ``coef @ features + intercept``."""

    coef: np.ndarray  # (n_outputs, n_features)
    intercept: np.ndarray
    feedback: tuple[int, ...] = ()  # closed loop: the input channel that each output feeds next

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.coef.T + self.intercept

    def check_state(self) -> None:
        """Raise ValueError if the arrays are inconsistent or not finite."""
        check_finite_array((len(self.intercept), self.coef.shape[-1]), self.coef)
        check_finite_array((len(self.coef),), self.intercept)
        check_integers(0, *self.feedback)


def get_output_width(network: Network, readout: Readout | None) -> int:
    """Return the number of values that each step writes: predictions, or else features."""
    return len(network.feature_units) if readout is None else len(readout.intercept)


def make_delay_line(n_lags: int, input_mean: np.ndarray, input_scale: np.ndarray) -> Network:
    """Return the network whose state is the last `n_lags` inputs, newest first."""
    n_channels = len(input_mean)
    n_units = n_lags * n_channels
    units = np.arange(n_units)
    return Network(
        layers=((n_units, "identity"),),
        input_weights=make_selection_matrix(np.where(units < n_channels, units, -1), n_channels),
        recurrent_weights=make_selection_matrix(units - n_channels, n_units),
        bias=np.zeros(n_units),
        gain=np.ones(n_units),
        input_mean=input_mean,
        input_scale=input_scale,
        is_contractive=True,
    )


def concatenate_networks(networks: Sequence[Network]) -> Network:
    """Return the block-diagonal union of `networks`, which standardizes input as the first does."""
    sizes = [network.n_units for network in networks]

    def stack_diagonally(matrices: list[sparse.csr_array | None]) -> sparse.csr_array | None:
        if all(matrix is None for matrix in matrices):
            return None
        pairs = zip(matrices, sizes, strict=True)
        blocks = [sparse.csr_array((n, n)) if matrix is None else matrix for matrix, n in pairs]
        return sparse.block_diag(blocks, format="csr")

    amplitudes = np.zeros(sum(sizes))
    output_units = []
    for network, offset in zip(networks, np.cumsum([0, *sizes[:-1]]), strict=True):
        output_units.append(network.feature_units + offset)
        if network.noise_amplitudes is not None:
            amplitudes[offset : offset + network.n_units] = network.noise_amplitudes
    return Network(
        layers=tuple(layer for network in networks for layer in network.layers),
        input_weights=sparse.vstack([network.input_weights for network in networks], format="csr"),
        recurrent_weights=stack_diagonally([network.recurrent_weights for network in networks]),
        carry_weights=stack_diagonally([network.carry_weights for network in networks]),
        forward_weights=stack_diagonally([network.forward_weights for network in networks]),
        bias=np.concatenate([network.bias for network in networks]),
        gain=np.concatenate([network.gain for network in networks]),
        input_mean=networks[0].input_mean,
        input_scale=networks[0].input_scale,
        input_bounds=networks[0].input_bounds,
        output_units=np.concatenate(output_units),
        noise_amplitudes=amplitudes if amplitudes.any() else None,
        noise_seed=sum(network.noise_seed for network in networks),
        is_contractive=all(network.is_contractive for network in networks),
    )
