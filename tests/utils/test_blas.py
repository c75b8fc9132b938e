import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sklearn_esn._utils import blas
from sklearn_esn._utils.blas import (
    call_with_one_blas_thread,
    limit_blas_threads,
    propagate_blas_limits,
)


class FakeBLAS:
    """A BLAS controller with eight threads and a process-wide or thread-local limit."""

    def __init__(self, internal_api, threading_layer):
        self.internal_api = internal_api
        self.threading_layer = threading_layer
        self.limits = self if threading_layer == "pthreads" else threading.local()

    def get_num_threads(self):
        return getattr(self.limits, "n_threads", 8)

    def set_num_threads(self, n_threads):
        self.limits.n_threads = n_threads


@pytest.fixture(params=[("openblas", "pthreads"), ("openblas", "openmp"), ("mkl", "intel")])
def library(request, monkeypatch):
    library = FakeBLAS(*request.param)
    monkeypatch.setattr(blas, "_get_libraries", lambda: [library])
    return library


def test_limit_blas_threads_sets_and_restores_limit(library):
    with ThreadPoolExecutor(1) as pool:
        with limit_blas_threads() as n_threads:
            assert (n_threads, library.get_num_threads()) == (8, 1)
            assert pool.submit(call_with_one_blas_thread, library.get_num_threads).result() == 1
        assert pool.submit(library.get_num_threads).result() == library.get_num_threads() == 8


def test_limit_blas_threads_yields_one_to_concurrent_caller(library):
    def get_thread_counts():
        with limit_blas_threads() as n_threads:
            return n_threads, library.get_num_threads()

    with ThreadPoolExecutor(1) as pool, limit_blas_threads():
        assert pool.submit(get_thread_counts).result() == (1, 1)


def test_propagate_blas_limits_applies_on_worker_thread(library):
    library.set_num_threads(3)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(propagate_blas_limits(library.get_num_threads)).result() == 3
