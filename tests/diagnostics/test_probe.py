import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support.diagnostics import NOISE, SEQUENCES, fit_on_sequences, fit_on_stream

from sklearn_esn import Reservoir, ReservoirClassifier, StreamRegressor, diagnostics


def test_report_measures_nested_transformer_without_modifying_estimator():
    table = pd.DataFrame(NOISE, columns=["u"])
    y = NOISE[:, 0]
    transformer = fit_on_stream(20)
    pipeline = make_pipeline(
        FunctionTransformer(np.negative), FrozenEstimator(transformer), Ridge()
    )
    search = GridSearchCV(ReservoirClassifier(FrozenEstimator(fit_on_sequences())), {}, cv=2)
    reservoir = Reservoir(1, 20)
    for model, X, inner_transformer, inner_X in [
        (StreamRegressor(transformer).fit(table, y), table, transformer, NOISE),
        (pipeline.fit(NOISE, y), NOISE, transformer, -NOISE),
        (search.fit(SEQUENCES, np.arange(20) % 2), SEQUENCES, fit_on_sequences(), SEQUENCES),
        (reservoir, NOISE, reservoir.transformer_, NOISE),
    ]:
        pickled = pickle.dumps(model)
        assert diagnostics.report(model, X) == diagnostics.report(inner_transformer, inner_X)
        assert pickle.dumps(model) == pickled


def test_lyapunov_exponent_with_output_feedback():
    model = StreamRegressor(fit_on_stream(20), output_feedback=True).fit(NOISE, NOISE[:, 0])
    assert diagnostics.lyapunov_exponent(model, NOISE) < 0


def test_diagnostics_reject_invalid_arguments():
    with pytest.raises(NotFittedError):
        diagnostics.report(StreamRegressor(), NOISE)
    with pytest.raises(TypeError, match="estimator of sklearn_esn"):
        diagnostics.memory_capacity(Ridge())
    with pytest.raises(ValueError, match="expecting 1 features"):
        diagnostics.report(fit_on_stream(), np.ones((9, 2)))
    with pytest.raises(ValueError, match="step 1 of X, channel 0 is NaN"):
        diagnostics.report(fit_on_stream(), [[0], [np.nan]])
    with pytest.raises(ValueError, match="two sequences"):
        diagnostics.separation(fit_on_sequences(), SEQUENCES[:1])
    for name, value in {"max_lag": 5000, "channel": 1, "amplitude": 0, "n_steps": 9}.items():
        with pytest.raises(ValueError, match=f"^{name} .*must be"):
            diagnostics.memory_curve(fit_on_stream(), **{name: value})
