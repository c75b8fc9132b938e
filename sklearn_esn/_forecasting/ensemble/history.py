"""The input of the candidates: selected channels, without the zeros that are no observations."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from ..._data.panel import FutureCovariates, PanelData
from ..._persistence import serializable
from ..._utils.jit import jit_kernel
from ..._utils.validation import check_finite_array, check_integers, make_invalid_state_error
from ..direct.preprocessing import compute_static_statistics, standardize_static
from ..protocol import ForecastTask, SeriesState

# Bounds on the cost, which is cubic in the number of channels that a regression reads.
_MAX_FUTURE_CHANNELS = 100
_MAX_PAST_CHANNELS = 16
_MAX_SCREENING_ROWS = 20_000
_MAX_SCREENING_TARGETS = 8
_MAX_DELAY = 200  # of a past covariate's effect, beyond the horizon
_MIN_LEAD_T_STATISTIC = 5.0  # with a lead, a forecast's last step depends on the number of steps
_MIN_EVENT_ROWS = 20
_MIN_COVERAGE = 0.1  # of the rows before the backtests, in which a covariate must be observed
_LOG_SIGNIFICANCE = np.log(1e-6)  # zeros that are less probable than this by chance are structural
_MIN_LAUNCH_STEPS = 5  # nonzero values after leading zeros; fewer may be a burst of rare events
_MIN_CLOSED_ZERO_FRACTION = 0.98  # tolerates a few wrong flags


class History(NamedTuple):
    """Windows of series, arranged by role. Row ``series * n_targets + target`` is one target."""

    targets: np.ndarray  # (n_rows, n_steps)
    past: np.ndarray  # (n_series, n_past, n_steps), standardized
    future: np.ndarray  # (n_series, n_future, n_steps + n_forecast_steps), standardized
    calendar: np.ndarray  # (n_series, n_calendar_periods, any): ends where `future` ends
    static: np.ndarray  # (n_series, n_static), standardized

    @property
    def n_targets(self) -> int:
        return len(self.targets) // len(self.static)


def gather_steps(values: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return ``values[rows[i], ..., positions[i, j]]`` at ``[i, j, ...]``; NaN if out of bounds."""
    is_inside = (positions >= 0) & (positions < values.shape[-1])
    result = np.moveaxis(values, -1, 1)[rows[:, None], np.where(is_inside, positions, 0)]
    result[~is_inside] = np.nan
    return result


@serializable
@dataclass(frozen=True)
class ChannelSelection:
    """The channels that the candidates read: the targets, the future and then the past covariates.

    The covariates are in descending order of their correlation with the targets.
    """

    n_input_channels: int
    channels: tuple[int, ...]
    n_targets: int
    future_indices: tuple[int, ...]  # of the future covariates in `FutureCovariates.values`
    # Among the selected future covariates: those that affect the preceding step, and those that
    # were nonzero too rarely for any candidate but the smoothing model to learn their effect.
    lead_indices: tuple[int, ...]
    rare_indices: tuple[int, ...]
    past_delays: tuple[int, ...]  # the lag at which each past covariate correlates most
    statistics: np.ndarray  # (4, n_channels): mean, std, minimum and maximum
    static_statistics: np.ndarray
    closures: list[tuple[int, int, int]]  # a target is zero while a future covariate has a value

    @classmethod
    def from_panel(cls, panel: PanelData, task: ForecastTask, n_backtest_steps: int) -> Self:
        """Rank the covariates, and omit those that first appear within the backtests."""
        n_steps = _MAX_SCREENING_ROWS // 4
        indices = np.arange(
            0, panel.n_series, np.minimum(panel.lengths, n_steps).sum() // _MAX_SCREENING_ROWS + 1
        )
        sample = panel.take(indices, np.maximum(panel.lengths[indices] - n_steps, 0))
        changes = np.diff(sample.values, axis=0, prepend=np.nan)
        changes[sample.offsets] = np.nan
        changes = standardize_static(changes, compute_static_statistics(changes))
        changes /= np.linalg.norm(changes, axis=0) + 1e-9
        targets = changes[:, task.target_channels[:_MAX_SCREENING_TARGETS]]
        future_scores = ((targets.T @ changes[:, task.future_channels]) ** 2).sum(axis=0)
        past_scores, delays = _find_delays(targets, changes[:, task.past_channels], task.horizon)

        is_early = (
            np.repeat(sample.ends, sample.lengths) - np.arange(len(changes)) > n_backtest_steps
        )
        is_observed = ~np.isnan(sample.values)
        min_counts = _MIN_COVERAGE * is_observed.mean(axis=0) * is_early.sum()
        is_usable = is_observed[is_early].sum(axis=0) >= min_counts

        def rank_channels(channels: tuple[int, ...], scores: np.ndarray) -> list[int]:
            return [int(i) for i in np.argsort(-scores, kind="stable") if is_usable[channels[i]]]

        future = rank_channels(task.future_channels, future_scores)[:_MAX_FUTURE_CHANNELS]
        past = rank_channels(task.past_channels, past_scores)[:_MAX_PAST_CHANNELS]
        future_channels = [task.future_channels[i] for i in future]
        channels = (*task.target_channels, *future_channels, *(task.past_channels[i] for i in past))
        values = panel.values[:, channels]
        extremes = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        n_targets = len(task.target_channels)
        known = values[:, n_targets : n_targets + len(future)]
        return cls(
            n_input_channels=panel.values.shape[1],
            channels=channels,
            n_targets=n_targets,
            future_indices=tuple(future),
            lead_indices=tuple(
                i for i, x in enumerate(changes.T[future_channels]) if _has_lead(targets, x)
            ),
            rare_indices=tuple(
                np.flatnonzero((abs(known) > 0).sum(axis=0) < _MIN_EVENT_ROWS).tolist()
            ),
            past_delays=tuple(int(delays[i]) for i in past),
            statistics=np.vstack([compute_static_statistics(sample.values[:, channels]), extremes]),
            static_statistics=compute_static_statistics(panel.static_covariates),
            closures=_find_closures(values[:, :n_targets], known),
        )

    @property
    def future_slice(self) -> slice:
        return slice(self.n_targets, self.n_targets + len(self.future_indices))

    def find_closed(self, future_values: np.ndarray) -> np.ndarray:
        """Return a ``(..., n_targets)`` mask of the closures in ``(..., n_future)`` covariates."""
        is_closed = np.zeros((*future_values.shape[:-1], self.n_targets), bool)
        for target, index, value in self.closures:
            is_closed[..., target] |= future_values[..., index] == value
        return is_closed

    def select_values(self, values: np.ndarray, ends: np.ndarray | None) -> np.ndarray:
        """Return the selected columns, with NaN for closures and, given `ends`, before launches."""
        values = values.take(self.channels, axis=1)
        if self.closures:
            values[:, : self.n_targets][self.find_closed(values[:, self.future_slice])] = np.nan
        if ends is not None:
            _mask_leading_zeros(values, ends.astype(np.int64), self.n_targets)
        return values

    def select_panel(self, panel: PanelData, *, is_start: bool) -> PanelData:
        return replace(
            panel, values=self.select_values(panel.values, panel.ends if is_start else None)
        )

    def select_state(self, state: SeriesState) -> SeriesState:
        n_series, width, _ = state["values"].shape
        ends = width * np.arange(1, n_series + 1)
        values = self.select_values(state["values"].reshape(-1, self.n_input_channels), ends)
        values = values.reshape(n_series, width, len(self.channels))
        return state | {"values": values, "is_signed": state["is_signed"][:, self.channels]}

    def select_future(self, future: FutureCovariates) -> FutureCovariates:
        return future._replace(values=future.values[:, :, self.future_indices])

    def make_history(self, state: SeriesState, future: FutureCovariates | None = None) -> History:
        """Arrange a selected `state`. Without `future`, it must have every calendar column."""
        values = state["values"].swapaxes(1, 2)
        mean, std = self.statistics[:2, :, None]
        known = values[:, self.future_slice]
        if future is not None:
            known = np.concatenate([known, future.values.swapaxes(1, 2)], axis=2)
        past = slice(self.future_slice.stop, None)
        return History(
            targets=values[:, : self.n_targets].reshape(-1, values.shape[2]),
            past=(values[:, past] - mean[past]) / std[past],
            future=(known - mean[self.future_slice]) / std[self.future_slice],
            calendar=(state["calendar"] if future is None else future.calendar).swapaxes(1, 2),
            static=standardize_static(state["static_covariates"], self.static_statistics),
        )

    def check_state(self) -> None:
        check_integers(0, *self.channels, *self.future_indices, *self.past_delays)
        indices = np.array([*self.lead_indices, *self.rare_indices], int)
        check_integers(0, *indices, *(len(self.future_indices) - 1 - indices))
        check_integers(1, self.n_targets, self.n_input_channels - max(self.channels))
        check_finite_array((4, self.future_slice.stop + len(self.past_delays)), self.statistics)
        check_finite_array(self.statistics.shape[1:], self.channels)
        check_finite_array((2, self.static_statistics.shape[1]), self.static_statistics)
        for target, index, value in self.closures:
            limits = self.n_targets - 1 - target, len(self.future_indices) - 1 - index, 1 - value
            check_integers(0, target, index, value, *limits)
        if not self.statistics[1].all():
            raise make_invalid_state_error()


def _find_delays(targets: np.ndarray, past: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
    """Return the largest squared cross-correlation of each past covariate, and its positive lag."""
    max_delay = max(min(horizon + _MAX_DELAY, len(targets) // 4), 1)
    n_fft = fft.next_fast_len(len(targets) + max_delay + 1, real=True)
    spectra = fft.rfft(past.T, n_fft).conj()
    scores = np.zeros((past.shape[1], max_delay))
    for target in targets.T if past.size else ():
        scores += fft.irfft(spectra * fft.rfft(target, n_fft), n_fft)[:, 1 : max_delay + 1] ** 2
    return scores.max(axis=1), scores.argmax(axis=1) + 1


def _has_lead(targets: np.ndarray, x: np.ndarray) -> bool:
    """Return True if the next value of `x` is significant, given its current and previous ones."""
    design = np.column_stack([np.roll(x, shift) for shift in (-1, 0, 1, 2)])
    covariance = np.linalg.inv(design.T @ design + 1e-3 * np.eye(4))
    coef = covariance @ design.T @ targets
    variance = covariance[0, 0] * ((targets - design @ coef) ** 2).mean(axis=0)
    return bool((coef[0] ** 2 > _MIN_LEAD_T_STATISTIC**2 * variance + 1e-3).any())


def _find_closures(targets: np.ndarray, future: np.ndarray) -> list[tuple[int, int, int]]:
    """Return each target, flag and value of the flag with which the target is zero."""
    closures = []
    is_flag = ((future == 0) | (future == 1) | np.isnan(future)).all(axis=0)
    for index in np.flatnonzero(is_flag).tolist():
        masks = np.array([future[:, index] == 0, future[:, index] == 1], np.float32)
        n_rows = masks @ ~np.isnan(targets)
        n_zeros = masks @ (targets == 0)
        log_chance = n_zeros * np.log((n_zeros[::-1] + 1) / (n_rows[::-1] + 2))
        # The factor excludes a rare flag in a series that is nearly always zero anyway.
        is_rare = n_zeros[::-1] < 0.9 * n_rows[::-1]
        is_closure = (n_zeros >= _MIN_CLOSED_ZERO_FRACTION * n_rows) & is_rare
        is_closure &= log_chance < _LOG_SIGNIFICANCE
        closures += [(target, index, value) for value, target in np.argwhere(is_closure).tolist()]
    return closures


@jit_kernel
def _mask_leading_zeros(values: np.ndarray, ends: np.ndarray, n_targets: int) -> None:
    """Set the zeros at the start of each series to NaN, if its later values cannot explain them."""
    for series in range(len(ends)):
        start = ends[series - 1] if series else 0
        for target in range(n_targets):
            y = values[start : ends[series], target]
            launch = n_leading = n_zeros = n_nonzeros = run = max_run = 0
            while launch < len(y) and not abs(y[launch]) > 0:
                n_leading += y[launch] == 0
                launch += 1
            for value in y[launch if n_leading else len(y) :]:
                n_zeros += value == 0
                n_nonzeros += abs(value) > 0
                run = 0 if abs(value) > 0 else run + (value == 0)
                max_run = max(max_run, run)
            log_chance = n_leading * np.log((n_zeros + 1) / (n_zeros + n_nonzeros + 2))
            is_launch = n_nonzeros >= _MIN_LAUNCH_STEPS and n_leading > 3 * max_run
            if is_launch and log_chance < _LOG_SIGNIFICANCE:
                y[:launch] = np.nan
