"""Per-step targets and sample weights, and their encoding as the outputs of a readout."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import column_or_1d

from .._data.collection import SeriesCollection
from .._io.tables import check_dates_sorted, check_index_aligned
from .._linear_model.classification import (
    apply_class_weight,
    compute_probabilities,
    encode_labels,
    make_class_targets,
    predict_labels,
)
from .._persistence import serializable
from .._time.dates import parse_dates
from .._utils.arrays import compute_offsets, is_series_list, to_numeric_array
from .._utils.columns import decode_dictionary
from .._utils.dataframes import get_pandas_index
from .._utils.validation import check_integers, check_sample_weight, make_invalid_state_error

_NO_TARGET_MESSAGE = "Input y contains NaN at every step. At least one step must have a target."


@serializable
@dataclass(frozen=True)
class StreamTargets:
    """The target and the weight of each step of the concatenated series."""

    values: np.ndarray  # (n_steps, n_outputs), or (n_steps,) class indices if `n_classes` > 0
    sample_mask: (
        np.ndarray
    )  # (n_steps,): True for the steps that are used in the fit, in any output
    weights: np.ndarray | None = None
    n_classes: int = 0
    imputation_scores: np.ndarray | None = None  # (n_outputs,): the R² of the imputed values

    @property
    def is_dense(self) -> bool:
        """True if at least 90% of the steps have a target, so that the targets form a series."""
        return bool(self.sample_mask.mean() >= 0.9)

    def get_ridge_targets(
        self, rows: slice | np.ndarray = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ridge targets and the weights of `rows`. Masked steps have weight 0."""
        values = self.values[rows]
        return (
            make_class_targets(values, self.n_classes) if self.n_classes else values,
            self.sample_mask[rows] * (1.0 if self.weights is None else self.weights[rows]),
        )

    def select_steps(self, rows: np.ndarray) -> "StreamTargets":
        """Return the targets at `rows`."""
        weights = None if self.weights is None else self.weights[rows]
        return StreamTargets(self.values[rows], self.sample_mask[rows], weights, self.n_classes)

    def find_missing_outputs(self) -> np.ndarray:
        """Return the mask of the NaN values at the unmasked steps, whose other outputs have one."""
        if self.n_classes:
            return np.zeros(len(self.values), bool)
        return np.isnan(self.values) & self.sample_mask[:, None]

    def append_steps(self, other: Self) -> Self:
        """Return these targets followed by `other`."""
        weights = None
        if self.weights is not None or other.weights is not None:
            weights = np.concatenate([self.get_ridge_targets()[1], other.get_ridge_targets()[1]])
        values = np.concatenate([self.values, other.values])
        sample_mask = np.concatenate([self.sample_mask, other.sample_mask])
        return replace(self, values=values, sample_mask=sample_mask, weights=weights)

    def compute_range(self) -> np.ndarray:
        """Return the ``(2, n_outputs)`` minimum and maximum over the unmasked steps."""
        values = self.values[self.sample_mask].astype(np.float64)
        return np.array([values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)])

    def mask_washout(self, lengths: np.ndarray, washout: int) -> Self:
        """Return the targets with the first `washout` steps of each series masked."""
        if washout >= lengths.max():
            raise ValueError(
                f"washout={washout} leaves no step to fit on: the longest series has "
                f"{lengths.max()} sample(s). Lower washout, or pass longer series."
            )
        sample_mask = self.sample_mask.copy()
        for offset, length in zip(compute_offsets(lengths), lengths, strict=True):
            sample_mask[offset : offset + min(washout, length)] = False
        if not sample_mask.any():
            raise ValueError(
                f"After a washout of {washout} steps, every target is NaN or has a weight of zero."
            )
        return replace(self, sample_mask=sample_mask)


@serializable
class RegressionEncoding(NamedTuple):
    """The encoding of regression targets: one output per target."""

    shape: tuple[int, ...]  # of the target of one step

    @property
    def n_outputs(self) -> int:
        return math.prod(self.shape)

    def check_state(self) -> None:
        check_integers(1, *self.shape)

    def encode_targets(
        self, y: Any, collection: SeriesCollection, sample_weight: Any = None
    ) -> StreamTargets:
        """Validate the targets of additional steps against this encoding."""
        encoding, targets = fit_regression_encoding(y, collection, sample_weight, allow_empty=True)
        if encoding.n_outputs != self.n_outputs:
            raise ValueError(
                f"y has {encoding.n_outputs} outputs, but the model was fitted with "
                f"{self.n_outputs}."
            )
        return targets

    def decode_targets(self, values: np.ndarray) -> np.ndarray:
        """Return `StreamTargets.values` in the shape of the user's `y`."""
        return values.reshape(len(values), *self.shape)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the prediction for each row of outputs."""
        return self.decode_targets(outputs)

    def make_decoder(self, output: np.ndarray) -> Callable[[], Any]:
        """Return a low-overhead function that decodes the current contents of `output`."""
        return output.copy if self.shape else partial(getitem, output, 0)


@serializable
class ClassEncoding(NamedTuple):
    """The encoding of class labels: one output per class, or a single output for two classes."""

    classes: np.ndarray
    class_weight: dict | str | None = None
    temperature: float | None = None  # of the softmax; None with a custom readout

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def check_state(self) -> None:
        temperature = 1.0 if self.temperature is None else self.temperature
        if self.classes.ndim != 1 or not 0 < temperature < np.inf:
            raise make_invalid_state_error()

    def encode_targets(
        self, y: Any, collection: SeriesCollection, sample_weight: Any = None
    ) -> StreamTargets:
        """Validate the labels of additional steps against `classes`."""
        return fit_class_encoding(y, collection, sample_weight, self.class_weight, self.classes)[1]

    def decode_targets(self, values: np.ndarray) -> np.ndarray:
        """Return the label of each class index."""
        return self.classes[values]

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predicted label for each row of scores."""
        return predict_labels(outputs, self.classes)

    def predict_proba(self, outputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities for each row of scores."""
        assert self.temperature is not None
        return compute_probabilities(outputs, self.temperature)

    def make_decoder(self, output: np.ndarray) -> Callable[[], Any]:
        """Return a low-overhead function that decodes the current contents of `output`."""
        classes = self.classes
        if len(output) > 1:
            return lambda: classes[output.argmax()]
        return lambda: classes[int(output[0] > 0)]


type TargetEncoding = RegressionEncoding | ClassEncoding


def fit_regression_encoding(
    y: Any, collection: SeriesCollection, sample_weight: Any, *, allow_empty: bool = False
) -> tuple[RegressionEncoding, StreamTargets]:
    """Validate regression targets and encode them. With `allow_empty`, all may be missing."""
    values, has_target = parse_values(y, collection, allow_empty=allow_empty)
    weights = parse_weights(sample_weight, collection, has_target)
    sample_mask = has_target if weights is None else has_target & (weights > 0)
    targets = StreamTargets(values.reshape(len(values), -1), sample_mask, weights)
    return RegressionEncoding(values.shape[1:]), targets


def fit_class_encoding(
    y: Any,
    collection: SeriesCollection,
    sample_weight: Any,
    class_weight: dict | str | None,
    classes: Any = None,
) -> tuple[ClassEncoding, StreamTargets]:
    """Validate labels and encode them. `classes` is passed only for incremental learning."""
    is_partial_fit = classes is not None
    labels, has_label = parse_labels(y, collection, allow_empty=is_partial_fit)
    weights = parse_weights(sample_weight, collection, has_label)
    codes = np.zeros(len(has_label), np.intp)
    if has_label.any():
        classes, codes[has_label] = encode_labels(labels, classes)
    if class_weight is not None:
        weights = has_label * (1.0 if weights is None else weights)
        weights = apply_class_weight(
            class_weight, classes, codes, weights, is_partial_fit=is_partial_fit
        )
    sample_mask = has_label if weights is None else has_label & (weights > 0)
    targets = StreamTargets(codes, sample_mask, weights, len(classes))
    return ClassEncoding(classes, class_weight), targets


def parse_values(
    y: Any, collection: SeriesCollection, *, allow_empty: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the regression targets, and a mask of the steps at which any output has one."""
    values = _concatenate_per_step(y, collection, "y")
    matrix = values.reshape(len(values), -1)
    has_target = ~np.isnan(matrix).all(axis=1)
    if (is_infinite := np.isinf(matrix).any(axis=1)).any():
        raise ValueError(f"Row {is_infinite.argmax()} of y is infinite. Use NaN to exclude a step.")
    if not allow_empty and not has_target.any():
        raise ValueError(_NO_TARGET_MESSAGE)
    return values, has_target


def parse_labels(
    y: Any, collection: SeriesCollection, *, allow_empty: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that are not missing, and a mask of the steps that have them."""
    labels = column_or_1d(_concatenate_per_step(y, collection, "y", is_numeric=False), warn=True)
    if labels.dtype.kind == "O":
        has_label = np.fromiter(map(_is_label, labels), bool, len(labels))
        labels = np.array(labels[has_label].tolist())
    else:
        has_label = labels == labels  # False for NaN and NaT
        labels = labels[has_label]
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("y contains infinity, which is not a label. Use NaN to exclude a step.")
    if not allow_empty and not has_label.any():
        raise ValueError(_NO_TARGET_MESSAGE)
    return labels, has_label


def parse_weights(
    sample_weight: Any, collection: SeriesCollection, has_target: np.ndarray
) -> np.ndarray | None:
    """Return one weight per element of `has_target`, or None for equal weights."""
    if collection.is_list and sample_weight is not None and not np.isscalar(sample_weight):
        sample_weight = _concatenate_per_step(sample_weight, collection, "sample_weight")
    return check_sample_weight(sample_weight, has_target)


def _concatenate_per_step(
    data: Any, collection: SeriesCollection, input_name: str, *, is_numeric: bool = True
) -> np.ndarray:
    """Check that `data` has one row per step of each series, and concatenate the series."""
    if data is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if collection.is_list and not (
        (isinstance(data, list | tuple) or is_series_list(data)) and len(data) == len(collection)
    ):
        raise ValueError(
            f"X is a list of {len(collection)} series, so {input_name} must be a list of as many "
            "arrays, each with one row per step. If X is one series, pass it as a 2-D array."
        )
    arrays: list[np.ndarray] = []
    for index, item in enumerate(data if collection.is_list else [data]):
        name = f"Series {index} of {input_name}" if collection.is_list else input_name
        array = (
            to_numeric_array(item, name) if is_numeric else _to_label_array(decode_dictionary(item))
        )
        n_steps = len(collection.series[index])
        if array.ndim not in (1, 2) or len(array) != n_steps or array.size == 0:
            raise ValueError(
                f"{name} has shape {array.shape}, expected one row for each of the {n_steps} steps "
                "in X: the two have inconsistent numbers of samples."
            )
        if collection.step_labels and (pandas_index := get_pandas_index(item)) is not None:
            check_index_aligned(collection.step_labels[index], pandas_index, name)
            check_dates_sorted(parse_dates(pandas_index), name)
        if arrays and array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(f"{name} has shape {array.shape}, but series 0 has {arrays[0].shape}.")
        arrays.append(array)
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _to_label_array(data: Any) -> np.ndarray:
    """Convert labels to an array that preserves missing values."""
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    labels = np.asarray(data)
    # NumPy would turn NaN among strings into the label "nan".
    return np.array(data, object) if labels.dtype.kind == "U" and labels is not data else labels


def _is_label(label: Any) -> bool:
    """Return False for None, for NaN (unequal to itself) and for pd.NA (whose == is not a bool)."""
    is_equal = label is not None and label == label
    return isinstance(is_equal, bool | np.bool_) and bool(is_equal)


def fit_custom_readout(
    estimator: Any,
    features: np.ndarray,
    targets: StreamTargets,
    encoding: TargetEncoding,
    *,
    is_partial_fit: bool,
) -> None:
    """Fit a user-specified readout on `features`, which has one row per unmasked step."""
    mask = targets.sample_mask
    fit_params = {} if targets.weights is None else {"sample_weight": targets.weights[mask]}
    if is_partial_fit and isinstance(encoding, ClassEncoding):
        fit_params["classes"] = encoding.classes
    fit = estimator.partial_fit if is_partial_fit else estimator.fit
    fit(features, encoding.decode_targets(targets.values[mask]), **fit_params)
