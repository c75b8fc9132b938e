"""scikit-learn's scorers for lists of series and for steps without a target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from .._io.streams import parse_streams
from .targets import parse_labels, parse_values


def make_stream_scorer(scoring: str | Callable[..., float]) -> Callable[[Any, Any, Any], float]:
    """Adapt a scikit-learn scorer to a list of series, and to steps without a target.

    scikit-learn's metrics reject a list of arrays, which a search reports only as a warning and a
    score of NaN. This scorer predicts each series separately, and evaluates the metric once on all
    steps whose target is complete.

    Parameters
    ----------
    scoring : str or callable
        The name of a scorer, such as ``"f1_macro"``, or the result of `make_scorer`.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``, for `StreamClassifier` or `StreamRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn import NVARTransformer, StreamClassifier, make_stream_scorer
    >>> X = [np.sin(np.arange(n_steps) / 5)[:, None] for n_steps in (200, 300)]
    >>> y = [series[:, 0] > 0 for series in X]
    >>> model = StreamClassifier(NVARTransformer()).fit(X, y)
    >>> make_stream_scorer("roc_auc")(model, X, y) > 0.99
    True
    """
    if scoring is None:
        raise ValueError("scoring must be the name of a scorer or a callable, got None.")
    return partial(_score_steps, get_scorer(scoring))


def _score_steps(scorer: Callable[..., float], estimator: Any, X: Any, y: Any) -> float:
    collection = parse_streams(X)
    if is_classifier(estimator):
        y_true, has_target = parse_labels(y, collection)
    else:
        values, _ = parse_values(y, collection)
        has_target = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
        y_true = values[has_target]
    return scorer(_ConcatenatingPredictor(estimator, has_target), X, y_true)


@dataclass
class _ConcatenatingPredictor:
    """A proxy of `estimator` that returns one array of predictions, at the steps in `step_mask`."""

    estimator: Any
    step_mask: np.ndarray

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.estimator, name)
        if name not in ("predict", "predict_proba", "decision_function"):
            return attribute

        @wraps(attribute)
        def predict_steps(X: Any) -> np.ndarray:
            outputs = attribute(X)
            return (np.concatenate(outputs) if isinstance(outputs, list) else outputs)[
                self.step_mask
            ]

        return predict_steps
