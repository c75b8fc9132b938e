import pytest
from support.plots import X

from sklearn_esn import StreamTransformer

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("agg")


@pytest.fixture(scope="module")
def model():
    return StreamTransformer(20, leak_rate=0.5, random_state=0).fit(X)


@pytest.fixture(autouse=True)
def render_and_close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")
