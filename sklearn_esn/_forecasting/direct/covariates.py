"""The effect of the future covariates and the calendar on a target, by hierarchical regression.

Each series has its own coefficients. Empirical Bayes shrinks them towards a mean that all series
share, and that depends linearly on the static covariates.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._persistence import serializable
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .regression import (
    InnovationRegression,
    SeriesEquations,
    apply_coef,
    compute_ewm_mean,
    compute_masked_mean,
)

# The stored codes of the transforms of a covariate, and from FIRST_STEP on of a calendar period.
# From FOURIER on, the sine and the cosine of each harmonic alternate.
LINEAR, LOWER_HINGE, UPPER_HINGE, LAG_1, LAG_2, EWM, FIRST_STEP, LAST_STEP, FOURIER = range(9)
_N_HARMONICS = 6
_HINGE_QUANTILES = (0.15, 0.35, 0.5, 0.65, 0.85)  # the knots
_HINGES = (LOWER_HINGE, LOWER_HINGE, UPPER_HINGE, UPPER_HINGE, UPPER_HINGE)
_MAX_TRANSFORMED_COVARIATES = 12  # with more covariates, each has only its LINEAR column

# These three were tuned on generated sales and load data.
_SMOOTHING_RATES = (0.04, 0.25, 0.95)  # candidates for the local level
_MIN_T_STATISTIC = 4.0  # of a column that forward selection adds
_MIN_RELATIVE_GAIN = 0.002  # the fraction of the noise variance that such a column must explain

_INITIAL_COEF_STD = 0.3  # between series, at the start of the empirical Bayes iteration
_MIN_FACTOR = 0.1  # a step with a smaller factor, such as a closed day, says little about the level
_ERROR_CODE_DISTANCE = 8.0  # in ranges of the covariate's other values; a flag of 20 exceeds it
_MAX_DESIGN_CELLS = 400_000  # bounds the cost of a fit, by subsampling the series
_OVERHEAD_COLUMNS = 4  # the fixed cost of a regression, in columns


class CovariateEffect(NamedTuple):
    """``target = factor * adjusted_target + offset``. All are ``(n_series, n_steps)``."""

    factor: np.ndarray
    offset: np.ndarray

    def adjust_target(self, y: np.ndarray) -> np.ndarray:
        """Remove the effect from `y`, which covers the first steps."""
        factor = self.factor[:, : y.shape[1]]
        return np.where(factor > _MIN_FACTOR, (y - self.offset[:, : y.shape[1]]) / factor, np.nan)


class Covariates(NamedTuple):
    """The explanatory variables of a batch of series."""

    future: np.ndarray  # (n_series, n_steps, n_future_channels)
    calendar: np.ndarray  # (n_series, n_steps, n_calendar_periods): phases in [0, 1)
    static: np.ndarray  # (n_series, n_static_channels), standardized

    def select_series(self, series: slice) -> "Covariates":
        return Covariates(self.future[series], self.calendar[series], self.static[series])

    def mask_error_codes(self, y: np.ndarray, distance: float) -> "Covariates":
        """Set extreme values, such as -9999, to NaN at the steps where `y` is not extreme too."""
        future = self.future.copy()
        history = future[:, : y.shape[1]]
        is_extreme = _is_extremely_low(history, distance) | _is_extremely_low(-history, distance)
        if is_extreme.any():
            y_elsewhere = np.where(is_extreme, np.nan, y[:, :, None])
            low = np.fmin.reduce(y_elsewhere, axis=1, keepdims=True)
            high = np.fmax.reduce(y_elsewhere, axis=1, keepdims=True)
            has_effect = np.abs(y[:, :, None] - (low + high) / 2) > high - low
            history[is_extreme & ~has_effect] = np.nan
        return self._replace(future=future)


def _is_extremely_low(values: np.ndarray, distance: float) -> np.ndarray:
    """Return a mask of the values far below the interdecile range of a series' distinct values."""
    distinct = np.sort(values, axis=1)
    distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = np.nan
    distinct.sort(axis=1)
    count = (~np.isnan(distinct)).sum(axis=1, keepdims=True)
    low = np.take_along_axis(distinct, (count + 7) // 10, axis=1)
    high = np.take_along_axis(distinct, count - 1 - count // 10, axis=1)
    return values < low - distance * np.maximum(high - low, np.abs(low) / 10)


@serializable
@dataclass(frozen=True)
class Regressors:
    """The specification of each column of the design matrix.

    Columns are centered within each series, so that cheap and expensive products are comparable.
    """

    source_indices: np.ndarray  # (n_columns,): the future covariate or the calendar period
    transforms: np.ndarray
    log_floors: np.ndarray  # if positive, the source is replaced by ``log(max(source, floor))``
    parameters: np.ndarray  # the knot of a hinge, or the steps in a calendar period
    statistics: np.ndarray  # (4, n_columns): mean, std, and standardized minimum and maximum

    @classmethod
    def make_candidates(
        cls, covariates: Covariates, log_floors: np.ndarray, calendar_periods: tuple[float, ...]
    ) -> Self:
        """Return all candidate columns, the LINEAR ones first."""
        columns = [(source, LINEAR, floor, 0.0) for source, floor in enumerate(log_floors)]
        if len(log_floors) <= _MAX_TRANSFORMED_COVARIATES:
            for source, floor in enumerate(log_floors):
                columns += [(source, transform, floor, 0.0) for transform in (LAG_1, LAG_2, EWM)]
                values = covariates.future[:, :, source]
                values = values[~np.isnan(values)]
                if len(np.unique(values)) > 10:
                    knots = _apply_log(np.quantile(values, _HINGE_QUANTILES), floor)
                    columns += [(source, hinge, floor, knots[i]) for i, hinge in enumerate(_HINGES)]
        for source, period in enumerate(calendar_periods):
            stop = FOURIER + 2 * min(int(period / 2), _N_HARMONICS)
            columns += [(source, transform, 0.0, period) for transform in range(FIRST_STEP, stop)]
        sources, transforms, floors, parameters = map(np.array, zip(*columns, strict=True))
        return cls(sources, transforms, floors, parameters, np.empty(0)).fit_statistics(covariates)

    def fit_statistics(self, covariates: Covariates) -> Self:
        """Return a copy with the `statistics` of these series."""
        columns = self._compute_columns(covariates)
        is_observed = ~np.isnan(columns)
        columns = np.nan_to_num(columns)
        centered = (columns - compute_masked_mean(columns, is_observed)) * is_observed
        counts = np.maximum(is_observed.sum((0, 2)), 1)
        magnitudes = np.abs(columns).max((0, 2))
        std = np.sqrt((centered**2).sum((0, 2)) / counts)
        std = np.where(std > 1e-9 * magnitudes, std, np.maximum(magnitudes, 1))
        mean = columns.sum((0, 2)) / counts
        statistics = np.array([mean, std, centered.min((0, 2)) / std, centered.max((0, 2)) / std])
        return replace(self, statistics=statistics)

    def select_columns(self, mask: np.ndarray) -> Self:
        return type(self)(**{name: array[..., mask] for name, array in vars(self).items()})

    def make_design(self, covariates: Covariates, n_history: int) -> np.ndarray:
        """Return the ``(n_series, n_columns, n_steps)`` design, centered on its first steps.

        Values are clipped half a range beyond the range of training and of those `n_history` steps.
        """
        columns = self._compute_columns(covariates)
        mean, std, low, high = self.statistics[:, :, None]
        history = columns[:, :, :n_history] - mean
        series_mean = compute_masked_mean(np.nan_to_num(history), ~np.isnan(history))
        columns = (columns - mean - series_mean) / std
        columns[np.isnan(columns)] = 0
        low = np.minimum(low, columns[:, :, :n_history].min(axis=2, keepdims=True))
        high = np.maximum(high, columns[:, :, :n_history].max(axis=2, keepdims=True))
        return np.clip(columns, low - (high - low) / 2, high + (high - low) / 2)

    def _compute_columns(self, covariates: Covariates) -> np.ndarray:
        n_series, n_steps, _ = covariates.future.shape
        columns = np.full((n_series, len(self.transforms), n_steps), np.nan)
        for index, transform in enumerate(self.transforms):
            column = columns[:, index]
            source = self.source_indices[index]
            parameter = self.parameters[index]
            if transform >= FIRST_STEP:
                phase = covariates.calendar[:, :, source].astype(float)
                column[:] = _transform_phase(phase, transform, parameter)
                continue
            x = _apply_log(covariates.future[:, :, source], self.log_floors[index])
            if transform == LINEAR:
                column[:] = x
            elif transform == LOWER_HINGE:
                column[:] = np.minimum(x, parameter)
            elif transform == UPPER_HINGE:
                column[:] = np.maximum(x, parameter)
            elif transform == EWM:  # of the lags from 3 on
                smoothed = compute_ewm_mean(np.nan_to_num(x), ~np.isnan(x), 0.25, np.nan)
                column[:, 3:] = smoothed[:, :-3]
            else:
                lag = 1 if transform == LAG_1 else 2
                column[:, lag:] = x[:, :-lag]
        return columns

    def check_shapes(self, n_future_channels: int, n_calendar_periods: int) -> None:
        """Raise ValueError unless the arrays are finite, and all indices and codes are in range."""
        shape = (len(self.transforms),)
        sources = self.source_indices
        check_finite_array(shape, sources, self.transforms, self.parameters, self.log_floors)
        check_finite_array((4, *shape), self.statistics)
        n_sources = np.where(self.transforms >= FIRST_STEP, n_calendar_periods, n_future_channels)
        is_valid = np.isin(self.transforms, range(FOURIER + 2 * _N_HARMONICS))
        if (
            sources.dtype.kind != "i"
            or not (is_valid & (sources >= 0) & (sources < n_sources)).all()
        ):
            raise make_invalid_state_error()


def _transform_phase(phase: np.ndarray, transform: int, period: float) -> np.ndarray:
    """Return the indicator of a calendar period's first or last step, or a Fourier term."""
    if transform < FOURIER:
        is_edge = phase * period < 0.8 if transform == FIRST_STEP else (1 - phase) * period < 1.2
        return np.where(np.isnan(phase), np.nan, is_edge)
    harmonic, is_cosine = divmod(transform - FOURIER, 2)
    return np.sin(2 * np.pi * ((harmonic + 1) * phase + is_cosine / 4))


def _apply_log(x: np.ndarray, log_floor: float) -> np.ndarray:
    return np.log(np.maximum(x, log_floor)) if log_floor else x


@serializable
@dataclass(frozen=True)
class EffectModel:
    """The Gaussian prior, fitted on all series, of one series' coefficients for one target."""

    regressors: Regressors
    is_multiplicative: bool
    smoothing_rate: float
    seasonal_period: int
    shared_coef: np.ndarray  # (1 + n_static_channels, n_columns): the mean's intercept and slopes
    coef_std: np.ndarray  # (n_columns,): between series
    max_log_factor: float  # the largest linear predictor in training
    error_code_distance: float = 30.0  # the default is that of format 2

    def estimate_effect(self, y: np.ndarray, covariates: Covariates) -> CovariateEffect:
        """Return the posterior effect at every step of `covariates`, which may extend past `y`."""
        n_history = y.shape[1]
        covariates = covariates.mask_error_codes(y, self.error_code_distance)
        design = self.regressors.make_design(covariates, n_history)
        history = design[:, :, :n_history]
        regression = InnovationRegression(
            y, history, self.is_multiplicative, self.smoothing_rate, self.seasonal_period
        )
        coef = prior_mean = self.shared_coef[0] + covariates.static @ self.shared_coef[1:]
        for iteration in range(3 if self.is_multiplicative else 2):
            equations = regression.compute_equations(coef, drop_outliers=iteration == 1)
            posterior_mean, _ = _compute_posterior(equations, prior_mean, self.coef_std)
            coef = regression.damp_step(coef, posterior_mean)
        predictor = apply_coef(coef, design)
        if not self.is_multiplicative:
            return CovariateEffect(np.ones_like(predictor), predictor * regression.y_scale)
        # Several covariates at their extremes may at most double the largest factor so far.
        limit = np.maximum(predictor[:, :n_history].max(axis=1, keepdims=True), self.max_log_factor)
        factor = np.exp(np.clip(np.minimum(predictor, limit + np.log(2)), -20, 20))
        mean = compute_masked_mean(factor[:, :n_history], regression.is_observed)
        return CovariateEffect(factor / np.where(mean > 0, mean, 1), np.zeros_like(predictor))

    def check_shapes(self, n_future_channels: int, n_calendar_periods: int, n_static: int) -> None:
        """Raise ValueError unless the arrays are finite and fit these numbers of covariates."""
        self.regressors.check_shapes(n_future_channels, n_calendar_periods)
        check_finite_array((1 + n_static, len(self.regressors.transforms)), self.shared_coef)
        check_finite_array(self.shared_coef.shape[1:], self.coef_std)
        check_finite_array((), self.smoothing_rate, self.max_log_factor, self.error_code_distance)
        check_integers(1, self.seasonal_period)


def fit_effect_model(
    y: np.ndarray, covariates: Covariates, calendar_periods: tuple[float, ...], period: int
) -> EffectModel | None:
    """Fit the model of one ``(n_series, n_steps)`` target. Return None if it has no regressors."""
    n_future = covariates.future.shape[2]
    if not (n_future or calendar_periods):
        return None
    covariates = covariates.mask_error_codes(y, _ERROR_CODE_DISTANCE)

    # Select between an additive and a multiplicative model, each with its best columns.
    sample = _make_subsample_slice(
        y, min(9 * n_future, n_future + 100) + 14 * len(calendar_periods)
    )
    sample_covariates = covariates.select_series(sample)

    def select_model(
        is_multiplicative: bool, floors: np.ndarray
    ) -> tuple[float, float, Regressors]:
        candidates = Regressors.make_candidates(sample_covariates, floors, calendar_periods)
        return _select_regressors(
            y[sample], sample_covariates, candidates, is_multiplicative, period
        )

    additive_error, rate, regressors = select_model(False, np.zeros(n_future))
    is_multiplicative = False
    if not (y < 0).any():
        # A positive covariate, such as a price, enters by its logarithm: a constant elasticity.
        minima = np.fmin.reduce(covariates.future, axis=(0, 1))
        error, log_rate, log_regressors = select_model(True, np.where(minima > 0, minima / 100, 0))
        # Near-ties go to this model, which transfers between series of different magnitudes. It
        # also preserves zeros: beside an additive effect's ripples, each sale would be a spike.
        margin = 0.01 + 0.5 * compute_masked_mean(y.ravel() == 0, ~np.isnan(y.ravel())).item() ** 2
        if not additive_error + margin < error:
            is_multiplicative = True
            rate = log_rate
            regressors = log_regressors
    if not len(regressors.transforms):
        return None

    # Refit the selected columns, on as many series as their number permits.
    regressors = regressors.fit_statistics(covariates)
    sample = _make_subsample_slice(y, len(regressors.transforms))
    design = regressors.make_design(covariates.select_series(sample), y.shape[1])
    regression = InnovationRegression(y[sample], design, is_multiplicative, rate, period)
    shared_coef, coef_std, coef = _fit_empirical_bayes(
        regression, covariates.static[sample], max_iterations=8 if is_multiplicative else 2
    )
    max_log_factor = float(apply_coef(coef, design).max())
    return EffectModel(
        regressors,
        is_multiplicative,
        rate,
        period,
        shared_coef,
        coef_std,
        max_log_factor,
        _ERROR_CODE_DISTANCE,
    )


def _make_subsample_slice(y: np.ndarray, n_columns: int) -> slice:
    return slice(None, None, y.size * (n_columns + _OVERHEAD_COLUMNS) // _MAX_DESIGN_CELLS + 1)


def _select_regressors(
    y: np.ndarray,
    covariates: Covariates,
    candidates: Regressors,
    is_multiplicative: bool,
    period: int,
) -> tuple[float, float, Regressors]:
    """Select the smoothing rate and then the columns. Return the log error and both."""

    def evaluate_design(design: np.ndarray, rate: float) -> tuple[float, np.ndarray]:
        regression = InnovationRegression(y, design, is_multiplicative, rate, period)
        no_static = covariates.static[:, :0]
        *_, coef = _fit_empirical_bayes(regression, no_static, 3 if is_multiplicative else 2)
        return regression.compute_log_error(coef), coef

    design = candidates.make_design(covariates, y.shape[1])
    is_linear = candidates.transforms == LINEAR
    n_initial = max(is_linear.sum(), 1)
    best_error = np.inf
    for rate in _SMOOTHING_RATES:
        error, coef = evaluate_design(design[:, :n_initial], rate)
        if error >= best_error:
            break
        best_error = error
        best_rate = rate
        best_coef = np.pad(coef, ((0, 0), (0, len(is_linear) - n_initial)))
    regression = InnovationRegression(y, design, is_multiplicative, best_rate, period)
    equations = regression.compute_equations(best_coef, drop_outliers=True)
    is_selected = _run_forward_selection(equations, is_linear)
    if (is_selected != is_linear).any():
        best_error, _ = evaluate_design(design[:, is_selected], best_rate)
    return best_error, best_rate, candidates.select_columns(is_selected)


def _run_forward_selection(equations: SeriesEquations, is_required: np.ndarray) -> np.ndarray:
    """Return a mask of the required columns, and of those that lower the pooled error enough."""
    gram = equations.gram.sum(axis=0)
    moment = equations.moment.sum(axis=0)
    min_gain = max(_MIN_T_STATISTIC**2, _MIN_RELATIVE_GAIN * equations.n_rows)
    ridge = 1e-6 * gram.diagonal() + 1
    is_selected = np.zeros_like(is_required)
    while True:
        gains = np.where(is_required, np.inf, moment**2 / (np.abs(gram.diagonal()) + ridge))
        gains[is_selected] = 0
        if gains.max() < min_gain:
            return is_selected
        column = gains.argmax()
        is_selected[column] = True
        # Orthogonalize the other columns against it, by one step of Gaussian elimination.
        multipliers = gram[column] / (abs(gram[column, column]) + ridge[column])
        gram = gram - np.outer(multipliers, gram[column])
        moment = moment - multipliers * moment[column]


def _fit_empirical_bayes(
    regression: InnovationRegression, static: np.ndarray, max_iterations: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `EffectModel.shared_coef`, `EffectModel.coef_std` and each series' coefficients."""
    coef: np.ndarray = np.zeros(regression.design.shape[:2])
    n_columns = coef.shape[1]
    static_gram = static.T @ static + 3 * np.eye(static.shape[1])
    static_coef = np.zeros((static.shape[1], n_columns))
    coef_std = np.full(n_columns, _INITIAL_COEF_STD)
    for iteration in range(max_iterations):  # relinearizes the log link
        equations = regression.compute_equations(coef, drop_outliers=iteration == 1)
        for _ in range(2 if regression.is_multiplicative else 3):
            static_mean = static @ static_coef
            posterior, covariance = _compute_posterior(equations, static_mean, coef_std)
            # Its diagonal is the effective number of series that determine each coefficient.
            hat_matrix = (covariance @ equations.gram).sum(axis=0)
            precision = coef_std**-2.0
            information = precision[:, None] * hat_matrix + np.eye(n_columns)
            mean = np.linalg.solve(information, precision * (posterior - static_mean).sum(axis=0))
            posterior = posterior + covariance @ (precision * mean)
            squares = ((posterior - mean - static_mean) ** 2).sum(axis=0)
            coef_std = np.sqrt((squares + 1e-3) / (hat_matrix.diagonal() + 0.1))
            static_coef = np.linalg.solve(static_gram, static.T @ (posterior - mean))
        previous_coef = coef
        coef = regression.damp_step(coef, posterior)
        if iteration and np.abs(coef - previous_coef).mean(axis=0).max() < 0.004:
            break
    return np.vstack([mean, static_coef]), coef_std, coef


def _compute_posterior(
    equations: SeriesEquations, prior_mean: np.ndarray, prior_std: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and covariance of each series' coefficients."""
    covariance = np.linalg.inv(equations.gram + np.diag(prior_std**-2.0))
    moment = equations.moment + prior_mean / prior_std**2
    return (covariance @ moment[:, :, None])[:, :, 0], covariance
