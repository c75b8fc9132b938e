"""Reading one lead of a recording from a WFDB record, an EDF file or a CSV file."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.utils import gen_batches

from .._utils.validation import import_optional
from ..datasets import _wfdb
from ..datasets._csv import open_csv
from ._csv_recording import read_csv_lead
from ._leads import Recording, rank_leads, select_lead

EDF_SUFFIXES = (".edf", ".bdf")

_EDF_RECORDS_PER_CHUNK = 600  # bounds the float64 copy that edfio makes


def read_recording(
    path: str | os.PathLike[str], fs: float | None = None, lead: str | None = None
) -> Recording:
    """Read one lead from a WFDB record, an EDF file, or a CSV file with one sample per row.

    Parameters
    ----------
    path : str or path-like
        A record's ``.hea`` or ``.dat`` file, or its name without a suffix; or an ``.edf`` or
        ``.bdf`` file. Any other file is read as a CSV: see :ref:`csv-files`.
    fs : float or None, default=None
        Sampling rate in Hz. Required for a CSV; the other formats specify each lead's own.
    lead : str or None, default=None
        Case-insensitive name of a signal or a column, or else its 1-based number. None selects the
        first available of MLII, II, ECG and the other standard leads, or else a record's first
        signal in volts, or a CSV's only column of samples.

    Returns
    -------
    signal : ndarray of shape (samples,)
        In float32 and in the file's unit, with NaN for missing samples.
    fs : float
        Sampling rate in Hz.
    lead : str
        Name of the lead.

    Examples
    --------
    >>> from sklearn_esn.ecg import read_recording
    >>> signal, fs, lead = read_recording("mitdb/100")  # doctest: +SKIP
    """
    path = Path(path).expanduser()
    if record := find_record(path):
        recording = next(iter_leads(record, lead))
    elif not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Pass a WFDB record, an EDF file or a CSV.")
    elif path.suffix.lower() in EDF_SUFFIXES:
        recording = _read_edf_lead(path, lead)
    else:
        with open_csv(path) as table:
            return read_csv_lead(table, fs, lead)
    if fs is not None and not np.isclose(fs, recording.fs, rtol=1e-3):
        raise ValueError(
            f"Lead {recording.lead} of {path} is sampled at {recording.fs:g} Hz, not {fs:g}. Omit "
            "--fs, or correct the header."
        )
    return recording


def find_record(path: Path) -> Path | None:
    """Return the WFDB record that `path` refers to, without a suffix, or None if there is none."""
    if path.suffix in (".hea", ".dat", ".atr") and path.with_suffix(".hea").is_file():
        return path.with_suffix("").absolute()
    return path.absolute() if not path.is_file() and Path(f"{path}.hea").is_file() else None


def iter_leads(record: Path, lead: str | None) -> Iterator[Recording]:
    """Yield the selected lead of a record, and then its other ECG leads in order of preference."""
    channels = _wfdb.read_channels(record)
    for i in _order_channels(record, channels, lead):
        signal = _wfdb.read_signal(record, i, np.float32)
        yield Recording(signal, float(channels[i].fs), channels[i].name or str(i + 1))


def read_beat_labels(record: Path, n_samples: int, fs: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample index at `fs` and the class letter of each annotated beat."""
    samples, class_indices = _wfdb.read_annotations(record, n_samples, fs)
    is_beat = class_indices >= 0
    samples, first_indices = np.unique(samples[is_beat], return_index=True)
    return samples, np.array(_wfdb.BEAT_CLASSES)[class_indices[is_beat][first_indices]]


def _order_channels(path: Path, channels: list[_wfdb.Channel], lead: str | None) -> list[int]:
    """Return the index of the selected lead, and then those of the other ECG leads."""
    names = [channel.name for channel in channels]
    in_volts = [i for i, channel in enumerate(channels) if channel.unit.upper().endswith("V")]
    # An EDF file often holds a sleep study, whose first signal in volts is an EEG.
    fallback = in_volts if path.suffix.lower() in EDF_SUFFIXES else in_volts[:1]
    try:
        selected = select_lead(names, lead, candidates=range(len(names)), fallback=fallback)
    except ValueError as error:
        raise ValueError(f"Record {path}: {error}") from None
    return [selected, *(i for i in rank_leads(names, in_volts) if i != selected)]


def _read_edf_lead(path: Path, lead: str | None) -> Recording:
    edfio = import_optional("edfio", "Reading EDF files", "edfio")
    read_file = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    try:
        edf = read_file(path, header_encoding="latin-1")
        is_continuous = not edf.reserved.endswith("+D") or edf.is_continuous
        channels = [
            _wfdb.Channel(signal.label, signal.physical_dimension or "V", signal.sampling_frequency)
            for signal in edf.signals
        ]
    except Exception as error:  # edfio raises many types for a corrupt header
        raise ValueError(f"{path} is not a valid EDF file ({error}). Export it again.") from error
    if not is_continuous:
        raise ValueError(f"{path} is discontinuous (EDF+D). Export each part as a continuous file.")
    index = _order_channels(path, channels, lead)[0]
    source = edf.signals[index]
    records = np.empty((edf.num_data_records, source.samples_per_data_record), np.float32)
    for rows in gen_batches(len(records), _EDF_RECORDS_PER_CHUNK):
        span = rows.start * edf.data_record_duration, rows.stop * edf.data_record_duration
        records[rows] = source.get_data_slice(*span).reshape(-1, records.shape[1])
    return Recording(records.ravel(), float(channels[index].fs), source.label or str(index + 1))
