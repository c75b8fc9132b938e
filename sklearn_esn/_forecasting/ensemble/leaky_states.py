"""A Numba kernel for the leaky states and seasonal profiles of series with missing values."""

from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_kernel, jit_subroutine

_LEVEL_SPANS = (1, 2, 4, 12, 48, 200)  # in steps
_PROFILE_SPANS = (1.0, 3.0, 10.0)  # in seasonal periods
_DEVIATION_SPANS = (1.0, 6.0, 36.0)  # in steps, of the deviation from the middle profile
_N_MEDIAN_PERIODS = 7
# The states of a period. At the target's phase: the three profiles, the mean absolute deviation,
# the last two profiles smoothed across phases, and three quartiles. At the origin: the means of the
# three profiles, and the leaky deviations.
ABSOLUTE_DEVIATION = 3
SMOOTHED = 4
QUARTILES = 6
N_PHASE_STATES = 9
MEDIAN = QUARTILES + 1
N_PERIOD_STATES = 6


class LeakyStates(NamedTuple):
    """The states at forecast origins, in original units. NaN where no observation defines one."""

    center: np.ndarray  # (n_origins,): the mean over about one horizon
    scale: np.ndarray  # (n_origins,): the long-run mean absolute deviation from the center
    recent_scale: np.ndarray  # (n_origins,): that over about one horizon
    n_observed: np.ndarray  # (n_origins,)
    deviations: np.ndarray  # (n_rows, n_history_steps): from the center, over the scale; else 0
    levels: np.ndarray  # (n_origins, n_levels): the first is the last observation
    by_period: np.ndarray  # (n_origins, n_periods, N_PERIOD_STATES)
    by_phase: np.ndarray  # (n_origins, n_steps, n_periods, N_PHASE_STATES)


def compute_leaky_states(
    values: np.ndarray,
    rows: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    periods: tuple[int, ...],
    center_span: int,
) -> LeakyStates:
    """Return the states after each ``values[row, :origin]``, for ``(n_origins, n_steps)`` `steps`.

    The cost is one pass over each row if the pairs of `rows` and `origins` are sorted.
    """
    spans = np.array(
        [center_span, 10 * center_span, center_span, *_LEVEL_SPANS, 10 * center_span], float
    )
    levels = np.empty((len(rows), len(spans) + 1))
    by_period = np.empty((len(rows), len(periods), N_PERIOD_STATES))
    by_phase = np.empty((*steps.shape, len(periods), N_PHASE_STATES))
    deviations = np.zeros(values.shape, np.float32)
    workspace = (
        np.empty((len(spans), 2)),
        np.empty((len(periods), max(periods, default=1), ABSOLUTE_DEVIATION + 1, 2)),
        np.empty((len(periods), len(_DEVIATION_SPANS), 2)),
        np.empty(_N_MEDIAN_PERIODS),
    )
    indices = (np.array(array, np.int64, order="C") for array in (rows, origins, steps, periods))
    values = np.require(values, np.float64, ["C", "W"])
    _write_states(values, *indices, spans, workspace, (levels, deviations, by_period, by_phase))
    center, scale, recent_scale = levels[:, :3].T
    return LeakyStates(
        center, scale, recent_scale, levels[:, -1], deviations, levels[:, 3:-1], by_period, by_phase
    )


@jit_subroutine
def _update_mean(state: np.ndarray, value: float, span: float) -> None:
    """Update an exponentially weighted mean and its total weight."""
    if not np.isnan(value):
        state[1] = state[1] * (1 - 1 / span) + 1
        state[0] = value if np.isnan(state[0]) else state[0] + (value - state[0]) / state[1]


@jit_subroutine
def _average_phases(profile: np.ndarray, index: int, start: int, stop: int) -> float:
    total = count = 0.0
    for phase in range(start, stop):
        value = profile[phase % len(profile), index, 0]
        if not np.isnan(value):
            total += value
            count += 1
    return total / count


@jit_subroutine
def _write_quartiles(
    y: np.ndarray, start: int, period: int, buffer: np.ndarray, out: np.ndarray
) -> None:
    """Write the quartiles of `y` at `start` and in the periods before it, by insertion sort."""
    count = 0
    for t in range(start, max(start - len(buffer) * period, -1), -period):
        if not np.isnan(y[t]):
            index = count
            while index and buffer[index - 1] > y[t]:
                buffer[index] = buffer[index - 1]
                index -= 1
            buffer[index] = y[t]
            count += 1
    for quartile in range(3):
        rank = (count - 1) * (quartile + 1)
        out[quartile] = (buffer[rank // 4] + buffer[(rank + 3) // 4]) / 2 if count else np.nan


@jit_kernel
def _write_states(
    values: np.ndarray,
    rows: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    periods: np.ndarray,
    spans: np.ndarray,
    workspace: tuple,
    outputs: tuple,
) -> None:
    means, profiles, deviations, buffer = workspace
    levels, standardized, by_period, by_phase = outputs
    t = n_observed = 0
    for i in range(len(rows)):
        y = values[rows[i]]
        if i == 0 or rows[i] != rows[i - 1] or origins[i] < t:
            t = n_observed = 0
            means[:, 0] = np.nan
            profiles[:, :, :, 0] = np.nan
            deviations[:, :, 0] = np.nan
            means[:, 1] = 0.0
            profiles[:, :, :, 1] = 0.0
            deviations[:, :, 1] = 0.0
        while t < origins[i]:
            if not np.isnan(y[t]):
                n_observed += 1
                error = abs(y[t] - means[0, 0])
                for k in range(len(spans)):
                    _update_mean(means[k], error if k in (1, 2) else y[t], spans[k])
                if means[1, 0] > 1e-9 * abs(y[t]):
                    standardized[rows[i], t] = (y[t] - means[0, 0]) / means[1, 0]
                for p in range(len(periods)):
                    profile = profiles[p, t % periods[p]]
                    error = y[t] - profile[1, 0]
                    for k in range(3):
                        _update_mean(profile[k], y[t], _PROFILE_SPANS[k])
                        _update_mean(deviations[p, k], error, _DEVIATION_SPANS[k])
                    _update_mean(profile[ABSOLUTE_DEVIATION], abs(error), _PROFILE_SPANS[2])
            t += 1

        for k in range(len(spans)):
            levels[i, k] = means[k, 0]
        levels[i, -1] = n_observed
        for p in range(len(periods)):
            period = periods[p]
            profile = profiles[p, :period]
            radius = max(periods[0] // 24, 1)
            for k in range(3):
                by_period[i, p, k] = _average_phases(profile, k, 0, period)
                by_period[i, p, 3 + k] = deviations[p, k, 0]
            for j in range(steps.shape[1]):
                out = by_phase[i, j, p]
                previous = t - period + (steps[i, j] - 1) % period  # the last step of this phase
                for k in range(ABSOLUTE_DEVIATION + 1):
                    out[k] = profile[previous % period, k, 0]
                for k in range(2):
                    out[SMOOTHED + k] = _average_phases(
                        profile, k + 1, previous - radius, previous + radius + 1
                    )
                _write_quartiles(y, previous, period, buffer, out[QUARTILES:])
