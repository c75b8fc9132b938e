"""The training and the prediction that `StreamRegressor` and `StreamClassifier` share."""

import copy
from abc import abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base import BaseESNPredictor, atomic_fit, fitted_property
from .._data.collection import SeriesCollection
from .._engine import DivergenceError
from .._io.streams import validate_streams
from .._linear_model.ridge import solve_ridge
from .._linear_model.statistics import accumulate_statistics, check_readout_memory
from .._model_selection.grids import clone_with_params
from .._persistence import serializable
from .._preprocessing.statistics import compute_statistics, merge_ranges, widen_range
from .._utils.sklearn_compat import HasMethods, Interval, StrOptions
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .dates import check_dates_follow
from .groups import resolve_groups
from .history import compute_history_state
from .imputation import impute_from_model
from .live_predictor import MIN_RANGE_STEPS, LivePredictor
from .model import (
    FeedbackConfig,
    OutputFilter,
    StreamModel,
    append_channels,
    apply_teacher_forcing,
    lag_values,
    resolve_washout,
)
from .outliers import mask_responses, remove_outliers
from .runner import StreamState
from .screening import EXTRAPOLATION_LIMIT
from .targets import ClassEncoding, StreamTargets, TargetEncoding, fit_custom_readout
from .transformer import (
    BaseStreamTransformer,
    StreamTransformer,
    fit_transformer,
    is_raw_network,
    make_untrained_model,
    prepare_transformer,
)
from .tuning import MAX_TRIAL_FEATURES, MAX_TRIAL_ROWS, StreamTuner
from .validation import ValidationResult

MAX_SCORING_ROWS = 2000  # in a validation that selects neither the reservoir nor alpha
# For tuning with a custom readout, which cannot exploit the weak features that a tiny alpha can.
CUSTOM_READOUT_ALPHA = 1.0
_MIN_FINAL_TARGETS = 1000  # `partial_fit` buffers its data until it has refitted on this many
_MAX_BUFFERED_STEPS = 20_000  # at which it stops buffering, however few the targets
_MAX_ALPHA_INCREASES = 30  # tenfold each; the output becomes constant long before the last
_MAX_FLOAT32_OFFSET = 100  # in standard deviations: float32 then resolves 1e-5 of a target's spread
_MAX_FLOAT32_SCALE = 1e15  # of a standard deviation or its inverse: far inside float32's range

type TrainingData = tuple[SeriesCollection, TargetEncoding, StreamTargets]


@serializable
class PartialFitBuffer(NamedTuple):
    """All data passed to `partial_fit`, while it is too little to fix the hyperparameters."""

    series: list[np.ndarray]
    is_list: bool
    targets: StreamTargets
    n_targets_at_last_fit: int  # on which the scaling and the hyperparameters were selected


class BaseStreamPredictor(BaseESNPredictor):
    """Base class of the predictors that have one target per time step."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseESNPredictor._parameter_constraints,
        "washout": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
        "initial_state": [StrOptions({"auto", "settled", "zero"})],
        "include_input": ["boolean"],
        "readout": [HasMethods(["fit", "predict"]), None],
    }

    # With metadata routing, a search passes its `groups` on without `set_fit_request`.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    alpha: float | str
    fit_intercept: bool
    washout: int | str
    initial_state: str
    include_input: bool | str
    readout: Any
    transformer_: Any

    readout_ = fitted_property("_model.estimator")

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune the reservoir and fit the readout.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The training series.
        y : array-like of shape (steps,) or (steps, outputs), or list of them
            The target at each step: one or more values for regression, one label otherwise.
        sample_weight : array-like of shape (steps,), or list of them, default=None
            The weight of each step in the readout.
        groups : array-like of shape (series,) or (steps,), default=None
            The subject or source of each series of a list, or of each row of one series. Tuning,
            calibration and `validation_score_` hold out whole groups. None holds out whole series
            if there are at least three comparable ones, and otherwise blocks of steps.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        data = self._check_data(X, y, sample_weight)
        return self._fit_model(data, is_partial_fit=False, groups=groups)

    @abstractmethod
    def _check_data(self, X: Any, y: Any, sample_weight: Any) -> TrainingData:
        """Validate the training data and encode the targets."""

    def _fit_model(self, data: TrainingData, *, is_partial_fit: bool, groups: Any = None) -> Self:
        """Discard any earlier fit, select all hyperparameters, and fit the readout."""
        for name in ("alpha_", "_ridge_statistics", "validation_score_"):
            self.__dict__.pop(name, None)
        collection, encoding, targets = data
        groups = resolve_groups(groups, collection, targets)
        is_buffered = is_partial_fit or collection.lengths.sum() < MIN_RANGE_STEPS
        self._partial_fit_buffer = _make_buffer(collection, targets) if is_buffered else None
        transformer, auto_names = prepare_transformer(self._make_transformer(), type(self).__name__)

        # Remove the outliers that the targets do not support, and impute missing outputs.
        collection = _promote_for_targets(collection, targets)
        limits = None
        if not is_raw_network(transformer):
            collection, targets, limits = remove_outliers(collection, targets, transformer.missing)
        targets = self._complete_targets(collection, targets, transformer)
        tuner = StreamTuner(
            collection, targets, self.washout, self.fit_intercept, self.initial_state, groups
        )

        # Fit the transformer, and tune it together with the output feedback.
        config = self._fit_transformer(tuner, transformer, auto_names)
        self.transformer_ = self.transformer_._limit_input_bounds(limits)
        model = make_untrained_model(self.transformer_, config, collection, self.initial_state)
        if self.readout is not None:
            model = replace(model, estimator=self._propagate_random_state(clone(self.readout)))
        self._model: StreamModel = replace(model, encoding=encoding, saturation_limits=limits)
        self.washout_ = resolve_washout(self.washout, collection, config.feedback)

        # Select alpha by blocked cross-validation, or else leave it to the ridge solver.
        validation = self._validate_alpha(tuner)
        self._solver_alpha = self.alpha if validation is None else validation.alpha

        # Fit the readout on all steps.
        self.n_steps_seen_ = 0
        self._update_readout(collection, targets, is_partial_fit=is_partial_fit)
        if validation is not None and config.feedback is True and isinstance(self.alpha, str):
            self._increase_alpha_until_stable(validation.sample.spans)
        if self.readout is None:
            self._finalize_ridge_fit(tuner, validation)

        return self

    def _complete_targets(
        self, collection: SeriesCollection, targets: StreamTargets, transformer: Any
    ) -> StreamTargets:
        """Return `targets` in which every unmasked step has all outputs."""
        return targets

    def _fit_transformer(
        self, tuner: StreamTuner, transformer: BaseStreamTransformer, auto_names: list[str]
    ) -> FeedbackConfig:
        """Set `transformer_` and `best_params_`, and return the selected feedback."""
        collection = tuner.collection
        targets = tuner.targets
        feedback_options = self._get_feedback_options(transformer, targets)
        include_input = self.include_input != "auto" and bool(self.include_input)
        config = FeedbackConfig(feedback_options[0], include_input)
        washout = resolve_washout(self.washout, collection, config.feedback)
        n_rows = int(targets.mask_washout(collection.lengths, washout).sample_mask.sum())
        if self.readout is None:  # fail before the weights are drawn, if possible
            check_readout_memory(n_rows, transformer._get_min_feature_count())
        inputs, _ = apply_teacher_forcing(config.feedback, collection, targets)
        if isinstance(self.transformer, FrozenEstimator):
            self._check_frozen_input(transformer, inputs)
            transformer = transformer._widen_input_bounds(inputs)
        else:
            fit_transformer(transformer, inputs)
        if self.readout is None:
            network = config.append_input_features(transformer.network_)
            check_readout_memory(n_rows, len(network.feature_units))

        self.best_params_: dict[str, Any] = {}
        if auto_names:
            alpha = self.alpha if self.readout is None else CUSTOM_READOUT_ALPHA
            self.best_params_, config = tuner.search_params(
                transformer, alpha, feedback_options, self.include_input
            )
            inputs, _ = apply_teacher_forcing(config.feedback, collection, targets)
            transformer = fit_transformer(clone_with_params(transformer, self.best_params_), inputs)
        if hasattr(self, "feature_names_in_") and config.feedback is not True:
            transformer.feature_names_in_ = self.feature_names_in_
        self.transformer_ = transformer
        return config

    def _get_feedback_options(self, transformer: Any, targets: StreamTargets) -> list[bool | str]:
        """Return the candidate values of `output_feedback`, with the baseline first."""
        return [False]

    def _check_frozen_input(self, frozen: BaseStreamTransformer, inputs: SeriesCollection) -> None:
        validate_streams(frozen, inputs, reset=False)
        names = list(getattr(self, "feature_names_in_", []))
        expected_names = list(getattr(frozen, "feature_names_in_", names))
        if names != expected_names[: len(names)]:
            raise ValueError(
                f"X has the columns {names}, but the frozen transformer expects {expected_names}."
            )

    def _validate_alpha(self, tuner: StreamTuner) -> ValidationResult | None:
        """Cross-validate the ridge readout. Return None if that is unnecessary or impossible."""
        is_tuned = isinstance(self.alpha, str) or bool(self.best_params_)
        # The solver selects the alpha of a wide readout more cheaply, but cannot evaluate feedback.
        is_wide = len(self.transformer_.network_.feature_units) > MAX_TRIAL_FEATURES
        if self.readout is None and is_tuned and (self._model.feedback or not is_wide):
            return tuner.validate_model(self._model, self.transformer_, self.alpha, MAX_TRIAL_ROWS)
        if self.readout is None and is_tuned and tuner.groups is not None:  # nor hold out groups
            return tuner.validate_model(
                self._model, self.transformer_, self.alpha, MAX_SCORING_ROWS
            )
        return None

    def _update_readout(
        self, collection: SeriesCollection, targets: StreamTargets, *, is_partial_fit: bool
    ) -> None:
        """Continue the reservoir from the last training step, and fit the readout further."""
        model = self._get_model()
        if self.n_steps_seen_ == 0:
            model = self._initialize_outputs(model, collection, targets)
        collection = model.promote_dtype(collection)
        state = model.compute_start_state(collection)
        inputs, ridge_targets = apply_teacher_forcing(model.feedback, collection, targets, state)
        if collection.is_list or model.training_end_state is None:
            ridge_targets = ridge_targets.mask_washout(collection.lengths, self.washout_)
        if model.target_range is not None:
            target_range = merge_ranges(model.target_range, ridge_targets.compute_range())
            model = replace(model, target_range=target_range)

        network = self.transformer_._get_training_network()
        runner = model.make_runner(model.feedback_config.append_input_features(network))
        state.n_steps = self.n_steps_seen_
        if model.estimator is None:
            batches = runner.iter_batches(inputs, state)
            self._ridge_statistics = accumulate_statistics(
                ((features, *ridge_targets.get_ridge_targets(rows)) for rows, features in batches),
                initial=getattr(self, "_ridge_statistics", None),
            )
            alpha = self._solver_alpha if isinstance(self.alpha, str) else self.alpha
            model = self._solve_readout(model, alpha)
        else:
            features = runner.transform(inputs, state)[ridge_targets.sample_mask]
            model = _fit_estimator(model, features, ridge_targets, is_partial_fit=is_partial_fit)
        if not collection.is_list:
            _apply_last_target(model, inputs, targets, state)
        self.n_steps_seen_ += len(targets.sample_mask)
        self._model = replace(
            model,
            training_end_state=None if collection.is_list else state,
            training_dates=model.append_dates(collection),
            checks_ranges=self.n_steps_seen_ >= MIN_RANGE_STEPS,
        )

    def _initialize_outputs(
        self, model: StreamModel, collection: SeriesCollection, targets: StreamTargets
    ) -> StreamModel:
        """Return `model` with an empty target range, and with the integrator for "changes"."""
        if not targets.n_classes:
            model = replace(model, has_float64_targets=targets.values.dtype.itemsize > 4)
        if not targets.n_classes and not is_raw_network(self.transformer_):
            model = replace(model, target_range=np.full((2, targets.values.shape[1]), np.nan))
            if self.transformer_._find_linear_channels().any():
                model = replace(model, output_margin=EXTRAPOLATION_LIMIT)
        if model.feedback == "changes":
            rows = np.flatnonzero(targets.sample_mask)
            series_indices = np.searchsorted(np.cumsum(collection.lengths), rows, side="right")
            first_rows = rows[np.unique(series_indices, return_index=True)[1]]
            initial_levels = targets.values[first_rows].astype(np.float64).mean(axis=0)
            model = replace(model, output_filter=OutputFilter(1.0, 1.0, initial_levels))
        return model

    def _solve_readout(self, model: StreamModel, alpha: float | str) -> StreamModel:
        """Return `model` with the ridge solution for `alpha`, and set `alpha_`."""
        readout, alpha = solve_ridge(self._ridge_statistics, alpha, self.fit_intercept)
        self.alpha_ = float(alpha)
        return replace(model, readout=readout)

    def _increase_alpha_until_stable(self, collection: SeriesCollection) -> None:
        """Increase alpha tenfold until the closed loop stays within bounds on `collection`.

        Cross-validation has seen only short runs, with readouts fitted on part of the data.
        """
        for _ in range(_MAX_ALPHA_INCREASES):
            if _is_stable(self._model, collection):
                break
            self._model = self._solve_readout(self._model, 10 * self.alpha_)
        self._solver_alpha = self.alpha_

    @abstractmethod
    def _finalize_ridge_fit(self, tuner: StreamTuner, validation: ValidationResult | None) -> None:
        """Score and calibrate the ridge readout. `validation` is that of `_validate_alpha`."""

    def _update_model(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """Add steps to the fitted model, or refit on the buffer if its targets have doubled."""
        collection = validate_streams(self, X, reset=False)
        model = self._get_model()
        assert model.encoding is not None
        targets = model.encoding.encode_targets(y, collection, sample_weight)
        if not collection.is_list:
            check_dates_follow(model.training_dates, collection, 0, "the earlier training rows")

        buffer = self._partial_fit_buffer
        self._partial_fit_buffer = None
        if buffer is not None and buffer.is_list == collection.is_list:
            series = [*buffer.series, *map(np.array, collection.series)]
            series = series if buffer.is_list else [np.concatenate(series)]
            all_targets = buffer.targets.append_steps(targets)
            if all_targets.sample_mask.sum() >= 2 * buffer.n_targets_at_last_fit:
                dtype = model.promote_dtype(collection).dtype
                inputs = SeriesCollection(series, dtype, is_stream=True, is_list=buffer.is_list)
                self._fit_model((inputs, model.encoding, all_targets), is_partial_fit=True)
                self._model = replace(self._model, training_dates=model.append_dates(collection))
                return self
            if len(all_targets.sample_mask) < _MAX_BUFFERED_STEPS:
                self._partial_fit_buffer = buffer._replace(series=series, targets=all_targets)

        collection, targets = self._screen_batch(model, collection, targets)
        state = model.compute_start_state(collection)
        inputs, _ = apply_teacher_forcing(model.feedback, collection, targets, state)
        transformer = self.transformer_._widen_input_bounds(inputs)
        self.transformer_ = transformer._limit_input_bounds(model.saturation_limits)
        self._update_readout(collection, targets, is_partial_fit=True)
        return self

    def _screen_batch(
        self, model: StreamModel, collection: SeriesCollection, targets: StreamTargets
    ) -> tuple[SeriesCollection, StreamTargets]:
        """Return further training data without outliers and without missing outputs.

        A batch that is too short to validate its outliers is compared with the ranges so far.
        """
        state = model.compute_start_state(collection)
        if targets.sample_mask.sum() >= MIN_RANGE_STEPS:
            if not is_raw_network(self.transformer_):
                collection, targets, _ = remove_outliers(collection, targets, model.missing)
        elif self._partial_fit_buffer is None:  # otherwise, the next refit validates them
            if screen := model.make_input_screen():
                collection, rows = screen.screen_series(
                    collection, state, model.missing, is_learning=True
                )
                targets = mask_responses(targets, rows)
            if not targets.n_classes:
                _, new = apply_teacher_forcing(model.feedback, collection, targets, state)
                values = np.where(new.sample_mask[:, None], new.values, np.nan)
                model.check_target_range(values, collection)
        if targets.find_missing_outputs().any():
            targets = impute_from_model(model, collection, targets, state)
        return collection, targets

    def _has_short_training(self) -> bool:
        """Return True after a fit on one series that is too short to define the input scaling."""
        buffer = self._partial_fit_buffer
        return buffer is not None and not buffer.is_list and self.n_steps_seen_ < MIN_RANGE_STEPS

    def _refit_with_samples(self, rows: list[np.ndarray], y: list[Any]) -> Self:
        """Return a copy that has also learned these steps. None in `y` is a missing target."""
        encoding = self._model.encoding
        assert encoding is not None
        is_class = isinstance(encoding, ClassEncoding)
        values = np.full((len(y), 1 if is_class else encoding.n_outputs), None, object)
        for step, target in enumerate(y):
            values[step] = np.ravel(np.array(target, object))
        collection = SeriesCollection([np.array(rows)], np.dtype(float), is_stream=True)
        return copy.copy(self)._update_model(collection, values[:, 0] if is_class else values, None)

    def predict(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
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

        Returns
        -------
        y : ndarray of shape (steps,) or (steps, outputs), or list of them
            A list if `X` is a list.
        """
        model, collection, state = self._prepare_prediction(X, history)
        return collection.format_output(model.predict(collection, state))

    def live(self, history: Any = None, forgetting: float = 1.0) -> LivePredictor:
        """Return an online predictor, which predicts and learns one sample at a time.

        Parameters
        ----------
        history : array-like of shape (steps, channels), default=None
            The steps to warm up on. None starts from the same state as `predict`.
        forgetting : float in (0, 1], default=1.0
            The forgetting factor: each update multiplies the weight of all earlier samples by it.

        Returns
        -------
        live : LivePredictor
            It has a separate state and readout, and never modifies this estimator.
        """
        check_is_fitted(self)
        return LivePredictor(self, history, forgetting)

    def reservoir_input(self, X: Any) -> Any:
        """Return the input of `transformer_` when `X` is predicted from the initial state.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.

        Returns
        -------
        inputs : array-like, or list of them
            `X` itself or, with output feedback, `X` with the previous outputs as further channels.
        """
        model, collection, _ = self._prepare_prediction(X, None)
        if not model.feedback_channels:
            return X
        outputs = model.compute_raw_outputs(collection, model.make_initial_state(len(collection)))
        feedback = lag_values(outputs, collection.lengths, model.fill_values[model.n_inputs :])
        series = append_channels(collection, feedback).series
        return series if collection.is_list else series[0]

    def _prepare_prediction(
        self, X: Any, history: Any, history_y: Any = None
    ) -> tuple[StreamModel, SeriesCollection, StreamState]:
        """Return the model, the validated `X`, and the state from which it is run."""
        check_is_fitted(self)
        model = self._get_model()
        collection = validate_streams(self, X, reset=False)
        if history is not None:
            history = validate_streams(self, history, reset=False, input_name="history")
        state = compute_history_state(model, history, history_y, collection)
        return model, model.screen_inputs(collection, state), state

    def _get_model(self) -> StreamModel:
        """Return the fitted model, updated with any modification of `transformer_`."""
        network = self._model.feedback_config.append_input_features(self.transformer_.network_)
        params = {key: getattr(self.transformer_, key) for key in ("missing", "n_jobs", "verbose")}
        return replace(self._model, network=network, **params)

    def _make_default_transformer(self) -> StreamTransformer:
        return StreamTransformer()

    def _supports_partial_fit(self) -> bool:
        return self.readout is None or hasattr(self.readout, "partial_fit")

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "_model" not in state:
            return
        model = self._get_model()
        model.check_state()
        check_integers(0, self.washout_, self.n_steps_seen_)
        n_names = len(getattr(self, "feature_names_in_", range(model.n_inputs)))
        if not model.n_inputs == n_names == self.n_features_in_:
            raise make_invalid_state_error()
        if model.readout is not None:
            solver_alpha = 0.0 if self._solver_alpha == "auto" else self._solver_alpha
            check_finite_array((), self.alpha_, solver_alpha)
            shape = (self._ridge_statistics.n_outputs, self._ridge_statistics.n_features)
            check_finite_array(shape, model.readout.coef)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self.transformer, "missing", None) == "carry"
        return tags


def _promote_for_targets(collection: SeriesCollection, targets: StreamTargets) -> SeriesCollection:
    """Return `collection` as float64 if float32 cannot resolve the variation of the targets."""
    if collection.dtype == np.float64 or targets.n_classes or targets.values.dtype.itemsize <= 4:
        return collection
    _, mean, std, _ = compute_statistics([targets.values])
    is_resolved = np.abs(mean) / _MAX_FLOAT32_OFFSET <= std
    is_resolved &= (std == 0) | ((std > 1 / _MAX_FLOAT32_SCALE) & (std < _MAX_FLOAT32_SCALE))
    return collection if is_resolved.all() else replace(collection, dtype=np.dtype(np.float64))


def _fit_estimator(
    model: StreamModel, features: np.ndarray, targets: StreamTargets, *, is_partial_fit: bool
) -> StreamModel:
    """Return `model` with a fitted copy of its custom readout."""
    estimator = copy.deepcopy(model.estimator)
    encoding = model.encoding
    assert encoding is not None
    fit_custom_readout(estimator, features, targets, encoding, is_partial_fit=is_partial_fit)
    if isinstance(encoding, ClassEncoding):  # the estimator lacks classes seen only in the washout
        encoding = encoding._replace(classes=getattr(estimator, "classes_", encoding.classes))
    return replace(model, estimator=estimator, encoding=encoding)


def _apply_last_target(
    model: StreamModel, inputs: SeriesCollection, targets: StreamTargets, end_state: StreamState
) -> None:
    """Set the feedback and the filter level in `end_state`, so that prediction continues from y."""
    last_target = targets.values[-1:].astype(np.float64)
    if model.feedback_channels:  # they still hold the targets of the second-to-last step
        feedback = end_state.last_inputs[:, model.n_inputs :]
        feedback[:] = np.where(np.isnan(last_target), feedback, last_target)
    elif model.feedback == "changes" and targets.sample_mask[-1]:
        end_state.levels = last_target
        end_state.is_level_observed = True
    elif model.output_filter is not None:
        state = model.compute_start_state(inputs)  # `model` still has the previous end state
        levels = model.compute_outputs(inputs, state)
        end_state.levels = state.levels
        end_state.is_level_observed = False
        if model.feedback and len(rows := np.flatnonzero(targets.sample_mask)):
            end_state.levels += targets.values[rows[-1]] - levels[rows[-1]]


def _is_stable(model: StreamModel, collection: SeriesCollection) -> bool:
    """Return True if a free run on `collection` stays within the output bounds."""
    try:
        outputs = model.compute_raw_outputs(collection, model.make_initial_state(len(collection)))
    except DivergenceError:
        return False
    if model.target_range is None:
        return True
    low, high = widen_range(model.target_range)
    # The initial transient or an input outlier may exceed the bounds for a few steps.
    return bool(((outputs < low) | (outputs > high))[:, low < high].any(axis=1).mean() < 0.01)


def _make_buffer(collection: SeriesCollection, targets: StreamTargets) -> PartialFitBuffer | None:
    """Return a copy of the data if its targets are few, are constant or lack a class."""
    if len(targets.sample_mask) >= _MAX_BUFFERED_STEPS:
        return None
    values = targets.values[targets.sample_mask]
    if len(values) >= _MIN_FINAL_TARGETS and len(np.unique(values)) >= max(targets.n_classes, 2):
        return None
    series = list(map(np.array, collection.series))
    return PartialFitBuffer(series, collection.is_list, copy.deepcopy(targets), len(values))
