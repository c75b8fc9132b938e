import numpy as np
import pytest
from support.diagnostics import NOISE, SEQUENCES, fit_on_sequences, fit_on_stream

from sklearn_esn import diagnostics


def test_unit_activity_matches_states():
    model = fit_on_stream(input_scaling=4)
    is_saturated = (np.abs(model.transform(NOISE)) > np.sqrt(0.95)).mean(axis=0) > 0.5
    assert diagnostics.unit_activity(model, NOISE) == (is_saturated.mean(), 0)


def test_separation_matches_pairwise_distances():
    model = fit_on_sequences()
    features = model.transform(SEQUENCES)
    squared_distances = ((features[:, None] - features) ** 2).mean(axis=2)
    distance = np.sqrt(squared_distances.sum() / (20 * 19))
    assert diagnostics.separation(model, SEQUENCES) == pytest.approx((distance, 19, 19))
    assert diagnostics.separation(model, np.tile(SEQUENCES[:4], (5, 1))).rank == 3
