"""The linear readouts, their random features, their losses and their solver.

A readout is a varying-coefficient model: its output for a row and a step is
``terms[row, step] @ (inputs[row] @ coef)``. That is linear in `coef`, and one `coef` serves every
lead time, because the terms depend on the lead time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._persistence import serializable
from ..._utils.validation import check_finite_array, make_invalid_state_error
from .features.basis_terms import N_LAGS, N_STATISTICS
from .features.extraction import ForecastFeatures

# Maps the outputs to the negative gradient of the loss and to an upper bound on its curvature.
type LossDerivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

N_SCALE_TERMS = 6  # the size of the last axis of `make_scale_terms`
_INPUTS_PER_UNIT = 4  # statistics that a random unit reads; tuned on the development backtests
_PRECONDITIONER_ROWS = 3000  # a subsample of this many rows, or an eighth, estimates the Hessian
_MAX_PREDICTOR_CHANNELS = 4  # other channels that a lag readout reads
_N_PREDICTOR_LAGS = 12  # single lags of each; the older ones are averaged


@serializable
@dataclass(frozen=True)
class RandomLayer:
    """Fixed random ReLU units, each of which reads a few standardized statistics."""

    mean: np.ndarray  # (N_STATISTICS,)
    std: np.ndarray
    weights: np.ndarray  # (N_STATISTICS, n_units)
    bias: np.ndarray  # (n_units,)

    @classmethod
    def draw_units(cls, statistics: np.ndarray, n_units: int, rng: np.random.Generator) -> Self:
        """Draw the weights, and estimate the standardization from a sample of `statistics`."""
        ranks = rng.random((statistics.shape[1], n_units)).argsort(axis=0)
        weights = (ranks < _INPUTS_PER_UNIT) * rng.normal(0, _INPUTS_PER_UNIT**-0.5, ranks.shape)
        return cls(
            mean=statistics.mean(axis=0, dtype=float).astype(np.float32),
            std=(statistics.std(axis=0, dtype=float) + 1e-3).astype(np.float32),
            weights=weights.astype(np.float32),
            bias=rng.normal(0, 0.6, n_units).astype(np.float32),
        )

    @property
    def n_outputs(self) -> int:
        return 1 + N_STATISTICS + len(self.bias)

    def compute_inputs(self, features: ForecastFeatures, dtype: type = np.float32) -> np.ndarray:
        """Return the readout's inputs: intercept, statistics and units, groups of similar norm."""
        z_scores = np.clip((features.statistics.astype(dtype) - self.mean) / self.std, -4, 4)
        units = np.maximum(z_scores @ self.weights + self.bias, 0) - 0.4
        units *= 2 / max(len(self.bias), 1) ** 0.5
        intercept: np.ndarray = np.ones((len(units), 1), dtype)
        return np.hstack([intercept, z_scores * (0.7 / N_STATISTICS**0.5), units])

    def check_state(self) -> None:
        check_finite_array((N_STATISTICS,), self.mean, self.std)
        check_finite_array((self.weights.shape[1],), self.bias)
        check_finite_array((N_STATISTICS, len(self.bias)), self.weights)


@serializable
@dataclass(frozen=True)
class TermWeights:
    """The readouts of the point forecast and of the error scale: the prior's, or offsets to them.

    The prior's ignore the last input columns, which hold the static covariates.
    """

    point_coef: np.ndarray  # (2, n_inputs, n_terms): of the median and of the mean
    scale_coef: np.ndarray  # (n_inputs, N_SCALE_TERMS)

    def predict_correction(
        self, inputs: np.ndarray, terms: np.ndarray, is_mean: np.ndarray
    ) -> np.ndarray:
        """Return the correction of the base forecast, in units of `ForecastFeatures.scale`."""
        inputs = inputs[:, : len(self.scale_coef)]
        coef = self.point_coef[:, :, : terms.shape[2]]
        if is_mean.all() or not is_mean.any():
            return apply_readout(inputs, terms, coef[int(is_mean.any())])
        median, mean = (apply_readout(inputs, terms, point_coef) for point_coef in coef)
        return np.where(is_mean[:, None], mean, median)

    def predict_log_scale(self, inputs: np.ndarray, scale_terms: np.ndarray) -> np.ndarray:
        """Return the logarithm of the error scale, which is the expected absolute error."""
        return apply_readout(inputs[:, : len(self.scale_coef)], scale_terms, self.scale_coef)

    def check_shapes(self, n_inputs: int, n_terms: int) -> None:
        """Raise ValueError unless the coefficients are finite and have these dimensions."""
        check_finite_array((2, n_inputs, n_terms), self.point_coef)
        check_finite_array((n_inputs, N_SCALE_TERMS), self.scale_coef)


def apply_readout(inputs: np.ndarray, terms: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """Return the ``(n_rows, n_steps)`` outputs."""
    return (terms @ (inputs @ coef)[:, :, None])[:, :, 0]


def make_scale_terms(features: ForecastFeatures, correction: np.ndarray) -> np.ndarray:
    """Return the basis terms of the log error scale: functions of the lead time and correction."""
    lead_times = features.lead_times.astype(np.float32)
    terms = [
        np.ones_like(lead_times),
        np.exp(-0.5 * np.minimum(lead_times - 1, 50)),
        np.exp(-0.1 * np.minimum(lead_times - 1, 250)),
        np.log(lead_times) / 2,
        np.log(features.n_periods_ahead.astype(np.float32)) / 2,
        np.log1p(np.abs(correction)) / 2,
    ]
    return np.stack(terms, axis=-1)


def compute_error_scale(log_scale: np.ndarray) -> np.ndarray:
    """Exponentiate `log_scale`, clipped to the range that training targets can have."""
    return np.exp(np.clip(log_scale, -4, 7))


@serializable
@dataclass(frozen=True)
class LagReadout:
    """An autoregression with exogenous lags (ARX) of one target, for each of the first steps.

    It captures what the basis terms cannot: leading indicators and a series' specific dynamics.
    """

    target: int
    predictor_channels: tuple[int, ...]  # indices into the targets followed by the past covariates
    coef: np.ndarray  # (n_inputs, n_steps)

    def check_shapes(self, n_targets: int, n_channels: int, n_steps: int) -> None:
        """Raise ValueError unless the indices are in range and `coef` is finite and fits them."""
        has_channels = set(self.predictor_channels) <= set(range(n_channels))
        if self.target not in range(n_targets) or not has_channels:
            raise make_invalid_state_error()
        n_inputs = N_LAGS + (_N_PREDICTOR_LAGS + 1) * len(self.predictor_channels)
        check_finite_array((n_inputs, n_steps), self.coef)


def make_lag_inputs(
    features: ForecastFeatures,
    lags: np.ndarray,
    target: int,
    channels: tuple[int, ...],
    n_targets: int,
) -> np.ndarray:
    """Return a `LagReadout`'s inputs, in the target's scale, from the fields of `OriginInputs`."""
    rows = slice(target, None, n_targets)
    columns = [lags[:, target]]
    for channel in channels:
        columns.append(lags[:, channel, :_N_PREDICTOR_LAGS])
        columns.append(lags[:, channel, _N_PREDICTOR_LAGS:].mean(axis=1, keepdims=True))
    weights = (features.lead_times[rows, 0] == 1) / np.maximum(features.volatility_ratio[rows], 0.1)
    return np.hstack(columns) * weights[:, None].astype(lags.dtype)


def select_predictor_channels(lags: np.ndarray, target: int, errors: np.ndarray) -> tuple[int, ...]:
    """Return the other channels whose latest changes correlate most with the target's errors."""
    channels = np.delete(np.arange(lags.shape[1]), target)
    if len(channels) > _MAX_PREDICTOR_CHANNELS:
        changes = np.diff(lags[:, channels, :_N_PREDICTOR_LAGS], axis=2, prepend=0)
        products = np.tensordot(np.clip(errors, -3, 3), changes, (0, 0)) ** 2
        scores = (products / ((changes**2).sum(axis=0) + 1e-9)).max(axis=(0, 2))
        channels = channels[np.argsort(-scores)[:_MAX_PREDICTOR_CHANNELS]]
    return tuple(map(int, channels))


def make_huber_loss(
    targets: np.ndarray, error_scale: np.ndarray, weights: np.ndarray, huber_delta: float
) -> LossDerivatives:
    """Return the pseudo-Huber loss: quadratic within `huber_delta` error scales, linear beyond.

    A small `huber_delta` estimates the median, and a large one the mean.
    """
    threshold = huber_delta * error_scale
    max_gradient = weights * max(huber_delta, 1) / error_scale

    def compute_derivatives(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = targets - outputs
        curvature = max_gradient / np.sqrt(errors**2 + threshold**2)
        return errors * curvature, curvature

    return compute_derivatives


def make_scale_loss(absolute_errors: np.ndarray, weights: np.ndarray) -> LossDerivatives:
    """Return a winsorized gamma regression loss, whose outputs estimate the log mean error."""

    def compute_derivatives(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratios = np.minimum(absolute_errors * np.exp(-np.clip(outputs, -20, 20)), 6)
        return weights * (ratios - 1), weights * np.maximum(ratios, 1)

    return compute_derivatives


class ReadoutSolver:
    """Minimizes a loss plus a ridge penalty, by preconditioned Polak-Ribiere conjugate gradients.

    The preconditioner approximates the Hessian by the Kronecker product of the Gram matrices of the
    inputs and of the terms. Two small eigendecompositions give its inverse for any penalty.
    """

    def __init__(self, inputs: np.ndarray, terms: np.ndarray, loss: LossDerivatives) -> None:
        self.inputs = inputs
        self.terms = terms
        stride = -(-len(inputs) // max(_PRECONDITIONER_ROWS, len(inputs) // 8))
        _, curvature = loss(np.zeros(terms.shape[:2], np.float32))
        weighted_terms = terms[::stride] * np.sqrt(curvature[::stride, :, None])
        squared_norms = np.einsum("rst,rst->r", weighted_terms, weighted_terms)
        row_weights = squared_norms * stride / (squared_norms.sum() + 1e-30)
        weighted_inputs = inputs[::stride] * np.sqrt(row_weights[:, None])
        term_values, self.term_basis = _decompose_gram(weighted_terms.reshape(-1, terms.shape[2]))
        input_values, self.input_basis = _decompose_gram(weighted_inputs)
        self.eigenvalues = np.outer(input_values, term_values)

    def minimize_loss(
        self,
        loss: LossDerivatives,
        alpha: float,
        n_iterations: int,
        initial_coef: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``(n_inputs, n_terms)`` coefficients and their outputs."""
        if initial_coef is None:
            coef = np.zeros((self.inputs.shape[1], self.terms.shape[2]), np.float32)
            outputs = np.zeros(self.terms.shape[:2], np.float32)
        else:
            coef = initial_coef.copy()
            outputs = apply_readout(self.inputs, self.terms, initial_coef)
        eigenvalues = self.eigenvalues + np.float32(alpha)
        direction = previous_descent = np.zeros_like(coef)
        previous_decrement = np.inf
        for _ in range(n_iterations):
            residuals, curvature = loss(outputs)
            descent = self.inputs.T @ (residuals[:, None, :] @ self.terms)[:, 0] - alpha * coef
            rotated = self.input_basis.T @ descent @ self.term_basis
            newton_step = self.input_basis @ (rotated / eigenvalues) @ self.term_basis.T
            decrement = float(np.vdot(newton_step, descent))
            if decrement < 1e-6:
                break
            beta = max(decrement - float(np.vdot(newton_step, previous_descent)), 0)
            direction = newton_step + beta / previous_decrement * direction
            change = apply_readout(self.inputs, self.terms, direction)
            projection = float(np.vdot(coef, direction))
            squared_norm = float(np.vdot(direction, direction))
            for line_step in range(2):  # the curvature is an upper bound, so one step undershoots
                if line_step:
                    residuals, curvature = loss(outputs)
                step_size = float(np.vdot(residuals, change)) - alpha * projection
                step_size /= float(np.vdot(curvature * change, change)) + alpha * squared_norm
                coef += step_size * direction
                outputs += step_size * change
                projection += step_size * squared_norm
            previous_descent = descent
            previous_decrement = decrement
        return coef, outputs


def _decompose_gram(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of ``rows.T @ rows``, via the smaller Gram matrix."""
    is_wide = len(rows) < rows.shape[1]
    values, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    values = np.maximum(values, 1e-6 * values[-1] + 1e-30)
    return values, rows.T @ vectors / np.sqrt(values) if is_wide else vectors
