"""Date parsing, and conversion of pandas offsets and time zones to plain values."""

__lazy_modules__ = ["dateutil.relativedelta", "pandas"]

import datetime
import re
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from dateutil.relativedelta import weekday

from .._utils.columns import OBJECT_DTYPE, PANDAS_LOCK, read_column

NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
QUARTER_PATTERN = r"\d{4}-?Q[1-4]"
MIN_YEAR = 1500  # integer labels in [MIN_YEAR, MAX_YEAR] can be years
MAX_YEAR = 2200
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
# Fraction of regular steps needed to resolve day-first against month-first. Business days have 0.8.
_MIN_REGULAR_FRACTION = 0.75
_WEEKDAY_NAMES = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
_LEADING_FIELD = re.compile(r"(?<![\d:./-])(\d\d?)[./ -]\d\d?[./ -]\d")  # the 31 of 31/01/2024


def parse_dates(labels: Any) -> pd.Index | None:
    """Return `labels` as a DatetimeIndex, PeriodIndex or TimedeltaIndex, or None if not dates."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return index
    if isinstance(index, pd.MultiIndex):
        levels = (parse_dates(index.get_level_values(level)) for level in range(index.nlevels))
        return next((dates for dates in levels if dates is not None), None)
    if index.dtype.kind in "fiubc":
        return None
    if isinstance(index, pd.CategoricalIndex) and len(index):  # parse each label only once
        index = index.remove_unused_categories()
        dates = parse_dates(index.categories)
        return None if dates is None else dates.take(index.codes, fill_value=pd.NaT)
    if isinstance(index.dtype, pd.ArrowDtype):
        return parse_dates(read_column(index))
    index = index.astype(OBJECT_DTYPE)
    inferred_type = pd.api.types.infer_dtype(index)
    if inferred_type == "timedelta":
        return pd.to_timedelta(index)
    if inferred_type in ("date", "datetime", "datetime64"):
        return to_datetime(index, utc=getattr(index.dropna()[0], "tzinfo", None) is not None)
    return _parse_date_strings(index) if inferred_type == "string" else None


def _parse_date_strings(strings: pd.Index) -> pd.Index | None:
    """Parse `strings` as dates. If the day/month order is ambiguous, use the more regular one."""
    first = strings.dropna()[0]
    if first.replace(".", "", 1).lstrip("-").isdigit():
        return None
    if first[:4].isdigit():
        formats = ["ISO8601" if "-" in first else guess_date_formats(first)[0]]
    elif "." in first[:3]:  # dot-separated dates always have the day first
        formats = guess_date_formats(first)[1:]
    else:
        formats = guess_date_formats(first)
    formats += ["%b %Y", "%b-%y"]  # month formats of spreadsheets, which pandas does not guess
    candidates = []
    for date_format in filter(None, dict.fromkeys(formats)):
        dates = to_datetime(strings, format=date_format, utc=True)
        if dates.isna().sum() == strings.isna().sum():
            candidates.append(dates if pd.Timestamp(first).tzinfo else dates.tz_localize(None))
    if len(candidates) < 2 or candidates[0].normalize().nunique() < 3:
        return candidates[0] if candidates else None
    fractions = [_compute_regular_fraction(dates) for dates in candidates]
    if fractions[0] == fractions[1] or max(fractions) < _MIN_REGULAR_FRACTION:
        raise ValueError(
            f"Dates such as {first!r} could have the day or the month first. Convert them with "
            "pandas.to_datetime(dates, dayfirst=True) or dayfirst=False."
        )
    return candidates[np.argmax(fractions)]


def to_datetime(labels: Any, **options: Any) -> Any:
    """Call `pandas.to_datetime` safely from any thread. An invalid date becomes NaT."""
    with PANDAS_LOCK:
        return pd.to_datetime(labels, errors="coerce", **options)


def _compute_regular_fraction(dates: pd.Index) -> float:
    """Return the fraction of steps within 15% of the median step, which allows for months."""
    steps = np.diff(np.unique(dates.dropna().asi8))
    return float(np.mean(np.abs(steps / np.median(steps) - 1) < 0.15))


def guess_date_formats(string: str) -> list[str | None]:
    """Return the month-first and the day-first strftime format that pandas guesses for `string`."""
    # pandas warns if the date contradicts `dayfirst`, and filtering warnings is not thread-safe.
    field = _LEADING_FIELD.search(string)
    guess = pd.tseries.api.guess_datetime_format(string, field is not None and int(field[1]) > 12)
    if guess is None or "%d" not in guess or "%m" not in guess:
        return [guess, guess]
    swapped = re.sub("%[dm]", lambda match: "%m" if match[0] == "%d" else "%d", guess)
    is_ambiguous = pd.notna(to_datetime(string, format=swapped))
    return [guess, swapped if is_ambiguous else guess]


def drop_utc_offsets(labels: pd.Index) -> pd.DatetimeIndex:
    """Return the naive local time of each label. The UTC offsets of `labels` may differ."""
    return pd.DatetimeIndex([pd.Timestamp(label).tz_localize(None) for label in labels])


def serialize_offset(offset: pd.DateOffset) -> dict[str, Any]:
    """Convert a pandas offset to plain values, including its holidays and business hours."""
    state = {"type": type(offset).__name__, "n": int(offset.n)}
    for name, value in offset.kwds.items():
        if name in ("start", "end"):
            state[name] = [time.strftime("%H:%M") for time in value]
        elif name == "offset":
            state[name] = value.total_seconds()
        elif name == "weekday" and hasattr(value, "weekday"):  # a dateutil weekday, such as MO(2)
            state[name] = [value.weekday, value.n]
        elif name not in ("calendar", "holidays", "weekmask"):
            state[name] = value
    if (calendar := offset.kwds.get("calendar")) is not None:
        state["weekmask"] = " ".join(compress(_WEEKDAY_NAMES, calendar.weekmask))
        state["holidays"] = calendar.holidays.astype(np.int64)
    return state


def deserialize_offset(state: dict[str, Any]) -> pd.DateOffset:
    """Rebuild a pandas offset from the result of `serialize_offset`."""
    params = dict(state)
    offset_class = getattr(pd.offsets, params.pop("type"))
    if "offset" in params:
        params["offset"] = datetime.timedelta(seconds=params["offset"])
    if "holidays" in params:
        params["holidays"] = list(np.asarray(params["holidays"]).astype("M8[D]"))
    if isinstance(params.get("weekday"), list):
        params["weekday"] = weekday(*params["weekday"])
    return offset_class(**params)


def serialize_timezone(tzinfo: Any) -> str | int | None:
    """Convert a zoneinfo, pytz, dateutil or datetime zone to its name or seconds east of UTC."""
    if tzinfo is None:
        return None
    if name := getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None):
        return name
    if path := getattr(tzinfo, "_filename", None):  # dateutil has no public attribute for the name
        return "dateutil/" + path.rpartition("zoneinfo/")[2]
    utc_offset = tzinfo.utcoffset(None)
    return "tzlocal()" if utc_offset is None else int(utc_offset.total_seconds()) or "UTC"
