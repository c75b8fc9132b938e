import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.recordings import FS, make_patient, write_record

from sklearn_esn.datasets import _csv, _wfdb
from sklearn_esn.ecg import _files, read_recording
from sklearn_esn.ecg._files import read_beat_labels

SIGNAL = make_patient(duration=4)[0].round(3)


def format_rows(template, values=SIGNAL):
    lines = (template.format(x=x, i=i, t=i / FS, ms=4 * i) for i, x in enumerate(values))
    return "".join(line + "\n" for line in lines)


@pytest.fixture
def read_text(tmp_path, monkeypatch):
    monkeypatch.setattr(_csv, "_CELLS_PER_CHUNK", 900)

    def write_and_read(text, fs=FS, lead=None):
        (tmp_path / "ecg.csv").write_bytes(
            text.encode("utf-8" if "\N{MINUS SIGN}" in text else "latin-1")
        )
        return read_recording(tmp_path / "ecg.csv", fs, lead)

    return write_and_read


def format_timed_rows(template, times):
    return "".join(template.format(t=t, x=x) + "\n" for t, x in zip(times, SIGNAL, strict=True))


def reverse_lines(text):
    return "\n".join(text.splitlines()[::-1])


def append_cells_from_row(row, suffix, template="{t},{x}"):
    lines = format_rows(template).splitlines()
    return "\n".join([*lines[:row], *(line + suffix for line in lines[row:])])


ROW_INDICES = np.arange(len(SIGNAL))
DATES = "2024-01-01 10:00:{t:06.3f},{x}"
ACCEPTED = {
    "numbered by pandas": "0\n" + format_rows("{x}"),
    "two numbered by pandas": "0,1\n" + format_timed_rows("{t},{x}", 1.7e9 + ROW_INDICES / FS),
    "notes that start late": "time,voltage,note\n" + append_cells_from_row(400, ",N"),
    "cells that start late": "time,voltage,hr,rr,marker\n" + append_cells_from_row(400, ",70,850"),
    "units without volts": "time,resp,ECG\ns,counts,counts\n" + format_rows("{t},1,{x}"),
    "status before the lead": "ECG status,Resp II,ECG (mV)\n" + format_rows("1,2,{x}"),
    "times by packet": "time,ecg\n" + format_timed_rows("{t:.1f},{x}", ROW_INDICES // 25 / 10),
    "times that lose a digit": format_timed_rows("{t:.6g},{x}", 9997.5 + ROW_INDICES / FS),
    "times over the hour": format_timed_rows(
        "{t[0]:.0f}:{t[1]:.3f},{x}", np.c_[divmod((3598 + ROW_INDICES / FS) % 3600, 60)]
    ),
    "bare": format_rows("{x}"),
    "header in Latin-1": "Ableitung (µV)\n" + format_rows("{x}"),
    "decimal commas": format_rows("{x}").replace(".", ","),
    "decimal commas and Unicode minus": "Lead,I\nUnit,mV\n\n"
    + format_rows("{x:.3f}").replace(".", ",").replace("-", "\N{MINUS SIGN}"),
    "semicolons": "Zeit;EKG\n" + format_rows("{t};{x}").replace(".", ","),
    "metadata above": "Name,A. B.\nSample rate,250 Hz\n\n" + format_rows("{x}"),
    "comment": "# 250\n" + format_rows("{x}"),
    "double spaced": format_rows("{x}\n"),
    "empty lines below": format_rows("{x}") + "\n\n",
    "index from pandas": ",0\n" + format_rows("{i},{x}"),
    "unnamed times": format_rows("{t:.2f}\t{x}"),
    "milliseconds": "ms,voltage\n" + format_rows("{ms},{x}"),
    "dates": "when,voltage\n" + format_rows(DATES),
    "lead by name": "time,V5,lead_II,III\n" + format_rows("{t},1,{x},2"),
    "row of units": "'sample #','V5','MLII'\n'n','mV','mV'\n" + format_rows("{i},1,{x}"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_read_recording_accepts_csv_format(read_text, case):
    assert_allclose(read_text(ACCEPTED[case]).signal, SIGNAL, atol=1e-6)


@pytest.mark.parametrize("dropout", [slice(0, 400), slice(100, 800)])
@pytest.mark.parametrize("template", ["{x}", '"{x}"', "{t},{x}", DATES])
@pytest.mark.parametrize("na_value", ["nan", "", "-"])
def test_read_recording_preserves_missing_samples(read_text, dropout, template, na_value):
    signal = SIGNAL.copy()
    signal[dropout] = np.nan
    header = "ecg\n" if "," not in template else "t,ecg\n"
    text = header + format_rows(template, signal).replace("nan", na_value)
    assert_allclose(read_text(text).signal, signal, atol=1e-6)


def test_read_recording_integer_first_row_is_data(read_text):
    assert read_text("0,1\n1,5\n2,3\n3,4\n").signal.tolist() == [1, 5, 3, 4]
    assert read_text("0\n0.5\n-1\n0.5\n").signal.tolist() == [0, 0.5, -1, 0.5]


def test_read_recording_selects_column_by_name_or_number(read_text):
    for lead in "B", "2":
        assert_allclose(
            read_text("a,b\n" + format_rows("1,{x}"), lead=lead).signal, SIGNAL, atol=1e-6
        )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (format_rows("{x}"), {"fs": None}, "sampling rate.* --fs 250"),
        (format_rows("{t},{x}"), {"fs": 360}, "means 250 Hz, not 360"),
        (format_rows("{ms},{x}"), {"fs": 500}, "means 250 Hz, not 500"),
        (format_rows(DATES), {"fs": 500}, "means 250 Hz, not 500"),
        ("time_ms,ecg\n" + format_rows("{i},{x}"), {}, "means 1000 Hz, not 250.* name it 'sample'"),
        (reverse_lines(format_rows("{t},{x}")), {}, "line 2 the time decreases"),
        (reverse_lines(format_rows(DATES)), {}, "line 2 the time decreases"),
        (format_rows("{t},{x}") * 2, {}, "line 1001 the time decreases"),
        ("a,b\n" + format_rows("{x},{x}"), {}, "--lead among 'a', 'b'"),
        ("a,b\n" + format_rows("{x},{x}"), {"lead": "II"}, "no lead is 'II'"),
        (format_rows("{x}") + "end\n", {}, "line 1001, column 1: 'end'"),
        ("uV\n" + "987\n1,234\n" * 500, {}, "'1,234' may mark decimals or thousands"),
        (",".join(map(str, SIGNAL)), {}, "one sample per row"),
        ("ecg\n" + "987\n1.234\n" * 500, {}, "line 3, column 1: in 1.234.* thousands"),
        ("Lead,II\n\n" + "27,6\n13,1\n" * 500, {}, "line 3: '27,6' may be two columns"),
        ("ecg\n" + "OFF\n" * 9 + format_rows("{x}"), {}, "line 2: 'OFF' may be a header"),
        ("t,II\n?,0.5\n" + format_rows("{t},{x}"), {}, "line 2: '.,0.5' may be a header"),
        ("t,II\n" + format_rows("{t},{x}", ["OFF", *SIGNAL]), {}, "line 2, column 2: 'OFF'"),
        ("II,V5\n1,1\n" + format_rows("OFF,{x}"), {}, "line 3, column 1: 'OFF'"),
        ("t,lead,mV\n" + format_rows("{t},II,{x}\n{t},V5,0"), {}, "line 3: .* long format"),
    ],
    ids=range(20),
)
def test_read_recording_rejects_invalid_csv(read_text, text, options, message):
    with pytest.raises(ValueError, match=f"ecg.csv: .*{message}"):
        read_text(text, **options)


def test_read_recording_selects_wfdb_lead_by_name(tmp_path, monkeypatch):
    pytest.importorskip("wfdb")
    monkeypatch.setattr(_wfdb, "_SAMPLES_PER_CHUNK", 333)
    write_record(tmp_path / "r", {"V5": -SIGNAL, "MLII": SIGNAL})
    for name in "r", "r.hea", "r.dat":
        signal, fs, lead = read_recording(tmp_path / name)
        assert (fs, lead) == (FS, "MLII")
        assert_allclose(signal, SIGNAL, atol=1e-6)
    assert_allclose(read_recording(tmp_path / "r", lead="v5").signal, -SIGNAL, atol=1e-6)
    with pytest.raises(ValueError, match="no lead is 'V1'.* 'V5', 'MLII'"):
        read_recording(tmp_path / "r", lead="V1")
    with pytest.raises(ValueError, match="250 Hz, not 360"):
        read_recording(tmp_path / "r", 360)


def test_read_beat_labels_converts_annotation_rate(tmp_path):
    wfdb = pytest.importorskip("wfdb")
    write_record(tmp_path / "r", {"II": SIGNAL})
    annotations = wfdb.Annotation("r", "atr", np.array([400, 3600]), symbol=["N", "V"], fs=4 * FS)
    wfdb.write_annotations(tmp_path / "r.atr", annotations)
    assert read_beat_labels(tmp_path / "r", len(SIGNAL), FS)[0].tolist() == [100, 900]


def test_read_recording_multi_frequency_lead_has_own_rate(tmp_path, monkeypatch):
    wfdb = pytest.importorskip("wfdb")
    monkeypatch.setattr(_wfdb, "_SAMPLES_PER_CHUNK", 333)
    names = {"channel_names": ["Resp", "II"], "units": ["mV", "mV"]}
    layout = {"kind": "physical", "formats": "16", "samples_per_frame": [1, 2]}
    wfdb.write_signals(tmp_path / "r", [-SIGNAL[::2], SIGNAL], fs=FS / 2, **layout, **names)
    annotations = wfdb.Annotation("r", "atr", np.array([100, 450]), symbol=["N", "?"])
    wfdb.write_annotations(tmp_path / "r.atr", annotations)
    signal, fs, _ = read_recording(tmp_path / "r")
    assert fs == FS
    assert_allclose(signal, SIGNAL, atol=1e-3)
    peaks, labels = read_beat_labels(tmp_path / "r", len(signal), fs)
    assert (peaks.tolist(), labels.tolist()) == ([200, 900], ["N", "Q"])


def test_read_recording_joins_segments(tmp_path):
    pytest.importorskip("wfdb")
    write_record(tmp_path / "r_1", {"II": SIGNAL[:400]})
    write_record(tmp_path / "r_2", {"II": SIGNAL[400:]})
    (tmp_path / "r.hea").write_text("r/2 1 250 1000\nr_1 400\nr_2 600\n")
    (record,) = _wfdb.list_records(tmp_path)
    assert_allclose(read_recording(record).signal, SIGNAL, atol=1e-6)


def test_read_recording_selects_edf_lead(tmp_path, monkeypatch):
    edfio = pytest.importorskip("edfio")
    monkeypatch.setattr(_files, "_EDF_RECORDS_PER_CHUNK", 3)
    signals = [
        edfio.EdfSignal(SIGNAL[:400], 100, label="EEG Fpz-Cz", physical_dimension="uV"),
        edfio.EdfSignal(SIGNAL, FS, label="ECG II", physical_dimension="mV"),
    ]
    edfio.Edf(signals).write(tmp_path / "night.EDF")
    signal, fs, lead = read_recording(tmp_path / "night.EDF")
    assert (fs, lead) == (FS, "ECG II")
    assert_allclose(signal, SIGNAL, atol=1e-3)
    assert read_recording(tmp_path / "night.EDF", lead="1").fs == 100
    (tmp_path / "text.edf").write_text("0.1\n" * 99)
    with pytest.raises(ValueError, match="text.edf is not a valid EDF file"):
        read_recording(tmp_path / "text.edf")
