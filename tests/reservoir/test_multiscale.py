import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import compute_features, make_windows

from sklearn_esn import ReservoirClassifier, ReservoirRegressor, ReservoirTransformer
from sklearn_esn._reservoir import multiscale
from sklearn_esn._sequence.defaults import get_predictor_defaults, select_stride

RANDOM_WALKS = np.random.default_rng(0).normal(size=(60, 120, 1)).cumsum(axis=1)


def test_multiscale_default_features_match_reference():
    X = [np.random.default_rng(length).normal(size=(length, 3)) for length in (210, 250, 9)]
    model = ReservoirTransformer(**{**get_predictor_defaults(True, 3), "reservoir_size": 30})
    features = model.set_params(random_state=0).fit_transform(X)
    assert model.stride_ == 2
    assert_allclose(features, [compute_features(model, sequence) for sequence in X], atol=1e-9)


def test_multiscale_thresholds_cover_quantiles_uniformly():
    model = ReservoirTransformer(spectral_radius=0, pooling="ppv", random_state=0)
    positive_fractions = model.fit_transform(RANDOM_WALKS).mean(axis=0)
    assert_allclose(np.sort(positive_fractions), np.linspace(0, 1, 500), atol=0.07)


def test_multiscale_spans_range_from_minimum_to_beyond_length():
    weights = ReservoirTransformer(random_state=0).fit(RANDOM_WALKS).input_weights_
    taps = weights.indices.reshape(500, multiscale.N_TAPS)
    spans = taps[:, -1] - taps[:, 0]
    assert spans[0] == multiscale.N_TAPS - 1
    assert 120 < spans[-1] <= 120 * multiscale.FilterConfig().relative_span
    assert (np.diff(spans) >= 0).all()
    assert 0.85 < np.isclose(weights.sum(axis=1), 0).mean() < 0.95


def test_multiscale_span_is_capped():
    model = ReservoirTransformer(50, random_state=0).fit(np.sin(np.arange(50_000))[None])
    assert multiscale.MAX_SPAN / 2 < model.window_ <= multiscale.MAX_SPAN + 2 * model.stride_


def test_multiscale_taps_cover_steps_between_strides():
    model = ReservoirTransformer(200, stride=12, random_state=0).fit(RANDOM_WALKS)
    magnitudes = abs(model.input_weights_)
    baseline = [magnitudes @ window for window in make_windows(model, np.zeros(120))]
    for step in range(12, 108):
        impulse = np.eye(120)[step]
        responses = [magnitudes @ window for window in make_windows(model, impulse)]
        assert (np.array(responses) != baseline)[:, :40].any()  # even among the narrowest units


@pytest.mark.parametrize(
    ("length", "stride"), [(1, 1), (199, 1), (200, 2), (799, 2), (800, 3), (3200, 4)]
)
def test_select_stride_grows_with_length(length, stride):
    assert select_stride(length) == stride


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_multiscale_features_invariant_to_input_scale(scale):
    model = ReservoirTransformer(50, standardize_input=False, random_state=0)
    assert_allclose(
        model.fit_transform(scale * RANDOM_WALKS), model.fit_transform(RANDOM_WALKS), atol=1e-7
    )


def test_multiscale_constant_segments_robust_to_rounding():
    steps = np.sign(RANDOM_WALKS).astype(np.float32)
    model = ReservoirTransformer(spectral_radius=0, pooling="ppv", random_state=0).fit(steps)
    errors = np.abs(model.transform(steps) - model.transform(steps.astype(np.float64)))
    assert errors.mean() < 1e-4


def test_multiscale_constant_channel_rounding_not_amplified():
    X = np.concatenate([RANDOM_WALKS, np.where(RANDOM_WALKS > 0, 0.1, 0.3 - 0.2)], axis=2)
    model = ReservoirTransformer(100, random_state=0).fit(X)
    exact = np.concatenate([RANDOM_WALKS, np.full_like(RANDOM_WALKS, 0.1)], axis=2)
    assert_allclose(model.transform(X), model.transform(exact), atol=1e-9)


def test_multiscale_resolves_low_amplitude_among_high_amplitude():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = np.sin(np.arange(60) / (1 + 0.3 * y[:, None]) + rng.uniform(0, 7, (400, 1)))
    is_amplified = np.arange(400) % 10 < 2
    X *= np.where(is_amplified, 1000, 1)[:, None]
    model = ReservoirClassifier(random_state=0).fit(X[:200], y[:200])
    assert model.score(X[200:][~is_amplified[200:]], y[200:][~is_amplified[200:]]) > 0.98


def test_multiscale_features_encode_mean_level():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=300)
    X = levels[:, None] + rng.normal(size=(300, 50))
    model = ReservoirRegressor(random_state=0).fit(X[:200], levels[:200])
    assert model.score(X[200:], levels[200:]) > 0.93


@pytest.mark.parametrize(
    "X", [np.ones((5, 9)), np.zeros((1, 9)), RANDOM_WALKS[:1], RANDOM_WALKS[[0, 0, 0]]]
)
def test_fit_identical_sequences_bounds_feature_gain(X):
    model = ReservoirTransformer(20, random_state=0).fit(X)
    assert model.feature_gain_.max() <= 1
    assert np.isfinite(model.transform(X + 1)).all()


def test_fit_washout_error_names_sequence_index():
    X = [np.ones(3 if index == 40 else 9) for index in range(64)]
    with pytest.raises(ValueError, match="Sequence 40 of X"):
        ReservoirTransformer(5, washout=4).fit(X)


def test_multiscale_taps_shared_unless_channels_uncovered():
    X = np.random.default_rng(0).normal(size=(4, 120, 100))
    few_channel_weights = ReservoirTransformer(128).fit(X[..., :3]).input_weights_
    many_channel_weights = ReservoirTransformer(128).fit(X).input_weights_
    is_nonzero = few_channel_weights.toarray().reshape(16, 8, -1) != 0
    assert (is_nonzero == is_nonzero[:, :1]).all()
    assert len(np.unique(many_channel_weights.indices % 100)) == 100
