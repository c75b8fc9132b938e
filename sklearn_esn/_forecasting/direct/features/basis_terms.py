"""Numba kernels that write one history's base forecast, basis terms, statistics and lags.

Their `y` is normalized: seasonally adjusted, minus its last value, divided by its scale. The order
of the terms and of the statistics is that of the coefficients in `prior.npz`.
"""

import numpy as np

from ...._utils.jit import jit_inline, jit_subroutine
from .decomposition import (
    COMBINED,
    DAMPING,
    ERROR,
    FAST,
    LEVEL,
    MEDIUM,
    N_PROFILE_STATISTICS,
    ROUGH,
    SLOPE,
    SLOW,
    WEIGHT,
    fit_line,
)

# The nonseasonal terms and statistics come first, then a block for each of two seasonal periods.
N_RECENT_TERMS = 8  # the first nonseasonal terms, which depend on the latest values
N_NONSEASONAL_TERMS = 28
N_SEASONAL_TERMS = 12
N_NONSEASONAL_STATISTICS = 48
N_SEASONAL_STATISTICS = N_PROFILE_STATISTICS + 3
N_STATISTICS = N_NONSEASONAL_STATISTICS + 2 * N_SEASONAL_STATISTICS
SMOOTHING_WINDOW = 256  # the latest steps, which the smoothers and the trend line read
_LAG_BIN_EDGES = np.r_[0:13, 15, 18, 22, 26, 32, 40, 48, 58, 70, 84, 100, 116, 134, 160]
N_LAGS = len(_LAG_BIN_EDGES) - 1
_DECAYS = np.array([0.6, 0.9, 0.98]) ** np.arange(600)[:, None]  # row `lead_time - 1`


@jit_inline
def _get_lag(y: np.ndarray, lag: int) -> float:
    """Return the value `lag` steps before the last, or the first value if `y` is shorter."""
    return y[max(len(y) - 1 - lag, 0)]


@jit_inline
def _clip_symmetric(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit_inline
def _compute_median3(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@jit_inline
def _compute_median5(a: float, b: float, c: float, d: float, e: float) -> float:
    return _compute_median3(a, max(min(b, c), min(d, e)), min(max(b, c), max(d, e)))


@jit_subroutine
def _compute_mean_change(y: np.ndarray, lag: int, n_latest: int) -> float:
    """Return the mean absolute difference at `lag` over the latest steps, plus a floor."""
    lag = min(lag, len(y) // 2)
    start = max(lag, len(y) - n_latest)
    total = 0.0
    for t in range(start, len(y)):
        total += abs(y[t] - y[t - lag])
    return total / (len(y) - start) + 0.02


@jit_subroutine
def write_lags(y: np.ndarray, lags: np.ndarray) -> None:
    """Write the 12 values before the last one, then means over bins of increasing width."""
    for index in range(len(lags)):
        total = 0.0
        for lag in range(_LAG_BIN_EDGES[index], _LAG_BIN_EDGES[index + 1]):
            total += _get_lag(y, lag + 1)
        lags[index] = total / (_LAG_BIN_EDGES[index + 1] - _LAG_BIN_EDGES[index])


@jit_subroutine
def write_nonseasonal_features(
    y: np.ndarray,
    smoothers: np.ndarray,
    trend_line: tuple[float, float, float],
    noise: float,
    zero_level: float,
    lead_times: np.ndarray,
    statistics: np.ndarray,
    terms: np.ndarray,
    base_forecast: np.ndarray,
) -> None:
    """Write the normalized base forecast, the nonseasonal terms and the first 44 statistics.

    `noise` is the error of the best smoother. `zero_level` is the normalized value of zero.
    """
    n = len(y)
    span = min(n, SMOOTHING_WINDOW)
    levels = smoothers[LEVEL]
    level = undamped_slope = strongly_damped_slope = weakly_damped_slope = 0.0  # of the ensemble
    for i in range(len(levels)):
        level += smoothers[WEIGHT, i] * levels[i]
        slope = smoothers[WEIGHT, i] * smoothers[SLOPE, i]
        undamped_slope += slope * (smoothers[DAMPING, i] == 1)
        strongly_damped_slope += slope * (smoothers[DAMPING, i] == 0.9)
        weakly_damped_slope += slope * (smoothers[DAMPING, i] == 0.98)

    # Alternative estimates of the slope. `drift` joins the end points, as in a random walk.
    line_mean, line_slope, line_residual = trend_line
    recent_mean, recent_slope, _ = fit_line(y[n - min((n + 2) // 3 + 1, n, 48) :])
    fast_slope = smoothers[SLOPE, 10]
    medium_slope = smoothers[SLOPE, 12]
    slow_slope = smoothers[SLOPE, 14]
    oldest = _get_lag(y, span - 1)
    drift = -oldest / max(span - 1, 1)
    direction = np.tanh(drift * np.sqrt(span) / 2)
    compounding = 0.0  # what a constant relative growth rate adds to `drift`
    if oldest > zero_level and zero_level < 0:
        growth = -zero_level * np.log(-zero_level / (oldest - zero_level)) / max(span - 1, 1)
        compounding = _clip_symmetric(growth - drift, 2.0)
    autocov0 = autocov1 = autocov2 = 1e-9  # of the winsorized changes, at lags 0 to 2
    minimum = maximum = robust_drift = 0.0
    for t in range(max(n - 100, 3), n):
        change = _clip_symmetric(y[t] - y[t - 1] - drift, 4.0)
        autocov0 += change**2
        autocov1 += change * _clip_symmetric(y[t - 1] - y[t - 2] - drift, 4.0)
        autocov2 += change * _clip_symmetric(y[t - 2] - y[t - 3] - drift, 4.0)
        robust_drift += _clip_symmetric(y[t] - y[t - 1], 1.5) / min(max(n - 3, 1), 100)
        minimum = min(minimum, y[t])
        maximum = max(maximum, y[t])

    # Alternative estimates of the level. `to_x` is the step from the ensemble's level to x.
    lag1 = _get_lag(y, 1)
    lag2 = _get_lag(y, 2)
    to_last = -level
    to_lag1 = lag1 - level
    to_median3 = _compute_median3(0.0, lag1, lag2) - level
    to_median5 = _compute_median5(y[-1], lag1, lag2, _get_lag(y, 3), _get_lag(y, 4)) - level
    to_slow_level = levels[1] - level
    to_medium_level = levels[2] - level
    to_mean = (fit_line(y)[0] if n > span else line_mean) - level
    to_line = line_mean + line_slope * (span - 1) / 2 - level

    change = _compute_mean_change(y, 1, 100)
    values = (
        # Levels
        *(to_last, to_lag1, lag2 - level, to_median5, to_medium_level, to_slow_level),
        *(to_mean, to_line),
        # Slopes, their agreement with the direction of the drift, and magnitudes
        *(2 * fast_slope, 3 * medium_slope, 4 * slow_slope, 4 * recent_slope, 4 * drift, direction),
        *(2 * fast_slope * direction, 3 * medium_slope * direction, 4 * recent_slope * direction),
        *(to_line * direction, abs(drift) * np.sqrt(span), 4 * abs(line_slope)),
        *(abs(to_last), abs(lag1), abs(to_median5), abs(to_line)),
        # Autocorrelations, position in the recent range, length and noise
        *(3 * autocov1 / (autocov0 + 1), 3 * autocov2 / (autocov0 + 1)),
        *((maximum + minimum) / (maximum - minimum + 1e-3), np.log(n) - 4),
        *(2 * np.log(noise + 0.02), np.log(line_residual + 0.02)),
        # Current volatility, and the variogram
        *(np.log(_compute_mean_change(y, 1, 4) / change), 2 * np.log(change)),
        3 * np.log(_compute_mean_change(y, 2, 100) / change),
        2 * np.log(_compute_mean_change(y, 5, 100) / change),
        np.log(_compute_mean_change(y, 12, 150) / change),
        np.log(_compute_mean_change(y, 36, 250) / change),
    )
    for index in range(len(values)):
        statistics[index] = values[index]
    for index, smoother in enumerate((0, 2, 5, 6, 7, 9, 10, 14)):  # relative errors
        statistics[len(values) + index] = 8 * min(np.log(smoothers[ERROR, smoother] / noise), 3.0)

    for step, lead_time in enumerate(lead_times):
        fast_decay, medium_decay, slow_decay = _DECAYS[min(lead_time, len(_DECAYS)) - 1]
        medium_rise = 1 - 0.9 * medium_decay
        slow_rise = 1 - 0.98 * slow_decay
        short_sum = 9 * medium_rise  # 0.9 + 0.9**2 + ... + 0.9**lead_time
        long_sum = 49 * slow_rise  # the same for 0.98
        capped_lead = min(lead_time, 2 * n)
        trend = undamped_slope * lead_time + strongly_damped_slope * short_sum
        trend += weakly_damped_slope * long_sum
        base_forecast[step] = level + trend
        step_terms = (
            # Towards the latest values
            *(to_last, to_last * fast_decay, to_lag1 * fast_decay, to_lag1 * medium_decay),
            *(to_median3, to_median5 * medium_decay),
            *((levels[3] - level) * medium_decay, to_medium_level),
            # Mean reversion
            *(to_slow_level * medium_rise, to_slow_level * (1 - fast_decay / 2)),
            *((recent_mean - level) * medium_rise, to_mean * slow_rise, to_line * medium_rise),
            to_mean * (1 - fast_decay / 2) / (1 + abs(to_mean) / 2) * 2,
            # Trends, mostly damped
            *(undamped_slope * (capped_lead - lead_time) + trend, drift * capped_lead),
            *(line_slope * long_sum, recent_slope * long_sum, drift * short_sum),
            *(fast_slope * (1 - 0.6 * fast_decay), fast_slope * short_sum / 2),
            *(medium_slope * short_sum, slow_slope * long_sum),
            *((robust_drift - drift) * long_sum, compounding * long_sum),
            # Intercepts of the level and of the trend
            *(0.3, 0.2 * short_sum, 0.1 * long_sum),
        )
        for index in range(N_NONSEASONAL_TERMS):
            terms[step, index] = step_terms[index]


@jit_subroutine
def write_seasonal_features(
    y: np.ndarray,
    period: int,
    profiles: np.ndarray,
    profile_scale: float,
    lead_times: np.ndarray,
    base_forecast: np.ndarray,
    statistics: np.ndarray,
    terms: np.ndarray,
    first_term: int,
) -> None:
    """Write three statistics and the terms of one period.

    `profile_scale` converts the relative deviations in `profiles` to the units of `y`.
    """
    n = len(y)
    profile = profiles[COMBINED]
    amplitude = mean_growth = 0.0  # growth is the change over one period
    for phase in range(period):
        amplitude += abs(profile[phase] * profile_scale) / period
    n_latest = min(max(period // 2, 2), n - period)
    for lag in range(n_latest):
        mean_growth += (_get_lag(y, lag) - _get_lag(y, lag + period)) / n_latest
    last_growth = -_get_lag(y, period)
    seasonal_change = _compute_mean_change(y, period, 3 * period)
    statistics[0] = amplitude
    statistics[1] = 2 * np.log(seasonal_change / _compute_mean_change(y, 1, 3 * period))
    statistics[2] = last_growth - mean_growth
    phase = (n - 1) % period
    origin_bias = (profiles[MEDIUM, phase] - profile[phase]) * profile_scale / (1 + profile[phase])
    for step, lead_time in enumerate(lead_times):
        phase = (n - 1 + lead_time) % period
        fast_decay, medium_decay, _ = _DECAYS[min(lead_time, len(_DECAYS)) - 1]
        phase_scale = profile_scale / max(1 + profile[phase], 0.2)
        n_periods_ahead = (lead_time - 1) // period + 1
        lag = n_periods_ahead * period - lead_time  # of the latest value of this phase
        naive = y[n - 1 - lag]
        median = _compute_median3(naive, _get_lag(y, lag + period), _get_lag(y, lag + 2 * period))
        n_periods_ahead = min(n_periods_ahead, 2 * n // period)
        step_terms = (
            # The amplitude of the profile, and the profiles of single smoothing rates
            profile[phase] * phase_scale / (1 + amplitude / 3),
            profiles[ROUGH, phase] * phase_scale / (1 + amplitude / 3),
            (profiles[SLOW, phase] - profile[phase]) * phase_scale,
            (profiles[MEDIUM, phase] - profile[phase]) * phase_scale,
            (profiles[FAST, phase] - profile[phase]) * phase_scale,
            # Variants of the seasonal naive forecast
            (naive - base_forecast[step]) / 2,
            (naive + last_growth) * fast_decay,
            n_periods_ahead * last_growth / 2,
            n_periods_ahead * mean_growth / 2,
            (last_growth - mean_growth) * medium_decay,
            origin_bias,
            (median - base_forecast[step]) / 2,
        )
        for index in range(N_SEASONAL_TERMS):
            terms[step, first_term + index] = step_terms[index]
