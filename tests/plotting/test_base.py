import subprocess
import sys

import numpy as np
from numpy.testing import assert_array_equal
from support.plots import get_legend_labels

from sklearn_esn import diagnostics, plotting


def test_import_does_not_load_matplotlib():
    script = (
        "import sys, sklearn_esn as esn; esn.plotting.StatesDisplay, esn.diagnostics.report; "
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_plot_on_shared_axes(model):
    first = plotting.MemoryCurveDisplay.from_estimator(model, max_lag=9, name="leaky")
    curve = diagnostics.memory_curve(model, max_lag=9)
    assert_array_equal(first.line_.get_data(), [np.arange(1, 10), curve])
    second = plotting.MemoryCurveDisplay([1, 0.5]).plot(first.ax_)
    assert second.figure_ is first.figure_
    assert get_legend_labels(second) == [f"leaky (capacity {curve.sum():.1f})", "Capacity 1.5"]
