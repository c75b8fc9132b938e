import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.special import eval_sh_legendre
from sklearn.linear_model import RidgeClassifier
from support.subjects import make_subjects

from sklearn_esn import MultiscaleStreamTransformer, diagnostics
from sklearn_esn._stream.multiscale import _make_legendre_transition

X, Y = make_subjects(3)


def make_multiscale(size=60, **params):
    return MultiscaleStreamTransformer(size, random_state=0, **params)


def test_make_legendre_transition_reconstructs_window():
    transition = _make_legendre_transition(40)
    signal = np.sin(np.arange(300) / 15)
    coefficients = np.zeros(5)
    for value in signal:
        coefficients = transition @ coefficients + (np.eye(5) - transition)[:, 0] * value
    lags = np.arange(40)
    window = coefficients @ eval_sh_legendre(np.arange(5)[:, None], (lags + 0.5) / 40)
    assert_allclose(window, signal[-1 - lags], atol=0.03)


def test_transform_matches_layerwise_numpy_reference():
    transformer = make_multiscale(time_scale=6).fit(X)
    network = transformer.network_
    first, second = np.cumsum([size for size, _ in network.layers])[:2]
    forward = network.forward_weights.toarray()
    carry = network.carry_weights.toarray()[:first, :first]
    windows = (network.input_weights @ network.standardize_input(X[0]).T).T[:, :first]
    for step in range(1, len(windows)):
        windows[step] += carry @ windows[step - 1]
    responses = windows @ forward[first:second, :first].T + network.bias[first:second]
    pooled = lfilter([1], [1, -5 / 6], responses.clip(0), axis=0)
    expected = np.tanh(pooled @ forward[second:, first:second].T + network.bias[second:])
    assert_allclose(transformer.transform(X[0]), expected, atol=1e-9)


def test_transform_of_long_series_matches_live_steps():
    series = np.tile(np.vstack(X), (15, 1))
    transformer = make_multiscale(time_scale=2).fit(X)
    online = transformer.live()
    expected = np.vstack([online.steps(part) for part in np.split(series, 81)])
    assert_allclose(transformer.transform(series), expected, atol=1e-9)
    assert_allclose(transformer.live(history=series[:50]).step(series[50]), expected[50])


@pytest.mark.parametrize(("relative_levels", "n_sensitive"), [(True, 2), (False, 4)])
def test_transform_with_offset_changes_only_absolute_levels(relative_levels, n_sensitive):
    transformer = make_multiscale(time_scale=2, relative_levels=relative_levels).fit(X)
    original, shifted = transformer.transform([X[0], X[0] + 0.3])
    assert (np.abs(original - shifted)[-1, :30] > 1e-4).sum() == n_sensitive


def test_transform_distinguishes_polarity():
    signs = np.tile([1, -1], 10).repeat(200)
    pulses = (np.arange(4000) % 8 == 0) - 1 / 8
    features = make_multiscale(time_scale=20).fit_transform((signs * pulses)[:, None])[:, 3:30]
    classifier = RidgeClassifier().fit(features[:2000], signs[:2000])
    assert classifier.score(features[2000:], signs[2000:]) > 0.85


@pytest.mark.parametrize(("size", "n_steps", "n_channels"), [(1, 1, 1), (2, 5, 3), (33, 50, 200)])
def test_fit_transform_with_extreme_shapes(size, n_steps, n_channels):
    series = np.random.default_rng(0).normal(size=(n_steps, n_channels))
    transformer = make_multiscale(size, time_scale=1)
    features = transformer.fit_transform(series)
    assert features.shape == (n_steps, len(transformer.get_feature_names_out())) == (n_steps, size)
    assert np.isfinite(features).all()


def test_fit_transform_carries_missing_values():
    filled = X[0].copy()
    filled[100:103] = filled[99]
    series = filled.copy()
    series[100:103] = np.nan
    transformer = make_multiscale(missing="carry").fit(series)
    assert_array_equal(transformer.transform(series), transformer.transform(filled))


def test_fit_rejects_size_beyond_memory():
    with pytest.raises(ValueError, match="Lower reservoir_size"):
        make_multiscale(10**10).fit(X)


def test_report_finds_no_problem():
    assert diagnostics.report(make_multiscale().fit(X), X).problems == {}
