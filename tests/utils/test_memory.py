"""Allocations that exceed the memory limit are rejected, and memory maps are read in batches."""

import builtins
import gc
import os
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from sklearn.base import clone, is_classifier
from support.stored_models import TRAIN_ROWS, get_fit_args, make_unfitted_models

import sklearn_esn as esn
from sklearn_esn import ReservoirTransformer, StreamTransformer
from sklearn_esn._utils import memory, parallel

SERIES = np.sin(np.arange(500_000.0))[:, None]
TABLE = SERIES.reshape(-1, 2)
LABELS = np.arange(250_000) % 2
MODELS = make_unfitted_models()


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fit_small_forecaster():
    return clone(MODELS["StreamForecaster"]).fit(SERIES[:50])


def fit_dense_reservoir(topology):
    return StreamTransformer(10**6, density=1, topology=topology).fit(TABLE)


def make_wide_live_predictor():
    transformer = StreamTransformer(60_000, spectral_radius=0, leak_rate=1, input_scaling=1, bias=0)
    return esn.StreamRegressor(transformer, alpha=1.0).fit(SERIES[:9], SERIES[:9, 0]).live()


OVERSIZED_CALLS = {
    "dense random": lambda: ReservoirTransformer(10**6, density=1).fit(TABLE),
    "dense orthogonal": lambda: fit_dense_reservoir("orthogonal"),
    "dense small_world": lambda: fit_dense_reservoir("small_world"),
    "layers": lambda: StreamTransformer(n_layers=10**8).fit(TABLE),
    "window": lambda: ReservoirTransformer(window=10**9).fit(TABLE),
    "monomials": lambda: esn.NVARTransformer(100, degree=9).fit(TABLE),
    "features": lambda: ReservoirTransformer(segments=10**4).fit(TABLE).transform(TABLE),
    "states": lambda: StreamTransformer(50_000, spectral_radius=0).fit_transform(SERIES),
    "sequence Gram": lambda: esn.ReservoirClassifier(ReservoirTransformer(200_000)).fit(
        TABLE, LABELS
    ),
    "stream Gram": lambda: esn.StreamRegressor(StreamTransformer(200_000)).fit(TABLE, LABELS),
    "forecaster Gram": lambda: esn.StreamForecaster(StreamTransformer(200_000)).fit(SERIES),
    "live Gram": lambda: make_wide_live_predictor().step(0.0, 0.0),
    "lags": lambda: esn.StreamForecaster(StreamTransformer(5), lags=200_000).fit(SERIES),
    "outputs": lambda: esn.ReservoirRegressor(ReservoirTransformer(1, views="values")).fit(
        TABLE[:5], SERIES.reshape(5, -1)
    ),
    "classes": lambda: esn.ReservoirClassifier().fit(TABLE, np.arange(len(TABLE)) // 2),
    "forecast": lambda: fit_small_forecaster().forecast(10**12),
    "live forecast": lambda: fit_small_forecaster().live().forecast(10**12),
    "batch": lambda: esn.Reservoir(1, batch_size=10**9),
}

GB = 10**9
V1_UNLIMITED = 2**63 - 4096
# The file "cgroup" replaces /proc/self/cgroup. The other paths are relative to /sys/fs/cgroup.
CGROUPS_WITH_2_GB = {
    "v2 container": {"cgroup": "0::/", "memory.max": 2 * GB, "memory.low": GB, "memory.high": GB},
    "v2 job": {
        "cgroup": "0::/jobs/job:7/step",
        "jobs/memory.max": 8 * GB,
        "jobs/job:7/memory.max": 2 * GB,
        "jobs/job:7/step/memory.max": "max",
        "jobs/other/memory.max": GB,
    },
    "v1 container": {"cgroup": "4:memory:/docker/1f", "memory/memory.limit_in_bytes": 2 * GB},
    "v1 job": {
        "cgroup": "5:cpu,cpuacct:/other\n4:memory:/job\n0::/",
        "memory/memory.limit_in_bytes": V1_UNLIMITED,
        "memory/job/memory.limit_in_bytes": 2 * GB,
        "memory/other/memory.limit_in_bytes": GB,
    },
}
CGROUPS_WITHOUT_LOWER_LIMIT = {
    "not Linux": {},
    "not mounted": {"cgroup": "0::/job"},
    "v2": {"cgroup": "0::/", "memory.max": "max"},
    "v1": {"cgroup": "4:memory:/", "memory/memory.limit_in_bytes": V1_UNLIMITED},
    "above physical memory": {"cgroup": "0::/", "memory.max": 64 * GB},
}


@pytest.fixture
def mock_machine(monkeypatch, tmp_path):
    """Simulate 16 GB of physical memory, with the cgroup files in `tmp_path`."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_MOUNT", tmp_path)


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{text}\n")


@pytest.mark.parametrize("name", CGROUPS_WITH_2_GB)
def test_check_memory_uses_cgroup_limit(name, mock_machine, tmp_path):
    write_files(tmp_path, CGROUPS_WITH_2_GB[name])
    memory.check_memory(2 * GB, "The array", "Reduce its size.")
    with pytest.raises(ValueError, match=r"need 4\.8 GB.*container or job is limited to 2\.0 GB"):
        StreamTransformer(10_000, density=1).fit(TABLE)


@pytest.mark.parametrize("name", CGROUPS_WITHOUT_LOWER_LIMIT)
def test_check_memory_falls_back_to_physical_memory(name, mock_machine, tmp_path):
    write_files(tmp_path, CGROUPS_WITHOUT_LOWER_LIMIT[name])
    memory.check_memory(16 * GB, "The array", "Reduce its size.")
    with pytest.raises(ValueError, match=r"need 17\.0 GB.*machine has 16\.0 GB\. Reduce its size"):
        memory.check_memory(17 * GB, "The array", "Reduce its size.")


@pytest.mark.skipif(sys.platform != "linux", reason="requires cgroups")
@pytest.mark.parametrize(("quota", "n_threads"), [("250000", 3), ("max", 64)])
def test_count_threads_uses_cgroup_cpu_quota(quota, n_threads, mock_machine, monkeypatch, tmp_path):
    def redirect_cgroup_paths(function):
        def call_redirected(path, *args, **kwargs):
            path = path.replace("/sys/fs/cgroup", str(tmp_path)) if isinstance(path, str) else path
            return function(path, *args, **kwargs)

        return call_redirected

    write_files(tmp_path, {"cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(builtins, "open", redirect_cgroup_paths(open))
    monkeypatch.setattr(os.path, "exists", redirect_cgroup_paths(os.path.exists))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(parallel, "_count_cpu_cores", parallel._count_cpu_cores.__wrapped__)
    assert parallel.count_threads(-1, 1e12) == n_threads


@pytest.mark.parametrize("name", OVERSIZED_CALLS)
def test_oversized_call_is_rejected_before_allocation(name, mock_machine):
    def assert_rejected():
        with pytest.raises(ValueError, match=r"would need [\d,.]+ GB.*has 16.0 GB\. \w+"):
            OVERSIZED_CALLS[name]()

    assert measure_peak_bytes(assert_rejected) < 5e7


@pytest.mark.parametrize("name", [name for name in MODELS if name != "StreamForecaster"])
def test_memory_map_is_not_fully_copied(name, tmp_path, monkeypatch):
    for module in ("_data.collection", "_sequence.initialization", "_sequence.selection"):
        monkeypatch.setattr(f"sklearn_esn.{module}.BATCH_VALUES", 2**15)
    model = clone(MODELS[name])
    params = {"output_feedback": False, "include_input": False, "degree": 1, "n_lags": 1}
    model.set_params(**{key: params[key] for key in params.keys() & model.get_params()})
    shape = (2000, 500, 4) if name.startswith("Reservoir") else (20_000, 200)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, shape)
    X[:] = np.random.default_rng(0).random(shape, np.float32)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y = np.arange(len(X)) % 2

    def fit_and_predict(X, y):
        model.fit(X, y if is_classifier(model) else y / 2)
        if name != "NVARTransformer":  # its output is as large as its input
            (model.predict if hasattr(model, "predict") else model.transform)(X)

    fit_and_predict(X[:1500], y[:1500])  # excludes JIT compilation from the measurement
    assert measure_peak_bytes(lambda: fit_and_predict(X, y)) < X.nbytes / 2


@pytest.mark.parametrize("name", MODELS)
def test_repeated_fits_do_not_leak_memory(name):
    model = make_unfitted_models(30)[name]
    data = get_fit_args(model, TRAIN_ROWS)

    def measure_retained_bytes(n_fits):
        for _ in range(n_fits):
            fitted = clone(model).fit(*data)
            fitted.score(*data) if hasattr(fitted, "score") else fitted.transform(data[0])
        gc.collect()
        sys._clear_internal_caches()  # the type cache retains thousands of NumPy method names
        return tracemalloc.get_traced_memory()[0]

    measure_retained_bytes(1)
    tracemalloc.start()
    try:
        initial_bytes = measure_retained_bytes(1)
        final_bytes = measure_retained_bytes(1 if name == "StreamForecaster" else 5)
    finally:
        tracemalloc.stop()
    assert final_bytes - initial_bytes < 30_000


@pytest.mark.parametrize("transformer_class", [ReservoirTransformer, StreamTransformer])
def test_large_sparse_reservoir_stays_sparse(transformer_class):
    transformer_class(50).fit_transform(TABLE[:9])
    model = transformer_class(20_000, density=3 / 20_000, random_state=0)
    dense_bytes = 8 * 20_000**2
    assert measure_peak_bytes(lambda: model.fit_transform(TABLE[:9])) < dense_bytes / 8
