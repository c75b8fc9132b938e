"""Pooled features of a batch of sequences, computed without storing the per-step states."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..._data.ragged import RaggedArray
from ..._utils.memory import check_memory
from ..._utils.parallel import count_threads, run_jobs
from ..._utils.validation import make_invalid_state_error
from ..network import Network, make_divergence_error
from ..pooling_config import FeatureActivation, PoolingConfig
from .kernels import pooling as kernels
from .kernels.layout import STRIP_BYTES, get_group_size
from .packing import (
    TileLayout,
    allocate_aligned,
    count_wide_lanes,
    get_tile_layout,
    to_kernel_input,
)
from .tiles import MAX_CALL_WORK, split_by_tile_width

MAX_STAGED_VALUES = 4096  # of one lane's input at a time, unless a single window is larger
N_BUFFERED_STATES = 8  # so that the pools are loaded and stored once for several steps
MAX_ACTIVATION_VALUES = 2**15  # features that are activated at a time, to stay in the cache


def pool_sequences(
    network: Network,
    config: PoolingConfig,
    batch: RaggedArray,
    out: np.ndarray,
    *,
    first_column: int = 0,
    activation: FeatureActivation | None = None,
    sequence_indices: np.ndarray | None = None,
    n_jobs: int | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> None:
    """Write the pooled states of each sequence to its row of `out`, starting at `first_column`.

    A row is bit-identical in any batch. `on_progress` receives counts of finished sequences. Raise
    `DivergenceError` if a state diverges; it names the sequence by `sequence_indices`, if given.
    """
    stop_column = first_column + len(network.feature_units) * config.n_features_per_unit
    is_in_bounds = len(out) == batch.n_series and first_column >= 0 and stop_column <= out.shape[1]
    if batch.values.shape[1] != network.n_channels or not is_in_bounds:
        raise make_invalid_state_error()
    n_steps = config.count_steps(batch.lengths, network.window)
    values = to_kernel_input(batch.values, out.dtype)
    inputs = kernels.PoolingBatch(values, batch.offsets, batch.lengths, n_steps)
    plans = _make_plans(network, config, int(n_steps.max()), first_column)
    max_norms = np.zeros(batch.n_series)

    n_threads = count_threads(n_jobs, int(n_steps.sum()) * network.step_cost)
    n_wide_lanes = count_wide_lanes(out.dtype)
    stage_steps = plans[0].stage_steps
    stages_per_call = max(int(MAX_CALL_WORK / network.step_cost / n_wide_lanes / stage_steps), 1)
    call_steps = stages_per_call * stage_steps
    narrow, wide = split_by_tile_width(n_steps, n_wide_lanes)
    layouts = {}
    jobs: list[tuple[int, np.ndarray]] = []
    for n_lanes, order in (1, narrow), (n_wide_lanes, wide):
        if len(order) > 0:
            layouts[n_lanes] = get_tile_layout(network, out.dtype, n_lanes)
            jobs += _iter_jobs(order, n_steps, n_lanes, call_steps * n_lanes, n_threads)
    jobs.sort(key=lambda job: -n_steps[job[1][0]])  # longest sequence first

    def process_jobs(queue: Iterator[tuple[int, np.ndarray]]) -> Iterator[None]:
        get_buffers = functools.cache(lambda n: _allocate_buffers(layouts[n], plans[0], values))
        for n_lanes, indices in queue:
            for plan in plans:
                args = layouts[n_lanes].network, inputs, plan, get_buffers(n_lanes), indices
                # A job of several tiles is always short enough for one call.
                for step in range(0, n_steps[indices[0]], call_steps):
                    kernels.pool_tiles(*args, step, step + call_steps, out, max_norms)
                    yield
            if on_progress is not None:
                on_progress(len(indices))

    run_jobs(jobs, process_jobs, min(n_threads, len(jobs)))
    if (index := network.find_divergence(max_norms / network.n_units, batch.values)) is not None:
        reported_index = index if sequence_indices is None else sequence_indices[index]
        raise make_divergence_error(f"on sequence {reported_index}")
    if activation is not None:
        apply_feature_activation(out[:, first_column:stop_column], activation, n_jobs)


def apply_feature_activation(
    features: np.ndarray, activation: FeatureActivation, n_jobs: int | None = None
) -> None:
    """Apply `activation` to ``(n_sequences, n_features)`` pooled `features`, in place."""
    if activation.gain is None or activation.bias is None:
        if activation.weight != 1:
            features *= activation.weight
        return
    gain = activation.gain.astype(features.dtype)
    bias = activation.bias.astype(features.dtype)

    def process_chunks(queue: Iterator[np.ndarray]) -> Iterator[None]:
        for chunk in queue:
            preactivation = chunk * gain
            preactivation += bias
            np.multiply(np.tanh(preactivation, out=preactivation), activation.weight, out=chunk)
            yield

    n_rows = max(MAX_ACTIVATION_VALUES // len(gain), 1)
    chunks = (features[row : row + n_rows] for row in range(0, len(features), n_rows))
    run_jobs(chunks, process_chunks, count_threads(n_jobs, 30 * features.size))


def _make_plans(
    network: Network, config: PoolingConfig, max_steps: int, first_column: int
) -> list[kernels.PoolingPlan]:
    """Return the plan of the forward pass and, if bidirectional, of the backward pass."""
    max_staged_times = max(MAX_STAGED_VALUES // network.n_channels, network.window)
    stage_steps = kernels.FLUSH_STEPS
    while stage_steps > 1 and (
        stage_steps * config.stride > max_staged_times
        or stage_steps * network.step_cost * 16 > MAX_CALL_WORK
        or stage_steps >= 2 * max_steps
    ):
        stage_steps //= 2
    forward = kernels.PoolingPlan(
        window=network.window,
        left_padding=network.window // 2 if config.is_centered else 0,
        stride=int(config.stride),
        is_backward=False,
        washout=int(config.n_washout_steps),
        n_segments=int(config.n_segments),
        poolings=np.array([kernels.POOLING_CODES[name] for name in config.poolings]),
        first_column=int(first_column),
        stage_steps=stage_steps,
    )
    if not config.is_bidirectional:
        return [forward]
    n_columns = len(network.feature_units) * len(config.poolings) * config.n_segments
    return [forward, forward._replace(is_backward=True, first_column=int(first_column + n_columns))]


def _iter_jobs(
    order: np.ndarray, n_steps: np.ndarray, n_lanes: int, max_steps: float, n_threads: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield `n_lanes` and a slice of `order`: one tile, or several with up to `max_steps` in total.

    Jobs shrink toward the end, so that the threads finish together.
    """
    n_remaining = n_steps[order[::-1]].cumsum()[::-1]
    start = 0
    while start < len(order):
        budget = max_steps if n_threads == 1 else min(max_steps, n_remaining[start] / n_threads / 2)
        n_sequences = max(int(budget / n_lanes / n_steps[order[start]]), 1) * n_lanes
        yield n_lanes, order[start : start + n_sequences]
        start += n_sequences


def _allocate_buffers(
    layout: TileLayout, plan: kernels.PoolingPlan, values: np.ndarray
) -> kernels.PoolingBuffers:
    dtype = values.dtype
    n_times = (plan.stage_steps - 1) * plan.stride + plan.window
    n_inputs = n_times * values.shape[1] * layout.n_lanes
    check_memory(n_inputs * dtype.itemsize, "The input window", "Use a shorter window.")
    # An odd number of strips: rows that are a power of two apart would evict each other.
    strip_size = STRIP_BYTES // dtype.itemsize
    row_size = (-(-layout.tile_size // strip_size) | 1) * strip_size
    has_pools = (plan.poolings != kernels.LAST).any()
    n_states = N_BUFFERED_STATES if has_pools else 2
    n_pools = kernels.LAST if has_pools else 0  # one for each lower code
    return kernels.PoolingBuffers(
        states=allocate_aligned(n_states * row_size, dtype).reshape(n_states, -1),
        inputs=allocate_aligned(n_inputs, dtype),
        pools=allocate_aligned(n_pools * row_size, dtype).reshape(n_pools, row_size),
        flushed_sums=np.empty((n_pools, row_size)),
        segments=np.empty(layout.n_lanes, np.intp),
        norms=np.empty(get_group_size(layout.n_lanes) * layout.n_lanes, dtype),
    )
