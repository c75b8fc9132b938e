"""The kernel that runs sequences and pools their states, one tile at a time.

No lane is masked. A tile runs until the next step at which a segment ends in some lane, whose
pools are then read and reset. A lane whose sequence has ended keeps running, but is not read.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_inline, jit_kernel, jit_subroutine
from .denormals import flush_denormals, restore_denormals
from .layout import STRIP_BYTES, PackedNetwork
from .memory import load_group, load_strip, store_vector
from .step import advance_state, standardize_value
from .vector import add, compute_abs, count_positive, full_like, maximum, multiply_add, subtract

MEAN, MAX, PPV, ROUGHNESS, POWER, LAST = range(6)
POOLING_CODES = dict(mean=MEAN, max=MAX, ppv=PPV, roughness=ROUGHNESS, power=POWER, last=LAST)
# Running sums move to float64 at multiples of this step, which do not depend on the batch.
FLUSH_STEPS = 256


class PoolingBatch(NamedTuple):
    """Concatenated sequences."""

    values: np.ndarray  # (n_rows, n_channels)
    offsets: np.ndarray  # the first row of each sequence
    lengths: np.ndarray  # in time steps
    n_steps: np.ndarray  # in reservoir steps


class PoolingPlan(NamedTuple):
    """The parameters of one pass over the sequences, in one direction."""

    window: int  # time steps that one reservoir step reads
    left_padding: int  # how many of them precede the time of that step
    stride: int
    is_backward: bool
    washout: int  # in reservoir steps
    n_segments: int
    poolings: np.ndarray  # values of POOLING_CODES
    first_column: int  # of the output
    stage_steps: int  # steps whose input is staged at a time; a power of 2 up to FLUSH_STEPS


class PoolingBuffers(NamedTuple):
    """The scratch memory of one thread, which preserves a tile between kernel calls."""

    states: np.ndarray  # (depth, tile_size) ring buffer: step t reads row t % depth, a power of 2
    inputs: np.ndarray  # flat (time steps, channels, lanes)
    pools: np.ndarray  # (5, tile_size): all poolings but LAST; no rows if only that is requested
    flushed_sums: np.ndarray  # like `pools`, in float64
    segments: np.ndarray  # the current segment of each lane; -1 is the washout
    norms: np.ndarray  # one vector


@jit_inline
def _is_sum(pooling: int) -> bool:
    """Return True if the pool is a running sum, which must be flushed to float64."""
    return pooling != LAST and pooling != MAX


@jit_inline
def get_initial_value(pooling: int) -> float:
    """Return the value of a pool before its first step."""
    return -math.inf if pooling == MAX else 0.0


@jit_inline
def _get_segment_end(plan: PoolingPlan, n_steps: int, segment: int) -> int:
    return plan.washout + (n_steps - plan.washout) * (segment + 1) // plan.n_segments


@jit_subroutine
def _update_pools(states: np.ndarray, start_step: int, stop_step: int, pools: np.ndarray) -> None:
    """Add the states after these steps to all pools, which is faster than selecting some.

    Each strip of the pools stays in registers over those steps.
    """
    row_mask = len(states) - 1
    for strip in range(states.shape[1] * states.itemsize // STRIP_BYTES):
        total = load_strip(pools[MEAN], strip)
        highest = load_strip(pools[MAX], strip)
        n_positive = load_strip(pools[PPV], strip)
        power = load_strip(pools[POWER], strip)
        roughness = load_strip(pools[ROUGHNESS], strip)
        previous = load_strip(states[np.uintp(start_step & row_mask)], strip)
        for step in range(start_step + 1, stop_step + 1):
            state = load_strip(states[np.uintp(step & row_mask)], strip)
            difference = subtract(state, previous)
            previous = state
            total = add(total, state)
            highest = maximum(state, highest)
            n_positive = count_positive(n_positive, state)
            power = multiply_add(state, state, power)
            roughness = multiply_add(difference, difference, roughness)
        store_vector(pools[MEAN], strip, total)
        store_vector(pools[MAX], strip, highest)
        store_vector(pools[PPV], strip, n_positive)
        store_vector(pools[POWER], strip, power)
        store_vector(pools[ROUGHNESS], strip, roughness)


@jit_inline
def _stage_inputs(
    network: PackedNetwork,
    batch: PoolingBatch,
    plan: PoolingPlan,
    sequences: np.ndarray,
    step: int,
    inputs: np.ndarray,
) -> None:
    """Copy the standardized input of the next steps into lanes, zero-padded at both ends."""
    n_lanes = len(network.lanes)
    n_channels = batch.values.shape[1]
    n_steps = min(plan.stage_steps, batch.n_steps[sequences[0]] - step)
    n_times = (n_steps - 1) * plan.stride + plan.window
    first_time = step * plan.stride - plan.left_padding
    for index in range(n_times * n_channels * n_lanes):
        inputs[index] = 0
    for lane in range(len(sequences)):
        offset = batch.offsets[sequences[lane]]
        length = batch.lengths[sequences[lane]]
        first_row, direction = (offset + length - 1, -1) if plan.is_backward else (offset, 1)
        for channel in range(n_channels):
            for time in range(max(first_time, 0), min(first_time + n_times, length)):
                index = ((time - first_time) * n_channels + channel) * n_lanes + lane
                value = batch.values[np.uintp(first_row + direction * time), channel]
                inputs[np.uintp(index)] = standardize_value(network, channel, value)


@jit_inline
def _run_steps(
    network: PackedNetwork, plan: PoolingPlan, buffers: PoolingBuffers, start: int, stop: int
) -> None:
    """Run steps whose input is staged, and pool their states before those are overwritten."""
    states = buffers.states
    mask = len(states) - 1
    step_size = plan.stride * network.standardization.shape[1] * len(network.lanes)
    for step in range(start, stop):
        inputs = buffers.inputs[(step & (plan.stage_steps - 1)) * step_size :]
        advance_state(network, inputs, states[step & mask], states[(step + 1) & mask], step == 0)
        if len(buffers.pools) and (step + 1 == stop or step + 1 - start == mask):
            _update_pools(states, start, step + 1, buffers.pools)
            start = step + 1


@jit_inline
def _flush_sums(plan: PoolingPlan, buffers: PoolingBuffers, is_first: bool) -> None:
    for pooling in plan.poolings:
        if _is_sum(pooling):
            sums = buffers.pools[pooling]
            flushed = buffers.flushed_sums[pooling]
            for index in range(len(sums)):
                flushed[index] = sums[index] if is_first else flushed[index] + sums[index]
                sums[index] = 0


@jit_inline
def _normalize_pools(pooling: int, pools: np.ndarray, n_steps: int) -> None:
    if _is_sum(pooling):
        for unit in range(len(pools)):
            mean = pools[unit] / pools.dtype.type(n_steps)
            pools[unit] = math.sqrt(mean) if pooling == ROUGHNESS else mean


@jit_inline
def _write_features(
    network: PackedNetwork,
    plan: PoolingPlan,
    buffers: PoolingBuffers,
    lane: int,
    step: int,
    n_pooled: int,
    features: np.ndarray,
) -> None:
    """Write the features of the segment of `n_pooled` steps that `lane` has just finished."""
    state = buffers.states[step & (len(buffers.states) - 1)]
    n_units = len(network.feature_offsets)
    for position in range(len(plan.poolings)):
        pooling = plan.poolings[position]
        column = (position * plan.n_segments + buffers.segments[lane]) * n_units
        out = features[plan.first_column + column :][:n_units]
        source = state if pooling == LAST else buffers.pools[pooling]
        has_flushed = step > FLUSH_STEPS and _is_sum(pooling)
        for unit in range(n_units):
            index = np.uintp(network.feature_offsets[unit] + lane)
            if n_pooled == 0:
                out[unit] = 0
            elif has_flushed:
                out[unit] = (buffers.flushed_sums[pooling, index] + source[index]) / n_pooled
            else:
                out[unit] = source[index]
        _normalize_pools(pooling, out, 1 if has_flushed or n_pooled == 0 else n_pooled)


@jit_inline
def _reset_lane(
    network: PackedNetwork, plan: PoolingPlan, buffers: PoolingBuffers, lane: int, step: int
) -> None:
    for pooling in plan.poolings:
        if pooling != LAST:
            for index in range(lane, buffers.states.shape[1], len(network.lanes)):
                buffers.pools[pooling, index] = get_initial_value(pooling)
                if step > FLUSH_STEPS:
                    buffers.flushed_sums[pooling, index] = 0


@jit_inline
def _close_segments(
    network: PackedNetwork,
    batch: PoolingBatch,
    plan: PoolingPlan,
    buffers: PoolingBuffers,
    sequences: np.ndarray,
    step: int,
    out: np.ndarray,
) -> int:
    """Write the features of all segments that end at `step`, and return the next such step."""
    next_end = batch.n_steps[sequences[0]]
    for lane in range(len(sequences)):
        n_steps = batch.n_steps[sequences[lane]]
        while buffers.segments[lane] < plan.n_segments:
            segment = buffers.segments[lane]
            end = _get_segment_end(plan, n_steps, segment)
            if end > step:
                next_end = min(next_end, end)
                break
            if segment >= 0:
                n_pooled = end - _get_segment_end(plan, n_steps, segment - 1)
                _write_features(network, plan, buffers, lane, step, n_pooled, out[sequences[lane]])
            buffers.segments[lane] += 1
            if step > 0 and buffers.segments[lane] < plan.n_segments:
                _reset_lane(network, plan, buffers, lane, step)
    return next_end


@jit_inline
def _update_max_norms(
    network: PackedNetwork,
    batch: PoolingBatch,
    buffers: PoolingBuffers,
    sequences: np.ndarray,
    step: int,
    max_norms: np.ndarray,
) -> None:
    """Raise `max_norms` of each running sequence to the L1 norm of its state, propagating NaN."""
    lanes = network.lanes
    state = buffers.states[step & (len(buffers.states) - 1)]
    total = full_like(load_group(lanes, state, 0), 0.0)
    for group in range(len(network.activations)):
        total = add(total, compute_abs(load_group(lanes, state, group)))
    store_vector(buffers.norms, 0, total)
    for index in range(len(lanes), len(buffers.norms)):
        buffers.norms[index % len(lanes)] += buffers.norms[index]
    for lane in range(len(sequences)):
        n_steps = batch.n_steps[sequences[lane]]
        if step == n_steps or (step < n_steps and step % FLUSH_STEPS == 0):
            max_norms[sequences[lane]] = np.maximum(max_norms[sequences[lane]], buffers.norms[lane])


@jit_inline
def _reset_tile(buffers: PoolingBuffers) -> None:
    tile_size = buffers.states.shape[1]
    for index in range(tile_size):
        buffers.states[0, index] = 0
    for pooling in range(len(buffers.pools)):
        for index in range(tile_size):
            buffers.pools[pooling, index] = get_initial_value(pooling)
    for lane in range(len(buffers.segments)):
        buffers.segments[lane] = -1


@jit_kernel
def pool_tiles(
    network: PackedNetwork,
    batch: PoolingBatch,
    plan: PoolingPlan,
    buffers: PoolingBuffers,
    indices: np.ndarray,
    start_step: int,
    stop_step: int,
    out: np.ndarray,
    max_norms: np.ndarray,
) -> None:
    """Run and pool the sequences at `indices`, longest first, from `start_step` to `stop_step`.

    A single tile may be run in several calls, split at multiples of `plan.stage_steps`.
    """
    mode = flush_denormals()
    n_lanes = len(network.lanes)
    for first in range(0, len(indices), n_lanes):
        sequences = indices[first : first + n_lanes]
        if start_step == 0:
            _reset_tile(buffers)
        step = start_step
        last_step = min(stop_step, batch.n_steps[sequences[0]])
        while True:
            next_end = _close_segments(network, batch, plan, buffers, sequences, step, out)
            if step == last_step:
                break
            if step > 0 and step % FLUSH_STEPS == 0:
                _flush_sums(plan, buffers, step == FLUSH_STEPS)
            stage_start = step - step % plan.stage_steps
            if step == stage_start:
                _stage_inputs(network, batch, plan, sequences, step, buffers.inputs)
            stop = min(next_end, stage_start + plan.stage_steps)
            _run_steps(network, plan, buffers, step, stop)
            step = stop
            _update_max_norms(network, batch, buffers, sequences, step, max_norms)
    restore_denormals(mode)
