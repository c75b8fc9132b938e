"""The output files and the summary, for a table with known contents."""

import numpy as np
import pandas as pd
import pytest

from sklearn_esn.ecg._output import write_labels
from sklearn_esn.ecg._summary import format_summary

FS = 100


def make_labels(beats, segments=()):
    rows = [(time, label, 1.0, "", np.nan) for time, label in beats]
    rows += [(start, "Q", 0.0, cause, stop) for start, stop, cause in segments]
    table = pd.DataFrame(rows, columns=["time", "label", "probability", "unreadable", "until"])
    table.insert(0, "sample", (table["time"] * FS).round().astype(int))
    return table.sort_values("sample", kind="stable", ignore_index=True)


def test_write_labels_as_wfdb_annotations(tmp_path):
    wfdb = pytest.importorskip("wfdb")
    beats = [(1, "N"), (2, "S"), (6, "V"), (20, "other")]
    segments = [(2, 6, "pause"), (7, 9, "noise"), (10, 19, "fibrillation")]
    write_labels(make_labels(beats, segments), FS, tmp_path / "patient.qrs")
    annotations = wfdb.read_annotations(tmp_path / "patient.qrs")
    assert annotations.fs == FS
    assert annotations.sample.tolist() == [100, 200, 200, 600, 700, 900, 1000, 1900, 2000]
    assert "".join(annotations.symbol) == 'NS"V~~[]Q'
    assert [*filter(None, annotations.aux_note)] == ["pause", "noise", "fibrillation", "other"]


def test_write_labels_escapes_formulas(tmp_path):
    write_labels(make_labels(enumerate(["=1+1", "-V", "N", -1])), FS, tmp_path / "beats.csv")
    assert pd.read_csv(tmp_path / "beats.csv")["label"].tolist() == ["'=1+1", "'-V", "N", "-1"]


def test_format_summary_reports_rates_pauses_runs_and_burden():
    first_hour = [(time, "N") for time in range(3600) if not 100 < time < 105]
    second_hour = [(3600 + i / 2, "V" if 40 <= i < 50 else "N") for i in range(200)]
    segments = [(100, 105, "pause"), (3700, 3710, "fibrillation"), (3711, 3715, "flat")]
    labels = make_labels([*first_hour, *second_hour, (3716, "S")], segments)
    lines = [" ".join(line.split()) for line in format_summary(labels, "NSV")]
    assert lines == [
        "Beats: 3,797, typically 60 a minute",
        "N 3,786",
        "S 1",
        "V 10",
        "Heart rate: mean 62, slowest minute 56 at 0:01:00, fastest minute 120 at 1:01:00",
        "Pauses of 3 s or more: 1",
        "Longest without a beat: 5.00 s at 0:01:40",
        "S runs of 3 or more beats: 0",
        "V runs of 3 or more beats: 1, longest 10 beats at 120 a minute at 1:00:20",
        "Fast disorganized activity (fibrillation, flutter or motion): 10.0 s, first at 1:01:40",
        "Unreadable: 4.0 s flat",
        "Hour beats rate S V",
        "0 3,596 60 0.0% 0.0%",
        "1 201 119 0.5% 5.0%",
    ]
