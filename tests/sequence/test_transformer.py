import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from support.networks import SERIES

from sklearn_esn import ReservoirTransformer
from sklearn_esn.datasets import make_heartbeats

X = np.random.default_rng(0).normal(2, 3, size=(12, 30))
X_TWO_CHANNELS = np.random.default_rng(0).normal(size=(12, 30, 2))


@pytest.mark.parametrize("sequences", [X[:, :, None], [X[0], X[1, :5]]], ids=["3-D", "ragged"])
def test_set_output_pandas_with_non_tabular_input(sequences):
    model = ReservoirTransformer(3, pooling=("max", "ppv"), segments=2)
    table = model.set_output(transform="pandas").fit_transform(sequences)
    assert table.shape == (len(sequences), 12)
    expected = ["max_segment0_unit0", "max_segment1_unit1", "ppv_segment1_unit2"]
    assert list(table.columns[[0, 4, 11]]) == expected


@pytest.mark.parametrize("pooling", ["median", (), ("mean", "mean"), ("mean", "auto"), [["mean"]]])
def test_fit_rejects_invalid_pooling(pooling):
    with pytest.raises(ValueError, match="pooling.*roughness"):
        ReservoirTransformer(pooling=pooling).fit(X)


def test_grid_search_selects_spectral_radius_in_pipeline():
    X_train, X_test, y_train, y_test = train_test_split(
        *make_heartbeats(500, random_state=0), random_state=0
    )
    pipeline = Pipeline(
        [("esn", ReservoirTransformer(100, random_state=0)), ("clf", RidgeClassifier())]
    )
    search = GridSearchCV(pipeline, {"esn__spectral_radius": [0.5, 20.0]}, cv=2)
    search.fit(X_train, y_train)
    assert search.best_params_ == {"esn__spectral_radius": 0.5}
    assert search.score(X_test, y_test) > np.bincount(y_test).max() / len(y_test)


@pytest.mark.parametrize("window", ["multiscale", 1, 4])
def test_bidirectional_appends_features_of_reversed_sequences(window):
    X = [SERIES[:length] for length in (60, 7, 33, 21, 50)]
    forward = ReservoirTransformer(20, window=window, pooling=("last", "mean"), random_state=0)
    bidirectional = clone(forward).set_params(bidirectional=True).fit(X)
    expected = [forward.fit_transform(X), forward.transform([sequence[::-1] for sequence in X])]
    assert_array_equal(bidirectional.transform(X), np.hstack(expected))
    assert bidirectional.get_feature_names_out()[40] == "backward_last_unit0"


@pytest.mark.parametrize("scaling", ["auto", [0.5, 2.0]])
@pytest.mark.parametrize("name", ["pooling", "input_weights", "stride", "bias", "views"])
def test_fitted_attribute_as_parameter_reproduces_transformer(name, scaling):
    X = np.random.default_rng(0).normal(size=(9, 220, 2))
    model = ReservoirTransformer(40, input_scaling=scaling, random_state=0).fit(X)
    refitted = clone(model).set_params(**{name: getattr(model, f"{name}_")}).fit(X)
    assert_allclose(refitted.transform(X), model.transform(X), atol=1e-9)


def test_fit_transform_equals_fit_and_transform():
    X = np.random.default_rng(0).normal(size=(80, 20))
    model = ReservoirTransformer(16, views={"values": 2, "shape": 0.5}, random_state=0)
    assert_array_equal(clone(model).fit_transform(X), model.fit(X).transform(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"views": ("values", "wavelets")}, "names .'wavelets'., but the views are"),
        ({"views": {"values": -1}}, "not negative"),
        ({"views": {"values": 0}}, "weight above 0"),
        ({"views": "static"}, "no static covariates"),
        ({"reservoir_size": {"values": 0}}, "at least 1"),
        ({"reservoir_size": {"all": 9}}, "reservoir_size names"),
        ({"channel_weights": [0]}, "nor all 0"),
    ],
)
def test_fit_rejects_invalid_views_and_weights(params, message):
    with pytest.raises(ValueError, match=message):
        ReservoirTransformer(**params).fit(X)


@pytest.mark.parametrize("params", [{}, {"window": 3}, {"views": ("texture", "spectrum")}])
def test_transform_ignores_channel_constant_in_training(params):
    X_train = X_TWO_CHANNELS * [1, 0] + 5
    model = ReservoirTransformer(24, random_state=0, **params).fit(X_train)
    assert_array_equal(model.transform(X_TWO_CHANNELS * [1, 9] + 5), model.transform(X_train))


def test_channel_weights_set_connection_frequency():
    model = ReservoirTransformer(400, channel_weights=[1, 0.1], random_state=0).fit(X_TWO_CHANNELS)
    assert (model.input_weights_.indices % 2).mean() == pytest.approx(1 / 11, abs=0.02)


def test_keep_views_equals_refitting():
    model = ReservoirTransformer(16, views=("values", "shape", "peaks"), random_state=0)
    model.fit(X_TWO_CHANNELS).keep_views({"peaks": 3, "values": 0.5})
    assert_array_equal(model.transform(X_TWO_CHANNELS), clone(model).fit_transform(X_TWO_CHANNELS))
    with pytest.raises(ValueError, match="'shape'. were not fitted"):
        model.keep_views({"shape": 1})
