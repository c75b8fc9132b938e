import pytest
from support.streams import U

from sklearn_esn import StreamTransformer
from sklearn_esn._model_selection.grids import make_proxy_transformer


@pytest.mark.parametrize("density", ["auto", 0.01])
def test_make_proxy_transformer_preserves_connections_per_unit(density):
    transformer = StreamTransformer(1000, density=density, spectral_radius=None).fit(U)
    proxy = make_proxy_transformer(transformer, max_features=100).fit(U)
    assert proxy.recurrent_weights_.nnz == pytest.approx(1000, rel=0.1)
