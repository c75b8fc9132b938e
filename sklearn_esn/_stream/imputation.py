"""Completion of regression targets whose outputs are labelled at different steps.

All outputs share one Gram matrix. An output whose missing targets are the predictions of its own
ridge solution keeps that solution, so the joint fit loses no target.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.collection import SeriesCollection
from .._linear_model.ridge import solve_ridge
from .._linear_model.statistics import accumulate_statistics
from .model import StreamModel, apply_teacher_forcing
from .runner import StreamState
from .targets import RegressionEncoding, StreamTargets

# Steps that lack an output are dropped if no output loses more than this fraction of its targets.
_MAX_DROPPED_FRACTION = 0.05
_MAX_TUNED_IMPUTERS = 4  # further groups of outputs reuse the last reservoir, to bound the time


def impute_outputs(
    imputer: Any, collection: SeriesCollection, targets: StreamTargets
) -> StreamTargets:
    """Fill the missing outputs by fitting the regressor `imputer` to the targets that each has."""
    is_missing = targets.find_missing_outputs()
    is_complete = targets.sample_mask & ~is_missing.any(axis=1)
    n_targets = targets.sample_mask.sum() - is_missing.sum(axis=0)
    if not n_targets.all():
        raise ValueError(f"Output {n_targets.argmin()} of y is NaN at every step. Remove it.")
    if is_complete.sum() >= (1 - _MAX_DROPPED_FRACTION) * n_targets.max():
        return replace(targets, sample_mask=is_complete)

    values = targets.values.copy()
    scores = np.ones(values.shape[1])
    patterns = np.unique(is_missing[:, is_missing.any(axis=0)], axis=1).T
    for index, pattern in enumerate(patterns, 1):
        outputs = np.flatnonzero((is_missing == pattern[:, None]).all(axis=0))
        own = StreamTargets(values[:, outputs], targets.sample_mask & ~pattern, targets.weights)
        imputer._fit_model(
            (collection, RegressionEncoding(outputs.shape), own), is_partial_fit=False
        )
        model = imputer._get_model()
        predictions = model.compute_outputs(collection, model.make_initial_state(len(collection)))
        values[np.ix_(pattern, outputs)] = predictions[pattern]
        scores[outputs] = getattr(imputer, "validation_score_", 1.0)
        if index == _MAX_TUNED_IMPUTERS:
            params = {f"transformer__{name}": value for name, value in imputer.best_params_.items()}
            imputer = clone(imputer).set_params(**params, output_feedback=False)
    return replace(targets, values=values, imputation_scores=scores)


def impute_from_model(
    model: StreamModel, collection: SeriesCollection, targets: StreamTargets, state: StreamState
) -> StreamTargets:
    """Fill missing outputs with predictions, corrected by a ridge fit to each output's errors."""
    is_missing = targets.find_missing_outputs()
    outputs = model.compute_outputs(collection, state.copy())
    filled = replace(targets, values=np.where(is_missing, outputs, targets.values))
    inputs, _ = apply_teacher_forcing(model.feedback, collection, filled, state)
    features = model.make_runner().transform(inputs, state.copy())
    _, weights = targets.get_ridge_targets()
    for output in np.flatnonzero(is_missing.any(axis=0)):
        rows = targets.sample_mask & ~is_missing[:, output]
        if rows.any():
            errors = (targets.values - outputs)[rows, output, None]
            statistics = accumulate_statistics([(features[rows], errors, weights[rows])])
            correction = solve_ridge(statistics, "auto")[0](features[is_missing[:, output]])
            filled.values[is_missing[:, output], output] += correction[:, 0]
    return filled
