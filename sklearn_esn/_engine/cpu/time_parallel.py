"""Open-loop runs of series, in which a long series is parallelized over time.

A reservoir has fading memory, so a series is split into chunks that run as lanes, each from the
zero state after a short warm-up. Two checks verify the result: the warmed-up state of a chunk must
equal the final state of the previous one, and a chunk must not amplify small perturbations. A
chunk that fails is rerun sequentially. No decision depends on the number of threads.
"""

from itertools import pairwise

import numpy as np

from ..._data.ragged import RaggedArray
from ..._utils.parallel import MIN_THREAD_WORK
from ..network import Network, Readout, make_divergence_error
from .streaming import TileRunner

BOUNDARY_TOLERANCE = 64  # of the state at a chunk boundary, in machine epsilons
DRIFT_TOLERANCE = {4: 5e-5, 8: 2e-11}  # of the distance to a perturbed trajectory, by item size
# A series with fewer steps or multiply-adds is not worth the cost of measuring the warm-up.
MIN_STEPS = 1000
MIN_WORK = 5e6
MAX_WARMUP_FRACTION = 0.1  # of the series; a longer warm-up costs more than parallelism saves
MIN_WARMUPS_PER_CHUNK = 16  # tiles are added only while a chunk is this many warm-ups long
MAX_TILES = 64  # into which one series is split


def run_series(
    network: Network,
    batch: RaggedArray,
    states: np.ndarray,
    out: np.ndarray,
    *,
    readout: Readout | None = None,
    step_offset: int = 0,
    n_jobs: int | None = None,
) -> None:
    """Write the features, or the predictions of `readout`, at each row of `batch` to `out`.

    The ``(n_series, n_units)`` `states` are advanced in place. State noise is a hash of the seed,
    the unit and the row plus `step_offset`. Raise `DivergenceError` if a state diverges.
    """
    runner = TileRunner(network, readout, batch.values, out, n_jobs, step_offset)
    lengths = batch.lengths
    is_chunked = lengths * 16 > lengths.sum()  # otherwise whole series fill the lanes
    is_chunked &= (lengths >= MIN_STEPS) & (lengths * float(network.step_cost) >= MIN_WORK)
    is_sequential = ~is_chunked
    for index in np.flatnonzero(is_chunked):
        offset = int(batch.offsets[index])
        length = int(lengths[index])
        warmup = _measure_warmup(runner, offset, length, states[index])
        if warmup is None:
            is_sequential[index] = True
        else:
            states[index] = _run_chunks(runner, offset, length, states[index], warmup)
    if is_sequential.any():
        selected_states = states[is_sequential]
        runner.run_spans(batch.offsets[is_sequential], lengths[is_sequential], selected_states)
        states[is_sequential] = selected_states

    state_norms = np.abs(states).max(axis=1)
    if readout is None and not network.is_bounded:  # a state may diverge and then recover
        state_norms = np.append(state_norms, [out.max(), -out.min()])
    if network.find_divergence(state_norms, runner.values) is not None:
        raise make_divergence_error("on this series")


def _compute_tolerances(states: np.ndarray) -> np.ndarray:
    """Return the absolute tolerance of each of consecutive `states`, from their running maximum."""
    running_max = np.maximum.accumulate(np.abs(states).max(axis=1))
    return BOUNDARY_TOLERANCE * np.finfo(states.dtype).eps * running_max


@np.errstate(invalid="ignore", over="ignore")  # run_series reports divergence
def _measure_warmup(runner: TileRunner, offset: int, length: int, state: np.ndarray) -> int | None:
    """Return 1.5 times the steps in which `state` and a random state converge; None if too many."""
    tile = runner.make_tile(runner.n_lanes)
    other_state = np.random.default_rng(0).uniform(-0.5, 0.5, len(state))
    tile.load_states(np.array([offset, offset]), np.array([state, other_state]))
    tolerance = _compute_tolerances(other_state[None].astype(state.dtype))[0]
    step = 0
    while (stop := step + max(step // 4, 16)) <= MAX_WARMUP_FRACTION * length:
        for _ in tile.iter_calls(runner.values, 0, step, stop, runner.out):
            pass
        step = stop
        pair = tile.get_states(slice(2))
        tolerance = max(tolerance, _compute_tolerances(pair)[0])
        if np.abs(pair[0] - pair[1]).max() <= tolerance:
            return step + step // 2
    return None


def _compute_boundaries(network: Network, length: int, warmup: int, capacity: int) -> np.ndarray:
    """Return the ``(n_chunks + 1,)`` chunk boundaries, for tiles of `capacity` chunks."""
    n_tiles = 2 if length * network.step_cost >= 2 * MIN_THREAD_WORK else 1
    min_tile_length = capacity * MIN_WARMUPS_PER_CHUNK * warmup
    while n_tiles < MAX_TILES and length >= 2 * n_tiles * min_tile_length:
        n_tiles *= 2
    # An odd length: lanes that are a power of two apart would evict each other from the cache.
    chunk_length = -(-length // (n_tiles * capacity)) | 1
    return np.append(np.arange(0, length, chunk_length), length)


def _compute_peak_responses(runner: TileRunner, boundaries: np.ndarray) -> np.ndarray:
    """Return, for each chunk, the state after one step from zero on its largest input."""
    network = runner.network
    rows = []
    for start, stop in pairwise(boundaries):
        magnitudes = np.abs(network.standardize_input(runner.values[start:stop]))
        rows.append(start + magnitudes.argmax() // network.n_channels)
    states = np.zeros((len(rows), network.n_units), runner.out.dtype)
    runner.run_spans(np.array(rows), np.ones(len(rows), np.intp), states, write_output=False)
    return states.clip(-1, 1)  # an outlier must not inflate the tolerance of later chunks


@np.errstate(invalid="ignore", over="ignore")
def _run_chunks(
    runner: TileRunner, offset: int, length: int, state: np.ndarray, warmup: int
) -> np.ndarray:
    """Run one series in parallel chunks, rerun those that fail, and return the final state."""
    track_drift = not runner.network.is_contractive
    capacity = runner.n_lanes // 2 if track_drift else runner.n_lanes
    boundaries = offset + _compute_boundaries(runner.network, length, warmup, capacity)
    starts = boundaries[:-1]
    warmups = np.minimum(starts - offset, warmup)
    is_exact = starts - warmups == offset  # the warm-up begins at the true initial state
    initial = np.where(is_exact[:, None], state, 0)
    runner.run_spans(starts - warmups, warmups, initial, write_output=False)
    final = initial.copy()
    drift = runner.run_spans(starts, np.diff(boundaries), final, track_drift=track_drift)

    tolerances = _compute_tolerances(final)
    if (np.abs(initial[1:] - final[:-1]).max(axis=1) > tolerances[:-1]).any():
        # If the input is near zero at every boundary, the states there underestimate the scale.
        responses = _compute_peak_responses(runner, boundaries)
        tolerances = np.maximum(tolerances, _compute_tolerances(responses))
    is_stable = drift <= DRIFT_TOLERANCE[state.itemsize] * np.maximum(np.abs(final).max(), 1)
    n_exact = int(is_exact.sum())
    for chunk in range(n_exact, len(final)):
        mismatch = np.abs(initial[chunk] - final[chunk - 1]).max()
        if mismatch <= tolerances[chunk - 1] and is_stable[chunk]:
            continue
        # A chunk that amplifies rounding errors needs a bit-exact initial state.
        first_chunk = n_exact if track_drift else chunk
        final[chunk] = final[first_chunk - 1]
        span = boundaries[[first_chunk, chunk + 1]]
        runner.run_spans(span[:1], np.diff(span), final[chunk : chunk + 1])
        n_exact = chunk + 1
    return final[-1]
