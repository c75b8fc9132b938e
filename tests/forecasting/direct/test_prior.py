import numpy as np

from sklearn_esn._forecasting.direct.prior import PRIOR_FILE, load_prior, save_prior
from sklearn_esn._forecasting.direct.readout import compute_error_scale, make_scale_terms
from sklearn_esn._forecasting.direct.simulation import build_prior, simulate_training_set


def test_load_prior_matches_current_features_and_simulation():
    prior = load_prior()
    features, targets, weights = simulate_training_set(1500, np.random.default_rng(1))
    mean_difference = np.abs(features.statistics.mean(axis=0) - prior.layer.mean)
    np.testing.assert_array_less(mean_difference, 0.15 * prior.layer.std)

    inputs = prior.layer.compute_inputs(features)
    correction = prior.predict_correction(inputs, features, is_mean=np.zeros(1, bool))
    log_scale = prior.term_weights.predict_log_scale(inputs, make_scale_terms(features, correction))

    def compute_scaled_mae(errors):
        return np.minimum(np.abs(errors) / compute_error_scale(log_scale), 6)[weights > 0.5].mean()

    corrected_mae = compute_scaled_mae(targets - correction)
    assert corrected_mae < 0.96 * compute_scaled_mae(targets)
    assert 0.9 < corrected_mae < 1.1


def test_build_prior_is_reproducible_after_save_and_load(tmp_path):
    save_prior(build_prior(n_simulations=60, n_units=8), tmp_path / "prior.npz")
    loaded = load_prior(tmp_path / "prior.npz")
    loaded.check_state()
    expected = build_prior(n_simulations=60, n_units=8).term_weights.point_coef
    np.testing.assert_allclose(loaded.term_weights.point_coef, expected, atol=1e-5)


def test_save_prior_preserves_keys_of_packaged_file(tmp_path):
    save_prior(load_prior(), tmp_path / "prior.npz")
    with np.load(tmp_path / "prior.npz") as actual, np.load(PRIOR_FILE) as expected:
        np.testing.assert_equal(dict(actual), dict(expected))
