import re

import numpy as np
import pandas as pd
import pytest
from support.recordings import FS, get_small_classifier, make_patient, write_patients, write_record

from sklearn_esn.__main__ import main
from sklearn_esn.ecg import _classifier, save_model

pytest.importorskip("wfdb")

SIGNAL, PEAKS, LABELS = make_patient()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_classifier, "N_SYNTHETIC_PATIENTS", 5)
    (tmp_path / "records").mkdir()
    write_record(tmp_path / "new", {"II": SIGNAL})
    np.savetxt("new.csv", 1000 * SIGNAL, fmt="%d")


@pytest.fixture
def saved_model():
    save_model(get_small_classifier(), "model")


def parse_accuracy(report):
    return float(re.search("Accuracy: (.*)", report)[1])


def test_main_trains_and_labels_new_patient(tmp_path, capsys):
    y = write_patients(tmp_path / "records", [1, 2, 3])
    main(["records", "--save", "model"])
    report, progress = capsys.readouterr()
    assert f"{len(y)} beats of 3 subject" in report
    assert re.findall(r"^ +(\d) +\d+ +[01]\.", report, re.M) == ["1", "2", "3"]
    assert parse_accuracy(report) > 0.9
    assert "Training" in progress

    for recording in ["new"], ["new.csv", "--fs", str(FS)]:
        main([*recording, "--model", "model", "--output", "beats.csv"])
        table = pd.read_csv("beats.csv")
        assert list(table)[:4] == ["sample", "time", "label", "probability"]
        assert abs(table["time"] - PEAKS / FS).max() < 0.1
        assert np.mean(table["label"] == LABELS) > 0.95
        report = capsys.readouterr().out
        assert re.search(f"V +{(table['label'] == 'V').sum()}\n", report)
        assert "no medical device" in report


def test_main_scores_each_patient_held_out(tmp_path, capsys):
    write_patients(tmp_path / "records", [1])
    write_record(tmp_path / "records" / "2", {"II": SIGNAL}, FS, PEAKS, ["Q"] * len(PEAKS))
    main(["records"])
    assert re.search(rf"2 +{len(PEAKS)} +0\.000", capsys.readouterr().out)


def test_main_single_patient_saves_model_without_scores(tmp_path, capsys):
    write_patients(tmp_path / "records", [1])
    with pytest.raises(SystemExit, match="need two patients"):
        main(["records"])
    main(["records", "--save", "model"])
    assert "no scores" in capsys.readouterr().out
    assert (tmp_path / "model").exists()


def test_main_scores_model_on_directory(tmp_path, capsys, saved_model):
    write_patients(tmp_path / "records", [100, 101])
    main(["records", "--model", "model"])
    assert parse_accuracy(capsys.readouterr().out) > 0.95


def test_main_reports_unreadable_time_and_plots_strip(tmp_path, capsys, saved_model):
    pytest.importorskip("matplotlib").use("agg")
    np.savetxt("new.csv", np.r_[SIGNAL, np.zeros(20 * FS)])
    main(["new.csv", "--model", "model", "--fs", "250", "--plot", "strip.png", "--start", "85"])
    assert re.search(r"Unreadable: 20\.\d s flat", capsys.readouterr().out)
    assert (tmp_path / "strip.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.csv --model model", "sampling rate.* --fs"),
        ("new.csv --model model --fs 1000", "heart rate .* implausible"),
        ("new.csv --model new.csv --fs 250", "not a heartbeat model"),
        ("new.csv", "--model and --fs"),
        ("new", "RECORDING --model MODEL"),
        ("--save other", "DIRECTORY --save MODEL"),
        ("records --output beats.csv", "--output does not apply"),
        ("new --model model --output new.dat", "would be overwritten"),
        ("new --model model --output model", "would be overwritten"),
        ("new --model model --output beats.xlsx", "not a workbook. Name it beats.csv"),
        ("records --save absent/model", "directory that exists"),
    ],
)
def test_main_invalid_arguments_exit_with_one_line(saved_model, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{message}[^\n]*$"):
        main(arguments.split())
