"""The search space of a reservoir's "auto" hyperparameters, and transformers for its trials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.collection import SeriesCollection
from .._reservoir.base import OVERRIDING_WEIGHTS, BaseNetworkTransformer
from .search import Params

RESERVOIR_GRIDS: dict[str, Sequence[Any]] = {
    "input_scaling": (0.003, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.5, 5, 10),
    "bias_scaling": (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0),
    "spectral_radius": (0.0, 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0, 1.1, 1.25, 1.4),
    "leak_rate": (0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.85, 1.0),
}
# One point in each of several dynamical regimes, with values in the order of RESERVOIR_GRIDS.
START_POINTS = (
    (0.3, 1.0, 0.9, 1.0),  # mildly nonlinear
    (0.05, 0.2, 0.95, 1.0),  # long linear memory
    (0.5, 0.5, 0.9, 0.3),  # slow
    (0.1, 0.5, 0.3, 1.0),  # nearly memoryless
    (1.5, 1.0, 0.7, 0.85),  # strongly nonlinear
    (1.0, 0.5, 0.9, 0.05),  # very slow
)


def get_auto_param_names(transformer: BaseNetworkTransformer) -> list[str]:
    """Return the hyperparameters that are "auto" and not overridden by user-specified weights."""
    params = transformer.get_params(deep=False)
    return [
        name
        for name in RESERVOIR_GRIDS
        if isinstance(params.get(name), str)
        and params.get(OVERRIDING_WEIGHTS.get(name, "")) is None
    ]


def make_search_space(
    transformer: BaseNetworkTransformer,
    collection: SeriesCollection,
    start_points: Sequence[Sequence[float]] = START_POINTS,
) -> tuple[dict[str, Sequence[Any]], list[Params]]:
    """Return the grid of each "auto" hyperparameter of a fitted transformer, and the starts."""
    # The input_scaling grid assumes an input norm of about 1. It is rescaled by a power of ten if
    # the number or the magnitude of the channels makes the norm very different.
    inputs = transformer.network_.standardize_input(np.concatenate(collection.series))
    norm = math.hypot(*np.fmax.reduce(np.abs(inputs), axis=0, initial=0) / 3)
    factor = 1.0 if 0.1 < norm < 10 or norm < 1e-300 else 10.0 ** -round(math.log10(norm))
    names = get_auto_param_names(transformer)
    scales = {name: factor if name == "input_scaling" else 1.0 for name in names}
    starts = [dict(zip(RESERVOIR_GRIDS, point, strict=True)) for point in start_points]
    return (
        {name: [value * scales[name] for value in RESERVOIR_GRIDS[name]] for name in names},
        [{name: start[name] * scales[name] for name in names} for start in starts],
    )


def clone_with_params[T: BaseNetworkTransformer](transformer: T, params: Params) -> T:
    """Return an unfitted clone with those `params` that are reservoir hyperparameters."""
    reservoir_params = {name: params[name] for name in params if name in RESERVOIR_GRIDS}
    return clone(transformer).set_params(**reservoir_params)


def make_proxy_transformer[T: BaseNetworkTransformer](transformer: T, max_features: int) -> T:
    """Return a non-verbose clone of a fitted transformer, reduced to `max_features` if possible."""
    proxy = clone(transformer).set_params(verbose=False)
    params = transformer.get_params(deep=False)
    fraction = max_features / len(transformer.network_.feature_units)
    per_unit_params = [params.get(name) for name in (*OVERRIDING_WEIGHTS.values(), "leak_rate")]
    is_resizable = all(isinstance(value, tuple) or np.ndim(value) == 0 for value in per_unit_params)
    if fraction < 1 and is_resizable and "reservoir_size" in params:
        proxy.set_params(reservoir_size=max(int(params["reservoir_size"] * fraction), 1))
        if not isinstance(params["density"], str):  # preserve the number of connections per unit
            proxy.set_params(density=min(params["density"] / fraction, 1.0))
    return proxy
