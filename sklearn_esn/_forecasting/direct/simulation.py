"""Simulated series, and the fit of the prior on them.

``python benchmarks/forecast_prior.py`` rebuilds `prior.npz`. No estimator imports this module.
"""

import numpy as np
from scipy.signal import lfilter

from .features.extraction import (
    MIN_WINDOW_LENGTH,
    N_WINDOW_PERIODS,
    ForecastFeatures,
    compute_training_targets,
    count_basis_terms,
    extract_features,
)
from .prior import Prior
from .readout import (
    RandomLayer,
    ReadoutSolver,
    TermWeights,
    compute_error_scale,
    make_huber_loss,
    make_scale_loss,
    make_scale_terms,
)

# These four were tuned on the development backtests.
N_UNITS = 256
N_SIMULATIONS = 100_000
_ALPHA = 100.0
# Of the median and of the mean. The latter is lower than in `training`, since a mean that included
# the simulated outliers would be too high for a series without any.
_HUBER_DELTAS = (0.25, 6.0)
# The relative frequency of each set of periods. Seasonal features are similar for any period.
_PERIOD_FREQUENCIES = {
    **{(): 5, (2,): 0.2, (4,): 3, (5,): 0.3, (7,): 2, (12,): 4, (24,): 0.7, (30,): 0.3, (52,): 1},
    **{(120,): 0.3, (7, 30): 0.3, (7, 365): 0.4, (12, 60): 0.3, (24, 168): 1, (48, 336): 0.2},
}
_ORIGIN_FRACTIONS = (1, 0.87, 0.74, 0.6)  # the origins of a series, as fractions of its length
_N_STEPS = 8  # lead times drawn for each origin


def build_prior(n_simulations: int = N_SIMULATIONS, n_units: int = N_UNITS, seed: int = 0) -> Prior:
    """Simulate series, draw the random layer and fit the readouts."""
    rng = np.random.default_rng(seed)
    features, targets, weights = simulate_training_set(n_simulations, rng)
    layer = RandomLayer.draw_units(features.statistics, n_units, rng)
    return fit_prior(layer, features, targets, weights)


def fit_prior(
    layer: RandomLayer, features: ForecastFeatures, targets: np.ndarray, weights: np.ndarray
) -> Prior:
    """Fit the base forecast's error scale, the point readouts weighted by it, and their scale."""
    inputs = layer.compute_inputs(features)

    def fit_scale(correction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loss = make_scale_loss(np.abs(targets - correction), weights)
        solver = ReadoutSolver(inputs, make_scale_terms(features, correction), loss)
        return solver.minimize_loss(loss, _ALPHA, 10)

    def fit_point(huber_delta: float) -> tuple[np.ndarray, np.ndarray]:
        loss = make_huber_loss(targets, error_scale, weights, huber_delta)
        return ReadoutSolver(inputs, features.basis_terms, loss).minimize_loss(loss, _ALPHA, 20)

    error_scale = compute_error_scale(fit_scale(np.zeros_like(targets))[1])
    (median_coef, median_correction), (mean_coef, _) = map(fit_point, _HUBER_DELTAS)
    scale_coef, _ = fit_scale(median_correction)
    return Prior(layer, TermWeights(np.stack([median_coef, mean_coef]), scale_coef))


def simulate_training_set(
    n_series: int, rng: np.random.Generator
) -> tuple[ForecastFeatures, np.ndarray, np.ndarray]:
    """Return the features, training targets and weights of a few origins in each series."""
    groups = []
    for periods, frequency in _PERIOD_FREQUENCIES.items():
        n_group = int(n_series * frequency / sum(_PERIOD_FREQUENCIES.values())) + 1
        period = max(periods, default=1)
        window_length = max(MIN_WINDOW_LENGTH, N_WINDOW_PERIODS * period)
        min_length = 2.05 * period if len(periods) > 1 else max(1.6 * period, 12)
        exponents = rng.random(n_group) ** (1.5 if period < 5 else 1)
        lengths = min_length * (window_length / min_length) ** exponents
        horizons = np.clip(lengths / 2.5, 6, max(64, 2 * min(periods, default=1))).astype(int)
        windows = np.full((n_group, window_length + horizons.max()), np.nan)
        for window, length in zip(windows, lengths.astype(int) + horizons, strict=True):
            window[:length] = _draw_series(rng, length, periods)

        rows = np.arange(n_group).repeat(len(_ORIGIN_FRACTIONS))
        is_early = rng.random(len(rows)) < 0.04
        early_fractions = rng.random(len(rows)) / 2
        fractions = np.where(is_early, early_fractions, np.tile(_ORIGIN_FRACTIONS, n_group))
        origins = np.maximum(lengths[rows] * fractions, 1).astype(int)
        stratified = (np.arange(_N_STEPS) + rng.random((len(rows), _N_STEPS))) / _N_STEPS
        steps = 1 + (horizons[rows, None] * stratified**1.6).astype(int)
        features = extract_features(windows, rows, origins, window_length, periods, steps)
        padding = (0, 0), (0, 0), (0, count_basis_terms(2) - count_basis_terms(len(periods)))
        features = features._replace(basis_terms=np.pad(features.basis_terms, padding))
        groups.append(
            (*features, *compute_training_targets(features, windows, rows, origins, steps))
        )
    *fields, targets, weights = map(np.concatenate, zip(*groups, strict=True))
    return ForecastFeatures(*fields), targets, weights


def _draw_series(rng: np.random.Generator, n_steps: int, periods: tuple[int, ...]) -> np.ndarray:
    """Return a structural time series. Each of `periods` is present with some probability."""
    # The number of steps in which a trend becomes visible: 1 in yearly data, more in hourly data.
    if periods:
        timescale = max(periods[-1] / 2.5, 1)
        timescale *= _draw_log_uniform(rng, 1, 15) if rng.random() < 0.25 else 1
    else:
        timescale = 1.0 if rng.random() < 0.55 else _draw_log_uniform(rng, 1, 40)
    latent = _draw_nonseasonal(rng, n_steps, timescale)
    latent /= np.abs(np.diff(latent)).mean()
    amplitude = _draw_log_uniform(rng, *((0.1, 6) if rng.random() < 0.8 else (4, 60)))
    for index, period in enumerate(periods):
        if rng.random() < (0.6 if index else 0.75):
            seasonal = amplitude * _draw_seasonal(rng, n_steps, period)
            latent += seasonal * (_draw_log_uniform(rng, 0.1, 1) if index else 1)
    for _ in range(rng.poisson(0.15)):  # temporary and permanent level shifts
        start = rng.integers(n_steps)
        stop = start + int(_draw_log_uniform(rng, 2, 30)) if rng.random() < 0.2 else n_steps
        latent[start:stop] += rng.normal() * _draw_log_uniform(rng, 2, 50)
    if rng.random() < 0.25:  # spikes
        positions = rng.integers(n_steps, size=1 + rng.poisson(n_steps / 80))
        latent[positions] += rng.normal(0.4, 1, len(positions)) * _draw_log_uniform(rng, 3, 30)
    y = _draw_observations(rng, latent - latent.mean())
    if rng.random() < 0.04:
        start = rng.integers(1, n_steps)
        y[start : start + int(_draw_log_uniform(rng, 1, n_steps / 4 + 2))] = np.nan
    return y


def _draw_nonseasonal(rng: np.random.Generator, n: int, timescale: float) -> np.ndarray:
    """Return a local linear trend with noise, and possibly an AR(1) component and a cycle."""
    volatility = 1.0
    if rng.random() < 0.4:  # stochastic volatility
        volatility = np.exp(_filter_ar1(0.95, rng.standard_normal(n)) * rng.uniform(0, 0.2))
    noise_weight = rng.random() ** (1.6 if timescale < 2 else 0.8) * (rng.random() < 0.85)
    changes = _draw_shocks(rng, n) * volatility * _draw_log_uniform(rng, 0.1, 1)
    changes /= max(timescale / 5, 1) ** 0.5
    if rng.random() < 0.25:
        changes = _filter_ar1(rng.uniform(0, 0.8), changes)
    if rng.random() < 0.7:
        slope = _filter_ar1(1 - _draw_log_uniform(rng, 0.02, 0.5) / timescale, _draw_shocks(rng, n))
        changes += slope * _draw_log_uniform(rng, 0.01, 0.4) / timescale
    if rng.random() < 0.75:
        drift = np.full(n, rng.normal(0.9))
        if rng.random() < 0.4:  # a change point
            drift[rng.integers(n) :] = rng.normal(0.3)
        changes += drift * _draw_log_uniform(rng, 0.05, 1.5) / timescale**0.8
    reversion_rate = _draw_log_uniform(rng, 0.003, 0.1) if rng.random() < 0.25 else 0
    level = _filter_ar1(1 - reversion_rate, changes)
    latent = noise_weight * _draw_shocks(rng, n) * volatility + (1.02 - noise_weight) * level
    if rng.random() < 0.45:
        autoregression = _filter_ar1(rng.uniform(0, 0.97), _draw_shocks(rng, n) * volatility)
        latent += autoregression * _draw_log_uniform(rng, 0.05, 1)
    if rng.random() < 0.15:  # a stochastic cycle: AR(2) with complex roots
        angle = 2 * np.pi / _draw_log_uniform(rng, 5, 150)
        radius = 1 - angle * _draw_log_uniform(rng, 0.02, 0.4)
        cycle = lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], _draw_shocks(rng, n))
        latent += cycle * angle * _draw_log_uniform(rng, 0.05, 1)
    return latent


def _draw_seasonal(rng: np.random.Generator, n: int, period: int) -> np.ndarray:
    """Return a seasonal component of about unit size, whose profile follows a random walk."""
    spectrum = np.r_[0, np.arange(1, period // 2 + 1) ** -rng.uniform(0, 1.8)]
    white_noise = rng.standard_normal((n // period + 2, period))
    shapes = np.fft.irfft(np.fft.rfft(white_noise) * spectrum, period)
    shapes /= shapes.std()
    if rng.random() < 0.2:  # a peak in one phase
        shapes[0, rng.integers(period)] += rng.normal(2, 3)
    step_size = _draw_log_uniform(rng, 0.02, 0.5) * (rng.random() < 0.85)
    seasonal = (shapes[0] + step_size * shapes[1:].cumsum(axis=0)).ravel()[:n]
    if rng.random() < 0.3:  # a varying amplitude
        random_walk = rng.standard_normal(n).cumsum()
        seasonal *= np.exp(random_walk * _draw_log_uniform(rng, 0.02, 0.2) / period**0.5)
    return seasonal


def _draw_observations(rng: np.random.Generator, latent: np.ndarray) -> np.ndarray:
    """Map a latent series to counts, or to log-normal, nonnegative or signed values."""
    selector = rng.random()
    log_scale = min(_draw_log_uniform(rng, 0.008, 0.25), rng.uniform(1.5, 4) / np.ptp(latent))
    log_values = latent * log_scale
    if selector < 0.18:
        log_rates = log_values * min(1, 2.5 / np.ptp(log_values))
        mean_rate = _draw_log_uniform(rng, 0.03, 30)
        rates = mean_rate * np.exp(log_rates * rng.choice([-1, 0, 1], p=[0.35, 0.4, 0.25]))
        if rng.random() < 0.5:  # overdispersion
            shape = _draw_log_uniform(rng, 0.3, 10)
            rates = rates * rng.gamma(shape, 1 / shape, len(latent))
        return rng.poisson(rates).astype(float)
    if selector < 0.5:
        return np.exp(log_values)
    if selector < 0.88:
        offset = np.ptp(latent) * (_draw_log_uniform(rng, 0.1, 6) - 0.2)
        return np.maximum(latent - latent.min() + offset, 0)
    return latent + latent.std() * rng.normal()


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _draw_shocks(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_t((3, 5, 30)[rng.integers(3)], n)


def _filter_ar1(coefficient: float, shocks: np.ndarray) -> np.ndarray:
    return lfilter([1], [1, -coefficient], shocks)
