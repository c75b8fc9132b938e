import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import sparse
from support.ragged import make_ragged_sequences

from sklearn_esn import ReservoirTransformer


@pytest.mark.parametrize(("n_units", "window"), [(9000, 1), (70_000, 1), (5, 70_000)])
def test_packing_supports_columns_beyond_16_bits(n_units, window):
    rng = np.random.default_rng(0)
    model = ReservoirTransformer(
        n_units,
        spectral_radius=None,
        density=min(1, 2 / n_units),
        input_weights=sparse.csr_array(
            rng.normal(size=(n_units, window)) * (rng.random((n_units, window)) < 0.5) / window**0.5
        ),
        pooling="last",
        random_state=0,
    )
    sequences = make_ragged_sequences([3 * window] * 4)
    expected = reference.compute_features(model.fit(sequences), sequences[0])
    assert_allclose(model.transform(sequences)[0], expected, atol=1e-10)
    assert_allclose(model.transform(sequences[:1])[0], expected, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("topology", ["random", "independent", "ring", "delay_line"])
@pytest.mark.parametrize("n_units", [104, 131])
def test_access_modes_match_reference_in_both_tile_widths(n_units, topology, dtype):
    sequences = make_ragged_sequences([300, 41, 23, 290, 8], 2, dtype)
    model = ReservoirTransformer(
        n_units,
        topology=topology,
        leak_rate=(0.2, 1.0),
        activation="softsign",
        window=1,
        pooling=("mean", "max", "roughness", "power", "last"),
        random_state=0,
    ).fit(sequences)
    batch_features = model.transform(sequences)
    for sequence, features in zip(sequences, batch_features, strict=True):
        assert_allclose(features, reference.compute_features(model, sequence), atol=3e-5)
        np.testing.assert_array_equal(model.transform([sequence])[0], features)
