import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from support.streams import U, Y, make_transformer

from sklearn_esn import StreamRegressor, StreamTransformer


@pytest.mark.parametrize("include_input", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_fit_with_user_weights_matches_reference_ridge(include_input, fit_intercept):
    rng = np.random.default_rng(0)
    W = rng.normal(0, 0.15, (30, 30))
    W_in = rng.normal(size=(30, 2))
    b = rng.normal(size=30)
    X = rng.normal(size=(400, 2))
    y = rng.normal(size=(300, 3))
    weights = rng.uniform(size=300)
    states = [np.zeros(30)]
    for x in X:
        states.append(0.4 * states[-1] + 0.6 * np.tanh(W @ states[-1] + W_in @ x + b))
    features = np.hstack([states[1:], X]) if include_input else np.array(states[1:])
    ridge = Ridge(0.1, fit_intercept=fit_intercept).fit(features[25:300], y[25:], weights[25:])

    transformer = StreamTransformer(
        recurrent_weights=W, input_weights=W_in, bias=b, leak_rate=0.6, standardize_input=False
    )
    model = StreamRegressor(
        transformer, alpha=0.1, washout=25, include_input=include_input, fit_intercept=fit_intercept
    ).fit(X[:300], y, weights)
    assert model.best_params_ == {}
    assert_allclose(model.coef_, ridge.coef_, atol=1e-9)
    assert_allclose(model.predict(X[300:]), ridge.predict(features[300:]), atol=1e-9)


def test_score_at_interpolation_threshold():
    for n_rows in (99, 100, 101):
        split = n_rows + 20
        model = StreamRegressor(make_transformer(100), washout=20).fit(U[:split], Y[:split])
        assert model.score(U[split:], Y[split:]) > 0.2


def test_predict_float32_input_after_float64_fit():
    transformer = make_transformer(100, input_scaling=0.003)
    model = StreamRegressor(transformer, alpha=1e-14).fit(U[:900], Y[:900])
    y_pred = model.predict(U[900:].astype(np.float32))
    assert y_pred.dtype == np.float64
    assert_allclose(y_pred, model.predict(U[900:]), atol=1e-4)


def test_fit_raises_on_divergence():
    unstable = StreamTransformer(30, activation="identity", spectral_radius=1.5, leak_rate=1)
    with pytest.raises(ValueError, match="diverged"):
        StreamRegressor(unstable, random_state=0).fit(U, Y)


@pytest.mark.parametrize("feedback", [False, True])
def test_predict_float32_input_preserves_float64_targets(feedback):
    X = U.astype(np.float32)
    model = StreamRegressor(make_transformer(), 1e-3, output_feedback=feedback)
    expected = model.fit(U[:900], Y[:900]).predict(U[900:])
    assert_allclose(model.fit(X[:900], Y[:900] + 1e9).predict(X[900:]) - 1e9, expected, atol=1e-3)
    assert model.fit(X, Y).predict(X).dtype == np.float64
    assert model.fit(X, Y.astype(np.float32)).predict(X).dtype == np.float32


def make_sparse_targets(stride):
    y = np.c_[Y, np.roll(U[:, 0], 2)]
    return y, np.where(np.arange(1200)[:, None] % [1, stride] == 0, y, np.nan)


def test_fit_learns_each_output_from_its_own_targets():
    y, sparse = make_sparse_targets(3)
    sparse[::3, 0] = np.nan  # no step has both outputs
    model = StreamRegressor(make_transformer(), 0.01, washout=0, initial_state="zero")
    states = model.fit(U, sparse).transformer_.transform(U)
    scores = []
    for output, rows in enumerate(~np.isnan(sparse.T)):
        ridge = Ridge(0.01).fit(states[rows], y[rows, output])
        assert_allclose(model.coef_[output], ridge.coef_, atol=1e-8)
        scores.append(ridge.score(states[rows], y[rows, output]))
    assert model.score([U], [sparse]) == pytest.approx(np.mean(scores))
    with pytest.raises(ValueError, match="Output 1 of y is NaN at every step"):
        model.fit(U, y * [1, np.nan])


@pytest.mark.parametrize("is_live", [False, True])
def test_further_learning_uses_incomplete_targets(is_live):
    y, sparse = make_sparse_targets(10)
    model = StreamRegressor(make_transformer(), 0.01).fit(U[:100], y[:100] * [1, 0] + [0, 0.25])
    dense = StreamRegressor(make_transformer(), 0.01).fit(U[:100], Y[:100])
    if is_live:
        live = model.live()
        live.steps(U[100:1000], sparse[100:1000])
        y_pred = live.steps(U[1000:])
    else:
        y_pred = model.partial_fit(U[100:1000], sparse[100:1000]).predict(U[1000:])
    expected = dense.partial_fit(U[100:1000], Y[100:1000]).predict(U[1000:])
    assert_allclose(y_pred[:, 0], expected, atol=1e-8)
    assert r2_score(y[1000:, 1], y_pred[:, 1]) > 0.85
