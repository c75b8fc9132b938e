"""The pretrained readouts towards which a fit is shrunk. `simulation` builds them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..._persistence import serializable
from .features.extraction import ForecastFeatures, count_basis_terms
from .readout import RandomLayer, TermWeights

PRIOR_FILE = Path(__file__).with_name("prior.npz")
# The key in PRIOR_FILE of each field of the two records.
_LAYER_KEYS = {"mean": "mean", "std": "deviation", "weights": "weights", "bias": "bias"}
_TERM_WEIGHT_KEYS = {"point_coef": "point", "scale_coef": "spread"}


@serializable
@dataclass(frozen=True)
class Prior:
    """The random layer, and its readouts as fitted on simulated series only."""

    layer: RandomLayer
    term_weights: TermWeights

    def predict_correction(
        self, inputs: np.ndarray, features: ForecastFeatures, is_mean: np.ndarray
    ) -> np.ndarray:
        """Return the base forecast's correction. With many zeros, the base is the better mean."""
        weight = (1 - is_mean * features.zero_fraction).astype(inputs.dtype)
        correction = self.term_weights.predict_correction(inputs, features.basis_terms, is_mean)
        return weight[:, None] * correction

    def check_state(self) -> None:
        self.term_weights.check_shapes(self.layer.n_outputs, count_basis_terms(2))


@functools.cache
def load_prior(path: Path = PRIOR_FILE) -> Prior:
    """Read a file that `save_prior` wrote."""
    with np.load(path) as file:
        return Prior(
            RandomLayer(**{field: file[key] for field, key in _LAYER_KEYS.items()}),
            TermWeights(**{field: file[key] for field, key in _TERM_WEIGHT_KEYS.items()}),
        )


def save_prior(prior: Prior, path: Path) -> None:
    """Write `prior` as a compressed NumPy archive."""
    arrays = {key: getattr(prior.layer, field) for field, key in _LAYER_KEYS.items()}
    arrays |= {key: getattr(prior.term_weights, field) for field, key in _TERM_WEIGHT_KEYS.items()}
    np.savez_compressed(path, **arrays)
