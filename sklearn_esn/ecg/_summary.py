"""The summary of a labelled recording: heart rate, pauses, runs, and ectopic burden by hour."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ._detection import find_segments

_MIN_RUN_BEATS = 3  # the clinical definition of a run
_N_LISTED_INTERVALS = 3
_MIN_MINUTE_COVERAGE = 30  # seconds of RR intervals that a minute needs to have a heart rate


def format_summary(labels: "pd.DataFrame", classes: Iterable[Any]) -> Iterator[str]:
    """Yield the lines that summarize the table of `label_beats`."""
    rows = labels[labels["unreadable"] != "pause"]
    is_beat = rows["unreadable"] == ""
    # The interval before a beat is unknown after an unreadable segment.
    beats = rows.assign(rr=rows["time"].where(is_beat).diff())[is_beat]
    yield f"Beats: {len(beats):,}, typically {60 / beats['rr'].median():.0f} a minute"
    for name in sorted({*classes, *beats["label"]}, key=lambda name: "NSVFQ".find(str(name))):
        yield f"  {name} {(beats['label'] == name).sum():>8,}"
    yield _format_heart_rate(beats)

    durations = labels["until"] - labels["time"]
    pauses = durations[labels["unreadable"] == "pause"]
    yield f"Pauses of 3 s or more: {len(pauses):,}"
    if len(pauses):
        longest = pauses.nlargest(_N_LISTED_INTERVALS)
        spans = zip(longest, labels["time"][longest.index], strict=True)
    else:
        longest_rr = beats.dropna(subset="rr").nlargest(_N_LISTED_INTERVALS, "rr")
        spans = zip(longest_rr["rr"], longest_rr["time"] - longest_rr["rr"], strict=True)
    texts = [f"{duration:.2f} s at {_format_time(start)}" for duration, start in spans]
    yield f"Longest without a beat: {', '.join(texts)}"
    for name in "SV":
        yield _format_runs(rows, name)

    seconds = durations.groupby(labels["unreadable"]).sum().drop(["", "pause"], errors="ignore")
    if "fibrillation" in seconds:
        start = labels["time"][labels["unreadable"] == "fibrillation"].min()
        yield (
            f"Fast disorganized activity (fibrillation, flutter or motion): "
            f"{seconds.pop('fibrillation'):,.1f} s, first at {_format_time(start)}"
        )
    totals = [f"{total:,.1f} s {cause}" for cause, total in seconds.items()]
    yield f"Unreadable: {', '.join(totals) or 'nothing'}"
    yield f"{'Hour':>6}{'beats':>8}{'rate':>6}{'S':>8}{'V':>8}"
    for hour, group in beats.groupby(beats["time"] // 3600):
        burdens = "".join(f"{(group['label'] == name).mean():>8.1%}" for name in "SV")
        yield f"{hour:>6.0f}{len(group):>8,}{60 / group['rr'].mean():>6.0f}{burdens}"


def _format_heart_rate(beats: "pd.DataFrame") -> str:
    text = f"Heart rate: mean {60 / beats['rr'].mean():.0f}"
    minutes = beats["rr"].groupby(beats["time"] // 60)
    rates = 60 / minutes.mean()[minutes.sum() >= _MIN_MINUTE_COVERAGE]
    if len(rates) > 1:
        for name, minute in ("slowest", rates.idxmin()), ("fastest", rates.idxmax()):
            text += f", {name} minute {rates[minute]:.0f} at {_format_time(60 * minute)}"
    return text


def _format_runs(rows: "pd.DataFrame", name: str) -> str:
    """Describe the runs of class `name`. An unreadable segment is a row, and so ends a run."""
    runs = find_segments((rows["label"] == name).to_numpy())
    lengths = runs[:, 1] - runs[:, 0]
    text = f"{name} runs of {_MIN_RUN_BEATS} or more beats: {(lengths >= _MIN_RUN_BEATS).sum():,}"
    if lengths.max(initial=0) < _MIN_RUN_BEATS:
        return text
    times = rows["time"].to_numpy()[slice(*runs[lengths.argmax()])]
    rate = 60 / np.diff(times).mean()
    return (
        f"{text}, longest {len(times):,} beats at {rate:.0f} a minute at {_format_time(times[0])}"
    )


def _format_time(seconds: float) -> str:
    return f"{seconds // 3600:.0f}:{seconds // 60 % 60:02.0f}:{seconds // 1 % 60:02.0f}"
