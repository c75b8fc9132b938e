"""``python -m sklearn_esn``."""

import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from sklearn_esn import __main__ as command
from sklearn_esn.datasets import make_heartbeats

X, y = make_heartbeats(200, random_state=0)


def write_csv(directory, labels, values=X):
    path = directory / "beats.csv"
    np.savetxt(path, np.column_stack([values[: len(labels)], labels]), delimiter=",")
    return str(path)


def parse_confusion_matrix(report):
    header, *rows = report.split("predicted one):\n")[1].splitlines()
    return header.split(), np.array([row.split()[1:] for row in rows], dtype=int)


def parse_score(report, name):
    return float(re.search(f"{name}: (.*)", report)[1])


def test_main_classifies_synthetic_beats(monkeypatch, capsys):
    monkeypatch.setattr(command, "make_heartbeats", partial(make_heartbeats, 500))
    command.main([])
    report, progress = capsys.readouterr()
    assert "500 generated beats" in report
    assert "stratified by class, 400 training and 100 test" in report
    assert "Iteration" not in report
    assert "epoch" in progress

    labels, matrix = parse_confusion_matrix(report)
    assert labels == list("01234")
    assert matrix.sum(axis=1).tolist() == [72, 6, 10, 3, 9]
    f1 = 2 * matrix.diagonal() / (matrix.sum(axis=0) + matrix.sum(axis=1))
    assert parse_score(report, "Accuracy") == pytest.approx(matrix.trace() / 100, abs=1e-4)
    assert parse_score(report, "Macro-F1") == pytest.approx(f1.mean(), abs=1e-4)
    assert parse_score(report, "Accuracy") > 0.85


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("labels", "test_counts"), [([0, 0, 3], [1, 0]), ([1] * 10 + [2, 2, 7], [2, 1, 0])]
)
def test_main_handles_tiny_files_and_singleton_classes(tmp_path, capsys, labels, test_counts):
    path = write_csv(tmp_path, labels)
    command.main([path])
    report = capsys.readouterr().out
    assert path in report
    assert f"Class {labels[-1]} has one beat" in report
    assert parse_confusion_matrix(report)[1].sum(axis=1).tolist() == test_counts


@pytest.mark.parametrize(
    ("labels", "values", "message"),
    [
        ([0, 0, 0], X, "another class"),
        ([0, 1], X, "none to test"),
        ([0, 1, 0.5], X, "line 3"),
        ([0, 1, 1], X[:, 1:], "187 column"),
        ([0, 1, 1], np.c_[X[:, 1:] + 0.5, X[:, 0] * 1e300], "too large"),
    ],
)
def test_main_invalid_data_exits_with_one_line(tmp_path, labels, values, message):
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{message}[^\n]*$"):
        command.main([write_csv(tmp_path, labels, values)])


def test_main_interrupted_training_prints_no_scores(tmp_path, monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(command.MLPClassifier, "_backprop", raise_interrupt)
    with pytest.raises(SystemExit, match="130"):
        command.main([write_csv(tmp_path, y[:30])])
    assert "Accuracy" not in capsys.readouterr().out


def test_module_fails_without_traceback(tmp_path):
    arguments = [sys.executable, "-m", "sklearn_esn", str(tmp_path / "absent.csv")]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*absent\.csv does not exist.*\n", result.stderr)
