"""The ridge regression of the closed-loop readout: its training samples and its solution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from ..._engine import Readout
from ..._linear_model.equations import NormalEquations
from ..._linear_model.ridge import solve_ridge
from ..._linear_model.statistics import RidgeStatistics
from ..._persistence import serializable
from ..._preprocessing.imputation import forward_fill
from .network import ClosedLoopNetwork, gather_next_rows

_GRAM_RESOLUTION = 1e-11  # smallest alpha that a Gram matrix resolves, per sample and feature


@serializable
@dataclass(frozen=True, eq=False)
class BaselineReadout:
    """The readout towards which ridge regression shrinks: only its residuals are fitted."""

    readout: Readout
    is_relative: bool  # the design matrix holds each target's lags minus its latest value

    @classmethod
    def from_network(cls, network: ClosedLoopNetwork) -> Self:
        """Return the zero readout or, with detrending, the one that repeats the last value."""
        n_targets = len(network.target_channels)
        coef = np.zeros((network.n_lead_times, n_targets, network.n_features))
        if network.detrend:
            coef[:, range(n_targets), network.target_lag_indices[0]] = 1
        flat_coef = coef.reshape(-1, network.n_features)
        return cls(Readout(flat_coef, np.zeros(len(flat_coef))), network.detrend)

    def make_design_matrix(self, network: ClosedLoopNetwork, features: np.ndarray) -> np.ndarray:
        """Convert ``(rows, features)`` to the inputs of the regression."""
        if not self.is_relative:
            return features
        X = features.copy()
        X[:, network.target_lag_indices] -= features[:, network.target_lag_indices[:1]]
        return X

    def convert_coef(self, network: ClosedLoopNetwork, coef: np.ndarray) -> np.ndarray:
        """Convert coefficients of the design matrix to coefficients of the features."""
        if not self.is_relative:
            return coef
        lag_indices = network.target_lag_indices
        converted = coef.copy()
        converted[:, lag_indices[0]] = -coef[:, lag_indices[1:]].sum(axis=1)
        return converted

    def add_solution(self, network: ClosedLoopNetwork, solution: Readout) -> Readout:
        """Return the sum of the baseline and a solution of the regression."""
        coef = self.readout.coef + self.convert_coef(network, solution.coef)
        return Readout(coef, self.readout.intercept + solution.intercept)

    def fit_readout(
        self, network: ClosedLoopNetwork, statistics: RidgeStatistics, alpha: float
    ) -> Readout:
        """Return the readout for the statistics of samples from `iter_training_samples`."""
        solution = solve_ridge(statistics, alpha)[0]
        if network.future_channels and network.n_lead_times > 1:
            solution = _make_causal(network, solution, statistics, alpha)
        return self.add_solution(network, solution)


def _make_causal(
    network: ClosedLoopNetwork, solution: Readout, statistics: RidgeStatistics, alpha: float
) -> Readout:
    """Return the ridge solution in which no lead time uses the covariates of a later one."""
    equations = NormalEquations(statistics.to_matrix_form(), fit_intercept=True)
    # The Cholesky factor of the leading features is the leading block of the full factor.
    factor = np.triu(equations.factorize_with_jitter(alpha))
    whitened = factor @ solution.coef.T
    coef = np.zeros(solution.coef.shape)
    n_targets = len(network.target_channels)
    for lead_time in range(network.n_lead_times):
        stop = len(network.combined.feature_units) + lead_time * len(network.future_channels)
        rows = slice(lead_time * n_targets, (lead_time + 1) * n_targets)
        coef[rows, :stop] = linalg.solve_triangular(factor[:stop, :stop], whitened[:stop, rows]).T
    return Readout(coef, solution.intercept + (solution.coef - coef) @ equations.x_mean)


def requires_qr(network: ClosedLoopNetwork, n_rows: int, alpha: float | str) -> bool:
    """Return True if `alpha` may be below the rounding error of a Gram matrix."""
    return isinstance(alpha, str) or bool(alpha < _GRAM_RESOLUTION * n_rows * network.n_features)


def iter_training_samples(
    network: ClosedLoopNetwork,
    baseline: BaselineReadout,
    series: Sequence[np.ndarray],
    initial_states: np.ndarray,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield row slices of scaled series, with their states, design matrix and residual targets."""
    values = np.concatenate(series)
    ends = np.cumsum([len(rows) for rows in series])
    filled = np.concatenate(list(map(forward_fill, series))) if network.future_channels else values
    n_steps = network.n_lead_times
    for batch, states in network.iter_states(series, initial_states, training=True):
        rows = np.arange(batch.start, batch.stop)
        covariates = gather_next_rows(filled, ends, rows, n_steps, network.future_channels)
        features = network.make_features(states, covariates)
        targets = gather_next_rows(values, ends, rows, n_steps, network.target_channels)
        residuals = targets.reshape(len(rows), -1) - baseline.readout(features)
        yield batch, states, baseline.make_design_matrix(network, features), residuals


def compute_sample_mask(
    network: ClosedLoopNetwork, series: Sequence[np.ndarray], starts: Sequence[int], n_recovery: int
) -> np.ndarray:
    """Return which rows are training samples: those from `starts` on with no missing target.

    Up to `n_recovery` steps after a missing value are excluded too, but never most of a series.
    """
    n_steps = network.n_lead_times
    masks = []
    for rows, start in zip(series, starts, strict=True):
        n_missing = np.cumsum(np.isnan(rows[:, network.target_channels]).any(axis=1))
        mask = np.zeros(len(rows), bool)
        mask[:-n_steps] = n_missing[n_steps:] == n_missing[:-n_steps]
        mask[:start] = False
        if n_excluded := min(n_recovery, len(rows) // (4 * max(n_missing[-1], 1))):
            mask[n_excluded:] &= n_missing[n_excluded:] == n_missing[:-n_excluded]
        masks.append(mask)
    return np.concatenate(masks)
