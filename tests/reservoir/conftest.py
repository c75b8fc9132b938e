import pytest
from support.networks import SERIES, fit_stream_transformer

from sklearn_esn import ReservoirTransformer


@pytest.fixture(params=["stream", "sequence"])
def fit_and_run(request):
    """Return a function that fits a transformer, and returns it with its states on SERIES."""

    def run_stream_transformer(**params):
        model = fit_stream_transformer(**params)
        return model, model.transform(SERIES)

    def run_sequence_transformer(**params):
        model = ReservoirTransformer(
            30, window=1, pooling="last", standardize_input=False, random_state=0, **params
        ).fit([SERIES])
        return model, model.transform([SERIES[: t + 1] for t in range(len(SERIES))])

    return run_stream_transformer if request.param == "stream" else run_sequence_transformer
