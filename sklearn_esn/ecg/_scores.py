"""Beat-by-beat comparison with reference annotations, and the score reports of the command."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from .._utils.validation import import_optional
from ..datasets._wfdb import BEAT_CLASSES

NO_BEAT = "-"  # the true label of a false detection, and the predicted label of a missed beat
_MATCH_WINDOW = 0.15  # seconds; the customary tolerance for beat detectors


def match_beats(peaks: np.ndarray, y_true: np.ndarray, labels: Any, fs: float) -> np.ndarray:
    """Match the output of `label_beats` to annotated beats. Return rows `y_true` and `y_pred`."""
    detections = labels[labels["unreadable"] == ""]
    predicted = detections["label"].to_numpy(str)
    detected_peaks = detections["sample"].to_numpy()
    compare = import_optional("wfdb.processing", "Scoring").compare_annotations
    matches = compare(peaks, detected_peaks, _MATCH_WINDOW * fs).matching_sample_nums
    unmatched = np.delete(predicted, matches[matches >= 0])
    y_pred = np.where(matches >= 0, predicted[matches], NO_BEAT)
    return np.array([[*y_true, *[NO_BEAT] * len(unmatched)], [*y_pred, *unmatched]])


def print_scores_by_patient(y_true: np.ndarray, y_pred: np.ndarray, subjects: np.ndarray) -> None:
    """Print the scores of each patient and of each class. A missed beat counts as an error."""
    is_beat = y_true != NO_BEAT
    class_header = [name for label in "SV" for name in (label, "sensitivity", "precision")]
    rows: list[list[Any]] = [["patient", "beats", "accuracy", *class_header]]
    for subject in np.unique(subjects):
        mask = subjects == subject
        row = [subject, (mask & is_beat).sum(), _format_mean((y_true == y_pred)[mask & is_beat])]
        for label in "SV":
            row += _format_class_scores(y_true[mask], y_pred[mask], label)[:3]
        rows.append(row)
    _print_table(rows)

    classes = [label for label in BEAT_CLASSES if label in y_true or label in y_pred]
    rows = [[label, *_format_class_scores(y_true, y_pred, label)] for label in classes]
    _print_table([["class", "beats", "sensitivity", "precision", "F1"], *rows])
    if NO_BEAT in y_true or NO_BEAT in y_pred:
        classes.append(NO_BEAT)
        print(f"\nBeats that were found: {_format_mean(y_pred[is_beat] != NO_BEAT, 4)}")
        print(f"Of those found, true beats: {_format_mean(is_beat[y_pred != NO_BEAT], 4)}")
        print(f"Below, {NO_BEAT} is no beat: its row counts false beats, its column missed ones.")
    print_scores(y_true, y_pred, classes, accuracy_rows=is_beat)


def print_scores(
    y_true: np.ndarray, y_pred: np.ndarray, classes: Any, accuracy_rows: Any = slice(None)
) -> None:
    """Print the accuracy on `accuracy_rows`, and the macro-F1 and confusion matrix of all rows."""
    print(f"\nAccuracy: {accuracy_score(y_true[accuracy_rows], y_pred[accuracy_rows]):.4f}")
    labels = [label for label in np.union1d(y_true, y_pred) if label != NO_BEAT]
    print(f"Macro-F1: {f1_score(y_true, y_pred, labels=labels, average='macro'):.4f}")
    print("\nConfusion matrix (a row is a true class, a column a predicted one):", end="")
    matrix = confusion_matrix(y_true, y_pred, labels=classes)
    _print_table([["", *classes], *([c, *row] for c, row in zip(classes, matrix, strict=True))])


def _format_class_scores(y_true: np.ndarray, y_pred: np.ndarray, label: str) -> list[Any]:
    """Return the support, sensitivity, precision and F1 score of the class `label`."""
    is_recalled = y_pred[y_true == label] == label
    is_correct = y_true[y_pred == label] == label
    f1 = _format_mean(np.r_[is_recalled, is_correct])
    return [len(is_recalled), _format_mean(is_recalled), _format_mean(is_correct), f1]


def _format_mean(mask: np.ndarray, n_digits: int = 3) -> str:
    return f"{mask.mean():.{n_digits}f}" if len(mask) else "-"


def _print_table(rows: Sequence[Sequence[Any]]) -> None:
    widths = [2 + max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("".join(f"{cell!s:>{width}}" for cell, width in zip(row, widths, strict=True)))
