import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from sklearn_esn import NVARTransformer, StreamForecaster, StreamRegressor
from sklearn_esn.datasets import make_lorenz


def make_lag_matrix(series, n_lags, spacing):
    padded = np.vstack([np.zeros((n_lags * spacing, series.shape[1])), series])
    return np.hstack([np.roll(padded, lag * spacing, 0)[-len(series) :] for lag in range(n_lags)])


@pytest.mark.parametrize("n_steps", [3, 20_000])
@pytest.mark.parametrize(
    ("n_channels", "n_lags", "spacing", "degree"),
    [(1, 1, 1, 1), (1, 1, 1, 5), (3, 2, 1, 2), (2, 3, 4, 3), (2, 5, 2, 1)],
)
def test_transform_matches_polynomial_features(n_steps, n_channels, n_lags, spacing, degree):
    X = np.random.default_rng(0).normal(5, 3, (n_steps, n_channels))
    lagged = make_lag_matrix((X - X.mean(axis=0)) / X.std(axis=0), n_lags, spacing)
    expected = PolynomialFeatures(degree, include_bias=False).fit_transform(lagged)
    nvar = NVARTransformer(n_lags, spacing=spacing, degree=degree)
    assert_allclose(nvar.fit_transform(X), expected, atol=1e-10)
    assert_allclose(nvar.transform([X.astype(np.float32)] * 5)[4], expected, 1e-4, 1e-4)


def test_get_feature_names_out_matches_monomials():
    X = pd.DataFrame({"a": [2.0, 0, 3], "b": [5.0, 0, 7]})
    nvar = NVARTransformer(spacing=2, degree=3, standardize_input=False)
    last_row = nvar.set_output(transform="pandas").fit_transform(X).iloc[-1]
    values = {"a[t]": 3, "b[t]": 7, "a[t-2]": 2, "b[t-2]": 5}
    expected = [np.prod([values[factor] for factor in name.split()]) for name in last_row.index]
    assert last_row.tolist() == expected


@pytest.mark.parametrize("include_input", [False, True])
def test_regressor_recovers_polynomial_of_lags(include_input):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = X[:, 0] ** 2 * np.roll(X[:, 1], 2) + 3
    nvar = NVARTransformer(spacing=2, degree=3)
    model = StreamRegressor(nvar, alpha=1e-10, include_input=include_input).fit(X[:500], y[:500])
    assert_allclose(model.predict(X[500:]), y[500:], atol=1e-9)


def test_closed_loop_reproduces_henon_map():
    trajectory = [0.0, 0.0]
    for _ in range(520):
        trajectory.append(1 - 1.4 * trajectory[-1] ** 2 + 0.3 * trajectory[-2])
    X = np.zeros((520, 1))
    y = np.array(trajectory[2:])
    model = StreamRegressor(NVARTransformer(), output_feedback=True).fit(X[:500], y[:500])
    assert_allclose(model.predict(X[500:]), y[500:], atol=1e-4)


@pytest.mark.parametrize(("degree", "horizon"), [(2, 500), (2, 1), (3, 1)])
def test_forecast_tracks_lorenz_for_four_lyapunov_times(degree, horizon):
    n_steps = round(4 / 0.9056 / 0.02)
    train, test = np.split(make_lorenz(10_000 + n_steps, random_state=0), [10_000])
    model = StreamForecaster(NVARTransformer(degree=degree), horizon=horizon)
    forecast = model.fit(train).forecast(n_steps)
    assert np.sqrt(np.mean(((forecast - test) / train.std(axis=0)) ** 2, axis=1)).max() < 0.4


def test_fit_rejects_too_many_monomials():
    with pytest.raises(ValueError, match="Lower degree"):
        NVARTransformer(50, degree=9).fit(np.ones((5, 10)))


def test_sklearn_estimator_checks():
    reason = "A row is a time step, and depends on the rows before it."
    checks = ["check_methods_subset_invariance", "check_methods_sample_order_invariance"]
    check_estimator(NVARTransformer(), expected_failed_checks=dict.fromkeys(checks, reason))
