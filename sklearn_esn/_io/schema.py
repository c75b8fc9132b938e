"""The role of each column of the forecaster's input, and its encoding as model channels."""

__lazy_modules__ = ["pandas"]

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._persistence import serializable
from .._preprocessing.encoding import one_hot_encode
from .._utils.arrays import compute_offsets, get_compute_dtype, locate_row
from .._utils.columns import OBJECT_DTYPE, check_text_is_not_numeric, to_numbers
from .._utils.memory import check_memory
from .._utils.validation import check_integers, make_invalid_state_error
from .panel_parser import COVARIATE_PARAMETERS, ParsedTable, to_label_tuple

_MAX_CATEGORIES = 64  # one-hot channels per column; less frequent categories are all zeros


@serializable
@dataclass(frozen=True)
class Schema:
    """The columns other than ids and times, by position, and their roles.

    A numeric column is one channel. A categorical column has one channel per category.
    """

    n_columns: int
    column_names: list[Any] | None
    future_columns: tuple[int, ...] = ()  # in the order of exog_columns, and of an unnamed `future`
    past_columns: tuple[int, ...] = ()
    static_columns: tuple[int, ...] = ()
    categories: tuple[tuple[int, list[Any]], ...] = ()  # (column, its categories)
    selected_targets: tuple[int, ...] = ()  # if there are any, columns without a role are ignored
    complete_columns: tuple[int, ...] = ()  # the categorical ones that had no null during fit

    def check_state(self) -> None:
        used = self.target_columns + self.covariate_columns
        check_integers(0, self.n_columns, *used, *self._categories_by_column)
        if len(set(used)) < len(used) or not self.target_columns or max(used) >= self.n_columns:
            raise make_invalid_state_error()
        if self.column_names is not None and len(self.column_names) != self.n_columns:
            raise make_invalid_state_error()

    @property
    def covariate_columns(self) -> tuple[int, ...]:
        return *self.future_columns, *self.past_columns, *self.static_columns

    @cached_property
    def dynamic_columns(self) -> tuple[int, ...]:
        """The columns that vary over time, which make up `PanelData.values`.

        They are in input order, except that the targets among them follow `target_columns`.
        """
        targets = dict(zip(sorted(self.target_columns), self.target_columns, strict=True))
        columns = sorted((*targets, *self.future_columns, *self.past_columns))
        return tuple(targets.get(column, column) for column in columns)

    @cached_property
    def target_columns(self) -> tuple[int, ...]:
        others = set(range(self.n_columns)).difference(self.covariate_columns)
        return self.selected_targets or tuple(sorted(others))

    @cached_property
    def target_names(self) -> list[Any]:
        return self.get_names(self.target_columns)

    @cached_property
    def target_channels(self) -> tuple[int, ...]:
        return self.get_channels(self.target_columns)

    @cached_property
    def future_channels(self) -> tuple[int, ...]:
        return self.get_channels(self.future_columns)

    @cached_property
    def _categories_by_column(self) -> dict[int, list[Any]]:
        return dict(self.categories)

    def get_names(self, columns: Sequence[int]) -> list[Any]:
        """Return the names of `columns`, or their positions if the input had no names."""
        return [self._get_name(column) for column in columns]

    def count_channels(self, columns: Sequence[int]) -> int:
        """Return the total number of channels of `columns`."""
        return sum(len(self._categories_by_column.get(column, [None])) for column in columns)

    def get_channels(self, columns: Sequence[int]) -> tuple[int, ...]:
        """Return the channel indices in `PanelData.values` of the dynamic columns `columns`."""
        channels = {}
        stop = 0
        for column in self.dynamic_columns:
            start, stop = stop, stop + self.count_channels([column])
            channels[column] = range(start, stop)
        return tuple(channel for column in columns for channel in channels[column])

    def select_columns(self, table: ParsedTable, columns: Sequence[int]) -> list[Any]:
        """Return `columns` from `table`, by name. Without names, it must have these or all."""
        expected = self.get_names(columns)
        actual = table.column_names
        if self.column_names is not None and actual is not None:
            if set(expected) <= set(actual):
                return [table.columns[actual.index(name)] for name in expected]
            if all(any(isinstance(name, str) for name in names) for names in (actual, expected)):
                raise ValueError(
                    f"{table.input_name} has the columns {actual}, expected {expected}. Columns "
                    "are matched by name: add or rename them."
                )
        if self.selected_targets and len(table.columns) == self.n_columns:
            return [table.columns[column] for column in columns]
        if len(table.columns) != len(columns):
            raise ValueError(
                f"{table.input_name} has {len(table.columns)} features, but StreamForecaster is "
                f"expecting {len(columns)} features as input: the columns {expected}."
            )
        return table.columns

    def get_output_dtype(self, table: ParsedTable) -> str:
        """Return "float32" if all targets in `table` have at most that precision, or "float64"."""
        names = self.column_names
        has_names = names is not None and set(names) <= set(table.column_names or ())
        columns = self.select_columns(table, self.target_columns) if has_names else table.columns
        return get_compute_dtype(columns).name

    def encode_table(
        self, table: ParsedTable, *, require_static: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_rows, n_channels) values and the (n_series, n_static) static covariates.

        Unless `require_static`, a table with names may omit the static columns, which are then NaN.
        """
        names = table.column_names
        static_names = set(self.get_names(self.static_columns))
        has_static = require_static or not names or static_names <= set(names)
        positions = sorted(self.dynamic_columns + (self.static_columns if has_static else ()))
        columns = dict(zip(positions, self.select_columns(table, positions), strict=True))
        dynamic = {column: columns[column] for column in self.dynamic_columns}
        values = self.encode_columns(dynamic, table.input_name)
        if np.isinf(values).any():
            row, channel = np.argwhere(np.isinf(values))[0]
            series, step = locate_row(table.lengths, row)
            column = next(i for i in self.dynamic_columns if channel in self.get_channels([i]))
            raise ValueError(
                f"At step {step} of {table.describe_series(series)}, channel "
                f"{self._get_name(column)!r} is infinite (inf). Clip that value, or replace it "
                "with NaN if it is missing."
            )
        if not (self.static_columns and has_static):
            shape = len(table.lengths), self.count_channels(self.static_columns)
            return values, np.full(shape, np.nan)
        return values, self._encode_static(table, [columns[i] for i in self.static_columns])

    def encode_future(self, table: ParsedTable) -> np.ndarray:
        """Return the (n_rows, n_future_channels) values of `table`, with NaN if unknown."""
        positions = self.future_columns
        columns = dict(zip(positions, self.select_columns(table, positions), strict=True))
        for position in set(positions).intersection(self.complete_columns):
            if (is_null := pd.isna(columns[position])).any():
                raise ValueError(
                    f"Column {self._get_name(position)!r} of "
                    f"{table.describe_series_at(is_null.argmax())} has a null, which it never had "
                    f"during fit. Replace it with one of {self._categories_by_column[position]}."
                )
        values = self.encode_columns(columns, table.input_name)
        if np.isinf(values).any():
            series = table.describe_series_at(np.isinf(values).any(axis=1).argmax())
            raise ValueError(f"A value of {series} is infinite. Replace it with NaN if unknown.")
        return values

    def encode_static(self, table: ParsedTable) -> np.ndarray:
        """Return the (n_series, n_static_channels) static covariates of a table with names."""
        positions = self.static_columns
        if not positions:
            return np.empty((len(table.lengths), 0))
        return self._encode_static(table, self.select_columns(table, positions))

    def _encode_static(self, table: ParsedTable, columns: list[Any]) -> np.ndarray:
        static = {
            position: _reduce_static_column(table, column, self._get_name(position))
            for position, column in zip(self.static_columns, columns, strict=True)
        }
        return self.encode_columns(static, table.input_name)

    def encode_columns(self, columns: dict[int, Any], input_name: str) -> np.ndarray:
        """Stack `columns`, keyed by position, into a float64 array with one-hot categories."""
        n_rows = len(next(iter(columns.values())))
        n_channels = self.count_channels(list(columns))
        hint = "Pass fewer rows or categories."
        check_memory(8 * n_rows * n_channels, f"Reading {input_name}", hint)
        encoded = np.empty((n_rows, n_channels))
        start = 0
        for column, values in columns.items():
            name = self._get_name(column)
            if (categories := self._categories_by_column.get(column)) is None:
                channels = _to_numeric_column(values, name, input_name)[:, None]
            else:
                channels = _encode_categories(values, categories, name, input_name)
            encoded[:, start : start + channels.shape[1]] = channels
            start += channels.shape[1]
        return encoded

    def _get_name(self, column: int) -> Any:
        return column if self.column_names is None else self.column_names[column]


def _reduce_static_column(table: ParsedTable, column: Any, name: Any) -> Any:
    """Return the one value that `column` has in each series, ignoring missing values."""
    codes = pd.factorize(column)[0]
    offsets = compute_offsets(table.lengths)
    min_codes = np.minimum.reduceat(np.where(codes < 0, len(codes), codes), offsets)
    if (varies := min_codes < np.maximum.reduceat(codes, offsets)).any():
        raise ValueError(
            f"The static column {name!r} changes within {table.describe_series(varies.argmax())}. "
            "Move it to exog_columns if its future values are known, or else to past_columns."
        )
    last_observed = np.maximum.reduceat(np.where(codes < 0, 0, np.arange(len(codes))), offsets)
    values = column[np.maximum(last_observed, offsets)]
    if isinstance(values, np.ndarray) and np.isinf(values).any():
        raise ValueError(f"The static column {name!r} of {table.input_name} is infinite (inf).")
    return values


def _encode_categories(column: Any, categories: list, name: Any, input_name: str) -> np.ndarray:
    codes, uniques = pd.factorize(column)
    category_indices = pd.Index(categories, OBJECT_DTYPE).get_indexer(_to_plain_values(uniques))
    if (category_indices < 0).any() and len(categories) < _MAX_CATEGORIES:
        warnings.warn(
            f"Column {name!r} of {input_name} contains {uniques[category_indices.argmin()]!r}, "
            f"which was not seen during fit. It is encoded as none of {categories}.",
            stacklevel=2,
        )
    return one_hot_encode(codes, category_indices, len(categories))


def _to_plain_values(values: Any) -> list[Any]:
    """Return `values` as strings and Python numbers, which can be serialized."""
    return [v if isinstance(v, str | int | float) else str(v) for v in values.tolist()]


def _to_numeric_column(column: Any, name: Any, input_name: str) -> np.ndarray:
    if (numbers := to_numbers(column)) is not None:
        return numbers
    raise ValueError(
        f"Column {name!r} of {input_name} contains {column.dropna()[0]!r}, expected numbers. If it "
        "identifies series, set it as id_column. If it is categorical, list it in static_columns, "
        "exog_columns or past_columns. Otherwise drop it, or set target_columns."
    )


def fit_schema(table: ParsedTable, params: dict[str, Any]) -> Schema:
    """Return the schema of the training data, given the forecaster's `params`."""
    parameters = *COVARIATE_PARAMETERS, "target_columns"
    future, past, static, targets = (
        tuple(_find_column(table, label, parameter) for label in to_label_tuple(params[parameter]))
        for parameter in parameters
    )
    schema = Schema(len(table.columns), table.column_names, future, past, static, (), targets)
    covariates = schema.covariate_columns
    has_no_target = not (schema.target_columns if params["target_columns"] is None else targets)
    if len({*covariates, *targets}) < len(covariates + targets) or has_no_target:
        arguments = [f"{p}={params[p]!r}" for p in parameters if params[p] is not None]
        if not arguments:
            raise ValueError("X has no column to forecast besides its id and time columns.")
        raise ValueError(
            f"{', '.join(arguments)} must name each column once, and leave one to forecast."
        )
    categories = []
    for position in covariates:
        column = table.columns[position]
        if column.dtype.kind in "mM":
            raise ValueError(
                f"Column {schema._get_name(position)!r} of X contains dates, which cannot be a "
                "covariate. Convert them to numbers, or drop the column."
            )
        if not isinstance(column, np.ndarray):
            check_text_is_not_numeric(column, schema._get_name(position), "X")
            categories.append((position, _select_categories(column)))
    complete = tuple(column for column, _ in categories if not table.columns[column].hasnans)
    return replace(schema, categories=tuple(categories), complete_columns=complete)


def _find_column(table: ParsedTable, label: Any, parameter: str) -> int:
    """Return the position in `table.columns` of `label`.

    An int is a position in all of X, unless X has integer labels other than 0, 1, 2 and so on.
    """
    all_names = table.all_column_names or list(range(len(table.columns)))
    names = table.column_names or all_names
    has_integer_labels = any(type(name) is int and name != i for i, name in enumerate(all_names))
    if type(label) is int and not has_integer_labels and -len(all_names) <= label < len(all_names):
        label = all_names[label]
    if isinstance(label, bool) or label not in names:
        available = [
            name for name in all_names if name in names or table.key_columns.is_ignored(name)
        ]
        raise ValueError(f"{parameter} names {label!r}, but X has the columns {available}.")
    return names.index(label)


def _select_categories(column: Any) -> list[Any]:
    """Return the `_MAX_CATEGORIES` most frequent values, sorted as strings."""
    counts = column.value_counts()
    counts = counts[counts > 0]
    pairs = zip(-counts.to_numpy(), _to_plain_values(counts.index), strict=True)
    ranked = sorted(pairs, key=lambda pair: (pair[0], str(pair[1])))
    return sorted((value for _, value in ranked[:_MAX_CATEGORIES]), key=str)
