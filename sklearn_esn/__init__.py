"""Echo state networks for scikit-learn."""

from . import datasets, diagnostics, metrics, plotting, spectral
from ._anomaly.detector import StreamAnomalyDetector
from ._anomaly.live import LiveAnomalyDetector
from ._forecasting.forecaster import StreamForecaster
from ._forecasting.live import LiveForecaster
from ._migrations import register_migrations as _register_migrations
from ._persistence import set_public_module as _set_public_module
from ._reservoir.plasticity import IntrinsicPlasticity
from ._reservoir.updates import ES2N, EuSN, Update
from ._sequence.classifier import ReservoirClassifier
from ._sequence.regressor import ReservoirRegressor
from ._sequence.transformer import ReservoirTransformer
from ._stream.classifier import StreamClassifier
from ._stream.live import LiveStream
from ._stream.live_predictor import LivePredictor
from ._stream.multiscale import MultiscaleStreamTransformer
from ._stream.nvar import NVARTransformer
from ._stream.regressor import StreamRegressor
from ._stream.reservoir import Reservoir
from ._stream.scoring import make_stream_scorer
from ._stream.transformer import StreamTransformer

__version__ = "0.3.0"

__all__ = [
    "ES2N",
    "EuSN",
    "IntrinsicPlasticity",
    "LiveAnomalyDetector",
    "LiveForecaster",
    "LivePredictor",
    "LiveStream",
    "MultiscaleStreamTransformer",
    "NVARTransformer",
    "Reservoir",
    "ReservoirClassifier",
    "ReservoirRegressor",
    "ReservoirTransformer",
    "StreamAnomalyDetector",
    "StreamClassifier",
    "StreamForecaster",
    "StreamRegressor",
    "StreamTransformer",
    "Update",
    "datasets",
    "diagnostics",
    "make_stream_scorer",
    "metrics",
    "plotting",
    "spectral",
]

_register_migrations()
for _member in map(globals().get, __all__):
    if isinstance(_member, type):
        _set_public_module(_member)
