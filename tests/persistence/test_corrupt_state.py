"""Corrupting any item of a stored model either raises an error on load or has no effect."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse
from support.storage import replace_last_value
from support.stored_models import assert_outputs_equal, iter_outputs, make_fitted_models

from sklearn_esn._persistence import SerializableMixin

MODELS = make_fitted_models()
# These corruptions produce a state that a different fit could also produce.
UNDETECTABLE = [
    "_format_version",
    "_noise_seed",
    "n_steps_seen_",
    "interval_model error_scales shorter",
    "retained_panel values NaN",
    "series_state recent_rows NaN",
    "series_state values NaN",
]


def iter_corrupt_arrays(array):
    for axis in range(array.ndim):
        if array.shape[axis] > 0:
            yield f"longer on axis {axis}", np.concatenate([array, array], axis)
        if array.shape[axis] > 1:
            yield f"shorter on axis {axis}", np.delete(array, 0, axis)
    yield "with another axis", array[..., None]
    if array.size > 0 and array.dtype.kind == "f":
        yield "NaN", replace_last_value(array, np.nan)
        yield "infinite", replace_last_value(array, np.inf)
        yield "complex", array + 1j
        yield "text", np.full(array.shape, "x")
    if array.size > 0 and array.dtype.kind == "i":
        yield "negative", replace_last_value(array, -7)
        yield "too large", replace_last_value(array, np.iinfo(array.dtype).max)
        yield "fractional", array + 0.5


def iter_corrupt_matrices(matrix):
    for item in ("data", "indices", "indptr"):
        for description, array in iter_corrupt_arrays(getattr(matrix, item)):
            copied = copy.copy(matrix)
            setattr(copied, item, array)
            yield f"{item} {description}", copied
    copied = matrix.copy()
    copied.indptr[1] = 2**30
    yield "indptr out of order", copied
    yield "with fewer rows", matrix[:-1]
    yield "transposed to CSC", matrix.T


def iter_corruptions(value):
    """Yield a description and a copy of `value` for each corruption of one nested value."""
    if isinstance(value, SerializableMixin):
        parameters = value.get_params(deep=False) if hasattr(value, "get_params") else {}
        state = value.__getstate__()
        fitted = {name: state[name] for name in state if name not in parameters}
        for description, changed in iter_corruptions(fitted):
            yield description, PickleProxy(type(value), state | changed)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from (
                (f"{key} {description}", value | {key: corrupt})
                for description, corrupt in iter_corruptions(item)
            )
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            for description, corrupt in iter_corruptions(item):
                yield (
                    f"[{index}] {description}",
                    type(value)([*value[:index], corrupt, *value[index + 1 :]]),
                )
    elif sparse.issparse(value):
        yield from iter_corrupt_matrices(value)
    elif isinstance(value, np.ndarray):
        yield from iter_corrupt_arrays(value)
    elif isinstance(value, float):
        yield "NaN", np.nan
    elif isinstance(value, str):
        yield "unknown", "unknown"
    elif isinstance(value, int | np.integer) and not isinstance(value, bool):
        yield from [("negative", -7), ("NaN", np.nan)]


class PickleProxy:
    """An object that unpickles as an instance of `cls` with arbitrary state."""

    def __init__(self, cls, state):
        self.cls = cls
        self.state = state

    def __reduce__(self):
        return object.__new__, (self.cls,), self.state


@pytest.mark.parametrize("name", MODELS)
def test_corrupt_state_is_rejected_or_harmless(name):
    expected = list(iter_outputs(copy.deepcopy(MODELS[name])))
    failures = []
    n_rejected = 0
    for description, model in iter_corruptions(MODELS[name]):
        if any(pattern in description for pattern in UNDETECTABLE):
            continue
        try:
            loaded = pickle.loads(pickle.dumps(model))
        except ValueError as error:
            assert "Invalid model state" in str(error)
            n_rejected += 1
            continue
        try:
            assert_outputs_equal(iter_outputs(loaded), expected, 1e-9)
        except Exception as error:
            failures.append(f"{description}: loads, but then gives {type(error).__name__}")
    assert not failures, "\n".join(failures)
    assert n_rejected > 20
