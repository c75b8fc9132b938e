import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support.anomalies import fit_detector, make_waves

from sklearn_esn.plotting import AnomalyDisplay


def test_anomaly_display_shades_the_steps_above_the_threshold():
    display = AnomalyDisplay(np.arange(7), [0, 3, 3, 0, 2, 0, 3], threshold=2).plot()
    assert [(span.get_x(), span.get_width()) for span in display.spans_] == [(1, 1), (6, 0)]
    with pytest.raises(ValueError, match="scores has shape"):
        AnomalyDisplay([1, 2], [1]).plot()


@pytest.mark.parametrize("make_index", [pd.date_range, pd.period_range])
def test_anomaly_display_from_estimator_plots_the_anomalous_channel(make_index):
    table = pd.DataFrame(make_waves(1500, 2), make_index("2020-01-01", periods=1500), ["a", "b"])
    table.iloc[1200, 1] += 3
    detector = fit_detector(table[:1000])
    X = table[1000:]
    display = AnomalyDisplay.from_estimator(detector, X)
    assert_array_equal(display.line_.get_ydata(), X["b"])
    assert_array_equal(display.score_line_.get_ydata(), detector.score_anomalies(X))
    assert len(display.spans_) == len(detector.find_anomalies(X)) > 0
    assert AnomalyDisplay.from_estimator(detector, X, channel="a").ax_.get_ylabel() == "a"
    with pytest.raises(ValueError, match="channel must be one of"):
        AnomalyDisplay.from_estimator(detector, X, channel="c")
    with pytest.raises(ValueError, match="plots one series"):
        AnomalyDisplay.from_estimator(detector, [X])
