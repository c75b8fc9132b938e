"""Reading one lead from a CSV file with one sample per row.

A time column, if there is one, validates the sampling rate and reveals dropped rows.
"""

__lazy_modules__ = ["pandas"]

import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from ..datasets._csv import TIMESTAMP, CsvTable
from ..datasets._heartbeats import BEAT_LENGTH
from ._leads import Recording, rank_leads, select_lead
from ._signal import check_fs

_TIME_NAME = re.compile(r"time|(^|[\W_])(m?s|m?secs?|(milli)?seconds?|millis)($|[\W_])", re.I)
_LEAD_KEY_NAME = re.compile(r"(lead|channel|signal|variable)[ _]?(name|id)?", re.I)
_TIME_OF_DAY = r"(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)"
_MAX_LEADS = 20  # more distinct values in a column are samples, not names of leads
_MIN_INSPECTED_ROWS = 2000  # to identify the time columns
_WRAP_PERIODS = (3600, 12 * 3600, 24 * 3600, 2**16, 2**24, 2**32)  # of clocks and counters
_MAX_JITTER = 2  # seconds within which rounded or per-packet timestamps catch up
_MAX_DROPOUT = 6 * 3600  # seconds


class _TimestampColumn(NamedTuple):
    column: int
    name: str  # for error messages
    is_row_counter: bool


def read_csv_lead(table: CsvTable, fs: float | None, lead: str | None) -> Recording:
    if table.n_columns >= BEAT_LENGTH:
        raise ValueError(
            f"its rows have {table.n_columns:,} columns, but a recording has one sample per row. "
            "Segmented beats cannot be labelled, because their RR intervals are unknown."
        )
    if fs is None:
        raise ValueError("a CSV does not specify its sampling rate. Pass it in Hz, as in --fs 250.")
    check_fs(fs)
    names = table.header or [""] * table.n_columns
    first_chunk = next(table.iter_chunks())
    time_columns = _find_time_columns(table, first_chunk, fs)
    other_columns = set(range(table.n_columns)) - {times.column for times in time_columns}
    numeric = sorted(filter(table.is_numeric, other_columns))
    non_empty = [i for i in numeric if first_chunk[i].notna().any()]
    # A column with a lead's name is selected even if it holds text, so that the text is reported.
    column = select_lead(names, lead, sorted(other_columns), fallback=non_empty or numeric)
    for i in other_columns - {column}:
        _check_no_lead_keys(first_chunk[i].dropna(), names[i])

    if time_columns:
        chunks = _iter_regular_samples(table, column, time_columns[0], fs)
    else:  # an empty line is a missing sample, unless every second line is empty
        rows = table.iter_chunks(skip_empty_rows=table.is_double_spaced)
        chunks = (_parse_samples(table, chunk, column) for chunk in rows)
    samples = array("f")  # grows in place; concatenating the chunks would double the peak memory
    with np.errstate(over="ignore"):
        for chunk in chunks:
            samples.frombytes(chunk.astype(np.float32).tobytes())
    signal = np.frombuffer(samples, np.float32)
    n_samples = len(signal) - np.isnan(signal[::-1]).argmin()  # without trailing empty lines
    return Recording(signal[:n_samples], float(fs), names[column] or f"column {column + 1}")


def _check_no_lead_keys(cells: "pd.Series", name: str) -> None:
    """Raise ValueError if a column says to which lead each row belongs."""
    keys = [str(key) for key in cells.unique()[:_MAX_LEADS]]
    is_key = _LEAD_KEY_NAME.fullmatch(name) or len(rank_leads(keys, range(len(keys)))) > 1
    if is_key and 1 < len(keys) < _MAX_LEADS:
        raise ValueError(
            f"line {(cells != cells.iloc[0]).idxmax()}: column {name!r} changes from {keys[0]!r} "
            f"to {keys[1]!r}, so the table is in long format. Pivot it to one column per lead."
        )


def _parse_samples(table: CsvTable, chunk: "pd.DataFrame", column: int) -> np.ndarray:
    """Return a column's numbers. Raise ValueError for a value like 1.144 among counts like 950."""
    values = table.parse_floats(chunk[[column]])[:, 0]
    sizes = abs(values)
    is_fraction = sizes > np.floor(sizes)
    if is_fraction.any() and sizes[is_fraction].min() > 1:
        counts = sizes[~is_fraction & (sizes < 1000)]
        if counts.max(initial=0) > 10 * sizes[is_fraction].max():
            row = is_fraction.argmax()
            raise ValueError(
                f"line {chunk.index[row]}, column {column + 1}: in {values[row]:.3f}, among "
                f"integers, the {table.decimal!r} may mark thousands. Remove thousands separators."
            )
    return values


def _find_time_columns(table: CsvTable, chunk: "pd.DataFrame", fs: float) -> list[_TimestampColumn]:
    """Return the columns that are nearly monotonic in `chunk`, the most informative first."""
    ranked = []
    for i, name in enumerate(table.header or [""] * table.n_columns):
        is_text = not table.is_numeric(i)
        is_time = is_text or bool(_TIME_NAME.search(name))
        times = _parse_times(table, chunk[: max(_MIN_INSPECTED_ROWS, int(5 * fs))], i)
        steps = np.diff(times[~np.isnan(times)])
        n_reversals, n_advances = sorted([(steps < 0).sum(), (steps > 0).sum()])  # either direction
        max_reversals = 0.01 * n_advances if is_time else min(1, 0.01 * n_advances)
        # The resolution of a time may be as coarse as one second.
        min_advances = max(2, 0.6 * len(times) / fs) if is_time else 0.2 * len(times)
        if n_reversals <= max_reversals and n_advances > min_advances:
            is_row_counter = not is_time and np.median(steps) == 1
            rank = not is_time, is_text, is_row_counter
            ranked.append((rank, _TimestampColumn(i, repr(name or i + 1), is_row_counter)))
    return [column for _, column in sorted(ranked)]


def _iter_regular_samples(
    table: CsvTable, lead_column: int, times: _TimestampColumn, fs: float
) -> Iterator[np.ndarray]:
    """Yield the lead in chunks, with NaN inserted for the samples that the timestamps skip."""
    window = int(_MAX_JITTER * fs)
    samples = np.empty(0)  # the last `window` rows are buffered until the rows after them are known
    delays = np.empty(0)  # of each timestamp relative to its row number, in samples
    for chunk, steps in _iter_time_steps(table, times, fs):
        samples = np.r_[samples, _parse_samples(table, chunk, lead_column)]
        delays = np.r_[delays, delays[-1:].sum() + np.cumsum(steps - 1)]
        n_dropped = _count_dropped_rows(delays, window)[len(delays) - len(samples) :]
        yield _insert_missing(samples[:-window], n_dropped[:-window])
        samples = samples[-window:]
        delays = delays[-2 * window :]
    yield _insert_missing(samples, n_dropped[-window:])


def _count_dropped_rows(delays: np.ndarray, window: int) -> np.ndarray:
    """Return the number of rows dropped before each row. Unlike jitter, a drop's delay persists."""
    min_after = ndimage.minimum_filter1d(delays, window, mode="nearest", origin=-(window // 2))
    max_before = ndimage.maximum_filter1d(delays, window, mode="nearest", origin=(window - 1) // 2)
    is_drop = min_after[1:] - max_before[:-1] > 0.5
    return np.r_[0, np.rint(np.diff(min_after)) * is_drop].astype(int)


def _insert_missing(samples: np.ndarray, n_dropped: np.ndarray) -> np.ndarray:
    return np.insert(samples, np.repeat(np.arange(len(n_dropped)), n_dropped), np.nan)


def _iter_time_steps(
    table: CsvTable, times: _TimestampColumn, fs: float
) -> Iterator[tuple["pd.DataFrame", np.ndarray]]:
    """Yield each chunk, and each row's time since the previous row, in sampling periods."""
    last_time = np.nan
    period = None
    for chunk in filter(len, table.iter_chunks()):
        values = pd.Series(np.r_[last_time, _parse_times(table, chunk, times.column)]).ffill()
        last_time = values.iloc[-1]
        steps = np.nan_to_num(np.diff(values))
        period = period or _estimate_sampling_period(abs(steps), times, fs)
        for wrap in _WRAP_PERIODS:
            steps[(steps < -wrap / 2) & (abs(steps + wrap) < 2 * fs * period)] += wrap
        steps /= period
        if (is_invalid := (steps < 0) | (np.cumsum(steps - 1) > _MAX_DROPOUT * fs)).any():
            raise ValueError(
                f"at line {chunk.index[is_invalid.argmax()]} the time decreases, or skips over six "
                "hours. Sort the rows by time, or split the file there. If the rows are in order "
                f"and complete, delete column {times.name}."
            )
        yield chunk, steps


def _estimate_sampling_period(steps: np.ndarray, times: _TimestampColumn, fs: float) -> float:
    """Return the sampling period in the column's unit. Raise ValueError if it contradicts `fs`."""
    if times.is_row_counter:
        return 1
    nonzero = np.flatnonzero(steps)
    median_step = np.median(steps[nonzero])
    steps = steps[nonzero[0] + 1 : nonzero[-1] + 1]
    # A long step may be dropped rows or the start of a packet, so several cutoffs are tried.
    means = np.array([steps[steps <= cutoff * median_step].mean() for cutoff in (1.6, 10, np.inf)])
    errors = abs(np.outer(means, fs / 1000.0 ** np.arange(4)) - 1).min(axis=1)  # s, ms, µs or ns
    if errors.min() < 0.02:
        return means[errors < 0.02][0]
    implied_fs = 10 ** (np.log10(1 / means[1] / 20) % 3) * 20  # in the unit that gives 20 to 20,000
    hint = "name it 'sample' if it counts rows" if median_step == 1 else "delete that column"
    raise ValueError(
        f"the times in column {times.name} advance by {means[1]:.4g} per row, which means "
        f"{implied_fs:.4g} Hz, not {fs:g}. Correct --fs, or {hint}."
    )


def _parse_times(table: CsvTable, chunk: "pd.DataFrame", column: int) -> np.ndarray:
    """Return a column's numbers, or its dates or times of day in seconds; NaN for other text."""
    if table.is_numeric(column):
        return table.parse_floats(chunk[[column]], allow_text=True)[:, 0]
    text = chunk[column].astype("string")
    if not any(column < len(row) and TIMESTAMP.search(row[column]) for row in table.preview):
        return np.full(len(text), np.nan)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if dates.notna().any():
        return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    parts = text.str.replace(",", ".").str.extract(_TIME_OF_DAY).fillna({0: "0"})
    return parts.astype(float).to_numpy() @ [3600, 60, 1]
