"""Inference of the format and the frequency of time labels, which may have missing steps."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import compute_offsets
from .dates import (
    EPOCH_WEEKDAY,
    MAX_YEAR,
    MIN_YEAR,
    NANOSECONDS_PER_UNIT,
    QUARTER_PATTERN,
    drop_utc_offsets,
    guess_date_formats,
    parse_dates,
    serialize_offset,
    serialize_timezone,
    to_datetime,
)
from .frequency import MAX_JITTER, Frequency

_MAX_PAIRS = 50_000  # pairs of consecutive rows on which candidate steps are scored
_MAX_ERROR_FRACTION = 0.05  # up to this fraction of off-grid rows are errors, not a finer step
_MAX_STEP_RATIO = 64  # between the most common step and such a finer step
_CLOSED_DAY_P_VALUE = 0.01  # weekdays without rows are closed if that is this unlikely by chance
_MAX_LOCAL_TIMES = 400  # labels whose UTC offsets are inspected, in a Python loop
_FRACTION_SCALE = 10**9  # `Frequency.scale` of non-integer numbers
_DAY = np.timedelta64(1, "D")


def infer_time_format(labels: pd.Index, *, is_time: bool) -> Frequency:
    """Return the kind and format of `labels`, as a `Frequency` whose step is not yet inferred.

    If `is_time`, any numbers are times. Otherwise they are row numbers, unless they look like
    years or integer dates.
    """
    name = labels.name
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.categories
    if labels.dtype.kind in "fiu":
        return _infer_numeric_format(labels, is_time, name)
    if labels.inferred_type == "string" and not labels.hasnans:
        if labels.str.fullmatch(QUARTER_PATTERN).all():
            return Frequency("period", 1, "Q-DEC", date_format=f"%Y{labels[0][4:-1]}%q", name=name)
        if labels.str.fullmatch(r"[0-9]{4,8}").all():
            numbers = labels.astype(np.int64).to_numpy()
            return _infer_integer_date_format(numbers, name, allow_years=True) or Frequency()
    dates = parse_dates(labels)
    if dates is None:
        return Frequency()
    if isinstance(dates, pd.PeriodIndex):
        return Frequency("period", dates.freq.n, dates.freqstr, name=name)
    if isinstance(dates, pd.TimedeltaIndex):
        return Frequency("timedelta", unit=dates.unit, name=name)
    latest = labels[dates.argmax()]
    date_format = None
    if isinstance(latest, str):
        date_format = _find_date_format(labels, dates)
    elif not hasattr(latest, "hour") and is_time:
        date_format = "date"
    tzinfo = dates.tz
    if tzinfo is not None and dates is not labels:  # parsing converted the UTC offsets to UTC
        tzinfo = None if _has_fixed_local_time(labels) else pd.Timestamp(latest).tz
    zone = serialize_timezone(tzinfo)
    frequency = Frequency(
        "datetime", unit=dates.unit, timezone=zone, date_format=date_format, name=name
    )
    if frequency.may_observe_dst:
        local = dates[:_MAX_LOCAL_TIMES].dropna().tz_convert(tzinfo).tz_localize(None)
        times, counts = np.unique(local.asi8 - local.normalize().asi8, return_counts=True)
        if 2 * counts.max() > len(local):
            return replace(frequency, time_of_day=int(times[counts.argmax()]))
    return frequency


def _has_fixed_local_time(labels: pd.Index) -> bool:
    """Return True if `labels` have UTC offsets and share one local time of day.

    Such labels are continued in naive local time, because their future offsets are unknown.
    """
    sample = labels.dropna()[:_MAX_LOCAL_TIMES]
    is_same_time = len(set(drop_utc_offsets(sample).time)) == 1 and len(sample) > 1
    return is_same_time and any(pd.Timestamp(label).utcoffset() for label in sample)


def _infer_integer_date_format(
    numbers: np.ndarray, name: Any, *, allow_years: bool = False
) -> Frequency | None:
    """Return the format of dates such as 20240131 or 202401, or None if `numbers` are not dates."""
    year_divisors = {"%Y%m%d": 10_000, "%Y%m": 100} | ({"%Y": 1} if allow_years else {})
    for date_format, divisor in year_divisors.items():
        first_year = int(numbers.min()) // divisor
        last_year = int(numbers.max()) // divisor
        # Six-digit numbers can equally be row numbers, unless they jump at the end of a year.
        is_ambiguous = date_format == "%Y%m" and first_year == last_year
        if MIN_YEAR <= first_year <= last_year <= MAX_YEAR and not is_ambiguous:
            strings = pd.unique(numbers).astype(str)
            dates = to_datetime(strings, format=date_format)
            if not dates.hasnans:
                return Frequency("datetime", unit=dates.unit, date_format=date_format, name=name)
    return None


def _infer_numeric_format(labels: pd.Index, is_time: bool, name: Any) -> Frequency:
    numbers = labels.to_numpy(getattr(labels.dtype, "numpy_dtype", None))
    low = numbers.min()
    high = numbers.max()
    is_integral = bool((numbers % 1 == 0).all())
    if not np.isfinite(high) or (not is_integral and max(-low, high) * _FRACTION_SCALE >= 2**63):
        return Frequency()
    if numbers.dtype.kind != "f" and (frequency := _infer_integer_date_format(numbers, name)):
        return replace(frequency, is_integer_date=True)
    is_year = is_integral and low >= MIN_YEAR and high <= MAX_YEAR
    return Frequency(
        kind="number" if is_time or is_year else "count",
        unit=numbers.dtype.name if numbers.dtype.itemsize > 1 else "int16",
        scale=1 if is_integral else _FRACTION_SCALE,
        name=name,
    )


def _find_date_format(strings: pd.Index, dates: pd.Index) -> str | None:
    """Return the strftime format that reproduces a sample of `strings` from `dates`, or None."""
    if dates.tz is not None:
        return None
    sample = slice(None, None, len(strings) // 50 + 1)
    for date_format in filter(None, guess_date_formats(strings[0])):
        if list(dates[sample].strftime(date_format)) == list(strings[sample]):
            return date_format
    return None


def infer_frequency(
    time_format: Frequency,
    ordinals: np.ndarray,
    lengths: np.ndarray,
    input_name: str,
    *,
    declared_offset: Any = None,
    allow_business_offsets: bool = True,
) -> Frequency:
    """Return `time_format` with the step that has the fewest off-grid rows, then missing steps.

    `ordinals` increase within each series. `declared_offset` is the `freq` of their index. Unless
    `allow_business_offsets`, weekdays and hours without any row count as missing steps.
    """
    offsets = compute_offsets(lengths)
    rows = np.delete(np.arange(len(ordinals)), offsets)  # the rows that have a predecessor
    rows = rows[:: len(rows) // _MAX_PAIRS + 1]
    start = ordinals[rows - 1]
    end = ordinals[rows]
    if time_format.kind == "period" or (time_format.kind in ("number", "count") and not len(rows)):
        return time_format
    if time_format.kind == "count":
        steps = np.unique(end - start).tolist()
        is_constant = len(steps) == 1 and steps[0] != 0
        return replace(time_format, step=steps[0] if is_constant else time_format.scale)
    if not len(rows):
        if declared_offset is None:
            raise ValueError(
                f"{input_name} has too few dates to infer their frequency. Pass at least two rows "
                "of a series."
            )
        return replace(time_format, step=serialize_offset(declared_offset))

    longest_series = ordinals[offsets[lengths.argmax()] :][: min(lengths.max(), _MAX_PAIRS)]
    scored_candidates = []
    for step in _iter_candidate_steps(time_format, start, end, longest_series, declared_offset):
        is_business = isinstance(step, pd.offsets.BusinessDay | pd.offsets.BusinessHour)
        if is_business and not allow_business_offsets and step is not declared_offset:
            continue
        is_number = isinstance(step, int | float)
        candidate = replace(time_format, step=step if is_number else serialize_offset(step))
        step_counts = candidate.count_steps(start, end, len(lengths))
        n_off_grid = (~(step_counts > 0)).sum()
        n_missing = np.nansum(step_counts) - len(step_counts)
        scored_candidates.append(((n_off_grid, n_missing), candidate))
        if n_off_grid == 0 and n_missing == 0:
            break
    return min(scored_candidates, key=lambda pair: pair[0])[1]


def _iter_candidate_steps(
    time_format: Frequency,
    start: np.ndarray,
    end: np.ndarray,
    longest_series: np.ndarray,
    declared_offset: Any,
) -> Iterator[Any]:
    """Yield pandas offsets, integer steps and an inexact step. The first of equal fits wins."""
    if declared_offset is not None:
        yield declared_offset
    distances = end - start
    unit_nanoseconds = NANOSECONDS_PER_UNIT.get(time_format.unit, 1)
    if time_format.kind == "datetime":
        local_start = time_format.to_local_ordinals(start).view(f"M8[{time_format.unit}]")
        local_end = time_format.to_local_ordinals(end).view(local_start.dtype)
        if _is_midnight(end.view(local_end.dtype)) and not _is_midnight(local_end):  # UTC days
            yield pd.offsets.Hour(int(distances.min()) * unit_nanoseconds // (3600 * 10**9))
        dates = time_format.to_times(longest_series)
        if len(dates) > 2 and (inferred := pd.DatetimeIndex(dates, freq="infer").freq):
            if isinstance(inferred, pd.offsets.Day | pd.offsets.Week):
                # Three month starts can be 31 days apart, so months take precedence.
                yield from _iter_month_offsets(local_start, local_end)
            yield inferred
        yield from _iter_month_offsets(local_start, local_end)
        if not ((local_end - local_start) % _DAY).any() and (local_end > local_start).all():
            yield from map(pd.offsets.Day, _find_step_sizes((local_end - local_start) // _DAY))
    for size in _find_step_sizes(distances):
        if time_format.kind == "number":
            yield size
        else:
            yield pd.tseries.frequencies.to_offset(pd.Timedelta(size * unit_nanoseconds))
    if time_format.kind == "datetime":
        yield from _iter_business_offsets(np.union1d(local_start, local_end))
    median = np.quantile(distances, 0.5, method="lower")
    is_one_step = np.abs(distances - median) <= 2 * MAX_JITTER * median
    yield float(distances[is_one_step].mean() * unit_nanoseconds)


def _is_midnight(dates: np.ndarray) -> bool:
    return bool((dates == dates.astype("M8[D]")).all())


def _find_step_sizes(distances: np.ndarray) -> list[int]:
    """Return the mode of `distances`, and their GCD if many are not multiples of the mode."""
    sizes, counts = np.unique(distances, return_counts=True)
    mode = int(sizes[counts.argmax()])
    gcd = int(np.gcd.reduce(sizes))
    off_grid_fraction = (distances % mode != 0).mean()
    is_finer = off_grid_fraction > _MAX_ERROR_FRACTION and gcd * _MAX_STEP_RATIO >= mode
    return [mode, gcd] if is_finer and np.ptp(sizes) > 2 * MAX_JITTER * mode else [mode]


def _iter_month_offsets(start: np.ndarray, end: np.ndarray) -> Iterator[pd.DateOffset]:
    """Yield the semi-monthly and monthly offsets that could lead from `start` to `end`."""
    median_days = np.median((end - start) / _DAY)
    if 13 <= median_days < 25:
        yield from (pd.offsets.SemiMonthBegin(), pd.offsets.SemiMonthEnd())
    month_counts = (end.astype("M8[M]") - start.astype("M8[M]")).astype(np.int64)
    if median_days < 25 or not month_counts.any():
        return
    max_day = int(((end - end.astype("M8[M]")) // _DAY + 1).max())
    for n_months in _find_step_sizes(month_counts[month_counts > 0]):
        yield from (pd.offsets.MonthBegin(n_months), pd.offsets.MonthEnd(n_months))
        # Without a fixed day, a series on the 30th would stay on the 28th after February.
        yield pd.DateOffset(months=n_months, **({"day": max_day} if max_day > 28 else {}))
        yield from (pd.offsets.BusinessMonthBegin(n_months), pd.offsets.BusinessMonthEnd(n_months))


def _iter_business_offsets(dates: np.ndarray) -> Iterator[pd.DateOffset]:
    """Yield the offset, if any, that skips the weekdays or hours that never occur in `dates`."""
    days = np.unique(dates.astype("M8[D]"))
    is_open = np.isin(range(7), (days.astype(np.int64) + EPOCH_WEEKDAY) % 7)
    weekmask = "".join(map(str, is_open.astype(int)))
    hours = np.unique((dates - dates.astype("M8[D]")) / np.timedelta64(1, "h"))
    if len(hours) == 1 and is_open.sum() > 1 and is_open.mean() ** len(days) < _CLOSED_DAY_P_VALUE:
        yield pd.offsets.BDay() if weekmask == "1111100" else pd.offsets.CDay(weekmask=weekmask)
    elif 1 < len(hours) < 24 and (np.diff(hours) == 1).all() and days[-1] - days[0] >= 7 * _DAY:
        start, end = (f"{int(h) % 24:02}:{round(h % 1 * 60):02}" for h in (hours[0], hours[-1] + 1))
        yield pd.offsets.CustomBusinessHour(start=start, end=end, weekmask=weekmask)
