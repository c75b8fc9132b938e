import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_esn import ReservoirTransformer
from sklearn_esn._sequence.views import VIEWS

RNG = np.random.default_rng(0)
RAGGED = [RNG.normal(size=(length, 2)) for length in [1, 2, 300, *RNG.integers(20, 90, 30)]]
TEMPORAL_VIEWS = tuple(view for view in VIEWS if view != "static")


def fit_views(views):
    return ReservoirTransformer(16, views=views, random_state=0).fit(RAGGED)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transform_is_bit_identical_in_any_batch(dtype):
    X = [sequence.astype(dtype) for sequence in RAGGED]
    model = ReservoirTransformer(16, views=TEMPORAL_VIEWS, random_state=0)
    features = model.fit_transform(X)
    assert np.isfinite(features).all()
    assert_array_equal(np.vstack([model.transform([sequence]) for sequence in X]), features)


def test_transform_concatenates_weighted_views():
    model = fit_views({"spectrum": 3, "values": 1})
    expected = [fit_views("auto").transform(RAGGED), 3 * fit_views("spectrum").transform(RAGGED)]
    assert_allclose(model.transform(RAGGED), np.hstack(expected))
    names = model.get_feature_names_out()
    assert (names[63], names[64]) == ("max_unit15", "spectrum_ppv_unit0")
    model = fit_views(TEMPORAL_VIEWS)
    assert len(set(model.get_feature_names_out())) == model.transform(RAGGED).shape[1]


def test_extra_views_ignore_washout_steps():
    X = RNG.normal(size=(9, 40))
    model = ReservoirTransformer(16, views=TEMPORAL_VIEWS[1:], washout=10, random_state=0).fit(X)
    assert_array_equal(model.transform(X + (np.arange(40) < 10)), model.transform(X))
