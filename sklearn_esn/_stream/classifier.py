"""`StreamClassifier`, which predicts a label at every time step."""

from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base import CLASS_WEIGHT_CONSTRAINT, atomic_fit, fitted_property
from .._io.streams import validate_streams
from .._linear_model.classification import (
    check_partial_fit_classes,
    fit_temperature,
    predict_labels,
)
from .._utils.sklearn_compat import Interval, StrOptions
from .base import CUSTOM_READOUT_ALPHA, MAX_SCORING_ROWS, BaseStreamPredictor, TrainingData
from .live_predictor import LivePredictor
from .model import FeedbackConfig, OutputFilter
from .multiscale_search import MultiscaleSearch, make_multiscale_candidate
from .targets import fit_class_encoding, parse_labels, parse_weights
from .transformer import BaseStreamTransformer
from .tuning import MAX_TRIAL_FEATURES, MAX_TRIAL_ROWS, StreamTuner
from .validation import ValidationResult

_SMOOTHING_GRID = (0, 1, 2, 3, 5, 8, 12, 20, 30, 50)  # mean delays tried by smoothing="auto"
_SWITCH_COST = 2  # of a change of the predicted label, relative to a misclassified step


def _available_if_readout_has(method_name: str) -> Any:
    return available_if(lambda self: self.readout is None or hasattr(self.readout, method_name))


class StreamClassifier(ClassifierMixin, BaseStreamPredictor):
    """Map a series, ``(steps, channels)``, to a label at every step, ``(steps,)``.

    A reservoir, and a ridge classifier on its state that is accumulated in batches. Every "auto"
    hyperparameter is tuned by cross-validation, which holds out whole groups, whole series or
    contiguous blocks (see `fit`). A step whose label is NaN or None drives the reservoir but is
    excluded from the fit and the score. Several series are passed as lists, in `X`, `y` and
    `sample_weight`.

    Parameters
    ----------
    transformer : StreamTransformer, MultiscaleStreamTransformer, NVARTransformer or None
        It is cloned, unless it is a `FrozenEstimator`. None, the default, is
        ``StreamTransformer()``. If a `StreamTransformer` specifies nothing about its network but
        the size and the seed, a `MultiscaleStreamTransformer` of that size replaces it where that
        validates better.
    alpha : float or "auto", default="auto"
        The ridge penalty, as in `RidgeClassifier`.
    fit_intercept : bool, default=True
        Whether the readout has an intercept.
    class_weight : dict, "balanced", "sqrt" or None, default=None
        "balanced" gives each class the same total weight, and "sqrt" a total weight proportional
        to the square root of its size.
    washout : int or "auto", default="auto"
        The number of leading steps of each series that are excluded from the fit, while the initial
        transient decays. "auto" is a tenth of the length, and at most 200; but 0 for several
        series, whose transients must be predicted too.
    initial_state : {"auto", "settled", "zero"}, default="auto"
        The state before a series. "settled" is the steady state under the mean input. "auto" is
        "settled", but "zero" with ``standardize_input=False`` and a zero or user-specified bias.
    include_input : bool, default=False
        Append the standardized input to the features of the readout.
    readout : estimator or None, default=None
        Any classifier, such as `LogisticRegression`, in place of ridge. It is cloned and fitted on
        all the states at once, and `alpha` and `fit_intercept` do not apply.
    smoothing : float or "auto", default=0.0
        The mean delay, in steps, of an exponential smoothing of the scores, which makes the labels
        switch less often. "auto" trades switches against errors on held-out steps. It requires the
        ridge readout.
    random_state : int, RandomState or None, default=None
        If set, it replaces that of the transformer and of `readout`.

    Attributes
    ----------
    transformer_ : StreamTransformer, MultiscaleStreamTransformer or NVARTransformer
        The fitted transformer, with the tuned values as its parameters.
    best_params_ : dict
        The tuned hyperparameters of `transformer_`.
    classes_ : ndarray of shape (classes,)
        The sorted labels.
    coef_ : ndarray of shape (classes, features)
        The ridge weights. Two classes have a single row.
    intercept_ : ndarray of shape (classes,) or (1,)
        The ridge intercept.
    alpha_ : float
        The penalty in use.
    temperature_ : float
        Divides the scores before the softmax of `predict_proba`. It is fitted on held-out steps.
    readout_ : estimator
        The fitted `readout`, if there is one, in place of the four attributes above.
    washout_, smoothing_ : int, float
        The values in use.
    validation_score_ : float
        The accuracy on the held-out groups, series or blocks of the training data. It is absent
        with `readout`, or with too few labels.
    n_steps_seen_ : int
        The number of training steps so far.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    ReservoirClassifier : One label for each sequence.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamClassifier, StreamTransformer
    >>> is_fast = np.arange(1500) // 100 % 2 == 1
    >>> wave = np.sin(np.cumsum(np.where(is_fast, 0.9, 0.4)))[:, None]
    >>> labels = np.where(is_fast, "fast", "slow")
    >>> model = StreamClassifier(StreamTransformer(50), random_state=0)
    >>> model.fit(wave[:1000], labels[:1000]).score(wave[1000:], labels[1000:]) > 0.95
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseStreamPredictor._parameter_constraints,
        "class_weight": CLASS_WEIGHT_CONSTRAINT,
        "smoothing": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    }

    classes_ = fitted_property("_model.encoding.classes")
    temperature_ = fitted_property("_model.encoding.temperature")
    coef_ = fitted_property("_model.readout.coef")
    intercept_ = fitted_property("_model.readout.intercept")

    def __init__(
        self,
        transformer: Any = None,
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        class_weight: dict | str | None = None,
        *,
        washout: int | str = "auto",
        initial_state: str = "auto",
        include_input: bool = False,
        readout: Any = None,
        smoothing: float | str = 0.0,
        random_state: Any = None,
    ) -> None:
        self.transformer = transformer
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.washout = washout
        self.initial_state = initial_state
        self.include_input = include_input
        self.readout = readout
        self.smoothing = smoothing
        self.random_state = random_state

    @available_if(BaseStreamPredictor._supports_partial_fit)
    @atomic_fit
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Fit incrementally on the next steps of the series, or on a list of new series.

        The data is buffered, and the scaling, the washout and the tuned hyperparameters are
        selected again whenever the number of targets has doubled, until a selection has used 1,000.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The next steps.
        y : array-like of shape (steps,), or list of them
            The label at each step.
        classes : array-like, default=None
            Every label that will occur. It is required in the first call.
        sample_weight : array-like of shape (steps,), or list of them, default=None
            The weight of each step in the readout.

        Returns
        -------
        self : StreamClassifier
            The updated classifier.
        """
        classes = check_partial_fit_classes(getattr(self, "classes_", None), classes)
        if hasattr(self, "transformer_"):
            return self._update_model(X, y, sample_weight)
        return self._fit_model(self._check_data(X, y, sample_weight, classes), is_partial_fit=True)

    def _check_data(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> TrainingData:
        if self.smoothing not in (0, "auto") and self.readout is not None:
            raise ValueError(
                f"smoothing={self.smoothing!r} requires the ridge readout (readout=None), got "
                f"readout={self.readout!r}."
            )
        collection = validate_streams(self, X, reset=True)
        self.smoothing_ = 0.0  # final with a custom readout
        return collection, *fit_class_encoding(
            y, collection, sample_weight, self.class_weight, classes
        )

    def _fit_transformer(
        self, tuner: StreamTuner, transformer: BaseStreamTransformer, auto_names: list[str]
    ) -> FeedbackConfig:
        """Fit multiscale features or the tuned reservoir, whichever validates better."""
        is_frozen = isinstance(self.transformer, FrozenEstimator)
        multiscale = None if is_frozen else make_multiscale_candidate(transformer)
        alpha = self.alpha if self.readout is None else CUSTOM_READOUT_ALPHA
        search = MultiscaleSearch(tuner, alpha, FeedbackConfig(False, bool(self.include_input)))
        if multiscale is None or not search.validator.has_enough_data:
            return super()._fit_transformer(tuner, transformer, auto_names)

        params, proxy_cost = search.search_params(multiscale)
        if multiscale is not transformer and not search.is_reservoir_pruned(
            transformer, proxy_cost
        ):
            config = super()._fit_transformer(tuner, transformer, auto_names)
            reservoir_cost = search.compute_cost(transformer, self.best_params_)
            if reservoir_cost <= search.compute_cost(multiscale, params):
                return config
        config = super()._fit_transformer(tuner, multiscale.set_params(**params), [])
        self.best_params_ = params
        return config

    def _finalize_ridge_fit(self, tuner: StreamTuner, validation: ValidationResult | None) -> None:
        delay = 0.0 if isinstance(self.smoothing, str) else float(self.smoothing)
        temperature = 1.0
        max_rows = MAX_SCORING_ROWS
        if self.smoothing != 0:  # the scores are filtered step by step
            tuner = replace(tuner, consecutive_rows=True, _samples={})
        if tuner.groups is not None:
            tuner = replace(tuner, scheme="contiguous")
        if self.smoothing != 0 or tuner.groups is not None:  # `validation` has other folds or rows
            validation = None
            max_rows = MAX_TRIAL_ROWS if self.coef_.shape[1] <= MAX_TRIAL_FEATURES else max_rows
        # Run whether alpha was tuned or specified, so that both give the same probabilities.
        result = tuner.validate_model(self._model, self.transformer_, self.alpha_, max_rows)
        if result is not None:
            validation = validation or result
            if isinstance(self.smoothing, str):
                delay = _select_smoothing_delay(validation)
            is_correct = _predict_codes(validation, delay) == validation.sample.codes
            accuracy = np.average(is_correct, weights=validation.sample.weights)
            self.validation_score_ = float(accuracy)
            scores = _smooth_scores(result, delay)
            temperature = fit_temperature(scores, result.sample.y_true, result.sample.weights)
        self.smoothing_ = delay
        self.temperature_ = temperature
        smoother = _make_smoother(delay, len(self.intercept_))
        model = replace(self._get_model(), output_filter=smoother)
        if delay and model.training_end_state is not None:  # continue from the training scores
            state = model.make_initial_state()
            model.compute_outputs(tuner.collection, state)
            end_state = replace(model.training_end_state, levels=state.levels)
            model = replace(model, training_end_state=end_state)
        self._model = model

    @_available_if_readout_has("decision_function")
    def decision_function(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return the class scores at every step, starting from the same state as `predict`.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        history : array-like of shape (steps, channels), or list of them, default=None
            The steps before each series of `X`, to warm up on.

        Returns
        -------
        scores : ndarray of shape (steps, classes), or list of them
            For two classes, only the score of the second, ``(steps,)``.
        """
        model, collection, state = self._prepare_prediction(X, history)
        if model.estimator is None:
            scores = model.compute_outputs(collection, state)
        else:
            scores = model.call_estimator("decision_function", collection, state)
        return collection.format_output(scores.ravel() if scores.size == len(scores) else scores)

    @_available_if_readout_has("predict_proba")
    def predict_proba(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return the class probabilities at every step, starting from the same state as `predict`.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        history : array-like of shape (steps, channels), or list of them, default=None
            The steps before each series of `X`, to warm up on.

        Returns
        -------
        probabilities : ndarray of shape (steps, classes), or list of them
            In the order of ``classes_``.
        """
        model, collection, state = self._prepare_prediction(X, history)
        return collection.format_output(model.predict_proba(collection, state))

    def live(
        self, history: Any = None, forgetting: float = 1.0, probabilities: bool = False
    ) -> LivePredictor:
        """Return an online predictor, which predicts and learns one sample at a time.

        Parameters
        ----------
        history : array-like of shape (steps, channels), default=None
            The steps to warm up on. None starts from the same state as `predict`.
        forgetting : float in (0, 1], default=1.0
            The forgetting factor: each update multiplies the weight of all earlier samples by it.
        probabilities : bool, default=False
            Return the rows of `predict_proba` instead of labels.

        Returns
        -------
        live : LivePredictor
            It has a separate state and readout, and never modifies this estimator.
        """
        check_is_fitted(self)
        return LivePredictor(self, history, forgetting, probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict` over the steps that have a label.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The series.
        y : array-like of shape (steps,), or list of them
            The true labels.
        sample_weight : array-like of shape (steps,), or list of them, default=None
            The weight of each step.

        Returns
        -------
        score : float
            The fraction of those steps that are classified correctly.
        """
        model, collection, state = self._prepare_prediction(X, None)
        y_pred = model.predict(collection, state)
        y_true, has_label = parse_labels(y, collection)
        weights = parse_weights(sample_weight, collection, has_label)
        weights = None if weights is None else weights[has_label]
        return float(accuracy_score(y_true, y_pred[has_label], sample_weight=weights))


def _select_smoothing_delay(result: ValidationResult) -> float:
    """Return the delay that minimizes the cost of out-of-fold errors and label switches."""
    if not result.sample.targets.is_dense:
        return 0.0
    weights = result.sample.weights / result.sample.weights.mean()

    def compute_cost(delay: float) -> float:
        codes = _predict_codes(result, delay)
        n_errors = weights @ (codes != result.sample.codes)
        return n_errors + _SWITCH_COST * np.count_nonzero(np.diff(codes))

    return float(min(_SMOOTHING_GRID, key=compute_cost))


def _predict_codes(result: ValidationResult, delay: float) -> np.ndarray:
    """Return the class indices predicted by the smoothed out-of-fold scores."""
    return predict_labels(_smooth_scores(result, delay), np.arange(result.sample.targets.n_classes))


def _smooth_scores(result: ValidationResult, delay: float) -> np.ndarray:
    n_outputs = result.y_pred.shape[1]
    if (smoother := _make_smoother(delay, n_outputs)) is None:
        return result.y_pred
    lengths = result.sample.lengths
    return smoother.transform(result.y_pred, lengths, np.zeros((len(lengths), n_outputs)))


def _make_smoother(delay: float, n_outputs: int) -> OutputFilter | None:
    """Return the exponential smoother with a mean delay of `delay` steps, or None for 0."""
    decay = delay / (delay + 1)
    return OutputFilter(decay, 1 - decay, np.zeros(n_outputs)) if delay else None
