"""Uniform access to the network inside any estimator, and to its states on a sample of input."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._base import BaseESNEstimator
from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import Network, PoolingConfig, run_series
from .._io.sequences import validate_sequences
from .._io.streams import parse_streams, validate_streams
from .._preprocessing.imputation import forward_fill
from .._reservoir.dynamics import (
    ACTIVATION_FUNCTIONS,
    apply_matrix,
    compute_input_projection,
    iter_layers,
    remove_input_projection,
)
from .._sequence.transformer import ReservoirTransformer
from .._stream.reservoir import Reservoir
from .._stream.transformer import BaseStreamTransformer

# Bounds on the sample of the input that is measured.
MAX_STEPS = 5000  # reservoir steps in total
MAX_SERIES = 256
_MAX_STATE_VALUES = 2 * 10**7  # steps times units


def find_transformer(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return this package's transformer inside `estimator`, and the input it receives for `X`."""
    if isinstance(estimator, Reservoir):
        return estimator.transformer_, X
    if isinstance(estimator, FrozenEstimator):
        return find_transformer(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        for index, (_, step) in enumerate(estimator.steps):
            if isinstance(step, BaseESNEstimator | FrozenEstimator | Pipeline):
                step_input = X if X is None or index == 0 else estimator[:index].transform(X)
                return find_transformer(step, step_input)
    if hasattr(estimator, "best_estimator_"):
        return find_transformer(estimator.best_estimator_, X)
    if not (isinstance(estimator, BaseESNEstimator) and hasattr(estimator, "fit")):
        raise TypeError(
            "estimator must be a fitted estimator of sklearn_esn, or a Pipeline or search that "
            f"contains one, got {estimator!r}."
        )
    check_is_fitted(estimator)
    if isinstance(estimator, ReservoirTransformer | BaseStreamTransformer):
        return estimator, X
    if not hasattr(estimator, "transformer_"):
        raise TypeError(
            f"This {type(estimator).__name__} has a direct model, whose features are fixed and "
            "have no diagnostics. Evaluate it with backtest(), or fit it with "
            "transformer=StreamTransformer() for a closed-loop reservoir."
        )
    if X is not None and hasattr(estimator, "reservoir_input"):
        inputs = estimator.reservoir_input(X)
        X = validate_streams(estimator, X, reset=False) if inputs is X else parse_streams(inputs)
    elif X is not None and isinstance(estimator.transformer_, ReservoirTransformer):
        X = validate_sequences(estimator, X, reset=False)
    return find_transformer(estimator.transformer_, X)


class ReservoirProbe:
    """Runs the network of an estimator on input projections ``W_in u``, one row per step.

    The projection absorbs windows and strides, so streams and sequences are treated alike.
    """

    def __init__(self, estimator: Any, X: Any = None) -> None:
        self.transformer, X = find_transformer(estimator, X)
        self.network: Network = self.transformer.network_
        # Takes the projections as its input, and outputs the state of every unit.
        self.projection_network = replace(remove_input_projection(self.network), output_units=None)
        self.pooling_config: PoolingConfig | None = None  # None for streams
        if isinstance(self.transformer, ReservoirTransformer):
            self.pooling_config = self.transformer._pooling_config
        validate = validate_streams if self.pooling_config is None else validate_sequences
        self._collection: Any = None if X is None else validate(self.transformer, X, reset=False)

    @property
    def n_series(self) -> int:
        if self._collection is None:
            raise TypeError("X must be an input of the estimator, got None.")
        return len(self._collection)

    def project_series(self, index: int, max_steps: int) -> np.ndarray:
        """Return the (n_steps, n_units) input projection of the first steps of series `index`."""
        missing = self.transformer.missing
        if self.pooling_config is None:
            head = self._collection.series[index][:max_steps]
            stream = SeriesCollection([head], np.dtype(np.float64), is_stream=True)
            values = np.concatenate([batch.values for batch, _, _ in stream.iter_batches(missing)])
        else:
            values = self._collection.load_sequences(np.array([index]), missing).values
        values = forward_fill(values, self.transformer.channel_mean_)
        return compute_input_projection(self.network, values, self.pooling_config, max_steps)

    def _sample_indices(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.n_series)[:MAX_SERIES]

    def transform_sample(self) -> np.ndarray:
        """Return the pooled features of a random sample of the sequences."""
        return np.asarray(self.transformer.transform(self._collection.take(self._sample_indices())))

    @cached_property
    def projections(self) -> RaggedArray:
        """The input projections of a random sample of the series, up to `MAX_STEPS` in total."""
        n_remaining = int(np.clip(_MAX_STATE_VALUES // self.network.n_units, 200, MAX_STEPS))
        projections = []
        for index in self._sample_indices().tolist():
            projections.append(self.project_series(index, n_remaining))
            if (n_remaining := n_remaining - len(projections[-1])) == 0:
                break
        return RaggedArray.from_arrays(projections)

    @cached_property
    def states(self) -> np.ndarray:
        """The (n_rows, n_units) states for `projections`."""
        return self.compute_states(self.projections)

    def compute_states(self, projections: RaggedArray) -> np.ndarray:
        """Return the (n_rows, n_units) states. Each series starts from the zero state."""
        initial_states = np.zeros((projections.n_series, self.network.n_units))
        states = np.empty_like(projections.values)
        n_jobs = self.transformer.n_jobs
        run_series(self.projection_network, projections, initial_states, states, n_jobs=n_jobs)
        return states

    @cached_property
    def slopes(self) -> np.ndarray:
        """The (n_rows, n_units) derivatives of the activation functions for `projections`."""
        network = self.network
        if all(activation == "identity" for _, activation in network.layers):
            return np.ones_like(self.projections.values)  # needs no states, which may diverge
        previous_states = np.roll(self.states, 1, axis=0)
        previous_states[self.projections.offsets] = 0
        recurrent = apply_matrix(network.recurrent_weights, previous_states.T)
        forward = apply_matrix(network.forward_weights, self.states.T)
        preactivations = (self.projections.values.T + recurrent + forward).T + network.bias
        slopes = np.empty(preactivations.shape)
        for units, activation, _ in iter_layers(network):
            slopes[:, units] = _compute_slopes(activation, preactivations[:, units])
        return slopes


def _compute_slopes(activation: str, x: np.ndarray) -> np.ndarray:
    match activation:
        case "tanh":
            return 1 - np.tanh(x) ** 2
        case "logistic":
            return ACTIVATION_FUNCTIONS[activation](x) * ACTIVATION_FUNCTIONS[activation](-x)
        case "softsign":
            return (1 + np.abs(x)) ** -2
        case "relu":
            return (x > 0).astype(float)
        case _:  # NVAR's products feed no later step, so they propagate no perturbation
            return np.full(x.shape, float(activation == "identity"))
