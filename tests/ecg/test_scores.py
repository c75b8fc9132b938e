import numpy as np
import pandas as pd
import pytest

from sklearn_esn.ecg._scores import match_beats, print_scores_by_patient


def test_print_scores_counts_missed_and_false_beats_as_errors(capsys):
    pytest.importorskip("wfdb")
    labels = pd.DataFrame(
        {"sample": [110, 205, 350, 400, 500], "label": list("NVVVQ"), "unreadable": [""] * 5}
    )
    labels.loc[4, "unreadable"] = "flat"
    y_true, y_pred = match_beats(
        np.array([100, 200, 300, 400]), np.array(list("NSVV")), labels, 100
    )
    assert ("".join(y_true), "".join(y_pred)) == ("NSVV-", "NV-VV")

    print_scores_by_patient(y_true, y_pred, np.array([7, 7, 8, 8, 8]))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "7 2 0.500 1 0.000 - 0 - 0.000" in lines
    assert "V 2 0.500 0.333 0.400" in lines
    assert "Beats that were found: 0.7500" in lines
    assert "Accuracy: 0.5000" in lines
