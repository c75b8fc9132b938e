"""Readers of WFDB records, PhysioNet's format. A record is named by its path without suffix."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from .._utils.validation import import_optional

BEAT_CLASSES = ("N", "S", "V", "F", "Q")  # normal, supraventricular, ventricular, fusion, other
CORRUPT_RECORD_HINT = "Download its .hea, .dat and .atr files again, or remove the record."

_CLASS_INDEX_BY_SYMBOL = {
    symbol: class_index
    for class_index, symbols in enumerate(["NLRBejn", "AaJS", "VEr", "F", "/fQ?"])
    for symbol in symbols
}
_SUBJECT_ALIASES = {"202": "201"}  # these two MIT-BIH records are of the same person
_SAMPLES_PER_CHUNK = 2**20  # wfdb needs several times the memory of the samples that it returns


class Channel(NamedTuple):
    """The description of one signal of a recording."""

    name: str
    unit: str
    fs: float


def list_records(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the records in `directory`, sorted by name. A record's segments are not listed."""
    directory = Path(directory).expanduser().resolve()
    # Hidden files are skipped, because macOS writes a ._NAME next to each file that it copies.
    files = [file for file in directory.iterdir() if not file.name.startswith(".")]
    # Either suffix counts, so that a record with a missing file is reported, not skipped.
    names = {file.stem for file in files if file.suffix in (".hea", ".dat")}
    for header in [file for file in files if file.suffix == ".hea"]:
        with _use_wfdb(header.with_suffix("")) as wfdb:
            segments = getattr(wfdb.read_header(header), "segments", ())
        names -= {segment.name for segment in segments}
    if not names:
        raise make_no_beats_error(directory)
    return [directory / name for name in sorted(names)]


def make_no_beats_error(directory: str | os.PathLike[str]) -> ValueError:
    """Return the error for a directory without annotated beats."""
    return ValueError(
        f"{directory} holds no annotated beats. Pass the directory that directly contains the "
        "records (100.hea, 100.dat, 100.atr, ...); for beats in a CSV, pass the file itself."
    )


def get_subject_ids(records: Sequence[Path]) -> np.ndarray:
    """Return the subject id of each record: integers if all names are numeric, else strings."""
    names = [_SUBJECT_ALIASES.get(record.name, record.name) for record in records]
    return np.array(names).astype(int if all(map(str.isdecimal, names)) else str)


def read_channels(record: Path) -> list[Channel]:
    """Return the description of each signal. A frame may hold several samples of a signal."""
    with _use_wfdb(record) as wfdb:
        frame_rate = wfdb.read_header(f"{record}.hea").fs
        channels = [
            Channel(spec.name or "", spec.units or "mV", frame_rate * (spec.samples_per_frame or 1))
            for spec in wfdb.read_channel_header(f"{record}.hea").signals
        ]
    if not channels:
        raise ValueError(f"The header of record {record} lists no signal. {CORRUPT_RECORD_HINT}")
    return channels


def read_signal(record: Path, channel: int, dtype: type) -> np.ndarray:
    """Return one signal at its own rate and in physical units, with NaN for missing samples."""
    fs = read_channels(record)[channel].fs
    with _use_wfdb(record) as wfdb:

        def read_chunk(start: int, stop: int | None) -> np.ndarray:
            span = {"start": start, "stop": stop, "channels": [channel]}
            return wfdb.read_record(f"{record}.hea", layout="expanded", **span).signals.values[0]

        header = wfdb.read_header(f"{record}.hea")
        if not header.n_frames:  # optional in a header
            return read_chunk(0, None).astype(dtype)
        frames: np.ndarray = np.empty((header.n_frames, round(fs / header.fs)), dtype)
        for rows in gen_batches(len(frames), _SAMPLES_PER_CHUNK // frames.shape[1]):
            frames[rows] = read_chunk(rows.start, rows.stop).reshape(-1, frames.shape[1])
        return frames.ravel()


def read_annotations(record: Path, n_samples: int, fs: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each annotation's sample at `fs`, and its index in `BEAT_CLASSES` or -1 if no beat."""
    with _use_wfdb(record) as wfdb:
        annotations = wfdb.read_annotations(f"{record}.atr")
        # An annotation file counts frames, unless it has its own sampling rate.
        annotation_fs = annotations.fs or wfdb.read_header(f"{record}.hea").fs
    samples = np.rint(annotations.sample * (fs / annotation_fs)).astype(np.int64)
    # Only the terminating zeros distinguish a complete annotation file from a truncated one.
    if not Path(f"{record}.atr").read_bytes().endswith(b"\0\0"):
        raise ValueError(f"The annotations of record {record} are truncated. {CORRUPT_RECORD_HINT}")
    if samples.max(initial=0) >= n_samples:
        problem = f"annotations past the end of its {n_samples} samples"
        raise ValueError(f"Record {record} has {problem}. {CORRUPT_RECORD_HINT}")
    class_indices = [_CLASS_INDEX_BY_SYMBOL.get(symbol, -1) for symbol in annotations.symbol]
    return samples, np.array(class_indices, dtype=int)


@contextmanager
def _use_wfdb(record: Path) -> Iterator[Any]:
    """Yield the wfdb module, and convert its errors to a ValueError that names `record`."""
    wfdb = import_optional("wfdb", "Reading WFDB records")
    try:
        yield wfdb
    except Exception as error:  # wfdb raises many types for corrupt files, even plain Exception
        raise ValueError(f"Cannot read record {record} ({error}). {CORRUPT_RECORD_HINT}") from error
