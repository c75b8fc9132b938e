"""`ReservoirClassifier`: one label per sequence."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d

from .._base import CLASS_WEIGHT_CONSTRAINT, atomic_fit
from .._data.collection import SeriesCollection
from .._io.dask_arrays import map_scores
from .._io.sequences import validate_sequences
from .._linear_model import classification
from .._linear_model.samples import check_no_missing_labels
from .._linear_model.statistics import RidgeStatistics
from .._linear_model.validation import fit_ridge_cv
from .._utils.validation import check_sample_weight, make_invalid_state_error
from .base import RequiresStatistics, SequencePredictor, make_sequence_targets
from .defaults import LARGE_DATASET_SIZE
from .kernel_evaluator import SequenceTargets


class ReservoirClassifier(ClassifierMixin, SequencePredictor):
    """Classify whole sequences with reservoir features and a ridge readout.

    A `ReservoirTransformer` computes the features, and a ridge regression on targets of -1 and 1
    scores each class. Features are computed and accumulated in batches, so large data sets need no
    full feature matrix. `X` may have any form that the transformer accepts, including sequences of
    unequal length.

    Parameters
    ----------
    transformer : ReservoirTransformer or FrozenEstimator of one, default=None
        It is cloned unless it is frozen. None is ``ReservoirTransformer()``. `fit` selects its
        "auto" parameters, the view and channel weights by cross-validation: see
        :doc:`/reference/sequence_models`.
    alpha : float or "auto", default="auto"
        The regularization strength, as in :class:`~sklearn.linear_model.Ridge`. "auto" minimizes
        the leave-one-out error. From 2,000 sequences on, and without class weights or groups, it
        also tunes `intercept_` on the holdout scores, which raises the recall of rare classes.
    fit_intercept : bool, default=True
        Fit an intercept, which is not penalized.
    class_weight : dict, "balanced", "sqrt" or None, default=None
        The weight of each class. "balanced" is inversely proportional to the class frequency, and
        "sqrt" to its square root. `partial_fit` accepts only a dict.
    random_state : int, RandomState or None, default=None
        If not None, replaces the `random_state` of the cloned transformer.
    keep_statistics : bool, default=False
        Retain the ridge statistics and the features of some training sequences after `fit`, so
        that `partial_fit` can continue. They can take hundreds of megabytes.

    Attributes
    ----------
    transformer_ : ReservoirTransformer or FrozenEstimator
        The fitted transformer. Its parameters hold the selected values.
    classes_ : ndarray of shape (classes,)
        The sorted labels. For a multilabel `y`, its column indices.
    multilabel_ : bool
        Whether `y` was a label indicator matrix.
    coef_ : ndarray of shape (classes, features), or (1, features) for two classes
        The readout's weights.
    intercept_ : ndarray of shape (classes,), or (1,) for two classes
        The readout's intercepts.
    alpha_ : float
        The regularization strength that was used.
    validation_score_ : float
        The leave-one-out accuracy on the training sequences. The same sequences selected the views
        and alpha, so it is optimistic on small data sets.
    temperature_ : float
        Divides the scores before the softmax in `predict_proba`.
    n_channels_in_ : int
        The number of channels seen during `fit`.
    channel_names_in_, static_names_in_ : list or None, list
        The names of the channels, if `X` had any, and of the static covariates.
    n_features_in_ : int
        The number of columns of `X` in `fit`, if it was rectangular and 2-D.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    ReservoirRegressor : One value per sequence.
    StreamClassifier : One label per time step.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import ReservoirClassifier
    >>> waves = [np.sin(np.arange(length) / period) for length in (40, 55) for period in (1, 4)]
    >>> model = ReservoirClassifier(random_state=0).fit(waves, ["fast", "slow", "fast", "slow"])
    >>> model.predict([np.cos(np.arange(48) / 4)]).tolist()
    ['slow']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **SequencePredictor._parameter_constraints,
        "class_weight": CLASS_WEIGHT_CONSTRAINT,
    }

    multilabel_: bool

    def __init__(
        self,
        transformer: Any = None,
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        class_weight: dict | str | None = None,
        random_state: Any = None,
        *,
        keep_statistics: bool = False,
    ) -> None:
        self.transformer = transformer
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state
        self.keep_statistics = keep_statistics

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the transformer and the readout.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The training sequences.
        y : array-like of shape (sequences,) or (sequences, labels)
            The class labels, or a multilabel indicator matrix of 0 and 1.
        sample_weight : array-like of shape (sequences,), default=None
            Weights for the readout, and for the selection of views and channels.
        groups : array-like of shape (sequences,), default=None
            Group labels, such as the patient or the source recording. All internal
            cross-validation holds out a group as a whole, as it does duplicate sequences.

        Returns
        -------
        self : ReservoirClassifier
            The fitted classifier.
        """
        sequences = validate_sequences(self, X, reset=True)
        targets = self._encode_targets(sequences, y, sample_weight, groups, reset=True)
        features = self._fit_transformer(sequences, targets)
        statistics = self._update_statistics(sequences, targets, features)
        del features  # lowers the solver's peak memory
        self._fit_readout(statistics)
        if not self.keep_statistics:
            self._statistics = None
        return self

    @RequiresStatistics
    @atomic_fit
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Update the readout with additional sequences.

        The first call fits the transformer, so it needs a representative sample. ``alpha="auto"``
        is selected again whenever the number of sequences has doubled. After `fit`, this method
        requires ``keep_statistics=True``.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            Additional training sequences.
        y : array-like of shape (sequences,) or (sequences, labels)
            The class labels, or a multilabel indicator matrix of 0 and 1.
        classes : array-like of shape (classes,), default=None
            All labels that can occur. Required in the first call, unless `y` is multilabel.
        sample_weight : array-like of shape (sequences,), default=None
            Weights for the readout.
        groups : array-like of shape (sequences,), default=None
            As in `fit`. A label identifies the same group in every call.

        Returns
        -------
        self : ReservoirClassifier
            The fitted classifier.
        """
        reset = not hasattr(self, "classes_")
        if _is_multilabel(y):
            classes = np.arange(np.shape(y)[1])
        fitted_classes = None if reset else self.classes_
        classes = classification.check_partial_fit_classes(fitted_classes, classes)
        sequences = validate_sequences(self, X, reset=reset)
        targets = self._encode_targets(sequences, y, sample_weight, groups, reset, classes)
        features = self._fit_transformer(sequences, targets) if reset else None
        statistics = self._update_statistics(sequences, targets, features)
        del features  # lowers the solver's peak memory
        self._fit_readout(statistics)
        return self

    def _encode_targets(
        self,
        sequences: SeriesCollection,
        y: Any,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        reset: bool,
        classes: np.ndarray | None = None,
    ) -> SequenceTargets:
        """Set `classes_`, and return targets of -1 and 1. Only `partial_fit` passes `classes`."""
        y = self._align_y(sequences, y, reset, sample_weight=sample_weight, groups=groups)
        check_no_missing_labels(y)
        y = self._check_y(y.toarray() if sparse.issparse(y) else y, dtype=None)
        if not reset and _is_multilabel(y) != self.multilabel_:
            raise ValueError(
                f"y has shape {y.shape}, but the earlier y was {'' if self.multilabel_ else 'not '}"
                "multilabel. Call fit to train a new model."
            )
        self.multilabel_ = _is_multilabel(y)
        self._min_dtype = "float32"
        weights = check_sample_weight(sample_weight, y)
        if self.multilabel_:
            if self.class_weight is not None:
                raise ValueError(
                    f"class_weight must be None for a multilabel y, got {self.class_weight!r}. "
                    "Use sample_weight instead."
                )
            self.classes_ = np.arange(y.shape[1])
            Y = classification.make_multilabel_targets(y)
        else:
            self.classes_, codes = classification.encode_labels(column_or_1d(y, warn=True), classes)
            Y = classification.make_class_targets(codes, len(self.classes_))
            weights = classification.apply_class_weight(
                self.class_weight, self.classes_, codes, weights, is_partial_fit=classes is not None
            )
        return make_sequence_targets(sequences, Y, weights, groups)

    def _fit_readout(self, statistics: RidgeStatistics) -> None:
        """Solve the ridge regression, and calibrate its scores on the holdout predictions."""
        alpha = self._schedule_alpha(statistics.n_rows)
        result = fit_ridge_cv(statistics, alpha, self.fit_intercept, same_units=True)
        self.alpha_ = result.alpha
        self.coef_ = result.readout.coef
        self.intercept_ = result.readout.intercept
        holdout = result.holdout
        self.temperature_ = classification.fit_temperature(
            holdout.scores, holdout.targets, holdout.weights, self.multilabel_
        )
        if self._uses_class_offsets(statistics):
            offsets = classification.fit_class_offsets(holdout, self.temperature_)
            self.intercept_ = self.intercept_ + offsets
            holdout = holdout._replace(scores=holdout.scores + offsets)
            self.temperature_ = classification.fit_temperature(
                holdout.scores, holdout.targets, holdout.weights
            )
        self.validation_score_ = classification.compute_holdout_accuracy(holdout, self.multilabel_)

    def _uses_class_offsets(self, statistics: RidgeStatistics) -> bool:
        """Return True for a default readout on many ungrouped, single-label sequences."""
        is_default = self.alpha == "auto" and self.class_weight is None and self.fit_intercept
        is_supported = not (self.multilabel_ or statistics.samples.is_grouped)
        return is_default and is_supported and statistics.n_rows >= LARGE_DATASET_SIZE

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the readout's class scores.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.

        Returns
        -------
        scores : ndarray of shape (sequences, classes), or (sequences,) for two classes
            For two classes, a positive score predicts ``classes_[1]``.
        """
        scores = self._compute_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.

        Returns
        -------
        labels : ndarray of shape (sequences,) or (sequences, labels)
            One of `classes_` per sequence. If multilabel, 1 where a score is positive, else 0.
        """
        scores = self._compute_scores(X)
        if self.multilabel_:
            return (scores > 0).astype(np.int64)
        return map_scores(classification.predict_labels, scores, self.classes_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the softmax of the scores, calibrated on holdout predictions.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.

        Returns
        -------
        probabilities : ndarray of shape (sequences, classes)
            The argmax of each row is the class that `predict` returns. If multilabel, each column
            is the probability of one label.
        """
        scores = self._compute_scores(X)
        if self.multilabel_:
            return map_scores(
                classification.compute_multilabel_probabilities, scores, self.temperature_
            )
        return map_scores(classification.compute_probabilities, scores, self.temperature_)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.
        y : array-like of shape (sequences,)
            The true labels.
        sample_weight : array-like of shape (sequences,), default=None
            The weight of each sequence.

        Returns
        -------
        score : float
            The fraction of correctly classified sequences.
        """
        y_true, y_pred, sample_weight = self._predict_for_scoring(X, y, sample_weight)
        return float(accuracy_score(y_true, y_pred, sample_weight=sample_weight))

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "coef_" in state:
            n_classes = len(self.coef_) if self.multilabel_ else max(len(self.coef_), 2)
            if self.classes_.shape != (n_classes,) or not 0 < self.temperature_ < np.inf:
                raise make_invalid_state_error()
            if self._statistics is not None and (np.abs(self._statistics.samples.Y) != 1).any():
                raise make_invalid_state_error()


def _is_multilabel(y: Any) -> bool:
    return np.ndim(y) == 2 and np.shape(y)[1] > 1
