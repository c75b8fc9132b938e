import reference
from numpy.testing import assert_allclose
from support.ragged import make_ragged_sequences, parametrize_precision

from sklearn_esn import StreamTransformer


@parametrize_precision
def test_transform_matches_published_leaky_tanh_network(dtype, tolerance):
    (series,) = make_ragged_sequences([1500], 2, dtype)
    model = StreamTransformer(
        density=0.1, leak_rate=0.3, bias_scaling=0, standardize_input=False, random_state=0
    ).fit(series)
    assert not model.bias_.any()
    assert_allclose(model.transform(series), reference.compute_states(model, series), 0, tolerance)
