"""The direct multi-step model, which is the ensemble's smoothing candidate.

It is one global model of all series. It forecasts each lead time ``h`` from a window of the series'
latest rows, without feeding forecasts back::

    forecast[h] = factor[h] * adjusted[h] + offset[h]
    adjusted[h] = base_forecast[h] + correction_weight * scale[h] * (basis_terms[h] @ term_weights)
    term_weights = inputs(statistics) @ (prior coefficients + fitted offsets)

``factor`` and ``offset`` are the effect of the future covariates and the calendar, from a
hierarchical regression (`covariates`); it is removed from the window first. ``base_forecast`` is an
ensemble of exponential smoothers on the cleaned, seasonally adjusted window, times its seasonal
profiles. ``basis_terms`` are candidate corrections, such as the long-run drift or the previous
period's deviation, and ``statistics`` summarize the window (`features`). Both are in units of
``scale``, the recent mean absolute change, so series of any magnitude share one model. The term
weights are a linear readout of the statistics and of fixed random ReLU features of them
(`readout`), which makes this a varying-coefficient model. The readout is a ridge regression with a
pseudo-Huber loss (`training`), shrunk towards coefficients that were fitted on simulated series
(`prior`, `simulation`). ``correction_weight`` is 1 unless the window is nearly noise-free. An
optional autoregression corrects the first lead times, and a second readout predicts the error
scale, which gives the prediction intervals (`intervals`).

Start reading at `fitting.fit_direct_model` and `model.DirectModel.predict_distribution`.

Each tuned constant is defined where it is read. In their comments, "the development backtests" are
forecasts inside the training spans of the M3, Tourism, M4 hourly and NN5 sets, of Tourism summed to
quarters and years, and of hourly and daily ETTh1. `prior.npz` must be rebuilt after any change to
`features` or `simulation`, or to the random layer, the scale terms or the losses in `readout`.
"""

from .fitting import fit_direct_model
from .model import DirectModel

__all__ = ["DirectModel", "fit_direct_model"]
