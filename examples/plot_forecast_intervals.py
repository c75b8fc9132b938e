"""
Forecasting with prediction intervals
=====================================

This monthly series has a trend and multiplicative seasonality. The forecaster infers the seasonal
period from the dates, extends the date index, and calibrates its prediction intervals on its own
forecast errors.

To use your own series, pass a CSV file with dates in the first column and values in the last.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_esn import StreamForecaster

if sys.argv[1:]:
    series = pd.read_csv(sys.argv[1], index_col=0, parse_dates=True).iloc[:, -1]
else:
    rng = np.random.default_rng(0)
    months = np.arange(192)
    trend = np.cumsum(rng.normal(0.008, 0.01, len(months)))
    seasonality = 0.2 * np.sin(months * np.pi / 6) + 0.1 * (months % 12 == 11)
    values = 100 * np.exp(trend + seasonality + rng.normal(0, 0.03, len(months)))
    series = pd.Series(values, pd.date_range("2005", periods=len(months), freq="MS"))

model = StreamForecaster(horizon=24, random_state=0).fit(series.iloc[:-24])
forecast = model.forecast(24)
print(f"seasonal period {model.season_}, backtest MAE {-model.validation_score_:.1f}")

_, ax = plt.subplots(figsize=(8, 4), layout="constrained")
for coverage, opacity in [(0.9, 0.2), (0.5, 0.4)]:
    lower, upper = model.forecast_interval(24, coverage)
    label = f"{coverage:.0%} prediction interval"
    ax.fill_between(forecast.index, lower, upper, color="C0", alpha=opacity, lw=0, label=label)
ax.plot(forecast, label="forecast")
ax.plot(series.iloc[-84:], "k.-", linewidth=0.7, markersize=3, label="observed")
ax.legend(loc="upper left")
plt.show()
