"""Coordinate search and its budget, which counts operations so that results are deterministic."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from .._engine import DivergenceError
from .._utils.arrays import compute_offsets

type Params = dict[str, Any]
type _GridPoint = tuple[int, ...]  # an index into each grid

# A significant improvement exceeds both this fraction of the loss and this many standard errors.
_MIN_RELATIVE_GAIN = 0.003
_N_STANDARD_ERRORS = 2.0
_DECISIVE_LOSS_RATIO = 0.5  # a ratio of mean losses below this is significant at any variance

# Costs are counted in multiply-adds at the speed of a dense matrix product.
SPARSE_OPERATION_COST = 3  # of one sparse multiply-add
_BUDGET_PER_ROW = 2e8
_MAX_BUDGET = 9e11
_TRIAL_OVERHEAD = 2e8
_MIN_TRIALS = 4
_MAX_TRIALS = 70


def run_coordinate_search(
    grids: Mapping[str, Sequence[Any]],
    start_params: Sequence[Params],
    compute_losses: Callable[[Params], np.ndarray],
    n_trials: int,
    strides: Sequence[int] = (2, 1),
) -> Params:
    """Return the best parameters found by coordinate descent from the best two `start_params`.

    `compute_losses` returns one loss per validation block, and is called at most `n_trials` times.
    A move changes one grid index by each of `strides` in turn, and must lower the loss
    significantly. Raise `DivergenceError` if every trial diverges.
    """
    losses: dict[_GridPoint, np.ndarray] = {}
    divergence_errors: list[DivergenceError] = []
    infinite_loss = np.array([np.inf])

    def get_params(point: _GridPoint) -> Params:
        return {name: grids[name][index] for name, index in zip(grids, point, strict=True)}

    def get_losses(point: _GridPoint) -> np.ndarray:
        if point not in losses and len(losses) < n_trials:
            try:
                losses[point] = compute_losses(get_params(point))
            except DivergenceError as error:
                losses[point] = infinite_loss
                divergence_errors.append(error)
        return losses.get(point, infinite_loss)

    def select_better(point: _GridPoint, candidate: _GridPoint) -> _GridPoint:
        point_losses = get_losses(point)  # evaluated first, because the budget may run out
        return candidate if is_significantly_lower(get_losses(candidate), point_losses) else point

    def descend_from(point: _GridPoint, stride: int) -> _GridPoint:
        visited = set()
        while point not in visited:
            visited.add(point)
            for (axis, grid), move in product(enumerate(grids.values()), (-stride, stride)):
                previous = None
                while point != previous:
                    previous = point
                    index = min(max(point[axis] + move, 0), len(grid) - 1)
                    point = select_better(point, (*point[:axis], index, *point[axis + 1 :]))
        return point

    starts = [tuple(grids[name].index(params[name]) for name in grids) for params in start_params]
    first = reduce(select_better, starts)
    # Coordinate descent stalls in a diagonal valley, so the remaining trials go to a second start.
    second = min(starts, key=lambda point: (point == first, get_losses(point).mean()))
    best = select_better(
        reduce(descend_from, strides, first), reduce(descend_from, strides, second)
    )
    if len(divergence_errors) == len(losses):
        raise divergence_errors[0]
    return get_params(best)


def is_significantly_lower(losses: np.ndarray, baseline_losses: np.ndarray) -> bool:
    """Return True if `losses` are below `baseline_losses` in a paired test over the blocks."""
    if not np.isfinite(losses).all() or not np.isfinite(baseline_losses).all():
        return bool(np.isfinite(losses).all())
    # A baseline that diverges on a few blocks would inflate the standard error.
    if losses.mean() < _DECISIVE_LOSS_RATIO * baseline_losses.mean():
        return True
    gains = baseline_losses - losses
    threshold = _N_STANDARD_ERRORS * gains.std() / math.sqrt(max(len(gains) - 1, 1))
    return bool(gains.mean() > max(threshold, _MIN_RELATIVE_GAIN * baseline_losses.mean()))


def compute_trial_budget(n_rows: int, trial_cost: float) -> int:
    """Return the number of trials for `n_rows` training rows, at `trial_cost` operations each."""
    budget = min(_BUDGET_PER_ROW * max(n_rows, 100), _MAX_BUDGET)
    return int(np.clip(budget / (trial_cost + _TRIAL_OVERHEAD), _MIN_TRIALS, _MAX_TRIALS))


def estimate_solver_cost(n_rows: int, n_features: int, n_folds: int) -> float:
    """Return the cost of accumulating a Gram matrix and of decomposing it once per fold."""
    rank = min(n_rows, n_features)
    return 0.7 * n_rows * n_features * rank + n_folds * (3 * rank**3 + 1500 * rank**2)


def select_spans(
    lengths: np.ndarray, max_steps: int, n_spans: int = 8, step_mask: np.ndarray | None = None
) -> list[tuple[int, int, int]]:
    """Return evenly spaced ``(series_index, start, stop)`` spans of about `max_steps` in total.

    Series that fit into `max_steps` are returned whole, and one longer series gives `n_spans`.
    Every span contains a step at which `step_mask`, over the concatenated series, is True.
    """
    size = int(lengths.max()) if lengths.sum() <= max_steps else max(max_steps // n_spans, 1)
    offsets = compute_offsets(lengths)
    spans = [
        (index, start, min(start + size, length))
        for index, length in enumerate(lengths.tolist())
        for start in range(0, length, size)
        if step_mask is None or step_mask[offsets[index] :][start : min(start + size, length)].any()
    ]
    fraction = min(max_steps / sum(stop - start for _, start, stop in spans), 1)
    positions = np.linspace(0, len(spans) - 1, max(round(fraction * len(spans)), 1))
    return [spans[round(position)] for position in positions]
