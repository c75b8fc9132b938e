import numpy as np
import pytest

from sklearn_esn import NVARTransformer, StreamTransformer


@pytest.mark.parametrize("model", [StreamTransformer(30, random_state=0), NVARTransformer()])
def test_standardize_input_clips_to_bounds(model):
    X = np.random.default_rng(0).normal(size=(200, 3))
    model.set_params(standardize_input=False).fit(X)
    bounds = np.array([[-0.5, 0.25, -np.inf], [1.0, 0.25, np.inf]])
    expected = model.transform(X.clip(*bounds))
    model.input_bounds_ = bounds
    np.testing.assert_array_equal(model.transform(X), expected)
    np.testing.assert_array_equal(model.network_.standardize_input(X), X.clip(*bounds))
