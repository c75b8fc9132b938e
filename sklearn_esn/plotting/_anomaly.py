"""The display of a series with its anomaly scores and flagged spans."""

__lazy_modules__ = ["pandas"]

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._io.streams import parse_streams
from .._utils.arrays import find_spans
from ._base import BaseDisplay

_ANOMALY_COLOR = "C3"


class AnomalyDisplay(BaseDisplay):
    """Plot of one channel above its anomaly scores, with the flagged spans shaded.

    Parameters
    ----------
    values : array-like of shape (steps,)
        The channel. A pandas Series is plotted against its index.
    scores : array-like of shape (steps,)
        High where the series is anomalous.
    threshold : float or None, default=None
        Steps with a higher score are shaded. None shades nothing.

    Attributes
    ----------
    line_, score_line_ : matplotlib Line2D
        The values and the scores.
    spans_ : list of matplotlib Rectangle
        One for each flagged span.
    ax_, score_ax_, figure_ : matplotlib Axes, Axes and Figure
        The axes of the values, those of the scores, and the figure.

    Examples
    --------
    >>> from sklearn_esn import plotting
    >>> display = plotting.AnomalyDisplay([1, 2, 9, 1], [0, 1, 7, 2], threshold=5).plot()
    >>> len(display.spans_)
    1
    """

    def __init__(
        self, values: ArrayLike, scores: ArrayLike, *, threshold: float | None = None
    ) -> None:
        self.values = values
        self.scores = scores
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        history: Any = None,
        channel: int | str | None = None,
        **options: Any,
    ) -> Self:
        """Score one series, and plot one of its channels.

        Parameters
        ----------
        estimator : StreamAnomalyDetector
            A fitted detector.
        X : array-like of shape (steps, channels)
            The series.
        history : array-like of shape (steps, channels), default=None
            The steps before `X`, to warm up on.
        channel : int, str or None, default=None
            The position or name of a channel. None selects the main cause of the highest score.
        **options
            `ax`, `name` and line properties, as in `plot`.

        Returns
        -------
        display : AnomalyDisplay
            The plotted display.
        """
        collection = parse_streams(X, "X", getattr(estimator, "feature_names_in_", None))
        if collection.is_list:
            raise ValueError("AnomalyDisplay plots one series, but X is a list. Pass one item.")
        explanation = estimator.explain_anomalies(X, history=history)
        names = list(explanation.channels.columns)
        if channel is None:
            channel = explanation.channels.iloc[explanation.scores.argmax()].argmax()
        elif isinstance(channel, str) and channel in names:
            channel = names.index(channel)
        if channel not in range(len(names)):
            raise ValueError(f"channel must be one of {names} or its position, got {channel!r}.")
        position = int(channel)
        name = names[position] if collection.channel_names else f"channel {position}"
        values = pd.Series(collection.series[0][:, position], explanation.scores.index, name=name)
        return cls(values, explanation.scores, threshold=-estimator.offset_).plot(**options)

    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        values = pd.Series(self.values)
        scores = np.asarray(self.scores, float)
        if scores.shape != values.shape:
            raise ValueError(f"scores has shape {scores.shape}, expected {values.shape} as values.")
        times = values.index
        if isinstance(times, pd.PeriodIndex):
            times = times.to_timestamp()
        [self.line_] = ax.plot(times, values.to_numpy(), **{"linewidth": 1, "label": name} | style)
        self.score_ax_ = ax.twinx()
        [self.score_line_] = self.score_ax_.plot(times, scores, color="0.35", linewidth=0.8)
        self.spans_ = []
        if self.threshold is not None:
            self.score_ax_.axhline(self.threshold, color=_ANOMALY_COLOR, linestyle=":")
            # The edge keeps a span of one step visible.
            self.spans_ = [
                ax.axvspan(times[start], times[stop - 1], color=_ANOMALY_COLOR, alpha=0.25)
                for start, stop in find_spans(scores > self.threshold)
            ]
        # The values take the upper three fifths of the axes, and the scores the rest.
        for axes, margins in (ax, (-2 / 3, 0)), (self.score_ax_, (0, 3 / 2)):
            low, high = axes.get_ylim()
            axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
            axes.set_ylim(low + margins[0] * (high - low), high + margins[1] * (high - low))
        ax.set_ylabel(values.name, loc="top")
        self.score_ax_.set_ylabel("anomaly score", loc="bottom")
