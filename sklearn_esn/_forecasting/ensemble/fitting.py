"""The fit of the ensemble. The package docstring explains the model."""

from dataclasses import replace

import numpy as np

from ..._data.panel import PanelData
from ..._utils.blas import limit_blas_threads
from ..direct import fit_direct_model
from ..protocol import ForecastTask, SeriesState, select_series
from ..windows import make_empty_state
from .candidates import Candidates, compute_origin_weight, select_backtest_steps
from .combination import combine_forecasts, fit_combination
from .history import ChannelSelection
from .model import EnsembleModel
from .reservoir import fit_reservoir_candidate

_MAX_BACKTEST_HORIZONS = 20  # older backtests say little about the present
_MIN_BACKTEST_LIMIT = 2000  # in steps; `_MAX_BACKTEST_HORIZONS` does not lower the span below it
_MIN_HISTORY_STEPS = 5  # of a backtest
_MAX_POINT_SERIES = 1000  # from which `EnsembleModel.point` is determined
_MIN_COLD_START_SERIES = 8  # with fewer series, short histories are neither fitted nor backtested
_COLD_START_STRIDE = 8  # every so many origins have a truncated history
# The fewest nonzero target values for the reservoir, with and without covariates. Fewer would leave
# its backtests with only tens of values.
_MIN_RESERVOIR_VALUES = 150, 300
# Without covariates or new series, it gained nothing in the development backtests on series
# shorter than both of these.
_MIN_RESERVOIR_STEPS = 150
_MIN_RESERVOIR_PERIODS = 15
_MIN_PERIOD_REPEATS = 1.3  # in the history, of a period that only the dates suggest
_N_WINDOW_PERIODS = 5
_N_WINDOW_HORIZONS = 10


@limit_blas_threads()  # the matrix products are too small to gain from multithreading
def fit_ensemble_model(panel: PanelData, task: ForecastTask) -> tuple[EnsembleModel, SeriesState]:
    """Fit one model on a bounded sample of `panel`. Return it with the state of every series."""
    horizon = task.horizon
    length = _get_typical_length(panel)
    n_backtest_steps = count_backtest_steps(panel, horizon)

    # 1. Select the covariates, and mask the zeros of closures and before launches.
    selection = ChannelSelection.from_panel(panel, task, n_backtest_steps)
    selected = selection.select_panel(panel, is_start=True)
    channels = tuple(range(len(selection.channels)))
    selected_task = replace(
        task,
        target_channels=channels[: selection.n_targets],
        future_channels=channels[selection.future_slice],
        past_channels=channels[selection.future_slice.stop :],
        on_progress=lambda fraction: task.on_progress(fraction / 2),
    )

    # 2. Fit the candidates, each also without the latest steps.
    smoothing, backtest_smoothing = fit_direct_model(selected, selected_task)
    season, periods = _select_periods(task, smoothing.preprocessor.seasonal_periods, length)
    n_short_steps = min(2 * min(periods, default=2), length // 3)
    n_short_steps *= panel.n_series >= _MIN_COLD_START_SERIES
    has_covariates = len(channels) > selection.n_targets or panel.static_covariates.size > 0
    n_values = (abs(selected.values[:, : selection.n_targets]) > 0).sum()
    is_long = length >= min(
        _MIN_RESERVOIR_STEPS, _MIN_RESERVOIR_PERIODS * min(periods, default=np.inf)
    )
    is_useful = has_covariates or is_long or panel.lengths.min() < n_short_steps
    reservoirs = None
    if is_useful and n_values >= _MIN_RESERVOIR_VALUES[not has_covariates]:
        reservoirs = fit_reservoir_candidate(
            selected, selected_task, selection, periods, length, n_backtest_steps, n_short_steps
        )
    reservoir, backtest_reservoir = reservoirs or (None, None)
    task.on_progress(0.3)
    window_length = max(_N_WINDOW_PERIODS * max(periods, default=1), _N_WINDOW_HORIZONS * horizon)
    window_length = max(min(window_length, 2 * int(panel.lengths.max())), smoothing.lags)
    n_short_steps *= reservoir is not None
    candidates = Candidates(selection, smoothing, reservoir, periods, window_length, n_short_steps)

    # 3. Backtest them, and fit their weights and the distribution of the errors.
    backtested = replace(candidates, smoothing=backtest_smoothing, reservoir=backtest_reservoir)
    origins, weights, max_lengths = _sample_origins(
        selected, backtested, n_backtest_steps, task.seed
    )
    empty_state = make_empty_state(selected, smoothing.calendar_columns)
    backtests, units = backtested.run_backtests(
        empty_state, selected, origins, weights, max_lengths
    )
    steps = select_backtest_steps(horizon)
    combination = fit_combination(
        backtests, candidates.names, selection.n_targets, steps, smoothing.error_distribution
    )
    weights = combination.compute_weights(steps)[backtests.groups]
    errors, _ = combine_forecasts(backtests.errors, backtests.scales, weights)
    is_scored = (backtests.weights > 0) & np.isinf(max_lengths).repeat(selection.n_targets)[:, None]
    absolute_errors = (abs(errors) * units[:, None])[is_scored]

    model = EnsembleModel(
        candidates=candidates,
        combination=combination,
        backtests=backtests,
        memory_steps=2 * n_backtest_steps,
        season=season if len(season) > 1 else max(season, default=1),
        requested_point=task.point,
        point=task.point,
        validation_score=-float(absolute_errors.mean()) if len(absolute_errors) else None,
    )
    del selected
    state = model.compute_state(panel)
    if task.point == "auto":
        sample = select_series(state, slice(None, None, panel.n_series // _MAX_POINT_SERIES + 1))
        _, is_mean, *_ = smoothing.preprocessor.classify_targets(selection.select_state(sample))
        if is_mean.all() or not is_mean.any():
            model = replace(model, point="mean" if is_mean.all() else "median")
    task.on_progress(0.2)
    return model, state


def _select_periods(
    task: ForecastTask, smoothing_periods: tuple[int, ...], length: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the seasonal periods to report, and those of the candidates other than smoothing."""
    periods = set(smoothing_periods)
    if task.seasonal_periods is None:  # the smoothing model omits a week of short steps
        periods |= {p for p in task.date_periods or () if _MIN_PERIOD_REPEATS * p < length}
    reported = tuple(sorted(periods)) if task.seasonal_periods is None else task.seasonal_periods
    if {7, 365} <= periods:  # a year of whole weeks keeps the weekday
        periods = periods - {365} | {364}
    return reported, tuple(sorted(period for period in periods if period < 2 * length))


def count_backtest_steps(panel: PanelData, horizon: int) -> int:
    """Return the span of the backtests: a quarter of the series, or one horizon up to a half."""
    length = _get_typical_length(panel)
    max_steps = max(_MAX_BACKTEST_HORIZONS * horizon, _MIN_BACKTEST_LIMIT)
    return max(min(length // 4, max_steps), min(horizon, length // 2), 1)


def _get_typical_length(panel: PanelData) -> int:
    """Return the length of the series that holds the median row, so new series do not lower it."""
    lengths = np.sort(panel.lengths)
    return int(lengths[lengths.cumsum().searchsorted(len(panel.values) / 2)])


def _sample_origins(
    panel: PanelData, candidates: Candidates, n_backtest_steps: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `origins`, `weights` and `max_lengths` of `Candidates.run_backtests`."""
    rng = np.random.default_rng(seed)
    horizon = candidates.smoothing.horizon
    min_age = (min(horizon, n_backtest_steps) + 1) // 2  # an age counts steps to a series' end
    min_history = np.maximum(panel.lengths // 3, _MIN_HISTORY_STEPS)
    counts = np.maximum(np.minimum(panel.lengths - min_history, n_backtest_steps) - min_age + 1, 0)
    n_available = int(counts.sum())
    if not n_available:  # one origin without weight gives empty backtests their shapes
        return np.zeros(1, np.int64), np.zeros(1), np.full(1, np.inf)
    n_origins = min(candidates.count_backtest_origins(), n_available)
    stride = n_available / n_origins
    jitter = rng.random(n_origins) * (stride > 1)  # avoids aliasing with a seasonal period
    indices = ((np.arange(n_origins) + jitter) * stride).astype(np.int64)
    series = counts.cumsum().searchsorted(indices, side="right")
    origins = panel.ends[series] - min_age - (counts.cumsum()[series] - 1 - indices)
    max_lengths = np.full(n_origins, np.inf)
    if candidates.n_short_steps:
        truncated = max_lengths[::_COLD_START_STRIDE]
        truncated[:] = rng.integers(candidates.n_short_steps, size=len(truncated))
    return origins, np.full(n_origins, compute_origin_weight(stride, horizon)), max_lengths
