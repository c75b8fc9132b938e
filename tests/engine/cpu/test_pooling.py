"""Pooled features, compared with the NumPy reference implementation."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.networks import fit_stream_transformer
from support.ragged import make_ragged_sequences, parametrize_precision

from sklearn_esn import ReservoirTransformer, StreamTransformer
from sklearn_esn._data.ragged import RaggedArray
from sklearn_esn._engine import DivergenceError, FeatureActivation, PoolingConfig, pool_sequences
from sklearn_esn._engine.cpu import pooling, tiles
from sklearn_esn.datasets import make_heartbeats

MEAN_POOLING = PoolingConfig(
    is_centered=False, stride=1, washout=0, n_segments=1, poolings=("mean",), is_bidirectional=False
)


@parametrize_precision
@pytest.mark.parametrize("topology", ["random", "independent"])
def test_transform_matches_published_heartbeat_reservoir(dtype, tolerance, topology):
    beats = make_heartbeats(35, random_state=0)[0].astype(dtype)
    model = ReservoirTransformer(
        reservoir_size=625,
        density=0.1,
        activation="relu",
        topology=topology,
        window=25,
        pooling="last",
        bias_scaling=0,
        standardize_input=False,
        random_state=0,
    ).fit(beats)
    W = model.recurrent_weights_.toarray()
    W_in = model.input_weights_
    state = np.zeros((625, len(beats)))
    for window in np.split(np.pad(beats, [(0, 0), (0, 13)]), 8, axis=1):
        state = np.maximum(W @ state + W_in @ window.T, 0)

    features = model.transform(beats)
    assert features.dtype == dtype
    assert_allclose(features, state.T, atol=tolerance, rtol=0)
    assert (W != 0).mean() == pytest.approx(0.1, abs=0.002)
    assert np.abs(np.linalg.eigvals(W)).max() == pytest.approx(0.9, abs=1e-4)
    assert -1 <= W_in.min() < -0.99 < 0.99 < W_in.max() <= 1


@given(
    lengths=st.lists(st.integers(1, 40) | st.integers(250, 600), min_size=1, max_size=12),
    n_channels=st.integers(1, 3),
    params=st.fixed_dictionaries(
        {
            "reservoir_size": st.integers(1, 20),
            "activation": st.sampled_from(sorted(reference.ACTIVATIONS)),
            "leak_rate": st.sampled_from([1.0, 0.3, (0.01, 1.0)]),
            "window": st.sampled_from(["multiscale", 1, 2, 7]),
            "stride": st.sampled_from(["auto", 1, 3, 9]),
            "segments": st.integers(1, 5),
            "washout": st.sampled_from([0, 0, 5]),
        }
    ),
)
def test_all_poolings_match_reference(lengths, n_channels, params):
    sequences = make_ragged_sequences(np.add(lengths, 4 * params["washout"]), n_channels)
    model = ReservoirTransformer(
        pooling=tuple(reference.POOLINGS), spectral_radius=0.5, random_state=0, **params
    )
    features = model.fit_transform(sequences)
    expected = [reference.compute_features(model, sequence) for sequence in sequences]
    assert_allclose(features, expected, atol=1e-10)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_features_independent_of_batch_order_and_thread_count(dtype):
    rng = np.random.default_rng(1)
    sequences = make_ragged_sequences([*rng.integers(1, 700, 70), 3000], 2, dtype)
    model = ReservoirTransformer(
        101, pooling=tuple(reference.POOLINGS), segments=3, leak_rate=0.5, random_state=0
    )
    expected = model.fit_transform(sequences)
    order = rng.permutation(len(sequences))
    assert_array_equal(model.transform([sequences[i] for i in order]), expected[order])
    assert_array_equal([model.transform([sequence])[0] for sequence in sequences], expected)
    assert_array_equal(model.set_params(n_jobs=1).transform(sequences), expected)


def test_results_independent_of_kernel_call_length(monkeypatch):
    sequences = make_ragged_sequences([700, 650, 300, 257, 256, 9] * 3)
    model = ReservoirTransformer(20, pooling=("mean", "last"), segments=2, random_state=0)
    stream = StreamTransformer(20, random_state=0)
    features = model.fit_transform(sequences)
    states = stream.fit_transform(sequences)
    monkeypatch.setattr(pooling, "MAX_CALL_WORK", 2e5)
    monkeypatch.setattr(tiles, "MAX_CALL_WORK", 2e4)
    assert_array_equal(model.transform(sequences), features)
    assert_array_equal(np.vstack(stream.transform(sequences)), np.vstack(states))


def test_float32_mean_accurate_on_long_sequence():
    constant = np.full((1, 1_000_000), 0.3, "f4")
    model = ReservoirTransformer(
        window=1, pooling="mean", input_weights=[[1.0]], recurrent_weights=[[0.0]], bias=0.0
    ).set_params(activation="identity", standardize_input=False)
    assert_allclose(model.fit_transform(constant), 0.3, rtol=1e-5)


def test_pool_sequences_activates_only_its_columns():
    network = fit_stream_transformer(20).network_
    batch = RaggedArray.from_arrays(make_ragged_sequences([9, 4, 30], 2))
    pooled = np.empty((3, 20))
    pool_sequences(network, MEAN_POOLING, batch, pooled)
    gain, bias = np.random.default_rng(0).normal(size=(2, 20))
    activation = FeatureActivation(0.5, gain, bias)
    out = np.full((3, 25), 7.0)
    pool_sequences(network, MEAN_POOLING, batch, out, first_column=2, activation=activation)
    assert_array_equal(out[:, 2:22], 0.5 * np.tanh(pooled * gain + bias))
    assert (np.delete(out, slice(2, 22), axis=1) == 7).all()


@pytest.mark.parametrize(("sequence_indices", "expected"), [(None, 1), (np.array([40, 41]), 41)])
def test_pool_sequences_names_diverged_sequence(sequence_indices, expected):
    network = fit_stream_transformer(20, activation="identity", spectral_radius=2).network_
    batch = RaggedArray.from_arrays(make_ragged_sequences([3, 200], 2))
    out = np.empty((2, 20))
    with pytest.raises(DivergenceError, match=f"diverged on sequence {expected}:"):
        pool_sequences(network, MEAN_POOLING, batch, out, sequence_indices=sequence_indices)
