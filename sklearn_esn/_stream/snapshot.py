"""The value of ``live().state``."""

from typing import Any, Self

import numpy as np

from .._persistence import deserialize, serialize


class StateSnapshot(np.ndarray):
    """The ``(n_units,)`` state of a reservoir, with all else that its owner's next step reads.

    Copies and pickles retain `owner_state`. The results of arithmetic are plain arrays.
    """

    owner_state: dict[str, Any] | None  # the result of the owner's `_get_state`; never modified

    def __new__(cls, unit_states: np.ndarray, owner_state: dict[str, Any] | None) -> Self:
        snapshot = unit_states.view(cls)
        snapshot.owner_state = owner_state
        return snapshot

    def __array_finalize__(self, source: Any) -> None:
        self.owner_state = getattr(source, "owner_state", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return StateSnapshot, (np.array(self), None), serialize(self.owner_state)

    def __setstate__(self, owner_state: Any) -> None:
        self.owner_state = deserialize(owner_state)
