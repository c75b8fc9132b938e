"""Dask arrays give the in-memory results on worker processes, without being gathered."""

import os
import signal

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from sklearn_esn import (
    ReservoirClassifier,
    ReservoirRegressor,
    ReservoirTransformer,
    StreamRegressor,
    StreamTransformer,
)
from sklearn_esn._sequence import selection
from sklearn_esn._sequence.features import FeatureExtractor

RNG = np.random.default_rng(0)
X = RNG.normal(3, 2, size=(240, 20, 2))
X[::7, 15:] = np.nan
TARGETS = X[:, :10].mean(axis=1)
LABELS = np.array(["a", "b", "c"])[np.digitize(TARGETS[:, 0], [2.7, 3.3])]
WEIGHTS = RNG.random(len(X)) * (np.arange(len(X)) >= 30)  # the first block has zero weight
X_DASK = da.from_array(X, chunks=(30, -1, -1))
CHUNKINGS = {
    "one block": da.from_array(X),
    "uneven and empty": da.from_array(X, chunks=((0, 1, 100, 0, 139), -1, -1)),
    "within sequences": da.from_array(X, chunks=(50, 7, 1)),
    "unknown": da.concatenate([X_DASK, X_DASK])[da.arange(480, chunks=30) < 240],
    "masked": da.ma.masked_array(da.nan_to_num(X_DASK), da.isnan(X_DASK)),
}


def make_transformer(n_units=12, **params):
    return ReservoirTransformer(n_units, pooling=("mean", "max"), random_state=0, **params)


def assert_same_fit(model, expected):
    assert model.alpha_ == pytest.approx(expected.alpha_)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6, atol=1e-8)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-6, atol=1e-8)


@pytest.fixture(autouse=True)
def threaded_scheduler():
    with dask.config.set(scheduler="threads"):
        yield


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # the default port is fixed
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def active_client(client, threaded_scheduler):
    with dask.config.set(scheduler="distributed"):
        yield client


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_results_independent_of_chunking(chunking):
    X_dask = CHUNKINGS[chunking]
    original_chunks = X_dask.chunks
    transformer = ReservoirTransformer(12, random_state=0)
    local = ReservoirRegressor(transformer).fit(X, TARGETS)
    assert_same_fit(ReservoirRegressor(transformer).fit(X_dask, TARGETS), local)
    assert_array_equal(local.transformer_.transform(X_dask), local.transformer_.transform(X))
    assert_allclose(local.predict(X_dask), local.predict(X))
    assert X_dask.chunks is original_chunks


@pytest.mark.parametrize("y", [LABELS, LABELS == "a", TARGETS, TARGETS[:, 0]], ids=range(4))
def test_outputs_are_lazy_with_known_shape_and_dtype(y):
    estimator_class = ReservoirRegressor if y.dtype == float else ReservoirClassifier
    X_wide = X[:, :, 0].astype(np.float32)
    model = estimator_class(make_transformer()).fit(X_wide, y)
    block_reads = []
    X_dask = da.from_array(X_wide, chunks=(100, -1))
    X_dask = X_dask.map_blocks(lambda block: block_reads.append(1) or block, meta=X_wide[:0])
    methods = [getattr(model, name, None) for name in ("predict_proba", "decision_function")]
    methods = [model.predict, model.transformer_.transform, *filter(None, methods)]
    output_pairs = [(method(X_dask), method(X_wide)) for method in methods]
    assert not block_reads
    assert model.score(X_dask, da.from_array(y)) == pytest.approx(model.score(X_wide, y))
    assert len(block_reads) == 3

    model.transformer_.fit(-X_wide)  # refitting must not affect existing task graphs
    model.fit(-X_wide, y)
    for actual, expected in output_pairs:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.chunks[0] == (100, 100, 40)
        assert_equal = assert_allclose if expected.dtype.kind == "f" else assert_array_equal
        assert_equal(actual.compute(), expected)


@pytest.mark.parametrize("n_units", [5, 40, 200], ids=["gram", "rows, then gram", "rows"])
def test_distributed_fit_matches_local_fit(active_client, n_units):
    local = ReservoirClassifier(make_transformer(n_units), class_weight="sqrt")
    local.fit(X, LABELS, WEIGHTS)
    model = clone(local).fit(X_DASK, da.from_array(LABELS, 70), da.from_array(WEIGHTS, 11))
    assert_same_fit(model, local)
    assert_allclose(model.predict_proba(X_DASK).compute(), local.predict_proba(X), atol=1e-6)


def test_partial_fit_mixes_dask_and_numpy(active_client):
    model = ReservoirClassifier(make_transformer())
    local = clone(model)
    classes = da.unique(da.from_array(LABELS))
    for rows, data in [(slice(90), X_DASK), (slice(90, 100), X), (slice(100, None), X_DASK)]:
        model.partial_fit(data[rows], LABELS[rows], classes, WEIGHTS[rows])
        local.partial_fit(X[rows], LABELS[rows], ["a", "b", "c"], WEIGHTS[rows])
    assert_same_fit(model, local)


def test_fit_gathers_only_a_subsample(active_client, monkeypatch):
    gathered_sizes = []
    to_numpy = da.Array.__array__

    def record_size(array, *args, **kwargs):
        gathered_sizes.append(len(array))
        return to_numpy(array, *args)

    monkeypatch.setattr(da.Array, "__array__", record_size)
    X_large = da.concatenate([X_DASK + shift for shift in range(9)]).rechunk((720, -1, -1))
    ReservoirRegressor(ReservoirTransformer(12)).fit(X_large, np.tile(TARGETS, (9, 1)))
    assert max(gathered_sizes) == selection.MIN_VIEW_SELECTION_SIZE


def test_model_is_not_serialized_per_block(active_client, monkeypatch):
    model = ReservoirRegressor(make_transformer()).partial_fit(X, TARGETS)
    calls = []
    monkeypatch.setattr(
        FeatureExtractor, "__getstate__", lambda self: calls.append(1) or vars(self)
    )

    def count_serializations(n_blocks):
        calls.clear()
        X_dask = da.from_array(X, chunks=(len(X) // n_blocks, -1, -1))
        model.partial_fit(X_dask, TARGETS).predict(X_dask).compute()
        return len(calls)

    assert 0 < count_serializations(24) < count_serializations(2) + 10


def test_tasks_use_one_thread_and_no_progress_bar(monkeypatch, capsys):
    model = make_transformer(n_jobs=-1, verbose=True).fit(X)
    requested_n_jobs = []
    monkeypatch.setattr(
        "sklearn_esn._engine.cpu.pooling.count_threads",
        lambda n_jobs, work: requested_n_jobs.append(n_jobs) or 1,
    )
    model.transform(X_DASK).compute()
    assert set(requested_n_jobs) == {1}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((203, 4, 1), np.inf, "sequence 203 of X, at step 4, channel 1"),
        (95, np.nan, "Sequence 95 of X is empty"),
        (np.s_[151, 2:], np.nan, "Sequence 151 of X has 2 step"),
    ],
)
def test_errors_report_global_row_index(active_client, index, value, message):
    X_invalid = X.copy()
    X_invalid[index] = value
    X_dask = da.from_array(X_invalid, chunks=(30, -1, -1))
    model = ReservoirRegressor(make_transformer(washout=3)).fit(X, TARGETS)
    with pytest.raises(ValueError, match=message):
        model.fit(X_dask, TARGETS)
    with pytest.raises(ValueError, match=message):
        model.transformer_.transform(X_dask).compute()


@pytest.mark.parametrize(
    ("X_dask", "message"),
    [
        (X_DASK[:, 0, 0], "1-D"),
        (X_DASK[:0], "empty"),
        (X_DASK[None], "4 dimensions"),
        (X_DASK.transpose(0, 2, 1), "transpose"),
        (X_DASK + 1j, "Complex"),
        (da.from_array(np.array([[1.0], [2.0, 3.0]], object), 1), "Pad the shorter"),
    ],
)
def test_transform_rejects_invalid_shape_or_dtype_eagerly(X_dask, message):
    with pytest.raises(ValueError, match=message):
        make_transformer().fit(X).transform(X_dask)


def test_stream_input_is_gathered_if_it_fits_in_memory():
    series = X[:, 0]
    y = TARGETS[:, 0]
    model = StreamRegressor(StreamTransformer(10), random_state=0)
    expected = model.fit(series, y).predict(series)
    X_dask = da.from_array(series, 50)
    assert_array_equal(model.fit(X_dask, da.from_array(y, 70)).predict(X_dask), expected)
    with pytest.raises(ValueError, match="would need 16,000.0 GB.*in parts"):
        model.predict(da.zeros((10**12, 2), chunks=10**10))


def test_grid_search_runs_on_joblib_dask_backend(active_client):
    grid = {"transformer__spectral_radius": [0.1, 0.9, 5.0]}
    local = GridSearchCV(ReservoirRegressor(make_transformer()), grid, cv=2).fit(X, TARGETS)
    with joblib.parallel_config("dask"):
        search = clone(local).set_params(n_jobs=-1).fit(X, TARGETS)
        pid_search = clone(local).set_params(scoring=lambda model, X, y: os.getpid(), n_jobs=-1)
        pids = pid_search.fit(X, TARGETS).cv_results_["split0_test_score"]
    assert_allclose(search.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert set(pids) <= set(active_client.run(os.getpid).values())


def test_fit_recovers_from_killed_worker(active_client, tmp_path):
    local = ReservoirClassifier(FrozenEstimator(make_transformer().fit(X))).fit(X, LABELS)
    kill_marker = tmp_path / "killed"
    main_pid = os.getpid()

    def read_block(block):
        # One worker kills itself after three blocks, while it holds their partial statistics.
        with open(tmp_path / str(os.getpid()), "a") as counter_file:
            n_blocks_read = counter_file.tell()
            counter_file.write(".")
        if n_blocks_read >= 3 and os.getpid() != main_pid and not kill_marker.exists():
            kill_marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    model = clone(local).fit(X_DASK.map_blocks(read_block, meta=X[:0]), LABELS)
    active_client.wait_for_workers(2, timeout=60)  # Dask's Nanny restarts the worker
    assert kill_marker.exists()
    assert_same_fit(model, local)
