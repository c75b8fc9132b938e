"""The fit of a direct model. The package docstring explains the model."""

from dataclasses import replace

import numpy as np

from ..._data.panel import PanelData
from ..._utils.blas import limit_blas_threads
from ..protocol import ForecastTask
from ..windows import make_empty_state, slide_windows
from .covariates import FIRST_STEP, Covariates, fit_effect_model
from .features.extraction import MIN_WINDOW_LENGTH, N_WINDOW_PERIODS
from .intervals import ErrorDistribution
from .model import DirectModel
from .preprocessing import DirectPreprocessor, compute_static_statistics, standardize_static
from .prior import Prior, load_prior
from .readout import TermWeights
from .seasonality import select_seasonal_periods
from .training import ReadoutTrainer, sample_origins

# Bounds on the sample from which the seasonal periods and the covariate effects are estimated.
_MAX_SAMPLE_VALUES = 200_000
_MAX_SAMPLE_STEPS = 30_000  # of each series
_MAX_NEGATIVE_FRACTION = 0.2  # of the zeros: sales with a few returns are still sparse counts
_MIN_CALENDAR_REPEATS = 3  # the series must span a calendar period this often to show its effect


@limit_blas_threads()  # the matrix products are too small to gain from multithreading
def fit_direct_model(
    panel: PanelData, task: ForecastTask, prior: Prior | None = None
) -> tuple[DirectModel, DirectModel]:
    """Fit a model on a bounded sample of `panel`.

    Also return a copy for backtests, whose point readouts were fitted without the latest origins.
    """
    prior = prior or load_prior()
    rng = np.random.default_rng(task.seed)

    # 1. Detect the seasonal periods, and regress the targets on the covariates.
    preprocessor = _fit_preprocessor(panel, task, prior, rng)
    task.on_progress(0.15)

    # 2. Sample forecast origins inside the series, and forecast from them with the prior.
    empty_state = make_empty_state(panel, preprocessor.calendar_columns)
    sample = sample_origins(preprocessor, prior.layer, empty_state, panel, task.horizon, rng)
    origins = sample.origins
    prior_correction = prior.predict_correction(origins.inputs, origins.features, origins.is_mean)
    task.on_progress(0.2)

    # 3. Fit offsets to the prior's readout on its residuals, then autoregressions on the rest.
    trainer = ReadoutTrainer(sample, prior_correction, prior, task.horizon)
    point_offsets, backtest_offsets, alphas = trainer.fit_point_offsets()
    task.on_progress(0.5)
    lag_readouts, backtest_lag_readouts = trainer.fit_lag_readouts(preprocessor.n_targets)

    # 4. Fit the scale and the distribution of the backtest errors, for the prediction intervals.
    scale_offsets, standardized_errors = trainer.fit_scale_offsets()
    error_distribution = ErrorDistribution.from_errors(
        standardized_errors, sample.weights > 0.5, origins.is_mean, sample.steps
    )

    periods = task.seasonal_periods  # `season_` omits a period that was added to the user's
    if periods is None:
        periods = preprocessor.seasonal_periods
    model = DirectModel(
        preprocessor=preprocessor,
        prior=prior,
        weight_offsets=TermWeights(point_offsets, scale_offsets),
        lag_readouts=lag_readouts,
        error_distribution=error_distribution,
        horizon=task.horizon,
        season=tuple(periods) if len(periods) > 1 else max(periods, default=1),
        point=task.point,
        alphas=alphas,
        data_precision=trainer.compute_data_precision(),
        fallback_statistics=_compute_target_statistics(panel, task),
        validation_score=None,
    )
    task.on_progress(0.15)
    offsets = TermWeights(backtest_offsets, scale_offsets)
    return model, replace(model, weight_offsets=offsets, lag_readouts=backtest_lag_readouts)


def _fit_preprocessor(
    panel: PanelData, task: ForecastTask, prior: Prior, rng: np.random.Generator
) -> DirectPreprocessor:
    """Select the seasonal periods and fit the covariate effects, on a sample of the series."""
    width = min(int(np.quantile(panel.lengths, 0.95, method="higher")), _MAX_SAMPLE_STEPS)
    target_channels = list(task.target_channels)
    candidate_columns = tuple(
        column
        for column, period in enumerate(task.calendar_periods)
        if 4 <= period <= width / _MIN_CALENDAR_REPEATS and task.seasonal_periods != ()
    )
    n_series = _MAX_SAMPLE_VALUES // (width * len(target_channels)) + 1
    selected = rng.permutation(panel.n_series)[:n_series]
    empty_state = make_empty_state(panel, candidate_columns)
    windows = slide_windows(empty_state, panel, candidate_columns, width, selected)
    targets = windows["values"][:, :, target_channels].transpose(2, 0, 1)
    static_statistics = compute_static_statistics(panel.static_covariates)
    covariates = Covariates(
        future=windows["values"][:, :, list(task.future_channels)],
        calendar=windows["calendar"][:, :, :0],
        static=standardize_static(windows["static_covariates"], static_statistics),
    )

    def select_periods(values: np.ndarray) -> tuple[int, ...]:
        return select_seasonal_periods(
            values.reshape(-1, width),
            task.horizon,
            prior,
            user_periods=task.seasonal_periods,
            date_periods=task.date_periods,
        )

    periods = select_periods(targets)
    if task.future_channels and not periods and task.seasonal_periods is None:
        # A large covariate effect can mask the seasonality, so search again without it.
        adjusted_targets = [
            model.estimate_effect(y, covariates).adjust_target(y)
            for y in targets
            if (model := fit_effect_model(y, covariates, calendar_periods=(), period=1))
        ]
        periods = select_periods(np.array(adjusted_targets))

    # The calendar periods that are not seasonal periods become regressors.
    calendar_columns = tuple(
        column
        for column in candidate_columns
        if all(abs(task.calendar_periods[column] - period) > 0.03 * period for period in periods)
    )
    calendar = windows["calendar"][:, :, np.isin(candidate_columns, calendar_columns)]
    covariates = covariates._replace(calendar=calendar)
    calendar_periods = tuple(task.calendar_periods[column] for column in calendar_columns)
    # The regression models one period: the longest multiple of the first that repeats three times.
    nested = [p for p in periods if p % periods[0] == 0 and 3 * p <= np.median(panel.lengths)]
    models = [
        fit_effect_model(y, covariates, calendar_periods, max(nested, default=1)) for y in targets
    ]
    if not any((model.regressors.transforms >= FIRST_STEP).any() for model in models if model):
        calendar_columns = ()

    # A long period needs a long window, but not one far longer than every series.
    max_length = max(2 * int(panel.lengths.max()), 4 * MIN_WINDOW_LENGTH)
    seasonal_length = min(N_WINDOW_PERIODS * max(periods, default=1), max_length)
    return DirectPreprocessor(
        target_channels=task.target_channels,
        future_channels=task.future_channels,
        past_channels=task.past_channels,
        calendar_columns=calendar_columns,
        seasonal_periods=periods,
        window_length=max(MIN_WINDOW_LENGTH, seasonal_length),
        static_statistics=static_statistics,
        effect_models=models,
        is_signed=windows["is_signed"][:, target_channels].mean(axis=0) > 0.5,
        is_mean=task.point == "mean",
        max_negative_fraction=_MAX_NEGATIVE_FRACTION,
    )


def _compute_target_statistics(panel: PanelData, task: ForecastTask) -> np.ndarray:
    """Return each target's mean and mean absolute deviation over all series."""
    values = panel.values[:, list(task.target_channels)]
    mean = np.nanmean(values, axis=0)
    return np.array([mean, np.nanmean(np.abs(values - mean), axis=0)])
