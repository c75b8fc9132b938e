import numpy as np
import pytest
from scipy import stats
from support.direct import fit_forecaster
from support.forecasts import make_weekly_series

from sklearn_esn._forecasting.direct.intervals import ErrorDistribution, compute_count_quantiles

LEVELS = np.array([0.001, 0.05, 0.5, 0.95, 0.999])


def test_from_errors_approaches_empirical_distribution_for_large_sample():
    steps = np.arange(1, 5)
    errors = np.random.default_rng(0).normal(size=(40_000, 4)).cumsum(axis=1) / np.sqrt(steps)
    distribution = ErrorDistribution.from_errors(
        errors, is_observed=np.isfinite(errors), is_mean=np.zeros(40_000, bool), steps=steps
    )
    quantiles = distribution.interpolate_quantiles(LEVELS)[0]
    correlation = distribution.compute_correlation(4)
    np.testing.assert_allclose(quantiles, stats.norm.ppf(LEVELS), rtol=0.15, atol=0.01)
    np.testing.assert_allclose(correlation, np.corrcoef(errors.T), atol=0.05)


def test_compute_count_quantiles_is_poisson_without_overdispersion():
    mean = np.array([0.0, 0.3, 4.0])
    expected = stats.poisson.ppf(LEVELS, mean[:, None])
    np.testing.assert_array_equal(compute_count_quantiles(mean, mean, LEVELS), expected)


@pytest.mark.parametrize(
    ("process", "max_coverage"), [("white_noise", 0.93), ("random_walk", 0.93), ("counts", 0.96)]
)
def test_forecast_interval_has_nominal_coverage(process, max_coverage):
    rng = np.random.default_rng(0)
    if process == "counts":
        y = rng.negative_binomial(2, 0.25, (300, 72)).astype(float)
    else:
        y = rng.normal(size=(300, 72))
    if process == "random_walk":
        y = y.cumsum(axis=1)
    lower, upper = map(np.array, fit_forecaster(list(y[:, :60]), 12).forecast_interval(12, 0.9))
    assert 0.86 < np.mean((lower <= y[:, 60:]) & (y[:, 60:] <= upper)) < max_coverage


def test_forecast_interval_widens_after_missing_values():
    y = np.random.default_rng(0).normal(size=200).cumsum()
    model = fit_forecaster(y, 5)
    width = np.ptp(model.forecast_interval(1, history=y))
    width_after_missing = np.ptp(model.forecast_interval(1, history=np.r_[y, [np.nan] * 15]))
    assert 2.5 < width_after_missing / width < 6


def test_forecast_quantiles_have_light_tails_for_gaussian_noise():
    model = fit_forecaster([make_weekly_series(150, seed) for seed in range(40)], 7)
    noise_std = 2
    assert np.ptp(model.forecast_quantiles(1, [0.001, 0.999])[0]) < 2 * 5 * noise_std


@pytest.mark.parametrize("probability", [0.3, 0.9])
def test_sample_paths_of_binary_series_are_binary(probability):
    y = (np.random.default_rng(0).random((10, 300)) < probability).astype(float)
    paths = np.array(fit_forecaster(list(y), 7).sample_paths(7, 200))
    assert np.isin(paths, (0, 1)).all()
    assert paths.mean() == pytest.approx(probability, abs=0.03)
