"""BLAS thread limits, for work that parallelizes better over rows than inside BLAS.

A limit is process-wide in most builds, but thread-local in MKL and in OpenMP builds of OpenBLAS.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import LibController, ThreadpoolController

_process_limit_lock = threading.Lock()


@functools.cache
def _get_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _get_thread_local_libraries() -> list[LibController]:
    return [
        library
        for library in _get_libraries()
        if library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"
    ]


@contextmanager
def _apply_limits(limits: dict[LibController, int]) -> Iterator[None]:
    with ExitStack() as stack:
        for library, n_threads in limits.items():
            if (previous_limit := library.get_num_threads()) != n_threads:
                stack.callback(library.set_num_threads, previous_limit)
                library.set_num_threads(n_threads)
        yield


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield its previous thread count for the caller to use.

    Concurrent and nested callers get 1. Worker threads must use `call_with_one_blas_thread`.
    """
    if not _process_limit_lock.acquire(blocking=False):
        with _apply_limits(dict.fromkeys(_get_thread_local_libraries(), 1)):
            yield 1
        return
    try:
        n_threads = min((library.get_num_threads() for library in _get_libraries()), default=1)
        with _apply_limits(dict.fromkeys(_get_libraries(), 1)):
            yield n_threads
    finally:
        _process_limit_lock.release()


def call_with_one_blas_thread[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function` with the thread-local BLAS limits of the current thread set to 1."""
    with _apply_limits(dict.fromkeys(_get_thread_local_libraries(), 1)):
        return function(*args, **kwargs)


def propagate_blas_limits[T](function: Callable[..., T]) -> Callable[..., T]:
    """Wrap `function` so that it runs with the current thread's BLAS limits on any thread."""
    limits = {library: library.get_num_threads() for library in _get_thread_local_libraries()}
    return _apply_limits(limits)(function) if limits else function
