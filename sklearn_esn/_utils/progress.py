"""Progress bars for ``verbose=True``."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def track_progress(
    verbose: bool, total: int, unit: str, title: str = "Running the reservoir"
) -> Iterator[Callable[[int], object]]:
    """Yield a thread-safe callback that advances the progress bar by a number of units."""
    if not verbose:
        yield lambda n_units: None
        return
    lock = threading.Lock()
    with tqdm(total=total, desc=title, unit=unit) as bar:

        def add_units(n_units: int) -> None:
            with lock:
                bar.update(n_units)

        yield add_units


@contextmanager
def track_fractional_progress(verbose: bool, title: str) -> Iterator[Callable[[float], object]]:
    """Yield a callback that advances the progress bar by a fraction of the total work."""
    with track_progress(verbose, 100, "%", title) as add_units:
        percent = 0.0

        def add_fraction(fraction: float) -> None:
            nonlocal percent
            displayed_percent = int(percent)
            percent = min(percent + 100 * fraction, 100)
            add_units(int(percent) - displayed_percent)

        yield add_fraction
        add_fraction(1)
