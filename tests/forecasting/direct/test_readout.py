import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor, Ridge

from sklearn_esn._forecasting.direct.readout import ReadoutSolver, make_huber_loss, make_scale_loss


def make_problem(n_rows, n_inputs):
    """Return inputs, terms, skewed targets and the equivalent design matrix of a linear model."""
    rng = np.random.default_rng(0)
    inputs = rng.random((n_rows, n_inputs), np.float32)
    terms = rng.random((n_rows, 3, 2), np.float32)
    design = np.einsum("ri,rst->rsit", inputs, terms).reshape(3 * n_rows, -1)
    return inputs, terms, rng.exponential(size=(n_rows, 3)).astype(np.float32), design


@pytest.mark.parametrize(("n_rows", "n_inputs"), [(200, 5), (8, 20)])
def test_minimize_loss_with_large_huber_delta_matches_ridge(n_rows, n_inputs):
    inputs, terms, y, design = make_problem(n_rows, n_inputs)
    loss = make_huber_loss(y, np.ones_like(y), np.ones_like(y), huber_delta=1e3)
    solver = ReadoutSolver(inputs, terms, loss)
    coef, outputs = solver.minimize_loss(loss, alpha=2.0, n_iterations=30)
    expected = Ridge(2.0, fit_intercept=False).fit(design, y.ravel())
    np.testing.assert_allclose(coef.ravel(), expected.coef_, atol=1e-3)
    np.testing.assert_allclose(outputs.ravel(), expected.predict(design), atol=1e-3)


def test_minimize_loss_with_small_huber_delta_matches_median_regression():
    inputs, terms, y, design = make_problem(200, 3)
    loss = make_huber_loss(y, np.ones_like(y), np.ones_like(y), huber_delta=0.01)
    solver = ReadoutSolver(inputs, terms, loss)
    _, outputs = solver.minimize_loss(loss, alpha=1e-3, n_iterations=100)
    expected = QuantileRegressor(alpha=0, fit_intercept=False).fit(design, y.ravel())
    np.testing.assert_allclose(outputs.ravel(), expected.predict(design), atol=0.05)


def test_minimize_loss_with_scale_loss_estimates_log_group_means():
    inputs = np.eye(2, dtype=np.float32).repeat(50, axis=0)
    terms = np.ones((100, 1, 1), np.float32)
    errors = np.random.default_rng(0).random(100) * np.repeat([1, 9], 50)
    errors = errors.astype(np.float32)[:, None]
    loss = make_scale_loss(errors, np.ones_like(errors))
    coef, _ = ReadoutSolver(inputs, terms, loss).minimize_loss(loss, alpha=1e-3, n_iterations=30)
    np.testing.assert_allclose(np.exp(coef.ravel()), errors.reshape(2, 50).mean(axis=1), rtol=0.01)
