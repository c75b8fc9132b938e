"""Occlusion-based attribution of a prediction to the channels and time steps of a sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, product
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data.collection import BATCH_VALUES
from .._io.sequences import validate_sequences
from .._io.tables import make_nested_table
from .._preprocessing.imputation import forward_fill
from .._sequence.base import SequencePredictor
from .._sequence.transformer import ReservoirTransformer
from .._utils.dataframes import get_column_names, is_dataframe
from .._utils.validation import check_positive_int
from ._probe import find_transformer

_WIDTH_DIVISORS = 8, 16  # the default window widths are the sequence length divided by these
_OVERLAP = 4  # windows of one width that cover each step
_SCORE_METHODS = "decision_function", "predict_proba", "predict"  # in order of preference


def attribution(estimator: Any, X: Any, *, target: Any = None, width: int | None = None) -> Any:
    """Return the contribution of each channel and time step to the prediction for each sequence.

    One window of one channel at a time is occluded, and the resulting drop in the score is divided
    among its steps. A static covariate is replaced by its mean or, if categorical, by no category.
    This takes about 100 predictions per sequence and channel, so pass only sequences of interest.

    The values are first-order effects. Redundant information gets little weight at each of its
    occurrences, so they need not sum to the score.

    Parameters
    ----------
    estimator : estimator
        A fitted `ReservoirClassifier` or `ReservoirRegressor`, a pipeline with a
        `ReservoirTransformer` and a predictor, or a search that contains one.
    X : array-like, list or table
        Its input.
    target : label, int or None, default=None
        The class whose score is explained, or the column of a multi-output `y`. None is the class
        with the highest score, or the first column.
    width : int or None, default=None
        The number of steps in a window. None averages widths of 1/8 and 1/16 of the length.

    Returns
    -------
    effects : ndarray, list of ndarray or table
        In the format of `X`, with 0 for padding. Positive values raised the score, which is that
        of ``decision_function``, or else ``predict_proba`` or ``predict``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import ReservoirClassifier, diagnostics
    >>> X, y = np.random.default_rng(0).normal(size=(60, 100)), np.arange(60) % 2
    >>> X[y == 1, 70:80] += 4
    >>> model = ReservoirClassifier(random_state=0).fit(X, y)
    >>> bool(70 <= diagnostics.attribution(model, X[1:2]).argmax() < 80)
    True
    """
    explainer = OcclusionExplainer(estimator, X)
    results = [explainer.compute_effects(i, target, width) for i in range(len(explainer.sequences))]
    step_effects, static_effects = zip(*results, strict=True)
    return explainer.format_effects(step_effects, static_effects)


class OcclusionExplainer:
    """A sequence predictor, with the sequences that its transformer receives for `X`."""

    def __init__(self, estimator: Any, X: Any) -> None:
        transformer, _ = find_transformer(estimator)
        if not isinstance(transformer, ReservoirTransformer):
            raise TypeError(
                "attribution explains predictions for whole sequences, so estimator must contain "
                f"a ReservoirTransformer, not a {type(transformer).__name__}."
            )
        self._predictor, self._input = _apply_preprocessing(estimator, X)
        is_pipeline = not isinstance(self._predictor, SequencePredictor)
        validator = transformer if is_pipeline else self._predictor
        sequences = validate_sequences(validator, self._input, reset=False)
        self.sequences = validate_sequences(transformer, sequences, reset=False)
        self._extractor = transformer._feature_extractor
        methods = [name for name in _SCORE_METHODS if hasattr(self._predictor, name)]
        if not methods:
            raise TypeError(
                f"attribution explains predictions, which a {type(self._predictor).__name__} does "
                "not make. Pass a ReservoirClassifier, a ReservoirRegressor, or a Pipeline that "
                "ends in a predictor."
            )
        self._score_method = getattr(self._predictor, methods[0])

    def load_sequence(self, index: int) -> np.ndarray:
        """Return sequence `index` without padding, and with missing values forward-filled."""
        batch = self.sequences.load_sequences(np.array([index]), self._extractor.missing)
        return forward_fill(batch, self._extractor.channel_mean)

    def compute_effects(
        self, index: int, target: Any, width: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n_steps, n_channels) and the (n_static,) effects for sequence `index`."""
        values = self.load_sequence(index)
        n_steps, n_channels = values.shape
        static = {k: v[index : index + 1] for k, v in self.sequences.static_covariates.items()}
        scores = self._compute_scores([values], static)[0]
        column = self._find_score_column(scores, target)
        if width is None:
            widths = [max(n_steps // divisor, 1) for divisor in _WIDTH_DIVISORS]
        else:
            widths = [check_positive_int(width, "width")]
        windows = [window for size in widths for window in _iter_windows(n_steps, size)]
        totals = np.zeros(values.shape)
        counts = np.zeros(values.shape)
        batch_size = max(BATCH_VALUES // values.size, 1)
        for regions in batched(product(windows, range(n_channels)), batch_size):
            occluded = [_occlude_window(values, window, channel) for window, channel in regions]
            drops = scores[column] - self._compute_scores(occluded, static)[:, column]
            for region, drop in zip(regions, drops, strict=True):
                totals[region] += drop / len(totals[region])
                counts[region] += 1
        baseline = self._extractor.get_static_baseline()
        static_effects = np.zeros(len(static))
        for position, name in enumerate(static):
            if name in baseline:
                baseline_scores = self._compute_scores([values], static | {name: baseline[name]})
                static_effects[position] = scores[column] - baseline_scores[0, column]
        return totals / counts, static_effects

    def _compute_scores(self, series: list[np.ndarray], static: dict[Any, Any]) -> np.ndarray:
        """Return one score per sequence and class or output. All have the covariates `static`."""
        static = {name: value.repeat(len(series)) for name, value in static.items()}
        sequences = replace(self.sequences, series=series, static_covariates=static)
        scores = np.asarray(self._score_method(sequences), np.float64)
        if scores.ndim == 1 and is_classifier(self._predictor):
            return np.column_stack([-scores, scores])
        return scores.reshape(len(scores), -1)

    def _find_score_column(self, scores: np.ndarray, target: Any) -> int:
        if target is None:
            return int(scores.argmax()) if is_classifier(self._predictor) else 0
        targets = getattr(self._predictor, "classes_", np.arange(len(scores))).tolist()
        if target not in targets:
            raise ValueError(f"target must be one of {targets} or None, got {target!r}.")
        return targets.index(target)

    def format_effects(
        self, step_effects: Sequence[np.ndarray], static_effects: Sequence[np.ndarray]
    ) -> Any:
        """Return the effects of all sequences in the container and channel order of the input."""
        X = self._input
        padded = [
            np.pad(effects, [(0, length - len(effects)), (0, 0)])
            for effects, length in zip(step_effects, self.sequences.lengths, strict=True)
        ]
        if not isinstance(self.sequences.series, list):
            return np.array(padded)[:, :, 0] if self.sequences.is_wide else np.array(padded)
        names = self.sequences.channel_names
        if not is_dataframe(X):
            return [_match_channels(a, series, names) for a, series in zip(padded, X, strict=True)]
        names = names or get_column_names(X) or []
        channels = {name: [effects[:, i] for effects in padded] for i, name in enumerate(names)}
        static = zip(self.sequences.static_covariates, np.transpose(static_effects), strict=True)
        return make_nested_table(X, np.arange(len(padded)), channels | dict(static))


def _match_channels(effects: np.ndarray, sequence: Any, names: list[Any] | None) -> np.ndarray:
    """Give `effects`, whose channels are `names`, the column order and rank of `sequence`."""
    if names and (input_names := get_column_names(sequence)):
        return effects[:, [names.index(name) for name in input_names if name in names]]
    return effects[:, 0] if np.ndim(sequence) == 1 else effects


def _apply_preprocessing(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Apply the pipeline steps before the reservoir to `X`. Return the other steps, and `X`."""
    if isinstance(estimator, FrozenEstimator):
        return _apply_preprocessing(estimator.estimator, X)
    if hasattr(estimator, "best_estimator_"):
        return _apply_preprocessing(estimator.best_estimator_, X)
    if not isinstance(estimator, Pipeline):
        return estimator, X
    if len(estimator) == 1:
        return _apply_preprocessing(estimator[0], X)
    try:
        find_transformer(estimator[0])
    except TypeError:
        return _apply_preprocessing(estimator[1:], estimator[:1].transform(X))
    return estimator, X


def _iter_windows(length: int, width: int) -> Iterator[slice]:
    stride = max(width // _OVERLAP, 1)
    for start in range(stride - width, length, stride):
        yield slice(max(start, 0), min(start + width, length))


def _occlude_window(values: np.ndarray, window: slice, channel: int) -> np.ndarray:
    """Return a copy with `window` interpolated linearly between the means of its neighborhoods."""
    series = values[:, channel]
    width = window.stop - window.start
    margin = max(width // 4, 1)
    sides = series[max(window.start - margin, 0) : window.start], series[window.stop :][:margin]
    means = [side.mean() for side in sides if len(side)] or [series.mean()]
    occluded = values.copy()
    occluded[window, channel] = np.linspace(means[0], means[-1], width + 2)[1:-1]
    return occluded
