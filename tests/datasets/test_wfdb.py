"""Extraction of beats from WFDB records."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_esn.datasets import load_mitbih

wfdb = pytest.importorskip("wfdb")

LEADS = np.random.default_rng(0).integers(-500, 500, (2000, 2))


def write_record(directory, name, fs=360, leads=LEADS):
    positions = np.array([10, 100, 400, 460, 1200, 1500, 1700])
    annotations = wfdb.Annotation(name, "atr", positions, symbol=list("+N~V/AN"))
    wfdb.write_signals(
        directory / name,
        leads.astype(float),
        fs=fs,
        kind="physical",
        formats="16",
        channel_names=["MLII", "V5"],
        units=["mV", "mV"],
        adc_gain=[1, 1],
        baseline=[0, 0],
    )
    wfdb.write_annotations(directory / f"{name}.atr", annotations)


def test_load_mitbih_beat_boundaries(tmp_path):
    write_record(tmp_path, "100")
    X, y, _ = load_mitbih(tmp_path)
    assert y.tolist() == [0, 2, 4, 1]
    spans = [(100, 412), (460, 1260), (1200, 1540), (1500, 1700)]
    for row, (start, stop) in zip(X, spans, strict=True):
        beat = LEADS[start:stop:3, 0]
        scaled = (beat - beat.min()) / (beat.max() - beat.min())
        assert_allclose(row, np.r_[scaled, np.zeros(187)][:187])


@pytest.mark.parametrize(
    ("names", "expected"), [(["202", "100", "201"], [100, 201, 201]), (["b", "7"], ["7", "b"])]
)
def test_load_mitbih_subject_ids(tmp_path, names, expected):
    for name in names:
        write_record(tmp_path, name)
    assert load_mitbih(tmp_path)[2].tolist() == np.repeat(expected, 4).tolist()


@pytest.mark.parametrize("suffix", ["hea", "dat", "atr"])
@pytest.mark.parametrize("corruption", ["missing", "truncated"])
def test_load_mitbih_error_names_corrupt_record(tmp_path, suffix, corruption):
    write_record(tmp_path, "100")
    write_record(tmp_path, "101")
    path = tmp_path / f"101.{suffix}"
    if corruption == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:10])
    with pytest.raises(ValueError, match=r"101.* again"):
        load_mitbih(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fs": 250}, "250 Hz"),
        ({"leads": LEADS[:1600]}, "past the end"),
        (
            {"leads": np.where(np.arange(2000)[:, None] == 77, np.nan, LEADS)},
            "missing value at sample 77",
        ),
    ],
)
def test_load_mitbih_rejects_unusable_signal(tmp_path, options, message):
    write_record(tmp_path, "100", **options)
    with pytest.raises(ValueError, match=message):
        load_mitbih(tmp_path)


def test_load_mitbih_skips_hidden_files(tmp_path):
    write_record(tmp_path, "100")
    for suffix in "hea", "dat", "atr":
        (tmp_path / f"._100.{suffix}").write_bytes(b"\0\5\x16\7")
    assert load_mitbih(tmp_path)[2].tolist() == [100] * 4


def test_load_mitbih_rejects_empty_directory(tmp_path):
    with pytest.raises(ValueError, match="no annotated beats"):
        load_mitbih(tmp_path)


def test_load_mitbih_without_wfdb_suggests_install(tmp_path, monkeypatch):
    write_record(tmp_path, "100")
    monkeypatch.setitem(sys.modules, "wfdb", None)
    with pytest.raises(ImportError, match="pip install"):
        load_mitbih(tmp_path)


def test_load_mitbih_matches_published_beats(data_dir):
    X, y, subjects = load_mitbih(data_dir / "mitdb")
    with np.load(data_dir / "mitbih_beats.npz") as published:
        rows = np.isin(published["record"], [100, 114, 208])
        assert_array_equal(subjects, published["record"][rows])
        assert_array_equal(y, published["y"][rows])
        assert_allclose(X, published["X"][rows], atol=2.5e-4)  # stored as float16
