"""Supervised selection of a predictor's transformer: channel weights, view weights and sizes."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._data.collection import BATCH_VALUES, SeriesCollection
from .._data.ragged import RaggedArray
from .._linear_model.statistics import check_readout_memory
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import compute_statistics
from .._reservoir.base import OVERRIDING_WEIGHTS
from .._utils.blas import limit_blas_threads
from . import defaults
from .features import FeatureExtractor
from .kernel_evaluator import KernelEvaluator, SequenceTargets, compute_confidence
from .transformer import ReservoirTransformer
from .views import VIEWS

_MIN_SAMPLE_SIZE = 40  # sequences for any selection, however long they are

FEATURE_BUDGET = 5000  # of a predictor on a large data set, whose readout then needs under 1 GB
# Bounds on the number of sequences that select the views. The cost is cubic in that number.
MIN_VIEW_SELECTION_SIZE = 500
_MAX_VIEW_SELECTION_SIZE = 1000
_MIN_VIEW_FRACTION = 0.04  # of the feature variance; a smaller view is not worth its run time
_MIN_BUDGETED_VIEW_FRACTION = 0.1  # the same under the budget, where it takes units from others
_REQUIRED_VIEWS = "values", "static"  # a large data set may reveal more in these than a sample

# Tuned on the data sets of benchmarks/accuracy.py, with noise channels added.
_CHANNEL_SELECTION_SIZE = 256  # sequences
_MIN_SEQUENCES_PER_CLASS = 12  # in that sample, if the class has as many
_N_SINGLE_CHANNEL_UNITS = 32  # of the reservoir that tests one channel
_N_ALL_CHANNEL_UNITS = 128  # of the reservoir that validates the channel weights
_TOTAL_WEIGHT_FLOOR = 0.05  # the minimum channel weight, times the number of channels
_EQUAL_WEIGHTS_ERROR_RATIO = 0.9  # equal weights are used if their relative error is below this


def select_and_fit_transformer(
    transformer: ReservoirTransformer,
    sequences: SeriesCollection,
    targets: SequenceTargets,
    is_classifier: bool,
) -> np.ndarray | None:
    """Replace the "auto" parameters of an unfitted `transformer` in place, and fit it.

    Return the features of `sequences` if the selection computed them, otherwise None.
    """
    selects_sizes = False
    if defaults.is_multiscale(transformer.window, transformer.input_weights, sequences.n_channels):
        draws_weights = transformer.recurrent_weights is None and transformer.input_weights is None
        selects_sizes = draws_weights and _is_auto(transformer.reservoir_size)
        _set_default_params(transformer, sequences, is_classifier)
        if _is_auto(transformer.channel_weights) and sequences.n_channels > 1:
            transformer.channel_weights = select_channel_weights(
                sequences, targets, transformer.missing, transformer.n_jobs
            )
    check_readout_memory(len(sequences), transformer._get_min_feature_count())
    transformer.pooling = defaults.resolve_poolings(transformer.pooling, len(sequences))
    views = defaults.resolve_view_weights(transformer.views, bool(sequences.static_covariates))
    selects_views = len(views) > 1 and not isinstance(transformer.views, dict)

    if len(sequences) < defaults.LARGE_DATASET_SIZE:
        if selects_views:
            return _fit_and_select_views(transformer, sequences, targets)
    elif selects_views or selects_sizes:
        _allocate_feature_budget(transformer, sequences, targets, selects_views, selects_sizes)
    transformer.fit(sequences)
    return None


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _set_default_params(
    transformer: ReservoirTransformer, sequences: SeriesCollection, is_classifier: bool
) -> None:
    params = defaults.get_predictor_defaults(is_classifier, len(sequences))
    has_static = bool(sequences.static_covariates)
    params["views"] = tuple(view for view in VIEWS if view != "static" or has_static)
    if not _is_auto(transformer.density):  # the default ring topology has no density
        del params["topology"]
    if transformer.views == "values":  # no other view's reservoir would use an overridden scaling
        for name, weights_name in OVERRIDING_WEIGHTS.items():
            if getattr(transformer, weights_name) is not None:
                params.pop(name, None)
    for name, value in params.items():
        if _is_auto(getattr(transformer, name)):
            setattr(transformer, name, value)


def _fit_and_select_views(
    transformer: ReservoirTransformer, sequences: SeriesCollection, targets: SequenceTargets
) -> np.ndarray:
    """Fit all views, drop the unimportant ones, and return the weighted features of the others."""
    features = np.asarray(transformer.fit_transform(sequences))
    unweighted = transformer._feature_extractor
    indices = _sample_indices(sequences, targets, MIN_VIEW_SELECTION_SIZE, max_batches=np.inf)
    sample = features if len(indices) == len(features) else features[indices]
    fractions, weights = _fit_view_weights(unweighted, sample, targets.select_rows(indices))
    transformer.keep_views(
        {view: weights[view] for view in fractions if fractions[view] >= _MIN_VIEW_FRACTION}
    )
    selected = transformer._feature_extractor
    weighted_features = np.empty((len(features), selected.n_features), features.dtype)
    for view, columns in selected.view_columns.items():
        view_features = features[:, unweighted.view_columns[view]]
        np.multiply(view_features, selected.view_weights[view], out=weighted_features[:, columns])
    return weighted_features


def _allocate_feature_budget(
    transformer: ReservoirTransformer,
    sequences: SeriesCollection,
    targets: SequenceTargets,
    selects_views: bool,
    selects_sizes: bool,
) -> None:
    """Set `views` and `reservoir_size` for about `FEATURE_BUDGET` features, from a pilot fit."""
    selection_size = np.clip(len(sequences) / 20, MIN_VIEW_SELECTION_SIZE, _MAX_VIEW_SELECTION_SIZE)
    sample_size = int(selection_size) if selects_views else _MIN_SAMPLE_SIZE
    indices = _sample_indices(sequences, targets, sample_size, max_batches=2)
    pilot = clone(transformer).set_params(verbose=False)
    features = np.asarray(pilot.fit_transform(sequences.take(indices)))
    extractor = pilot._feature_extractor
    feature_counts = {reservoir.view: reservoir.n_features for reservoir in extractor.reservoirs}
    fractions: dict[str, float] = dict(feature_counts)  # of the budget, up to normalization
    if selects_views:
        fractions, weights = _fit_view_weights(extractor, features, targets.select_rows(indices))
        min_fraction = min(_MIN_BUDGETED_VIEW_FRACTION, max(fractions.values()))
        fractions = {
            view: max(fraction, min_fraction)
            for view, fraction in fractions.items()
            if fraction >= min_fraction or view in _REQUIRED_VIEWS
        }
        transformer.views = {view: weights[view] or 1.0 for view in fractions}

    if selects_sizes:
        total = sum(fractions.values())
        transformer.reservoir_size = {}
        for view, fraction in fractions.items():
            pilot_size = pilot.reservoir_size_[view]
            n_units = pilot_size * FEATURE_BUDGET * fraction / total / feature_counts[view]
            transformer.reservoir_size[view] = defaults.round_unit_count(n_units)
        if selects_views:  # the sizes alone give the views their variance fractions
            transformer.views = dict.fromkeys(fractions, 1.0)
    elif not isinstance(transformer.reservoir_size, dict):
        # The "values" view has the requested size. The other views get the rest of the budget.
        cumulative_counts = np.cumsum([feature_counts[view] for view in fractions])
        retained_views = [
            view
            for view, count in zip(fractions, cumulative_counts, strict=True)
            if count <= FEATURE_BUDGET or view in _REQUIRED_VIEWS
        ]
        transformer.views = {view: transformer.views[view] for view in retained_views or fractions}


def _fit_view_weights(
    extractor: FeatureExtractor, features: np.ndarray, targets: SequenceTargets
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each view's target fraction of the feature variance, and the weight that yields it."""
    views = list(extractor.view_columns)
    prior = np.array([VIEWS[view].prior for view in views], float)
    blocks = (features[:, columns] for columns in extractor.view_columns.values())
    fractions, variances = KernelEvaluator(features, targets).fit_variance_fractions(blocks, prior)
    if not fractions.any():  # every view is constant
        return {views[0]: 1.0}, extractor.view_weights
    weights = np.sqrt(fractions * variances.sum() / np.where(variances > 0, variances, 1))
    # Rounded, so that the summation order in another dtype or on a cluster rarely matters.
    rounded = {view: float(f"{weight:.2g}") for view, weight in zip(views, weights, strict=True)}
    return dict(zip(views, fractions.tolist(), strict=True)), rounded


def select_channel_weights(
    sequences: SeriesCollection, targets: SequenceTargets, missing: str, n_jobs: int | None
) -> np.ndarray:
    """Return weight 1 for the channels that predict the targets, and a small one for the others.

    Each channel is tested on the features of a small reservoir that reads only that channel.
    """
    n_channels = sequences.n_channels
    equal_weights = np.ones(n_channels)
    max_size = 2 * _CHANNEL_SELECTION_SIZE / n_channels**0.25
    max_size = int(np.clip(max_size, _MIN_SAMPLE_SIZE, _CHANNEL_SELECTION_SIZE))
    indices = _sample_indices(sequences, targets, max_size, max_batches=1 / 4)
    indices = np.union1d(indices, _sample_each_class(targets))
    sample = sequences.load_sequences(indices, missing)
    statistics = compute_statistics([sample.values])
    z_scored = (forward_fill(sample, statistics.mean) - statistics.mean) / statistics.scale
    sample = sample.with_values(z_scored.astype(np.float32))

    # Treat each channel of each sequence as a separate univariate sequence.
    univariate = RaggedArray(sample.values.T.reshape(-1, 1), np.tile(sample.lengths, n_channels))
    channel_features = _compute_pilot_features(univariate, _N_SINGLE_CHANNEL_UNITS, "auto", n_jobs)
    channel_features = channel_features.reshape(n_channels, len(indices), -1)
    evaluator = KernelEvaluator(np.hstack(list(channel_features)), targets.select_rows(indices))
    if not evaluator.has_enough_data:
        return equal_weights
    with limit_blas_threads():
        kernels = [evaluator.compute_kernel(features)[0] for features in channel_features]
        z_scores = evaluator.compute_alignment_z_scores(kernels)
        z_scores = np.maximum(z_scores, list(map(evaluator.compute_prediction_z_score, kernels)))
        z_scores = np.maximum(z_scores, list(map(evaluator.compute_best_output_z_score, kernels)))
        is_significant = compute_confidence(z_scores) == 1
        if is_significant.all() or not is_significant.any():
            return equal_weights
        # A channel that predicts little alone may predict the residuals of the significant ones.
        baseline = sum(kernels[channel] for channel in np.flatnonzero(is_significant))
        baseline = baseline / is_significant.sum()
        z_scores = np.maximum(z_scores, evaluator.compute_alignment_z_scores(kernels, baseline))
    weights = np.round(compute_confidence(z_scores) ** 2, 2)
    weights = np.maximum(weights, _TOTAL_WEIGHT_FLOOR / n_channels)

    def compute_error(channel_weights: np.ndarray) -> float:
        features = _compute_pilot_features(sample, _N_ALL_CHANNEL_UNITS, channel_weights, n_jobs)
        with limit_blas_threads():
            kernel, _ = evaluator.compute_kernel(features)
            return float((evaluator.compute_residuals(kernel) ** 2).sum())

    # Channels may be informative only jointly, for example through their phase difference.
    if compute_error(equal_weights) < _EQUAL_WEIGHTS_ERROR_RATIO * compute_error(weights):
        return equal_weights
    return weights


def _compute_pilot_features(
    batch: RaggedArray, n_units: int, channel_weights: np.ndarray | str, n_jobs: int | None
) -> np.ndarray:
    """Return the features of a small leaky reservoir without recurrent weights."""
    transformer = ReservoirTransformer(
        n_units,
        spectral_radius=0,
        topology="ring",
        leak_rate=(0.2, 1.0),
        segments=1,
        channel_weights=channel_weights,
        n_jobs=n_jobs,
        random_state=0,
    )
    sequences = SeriesCollection(batch.split(), batch.values.dtype, is_stream=False)
    return np.asarray(transformer.fit_transform(sequences))


def _sample_indices(
    sequences: SeriesCollection, targets: SequenceTargets, max_size: int, max_batches: float
) -> np.ndarray:
    """Return sorted random indices of nonzero weight, covering at most about `max_batches`."""
    if targets.weights is None or not targets.weights.any():
        candidates = np.arange(len(sequences))
    else:
        candidates = np.flatnonzero(targets.weights)
    mean_size = sequences.lengths.mean() * sequences.n_channels
    size = int(np.clip(max_batches * BATCH_VALUES / mean_size, _MIN_SAMPLE_SIZE, max_size))
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(candidates, min(size, len(candidates)), replace=False))


def _sample_each_class(targets: SequenceTargets) -> np.ndarray:
    """Return random indices from every class, so that a channel for a rare class is detected."""
    if targets.Y.dtype.kind == "f":  # regression
        return np.empty(0, np.intp)
    n_columns = targets.Y.shape[1]
    class_masks = [column > 0 for column in targets.Y.T]
    if n_columns == 1:
        class_masks.append(targets.Y[:, 0] < 0)
    has_weight = True if targets.weights is None else targets.weights > 0
    size = int(np.clip(_CHANNEL_SELECTION_SIZE / n_columns, 2, _MIN_SEQUENCES_PER_CLASS))
    rng = np.random.default_rng(0)
    samples = [rng.permutation(np.flatnonzero(mask & has_weight))[:size] for mask in class_masks]
    return np.concatenate(samples)
