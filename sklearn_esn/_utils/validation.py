"""Checks of arguments, of optional dependencies, and of loaded or user-assigned model state."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .sklearn_compat import _check_sample_weight


def make_invalid_state_error() -> ValueError:
    """Return the error for fitted state that `fit` cannot have produced."""
    return ValueError(
        "Invalid model state: the fitted arrays are inconsistent or not finite. The stored model "
        "is corrupt, or a fitted attribute was assigned an incompatible value. Fit the model again."
    )


def check_finite_array(shape: tuple[int, ...], *arrays: Any) -> None:
    """Raise the invalid state error unless all `arrays` are real, finite and of this `shape`."""
    for array in map(np.asarray, arrays):
        if array.shape != shape or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise make_invalid_state_error()


def check_integers(minimum: int, *values: Any) -> None:
    """Raise the invalid state error unless all `values` are integers of at least `minimum`."""
    for value in values:
        if not isinstance(value, int | np.integer) or value < minimum:
            raise make_invalid_state_error()


def check_positive_int(value: Any, name: str) -> int:
    """Return the argument `name` as an int. Raise ValueError unless it is a positive integer."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be an int of at least 1, got {value!r}.")
    return int(value)


def check_sample_weight(sample_weight: ArrayLike | None, y: np.ndarray) -> np.ndarray | None:
    """Return a nonnegative float64 weight for each row of `y`, or None for uniform weights."""
    if sample_weight is None:
        return None
    return _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)


def import_optional(module_name: str, purpose: str, packages: str = "wfdb skops") -> Any:
    """Import a module, or raise ImportError naming `packages` (default: the ``wfdb`` extra)."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise ImportError(f"{purpose} requires {module_name}: pip install {packages}") from error
