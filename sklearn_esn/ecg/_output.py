"""Writing the labels of a recording as a CSV file or as WFDB annotations."""

__lazy_modules__ = ["pandas"]

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from .._utils.validation import import_optional
from ..datasets._wfdb import BEAT_CLASSES

_ANNOTATION_SUFFIXES = (".qrs", ".atr")
_FORMULA_START = r"^(?=[=+\-@\t\r])"  # a spreadsheet evaluates a cell that starts like this
# The symbol and the subtype at the start and at the end of a segment. Other causes are unreadable.
_SEGMENT_SYMBOLS = {"fibrillation": [("[", 0), ("]", 0)], "pause": [('"', 0)]}
_UNREADABLE_SYMBOLS = [("~", -1), ("~", 0)]


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` if no error was raised."""
    if path.exists() and not path.is_file():  # a device or a pipe, such as /dev/stdout
        yield path
        return
    target = path.resolve()
    with TemporaryDirectory(prefix=".", dir=target.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


def write_labels(labels: "pd.DataFrame", fs: float, path: Path) -> None:
    """Write the table of `label_beats` in the format that the suffix of `path` selects."""
    with replace_atomically(path) as temporary_path:
        if path.suffix.lower() in _ANNOTATION_SUFFIXES:
            _write_annotations(labels, fs, temporary_path)
        else:
            text = labels["label"].replace(_FORMULA_START, "'", regex=True)
            labels.assign(label=text).round(4).to_csv(temporary_path, index=False)


def _write_annotations(labels: "pd.DataFrame", fs: float, path: Path) -> None:
    """Write a class as its own symbol, and any other label as Q with the label as its note."""
    wfdb = import_optional("wfdb", "Writing WFDB annotations")
    rows = []
    for sample, label, cause, until in labels[["sample", "label", "unreadable", "until"]].values:
        if cause:
            symbols = _SEGMENT_SYMBOLS.get(cause, _UNREADABLE_SYMBOLS)
            edges = zip((sample, round(until * fs)), symbols, (cause, ""), strict=False)
            rows += [(edge, *symbol, note) for edge, symbol, note in edges]
        else:
            rows.append(
                (sample, label, 0, "") if label in BEAT_CLASSES else (sample, "Q", 0, str(label))
            )
    table = pd.DataFrame(rows).sort_values(0, kind="stable")
    annotations = wfdb.Annotation(
        path.stem,
        path.suffix[1:],
        table[0].to_numpy(),
        symbol=table[1].tolist(),
        subtype=table[2].to_numpy(),
        aux_note=table[3].tolist(),
        fs=fs,
    )
    wfdb.write_annotations(path, annotations)
