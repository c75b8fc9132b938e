"""Plots of reservoirs, forecasts and anomalies, following scikit-learn's Display API.

`from_estimator` computes and plots; the constructor takes precomputed values. Plotting requires
matplotlib, which is imported only then.
"""

from ._anomaly import AnomalyDisplay
from ._diagnostics import (
    AttributionDisplay,
    EigenvalueDisplay,
    FadingDisplay,
    MemoryCurveDisplay,
    StateNormDisplay,
    StatesDisplay,
)
from ._forecast import BacktestDisplay, ForecastComponentsDisplay, ForecastDisplay

__all__ = [
    "AnomalyDisplay",
    "AttributionDisplay",
    "BacktestDisplay",
    "EigenvalueDisplay",
    "FadingDisplay",
    "ForecastComponentsDisplay",
    "ForecastDisplay",
    "MemoryCurveDisplay",
    "StateNormDisplay",
    "StatesDisplay",
]
