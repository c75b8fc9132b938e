import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.forecasts import (
    LIBRARIES,
    convert_table,
    make_sales_forecaster,
    make_sales_table,
    split_by_day,
)
from support.plots import X, get_legend_labels

from sklearn_esn import NVARTransformer, StreamForecaster, diagnostics, plotting


@pytest.mark.parametrize("as_frame", [False, True])
def test_forecast_display_selects_channel(as_frame):
    data = np.column_stack([X[:, 0], np.sin(np.arange(300) / 3), X[:, 0] + X[:, 1] / 9])
    if as_frame:
        times = pd.date_range("2020", periods=300)
        table = pd.DataFrame(data, times, ["u", "a", "b"])
        history = table[:290]
        future = table[290:][["u"]]
        actual = table[290:]
    else:
        times = np.arange(-289, 11)
        history = data[:290]
        future = data[290:, :1]
        actual = data[290:, 1:]
    model = StreamForecaster(NVARTransformer(), exog_columns=[0]).fit(history)
    channel = "b" if as_frame else 1
    display = plotting.ForecastDisplay.from_estimator(
        model, 10, history=history, future=future, actual=actual, channel=channel, coverage=0.8
    )
    assert get_legend_labels(display) == ["History", "Actual", "Forecast", "80% interval"]
    history_line, actual_line, forecast_line = display.ax_.lines
    assert_array_equal(history_line.get_xdata(), times[240:290])
    assert_array_equal(forecast_line.get_xdata(), times[290:])
    assert_array_equal(np.append(history_line.get_ydata(), actual_line.get_ydata()), data[240:, 2])
    forecast = np.asarray(model.forecast(10, history, future))
    assert_allclose(forecast_line.get_ydata(), forecast[:, 1])
    lower, upper = np.array(model.forecast_interval(10, 0.8, history, future))[:, :, 1]
    band_values = display.band_.get_paths()[0].vertices[:, 1]
    assert_allclose([band_values.min(), band_values.max()], [lower.min(), upper.max()])
    with pytest.raises(ValueError, match="channel must be the name or position.*got 'u'"):
        plotting.ForecastDisplay.from_estimator(model, 10, future=future, channel="u")
    assert "divergence" not in diagnostics.report(model, history).problems


@pytest.mark.parametrize("library", LIBRARIES)
def test_forecast_display_selects_series_of_long_table(library):
    table = make_sales_table(67)
    past, future = (
        convert_table(part.sample(frac=1, random_state=0), library)
        for part in split_by_day(table, 60)
    )
    model = make_sales_forecaster().fit(past)
    inputs = {"history": past, "future": future, "actual": future}
    with pytest.raises(ValueError, match="Pass its id or position as series"):
        plotting.ForecastDisplay.from_estimator(model, 7, **inputs)
    display = plotting.ForecastDisplay.from_estimator(model, 7, series="b", **inputs)
    history_line, actual_line, forecast_line = display.ax_.lines
    observed = np.append(history_line.get_ydata(), actual_line.get_ydata())
    assert_array_equal(observed, table["sales"][77:134])
    assert_array_equal(forecast_line.get_xdata(), table["day"][127:134])
    assert_allclose(forecast_line.get_ydata(), actual_line.get_ydata(), rtol=0.06)


@pytest.mark.parametrize("library", LIBRARIES)
def test_backtest_display_has_one_line_per_origin(library):
    table = make_sales_table(67)
    display = plotting.BacktestDisplay.from_estimator(
        make_sales_forecaster(), convert_table(table, library), n_origins=2, series="b"
    )
    assert get_legend_labels(display) == ["Actual", "Forecast"]
    assert len(display.bands_) == 2
    assert_array_equal(display.ax_.lines[0].get_ydata(), table["sales"][120:134])
    assert_array_equal(display.lines_[1].get_xdata(), table["day"][127:134])
    assert_allclose(display.lines_[1].get_ydata(), table["sales"][127:134], rtol=0.06)
    with pytest.raises(ValueError, match="no row whose id is 'z'"):
        plotting.BacktestDisplay(display.table, series="z").plot()


@pytest.mark.parametrize("library", LIBRARIES)
def test_components_display_stacks_components_of_one_series(library):
    past, future = (convert_table(part, library) for part in split_by_day(make_sales_table(67), 60))
    model = make_sales_forecaster(target_columns="sales").fit(past)
    display = plotting.ForecastComponentsDisplay.from_estimator(model, 7, future=future, series="b")
    assert_allclose(
        display.line_.get_ydata(), np.asarray(model.forecast(7, None, future)["sales"])[7:14]
    )
    effects = np.asarray(model.forecast_components(7, future=future)["sales_offer"])[7:14]
    assert_allclose(display.bars_[1].datavalues, effects)
    assert set(get_legend_labels(display)) == {"level", "seasonality", "offer", "Forecast"}
    with pytest.raises(ValueError, match="plots one series"):
        plotting.ForecastComponentsDisplay.from_estimator(model, 7, future=future)


def test_components_display_selects_channel_of_array():
    model = StreamForecaster(random_state=0).fit(X[:60])
    display = plotting.ForecastComponentsDisplay.from_estimator(model, 3, channel=1)
    assert_array_equal(display.line_.get_xdata(), [1, 2, 3])
    assert_allclose(display.line_.get_ydata(), model.forecast(3)[:, 1])
