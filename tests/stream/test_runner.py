import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone
from support.networks import compute_tanh_states, fit_stream_transformer, get_dense_weights
from support.streams import U, make_transformer

from sklearn_esn import NVARTransformer, StreamRegressor
from sklearn_esn._stream.model import FeedbackConfig
from sklearn_esn._stream.runner import LiveNetwork, StreamState, compute_steady_state


class RecordingReadout(RegressorMixin, BaseEstimator):
    """A readout that stores its training states, and predicts the first unit."""

    def fit(self, X, y):
        self.states_ = X.copy()
        return self

    def predict(self, X):
        return X[:, 0]


def test_noise_is_seeded_uniform_and_training_only():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    transformer = fit_stream_transformer(
        noise=0.01, spectral_radius=0.9, leak_rate=1, input_scaling=1, bias_scaling=1
    )
    model = StreamRegressor(
        transformer, readout=RecordingReadout(), washout=0, initial_state="zero"
    )
    states = model.fit(X, X[:, 0]).readout_.states_
    W, W_in, b = get_dense_weights(model.transformer_)
    noise = states[1:] - np.tanh(states[:-1] @ W.T + X[1:] @ W_in.T + b)
    assert_allclose(np.percentile(noise, [0, 25, 50, 100]), [-0.01, -0.005, 0, 0.01], atol=1e-4)
    assert_allclose(np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T), np.eye(60), atol=0.1)
    assert_array_equal(clone(model).fit(X, X[:, 0]).readout_.states_, states)
    noise_free_states = compute_tanh_states(model.transformer_, X)
    assert_allclose(model.predict([X])[0], noise_free_states[:, 0], atol=1e-12)


def test_compute_steady_state_converges_for_slow_reservoir():
    transformer = fit_stream_transformer(leak_rate=0.01, spectral_radius=0.5, bias_scaling=1)
    W, W_in, b = get_dense_weights(transformer)
    u = np.array([0.3, -0.2])
    state = compute_steady_state(transformer.network_, u[None])
    assert_allclose(state, np.tanh(W @ state + W_in @ u + b), atol=1e-8)


@pytest.mark.parametrize(
    ("transformer", "can_diverge"),
    [
        (make_transformer(), False),
        (NVARTransformer(degree=1), False),
        (NVARTransformer(), True),
        (make_transformer(activation="relu"), True),
        (make_transformer(activation="identity"), True),
    ],
)
def test_can_diverge_requires_unbounded_recurrent_or_product_units(transformer, can_diverge):
    network = FeedbackConfig(include_input=True).append_input_features(transformer.fit(U).network_)
    state = StreamState(np.zeros((1, network.n_units)), np.zeros((1, 1)))
    assert LiveNetwork(network, None, state).can_diverge == can_diverge


def test_step_checked_accepts_response_to_large_impulse():
    transformer = make_transformer(activation="identity", standardize_input=False).fit(U)
    X = np.eye(30, 1) * 1e15
    live = transformer.live()
    assert_allclose([live.step(x) for x in X], transformer.transform(X), rtol=1e-6)
