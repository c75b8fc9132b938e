"""The fitted forecaster: point forecasts, quantiles and sample paths in the user's formats."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from .._data.panel import FutureCovariates, PanelData
from .._data.ragged import RaggedArray
from .._data.series_index import SeriesIndex
from .._io.future import parse_future, read_future_covariates, select_future_series
from .._io.panel_parser import ParsedTable
from .._io.panel_reader import TableReader, locate_series
from .._io.panel_writer import format_forecasts
from .._io.schema import Schema
from .._io.time_grid import count_steps_ahead, find_first_ordinals
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._time.frequency import Timeline
from .._utils.arrays import compute_offsets
from .._utils.memory import check_memory
from .._utils.validation import check_integers, check_positive_int, make_invalid_state_error
from .closed_loop import ClosedLoopModel
from .components import (
    compute_components,
    get_component_names,
    get_longest_period,
    get_recent_covariates,
)
from .local_time import LocalTimeModel
from .protocol import ForecastModel, SeriesState, concatenate_states, select_series

_BYTES_PER_VALUE = 48  # of a forecast, including intermediate copies
_BYTES_PER_STEP = 2000  # of the direct features of one target; up to 1,900 were measured
_PATH_Z_SCORES = np.linspace(-3, 3, 25)  # backtests are not informative beyond this range
PATH_LEVELS = ndtr(_PATH_Z_SCORES)  # of the quantiles from which sample paths are interpolated
_MIN_EIGENVALUE = 1e-3  # keeps an estimated correlation matrix invertible


def check_quantiles(quantiles: Any) -> np.ndarray:
    """Return one or more quantile levels as a 1-D float64 array."""
    levels = np.atleast_1d(quantiles)
    is_valid = levels.dtype.kind == "f" and levels.ndim == 1 and ((levels > 0) & (levels < 1)).all()
    if not (is_valid and 0 < len(np.unique(levels)) == len(levels)):
        raise ValueError(
            "quantiles must be distinct numbers in (0, 1), such as [0.1, 0.5, 0.9], got "
            f"{quantiles!r}."
        )
    return levels.astype(np.float64)


def get_interval_levels(coverage: Any) -> np.ndarray:
    """Return the two quantile levels of a central prediction interval."""
    if not (isinstance(coverage, float | np.floating) and 0 < coverage < 1):
        raise ValueError(f"coverage must be a number in (0, 1), such as 0.9, got {coverage!r}.")
    return np.array([1 - float(coverage), 1 + float(coverage)]) / 2


def check_forecast_memory(model: Any, n_steps: int, n_targets: int, n_values_per_step: int) -> None:
    """Raise ValueError unless the output and the features of one series fit in memory."""
    n_feature_bytes = 0 if isinstance(model, ClosedLoopModel) else _BYTES_PER_STEP * n_targets
    n_bytes = n_steps * (_BYTES_PER_VALUE * n_values_per_step + n_feature_bytes)
    hint = "Lower n_steps, or request fewer series, quantiles or paths."
    check_memory(n_bytes, f"A forecast of {n_steps:,} steps", hint)


def impute_future(model: Any, values: np.ndarray, state: SeriesState, schema: Schema) -> np.ndarray:
    """Forward-fill ``(series, steps, channels)`` from the last rows, unless `model` accepts NaN."""
    if getattr(model, "accepts_missing_future", False) or not np.isnan(values).any():
        return values
    last_rows = get_recent_covariates(state, schema)
    rows = np.concatenate([last_rows, values], axis=1)
    series = RaggedArray(np.concatenate(rows), np.full(len(rows), rows.shape[1]))
    return forward_fill(series).reshape(rows.shape)[:, last_rows.shape[1] :]


class _Request(NamedTuple):
    """The series and steps to forecast."""

    state: SeriesState
    future: FutureCovariates
    series_index: SeriesIndex
    time_ordinals: np.ndarray  # (series, steps)


@serializable
@dataclass(frozen=True, eq=False)
class FittedForecaster:
    """A model, the state, ids and times of its series, and the reader of their tables.

    The `inputs` of the forecast methods are the keyword arguments of `_read_request`.
    """

    model: ForecastModel
    series_state: SeriesState
    reader: TableReader
    series_index: SeriesIndex
    horizon: int
    target_indices: tuple[int, ...] | None = None  # among the model's outputs, if it has others
    is_subsample: bool = False  # only some of the series of a Dask table were fitted
    retained_panel: PanelData | None = None  # all rows so far, while `partial_fit` may still refit
    n_rows_at_fit: int = 0  # of `retained_panel`, at the last full fit

    def check_state(self) -> None:
        check_integers(1, self.horizon)
        check_integers(0, self.n_rows_at_fit, *self.target_indices or ())
        self.model.check_series_state(self.series_state)
        if {len(array) for array in self.series_state.values()} != {len(self.series_index)}:
            raise make_invalid_state_error()
        if (panel := self.retained_panel) is not None:
            schema = self.reader.schema
            for array, n_columns in (
                (panel.values, schema.count_channels(schema.dynamic_columns)),
                (panel.static_covariates, schema.count_channels(schema.static_columns)),
                (panel.calendar, len(self.reader.calendar_periods)),
            ):
                is_valid = array.shape[1:] == (n_columns,) and array.dtype.kind == "f"
                if not is_valid or np.isinf(array).any():
                    raise make_invalid_state_error()

    def check_not_subsample(self, hint: str) -> None:
        if self.is_subsample:
            raise ValueError(
                f"The forecaster holds only a sample of the series of its Dask table. {hint}"
            )

    def read_history(
        self, data: Any, input_name: str, end_times: Any = None
    ) -> tuple[PanelData, SeriesIndex]:
        """Read series from their first row, at the frequency of the fitted ones."""
        frequency = self.series_index.timeline.shared_frequency
        return self.reader.read_history(data, frequency, input_name, end_times)

    def get_end_state(self, history: Any, end_times: Any = None) -> tuple[SeriesState, SeriesIndex]:
        """Return the state at the end of `history`, or else of the fitted series."""
        if history is None:
            self.check_not_subsample("Pass the series to forecast as history.")
            return self.series_state, self.series_index
        panel, series_index = self.read_history(history, "history", end_times)
        return self.model.compute_state(panel), series_index

    def select_targets(self, outputs: np.ndarray) -> np.ndarray:
        """Drop the past covariates from the model's ``(series, steps, outputs, ...)`` array."""
        return outputs if self.target_indices is None else outputs[:, :, list(self.target_indices)]

    def _read_request(
        self, n_steps: int, n_values: int, *, history: Any, future: Any, end_times: Any = None
    ) -> _Request:
        """Read the arguments of a forecast with `n_values` for each step and target."""
        schema = self.reader.schema
        n_steps = check_positive_int(n_steps, "n_steps")
        state, index = self.get_end_state(history, end_times)
        n_targets = len(schema.target_columns)
        check_forecast_memory(self.model, n_steps, n_targets, schema.n_columns * n_values)
        is_single = index.input_format.container == "single"
        if (table := parse_future(self.reader, future, n_steps, is_single=is_single)) is not None:
            state, index = self._select_series(table, state, index)
        n_values_per_step = len(index) * (n_targets * n_values + 1)
        check_forecast_memory(self.model, n_steps, n_targets, n_values_per_step)
        values = read_future_covariates(self.reader, table, n_steps, index.timeline)
        return self._make_request(state, index, values)

    def _make_request(self, state: SeriesState, index: SeriesIndex, values: np.ndarray) -> _Request:
        values = impute_future(self.model, values, state, self.reader.schema)
        time_ordinals = index.timeline.get_future_ordinals(values.shape[1])
        covariates = self.reader.make_future_covariates(index.timeline, time_ordinals, values)
        return _Request(state, covariates, index, time_ordinals)

    def _select_series(
        self, table: ParsedTable, state: SeriesState, index: SeriesIndex
    ) -> tuple[SeriesState, SeriesIndex]:
        """Return the state and index of the series in `table`, which may have no observations."""
        positions, selected, new_panel = select_future_series(self.reader, table, index)
        state = select_series(state, np.maximum(positions, 0))
        if new_panel is not None:
            self.check_not_fitted([table.ids[i] for i in np.flatnonzero(positions < 0)])
            for key, array in self.model.compute_state(new_panel).items():
                state[key][positions < 0] = array
        return state, selected

    def check_not_fitted(self, ids: Iterable[Any]) -> None:
        """Raise ValueError if any of `ids`, which `history` lacks, had observations during fit."""
        for key in filter(self.series_index.positions.__contains__, ids):
            raise ValueError(
                f"Found series {key!r} of future, which has no observations in history, but had "
                "some during fit. Add them to history, or drop the series from future."
            )

    def _compute_quantiles(self, request: _Request, levels: np.ndarray) -> np.ndarray:
        quantiles = self.model.forecast_quantiles(request.state, request.future, levels)
        return self.select_targets(quantiles)

    def _format_output(self, values: np.ndarray, request: _Request, labels: Any = None) -> Any:
        names = self.reader.schema.target_names
        return format_forecasts(values, request.series_index, request.time_ordinals, names, labels)

    def forecast(self, n_steps: int, **inputs: Any) -> Any:
        request = self._read_request(n_steps, 1, **inputs)
        values = self.model.forecast(request.state, request.future)
        return self._format_output(self.select_targets(values), request)

    def forecast_interval(self, n_steps: int, levels: np.ndarray, **inputs: Any) -> tuple[Any, ...]:
        request = self._read_request(n_steps, len(levels), **inputs)
        bounds = np.moveaxis(self._compute_quantiles(request, levels), -1, 0)
        return tuple(self._format_output(bound, request) for bound in bounds)

    def forecast_quantiles(self, n_steps: int, levels: np.ndarray, **inputs: Any) -> Any:
        request = self._read_request(n_steps, len(levels), **inputs)
        ranks = levels.argsort().argsort()
        values = self._compute_quantiles(request, np.sort(levels))[..., ranks]
        return self._format_output(values, request, levels.tolist())

    def sample_paths(self, n_steps: int, n_paths: int, seed: int, **inputs: Any) -> Any:
        request = self._read_request(n_steps, n_paths + len(PATH_LEVELS), **inputs)
        # Seeding with an id gives the partitions of a Dask table different random numbers.
        rng = np.random.RandomState([seed, *repr(request.series_index.ids[0]).encode()])
        quantiles = self._compute_quantiles(request, PATH_LEVELS)
        loadings = None
        if quantiles[:, 0, :, 0].size > 1 and hasattr(self.model, "compute_error_loadings"):
            loadings = self.model.compute_error_loadings(request.state, n_steps)
        paths = draw_sample_paths(quantiles, self.model.error_correlation, n_paths, rng, loadings)
        return self._format_output(paths, request, range(n_paths))

    def forecast_components(self, n_steps: int, **inputs: Any) -> Any:
        schema = self.reader.schema
        names = get_component_names(schema)
        request = self._read_request(n_steps, len(names), **inputs)
        timeline = request.series_index.timeline
        ordinals = timeline.get_future_ordinals(n_steps + 2 * get_longest_period(self.model))
        calendar = self.reader.make_future_covariates(timeline, ordinals, None).calendar
        values = compute_components(self.model, request.state, request.future, calendar, schema)
        return self._format_output(self.select_targets(values), request, names)

    def predict(self, table: ParsedTable) -> np.ndarray:
        """Return the ``(rows, targets)`` forecast of each row of `table`, in input order."""
        schema = self.reader.schema
        state, index = self._select_series(table, *self.get_end_state(None))
        steps = count_steps_ahead(table, index.timeline)
        if steps.min() < 1:
            raise ValueError(
                f"The dates of {table.describe_series_at(steps.argmin())} overlap with those seen "
                "during fit. predict forecasts only later rows: split the data between two dates."
            )
        n_targets = len(schema.target_columns)
        check_forecast_memory(
            self.model, int(steps.max()), n_targets, len(index) * schema.n_columns
        )
        cells = table.series_indices, steps - 1
        rows, _ = schema.encode_table(table, require_static=False)
        values = np.full((len(index), steps.max(), len(schema.future_channels)), np.nan)
        values[cells] = rows[:, schema.future_channels]
        request = self._make_request(state, index, values)
        forecasts = self.select_targets(self.model.forecast(state, request.future))[cells]
        return forecasts if table.input_rows is None else forecasts[table.input_rows.argsort()]

    def partial_fit(self, table: ParsedTable) -> Self:
        """Return a copy that is updated with corrected rows, further rows and new series."""
        positions = locate_series(table, self.series_index, by_name=True)
        timeline = self.series_index.timeline.take(np.maximum(positions, 0))
        first_ordinals, has_times = find_first_ordinals(table, timeline)
        overlaps = (positions >= 0) & has_times & (first_ordinals <= timeline.last_ordinals)
        # A closed loop cannot undo the rows that it has read, so `_append_rows` rejects them.
        if not overlaps.any() or "values" not in self.series_state:
            return self._append_rows(table, positions)
        overlapping = table.filter_rows(is_old := overlaps.repeat(table.lengths))
        is_old[is_old] = count_steps_ahead(overlapping, timeline.take(np.flatnonzero(overlaps))) < 1
        fitted = self._correct_rows(table.filter_rows(is_old), positions[overlaps])
        if is_old.all():
            return fitted
        remaining = np.unique(table.series_indices[~is_old])
        return fitted._append_rows(table.filter_rows(~is_old), positions[remaining])

    def _correct_rows(self, table: ParsedTable, positions: np.ndarray) -> Self:
        """Replace observed rows of the series `positions`, as far back as rows are stored."""
        rows, _ = self.reader.schema.encode_table(table, require_static=False)
        timeline = self.series_index.timeline.take(positions)
        series = positions.repeat(table.lengths)
        window = np.array(self.series_state["values"])
        steps = indices = count_steps_ahead(table, timeline) - 1
        if isinstance(self.model, LocalTimeModel):
            lengths = -np.minimum.reduceat(steps, compute_offsets(table.lengths))
            ordinals = timeline.make_ranges(find_first_ordinals(table, timeline)[0], lengths)
            span = self.reader.make_unobserved_panel(timeline, ordinals, lengths)
            indices = self.model.locate_rows(span)[span.ends[table.series_indices] + steps]
        is_stored = (indices >= -window.shape[1]) & (indices < 0)
        window[series[is_stored], indices[is_stored]] = rows[is_stored]
        panel = self.retained_panel
        if panel is not None:
            is_stored = steps >= -panel.lengths[series]
            panel = replace(panel, values=np.array(panel.values))
            panel.values[(panel.ends[series] + steps)[is_stored]] = rows[is_stored]
        state = self.series_state | {"values": window}
        return replace(self, series_state=state, retained_panel=panel)

    def _append_rows(self, table: ParsedTable, positions: np.ndarray) -> Self:
        index = self.series_index
        is_new = positions < 0
        old = np.flatnonzero(~is_new)
        new = np.flatnonzero(is_new)
        timeline = index.timeline.take(np.maximum(positions, 0))
        panel, timeline = self.reader.read_continuation(
            table, timeline, is_new, require_static=len(new) > 0
        )
        model = self.model
        state = self.series_state
        if len(old):
            rows = panel.take(old) if len(new) else panel
            model, updated = model.partial_fit(select_series(state, positions[old]), rows)
            state = {key: np.array(array) for key, array in state.items()}
            for key, array in state.items():
                array[positions[old]] = updated[key]
        if len(new):
            model, added = model.partial_fit(None, panel.take(new))
            state = concatenate_states([state, added])

        # Each series takes its last time from `table` if it occurs there.
        sources = np.append(np.arange(len(index)), len(index) + new)
        sources[positions[old]] = len(index) + old
        timeline = Timeline.concatenate([index.timeline, timeline]).take(sources)
        positions[new] = len(index) + np.arange(len(new))
        index = replace(index, ids=index.ids + [table.ids[i] for i in new], timeline=timeline)
        fitted = replace(self, model=model, series_state=state, series_index=index)
        if self.retained_panel is None:
            return fitted
        return replace(fitted, retained_panel=self.retained_panel.append_rows(panel, positions))


def draw_sample_paths(
    quantiles: np.ndarray,
    correlation: np.ndarray,
    n_paths: int,
    rng: np.random.RandomState,
    loadings: np.ndarray | None = None,
) -> np.ndarray:
    """Draw ``(series, steps, targets, paths)`` from a Gaussian copula across the steps.

    The marginal distributions are given by their `quantiles` at `PATH_LEVELS`. The
    ``(series * targets, factors)`` `loadings` on common factors correlate the series and targets.
    """
    n_series, n_steps, n_targets, n_levels = quantiles.shape
    noise = rng.standard_normal((n_steps, n_series * n_targets * n_paths))
    if loadings is not None:
        factors = rng.standard_normal((n_steps, loadings.shape[1], n_paths))
        noise *= np.sqrt(1 - (loadings**2).sum(axis=1)).repeat(n_paths)
        noise += (loadings @ factors).reshape(noise.shape)
    z_scores = _correlate_noise(noise, correlation)
    z_scores = z_scores.reshape(n_steps, n_series, n_targets, n_paths).swapaxes(0, 1)
    positions = np.interp(z_scores, _PATH_Z_SCORES, np.arange(n_levels))
    indices = np.minimum(positions.astype(np.intp), n_levels - 2)
    lower = np.take_along_axis(quantiles, indices, axis=-1)
    upper = np.take_along_axis(quantiles, indices + 1, axis=-1)
    paths = lower + (positions - indices) * (upper - lower)
    is_count = (quantiles % 1 == 0).all(axis=(1, 3), keepdims=True)
    return np.where(is_count, np.rint(paths), paths)


def _correlate_noise(noise: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Give independent standard normal ``(steps, draws)`` noise a `correlation` across steps."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    covariance = (eigenvectors * np.maximum(eigenvalues, _MIN_EIGENVALUE)) @ eigenvectors.T
    covariance /= np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    n_lead_times = len(covariance)
    factor = np.linalg.cholesky(covariance)[: len(noise), : len(noise)]
    z_scores = np.empty_like(noise)
    z_scores[:n_lead_times] = factor @ noise[:n_lead_times]
    # Later steps follow the autoregression of the last lead time on the earlier ones.
    coef = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    innovation_variance = 1 - coef @ covariance[:-1, -1]
    lag_covariance = covariance[1:, 1:]
    for step in range(n_lead_times, len(noise)):
        std = np.sqrt(coef @ lag_covariance @ coef + innovation_variance)
        mean = coef @ z_scores[step - len(coef) : step]
        z_scores[step] = (mean + innovation_variance**0.5 * noise[step]) / std
        cross = lag_covariance @ coef / std
        lag_covariance = np.block([[lag_covariance, cross[:, None]], [cross, 1]])[1:, 1:]
    return z_scores
