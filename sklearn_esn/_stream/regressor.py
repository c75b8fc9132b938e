"""`StreamRegressor`, which predicts a value at every time step."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base import atomic_fit, fitted_property
from .._data.collection import SeriesCollection
from .._io.streams import validate_streams
from .._utils.sklearn_compat import StrOptions
from .base import MAX_SCORING_ROWS, BaseStreamPredictor, TrainingData
from .imputation import impute_outputs
from .live_predictor import LivePredictor
from .targets import (
    StreamTargets,
    fit_regression_encoding,
    parse_values,
    parse_weights,
)
from .transformer import StreamTransformer
from .tuning import MAX_TRIAL_ROWS, StreamTuner
from .validation import ValidationResult

_MAX_FEEDBACK_OUTPUTS = 8  # with more outputs, output_feedback="auto" tries no feedback


class StreamRegressor(RegressorMixin, BaseStreamPredictor):
    """Map a series, ``(steps, channels)``, to values at every step, ``(steps,[ outputs])``.

    The classical echo state network: a reservoir, and a ridge regression on its state::

        y[t] = coef_ @ h[t] + intercept_

    The regression is accumulated in batches, so the states of a long series are never all in
    memory. Every "auto" hyperparameter is tuned by cross-validation on contiguous blocks of the
    training data. A step whose target is NaN drives the reservoir, but is excluded from the fit and
    the score of that output. Several series are passed as lists, in `X`, `y` and `sample_weight`.

    Parameters
    ----------
    transformer : StreamTransformer, NVARTransformer or None, default=None
        It is cloned, unless it is a `FrozenEstimator`. None is ``StreamTransformer()``.
    alpha : float or "auto", default="auto"
        The ridge penalty, as in `Ridge`.
    fit_intercept : bool, default=True
        Whether the readout has an intercept.
    washout : int or "auto", default="auto"
        The number of leading steps of each series that are excluded from the fit, while the initial
        transient decays. "auto" is a tenth of the length, and at most 200; but 0 for several
        series without output feedback, whose transients must be predicted too.
    initial_state : {"auto", "settled", "zero"}, default="auto"
        The state before a series. "settled" is the steady state under the mean input. "auto" is
        "settled", but "zero" with ``standardize_input=False`` and a zero or user-specified bias.
    include_input : bool or "auto", default="auto"
        Append the standardized input to the features of the readout. "auto" does so if the
        reservoir is tuned and the validation loss is significantly lower.
    readout : estimator or None, default=None
        Any regressor, such as `SGDRegressor` or `MLPRegressor`, in place of ridge. It is cloned
        and fitted on all the states at once, and `alpha` and `fit_intercept` do not apply.
    output_feedback : bool, "changes" or "auto", default="auto"
        True appends the previous output to the input channels of the reservoir: the target in `fit`
        (teacher forcing), and the prediction in `predict`. With "changes", the readout predicts
        ``y[t] - y[t-1]``, which is added to the previous output. "auto" selects either if the
        reservoir is tuned and it halves the free-run error. Both require the ridge readout.
    random_state : int, RandomState or None, default=None
        If set, it replaces that of the transformer and of `readout`.

    Attributes
    ----------
    transformer_ : StreamTransformer or NVARTransformer
        The fitted transformer, with the tuned values as its parameters.
    best_params_ : dict
        The tuned hyperparameters of the transformer.
    coef_ : ndarray of shape (features,) or (outputs, features)
        The ridge weights.
    intercept_ : float or ndarray of shape (outputs,)
        The ridge intercept.
    alpha_ : float
        The penalty in use.
    readout_ : estimator
        The fitted `readout`, if there is one, in place of the three attributes above.
    washout_, include_input_, output_feedback_ : int, bool, and bool or "changes"
        The values in use.
    validation_score_ : float
        The R² of free runs over held-out thirds of the training data. It is absent if nothing was
        validated: with no "auto" hyperparameter, with `readout`, or with too few targets.
    n_steps_seen_ : int
        The number of training steps so far.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    StreamForecaster : Forecast the future values of a series.
    ReservoirRegressor : One value for each sequence.

    Examples
    --------
    >>> from sklearn_esn import StreamRegressor, StreamTransformer
    >>> from sklearn_esn.datasets import make_narma
    >>> u, y = make_narma(1500, random_state=0)
    >>> model = StreamRegressor(StreamTransformer(100), random_state=0).fit(u[:1000], y[:1000])
    >>> model.score(u[1000:], y[1000:]) > 0.8
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseStreamPredictor._parameter_constraints,
        "include_input": ["boolean", StrOptions({"auto"})],
        "output_feedback": ["boolean", StrOptions({"auto", "changes"})],
    }

    include_input_ = fitted_property("_model.feedback_config.include_input")
    output_feedback_ = fitted_property("_model.feedback_config.feedback")
    _target_shape = fitted_property("_model.encoding.shape")
    _coef = fitted_property("_model.readout.coef")
    _intercept = fitted_property("_model.readout.intercept")

    def __init__(
        self,
        transformer: Any = None,
        alpha: float | str = "auto",
        fit_intercept: bool = True,
        *,
        washout: int | str = "auto",
        initial_state: str = "auto",
        include_input: bool | str = "auto",
        readout: Any = None,
        output_feedback: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.transformer = transformer
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.washout = washout
        self.initial_state = initial_state
        self.include_input = include_input
        self.readout = readout
        self.output_feedback = output_feedback
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def coef_(self) -> np.ndarray:
        """The ridge weights."""
        return self._coef if self._target_shape else self._coef[0]

    @coef_.setter
    def coef_(self, coef: Any) -> None:
        self._coef = np.atleast_2d(coef)

    @property
    def intercept_(self) -> Any:
        """The ridge intercept."""
        return self._intercept if self._target_shape else self._intercept[0]

    @intercept_.setter
    def intercept_(self, intercept: Any) -> None:
        self._intercept = np.atleast_1d(intercept)

    @available_if(BaseStreamPredictor._supports_partial_fit)
    @atomic_fit
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit incrementally on the next steps of the series, or on a list of new series.

        The data is buffered, and the scaling, the washout and the tuned hyperparameters are
        selected again whenever the number of targets has doubled, until a selection has used 1,000.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The next steps.
        y : array-like of shape (steps,) or (steps, outputs), or list of them
            The target at each step.
        sample_weight : array-like of shape (steps,), or list of them, default=None
            The weight of each step in the readout.

        Returns
        -------
        self : StreamRegressor
            The updated regressor.
        """
        if hasattr(self, "transformer_"):
            return self._update_model(X, y, sample_weight)
        return self._fit_model(self._check_data(X, y, sample_weight), is_partial_fit=True)

    def _check_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        if self.output_feedback not in (False, "auto") and self.readout is not None:
            raise ValueError(
                f"output_feedback={self.output_feedback!r} requires the ridge readout "
                f"(readout=None), got readout={self.readout!r}."
            )
        collection = validate_streams(self, X, reset=True)
        return collection, *fit_regression_encoding(y, collection, sample_weight)

    def predict(
        self, X: Any, history: Any = None, history_y: Any = None
    ) -> np.ndarray | list[np.ndarray]:
        """Predict at every step, from that step and the earlier ones.

        One series continues from the state at the end of training. If `fit` or `predict` is passed
        a list, or if the dates of `X` do not follow those of training, each series starts from the
        initial state.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        history : array-like of shape (steps, channels), or list of them, default=None
            The steps before each series of `X`, to warm up on instead.
        history_y : array-like of shape (steps,) or (steps, outputs), or list of them, default=None
            The measured outputs at the steps of `history`, or NaN. A model with output feedback
            continues from them instead of its own predictions.

        Returns
        -------
        y : ndarray of shape (steps,) or (steps, outputs), or list of them
            A list if `X` is a list. It is float32 only if `X` and the training targets both are.
        """
        model, collection, state = self._prepare_prediction(X, history, history_y)
        return collection.format_output(model.predict(collection, state))

    def live(
        self, history: Any = None, forgetting: float = 1.0, history_y: Any = None
    ) -> LivePredictor:
        """Return an online predictor, which predicts and learns one sample at a time.

        Parameters
        ----------
        history : array-like of shape (steps, channels), default=None
            The steps to warm up on. None starts from the same state as `predict`.
        forgetting : float in (0, 1], default=1.0
            The forgetting factor: each update multiplies the weight of all earlier samples by it.
        history_y : array-like of shape (steps,) or (steps, outputs), default=None
            The measured outputs at the steps of `history`, as in `predict`.

        Returns
        -------
        live : LivePredictor
            It has a separate state and readout, and never modifies this estimator.
        """
        check_is_fitted(self)
        return LivePredictor(self, history, forgetting, history_y=history_y)

    def _complete_targets(
        self, collection: SeriesCollection, targets: StreamTargets, transformer: Any
    ) -> StreamTargets:
        if not targets.find_missing_outputs().any():
            return targets
        imputer = clone(self)
        if self.output_feedback not in (False, "auto"):  # which needs consecutive targets
            default = StreamTransformer(missing=transformer.missing, random_state=0)
            imputer.set_params(transformer=default, output_feedback="auto")
        elif not isinstance(self.transformer, FrozenEstimator):
            seed = getattr(transformer, "random_state", 0)  # an integer, so the weights are equal
            imputer.set_params(transformer=transformer, random_state=seed)
        return impute_outputs(imputer, collection, targets)

    def _get_feedback_options(self, transformer: Any, targets: StreamTargets) -> list[bool | str]:
        if self.output_feedback != "auto":
            return ["changes" if self.output_feedback == "changes" else bool(self.output_feedback)]
        n_outputs = targets.values.shape[1]
        if self.readout is not None or not targets.is_dense or n_outputs > _MAX_FEEDBACK_OUTPUTS:
            return [False]
        # Input weights or per-channel scalings fix the number of channels.
        has_fixed_channels = getattr(transformer, "input_weights", None) is not None
        has_fixed_channels |= np.ndim(getattr(transformer, "input_scaling", 1)) > 0
        return [False, "changes"] if has_fixed_channels else [False, "changes", True]

    def _finalize_ridge_fit(self, tuner: StreamTuner, validation: ValidationResult | None) -> None:
        if not (isinstance(self.alpha, str) or self.best_params_):
            return
        # The folds that selected the hyperparameters would give an optimistic score.
        tuner = replace(tuner, scheme="contiguous")
        max_rows = MAX_SCORING_ROWS if validation is None else MAX_TRIAL_ROWS
        if result := tuner.validate_model(self._model, self.transformer_, self.alpha_, max_rows):
            sample = result.sample
            scores = _compute_r2_scores(sample.y_true, result.y_pred, sample.weights)
            if tuner.targets.imputation_scores is not None:  # imputed targets are easy to predict
                scores = np.minimum(scores, tuner.targets.imputation_scores)
            self.validation_score_ = float(scores.mean())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict`: the mean over the outputs, each at the steps with its target.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The series.
        y : array-like of shape (steps,) or (steps, outputs), or list of them
            The true values.
        sample_weight : array-like of shape (steps,), or list of them, default=None
            The weight of each step.

        Returns
        -------
        score : float
            1 is perfect, and 0 no better than the mean.
        """
        model, collection, state = self._prepare_prediction(X, None)
        y_pred = model.predict(collection, state)
        y_true, has_target = parse_values(y, collection)
        weights = parse_weights(sample_weight, collection, has_target)
        return float(_compute_r2_scores(y_true, y_pred, weights).mean())


def _compute_r2_scores(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return the R² of each output that has targets, in float64 and ignoring NaN in `y_true`."""
    y_true, y_pred = (values.reshape(len(values), -1).astype(float) for values in (y_true, y_pred))
    if y_true.shape != y_pred.shape:
        raise ValueError(f"y has {y_true.shape[1]} outputs, expected {y_pred.shape[1]}.")
    if not np.isnan(y_true).any():
        return r2_score(y_true, y_pred, sample_weight=weights, multioutput="raw_values")
    weights = np.ones(len(y_true)) if weights is None else weights
    columns = zip(y_true.T, y_pred.T, ~np.isnan(y_true.T), strict=True)
    return np.array(
        [
            r2_score(true[mask], pred[mask], sample_weight=weights[mask])
            for true, pred, mask in columns
            if mask.any()
        ]
    )
