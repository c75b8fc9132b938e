"""The contractivity flag of drawn weights, and user-defined update rules."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from sklearn_esn import ES2N, EuSN, StreamTransformer, Update

X = np.random.default_rng(0).normal(size=(50, 1))


class AlternatingUpdate(Update):
    def __init__(self, is_contractive=False):
        self.is_contractive = is_contractive

    def terms(self, n_units):
        return -0.5 * np.eye(n_units), 0.5

    def contracts(self):
        return self.is_contractive


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("recurrent_weights_", lambda weights: weights.__imul__(3)),
        ("carry_weights_", lambda weights: sparse.csr_array(2 * weights)),
        ("leak_rate_", lambda rates: 1.9 * rates),
        ("response_gain_", lambda gain: 5.0),
        ("activation_", lambda name: "tanh"),
    ],
)
def test_is_contractive_cleared_by_edit(name, edit):
    model = StreamTransformer(100, update=ES2N(), activation="logistic", random_state=0).fit(X)
    original_network = model.network_
    original_weights = original_network.recurrent_weights.toarray()
    assert original_network.is_contractive
    assert pickle.loads(pickle.dumps(model)).network_.is_contractive
    setattr(model, name, edit(getattr(model, name)))
    assert not model.network_.is_contractive
    assert not pickle.loads(pickle.dumps(model)).network_.is_contractive
    np.testing.assert_array_equal(original_network.recurrent_weights.toarray(), original_weights)


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (ES2N(), True),
        (EuSN(), False),
        (AlternatingUpdate(), False),
        (AlternatingUpdate(True), True),
    ],
)
def test_is_contractive_follows_update_rule(update, expected):
    assert StreamTransformer(100, update=update).fit(X).network_.is_contractive == expected


def test_custom_update_matches_numpy_loop():
    model = StreamTransformer(20, update=AlternatingUpdate(), standardize_input=False).fit(X)
    state = np.zeros(20)
    for u, actual in zip(X, model.transform(X), strict=True):
        preactivation = model.recurrent_weights_ @ state + model.input_weights_ @ u + model.bias_
        state = -0.5 * state + 0.5 * np.tanh(preactivation)
        np.testing.assert_allclose(actual, state, atol=1e-12)
