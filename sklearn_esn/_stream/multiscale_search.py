"""Tuning of a classifier's multiscale features, and their comparison with a recurrent reservoir."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from .._linear_model.classification import predict_labels
from .._model_selection.grids import make_search_space
from .._model_selection.search import Params
from .model import FeedbackConfig
from .multiscale import MultiscaleStreamTransformer
from .transformer import (
    BaseStreamTransformer,
    StreamTransformer,
    fit_transformer,
    make_untrained_model,
)
from .tuning import MAX_TRIAL_FEATURES, MAX_TRIAL_ROWS, PROXY_FEATURES, StreamTuner
from .validation import BlockedCrossValidator

_TIME_SCALES = (2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0)  # accuracy is flat within an octave
_STOPPING_COST_RATIO = 1.5  # to the best cost so far, at which the ascending search stops
# The reservoir is not tuned if the multiscale cost is below this fraction of its best start point.
_PRUNING_COST_RATIO = 0.85
_SHARED_PARAMS = ("reservoir_size", "missing", "n_jobs", "random_state", "verbose")


def make_multiscale_candidate(
    transformer: BaseStreamTransformer,
) -> MultiscaleStreamTransformer | None:
    """Return the multiscale transformer to try for an unfitted `transformer`, or None.

    That is itself with ``time_scale="auto"``, or the counterpart of a `StreamTransformer` whose
    parameters describe no particular reservoir.
    """
    if isinstance(transformer, MultiscaleStreamTransformer):
        return transformer if transformer.time_scale == "auto" else None
    if type(transformer) is not StreamTransformer:
        return None
    params = transformer.get_params(deep=False)
    shared = {name: params[name] for name in _SHARED_PARAMS}
    defaults = StreamTransformer(**shared).get_params(deep=False)
    is_default = all(np.array_equal(params[name], value) for name, value in defaults.items())
    return MultiscaleStreamTransformer(**shared) if is_default else None


@dataclass(frozen=True)
class MultiscaleSearch:
    """Cross-validates transformers on the same rows, so that their costs are comparable."""

    tuner: StreamTuner
    alpha: float | str
    config: FeedbackConfig

    @property
    def validator(self) -> BlockedCrossValidator:
        return self.tuner.get_validator(False, MAX_TRIAL_ROWS)

    def search_params(self, transformer: MultiscaleStreamTransformer) -> tuple[Params, float]:
        """Return the best `time_scale`, and its cost at the proxy size."""
        costs: dict[float, float] = {}
        for scale in _TIME_SCALES:
            costs[scale] = self.compute_cost(transformer, {"time_scale": scale}, PROXY_FEATURES)
            if costs[scale] > _STOPPING_COST_RATIO * min(costs.values()):
                break
        best = min(costs, key=costs.__getitem__)
        return {"time_scale": best}, costs[best]

    def is_reservoir_pruned(self, reservoir: BaseStreamTransformer, multiscale_cost: float) -> bool:
        """Return True if no start point of the reservoir's search comes near `multiscale_cost`."""
        _, starts = make_search_space(self._fit_trial(reservoir, {}, 1), self.validator.inputs)
        costs = (self.compute_cost(reservoir, params, PROXY_FEATURES) for params in starts)
        return all(multiscale_cost < _PRUNING_COST_RATIO * cost for cost in costs)

    def compute_cost(
        self,
        transformer: BaseStreamTransformer,
        params: Params,
        max_features: int = MAX_TRIAL_FEATURES,
    ) -> float:
        """Return the validation loss times the error rate, with at most `max_features`.

        At an equal error rate, the oscillating states of a reservoir have a higher loss than pooled
        features. The error rate alone cannot tell a useful model from a dominant majority class.
        """
        fitted = self._fit_trial(transformer, params, max_features)
        tuner = self.tuner
        model = make_untrained_model(fitted, self.config, tuner.collection, tuner.initial_state)
        sample, losses, _, y_pred = self.validator.evaluate_model(model, model.network, self.alpha)
        codes = predict_labels(y_pred, np.arange(sample.targets.n_classes))
        error_rate = np.average(codes != sample.codes, weights=sample.weights) + 1 / len(codes)
        return float(losses.sum() * error_rate)

    def _fit_trial(
        self, transformer: BaseStreamTransformer, params: Params, max_features: int
    ) -> BaseStreamTransformer:
        size = min(transformer._get_min_feature_count(), max_features)
        trial = clone(transformer).set_params(reservoir_size=size, verbose=False, **params)
        return fit_transformer(trial, self.validator.inputs)
