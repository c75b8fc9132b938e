"""Beat positions and beat features of a signal, or of a directory of annotated records."""

__lazy_modules__ = ["pandas"]

import os
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..datasets._wfdb import get_subject_ids, list_records, make_no_beats_error
from ._detection import detect_beats
from ._features import extract_beat_features
from ._files import iter_leads, read_beat_labels
from ._signal import preprocess_lead

_MIN_BEATS = 3  # the features compare beats with each other


def find_beats(signal: ArrayLike, fs: float) -> np.ndarray:
    """Detect the QRS complexes in one ECG lead, at 30 to 300 beats per minute.

    Segments that are flat, clipped, missing, noise or fibrillation yield no beats. `label_beats`
    lists them.

    Parameters
    ----------
    signal : array-like of shape (samples,)
        In any unit and of either polarity, with NaN for missing samples.
    fs : float
        Sampling rate in Hz, at least 100.

    Returns
    -------
    peaks : ndarray of shape (beats,)
        The sample at which each QRS complex is steepest, in increasing order.

    Raises
    ------
    ValueError
        If the whole signal is unreadable, or the heart rate is implausible, as with a wrong `fs`.

    Examples
    --------
    >>> from sklearn_esn.ecg import find_beats, make_recording
    >>> signal, peaks, _ = make_recording(60, fs=250, random_state=1)
    >>> print(abs(find_beats(signal, 250)[:5] - peaks[:5]).max() < 10)
    True
    """
    lead, positions = detect_beats(preprocess_lead(signal, fs))
    return lead.to_samples(positions)


def cut_beats(signal: ArrayLike, fs: float, peaks: ArrayLike | None = None) -> "pd.DataFrame":
    """Compute each beat's RR interval features, and its deviation from the recording's template.

    No labels are needed. The features are invariant to the sampling rate, the unit, the polarity
    and baseline wander. :doc:`/reference/ecg` lists the columns.

    Parameters
    ----------
    signal : array-like of shape (samples,)
        One lead, with NaN for missing samples.
    fs : float
        Sampling rate in Hz, at least 100.
    peaks : array-like of shape (beats,) or None, default=None
        The sample of every beat, increasing and accurate to about 50 ms. None calls `find_beats`.

    Returns
    -------
    X : pandas.DataFrame
        One row per peak, indexed by its sample, for :class:`~sklearn_esn.ReservoirClassifier`.
        The column ``difference`` holds sequences, and the others scalars.

    Examples
    --------
    >>> from sklearn_esn.ecg import cut_beats, make_recording
    >>> signal, peaks, _ = make_recording(60, fs=250, random_state=0)
    >>> X = cut_beats(signal, 250, peaks)
    >>> len(X) == len(peaks), X["difference"].iloc[0].shape
    (True, (48,))
    """
    lead = preprocess_lead(signal, fs)
    if peaks is None:
        lead, positions = detect_beats(lead)
        samples = lead.to_samples(positions)
    else:
        samples = _check_peaks(peaks, len(lead.signal))
        positions = lead.to_positions(samples)
    return extract_beat_features(lead, positions).set_axis(samples).rename_axis("sample")


def load_beats(
    folder: str | os.PathLike[str], lead: str | None = None
) -> tuple["pd.DataFrame", np.ndarray, np.ndarray]:
    """Compute the features of `cut_beats` for the annotated beats in a directory of WFDB records.

    Parameters
    ----------
    folder : str or path-like
        Directory with ``NAME.hea``, ``NAME.dat`` and ``NAME.atr`` per record, at any sampling rate.
    lead : str or None, default=None
        As in `read_recording`.

    Returns
    -------
    X : pandas.DataFrame
        One row per beat, sorted by record name and then by time.
    y : ndarray of shape (beats,)
        "N", "S", "V", "F" or "Q".
    subjects : ndarray of shape (beats,)
        Each beat's record number, to pass as ``groups``. Record 202 counts as 201, which in
        MIT-BIH is the same person. Strings if any record's name is not a number.

    Examples
    --------
    >>> from sklearn_esn import ReservoirClassifier
    >>> from sklearn_esn.ecg import load_beats
    >>> X, y, subjects = load_beats("mitdb")  # doctest: +SKIP
    >>> model = ReservoirClassifier().fit(X, y, groups=subjects)  # doctest: +SKIP
    """
    return load_multilead_beats(folder, lead, max_leads=1)[:3]


def load_multilead_beats(
    directory: str | os.PathLike[str],
    lead: str | None,
    max_leads: int,
    progress_bar: Callable[..., Any] = iter,
) -> tuple["pd.DataFrame", np.ndarray, np.ndarray, np.ndarray]:
    """Return `load_beats` for up to `max_leads` leads per record, and a mask of `lead`'s rows."""
    records = list_records(directory)
    tables = []
    row_metadata = []
    for record, subject in zip(progress_bar(records), get_subject_ids(records), strict=True):
        for rank, (signal, fs, _) in enumerate(islice(iter_leads(record, lead), max_leads)):
            peaks, y = read_beat_labels(record, len(signal), fs)
            try:
                tables.append(cut_beats(signal, fs, peaks))
            except ValueError as error:
                raise ValueError(f"Record {record}: {error} Remove the record.") from None
            row_metadata.append((y, np.full(len(y), subject), np.full(len(y), rank == 0)))
    if not tables:
        raise make_no_beats_error(directory)
    y, subjects, is_primary_lead = map(np.concatenate, zip(*row_metadata, strict=True))
    return pd.concat(tables, ignore_index=True), y, subjects, is_primary_lead


def _check_peaks(peaks: ArrayLike, n_samples: int) -> np.ndarray:
    samples = np.asarray(peaks)
    if samples.ndim != 1 or len(samples) < _MIN_BEATS:
        raise ValueError(
            f"peaks must be 1-D with at least {_MIN_BEATS} beats, but has shape {samples.shape}."
        )
    if samples.dtype.kind not in "iuf" or (samples != samples.round()).any():
        raise ValueError("peaks must be integer indices. For times in seconds, pass round(fs * t).")
    if samples.min() < 0 or samples.max() >= n_samples:
        raise ValueError(
            f"peaks range from {samples.min()} to {samples.max()}, expected 0 to {n_samples - 1}. "
            "Pass sample indices at the signal's sampling rate."
        )
    samples = samples.astype(np.int64)
    if (np.diff(samples) <= 0).any():
        raise ValueError("peaks must be strictly increasing. Pass numpy.unique(peaks).")
    return samples
