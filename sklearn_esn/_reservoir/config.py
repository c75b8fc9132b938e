"""A reservoir's hyperparameters, the weights drawn from them, and the resulting network."""

import copy
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._engine import MAX_SLOPES, Network
from .._utils.sparse import (
    check_csr_matrices,
    make_diagonal_matrix,
    to_csr_with_zeros,
    to_square_csr,
)
from .._utils.validation import check_finite_array
from . import topologies, weights
from .updates import Update
from .weights import Seeds

# The largest spectral radius times activation slope at which a reservoir counts as contractive.
_MAX_CONTRACTION_FACTOR = 0.95


class Recurrence(NamedTuple):
    """The parameters of the state update other than the input weights and the bias."""

    recurrent_weights: sparse.csr_array
    forward_weights: sparse.csr_array | None
    carry_weights: sparse.csr_array | None
    response_gain: float
    leak_rate: np.ndarray
    activation: str
    # Set if the weights are known to be contractive. Unlike a flag, it is invalidated by any edit.
    contractive_checksum: int | None = None

    def compute_checksum(self) -> int:
        """Return the CRC-32 of the fields that determine whether the network is contractive."""
        arrays = []
        for matrix in self.recurrent_weights, self.carry_weights:
            if matrix is not None:
                arrays += [matrix.data, matrix.indices, matrix.indptr]
        checksum = zlib.crc32(self.activation.encode())
        for array in *arrays, self.leak_rate, self.response_gain:
            # As float64, because serialization may change the integer width of the indices.
            checksum = zlib.crc32(np.ascontiguousarray(array, np.float64).data, checksum)
        return checksum

    def build_network(
        self, input_weights: Any, bias: np.ndarray, **standardization: Any
    ) -> Network:
        """Return a validated network that owns a copy of the weights.

        `standardization` holds the network's `input_mean`, `input_scale` and `input_bounds`.
        """
        inputs = to_csr_with_zeros(input_weights)
        recurrent = to_csr_with_zeros(self.recurrent_weights)
        n_units = len(bias)
        layer_size = inputs.shape[0]
        # SciPy, like the kernels, does not check indices before it uses them.
        check_csr_matrices(n_units, recurrent, self.forward_weights, self.carry_weights)
        check_csr_matrices(max(layer_size, 1), inputs)
        check_finite_array((n_units,), self.leak_rate)
        check_finite_array((), self.response_gain)
        inputs = inputs.copy()
        if self.forward_weights is not None:  # only the first layer receives the input
            inputs.resize(max(n_units, layer_size), inputs.shape[1])
        carry = make_diagonal_matrix(1 - self.leak_rate)
        if self.carry_weights is not None:
            update_carry = weights.scale_rows(self.carry_weights.copy(), self.leak_rate)
            carry = update_carry if carry is None else carry + update_carry
        network = Network(
            layers=((layer_size, self.activation),) * (n_units // layer_size),
            input_weights=inputs,
            recurrent_weights=recurrent.copy(),
            forward_weights=copy.deepcopy(self.forward_weights),
            bias=np.array(bias),
            gain=self.leak_rate * self.response_gain,
            carry_weights=carry,
            is_contractive=self.contractive_checksum == self.compute_checksum(),
            **standardization,
        )
        network.check_state()
        return network


@dataclass(frozen=True, kw_only=True)
class ReservoirConfig:
    """The transformers' hyperparameters that determine a `Recurrence`."""

    n_units: int  # per layer
    spectral_radius: float | None
    leak_rate: Any
    topology: Any
    density: float | str = "auto"
    activation: str = "tanh"
    distribution: Any = "normal"
    n_layers: int = 1
    update: Update | None = None
    recurrent_weights: Any = None

    def draw_recurrence(self, seeds: Seeds) -> Recurrence:
        """Draw the weights between units, and the leak rates."""
        if self.recurrent_weights is None:
            recurrent = self._draw_recurrent_weights(seeds.make_rng("recurrent"))
        elif self.n_layers == 1:
            recurrent = to_square_csr(self.recurrent_weights, "recurrent_weights")
        else:
            raise ValueError(
                f"recurrent_weights describes one layer, but n_layers={self.n_layers}. Pass a "
                "callable topology, with spectral_radius=None, to set the weights of each layer."
            )
        forward = carry = None
        if self.n_layers > 1:
            rng = seeds.make_rng("forward")
            forward = weights.draw_forward_weights(self.n_units, self.n_layers, rng)
        gain = 1.0
        if self.update is not None:
            carry, gain = self.update.terms(self.n_units)
            carry = _stack_layers([to_square_csr(carry, "A from update.terms")] * self.n_layers)
        leak_rate = weights.make_leak_rates(self.leak_rate, self.n_units, self.n_layers, seeds)
        recurrence = Recurrence(recurrent, forward, carry, gain, leak_rate, self.activation)
        return self.mark_contractive(recurrence, self.spectral_radius)

    def _draw_recurrent_weights(self, rng: np.random.Generator) -> sparse.csr_array:
        n_total_units = self.n_units * self.n_layers
        weights.check_weight_memory(20 * n_total_units, f"{n_total_units:,} units")
        if self.density != "auto" and self.topology not in topologies.DENSITY_TOPOLOGIES:
            raise ValueError(
                f"topology={self.topology!r} has a fixed connectivity, so density={self.density} "
                "cannot apply. Set density='auto'."
            )
        distribution, _ = weights.parse_distribution(self.distribution)
        layers = []
        for _ in range(self.n_layers):
            matrix = topologies.draw_topology(
                self.topology, self.n_units, self.density, distribution, rng
            )
            if self.update is None:
                layers.append(self._scale_to_radius(matrix))
            else:
                layers.append(self.update.recurrent_weights(matrix, self._scale_to_radius))
        return _stack_layers(layers)

    def _scale_to_radius(self, matrix: sparse.csr_array) -> sparse.csr_array:
        if self.spectral_radius and self.topology in topologies.UNIT_NORM_TOPOLOGIES:
            return matrix * float(self.spectral_radius)
        return weights.scale_to_radius(matrix, self.spectral_radius)

    def mark_contractive(self, recurrence: Recurrence, radius: float | None) -> Recurrence:
        """Set or clear the `contractive_checksum` of weights whose spectral radius is `radius`."""
        is_contractive = self._is_known_contractive(recurrence, radius)
        checksum = recurrence.compute_checksum() if is_contractive else None
        return recurrence._replace(contractive_checksum=checksum)

    def _is_known_contractive(self, recurrence: Recurrence, radius: float | None) -> bool:
        """Return True if every layer, and so their cascade, is well below the edge of stability."""
        if self.recurrent_weights is not None or radius is None:
            return False
        if self.update is not None and not self.update.contracts():
            return False
        if radius * MAX_SLOPES[self.activation] > _MAX_CONTRACTION_FACTOR:
            return False
        if radius == 0 or self.topology in topologies.UNIT_NORM_TOPOLOGIES:
            return True
        if self.topology == "cycle_jumps":  # slopes cannot raise a nonnegative matrix's radius
            return self.update is None
        # For large, well connected random matrices the bound is a heuristic, not a proof.
        is_connected = recurrence.recurrent_weights.nnz >= 5 * len(recurrence.leak_rate)
        is_random = self.topology in topologies.RANDOM_TOPOLOGIES
        return is_random and self.n_units >= 100 and is_connected


def _stack_layers(layers: list[sparse.csr_array]) -> sparse.csr_array:
    return layers[0] if len(layers) == 1 else sparse.block_diag(layers, format="csr")
