"""The state update of a packed network. Every kernel that runs a network loops over it."""

from typing import Any

import numpy as np

from ...._utils.jit import jit_inline, jit_subroutine
from . import layout, memory
from .activations import apply_activation
from .layout import CARRY, FORWARD, INPUT, N_MATRICES, RECURRENT, PackedNetwork
from .memory import broadcast_slots, offset_array
from .vector import multiply, multiply_add, subtract


@jit_inline
def add_matrix_product(
    network: PackedNetwork, group: int, matrix: int, source: np.ndarray, total: Any
) -> Any:
    """Return `total` plus the product of a group's rows of one weight matrix with `source`."""
    lanes = network.lanes
    index = np.uintp(group * N_MATRICES + matrix)
    access_mode = network.access_modes[index]
    group_size = memory.count_group_slots(lanes)
    # Counting up to zero from the end leaves these loops just enough registers.
    end = network.term_offsets[index + np.uintp(1)]
    term = network.term_offsets[index] - end
    weights = offset_array(network.weights, end)
    if term == 0:
        return total
    run = network.term_offsets[index] // memory.count_run_slots(lanes)
    runs_per_term = group_size // memory.count_run_slots(lanes)
    if access_mode == layout.SHARED:
        while term != 0:
            values = memory.gather_shared(lanes, source, network.run_columns, run)
            total = multiply_add(memory.broadcast_slots_mixed(lanes, weights, term), values, total)
            term += group_size
            run += runs_per_term
    elif access_mode == layout.BANDED:
        while term != 0:
            values = memory.gather_banded(lanes, source, network.run_columns, run)
            total = multiply_add(broadcast_slots(lanes, weights, term), values, total)
            term += group_size
            run += runs_per_term
    elif access_mode == layout.SHORT:
        short_columns = offset_array(network.short_columns, end)
        while term != 0:
            values = memory.gather_slots(lanes, source, short_columns, term)
            total = multiply_add(broadcast_slots(lanes, weights, term), values, total)
            term += group_size
    else:
        columns = offset_array(network.columns, end)
        while term != 0:
            weight = broadcast_slots(lanes, weights, term)
            values = memory.gather_slots(lanes, source, columns, term)
            if access_mode == layout.LONG:
                total = multiply_add(weight, values, total)
            else:  # the factor is the value if the weight is 1, and 1 for a padding weight of 0
                total = multiply(total, multiply_add(weight, values, subtract(1.0, weight)))
            term += group_size
    return total


@jit_inline
def _compute_group_state(
    network: PackedNetwork,
    group: int,
    inputs: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    is_zero: bool,
) -> Any:
    first_slot = group * memory.count_group_slots(network.lanes)
    total = broadcast_slots(network.lanes, network.bias, first_slot)
    for matrix in range(N_MATRICES):
        if matrix == CARRY:
            activated = apply_activation(network.activations[np.uintp(group)], total)
            total = multiply(broadcast_slots(network.lanes, network.gain, first_slot), activated)
        if matrix != RECURRENT or not is_zero:
            source = inputs if matrix == INPUT else new if matrix == FORWARD else old
            total = add_matrix_product(network, group, matrix, source, total)
    return total


@jit_subroutine
def advance_state(
    network: PackedNetwork, inputs: np.ndarray, old: np.ndarray, new: np.ndarray, is_zero: bool
) -> None:
    """Write the next state of a tile to `new`, by the equation of `Network`.

    If `is_zero`, the state `old` must be zero, and its recurrent product is skipped.
    """
    for group in range(len(network.activations)):
        state = _compute_group_state(network, group, inputs, old, new, is_zero)
        memory.store_vector(new, group, state)


@jit_inline
def standardize_value(network: PackedNetwork, channel: int, value: float) -> float:
    """Return an input value, standardized and clipped in float64."""
    mean = network.standardization[0, channel]
    inverse_scale = network.standardization[1, channel]
    lower = network.standardization[2, channel]
    upper = network.standardization[3, channel]
    value = (value - mean) * inverse_scale
    return lower if value < lower else upper if value > upper else value
