"""`StreamAnomalyDetector`: its parameters, thresholds, and the formats of its results."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from .._base import BaseESNEstimator, atomic_fit
from .._data.collection import SeriesCollection
from .._io.streams import validate_streams
from .._utils.arrays import find_spans
from .._utils.blas import limit_blas_threads
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import check_finite_array
from .fitting import fit_anomaly_model
from .kernels import COMPONENTS, N_SEGMENTS
from .live import LiveAnomalyDetector
from .model import CONTEXT_LIMIT, AnomalyState, combine_curves, compute_calibration

# The automatic threshold is a margin above a quantile of the held-out scores. The quantile is low
# enough to ignore anomalies in the training data. The margin was chosen on the benchmark.
_THRESHOLD_QUANTILE = 0.9
_THRESHOLD_MARGIN = 22.0
_N_IDENTIFYING_STEPS = 32  # a series that begins with as many steps of training is that series
_N_END_STEPS = 4096  # in which the state forgets what came before the end of the training series


class StreamAnomalyDetector(OutlierMixin, BaseESNEstimator):
    """Find the anomalous steps of a series, ``(steps, channels)``, without labels.

    Fit it on mostly normal data, or call `fit_predict` on the series to search. A step's score
    adds four components: the error of an echo state network's one-step prediction ("residual"),
    and the distances of the windows around the step to their nearest training windows, in the
    statistics of the values ("level"), of the reservoir's units ("state"), and in "shape".

    One series continues from the end of training, unless it begins as the training series does.
    If `fit` or the scoring method is passed a list, each series starts anew. The first 32 steps of
    a new series only warm the model up, and score 0: pass `history` to have them scored.

    Parameters
    ----------
    contamination : "auto" or float in (0, 0.5], default="auto"
        "auto" sets the threshold well above the scores of held-out training data, so that clean
        data has few or no anomalies. A float is the fraction of the training steps to flag.
    reservoir_size : int, default=64
        The number of units. 0 leaves a linear autoregression, and no "state" component.
    windows : sequence of int, default=(16, 64, 256)
        The window lengths in steps, each a multiple of 16. The shortest has most weight in
        `predict`, so use longer ones if nothing happens within 16 steps. A window is shortened to
        a third of the training data.
    missing : {"error", "carry"}, default="error"
        How NaN is handled. "carry" forward-fills it, and the filled values are scored like others.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the weights and the sample of training windows.

    Attributes
    ----------
    offset_ : float
        ``decision_function = score_samples - offset_``. A step is an anomaly if
        `score_anomalies` exceeds ``-offset_``.
    windows_ : ndarray of int
        The window lengths in use.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    metrics.vus_pr_score : Evaluate scores against labels.
    plotting.AnomalyDisplay : Plot a series with its scores and flagged spans.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import StreamAnomalyDetector
    >>> series = np.sin(np.arange(3000) / 5) + np.random.default_rng(0).normal(0, 0.05, 3000)
    >>> series[2500] += 2
    >>> detector = StreamAnomalyDetector(random_state=0).fit(series[:2000, None])
    >>> detector.predict(series[2000:, None])[[100, 500, 900]]
    array([ 1, -1,  1])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "reservoir_size": [Interval(Integral, 0, None, closed="left")],
        "windows": ["array-like"],
        "missing": [StrOptions({"error", "carry"})],
        "random_state": ["random_state", np.random.Generator],
    }

    def __init__(
        self,
        contamination: float | str = "auto",
        *,
        reservoir_size: int = 64,
        windows: Any = (16, 64, 256),
        missing: str = "error",
        random_state: Any = None,
    ) -> None:
        self.contamination = contamination
        self.reservoir_size = reservoir_size
        self.windows = windows
        self.missing = missing
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal, and set the threshold.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            Mostly normal series. A table may have a date column or index.
        y : ignored
            The detector is unsupervised.

        Returns
        -------
        self : StreamAnomalyDetector
            The fitted detector.
        """
        windows = np.unique(self.windows)
        if windows.dtype.kind not in "iu" or windows[0] < 1 or (windows % N_SEGMENTS).any():
            raise ValueError(
                f"windows must be positive multiples of {N_SEGMENTS}, got {self.windows!r}."
            )
        collection = validate_streams(self, X, reset=True)
        with limit_blas_threads():  # the products are small, so more threads would only spin
            self._model, held_out = fit_anomaly_model(
                collection, self.reservoir_size, windows.tolist(), self.missing, self.random_state
            )
        self.windows_ = self._model.references.windows.copy()
        self._training_start = np.array(collection.series[0][:_N_IDENTIFYING_STEPS], np.float64)
        self._training_end_state = None if collection.is_list else self._run_to_end(collection)
        if self.contamination == "auto":
            threshold, causal_threshold = (
                np.quantile(scores, _THRESHOLD_QUANTILE) + _THRESHOLD_MARGIN for scores in held_out
            )
        else:
            quantile = 1 - float(self.contamination)
            scores = [result.scores for result in self._iter_results(collection, None)]
            threshold = np.quantile(np.concatenate(scores), quantile)
            causal_threshold = np.quantile(held_out.causal, quantile)
        self.offset_ = -float(threshold)
        self._causal_threshold = float(causal_threshold)
        return self

    def _run_to_end(self, collection: SeriesCollection) -> AnomalyState:
        """Return the state after the single series of `collection`."""
        [series] = collection.series
        start = max(len(series) - _N_END_STEPS - int(self.windows_.max(initial=0)), 0)
        state = self._model.make_initial_state()._replace(n_steps=start)
        return self._model.compute_curves(replace(collection, series=[series[start:]]), state)[1]

    def score_anomalies(
        self, X: Any, normalization: str = "training", *, history: Any = None
    ) -> np.ndarray | list[np.ndarray]:
        """Return a score for each step, which is high where the series is anomalous.

        A score also depends on later steps, up to the longest window. `live` gives causal scores.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            One series, or several.
        normalization : {"training", "input"}, default="training"
            The data over which the components are standardized. "input" uses each scored series
            itself. It ranks the steps of a long series better, but the threshold does not apply.
        history : array-like of shape (steps, channels), or list of them, default=None
            The steps before each series of `X`, to warm up on.

        Returns
        -------
        scores : ndarray of shape (steps,), or list of them
            A list if `X` is a list.
        """
        collection = self._validate_input(X)
        results = self._iter_results(collection, history, normalization)
        scores = [result.scores for result in results]
        return scores if collection.is_list else scores[0]

    def score_samples(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return the negative of `score_anomalies`: as in scikit-learn, lower is more anomalous.

        Parameters
        ----------
        X, history : array-like of shape (steps, channels), or list of them
            As in `score_anomalies`.

        Returns
        -------
        scores : ndarray of shape (steps,), or list of them
            A list if `X` is a list.
        """
        return _map_series(np.negative, self.score_anomalies(X, history=history))

    def decision_function(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return ``score_samples - offset_``, which is negative at anomalies.

        Parameters
        ----------
        X, history : array-like of shape (steps, channels), or list of them
            As in `score_anomalies`.

        Returns
        -------
        decisions : ndarray of shape (steps,), or list of them
            A list if `X` is a list.
        """
        scores = self.score_anomalies(X, history=history)
        return _map_series(lambda values: -self.offset_ - values, scores)

    def predict(self, X: Any, history: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return -1 at each anomalous step, and 1 at each normal one.

        Parameters
        ----------
        X, history : array-like of shape (steps, channels), or list of them
            As in `score_anomalies`.

        Returns
        -------
        labels : ndarray of shape (steps,), or list of them
            A list if `X` is a list.
        """
        scores = self.score_anomalies(X, history=history)
        return _map_series(lambda values: np.where(values > -self.offset_, -1, 1), scores)

    def explain_anomalies(
        self, X: Any, normalization: str = "training", *, history: Any = None
    ) -> Bunch | list[Bunch]:
        """Return the score of each step, split by component and by channel.

        Parameters
        ----------
        X, normalization, history
            As in `score_anomalies`.

        Returns
        -------
        explanation : Bunch, or list of them
            pandas objects, indexed by the dates, the index or the step numbers of `X`. `scores`
            is the sum of the columns of `components`. `channels` has the fraction of each
            channel in the squared deviation from the training data.
        """
        collection = self._validate_input(X)
        channel_names = getattr(self, "feature_names_in_", collection.channel_names)
        explanations = []
        results = self._iter_results(collection, history, normalization, explain=True)
        for result, index in zip(results, collection.step_labels, strict=True):
            deviations = result.deviations + np.finfo(float).tiny
            fractions = deviations / deviations.sum(axis=1, keepdims=True)
            explanation = Bunch(
                scores=pd.Series(result.scores, index, name="score"),
                components=pd.DataFrame(result.components, index, COMPONENTS),
                channels=pd.DataFrame(fractions, index, channel_names),
            )
            explanations.append(explanation)
        return explanations if collection.is_list else explanations[0]

    def find_anomalies(self, X: Any, history: Any = None) -> "pd.DataFrame":
        """Return the spans of consecutive steps that `predict` flags, with their main causes.

        Parameters
        ----------
        X, history : array-like of shape (steps, channels), or list of them
            As in `score_anomalies`.

        Returns
        -------
        spans : pandas.DataFrame
            A row for each span. `start`, `end` (inclusive) and `peak` are dates, index labels or
            step numbers. `score` is the highest score, and `component` and `channel` contribute
            most to it. If `X` is a list, `series` is the position in it.
        """
        explanations = self.explain_anomalies(X, history=history)
        if not isinstance(explanations, list):
            return self._tabulate_spans(explanations)
        tables = pd.concat(dict(enumerate(map(self._tabulate_spans, explanations))))
        return tables.droplevel(1).reset_index(names="series")

    def _tabulate_spans(self, explanation: Bunch) -> "pd.DataFrame":
        scores = explanation.scores.to_numpy()
        labels = explanation.scores.index
        spans = find_spans(scores > -self.offset_)
        peaks = np.array([start + scores[start:stop].argmax() for start, stop in spans], np.intp)
        columns = {"start": labels[spans[:, 0]], "end": labels[spans[:, 1] - 1]}
        columns |= {"peak": labels[peaks], "score": scores[peaks]}
        for name, table in ("component", explanation.components), ("channel", explanation.channels):
            columns[name] = table.columns[table.to_numpy()[peaks].argmax(axis=1)]
        return pd.DataFrame(columns)

    def live(self, history: Any = None) -> LiveAnomalyDetector:
        """Return an online detector, which scores one sample at a time from the past alone.

        Parameters
        ----------
        history : array-like of shape (steps, channels), default=None
            The steps to warm up on. None continues the training series, if there was only one.

        Returns
        -------
        live : LiveAnomalyDetector
            It has a separate state, and never modifies this detector.
        """
        check_is_fitted(self)
        return LiveAnomalyDetector(self, history)

    def _validate_input(self, X: Any) -> SeriesCollection:
        check_is_fitted(self)
        return validate_streams(self, X, reset=False)

    def _iter_results(
        self,
        collection: SeriesCollection,
        history: Any,
        normalization: str = "training",
        explain: bool = False,
    ) -> Iterator[Bunch]:
        """Yield each series' `scores` and, if `explain`, its `components` and `deviations`."""
        if normalization not in ("training", "input"):
            raise ValueError(f"normalization must be 'training' or 'input', got {normalization!r}.")
        model = self._model
        states = self._compute_start_states(collection, history)
        for series, state in zip(_split_series(collection), states, strict=True):
            [n_steps] = series.lengths
            deviations = np.zeros((n_steps, series.n_channels)) if explain else None
            components = np.empty((n_steps, len(COMPONENTS))) if explain else None
            curves, _ = model.compute_curves(series, state, deviations)
            model.references.center_blocks(curves.blocks)
            calibration = model.calibration
            context_limit = CONTEXT_LIMIT
            if normalization == "input":  # no threshold applies, so only the ranking matters
                calibration = compute_calibration(curves.residuals, curves.blocks, quantile=1.0)
                context_limit = np.inf
            scores = combine_curves(
                curves,
                calibration,
                is_centered=True,
                context_limit=context_limit,
                components=components,
            )
            yield Bunch(scores=scores, components=components, deviations=deviations)

    def _compute_start_states(
        self, collection: SeriesCollection, history: Any
    ) -> list[AnomalyState]:
        """Return the state after `history`, else at the end of training, else the initial state."""
        initial_state = self._model.make_initial_state()
        if history is None:
            start = np.asarray(collection.series[0][: len(self._training_start)], np.float64)
            is_training_series = np.array_equal(start, self._training_start, equal_nan=True)
            if collection.is_list or is_training_series or self._training_end_state is None:
                return [initial_state] * len(collection)
            return [self._training_end_state]
        history = validate_streams(self, history, reset=False, input_name="history")
        if len(history) != len(collection):
            raise ValueError(
                f"history has {len(history)} series, expected {len(collection)}: one per input "
                "series."
            )
        return [
            self._model.compute_curves(past, initial_state)[1] for past in _split_series(history)
        ]

    def _restore_state(self, state: dict[str, Any]) -> None:
        super()._restore_state(state)
        if "_model" in state:
            check_finite_array((), self.offset_, self._causal_threshold)
            check_finite_array((self.n_features_in_,), self._model.network.input_mean)
            if self._training_end_state is not None:
                self._model.check_anomaly_state(self._training_end_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "carry"
        return tags


def _split_series(collection: SeriesCollection) -> Iterator[SeriesCollection]:
    """Yield a collection for each series, whose errors name that series."""
    name = collection.input_name
    for index, series in enumerate(collection.series):
        location = f"series {index} of {name}" if collection.is_list else name
        yield replace(collection, series=[series], is_list=False, input_name=location)


def _map_series(function: Any, scores: np.ndarray | list[np.ndarray]) -> Any:
    """Apply `function` to the scores of one series, or of each series in a list."""
    return list(map(function, scores)) if isinstance(scores, list) else function(scores)
