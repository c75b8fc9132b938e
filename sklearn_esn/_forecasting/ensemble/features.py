"""The features of the reservoir candidate, for pairs of a forecast origin and a lead time.

The first layer has leaky states and seasonal profiles of the target (`leaky_states`), and recurrent
tanh units that read its standardized deviations. All are relative to a center and a scale at the
origin, so series of any magnitude share one readout. Only the future covariates and the calendar
are read beyond the origin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.ragged import RaggedArray
from ..._engine import Network, Readout, run_series
from ..._persistence import serializable
from ..._utils.validation import check_finite_array, check_integers
from ..direct.regression import compute_ewm_mean
from .history import History, gather_steps
from .leaky_states import ABSOLUTE_DEVIATION, MEDIAN, LeakyStates, compute_leaky_states

MAX_STANDARDIZED_VALUE = 20  # bounds the leverage of one pair
MAX_ONE_HOT_TARGETS = 32  # up to this many targets, each has an indicator
_MAX_COVARIATES = 12  # of each kind; bounds the number of features
_MAX_INDICATOR_PRODUCTS = 100  # bounds the products of the target indicators and the covariates
_WARMUP_STEPS = 200  # of the recurrent units: six time constants of the slowest
_DECAY_STEPS = (2, 8, 40)  # the weight of a state may decay with the lead time at these rates


class PairFeatures(NamedTuple):
    """``target = center + scale * readout``. Row ``origin * n_steps + step`` is one pair."""

    center: np.ndarray  # (n_origins, 1)
    scale: np.ndarray
    linear: np.ndarray  # (n_pairs, n_linear): read by the readout only
    states: np.ndarray  # (n_pairs, n_states): read by the random units only
    context: np.ndarray  # (n_pairs, n_context): standardized, and then read by both


@serializable
@dataclass(frozen=True)
class PairFeatureExtractor:
    """The first layer of the reservoir candidate."""

    horizon: int
    periods: tuple[int, ...]
    n_calendar_harmonics: tuple[int, ...]  # for each calendar period; -1 for weekday indicators
    past_delays: tuple[int, ...]
    lead_indices: tuple[int, ...]
    network: Network
    static_projection: np.ndarray  # (n_static, n_static_features)
    # For a series without observations: its static covariates give arcsinh(level / level_unit).
    level_readout: Readout
    level_unit: np.ndarray  # (n_targets,)
    variation: np.ndarray  # (n_targets,): the median ratio of the scale to the absolute level

    def extract_features(
        self,
        history: History,
        is_count: np.ndarray,
        rows: np.ndarray,
        origins: np.ndarray,
        steps: np.ndarray,
    ) -> PairFeatures:
        """Return the features of ``history.targets[row, :origin]`` at each row of `steps`."""
        series, targets = np.divmod(rows, history.n_targets)
        span = max(self.horizon, 8)
        leaky = compute_leaky_states(history.targets, rows, origins, steps, self.periods, span)
        levels = np.sinh(self.level_readout(history.static).clip(-30, 30)) * self.level_unit
        center = np.where(leaky.n_observed > 0, leaky.center, levels[series, targets])
        prior_weight = 1 / (1 + (leaky.n_observed / 2) ** 4)  # a few values underestimate the scale
        scale = (1 - prior_weight) * np.nan_to_num(leaky.scale + leaky.recent_scale) / 2
        scale += abs(center) * (
            prior_weight * (leaky.n_observed < 9) * self.variation[targets] + 1e-9
        )
        scale = np.maximum(scale, is_count[rows] * np.sqrt(abs(center) / 2 + 0.05)) + 1e-290
        center = center[:, None]
        scale = scale[:, None]

        def concatenate_pairs(parts: list[np.ndarray]) -> np.ndarray:
            """Concatenate ``(n_origins, [n_steps,] n_columns)`` arrays, and replace NaN by 0."""
            parts = [part[:, None] if part.ndim == 2 else part for part in parts]
            parts = [np.broadcast_to(part, (*steps.shape, part.shape[2])) for part in parts]
            result = np.concatenate(parts, axis=2, dtype=np.float32, casting="unsafe")
            result[np.isnan(result)] = 0
            return result.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE, out=result)

        with np.errstate(over="ignore"):
            *origin_states, by_phase = _standardize_states(leaky, center, scale)
            states = concatenate_pairs([*origin_states, by_phase.reshape(*steps.shape, -1)])
            relative_level = (center / scale).clip(-100, 100)
            volatility = np.log(leaky.recent_scale[:, None] / scale + 0.05)
            profiles = concatenate_pairs([by_phase[:, :, :2, MEDIAN]]).clip(-5, 5)
        n_indicators = history.n_targets if 1 < history.n_targets <= MAX_ONE_HOT_TARGETS else 0
        indicators = np.eye(history.n_targets, n_indicators)[targets]
        positions = origins[:, None] + steps - 1
        calendar = self._encode_calendar(history, series, positions)
        covariates, effects = self._encode_covariates(history, series, origins, steps)
        n_periods_observed = leaky.n_observed[:, None] / max(min(self.periods, default=1), 4)
        context = [
            np.log(np.minimum(steps, self.horizon))[:, :, None],
            np.arcsinh(relative_level),
            volatility,
            np.log1p(np.minimum(n_periods_observed, 4)),  # more would be a time index
            np.isnan(leaky.by_phase[..., 0]),
            indicators,
            (history.static @ self.static_projection)[series],
            self._run_network(leaky.deviations, rows, origins),
            *calendar,
            *covariates,
        ]

        # An effect may depend on the level, the seasonal profile and the target.
        factors = [relative_level.clip(-10, 10) / 3, profiles]
        effect = concatenate_pairs([center[:, :0], *effects]).clip(-8, 8)
        if effect.shape[2] * n_indicators <= _MAX_INDICATOR_PRODUCTS:
            factors.append(indicators)
        products = effect[..., None] * concatenate_pairs(factors)[:, :, None]
        decays = [np.exp((1 - steps) / n, dtype=np.float32) for n in _DECAY_STEPS if n <= span]
        linear = [states, *(states * decay[:, :, None] for decay in decays)]
        linear.append(products.reshape(*steps.shape, -1))
        # The quantiles depend strongly on these, so a large factor weakens their ridge penalty.
        lead_terms = [np.sqrt(np.minimum(steps / self.horizon, 1)), *decays]
        linear.append(concatenate_pairs([5 * term[:, :, None] for term in lead_terms]))
        # A short history needs the calendar in place of its own profile.
        calendar_terms = concatenate_pairs([center[:, :0], *calendar]) * np.float32(5)
        linear.append(calendar_terms * (n_periods_observed[:, :, None] < 2))
        linear.append(calendar_terms * np.isnan(leaky.by_phase[:, :, :1, 0]).any(2, keepdims=True))
        groups = np.concatenate(linear, axis=2), np.arcsinh(states), concatenate_pairs(context)
        return PairFeatures(center, scale, *(group.reshape(steps.size, -1) for group in groups))

    def _run_network(self, inputs: np.ndarray, rows: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return the states of the recurrent units before each origin."""
        start = max(origins.min() - _WARMUP_STEPS, 0)
        inputs = inputs[:, start:].clip(-5, 5)
        n_rows, width = inputs.shape
        outputs = np.empty((inputs.size, self.network.n_units), np.float32)
        batch = RaggedArray(inputs.reshape(-1, 1), np.full(n_rows, width))
        initial_states = np.zeros((n_rows, self.network.n_units), np.float32)
        run_series(self.network, batch, initial_states, outputs, n_jobs=1)
        return outputs[rows * width + origins - start - 1]

    def _encode_calendar(
        self, history: History, series: np.ndarray, positions: np.ndarray
    ) -> list[np.ndarray]:
        offset = history.future.shape[2] - history.calendar.shape[2]
        phases = gather_steps(history.calendar, series, positions - offset)
        parts = []
        for column, n_harmonics in enumerate(self.n_calendar_harmonics):
            phase = phases[:, :, column, None]
            if n_harmonics < 0:
                parts.append(np.floor(7 * phase + 1e-5) == np.arange(7))
            angles = 2 * np.pi * phase * np.arange(1, n_harmonics + 1, dtype=np.float32)
            parts += [np.sin(angles), np.cos(angles)]
        return parts

    def _encode_covariates(
        self, history: History, series: np.ndarray, origins: np.ndarray, steps: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the covariates' features, and those of them that interact with the target's."""
        last = origins[:, None] - 1
        positions = last + steps

        def read_steps(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
            return gather_steps(values, series, positions)

        def compute_means(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return a fast leaky mean at every step, and a slow one at the origins."""
            is_observed = ~np.isnan(x)
            x = np.nan_to_num(x)
            slow = compute_ewm_mean(x, is_observed, 1 / max(self.horizon, 48))
            return compute_ewm_mean(x, is_observed, 1 / 6), read_steps(slow, last)

        features = []
        effects = []
        if (x := history.future[:, :_MAX_COVARIATES]).size:
            fast, slow = compute_means(x)
            recent = read_steps(fast, positions)
            current = read_steps(x, positions)
            current = np.where(np.isnan(current), recent, current)
            # After a forecast's last step, the covariates are unknown and so count as their means.
            leads = [index for index in self.lead_indices if index < _MAX_COVARIATES]
            effects += [current - slow, read_steps(x[:, leads], positions + 1) - slow[:, :, leads]]
            features += [current, recent, slow, recent - slow, current - read_steps(fast, last)]
            features.append(read_steps(x, positions - 1) - slow)
            for period in self.periods[:2]:
                previous = positions - ((steps - 1) // period + 1) * period
                profile = sum(read_steps(x, previous - n * period) for n in range(3)) / 3
                features.append(current - profile)
        if (x := history.past[:, :_MAX_COVARIATES]).size:
            fast, slow = compute_means(x)
            delayed = [
                read_steps(x[:, channel], np.where(steps <= delay, positions - delay, -1))
                for channel, delay in enumerate(self.past_delays[:_MAX_COVARIATES])
            ]
            effects.append(np.stack(delayed, axis=2) - slow)
            features += [slow, read_steps(x, last) - slow, read_steps(fast, last) - slow]
        return features + effects, effects

    def check_state(self) -> None:
        check_integers(1, self.horizon, *self.periods, *self.past_delays)
        check_integers(0, *self.lead_indices)
        check_integers(-1, *self.n_calendar_harmonics)
        n_targets, n_static = self.level_readout.coef.shape
        check_finite_array((n_targets,), self.level_unit, self.variation)
        check_finite_array((n_static, self.static_projection.shape[1]), self.static_projection)


def _standardize_states(
    leaky: LeakyStates, center: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `levels`, `by_period` and `by_phase` states, relative to `center` and `scale`."""
    is_location = np.arange(leaky.by_period.shape[2]) < 3
    by_period = (leaky.by_period - center[:, :, None] * is_location).reshape(len(center), -1)
    is_location = np.arange(leaky.by_phase.shape[3]) != ABSOLUTE_DEVIATION
    by_phase = (leaky.by_phase - center[:, :, None, None] * is_location) / scale[:, :, None, None]
    for index in range(1, by_phase.shape[2]):  # a period that was not observed repeats the shorter
        current = by_phase[:, :, index]
        np.copyto(current, by_phase[:, :, index - 1], where=np.isnan(current))
    return (leaky.levels - center) / scale, by_period / scale, by_phase
