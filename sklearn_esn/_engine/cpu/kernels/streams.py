"""The kernels that write a state or a prediction at every step, in open or closed loop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_inline, jit_kernel
from .denormals import flush_denormals, restore_denormals
from .layout import PackedNetwork
from .memory import broadcast_slots, count_group_slots, load_group, store_vector
from .step import advance_state, standardize_value
from .vector import full_like, multiply_add, to_float64


class StreamBuffers(NamedTuple):
    """The memory that preserves a tile of streams between kernel calls."""

    offsets: np.ndarray  # per lane, the row of the input and of the output at step 0
    states: np.ndarray  # (2, tile_size); row 0 holds the state between calls
    scratch: np.ndarray  # the input of one step
    sums: np.ndarray  # one float64 vector


class PackedNoise(NamedTuple):
    """State noise. The second half of the lanes may be perturbed copies of the first."""

    unit_offsets: np.ndarray  # of each unit in a tile; empty without noise and perturbed copies
    amplitudes: np.ndarray  # per unit
    perturbations: np.ndarray  # per lane, added to the amplitude
    drift: np.ndarray  # per lane with a perturbed copy, the largest distance between the two
    seed: int


class PackedReadout(NamedTuple):
    """A linear readout. If it has no outputs, the kernels record the states instead."""

    coef: np.ndarray  # (n_outputs, n_slots)
    intercept: np.ndarray
    feedback: np.ndarray  # the input channel that each output feeds at the next step, or empty


@jit_inline
def _hash_uint32(bits: np.uint32) -> np.uint32:
    """Hash 32 bits by xorshifts and multiplications with odd constants."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x9E3779B1))
    bits = np.uint32((bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@jit_inline
def _add_noise(
    network: PackedNetwork, buffers: StreamBuffers, noise: PackedNoise, step: int, state: np.ndarray
) -> None:
    """Add uniform noise that depends on the seed, the row and the unit, but not on the lane."""
    n_lanes = len(network.lanes)
    keys = buffers.scratch.view(np.uint32)
    for lane in range(n_lanes):
        keys[lane] = _hash_uint32(np.uint32(noise.seed + buffers.offsets[lane] + step))
    for unit in range(len(noise.unit_offsets)):
        values = state[noise.unit_offsets[unit] :]
        amplitude = noise.amplitudes[unit]
        for lane in range(len(noise.perturbations)):
            bits = np.int32(_hash_uint32(np.uint32(keys[lane] + np.uint32(unit))))
            uniform = np.float32(bits) * np.float32(2.0**-31)
            values[lane] += (amplitude + noise.perturbations[lane]) * uniform
        perturbed = values[n_lanes // 2 :]
        for lane in range(len(noise.drift)):
            distance = abs(values[lane] - perturbed[lane])
            noise.drift[lane] = distance if distance > noise.drift[lane] else noise.drift[lane]


@jit_inline
def _record_states(
    network: PackedNetwork, offsets: np.ndarray, step: int, state: np.ndarray, out: np.ndarray
) -> None:
    for lane in range(len(offsets)):
        row = out[offsets[lane] + step]
        for unit in range(len(network.feature_offsets)):
            row[unit] = state[np.uintp(network.feature_offsets[unit] + lane)]


@jit_inline
def _record_predictions(
    network: PackedNetwork,
    buffers: StreamBuffers,
    readout: PackedReadout,
    n_recorded: int,
    step: int,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    lanes = network.lanes
    for output in range(len(readout.intercept)):
        coef = readout.coef[output]
        total = full_like(load_group(lanes, buffers.sums, 0), 0.0)
        for group in range(len(network.activations)):
            features = to_float64(load_group(lanes, state, group))
            weights = broadcast_slots(lanes, coef, group * count_group_slots(lanes))
            total = multiply_add(weights, features, total)
        store_vector(buffers.sums, 0, total)
        for lane in range(n_recorded):
            prediction = readout.intercept[output]
            for slot in range(count_group_slots(lanes)):
                prediction += buffers.sums[slot * len(lanes) + lane]
            out[buffers.offsets[lane] + step, output] = prediction


@jit_inline
def _stage_inputs(
    network: PackedNetwork,
    buffers: StreamBuffers,
    readout: PackedReadout,
    step: int,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy the standardized input of `step`, and the fed-back outputs, to `buffers.scratch`."""
    n_lanes = len(network.lanes)
    for lane in range(n_lanes):
        row = min(buffers.offsets[lane] + step, len(values) - 1)
        for channel in range(values.shape[1]):
            value = standardize_value(network, channel, values[row, channel])
            buffers.scratch[channel * n_lanes + lane] = value
        if step > 0:
            for output in range(len(readout.feedback)):
                channel = readout.feedback[output]
                value = standardize_value(network, channel, out[row - 1, output])
                buffers.scratch[channel * n_lanes + lane] = value


@jit_kernel
def run_tile(
    network: PackedNetwork,
    buffers: StreamBuffers,
    readout: PackedReadout,
    noise: PackedNoise,
    values: np.ndarray,
    n_recorded: int,
    start_step: int,
    stop_step: int,
    out: np.ndarray,
) -> None:
    """Run a tile from `start_step` to `stop_step`; write its first `n_recorded` lanes to `out`."""
    mode = flush_denormals()
    for step in range(start_step, stop_step):
        parity = (step - start_step) % 2
        old_state = buffers.states[parity]
        state = buffers.states[1 - parity]
        _stage_inputs(network, buffers, readout, step, values, out)
        advance_state(network, buffers.scratch, old_state, state, False)
        if len(noise.unit_offsets) > 0:
            _add_noise(network, buffers, noise, step, state)
        if len(readout.intercept) == 0:
            _record_states(network, buffers.offsets[:n_recorded], step, state, out)
        elif n_recorded > 0:
            _record_predictions(network, buffers, readout, n_recorded, step, state, out)
    if (stop_step - start_step) % 2 == 1:
        for group in range(len(network.activations)):
            group_state = load_group(network.lanes, buffers.states[1], group)
            store_vector(buffers.states[0], group, group_state)
    restore_denormals(mode)


@jit_kernel
def iter_tile_steps(
    network: PackedNetwork,
    buffers: StreamBuffers,
    readout: PackedReadout,
    noise: PackedNoise,
    values: np.ndarray,
    n_recorded: int,
    out: np.ndarray,
) -> Iterator[int]:
    """Run one step on each `next`, which has a twentieth of the overhead of calling `run_tile`.

    The caller must keep the arrays alive.
    """
    while True:
        run_tile(network, buffers, readout, noise, values, n_recorded, 0, 1, out)
        yield 0
