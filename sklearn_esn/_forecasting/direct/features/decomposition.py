"""Numba kernels that decompose one history: cleaning, seasonal adjustment, exponential smoothing.

They modify the history `y` in place. `is_observed` is False where `y` holds an imputed value.

A seasonal profile holds, for each phase, the relative deviation of ``y + shift`` from its trend. A
small `shift` gives multiplicative seasonality, and a very large one additive seasonality.
"""

import numpy as np

from ...._utils.jit import jit_subroutine

# Values near those of this group change the development backtests by under 1%.
# The least jump, in robust mean absolute changes, that is a spike before seasonal adjustment, a
# spike after it, and a level shift.
_SPIKE_THRESHOLD = 8.0
_ADJUSTED_SPIKE_THRESHOLD = 6.0
_LEVEL_SHIFT_THRESHOLD = 9.0
_PROFILE_RATES = (0.05, 0.22, 0.65)  # smoothing rates of the seasonal profiles, per period
SMOOTHER_PARAMS = np.array(  # level rate, slope rate and damping factor of each smoother
    [(rate, 0, 0) for rate in (0.008, 0.06, 0.18, 0.4, 0.7, 1)]  # 0-5: simple
    + [(rate, 0, 1) for rate in (0.1, 0.35, 0.7, 1)]  # 6-9: simple with a fixed drift
    + [(1, 0.7, 0.9), (0.95, 0.25, 0.9), (0.6, 0.15, 0.9)]  # 10-12: Holt, strongly damped
    + [(0.9, 0.08, 0.98), (0.4, 0.04, 0.98), (0.15, 0.01, 0.98)]  # 13-15: Holt, weakly damped
)
_ERROR_FORGETTING_RATE = 0.01  # of a smoother's mean error, per step
_WEIGHT_EXPONENT = 0.9  # of the inverse error in a smoother's ensemble weight, per observation

_SHORT_HISTORY = 40  # steps whose range may plausibly double; checked on the development backtests
_SPARSE_ZERO_FRACTION = 0.3  # from which the seasonally adjusted history is not searched for spikes
_ADDITIVE_SHIFT = 1e6  # in ranges of the history

# Rows of `profiles`: one for each of _PROFILE_RATES, then the high-frequency part of their
# combination, and the combination itself.
SLOW, MEDIUM, FAST, ROUGH, COMBINED, N_PROFILES = range(6)
# Rows of `smoothers`, which has a column for each smoother. The last three are SMOOTHER_PARAMS.
LEVEL, SLOPE, ERROR, WEIGHT, LEVEL_RATE, SLOPE_RATE, DAMPING, N_SMOOTHER_ROWS = range(8)
N_PROFILE_STATISTICS = 7


@jit_subroutine
def clean_and_deseasonalize(
    history: np.ndarray, periods: np.ndarray, workspace: tuple, seasonal_statistics: tuple
) -> tuple[int, int, float, float, float, float, bool]:
    """Write `history` into `workspace` without missing values, outliers, level shifts or seasons.

    Return its length up to the last observation, the number of `periods` that fit into that, its
    minimum, maximum and zero fraction, the `shift`, and whether the seasonality is multiplicative.
    """
    y, is_observed, trend, profiles, _ = workspace
    n = len(history)
    for t in range(n):
        is_observed[t] = not np.isnan(history[t])
    # Spikes that show only after the adjustment have biased the profiles: a second pass omits them.
    for is_first_pass in (True, False):
        while not is_observed[n - 1]:
            n -= 1
        y = y[:n]
        is_observed = is_observed[:n]
        trend = trend[:n]
        for t in range(n):
            y[t] = history[t] if is_observed[t] else y[t]
        n_periods = 0
        while n_periods < len(periods) and periods[n_periods] + 1 < n:
            n_periods += 1
        periods = periods[:n_periods]
        shortest = periods[0] if n_periods else 1

        _impute_missing(y, is_observed, shortest)
        if is_first_pass and _remove_spikes(y, is_observed, periods, _SPIKE_THRESHOLD):
            _impute_missing(y, is_observed, shortest)
        minimum, maximum, zero_fraction = _summarize_values(y)
        common_period = periods[-1] if n_periods and periods[-1] % shortest == 0 else shortest
        _remove_level_shifts(y, common_period, trend)

        shift = 0.0
        is_multiplicative = False
        for index, period in enumerate(periods):
            _compute_centered_trend(y, period, trend)
            if index == 0:
                shift, is_multiplicative = _select_shift(y, trend, period)
            statistics = seasonal_statistics[min(index, 1)]
            _remove_seasonality(y, is_observed, trend, period, shift, profiles[index], statistics)
        # The adjustment puts ripples into runs of zeros, beside which any other value is a spike.
        has_spikes = is_first_pass and n_periods > 0 and zero_fraction < _SPARSE_ZERO_FRACTION
        if has_spikes:
            has_spikes = _remove_spikes(y, is_observed, periods, _ADJUSTED_SPIKE_THRESHOLD)
        if not has_spikes and is_observed[-1]:
            break
    return n, n_periods, minimum, maximum, zero_fraction, shift, is_multiplicative


@jit_subroutine
def _impute_missing(y: np.ndarray, is_observed: np.ndarray, period: int) -> None:
    """Fill each missing value from an adjacent seasonal period, or else from the previous step."""
    for t in range(1, len(y)):
        if not is_observed[t]:
            if t >= period:
                y[t] = y[t - period]
            elif t + period < len(y) and is_observed[t + period]:
                y[t] = y[t + period]
            else:
                y[t] = y[t - 1]


@jit_subroutine
def _summarize_values(y: np.ndarray) -> tuple[float, float, float]:
    """Return the minimum, the maximum and the exponentially weighted fraction of zeros."""
    minimum = np.inf
    maximum = -np.inf
    zero_weight = total_weight = 0.0
    for value in y:
        minimum = min(minimum, value)
        maximum = max(maximum, value)
        zero_weight = 0.98 * zero_weight + (value == 0)
        total_weight = 0.98 * total_weight + 1
    return minimum, maximum, zero_weight / total_weight


@jit_subroutine
def _compute_robust_change(y: np.ndarray) -> float:
    """Return the iteratively trimmed mean of the nonzero absolute changes; inf if `y` is short."""
    limit = np.inf
    mean = largest = 0.0
    for _ in range(4):
        total = 0.0
        count = 0
        for t in range(1, len(y)):
            change = abs(y[t] - y[t - 1])
            is_included = 0 < change <= limit
            total += change if is_included else 0.0
            count += is_included
            largest = max(largest, change)
        mean = total / max(count, 1)
        if largest <= 4 * mean or 4 * mean > 0.8 * limit:
            break
        limit = 4 * mean
    return mean if len(y) >= 8 else np.inf


@jit_subroutine
def _compute_local_change(y: np.ndarray, start: int, stop: int) -> float:
    """Return the mean absolute change into the steps from `start` to before `stop`."""
    start = max(start, 1)
    stop = min(stop, len(y))
    total = 0.0
    for t in range(start, stop):
        total += abs(y[t] - y[t - 1])
    return total / max(stop - start, 1)


@jit_subroutine
def _is_outlier_jump(y: np.ndarray, t: int, periods: np.ndarray, threshold: float) -> bool:
    """Return True if the jump into step `t` is not seasonal and far exceeds the latest changes."""
    jump = y[t] - y[t - 1]
    for period in periods:
        n_compared = n_similar = 0
        for other in (t - 2 * period, t - period, t + period, t + 2 * period):
            if 0 < other < len(y):
                n_compared += 1
                n_similar += (y[other] - y[other - 1]) / jump > 0.3
        if n_similar > n_compared // 4:
            return False
    return abs(jump) > 0.6 * threshold * _compute_local_change(y, t - 8, t)


@jit_subroutine
def _find_spike_end(y: np.ndarray, t: int) -> int:
    """Return the step at which `y` reverts from a jump at `t`, or `t` if it does not soon.

    A jump in the last two steps is a spike if it is well beyond the range of the earlier values.
    """
    peak = 0.0
    for later in range(t, min(t + 1 + min(max(len(y) // 6, 2), 30), len(y))):
        distance = abs(y[later] - y[t - 1])
        if distance < 0.25 * peak:
            return later
        peak = max(peak, distance)
    minimum, maximum, _ = _summarize_values(y[:t])
    max_jump = (maximum - minimum) * (1 + _SHORT_HISTORY / t)
    return len(y) if t >= len(y) - 2 and abs(y[t] - y[t - 1]) > max_jump else t


@jit_subroutine
def _remove_spikes(
    y: np.ndarray, is_observed: np.ndarray, periods: np.ndarray, threshold: float
) -> bool:
    """Mark transient outliers (spikes and outages) as missing. Return True if there were any."""
    min_jump = threshold * _compute_robust_change(y)
    n_observed = is_observed.sum()
    for t in range(1, len(y)):
        if abs(y[t] - y[t - 1]) > min_jump and _is_outlier_jump(y, t, periods, threshold):
            stop = _find_spike_end(y, t)
            y[t:stop] = y[t - 1]
            is_observed[t:stop] = False
            if stop == t and t < 3:  # the history starts with a spike
                y[:t] = y[t]
                is_observed[:t] = False
    return is_observed.sum() < n_observed


@jit_subroutine
def _remove_level_shifts(y: np.ndarray, period: int, buffer: np.ndarray) -> None:
    """Add each level shift that has lasted three steps or more to all values before it."""
    lag = 0 if period == 1 else period * (3 // period + 1)
    signal = buffer[: max(len(y) - lag, 0)]  # `y`, seasonally differenced if it has a period
    for t in range(len(signal)):
        signal[t] = y[t + lag] - (y[t] if lag else 0.0)
    min_jump = _LEVEL_SHIFT_THRESHOLD * _compute_robust_change(signal)
    for t in range(max(lag + 1, 3), len(signal) - 2):
        if abs(signal[t] - signal[t - 1]) <= min_jump:
            continue
        jump = 0.0
        for step in range(3):
            jump += (signal[t + step] - signal[t - 1 - step]) / 3
        noise = max(
            _compute_local_change(signal, t - 8, t), _compute_local_change(signal, t + 1, t + 3)
        )
        # Differencing repeats every jump `lag` steps later.
        is_repeat = lag > 0 and abs(signal[t - lag] - signal[t - lag - 1]) > 0.3 * abs(jump)
        if abs(jump) > max(min_jump, _LEVEL_SHIFT_THRESHOLD * noise) * 0.7 and not is_repeat:
            for step in range(t + lag):
                y[step] += jump
            for step in range(t, min(t + lag, len(signal))):
                signal[step] -= jump


@jit_subroutine
def _compute_centered_trend(y: np.ndarray, period: int, trend: np.ndarray) -> None:
    """Write the centered moving average over one period, extrapolated linearly at both ends."""
    half = period // 2
    last = len(y) - half - 1
    end_weight = 0.5 * (1 - period % 2)  # an even period includes half of each end point
    total = 0.0
    for t in range(2 * half):
        total += y[t]
    for t in range(half, last + 1):
        total += y[t + half]
        trend[t] = (total - end_weight * (y[t - half] + y[t + half])) / period
        total -= y[t - half]
    span = min(period, last - half)
    forward_change = trend[last] - trend[last - span]
    backward_change = trend[half] - trend[half + span]
    for step in range(1, half + 1):
        trend[last + step] = trend[last] + forward_change * step / max(span, 1)
        trend[half - step] = trend[half] + backward_change * step / max(span, 1)


@jit_subroutine
def _compute_profile_error(y: np.ndarray, trend: np.ndarray, period: int, shift: float) -> float:
    """Return the total absolute residual of a time-invariant seasonal profile."""
    error = 0.0
    for phase in range(period):
        total_deviation = total_trend = 0.0
        for t in range(phase, len(y), period):
            total_deviation += y[t] - trend[t]
            total_trend += abs(trend[t] + shift)
        ratio = total_deviation / total_trend
        for t in range(phase, len(y), period):
            error += abs(y[t] - trend[t] - ratio * (trend[t] + shift))
    return error


@jit_subroutine
def _select_shift(y: np.ndarray, trend: np.ndarray, period: int) -> tuple[float, bool]:
    """Return the `shift` that fits better, and whether it is the multiplicative one."""
    minimum, maximum, _ = _summarize_values(y)
    additive_shift = 1 - minimum
    if maximum > minimum:
        additive_shift = _ADDITIVE_SHIFT * (maximum - minimum) - minimum
    if minimum < 0 or maximum == minimum:
        return additive_shift, False
    mean = 0.0
    for value in y:
        mean += value / len(y)
    shift = max(0.1 * mean - minimum, 0.0)  # a phase near zero would amplify its noise
    additive_error = _compute_profile_error(y, trend, period, additive_shift)
    if _compute_profile_error(y, trend, period, shift) <= 1.1 * additive_error:
        return shift, True
    return additive_shift, False


@jit_subroutine
def _compute_noise_variances(innovations: np.ndarray, half: int) -> tuple[float, float]:
    """Return the recency-weighted variances of a moving average and of its residuals."""
    smooth = rough = total_weight = window_sum = 0.0
    for t in range(len(innovations)):
        window_sum += innovations[t] - (innovations[t - 2 * half - 1] if t > 2 * half else 0.0)
        if t >= 2 * half:
            mean = window_sum / (2 * half + 1)
            smooth += (t + 1) * mean**2
            rough += (t + 1) * (innovations[t - half] - mean) ** 2
            total_weight += t + 1
    return (smooth / total_weight, rough / total_weight) if total_weight else (np.inf, np.inf)


@jit_subroutine
def _shrink_profile(
    profiles: np.ndarray, period: int, innovations: np.ndarray, noise_gain: float
) -> tuple[float, float]:
    """Apply James-Stein shrinkage to the smooth and the rough part of the combined profile.

    Return both factors. The profile's noise variance is `noise_gain` times that of `innovations`.
    """
    combined = profiles[COMBINED]
    rough = profiles[ROUGH]
    half = int(np.sqrt(period) / 3 + 0.1)  # half-width of the moving average that is "smooth"
    window_sum = smooth_power = rough_power = 0.0
    for phase in range(-half, half):
        window_sum += combined[phase % period]
    for phase in range(period):
        window_sum += combined[(phase + half) % period]
        rough[phase] = combined[phase] - window_sum / (2 * half + 1)
        window_sum -= combined[(phase - half) % period]
        smooth_power += (combined[phase] - rough[phase]) ** 2 / period
        rough_power += rough[phase] ** 2 / period
    smooth_noise, rough_noise = _compute_noise_variances(innovations, half)
    smooth_factor = max(1 - smooth_noise * noise_gain / (smooth_power + 1e-300), 0.0)
    rough_factor = max(1 - rough_noise * noise_gain / (rough_power + 1e-300), 0.0)
    for phase in range(period):
        shrunk = smooth_factor * (combined[phase] - rough[phase]) + rough_factor * rough[phase]
        combined[phase] = max(shrunk, -0.97)
    return smooth_factor, rough_factor


@jit_subroutine
def _remove_seasonality(
    y: np.ndarray,
    is_observed: np.ndarray,
    trend: np.ndarray,
    period: int,
    shift: float,
    profiles: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Fill `profiles` and their `statistics`, and divide `y` by the combined profile."""
    # Smooth each phase's ratio to the trend at three rates, and track each rate's forecast error.
    counts = profiles[ROUGH]  # both arrays are reused as buffers
    innovations = trend
    profiles[:, :period] = 0.0
    slow_error = medium_error = fast_error = flat_error = total_weight = 0.0
    decay = 1 - 1 / (5 * period + 20)
    phase = n_innovations = 0
    for t in range(len(y)):
        if is_observed[t]:
            ratio = (y[t] + shift) / max(trend[t] + shift, (y[t] + shift) / period, 1e-300) - 1
            counts[phase] += 1
            min_rate = 1 / counts[phase]  # a running mean, until the smoothing rate exceeds it
            limit = np.inf  # innovations are winsorized at this, to bound an outlier's effect
            if min_rate < 1:
                if n_innovations > 5:
                    limit = 4 * medium_error / total_weight
                error = ratio - profiles[SLOW, phase]
                innovations[n_innovations] = min(max(error, -limit), limit) * np.sqrt(1 - min_rate)
                n_innovations += 1
                slow_error = decay * slow_error + abs(error)
                medium_error = decay * medium_error + abs(ratio - profiles[MEDIUM, phase])
                fast_error = decay * fast_error + abs(ratio - profiles[FAST, phase])
                flat_error = decay * flat_error + abs(ratio)  # without any seasonality
                total_weight = decay * total_weight + 1
            for row in range(3):
                row_limit = 2 * limit if row == FAST else limit
                error = min(max(ratio - profiles[row, phase], -row_limit), row_limit)
                profiles[row, phase] += max(_PROFILE_RATES[row], min_rate) * error
        phase = phase + 1 if phase + 1 < period else 0

    # Center the three profiles, and average them by a power of their inverse errors.
    epsilon = 1e-6 * flat_error + 1e-300
    errors = slow_error + epsilon, medium_error + epsilon, fast_error + epsilon
    best = min(errors)
    power = min(total_weight / 2, 30)
    weights = (best / errors[0]) ** power, (best / errors[1]) ** power, (best / errors[2]) ** power
    noise_gain = 0.0
    for row in range(3):
        weight = weights[row] / (weights[0] + weights[1] + weights[2])
        mean = 0.0
        for phase in range(period):
            mean += profiles[row, phase] / period
        for phase in range(period):
            profiles[row, phase] = (profiles[row, phase] - mean) / max(1 + mean, 0.1)
            profiles[COMBINED, phase] += weight * profiles[row, phase]
        noise_gain += weight * max(period / (n_innovations + period), _PROFILE_RATES[row] / 2)
    shrinkage = _shrink_profile(profiles, period, innovations[:n_innovations], noise_gain)

    for phase in range(period):
        factor = 1 / (1 + profiles[COMBINED, phase])
        for t in range(phase, len(y), period):
            y[t] = (y[t] + shift) * factor - shift
    statistics[0], statistics[1] = shrinkage
    statistics[2] = min(np.log((flat_error + epsilon) / best), 4.0)  # strength of the seasonality
    statistics[3] = 8 * np.log(errors[MEDIUM] / errors[SLOW])
    statistics[4] = 4 * np.log(errors[FAST] / errors[SLOW])
    statistics[5] = np.log(len(y) / period)
    statistics[6] = np.log(period)


@jit_subroutine
def fit_line(y: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, the least-squares slope and the mean absolute residual."""
    n = len(y)
    middle = (n - 1) / 2
    total = moment = residual = 0.0
    for t in range(n):
        total += y[t]
        moment += (t - middle) * y[t]
    mean = total / n
    slope = moment / max(n * (n * n - 1) / 12, 0.5)
    for t in range(n):
        residual += abs(y[t] - mean - slope * (t - middle))
    return mean, slope, residual / n


@jit_subroutine
def run_smoothers(
    y: np.ndarray, is_observed: np.ndarray, drift: float, sparsity: float, smoothers: np.ndarray
) -> float:
    """Run the damped-trend exponential smoothers, and return the lowest mean one-step error.

    `drift` is the initial slope. `sparsity` is the fraction of the loss that is squared: among many
    zeros, the absolute error would favor a forecast of zero. Missing values of `y` are replaced by
    the forecast of the best smoother so far.
    """
    level = smoothers[LEVEL]
    slope = smoothers[SLOPE]
    error = smoothers[ERROR]
    weight = smoothers[WEIGHT]
    damping = smoothers[DAMPING]
    for i in range(len(level)):
        level[i] = y[0]
        slope[i] = drift * (damping[i] > 0)
        error[i] = 0.0
    decay = 1 - _ERROR_FORGETTING_RATE * (1 - 0.9 * sparsity)
    n_observed = 1
    last_observed = 0
    n_effective = 0.0
    for t in range(1, len(y)):
        if is_observed[t]:
            value = y[t]
            n_observed += 1
            n_effective = decay * n_effective + 1
            min_rate = 1 / n_observed
            # An innovation accrued over all missing steps. Undivided, it would destabilize slopes.
            per_step = 1 / (t - last_observed)
            last_observed = t
            for i in range(len(level)):
                damped_slope = damping[i] * slope[i]
                innovation = value - level[i] - damped_slope
                loss = abs(innovation) * (1 - sparsity + sparsity * abs(innovation) / 2)
                error[i] = decay * error[i] + loss
                level[i] += damped_slope + max(smoothers[LEVEL_RATE, i], min_rate) * innovation
                slope[i] = damped_slope + smoothers[SLOPE_RATE, i] * per_step * innovation
        else:
            best = 0
            for i in range(len(level)):
                slope[i] *= damping[i]
                level[i] += slope[i]
                best = i if error[i] < error[best] else best
            y[t] = level[best] if n_observed > 2 else y[t]
    min_error = np.inf
    for i in range(len(level)):
        error[i] = error[i] / max(n_effective, 1) + 1e-9
        min_error = min(min_error, error[i])
    total_weight = 0.0
    for i in range(len(level)):
        weight[i] = (min_error / error[i]) ** (_WEIGHT_EXPONENT * n_effective)
        total_weight += weight[i]
    for i in range(len(level)):
        weight[i] /= total_weight
    return min_error
