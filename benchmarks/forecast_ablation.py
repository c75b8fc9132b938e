"""Ablation of the direct forecaster: its prior, its training, its random units, and recurrence.

    python benchmarks/forecast_ablation.py DIRECTORY

DIRECTORY is as for competitions.py. The mean MASE is from backtests within the training data. All
priors here are fitted on the same simulations, which are fewer than those of the shipped prior.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from competitions import Competition
from timing import print_row

from sklearn_esn._data.panel import FutureCovariates, PanelData
from sklearn_esn._forecasting.direct import fit_direct_model
from sklearn_esn._forecasting.direct.readout import RandomLayer
from sklearn_esn._forecasting.direct.simulation import N_UNITS, fit_prior, simulate_training_set
from sklearn_esn._forecasting.protocol import ForecastTask

N_SIMULATIONS = 40_000
N_RECURRENT_UNITS = 64
N_DIFFERENCES = 12


@dataclass(frozen=True)
class RecurrentLayer(RandomLayer):
    """The random layer, extended by an echo state network over the latest first differences."""

    recurrent_weights: np.ndarray
    input_weights_and_bias: np.ndarray  # (2, N_RECURRENT_UNITS)

    def compute_inputs(self, features, dtype=np.float32):
        input_weights, bias = self.input_weights_and_bias
        differences = -np.diff(features.lags[:, :N_DIFFERENCES], prepend=np.float32(0))
        state = np.zeros((len(differences), N_RECURRENT_UNITS), dtype)
        for inputs in differences.T[::-1]:
            state = np.tanh(state @ self.recurrent_weights + inputs[:, None] * input_weights + bias)
        return np.hstack([super().compute_inputs(features, dtype), state / N_RECURRENT_UNITS**0.5])


def evaluate_prior(dataset, prior, is_trained):
    """Return the mean MASE. Unless `is_trained`, the weights learned from `dataset` are zeroed."""
    n_series, horizon = dataset.test.shape
    values = np.concatenate(dataset.train)[:, None]
    panel = PanelData(
        values,
        np.array([len(series) for series in dataset.train]),
        static_covariates=np.empty((n_series, 0)),
        calendar=np.empty((len(values), 0)),
    )
    periods = {1: (), 24: None}.get(dataset.season, (dataset.season,))
    task = ForecastTask(horizon, target_channels=(0,), seasonal_periods=periods)
    model, _ = fit_direct_model(panel, task, prior)
    state = model.compute_state(panel)
    if not is_trained:
        offsets = zero_point_coef(model.weight_offsets)
        model = replace(model, weight_offsets=offsets, lag_readouts=[])
    empty = np.empty((n_series, horizon, 0))
    return dataset.compute_mase(model.forecast(state, FutureCovariates(empty, empty))[:, :, 0])


def zero_point_coef(term_weights):
    return replace(term_weights, point_coef=np.zeros_like(term_weights.point_coef))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    paths = sorted(parser.parse_args().directory.glob("*.npz"))
    datasets = [Competition.from_file(path, drop_test=True) for path in paths]
    rng = np.random.default_rng(0)
    features, targets, weights = simulate_training_set(N_SIMULATIONS, rng)
    layer = RandomLayer.draw_units(features.statistics, N_UNITS, rng)
    empty_layer = RandomLayer.draw_units(features.statistics, 0, rng)
    gaussian = rng.standard_normal((N_RECURRENT_UNITS, N_RECURRENT_UNITS), np.float32)
    recurrent_layer = RecurrentLayer(
        **vars(layer),
        recurrent_weights=0.9 * np.linalg.qr(gaussian)[0],
        input_weights_and_bias=rng.normal(0, 0.3, (2, N_RECURRENT_UNITS)).astype("f4"),
    )
    prior = fit_prior(layer, features, targets, weights)
    zero_prior = replace(prior, term_weights=zero_point_coef(prior.term_weights))
    variants = {  # the prior, and whether the model is trained on the dataset
        "full model": (prior, True),
        "with recurrent units": (fit_prior(recurrent_layer, features, targets, weights), True),
        "without random units": (fit_prior(empty_layer, features, targets, weights), True),
        "without the prior": (zero_prior, True),
        "prior only": (prior, False),
        "base forecast only": (zero_prior, False),
    }
    print_row("", *(path.stem[:13] for path in paths), "geom. mean", label_width=26)
    for name, (variant_prior, is_trained) in variants.items():
        scores = [evaluate_prior(dataset, variant_prior, is_trained) for dataset in datasets]
        cells = [f"{value:.3f}" for value in (*scores, np.exp(np.log(scores).mean()))]
        print_row(name, *cells, label_width=26)


if __name__ == "__main__":
    main()
