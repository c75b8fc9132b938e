"""The ids, times and input format of the series that a forecaster tracks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._persistence import serializable
from .._time.frequency import Timeline
from .._utils.validation import make_invalid_state_error

_CONTAINERS = "single", "list", "dict", "long", "levels"
_LIBRARIES = "numpy", "pandas", "polars", "pyarrow"


@serializable
@dataclass(frozen=True)
class InputFormat:
    """The container and library of the input, in which forecasts are returned.

    The container "long" is a table with id columns; "levels" has the ids in a pandas MultiIndex.
    """

    container: str = "single"
    library: Any = "numpy"
    is_1d: bool = True  # each series is one-dimensional
    id_names: tuple[Any, ...] = ()
    id_dtypes: tuple[Any, ...] = ()  # of each id column, as from `serialize_dtype`
    time_column: Any = None  # None if the times are in the index, or absent
    time_level: int = 0  # position of the times in the MultiIndex
    series_name: Any = None  # name of a pandas Series with a MultiIndex
    time_dtype: Any = None

    def check_state(self) -> None:
        if self.container not in _CONTAINERS or self.library not in _LIBRARIES:
            raise make_invalid_state_error()
        if not 0 <= self.time_level <= len(self.id_names) == len(self.id_dtypes):
            raise make_invalid_state_error()

    @property
    def is_long_table(self) -> bool:
        """Whether all series are in one table."""
        return self.container in ("long", "levels")

    @property
    def has_explicit_times(self) -> bool:
        """Whether time labels are certain to be times, unlike the index of any pandas object."""
        return self.is_long_table or self.time_column is not None


@serializable
@dataclass(frozen=True)
class SeriesIndex:
    """The id and the last observed time of each series, and the format of the forecasts."""

    ids: list[Any]  # unless `has_ids`, the name of each series, which may be None or repeated
    has_ids: bool
    timeline: Timeline
    input_format: InputFormat
    output_dtype: str

    def check_state(self) -> None:
        has_valid_dtype = self.output_dtype in ("float32", "float64")
        if len(self.ids) != len(self.timeline.last_ordinals) or not has_valid_dtype:
            raise make_invalid_state_error()

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def positions(self) -> dict[Any, int]:
        """The position of each series id. Empty unless `has_ids`."""
        return dict(zip(self.ids, range(len(self)), strict=True)) if self.has_ids else {}

    def take(self, indices: np.ndarray) -> Self:
        """Return the index of the series `indices`."""
        ids = [self.ids[index] for index in indices.tolist()]
        return replace(self, ids=ids, timeline=self.timeline.take(indices))
