"""
Backtesting demand forecasts with exogenous variables
=====================================================

One global model forecasts 60 synthetic items from a table in long format. The series have weekly
seasonality and different start dates, and promotions are an exogenous variable. Each colored line
is a two-week forecast by a model that was fitted only on earlier data (rolling-origin evaluation).
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_esn import StreamForecaster, plotting

rng = np.random.default_rng(0)
days = pd.date_range("2024-01-01", periods=210)
weekday_effect = np.resize([0.8, 0.8, 0.9, 1, 1.3, 1.6, 0.6], len(days))
tables = []
for item, base_demand in enumerate(np.geomspace(0.5, 80, 60)):
    promotion = (rng.random(len(days) // 3) < 0.12).repeat(3)
    sales = rng.poisson(base_demand * weekday_effect * (1 + 0.8 * promotion))
    table = pd.DataFrame({"item": item, "day": days, "sales": sales, "promotion": promotion})
    tables.append(table[rng.integers(100) :])

model = StreamForecaster(horizon=14, id_column="item", exog_columns=["promotion"], random_state=0)
results = model.backtest(pd.concat(tables), n_origins=4)
coverage = results["truth"].between(results["lower"], results["upper"]).mean()
total_ratio = results["forecast"].sum() / results["truth"].sum()
print(f"Coverage of the 90% prediction intervals: {coverage:.0%}")
print(f"Total forecast / total sales: {total_ratio:.1%}")

_, axes = plt.subplots(2, figsize=(8, 5), sharex=True, layout="constrained")
for ax, item in zip(axes, (55, 10), strict=True):
    plotting.BacktestDisplay(results, series=item).plot(ax)
    ax.set_ylabel(f"Item {item}")
plt.show()
