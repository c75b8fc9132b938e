"""The assignment of series to tiles, and a tile of streams that advance together."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._utils.validation import make_invalid_state_error
from ..network import Network, Readout
from .kernels.layout import get_group_size
from .kernels.streams import PackedNoise, PackedReadout, StreamBuffers, run_tile
from .packing import allocate_aligned, get_tile_layout

MAX_CALL_WORK = 2e9  # multiply-adds in one kernel call, so that Ctrl-C takes effect promptly
WIDE_TILE_COST = 2  # a step of a wide tile takes about as long as this many narrow ones
PERTURBATION_EPS = 16  # the noise amplitude of a perturbed trajectory, in machine epsilons


def split_by_tile_width(lengths: np.ndarray, n_lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the series for narrow tiles and for wide tiles, each longest first.

    A series gets a narrow tile if a wide tile that starts with it is too empty to be faster.
    """
    order = (-lengths).argsort(kind="stable")
    if len(order) <= WIDE_TILE_COST:
        return order, order[:0]

    def is_wide_faster(start: int) -> bool:
        tile_lengths = lengths[order[start : start + n_lanes]]
        return bool(tile_lengths.sum() > WIDE_TILE_COST * tile_lengths[0])

    start = 0
    while start < len(order) and not is_wide_faster(start):
        start += 1
    last_start = len(order) - (len(order) - start) % n_lanes
    stop = len(order) if last_start == len(order) or is_wide_faster(last_start) else last_start
    return np.concatenate([order[:start], order[stop:]]), order[start:stop]


class Tile:
    """The memory with which one thread runs up to `capacity` streams.

    With `track_drift`, the second half of the lanes repeat the first under slight noise, and
    `drift` holds the largest distance of each stream from its perturbed trajectory.
    """

    def __init__(
        self,
        network: Network,
        readout: Readout | None,
        dtype: Any,
        n_lanes: int,
        track_drift: bool = False,
        noise_offset: int = 0,
    ) -> None:
        self._layout = layout = get_tile_layout(network, dtype, n_lanes)
        if network.input_weights.shape[1] != network.n_channels:
            raise make_invalid_state_error()
        self._network = network
        self._steps_per_call = max(int(MAX_CALL_WORK / network.step_cost / max(n_lanes, 8)), 1)
        self.capacity = n_lanes // 2 if track_drift else n_lanes
        self.drift = np.zeros(self.capacity if track_drift else 0, dtype)
        self.feature_slots = layout.slots[network.feature_units]
        self._buffers = StreamBuffers(
            offsets=np.zeros(n_lanes, np.intp),
            states=allocate_aligned(2 * layout.tile_size, dtype).reshape(2, -1),
            scratch=allocate_aligned(network.n_channels * n_lanes, dtype),
            sums=allocate_aligned(get_group_size(n_lanes) * n_lanes, np.float64),
        )
        self.flat_states = self._buffers.states[0]
        self._states = self.flat_states.reshape(-1, n_lanes)
        n_outputs = 0 if readout is None else len(readout.intercept)
        # The readout is summed in float64 whatever `dtype` is, because its terms often cancel.
        self.readout = PackedReadout(
            coef=np.zeros((n_outputs, len(self._states))),
            intercept=np.zeros(n_outputs),
            feedback=np.zeros(0 if readout is None else len(readout.feedback), np.intp),
        )
        if readout is not None:
            self.set_readout(readout)
        noise = self._pack_noise(dtype, noise_offset)
        self.kernel_args = layout.network, self._buffers, self.readout, noise

    def _pack_noise(self, dtype: Any, noise_offset: int) -> PackedNoise:
        network = self._network
        n_lanes = self._layout.n_lanes
        has_noise = network.noise_amplitudes is not None
        slots = self._layout.slots if has_noise or len(self.drift) > 0 else np.arange(0)
        amplitudes = np.zeros(len(slots), dtype)
        seed = int(network.noise_seed)
        if has_noise:  # otherwise the seed affects only the perturbations, which need no offset
            amplitudes[:] = network.noise_amplitudes
            seed += int(noise_offset)
        perturbations = np.zeros(n_lanes, dtype)
        perturbations[self.capacity :] = PERTURBATION_EPS * np.finfo(dtype).eps
        unit_offsets = (slots * n_lanes).astype(np.uint32)
        return PackedNoise(unit_offsets, amplitudes, perturbations, self.drift, seed % 2**32)

    def set_readout(self, readout: Readout) -> None:
        """Overwrite the packed readout with one of the same shape."""
        packed = self.readout
        if (
            readout.coef.shape != (len(packed.intercept), len(self.feature_slots))
            or readout.intercept.shape != packed.intercept.shape
            or len(readout.feedback) not in (0, len(packed.intercept))
            or not all(channel in range(self._network.n_channels) for channel in readout.feedback)
        ):
            raise make_invalid_state_error()
        packed.coef[:, self.feature_slots] = readout.coef
        packed.intercept[:] = readout.intercept
        packed.feedback[:] = readout.feedback

    def load_states(self, offsets: np.ndarray, states: np.ndarray) -> None:
        """Load ``(n_streams, n_units)`` states, whose input starts at the rows `offsets`."""
        if states.shape != (len(offsets), self._network.n_units):
            raise make_invalid_state_error()
        self._states[:] = 0
        self._buffers.offsets[:] = offsets[0]
        self.drift[:] = 0
        for start in range(0, self._layout.n_lanes, self.capacity):
            self._states[self._layout.slots, start : start + len(offsets)] = states.T
            self._buffers.offsets[start : start + len(offsets)] = offsets

    def get_states(self, lanes: slice) -> np.ndarray:
        """Return a copy of the ``(n_streams, n_units)`` states of `lanes`."""
        return self._states[:, lanes].take(self._layout.slots, axis=0).T

    def iter_calls(
        self, values: np.ndarray, n_recorded: int, start_step: int, stop_step: int, out: np.ndarray
    ) -> Iterator[None]:
        """Run these steps, yielding after each kernel call. `n_recorded` lanes write to `out`."""
        for step in range(start_step, stop_step, self._steps_per_call):
            stop = min(step + self._steps_per_call, stop_step)
            run_tile(*self.kernel_args, values, n_recorded, step, stop, out)
            yield
