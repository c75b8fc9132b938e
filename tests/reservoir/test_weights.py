import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.networks import (
    SERIES,
    TOPOLOGIES,
    compute_dense_radius,
    compute_tanh_states,
    fit_stream_transformer,
    get_dense_weights,
    iterate_states,
)

from sklearn_esn import IntrinsicPlasticity, ReservoirTransformer, StreamTransformer

X = np.random.default_rng(0).normal(2, 3, size=(12, 30))


@pytest.mark.parametrize("matrix_type", [np.array, sparse.coo_matrix, sparse.csc_array])
def test_user_weights_are_copied_and_not_scaled(matrix_type):
    W = np.array([[0, 2.0], [0.1, 0]])
    W_in = np.array([[1.0, 2, 3], [4, 5, 6]])
    user_weights = matrix_type(W)
    model = ReservoirTransformer(
        recurrent_weights=user_weights,
        input_weights=matrix_type(W_in),
        bias=[1, -1],
        pooling="last",
    ).set_params(activation="identity", standardize_input=False, input_scaling=7)
    model.fit(X[:, :6])
    user_weights *= 0
    first_state = X[:, :3] @ W_in.T + [1, -1]
    assert_allclose(model.transform(X[:, :6]), first_state @ W.T + X[:, 3:6] @ W_in.T + [1, -1])


@pytest.mark.parametrize("n_units", range(1, 31))
def test_tiny_sparse_reservoir_scaled_unless_nilpotent(n_units):
    model = StreamTransformer(n_units, density=0.01, random_state=n_units).fit(X)
    W = model.recurrent_weights_.toarray()
    if np.linalg.matrix_power(W, n_units).any():
        assert np.abs(np.linalg.eigvals(W)).max() == pytest.approx(0.9, 1e-4)
    else:
        assert np.abs(W).max() < 6


def test_spectral_radius_zero_and_none():
    zero, unscaled = (
        StreamTransformer(spectral_radius=radius).fit(X).recurrent_weights_ for radius in (0, None)
    )
    assert zero.nnz == 0
    assert unscaled.nnz / 500 == pytest.approx(10, abs=1)
    assert unscaled.data.std() == pytest.approx(1, abs=0.1)


def test_leak_rate_range_is_log_spaced():
    model = StreamTransformer(4, leak_rate=(0.001, 1)).fit(X)
    assert_allclose(np.sort(model.leak_rate_), [0.001, 0.01, 0.1, 1])


@pytest.mark.parametrize(
    "params",
    [{"topology": name} for name in TOPOLOGIES]
    + [
        {"input_density": 0.2},
        {"distribution": "sign"},
        {"plasticity": IntrinsicPlasticity(n_steps=99)},
    ],
    ids=str,
)
def test_fitted_weights_reproduce_states(fit_and_run, params):
    model, states = fit_and_run(**params)
    assert_allclose(states, compute_tanh_states(model, SERIES), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "second_moment", "fourth_moment"),
    [("normal", 1, 3), ("uniform", 1 / 3, 1 / 5), ("sign", 1, 1)],
)
def test_distribution_moments(name, second_moment, fourth_moment):
    model = fit_stream_transformer(2000, distribution=name, spectral_radius=None)
    for values in (model.recurrent_weights_.data, model.input_weights_):
        assert abs(values.mean()) < 0.05
        assert_allclose(
            [np.mean(values**2), np.mean(values**4)], [second_moment, fourth_moment], rtol=0.1
        )


def test_sparse_input_weights_cover_every_channel():
    params = {"input_density": 0.1, "input_scaling": [1, 5], "distribution": "sign"}
    _, W_in, _ = get_dense_weights(fit_stream_transformer(2000, **params))
    assert np.mean(W_in != 0) == pytest.approx(0.1, abs=0.015)
    assert set(W_in[:, 1]) == {-5, 0, 5}
    assert get_dense_weights(fit_stream_transformer(5, input_density=1e-9))[1].any(axis=0).all()


def test_deep_reservoir_matches_layerwise_loop(fit_and_run):
    leak_rates = [1.0, 0.5, 0.2]
    model, states = fit_and_run(n_layers=3, leak_rate=leak_rates)
    W, W_in, b = get_dense_weights(model)
    F = model.forward_weights_.toarray()
    layer_input = SERIES
    expected = []
    for layer, a in enumerate(leak_rates):
        units = slice(30 * layer, 30 * layer + 30)
        previous_units = slice(30 * layer - 30, 30 * layer)
        assert compute_dense_radius(W[units, units]) == pytest.approx(0.9)

        def update_state(h, u, a=a, units=units, V=F[units, previous_units] if layer else W_in):
            return (1 - a) * h + a * np.tanh(W[units, units] @ h + V @ u + b[units])

        layer_input = iterate_states(update_state, 30, layer_input)
        expected.append(layer_input)
        assert layer_input[20:].std(axis=0).mean() > 0.01
    assert_allclose(states, np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize(("n_units", "density"), [(100, "auto"), (203, 0.2), (1001, 0.011)])
def test_random_topology_shares_columns_and_uses_all(n_units, density):
    model = StreamTransformer(n_units, density=density, random_state=0).fit([[0.0]])
    weights = model.recurrent_weights_.toarray()
    is_nonzero = weights != 0
    assert (is_nonzero == is_nonzero[::8].repeat(8, axis=0)[:n_units]).all()
    assert set(is_nonzero.sum(axis=1)) == {10 if density == "auto" else round(density * n_units)}
    assert is_nonzero.any(axis=0).all()
    assert np.abs(np.linalg.eigvals(weights)).max() == pytest.approx(0.9, abs=1e-4)


@pytest.mark.parametrize("params", [{"topology": "independent"}, {"density": 0.02}])
def test_independent_entries_give_distinct_rows(params):
    model = StreamTransformer(200, random_state=0, **params).fit([[0.0]])
    is_nonzero = model.recurrent_weights_ != 0
    assert len(np.unique(is_nonzero.toarray(), axis=0)) > 180


@pytest.mark.parametrize(
    "params",
    [
        {"spectral_radius": 0.9, "recurrent_weights": np.eye(3)},
        {"input_scaling": 0.5, "input_weights": np.ones((3, 1))},
        {"bias_scaling": 0, "bias": 0.5},
    ],
)
def test_fit_warns_about_scaling_overridden_by_weights(params):
    with pytest.warns(UserWarning, match="{}=.* has no effect, because {} is".format(*params)):
        StreamTransformer(3, **params).fit(np.arange(5.0)[:, None])
