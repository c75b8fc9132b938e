"""Blocked cross-validation of a stream model on a bounded sample of its training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from .._data.collection import SeriesCollection
from .._data.ragged import RaggedArray
from .._engine import Network, Readout, run_closed_loop
from .._linear_model.ridge import RidgePath, solve_ridge
from .._linear_model.statistics import accumulate_statistics, merge_statistics
from .._model_selection.search import select_spans
from .._preprocessing.imputation import forward_fill
from .._preprocessing.statistics import compute_statistics, widen_range
from .._utils.arrays import compute_offsets
from .groups import assign_group_folds
from .model import StreamModel, apply_teacher_forcing
from .targets import StreamTargets

N_FOLDS = 3
_N_BLOCKS = 9  # of the sample; each fold is the union of N_FOLDS blocks
_MAX_SCORING_FOLDS = 6  # of groups; fewer folds train on fewer groups, and underestimate the score
_MIN_ROWS = 12  # required for validation
_MAX_STEPS = 150_000  # in the spans of a sample; it applies when few steps have a target
_N_REGRESSION_SPANS = 8  # sampled from one long series
_N_CLASSIFICATION_SPANS = 24
_WARMUP_RANGE = (200, 1500)  # steps that precede a span from the middle of a series
_MAX_ROW_STRIDE = 3  # up to this, rows are subsampled from the whole data instead of from spans
_MIN_ROWS_PER_LABEL_RUN = 4  # of the mean run of equal labels, whose other rows are near-duplicates
_MAX_LABEL_STRIDE = 12  # bounds the steps that are run for each validated row
_MIN_SHUFFLED_STEPS = 20  # in each segment of a shuffled series
FREE_RUN_WARMUP = 200  # closed-loop steps before the first validated step
_SHORT_HORIZON = 20  # closed-loop steps in the "short_horizon" scheme
_MAX_UNSATURATED_LOSS = 0.05  # a closed loop with a lower loss is not saturated at its bounds
# Among equally accurate models, the less sensitive one generalizes better to unseen input. These
# were tuned on the Santa Fe laser, NARMA, simulated plants and the training span of EMPS.
_NORM_PENALTY_EXPONENT = 0.02  # adds 10% to the loss for each tenfold increase in the weight norm
_DITHER_AMPLITUDE = 1.0  # in standard deviations of the input
_DITHER_FREQUENCY = 0.1  # in radians per step
_MAX_DRIFT_PENALTY = 100  # bounded, because a real plant may rectify the dither

# "interleaved": the blocks are assigned to the folds in rotation, so each fold sees every regime.
# "short_horizon": the same, but closed loops run only a few steps from the teacher-forced state.
# "contiguous": a fold is three adjacent blocks, across which a slow reservoir cannot interpolate.
# With groups, a fold consists of whole groups in every scheme, and "contiguous" has more folds.
type FoldScheme = Literal["interleaved", "short_horizon", "contiguous"]


@dataclass(frozen=True)
class BlockedSample:
    """A bounded sample of the training data, as spans that are each run from the initial state."""

    spans: SeriesCollection
    targets: StreamTargets  # of all their steps
    rows: np.ndarray  # (n_rows,): the steps that are validated
    y_true: np.ndarray  # (n_rows, n_outputs): their float64 ridge targets
    weights: np.ndarray  # (n_rows,)
    codes: np.ndarray  # (n_rows,): their class indices, or zeros for regression
    lengths: np.ndarray  # the number of rows from each training series
    groups: np.ndarray | None = None  # (n_rows,): their group indices

    @cached_property
    def blocks(self) -> np.ndarray:
        """The block index of each row. Blocks are stratified, so every fold has every class."""
        sizes = np.bincount(self.codes)
        ranks = np.argsort(np.argsort(self.codes, kind="stable"))
        return (ranks - compute_offsets(sizes)[self.codes]) * _N_BLOCKS // sizes[self.codes]

    def split_folds(self, scheme: FoldScheme) -> list[np.ndarray]:
        """Return the indices into `rows` of each fold."""
        if self.groups is not None:
            max_folds = _MAX_SCORING_FOLDS if scheme == "contiguous" else N_FOLDS
            return assign_group_folds(self.groups, self.codes, max_folds)
        folds = self.blocks // N_FOLDS if scheme == "contiguous" else self.blocks % N_FOLDS
        return [np.flatnonzero(folds == fold) for fold in range(N_FOLDS)]


def draw_sample(
    collection: SeriesCollection,
    targets: StreamTargets,
    washout: int,
    max_rows: int,
    groups: np.ndarray | None = None,
    consecutive_rows: bool = False,
) -> BlockedSample:
    """Return all of the data or, with far more than `max_rows` targets, evenly spaced spans."""
    lengths = collection.lengths
    offsets = compute_offsets(lengths)
    mask = targets.mask_washout(lengths, washout).sample_mask
    stride = 1 if consecutive_rows else _choose_label_stride(targets, max_rows)
    max_steps = min(int(stride * max_rows / mask.mean()), _MAX_STEPS)
    if not targets.n_classes and len(mask) <= _MAX_ROW_STRIDE * max_rows:
        max_steps = len(mask)  # the spans and their warm-up would cover nearly all steps anyway
    n_spans = _N_CLASSIFICATION_SPANS if targets.n_classes else _N_REGRESSION_SPANS
    n_spans = round(n_spans * stride**0.5)
    spans = select_spans(lengths, max_steps, n_spans, mask)
    if groups is not None:  # the evenly spaced spans may all lie in one large group
        steps = np.concatenate([offsets[i] + np.arange(start, stop) for i, start, stop in spans])
        sampled = np.unique(groups[steps[mask[steps]]])
        for group in np.setdiff1d(groups[mask], sampled)[: max(N_FOLDS - len(sampled), 0)]:
            spans += select_spans(lengths, max_steps // n_spans, 1, mask & (groups == group))
        spans.sort()
    # If the label hardly ever changes, the slowest reservoir has the lowest loss.
    if is_shuffled := _is_sorted_by_class(collection, targets):
        spans = _shuffle_spans(spans, max(n_spans, 3 * targets.n_classes))

    span_inputs = []
    span_steps = []
    span_masks = []
    for index, start, stop in spans:
        n_warmup = 0 if is_shuffled else max(washout, np.clip(stop - start, *_WARMUP_RANGE))
        steps = np.arange(max(start - n_warmup, 0), stop)
        span_inputs.append(collection.series[index][steps[0] : stop])
        span_steps.append(offsets[index] + steps)
        span_masks.append(mask[span_steps[-1]] & (steps >= start))
    if is_shuffled:
        span_inputs = [np.concatenate(span_inputs)]
    steps = np.concatenate(span_steps)
    rows = np.flatnonzero(np.concatenate(span_masks))
    rows = rows[:: max(round(len(rows) / max_rows), 1)]
    y_true, weights = targets.get_ridge_targets(steps[rows])
    span_targets = targets.select_steps(steps)
    if targets.n_classes or groups is not None:
        # More rows of the same groups and label runs add little information, so the penalty must
        # keep its ratio to the total weight when the readout is fitted on all rows.
        step_weights = span_targets.get_ridge_targets()[1]
        span_targets = replace(span_targets, weights=step_weights * mask.sum() / len(rows))
    series_indices = np.searchsorted(offsets, steps[rows], side="right") - 1
    return BlockedSample(
        spans=SeriesCollection(span_inputs, collection.dtype, is_stream=True, is_list=True),
        targets=span_targets,
        rows=rows,
        y_true=y_true.astype(np.float64),
        weights=weights,
        codes=targets.values[steps[rows]] if targets.n_classes else np.zeros_like(rows),
        lengths=np.unique(series_indices, return_counts=True)[1],
        groups=None if groups is None else groups[steps[rows]],
    )


def _choose_label_stride(targets: StreamTargets, max_rows: int) -> int:
    """Return the steps between validated rows, so that `max_rows` cover many runs of a label."""
    if not targets.n_classes or not targets.is_dense:
        return 1
    codes = targets.values[targets.sample_mask]
    n_runs = int(np.count_nonzero(np.diff(codes))) + 1
    n_rows = max(max_rows, _MIN_ROWS_PER_LABEL_RUN * n_runs)
    return int(np.clip(len(codes) // n_rows, 1, _MAX_LABEL_STRIDE))


def _is_sorted_by_class(collection: SeriesCollection, targets: StreamTargets) -> bool:
    """Return True for a single series that consists of recordings concatenated class by class."""
    if not targets.n_classes or len(collection) > 1 or not targets.is_dense:
        return False
    n_switches = int(np.count_nonzero(np.diff(targets.values[targets.sample_mask])))
    return n_switches < 2 * targets.n_classes


def _shuffle_spans(spans: list[tuple[int, int, int]], n_parts: int) -> list[tuple[int, int, int]]:
    """Split `spans` into about `n_parts` segments, and return them in a fixed random order."""
    size = max(sum(stop - start for _, start, stop in spans) // n_parts, _MIN_SHUFFLED_STEPS)
    segments = [
        (index, step, min(step + size, stop))
        for index, start, stop in spans
        for step in range(start, stop, size)
    ]
    return [segments[index] for index in np.random.default_rng(0).permutation(len(segments))]


class ValidationResult(NamedTuple):
    """The cross-validation result of a model at its selected alpha."""

    sample: BlockedSample
    losses: np.ndarray  # (n_blocks,): normalized squared errors, with the sensitivity penalties
    alpha: float
    y_pred: np.ndarray  # (n_rows, n_outputs): out-of-fold predictions


class _FreeRuns(NamedTuple):
    """Closed-loop runs that together cover the rows of one fold."""

    origins: np.ndarray  # (n_runs,): the step before each run, or -1 for the initial state
    inputs: np.ndarray  # (n_runs, n_steps, n_channels)
    row_positions: tuple[np.ndarray, np.ndarray]  # the run index and the step of each row


@dataclass
class BlockedCrossValidator:
    """Cross-validates the ridge readouts of models that have one type of output feedback.

    Every type is validated on the same rows, without teacher forcing, so the losses are comparable.
    """

    sample: BlockedSample
    feedback: bool | str
    washout: int
    fit_intercept: bool
    scheme: FoldScheme

    def __post_init__(self) -> None:
        sample = self.sample
        self.inputs, targets = apply_teacher_forcing(self.feedback, sample.spans, sample.targets)
        lengths = sample.spans.lengths
        self._span_starts = np.repeat(compute_offsets(lengths), lengths)[sample.rows]
        values, weights = targets.get_ridge_targets(sample.rows)
        self._training_targets = values.astype(np.float64)
        self._training_weights = weights * (sample.rows - self._span_starts >= self.washout)
        self._folds = sample.split_folds(self.scheme)
        self.has_enough_data = (
            len(sample.rows) >= _MIN_ROWS
            and bool(np.ptp(sample.y_true, axis=0).any())
            and all(self._training_weights[fold].any() for fold in self._folds)
        )

    def evaluate_model(
        self, model: StreamModel, training_network: Network, alpha: float | str
    ) -> ValidationResult:
        """Cross-validate an untrained `model`. `training_network` is its network with noise."""
        fold_steps = [self.sample.rows[fold] for fold in self._folds]
        features = _compute_features(model, training_network, self.inputs, fold_steps)
        alphas, coefs, intercepts = self._fit_folds(features, alpha)
        if self.feedback is True:
            y_pred = self._predict_closed_loop(model, coefs, intercepts)
        else:
            if training_network.noise_amplitudes is not None:
                features = _compute_features(model, model.network, self.inputs, fold_steps)
            y_pred = np.empty((len(self.sample.rows), *intercepts[0].shape))
            for index, fold in enumerate(self._folds):
                y_pred[fold] = _apply_coefs(coefs[index], features[index]) + intercepts[index]
            y_pred.clip(*self._output_bounds, out=y_pred)
        if self.feedback == "changes":
            y_pred = self._integrate_changes(y_pred)

        losses = self.compute_losses(y_pred)
        if self.feedback == "changes":
            drifts = self._compute_drift_losses(model, features[0], coefs[0])
            losses *= np.minimum(1 + drifts / (losses.sum(axis=0) + 1e-30), _MAX_DRIFT_PENALTY)
        squared_norms = np.square(coefs[0]).sum(axis=2) @ self._output_weights
        losses *= (1 + squared_norms) ** _NORM_PENALTY_EXPONENT
        # Integrated errors are correlated across blocks, so their standard error is meaningless.
        # For labels of held-out groups, it is so large that the margin would select a constant.
        has_group_labels = self.sample.groups is not None and self.sample.targets.n_classes > 0
        has_margin = self.feedback != "changes" and not has_group_labels
        best = _select_alpha_index(losses, n_standard_errors=int(has_margin))
        best_y_pred = y_pred[:, best].copy()
        return ValidationResult(self.sample, losses[:, best], float(alphas[best]), best_y_pred)

    def _fit_folds(
        self, features: list[np.ndarray], alpha: float | str
    ) -> tuple[np.ndarray, Sequence[np.ndarray], Sequence[np.ndarray]]:
        """Return descending alphas, and the coefficients and intercepts without each fold."""
        statistics = [
            accumulate_statistics([(X, self._training_targets[fold], self._training_weights[fold])])
            for X, fold in zip(features, self._folds, strict=True)
        ]
        others = [
            reduce(merge_statistics, [statistics[k - shift] for shift in range(1, len(statistics))])
            for k in range(len(statistics))
        ]
        if not isinstance(alpha, str):
            readouts = [solve_ridge(training, alpha, self.fit_intercept)[0] for training in others]
            coefs = [readout.coef[None] for readout in readouts]
            return np.array([alpha]), coefs, [readout.intercept[None] for readout in readouts]
        paths = [RidgePath(training, self.fit_intercept) for training in others]
        is_expensive = self.feedback is True or self._training_targets.shape[1] > 8
        alphas = paths[0].alphas[:: -4 if is_expensive else -2]
        coefs, intercepts = zip(*(path.compute_coefficients(alphas) for path in paths), strict=True)
        return alphas, coefs, intercepts

    @cached_property
    def _output_bounds(self) -> np.ndarray:
        targets = StreamTargets(self._training_targets, self._training_weights > 0)
        return widen_range(targets.compute_range())

    @cached_property
    def _output_weights(self) -> np.ndarray:
        """Inverse variances, which make the loss independent of the unit of each output."""
        y_true = self.sample.y_true
        if self.sample.targets.n_classes:  # the scores share a unit; a rare class must not dominate
            return np.full(y_true.shape[1], 1 / y_true.var(axis=0).sum())
        is_varying = np.ptp(y_true, axis=0) > 0
        weights = np.zeros(len(is_varying))
        return np.divide(1 / is_varying.sum(), y_true.var(axis=0), out=weights, where=is_varying)

    @cached_property
    def _block_weights(self) -> np.ndarray:
        """The ``(n_blocks, n_rows)`` weights of the rows in the loss of each block."""
        weights = self.sample.weights / self.sample.weights.sum()
        return (self.sample.blocks == np.arange(_N_BLOCKS)[:, None]) * weights

    def compute_losses(self, y_pred: np.ndarray) -> np.ndarray:
        """Return ``(n_blocks, n_alphas)`` losses, which sum to 1 for a prediction of the mean."""
        if self.sample.targets.n_classes:  # a score beyond its target of ±1 is no error
            y_pred = y_pred.clip(-1, 1)
        squared_errors = np.square(y_pred - self.sample.y_true[:, None])  # (rows, alphas, outputs)
        return self._block_weights @ np.einsum("rao,o->ra", squared_errors, self._output_weights)

    def _integrate_changes(self, changes: np.ndarray) -> np.ndarray:
        """Return the levels of a free run, whose errors accumulate over each series."""
        y_true = self.sample.y_true
        # The change predicted at a row represents all steps since the previous row of its span.
        n_steps = np.diff(self.sample.rows, prepend=0)
        errors = changes * n_steps[:, None, None] - np.diff(y_true, axis=0, prepend=0)[:, None]
        is_after_gap = n_steps > 2 * np.median(n_steps)  # one change says little about a long gap
        errors[is_after_gap | (np.diff(self._span_starts, prepend=-1) > 0)] = 0
        total_errors = np.cumsum(errors, axis=0)
        starts = compute_offsets(self.sample.lengths)
        shifts = (y_true[starts].mean(axis=0) - y_true[starts])[:, None] - total_errors[starts]
        return y_true[:, None] + total_errors + shifts.repeat(self.sample.lengths, axis=0)

    def _compute_drift_losses(
        self, model: StreamModel, features: np.ndarray, coef: np.ndarray
    ) -> np.ndarray:
        """Return, for each alpha, the loss that a sinusoidal input dither adds by integration.

        A plant barely responds to the dither. A readout that has memorized its training input
        responds with a bias, and drifts. `features` and `coef` are those of the first fold.
        """
        steps = [self.sample.rows[self._folds[0]]]
        [positive] = _compute_features(model, model.network, self._dithered_inputs[0], steps)
        [negative] = _compute_features(model, model.network, self._dithered_inputs[1], steps)
        shifts = np.array_split((positive + negative) / 2 - features, min(_N_BLOCKS, len(features)))
        biases = _apply_coefs(coef, np.array([shift.mean(axis=0) for shift in shifts]))
        n_steps = self.sample.lengths.mean() * np.median(np.diff(self.sample.rows))
        return np.square(biases).mean(axis=0) @ self._output_weights * n_steps**2 / 3

    @cached_property
    def _dithered_inputs(self) -> list[SeriesCollection]:
        """The inputs plus and minus the dither."""
        spans = self.inputs.series
        amplitudes = _DITHER_AMPLITUDE * compute_statistics(spans).std
        sines = [np.outer(np.sin(_DITHER_FREQUENCY * np.arange(len(x))), amplitudes) for x in spans]
        return [
            replace(self.inputs, series=list(map(ufunc, spans, sines)))
            for ufunc in (np.add, np.subtract)
        ]

    @cached_property
    def _free_runs(self) -> list[_FreeRuns]:
        spans = RaggedArray.from_arrays(self.inputs.series)
        values = forward_fill(spans, np.nanmean(spans.values, axis=0))
        is_short = self.scheme == "short_horizon"
        n_warmup = 0 if is_short else FREE_RUN_WARMUP
        # About two runs per block fill the SIMD lanes of the engine.
        horizon = _SHORT_HORIZON if is_short else len(self.sample.rows) // (2 * _N_BLOCKS) + 1
        free_runs = []
        for fold in self._folds:
            steps = self.sample.rows[fold]
            span_starts = self._span_starts[fold]
            run_keys = np.array([span_starts, self.sample.blocks[fold], steps // horizon])
            is_first = np.diff(run_keys, prepend=-1).any(axis=0)
            run_starts = np.maximum(steps[is_first] - n_warmup, span_starts[is_first])
            run_indices = np.cumsum(is_first) - 1
            steps_in_run = steps - run_starts[run_indices]
            input_steps = run_starts[:, None] + np.arange(steps_in_run.max() + 1)
            inputs = values.take(input_steps, axis=0, mode="clip")
            origins = np.where(run_starts > span_starts[is_first], run_starts - 1, -1)
            free_runs.append(_FreeRuns(origins, inputs, (run_indices, steps_in_run)))
        return free_runs

    def _predict_closed_loop(
        self, model: StreamModel, coefs: Sequence[np.ndarray], intercepts: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return free-run predictions for some of the alphas, and NaN for the others."""
        origins = np.unique(np.concatenate([runs.origins.clip(0) for runs in self._free_runs]))
        network = model.network
        all_units_network = replace(network, output_units=None)
        [states] = _compute_features(model, all_units_network, self.inputs, [origins])
        states = np.vstack([states, model.initial_state], dtype=states.dtype)
        y_pred = np.full((len(self.sample.rows), *intercepts[0].shape), np.nan)
        folds = list(zip(self._folds, self._free_runs, coefs, intercepts, strict=True))

        def evaluate_alpha(index: int) -> float:
            for fold, runs, coef, intercept in folds:
                rows = np.where(runs.origins < 0, -1, np.searchsorted(origins, runs.origins))
                readout = Readout(coef[index], intercept[index], model.feedback_channels)
                outputs = run_closed_loop(network, readout, runs.inputs, states[rows], n_jobs=1)
                outputs = np.nan_to_num(outputs[runs.row_positions], nan=np.inf)
                y_pred[fold, index] = outputs.clip(*self._output_bounds)
            return float(self.compute_losses(y_pred[:, index, None]).sum())

        # Free runs are expensive. Try every third alpha from the smallest, until the loss has
        # doubled from a low minimum, and then the neighbors of the best.
        n_alphas = len(coefs[0])
        best_index = 0
        best_loss = np.inf
        for index in range(n_alphas - 1, -1, -3):
            if (loss := evaluate_alpha(index)) < best_loss:
                best_index = index
                best_loss = loss
            elif best_loss < _MAX_UNSATURATED_LOSS and loss > 2 * best_loss:
                break
        for index in {max(best_index - 1, 0), min(best_index + 1, n_alphas - 1)} - {best_index}:
            evaluate_alpha(index)
        return y_pred


def _select_alpha_index(losses: np.ndarray, n_standard_errors: float) -> int:
    """Return the first column of ``(n_blocks, n_alphas)`` within a margin of the lowest loss."""
    excess = losses - losses[:, [np.nan_to_num(losses.sum(axis=0), nan=np.inf).argmin()]]
    margin = n_standard_errors * excess.std(axis=0) / np.sqrt(len(excess) - 1)
    return int(np.argmax(excess.mean(axis=0) <= margin))


def _compute_features(
    model: StreamModel, network: Network, inputs: SeriesCollection, step_lists: list[np.ndarray]
) -> list[np.ndarray]:
    """Return the features of `network` at each of the ascending `step_lists`."""
    runner = replace(model.make_runner(network), verbose=False)
    n_features = len(network.feature_units)
    features = [np.empty((len(steps), n_features), inputs.dtype) for steps in step_lists]
    for rows, batch in runner.iter_batches(inputs, model.make_initial_state(len(inputs))):
        for steps, out in zip(step_lists, features, strict=True):
            start, stop = np.searchsorted(steps, [rows.start, rows.stop])
            batch.take(steps[start:stop] - rows.start, axis=0, out=out[start:stop], mode="clip")
    return features


def _apply_coefs(coef: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return ``(n_rows, n_alphas, n_outputs)`` for ``(n_alphas, n_outputs, n_features)`` `coef`."""
    return (features @ coef.reshape(-1, coef.shape[-1]).T).reshape(len(features), *coef.shape[:2])
