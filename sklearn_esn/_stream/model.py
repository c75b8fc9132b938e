"""The fitted model of the stream estimators, its output feedback and its teacher forcing."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import (
    DIVERGENCE_RATIO,
    DivergenceError,
    Network,
    Readout,
    concatenate_networks,
    make_delay_line,
    run_closed_loop,
)
from .._persistence import serializable
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import widen_range
from .._utils.arrays import compute_offsets, locate_row
from .._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from .dates import DateRange, get_date_range
from .runner import StreamRunner, StreamState
from .screening import MAX_EXCURSION_STEPS, InputScreen, format_location, is_outside
from .targets import ClassEncoding, StreamTargets, TargetEncoding

_MAX_AUTO_WASHOUT = 200  # in steps
# In widths of the target range: further learning rejects a target this far outside it. A change of
# regime stays within a few widths, and a fill value such as -9999 rarely does.
_MAX_TARGET_WIDTHS = 50


@serializable
class FeedbackConfig(NamedTuple):
    """The connections that a predictor adds to its reservoir."""

    # True: the previous outputs are additional input channels (a closed loop).
    # "changes": the readout predicts first differences, which are integrated.
    feedback: bool | str = False
    include_input: bool = False  # the readout also reads the input

    def check_state(self) -> None:
        if self.feedback not in (False, True, "changes"):
            raise make_invalid_state_error()

    def append_input_features(self, network: Network) -> Network:
        """Return `network`, with its input as additional features if `include_input` is set."""
        if not self.include_input:
            return network

        def build_network() -> Network:
            identity = make_delay_line(1, network.input_mean, network.input_scale)
            return concatenate_networks([network, identity])

        return network.get_derived("with input", build_network)


@serializable
class OutputFilter(NamedTuple):
    """The integrator or exponential smoother ``level[t] = decay * level[t-1] + gain * y[t]``."""

    decay: float
    gain: float
    initial_levels: np.ndarray  # (n_outputs,): the level before the first step of a series

    def transform(self, outputs: np.ndarray, lengths: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Filter concatenated series, and update their ``(n_series, n_outputs)`` `levels`."""
        filtered = np.empty(outputs.shape)
        for indices, rows in _group_by_length(lengths):
            zi = self.decay * levels[indices, None]
            filtered[rows] = lfilter([self.gain], [1, -self.decay], outputs[rows], axis=1, zi=zi)[0]
            levels[indices] = filtered[rows[:, -1]]
        return filtered


@serializable
@dataclass(frozen=True, kw_only=True, eq=False)
class StreamModel:
    """Maps series to an output at every step. Without a readout, the outputs are the features."""

    network: Network
    initial_state: np.ndarray  # (n_units,)
    fill_values: np.ndarray  # (n_channels,): for missing or fed-back inputs at the first step
    n_inputs: int  # the channels of X; the network's remaining channels are fed-back outputs
    missing: str
    n_jobs: int | None
    verbose: bool
    feedback_config: FeedbackConfig = FeedbackConfig()  # noqa: RUF009
    # A readout fitted in float64 may amplify the rounding errors of float32 states.
    requires_float64: bool = False
    encoding: TargetEncoding | None = None
    readout: Readout | None = None
    estimator: Any = None  # a custom readout, in place of `readout`
    target_range: np.ndarray | None = None  # (2, n_outputs): widened, it bounds the outputs
    output_margin: float = 1.0  # the widths by which `target_range` is widened
    has_float64_targets: bool = False  # outputs are then float64, whatever the input
    output_filter: OutputFilter | None = None
    training_end_state: StreamState | None = None  # None after training on a list of series
    training_dates: DateRange | None = None  # of the series that ends in `training_end_state`
    # False if the training data was too short to define the range of valid inputs and targets.
    checks_ranges: bool = False
    # (2, n_inputs): beyond a finite one, the targets do not depend on the size of the input.
    saturation_limits: np.ndarray | None = None

    def check_state(self) -> None:
        n_outputs = self.encoding.n_outputs if self.encoding else 0
        n_channels = self.n_inputs + (n_outputs if self.feedback is True else 0)
        check_integers(1, self.n_inputs)
        check_finite_array((), self.output_margin)
        check_finite_array((self.network.n_units,), self.initial_state)
        check_finite_array((self.network.n_channels,), self.fill_values)
        if n_channels != self.network.n_channels or self.missing not in ("error", "carry"):
            raise make_invalid_state_error()
        if self.readout is not None:
            check_finite_array((n_outputs, len(self.network.feature_units)), self.readout.coef)
        if self.target_range is not None:
            check_finite_array((2, n_outputs), self.target_range)
        if self.saturation_limits is not None:
            check_finite_array((2, self.n_inputs), self.saturation_limits.clip(-1, 1))
        if self.output_filter is not None:
            check_finite_array((), self.output_filter.decay, self.output_filter.gain)
            check_finite_array((n_outputs,), self.output_filter.initial_levels)
        if self.training_end_state is not None:
            self.check_stream_state(self.training_end_state)

    def check_stream_state(self, state: StreamState) -> None:
        """Raise ValueError unless `state` is a valid state of one series for this model."""
        check_finite_array((1, self.network.n_units), state.states)
        check_finite_array((1, self.network.n_channels), state.last_inputs)
        check_integers(0, state.n_steps, state.n_excursion_steps)
        if self.output_filter is not None:
            check_finite_array((1, len(self.output_filter.initial_levels)), state.levels)

    @property
    def feedback(self) -> bool | str:
        return self.feedback_config.feedback

    @property
    def feedback_channels(self) -> tuple[int, ...]:
        """The input channels that receive the outputs of the previous step."""
        return tuple(range(self.n_inputs, self.network.n_channels))

    @property
    def output_limits(self) -> np.ndarray | None:
        """The magnitudes at which fed-back outputs have diverged, or None if they cannot."""
        network = self.network
        if not self.feedback_channels or network.input_bounds is not None or self.readout is None:
            return None
        magnitudes = (network.input_scale + np.abs(network.input_mean))[self.n_inputs :]
        return DIVERGENCE_RATIO * (magnitudes + np.abs(self.readout.intercept))

    @property
    def output_bounds(self) -> np.ndarray | None:
        """The ``(2, n_outputs)`` bounds to which outputs are clipped."""
        if self.target_range is None:
            return None
        return widen_range(self.target_range, self.output_margin)

    def make_input_screen(self) -> InputScreen | None:
        """Return the check of new input, or None if any finite input is valid."""
        if not self.checks_ranges or self.network.input_bounds is None:
            return None
        # A label does not grow with the input, so a classifier may clip it for any duration.
        max_steps = np.inf if isinstance(self.encoding, ClassEncoding) else MAX_EXCURSION_STEPS
        return InputScreen.from_network(
            self.network, self.n_inputs, self.saturation_limits, max_steps
        )

    def screen_inputs(self, collection: SeriesCollection, state: StreamState) -> SeriesCollection:
        """Return `collection` without fill values. Raise ValueError if it stays out of range."""
        screen = self.make_input_screen()
        return screen.screen_series(collection, state, self.missing)[0] if screen else collection

    def check_target_range(self, values: np.ndarray, collection: SeriesCollection | None) -> None:
        """Raise ValueError if a new target of the readout is far enough to be a fill value."""
        if not self.checks_ranges or self.target_range is None:
            return
        bounds = widen_range(self.target_range, _MAX_TARGET_WIDTHS)
        is_invalid = is_outside(values, bounds) & (bounds[0] < bounds[1])
        if is_invalid.any():
            row, output = np.argwhere(is_invalid)[0]
            location = "y"
            if collection is not None:
                location = format_location(collection, *locate_row(collection.lengths, row), "y")
            low, high = self.target_range[:, output]
            raise ValueError(
                f"In {location}, output {output} {'changes by' if self.output_filter else 'is'} "
                f"{values[row, output]:.6g}, far outside the range so far, [{low:.6g}, {high:.6g}]."
                " Replace a fill value by NaN, or call fit on data that covers the new range."
            )

    def make_runner(
        self, network: Network | None = None, readout: Readout | None = None
    ) -> StreamRunner:
        """Return a runner for this model's network, or for a variant of it."""
        network = network or self.network
        return StreamRunner(network, self.missing, self.n_jobs, self.verbose, readout)

    def promote_dtype(self, collection: SeriesCollection) -> SeriesCollection:
        """Return `collection` with the dtype in which this model must run it."""
        return replace(collection, dtype=np.dtype(float)) if self.requires_float64 else collection

    def make_initial_state(self, n_series: int = 1) -> StreamState:
        """Return the state of `n_series` series before their first step."""
        shape = (n_series, 1)
        state = StreamState(np.tile(self.initial_state, shape), np.tile(self.fill_values, shape))
        if self.output_filter is not None:
            state.levels = np.tile(self.output_filter.initial_levels, shape)
        return state

    def compute_start_state(self, collection: SeriesCollection | None) -> StreamState:
        """Return the state from which `collection`, or one series if it is None, is run.

        It is the state at the end of training or, for a list of series, the initial state.
        """
        if self.training_end_state is None or (collection is not None and collection.is_list):
            return self.make_initial_state(1 if collection is None else len(collection))
        return self.training_end_state.copy()

    def continues_training(self, collection: SeriesCollection) -> bool:
        """Return False if the dates of a single series show that it does not follow training.

        It must then start from the initial state, or raise ValueError if its level is unknown.
        """
        if self.training_dates is None or collection.is_list:
            return True
        dates = get_date_range(collection)
        if dates is None or self.training_dates.is_continued_by(dates):
            return True
        if dates.first != self.training_dates.first:
            message = (
                f"The first date of X, {collection.step_labels[0][0]}, does not directly follow "
                "the training rows"
            )
            if self.feedback == "changes":
                raise ValueError(
                    f"{message}, so the level from which the outputs accumulate is unknown. Pass "
                    "the preceding rows as history and history_y."
                )
            warnings.warn(
                f"{message}, so X starts from the initial state. Pass the preceding rows as "
                "history to avoid the transient.",
                stacklevel=4,
            )
        return False

    def append_dates(self, collection: SeriesCollection) -> DateRange | None:
        """Return the value of `training_dates` after further training on `collection`."""
        dates = None if collection.is_list else get_date_range(collection)
        return self.training_dates.append_range(dates) if self.training_dates and dates else dates

    def predict(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        """Return the features, the values or the label at every step, and advance `state`."""
        if self.estimator is not None and isinstance(self.encoding, ClassEncoding):
            return self.call_estimator("predict", collection, state)
        outputs = self.compute_outputs(collection, state)
        return outputs if self.encoding is None else self.encoding.decode_outputs(outputs)

    def predict_proba(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        """Return the class probabilities at every step, and advance `state`."""
        assert isinstance(self.encoding, ClassEncoding)
        if self.estimator is not None:
            return self.call_estimator("predict_proba", collection, state)
        return self.encoding.predict_proba(self.compute_outputs(collection, state))

    def compute_outputs(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        """Return the clipped and filtered ``(n_steps, n_outputs)`` outputs, and advance `state`."""
        if self.estimator is not None:
            outputs = self.call_estimator("predict", collection, state)
            outputs = outputs.reshape(len(outputs), -1)
        else:
            outputs = self.compute_raw_outputs(collection, state)
        if (bounds := self.output_bounds) is not None:
            outputs = outputs.clip(*bounds)
        if self.output_filter is not None:
            assert state.levels is not None
            outputs = self.output_filter.transform(outputs, collection.lengths, state.levels)
            state.is_level_observed = False
        return outputs.astype(float if self.has_float64_targets else collection.dtype, copy=False)

    def compute_raw_outputs(self, collection: SeriesCollection, state: StreamState) -> np.ndarray:
        """Return the outputs of the linear readout, before clipping and filtering."""
        collection = self.promote_dtype(collection)
        if self.feedback_channels and self.readout is not None:
            readout = self.readout._replace(feedback=self.feedback_channels)
            return self._run_closed_loop(readout, collection, state)
        return self.make_runner(readout=self.readout).transform(collection, state)

    def call_estimator(
        self, method_name: str, collection: SeriesCollection, state: StreamState
    ) -> np.ndarray:
        """Apply a method of the custom readout to the features at every step."""
        method = getattr(self.estimator, method_name)
        batches = self.make_runner().iter_batches(self.promote_dtype(collection), state)
        return np.concatenate([np.array(method(features)) for _, features in batches])

    def _run_closed_loop(
        self, readout: Readout, collection: SeriesCollection, state: StreamState
    ) -> np.ndarray:
        """Run each series freely. The feedback channels of `last_inputs` hold its last output."""
        limits = self.output_limits
        batch_outputs = []
        for batch, _, series in collection.iter_batches(self.missing):
            values = forward_fill(batch, state.last_inputs[series, : self.n_inputs])
            feedback = state.last_inputs[series, self.n_inputs :].repeat(batch.lengths, axis=0)
            inputs = np.hstack([values, feedback])
            outputs = np.empty(feedback.shape, collection.dtype)
            states = state.states[series].astype(collection.dtype)
            for indices, rows in _group_by_length(batch.lengths):
                group_states = states[indices]
                outputs[rows] = run_closed_loop(
                    self.network, readout, inputs[rows], group_states, n_jobs=self.n_jobs
                )
                states[indices] = group_states
            if not (np.abs(outputs) < (np.inf if limits is None else limits)).all():
                raise DivergenceError(
                    "The closed loop diverged: its output grew without bound. Raise alpha, "
                    "lower spectral_radius, or add noise to the transformer."
                )
            state.states[series] = states
            state.last_inputs[series] = np.hstack([values[batch.ends - 1], outputs[batch.ends - 1]])
            batch_outputs.append(outputs)
        return np.concatenate(batch_outputs)


def _group_by_length(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of the series of each length, and their ``(n_series, length)`` rows."""
    offsets = compute_offsets(lengths)
    for length in np.unique(lengths):
        indices = np.flatnonzero(lengths == length)
        yield indices, offsets[indices, None] + np.arange(length)


def compute_auto_washout(lengths: np.ndarray) -> int:
    """Return the default washout: a tenth of the median series length, with an upper bound."""
    return min(int(np.median(lengths)) // 10, _MAX_AUTO_WASHOUT)


def resolve_washout(washout: int | str, collection: SeriesCollection, feedback: bool | str) -> int:
    """Return the number of leading steps of each series that are excluded from the fit."""
    if not isinstance(washout, str):
        return int(washout)
    # Multiple series are predicted from the initial state, so the transient must be fitted too. In
    # a closed loop, however, the large errors of the transient would dominate the fit.
    if len(collection) > 1 and feedback is not True:
        return 0
    return compute_auto_washout(collection.lengths)


def apply_teacher_forcing(
    feedback: bool | str,
    collection: SeriesCollection,
    targets: StreamTargets,
    state: StreamState | None = None,
) -> tuple[SeriesCollection, StreamTargets]:
    """Return the reservoir's inputs and the readout's targets for training with `feedback`.

    A closed loop reads the previous targets as additional channels, and "changes" fits the first
    differences. The series continue from `state`; without one, a loop starts at the mean target.
    """
    if not feedback:
        return collection, targets
    values = targets.values.astype(np.float64)
    lengths = collection.lengths
    if feedback is True:
        if state is None:
            initial = np.nanmean(values, axis=0)
        else:
            initial = state.last_inputs[:, collection.n_channels :]
        values = forward_fill(RaggedArray(values, lengths), initial)
        return append_channels(collection, lag_values(values, lengths, initial)), targets
    values[~targets.sample_mask] = np.nan
    levels = state.levels if state is not None and state.is_level_observed else np.nan
    values -= lag_values(values, lengths, levels)
    return collection, replace(targets, values=values, sample_mask=~np.isnan(values[:, 0]))


def append_channels(collection: SeriesCollection, values: np.ndarray) -> SeriesCollection:
    """Return `collection` with the columns of the concatenated `values` as additional channels."""
    pairs = zip(collection.series, RaggedArray(values, collection.lengths).split(), strict=True)
    return replace(collection, series=[np.hstack(pair) for pair in pairs])


def lag_values(values: np.ndarray, lengths: np.ndarray, initial: Any) -> np.ndarray:
    """Delay each of the concatenated series by one step, with `initial` at its first step."""
    lagged = np.roll(values, 1, axis=0)
    lagged[compute_offsets(lengths)] = initial
    return lagged
