"""The network of the closed-loop model and the ways to run it, all on scaled values.

At step t the network reads row t of the targets and row t + 1 of the future covariates. Its
features are those of the reservoir, followed by the lags, newest first. A readout maps them to the
targets of the next `n_lead_times` steps: 1 for the recursive strategy, the horizon for the direct.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.signal import lfilter

from ..._data.collection import SeriesCollection
from ..._engine import Network, Readout, concatenate_networks, make_delay_line, run_closed_loop
from ..._preprocessing.imputation import forward_fill
from ..._stream.runner import StreamRunner, StreamState, compute_steady_state

_MIN_LEVEL_STEPS = 8  # minimum time constant of the moving level
_N_STEADY_STATE_STEPS = 500  # steps that the network runs to reach its steady state


def make_streams(series: Sequence[np.ndarray]) -> SeriesCollection:
    """Wrap float64 ``(steps, channels)`` arrays as the input of a stream transformer or runner."""
    return SeriesCollection(list(series), np.dtype(np.float64), is_stream=True, is_list=True)


def gather_next_rows(
    values: np.ndarray, ends: np.ndarray, rows: np.ndarray, n_steps: int, channels: Sequence[int]
) -> np.ndarray:
    """Return the ``(rows, n_steps, channels)`` values that follow `rows` of concatenated series.

    `ends` is one past the last row of each series. Steps beyond the end of a series are NaN.
    """
    next_rows = rows[:, None] + np.arange(1, n_steps + 1)
    is_beyond_end = next_rows >= ends[np.searchsorted(ends, rows, side="right"), None]
    result = values[np.where(is_beyond_end, 0, next_rows)[:, :, None], np.array(channels, np.intp)]
    result[is_beyond_end] = np.nan
    return result


@dataclass(frozen=True)
class ClosedLoopNetwork:
    """A reservoir, a delay line for the lags and, with `detrend`, a moving level."""

    transformer: Any  # fitted on `compute_reservoir_input`
    n_channels: int
    future_channels: tuple[int, ...]
    lags: int
    season: int
    detrend: bool  # the reservoir reads the targets minus their moving level
    n_lead_times: int

    @cached_property
    def target_channels(self) -> list[int]:
        return [index for index in range(self.n_channels) if index not in self.future_channels]

    @cached_property
    def reservoir(self) -> Network:
        return self.transformer.network_

    @cached_property
    def combined(self) -> Network:
        """The reservoir, the lags and the level as one network of the engine."""
        key = "closed loop", self.future_channels, self.lags, self.season, self.detrend
        return self.reservoir.get_derived(key, lambda: self._build_network(self.reservoir))

    @cached_property
    def combined_for_training(self) -> Network:
        """`combined` with the transformer's state noise, if it has any."""
        noisy = self.transformer._get_training_network()
        return self.combined if noisy.noise_amplitudes is None else self._build_network(noisy)

    @property
    def n_features(self) -> int:
        n_covariate_features = (self.n_lead_times - 1) * len(self.future_channels)
        return len(self.combined.feature_units) + n_covariate_features

    @cached_property
    def target_lag_indices(self) -> np.ndarray:
        """The ``(lags, targets)`` feature indices of the lagged targets."""
        offsets = len(self.reservoir.feature_units) + np.arange(self.lags) * self.n_channels
        return offsets[:, None] + self.target_channels

    @property
    def _level_rate(self) -> float:
        """The exponential smoothing factor of the moving level."""
        return 1 / max(self.season, _MIN_LEVEL_STEPS)

    @property
    def _zero_readout(self) -> Readout:
        """A minimal readout, for runs that only advance the states."""
        return Readout(np.zeros((1, len(self.combined.feature_units))), np.zeros(1))

    def _build_network(self, reservoir: Network) -> Network:
        """Concatenate `reservoir`, the delay line and the units of the moving level."""
        mean = np.zeros(self.n_channels)
        scale = np.ones(self.n_channels)
        # The lags must not be standardized again, so fold that into the reservoir's weights.
        inverse_scale = sparse.diags_array(1 / reservoir.input_scale)
        weights = sparse.csr_array(reservoir.input_weights @ inverse_scale)
        bias = reservoir.bias - weights @ reservoir.input_mean
        unscaled: dict[str, Any] = {"input_mean": mean, "input_scale": scale, "input_bounds": None}
        parts = [replace(reservoir, input_weights=weights, bias=bias, **unscaled)]
        if self.lags:
            parts.append(make_delay_line(self.lags, mean, scale))
        if not self.detrend:
            return concatenate_networks(parts)

        identity = sparse.eye_array(self.n_channels, format="csr")
        level = replace(
            make_delay_line(1, mean, scale),
            input_weights=self._level_rate * identity,
            recurrent_weights=(1 - self._level_rate) * identity,
            output_units=np.arange(0),
        )
        network = concatenate_networks([*parts, level])
        # Each target's level unit feeds the reservoir with the negated input weights.
        coupling = weights[:, self.target_channels].tocoo()
        columns = network.n_units - self.n_channels + np.take(self.target_channels, coupling.col)
        shape = network.n_units, network.n_units
        level_weights = sparse.csr_array((-coupling.data, (coupling.row, columns)), shape)
        return replace(network, recurrent_weights=network.recurrent_weights + level_weights)

    def make_inputs(self, series: np.ndarray) -> np.ndarray:
        """Forward fill `series` and shift its future covariates back; the last row repeats them."""
        inputs = forward_fill(series)
        if self.future_channels:
            inputs = inputs.copy()
            inputs[:-1, self.future_channels] = inputs[1:, self.future_channels]
        return inputs

    def compute_reservoir_input(self, series: np.ndarray) -> np.ndarray:
        """Return the input on which the transformer alone reproduces the reservoir's states."""
        inputs = self.make_inputs(series)
        if not self.detrend:
            return inputs
        rate = self._level_rate
        initial_level = inputs[: self.season].mean(axis=0, keepdims=True)
        levels = lfilter([0, rate], [1, rate - 1], inputs, axis=0, zi=initial_level)[0]
        levels[:, self.future_channels] = 0
        return inputs - levels

    def compute_initial_state(self, series: np.ndarray, *, steady: bool = False) -> np.ndarray:
        """Return the ``(units,)`` state before `series`, as if its first period had preceded it.

        The reservoir is zero or, if `steady`, in its steady state for that repeated period.
        """
        period = self.make_inputs(series[: self.season + 1])[: self.season]
        memory = period[-np.arange(1, self.lags + 1) % len(period)].ravel()
        if self.detrend:
            memory = np.append(memory, period.mean(axis=0))
        state = np.append(np.zeros(self.reservoir.n_units), memory)
        if steady:
            return compute_steady_state(self.combined, period, state, [_N_STEADY_STATE_STEPS])
        return state

    def iter_states(
        self, series: Sequence[np.ndarray], initial_states: np.ndarray, *, training: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the concatenated rows of `series` and their ``(rows, units)`` states."""
        network = self.combined_for_training if training else self.combined
        all_units = network.get_derived("all units", lambda: replace(network, output_units=None))
        runner = StreamRunner(all_units, n_jobs=self.transformer.n_jobs)
        streams = make_streams([self.make_inputs(rows) for rows in series])
        return runner.iter_batches(streams, self._make_stream_state(initial_states))

    def advance_states(
        self, inputs: Sequence[np.ndarray], initial_states: np.ndarray
    ) -> np.ndarray:
        """Return the ``(series, units)`` states after `inputs`, any of which may be empty."""
        states = np.array(initial_states)
        if indices := [index for index, rows in enumerate(inputs) if len(rows)]:
            stream_state = self._make_stream_state(states[indices])
            n_jobs = self.transformer.n_jobs
            runner = StreamRunner(self.combined, n_jobs=n_jobs, readout=self._zero_readout)
            runner.transform(make_streams([inputs[index] for index in indices]), stream_state)
            states[indices] = stream_state.states
        return states

    def _make_stream_state(self, states: np.ndarray) -> StreamState:
        return StreamState(np.array(states), np.zeros((len(states), self.n_channels)))

    def make_features(self, states: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return the readout's features, given the ``(rows, steps, covariates)`` after each row."""
        units = self.combined.feature_units
        is_prefix = np.array_equal(units, np.arange(len(units)))
        features = states[:, : len(units)] if is_prefix else states.take(units, axis=1)
        if self.n_lead_times == 1 or not self.future_channels:
            return features
        # The states include the first row. Zero padding is harmless, because the readout is causal.
        window = np.zeros((len(states), self.n_lead_times - 1, len(self.future_channels)))
        window[:, : covariates.shape[1] - 1] = covariates[:, 1 : self.n_lead_times]
        return np.hstack([features, window.reshape(len(states), -1)])

    @np.errstate(over="ignore", invalid="ignore")  # the caller checks for divergence
    def forecast(self, readout: Readout, states: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """Return ``(origins, steps, targets)``, given ``(origins, steps, covariates)``."""
        n_origins, n_steps = covariates.shape[:2]
        n_lead_times = self.n_lead_times
        n_jobs = self.transformer.n_jobs
        states = np.array(states)
        out = np.empty((n_origins, n_steps, len(self.target_channels)))
        for start in range(0, n_steps, n_lead_times):
            outputs = readout(self.make_features(states, covariates[:, start:]))
            stop = min(start + n_lead_times, n_steps)
            out[:, start:stop] = outputs.reshape(n_origins, n_lead_times, -1)[:, : stop - start]
            if stop == n_steps:
                break
            next_covariates = covariates[:, start + 1 : n_steps if n_lead_times == 1 else stop + 1]
            inputs = np.zeros((*next_covariates.shape[:2], self.n_channels))
            inputs[:, :, self.future_channels] = next_covariates
            inputs[:, :n_lead_times, self.target_channels] = out[:, start:stop]
            if n_lead_times == 1:  # the engine runs all remaining steps
                feedback = readout._replace(feedback=tuple(self.target_channels))
                out[:, 1:] = run_closed_loop(self.combined, feedback, inputs, states, n_jobs=n_jobs)
                break
            run_closed_loop(self.combined, self._zero_readout, inputs, states, n_jobs=n_jobs)
        return out
