import numpy as np
import pytest
from support.direct import compute_mae, extract_series_features
from support.forecasts import WEEKLY_PROFILE, make_weekly_series


def test_extract_features_ignores_values_after_origin():
    y = make_weekly_series(100)
    features = extract_series_features(y, (7,), origin=60)
    for actual, expected in zip(features, extract_series_features(y[:60], (7,)), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("factor", [1e-200, 1e-3, 1e140])
def test_extract_features_is_scale_equivariant(factor):
    original = extract_series_features(make_weekly_series(100), (7,))
    scaled = extract_series_features(make_weekly_series(100) * factor, (7,))
    np.testing.assert_allclose(scaled.statistics, original.statistics, atol=1e-4)
    np.testing.assert_allclose(scaled.basis_terms, original.basis_terms, atol=1e-4)
    np.testing.assert_allclose(scaled.base_forecast / factor, original.base_forecast)
    np.testing.assert_allclose(scaled.scale / factor, original.scale)


@pytest.mark.parametrize("period", [2, 7, 12])
@pytest.mark.parametrize("slope", [0, -0.7])
def test_base_forecast_is_exact_for_linear_trend_with_seasonality(period, slope):
    y = slope * np.arange(70) + np.resize(np.arange(period) ** 2.0, 70)
    features = extract_series_features(y[:40], (period,), n_steps=30)
    np.testing.assert_allclose(features.base_forecast[0], y[40:], atol=1e-3)
    assert features.correction_weight < 0.01


def test_base_forecast_follows_multiplicative_seasonality():
    y = (20 + np.arange(107.0)) * (1 + np.resize(WEEKLY_PROFILE, 107) / 100)
    assert compute_mae(extract_series_features(y[:100], (7,)).base_forecast, y[100:]) < 0.5


def test_base_forecast_shrinks_seasonal_profile_of_white_noise():
    noise = np.random.default_rng(0).normal(size=(30, 48))
    amplitudes = [extract_series_features(y, (12,), n_steps=12).base_forecast.std() for y in noise]
    assert np.mean(amplitudes) < 0.4 * noise.reshape(30, 4, 12).mean(axis=1).std()


def test_extract_features_removes_isolated_spike_but_not_seasonal_peak():
    y = 100 + np.random.default_rng(0).normal(size=48) + 80 * (np.arange(48) % 12 == 11)
    y[20] = 5000
    features = extract_series_features(y[:36], (12,), n_steps=12)
    assert compute_mae(features.base_forecast, y[36:]) < 2
    assert features.maximum < 200


def test_extract_features_adds_trailing_missing_values_to_lead_times():
    y = make_weekly_series(100)
    features = extract_series_features(np.r_[np.nan, y, [np.nan] * 3], (7,), n_steps=4)
    assert features.lead_times.tolist() == [[4, 5, 6, 7]]
    expected = extract_series_features(y, (7,)).base_forecast[:, 3:]
    np.testing.assert_array_equal(features.base_forecast, expected)


def test_base_forecast_ignores_spike_at_first_step():
    y = make_weekly_series(107)
    y[0] = 1e4
    assert compute_mae(extract_series_features(y[:100], (7,)).base_forecast, y[100:]) < 3


@pytest.mark.parametrize("n_missing", [1, 2, 5])
def test_basis_terms_stay_bounded_with_periodic_missing_values(n_missing):
    y = np.random.default_rng(0).normal(size=250)
    y[np.arange(250) % (n_missing + 1) > 0] = np.nan
    assert np.abs(extract_series_features(y).basis_terms).max() < 10
