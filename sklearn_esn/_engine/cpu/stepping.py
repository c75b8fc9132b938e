"""Single steps of a network and of recursive least squares, with minimal Python overhead."""

import dataclasses
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from ..._utils.validation import make_invalid_state_error
from ..network import Network, Readout, get_output_width
from ..rls_state import RLSState
from .kernels.rls import BLOCK_SIZE, RLSWorkspace, iter_readout_updates, update_covariance
from .kernels.streams import iter_tile_steps
from .packing import allocate_aligned, count_wide_lanes, to_kernel_input
from .tiles import WIDE_TILE_COST, Tile


def _make_step_function(generators: list[Iterator[int]], arguments: Any) -> Callable[[], Any]:
    """Return a C-level callable that advances compiled `generators`.

    It keeps their `arguments` alive, because compiled code holds no references.
    """
    return zip(*generators, repeat(arguments), strict=False).__next__


class Stepper:
    """Advances streams by one step: write their rows of `inputs`, call `step`, read `outputs`.

    It starts at the zero state, and outputs the predictions of `readout`, or else the features.
    It validates no input and cannot be serialized: its owner stores `states`.
    """

    def __init__(
        self, network: Network, dtype: Any, n_streams: int = 1, readout: Readout | None = None
    ) -> None:
        self.inputs = np.zeros((n_streams, network.n_channels), dtype)
        self.outputs = np.zeros((n_streams, get_output_width(network, readout)), dtype)
        n_lanes = count_wide_lanes(dtype) if n_streams > WIDE_TILE_COST else 1
        tile_rows = [np.arange(n_streams)[i : i + n_lanes] for i in range(0, n_streams, n_lanes)]
        self._tiles = [(Tile(network, readout, dtype, n_lanes), rows) for rows in tile_rows]
        self.states = np.zeros((n_streams, network.n_units), dtype)
        values = to_kernel_input(self.inputs, dtype)
        generators = [
            iter_tile_steps(*tile.kernel_args, values, len(rows), self.outputs)
            for tile, rows in self._tiles
        ]
        self.step = _make_step_function(generators, (self._tiles, values, self.outputs))

    @property
    def states(self) -> np.ndarray:
        """A copy of the ``(n_streams, n_units)`` states. It can be assigned."""
        return np.concatenate([tile.get_states(slice(len(rows))) for tile, rows in self._tiles])

    @states.setter
    def states(self, states: np.ndarray) -> None:
        for tile, rows in self._tiles:
            tile.load_states(rows, states[rows])

    def set_readout(self, readout: Readout) -> None:
        """Replace the readout with one of the same shape."""
        for tile, _ in self._tiles:
            tile.set_readout(readout)

    def get_readout(self) -> Readout:
        """Return a copy of the readout's current weights, without `feedback`."""
        tile, _ = self._tiles[0]
        return Readout(tile.readout.coef[:, tile.feature_slots], tile.readout.intercept.copy())

    def get_features(self) -> np.ndarray:
        """Return the ``(n_features,)`` features of the single stream."""
        [(tile, _)] = self._tiles
        return tile.flat_states.take(tile.feature_slots)

    def take_snapshot(self) -> np.ndarray:
        """Return an opaque copy of the single stream's state, faster than `states` does."""
        [(tile, _)] = self._tiles
        return tile.flat_states.copy()

    def restore_snapshot(self, snapshot: np.ndarray) -> None:
        """Restore the state that `take_snapshot` returned."""
        [(tile, _)] = self._tiles
        tile.flat_states[:] = snapshot


class OnlineLearner:
    """Updates a copy of `state` by recursive least squares. Serialize that, not the learner."""

    def __init__(self, state: RLSState) -> None:
        root = allocate_aligned(len(state.root), np.float64)
        root[:] = state.root
        self.state = dataclasses.replace(state, root=root, inflation=state.inflation.astype(float))
        self._n_weights = n_weights = int(state.n_weights)
        padded_size = -(-n_weights // BLOCK_SIZE) * BLOCK_SIZE
        buffers = allocate_aligned(5 * padded_size, np.float64).reshape(5, -1)
        buffers[:] = 0  # the padding takes part in every product
        buffers[0, n_weights - 1] = 1  # the feature of the intercept
        self._workspace = RLSWorkspace(
            root=root,
            inflation=self.state.inflation,
            initial_variance=float(state.initial_variance),
            n_weights=n_weights,
            row=buffers[0],
            gain=buffers[1],
            scratch=buffers[2:],
        )

    def add_sample(self, features: np.ndarray, weight: float, forgetting: float) -> np.ndarray:
        """Update the covariance; return the change of ``[coef, intercept]`` per unit of error."""
        self._workspace.row[: self._n_weights - 1] = features
        update_covariance(self._workspace, float(weight), float(forgetting))
        return self._workspace.gain[: self._n_weights].copy()

    def bind_stepper(
        self, stepper: Stepper, targets: np.ndarray, weight: np.ndarray, forgetting: float
    ) -> Callable[[], Any]:
        """Return a function that updates the readout of a single-stream `stepper` after a step.

        Each call reads the float64 buffers `targets`, ``(n_outputs,)``, and `weight`, ``(1,)``.
        """
        [(tile, _)] = stepper._tiles
        coef, intercept, _ = tile.readout
        slots = tile.feature_slots
        outputs = stepper.outputs[0]
        if (
            slots.shape != (self._n_weights - 1,)
            or coef.shape != (len(intercept), len(tile.flat_states))
            or not intercept.shape == outputs.shape == targets.shape
            or weight.shape != (1,)
        ):
            raise make_invalid_state_error()
        args = self._workspace, tile.flat_states, slots, coef, intercept, outputs, targets, weight
        return _make_step_function([iter_readout_updates(*args, float(forgetting))], args)
