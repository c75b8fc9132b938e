"""The choice between the ensemble and the closed-loop model, and the call that fits it."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._data.panel import FutureCovariates, PanelData
from .._io.schema import Schema
from .._preprocessing.imputation import forward_fill
from .._reservoir.weights import Seeds
from .._stream.transformer import StreamTransformer
from .._time.calendar import (
    compute_period_lengths,
    get_weekdays_if_holidays,
    suggest_seasonal_periods,
)
from .._time.frequency import Timeline
from .closed_loop import fit_closed_loop_model, has_dynamics, may_be_driven
from .ensemble import count_backtest_steps, fit_ensemble_model
from .local_time import fit_local_time_model
from .protocol import ForecastModel, ForecastTask, SeriesState

# A model, its state and, if it also forecasts past covariates, which outputs are the targets.
type FitResult = tuple[ForecastModel, SeriesState, tuple[int, ...] | None]

_CLOSED_LOOP_PARAMS = "alpha", "lags", "detrend", "power", "washout"
_RUNTIME_PARAMS = {"missing", "n_jobs", "verbose"}  # of a transformer; they configure no reservoir
DEFAULT_RESERVOIR_SIZE = 1000
# The closed loop has no calendar, holidays or counts, so it must beat the ensemble by a margin.
_MAX_CLOSED_LOOP_ERROR_RATIO = 0.9
_N_COMPARISON_ORIGINS = 200


def fit_forecast_model(
    panel: PanelData,
    schema: Schema,
    timeline: Timeline,
    params: dict[str, Any],
    transformer: Any,
    on_progress: Callable[[float], object],
) -> FitResult:
    """Choose and fit the model, given the estimator's `params` and an unfitted `transformer`."""
    if isinstance(transformer, StreamTransformer):
        transformer._validate_params()
    period_lengths = compute_period_lengths(timeline, int(panel.lengths.max()))
    random_state = params["random_state"]
    if random_state is None:
        random_state = getattr(transformer, "random_state", None)
    n_jobs = params["n_jobs"]
    task = ForecastTask(
        horizon=int(params["horizon"]),
        target_channels=schema.target_channels,
        future_channels=schema.future_channels,
        past_channels=schema.get_channels(schema.past_columns),
        seasonal_periods=_parse_season(params["season"]),
        date_periods=suggest_seasonal_periods(period_lengths),
        calendar_periods=tuple((period_lengths or {}).values()),
        point=params["point"],
        seed=draw_seed(random_state),
        n_jobs=getattr(params["transformer"], "n_jobs", -1) if n_jobs is None else n_jobs,
        on_progress=on_progress,
    )
    is_all_nan = np.isnan(panel.values[:, task.target_channels]).all(axis=0)
    if is_all_nan.any():
        name = schema.target_names[is_all_nan.argmax()]
        raise ValueError(f"Target column {name!r} of X has no observations: every value is NaN.")

    prefers_direct = task.past_channels or schema.static_columns
    if _requests_closed_loop(params) or (not prefers_direct and has_dynamics(panel, task)):
        return _adapt_task_and_fit_closed_loop(panel, task, schema, params, transformer)
    steps_per_day = (period_lengths or {}).get("day", 1)
    if steps_per_day % 24 == 0 and any(freq.may_observe_dst for freq in timeline.frequencies):
        model, state = fit_local_time_model(panel, task, int(steps_per_day))
    elif period_lengths and (weekdays := get_weekdays_if_holidays(timeline)):
        model, state = fit_local_time_model(panel, task, 1, weekdays)
    else:
        model, state = fit_ensemble_model(panel, task)
    if prefers_direct or model.validation_score is None or not may_be_driven(panel, task):
        return model, state, None

    def fit_closed_loop(data: PanelData) -> FitResult:
        silent_task = replace(task, on_progress=lambda fraction: None)
        return _adapt_task_and_fit_closed_loop(data, silent_task, schema, params, transformer)

    error = _backtest_closed_loop(fit_closed_loop, panel, task)
    is_better = error < _MAX_CLOSED_LOOP_ERROR_RATIO * -model.validation_score
    return fit_closed_loop(panel) if is_better else (model, state, None)


def _backtest_closed_loop(
    fit: Callable[[PanelData], FitResult], panel: PanelData, task: ForecastTask
) -> float:
    """Return the mean absolute error of a closed loop in the span of the ensemble's backtests."""
    n_steps = count_backtest_steps(panel, task.horizon)
    indices = np.flatnonzero(panel.lengths >= 2 * n_steps)
    cutoffs = panel.lengths[indices] - n_steps
    model, state, _ = fit(panel.take(indices, 0, cutoffs))
    test = panel.take(indices, cutoffs)
    horizon = min(task.horizon, n_steps)
    origins = (test.offsets[:, None] + np.arange(n_steps - horizon + 1)).ravel()
    origins = origins[:: len(origins) // _N_COMPARISON_ORIGINS + 1]
    rows = origins[:, None] + np.arange(horizon)
    covariates = forward_fill(test)[rows][:, :, task.future_channels]
    future = FutureCovariates(covariates, test.calendar[rows])
    y_true = test.values[rows][:, :, task.target_channels]
    errors = abs(model.forecast_rolling(state, test, origins, future) - y_true)[~np.isnan(y_true)]
    return float(errors.mean()) if len(errors) else np.inf


def _requests_closed_loop(params: dict[str, Any]) -> bool:
    """Return True if a parameter is set that only the closed-loop model uses."""
    is_auto = all(isinstance(params[name], str) for name in _CLOSED_LOOP_PARAMS)
    return params["strategy"] == "recursive" or not (is_auto and _is_default(params["transformer"]))


def _is_default(transformer: Any) -> bool:
    """Return True for None, and for a transformer that was set only for its runtime parameters."""
    if type(transformer) is not StreamTransformer:
        return transformer is None
    defaults = StreamTransformer().get_params(deep=False)
    actual = transformer.get_params(deep=False)
    changed = {name for name, value in actual.items() if repr(value) != repr(defaults[name])}
    if transformer.reservoir_size == DEFAULT_RESERVOIR_SIZE:  # as `set_params` creates it
        changed.discard("reservoir_size")
    return bool(changed & _RUNTIME_PARAMS) and changed <= _RUNTIME_PARAMS | {"random_state"}


def _adapt_task_and_fit_closed_loop(
    panel: PanelData, task: ForecastTask, schema: Schema, params: dict[str, Any], transformer: Any
) -> FitResult:
    if schema.static_columns:
        warnings.warn(
            "static_columns are not used by the closed-loop model. To use them, leave "
            f"transformer, strategy, {', '.join(_CLOSED_LOOP_PARAMS)} at their defaults.",
            stacklevel=2,
        )
    if isinstance(transformer, FrozenEstimator) and schema.column_names is not None:
        names = schema.get_names(schema.dynamic_columns)
        expected = list(getattr(transformer, "feature_names_in_", names))
        if names != expected and len(names) == len(expected):
            raise ValueError(
                f"X has the columns {names}, but the frozen transformer expects {expected}."
            )
    # A closed loop must forecast all of its unknown inputs, including the past covariates.
    outputs = sorted(task.target_channels + task.past_channels)
    target_indices = tuple(map(outputs.index, task.target_channels)) if task.past_channels else None
    task = replace(task, target_channels=tuple(outputs), past_channels=())
    is_default = _is_default(params["transformer"])
    model, state = fit_closed_loop_model(
        panel, task, transformer, params, scale_reservoir=is_default
    )
    return model, state, target_indices


def draw_seed(random_state: Any) -> int:
    """Return an int as it is, or else draw a seed without using NumPy's global generator."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(Seeds(random_state).make_rng("forecaster").integers(2**32))


def _parse_season(season: Any) -> tuple[int, ...] | None:
    """Return the ascending seasonal periods above 1, or None for "auto"."""
    if isinstance(season, str):
        return None
    periods = np.atleast_1d(season)
    if periods.size and (periods.dtype.kind not in "iu" or periods.ndim > 1 or periods.min() < 1):
        raise ValueError(
            f"season must be 'auto', or one or more ints of at least 1, got {season!r}."
        )
    return tuple(sorted(set(periods.tolist()) - {1}))
