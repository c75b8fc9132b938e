"""Validation of the time labels of a `ParsedTable`, and alignment of its rows to a regular grid.

`missing` is the forecaster's parameter: "zero" and "unknown" allow missing dates, and "error"
rejects them. None also rejects them, for input to which that parameter does not apply.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._time.dates import NANOSECONDS_PER_UNIT
from .._time.frequency import Frequency, Timeline, factorize_ordinals
from .._time.inference import infer_frequency, infer_time_format
from .._utils.arrays import compute_offsets
from .._utils.memory import check_memory
from .panel_parser import ParsedTable

_BYTES_PER_ROW = 100  # memory estimate for series whose missing dates are inserted
# Up to this many rows are taken as typos if a gap of this many usual gaps isolates them. A year of
# monthly data exceeds it, and a week of holidays does not.
_MAX_ISOLATED_ROWS = 2
_MIN_ISOLATING_GAP = 10


class TimeAlignment(NamedTuple):
    """The positions of a table's rows in concatenated series that have one row per step."""

    row_indices: np.ndarray | None  # the position of each input row; None for the identity
    lengths: np.ndarray
    time_ordinals: np.ndarray  # of every step
    timeline: Timeline  # after the last step


def align_to_time_grid(
    table: ParsedTable, missing: str | None, fitted: Frequency | None = None, end_times: Any = None
) -> TimeAlignment:
    """Align series that are given from their start.

    The step is that of the `fitted` frequency if the times are of its kind, or else is inferred.
    If `table` is a partition of a long table, `end_times` holds the last time of every partition.
    """
    if isinstance(table.times, list):
        alignments = [align_to_time_grid(part, missing) for part in _iter_series(table)]
        return _concatenate_alignments(alignments)
    n_series = len(table.lengths)
    if table.times is None:
        return _align_by_position(Timeline.make_undated(n_series), table.lengths)
    _check_no_missing_times(table)
    frequency = infer_time_format(table.times, is_time=_has_explicit_times(table))
    if (ordinals := frequency.to_ordinals(table.times)) is None:
        if _has_explicit_times(table):
            raise ValueError(
                f"The times of {table.input_name}, such as {table.times[0]!r}, are neither dates "
                "nor numbers. Convert them, for example with pandas.to_datetime(times, format=...)."
            )
        return _align_by_position(Timeline((frequency,), np.full(n_series, -1)), table.lengths)
    if not frequency.is_temporal:
        frequency = infer_frequency(frequency, ordinals, table.lengths, table.input_name)
        before_start = ordinals[table.lengths.cumsum() - 1] - frequency.step * table.lengths
        return _align_by_position(Timeline((frequency,), before_start), table.lengths)

    order, ordinals = _sort_by_time(table, frequency, ordinals)
    if fitted is None or (fitted.kind, fitted.scale) != (frequency.kind, frequency.scale):
        frequency = infer_frequency(
            frequency,
            ordinals,
            table.lengths,
            table.input_name,
            declared_offset=table.declared_offset,
            allow_business_offsets=missing != "zero",
        )
    elif frequency.kind != "period":
        frequency = replace(frequency, step=fitted.step)
    timeline = Timeline((frequency,), np.zeros(n_series, np.int64))
    is_new = np.ones(n_series, bool)
    return _align_by_time(table, order, ordinals, timeline, is_new, missing, end_times)


def align_continuation(
    table: ParsedTable, timeline: Timeline, missing: str | None, is_new: np.ndarray | None = None
) -> TimeAlignment:
    """Align rows that follow `timeline`. Series with `is_new` use only its frequency."""
    if is_new is None:
        is_new = np.zeros(len(timeline.last_ordinals), bool)
    frequency = timeline.shared_frequency
    if isinstance(table.times, list) or frequency is None:
        alignments = [
            align_continuation(part, timeline.take([index]), missing, is_new[[index]])
            for index, part in enumerate(_iter_series(table))
        ]
        return _concatenate_alignments(alignments)
    if (ordinals := _read_ordinals(table, frequency)) is not None:
        order, ordinals = _sort_by_time(table, frequency, ordinals)
        return _align_by_time(table, order, ordinals, timeline, is_new, missing)
    if is_new.any():
        if frequency.is_temporal:
            raise ValueError(
                f"The new {table.describe_series(is_new.argmax())} has no dates, but the fitted "
                "series do. Add its dates."
            )
        timeline = Timeline((frequency,), np.where(is_new, -frequency.step, timeline.last_ordinals))
    if not frequency.is_temporal and _has_dates(table):  # they still order the rows
        by_time = align_to_time_grid(table, missing)
        return _align_by_position(timeline, by_time.lengths, by_time.row_indices)
    return _align_by_position(timeline, table.lengths)


def find_first_ordinals(table: ParsedTable, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
    """Return the earliest ordinal of each series, and a mask of the series that have times."""
    if isinstance(table.times, list) or len(timeline.frequencies) > 1:
        results = [
            find_first_ordinals(part, timeline.take([index]))
            for index, part in enumerate(_iter_series(table))
        ]
        first_ordinals, has_times = zip(*results, strict=True)
        return np.concatenate(first_ordinals), np.concatenate(has_times)
    if (ordinals := _read_ordinals(table, timeline.frequencies[0])) is None:
        return timeline.last_ordinals, np.zeros(len(timeline.last_ordinals), bool)
    offsets = compute_offsets(table.lengths)
    return np.minimum.reduceat(ordinals, offsets), np.ones(len(offsets), bool)


def count_steps_ahead(table: ParsedTable, timeline: Timeline) -> np.ndarray:
    """Return the lead time of each row: 1 for the step after `timeline`, at most 0 if observed.

    Rows without times follow `timeline`.
    """
    if isinstance(table.times, list) or (frequency := timeline.shared_frequency) is None:
        parts = enumerate(_iter_series(table))
        return np.concatenate([count_steps_ahead(part, timeline.take([i])) for i, part in parts])
    lengths = table.lengths
    offsets = compute_offsets(lengths)
    if (ordinals := _read_ordinals(table, frequency)) is None:
        rows = align_continuation(table, timeline, None).row_indices
        return (np.arange(lengths.sum()) if rows is None else rows) - offsets.repeat(lengths) + 1
    order, ordinals = _sort_by_time(table, frequency, ordinals)
    previous = np.roll(ordinals, 1)
    previous[offsets] = timeline.last_ordinals
    increments = frequency.count_steps(previous, ordinals, len(lengths))
    if (is_off_grid := np.isnan(increments)).any():
        row = is_off_grid.argmax()
        problem = _describe_dst_error(frequency, previous, ordinals) or _describe_step_error(
            frequency, previous[row], ordinals[row], False, None
        )
        raise ValueError(f"The dates of {table.describe_series_at(row)} {problem}.")
    steps = increments.astype(np.int64).cumsum()
    steps -= (steps[offsets] - increments[offsets].astype(np.int64)).repeat(lengths)
    return steps if order is None else steps[order.argsort()]


def check_no_isolated_dates(
    table: ParsedTable, alignment: TimeAlignment, is_placeholder: np.ndarray
) -> None:
    """Raise ValueError if a few rows lie far outside the dates of all others, as after a typo.

    The dates in between would be filled in. Rows with `is_placeholder` may do that on purpose.
    """
    if (frequency := alignment.timeline.shared_frequency) is None:
        return
    codes, ordinals = factorize_ordinals(alignment.time_ordinals)
    codes = codes[alignment.row_indices]
    counts = np.bincount(codes)
    dates = np.flatnonzero(counts)
    if len(dates) < 2:
        return
    gaps = np.diff(dates)
    typical_gap = np.quantile(gaps, 0.5, method="lower") if len(gaps) > 2 else 1
    n_before = counts[dates[:-1]].cumsum()
    n_after = len(codes) - n_before
    # A new date is expected in many series at once. Otherwise only a much longer gap is evidence.
    is_alone = (2 * n_after <= counts[dates[:-1]].max()) & (n_after < n_before)
    has_enough_dates = len(dates) > _MIN_ISOLATING_GAP
    min_long_gap = min(_MIN_ISOLATING_GAP**2, len(dates)) if has_enough_dates else np.inf
    is_long = gaps > typical_gap * np.where(is_alone, _MIN_ISOLATING_GAP, min_long_gap)
    for index in np.flatnonzero(is_long & (np.minimum(n_before, n_after) <= _MAX_ISOLATED_ROWS)):
        is_isolated = (codes > dates[index]) == (n_after[index] < n_before[index])
        if (is_suspect := is_isolated & ~is_placeholder).any():
            row = is_suspect.argmax()
            raise ValueError(
                f"The date {frequency.format_time(ordinals[codes[row]])} of "
                f"{table.describe_series_at(row)} is {gaps[index]} steps from the other dates. "
                "Correct it or, if it is right, add the rows in between, with 0 or NaN."
            )


def _is_time_named(table: ParsedTable) -> bool:
    """Return True if the time labels are the column or index that `time_column` names."""
    time_column = table.key_columns.time_column
    return time_column is not None and time_column == table.times.name


def _has_explicit_times(table: ParsedTable) -> bool:
    return table.input_format.has_explicit_times or _is_time_named(table)


def _has_dates(table: ParsedTable) -> bool:
    """Return True if `table` has time labels other than row numbers."""
    if table.times is None:
        return False
    return infer_time_format(table.times, is_time=_has_explicit_times(table)).is_temporal


def _check_no_missing_times(table: ParsedTable) -> None:
    if table.times.hasnans and (_has_explicit_times(table) or _has_dates(table)):
        series = table.describe_series_at(np.argmax(table.times.isna()))
        raise ValueError(f"A row of {series} has a missing date. Set it or drop the row.")


def _read_ordinals(table: ParsedTable, frequency: Frequency) -> np.ndarray | None:
    """Return the ordinal of each row, or None if `table` or `frequency` has only row numbers."""
    if table.times is None or not frequency.is_temporal:
        return None
    _check_no_missing_times(table)
    is_explicit = _has_explicit_times(table)
    if not is_explicit and table.times.dtype.kind in "fiu" and not _has_dates(table):
        return None
    ordinals = frequency.to_ordinals(table.times)
    if ordinals is None and (is_explicit or _has_dates(table)):
        raise ValueError(
            f"The times of {table.input_name}, such as {table.times[0]!r}, do not match the type "
            f"of the earlier times ({frequency.kind}). Convert them to the same type and format."
        )
    return ordinals


def _iter_series(table: ParsedTable) -> Iterator[ParsedTable]:
    """Yield a table for each series, with its times but without columns."""
    is_long = table.input_format.is_long_table
    template = table if is_long else table.with_format(container="single")
    for index, start in enumerate(compute_offsets(table.lengths)):
        times = table.times
        if isinstance(times, list):
            times = times[index]
        elif times is not None:
            times = times[start : start + table.lengths[index]]
        yield replace(
            template,
            columns=[],
            lengths=table.lengths[index : index + 1],
            times=times,
            declared_offset=getattr(times, "freq", None),
            ids=[table.ids[index]],
            input_name=table.input_name if is_long else table.describe_series(index),
        )


def _concatenate_alignments(alignments: list[TimeAlignment]) -> TimeAlignment:
    """Combine the alignments of single series."""
    lengths = np.concatenate([part.lengths for part in alignments])
    row_indices = [
        offset + (np.arange(part.lengths[0]) if part.row_indices is None else part.row_indices)
        for part, offset in zip(alignments, compute_offsets(lengths), strict=True)
    ]
    ordinals = np.concatenate([part.time_ordinals for part in alignments])
    timeline = Timeline.concatenate([part.timeline for part in alignments])
    return TimeAlignment(np.concatenate(row_indices), lengths, ordinals, timeline)


def _align_by_position(
    timeline: Timeline, lengths: np.ndarray, row_indices: np.ndarray | None = None
) -> TimeAlignment:
    """Assign the steps that follow `timeline` to rows without times."""
    ordinals = timeline.frequencies[0].make_ranges(timeline.last_ordinals, lengths + 1)
    ordinals = np.delete(ordinals, compute_offsets(lengths + 1))
    timeline = Timeline(timeline.frequencies, ordinals[lengths.cumsum() - 1])
    return TimeAlignment(row_indices, lengths, ordinals, timeline)


def _sort_by_time(
    table: ParsedTable, frequency: Frequency, ordinals: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the order that sorts each series (None if already sorted), and the sorted ordinals.

    Only a long table or one with a `time_column` may be unsorted. Duplicates are always invalid.
    """
    order = None
    differences = _diff_within_series(ordinals, table.lengths)
    if (differences < 0).any():
        if not (_is_time_named(table) or table.input_format.is_long_table):
            raise _make_order_error(table, frequency, ordinals, np.argmax(differences < 0))
        ranks, uniques = factorize_ordinals(ordinals)
        series_indices = np.arange(len(table.lengths)).repeat(table.lengths)
        order = np.argsort(series_indices * len(uniques) + ranks)
        ordinals = ordinals[order]
        differences = _diff_within_series(ordinals, table.lengths)
    if not differences.all():
        raise _make_order_error(table, frequency, ordinals, np.argmax(differences == 0))
    return order, ordinals


def _diff_within_series(ordinals: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return ``np.diff(ordinals)``, with 1 at the boundaries between series."""
    differences = np.diff(ordinals)
    differences[compute_offsets(lengths)[1:] - 1] = 1
    return differences


def _make_order_error(
    table: ParsedTable, frequency: Frequency, ordinals: np.ndarray, row: Any
) -> ValueError:
    first, second = map(frequency.format_time, ordinals[row : row + 2])
    if first == second:
        problem = f"{second} is a duplicate"
        hint = "Aggregate or drop the repeated rows."
    else:
        problem = f"{second} comes after {first}"
        hint = "Sort the rows by date."
    if table.input_format.container == "single" and len(np.unique(ordinals)) < len(ordinals):
        hint = "For several series, set id_column. Otherwise aggregate or drop the repeated rows."
    series = table.describe_series_at(row)
    return ValueError(f"The dates of {series} must be in increasing order, but {problem}. {hint}")


def _align_by_time(
    table: ParsedTable,
    order: np.ndarray | None,
    ordinals: np.ndarray,
    timeline: Timeline,
    is_new: np.ndarray,
    missing: str | None,
    end_times: Any = None,
) -> TimeAlignment:
    """Check the result of `_sort_by_time` against `timeline`, and insert the missing steps."""
    frequency = timeline.frequencies[0]
    lengths = table.lengths
    offsets = compute_offsets(lengths)
    origins = np.where(is_new, ordinals[offsets], timeline.last_ordinals)
    if (overlaps := ~is_new & (ordinals[offsets] <= origins)).any():
        index = overlaps.argmax()
        raise ValueError(
            f"The dates of {table.describe_series(index)} overlap with those already seen: they "
            f"start at {frequency.format_time(ordinals[offsets[index]])}, but the last observed "
            f"date is {frequency.format_time(origins[index])}. Pass only later rows."
        )
    previous = np.roll(ordinals, 1)
    previous[offsets] = origins
    step_counts = frequency.count_steps(previous, ordinals, len(lengths))  # NaN if off the grid
    step_counts[offsets[is_new]] += 1
    allows_missing = missing in ("zero", "unknown")
    if (is_invalid := ~(step_counts >= 1) if allows_missing else step_counts != 1).any():
        row = is_invalid.argmax()
        problem = _describe_dst_error(frequency, previous, ordinals)
        if problem is None:
            is_gap = step_counts[row] > 1
            problem = _describe_step_error(frequency, previous[row], ordinals[row], is_gap, missing)
        raise ValueError(f"The dates of {table.describe_series_at(row)} {problem}.")

    last_ordinals = ordinals[offsets + lengths - 1]
    n_trailing = np.zeros(len(lengths), np.int64)
    if allows_missing and table.input_format.is_long_table:
        n_trailing = _count_trailing_steps(frequency, last_ordinals, end_times)
    row_indices = None
    if n_trailing.any() or (step_counts > 1).any():
        n_bytes = _BYTES_PER_ROW * (step_counts.sum() + n_trailing.sum())
        description = f"Inserting the missing dates of {table.input_name}"
        check_memory(n_bytes, description, "Look for a mistyped date.")
        step_counts = step_counts.astype(np.int64)
        row_indices = step_counts.cumsum() - 1 + np.repeat(compute_offsets(n_trailing), lengths)
        lengths = np.add.reduceat(step_counts, offsets) + n_trailing
        # The origin of a continued series is its last observed time, which is not a new row.
        grid = frequency.make_ranges(origins, lengths + ~is_new)
        grid = np.delete(grid, compute_offsets(lengths + ~is_new)[~is_new])
        grid[row_indices] = ordinals
        ordinals = grid
        last_ordinals = grid[lengths.cumsum() - 1]
    if order is not None:
        sorted_indices = np.arange(len(order)) if row_indices is None else row_indices
        row_indices = np.empty_like(order)
        row_indices[order] = sorted_indices
    return TimeAlignment(row_indices, lengths, ordinals, Timeline((frequency,), last_ordinals))


def _count_trailing_steps(
    frequency: Frequency, last_ordinals: np.ndarray, end_times: Any
) -> np.ndarray:
    """Return the number of steps from the end of each series to the end of the long table."""
    ends = None if end_times is None else frequency.to_ordinals(end_times)
    table_end = np.full(len(last_ordinals), (last_ordinals if ends is None else ends).max())
    step_counts = frequency.count_steps(last_ordinals, table_end, len(last_ordinals) + 1)
    return np.nan_to_num(step_counts).astype(np.int64)


def _describe_dst_error(frequency: Frequency, start: np.ndarray, end: np.ndarray) -> str | None:
    """Return the end of an error message if daylight saving time explains the uneven steps."""
    if frequency.timezone is None:
        return None
    start, end = start[end > start], end[end > start]
    hours = (end - start) * (NANOSECONDS_PER_UNIT[frequency.unit] / 3.6e12)
    local_start, local_end = (frequency.to_times(side).tz_localize(None) for side in (start, end))
    if (local_end - local_start).nunique() == 1 and len(set(hours)) > 1:
        hint = "Drop the time zone with tz_localize(None)"
    elif hours.min() >= 23 and np.isin(hours % 24, (23, 0, 1)).all() and (hours % 24).any():
        hint = "Convert them to the local time zone, for example with tz_convert('Europe/Paris')"
    else:
        return None
    return f"are not evenly spaced, apparently because of daylight saving time. {hint}"


def _describe_step_error(
    frequency: Frequency, start: int, end: int, is_gap: bool, missing: str | None
) -> str:
    """Return the end of an error message for a step that is too long or off the grid."""
    expected = frequency.make_ranges(np.array([start]), np.array([2]))[1]
    mismatch = f"expected {frequency.format_time(expected)}, got {frequency.format_time(end)}"
    if is_gap:
        alternative = ", or fit with missing='zero' or missing='unknown'" if missing else ""
        return f"have a gap: {mismatch}. Add the missing rows{alternative}"
    return (
        f"are not evenly spaced: {mismatch}. Resample them to one frequency, or drop the dates to "
        "treat the rows as evenly spaced"
    )
