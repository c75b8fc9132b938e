"""Sequential runs of several streams in parallel, in open or closed loop."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._utils.parallel import count_threads, run_jobs
from ..._utils.validation import make_invalid_state_error
from ..network import Network, Readout, get_output_width
from .packing import count_wide_lanes, get_tile_layout, to_kernel_input
from .tiles import Tile, split_by_tile_width


@dataclass
class TileRunner:
    """Runs row spans of the ``(n_rows, n_channels)`` `values`, and writes those rows of `out`."""

    network: Network
    readout: Readout | None
    values: np.ndarray
    out: np.ndarray
    n_jobs: int | None
    step_offset: int = 0

    def __post_init__(self) -> None:
        input_shape = len(self.out), self.network.n_channels
        output_shape = len(self.values), get_output_width(self.network, self.readout)
        if self.values.shape != input_shape or self.out.shape != output_shape:
            raise make_invalid_state_error()
        self.values = to_kernel_input(self.values, self.out.dtype)
        self.n_lanes = count_wide_lanes(self.out.dtype)

    def make_tile(self, n_lanes: int, track_drift: bool = False) -> Tile:
        dtype = self.out.dtype
        return Tile(self.network, self.readout, dtype, n_lanes, track_drift, self.step_offset)

    def run_spans(
        self,
        offsets: np.ndarray,
        lengths: np.ndarray,
        states: np.ndarray,
        *,
        write_output: bool = True,
        track_drift: bool = False,
    ) -> np.ndarray:
        """Advance ``(n_spans, n_units)`` states in place, and return each span's `Tile.drift`."""
        capacity = self.n_lanes // 2 if track_drift else self.n_lanes
        if track_drift:  # a narrow tile has no lane for the perturbed trajectory
            narrow = np.arange(0)
            wide = np.argsort(-lengths, kind="stable")
        else:
            narrow, wide = split_by_tile_width(lengths, capacity)
        jobs = [(1, narrow[i : i + 1]) for i in range(len(narrow))]
        jobs += [(self.n_lanes, wide[i : i + capacity]) for i in range(0, len(wide), capacity)]
        for n_lanes, _ in jobs:  # pack once, before the threads start
            get_tile_layout(self.network, self.out.dtype, n_lanes)
        drift = np.zeros(len(offsets))

        def process_jobs(queue: Iterator[tuple[int, np.ndarray]]) -> Iterator[None]:
            get_tile = functools.cache(self.make_tile)
            for n_lanes, spans in queue:
                tile = get_tile(n_lanes, track_drift)
                tile.load_states(offsets[spans], states[spans])
                end_steps = lengths[spans].tolist()  # descending
                n_running = len(spans)
                step = 0
                while n_running > 0:
                    stop = end_steps[n_running - 1]
                    n_recorded = n_running if write_output else 0
                    yield from tile.iter_calls(self.values, n_recorded, step, stop, self.out)
                    finished = slice(end_steps.index(stop), n_running)
                    states[spans[finished]] = tile.get_states(finished)
                    if track_drift:
                        drift[spans[finished]] = tile.drift[finished]
                    n_running = finished.start
                    step = stop

        work = int(lengths.sum()) * self.network.step_cost
        run_jobs(jobs, process_jobs, min(count_threads(self.n_jobs, work), len(jobs)))
        return drift


def run_closed_loop(
    network: Network,
    readout: Readout,
    inputs: np.ndarray,
    states: np.ndarray,
    *,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the ``(n_loops, n_steps, n_outputs)`` outputs of independent closed loops.

    `inputs` is ``(n_loops, n_steps, n_channels)``. After step 0, the outputs of the previous step
    replace the channels in `readout.feedback`. The ``(n_loops, n_units)`` `states` are advanced in
    place and determine the dtype. Divergence raises no error: the caller must check the outputs.
    """
    n_loops, n_steps, n_channels = inputs.shape
    out = np.empty((n_loops * n_steps, len(readout.intercept)), states.dtype)
    runner = TileRunner(network, readout, inputs.reshape(-1, n_channels), out, n_jobs)
    runner.run_spans(np.arange(n_loops) * n_steps, np.full(n_loops, n_steps), states)
    return out.reshape(n_loops, n_steps, -1)
