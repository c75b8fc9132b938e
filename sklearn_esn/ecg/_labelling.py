"""Labelling the beats of a recording, and plotting the labels on a rhythm strip."""

__lazy_modules__ = ["pandas"]

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import gen_batches
from tqdm import tqdm

from ._detection import detect_beats, find_pauses, find_segments
from ._dominant_beat import BeatType, assess_dominant_beat
from ._features import map_beat_batches
from ._quality import QUALITY_NAMES, READABLE
from ._signal import FRAME_SIZE, preprocess_lead

_BATCH_SIZE = 1000  # beats; bounds the memory of the reservoir features
_DOMINANT_BEAT_NOTES = {
    "wide": "is wide, as in bundle branch block. N does not mean that its shape is normal",
    "paced": "looks paced, so the beats are labelled Q",
    "ventricular": "is wide and looks paced or ventricular, so the beats are labelled Q",
}
_LABEL_COLORS = {"N": "0.45", "S": "tab:blue", "V": "tab:red", "F": "tab:purple"}


class LabelledRecording(NamedTuple):
    """The table of `label_beats`, and a sentence for each abnormal type of dominant beat."""

    labels: "pd.DataFrame"
    notes: list[str]


def label_beats(
    classifier: Any, signal: ArrayLike, fs: float, *, verbose: bool = False
) -> "pd.DataFrame":
    """Detect and classify the beats of one lead, and list its pauses and unreadable segments.

    Where the dominant beat is paced or ventricular, the beats are labelled Q.

    Parameters
    ----------
    classifier : fitted classifier
        From `fit_classifier` or `load_model`, or any other that has `predict_proba` and was fitted
        on the output of `cut_beats`.
    signal : array-like of shape (samples,)
        In any unit and of either polarity, with NaN for missing samples.
    fs : float
        Sampling rate in Hz, at least 100.
    verbose : bool, default=False
        Show progress on standard error.

    Returns
    -------
    labels : pandas.DataFrame
        One row per beat and per segment without beats, in time order, with the columns ``sample``,
        ``time`` in seconds, ``label``, its ``probability``, ``unreadable`` and ``until``. A segment
        has the label "Q" and probability 0. Its ``unreadable`` is "pause", "fibrillation", "flat",
        "clipped", "missing" or "noise", and ``until`` is its end time. A beat has "" and NaN in
        these two columns.

    Warns
    -----
    UserWarning
        If the dominant beat is wide, paced or ventricular.

    Raises
    ------
    ValueError
        If the whole signal is unreadable, or the heart rate is implausible, as with a wrong `fs`.

    Examples
    --------
    >>> from sklearn_esn.ecg import label_beats, load_model, read_recording
    >>> signal, fs, _ = read_recording("mitdb/100")  # doctest: +SKIP
    >>> labels = label_beats(load_model("beats.skops"), signal, fs)  # doctest: +SKIP
    """
    labels, notes = label_lead(classifier, signal, fs, verbose)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return labels


def label_lead(classifier: Any, signal: ArrayLike, fs: float, verbose: bool) -> LabelledRecording:
    """Return the result of `label_beats`, and its warnings as text."""
    with tqdm(total=3, desc="Labelling", unit="stage", disable=not verbose, leave=False) as bar:
        lead = preprocess_lead(signal, fs)
        bar.update()
        lead, positions = detect_beats(lead)
        bar.update()

        def label_batch(X: "pd.DataFrame", rows: slice) -> "pd.DataFrame":
            is_dominant = (X["qrs_likeness"] >= X["qrs_likeness"].median()).to_numpy()
            rr = np.exp(X["before"].to_numpy()[is_dominant])
            beat_type = assess_dominant_beat(lead, positions[rows][is_dominant], rr)
            return _classify_beats(classifier, X, beat_type)

        beats = pd.concat(map_beat_batches(lead, positions, label_batch), ignore_index=True)
        bar.update()

    frames = find_segments(lead.quality != READABLE)
    causes = [QUALITY_NAMES[np.bincount(lead.quality[slice(*span)]).argmax()] for span in frames]
    pauses = find_pauses(lead, positions)
    starts, stops = np.vstack([frames * FRAME_SIZE, pauses]).T
    samples = lead.to_samples(np.r_[positions, starts])
    columns = {
        "sample": samples,
        "time": samples / lead.fs,
        "label": beats["label"].tolist() + ["Q"] * len(starts),
        "probability": np.r_[beats["probability"], np.zeros(len(starts))],
        "unreadable": [""] * len(positions) + causes + ["pause"] * len(pauses),
        "until": np.r_[np.full(len(positions), np.nan), lead.to_samples(stops) / lead.fs],
    }
    labels = pd.DataFrame(columns).sort_values("sample", kind="stable", ignore_index=True)
    notes = [
        f"In {fraction:.0%} of the recording, the dominant beat {_DOMINANT_BEAT_NOTES[str(name)]}."
        for name, fraction in beats["dominant_type"].value_counts(normalize=True).items()
        if name != "narrow"
    ]
    return LabelledRecording(labels, notes)


def _classify_beats(classifier: Any, X: "pd.DataFrame", beat_type: BeatType) -> "pd.DataFrame":
    """Return the label and its probability for beats whose dominant beat is of `beat_type`."""
    if beat_type in ("paced", "ventricular"):
        # The features compare a beat with the dominant one, so a normal beat would be labelled V.
        labels = np.full(len(X), "Q")
        probabilities = np.zeros((len(X), 1))
    else:
        batches = gen_batches(len(X), _BATCH_SIZE)
        probabilities = np.vstack([classifier.predict_proba(X.iloc[rows]) for rows in batches])
        labels = np.asarray(classifier.classes_)[probabilities.argmax(axis=1)]
    columns = {"label": labels.astype(object), "probability": probabilities.max(axis=1)}
    return pd.DataFrame(columns).assign(dominant_type=beat_type)


def plot_strip(
    signal: ArrayLike,
    fs: float,
    labels: Any,
    *,
    start: float | None = None,
    duration: float = 10.0,
    ax: Any = None,
) -> Any:
    """Plot a rhythm strip with each beat's label, and shade its unreadable segments.

    Parameters
    ----------
    signal : array-like of shape (samples,)
        One lead.
    fs : float
        Sampling rate in Hz.
    labels : pandas.DataFrame
        The output of `label_beats`.
    start : float or None, default=None
        Start time in seconds. None starts shortly before the first row whose label is not "N".
    duration : float, default=10.0
        Length of the strip in seconds.
    ax : matplotlib.axes.Axes or None, default=None
        The axes to plot on. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    from matplotlib import pyplot

    signal = np.asarray(signal)
    end_time = len(signal) / fs
    if start is None:
        first_abnormal = min(labels["time"][labels["label"] != "N"], default=0)
        start = max(min(first_abnormal - 0.3 * duration, end_time - duration), 0)
    if not 0 <= start < end_time or not duration > 0:
        raise ValueError(
            f"start must be within the recording, which lasts {end_time:g} s, and duration must be "
            f"positive. Got start={start:g} and duration={duration:g}."
        )
    stop = min(start + duration, end_time)
    ax = pyplot.subplots(figsize=(12, 3), layout="constrained")[1] if ax is None else ax
    samples = np.arange(int(start * fs), int(stop * fs))
    ax.plot(samples / fs, signal[samples], color="black", linewidth=0.8)
    ax.set(xlim=(start, stop), xlabel="time (s)", ymargin=0.2)

    style = {"transform": ax.get_xaxis_transform(), "ha": "center", "va": "top"}
    row_ends = labels["until"].fillna(labels["time"])
    for row in labels[(labels["time"] < stop) & (row_ends >= start)].itertuples():
        if isinstance(row.unreadable, str) and row.unreadable:  # read_csv turns "" into NaN
            span = max(row.time, start), min(row.until, stop)
            ax.axvspan(*span, color="0.9", zorder=0)
            ax.text(np.mean(span), 0.97, row.unreadable, **style)
        else:
            color = _LABEL_COLORS.get(row.label, "black")
            ax.text(row.time, 0.97, row.label, color=color, weight="bold", **style)
    return ax
