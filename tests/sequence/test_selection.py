import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from support.sequences import make_sine_waves, make_small_transformer

from sklearn_esn import ReservoirClassifier, ReservoirRegressor, ReservoirTransformer

parametrize_predictor = pytest.mark.parametrize(
    "predictor_class", [ReservoirClassifier, ReservoirRegressor]
)


def fit_channel_weights(predictor_class, X, y):
    model = predictor_class(ReservoirTransformer(16, views="values"), random_state=0)
    return model.fit(X, y).transformer_.channel_weights_


def test_grid_search_overrides_one_default_transformer_parameter():
    X, y = make_sine_waves(12)
    grid = {"transformer__spectral_radius": [0.5]}
    best = GridSearchCV(ReservoirClassifier(), grid, cv=2).fit(X, y).best_estimator_
    default = ReservoirClassifier().fit(X, y)
    expected = default.transformer_.get_params() | {"views": None, "spectral_radius": 0.5}
    assert best.transformer_.get_params() | {"views": None} == expected


def test_density_replaces_default_ring_topology():
    model = ReservoirClassifier().set_params(transformer__density=0.002).fit(*make_sine_waves(12))
    weights = model.transformer_.recurrent_weights_
    assert weights.nnz == pytest.approx(0.002 * weights.shape[0] ** 2, rel=0.1)


@parametrize_predictor
def test_explicit_transformer_gets_predictor_defaults(predictor_class):
    X, y = make_sine_waves(30)
    default = predictor_class(random_state=0).fit(X, y)
    explicit = predictor_class(ReservoirTransformer(missing="carry"), random_state=0).fit(X, y)
    assert_array_equal(explicit.coef_, default.coef_)


def test_set_params_is_order_independent():
    size = {"transformer__reservoir_size": 40}
    density = {"transformer__density": 0.1}
    X, y = make_sine_waves(30)
    models = [
        ReservoirClassifier(random_state=0).set_params(**first).set_params(**second).fit(X, y)
        for first, second in ((size, density), (density, size), (size | density, {}))
    ]
    assert_array_equal(models[0].coef_, models[1].coef_)
    assert_array_equal(models[0].coef_, models[2].coef_)


@parametrize_predictor
@pytest.mark.parametrize(
    "name", ["pooling", "stride", "input_weights", "views", "channel_weights", "reservoir_size"]
)
def test_fitted_attribute_as_parameter_reproduces_predictor(predictor_class, name):
    X, y = make_sine_waves(45, length=210)
    X = np.dstack([X, np.random.default_rng(1).normal(size=X.shape)])
    model = predictor_class(ReservoirTransformer(32), random_state=0).fit(X, y)
    fitted_value = getattr(model.transformer_, f"{name}_")
    refitted = clone(model).set_params(**{f"transformer__{name}": fitted_value}).fit(X, y)
    assert_allclose(refitted.coef_, model.coef_, atol=1e-8)


@pytest.mark.parametrize("n_sequences", [60, 2100])
def test_clone_reproduces_selected_transformer(n_sequences):
    X, y = make_sine_waves(n_sequences, length=16)
    selected = ReservoirClassifier(ReservoirTransformer(32), random_state=0).fit(X, y).transformer_
    assert_array_equal(clone(selected).fit(X).transform(X[:20]), selected.transform(X[:20]))


def test_view_selection_prefers_peaks_for_short_bursts():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 13_000), dtype=np.float32)
    y = np.arange(60) % 2
    for row in np.flatnonzero(y):
        X[row, rng.integers(12_900) + np.arange(60)] += 4 * np.sin(np.arange(60) * np.pi / 6)
    model = ReservoirClassifier(ReservoirTransformer(256), random_state=0).fit(X[:30], y[:30])
    assert model.score(X[30:], y[30:]) > 0.95
    assert max(model.transformer_.views_, key=model.transformer_.views_.get) == "peaks"


def test_fit_large_dataset_respects_feature_budget(monkeypatch):
    monkeypatch.setattr("sklearn_esn._sequence.selection.FEATURE_BUDGET", 800)
    X, y = make_sine_waves(2200, length=16)
    X = X.astype(np.float32)
    model = ReservoirClassifier(random_state=0).fit(X[:2000], y[:2000])
    assert model.coef_.shape[1] == pytest.approx(800, rel=0.15)
    assert model.score(X[2000:], y[2000:]) > 0.9
    fixed_size = ReservoirClassifier(ReservoirTransformer(192), random_state=0).fit(X, y)
    assert fixed_size.transformer_.recurrent_weights_.shape == (192, 192)
    assert fixed_size.coef_.shape[1] <= 800


def test_pilot_fit_error_reports_index_in_x():
    X, y = make_sine_waves(2100, length=8)
    X[1000:, 3] = np.inf
    with pytest.raises(ValueError, match=r"sequence 10\d\d of X"):
        ReservoirClassifier(make_small_transformer()).fit(X, y)


def test_select_channel_weights_downweights_noise():
    X, y = make_sine_waves(60)
    X = np.dstack([np.random.default_rng(1).normal(size=(*X.shape, 6)), X])
    weights = fit_channel_weights(ReservoirClassifier, X, y)
    assert weights[-1] == 1
    assert weights[:-1].sum() < 0.5


def test_select_channel_weights_retains_weak_predictor():
    rng = np.random.default_rng(0)
    levels = rng.normal(size=(250, 5))
    X = levels[:, None] + 0.3 * rng.normal(size=(250, 30, 5))
    weights = fit_channel_weights(ReservoirRegressor, X, levels[:, 0] + 0.2 * levels[:, 1])
    assert_array_equal(weights > 0.5, [True, True, False, False, False])


def test_select_channel_weights_retains_jointly_informative_channels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 50, 3))
    level, sign = rng.integers(2, size=(2, 250, 1))
    X[:, :, 0] += 0.5 * level
    X[:, :, 2] = X[:, :, 1] * (2 * sign - 1)
    assert_array_equal(fit_channel_weights(ReservoirClassifier, X, (2 * sign + level).ravel()), 1)


def test_select_channel_weights_retains_single_class_indicator():
    y = np.arange(100) % 20
    X = np.random.default_rng(0).normal(size=(100, 30, 20))
    X[np.arange(100), :, y] += 1.5
    assert_array_equal(fit_channel_weights(ReservoirClassifier, X, y), 1)


def test_select_channel_weights_retains_rare_class_indicator():
    y = np.where(np.arange(1500) % 100 == 0, 2, np.arange(1500) % 2)
    X = np.random.default_rng(0).normal(size=(1500, 30, 3))
    X[y == 1, :, 0] += 1
    X[y == 2, :, 1] += 2 * np.sin(np.arange(30))
    assert_array_equal(fit_channel_weights(ReservoirClassifier, X, y) > 0.9, [True, True, False])


@pytest.mark.parametrize("views", ["auto", "values"])
@pytest.mark.filterwarnings("error:.*has no effect")
def test_fit_with_user_weights_does_not_warn_about_default_scalings(views):
    X, y = make_sine_waves(20)
    transformer = ReservoirTransformer(8, recurrent_weights=0.5 * np.eye(8), views=views)
    model = ReservoirClassifier(transformer, random_state=0).fit(X, y)
    assert_array_equal(model.transformer_.recurrent_weights_.toarray(), 0.5 * np.eye(8))
