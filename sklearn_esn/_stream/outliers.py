"""Removal of outliers from training data, decided by cross-validation on the targets.

A *cluster* is a set of values of one column that a wide gap separates from the bulk. It may be a
fill value, such as -9999, or signal, such as a pulse. Small probe reservoirs tell them apart. Data
without a cluster, which is the usual case, is returned after one pass.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._linear_model.ridge import RidgePath
from .._linear_model.statistics import accumulate_statistics
from .._model_selection.search import is_significantly_lower
from .._preprocessing.imputation import forward_fill
from .._utils.arrays import compute_offsets, locate_row
from .screening import format_location
from .targets import StreamTargets
from .transformer import StreamTransformer, fit_transformer

_MIN_ROWS = 20  # in which a gap is more than chance
_SEARCH_ROWS = 5000  # a column is read whole only if a subsample of this size has a gap
# A gap is a ratio of consecutive distances from the median. Continuous noise rarely has a narrow
# one. A wide gap before few distinct values is typical of a fill value, which may be frequent.
_NARROW_GAP = 3
_WIDE_GAP = 10
_MAX_FILL_VALUES = 10
_MAX_OUTLIER_FRACTION = 0.02
_MAX_FILL_FRACTION = 0.25
# A column of _MIN_CONSTANT_ROWS that is constant but for _MAX_DEVIATIONS has an infinite gap.
_MIN_CONSTANT_ROWS = 100
_MAX_DEVIATIONS = 2

_MAX_VALIDATED_CLUSTERS = 16  # of the input; bounds the time to about a second
_MIN_PROBE_TARGETS = 50
_PROBE_ROWS = 4000  # bounds the rows around the clusters, and also the other rows
_PROBE_SPAN = 200
_PROBE_UNITS = 60
_PROBE_PARAMS: tuple[dict[str, Any], ...] = (
    {"activation": "identity"},  # extrapolates to a pulse that occurs once
    {"input_scaling": 0.3},
    {"input_scaling": 1.0, "leak_rate": 0.2},
)
_MAX_Z_SCORE = 1e50  # of a probe's target, so that its square cannot overflow
_N_FOLDS = 3
_N_BLOCKS = 9
_RESPONSE_STEPS = 50  # in which an input affects the state of a typical reservoir
_MAX_MASKED_FRACTION = 0.05  # of the targets, in the responses to the removed inputs
_MAX_UNEXPLAINED_FRACTION = 0.5  # of the squared distance of a target cluster from the median
_HARMFUL_LOSS_RATIO = 1.25
_NEGLIGIBLE_LOSS = 1e-6  # added to each normalized loss, so that rounding errors decide nothing


class _Cluster(NamedTuple):
    column: int
    rows: np.ndarray
    is_fill_like: bool  # it is removed unless the targets show that it is signal
    limits: np.ndarray  # (2,): the inner edge of the gap on each side with values, or infinity


class CleanData(NamedTuple):
    """Training data without outliers."""

    collection: SeriesCollection
    targets: StreamTargets
    # (2, n_channels): where the targets respond to extreme input, but not to its size, it has been
    # clipped to these limits. They are otherwise infinite, or None if all are.
    saturation_limits: np.ndarray | None = None


def remove_outliers(
    collection: SeriesCollection, targets: StreamTargets, missing: str
) -> CleanData:
    """Forward-fill the outliers of the input, and exclude those of the targets, with a warning."""
    input_clusters = _find_input_clusters(collection, missing)
    target_clusters = _find_target_clusters(targets)
    if not input_clusters and not target_clusters:
        return CleanData(collection, targets)
    saturated: list[_Cluster] = []
    if targets.sample_mask.sum() >= _MIN_PROBE_TARGETS:
        probe = _Probe(collection, targets, input_clusters, target_clusters)
        input_clusters, saturated = probe.classify_input_clusters()
        target_clusters = probe.select_target_outliers(input_clusters, saturated)
    else:  # nothing can show whether extreme targets are the response to extreme inputs
        is_ambiguous = bool(input_clusters and target_clusters)
        input_clusters, target_clusters = (
            [cluster for cluster in clusters if cluster.is_fill_like and not is_ambiguous]
            for clusters in (input_clusters, target_clusters)
        )

    if target_clusters:
        _warn_outliers(collection, target_clusters, "y", "excluded from the fit")
        values = targets.values.copy()
        for cluster in target_clusters:
            values[cluster.rows, cluster.column] = np.nan
        is_observed = ~np.isnan(values).all(axis=1)
        targets = replace(targets, values=values, sample_mask=targets.sample_mask & is_observed)
    if input_clusters:
        _warn_outliers(collection, input_clusters, "X", "replaced by the previous value")
        targets = mask_responses(targets, np.concatenate([item.rows for item in input_clusters]))
    if input_clusters or saturated:
        inputs = RaggedArray.from_arrays(collection.series, collection.dtype)
        series = _clean_inputs(inputs, np.arange(len(inputs.values)), input_clusters, saturated)
        collection = replace(collection, series=series)
    limits = _get_limits(saturated, collection.n_channels) if saturated else None
    return CleanData(collection, targets, limits)


def mask_responses(targets: StreamTargets, rows: np.ndarray) -> StreamTargets:
    """Mask the targets at `rows`, whose input is unknown, and as many later ones as affordable."""
    is_unknown = np.zeros(len(targets.sample_mask), bool)
    is_unknown[rows] = True
    n_runs = int((np.diff(is_unknown.astype(int), prepend=0) > 0).sum())
    n_steps = min(int(_MAX_MASKED_FRACTION * len(is_unknown) / max(n_runs, 1)), _RESPONSE_STEPS)
    return replace(targets, sample_mask=targets.sample_mask & ~_extend_mask(is_unknown, n_steps))


def _extend_mask(mask: np.ndarray, n_steps: int) -> np.ndarray:
    """Return True at each True of `mask` and at the `n_steps` after it."""
    return maximum_filter1d(mask, n_steps + 1, mode="constant", origin=n_steps // 2)


def _warn_outliers(
    collection: SeriesCollection, clusters: list[_Cluster], input_name: str, action: str
) -> None:
    first = min(clusters, key=lambda cluster: cluster.rows[0])
    index, step = locate_row(collection.lengths, first.rows[0])
    warnings.warn(
        f"{input_name} has {sum(len(cluster.rows) for cluster in clusters)} outlier(s) that "
        f"validation on the targets does not support, and that are {action}. The first is in "
        f"column {first.column} of {format_location(collection, index, step, input_name)}.",
        stacklevel=7,
    )


def _find_input_clusters(collection: SeriesCollection, missing: str) -> list[_Cluster]:
    batches = (batch.values for batch, _, _ in collection.iter_batches(missing))
    return [
        cluster
        for channel in _find_gapped_columns(batches, int(collection.lengths.sum()))
        for cluster in _split_column(
            np.concatenate([series[:, channel] for series in collection.series], dtype=float),
            channel,
        )
    ]


def _find_target_clusters(targets: StreamTargets) -> list[_Cluster]:
    """Return the clusters of few distinct values. Many are rare events, even if unpredictable."""
    if targets.n_classes:
        return []
    clusters = []
    for output in _find_gapped_columns([targets.values], len(targets.values)):
        column = np.where(targets.sample_mask, targets.values[:, output].astype(float), np.nan)
        for cluster in _split_column(column, output, include_tail=False):
            is_only_variation = len(np.unique(np.delete(column, cluster.rows))) == 1
            if len(np.unique(column[cluster.rows])) <= _MAX_FILL_VALUES and not is_only_variation:
                clusters.append(cluster)
    return clusters


def _find_gapped_columns(batches: Iterable[np.ndarray], n_rows: int) -> list[int]:
    """Return the columns that have a gap in their extremes and a subsample of their other rows."""
    stride = -(-n_rows // _SEARCH_ROWS)
    parts = []
    for batch in batches:
        parts.append(batch[::stride].copy())
        if stride > 1:
            parts += [np.fmin.reduce(batch, keepdims=True), np.fmax.reduce(batch, keepdims=True)]
    return [
        index
        for index in range(parts[0].shape[1])
        if _split_column(np.concatenate([part[:, index] for part in parts], dtype=float), index)
    ]


def _split_column(
    column: np.ndarray, column_index: int, include_tail: bool = True
) -> list[_Cluster]:
    """Return the clusters of `column`, from the innermost.

    With `include_tail`, a heavy tail is a cluster even without a gap.
    """
    observed = np.sort(column[~np.isnan(column)])
    if len(observed) < _MIN_ROWS:
        return []
    median = observed[len(observed) // 2]
    distances = np.abs(column - median)
    tail = np.sort(distances)[int((1 - _MAX_FILL_FRACTION) * len(observed)) - 1 : len(observed)]
    clusters = []
    upper_threshold = np.inf

    def add_cluster(is_member: np.ndarray, threshold: float, is_fill_like: bool) -> None:
        rows = np.flatnonzero(is_member & (distances <= upper_threshold))
        if len(rows) > 0:
            has_values = [column[rows].min() < median, column[rows].max() > median]
            margins = np.where(has_values, _NARROW_GAP * threshold, np.inf)
            clusters.append(_Cluster(column_index, rows, is_fill_like, median + margins * [-1, 1]))

    for index in np.flatnonzero(tail[1:] / _NARROW_GAP > tail[:-1])[::-1]:
        threshold = tail[index]
        n_beyond = len(tail) - index - 1
        is_fill_like = bool(tail[index + 1] / _WIDE_GAP > threshold)
        is_fill_like &= len(np.unique(tail[index + 1 :])) <= _MAX_FILL_VALUES
        if threshold == 0:  # pulses on a constant are signal, unless too few to learn from
            is_cluster = n_beyond <= _MAX_DEVIATIONS and len(observed) >= _MIN_CONSTANT_ROWS
        else:
            is_cluster = is_fill_like or n_beyond <= _MAX_OUTLIER_FRACTION * len(observed)
        if is_cluster:
            add_cluster(distances > threshold, threshold, is_fill_like)
            upper_threshold = threshold
    threshold = tail[-1 - int(_MAX_OUTLIER_FRACTION * len(observed))]
    if include_tail and 0 < threshold < min(tail[-1], upper_threshold) / _WIDE_GAP:
        add_cluster(distances > _NARROW_GAP * threshold, threshold, is_fill_like=False)
    return clusters[::-1]


def _get_limits(saturated: Sequence[_Cluster], n_channels: int) -> np.ndarray:
    limits = np.outer([-np.inf, np.inf], np.ones(n_channels))
    for cluster in saturated:
        limits[:, cluster.column] = limits[:, cluster.column].clip(*cluster.limits)
    return limits


def _clean_inputs(
    inputs: RaggedArray, rows: np.ndarray, removed: list[_Cluster], saturated: list[_Cluster]
) -> list[np.ndarray]:
    """Split `inputs`, which holds `rows`, with `removed` and NaN filled and `saturated` clipped."""
    values = inputs.values.copy()
    values.clip(*_get_limits(saturated, values.shape[1]), out=values)
    for cluster in removed:
        values[np.isin(rows, cluster.rows), cluster.column] = np.nan
    medians = np.ma.median(np.ma.masked_invalid(values), axis=0).filled(0)
    return inputs.with_values(forward_fill(inputs.with_values(values), medians)).split()


class _ProbeResult(NamedTuple):
    losses: np.ndarray  # (n_blocks,): of the best probe, on the targets outside all clusters
    errors: np.ndarray  # (n_probes, n_rows, n_outputs): the squared out-of-fold errors


@dataclass
class _Probe:
    """Cross-validates small reservoirs on spans of the data, with and without each cluster."""

    collection: SeriesCollection
    targets: StreamTargets
    input_clusters: list[_Cluster]
    target_clusters: list[_Cluster]

    def __post_init__(self) -> None:
        self._rows, lengths = self._select_rows()
        values = np.concatenate(self.collection.series, dtype=float)[self._rows]
        self._inputs = RaggedArray(values, lengths)
        y, self._weights = self.targets.get_ridge_targets(self._rows)
        self._is_extreme = self._get_mask(self.target_clusters)
        steps = np.arange(len(y)) - compute_offsets(lengths).repeat(lengths)
        is_warm = steps >= np.minimum(lengths // 10, _RESPONSE_STEPS).repeat(lengths)
        is_scored = is_warm & (self._weights > 0)
        self._is_ordinary = ~np.isnan(y) & ~self._is_extreme & is_scored[:, None]
        ordinary = np.ma.array(y, float, mask=~self._is_ordinary)
        scale = ordinary.std(axis=0).filled(0)
        y = y - ordinary.mean(axis=0).filled(0)
        scale = np.where(scale > 0, scale, 1)
        self._y = np.nan_to_num(y.clip(-_MAX_Z_SCORE * scale, _MAX_Z_SCORE * scale) / scale)
        self._blocks = np.arange(len(y)) * _N_BLOCKS // len(y)

    def classify_input_clusters(self) -> tuple[list[_Cluster], list[_Cluster]]:
        """Return the input clusters to remove and those to clip. The others are signal."""
        validated = self.input_clusters[:_MAX_VALIDATED_CLUSTERS]
        others = self.input_clusters[_MAX_VALIDATED_CLUSTERS:]
        removed = validated + [cluster for cluster in others if cluster.is_fill_like]
        saturated: list[_Cluster] = []
        for cluster in validated:
            remaining = [other for other in removed if other is not cluster]
            action = self._select_action(cluster, remaining, saturated)
            if action != "remove":
                removed = remaining
            if action == "clip":
                saturated.append(cluster)
        return removed, saturated

    def _select_action(
        self, cluster: _Cluster, removed: list[_Cluster], saturated: list[_Cluster]
    ) -> Literal["keep", "clip", "remove"]:
        """Return the treatment of an input cluster, given that of the others."""
        kept = self._validate(removed, saturated, self._is_ordinary)
        baseline = self._validate([*removed, cluster], saturated, self._is_ordinary).losses
        is_harmful = kept.losses.sum() > _HARMFUL_LOSS_RATIO * baseline.sum()

        # The losses omit the extreme targets, which may be the response to this cluster.
        is_response = _extend_mask(np.isin(self._rows, cluster.rows), _RESPONSE_STEPS)
        responses = np.zeros_like(self._is_extreme)
        for target_cluster in self.target_clusters:  # from the innermost, before any fill value
            if not (mask := self._get_mask([target_cluster]) & is_response[:, None]).any():
                continue
            responses |= mask
            if not is_harmful and self._is_explained(kept, responses):
                return "keep"
            # One repeated target would be explained by a simultaneous fill value in the input.
            if len(np.unique(self._y[responses])) > self._y.shape[1]:
                joint = self._validate(removed, saturated, self._is_ordinary | responses)
                if self._is_explained(joint, responses):
                    return "keep"

        clipped = self._validate(removed, [*saturated, cluster], self._is_ordinary).losses
        is_size_harmful = kept.losses.sum() > _HARMFUL_LOSS_RATIO * clipped.sum()
        min_gain = _HARMFUL_LOSS_RATIO if cluster.is_fill_like else 1.0
        if is_size_harmful and min_gain * clipped.sum() < baseline.sum():
            return "clip"
        is_signal = is_significantly_lower(kept.losses, baseline)
        return "keep" if is_signal or not (is_harmful or cluster.is_fill_like) else "remove"

    def select_target_outliers(
        self, removed: list[_Cluster], saturated: list[_Cluster]
    ) -> list[_Cluster]:
        """Return the target clusters that the cleaned input does not explain.

        They are tested from the outermost. One that is explained is signal, with those inside it.
        """
        is_input_known = ~np.isin(self._rows, [row for item in removed for row in item.rows])
        outliers = []
        for column in sorted({cluster.column for cluster in self.target_clusters}):
            clusters = [cluster for cluster in self.target_clusters if cluster.column == column]
            while clusters:
                is_fitted = self._is_ordinary | (self._get_mask(clusters) & is_input_known[:, None])
                result = self._validate(removed, saturated, is_fitted)
                if self._is_explained(result, self._get_mask(clusters[-1:]) & is_fitted):
                    break
                outliers.append(clusters.pop())
        return outliers

    def _select_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of spans around some targets and each cluster, and the span lengths."""
        lengths = self.collection.lengths
        clusters = self.input_clusters[:_MAX_VALIDATED_CLUSTERS] + self.target_clusters
        n_spans = _PROBE_ROWS // _PROBE_SPAN
        anchors = [(np.flatnonzero(self.targets.sample_mask), n_spans)]
        anchors += [(cluster.rows, max(n_spans // len(clusters), 1)) for cluster in clusters]
        is_selected = np.full(lengths.sum(), lengths.sum() <= 2 * _PROBE_ROWS)
        for rows, n_anchors in anchors:
            for row in rows[np.linspace(0, len(rows) - 1, n_anchors).astype(int)]:
                is_selected[max(row - _PROBE_SPAN // 2, 0) : row + _PROBE_SPAN // 2] = True
        rows = np.flatnonzero(is_selected)
        is_first = (np.diff(rows, prepend=-2) > 1) | np.isin(rows, compute_offsets(lengths))
        return rows, np.diff(np.flatnonzero(is_first), append=len(rows))

    def _get_mask(self, target_clusters: list[_Cluster]) -> np.ndarray:
        """Return the ``(n_rows, n_outputs)`` mask of the targets in `target_clusters`."""
        n_outputs = self.targets.get_ridge_targets(slice(1))[0].shape[1]
        mask = np.zeros((len(self._rows), n_outputs), bool)
        for cluster in target_clusters:
            mask[:, cluster.column] |= np.isin(self._rows, cluster.rows)
        return mask

    def _is_explained(self, result: _ProbeResult, mask: np.ndarray) -> bool:
        limit = _MAX_UNEXPLAINED_FRACTION * np.square(self._y[mask]).sum()
        return bool(result.errors[:, mask].sum(axis=1).min() < limit)

    def _validate(
        self, removed: list[_Cluster], saturated: list[_Cluster], is_fitted: np.ndarray
    ) -> _ProbeResult:
        """Cross-validate the probes on the targets `is_fitted`, with the input cleaned as given."""
        series = _clean_inputs(self._inputs, self._rows, removed, saturated)
        inputs = SeriesCollection(series, np.dtype(float), is_stream=True, is_list=True)
        errors = []
        for params in _PROBE_PARAMS:
            probe = StreamTransformer(_PROBE_UNITS, n_jobs=1, random_state=0, **params)
            features = np.concatenate(fit_transformer(probe, inputs).transform(inputs))
            errors.append(self._compute_errors(features, is_fitted))
        weights = self._is_ordinary * self._weights[:, None]
        row_losses = (np.array(errors) * weights).sum(axis=2) / max(weights.sum(), 1e-300)
        losses = np.bincount(self._blocks, row_losses[row_losses.sum(axis=1).argmin()])
        return _ProbeResult(losses + _NEGLIGIBLE_LOSS, np.array(errors))

    def _compute_errors(self, features: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
        """Return the squared out-of-fold errors of a ridge regression on `features`."""
        errors = np.square(self._y)
        for mask in np.unique(is_fitted, axis=1).T:
            outputs = np.flatnonzero((is_fitted == mask[:, None]).all(axis=0))
            y = self._y[:, outputs]
            for fold in range(_N_FOLDS):
                is_held_out = self._blocks % _N_FOLDS == fold
                weights = self._weights * (mask & ~is_held_out)
                if np.count_nonzero(weights) > 1:
                    path = RidgePath(accumulate_statistics([(features, y, weights)]))
                    residuals = path.solve_alpha()[0](features[is_held_out]) - y[is_held_out]
                    errors[np.ix_(is_held_out, outputs)] = np.square(residuals)
        return errors
