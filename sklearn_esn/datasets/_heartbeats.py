"""Heartbeats in the 187-sample format of Kachuee, Fazeli and Sarrafzadeh (2018).

They are generated, cut from MIT-BIH records, or read from a CSV file.
"""

import os
import re
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from . import _wfdb
from ._csv import CsvTable, open_csv

BEAT_LENGTH = 187

_MITBIH_FS = 360  # Hz
_DECIMATION_FACTOR = 3

_INDEX_NAMES = {"", "unnamed: 0", "index", "id"}
_LABEL_NAMES = ("label", "class", "target", "y")
_ROW_FORMAT = f"Each row must hold {BEAT_LENGTH} values and then a label"
_MAX_PLAUSIBLE_LABEL = 20


class _BeatTemplate(NamedTuple):
    fraction: float  # of all generated beats
    rr_interval: float  # in samples
    waves: np.ndarray  # (5, 3): amplitude, samples after the R peak and width of P, Q, R, S and T


_NORMAL = np.array([[0.12, -20, 3], [-0.12, -4, 1.2], [1, 0, 1.4], [-0.2, 4, 1.4], [0.25, 34, 6]])
_ATRIAL = np.array([[-0.06, -14, 3], [-0.1, -4, 1.2], [1, 0, 1.4], [-0.28, 4, 1.4], [0.2, 29, 5]])
_WIDE_QRS = np.array([[0, -20, 3], [-0.05, -7, 2], [1.1, 0, 4], [-0.45, 11, 4], [-0.35, 32, 8]])
_PACED = np.array([[0, -20, 3], [0.4, -6, 0.7], [0.7, 0, 3], [-0.8, 10, 5], [0.45, 42, 8]])
_TEMPLATES = (  # in the order of BEAT_CLASSES
    _BeatTemplate(0.72, 95, _NORMAL),
    _BeatTemplate(0.06, 110, _ATRIAL),
    _BeatTemplate(0.10, 120, _WIDE_QRS),
    _BeatTemplate(0.03, 90, 0.6 * _NORMAL + 0.4 * _WIDE_QRS),
    _BeatTemplate(0.09, 100, _PACED),
)
_WAVE_SIGMAS = (0.3, 0.12, 0.2)  # of the log-normal variation in amplitude, position and width
_REPEAT_PROBABILITY = 0.4  # that the next beat has the same class; otherwise it is normal


def make_heartbeats(
    n_samples: int = 5000, random_state: int | np.random.RandomState | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Generate synthetic heartbeats in the format of the MIT-BIH beats.

    A beat runs from one R peak to shortly after the next. It is a sum of Gaussian waves with random
    amplitudes, positions and widths, plus baseline wander and noise. These beats are for examples
    and tests: a score on them says nothing about real recordings.

    Parameters
    ----------
    n_samples : int, default=5000
        Number of beats.
    random_state : int, RandomState instance or None, default=None
        Seeds the beats and their order.

    Returns
    -------
    X : ndarray of shape (n_samples, 187)
        Each beat scaled to [0, 1] and padded with zeros.
    y : ndarray of shape (n_samples,)
        0 to 4, imitating normal (72%), supraventricular (6%), ventricular (10%), fusion (3%) and
        paced (9%) beats. Every class is present if `n_samples` is at least 34.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_esn.datasets import make_heartbeats
    >>> X, y = make_heartbeats(100, random_state=0)
    >>> X.shape, np.bincount(y).tolist()
    ((100, 187), [72, 6, 10, 3, 9])
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    rng = check_random_state(random_state)
    boundaries = np.cumsum([template.fraction for template in _TEMPLATES])
    y = rng.permutation(np.searchsorted(boundaries, (np.arange(n_samples) + 0.5) / n_samples))
    X = np.empty((n_samples, BEAT_LENGTH))
    for row, label in enumerate(y):
        X[row] = _scale_and_pad(_draw_beat(_TEMPLATES[label], rng))
    return X, y


def _draw_beat(template: _BeatTemplate, rng: np.random.RandomState) -> np.ndarray:
    rr_interval = template.rr_interval * rng.lognormal(0, 0.2)
    next_waves = template.waves if rng.random() < _REPEAT_PROBABILITY else _NORMAL
    variation = rng.lognormal(0, _WAVE_SIGMAS, _NORMAL.shape)  # shared: both are of one patient
    waves = np.vstack([template.waves * variation, next_waves * variation + (0, rr_interval, 0)])
    amplitudes, positions, widths = waves.T
    time = np.arange(int(1.2 * rr_interval))
    signal = np.exp(-0.5 * ((time[:, np.newaxis] - positions) / widths) ** 2) @ amplitudes
    baseline_wander = rng.normal(0, 0.008, len(time)).cumsum()
    return signal + baseline_wander + rng.normal(0, rng.uniform(0.005, 0.04), len(time))


def _scale_and_pad(beat: np.ndarray) -> np.ndarray:
    """Scale a beat to [0, 1], then truncate or zero-pad it to `BEAT_LENGTH` values."""
    row = np.zeros(BEAT_LENGTH)
    scaled = (beat - beat.min()) / (np.ptp(beat) or 1.0)
    row[: len(beat)] = scaled[:BEAT_LENGTH]
    return row


def load_mitbih(folder: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Extract the annotated beats from a directory of MIT-BIH Arrhythmia Database records.

    A beat runs, on the first lead, from its annotation to the next annotation of any type plus a
    fifth of the following interval. It is decimated by 3, scaled to [0, 1], and truncated or
    zero-padded to 187 values. The last beat of each record is dropped. Requires ``wfdb``.

    Parameters
    ----------
    folder : str or path-like
        Directory with ``NAME.hea``, ``NAME.dat`` and ``NAME.atr`` for each record, at 360 Hz.

    Returns
    -------
    X : ndarray of shape (n_beats, 187)
        The beats, sorted by record name and then by time.
    y : ndarray of shape (n_beats,)
        0 to 4 for the classes N, S, V, F and Q.
    subjects : ndarray of shape (n_beats,)
        Each beat's record number, to pass as ``groups`` for a split by patient. Record 202 counts
        as 201, which is the same person. Strings if any record's name is not a number.

    Examples
    --------
    >>> from sklearn_esn.datasets import load_mitbih
    >>> X, y, subjects = load_mitbih("mitdb")  # doctest: +SKIP
    """
    records = _wfdb.list_records(folder)
    beats = [
        (values, label, subject)
        for record, subject in zip(records, _wfdb.get_subject_ids(records), strict=True)
        for values, label in _segment_record(record)
    ]
    if not beats:
        raise _wfdb.make_no_beats_error(folder)
    X, y, subjects = map(np.array, zip(*beats, strict=True))
    return X, y, subjects


def _segment_record(record: Path) -> list[tuple[np.ndarray, int]]:
    """Return the values and the class index of each annotated beat but the last."""
    if (fs := _wfdb.read_channels(record)[0].fs) != _MITBIH_FS:
        raise ValueError(
            f"Record {record} is sampled at {fs} Hz, expected {_MITBIH_FS} Hz. Remove the record, "
            "or use sklearn_esn.ecg.load_beats, which accepts any sampling rate."
        )
    lead = _wfdb.read_signal(record, 0, np.float64)
    if np.isnan(lead).any():
        problem = f"a missing value at sample {np.isnan(lead).argmax()}"
        raise ValueError(f"Record {record} has {problem}. {_wfdb.CORRUPT_RECORD_HINT}")
    starts, class_indices = _wfdb.read_annotations(record, len(lead), fs)
    intervals = np.diff(starts, append=starts[-1:])
    stops = starts[1:] + intervals[1:] // 5
    return [
        (_scale_and_pad(lead[starts[i] : stops[i] : _DECIMATION_FACTOR]), class_indices[i])
        for i in np.flatnonzero(class_indices >= 0)[:-1]
        if stops[i] > starts[i]
    ]


def load_heartbeats(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Read heartbeats from a CSV file with 187 values and a label in each row.

    The file may have a title, a header and any common separator or decimal mark: see
    :ref:`csv-files`. The label may be in any column that the header names ``label``, ``class``,
    ``target`` or ``y``. If the header numbers the values, other named columns are ignored.

    Parameters
    ----------
    path : str or path-like
        A text file, compressed if its name ends in ``.gz`` or ``.zip``.

    Returns
    -------
    X : ndarray of shape (n_beats, 187)
        The unscaled values, in float64.
    y : ndarray of shape (n_beats,)
        The integer labels. The letters N, S, V, F and Q become 0 to 4, as in the MIT-BIH files.
        If any label is other text, all labels are returned as strings.

    Raises
    ------
    ValueError
        If the file has any other format. The message names the line, the value and what to change.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from sklearn_esn.datasets import load_heartbeats, make_heartbeats
    >>> table = np.column_stack(make_heartbeats(10, random_state=0))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     np.savetxt(f"{directory}/beats.csv.gz", table, delimiter=",")
    ...     X, y = load_heartbeats(f"{directory}/beats.csv.gz")
    >>> X.shape, y.shape
    ((10, 187), (10,))
    """
    with open_csv(Path(path).expanduser()) as table:
        value_columns, label_column = _find_beat_columns(table)
        chunks = filter(len, table.iter_chunks())
        parsed = [_parse_beats(table, chunk, value_columns, label_column) for chunk in chunks]
        X, y = map(np.concatenate, zip(*parsed, strict=True))
        if y.dtype.kind == "U":
            is_class = np.strings.upper(y)[:, np.newaxis] == _wfdb.BEAT_CLASSES
            return X, is_class.argmax(axis=1) if is_class.any(axis=1).all() else y
        is_named = table.header and table.header[label_column].lower() in _LABEL_NAMES
        if label_column == BEAT_LENGTH and not is_named and _has_shifted_columns(X, y):
            raise ValueError(
                f"line {table.first_line} starts with {X[0, 0]:g}, and the whole first column "
                f"looks like labels or row numbers. {_ROW_FORMAT}: reorder the columns, or add a "
                "header that names the label column 'label'."
            )
        return X, y


def _find_beat_columns(table: CsvTable) -> tuple[list[int], int]:
    """Return the indices of the value columns, and the index of the label column."""
    names = [name.lower() for name in table.header or ["?"] * table.n_columns]
    columns = [i for i, name in enumerate(names) if i > 1 or name not in _INDEX_NAMES]
    label_columns = [names.index(name) for name in _LABEL_NAMES if name in names][:1]
    columns = [i for i in columns if i not in label_columns]
    # Numbered names, such as x0 to x186, have a common pattern once their numbers are replaced.
    patterns = {i: re.sub(r"[-+\d.,]+", "0", names[i]) for i in columns}
    value_pattern = mode([*patterns.values(), ""])
    value_columns = [i for i in columns if patterns[i] == value_pattern]
    if not table.header or len(value_columns) < BEAT_LENGTH:
        value_columns = columns
    if len(value_columns) == BEAT_LENGTH + 1 and not label_columns:
        label_columns = [value_columns.pop(-1 if table.is_numeric(value_columns[0]) else 0)]
    label_columns = label_columns or [i for i in columns if i not in value_columns]

    if len(value_columns) != BEAT_LENGTH or len(label_columns) != 1:
        if table.n_columns < BEAT_LENGTH // 4:
            hint = (
                "Reshape a long-format table to one row per beat. To label a recording with one "
                "sample per row, pass --model and --fs"
            )
        elif table.n_columns > 1.5 * BEAT_LENGTH:
            hint = "If commas separate columns, write decimals with a point"
        elif len(value_columns) + len(label_columns) <= BEAT_LENGTH:
            hint = "Add the missing label or values; pad short beats with zeros"
        else:
            hint = (
                "Delete any index or other extra column, or add a header that numbers the values "
                "and names the label column 'label'"
            )
        problem = f"line {table.first_line} has {table.n_columns} column(s)"
        raise ValueError(f"{problem}. {_ROW_FORMAT}. {hint}.")
    _check_time_order([names[i] for i in value_columns])
    return value_columns, label_columns[0]


def _check_time_order(names: list[str]) -> None:
    """Raise ValueError if the numbers in the column names decrease, as after sorting as text."""
    matches = [(re.search(r"(^-)?\d+[.,]?\d*", name), name) for name in names]
    times = [(float(match[0].replace(",", ".")), name) for match, name in matches if match]
    for (time, name), (next_time, next_name) in pairwise(times):
        if next_time < time:
            raise ValueError(
                f"the header has column {next_name!r} after {name!r}. Put the values in time order."
            )


def _parse_beats(
    table: CsvTable, chunk: Any, value_columns: list[int], label_column: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated values and labels of one DataFrame from `table.iter_chunks`."""
    X = table.parse_floats(chunk[value_columns])
    if (invalid_cells := np.argwhere(np.c_[~np.isfinite(X), chunk[label_column].isna()])).size:
        row, column = invalid_cells[0]
        raise ValueError(
            f"line {chunk.index[row]}, column {[*value_columns, label_column][column] + 1} is "
            f"empty or not finite. {_ROW_FORMAT}. Correct the value, or delete the line if it is "
            "truncated; pad short beats with zeros."
        )
    if (is_header := (np.diff(X) >= 1).all(axis=1)).any():  # no beat increases monotonically
        raise ValueError(f"line {chunk.index[is_header.argmax()]} is a second header. Delete it.")
    if not table.is_numeric(label_column):
        return X, np.strings.strip(chunk[label_column].to_numpy(str))
    y = table.parse_floats(chunk[[label_column]])[:, 0]
    if (is_invalid := (y != y.round()) | (abs(y) > np.iinfo(np.int32).max)).any():
        row = is_invalid.argmax()
        raise ValueError(
            f"line {chunk.index[row]} has {y[row]} in column {label_column + 1}, expected an "
            f"integer label. {_ROW_FORMAT}: move the label to the end, or correct it."
        )
    return X, y.astype(int)


def _has_shifted_columns(X: np.ndarray, y: np.ndarray) -> bool:
    """Return True if ``X[:, 0]`` appears to hold labels or row numbers, and `y` the last sample.

    The last sample is usually zero padding, so it can pass for a label in every row.
    """
    first = X[:, 0]
    samples = X[:, 1:]
    if (first != first.round()).any():
        return False
    peaks = samples.max(axis=1)
    if peaks.max() <= 1:  # scaled to [0, 1]
        starts_at_peak = (first == 1).all() and (peaks < 1).any()
        return first.max() > 1 or (y.max() <= 1 and not starts_at_peak)
    if (samples != samples.round()).any():  # among floats, only padding is an integer sample
        return not y.any()
    # ADC counts. A sample is close to the next sample, and a label or a row number is not.
    is_distant = abs(first - samples[:, 0]).mean() > 5 * abs(np.diff(samples[:, :4])).mean() + 1
    is_small = first.min() >= -1 and first.max() <= _MAX_PLAUSIBLE_LABEL
    is_row_number = len(first) > 3 and (np.diff(first) == 1).all()
    is_categorical = 1 < len(np.unique(first)) <= len(first) / 10
    has_implausible_labels = not y.any() or y.max() > _MAX_PLAUSIBLE_LABEL
    return is_small or is_row_number or ((is_distant or is_categorical) and has_implausible_labels)
