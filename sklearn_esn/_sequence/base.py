"""The steps of `fit` and `predict` that `ReservoirClassifier` and `ReservoirRegressor` share."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from .._base import BaseESNPredictor, unwrap_frozen
from .._data.collection import SeriesCollection
from .._engine import Readout
from .._io.dask_arrays import compute_dask_arrays, is_dask_array, map_sequences, reduce_sequences
from .._io.sequences import LONG_TABLE_HINT, check_input_attributes, validate_sequences
from .._io.tables import check_labels_aligned
from .._linear_model.samples import VALIDATION_SIZE, compute_group_keys
from .._linear_model.statistics import (
    RidgeStatistics,
    accumulate_statistics,
    check_readout_memory,
    merge_statistics,
)
from .._utils.columns import decode_dictionary
from .._utils.dataframes import get_column_names, get_pandas_index, reorder_columns
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .features import FeatureExtractor
from .kernel_evaluator import SequenceTargets
from .selection import select_and_fit_transformer
from .transformer import ReservoirTransformer

_SCORE_CHUNK_VALUES = 2**16  # features converted to float64 at a time, so that they stay in cache
_MAX_TARGET = 1e30  # and its inverse bound the scale of y, which must be representable in float32


class RequiresStatistics:
    """Decorator that hides a method of a fitted estimator that has discarded its statistics.

    scikit-learn's ``available_if`` would replace the error message with a generic one.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if hasattr(estimator, "_statistics") and estimator._statistics is None:
            raise AttributeError(
                f"This {type(estimator).__name__} has no {self._method.__name__}, because fit "
                "discarded the ridge statistics. For incremental learning, fit with "
                "keep_statistics=True, or call partial_fit on an unfitted estimator."
            )
        return self._method.__get__(estimator, owner)


class SequencePredictor(BaseESNPredictor):
    """Base class for a `ReservoirTransformer` followed by a ridge regression on its features."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseESNPredictor._parameter_constraints,
        "keep_statistics": ["boolean"],
    }
    # Groups that are routed to a splitter also apply to the cross-validation inside a fit.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    __metadata_request__partial_fit: ClassVar[dict[str, bool]] = {"groups": True}

    coef_: np.ndarray
    intercept_: Any
    alpha_: float
    validation_score_: float
    _statistics: RidgeStatistics | None
    _min_dtype: str  # of the scores, which otherwise have the dtype of the input

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        if isinstance(unwrap_frozen(self.transformer), ReservoirTransformer):
            tags.input_tags.allow_nan = get_tags(self.transformer).input_tags.allow_nan
        return tags

    def _make_default_transformer(self) -> ReservoirTransformer:
        return ReservoirTransformer()

    def _align_y(self, sequences: SeriesCollection, y: Any, reset: bool, **metadata: Any) -> Any:
        """Return `y` in the column order of `fit`. Reject a pandas index that permutes X's."""
        x_index = sequences.sample_labels
        for name, values in {"y": y, **metadata}.items():
            index = None if x_index is None else get_pandas_index(values)
            if index is not None and len(index) == len(x_index):
                check_labels_aligned(x_index, index, name)
        if reset:
            self._target_names = get_column_names(y)
        names = self._target_names
        return reorder_columns(y, names, "y") if names and len(names) > 1 else y

    def _check_y(self, y: ArrayLike | None, dtype: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = decode_dictionary(y)
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)

    def _fit_transformer(
        self, sequences: SeriesCollection, targets: SequenceTargets
    ) -> np.ndarray | None:
        """Fit `transformer_` and reset the statistics. Return the features if it computed them."""
        self._statistics = None
        self._n_rows_at_alpha_search = 0
        self.transformer_ = self._make_transformer()
        transformer = unwrap_frozen(self.transformer_)
        if not isinstance(transformer, ReservoirTransformer):
            raise TypeError(
                "transformer must be a ReservoirTransformer or a FrozenEstimator of one, got "
                f"{type(transformer).__name__}. Use a Pipeline for any other transformer."
            )
        if transformer is not self.transformer_:  # frozen
            check_is_fitted(transformer)
            return None
        transformer._validate_params()
        return select_and_fit_transformer(transformer, sequences, targets, is_classifier(self))

    def _update_statistics(
        self, sequences: SeriesCollection, targets: SequenceTargets, features: np.ndarray | None
    ) -> RidgeStatistics:
        """Add `sequences` to the ridge statistics. Without `features`, compute them in batches."""
        transformer = unwrap_frozen(self.transformer_)
        extractor = transformer._feature_extractor
        check_readout_memory(len(sequences), extractor.n_features)
        options: dict[str, Any] = {
            # Regression or a user-specified alpha may need an alpha that float32 cannot resolve.
            "use_float32_gram": is_classifier(self) and self.alpha == "auto",
            "subsample_size": VALIDATION_SIZE,
        }
        if features is None:
            sequences = validate_sequences(transformer, sequences, reset=False)
            self._statistics = _accumulate_sequences(
                extractor, sequences, **targets._asdict(), initial=self._statistics, **options
            )
        else:
            self._statistics = accumulate_statistics([(features, *targets)], **options)
        return self._statistics

    def _schedule_alpha(self, n_rows: int) -> float | str:
        """Return the alpha to solve for. The costly "auto" search reruns when `n_rows` doubles."""
        if not isinstance(self.alpha, str):
            return self.alpha
        if n_rows < 2 * self._n_rows_at_alpha_search:
            return self.alpha_
        self._n_rows_at_alpha_search = n_rows
        return self.alpha

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Return the readout's output, ``(n_sequences, n_outputs)``."""
        check_is_fitted(self)
        transformer = unwrap_frozen(self.transformer_)
        sequences = validate_sequences(self, X, reset=False)
        sequences = validate_sequences(transformer, sequences, reset=False)
        readout = Readout(np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_))
        dtype = np.result_type(sequences.dtype, self._min_dtype)
        extractor = transformer._feature_extractor
        if is_dask_array(sequences.series):
            task = partial(_compute_batched_scores, extractor.copy_for_dask(), readout, dtype)
            return map_sequences(task, sequences, np.empty(len(readout.coef), dtype))
        return _compute_batched_scores(extractor, readout, dtype, sequences)

    def _predict_for_scoring(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
        """Return ``(y_true, y_pred, sample_weight)``, aligned and in memory."""
        check_is_fitted(self)
        sequences = validate_sequences(self, X, reset=False)
        y = self._align_y(sequences, y, reset=False, sample_weight=sample_weight)
        return compute_dask_arrays(y, self.predict(sequences), sample_weight)

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "coef_" not in state:
            return
        check_input_attributes(self)
        transformer = unwrap_frozen(self.transformer_)
        n_features = transformer._feature_extractor.n_features
        n_outputs = len(np.atleast_2d(self.coef_))
        output_shape = (n_outputs,) if np.ndim(self.coef_) > 1 else ()
        check_finite_array((*output_shape, n_features), self.coef_)
        check_finite_array(output_shape, self.intercept_)
        check_finite_array((), self.alpha_)
        check_integers(0, self._n_rows_at_alpha_search)
        statistics = self._statistics
        if (
            self._min_dtype not in ("float32", "float64")
            or self.n_channels_in_ != transformer.n_channels_in_
            or (statistics is not None and statistics.n_outputs != n_outputs)
            or (statistics is not None and statistics.n_features != n_features)
        ):
            raise make_invalid_state_error()


def make_sequence_targets(
    sequences: SeriesCollection, Y: np.ndarray, weights: np.ndarray | None, groups: ArrayLike | None
) -> SequenceTargets:
    """Hash `groups`, and check that each sequence has one target and one group."""
    group_keys = None if groups is None else compute_group_keys(groups)
    if len(Y) != len(sequences):
        hint = f" {LONG_TABLE_HINT}" if sequences.is_wide and len(Y) < len(sequences) else ""
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {len(sequences)} sequences and "
            f"{len(Y)} targets. Pass one target per sequence, or use a Stream* estimator for one "
            f"target per time step.{hint}"
        )
    magnitudes = np.abs(Y).max(axis=0)
    is_extreme = (magnitudes > _MAX_TARGET) | ((magnitudes > 0) & (magnitudes < 1 / _MAX_TARGET))
    if is_extreme.any():
        raise ValueError(
            f"The largest absolute value of y is {magnitudes[is_extreme][0]:g}, expected one "
            f"between {1 / _MAX_TARGET:g} and {_MAX_TARGET:g}. Rescale y."
        )
    if group_keys is not None and len(group_keys) != len(sequences):
        raise ValueError(
            f"groups has {len(group_keys)} labels for {len(sequences)} sequences. Pass one label "
            "per sequence."
        )
    return SequenceTargets(Y, weights, group_keys)


def _accumulate_sequences(
    extractor: FeatureExtractor,
    sequences: SeriesCollection,
    Y: np.ndarray,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
    initial: RidgeStatistics | None = None,
    **options: Any,
) -> RidgeStatistics:
    """Return the ridge statistics of `initial` and `sequences`, computing features in batches."""
    targets = SequenceTargets(Y, weights, groups)
    if is_dask_array(sequences.series):
        task = partial(_accumulate_sequences, extractor.copy_for_dask(), **options)
        statistics = reduce_sequences(task, merge_statistics, sequences, **targets._asdict())
        return statistics if initial is None else merge_statistics(initial, statistics)
    feature_batches = extractor.iter_batches(sequences)
    batches = ((features, *targets.select_rows(rows)) for rows, features in feature_batches)
    return accumulate_statistics(batches, initial=initial, **options)


def _compute_batched_scores(
    extractor: FeatureExtractor, readout: Readout, dtype: np.dtype, sequences: SeriesCollection
) -> np.ndarray:
    """Return the scores of in-memory `sequences`, summed in float64 and rounded to `dtype`."""
    chunk_size = max(_SCORE_CHUNK_VALUES // extractor.n_features, 4 * len(readout.coef))
    scores = [
        readout(features[start : start + chunk_size])
        for _, features in extractor.iter_batches(sequences)
        for start in range(0, len(features), chunk_size)
    ]
    return np.concatenate(scores, dtype=dtype)
