"""Sampling of training examples from the user's series, and the fit of the readouts on them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._data.panel import PanelData
from ..protocol import SeriesState
from ..windows import slide_windows
from .features.basis_terms import N_NONSEASONAL_TERMS
from .features.extraction import compute_training_targets
from .preprocessing import DirectPreprocessor, OriginInputs
from .prior import Prior
from .readout import (
    LagReadout,
    LossDerivatives,
    RandomLayer,
    ReadoutSolver,
    apply_readout,
    compute_error_scale,
    make_huber_loss,
    make_lag_inputs,
    make_scale_loss,
    make_scale_terms,
    select_predictor_channels,
)

# Bounds on the cost of a fit, whatever the size of the data. A "pair" is an origin and a lead time.
_MAX_SERIES = 3000
_MAX_LEAD_TIMES = 48
_MAX_ORIGINS = 20_000
_MAX_HISTORY_STEPS = 14_000_000  # of all origins
_MAX_PAIRS = 700_000
_MIN_PAIRS = 60_000
_PAIRS_PER_VALUE = 2  # denser origins are redundant

# This group was tuned on the development backtests.
_HUBER_DELTAS = (0.25, 30.0)  # of the median and of the mean, in error scales
_POINT_ALPHAS = (300.0, 30.0, 3.0)  # ridge penalties, tried in this order
_LAG_ALPHAS = (1000.0, 30.0, 1.0)
_SCALE_ALPHA = 300.0
_MIN_RELATIVE_GAIN = 0.01  # in validation loss, to accept a lower penalty or a lag readout
_N_ITERATIONS = 4  # of conjugate gradients
# Contemporaneous series share transient level changes. So with the first of _POINT_ALPHAS, only
# this fraction of the fitted offsets of the level and trend terms is retained.
_TREND_RETENTION = 0.6

_N_EFFECTIVE_INPUTS = 20  # approximate number of directions that share the curvature of the loss
_MIN_VALIDATION_ORIGINS = 4  # independent ones, for any model selection


class OriginSample(NamedTuple):
    """Forecast origins inside the series, and their training targets."""

    origins: OriginInputs
    steps: np.ndarray  # (n_steps,): the lead times
    targets: np.ndarray  # (n_rows, n_steps): the errors of the base forecast, over its scale
    weights: np.ndarray  # (n_rows, n_steps): 0 where the target is missing
    overlap: float  # the number of origins that amount to one independent example
    is_validation: np.ndarray  # (n_rows,): the latest origins of each series
    is_training: np.ndarray  # (n_rows, n_steps): the target precedes all those origins


def count_dense_steps(horizon: int) -> int:
    """Return the number of first lead times that are all fitted. Later ones are subsampled."""
    return horizon if horizon <= _MAX_LEAD_TIMES else 2 * _MAX_LEAD_TIMES // 3


def select_lead_times(horizon: int, periods: tuple[int, ...]) -> np.ndarray:
    """Return the lead times to fit: up to `horizon`, and a few beyond it if it is short."""
    max_lead_time = max(horizon, min(periods[0], _MAX_LEAD_TIMES) if periods else 1, 6)
    n_dense = count_dense_steps(horizon)
    n_sparse = 4 if horizon <= _MAX_LEAD_TIMES else _MAX_LEAD_TIMES // 3 + 1
    sparse_steps = np.geomspace(n_dense, max_lead_time, n_sparse).round()
    return np.unique(np.r_[1 : n_dense + 1, sparse_steps].astype(np.int64))


def sample_origins(
    preprocessor: DirectPreprocessor,
    layer: RandomLayer,
    state: SeriesState,
    panel: PanelData,
    horizon: int,
    rng: np.random.Generator,
    n_state_rows: int = 0,
) -> OriginSample:
    """Draw a bounded sample of mostly recent origins, whose targets are in `panel`.

    `panel` continues `n_state_rows` rows of `state`. An age counts steps to the end of a series.
    """
    steps = select_lead_times(horizon, preprocessor.seasonal_periods)
    window_length = preprocessor.window_length
    n_targets = preprocessor.n_targets

    # Select the series, and divide the budget of origins among them.
    n_channels = n_targets + len(preprocessor.past_channels)
    selected = np.sort(rng.permutation(panel.n_series)[: _MAX_SERIES // n_channels + 1])
    n_new_rows = panel.lengths[selected]
    max_length = int(n_new_rows.max()) + n_state_rows
    n_pairs = min(max(_PAIRS_PER_VALUE * len(panel.values) * n_channels, _MIN_PAIRS), _MAX_PAIRS)
    budget = min(
        _MAX_ORIGINS, n_pairs // len(steps), _MAX_HISTORY_STEPS // min(window_length, max_length)
    )
    n_origins = max(budget // (len(selected) * n_channels), 4)  # of each series, at most
    width = min(max_length, window_length + 4 * (n_origins + int(steps[-1])))
    state = slide_windows(state, panel, preprocessor.calendar_columns, width, selected)
    windows = preprocessor.remove_effects(state)

    # An origin follows an observation and a long enough history.
    is_observed = (~np.isnan(windows.adjusted_target)).reshape(-1, n_targets, width).any(axis=1)
    lengths = width - is_observed.argmax(axis=1)
    ages = width - np.arange(width)
    min_history = np.maximum(lengths // 5, min(preprocessor.seasonal_periods, default=1) + 3)
    min_history = min_history.clip(5, window_length // 2)
    max_age = np.minimum(lengths - min_history, n_new_rows + steps[-1] - 1)
    is_origin = (ages <= max_age[:, None]) & np.roll(is_observed, 1, axis=1)
    if width > n_origins:  # Gumbel top-k sampling, with weights that decay exponentially with age
        keys = ages / (2 * n_origins + steps[-1]) - rng.gumbel(size=is_origin.shape)
        keys[~is_origin] = np.inf
        is_origin &= keys <= np.partition(keys, n_origins - 1, axis=1)[:, n_origins - 1, None]
    series_indices, positions = np.nonzero(is_origin)

    # Origins whose targets overlap have correlated errors: count the neighbors of each.
    times = series_indices * 2 * (width + len(steps)) + positions
    radius = len(steps) // 2
    n_neighbors = times.searchsorted(times + radius, "right") - times.searchsorted(times - radius)

    origins = preprocessor.make_inputs(layer, windows, series_indices, positions, steps, np.float32)
    targets, weights = compute_training_targets(
        origins.features, windows.adjusted_target, origins.window_rows, origins.positions, steps
    )
    row_series = origins.window_rows // n_targets
    target_ages = width + 1 - origins.positions[:, None] - steps
    weights *= target_ages <= n_new_rows[row_series, None]
    split_age = np.maximum(np.minimum(max_age // 4, n_origins), np.minimum(max_age // 2, steps[-1]))
    return OriginSample(
        origins=origins,
        steps=steps,
        targets=targets,
        weights=weights,
        overlap=max(n_neighbors.sum() / max(len(n_neighbors), 1), 1.0),
        is_validation=width - origins.positions <= split_age[row_series],
        is_training=target_ages > split_age[row_series, None],
    )


class _ReadoutProblem(NamedTuple):
    """The part of an `OriginSample` on which one readout is fitted."""

    cells: tuple[slice | np.ndarray, slice]  # the index of its rows and steps
    inputs: np.ndarray
    terms: np.ndarray
    huber_delta: float


class ReadoutTrainer:
    """Fits readouts stagewise: each on the residuals that `correction` and earlier readouts leave.

    `residuals` are those of the readouts fitted on the whole sample. `backtest_residuals` are those
    of readouts fitted on its training part, so they are out of sample at the validation origins.
    """

    def __init__(
        self, sample: OriginSample, correction: np.ndarray, prior: Prior, horizon: int
    ) -> None:
        self.sample = sample
        self.origins = sample.origins
        self.horizon = horizon
        self.residuals = sample.targets - correction
        self.backtest_residuals = sample.targets - correction
        features = self.origins.features
        self.scale_terms = make_scale_terms(features, correction)
        self.log_scale = prior.term_weights.predict_log_scale(self.origins.inputs, self.scale_terms)

        # The losses are relative to the prior's error scale, calibrated by one shrunk factor.
        scale = compute_error_scale(self.log_scale)
        ratios = np.minimum(np.abs(self.residuals) / scale, 4)[sample.weights > 0]
        scale = scale * (ratios.sum() + 20) / (len(ratios) + 20)
        # The mean's loss needs the std, which for rare events far exceeds the mean absolute error.
        count_std = np.sqrt(np.abs(features.dispersion[:, None] * features.base_forecast))
        sparsity = self.origins.is_mean * features.zero_fraction
        min_scale = np.minimum(sparsity[:, None] * (count_std / features.scale), 1e3)
        self.error_scale = np.fmax(scale, min_scale, dtype=np.float32)
        step_weights = np.where(sample.steps <= horizon, 8, 2) / len(sample.steps) / sample.overlap
        self.weights = sample.weights * step_weights.astype(np.float32)

    def fit_point_offsets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the offsets to the prior's `point_coef`, those of the backtest, and two alphas."""
        coef = self._make_zero_offsets()
        backtest_coef = self._make_zero_offsets()
        alphas = np.full(2, _POINT_ALPHAS[0])
        for i, problem in self._iter_point_problems():
            coef[i], backtest_coef[i], alphas[i] = self._fit_readout(
                problem, _POINT_ALPHAS, is_optional=False
            )
            if alphas[i] == _POINT_ALPHAS[0]:
                transient = coef[i] * (1 - _TREND_RETENTION)
                transient[:, N_NONSEASONAL_TERMS:] = 0
                coef[i] -= transient
                outputs = apply_readout(problem.inputs, problem.terms, transient)
                self.residuals[problem.cells] += outputs
        return coef, backtest_coef, alphas

    def fit_point_update(self, alphas: np.ndarray) -> np.ndarray:
        """Return an increment to `point_coef`, with the given penalties and no validation."""
        coef = self._make_zero_offsets()
        for i, problem in self._iter_point_problems():
            loss = self._make_loss(problem, self.residuals, self.weights)
            solver = ReadoutSolver(problem.inputs, problem.terms, loss)
            coef[i], _ = solver.minimize_loss(loss, float(alphas[i]), _N_ITERATIONS)
        return coef

    def compute_data_precision(self) -> np.ndarray:
        """Approximate the Hessians of the two point losses by multiples of the identity."""
        inputs = self.origins.inputs
        terms = self.origins.features.basis_terms
        curvature = np.einsum("rst,rst->rs", terms, terms) * self.weights / self.error_scale**2
        row_traces = curvature.sum(axis=1) * np.einsum("ri,ri->r", inputs, inputs)
        traces = np.bincount(self.origins.is_mean, row_traces, minlength=2)
        return traces / (_N_EFFECTIVE_INPUTS * terms.shape[2])

    def fit_lag_readouts(self, n_targets: int) -> tuple[list[LagReadout], list[LagReadout]]:
        """Return the lag readouts that lower the validation loss, and those of the backtest."""
        if self.sample.is_validation.sum() < 2 * _MIN_VALIDATION_ORIGINS * n_targets:
            return [], []
        n_steps = count_dense_steps(self.horizon)
        lags = self.origins.lags
        readouts = []
        backtest_readouts = []
        for target in range(n_targets):
            rows = slice(target, None, n_targets)
            cells = rows, slice(n_steps)
            errors = self.residuals[cells] / self.error_scale[cells] * self.sample.weights[cells]
            channels = select_predictor_channels(lags, target, errors)
            inputs = make_lag_inputs(self.origins.features, lags, target, channels, n_targets)
            # With indicators of the steps as its terms, the readout has coefficients for each step.
            terms = np.broadcast_to(np.eye(n_steps, dtype=np.float32), (*errors.shape, n_steps))
            huber_delta = _HUBER_DELTAS[int(self.origins.is_mean[rows].mean() > 0.5)]
            problem = _ReadoutProblem(cells, inputs, terms, huber_delta)
            coef, backtest_coef, _ = self._fit_readout(problem, _LAG_ALPHAS, is_optional=True)
            if coef.any():
                readouts.append(LagReadout(target, channels, coef))
                backtest_readouts.append(LagReadout(target, channels, backtest_coef))
        return readouts, backtest_readouts

    def fit_scale_offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the offsets to the prior's `scale_coef`, and the standardized backtest errors."""
        inputs = self.origins.inputs
        errors = self.backtest_residuals
        if not self.weights.any():
            return np.zeros((inputs.shape[1], self.scale_terms.shape[2]), np.float32), errors
        # In-sample errors are biased low, so out-of-sample errors get three times their weight.
        weights = np.where(self.sample.is_training, 4, 12).astype(np.float32)
        weights /= len(self.sample.steps)
        ratios = np.abs(errors) / compute_error_scale(self.log_scale)
        loss = make_scale_loss(ratios, self.sample.weights * weights)
        solver = ReadoutSolver(inputs, self.scale_terms, loss)
        coef, outputs = solver.minimize_loss(loss, _SCALE_ALPHA, _N_ITERATIONS)
        return coef, errors / compute_error_scale(self.log_scale + outputs)

    def _make_zero_offsets(self) -> np.ndarray:
        n_terms = self.origins.features.basis_terms.shape[2]
        return np.zeros((2, self.origins.inputs.shape[1], n_terms), np.float32)

    def _iter_point_problems(self) -> Iterator[tuple[int, _ReadoutProblem]]:
        """Yield the median's problem with index 0 and the mean's with 1, if they have examples."""
        for i, huber_delta in enumerate(_HUBER_DELTAS):
            mask = self.origins.is_mean == i
            rows = slice(None) if mask.all() else mask  # a slice avoids copies
            if self.weights[rows].any():
                inputs = self.origins.inputs[rows]
                terms = self.origins.features.basis_terms[rows]
                yield i, _ReadoutProblem((rows, slice(None)), inputs, terms, huber_delta)

    def _make_loss(
        self, problem: _ReadoutProblem, residuals: np.ndarray, weights: np.ndarray
    ) -> LossDerivatives:
        cells, _, _, huber_delta = problem
        return make_huber_loss(
            residuals[cells], self.error_scale[cells], weights[cells], huber_delta
        )

    def _fit_readout(
        self, problem: _ReadoutProblem, alphas: tuple[float, ...], *, is_optional: bool
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Select a penalty on the validation origins, refit on all, and update the residuals.

        A lower penalty must be significantly better than the last accepted one. If `is_optional`,
        the first must be significantly better than no readout, or else the coefficients are zero.
        """
        cells, inputs, terms, huber_delta = problem
        full_loss = self._make_loss(problem, self.residuals, self.weights)
        training_weights = self.weights * self.sample.is_training
        training_loss = self._make_loss(problem, self.backtest_residuals, training_weights)
        is_validation = self.sample.is_validation[cells[0]]
        residuals = self.backtest_residuals[cells][is_validation]
        error_scale = self.error_scale[cells][is_validation]
        weights = self.weights[cells][is_validation]

        def compute_validation_losses(outputs: np.ndarray | float) -> np.ndarray:
            losses = np.hypot((residuals - outputs) / error_scale, huber_delta) - huber_delta
            return (weights * losses).sum(axis=1, dtype=float)

        solver = ReadoutSolver(inputs, terms, full_loss)
        coef = best = None
        best_losses = previous_losses = compute_validation_losses(0.0)
        for alpha in alphas:
            coef, outputs = solver.minimize_loss(training_loss, alpha, _N_ITERATIONS, coef)
            losses = compute_validation_losses(outputs[is_validation])
            is_default = best is None and not is_optional
            if is_default or _is_significantly_lower(losses, best_losses, self.sample.overlap):
                best = coef, outputs, alpha
                best_losses = losses
            if losses.sum() >= previous_losses.sum():
                break
            previous_losses = losses
        if best is None:
            zeros = np.zeros((inputs.shape[1], terms.shape[2]), np.float32)
            return zeros, zeros, np.inf
        backtest_coef, outputs, alpha = best
        self.backtest_residuals[cells] -= outputs
        coef, outputs = solver.minimize_loss(full_loss, alpha, _N_ITERATIONS + 2, backtest_coef)
        self.residuals[cells] -= outputs
        return coef, backtest_coef, alpha


def _is_significantly_lower(losses: np.ndarray, reference: np.ndarray, overlap: float) -> bool:
    """Compare the losses of overlapping origins by a paired t-test on their effective number."""
    gains = reference - losses
    n_effective = len(losses) / (1 + overlap / 2)
    if n_effective < _MIN_VALIDATION_ORIGINS:
        return False
    threshold = special.stdtrit(n_effective - 1, 0.975) * gains.std() / np.sqrt(n_effective)
    return bool(gains.mean() > max(_MIN_RELATIVE_GAIN * reference.mean(), threshold))
