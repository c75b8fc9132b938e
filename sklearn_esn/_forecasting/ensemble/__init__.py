"""The ensemble, which `StreamForecaster` uses for noisy series.

Its forecast is a weighted mean of a few candidates: the smoothing model of `direct` with and
without its covariates and its seasonality, a nonlinear reservoir (`reservoir`, `features`), the
last value and the seasonal naive forecast. Rolling backtests at the full horizon give the weights
and the prediction intervals (`combination`). Without backtests, the smoothing model has all weight.

Start reading at `fitting.fit_ensemble_model` and `model.EnsembleModel._forecast_batch`.

In the comments on tuned constants, "the development backtests" are those of `direct`, and forecasts
inside the training spans of the GIFT-Eval and fev-bench tasks in doc/results/forecasting.rst.
"""

from .fitting import count_backtest_steps, fit_ensemble_model
from .model import EnsembleModel

__all__ = ["EnsembleModel", "count_backtest_steps", "fit_ensemble_model"]
