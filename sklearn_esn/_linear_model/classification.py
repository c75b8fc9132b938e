"""Classification by ridge regression: label encoding, class weights and score calibration."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from .._utils.memory import check_memory
from .samples import check_no_missing_labels
from .validation import HoldoutPredictions

_LOG_TEMPERATURE_BOUNDS = (-7.0, 5.0)  # search interval of `fit_temperature`
# Prior standard deviations for targets of -1 and 1, tuned within the training split of
# benchmarks/heartbeats.py.
_CLASS_OFFSET_STD = 0.04  # of each class's individual offset
_RARITY_OFFSET_STD = 0.5  # of the slope of the offsets in the negative log class frequency


def encode_labels(y: np.ndarray, classes: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and the class index of each label."""
    check_no_missing_labels(y)
    check_classification_targets(y)
    sorted_classes = np.unique(y if classes is None else classes)
    if classes is not None and len(unique_labels(sorted_classes, y)) > len(sorted_classes):
        raise ValueError(
            f"y has labels {np.setdiff1d(y, sorted_classes).tolist()} that are not among the "
            f"classes {sorted_classes.tolist()}. Pass all classes in the first call to partial_fit."
        )
    if len(sorted_classes) < 2:
        raise ValueError(f"y must have at least 2 classes, but got 1 class: {sorted_classes}.")
    return sorted_classes, np.searchsorted(sorted_classes, y)


def check_partial_fit_classes(
    fitted_classes: np.ndarray | None, classes: ArrayLike | None
) -> np.ndarray:
    """Return the sorted classes for a call to ``partial_fit``, which must match earlier calls."""
    if classes is None:
        if fitted_classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return fitted_classes
    classes = np.asarray(classes)
    if fitted_classes is not None and not np.array_equal(fitted_classes, np.unique(classes)):
        raise ValueError(
            f"classes={classes!r} is not the same as on the last call to partial_fit, "
            f"{fitted_classes!r}. Call fit to train a new model."
        )
    return np.unique(classes)


def make_class_targets(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return one-vs-rest targets of -1 and 1. Two classes get one column, for the second class."""
    check_memory(
        2 * len(codes) * int(n_classes),
        f"Targets for {n_classes:,} classes on {len(codes):,} rows",
        "If y holds continuous values, use a regressor.",
    )
    columns = np.arange(1 if n_classes == 2 else 0, n_classes)
    return np.where(codes[:, None] == columns, np.int8(1), np.int8(-1))


def make_multilabel_targets(y: np.ndarray) -> np.ndarray:
    """Return targets of -1 and 1 for a label indicator matrix of 0 and 1."""
    if not np.isin(y, (0, 1)).all():
        raise ValueError(
            f"y has {y.shape[1]} columns, so it must be a multilabel indicator matrix with only 0 "
            "and 1. For several multiclass targets, use sklearn.multioutput.MultiOutputClassifier."
        )
    return np.where(y == 1, np.int8(1), np.int8(-1))


def apply_class_weight(
    class_weight: dict | str | None,
    classes: np.ndarray,
    codes: np.ndarray,
    sample_weight: np.ndarray | None,
    *,
    is_partial_fit: bool = False,
) -> np.ndarray | None:
    """Multiply sample weights by class weights. "balanced" and "sqrt" preserve the total weight."""
    if class_weight is None:
        return sample_weight
    weights = np.ones(len(codes)) if sample_weight is None else sample_weight
    if isinstance(class_weight, dict):
        return weights * compute_class_weight(class_weight, classes=classes, y=classes)[codes]
    if is_partial_fit:
        raise ValueError(
            f"class_weight={class_weight!r} requires the class frequencies, which are unknown in "
            "partial_fit. Pass a dict, for example from sklearn.utils.compute_class_weight."
        )
    totals = np.bincount(codes, weights)
    new_totals = (totals > 0) * 1.0 if class_weight == "balanced" else np.sqrt(np.abs(totals))
    factors = np.ones(len(totals))
    np.divide(new_totals * totals.sum(), totals * new_totals.sum(), out=factors, where=totals > 0)
    return weights * factors[codes]


def predict_labels(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the class of the highest score in each row."""
    return classes[_expand_binary_scores(scores).argmax(axis=1)]


def compute_probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return the softmax of ``scores / temperature``, with the same argmax as `scores`."""
    scores = _expand_binary_scores(scores)
    probabilities = softmax(scores / temperature, axis=1)
    # Rounding can tie the probabilities of scores that differ.
    best_classes = scores.argmax(axis=1)
    tied = np.flatnonzero(probabilities.argmax(axis=1) != best_classes)
    probabilities[tied, best_classes[tied]] = np.nextafter(probabilities[tied].max(axis=1), 1)
    return probabilities


def compute_multilabel_probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return the probability of each label, which is above 0.5 for a positive score."""
    return compute_probabilities(scores.ravel(), temperature)[:, 1].reshape(scores.shape)


def compute_holdout_accuracy(holdout: HoldoutPredictions, is_multilabel: bool = False) -> float:
    """Return the accuracy of the holdout predictions; the subset accuracy if `is_multilabel`."""
    if is_multilabel:
        is_correct = ((holdout.scores > 0) == (holdout.targets > 0)).all(axis=1)
    else:
        predicted_codes = _expand_binary_scores(holdout.scores).argmax(axis=1)
        is_correct = predicted_codes == _expand_binary_scores(holdout.targets).argmax(axis=1)
    return float(np.average(is_correct, weights=holdout.duplicate_counts))


def fit_temperature(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_multilabel: bool = False
) -> float:
    """Return the softmax temperature of least log loss, for holdout scores and targets of ±1."""
    if is_multilabel:  # each entry is a binary problem
        weights = weights.repeat(targets.shape[1])
        scores = scores.ravel()
        targets = targets.ravel()
    scores = _expand_binary_scores(scores)
    scores = scores - scores.max(axis=1, keepdims=True)
    # As in Platt scaling, n rows without an error justify a confidence of (n + 1) / (n + 2).
    smoothing = 1 / (len(scores) + 2)
    is_true_class = _expand_binary_scores(targets) > 0
    soft_targets = np.where(is_true_class, 1 - smoothing, smoothing / (scores.shape[1] - 1))
    weights = weights / weights.sum()
    mean_true_score = weights @ (soft_targets * scores).sum(axis=1)

    def compute_log_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return weights @ np.log(np.exp(scale * scores).sum(axis=1)) - scale * mean_true_score

    best = minimize_scalar(
        compute_log_loss, bounds=_LOG_TEMPERATURE_BOUNDS, options={"xatol": 1e-3}
    )
    return float(np.exp(best.x))


def fit_class_offsets(holdout: HoldoutPredictions, temperature: float) -> np.ndarray:
    """Return the offset of each score column that minimizes the penalized holdout Brier score.

    The offsets compensate for ridge's shrinkage of the scores of rare classes. Unlike the log loss,
    the Brier score is dominated by rows near the decision boundaries, not by a few outliers.
    """
    n_columns = holdout.scores.shape[1]
    # Maps columns to classes. Of two classes, the first has the negated score of the second.
    to_classes = np.eye(n_columns) if n_columns > 1 else np.array([[-1.0, 1.0]])
    is_true_class = holdout.targets @ to_classes > 0
    weights = holdout.weights[:, None] / holdout.weights.mean()
    rarity = -np.log((weights * is_true_class).sum(axis=0) + 1)
    rarity = to_classes @ (rarity - rarity.mean())
    # The offsets are ``params @ basis``, with a standard normal prior on `params`.
    basis = np.vstack([_CLASS_OFFSET_STD * np.eye(n_columns), _RARITY_OFFSET_STD * rarity])

    def compute_loss_and_gradient(params: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (holdout.scores + params @ basis) @ to_classes / temperature
        probabilities = softmax(logits, axis=1)
        errors = probabilities - is_true_class
        logit_grad = probabilities * (errors - (probabilities * errors).sum(axis=1, keepdims=True))
        gradient = basis @ to_classes @ (weights * logit_grad).sum(axis=0) / temperature
        return (weights * errors**2).sum() + params @ params / 2, 2 * gradient + params

    best = minimize(compute_loss_and_gradient, np.zeros(len(basis)), jac=True, method="L-BFGS-B")
    return best.x @ basis


def _expand_binary_scores(scores: np.ndarray) -> np.ndarray:
    """Return one column per class: ``[-score, score]`` for the single score of a binary problem."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    return np.column_stack([-scores, scores])
