"""Threads, forks and Ctrl-C."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from support.processes import assert_interruptible, requires_fork, run_python
from support.stored_models import (
    TRAIN_ROWS,
    assert_outputs_equal,
    get_data,
    iter_outputs,
    make_fitted_models,
    make_unfitted_models,
)

import sklearn_esn as esn
from sklearn_esn._utils import parallel
from sklearn_esn._utils.linalg import TridiagonalDecomposition

MODELS = make_unfitted_models()


@pytest.fixture
def eager_threads(monkeypatch):
    """Use two threads for any amount of work, and switch between them frequently."""
    monkeypatch.setattr(parallel, "MIN_THREAD_WORK", 1)
    monkeypatch.setattr(parallel, "_count_cpu_cores", lambda: 2)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", MODELS)
def test_fitted_model_shared_by_eight_threads(name, eager_threads):
    model = clone(MODELS[name]).fit(*get_data(MODELS[name], TRAIN_ROWS))
    spans = [slice(start, 2 * start + 20) for start in range(8)] * 3
    expected = [list(iter_outputs(copy.deepcopy(model), False, rows)) for rows in spans]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda rows: list(iter_outputs(model, False, rows)), spans))
    for pair in zip(actual, expected, strict=True):
        assert_outputs_equal(*pair)


FORK_SCRIPT = """
import multiprocessing
import joblib
from sklearn_esn._utils import parallel
from support.stored_models import iter_outputs, make_fitted_models

parallel.MIN_THREAD_WORK = 1
parallel._count_cpu_cores = lambda: 2

def hash_predictions(_=None):
    return joblib.hash([list(iter_outputs(model)) for model in make_fitted_models().values()])

parent_hash = hash_predictions()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(hash_predictions, range(2)).get(timeout=120), parent_hash)
"""


@requires_fork
def test_seeded_predictions_independent_of_threads_and_fork():
    actual = run_python(FORK_SCRIPT, NUMBA_NUM_THREADS="2", OMP_NUM_THREADS="2").split()
    expected = joblib.hash([list(iter_outputs(model)) for model in make_fitted_models().values()])
    assert actual == [expected] * 3


@pytest.mark.parametrize("task", ["sequences", "stream", "forecast", "manual stepping"])
def test_ctrl_c_interrupts_long_run_and_stops_threads(task, eager_threads):
    weights = {"recurrent_weights": np.full((400, 400), 1e-3), "random_state": 0}
    series = np.sin(np.arange(2e6))[:, None]
    if task == "manual stepping":
        call = esn.Reservoir(1, **weights).run
    elif task == "sequences":
        model = esn.ReservoirTransformer(**weights).fit([series[:50]])
        call = lambda n: model.transform([series[:n], series[:2], series[:n]])  # noqa: E731
    else:
        transformer = esn.StreamTransformer(
            leak_rate=1e-6, input_scaling=1, bias_scaling=1, **weights
        )
        if task == "stream":
            model = esn.StreamRegressor(transformer, 1.0).fit(series[:50], series[:50])
            call = lambda n: model.predict(series[:n])  # noqa: E731
        else:
            model = esn.StreamForecaster(transformer, 1.0, strategy="recursive").fit(series[:50])
            call = model.forecast
    call(9)
    threads = set(threading.enumerate())
    assert_interruptible(lambda: call(len(series)), 0.2)
    assert set(threading.enumerate()) <= threads


def test_ctrl_c_does_not_wait_for_decomposition():
    gram = np.random.default_rng(0).random((1800, 1800)).T
    threads = set(threading.enumerate())
    assert_interruptible(lambda: TridiagonalDecomposition(gram), 0.005)
    (background_thread,) = set(threading.enumerate()) - threads
    background_thread.join()
