"""Calendar features: the length and phase of the day, week, month and year."""

__lazy_modules__ = ["pandas"]

import numpy as np
import pandas as pd

from .dates import EPOCH_WEEKDAY, MAX_YEAR, MIN_YEAR, NANOSECONDS_PER_UNIT
from .frequency import Frequency, Timeline, factorize_ordinals

CALENDAR_PERIODS = "day", "week", "month", "year"
_DAYS_PER_YEAR = 365.25
_MAX_STEPS_PER_DAY = 1440  # faster data comes from instruments, and has no calendar seasonality
_MIN_PERIOD_LENGTH = 1.9  # in steps; shorter periods cannot be resolved
_MAX_UNNAMED_YEARS = 200  # a longer unnamed index of year-like numbers is taken as row numbers
_N_AVERAGED_STEPS = 12  # steps over which a variable step size is averaged


def compute_period_lengths(timeline: Timeline, max_length: int) -> dict[str, float] | None:
    """Return the number of steps in each calendar period that is longer than a step.

    `max_length` is the length of the longest series. Return None if the series share no calendar.
    """
    first = timeline.frequencies[0]
    if first.kind == "number" and MIN_YEAR <= timeline.last_ordinals.max() <= MAX_YEAR:
        if first.name is None:
            return {} if max_length <= _MAX_UNNAMED_YEARS else None
        return {} if "year" in str(first.name).lower() else None
    lengths = list(map(_count_steps_per_period, timeline.frequencies, timeline.last_ordinals))
    return lengths[0] if all(other == lengths[0] for other in lengths) else None


def _count_steps_per_period(frequency: Frequency, last_ordinal: int) -> dict[str, float] | None:
    if frequency.kind not in ("datetime", "period"):
        return None
    offset = frequency.offset
    days_per_week = 7
    if isinstance(offset, pd.offsets.BusinessDay | pd.offsets.BusinessHour):
        days_per_week = 5 if offset.calendar is None else int(offset.calendar.weekmask.sum())
        shifts = zip(getattr(offset, "start", ()), getattr(offset, "end", ()), strict=True)
        n_hours = sum(
            (end.hour - start.hour + (end.minute - start.minute) / 60) % 24 for start, end in shifts
        )
        per_day = (n_hours or 1) / offset.n
    elif offset is not None and frequency.step_size is not None:
        per_day = 86_400 * 10**9 / (frequency.step_size * NANOSECONDS_PER_UNIT[frequency.unit])
    else:
        lengths = np.array([_N_AVERAGED_STEPS + 1])
        times = _to_local_times(frequency, frequency.make_ranges(np.array([last_ordinal]), lengths))
        per_day = _N_AVERAGED_STEPS / ((times[-1] - times[0]) / np.timedelta64(1, "D"))
    if per_day > _MAX_STEPS_PER_DAY:
        return None
    per_year = per_day * days_per_week * _DAYS_PER_YEAR / 7
    if per_year < 25:  # half months, months and quarters divide the year exactly
        per_year = float(round(per_year))
    step_counts = per_day, per_day * days_per_week, per_year / 12, per_year
    pairs = zip(CALENDAR_PERIODS, step_counts, strict=True)
    return {period: round(float(n), 6) for period, n in pairs if n >= _MIN_PERIOD_LENGTH}


def get_weekdays_if_holidays(timeline: Timeline) -> tuple[int, ...]:
    """Return the weekdays of business days that skip holidays, and () for any other frequency."""
    for frequency in timeline.frequencies:
        offset = frequency.offset
        if offset is not None and type(offset) is pd.offsets.CustomBusinessDay and offset.n == 1:
            weekdays = np.flatnonzero(offset.calendar.weekmask).tolist()
            if len(offset.calendar.holidays) and len(weekdays) > 1:
                return tuple(weekdays)
    return ()


def suggest_seasonal_periods(period_lengths: dict[str, float] | None) -> tuple[int, ...] | None:
    """Return the day and the week if their lengths are integers, and the year unless sub-daily."""
    if period_lengths is None:
        return None
    lengths = period_lengths.get("day"), period_lengths.get("week")
    periods = [round(length) for length in lengths if length and abs(length - round(length)) < 0.02]
    if "year" in period_lengths and "day" not in period_lengths:
        periods.append(round(period_lengths["year"]))
    return tuple(periods)


def compute_calendar_phases(
    timeline: Timeline,
    time_ordinals: np.ndarray,
    lengths: np.ndarray,
    calendar_periods: tuple[str, ...],
) -> np.ndarray:
    """Return the elapsed fraction of each period, (n_rows, n_periods); NaN for undated series."""
    phases = np.full((len(time_ordinals), len(calendar_periods)), np.nan, np.float32)
    if not calendar_periods:
        return phases
    for frequency, _, rows in timeline.iter_groups(lengths):
        if frequency.kind in ("datetime", "period"):
            codes, uniques = factorize_ordinals(time_ordinals[rows])
            times = _to_local_times(frequency, uniques)
            phases[rows] = _compute_phases(times, calendar_periods).take(codes, axis=0)
    return phases


def _to_local_times(frequency: Frequency, ordinals: np.ndarray) -> np.ndarray:
    if frequency.kind == "period":
        return frequency.to_times(ordinals).to_timestamp().to_numpy()
    return frequency.to_local_ordinals(ordinals).view(f"M8[{frequency.unit}]")


def _compute_phases(times: np.ndarray, calendar_periods: tuple[str, ...]) -> np.ndarray:
    days = times.astype("M8[D]")
    months = times.astype("M8[M]")
    day_phase = (times - days) / np.timedelta64(1, "D")
    month_lengths = (months + np.timedelta64(1, "M")).astype("M8[D]") - months.astype("M8[D]")
    month_phase = ((days - months).astype(np.int64) + day_phase) / month_lengths.astype(np.int64)
    phases = {
        "day": day_phase,
        "week": ((days.astype(np.int64) + EPOCH_WEEKDAY) % 7 + day_phase) / 7,
        "month": month_phase,
        "year": (months.astype(np.int64) % 12 + month_phase) / 12,
    }
    return np.column_stack([phases[period] for period in calendar_periods]).astype(np.float32)
