"""The online predictor, which predicts, learns and simulates from the current step."""

import copy
from collections.abc import Callable
from dataclasses import replace
from math import hypot
from operator import le, sub
from struct import error as StructError
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
from numpy import ndarray  # saves an attribute lookup in the fast path of `step`

from .._data.collection import SeriesCollection
from .._engine import OnlineLearner, Readout
from .._linear_model.ridge import make_rls_state
from .._persistence import serializable
from .._preprocessing.statistics import merge_ranges
from .._utils.arrays import to_numeric_array
from .._utils.validation import check_finite_array, make_invalid_state_error
from .live import MAX_ABS_VALUE, LiveStream, check_forgetting
from .model import StreamModel
from .runner import StreamState
from .screening import SAMPLE, BoundedCopy, is_outside, make_writer
from .targets import ClassEncoding, StreamTargets, fit_custom_readout

_FLOAT64 = np.dtype(np.float64)
MIN_RANGE_STEPS = 50  # fewer training steps say too little about the range of the input
_MAX_REFIT_STEPS = 1000  # after which a predictor that was fitted on too few steps stops refitting

# The ridge targets of one step, and its weight. They are an array if some outputs are NaN.
type _EncodedTarget = tuple[Any, float]


@serializable
class RefitBuffer(NamedTuple):
    """The samples of a predictor whose estimator was fitted on too few to scale the input."""

    estimator: Any  # its `partial_fit` refits whenever the number of targets has doubled
    rows: list[np.ndarray]  # since the last call of `partial_fit`
    targets: list[Any]  # None where nothing was learned
    is_scaling_invalid: bool  # a learned sample was out of range


class LivePredictor(LiveStream):
    """Predict for samples, ``(channels,)``, one at a time, and learn online from their targets.

    It is returned by `StreamRegressor.live` and `StreamClassifier.live`, and holds a state and a
    copy of the readout. Learning continues the ridge fit by recursive least squares, or calls
    ``partial_fit`` of a custom `readout`. See `LiveStream` for the shared behavior.

    Parameters
    ----------
    model : StreamRegressor or StreamClassifier
        The fitted estimator. Refitting it does not affect this object.
    history : array-like of shape (steps, channels), default=None
        The steps to warm up on. None starts from the same state as `predict`.
    forgetting : float in (0, 1], default=1.0
        The forgetting factor: each update multiplies the weight of all earlier samples by it, so
        the effective window is about ``1 / (1 - forgetting)`` steps.
    probabilities : bool, default=False
        For a classifier, return the class probabilities instead of a label.
    history_y : array-like of shape (steps,) or (steps, outputs), default=None
        The measured outputs at the steps of `history`, for a regressor with output feedback.

    Examples
    --------
    >>> from sklearn_esn import StreamRegressor, StreamTransformer
    >>> from sklearn_esn.datasets import make_narma
    >>> u, y = make_narma(600, random_state=0)
    >>> model = StreamRegressor(StreamTransformer(50), random_state=0).fit(u[:500], y[:500])
    >>> live = model.live(forgetting=0.999)
    >>> errors = [live.step(u[t], y[t]) - y[t] for t in range(500, 600)]
    >>> bool(max(map(abs, errors)) < 0.3)
    True
    """

    # What the fast path of `step` reads. With this many attributes, the instance dict is slower.
    __slots__ = (
        "_commit_sample", "_decode_output", "_is_output_final", "_is_output_in_bounds",
        "_sample_view", "_step_network", "_write_sample",
    )  # fmt: skip

    def __init__(
        self,
        model: Any,
        history: Any = None,
        forgetting: float = 1.0,
        probabilities: bool = False,
        history_y: Any = None,
    ) -> None:
        if probabilities and not hasattr(model, "predict_proba"):
            raise ValueError(f"probabilities=True requires predict_proba, which {model!r} lacks.")
        state = self._build_state(model, history, forgetting, history_y)
        state |= {"probabilities": probabilities, "ridge_problem": None, "rls_state": None}
        if self._model.readout is not None:
            state["ridge_problem"] = (model._ridge_statistics, model.alpha_, model.fit_intercept)
            if history is None and model._has_short_training():
                state["refit_buffer"] = RefitBuffer(copy.copy(model), [], [], False)
        self._restore_state(state)

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {
            "probabilities": self._probabilities,
            "ridge_problem": self._ridge_problem,
            "rls_state": None if self._learner is None else self._learner.state,
            "refit_buffer": self._refit_buffer,
            "fit_digest": self._fit_digest,
            "missing_counts": self._missing_counts,
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        # Learning updates a custom readout in place, so it is copied.
        model = replace(state["model"], estimator=copy.deepcopy(state["model"].estimator))
        self._refit_buffer: RefitBuffer | None = state.get("refit_buffer")
        # Identifies the fit that this object started from, and is unchanged by learning.
        self._fit_digest = state.get("fit_digest") or joblib.hash(
            [model.initial_state, model.readout, _get_learnable_estimator(model)]
        )
        self._fast_bounds: np.ndarray | None = None  # of the samples that need no further check
        super()._restore_state(state | {"model": model})
        self._encoding = model.encoding
        self._is_classifier = isinstance(model.encoding, ClassEncoding)
        self._probabilities = state["probabilities"]
        self._target = np.zeros(len(self._output))
        self._weight = np.zeros(1)
        # The arguments of `make_rls_state`, which costs a factorization and is called on first use.
        self._ridge_problem = state["ridge_problem"]
        if self._ridge_problem is not None:
            statistics, alpha, _ = self._ridge_problem
            check_finite_array((), alpha)
            if statistics.n_features != len(model.network.feature_units):
                raise make_invalid_state_error()
        self._learner: OnlineLearner | None = None
        self._learner_forgetting: float | None = None
        # Per output, the updates since its last target. None if the last update had them all.
        self._missing_counts: np.ndarray | None = state.get("missing_counts")
        if self._missing_counts is not None:
            check_finite_array(self._output.shape, self._missing_counts)
        if state["rls_state"] is not None:
            self._bind_learner(OnlineLearner(state["rls_state"]))
        self._prepare_fast_path()
        self._set_target_range(model.target_range)

    def _prepare_fast_path(self) -> None:
        """Precompute the flags and the callables with which `step` avoids calls to NumPy."""
        model = self._model
        self._output_limits = model.output_limits
        if (limits := model.network.input_bounds) is not None:
            limits = limits * model.network.input_scale + model.network.input_mean
        self._is_in_input_bounds = _make_range_check(limits)
        self._screen = model.make_input_screen()
        sample = np.zeros(model.n_inputs)
        self._sample_copy = BoundedCopy(sample, self._input)
        self._write_sample = make_writer(sample)
        self._sample_view: Any = sample.data
        self._commit_sample = self._sample_copy.run
        bounds = np.outer([-np.inf, np.inf], np.ones(model.n_inputs))
        if self._screen is not None:
            bounds = self._screen.clipping_bounds
        if not (self._live_network.can_diverge or self._output_limits is not None):
            self._fast_bounds = bounds.clip(-MAX_ABS_VALUE / 2, MAX_ABS_VALUE / 2)
        self._can_clip_in_fast_path = model.feedback is True or bool(np.isinf(bounds).any())
        self._update_fast_path()
        is_ridge_regression = model.readout is not None and not self._is_classifier
        # No target has the length -1, which therefore disables the fast path.
        self._fast_target_length = len(self._output) if is_ridge_regression else -1
        self._is_output_final = model.estimator is None and not (
            model.feedback_channels or model.output_filter or self._probabilities
        )
        self._step_network = self._live_network.step
        self._decode_output = self._encoding.make_decoder(self._output)
        self._write_target = make_writer(self._target)
        self._write_weight = make_writer(self._weight)
        self._input_view = self._live_network.inputs[0].data
        self._feedback = self._live_network.inputs[0, model.n_inputs :]
        self._encoded_labels: dict[Any, _EncodedTarget] = {}

    def _update_fast_path(self) -> None:
        """Enable the fast path of `step`, unless the next sample must be counted or buffered."""
        if self._fast_bounds is not None:
            is_enabled = self._refit_buffer is None and not self._filter_state.n_excursion_steps
            self._sample_copy.bounds[:] = self._fast_bounds if is_enabled else np.nan

    def _set_target_range(self, target_range: np.ndarray | None) -> None:
        self._model = replace(self._model, target_range=target_range)
        self._output_bounds = self._model.output_bounds
        self._is_in_target_range = _make_range_check(target_range)
        # A usual target needs no further check. With "changes", the range is that of differences.
        self._is_usual_target = self._is_in_target_range
        if target_range is None:
            self._is_usual_target = lambda values: hypot(*values) < MAX_ABS_VALUE
        elif self._model.feedback == "changes":
            self._is_usual_target = lambda values: self._is_in_target_range(
                list(map(sub, values, self._filter_state.levels[0].tolist()))  # type: ignore[index]
            )
        # The buffer of a custom readout holds its features, so its output is always clipped.
        is_custom = self._model.estimator is not None
        self._is_output_in_bounds = (
            (lambda: False) if is_custom else _make_buffer_check(self._output, self._output_bounds)
        )

    def _bind_learner(self, learner: OnlineLearner) -> None:
        self._update_rls = learner.bind_stepper(
            self._live_network.stepper, self._target, self._weight, self.forgetting
        )
        self._learner = learner
        self._learner_forgetting = self.forgetting
        self._ridge_problem = None

    def _get_model(self) -> StreamModel:
        if self._learner is None:
            return self._model
        return replace(self._model, readout=self._live_network.stepper.get_readout())

    def _get_stream_state(self) -> StreamState:
        live = self._live_network.state
        return replace(self._filter_state.copy(), states=live.states, last_inputs=live.last_inputs)

    def _set_stream_state(self, state: StreamState) -> None:
        super()._set_stream_state(state)
        self._filter_state = state.copy()  # its `states` and `last_inputs` are not updated
        self._update_fast_path()

    def _take_snapshot(self) -> dict[str, Any]:
        state = self._get_state()
        if (estimator := _get_learnable_estimator(self._model)) is not None:
            state["model"] = replace(self._model, estimator=copy.deepcopy(estimator))
        return state | {"rls_state": copy.deepcopy(state["rls_state"])}

    def _get_snapshot_model(self, snapshot: dict[str, Any]) -> StreamModel:
        return snapshot["model"] if snapshot.get("fit_digest") == self._fit_digest else self._model

    def _restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        if snapshot.get("fit_digest") != self._fit_digest:
            self._refit_buffer = None  # its samples do not lead to the new state
        elif self._learner is None and snapshot["model"] is self._model:  # nothing was learned
            self._refit_buffer = snapshot["refit_buffer"]
        else:
            options = {"forgetting": self.forgetting, "probabilities": self._probabilities}
            self._restore_state(snapshot | options)
        self._set_stream_state(snapshot["stream_state"])

    def _predict_series(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        model = self._get_model()
        collection = model.screen_inputs(collection, state)
        return (model.predict_proba if self._probabilities else model.predict)(collection, state)

    def reset(self) -> Self:
        """Return to the initial state, for a new series. The learned readout is retained.

        Returns
        -------
        self : object
            This object.
        """
        self._refit_buffer = None
        return super().reset()

    def simulate(self, inputs: Any) -> np.ndarray:
        """Predict for alternative continuations of the series, without changing the state.

        Parameters
        ----------
        inputs : array-like of shape (rollouts, steps, channels)
            The input sequences, each of which starts from the current state.

        Returns
        -------
        predictions : ndarray of shape (rollouts, steps) or (rollouts, steps, outputs)
            The result of `steps` for each rollout.
        """
        inputs = to_numeric_array(inputs, "inputs")
        if inputs.ndim != 3 or inputs.shape[2] != self._model.n_inputs or inputs.size == 0:
            raise ValueError(
                f"inputs has shape {inputs.shape}, expected (n_rollouts, n_steps, "
                f"{self._model.n_inputs}) with at least one rollout and one step."
            )
        rollouts = SeriesCollection(
            list(inputs), np.dtype(np.float64), is_stream=True, input_name="inputs", is_list=True
        )
        state = self._get_stream_state().select_series(np.zeros(len(inputs), np.intp))
        outputs = self._predict_series(rollouts, state)
        return outputs.reshape(*inputs.shape[:2], *outputs.shape[1:])

    def step(self, x: Any, y: Any = None, learn: bool = True) -> Any:
        """Predict for one sample, and then learn from its target if one is passed.

        Parameters
        ----------
        x : array-like of shape (channels,)
            The sample. One channel may be a scalar. A dict or a DataFrame row is matched by name.
        y : number, label or array-like of shape (outputs,), default=None
            Its target. With None or NaN, the readout is not updated. A model with output feedback
            continues from the target instead of its own prediction.
        learn : bool, default=True
            False feeds `y` back without updating the readout.

        Returns
        -------
        prediction : number, label or ndarray of shape (outputs,)
            The row that `predict`, or `predict_proba`, would return before `y` is used.
        """
        # A small reservoir's step takes less time than a few calls to NumPy, so this makes none.
        target = None if y is None else self._prepare_update(y, learn)
        try:
            if type(x) is not ndarray:
                self._write_sample(x)
            elif x.dtype is _FLOAT64:
                self._sample_view[:] = x
            else:
                self._write_sample(*x.tolist())
            is_fast = self._commit_sample()
        except (StructError, TypeError, ValueError):  # not one real number per channel
            is_fast = False
        if not is_fast:
            return self._step_checked(x, y, target, learn)
        self._step_network()
        if self._is_output_final and self._is_output_in_bounds():
            prediction = self._decode_output()
        else:
            prediction = self._postprocess_output()
        if target is not None:
            self._apply_target(y, target, prediction, learn)
        return prediction

    def _step_checked(self, x: Any, y: Any, target: _EncodedTarget | None, learn: bool) -> Any:
        """Run a step whose sample must be parsed, is out of range, or may cause divergence."""
        row = self._check_sample(x)
        is_learning = learn and target is not None
        n_excursion_steps = 0
        screen = self._screen if self._refit_buffer is None else None
        if screen is not None and is_outside(row, screen.clipping_bounds).any():
            state = self._get_stream_state()
            sample = SeriesCollection([row[None]], row.dtype, is_stream=True, input_name=SAMPLE)
            sample, fill_rows = screen.screen_series(
                sample, state, "error", is_learning=is_learning
            )
            [row] = sample.series[0]
            is_learning &= len(fill_rows) == 0
            n_excursion_steps = state.n_excursion_steps
        self._live_network.step_checked(row, self._output_limits)
        self._filter_state.n_excursion_steps = n_excursion_steps
        prediction = self._postprocess_output()
        is_out_of_range = not self._is_in_input_bounds(self._input_view)
        if target is not None:
            self._apply_target(y, target, prediction, is_learning)
        if is_learning and is_out_of_range and not self._can_clip_in_fast_path:
            self._widen_input_bounds()
        if self._refit_buffer is not None:
            self._buffer_sample(row, y if is_learning else None, is_learning and is_out_of_range)
        self._update_fast_path()
        return prediction

    def steps(self, X: Any, y: Any = None, learn: bool = True) -> np.ndarray:
        """Call `step` on each row. If any row is invalid, the state and the readout are unchanged.

        Parameters
        ----------
        X : array-like of shape (steps, channels)
            The samples.
        y : array-like of shape (steps,) or (steps, outputs), default=None
            Their targets, to learn from.
        learn : bool, default=True
            False feeds `y` back without updating the readout.

        Returns
        -------
        predictions : ndarray of shape (steps,) or (steps, outputs)
            The result of `step` for each row.
        """
        collection = self._check_series(X)
        if self._is_at_training_end() and not self._model.continues_training(collection):
            self.reset()
        if y is None and self._refit_buffer is None:
            return super().steps(collection)
        batches = collection.iter_batches(self._model.missing)
        rows = np.concatenate([batch.values for batch, _, _ in batches])
        row_targets = [None] * len(rows)
        if y is not None:
            targets = self._check_targets(y, collection)
            pairs = zip(
                self._encoding.decode_targets(targets.values), targets.sample_mask, strict=True
            )
            row_targets = [target if is_used else None for target, is_used in pairs]
        snapshot = self._take_snapshot()
        predictions: list[Any] = []
        try:
            for row, target in zip(rows, row_targets, strict=True):
                predictions.append(self.step(row, target, learn))
        except BaseException as error:
            self._restore_state(snapshot)
            if type(error) is ValueError:
                raise ValueError(f"Row {len(predictions)} is invalid. {error}") from None
            raise
        return np.array(predictions)

    def _is_at_training_end(self) -> bool:
        """Return True if no step has been run since a training series with dates."""
        end_state = self._model.training_dates and self._model.training_end_state
        return bool(end_state and np.array_equal(end_state.states, self._live_network.state.states))

    def _check_targets(self, y: Any, collection: SeriesCollection) -> StreamTargets:
        targets = self._encoding.encode_targets(y, collection)
        if (np.abs(targets.values, dtype=np.float64) >= MAX_ABS_VALUE).any():
            raise ValueError(f"y contains a value beyond {MAX_ABS_VALUE}. Clip or remove it.")
        return targets

    def _check_single_target(self, y: Any) -> StreamTargets:
        y = y if np.ma.isMaskedArray(y) else np.asarray(y)
        collection = SeriesCollection([self._input[None]], self._input.dtype, is_stream=True)
        return self._check_targets(y.reshape(1) if y.size == 1 else y.reshape(1, -1), collection)

    def _prepare_update(self, y: Any, learn: bool) -> _EncodedTarget | None:
        """Encode and check `y` before the step. Return None if its weight is 0."""
        if learn and self.forgetting != self._learner_forgetting:
            self._prepare_learner()
        values = y.tolist() if type(y) is ndarray else [y] if isinstance(y, float) else []
        try:
            if len(values) == self._fast_target_length and self._is_usual_target(values):
                return values, 1.0
        except TypeError:  # not a flat list of real numbers
            pass
        is_label = self._is_classifier and isinstance(y, str | int | np.generic)
        if is_label and y in self._encoded_labels:
            return self._encoded_labels[y]
        [ridge_target], [weight] = self._check_single_target(y).get_ridge_targets()
        if weight == 0:
            return None
        values = ridge_target.astype(np.float64)
        state = self._filter_state
        if learn and not self._is_classifier and self._refit_buffer is None:
            changes = values if state.levels is None else values - state.levels[0]
            if state.levels is None or state.is_level_observed:
                self._model.check_target_range(changes[None], None)
        target = (values if np.isnan(values).any() else values.tolist(), float(weight))
        if is_label:
            self._encoded_labels[y] = target
        return target

    def _prepare_learner(self) -> None:
        """Create the learner on first use, or bind it again to a reassigned `forgetting`."""
        self.forgetting = check_forgetting(self.forgetting)
        estimator = self._model.estimator
        if self._ridge_problem is not None:
            self._bind_learner(OnlineLearner(make_rls_state(*self._ridge_problem)))
        elif self._learner is not None:
            self._bind_learner(self._learner)
        elif not hasattr(estimator, "partial_fit"):
            raise ValueError(f"The readout {estimator!r} has no partial_fit, so y must be None.")

    def _postprocess_output(self) -> Any:
        """Feed back, clip, filter and decode the output of a step, as `StreamModel` does."""
        model = self._model
        output = self._output[None]
        if model.estimator is not None:
            method_name = "predict_proba" if self._probabilities else "predict"
            output = getattr(model.estimator, method_name)(output)
            if self._is_classifier:
                return output[0]
        if model.feedback_config.feedback is True:
            self._feedback[:] = output[0]
        if self._output_bounds is not None and not self._is_output_in_bounds():
            output = np.minimum(np.maximum(output, self._output_bounds[0]), self._output_bounds[1])
        state = self._filter_state
        if model.output_filter is not None and state.levels is not None:
            decay, gain, _ = model.output_filter
            self._previous_target = state.levels if state.is_level_observed else None
            state.levels = output = decay * state.levels + gain * output
            state.is_level_observed = False
        if self._probabilities:
            return self._encoding.predict_proba(output.copy())[0]
        return self._encoding.decode_outputs(output.copy())[0]

    def _apply_target(self, y: Any, target: _EncodedTarget, prediction: Any, learn: bool) -> None:
        """Feed back the target `y` of the last step and, if `learn`, update the readout with it."""
        model = self._model
        values, weight = target
        is_missing = None
        if type(values) is ndarray:
            is_missing = np.isnan(values)
            y = values = np.where(is_missing, prediction, values).tolist()
        if feedback := model.feedback_config.feedback:
            if feedback is True:
                self._feedback[:] = values
            else:
                self._filter_state.levels = np.array([values])
                self._filter_state.is_level_observed = True
                if self._previous_target is None:  # a difference requires two observed targets
                    return
                values = values - self._previous_target[0]
        if not learn:
            return
        if not self._is_in_target_range(values):
            assert model.target_range is not None
            self._set_target_range(merge_ranges(model.target_range, np.array([values, values])))
        if model.estimator is None and is_missing is None and self._missing_counts is None:
            self._write_target(*values)
            self._write_weight(weight)
            self._update_rls()
        elif model.estimator is None:
            self._update_observed_outputs(values, is_missing)
        else:
            targets = self._check_single_target(y)
            fit_custom_readout(
                model.estimator, self._output[None], targets, self._encoding, is_partial_fit=True
            )
        if self._can_clip_in_fast_path and not self._is_in_input_bounds(self._input_view):
            self._widen_input_bounds()

    def _update_observed_outputs(self, values: Any, is_missing: np.ndarray | None) -> None:
        """Update the outputs that have a target, each with the weight of the steps that it missed.

        The outputs share one covariance, which counts every step. Without that weight, a sparse
        output would learn as slowly as if it had been correct at all the other steps.
        """
        assert self._learner is not None
        stepper = self._live_network.stepper
        features = stepper.get_features()
        gain = self._learner.add_sample(features, 1.0, self.forgetting)
        leverage = gain[:-1] @ features + gain[-1]
        counts = np.zeros(len(values)) if self._missing_counts is None else self._missing_counts
        errors = (values - self._output) * (1 + counts) / (1 + counts * leverage)
        self._missing_counts = None if is_missing is None else (counts + 1) * is_missing
        changes = np.outer(errors if is_missing is None else errors * ~is_missing, gain)
        coef, intercept, _ = stepper.get_readout()
        stepper.set_readout(Readout(coef + changes[:, :-1], intercept + changes[:, -1]))

    def _buffer_sample(self, row: np.ndarray, y: Any, is_out_of_range: bool) -> None:
        """Record a sample, and refit if the scaling is invalid and the steps have doubled."""
        assert self._refit_buffer is not None
        estimator, rows, targets, is_scaling_invalid = self._refit_buffer
        rows = [*rows, row.copy()]  # not in place, because snapshots share the lists
        targets = [*targets, copy.copy(y)]
        is_scaling_invalid |= is_out_of_range
        n_steps = estimator.n_steps_seen_ + len(rows)
        is_last = n_steps >= _MAX_REFIT_STEPS
        if is_scaling_invalid and (is_last or len(rows) >= estimator.n_steps_seen_):
            estimator = estimator._refit_with_samples(rows, targets)
            rows = []
            targets = []
            refitted = LivePredictor(estimator, None, self.forgetting, self._probabilities)
            self._restore_state(refitted._get_state() | {"fit_digest": self._fit_digest})
        self._refit_buffer = (
            None if is_last else RefitBuffer(estimator, rows, targets, is_scaling_invalid)
        )

    def _widen_input_bounds(self) -> None:
        """Move each exceeded bound out by a tenth of the range, so an outlier has little effect."""
        state = self._get_state()
        network = state["model"].network
        low, high = network.input_bounds
        inputs = (self._live_network.inputs[0] - network.input_mean) / network.input_scale
        margin = np.maximum(high - low, 1) / 10
        bounds = np.array([low - margin * (inputs < low), high + margin * (inputs > high)])
        state["model"] = replace(state["model"], network=replace(network, input_bounds=bounds))
        self._restore_state(state)


def _get_learnable_estimator(model: StreamModel) -> Any:
    """Return the custom readout if learning modifies it in place, or else None."""
    return model.estimator if hasattr(model.estimator, "partial_fit") else None


def _make_range_check(bounds: np.ndarray | None) -> Callable[[Any], Any]:
    """Return a low-overhead test of whether `n` values lie within their ``(2, n)`` `bounds`."""
    if bounds is None:
        return len  # always truthy, and faster than a lambda
    if bounds.shape[1] > 1:
        lows, highs = bounds.tolist()
        return lambda values: all(map(le, lows, values)) and all(map(le, values, highs))
    low, high = bounds[:, 0].tolist()
    return lambda values: low <= values[0] <= high


def _make_buffer_check(buffer: np.ndarray, bounds: np.ndarray | None) -> Callable[[], Any]:
    """Return a low-overhead test of whether the contents of `buffer` lie within `bounds`."""
    if bounds is None:
        return buffer.__len__  # always truthy
    if len(buffer) == 1:
        view = buffer.data
        low, high = bounds[:, 0].tolist()
        return lambda: low <= view[0] <= high
    bounded_copy = BoundedCopy(buffer, np.empty_like(buffer))
    bounded_copy.bounds[:] = bounds
    return lambda: bounded_copy.run()  # the closure keeps its arrays alive
