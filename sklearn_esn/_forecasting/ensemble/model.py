"""The fitted ensemble."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._data.panel import FutureCovariates, PanelData
from ..._persistence import serializable
from ..._utils.blas import limit_blas_threads
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from ..direct.regression import InnovationFilter, compute_masked_mean
from ..protocol import SeriesState, select_series
from ..windows import WindowModel, make_empty_state
from .candidates import Candidates, compute_origin_weight, select_backtest_steps
from .combination import Backtests, Combination, combine_forecasts, fit_combination

_MAX_CORRELATED_STEPS = 512  # bounds the size of `error_correlation`
_MAX_FACTORS = 200  # past steps that estimate the correlation between series, to about 0.07
_LOADING_BATCH_SERIES = 200  # bounds the memory of that estimate
_MIN_NEW_WEIGHT = 0.03  # the fraction of new backtests at which the combination is refitted
_ORIGINS_PER_HORIZON = 3  # in the backtests of `partial_fit`
_MIN_SLOPE_Z_SCORE = 2.0  # of a covariate whose extrapolation widens the intervals


@serializable
@dataclass(frozen=True)
class EnsembleModel(WindowModel):
    """A `ForecastModel` that weights its candidates by their errors in backtests."""

    candidates: Candidates
    combination: Combination
    backtests: Backtests
    memory_steps: int  # the time constant with which `partial_fit` forgets backtests
    season: int | tuple[int, ...]
    requested_point: str
    point: str  # "auto" if it differs between the training series
    validation_score: float | None
    new_weight: float = 0.0  # of the backtests since the combination was fitted

    accepts_missing_future = True
    refit_growth = 1.25  # of the rows, after which the estimator selects the candidates again

    @property
    def alpha(self) -> float:
        return self.candidates.smoothing.alpha

    @property
    def lags(self) -> int:
        return self.candidates.window_length

    @property
    def calendar_columns(self) -> tuple[int, ...]:
        return self.candidates.smoothing.calendar_columns

    @property
    def n_channels(self) -> int:
        return self.candidates.selection.n_input_channels

    @property
    def n_static_channels(self) -> int:
        return self.candidates.smoothing.n_static_channels

    @property
    def error_correlation(self) -> np.ndarray:
        n_steps = np.clip(self.combination.horizon, 6, _MAX_CORRELATED_STEPS)
        return self.combination.error_distribution.compute_correlation(n_steps)

    @property
    def candidate_weights(self) -> dict[str, np.ndarray]:
        """The weight of each candidate for each target, averaged over the horizon."""
        weights = self.combination.compute_weights(np.arange(1, self.combination.horizon + 1))
        return dict(zip(self.candidates.names, weights[::2].mean(axis=1).T, strict=True))

    def compute_error_loadings(self, state: SeriesState, n_steps: int) -> np.ndarray:
        """Return ``(n_series * n_targets, n_factors)`` loadings on independent common factors.

        Their inner products are the correlations of the recent errors of a level and a seasonal
        profile that are about `n_steps` old, after the covariate effects were removed.
        """
        candidates = self.candidates
        preprocessor = candidates.smoothing.preprocessor
        n_factors = min(_MAX_FACTORS, candidates.smoothing.lags)
        period = max((p for p in preprocessor.seasonal_periods if 4 * p <= n_factors), default=1)
        batches = []
        for start in range(0, len(state["values"]), _LOADING_BATCH_SERIES):
            batch = select_series(state, slice(start, start + _LOADING_BATCH_SERIES))
            batch = candidates.truncate_state(candidates.selection.select_state(batch))
            y = preprocessor.remove_effects(batch).adjusted_target
            mask = ~np.isnan(y)
            y = np.nan_to_num(y) / (np.nan_to_num(abs(y)).max(axis=1, keepdims=True) + 1e-300)
            errors = InnovationFilter(mask, min(2 / n_steps, 0.9), period).transform(y[:, None])
            errors = errors[:, 0, -n_factors:]
            limit = 4 * compute_masked_mean(abs(errors), mask[:, -n_factors:])
            errors = errors.clip(-limit, limit)
            # The remaining variance is independent, and is large for a short history.
            shrinkage = 1 + 2 / (mask[:, -n_factors:].sum(axis=1, keepdims=True) + 1)
            batches.append(
                errors / np.sqrt((errors**2).sum(axis=1, keepdims=True) * shrinkage + 1e-20)
            )
        return np.concatenate(batches)

    @limit_blas_threads()
    def partial_fit(
        self, state: SeriesState | None, panel: PanelData, forgetting: float = 1.0
    ) -> tuple[Self, SeriesState]:
        """Backtest on the new rows, and then update the weights and the smoothing model."""
        candidates = self.candidates
        selection = candidates.selection
        new_rows = selection.select_panel(panel, is_start=state is None)
        if state is None:
            state = make_empty_state(panel, self.calendar_columns)
        selected_state = selection.select_state(state)

        horizon = self.combination.horizon
        stride = max(horizon // _ORIGINS_PER_HORIZON, 1)
        origins = np.flatnonzero(
            (np.arange(len(panel.values)) - panel.offsets.repeat(panel.lengths)) % stride == 0
        )
        n_origins = min(len(origins), candidates.count_backtest_origins() // 2)
        stride *= len(origins) // n_origins
        origins = np.sort(np.random.default_rng(0).permutation(origins)[:n_origins])
        weights = np.full(n_origins, compute_origin_weight(stride, horizon))
        new_backtests, _ = candidates.run_backtests(selected_state, new_rows, origins, weights)
        decay = (forgetting * (1 - 1 / self.memory_steps)) ** float(np.median(panel.lengths))
        backtests = self.backtests.append_rows(new_backtests, decay)
        new_weight = self.new_weight + float(new_backtests.weights.sum())
        combination = self.combination
        if new_weight > _MIN_NEW_WEIGHT * backtests.weights.sum():
            steps = select_backtest_steps(horizon)
            combination = fit_combination(
                backtests,
                candidates.names,
                selection.n_targets,
                steps,
                candidates.smoothing.error_distribution,
            )
            new_weight = 0.0

        smoothing_state = candidates.truncate_state(selected_state)
        smoothing, _ = candidates.smoothing.partial_fit(smoothing_state, new_rows, forgetting)
        model = replace(
            self,
            candidates=replace(candidates, smoothing=smoothing),
            combination=combination,
            backtests=backtests,
            new_weight=new_weight,
        )
        return model, self.advance_state(state, panel)

    def _forecast_batch(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray | None
    ) -> np.ndarray:
        selection = self.candidates.selection
        state = selection.select_state(state)
        future = selection.select_future(future)
        steps = np.arange(1, future.values.shape[1] + 1)
        weights = self.combination.compute_weights(steps)
        is_point = levels is None and self.requested_point != "median"
        is_needed = self.combination.compute_weights(np.array([1, self.combination.horizon])).any(
            axis=1
        ) | weights.any(axis=1)
        if not is_point:  # the intervals also read the reservoir's scales
            is_needed |= np.array(self.candidates.names) == "reservoir"
        result = self.candidates.predict_forecasts(state, future, is_point, is_needed)
        output, sources = combine_forecasts(result.forecasts, result.scales, weights[result.groups])
        if not is_point:
            scales = self.combination.compute_scales(sources, result.groups, steps)
            is_count = result.smoothing.windows.is_count
            scales[is_count] = result.scales[is_count, :, :1]
            scales += self._compute_extrapolation_scale(state, future)[:, :, None]
            distribution = result.smoothing._replace(
                center=output, lower_scale=scales[:, :, 0], upper_scale=scales[:, :, 1]
            )
            compute_quantiles = self.combination.error_distribution.compute_quantiles
            output = compute_quantiles(distribution, np.array([0.5]) if levels is None else levels)
            output = output[:, :, 0] if levels is None else output
        output[selection.find_closed(future.values).swapaxes(1, 2).reshape(-1, len(steps))] = 0
        return output

    def _compute_extrapolation_scale(
        self, state: SeriesState, future: FutureCovariates
    ) -> np.ndarray:
        """Return each covariate's slope times its distance from the known range, summed."""
        selection = self.candidates.selection
        x = state["values"][:, :, selection.future_slice]
        low = np.fmin(selection.statistics[2, selection.future_slice], np.fmin.reduce(x, axis=1))
        high = np.fmax(selection.statistics[3, selection.future_slice], np.fmax.reduce(x, axis=1))
        excess = np.fmax(np.maximum(low[:, None] - future.values, future.values - high[:, None]), 0)
        scale = np.zeros((len(x), selection.n_targets, excess.shape[1]))
        y_changes = np.diff(state["values"][:, :, : selection.n_targets], axis=1).swapaxes(1, 2)
        for channel in np.flatnonzero(excess.any(axis=(0, 1))):
            x_changes = np.diff(x[:, None, :, channel], axis=2)
            mask = ~np.isnan(x_changes * y_changes)
            xx, xy, yy = (
                compute_masked_mean(np.nan_to_num(product), mask)
                for product in (x_changes**2, x_changes * y_changes, y_changes**2)
            )
            noise = _MIN_SLOPE_Z_SCORE * np.sqrt(xx * yy / (mask.sum(axis=2, keepdims=True) + 1))
            slope = np.maximum(abs(xy) - noise, 0) / np.where(xx > 0, xx, 1)
            scale += slope * excess[:, None, :, channel]
        return scale.reshape(-1, excess.shape[1])

    def check_state(self) -> None:
        check_integers(1, self.memory_steps, *np.atleast_1d(self.season))
        check_finite_array((), self.new_weight, self.validation_score or 0)
        n_targets = self.candidates.selection.n_targets
        steps = select_backtest_steps(self.candidates.smoothing.horizon)
        if (
            not {self.point, self.requested_point} <= {"auto", "median", "mean"}
            or self.backtests.errors.shape[1:] != (len(steps), len(self.candidates.names))
            or self.combination.weight_coef.shape[1] != len(self.candidates.names)
            or (self.combination.horizon, self.combination.n_targets) != (steps[-1], n_targets)
            or self.backtests.groups.max(initial=0) >= 2 * n_targets
        ):
            raise make_invalid_state_error()
