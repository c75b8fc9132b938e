"""Random sequences of unequal lengths, and the tolerance of each dtype."""

import numpy as np
import pytest

parametrize_precision = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-4)]
)


def make_ragged_sequences(lengths, n_channels=1, dtype="f8"):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(length, n_channels)).astype(dtype) for length in lengths]
