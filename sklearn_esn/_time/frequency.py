"""Arithmetic on evenly spaced times: `Frequency` and `Timeline`.

A time is represented by an int64 ordinal: a datetime or duration in its unit, the ordinal of a
period, or a scaled number. Calendar arithmetic is delegated to pandas, which plain arrays never
import.
"""

__lazy_modules__ = ["pandas"]

import datetime
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from .._persistence import serializable
from .._utils.arrays import compute_offsets
from .._utils.validation import check_integers, make_invalid_state_error
from .dates import (
    NANOSECONDS_PER_UNIT,
    QUARTER_PATTERN,
    deserialize_offset,
    drop_utc_offsets,
    parse_dates,
    to_datetime,
)

MAX_JITTER = 0.02  # tolerated error of rounded or measured times, as a fraction of a step
_MIN_HASH_SIZE = 2000  # number of ordinals from which hashing is faster than sorting
_MAX_ORDINAL = 2**63 - 1
_KINDS = "count", "number", "period", "datetime", "timedelta"


@serializable
@dataclass(frozen=True)
class Frequency:
    """The time step of a series, and the format of its time labels.

    Labels of kind "count" are row numbers: forecasts continue them, but they are not validated.
    """

    kind: str = "count"
    step: Any = 1  # in ordinals; for datetimes and durations a serialized offset or inexact ns
    unit: str = "int64"  # dtype of numbers, frequency of periods, or a key of NANOSECONDS_PER_UNIT
    scale: int = 1  # the ordinal of the number 1
    timezone: str | int | None = None  # name, or seconds east of UTC
    date_format: str | None = None  # strftime format of the labels, or "date" for datetime.date
    is_integer_date: bool = False  # labels are integers such as 20240131
    name: Any = None
    time_of_day: int | None = None  # in ordinals: the local time that most labels have, if zoned

    def check_state(self) -> None:
        check_integers(1, self.scale)
        check_integers(0, self.time_of_day or 0)
        step = self.step if self.offset is None else self.offset.n
        if self.kind not in _KINDS or not (step if self.is_temporal else abs(step)) > 0:
            raise make_invalid_state_error()
        if self.kind != "count" or self.unit != "int64":  # plain arrays must not import pandas
            self.format_time(0)

    @property
    def is_temporal(self) -> bool:
        """Whether the labels are times, which are validated, and not row numbers."""
        return self.kind != "count"

    @property
    def may_observe_dst(self) -> bool:
        """Whether the time zone can have daylight saving time."""
        return isinstance(self.timezone, str) and self.timezone != "UTC"

    @cached_property
    def offset(self) -> Any:
        """The step as a pandas offset, or None if it is a number."""
        return deserialize_offset(self.step) if isinstance(self.step, dict) else None

    @cached_property
    def step_size(self) -> int | float | None:
        """The step in ordinals: a float if it is inexact, None if it depends on the calendar."""
        if self.offset is None:
            is_time_unit = self.kind in ("datetime", "timedelta")
            return self.step / NANOSECONDS_PER_UNIT[self.unit] if is_time_unit else self.step
        n_days = {pd.offsets.Day: 1, pd.offsets.Week: 7}.get(type(self.offset))
        if n_days and self.timezone is None:
            nanoseconds = self.offset.n * n_days * 86_400 * 10**9
        elif not n_days and isinstance(self.offset, pd.offsets.Tick):
            nanoseconds = self.offset.nanos
        else:
            return None
        return max(nanoseconds // NANOSECONDS_PER_UNIT[self.unit], 1)

    @cached_property
    def _tzinfo(self) -> datetime.timezone | str | None:
        if isinstance(self.timezone, int):
            return datetime.timezone(datetime.timedelta(seconds=self.timezone))
        return self.timezone

    def to_ordinals(self, labels: pd.Index) -> np.ndarray | None:
        """Convert `labels` to ordinals, or return None if they are not of this kind."""
        if isinstance(labels, pd.CategoricalIndex):
            ordinals = self.to_ordinals(labels.categories)
            return None if ordinals is None else ordinals[labels.codes]
        if self.kind in ("count", "number"):
            if labels.dtype.kind == "f":
                return np.rint(labels.to_numpy(np.float64) * self.scale).astype(np.int64)
            return labels.to_numpy(np.int64) * self.scale if labels.dtype.kind in "iu" else None
        dates = self._parse_labels(labels)
        if dates is None or isinstance(dates, pd.TimedeltaIndex) != (self.kind == "timedelta"):
            return None
        is_period = isinstance(dates, pd.PeriodIndex)
        if self.kind == "period":
            if is_period:
                return dates.asi8 if dates.freqstr == self.unit else None
            return dates.tz_localize(None).to_period(self.unit).asi8
        if is_period:
            dates = dates.to_timestamp()
        if self.kind == "datetime" and (dates.tz is None) != (self.timezone is None):
            dates = dates.tz_localize(self._tzinfo)
        return dates.as_unit(self.unit).asi8

    def _parse_labels(self, labels: pd.Index) -> pd.Index | None:
        """Parse `labels` as dates, trying `date_format` first."""
        is_string = labels.inferred_type == "string"
        if self.kind == "period" and is_string and labels.str.fullmatch(QUARTER_PATTERN).all():
            return pd.PeriodIndex(labels, freq="Q")
        has_format = self.kind == "datetime" and self.date_format not in (None, "date")
        if has_format and (self.is_integer_date or is_string):
            dates = to_datetime(labels.astype(str), format=self.date_format)
            if not dates.hasnans:
                return dates
        dates = parse_dates(labels)
        has_utc_offsets = dates is not labels and getattr(dates, "tz", None) is not None
        return drop_utc_offsets(labels) if has_utc_offsets and self.timezone is None else dates

    def to_times(self, ordinals: np.ndarray) -> pd.Index:
        """Convert `ordinals` to an index of periods, durations, datetimes or numbers."""
        if self.kind == "period":
            return pd.PeriodIndex.from_ordinals(ordinals, freq=self.unit, name=self.name)
        if self.kind == "timedelta":
            return pd.TimedeltaIndex(ordinals.view(f"m8[{self.unit}]"), name=self.name)
        if self.kind != "datetime":
            numbers = ordinals if self.scale == 1 else ordinals / self.scale
            dtype = np.dtype(self.unit)
            if dtype.kind in "iu" and (numbers.astype(dtype) != numbers).any():
                dtype = np.dtype(np.int64)
            return pd.Index(numbers.astype(dtype), name=self.name)
        dates = pd.DatetimeIndex(ordinals.view(f"M8[{self.unit}]"), name=self.name)
        return dates if self.timezone is None else dates.tz_localize("UTC").tz_convert(self._tzinfo)

    def to_labels(self, ordinals: np.ndarray) -> pd.Index:
        """Convert `ordinals` to an index in the format of the input labels, such as strings."""
        if self.date_format is None:
            return self.to_times(ordinals)
        codes, uniques = factorize_ordinals(ordinals)
        dates = self.to_times(uniques)
        is_date = self.date_format == "date"
        labels = pd.Index(dates.date if is_date else dates.strftime(self.date_format))
        if self.is_integer_date:
            labels = labels.astype(np.int64)
        return labels[codes].rename(self.name)

    def to_index(self, ordinals: np.ndarray) -> pd.Index:
        """Like `to_labels` for consecutive steps, with `freq` set where pandas supports it."""
        if self.kind == "count" and self.unit == "int64":
            return pd.RangeIndex(ordinals[0], ordinals[-1] + self.step, self.step, name=self.name)
        if self.offset is None or self.date_format is not None:
            return self.to_labels(ordinals)
        times = self.to_times(ordinals)
        with suppress(ValueError):  # pandas rejects a range with a skipped or repeated local time
            return type(times)(times, freq=self.offset)
        return times

    def to_local_ordinals(self, ordinals: np.ndarray) -> np.ndarray:
        """Return naive local times. A `time_of_day` that the clocks skipped is restored."""
        if self.timezone is None:
            return ordinals
        local = self.to_times(ordinals).tz_localize(None).asi8
        if self.time_of_day is None:
            return local
        day_length = 86_400 * 10**9 // NANOSECONDS_PER_UNIT[self.unit]
        nominal = local - (local - self.time_of_day) % day_length
        return np.where(self._localize_ordinals(nominal) == ordinals, nominal, local)

    def _localize_ordinals(self, local_ordinals: np.ndarray) -> np.ndarray:
        """Invert `to_local_ordinals`. A repeated time is its first occurrence."""
        codes, uniques = factorize_ordinals(local_ordinals)
        options = {"ambiguous": np.ones(len(uniques), bool), "nonexistent": "shift_forward"}
        return self._naive.to_times(uniques).tz_localize(self._tzinfo, **options).asi8[codes]

    @cached_property
    def _naive(self) -> Self:
        """The frequency in local time, in which calendar offsets apply."""
        return replace(self, timezone=None)

    def format_time(self, ordinal: int) -> str:
        """Format one time for an error message."""
        return str(self.to_labels(np.array([ordinal], np.int64))[0]).removesuffix(" 00:00:00")

    def count_steps(self, start: np.ndarray, end: np.ndarray, n_series: int) -> np.ndarray:
        """Return the number of steps from `start` to `end`, or NaN where it is not an integer."""
        if isinstance(self.step_size, float):
            steps = (end - start) / self.step_size
            return np.where(np.abs(steps - np.rint(steps)) <= MAX_JITTER, np.rint(steps), np.nan)
        if self.step_size is not None:
            steps, remainders = np.divmod(end - start, self.step_size)
            return np.where(remainders == 0, steps, np.nan)
        if self.timezone is not None:
            start, end = map(self.to_local_ordinals, (start, end))
            return self._naive.count_steps(start, end, n_series)
        _, positions, grid_ids = self._locate_on_grids(np.concatenate([start, end]), 0, n_series)
        start_positions, end_positions = np.split(positions, 2)
        start_grids, end_grids = np.split(grid_ids, 2)
        is_on_same_grid = (start_grids == end_grids) & (start_grids >= 0)
        return np.where(is_on_same_grid, end_positions - start_positions, np.nan)

    def make_ranges(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return the concatenated ordinals of series with these first ordinals and lengths."""
        if self.step_size is None and self.timezone is not None:
            return self._localize_ordinals(
                self._naive.make_ranges(self.to_local_ordinals(starts), lengths)
            )
        steps = np.arange(lengths.sum()) - np.repeat(compute_offsets(lengths), lengths)
        max_length = int(lengths.max())
        if self.step_size is None:
            grids, positions, _ = self._locate_on_grids(starts, max_length - 1, len(starts))
            return grids[np.repeat(positions, lengths) + steps]
        if int(starts.max()) + self.step_size * max_length > _MAX_ORDINAL:
            raise ValueError(
                f"The time {max_length - 1:,} steps after {self.format_time(starts.max())} "
                f"overflows the unit {self.unit!r}. Lower n_steps, or fit on dates.as_unit('s')."
            )
        distances = steps * self.step_size
        if isinstance(self.step_size, float):
            distances = np.rint(distances).astype(np.int64)
        return np.repeat(starts, lengths) + distances

    def _locate_on_grids(
        self, ordinals: np.ndarray, n_extra_steps: int, max_grids: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cover `ordinals` with date ranges (grids) that extend `n_extra_steps` beyond them.

        Series on the same calendar share a grid; quarters that start in different months do not.
        Return the concatenated grids, and each ordinal's position in them and grid id (-1: none).
        """
        codes, uniques = factorize_ordinals(ordinals)
        positions = np.zeros(len(uniques), np.int64)
        grid_ids = np.full(len(uniques), -1)
        grids: list[np.ndarray] = []
        pending = np.arange(len(uniques))
        while len(pending) and len(grids) < max_grids:
            grid = self._make_grid(uniques[pending[0]], uniques[pending[-1]], n_extra_steps)
            indices = grid.searchsorted(uniques[pending])
            is_on_grid = np.append(grid, _MAX_ORDINAL)[indices] == uniques[pending]
            positions[pending[is_on_grid]] = indices[is_on_grid] + sum(map(len, grids))
            grid_ids[pending[is_on_grid]] = len(grids)
            grids.append(grid)
            if not is_on_grid[0]:  # the next grid would be the same
                break
            pending = pending[~is_on_grid]
        return np.concatenate(grids), positions[codes], grid_ids[codes]

    def _make_grid(self, first: int, last: int, n_extra_steps: int) -> np.ndarray:
        start, end = self.to_times(np.array([first, last]))
        if first == last:
            dates = pd.date_range(start, periods=n_extra_steps + 1, freq=self.offset)
        else:
            dates = pd.date_range(start, end, freq=self.offset)
            if n_extra_steps:
                extension = pd.date_range(dates[-1], periods=n_extra_steps + 1, freq=self.offset)
                dates = dates.append(extension[1:])
        return dates.as_unit(self.unit).asi8


@serializable
@dataclass(frozen=True)
class Timeline:
    """The frequency and the last observed time of each series."""

    frequencies: tuple[Frequency, ...]  # one shared by all series, or one per series
    last_ordinals: np.ndarray  # (n_series,)

    def check_state(self) -> None:
        last = self.last_ordinals
        if last.dtype != np.int64 or last.ndim != 1:
            raise make_invalid_state_error()
        if len(self.frequencies) not in (1, len(last)) or last.max() == _MAX_ORDINAL:
            raise make_invalid_state_error()

    @classmethod
    def make_undated(cls, n_series: int = 1) -> Self:
        """Return the timeline of empty series whose rows are numbered from 0."""
        return cls((Frequency(),), np.full(n_series, -1, np.int64))

    @classmethod
    def concatenate(cls, timelines: list[Self]) -> Self:
        """Return one timeline with the series of all `timelines`."""
        last_ordinals = np.concatenate([timeline.last_ordinals for timeline in timelines])
        shared = timelines[0].frequencies[0]
        if all(timeline.shared_frequency is shared for timeline in timelines):
            return cls((shared,), last_ordinals)
        frequencies = tuple(
            timeline.get_frequency(index)
            for timeline in timelines
            for index in range(len(timeline.last_ordinals))
        )
        return cls(frequencies, last_ordinals)

    @property
    def shared_frequency(self) -> Frequency | None:
        """The frequency of all series, or None if each has its own."""
        return self.frequencies[0] if len(self.frequencies) == 1 else None

    def get_frequency(self, index: int) -> Frequency:
        """Return the frequency of series `index`."""
        return self.shared_frequency or self.frequencies[index]

    def take(self, indices: Any) -> "Timeline":
        """Return the timeline of the series `indices`."""
        if self.shared_frequency:
            return Timeline(self.frequencies, self.last_ordinals[indices])
        return Timeline(tuple(map(self.get_frequency, indices)), self.last_ordinals[indices])

    def iter_groups(self, lengths: np.ndarray) -> Iterator[tuple[Frequency, slice, slice]]:
        """Yield each frequency, the slice of its series, and that of their concatenated rows."""
        if len(self.frequencies) == 1:
            yield self.frequencies[0], slice(None), slice(None)
            return
        for index, start in enumerate(compute_offsets(lengths)):
            rows = slice(start, start + lengths[index])
            yield self.frequencies[index], slice(index, index + 1), rows

    def get_future_ordinals(self, n_steps: int) -> np.ndarray:
        """Return the ordinals of the next steps, of shape (n_series, n_steps)."""
        lengths = np.full(len(self.last_ordinals), n_steps + 1)
        return self.make_ranges(self.last_ordinals, lengths).reshape(len(lengths), -1)[:, 1:]

    def make_ranges(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return the concatenated ordinals of all series, from `starts` on."""
        ranges = [
            frequency.make_ranges(starts[series], lengths[series])
            for frequency, series, _ in self.iter_groups(lengths)
        ]
        return np.concatenate(ranges)

    def advance_by(self, n_steps: int | np.ndarray) -> Self:
        """Return the timeline after `n_steps` more rows, which may differ between the series."""
        if not np.any(n_steps):
            return self
        ordinals = np.column_stack([self.last_ordinals, self.get_future_ordinals(np.max(n_steps))])
        return replace(self, last_ordinals=ordinals[np.arange(len(ordinals)), n_steps])

    def count_steps_to(self, ordinals: np.ndarray) -> np.ndarray:
        """Return the number of steps from the end of each series to its ordinal, or NaN."""
        counts = [
            frequency.count_steps(self.last_ordinals[series], ordinals[series], len(ordinals))
            for frequency, series, _ in self.iter_groups(np.ones(len(ordinals), np.int64))
        ]
        return np.concatenate(counts)


def factorize_ordinals(ordinals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(codes, uniques)`` like ``pandas.factorize(ordinals, sort=True)``."""
    if len(ordinals) >= _MIN_HASH_SIZE:
        return pd.factorize(ordinals, sort=True)
    uniques = np.unique(ordinals)
    return uniques.searchsorted(ordinals), uniques
