import numpy as np
import pandas as pd
import pytest

from sklearn_esn.ecg import plot_strip

figure = pytest.importorskip("matplotlib.figure")

LABELS = pd.DataFrame(
    [(1, "N", "", None), (20, "V", "", None), (21, "N", "", None), (23, "Q", "flat", 40.0)],
    columns=["time", "label", "unreadable", "until"],
)


def test_plot_strip_starts_before_first_abnormal_beat():
    ax = plot_strip(np.arange(6000), 100, LABELS, ax=figure.Figure().subplots())
    assert ax.lines[0].get_ydata().tolist() == list(range(1700, 2700))
    texts = [(text.get_text(), text.get_position()[0]) for text in ax.texts]
    assert texts == [("V", 20), ("N", 21), ("flat", 25)]


def test_plot_strip_rejects_start_past_end():
    with pytest.raises(ValueError, match="lasts 60 s"):
        plot_strip(np.arange(6000), 100, LABELS, start=61)
