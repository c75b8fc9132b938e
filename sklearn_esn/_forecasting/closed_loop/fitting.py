"""The fit of the closed-loop model: hyperparameters, readout, prediction intervals, stability."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from ..._data.panel import FutureCovariates, PanelData
from ..._linear_model.statistics import accumulate_statistics, check_readout_memory
from ..._preprocessing.imputation import forward_fill
from ..._preprocessing.scaling import PowerScaler, has_heterogeneous_scales
from ..._stream.model import compute_auto_washout
from ..._stream.transformer import prepare_transformer
from ..direct.prior import load_prior
from ..direct.seasonality import select_seasonal_periods
from ..protocol import ForecastTask, SeriesState
from .dynamics import has_attractor
from .intervals import (
    ATTRACTOR_MARGIN,
    MEDIAN_INDEX,
    QUANTILE_LEVELS,
    ForecastBounds,
    compute_error_correlation,
    fit_interval_model,
)
from .model import ClosedLoopModel, get_scaled_rows, get_scaler
from .network import ClosedLoopNetwork, make_streams
from .regression import compute_sample_mask, iter_training_samples, requires_qr
from .selection import (
    MIN_SAMPLES,
    RESERVOIR_SIZE_RANGE,
    AlphaResult,
    BacktestData,
    BlockedBacktest,
    ClosedLoopSelector,
    Grids,
    make_too_short_error,
    subsample_series,
)

_RESERVOIR_ROW_RANGE = 500, 2500  # mapped linearly to RESERVOIR_SIZE_RANGE
_MAX_BACKTEST_ROWS = 14_000  # rows of the subsample that selects alpha
_N_STABILITY_STEPS = 50  # steps within which an unstable loop diverges
_DEFAULT_LAGS = 8
_MAX_LAG_FEATURES = 1000  # bounds lags * n_channels in the lag grid
_MIN_PEAK_RATIO = 3.0  # maximum / median of dynamics above which a power transform is tried

_TREND_MARGIN = 3.0  # ranges by which a stable forecast of a trend may leave the observed range
_MIN_STABLE_FRACTION = 0.9  # of the backtest's origins
# Stability may multiply the loss by this ratio on an attractor, or below this loss (in standard
# deviations), where the model is accurate. On a noisy series, any loss is accepted.
_MAX_LOSS_RATIO = 3.0
_NEARLY_EXACT_LOSS = 0.01

_VOLATILITY_WINDOW_RANGE = 48, 1000  # in steps
_MAX_EXTRA_LEAD_TIMES = 100  # backtested beyond the horizon of a noisy series
# Prediction intervals widen by (rate / number of independent backtests), up to a maximum. On
# dynamics, this also offsets selection bias. Tuned on Lorenz-63 and the systems of `selection.py`.
_NOISY_INFLATION = 0.7, 0.07  # rate, maximum
_DYNAMICS_INFLATION = 10.0, 1.0
# Few orbits leave parts of an attractor unobserved. At the maximum inflation, its tail
# probabilities are raised to this power, so that 10% becomes 5%. It was set without a search, after
# a first look at the held-out systems too.
_TAIL_EXPONENT = 1.3


def fit_closed_loop_model(
    panel: PanelData,
    task: ForecastTask,
    transformer: Any,
    params: dict[str, Any],
    *,
    scale_reservoir: bool = False,
) -> tuple[ClosedLoopModel, SeriesState]:
    """Fit a closed-loop model, and return it with the state at the end of each series.

    `params` has the estimator's alpha, strategy, lags, detrend, power and washout. With
    `scale_reservoir`, the size of the reservoir is chosen from the number of rows.
    """
    series = panel.split()
    is_frozen = isinstance(transformer, FrozenEstimator)
    transformer, auto_param_names = prepare_transformer(transformer, "StreamForecaster")
    if scale_reservoir:
        n_units = int(np.interp(len(panel.values), _RESERVOIR_ROW_RANGE, RESERVOIR_SIZE_RANGE))
        transformer.set_params(reservoir_size=n_units)

    # Search the hyperparameters on a cheap proxy, then select alpha at the full size.
    selector, grids = _make_selector(panel, series, task, transformer, params, is_frozen)
    selected = selector.make_proxy().select_params(grids)
    task.on_progress(0.7)
    network, scaler = selector.fit_network(selected, series)
    backtest = selector.make_backtest(network, scaler)
    alpha_results = selector.evaluate_alphas(backtest, ratio=10)
    task.on_progress(0.2)

    # Fit the readout on all rows, and regularize it more if its forecasts are unstable.
    model = replace(
        _fit_final_model(series, selector, backtest, alpha_results[0], scaler),
        best_params={name: selected[name] for name in auto_param_names},
        strategy="direct" if params["strategy"] == "direct" else "recursive",
        power=float(selected["power"]),
    )
    state = model.compute_state(panel)
    model = _increase_alpha_until_stable(model, state, selector, backtest, alpha_results)
    task.on_progress(0.1)
    return model, state


def _make_selector(
    panel: PanelData,
    series: list[np.ndarray],
    task: ForecastTask,
    transformer: Any,
    params: dict[str, Any],
    is_frozen: bool,
) -> tuple[ClosedLoopSelector, Grids]:
    """Apply the rules that need no backtest. Also return the grids of lags, detrend and power."""
    is_attractor = has_attractor(panel, task)
    max_length = panel.lengths.max()
    n_channels = panel.values.shape[1]
    n_lead_times = int(task.horizon) if params["strategy"] == "direct" else 1
    if max_length < n_lead_times + MIN_SAMPLES:
        raise make_too_short_error(n_lead_times + MIN_SAMPLES, max_length)
    if is_frozen and transformer.n_features_in_ != n_channels:
        raise ValueError(
            f"X has {n_channels} columns, but the frozen transformer was fitted on "
            f"{transformer.n_features_in_}."
        )
    warmups = [params[name] for name in ("washout", "lags") if not isinstance(params[name], str)]
    subsample = subsample_series(series, _MAX_BACKTEST_ROWS, n_lead_times + max(warmups, default=0))
    length = max(int(np.median([len(rows) for rows in subsample])) - n_lead_times + 1, 1)
    season = _select_season(subsample, task, is_attractor)
    targets = list(task.target_channels)
    is_nonnegative = ~(panel.values < 0).any(axis=0) & np.isin(range(n_channels), targets)

    is_raw = is_frozen or not transformer.standardize_input  # it must read the original values
    grids: Grids = {
        "lags": _make_lag_grid(length, season, n_channels, is_attractor),
        "detrend": (False,) if is_attractor or is_raw or params["lags"] == 0 else (True, False),
        "power": (1.0,) if is_raw else _make_power_grid(subsample, is_nonnegative, is_attractor),
    }
    for name, convert in ("lags", int), ("detrend", bool), ("power", float):
        if not isinstance(params[name], str):
            grids[name] = (convert(params[name]),)
    washout = params["washout"]
    if isinstance(washout, str):
        washout = max(max(grids["lags"]) - 1, compute_auto_washout(np.array([length])))
    n_lag_features = (max(grids["lags"]) + n_lead_times) * n_channels
    n_features = transformer._get_min_feature_count() + n_lag_features
    check_readout_memory(max(panel.lengths.sum(), n_lag_features), n_features)
    if not is_frozen:
        transformer.fit(make_streams([forward_fill(rows) for rows in subsample]))

    n_steps = max(task.horizon, min(_N_STABILITY_STEPS, length // 5) if is_attractor else 0)
    template = ClosedLoopNetwork(
        transformer=transformer,
        n_channels=n_channels,
        future_channels=task.future_channels,
        lags=grids["lags"][0],
        season=season,
        detrend=False,
        n_lead_times=n_lead_times,
    )
    selector = ClosedLoopSelector(
        data=BacktestData(subsample, int(washout), int(min(n_steps, max_length)), is_attractor),
        template=template,
        is_frozen=is_frozen,
        is_nonnegative=is_nonnegative,
        per_series_channels=tuple(targets) if has_heterogeneous_scales(series, targets) else (),
        horizon=int(task.horizon),
        alpha=params["alpha"],
    )
    return selector, grids


def _select_season(series: list[np.ndarray], task: ForecastTask, is_attractor: bool) -> int:
    """Return the user's longest seasonal period, or else the shortest of the dates or values."""
    if task.seasonal_periods is not None or is_attractor:
        return int(max(task.seasonal_periods or (1,)))
    if task.date_periods is not None:
        return int(min(task.date_periods or (1,)))
    width = max(map(len, series))
    padded = [np.pad(x, ((width - len(x), 0), (0, 0)), constant_values=np.nan) for x in series]
    windows = np.hstack([rows[:, task.target_channels] for rows in padded]).T
    return min(select_seasonal_periods(windows, task.horizon, load_prior()), default=1)


def _make_lag_grid(length: int, season: int, n_channels: int, is_attractor: bool) -> Sequence[int]:
    max_lags = max(min(length // 3, _MAX_LAG_FEATURES // n_channels), 1)
    default = min(_DEFAULT_LAGS, max_lags)
    if is_attractor:
        return tuple(dict.fromkeys([1, default]))
    if season > 1:
        default = max(min(season + 1, 2 * length // 3, _MAX_LAG_FEATURES // n_channels), 1)
    return tuple(dict.fromkeys([default, max(min(3 * default, max_lags), default), 1]))


def _make_power_grid(
    series: list[np.ndarray], is_nonnegative: np.ndarray, is_attractor: bool
) -> Sequence[float]:
    is_useful = is_nonnegative.any()
    if is_useful and is_attractor:
        values = np.concatenate(series)[:, is_nonnegative]
        is_useful = (np.nanmax(values, 0) > _MIN_PEAK_RATIO * np.nanmedian(values, 0)).any()
    return (1.0, 0.5, 0.0) if is_useful else (1.0,)


def _fit_final_model(
    series: list[np.ndarray],
    selector: ClosedLoopSelector,
    backtest: BlockedBacktest,
    result: AlphaResult,
    scaler: PowerScaler,
) -> ClosedLoopModel:
    """Fit the readout on all rows of `series`, with the backtest's network and `result.alpha`."""
    network = backtest.network
    data = selector.data
    scaled = selector.scale_series(series, scaler)
    mask = compute_sample_mask(network, scaled, [data.washout] * len(series), data.n_recovery_steps)
    initial_states = np.array([network.compute_initial_state(rows) for rows in scaled])
    samples = iter_training_samples(network, backtest.baseline, scaled, initial_states)
    statistics = accumulate_statistics(
        ((X, Y, mask[batch].astype(float)) for batch, _, X, Y in samples),
        use_qr=data.has_attractor and requires_qr(network, len(mask), result.alpha),
    )
    attractor_quantiles = None
    if data.has_attractor and not network.detrend:
        exponent = 1 + (_TAIL_EXPONENT - 1) * (_compute_inflation(selector, backtest) - 1)
        tails = (2 * np.minimum(QUANTILE_LEVELS, 1 - QUANTILE_LEVELS)) ** exponent / 2
        levels = np.where(QUANTILE_LEVELS < 0.5, tails, 1 - tails)
        targets = np.concatenate(scaled)[:, network.target_channels]
        attractor_quantiles = np.nanquantile(targets, levels, axis=0)
    coef, intercept, _ = backtest.baseline.fit_readout(network, statistics, result.alpha)
    return ClosedLoopModel(
        transformer=network.transformer,
        future_channels=network.future_channels,
        season=network.season,
        lags=network.lags,
        detrend=network.detrend,
        n_lead_times=network.n_lead_times,
        washout=data.washout,
        scaler=scaler,
        per_series_channels=selector.per_series_channels,
        is_nonnegative=selector.is_nonnegative,
        attractor_quantiles=attractor_quantiles,
        baseline=backtest.baseline,
        statistics=statistics,
        coef=coef,
        intercept=intercept,
        **_summarize_backtest(selector, backtest, result, attractor_quantiles),
    )


@np.errstate(invalid="ignore", over="ignore")  # a backtest may diverge
def _summarize_backtest(
    selector: ClosedLoopSelector,
    backtest: BlockedBacktest,
    result: AlphaResult,
    attractor_quantiles: np.ndarray | None,
) -> dict[str, Any]:
    """Return the fields of a `ClosedLoopModel` that come from the backtest of `result.alpha`."""
    network = backtest.network
    data = selector.data
    horizon = min(selector.horizon, data.n_steps)
    if data.has_attractor:
        n_steps = 2 * data.n_steps
        window = 0
    else:
        n_steps = horizon + min(backtest.n_validation_rows // 6 + 1, _MAX_EXTRA_LEAD_TIMES)
        window = int(np.clip(4 * max(network.season, horizon), *_VOLATILITY_WINDOW_RANGE))
    y_pred = backtest.forecast(result.readouts, n_steps)
    y_true = backtest.get_targets(n_steps)
    if is_chaotic := attractor_quantiles is not None:
        y_pred = _make_backtest_bounds(backtest, attractor_quantiles).replace_diverged(y_pred)[0]
    errors = np.nan_to_num(y_pred, nan=np.inf) - y_true
    unscale = backtest.scaler.inverse_transform
    absolute_errors = np.abs(unscale(y_pred) - unscale(y_true))[:, :horizon]
    score = -absolute_errors[~np.isnan(y_true[:, :horizon])].mean()
    inflation = _compute_inflation(selector, backtest)
    histories = [rows[-window - 1 :, network.target_channels] for rows in backtest.get_histories()]
    intervals = fit_interval_model(errors, data.n_steps, histories, window, inflation, is_chaotic)
    return {
        "alpha": result.alpha,
        "interval_model": intervals,
        "error_correlation": compute_error_correlation(errors),
        "validation_score": float(score) if np.isfinite(score) else None,
    }


def _compute_inflation(selector: ClosedLoopSelector, backtest: BlockedBacktest) -> float:
    """Return the factor on prediction intervals that compensates for few independent backtests."""
    rate, maximum = _DYNAMICS_INFLATION if selector.data.has_attractor else _NOISY_INFLATION
    horizon = min(selector.horizon, selector.data.n_steps)
    return 1 + min(rate * (horizon / backtest.n_validation_rows), maximum)


def _make_backtest_bounds(
    backtest: BlockedBacktest, attractor_quantiles: np.ndarray | None
) -> ForecastBounds:
    unscale = backtest.scaler.inverse_transform
    ranges = np.array([(np.fmin.reduce(x), np.fmax.reduce(x)) for x in backtest.scaled_series])
    ranges = ranges[backtest.series_indices][:, :, None, backtest.network.target_channels]
    minimum, maximum = map(unscale, ranges.swapaxes(0, 1))
    floor = np.full(minimum.shape, -np.inf)
    median = None if attractor_quantiles is None else unscale(attractor_quantiles[MEDIAN_INDEX])
    return ForecastBounds(backtest.scaler, minimum, maximum, floor, median)


def _increase_alpha_until_stable(
    model: ClosedLoopModel,
    state: SeriesState,
    selector: ClosedLoopSelector,
    backtest: BlockedBacktest,
    results: list[AlphaResult],
) -> ClosedLoopModel:
    """Return the best stable model whose alpha is at least that of `model`, or else `model`."""
    min_loss = results[0].losses.mean()
    is_accurate = selector.data.has_attractor or min_loss < _NEARLY_EXACT_LOSS
    max_loss = _MAX_LOSS_RATIO * min_loss if is_accurate else np.inf
    eligible = [r for r in results if r.alpha >= model.alpha and r.losses.mean() <= max_loss]
    if len(eligible) < 2:
        return model
    for result in eligible:
        candidate = model
        if result is not results[0]:
            readout = model.baseline.fit_readout(backtest.network, model.statistics, result.alpha)
            fields = _summarize_backtest(selector, backtest, result, model.attractor_quantiles)
            candidate = replace(model, coef=readout.coef, intercept=readout.intercept, **fields)
        if _is_stable(candidate, state, backtest, selector.data.n_steps):
            return candidate
    return model


def _is_stable(
    model: ClosedLoopModel, state: SeriesState, backtest: BlockedBacktest, n_steps: int
) -> bool:
    """Return True if forecasts from every series' end and most origins stay near the data's range.

    It tests the final readout, because those of the folds were fitted on fewer rows.
    """
    margin = _TREND_MARGIN if model.attractor_quantiles is None else ATTRACTOR_MARGIN
    channels = model.future_channels
    last_rows = np.array([forward_fill(rows)[-1:, channels] for rows in get_scaled_rows(state)])
    covariates = get_scaler(state, channels).inverse_transform(last_rows).repeat(n_steps, axis=1)
    from_ends = model.forecast_scaled(state, FutureCovariates(covariates, np.empty(0)))
    from_origins = backtest.forecast([model.readout] * len(backtest.fold_statistics), n_steps)
    if not model.make_bounds(state).is_within_range(from_ends, margin).all():
        return False
    is_inside = _make_backtest_bounds(backtest, None).is_within_range(from_origins, margin)
    return bool(is_inside.mean() >= _MIN_STABLE_FRACTION)
