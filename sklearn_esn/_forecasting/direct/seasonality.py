"""Detection of seasonal periods.

Autocorrelations propose candidates, a Bayes factor on the periodogram selects one, and a backtest
confirms it.
"""

import functools

import numpy as np
from scipy import fft

from .features.extraction import MIN_WINDOW_LENGTH, N_WINDOW_PERIODS, extract_features
from .prior import Prior
from .regression import SeasonalMeanFilter, compute_phase_sums

_COMMON_PERIODS = (4, 7, 12, 24, 48, 52, 96, 168, 336, 365)
# These four were tuned on generated series with and without seasonality.
_COMMON_THRESHOLD = 2.0  # the least log Bayes factor of one of _COMMON_PERIODS
_UNCOMMON_THRESHOLD = 6.0  # that of any other period
_MIN_BACKTEST_GAIN = 0.01  # relative reduction of the error
_LONG_PERIOD = 26  # the shortest period that may be added to those that the user specified
# The prior on a harmonic's signal-to-noise power ratio.
_POWER_RATIOS = np.array([0, 3, 30, 1e3, 1e6])
_POWER_PROBABILITIES = np.array([0.55, 0.25, 0.12, 0.05, 0.03])
# Bounds on the cost of the search and of a backtest.
_MAX_PERIOD = 1100
_MAX_STEPS = 6000  # of each series
_MAX_VALUES = 20_000  # of all series
_MAX_ORIGINS = 800
_MAX_HISTORY_STEPS = 600_000  # of all origins


def select_seasonal_periods(
    windows: np.ndarray,
    horizon: int,
    prior: Prior,
    *,
    user_periods: tuple[int, ...] | None = None,
    date_periods: tuple[int, ...] | None = None,
) -> tuple[int, ...]:
    """Return the ascending periods of ``(n_series, n_steps)`` windows, left-padded with NaN.

    `user_periods` are kept, and only a long period may be added. Otherwise `date_periods` are kept
    if the series are long enough. Detected periods are added until there are two in all.
    """
    windows = windows[:, -_MAX_STEPS:]
    lengths = windows.shape[1] - np.isnan(windows).argmin(axis=1)
    if user_periods is None:
        usable = [period for period in date_periods or () if 1 < period <= _MAX_PERIOD]
        periods = (*usable[:1], *(p for p in usable[1:] if 1.9 * p <= np.quantile(lengths, 0.9)))
    else:
        periods = tuple(period for period in user_periods if period > 1)
    stride = int(lengths.sum()) // _MAX_VALUES + 1
    windows = windows[::stride]
    lengths = lengths[::stride]
    # Many series together can show a period before any of them has repeated it in full.
    min_repeats = 1.9 if len(windows) < 10 else 1.5
    max_period = min(int(np.quantile(lengths, 0.75) / min_repeats), _MAX_PERIOD)
    min_period = 2 if user_periods is None else _LONG_PERIOD
    while len(periods) < 2 and max_period >= min_period:
        period = _detect_period(windows, lengths, max(periods, default=1), max_period)
        if period is None or period < min_period:
            break
        gain, standard_error = _backtest_period(windows, lengths, periods, period, horizon, prior)
        # A spurious first period costs little, unless it is based on a few rare events.
        is_first = user_periods is None and not periods
        is_lenient = is_first and (np.abs(windows) > 0).sum() > min(30, lengths.sum() / 4)
        if gain + (standard_error if is_lenient else -standard_error / 2) < _MIN_BACKTEST_GAIN:
            break
        periods = tuple(sorted((*periods, period)))
    return periods


def _detect_period(
    windows: np.ndarray, lengths: np.ndarray, known_period: int, max_period: int
) -> int | None:
    """Return the most probable period besides `known_period`, or None if none is significant."""
    changes = np.diff(windows, axis=1)
    is_observed = ~np.isnan(changes)
    for _ in range(3):  # each round of winsorizing shrinks an outlier further
        changes = np.clip(_standardize_residuals(changes, is_observed, 1), -8, 8)
    changes = _standardize_residuals(changes, is_observed, known_period)
    changes = _standardize_residuals(np.clip(changes, -5, 5), is_observed, known_period)
    candidates = [
        period
        for period in _propose_periods(changes, is_observed, max_period)
        if period > 1.15 * known_period or (period == 7 and known_period > _LONG_PERIOD)
    ]

    @functools.cache
    def score_period(period: int, divisor: int = 1) -> float:
        """Return the log Bayes factor of `period`, given its `divisor`, minus the threshold."""
        residuals = changes
        if divisor > 1:
            residuals = _standardize_residuals(changes, is_observed, divisor)
        threshold = _COMMON_THRESHOLD if period in _COMMON_PERIODS else _UNCOMMON_THRESHOLD
        known = known_period, divisor
        return _compute_log_bayes_factor(residuals, is_observed, lengths, period, known) - threshold

    best = max(candidates, key=score_period, default=None)
    if best is None or score_period(best) <= 0:
        return None
    # Every multiple of the true period fits too, and every divisor fits partly.
    for divisor in (d for d in range(2, best) if best % d == 0 and known_period % d):
        if score_period(divisor) > 0 and score_period(best, divisor) < score_period(best) / 10:
            best = divisor
            break
    for period in candidates:
        if period % best == 0 and best < period < _LONG_PERIOD and score_period(period, best) > 0:
            best = period
    # Prefer a day to the week that contains it. The week can then become the second period.
    nested = [p for p in (7, 24, 48, 96) if known_period == 1 and best % p == 0 and best >= 5 * p]
    return next((p for p in nested if score_period(p) > score_period(best) / 4), best)


def _standardize_residuals(values: np.ndarray, is_observed: np.ndarray, period: int) -> np.ndarray:
    """Subtract the seasonal means, and divide by the mean absolute residual. Rounding becomes 0."""
    values = np.where(is_observed, values, 0)
    counts = np.maximum(is_observed.sum(axis=1, keepdims=True), 1)
    residuals = SeasonalMeanFilter(is_observed, period).transform(values)
    scale = (np.abs(residuals) + 1e-9 * np.abs(values)).sum(axis=1, keepdims=True) / counts
    return np.where(np.abs(residuals) > 1e-3 * scale, residuals / (scale + 1e-300), 0)


def _propose_periods(changes: np.ndarray, is_observed: np.ndarray, max_period: int) -> list[int]:
    """Return the autocorrelation peaks and their divisors, the spectral peak and common periods."""
    if not changes.any():
        return []
    n_fft = fft.next_fast_len(4 * changes.shape[1], real=True)
    levels = _standardize_residuals(changes.cumsum(axis=1), is_observed, 1)
    signals = changes, levels, is_observed.astype(float)
    spectra = [(np.abs(fft.rfft(signal, n_fft)) ** 2).sum(axis=0) for signal in signals]
    *lag_products, n_pairs = fft.irfft(spectra, n_fft)[:, : max_period + 2]
    peaks = []
    for acf in lag_products / np.maximum(n_pairs, 1):
        prominence = (acf - np.minimum.accumulate(acf)) * np.sqrt(np.maximum(n_pairs, 0))
        lags = 2 + np.flatnonzero((acf[2:-1] > acf[1:-2]) & (acf[2:-1] >= acf[3:]))
        peaks += list(lags[np.argsort(-prominence[lags])[:2]])
    first_bin = n_fft // max_period  # the spectrum locates the period of a smooth profile best
    peak_bin = first_bin + np.sqrt(spectra[0] * spectra[1])[first_bin:].argmax()
    divisors = [peak // n for peak in peaks for n in range(1, 7) if peak % n == 0]
    candidates = (*divisors, round(n_fft / peak_bin), *_COMMON_PERIODS)
    return sorted({int(period) for period in candidates if 2 <= period <= max_period})


def _compute_log_bayes_factor(
    changes: np.ndarray,
    is_observed: np.ndarray,
    lengths: np.ndarray,
    period: int,
    known_periods: tuple[int, ...],
) -> float:
    """Compare the power at the harmonics of `period` with the noise at neighboring frequencies.

    Harmonics that `period` shares with `known_periods` are ignored.
    """
    width = changes.shape[1]
    counts = is_observed.sum(axis=1, keepdims=True)
    harmonics = np.arange(1, period // 2 + 1)
    power = np.abs(fft.rfft(compute_phase_sums(changes, period)[:, :period]))[:, harmonics] ** 2
    power[:, 2 * harmonics == period] /= 2  # the Nyquist term is real, so it has a heavier tail

    residuals = SeasonalMeanFilter(is_observed, period).transform(changes)
    cumulative_power = (np.abs(fft.rfft(residuals)) ** 2).cumsum(axis=1)
    center_bins = harmonics * width / period
    half_width = np.clip(0.6 * center_bins, 5, 40) * width / np.median(lengths)
    first = np.clip(center_bins - half_width, 0, width // 2).astype(int)
    last = np.clip(center_bins + half_width, 0, width // 2).astype(int)
    n_bins = np.maximum(last - first, 1)
    free_fraction = np.maximum(counts - period, 0) / np.maximum(counts, 1)  # degrees of freedom
    band_power = (cumulative_power[:, last] - cumulative_power[:, first]) / n_bins
    noise_power = band_power / (free_fraction + 1e-9) + 1e-7 * counts + 1e-300

    # The likelihood ratio of an F statistic, for each series, harmonic and one of _POWER_RATIOS.
    n_degrees = (n_bins * free_fraction * counts / width + 1e-9)[:, :, None]
    ratios = (power / noise_power)[:, :, None] / n_degrees
    log_ratios = (n_degrees + 1) * (np.log1p(ratios) - np.log1p(ratios / (1 + _POWER_RATIOS)))
    log_ratios = log_ratios - np.log1p(_POWER_RATIOS)
    is_new = (harmonics[:, None] * known_periods % period).all(axis=1)
    by_harmonic = np.log(np.exp(np.minimum(log_ratios, 300)) @ _POWER_PROBABILITIES) * is_new
    by_harmonic = by_harmonic[free_fraction[:, 0] > 0]
    by_series = by_harmonic.sum(axis=1)
    if period >= _LONG_PERIOD:  # the profile may be smooth, with only its first harmonics
        by_series = np.maximum(by_series, by_harmonic[:, :6].sum(axis=1) - 2)
    if len(by_series) > 1:  # each series has the seasonality with probability 1/2
        by_series = np.logaddexp(by_series, 0) - np.log(2)
    return float(by_series.sum())


def _backtest_period(
    windows: np.ndarray,
    lengths: np.ndarray,
    periods: tuple[int, ...],
    new_period: int,
    horizon: int,
    prior: Prior,
) -> tuple[float, float]:
    """Return the fraction of the prior's error that `new_period` saves, and its standard error."""
    width = windows.shape[1]
    all_periods = tuple(sorted((*periods, new_period)))
    window_length = max(MIN_WINDOW_LENGTH, N_WINDOW_PERIODS * all_periods[-1])
    n_test_steps = np.minimum(lengths - new_period - 2, 0.6 * lengths)
    rows, origins = np.nonzero(np.arange(width) >= width - n_test_steps[:, None])
    if len(rows) < 2:
        return 0.0, np.inf
    n_origins = min(_MAX_ORIGINS, _MAX_HISTORY_STEPS // min(window_length, width))
    sample = np.random.default_rng(0).permutation(len(rows))[:n_origins]
    variance_inflation = 1 + 2 * len(sample) / len(rows)  # adjacent origins have correlated errors
    rows = rows[sample]
    origins = origins[sample]
    steps = np.unique(np.geomspace(1, max(min(horizon, 48), 5), 5).round().astype(int))
    positions = origins[:, None] + steps - 1
    y_true = windows[rows[:, None], np.minimum(positions, width - 1)]
    y_true = np.where(positions < width, y_true, np.nan)

    def compute_errors(periods: tuple[int, ...]) -> np.ndarray:
        features = extract_features(windows, rows, origins, window_length, periods, steps)
        inputs = prior.layer.compute_inputs(features)
        correction = prior.predict_correction(inputs, features, is_mean=np.zeros(1, bool))
        scale = features.scale * features.correction_weight[:, None]
        forecast = features.base_forecast + scale * correction
        value_range = features.maximum - features.minimum
        floor = 1e-3 * value_range + 1e-300  # so that rounding errors give no gain
        # Among many zeros, small errors are squared. Otherwise any forecast of zero would gain.
        huber_delta = np.maximum(features.zero_fraction - 0.5, 0) * value_range / 2
        return np.nansum(np.hypot(y_true - forecast, huber_delta[:, None]), axis=1) + floor

    before = compute_errors(periods)
    after = compute_errors(all_periods)
    # A gain is relative to the series' geometric mean error, or at an outlier to the outlier's.
    log_means = np.bincount(rows, np.log(before + after)) / np.maximum(np.bincount(rows), 1)
    gains = 4 * (before - after) / (before + after + np.exp(log_means)[rows])
    return gains.mean(), gains.std() * np.sqrt(variance_inflation / len(gains))
