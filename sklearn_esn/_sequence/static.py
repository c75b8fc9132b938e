"""The "static" view: encoded static covariates, and random tanh units for their interactions."""

__lazy_modules__ = ["pandas"]

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._engine import Network, PoolingConfig
from .._preprocessing.encoding import one_hot_encode
from .._preprocessing.statistics import ChannelStatistics, compute_statistics
from .._utils.arrays import to_numeric_array

_MAX_CATEGORIES = 100  # per column; the most frequent ones are encoded
# Few columns per unit scored better than all columns, on new patients of the MIT-BIH database.
_COLUMNS_PER_UNIT = 4
_OUTLIER_MARGIN = 5  # values are clipped this many widths outside a column's 5% to 95% range

# The covariates of a sequence enter their network as a sequence of one step.
STATIC_POOLING_CONFIG = PoolingConfig(
    is_centered=False, stride=1, washout=0, n_segments=1, poolings=("last",), is_bidirectional=False
)

type StaticColumns = dict[Any, np.ndarray]
type Categories = list[tuple[Any, list[str] | None]]  # column name and labels; None if numeric


def fit_static_encoding(
    columns: StaticColumns, missing: str, row_indices: np.ndarray
) -> tuple[Categories, ChannelStatistics]:
    """Return the categories of each column, and the statistics of each encoded input.

    The statistics' `value_range` holds clipping bounds, so that outliers do not set the scale.
    """
    categories = [(name, _find_categories(column)) for name, column in columns.items()]
    if not get_static_input_names(categories):
        if columns:
            raise ValueError(
                f"No value occurs twice in the columns {list(columns)} of X, so they are row "
                "identifiers, not static covariates. Remove these columns."
            )
        empty = np.empty(0)
        return categories, ChannelStatistics(empty, empty, empty, value_range=np.empty((2, 0)))
    encoded = encode_static(columns, categories, missing, row_indices)
    low, high = np.array([_compute_central_range(column) for column in encoded.T]).T
    margin = np.where(high > low, _OUTLIER_MARGIN * (high - low), np.inf)
    bounds = np.array([low - margin, high + margin])
    statistics = compute_statistics([encoded.clip(bounds[0], bounds[1], out=encoded)])
    return categories, statistics._replace(value_range=bounds)


def get_static_input_names(categories: Categories) -> list[str]:
    """Return a name for each column of `encode_static`."""
    names = []
    for name, labels in categories:
        names += [f"{name}"] if labels is None else [f"{name}_{label}" for label in labels]
    return names


def encode_static(
    columns: StaticColumns, categories: Categories, missing: str, row_indices: np.ndarray
) -> np.ndarray:
    """Return numeric and one-hot columns as float64. Errors refer to `row_indices` in X."""
    parts = [
        _check_numeric_column(columns[name], name, missing, row_indices)
        if labels is None
        else _encode_categorical_column(columns[name], name, labels)
        for name, labels in categories
    ]
    return np.column_stack(parts).astype(np.float64, copy=False)


def draw_static_network(
    n_units: int, statistics: ChannelStatistics, categories: Categories, rng: np.random.Generator
) -> Network:
    """Return a network that maps centered inputs to the scaled inputs and `n_units` tanh units."""
    n_inputs = len(statistics.mean)
    n_columns = len(categories)
    widths = [1 if labels is None else len(labels) for _, labels in categories]
    input_columns = np.arange(n_columns).repeat(widths)
    is_numeric = np.array([labels is None for _, labels in categories])[input_columns]
    # A unit connects to all categories of a column. One-hot inputs are not scaled by their rarity.
    fan_in = min(_COLUMNS_PER_UNIT, n_columns)
    is_connected = (rng.random((n_units, n_columns)).argsort(axis=1) < fan_in)[:, input_columns]
    weights = rng.standard_normal((n_units, n_inputs)) * is_connected / np.sqrt(fan_in)
    nonconstant_mask = (statistics.scale == statistics.std) * 1.0
    input_weights = np.vstack([np.diag(nonconstant_mask), weights * nonconstant_mask])
    input_scale = np.where(is_numeric, statistics.scale, 1.0)
    return Network(
        layers=((n_inputs, "identity"), (n_units, "tanh")),
        input_weights=sparse.csr_array(input_weights),
        recurrent_weights=None,
        bias=np.append(np.zeros(n_inputs), rng.standard_normal(n_units)),
        # The inputs get about the same total variance as the units.
        gain=np.append(np.full(n_inputs, np.sqrt(n_units / n_columns) / 3), np.ones(n_units)),
        input_mean=np.zeros(n_inputs),
        input_scale=input_scale,
        input_bounds=(statistics.value_range - statistics.mean) / input_scale,
    )


def _compute_central_range(column: np.ndarray) -> np.ndarray:
    observed = column[~np.isnan(column)]
    return np.quantile(observed, [0.05, 0.95], method="nearest") if len(observed) else np.zeros(2)


def _find_categories(column: np.ndarray) -> list[str] | None:
    """Return the labels to encode. A label that occurs once would only identify its row."""
    if column.dtype.kind != "O":
        return None
    codes, labels = _factorize_labels(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    ranking = sorted(zip(-counts, labels, strict=True))[:_MAX_CATEGORIES]
    return [label for negative_count, label in ranking if -negative_count > 1]


def _factorize_labels(column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, -1 if missing, and each code's label. 1.0 and True become "1"."""
    codes, values = pd.factorize(column)
    labels = []
    for value in values:
        is_bool = isinstance(value, bool | np.bool_)
        is_integral = is_bool or (isinstance(value, float) and value.is_integer())
        labels.append(str(int(value) if is_integral else value))
    return codes, labels


def _encode_categorical_column(column: np.ndarray, name: Any, categories: list[str]) -> np.ndarray:
    codes, labels = _factorize_labels(column)
    index_of_category = {category: index for index, category in enumerate(categories)}
    indices = [index_of_category.get(label, -1) for label in labels]
    if labels and categories and max(indices) < 0 and column.dtype.kind != "O":
        raise ValueError(
            f"Column {name!r} of X holds numbers, and none is among the categories seen during "
            f"fit, such as {categories[0]!r}. Convert the column to the dtype that it had in fit."
        )
    return one_hot_encode(codes, indices, len(categories))


def _check_numeric_column(
    column: np.ndarray, name: Any, missing: str, row_indices: np.ndarray
) -> np.ndarray:
    values = to_numeric_array(column, f"Column {name!r} of X")
    is_invalid = np.isinf(values) if missing == "carry" else ~np.isfinite(values)
    if is_invalid.any():
        row = is_invalid.argmax()
        hint = "Impute it, or fit with ReservoirTransformer(missing='carry') to use the mean."
        if np.isinf(values[row]):
            hint = "Clip or remove the infinite value."
        raise ValueError(f"Column {name!r} of X is {values[row]} in row {row_indices[row]}. {hint}")
    return values
