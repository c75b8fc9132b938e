"""Execution of a network on streams from a given state, in batches or one step at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import (
    BOUNDED_ACTIVATIONS,
    DIVERGENCE_RATIO,
    Network,
    Readout,
    Stepper,
    get_output_width,
    make_divergence_error,
    run_series,
)
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._utils.memory import check_memory
from .._utils.progress import track_progress

# Upper bounds on the output buffer of `StreamRunner.iter_batches`.
_MAX_BATCH_BYTES = 2**27
_MAX_BATCH_STEPS = 2**15
_STEADY_STATE_STEPS = (100, 100, 200, 400, 800, 1600, 3200)  # between convergence checks
_STEADY_STATE_TOLERANCE = 1e-6  # on the relative change of the state between two checks
_MAX_TRANSIENT_GAIN = 1e3  # by which a stable reservoir may temporarily amplify an assigned state


@serializable
@dataclass
class StreamState:
    """The state of each series after the steps run so far. Running updates it in place."""

    states: np.ndarray  # (n_series, n_units)
    last_inputs: np.ndarray  # (n_series, n_channels): fills a missing value at the next step
    n_steps: int = 0  # total over all series; the training noise depends on it
    levels: np.ndarray | None = None  # (n_series, n_outputs): last outputs of an `OutputFilter`
    is_level_observed: bool = False  # True if `levels` are targets rather than predictions
    n_excursion_steps: int = 0  # the trailing steps whose input was out of range

    def copy(self) -> Self:
        """Return an independent float64 copy."""
        return replace(
            self,
            states=np.array(self.states, np.float64),
            last_inputs=np.array(self.last_inputs, np.float64),
            levels=None if self.levels is None else np.array(self.levels, np.float64),
        )

    def select_series(self, indices: np.ndarray) -> Self:
        """Return a copy of the state of the series `indices`, which may repeat."""
        return replace(
            self,
            states=self.states[indices],
            last_inputs=self.last_inputs[indices],
            levels=None if self.levels is None else self.levels[indices],
        )

    def assign_series(self, index: int, source: Self) -> None:
        """Overwrite the state of the series `index` with that of the single series of `source`."""
        self.states[index] = source.states[0]
        self.last_inputs[index] = source.last_inputs[0]
        if self.levels is not None and source.levels is not None:
            self.levels[index] = source.levels[0]


@dataclass(frozen=True)
class StreamRunner:
    """Runs a network in batches. The outputs are those of `readout`, or else the features."""

    network: Network
    missing: str = "error"
    n_jobs: int | None = None
    verbose: bool = False
    readout: Readout | None = None

    def transform(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        """Return the ``(n_steps, n_outputs)`` outputs of the concatenated series."""
        n_steps = int(collection.lengths.sum())
        n_outputs = get_output_width(self.network, self.readout)
        check_memory(
            n_steps * n_outputs * collection.dtype.itemsize,
            f"{n_outputs:,} values at each of {n_steps:,} steps",
            "Transform the series in parts, or use StreamRegressor or StreamClassifier.",
        )
        outputs = np.empty((n_steps, n_outputs), collection.dtype)
        with track_progress(self.verbose, n_steps, "step") as report_progress:
            for batch, rows, series in collection.iter_batches(self.missing):
                self._run_batch(batch, series, state, outputs[rows])
                report_progress(len(batch.values))
        return outputs

    def iter_batches(
        self, collection: SeriesCollection, state: StreamState
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each batch's row slice and its rows of `transform`, in one reused buffer."""
        n_steps = int(collection.lengths.sum())
        n_outputs = get_output_width(self.network, self.readout)
        row_bytes = n_outputs * collection.dtype.itemsize
        max_rows = min(max(_MAX_BATCH_BYTES // row_bytes, 1), _MAX_BATCH_STEPS)
        buffer = np.empty((min(max_rows, n_steps), n_outputs), collection.dtype)
        with track_progress(self.verbose, n_steps, "step") as report_progress:
            for batch, rows, series in collection.iter_batches(self.missing, max_rows):
                outputs = buffer[: len(batch.values)]
                self._run_batch(batch, series, state, outputs)
                yield rows, outputs
                report_progress(len(outputs))

    def warm_up(self, collection: SeriesCollection, state: StreamState) -> None:
        """Advance `state` over the series, discarding the outputs."""
        for _ in self.iter_batches(collection, state):
            pass

    def _run_batch(
        self, batch: RaggedArray, series: slice, state: StreamState, out: np.ndarray
    ) -> None:
        if self.missing == "carry":
            batch = batch.with_values(forward_fill(batch, state.last_inputs[series]))
        states = state.states[series].astype(out.dtype)
        run_series(
            self.network,
            batch,
            states,
            out,
            readout=self.readout,
            step_offset=state.n_steps,
            n_jobs=self.n_jobs,
        )
        state.states[series] = states
        state.last_inputs[series] = batch.values[batch.ends - 1]
        state.n_steps += len(batch.values)


def compute_steady_state(
    network: Network,
    inputs: np.ndarray,
    initial_state: np.ndarray | None = None,
    step_counts: Sequence[int] = _STEADY_STATE_STEPS,
) -> np.ndarray:
    """Return the state reached from `initial_state`, or zero, by repeating the rows of `inputs`."""
    states = np.zeros((1, network.n_units))
    if initial_state is not None:
        states[0] = initial_state
    zero_readout = Readout(np.zeros((1, len(network.feature_units))), np.zeros(1))
    for n_steps in step_counts:
        previous_states = states.copy()
        values = np.tile(inputs, (-(-n_steps // len(inputs)), 1))
        batch = RaggedArray(values, np.array([len(values)]))
        outputs = np.empty((len(values), 1))
        run_series(network, batch, states, outputs, readout=zero_readout, n_jobs=1)
        if np.abs(states - previous_states).max() <= _STEADY_STATE_TOLERANCE * np.abs(states).max():
            break
    return states[0]


class LiveNetwork:
    """Runs a network one step at a time in float64, and rolls back a step that diverges.

    It is not serializable: its owner stores `state`. If `can_diverge` is False, the owner may
    write to `inputs` and call `step` instead of `step_checked`, which is slower.
    """

    def __init__(self, network: Network, readout: Readout | None, state: StreamState) -> None:
        self.network = network
        self.stepper = Stepper(network, np.float64, len(state.states), readout)
        self.inputs = self.stepper.inputs
        self.outputs = self.stepper.outputs
        self.step = self.stepper.step
        self.can_diverge = _can_diverge(network)
        self.state = state

    @property
    def state(self) -> StreamState:
        """A copy of the unit states and of the last inputs. It can be assigned."""
        return StreamState(self.stepper.states, self.inputs.copy())

    @state.setter
    def state(self, state: StreamState) -> None:
        self.stepper.states = state.states
        self.inputs[:] = state.last_inputs
        # The inputs that produced this state are unknown, so a large one is assumed to be valid.
        norm = np.abs(state.states).max()
        self._max_valid_norm = max(DIVERGENCE_RATIO, _MAX_TRANSIENT_GAIN * norm * (norm > 1e6))
        self._max_abs_inputs = np.abs(self.inputs).max(axis=0, keepdims=True)

    def step_checked(self, inputs: np.ndarray, output_limits: np.ndarray | None = None) -> None:
        """Write `inputs` to the leading channels and run one step.

        If the state diverges or an output exceeds its limit, roll back and raise `DivergenceError`.
        """
        previous = self.state if self.can_diverge or output_limits is not None else None
        self.inputs[:, : inputs.shape[-1]] = inputs
        self.step()
        if previous is not None and self._has_diverged(output_limits):
            self.stepper.states = previous.states
            self.inputs[:] = previous.last_inputs
            raise make_divergence_error("in this step")

    def _has_diverged(self, output_limits: np.ndarray | None) -> bool:
        if output_limits is not None and not (np.abs(self.outputs) <= output_limits).all():
            return True
        self._max_abs_inputs = np.maximum(self._max_abs_inputs, np.abs(self.inputs).max(axis=0))
        norms = np.abs(self.stepper.states).max(axis=1)
        if norms.max() <= self._max_valid_norm:
            return False
        return self.network.find_divergence(norms, self._max_abs_inputs) is not None


def _can_diverge(network: Network) -> bool:
    """Return True if any unit is unbounded, except linear units that read only earlier units."""
    if network.is_bounded:
        return False
    sizes, activations = zip(*network.layers, strict=True)
    has_bounded_input = network.input_bounds is not None
    if network.is_contractive and has_bounded_input and activations[-1] in BOUNDED_ACTIVATIONS:
        return False  # stable filters in front of bounded features
    if not set(activations) <= {*BOUNDED_ACTIVATIONS, "identity"}:
        return True
    is_linear = np.repeat([activation == "identity" for activation in activations], sizes)
    matrices = (network.recurrent_weights, network.carry_weights)
    connections = [matrix.tocoo() for matrix in matrices if matrix is not None]
    return any((is_linear[coo.row] & (coo.col >= coo.row)).any() for coo in connections)
