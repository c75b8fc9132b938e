"""Values for "auto" that follow from the shape of the data, and validation of view parameters.

The values were tuned on two thirds of the 54 data sets of ``benchmarks/accuracy.py`` and, for large
data sets, within the training split of ``benchmarks/heartbeats.py``.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from .._engine import POOLINGS
from .._reservoir.multiscale import N_TAPS
from .views import VIEWS

LARGE_DATASET_SIZE = 2000  # the number of sequences from which the large-data defaults apply
DEFAULT_RESERVOIR_SIZE = 500  # of a transformer that is not inside a predictor

_SMALL_DATASET_POOLINGS = "ppv", "power", "roughness", "max"
_LARGE_DATASET_POOLINGS = "mean", "power", "roughness", "max"
# Other defaults depend on whether the poolings are one of these, not on whether `pooling` is
# "auto". So passing the default poolings explicitly does not change the model.
DEFAULT_POOLINGS = _SMALL_DATASET_POOLINGS, _LARGE_DATASET_POOLINGS


def get_predictor_defaults(is_classifier: bool, n_sequences: int) -> dict[str, Any]:
    """Return the values of "auto" in the transformer of a predictor, for multiscale input."""
    params: dict[str, Any] = {
        "reservoir_size": 768,
        # A ring costs one multiplication per unit, needs no power iteration, and connects units of
        # similar tap spacing.
        "topology": "ring",
        "spectral_radius": 0.4,
        "leak_rate": (0.2, 1.0),
        "segments": 1,
    }
    if is_classifier:  # sharp thresholds are robust; on large data sets, soft ones inform more
        return params | {"input_scaling": 1.0 if n_sequences >= LARGE_DATASET_SIZE else 2.0}
    # Regression targets often depend smoothly on the input, and on its last steps.
    return params | {"input_scaling": 0.4, "pooling": ("mean", "power", "max", "last")}


def is_multiscale(window: int | str, input_weights: Any, n_channels: int) -> bool:
    """Return True for ``window="multiscale"``, unless `input_weights` have another structure."""
    if window != "multiscale" or input_weights is None:
        return window == "multiscale"
    n_steps = input_weights.shape[-1] / n_channels if sparse.issparse(input_weights) else 0
    return n_steps >= N_TAPS and n_steps % 2 == 1


def select_stride(length: int) -> int:
    """Return the stride for multiscale input: 1 below 200 steps, 2 below 800, 3 below 3,200..."""
    return 1 + ((length // 200).bit_length() + 1) // 2


def select_segment_count(n_sequences: int, n_steps: int, n_units: int) -> int:
    """Return the number of pooling segments for sequences of about `n_steps` reservoir steps.

    Two segments help a small reservoir on a large data set. A large one gains more from more units.
    """
    return 2 if n_sequences >= LARGE_DATASET_SIZE and n_steps >= 2 and n_units <= 512 else 1


def resolve_poolings(pooling: Any, n_sequences: int) -> tuple[str, ...]:
    """Return the pooling names. On large data sets, "auto" prefers "mean" to the robust "ppv"."""
    if isinstance(pooling, str) and pooling == "auto":
        is_large = n_sequences >= LARGE_DATASET_SIZE
        return _LARGE_DATASET_POOLINGS if is_large else _SMALL_DATASET_POOLINGS
    names = (pooling,) if isinstance(pooling, str) else tuple(pooling)
    if not names or any(name not in POOLINGS for name in names) or len(set(names)) < len(names):
        raise ValueError(
            f"pooling must be 'auto', or one or more of {POOLINGS} without duplicates, got "
            f"{pooling!r}."
        )
    return tuple(map(str, names))


def resolve_view_weights(views: Any, has_static: bool) -> dict[str, float]:
    """Return the nonzero weights that the parameter `views` specifies, in the order of `VIEWS`."""
    if isinstance(views, str) and views == "auto":
        views = ["values", "static"] if has_static else ["values"]
    elif isinstance(views, str):
        views = [views]
    _check_view_names(views, "views")
    weights = views if isinstance(views, dict) else dict.fromkeys(views, 1.0)
    for weight in weights.values():
        if not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
            raise ValueError(f"Weights in views must be finite and not negative, got {views!r}.")
    weights = {view: float(weights[view]) for view in VIEWS if weights.get(view)}
    if not weights:
        raise ValueError(f"views must contain a view with a weight above 0, got {views!r}.")
    if "static" in weights and not has_static:
        raise ValueError(
            "views contains 'static', but X has no static covariates. Remove that view, or pass a "
            "table with numeric or categorical columns in addition to its sequence columns."
        )
    return weights


def resolve_view_sizes(views: Iterable[str], n_units: int, reservoir_size: Any) -> dict[str, int]:
    """Return the number of units of each view, given `n_units` for the "values" view."""
    specified = reservoir_size if isinstance(reservoir_size, dict) else {}
    sizes = {
        view: int(specified.get(view, round_unit_count(n_units * VIEWS[view].size)))
        for view in views
    }
    return sizes | {"values": n_units}


def round_unit_count(n_units: float) -> int:
    """Round `n_units`, unless it is small, to a multiple of the engine's vector width of 16."""
    return 16 * round(n_units / 16) if n_units >= 32 else max(round(n_units), 1)


def check_view_sizes(sizes: dict[Any, Any]) -> None:
    """Raise ValueError unless a `reservoir_size` dict maps view names to positive ints."""
    _check_view_names(sizes, "reservoir_size")
    if not all(isinstance(size, int | np.integer) and size >= 1 for size in sizes.values()):
        raise ValueError(f"Each value of reservoir_size must be an int of at least 1, got {sizes}.")


def _check_view_names(names: Any, parameter: str) -> None:
    if unknown := [name for name in names if name not in tuple(VIEWS)]:
        raise ValueError(f"{parameter} names {unknown}, but the views are {tuple(VIEWS)}.")
