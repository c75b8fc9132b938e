"""The dates of a training series, which determine whether later rows continue it."""

__lazy_modules__ = ["pandas"]

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._data.collection import SeriesCollection
from .._persistence import serializable
from .._time.dates import NANOSECONDS_PER_UNIT, parse_dates

_MAX_INTERVAL_RATIO = 1.5  # to the longest interval so far: allows a long month, but no missing row


@serializable
class DateRange(NamedTuple):
    """The first and the last date of a series, and its intervals, in nanoseconds."""

    first: int
    last: int
    max_interval: int  # 0 if all dates are equal
    has_duplicates: bool

    def ends_before(self, other: "DateRange") -> bool:
        """Return True if `other` starts after this range."""
        has_duplicates = self.has_duplicates or other.has_duplicates
        return other.first > self.last or (other.first == self.last and has_duplicates)

    def is_continued_by(self, other: "DateRange") -> bool:
        """Return True if the first date of `other` can be that of the next row."""
        max_interval = self.max_interval or other.max_interval
        has_gap = 0 < _MAX_INTERVAL_RATIO * max_interval < other.first - self.last
        return self.ends_before(other) and not has_gap

    def append_range(self, other: "DateRange") -> "DateRange":
        """Return the range of this series followed by `other`."""
        max_interval = max(self.max_interval, other.first - self.last, other.max_interval)
        has_duplicates = self.has_duplicates or other.has_duplicates or other.first == self.last
        return DateRange(self.first, other.last, max_interval, has_duplicates)


def get_date_range(collection: SeriesCollection, index: int = 0) -> DateRange | None:
    """Return the range of the series `index`, or None unless each of its rows has a date."""
    labels = collection.step_labels[index] if collection.step_labels else None
    dates = None if labels is None else parse_dates(labels)
    if dates is None or dates.hasnans:
        return None
    if isinstance(dates, pd.PeriodIndex):
        dates = dates.to_timestamp()
    unit = NANOSECONDS_PER_UNIT[dates.unit]
    intervals = np.diff(dates.asi8)
    return DateRange(
        first=int(dates.asi8[0]) * unit,
        last=int(dates.asi8[-1]) * unit,
        max_interval=int(intervals.max(initial=0)) * unit,
        has_duplicates=not intervals.all(),
    )


def check_dates_follow(
    earlier: DateRange | None, collection: SeriesCollection, index: int, earlier_name: str
) -> None:
    """Raise ValueError if the series `index` starts before the end of `earlier`."""
    dates = earlier and get_date_range(collection, index)
    if earlier and dates and not earlier.ends_before(dates):
        raise ValueError(
            f"The first date of {collection.input_name}, {collection.step_labels[index][0]}, is "
            f"not after the last date of {earlier_name}. Remove the overlapping rows."
        )
