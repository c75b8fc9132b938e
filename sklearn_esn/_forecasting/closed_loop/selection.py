"""Selection of the "auto" hyperparameters of the closed-loop model, by blocked cross-validation.

Forecasts start inside a held-out block, and the readout is fitted on the rows before and after it.
Holding out only the end would not do: each of the few orbits in the data covers a different part of
the attractor. "The tuning systems" are every second of the 68 in benchmarks/chaos.py, starting with
the first, at both sampling rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..._engine import Readout
from ..._linear_model.ridge import RidgePath
from ..._linear_model.statistics import RidgeStatistics, accumulate_statistics
from ..._model_selection import search
from ..._model_selection.grids import (
    RESERVOIR_GRIDS,
    clone_with_params,
    make_proxy_transformer,
    make_search_space,
)
from ..._model_selection.search import Params
from ..._preprocessing.imputation import forward_fill
from ..._preprocessing.scaling import PowerScaler, fit_power_scaler, fit_series_scaler
from ..._preprocessing.statistics import compute_statistics
from .network import ClosedLoopNetwork, gather_next_rows, make_streams
from .regression import BaselineReadout, compute_sample_mask, iter_training_samples, requires_qr

type Grids = dict[str, Sequence[Any]]  # the candidates of each hyperparameter, the default first

MIN_SAMPLES = 3  # training rows that must remain after the washout and the lead times
_N_BLOCKS = 5  # contiguous blocks of a backtest; the last ones are its validation folds
_MAX_FOLD_ROWS = 5000  # over all folds: of a long series, only the last blocks are validated
_MAX_FORECAST_STEPS = 16_000  # over all origins: a long forecast gets fewer origins
_ORIGIN_COUNT_RANGE = 32, 400  # minimum and maximum number of origins in a backtest

# The default reservoir and the proxy reservoir grow between these sizes with the number of rows. On
# the finely sampled tuning systems, 400 units had 25% less error than the 200 on which their
# hyperparameters were selected. Mackey-Glass needs trials at the full size.
RESERVOIR_SIZE_RANGE = 200, 1000
_PROXY_ROW_RANGE = 1000, 3000
_MAX_PROXY_ROWS = 3000  # rows on which the hyperparameter search runs

# Start points of the search on dynamics: input_scaling, bias_scaling, spectral_radius, leak_rate.
# The first five were among the best of 48 quasi-random points on the tuning systems.
_DYNAMICS_START_POINTS = (
    (0.3, 0.5, 0.3, 0.5),
    (1.0, 1.5, 0.5, 0.2),
    (0.1, 0.7, 0.5, 0.05),
    (0.5, 0.5, 0.9, 0.3),
    (1.0, 0.7, 0.1, 0.5),
    (0.3, 2.0, 0.1, 1.0),  # for a fully observed state, as of Lorenz-63
    (0.3, 1.0, 0.9, 0.7),  # for a long memory, as of Mackey-Glass
    (1.5, 1.0, 0.7, 0.85),  # for measured data, as of the Santa Fe laser
)

# Errors on chaos span orders of magnitude, so the loss is their geometric mean, which gave 10% to
# 15% less error on the tuning systems than the arithmetic mean. This floor is the rounding error.
_MIN_ERROR = 1e-13
_MAX_DYNAMICS_ERROR = 2.0  # in standard deviations; these two also replace a NaN forecast's error
_MAX_NOISY_ERROR = 1e3
_EXACT_LOSS = 1e-9  # ends the search on a series without an attractor
_N_LOSS_GROUPS = 12  # groups of origins over which a gain on a noisy series must be consistent
_PRUNING_RATIO = 5.0  # on dynamics, alpha stops increasing at this multiple of the lowest loss

_N_ALPHAS_PER_TRIAL = 8  # typical value, for the cost estimate
_BUDGET_FRACTION = 0.3  # of the trials of an open-loop search
_MIN_BUDGET_ROWS = 1000  # a shorter series gets the budget of this many rows
_MIN_DYNAMICS_TRIALS = 16  # on dynamics, accuracy depends mostly on the hyperparameters
_MAX_TRIALS = 24  # hyperparameter candidates that one search evaluates


class AlphaResult(NamedTuple):
    """An alpha, its readout for each fold, and their losses."""

    alpha: float
    readouts: list[Readout]
    losses: np.ndarray


@dataclass(frozen=True)
class BacktestData:
    """The size-limited subsample of the training series that is backtested."""

    series: list[np.ndarray]  # in original units
    washout: int
    n_steps: int  # the length of a validation forecast
    has_attractor: bool

    @property
    def n_rows(self) -> int:
        return sum(map(len, self.series))

    @property
    def n_recovery_steps(self) -> int:
        """The steps excluded after a missing value, whose fill value would distort dynamics."""
        return self.washout if self.has_attractor else 0


def subsample_series(series: list[np.ndarray], max_rows: int, n_skipped: int) -> list[np.ndarray]:
    """Return all of `series` or, above `max_rows`, spans that are much longer than `n_skipped`."""
    series = [rows for rows in series if len(rows) >= n_skipped + MIN_SAMPLES] or series
    lengths = np.array([len(rows) for rows in series])
    span_length = max(_MAX_PROXY_ROWS, 2 * n_skipped)
    is_observed = ~np.isnan(np.concatenate(series)).all(axis=1)
    step_mask = is_observed if is_observed.any() else None
    n_spans = max(max_rows // span_length, 1)
    spans = search.select_spans(lengths, max(max_rows, span_length), n_spans, step_mask)
    return [series[index][start:stop] for index, start, stop in spans]


def make_too_short_error(min_length: int, length: int) -> ValueError:
    return ValueError(
        f"X is too short: these parameters require a series of {min_length} steps without missing "
        f"values, but the longest has {length} sample(s). Pass more rows, or lower lags, washout "
        "or, with strategy='direct', horizon."
    )


def _count_folds(n_rows: int) -> int:
    return min(max(_MAX_FOLD_ROWS // n_rows, 1), _N_BLOCKS, n_rows)


def _count_origins(n_steps: int) -> int:
    return int(np.clip(_MAX_FORECAST_STEPS // n_steps, *_ORIGIN_COUNT_RANGE))


class BlockedBacktest:
    """The states of one network on `BacktestData`, split into folds with forecast origins."""

    def __init__(
        self,
        network: ClosedLoopNetwork,
        data: BacktestData,
        scalers: Sequence[PowerScaler],
        use_qr: bool,
    ) -> None:
        self.network = network
        self.baseline = BaselineReadout.from_network(network)
        self.scaled_series = list(map(PowerScaler.transform, scalers, data.series))
        lengths = [len(rows) for rows in data.series]
        self._ends = np.cumsum(lengths)
        self._values = np.concatenate(self.scaled_series)
        self._filled_values = np.concatenate([forward_fill(rows) for rows in self.scaled_series])
        starts = [data.washout] * len(lengths)
        mask = compute_sample_mask(network, self.scaled_series, starts, data.n_recovery_steps)
        rows = np.flatnonzero(mask)
        n_lead_times = network.n_lead_times
        if len(rows) < MIN_SAMPLES:
            raise make_too_short_error(data.washout + n_lead_times + MIN_SAMPLES, max(lengths))

        blocks = np.array_split(rows, min(_N_BLOCKS, len(rows)))[-_count_folds(len(rows)) :]
        count = _count_origins(data.n_steps) // len(blocks)
        origins = [block[np.unique(np.arange(count) * len(block) // count)] for block in blocks]
        self._origins = np.concatenate(origins)
        self.n_validation_rows = sum(map(len, blocks))
        self.series_indices = np.searchsorted(self._ends, self._origins, side="right")
        fields = np.array(scalers)[self.series_indices, :, None].swapaxes(0, 1)
        self.scaler = PowerScaler(*fields).select_channels(network.target_channels)  # per origin

        X, Y = self._run_network()
        self.fold_statistics: list[RidgeStatistics] = []  # of the rows outside each block
        self._fold_origins: list[slice] = []
        n_assigned = 0
        for block, block_origins in zip(blocks, origins, strict=True):
            # A row whose lead times overlap the block would leak its targets.
            is_disjoint = (rows <= block[0] - n_lead_times) | (rows >= block[-1] + n_lead_times)
            train = rows[is_disjoint] if is_disjoint.any() else np.setdiff1d(rows, block)
            batch = X[train], Y[train], None
            self.fold_statistics.append(accumulate_statistics([batch], use_qr=use_qr))
            self._fold_origins.append(slice(n_assigned, n_assigned + len(block_origins)))
            n_assigned += len(block_origins)

    def _run_network(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the design matrix and targets of all rows, and store the states at the origins."""
        network = self.network
        series = self.scaled_series
        initial_states = np.array([network.compute_initial_state(rows) for rows in series])
        X = np.empty((len(self._values), network.n_features))
        Y = np.empty((len(self._values), len(self.baseline.readout.intercept)))
        self._origin_states = np.empty((len(self._origins), network.combined.n_units))
        samples = iter_training_samples(network, self.baseline, series, initial_states)
        for batch, states, X_batch, Y_batch in samples:
            X[batch] = X_batch
            Y[batch] = Y_batch
            self._store_origin_states(batch, states)
        if network.combined_for_training.noise_amplitudes is not None:  # forecasts have no noise
            for batch, states in network.iter_states(series, initial_states):
                self._store_origin_states(batch, states)
        return X, Y

    def _store_origin_states(self, batch: slice, states: np.ndarray) -> None:
        is_inside = (batch.start <= self._origins) & (self._origins < batch.stop)
        self._origin_states[is_inside] = states[self._origins[is_inside] - batch.start]

    def get_targets(self, n_steps: int) -> np.ndarray:
        """Return the scaled ``(origins, steps, targets)`` observations; NaN where there is none."""
        channels = self.network.target_channels
        return gather_next_rows(self._values, self._ends, self._origins, n_steps, channels)

    def forecast(self, readouts: Sequence[Readout], n_steps: int) -> np.ndarray:
        """Return scaled ``(origins, steps, targets)`` forecasts, given a readout for each fold."""
        channels = self.network.future_channels
        future = gather_next_rows(self._filled_values, self._ends, self._origins, n_steps, channels)
        future = np.nan_to_num(future)
        forecasts = [
            self.network.forecast(readout, self._origin_states[origins], future[origins])
            for readout, origins in zip(readouts, self._fold_origins, strict=True)
        ]
        return np.concatenate(forecasts)

    def get_histories(self) -> list[np.ndarray]:
        """Return the scaled series up to and including each origin."""
        starts = np.append(0, self._ends)[self.series_indices]
        pairs = zip(self.series_indices, self._origins - starts, strict=True)
        return [self.scaled_series[index][: step + 1] for index, step in pairs]


@dataclass(frozen=True)
class ClosedLoopSelector:
    """Selects alpha, "lags", "detrend", "power" and the hyperparameters of the reservoir."""

    data: BacktestData
    template: ClosedLoopNetwork  # its lags and the data that its transformer saw are arbitrary
    is_frozen: bool
    is_nonnegative: np.ndarray  # (channels,): the targets that are never negative
    per_series_channels: tuple[int, ...]
    horizon: int
    alpha: float | str

    def make_proxy(self) -> Self:
        """Return a cheaper selector for the search, with fewer rows and a smaller reservoir."""
        template = self.template
        n_skipped = self.data.washout + template.n_lead_times
        series = subsample_series(self.data.series, _MAX_PROXY_ROWS, n_skipped)
        data = replace(self.data, series=series)
        if not self.is_frozen:
            # The best hyperparameters depend on the size, but matter little on a noisy series.
            n_rows = data.n_rows if data.has_attractor else 0
            n_units = int(np.interp(n_rows, _PROXY_ROW_RANGE, RESERVOIR_SIZE_RANGE))
            transformer = make_proxy_transformer(template.transformer, n_units)
            transformer.fit(make_streams([forward_fill(rows) for rows in series]))
            template = replace(template, transformer=transformer)
        return replace(self, data=data, template=template)

    def _fit_scaler(self, series: Sequence[np.ndarray], power: float) -> PowerScaler:
        standardize = not self.is_frozen and self.template.transformer.standardize_input
        return fit_power_scaler(series, np.where(self.is_nonnegative, power, 1.0), standardize)

    def scale_series(self, series: Sequence[np.ndarray], shared: PowerScaler) -> list[np.ndarray]:
        """Scale `series` with the `shared` scaler, or separately in `per_series_channels`."""
        channels = self.per_series_channels
        return [fit_series_scaler(shared, rows, channels).transform(rows) for rows in series]

    def fit_network(
        self, params: Params, series: Sequence[np.ndarray]
    ) -> tuple[ClosedLoopNetwork, PowerScaler]:
        """Return the network and the shared scaler for `params`, fitted on `series`."""
        lags = max(params["lags"], params["detrend"])  # detrending subtracts the latest row
        network = replace(self.template, lags=int(lags), detrend=params["detrend"])
        scaler = self._fit_scaler(series, params["power"])
        if self.is_frozen:
            return network, scaler
        inputs = list(map(network.compute_reservoir_input, self.scale_series(series, scaler)))
        transformer = clone_with_params(network.transformer, params).fit(make_streams(inputs))
        return replace(network, transformer=transformer), scaler

    def make_backtest(self, network: ClosedLoopNetwork, shared: PowerScaler) -> BlockedBacktest:
        channels = self.per_series_channels
        scalers = [fit_series_scaler(shared, rows, channels) for rows in self.data.series]
        use_qr = self.data.has_attractor and requires_qr(network, self.data.n_rows, self.alpha)
        return BlockedBacktest(network, self.data, scalers, use_qr)

    @cached_property
    def _target_scales(self) -> np.ndarray:
        """The ``(series, 1, targets)`` standard deviations by which errors are divided."""
        series = self.data.series
        groups = [[rows] for rows in series] if self.per_series_channels else [series]
        channels = self.template.target_channels
        scales = np.array([compute_statistics(group).scale[channels] for group in groups])
        return np.broadcast_to(scales, (len(series), scales.shape[1]))[:, None]

    def _compute_losses(self, backtest: BlockedBacktest, readouts: list[Readout]) -> np.ndarray:
        """Return the mean absolute error of groups of origins, or on dynamics a geometric mean."""
        data = self.data
        max_error = _MAX_DYNAMICS_ERROR if data.has_attractor else _MAX_NOISY_ERROR
        with np.errstate(over="ignore", invalid="ignore"):
            y_true = backtest.scaler.inverse_transform(backtest.get_targets(data.n_steps))
            y_pred = backtest.scaler.inverse_transform(backtest.forecast(readouts, data.n_steps))
            errors = np.abs(y_pred - y_true) / self._target_scales[backtest.series_indices]
            errors = np.where(np.isnan(y_true), np.nan, np.fmin(errors, max_error))
        horizon_errors = np.nanmean(errors[:, : self.horizon], axis=(1, 2))
        if not data.has_attractor:
            groups = np.array_split(horizon_errors, min(_N_LOSS_GROUPS, len(horizon_errors)))
            return np.array([group.mean() for group in groups]) + _EXACT_LOSS / 10
        # Every candidate is nearly exact at short lead times, so the later steps count too.
        mean_errors = np.array([horizon_errors, np.nanmean(errors, axis=(1, 2))]) + _MIN_ERROR
        return np.exp(np.log(mean_errors).mean())[None]

    def evaluate_alphas(self, backtest: BlockedBacktest, ratio: float) -> list[AlphaResult]:
        """Backtest alphas that are `ratio` apart, or only the user's. Return the best first."""
        network = backtest.network
        baseline = backtest.baseline
        folds = backtest.fold_statistics
        if not isinstance(self.alpha, str):
            readouts = [baseline.fit_readout(network, fold, self.alpha) for fold in folds]
            losses = self._compute_losses(backtest, readouts)
            return [AlphaResult(float(self.alpha), readouts, losses)]
        paths = [RidgePath(fold) for fold in folds]
        # A closed loop seldom needs less than the best one-step alpha, and often far more.
        alpha = max(paths[-1].select_alpha() / ratio, paths[-1].alphas[0])
        results = []
        while True:
            solutions = [path.solve_alpha(alpha)[0] for path in paths]
            readouts = [baseline.add_solution(network, solution) for solution in solutions]
            losses = self._compute_losses(backtest, readouts)
            results.append(AlphaResult(float(alpha), readouts, losses))
            min_loss = min(result.losses.mean() for result in results)
            is_pruned = self.data.has_attractor and losses.mean() > _PRUNING_RATIO * min_loss
            alpha = alpha * ratio
            if is_pruned or alpha > max(path.alphas[-1] for path in paths):
                return sorted(reversed(results), key=lambda result: result.losses.mean())

    def select_params(self, grids: Grids) -> Params:
        """Return the best hyperparameters from `grids` and from the reservoir's own grids."""
        series = self.data.series
        defaults = {name: grid[0] for name, grid in grids.items()}
        start_points = [defaults]
        if not self.is_frozen:
            scaler = self._fit_scaler(series, 1.0)
            streams = make_streams([forward_fill(scaler.transform(rows)) for rows in series])
            transformer = clone_with_params(self.template.transformer, {}).fit(streams)
            reservoir_grids, reservoir_points = make_search_space(transformer, streams)
            if self.data.has_attractor:
                reservoir_points = _get_dynamics_start_points(reservoir_grids)
            grids = grids | reservoir_grids
            start_points = [defaults | point for point in reservoir_points]
        if all(len(grid) == 1 for grid in grids.values()):
            return start_points[0]
        is_exact = False

        def run_trial(params: Params) -> np.ndarray:
            nonlocal is_exact
            if is_exact:
                return np.array([np.inf])
            backtest = self.make_backtest(*self.fit_network(params, series))
            losses = self.evaluate_alphas(backtest, ratio=100)[0].losses
            is_exact = not self.data.has_attractor and losses.mean() < _EXACT_LOSS
            return losses

        return search.run_coordinate_search(grids, start_points, run_trial, self._count_trials())

    def _count_trials(self) -> int:
        """Return the number of trials that fit into the operation budget."""
        network = self.template.combined
        n_rows = self.data.n_rows
        n_origins = min(_count_origins(self.data.n_steps), n_rows)
        n_forecast_steps = _N_ALPHAS_PER_TRIAL * self.data.n_steps * n_origins
        solver_cost = search.estimate_solver_cost(n_rows, len(network.feature_units), 1)
        cost: float = search.SPARSE_OPERATION_COST * network.step_cost * (n_rows + n_forecast_steps)
        cost += _count_folds(n_rows) * 2 * solver_cost
        budget = search.compute_trial_budget(max(n_rows, _MIN_BUDGET_ROWS), cost / _BUDGET_FRACTION)
        return min(max(budget, _MIN_DYNAMICS_TRIALS if self.data.has_attractor else 0), _MAX_TRIALS)


def _get_dynamics_start_points(grids: Grids) -> list[Params]:
    """Map `_DYNAMICS_START_POINTS` onto `grids`, which are rescaled `RESERVOIR_GRIDS`."""
    points = [dict(zip(RESERVOIR_GRIDS, point, strict=True)) for point in _DYNAMICS_START_POINTS]
    return [
        {
            name: grid[int(np.abs(np.subtract(RESERVOIR_GRIDS[name], point[name])).argmin())]
            for name, grid in grids.items()
        }
        for point in points
    ]
