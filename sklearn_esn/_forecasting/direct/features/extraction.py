"""Extraction of the base forecast, the basis terms and the statistics at forecast origins.

Only values before an origin are read, so nothing leaks from the future.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_kernel, jit_subroutine
from .basis_terms import (
    N_LAGS,
    N_NONSEASONAL_STATISTICS,
    N_NONSEASONAL_TERMS,
    N_RECENT_TERMS,
    N_SEASONAL_STATISTICS,
    N_SEASONAL_TERMS,
    N_STATISTICS,
    SMOOTHING_WINDOW,
    write_lags,
    write_nonseasonal_features,
    write_seasonal_features,
)
from .decomposition import (
    COMBINED,
    LEVEL_RATE,
    N_PROFILE_STATISTICS,
    N_PROFILES,
    N_SMOOTHER_ROWS,
    SMOOTHER_PARAMS,
    clean_and_deseasonalize,
    fit_line,
    run_smoothers,
)

# The minimum window length, in steps and in seasonal periods. Nearby values change the development
# backtests by under 1%.
MIN_WINDOW_LENGTH = 256
N_WINDOW_PERIODS = 5
# Factors on the recent, the other nonseasonal and the seasonal terms: a larger one means a weaker
# ridge penalty. Trend errors persist, so a series holds fewer independent examples of them. Tuned
# on the development backtests.
_TERM_SCALES = (1.0, 0.5, 2.0)
_MAX_TERM = 100  # bounds the leverage of a single origin in a fit
_N_SCALAR_FIELDS = 7  # the last fields of ForecastFeatures


class ForecastFeatures(NamedTuple):
    """The features of histories, one in each row. `direct.__init__` has the model equation."""

    statistics: np.ndarray  # (n_rows, N_STATISTICS), compressed by arcsinh
    lags: np.ndarray  # (n_rows, N_LAGS), seasonally adjusted and relative to the last value
    basis_terms: np.ndarray  # (n_rows, n_steps, n_terms)
    base_forecast: np.ndarray  # (n_rows, n_steps); NaN for a history without observations
    scale: np.ndarray  # (n_rows, n_steps): the recent mean absolute change x the seasonal factor
    lead_times: np.ndarray  # (n_rows, n_steps), counted from the last observation
    n_periods_ahead: np.ndarray  # (n_rows, n_steps): lead times in shortest periods, rounded up
    minimum: np.ndarray  # (n_rows,), like all fields below; without spikes
    maximum: np.ndarray
    history_length: np.ndarray
    correction_weight: np.ndarray  # 1, falling to 0 for an exact pattern, which needs no correction
    volatility_ratio: np.ndarray  # the recent over the overall mean absolute change
    dispersion: np.ndarray  # the noise variance over the mean; 1 for Poisson counts
    zero_fraction: np.ndarray


def count_basis_terms(n_periods: int) -> int:
    """Return the number of basis terms. Only the shortest and the longest period have terms."""
    return N_NONSEASONAL_TERMS + N_SEASONAL_TERMS * min(n_periods, 2)


def extract_features(
    windows: np.ndarray,
    rows: np.ndarray,
    origins: np.ndarray,
    window_length: int,
    periods: tuple[int, ...],
    steps: np.ndarray,
) -> ForecastFeatures:
    """Return the features of the last `window_length` values of each ``windows[row, :origin]``.

    `steps` are the steps ahead, from 1, of shape ``(n_steps,)`` or ``(n_rows, n_steps)``.
    """
    n_rows = len(rows)
    width = windows.shape[1]
    spans = np.stack([np.maximum(origins - window_length, 0), origins], axis=1)
    spans = (spans + np.int64(width) * rows[:, None]).astype(np.int64)

    lead_times = np.array(np.broadcast_to(steps, (n_rows, steps.shape[-1])), np.int64, order="C")
    statistics = np.zeros((n_rows, N_STATISTICS), np.float32)
    lags = np.zeros((n_rows, N_LAGS), np.float32)
    terms = np.zeros((*lead_times.shape, count_basis_terms(len(periods))), np.float32)
    base_forecast, scale = np.full((2, *lead_times.shape), np.nan)
    scalars = np.zeros((n_rows, _N_SCALAR_FIELDS))

    length = min(window_length, width)
    profiles = np.empty((len(periods), N_PROFILES, min(max(periods, default=1), length)))
    smoothers = np.empty((N_SMOOTHER_ROWS, len(SMOOTHER_PARAMS)))
    smoothers[LEVEL_RATE:] = SMOOTHER_PARAMS.T
    _write_features(
        np.require(windows.ravel(), np.float64, ["C", "W"]),
        spans,
        np.array(periods, np.int64),
        (np.empty(length), np.empty(length, bool), np.empty(length), profiles, smoothers),
        (statistics, lags, terms, base_forecast, scale, lead_times, scalars),
    )
    n_seasonal_terms = terms.shape[2] - N_NONSEASONAL_TERMS
    group_sizes = N_RECENT_TERMS, N_NONSEASONAL_TERMS - N_RECENT_TERMS, n_seasonal_terms
    terms *= np.repeat(np.array(_TERM_SCALES, np.float32), group_sizes)
    np.clip(terms, -_MAX_TERM, _MAX_TERM, out=terms)
    n_periods_ahead = (lead_times - 1) // periods[0] + 1 if periods else np.ones_like(lead_times)
    statistics = np.arcsinh(statistics)
    return ForecastFeatures(
        statistics, lags, terms, base_forecast, scale, lead_times, n_periods_ahead, *scalars.T
    )


def compute_training_targets(
    features: ForecastFeatures,
    windows: np.ndarray,
    rows: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the base forecast's errors over `features.scale`, and their weights (0 if missing)."""
    positions = origins[:, None] + steps - 1
    y_true = windows[rows[:, None], np.minimum(positions, windows.shape[1] - 1)]
    with np.errstate(over="ignore"):
        targets = (y_true - features.base_forecast) / features.scale
    is_observed = (positions < windows.shape[1]) & ~np.isnan(targets)
    targets = np.where(is_observed, np.clip(targets, -1e3, 1e3), 0)
    weights = is_observed * features.correction_weight[:, None]
    return targets.astype(np.float32), weights.astype(np.float32)


@jit_kernel
def _write_features(
    values: np.ndarray, spans: np.ndarray, periods: np.ndarray, workspace: tuple, outputs: tuple
) -> None:
    """Fill one row of each of `outputs` for each ``(start, stop)`` span of `values`."""
    y_buffer, is_observed, _, profiles, smoothers = workspace
    statistics, lags, terms, base_forecast, step_scale, lead_times, scalars = outputs
    for row in range(len(spans)):
        start, stop = spans[row]
        while start < stop and np.isnan(values[start]):
            start += 1
        if start == stop:
            continue
        seasonal_statistics = (
            statistics[row, N_NONSEASONAL_STATISTICS:],
            statistics[row, N_NONSEASONAL_STATISTICS + N_SEASONAL_STATISTICS :],
        )
        n, n_periods, minimum, maximum, zero_fraction, shift, is_multiplicative = (
            clean_and_deseasonalize(values[start:stop], periods, workspace, seasonal_statistics)
        )
        y = y_buffer[:n]
        leads = lead_times[row]
        for step in range(len(leads)):
            leads[step] += stop - start - n  # the missing values at the end

        # Normalize by the last value and the recent mean absolute change.
        last_value = y[-1]
        magnitude = max(abs(minimum), abs(maximum))
        recent_change, mean_change, dispersion = _compute_change_statistics(
            y, is_observed, periods[0] if n_periods else 1, magnitude + 1e-290
        )
        sparsity = min(max(8 * zero_fraction - 0.6, 0.0), 0.95)  # rare events need a long memory
        scale = mean_change + 0.9 * (1 - sparsity * zero_fraction) * (recent_change - mean_change)
        scale = max(scale + 1e-4 * (maximum - minimum), 1e-12 * magnitude, 1e-290)
        if n < 4:  # too few changes to estimate the next
            scale = max(scale, 0.3 * magnitude / n)
        for t in range(n):
            y[t] = (y[t] - last_value) / scale

        # Forecast the seasonally adjusted series.
        first = max(n - SMOOTHING_WINDOW, 0)
        line = fit_line(y[first:])
        drift = line[1] * (n > 3) * (1 - sparsity)
        noise = run_smoothers(y[first:], is_observed[first:n], drift, sparsity, smoothers)
        base = base_forecast[row]
        write_nonseasonal_features(
            y, smoothers, line, noise, -last_value / scale, leads, statistics[row], terms[row], base
        )
        write_lags(y, lags[row])
        level = last_value + scale * base[0]
        raw_statistics = statistics[row, N_NONSEASONAL_STATISTICS - 4 :]  # of the unnormalized data
        raw_statistics[0] = np.log(scale / (abs(level) + scale) + 1e-3) + 3
        raw_statistics[1] = minimum >= 0
        raw_statistics[2] = 3 * zero_fraction
        raw_statistics[3] = is_multiplicative
        weight = min(noise / 0.01, 1.0) if n > 4 else 1.0
        volatility_ratio = scale / max(mean_change, 0.1 * scale)
        fields = minimum, maximum, float(n), weight, volatility_ratio, dispersion, zero_fraction
        for index in range(_N_SCALAR_FIELDS):
            scalars[row, index] = fields[index]

        # Restore the seasonality and the original units.
        step_scale[row, :] = scale
        for index, period in enumerate(periods[:n_periods]):
            block = min(index, 1)
            write_seasonal_features(
                y,
                period,
                profiles[index],
                (level + shift) / scale,
                leads,
                base,
                seasonal_statistics[block][N_PROFILE_STATISTICS:],
                terms[row],
                N_NONSEASONAL_TERMS + N_SEASONAL_TERMS * block,
            )
            for step in range(len(leads)):
                phase = (n - 1 + leads[step]) % period
                step_scale[row, step] *= 1 + profiles[index, COMBINED, phase]
        for step in range(len(leads)):
            adjusted = last_value + scale * base[step]
            base[step] = adjusted + (adjusted + shift) * (step_scale[row, step] / scale - 1)


@jit_subroutine
def _compute_change_statistics(
    y: np.ndarray, is_observed: np.ndarray, period: int, magnitude: float
) -> tuple[float, float, float]:
    """Return the recent and the overall mean absolute change, and the index of dispersion."""
    decay = 1 - 1 / max(2 * period, 16)
    previous = y[0]
    recent_sum = recent_weight = total = count = square_sum = value_sum = 0.0
    for t in range(1, len(y)):
        if is_observed[t]:
            change = abs(y[t] - previous)
            previous = y[t]
            recent_sum = decay * recent_sum + change
            recent_weight = decay * recent_weight + 1
            total += change
            count += 1
            square_sum = 0.99 * square_sum + change * (change / magnitude)  # avoids overflow
            value_sum = 0.99 * value_sum + abs(y[t])
    if count == 0:
        return 0.0, 0.0, 1.0
    dispersion = square_sum / 2 * (magnitude / value_sum) if value_sum else 1.0
    return recent_sum / recent_weight, total / count, dispersion
