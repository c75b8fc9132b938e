"""Checks of new input against the range in which a fitted predictor is valid.

Input beyond the clipping bounds of the network is an *excursion*. A short one is an outlier: it is
clipped or, if it is far enough to be a fill value, replaced by the previous value. A long one is
a trend or a level shift that the model cannot follow, and is an error.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from struct import Struct

import numpy as np

from .._data.collection import SeriesCollection
from .._engine import Network
from .._preprocessing.imputation import forward_fill
from .._utils.arrays import locate_row
from .._utils.jit import jit_kernel
from .runner import StreamState

# In standard deviations: how far a linear channel extrapolates, and where fill values begin. A
# linear trend reaches it after 85 times the length of the training series.
EXTRAPOLATION_LIMIT = 300.0
# Longer than a sensor glitch or an impact, and short compared with a series.
MAX_EXCURSION_STEPS = 50
SAMPLE = "the sample"  # the `input_name` of a single step, which has no row number


@dataclass(frozen=True)
class InputScreen:
    """The ``(2, n_inputs)`` bounds of valid input, in its original units."""

    clipping_bounds: np.ndarray
    fill_bounds: np.ndarray
    max_excursion_steps: float

    @staticmethod
    @np.errstate(over="ignore")  # an infinite bound is valid
    def from_network(
        network: Network,
        n_inputs: int,
        saturation_limits: np.ndarray | None,
        max_excursion_steps: float,
    ) -> "InputScreen":
        """Return the screen of the first `n_inputs` channels.

        It accepts any value of a channel that was constant, or beyond a finite saturation limit.
        """
        assert network.input_bounds is not None
        is_unchecked = np.tile(network.input_bounds[0] == network.input_bounds[1], (2, 1))
        if saturation_limits is not None:
            is_unchecked[:, :n_inputs] |= np.isfinite(saturation_limits)
        low, high = np.where(is_unchecked, [[-np.inf], [np.inf]], network.input_bounds)
        limit = EXTRAPOLATION_LIMIT
        bounds = np.array([[low, high], [np.minimum(low, -limit), np.maximum(high, limit)]])
        clipping, fill = (network.input_mean + network.input_scale * bounds)[..., :n_inputs]
        return InputScreen(clipping, fill, max_excursion_steps)

    def screen_series(
        self,
        collection: SeriesCollection,
        state: StreamState,
        missing: str,
        *,
        is_learning: bool = False,
    ) -> tuple[SeriesCollection, np.ndarray]:
        """Return `collection` without fill values, and the rows that had one.

        Learning widens the clipping bounds, so only fill values are excursions if `is_learning`.
        The length of the last excursion is stored in `state`.
        """
        bounds = self.fill_bounds if is_learning else self.clipping_bounds
        batches = collection.iter_batches(missing)
        if not any(is_outside(batch.values, bounds).any() for batch, _, _ in batches):
            state.n_excursion_steps = 0
            return collection, np.arange(0)
        screened = []
        fill_masks = []
        messages = []
        for index, series in enumerate(collection.series):
            is_excursion = is_outside(series, bounds)
            steps = np.arange(len(series))
            last_valid_steps = np.where(
                is_excursion.any(axis=1), -state.n_excursion_steps - 1, steps
            )
            durations = steps - np.maximum.accumulate(last_valid_steps)
            if durations.max() > self.max_excursion_steps:
                step = int(np.argmax(durations > self.max_excursion_steps))
                step = max(step - int(durations[step]) + 1, 0)
                raise ValueError(
                    f"{_describe_excursion(collection, index, step, bounds)} The input stays out "
                    f"of range for more than {self.max_excursion_steps} steps, and the model "
                    "cannot extrapolate that far. Fit it on data that covers these values, remove "
                    'their trend, or replace fill values by NaN and set missing="carry".'
                )
            if (durations == 1).any():
                step = int(np.argmax(durations == 1))
                messages.append(_describe_excursion(collection, index, step, bounds))
            is_fill = is_outside(series, self.fill_bounds)
            previous = state.last_inputs[index, : collection.n_channels]
            screened.append(forward_fill(np.where(is_fill, np.nan, series), previous))
            fill_masks.append(is_fill.any(axis=1))
        state.n_excursion_steps = int(durations[-1]) if len(collection) == 1 else 0
        if messages:
            warnings.warn(
                f"{messages[0]} Such outliers are clipped or, beyond {EXTRAPOLATION_LIMIT:g} "
                "standard deviations, replaced by the previous value.",
                stacklevel=5,
            )
        return replace(collection, series=screened), np.flatnonzero(np.concatenate(fill_masks))


def warn_clipped_input(network: Network, collection: SeriesCollection, missing: str) -> None:
    """Warn about the first value of a non-constant channel that `network` clips."""
    if network.input_bounds is None:
        return
    bounds = InputScreen.from_network(network, network.n_channels, None, np.inf).clipping_bounds
    for batch, rows, _ in collection.iter_batches(missing):
        if (is_clipped := is_outside(batch.values, bounds)).any():
            row = rows.start + int(is_clipped.any(axis=1).argmax())
            index, step = locate_row(collection.lengths, row)
            warnings.warn(
                f"{_describe_excursion(collection, index, step, bounds)} Such input is clipped. "
                "Fit on data that covers it, or set input_bounds_ to None.",
                stacklevel=3,
            )
            return


def is_outside(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return True for each value outside the ``(2, n_channels)`` `bounds`, and False for NaN."""
    return (values < bounds[0]) | (values > bounds[1])


def format_location(collection: SeriesCollection, index: int, step: int, input_name: str) -> str:
    """Return the location of a step for a message, such as "row 7 of series 2 of X"."""
    if input_name == SAMPLE:
        return SAMPLE
    return f"row {step} of " + (f"series {index} of " if collection.is_list else "") + input_name


def _describe_excursion(
    collection: SeriesCollection, index: int, step: int, bounds: np.ndarray
) -> str:
    row = collection.series[index][step]
    channel = is_outside(row, bounds).argmax()
    return (
        f"In {format_location(collection, index, step, collection.input_name)}, channel {channel} "
        f"is {row[channel]:.6g}, outside the range that the training data supports, "
        f"[{bounds[0, channel]:.6g}, {bounds[1, channel]:.6g}]."
    )


class BoundedCopy:
    """`run` copies `source` to `destination` if it is within `bounds`, and returns True if so.

    It takes less time than one comparison in NumPy. The arrays are 1-D, contiguous and float64.
    `run` is valid only while this object is alive, because compiled code holds no references.
    """

    def __init__(self, source: np.ndarray, destination: np.ndarray) -> None:
        self.bounds = np.full((2, len(source)), np.nan)  # edit in place; NaN rejects any value
        self._arrays = source, self.bounds, destination
        self.run = _iter_copies(*self._arrays).__next__


@jit_kernel
def _iter_copies(source: np.ndarray, bounds: np.ndarray, destination: np.ndarray) -> Iterator[bool]:
    """Run one `BoundedCopy.run` on each `next`. The caller must keep the arrays alive."""
    while True:
        is_valid = True
        for channel in range(len(source)):
            is_valid &= bounds[0, channel] <= source[channel] <= bounds[1, channel]
        if is_valid:
            for channel in range(len(source)):
                destination[channel] = source[channel]
        yield is_valid


def make_writer(array: np.ndarray) -> Callable[..., None]:
    """Return a low-overhead function that writes its arguments into a float64 array."""
    return partial(Struct(f"{len(array)}d").pack_into, array.data, 0)
