"""Timing and table output for the speed benchmarks."""

import math
import time


def measure_time(function):
    """Return the wall time of one call, in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_min_time(function, budget=0.6):
    """Return the minimum time of the calls that fit in `budget` seconds, after a warm-up call.

    The minimum is used because other load on the machine can only add time.
    """
    function()
    min_seconds = math.inf
    total_seconds = 0.0
    n_runs = 0
    while n_runs < 2 or total_seconds < budget:
        seconds = measure_time(function)
        min_seconds = min(min_seconds, seconds)
        total_seconds += seconds
        n_runs += 1
    return min_seconds


def measure_within_budget(function, budget):
    """Like `measure_min_time`, but a call that exceeds `budget` seconds is not repeated."""
    seconds = measure_time(function)
    return seconds if seconds > budget else min(seconds, measure_min_time(function, budget / 2))


def wait_for_idle_threads():
    """Sleep until other libraries' threads stop busy-waiting, which would slow the next timing."""
    time.sleep(0.25)


def format_duration(seconds):
    """Format a duration in s, ms or µs."""
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_row(label, *cells, label_width=44):
    """Print one row of a table."""
    print(f"{label:<{label_width}}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
