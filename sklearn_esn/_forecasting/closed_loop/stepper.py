"""Row-by-row forecasting and online learning with the closed-loop model.

A step of a small reservoir takes less time than a few NumPy calls, so the common path works on
Python floats. Rows are buffered, and recorded in the series state only when that is needed.
"""

from math import exp, isnan, log
from struct import Struct
from typing import Any, Self

import numpy as np

from ..._data.panel import FutureCovariates, PanelData
from ..._engine import OnlineLearner, Readout, RLSState, Stepper
from ..._linear_model.ridge import make_rls_state
from ..._persistence import serializable
from ..._preprocessing.scaling import PowerScaler
from ..._utils.validation import check_finite_array
from ..protocol import SeriesState
from .model import ClosedLoopModel, compute_current_states, get_scaled_rows, get_scaler, record_rows

_MAX_BUFFERED_ROWS = 1024  # rows that steps accumulate before they are flushed
_N_SHIFT_ROWS = 64  # off the attractor, that are a level shift; checking more often slows `step`


@serializable
class ClosedLoopStepper:
    """The state of one series and a copy of the readout. A step that raises changes neither.

    The network state in `series_state` includes the last row, unless there are future covariates.
    """

    _fields = (  # serialized, and passed to the constructor when loaded or copied
        "model",
        "series_state",
        "weights",
        "forgetting",
        "rls_state",
        "pending_examples",
        "pending_target",
    )

    def __init__(
        self,
        model: ClosedLoopModel,
        series_state: SeriesState,
        weights: np.ndarray,
        forgetting: float,
        rls_state: RLSState | None = None,
        pending_examples: Any = (),
        pending_target: np.ndarray | None = None,
    ) -> None:
        self.model = model
        self.weights = np.array(weights)  # [coef, intercept]
        self.forgetting = forgetting
        self.pending_examples = list(pending_examples)  # (features, target), awaiting lead times
        self.pending_target = pending_target  # awaiting the covariates that complete its features
        self._learner = None if rls_state is None else OnlineLearner(rls_state)
        self._network = network = model.network
        self._check_fields(series_state)

        self._stepper = Stepper(network.combined, np.float64, 1, self._get_step_readout())
        self._stepper.states = series_state["network_state"]
        self._input_buffer = self._stepper.inputs[0].data
        self._outputs = self._stepper.outputs[0]
        self._result = np.zeros(len(network.target_channels))
        self._result_buffer = self._result.data
        self._write_inputs = Struct(f"{network.n_channels}d").pack_into
        self._write_result = Struct(f"{len(network.target_channels)}d").pack_into
        self._scaler_fields = series_state["scaler"][0].T.tolist()
        self._set_series_state(series_state)
        # Scaled predictions of the last row and, once the network has read that, of the next.
        self._last_prediction: list[float] | None = None
        self._next_prediction = self._get_step_readout()(self._stepper.get_features()).tolist()

    def _check_fields(self, series_state: SeriesState) -> None:
        model = self.model
        model.check_series_state(series_state)
        check_finite_array((1,), series_state["n_steps"])
        check_finite_array((), self.forgetting)
        check_finite_array((len(model.coef), model.coef.shape[1] + 1), self.weights)
        targets = [self.pending_target, *(target for _, target in self.pending_examples)]
        check_finite_array((len(model.target_channels),), *(y for y in targets if y is not None))
        check_finite_array(model.coef.shape[1:], *(x for x, _ in self.pending_examples))
        if self.rls_state is not None:
            check_finite_array((self.rls_state.n_weights,), self.weights[0])

    @classmethod
    def from_model(cls, model: ClosedLoopModel, state: SeriesState, forgetting: float) -> Self:
        """Return a stepper that continues the one series of `state`."""
        next_covariates = None if model.future_channels else np.empty((1, 0))
        network_state = compute_current_states(state, model.network, next_covariates)
        weights = np.column_stack([model.coef, model.intercept])
        return cls(model, state | {"network_state": network_state}, weights, forgetting)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(*(getattr(self, name) for name in self._fields))

    @property
    def rls_state(self) -> RLSState | None:
        return None if self._learner is None else self._learner.state

    @property
    def series_state(self) -> SeriesState:
        """The current state of the series, including the buffered rows."""
        state = self._recorded_state | {"network_state": self._stepper.states}
        if self._buffered_rows:
            rows = [np.array(self._buffered_rows)]
            state = record_rows(state, rows, get_scaled_rows(state, rows))
        if self._last_prediction is not None and self.model.attractor_quantiles is not None:
            targets = np.take(self._last_row, self._network.target_channels)
            state["residual"] = np.nan_to_num(np.abs(targets - self._last_prediction)[None])
        return state | {"n_missing_steps": np.array([self._n_missing_steps])}

    @property
    def state(self) -> np.ndarray:
        """A copy of the reservoir's state, without the lags and the level."""
        return self._stepper.states[0, : self._network.reservoir.n_units]

    def _set_series_state(self, state: SeriesState) -> None:
        self._recorded_state = state
        self._buffered_rows: list[list[float]] = []
        self._n_missing_steps = int(state["n_missing_steps"][0])
        self._is_empty = bool(state["n_steps"][0] == 0)
        self._last_row = self._network.make_inputs(state["recent_rows"][0])[-1].tolist()  # scaled
        # New rows can only widen these limits, so a forecast inside them needs no further check.
        bounds = self.model.make_bounds(state)
        lower, upper = bounds.compute_divergence_limits()
        scaled_zero = bounds.scaler.transform(0 * lower)
        lower = np.where(bounds.floor == 0, np.maximum(lower, scaled_zero), lower)
        self._limit_arrays = np.array([lower, upper, *bounds.scaler])[:, 0, 0]
        self._limits = self._limit_arrays.T.tolist()

    def _get_step_readout(self) -> Readout:
        """Return the readout of the first lead time."""
        weights = self.weights[: len(self._network.target_channels)]
        return Readout(weights[:, : len(self._network.combined.feature_units)], weights[:, -1])

    def step(
        self, row: list[float], target: np.ndarray | None, future: FutureCovariates | None
    ) -> np.ndarray | None:
        """Read `row`, forecast the next row if its covariates are given, and learn its `target`."""
        future_channels = self._network.future_channels
        if target is not None and future_channels and self._network.n_lead_times > 1:
            raise ValueError(
                "Online learning with exog_columns requires strategy='recursive', got 'direct'."
            )
        scaled = _scale_values(row, self._scaler_fields)
        n_missing_steps = 0
        if isnan(sum(scaled)):
            row, scaled, n_missing_steps = self._impute_row(row, scaled)
        features = None
        prediction = self._next_prediction
        snapshot = self._stepper.take_snapshot()
        if self._is_empty:
            self._stepper.states = self.model.initialize_state([np.array([row])])["network_state"]
        self._buffered_rows.append(row)
        result: np.ndarray | None
        try:
            if not future_channels:
                result = self._predict_next(scaled)
            else:
                if not self._is_empty:  # the covariates of `row` complete the previous input
                    covariates = [scaled[channel] for channel in future_channels]
                    self._run_step(self._make_input(self._last_row, covariates))
                    prediction = self._outputs.tolist()
                    features = None if self.pending_target is None else self._stepper.get_features()
                result = None if future is None else self._predict_tentatively(scaled, future)
        except ValueError:
            self._stepper.restore_snapshot(snapshot)
            self._buffered_rows.pop()
            self._next_prediction = prediction
            raise
        self._last_row = scaled
        self._last_prediction = prediction
        self._n_missing_steps = n_missing_steps
        self._is_empty = False
        if target is not None or self.pending_target is not None or self.pending_examples:
            self._add_example(features, target)
        if not len(self._buffered_rows) % _N_SHIFT_ROWS:
            self._follow_shift()
        if len(self._buffered_rows) == _MAX_BUFFERED_ROWS:
            self._set_series_state(self.series_state)
        return result

    def _follow_shift(self) -> None:
        """Restart from the latest rows, with their own scaler, if they have left the attractor."""
        if (
            self._network.future_channels
            or not self.model.is_off_attractor(np.array([self._last_row]))[0]
        ):
            return
        rows = np.array(self._buffered_rows[-_N_SHIFT_ROWS:])
        scaler = PowerScaler(*self._recorded_state["scaler"][0])
        if self.model.is_off_attractor(scaler.transform(rows)).mean() > 0.9:
            panel = PanelData(rows, np.array([len(rows)]), np.empty((1, 0)), rows[:, :0])
            state = self.model.compute_state(panel)
            self._stepper.states = compute_current_states(state, self._network, np.empty((1, 0)))
            self._scaler_fields = state["scaler"][0].T.tolist()
            self._set_series_state(state)
            self._last_prediction = None
            self._next_prediction = self._get_step_readout()(self._stepper.get_features()).tolist()

    def _impute_row(self, row: list[float], scaled: list[float]) -> tuple[Any, Any, int]:
        """Impute NaN as the model does. Return the row, the scaled row and "n_missing_steps"."""
        values = np.array(row)
        targets = self._network.target_channels
        n_missing_steps = self._n_missing_steps + 1 if np.isnan(values[targets]).all() else 0
        scaler = get_scaler(self._recorded_state, range(len(row)))
        scaled = np.where(np.isnan(values), self._last_row, scaled).tolist()
        if self.model.attractor_quantiles is not None and not self._is_empty:
            future = scaler.inverse_transform(np.array(scaled))[:, :, self._network.future_channels]
            forecast = self.forecast(FutureCovariates(future, np.empty(0)))[0]
            values[targets] = np.where(np.isnan(values[targets]), forecast, values[targets])
            scaled = np.where(np.isnan(values), scaled, scaler.transform(values)[0, 0]).tolist()
        return values.tolist(), scaled, n_missing_steps

    def _make_input(self, scaled: list[float], next_covariates: list[float]) -> list[float]:
        """Return the network's input: the targets of a row and the covariates of the next."""
        inputs = scaled.copy()
        for channel, value in zip(self._network.future_channels, next_covariates, strict=True):
            inputs[channel] = value
        return inputs

    def _run_step(self, inputs: list[float]) -> None:
        self._write_inputs(self._input_buffer, 0, *inputs)
        self._stepper.step()

    def _predict_tentatively(self, scaled: list[float], future: FutureCovariates) -> np.ndarray:
        """Forecast the next row, then undo the step: the observed covariates may differ."""
        fields = [self._scaler_fields[channel] for channel in self._network.future_channels]
        covariates = _scale_values(future.values[0, 0].tolist(), fields)
        snapshot = self._stepper.take_snapshot()
        result = self._predict_next(self._make_input(scaled, covariates))
        self._stepper.restore_snapshot(snapshot)
        return result

    def _predict_next(self, inputs: list[float]) -> np.ndarray:
        """Run one step, and return the forecast of the next row in original units."""
        self._run_step(inputs)
        self._next_prediction = self._outputs.tolist()
        values = []
        for x, limits in zip(self._next_prediction, self._limits, strict=True):
            lower, upper, power, threshold, mean, scale = limits
            if not lower <= x <= upper:
                return self._apply_bounds(self._outputs[None, None])[0]
            x = x * scale + mean
            values.append(x if power == 1 else _invert_box_cox(x, power) * threshold)
        self._write_result(self._result_buffer, 0, *values)
        return self._result

    def _add_example(self, features: np.ndarray | None, target: np.ndarray | None) -> None:
        """Queue the target after the latest row, and learn from an example once it is complete."""
        network = self._network
        if target is not None:
            fields = [self._scaler_fields[channel] for channel in network.target_channels]
            scaled = _scale_values(target.tolist(), fields)
            target = None if isnan(sum(scaled)) else np.array(scaled)
        if network.future_channels:
            target, self.pending_target = self.pending_target, target
        else:
            features = self._stepper.get_features()
        examples: list[Any] = [] if target is None else [*self.pending_examples, (features, target)]
        self.pending_examples = examples
        if len(examples) == network.n_lead_times:
            self._update_readout(examples[0][0], np.concatenate([y for _, y in examples]))
            del examples[0]

    def _update_readout(self, features: np.ndarray, targets: np.ndarray) -> None:
        """Update the readout with one sample, by recursive least squares."""
        model = self.model
        if self._learner is None:  # created lazily, because it costs a matrix decomposition
            rls_state = make_rls_state(model.statistics, model.alpha, fit_intercept=True)
            self._learner = OnlineLearner(rls_state)
        sample = model.baseline.make_design_matrix(self._network, features[None])[0]
        gain = self._learner.add_sample(sample, 1.0, self.forgetting)
        errors = targets - self.weights[:, :-1] @ features - self.weights[:, -1]
        self.weights += errors[:, None] * model.baseline.convert_coef(self._network, gain[None])
        self._stepper.set_readout(self._get_step_readout())

    def _forecast_scaled(self, future: FutureCovariates) -> np.ndarray:
        if self._is_empty:
            raise ValueError("The LiveForecaster has been reset. Call step before forecasting.")
        network = self._network
        states = self._stepper.states
        covariates = future.values
        if channels := network.future_channels:
            covariates = get_scaler(self._recorded_state, channels).transform(covariates)
            inputs = np.array([self._make_input(self._last_row, covariates[0, 0])])
            states = network.advance_states([inputs], states)
        readout = Readout(self.weights[:, :-1], self.weights[:, -1])
        return network.forecast(readout, states, covariates)

    def forecast(self, future: FutureCovariates) -> np.ndarray:
        """Return the ``(steps, targets)`` forecast from the last row."""
        scaled = self._forecast_scaled(future)
        lower, upper, *scaler_fields = self._limit_arrays
        if ((lower <= scaled) & (scaled <= upper)).all():
            return PowerScaler(*scaler_fields).inverse_transform(scaled[0])
        return self._apply_bounds(scaled)

    def _apply_bounds(self, scaled: np.ndarray) -> np.ndarray:
        """Postprocess a scaled ``(1, steps, targets)`` forecast that exceeds the cached limits."""
        state = self.series_state
        self.model.warn_if_off_attractor(state)
        return self.model.make_bounds(state).postprocess_forecast(scaled)[0]

    def forecast_quantiles(self, future: FutureCovariates, levels: np.ndarray) -> np.ndarray:
        """Return the ``(steps, targets, levels)`` quantiles from the last row."""
        scaled = self._forecast_scaled(future)
        return self.model.compute_quantiles(scaled, self.series_state, levels)[0]

    def reset(self) -> None:
        """Clear the state for a new series, and keep the readout."""
        if self.model.per_series_channels:
            raise ValueError(
                "Cannot reset: this forecaster scales each series by its own past values, which a "
                "new series lacks. Call live(history=...) with the start of that series instead."
            )
        state = self.series_state
        cleared = {"recent_rows": state["recent_rows"] * np.nan, "n_steps": np.zeros(1, np.int64)}
        self._set_series_state(state | cleared)
        self._stepper.states = np.zeros_like(state["network_state"])
        self.pending_examples = []
        self.pending_target = None
        self._n_missing_steps = 0


def _scale_values(values: list[float], scaler_fields: list[list[float]]) -> list[float]:
    """Apply `PowerScaler.transform` to floats, given the scaler's fields for each."""
    return [
        ((x if power == 1 else _apply_scalar_box_cox(x / threshold, power)) - mean) / scale
        for x, (power, threshold, mean, scale) in zip(values, scaler_fields, strict=True)
    ]


def _apply_scalar_box_cox(ratio: float, power: float) -> float:
    """Return the Box-Cox transform of `ratio`, continued linearly below 1."""
    if not ratio > 1:
        return ratio - 1
    return (ratio**power - 1) / power if power else log(ratio)


def _invert_box_cox(value: float, power: float) -> float:
    if value < 0:
        return value + 1
    return (value * power + 1) ** (1 / power) if power else exp(value)
