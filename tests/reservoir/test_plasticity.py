import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from support.networks import SERIES, fit_stream_transformer, get_dense_weights

from sklearn_esn import IntrinsicPlasticity, ReservoirTransformer


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_plasticity_matches_published_rule(fit_and_run, activation):
    rate = 1e-3
    mu = 0.1
    sigma = 0.3
    W, W_in, bias = get_dense_weights(fit_and_run()[0])
    a = np.ones(30)
    b = np.zeros(30)
    for n_steps in (60, 60, 30):
        y = np.zeros(30)
        for u in SERIES[:n_steps]:
            x = W @ y + W_in @ u + bias
            if activation == "tanh":
                y = np.tanh(a * x + b)
                db = -rate * (-mu / sigma**2 + y / sigma**2 * (2 * sigma**2 + 1 - y**2 + mu * y))
            else:
                y = expit(a * x + b)
                db = rate * (1 - (2 + 1 / mu) * y + y**2 / mu)
            a, b = a + rate / a + db * x, b + db
    rule = IntrinsicPlasticity(mu, sigma, learning_rate=rate, n_steps=150)
    adapted = get_dense_weights(fit_and_run(plasticity=rule, activation=activation)[0])
    for actual, expected in zip(
        adapted, [a[:, None] * W, a[:, None] * W_in, a * bias + b], strict=True
    ):
        assert_allclose(actual, expected, atol=1e-12)


def test_plasticity_reaches_target_in_every_layer():
    noise = np.random.default_rng(0).normal(size=(3000, 1))
    states = fit_stream_transformer(
        series=noise, n_layers=2, plasticity=IntrinsicPlasticity()
    ).transform(noise)
    for layer in np.hsplit(states, 2):
        assert np.median(layer.std(axis=0)) == pytest.approx(0.2, abs=0.03)
        assert np.abs(layer.mean(axis=0)).mean() < 0.06


@pytest.mark.parametrize("window", ["multiscale", 4])
def test_plasticity_reaches_target_with_window(window):
    X = np.random.default_rng(0).normal(size=(20, 99, 2))
    rule = IntrinsicPlasticity(n_steps=3000)
    model = ReservoirTransformer(30, window=window, pooling="last", plasticity=rule, random_state=0)
    states = model.fit(X).transform(np.random.default_rng(1).normal(size=(300, 100, 2)))
    # At the last step, half the taps of a centered window lie in the padding.
    expected = 0.2 / np.sqrt(2) if window == "multiscale" else 0.19
    assert np.median(states.std(axis=0)) == pytest.approx(expected, abs=0.04)
