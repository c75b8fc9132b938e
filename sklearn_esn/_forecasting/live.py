"""`LiveForecaster`, the online forecaster, and its stepper for the direct model."""

__lazy_modules__ = ["pandas"]

import copy
import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy import ndarray  # saves an attribute lookup in `step`

from .._data.panel import FutureCovariates, PanelData
from .._data.series_index import SeriesIndex
from .._io.future import parse_future, read_future_covariates
from .._io.panel_reader import TableReader, locate_series
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._stream.live import MAX_ABS_VALUE, LiveStream, check_forgetting, check_sample
from .._time.calendar import compute_calendar_phases
from .._time.frequency import Timeline
from .._utils.arrays import to_numeric_array
from .._utils.dataframes import get_pandas_index, is_dataframe
from .._utils.validation import check_finite_array, check_integers, check_positive_int
from .closed_loop import ClosedLoopModel, ClosedLoopStepper
from .fitted import (
    FittedForecaster,
    check_forecast_memory,
    check_quantiles,
    get_interval_levels,
    impute_future,
)
from .protocol import SeriesState

_NO_CALENDAR = np.empty((1, 1, 0), np.float32)  # `ModelStepper` computes the calendar itself
_CALENDAR_CACHE_STEPS = 32  # between two computations of calendar phases


@serializable
@dataclass(eq=False)
class ModelStepper:
    """The counterpart of `ClosedLoopStepper` for the direct model, built on `ForecastModel`."""

    model: Any
    series_state: SeriesState | None  # None after a reset
    timeline: Timeline  # before the last `n_steps` rows
    calendar_periods: tuple[str, ...]
    n_future_channels: int
    n_static_channels: int
    forgetting: float
    n_steps: int = 0
    has_pending_target: bool = False  # the model learns from the next row
    pending_target: np.ndarray | None = None  # replaces the targets of that row while learning
    target_channels: tuple[int, ...] = field(default=(), init=False)  # set by `LiveForecaster`

    def check_state(self) -> None:
        check_integers(0, self.n_future_channels, self.n_static_channels, self.n_steps)
        check_finite_array((), self.forgetting)
        if self.series_state is not None:
            self.model.check_series_state(self.series_state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # no field is modified in place

    @property
    def state(self) -> np.ndarray:
        """A flattened copy of the series state."""
        return np.concatenate([np.empty(0), *map(np.ravel, (self.series_state or {}).values())])

    def _get_calendar(self, n_rows: int) -> np.ndarray:
        """Return the ``(n_rows, calendar periods)`` phases of the next rows."""
        if not self.calendar_periods:
            return np.empty((n_rows, 0), np.float32)
        stop = self.n_steps + n_rows
        if stop <= 2 * _CALENDAR_CACHE_STEPS:
            return self._cached_calendar[self.n_steps : stop]
        return self._compute_calendar(stop)[self.n_steps :]

    @cached_property
    def _cached_calendar(self) -> np.ndarray:
        return self._compute_calendar(2 * _CALENDAR_CACHE_STEPS)

    def _compute_calendar(self, n_rows: int) -> np.ndarray:
        ordinals = self.timeline.get_future_ordinals(n_rows)[0]
        lengths = np.array([n_rows])
        return compute_calendar_phases(self.timeline, ordinals, lengths, self.calendar_periods)

    def _set_timeline(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.n_steps = 0
        vars(self).pop("_cached_calendar", None)

    def _make_panel(self, rows: np.ndarray, calendar: np.ndarray) -> PanelData:
        static_covariates = np.full((1, self.n_static_channels), np.nan)
        return PanelData(rows, np.array([len(rows)]), static_covariates, calendar)

    def step(
        self, row: list[float], target: np.ndarray | None, future: FutureCovariates | None
    ) -> np.ndarray | None:
        """Read `row` and forecast the next. With a `target`, learn from that row on arrival."""
        calendar = self._get_calendar(2)
        panel = self._make_panel(np.array([row], np.float64), calendar[:1])
        model = self.model
        if self.series_state is None:
            state = model.compute_state(panel)
        elif self.has_pending_target:
            labelled = panel.values.copy()
            if self.pending_target is not None:
                targets = list(self.target_channels)
                is_given = ~np.isnan(self.pending_target)
                labelled[0, targets] = np.where(is_given, self.pending_target, labelled[0, targets])
            model, state = model.partial_fit(
                self.series_state, replace(panel, values=labelled), forgetting=self.forgetting
            )
            window = np.array(state["values"])  # the history consists of `row`, not of the target
            window[:, -1] = np.where(np.isnan(panel.values), labelled, panel.values)
            state = state | {"values": window}
        else:
            state = model.advance_state(self.series_state, panel)
        result = None
        if future is not None or not self.n_future_channels:
            values = np.empty((1, 1, 0)) if future is None else future.values
            result = model.forecast(state, FutureCovariates(values, calendar[None, 1:]))[0, 0]
        self.model = model
        self.series_state = state
        self.has_pending_target = target is not None and not np.isnan(target).all()
        self.pending_target = target
        self.n_steps += 1
        if self.n_steps == _CALENDAR_CACHE_STEPS:
            self._set_timeline(self.timeline.advance_by(self.n_steps))
        return result

    def step_all_but_last(self, rows: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Vectorize `step` over ``rows[:-1]``. No target may be pending."""
        n_rows = len(rows)
        calendar = self._get_calendar(n_rows)
        panel = self._make_panel(rows, calendar)
        future = FutureCovariates(covariates[1:, None], calendar[1:, None])
        state = self.series_state
        forecasts = self.model.forecast_rolling(state, panel, np.arange(1, n_rows), future)
        self.series_state = self.model.advance_state(state, panel.take(np.arange(1), 0, n_rows - 1))
        self._set_timeline(self.timeline.advance_by(self.n_steps + n_rows - 1))
        return forecasts[:, 0]

    def _add_calendar(self, future: FutureCovariates) -> FutureCovariates:
        if self.series_state is None:
            raise ValueError("The LiveForecaster has been reset. Call step before forecasting.")
        return FutureCovariates(future.values, self._get_calendar(future.values.shape[1])[None])

    def forecast(self, future: FutureCovariates) -> np.ndarray:
        return self.model.forecast(self.series_state, self._add_calendar(future))[0]

    def forecast_quantiles(self, future: FutureCovariates, levels: np.ndarray) -> np.ndarray:
        future = self._add_calendar(future)
        return self.model.forecast_quantiles(self.series_state, future, levels)[0]

    def reset(self) -> None:
        self.series_state = None
        self.has_pending_target = False
        self._set_timeline(Timeline.make_undated())


class LiveForecaster(LiveStream):
    """Read one series a row at a time, and forecast from its latest row.

    Create one with `StreamForecaster.live`. It owns a state and a copy of the readout, and returns
    NumPy values. Named columns are matched by name, and dated rows must continue the series. See
    `LiveStream` for what all online predictors share.

    Parameters
    ----------
    model : StreamForecaster
        The fitted estimator. Refitting it later does not affect this object.
    history : array-like of shape (steps,) or (steps, channels), default=None
        The series to continue. None is the training series, if there was only one.
    forgetting : float in (0, 1], default=1.0
        The factor by which each learning step multiplies the weights of all earlier samples.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamForecaster
    >>> live = StreamForecaster(random_state=0).fit(np.arange(70.0) % 7 + 1).live()
    >>> round(float(live.step(1.0)), 3)
    2.0
    >>> live.forecast(3).round(3)
    array([2., 3., 4.])
    """

    _stepper: ClosedLoopStepper | ModelStepper
    _reader: TableReader
    _series_index: SeriesIndex  # of the one series, before the last `_n_steps` rows
    _n_steps: int
    _target_indices: tuple[int, ...] | None  # as in `FittedForecaster`

    def __init__(self, model: Any, history: Any = None, forgetting: float = 1.0) -> None:
        vars(self).update(vars(model.live(history, forgetting)))

    @classmethod
    def _from_fitted(cls, fitted: FittedForecaster, history: Any, forgetting: float) -> Self:
        forgetting = check_forgetting(forgetting)
        state, index = fitted.get_end_state(history)
        if len(index) > 1:
            raise ValueError(
                f"A LiveForecaster follows one series, not {len(index)}. Pass one as history."
            )
        self = object.__new__(cls)
        schema = fitted.reader.schema
        if isinstance(fitted.model, ClosedLoopModel):
            self._stepper = ClosedLoopStepper.from_model(fitted.model, state, forgetting)
        else:
            self._stepper = ModelStepper(
                model=fitted.model,
                series_state=state,
                timeline=index.timeline,
                calendar_periods=fitted.reader.calendar_periods,
                n_future_channels=len(schema.future_channels),
                n_static_channels=schema.count_channels(schema.static_columns),
                forgetting=forgetting,
            )
        self._reader = fitted.reader
        input_format = replace(index.input_format, container="single")
        self._series_index = replace(index, input_format=input_format)
        self._n_steps = 0
        self._target_indices = fitted.target_indices
        self._restore_state(self._get_state())  # sets the derived attributes
        return self

    def _get_state(self) -> dict[str, Any]:
        keys = "_stepper", "_reader", "_series_index", "_n_steps", "_target_indices"
        return {key: getattr(self, key) for key in keys}

    def _restore_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        check_integers(0, self._n_steps, *self._target_indices or ())
        schema = self._reader.schema
        self._n_channels = schema.count_channels(schema.dynamic_columns)
        self._n_future_channels = len(schema.future_channels)
        # Otherwise the values of an unnamed row are not the channels in their order.
        columns = [i for i in range(schema.n_columns) if i not in schema.static_columns]
        self._has_channel_order = list(schema.dynamic_columns) == columns
        if isinstance(self._stepper, ModelStepper):
            self._stepper.target_channels = schema.target_channels
        self._is_1d = self._series_index.input_format.is_1d
        self._targets = slice(None) if self._target_indices is None else list(self._target_indices)

    @property
    def forgetting(self) -> float:  # type: ignore[override]
        """The factor by which each learning step discounts the earlier samples. It can be set."""
        return self._stepper.forgetting

    @forgetting.setter
    def forgetting(self, value: float) -> None:
        self._stepper.forgetting = check_forgetting(value)

    @property  # type: ignore[misc]
    def state(self) -> np.ndarray:
        """A copy of the model's state for the series, ``(units,)``."""
        return self._stepper.state

    def step(self, x: Any, y: Any = None, future: Any = None) -> Any:
        """Read the next row, forecast the one after it, and then learn from `y` if it is passed.

        Parameters
        ----------
        x : array-like of shape (channels,), dict, Series or table of one row
            The next row, with every column except the static ones. A single channel may be a
            number. NaN is a missing value.
        y : number or array-like of shape (targets,), default=None
            The observed targets of the row after `x`. A direct forecaster learns from them later,
            once that row or a whole horizon has been read.
        future : array-like of shape (future covariates,), dict, Series or table, default=None
            The `exog_columns` of the row after `x`.

        Returns
        -------
        forecast : number or ndarray of shape (targets,)
            For the row after `x`. It is None if `future` is required but was not passed.
        """
        # A small reservoir's step takes less time than a few NumPy calls, so this path makes none.
        row = x.tolist() if type(x) is ndarray else [x] if isinstance(x, float) else []
        try:
            is_valid = len(row) == self._n_channels and hypot(*row) < MAX_ABS_VALUE
        except TypeError:  # not a flat list of real numbers
            is_valid = False
        if not (is_valid and self._has_channel_order):
            if (table := _to_table(x)) is None and not self._has_channel_order:
                table = to_numeric_array(x, "x").reshape(1, -1)
            if table is not None:
                if len(table) != 1:
                    raise ValueError(f"x has {len(table)} rows, expected 1. Use steps for several.")
                forecasts = self._step_rows(table, "The sample", y, future)
                return forecasts[0] if len(forecasts) else None
            row = check_sample(x, None, np.full(self._n_channels, np.nan), "carry").tolist()
        target = None if y is None else self._read_targets(y, 1)[0]
        covariates = None if future is None else self._read_future_row(future, 1)
        result = self._stepper.step(row, target, covariates)
        self._n_steps += 1
        if result is None:
            return None
        return result[0] if self._is_1d else result[self._targets].copy()

    def steps(self, X: Any, y: Any = None, future: Any = None) -> np.ndarray:
        """Call `step` for each row. If any row is invalid, the state does not change.

        Parameters
        ----------
        X : array-like of shape (steps,) or (steps, channels)
            The next rows.
        y : array-like of shape (steps,) or (steps, targets), default=None
            For each row, the observed targets of the row after it, to learn from.
        future : array-like of shape (future covariates,), default=None
            The `exog_columns` of the row after the last. Without it, the last forecast is omitted.

        Returns
        -------
        forecasts : ndarray of shape (steps,) or (steps, targets)
            The result of `step` for each row.
        """
        return self._step_rows(X, "X", y, future)

    def _step_rows(self, X: Any, input_name: str, y: Any, future: Any) -> np.ndarray:
        rows, input_rows = self._read_rows(X, input_name)
        n_rows = len(rows)
        targets = {}
        if y is not None:
            values = self._read_targets(y, len(input_rows))
            targets = dict(zip(input_rows.tolist(), values, strict=True))
        covariates = forward_fill(rows[:, self._reader.schema.future_channels])
        last_future = None if future is None else self._read_future_row(future, n_rows)

        stepper = copy.deepcopy(self._stepper) if n_rows > 1 else self._stepper  # for atomicity
        forecasts: list[np.ndarray | None] = []
        while (step := len(forecasts)) < n_rows:
            next_future = last_future if step == n_rows - 1 else None
            if self._n_future_channels and step < n_rows - 1:
                next_future = FutureCovariates(covariates[None, step + 1 : step + 2], _NO_CALENDAR)
            result = stepper.step(rows[step].tolist(), targets.get(step), next_future)
            forecasts.append(None if result is None else result[self._targets].copy())
            if isinstance(stepper, ModelStepper) and not targets and step + 2 < n_rows:
                forecasts.extend(stepper.step_all_but_last(rows[1:], covariates[1:]))
        self._stepper = stepper
        self._n_steps += n_rows
        available = [forecasts[step] for step in input_rows if forecasts[step] is not None]
        values = np.array(available).reshape(-1, len(self._reader.schema.target_columns))
        return values[:, 0] if self._is_1d else values

    def forecast(self, n_steps: int, future: Any = None) -> np.ndarray:
        """Return point forecasts of the steps after the last row, without changing the state.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        future : array-like of shape (n_steps, future covariates), default=None
            The next rows of `exog_columns`.

        Returns
        -------
        forecast : ndarray of shape (n_steps,) or (n_steps, targets)
            The targets.
        """
        self._check_n_steps(n_steps, 1)
        values = self._stepper.forecast(self._read_future(future, n_steps))
        return values[:, 0] if self._is_1d else values[:, self._targets]

    def forecast_interval(
        self, n_steps: int, coverage: float = 0.9, future: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a central prediction interval for each step after the last row.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        coverage : float in (0, 1), default=0.9
            The probability that a value lies between the bounds, at each step.
        future : array-like of shape (n_steps, future covariates), default=None
            The next rows of `exog_columns`.

        Returns
        -------
        lower, upper : ndarray
            The bounds, each with the shape of `forecast`.
        """
        bounds = self.forecast_quantiles(n_steps, get_interval_levels(coverage), future)
        return bounds[..., 0], bounds[..., 1]

    def forecast_quantiles(
        self, n_steps: int, quantiles: Any = (0.1, 0.5, 0.9), future: Any = None
    ) -> np.ndarray:
        """Return marginal quantile forecasts for each step after the last row.

        Parameters
        ----------
        n_steps : int
            The number of steps.
        quantiles : array-like of floats in (0, 1), default=(0.1, 0.5, 0.9)
            The quantile levels.
        future : array-like of shape (n_steps, future covariates), default=None
            The next rows of `exog_columns`.

        Returns
        -------
        quantiles : ndarray
            With the shape of `forecast` and a last axis for the levels.
        """
        levels = check_quantiles(quantiles)
        self._check_n_steps(n_steps, len(levels))
        covariates = self._read_future(future, n_steps)
        ranks = levels.argsort().argsort()
        values = self._stepper.forecast_quantiles(covariates, np.sort(levels))[..., ranks]
        return values[:, 0] if self._is_1d else values[:, self._targets]

    def reset(self) -> Self:
        """Clear the state for a new series. The readout keeps what it has learned.

        Returns
        -------
        self : LiveForecaster
            This object.
        """
        self._stepper.reset()
        timeline = Timeline.make_undated()
        self._series_index = replace(self._series_index, has_ids=False, timeline=timeline)
        self._n_steps = 0
        return self

    def _check_n_steps(self, n_steps: int, n_values: int) -> None:
        n_steps = check_positive_int(n_steps, "n_steps")
        n_targets = len(self._reader.schema.target_columns)
        check_forecast_memory(self._stepper.model, n_steps, n_targets, self._n_channels * n_values)

    def _get_timeline(self, n_skipped: int = 0) -> Timeline:
        """Return the timeline after the rows read so far, and `n_skipped` more."""
        timeline = self._series_index.timeline
        if not timeline.frequencies[0].is_temporal:
            return timeline
        if self._n_steps:
            timeline = timeline.advance_by(self._n_steps)
            self._series_index = replace(self._series_index, timeline=timeline)
            self._n_steps = 0
        return timeline.advance_by(n_skipped)

    def _read_rows(self, X: Any, input_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a row for each step, missing dates included, and the indices of those in `X`."""
        table = self._reader.parse_table(X, input_name)
        index = self._series_index
        if len(table.lengths) > 1:
            raise ValueError(f"A LiveForecaster follows one series, but got {len(table.lengths)}.")
        if table.input_format.is_long_table and index.has_ids and table.ids != index.ids:
            raise ValueError(
                f"This LiveForecaster follows series {index.ids[0]!r}, not {table.ids[0]!r}. "
                "Create another with live(history=...)."
            )
        rows, input_rows = self._reader.read_values(table, self._get_timeline())
        if (np.abs(rows) >= MAX_ABS_VALUE).any():
            raise ValueError(f"{input_name} has a value beyond {MAX_ABS_VALUE}. Clip or remove it.")
        return rows, input_rows

    def _read_future(self, future: Any, n_steps: int, n_skipped: int = 0) -> FutureCovariates:
        """Read the future covariates of `n_steps` rows, which follow `n_skipped` unread rows."""
        if (
            type(future) is ndarray
            and future.shape == (n_steps, self._n_future_channels)
            and future.dtype.kind == "f"
            and hypot(*future.ravel().tolist()) < MAX_ABS_VALUE
        ):
            return FutureCovariates(future[None].astype(np.float64), _NO_CALENDAR)
        is_single = self._series_index.input_format.container == "single"
        if (table := parse_future(self._reader, future, n_steps, is_single=is_single)) is None:
            return FutureCovariates(np.empty((1, n_steps, 0)), _NO_CALENDAR)
        if locate_series(table, self._series_index, by_name=False).tolist() != [0]:
            raise ValueError(f"future must have only series {self._series_index.ids[0]!r}.")
        values = read_future_covariates(self._reader, table, n_steps, self._get_timeline(n_skipped))
        if np.isnan(values).any() and (state := self._stepper.series_state) is not None:
            values = impute_future(self._stepper.model, values, state, self._reader.schema)
        return FutureCovariates(values, _NO_CALENDAR)

    def _read_future_row(self, future: Any, n_skipped: int) -> FutureCovariates:
        if (table := None if type(future) is ndarray else _to_table(future)) is None:
            table = to_numeric_array(future, "future").astype(np.float64).reshape(1, -1)
        return self._read_future(table, 1, n_skipped)

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Return `y` as an ``(n_rows, targets)`` array."""
        schema = self._reader.schema
        if self._target_indices is not None:
            raise ValueError(
                "The closed-loop model cannot learn online with past_columns. Fit without "
                "past_columns, so that those columns are targets too."
            )
        is_indexed_row = n_rows == 1 and get_pandas_index(y) is not None
        is_named = isinstance(y, Mapping) or is_dataframe(y) or is_indexed_row
        if is_named and (table := _to_table(y)) is not None:
            parsed = self._reader.parse_table(table, "y")
            y = np.column_stack(schema.select_columns(parsed, schema.target_columns))
        values = to_numeric_array(y, "y").astype(np.float64)
        if n_rows > 1 and len(np.atleast_1d(values)) != n_rows:
            raise ValueError(f"y has {len(np.atleast_1d(values))} rows, but X has {n_rows}.")
        n_targets = len(schema.target_columns)
        if values.size != n_rows * n_targets or (np.abs(values) >= MAX_ABS_VALUE).any():
            raise ValueError(f"y must be {n_targets} finite number(s), one for each target.")
        return values.reshape(n_rows, -1)


def _to_table(row: Any) -> Any:
    """Return a row that has column names or a date as a table, and None for any other row."""
    is_series = get_pandas_index(row) is not None and row.ndim == 1
    if not (is_series or isinstance(row, Mapping)):
        return row if is_dataframe(row) else None
    if is_series and not isinstance(row.index[0], str):
        return row if len(row) == 1 else None
    date = getattr(row, "name", None)
    has_date = isinstance(date, datetime.date | datetime.timedelta | pd.Period)
    return pd.DataFrame([dict(row)], [date] if has_date else None)
