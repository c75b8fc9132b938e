import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.anomalies import N_TRAIN, assert_flags_only, fit_detector, make_waves

X = make_waves(n_channels=2)
X[4000, 1] += 4
X[[3300, 3301], 0] = np.nan


@pytest.fixture(scope="module")
def detector():
    return fit_detector(X[: N_TRAIN + 1], missing="carry")


@pytest.mark.parametrize("is_reset", [False, True])
def test_step_equals_steps(detector, is_reset):
    stepped, batched = (detector.live().reset() if is_reset else detector.live() for _ in range(2))
    rows = X[N_TRAIN + 1 :]
    scores = [batched.steps(rows[:7]), [batched.step(rows[7])], batched.steps(rows[8:])]
    assert_allclose([stepped.step(row) for row in rows], np.concatenate(scores), atol=1e-4)


def test_step_flags_a_spike_without_delay(detector):
    live = detector.live(history=X[:3500])
    labels = np.array([-1 if live.step(row) > live.threshold else 1 for row in X[3500:]])
    assert labels.argmin() == 500 + live.delay
    assert_flags_only(labels, (500, 501), margin=128)


def test_pickle_in_mid_stream_has_constant_size(detector):
    live = detector.live()
    sizes = set()
    for rows in np.array_split(X[N_TRAIN + 1 :], 7):
        content = pickle.dumps(live)
        sizes.add(len(content) // 1000)
        loaded = pickle.loads(content)
        assert_array_equal([loaded.step(row) for row in rows], [live.step(row) for row in rows])
    assert max(sizes) - min(sizes) <= 1


def test_state_assignment_restores_the_stream(detector):
    live = detector.live()
    state = live.state
    expected = [live.step(row) for row in X[3001:3400]]
    live.state = state
    assert_array_equal([live.step(row) for row in X[3001:3400]], expected)
    with pytest.raises(ValueError, match="Invalid model state"):
        live.state = state._replace(signals=state.signals[:5])


def test_invalid_samples_leave_the_state_unchanged(detector):
    live = detector.live()
    for sample in ([1.0], [1.0, np.inf]):
        with pytest.raises(ValueError, match="sample"):
            live.step(sample)
    with pytest.raises(ValueError, match="infinite"):
        live.steps(np.vstack([X[:50], [0, np.inf]]))
    with pytest.raises(ValueError, match="expected one series of 2 features"):
        live.steps(X[:, :1])
    assert_array_equal(live.steps(X[3001:3100]), detector.live().steps(X[3001:3100]))


def test_step_matches_channels_by_name():
    detector = fit_detector(pd.DataFrame(X[:500], columns=["a", "b"]))
    assert detector.live().step({"b": 0.5, "a": -1.0}) == detector.live().step([-1.0, 0.5])
