"""The fitted direct model. The package docstring has its equation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._data.panel import FutureCovariates, PanelData
from ..._persistence import serializable
from ..._utils.blas import limit_blas_threads
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from ..protocol import SeriesState
from ..windows import WindowModel, make_empty_state
from .features.extraction import count_basis_terms
from .intervals import ErrorDistribution, PredictiveDistribution
from .preprocessing import AdjustedWindows, DirectPreprocessor, OriginInputs
from .prior import Prior
from .readout import LagReadout, TermWeights, compute_error_scale, make_lag_inputs, make_scale_terms
from .training import ReadoutTrainer, count_dense_steps, sample_origins, select_lead_times

_MAX_CORRELATED_STEPS = 512  # bounds the size of `error_correlation`


@serializable
@dataclass(frozen=True)
class DirectModel(WindowModel):
    """A `ForecastModel` that forecasts all lead times at once from a window of each series."""

    preprocessor: DirectPreprocessor
    prior: Prior
    weight_offsets: TermWeights  # added to `prior.term_weights`
    lag_readouts: list[LagReadout]
    error_distribution: ErrorDistribution
    horizon: int
    season: int | tuple[int, ...]  # only reported; the model uses `preprocessor.seasonal_periods`
    point: str
    alphas: np.ndarray  # (2,): the ridge penalties of the median's and of the mean's offsets
    data_precision: np.ndarray  # (2,): of the data so far; `partial_fit` adds it to `alphas`
    fallback_statistics: np.ndarray  # (2, n_targets): center and error scale of an empty history
    validation_score: float | None

    @property
    def alpha(self) -> float:
        """The ridge penalty of the point readout that has the most data."""
        return float(self.alphas[self.data_precision.argmax()])

    @property
    def lags(self) -> int:
        return self.preprocessor.window_length

    @property
    def calendar_columns(self) -> tuple[int, ...]:
        return self.preprocessor.calendar_columns

    @property
    def n_channels(self) -> int:
        return self.preprocessor.n_channels

    @property
    def n_static_channels(self) -> int:
        return self.preprocessor.static_statistics.shape[1]

    @property
    def error_correlation(self) -> np.ndarray:
        n_steps = min(self._max_fitted_step, _MAX_CORRELATED_STEPS)
        return self.error_distribution.compute_correlation(n_steps)

    @property
    def _max_fitted_step(self) -> int:
        return int(select_lead_times(self.horizon, self.preprocessor.seasonal_periods)[-1])

    @limit_blas_threads()
    def partial_fit(
        self, state: SeriesState | None, panel: PanelData, forgetting: float = 1.0
    ) -> tuple[Self, SeriesState]:
        """Update the point offsets on the new rows, with the earlier data as a ridge penalty."""
        if state is None:
            state = make_empty_state(panel, self.preprocessor.calendar_columns)
        rng = np.random.default_rng(0)
        sample = sample_origins(
            self.preprocessor, self.prior.layer, state, panel, self.horizon, rng, self.lags
        )
        _, correction = self._predict_corrections(sample.origins)
        trainer = ReadoutTrainer(sample, correction, self.prior, self.horizon)
        precision = self.data_precision * forgetting ** float(panel.lengths.max())
        update = trainer.fit_point_update(self.alphas + precision)
        point_coef = self.weight_offsets.point_coef + update
        model = replace(
            self,
            weight_offsets=replace(self.weight_offsets, point_coef=point_coef),
            data_precision=precision + trainer.compute_data_precision(),
        )
        return model, self.advance_state(state, panel)

    def _forecast_batch(
        self, state: SeriesState, future: FutureCovariates, levels: np.ndarray | None
    ) -> np.ndarray:
        windows = self.preprocessor.remove_effects(state, future)
        distribution = self.predict_distribution(windows, future.values.shape[1])
        if levels is not None:
            return self.error_distribution.compute_quantiles(distribution, levels)
        if self.point == "median" and windows.is_mean.any():
            return self.error_distribution.compute_quantiles(distribution, np.array([0.5]))[:, :, 0]
        return distribution.center

    def predict_distribution(
        self, windows: AdjustedWindows, n_steps: int
    ) -> PredictiveDistribution:
        """Evaluate the model equation and the error scale, at the end of each window."""
        n_series = len(windows.is_mean) // self.preprocessor.n_targets
        steps = np.arange(1, n_steps + 1)
        positions = np.full(n_series, self.lags)
        # In float64, so that rounding does not make a forecast depend on the rest of its batch.
        origins = self.preprocessor.make_inputs(
            self.prior.layer, windows, np.arange(n_series), positions, steps, np.float64
        )
        features = origins.features
        prior_correction, correction = self._predict_corrections(origins)
        scale = features.scale * features.correction_weight[:, None]
        center = features.base_forecast + scale * correction

        # A forecast may leave the range of its history only as fast as a steep trend would.
        minimum = features.minimum[:, None]
        maximum = features.maximum[:, None]
        length = features.history_length[:, None]
        n_ranges = np.minimum(0.5 + 6 * features.lead_times / np.maximum(length, 1), 4)
        margin = (maximum - minimum) * n_ranges
        center = np.clip(center, minimum - margin, maximum + margin)

        # The offset of the log error scale stays constant beyond the fitted lead times.
        scale_terms = make_scale_terms(features, prior_correction)
        log_scale = self.prior.term_weights.predict_log_scale(origins.inputs, scale_terms)
        log_offset = self.weight_offsets.predict_log_scale(origins.inputs, scale_terms)
        log_scale += log_offset[:, np.minimum(steps, self._max_fitted_step) - 1]
        error_scale = scale * np.maximum.accumulate(compute_error_scale(log_scale), axis=1)

        # Restore the covariate effects.
        factor, offset = (array[:, self.lags :] for array in windows.effect)
        fallback_center, fallback_scale = np.tile(self.fallback_statistics, n_series)[:, :, None]
        center = np.where(length > 0, center, fallback_center) * factor + offset
        error_scale = np.where(length > 0, error_scale, fallback_scale) * factor
        center = np.where(windows.is_signed[:, None], center, np.maximum(center, 0))
        return PredictiveDistribution(
            center, error_scale, error_scale, features.dispersion, windows
        )

    def _predict_corrections(self, origins: OriginInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior's correction of the base forecast, and the total correction."""
        _, _, features, inputs, is_mean, lags = origins
        prior_correction = self.prior.predict_correction(inputs, features, is_mean)
        offset = self.weight_offsets.predict_correction(inputs, features.basis_terms, is_mean)
        # Beyond the fitted lead times, the forecast reverts to the prior's.
        offset_weight = np.minimum(self._max_fitted_step / features.lead_times, 1)
        correction = prior_correction + offset * offset_weight.astype(offset.dtype)
        n_targets = self.preprocessor.n_targets
        for readout in self.lag_readouts:
            target = readout.target
            lag_inputs = make_lag_inputs(
                features, lags, target, readout.predictor_channels, n_targets
            )
            outputs = lag_inputs @ readout.coef[:, : correction.shape[1]]
            correction[target::n_targets, : outputs.shape[1]] += outputs
        return prior_correction, correction

    def check_state(self) -> None:
        preprocessor = self.preprocessor
        n_targets = preprocessor.n_targets
        n_terms = count_basis_terms(len(preprocessor.seasonal_periods))
        n_inputs = self.prior.layer.n_outputs + preprocessor.n_static_inputs
        self.weight_offsets.check_shapes(n_inputs, n_terms)
        n_lagged_channels = n_targets + len(preprocessor.past_channels)
        for readout in self.lag_readouts:
            readout.check_shapes(n_targets, n_lagged_channels, count_dense_steps(self.horizon))
        check_finite_array((2,), self.alphas, self.data_precision)
        check_finite_array((2, n_targets), self.fallback_statistics)
        check_finite_array((), 0 if self.validation_score is None else self.validation_score)
        periods = self.season if isinstance(self.season, tuple) else (self.season,)
        check_integers(1, self.horizon, *periods)
        if self.point not in ("auto", "median", "mean"):
            raise make_invalid_state_error()
