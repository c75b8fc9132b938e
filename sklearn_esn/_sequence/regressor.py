"""`ReservoirRegressor`: one or more target values per sequence."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .._base import atomic_fit
from .._data.collection import SeriesCollection
from .._io.sequences import validate_sequences
from .._linear_model.statistics import RidgeStatistics
from .._linear_model.validation import fit_ridge_cv
from .._utils.validation import check_sample_weight
from .base import RequiresStatistics, SequencePredictor, make_sequence_targets
from .kernel_evaluator import SequenceTargets


class ReservoirRegressor(RegressorMixin, SequencePredictor):
    """Predict target values for whole sequences with reservoir features and a ridge readout.

    A `ReservoirTransformer` computes the features for a ridge regression. Features are computed and
    accumulated in batches, so large data sets need no full feature matrix. `X` may have any form
    that the transformer accepts, including sequences of unequal length.

    Parameters
    ----------
    transformer : ReservoirTransformer or FrozenEstimator of one, default=None
        It is cloned unless it is frozen. None is ``ReservoirTransformer()``. `fit` selects its
        "auto" parameters, the view and channel weights by cross-validation: see
        :doc:`/reference/sequence_models`.
    alpha : float or "auto", default="auto"
        The regularization strength, as in :class:`~sklearn.linear_model.Ridge`. "auto" minimizes
        the leave-one-out error. All outputs share it, and count equally whatever their units.
    fit_intercept : bool, default=True
        Fit an intercept, which is not penalized.
    random_state : int, RandomState or None, default=None
        If not None, replaces the `random_state` of the cloned transformer.
    keep_statistics : bool, default=False
        Retain the ridge statistics and the features of some training sequences after `fit`, so
        that `partial_fit` can continue. They can take hundreds of megabytes.

    Attributes
    ----------
    transformer_ : ReservoirTransformer or FrozenEstimator
        The fitted transformer. Its parameters hold the selected values.
    coef_ : ndarray of shape (outputs, features), or (features,) for a 1-D `y`
        The readout's weights.
    intercept_ : ndarray of shape (outputs,), or float for a 1-D `y`
        The readout's intercepts.
    alpha_ : float
        The regularization strength that was used.
    validation_score_ : float
        The leave-one-out R² on the training sequences. The same sequences selected the views and
        alpha, so it is optimistic on small data sets.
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
    ReservoirClassifier : One label per sequence.
    StreamRegressor : One value per time step.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import ReservoirRegressor
    >>> periods = np.linspace(2, 6, 41)
    >>> waves = np.sin(np.arange(100) / periods[:, None])
    >>> model = ReservoirRegressor(random_state=0).fit(waves[::2], periods[::2])
    >>> bool(model.score(waves[1::2], periods[1::2]) > 0.95)
    True
    """

    def __init__(
        self,
        transformer: Any = None,
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        random_state: Any = None,
        *,
        keep_statistics: bool = False,
    ) -> None:
        self.transformer = transformer
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.random_state = random_state
        self.keep_statistics = keep_statistics

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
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
        y : array-like of shape (sequences,) or (sequences, outputs)
            The target values.
        sample_weight : array-like of shape (sequences,), default=None
            Weights for the readout, and for the selection of views and channels.
        groups : array-like of shape (sequences,), default=None
            Group labels, such as the patient or the source recording. All internal
            cross-validation holds out a group as a whole, as it does duplicate sequences.

        Returns
        -------
        self : ReservoirRegressor
            The fitted regressor.
        """
        sequences = validate_sequences(self, X, reset=True)
        targets, y_ndim = self._validate_targets(sequences, y, sample_weight, groups, reset=True)
        features = self._fit_transformer(sequences, targets)
        statistics = self._update_statistics(sequences, targets, features)
        del features  # lowers the solver's peak memory
        self._fit_readout(statistics, y_ndim)
        if not self.keep_statistics:
            self._statistics = None
        return self

    @RequiresStatistics
    @atomic_fit
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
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
        y : array-like of shape (sequences,) or (sequences, outputs)
            The target values.
        sample_weight : array-like of shape (sequences,), default=None
            Weights for the readout.
        groups : array-like of shape (sequences,), default=None
            As in `fit`. A label identifies the same group in every call.

        Returns
        -------
        self : ReservoirRegressor
            The fitted regressor.
        """
        reset = not hasattr(self, "coef_")
        sequences = validate_sequences(self, X, reset=reset)
        targets, y_ndim = self._validate_targets(sequences, y, sample_weight, groups, reset)
        features = self._fit_transformer(sequences, targets) if reset else None
        statistics = self._update_statistics(sequences, targets, features)
        del features  # lowers the solver's peak memory
        self._fit_readout(statistics, y_ndim if reset else self.coef_.ndim)
        return self

    def _validate_targets(
        self,
        sequences: SeriesCollection,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        reset: bool,
    ) -> tuple[SequenceTargets, int]:
        """Return 2-D float64 targets, and the number of dimensions of `y`."""
        y = self._align_y(sequences, y, reset, sample_weight=sample_weight, groups=groups)
        y = self._check_y(y, dtype="numeric")
        Y = y.astype(np.float64).reshape(len(y), -1)
        is_small_integer = y.dtype.kind != "f" and np.abs(Y).max() < 2**16
        fits_float32 = is_small_integer or y.dtype.type in (np.float16, np.float32)
        self._min_dtype = "float32" if fits_float32 else "float64"
        weights = check_sample_weight(sample_weight, Y)
        return make_sequence_targets(sequences, Y, weights, groups), y.ndim

    def _fit_readout(self, statistics: RidgeStatistics, y_ndim: int) -> None:
        alpha = self._schedule_alpha(statistics.n_rows)
        readout, self.alpha_, holdout = fit_ridge_cv(statistics, alpha, self.fit_intercept)
        self.coef_ = readout.coef[0] if y_ndim == 1 else readout.coef
        self.intercept_ = readout.intercept[0] if y_ndim == 1 else readout.intercept
        self.validation_score_ = holdout.compute_r2()

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted values for each sequence.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.

        Returns
        -------
        values : ndarray of shape (sequences,) or (sequences, outputs)
            Shaped like `y` in `fit`. The dtype is float32 only if it represents both `X` and `y`.
        """
        scores = self._compute_scores(X)
        return scores[:, 0] if self.coef_.ndim == 1 else scores

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of `predict`.

        Parameters
        ----------
        X : array-like of shape (sequences, time) or (sequences, time, channels), list or table
            The sequences.
        y : array-like of shape (sequences,) or (sequences, outputs)
            The true values.
        sample_weight : array-like of shape (sequences,), default=None
            The weight of each sequence.

        Returns
        -------
        score : float
            1 for perfect predictions, and 0 for predicting the mean.
        """
        y_true, y_pred, sample_weight = self._predict_for_scoring(X, y, sample_weight)
        return float(r2_score(y_true, y_pred, sample_weight=sample_weight))
