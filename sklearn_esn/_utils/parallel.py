"""Thread counts, thread pools, and long compiled calls that Ctrl-C can interrupt.

Work is measured in multiply-adds.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import joblib

MIN_THREAD_WORK = 1e7  # the least work that is worth the cost of starting a thread
MAX_BLOCKING_WORK = 1e10  # a matrix product of this size blocks Ctrl-C for under half a second

_count_cpu_cores = functools.cache(joblib.cpu_count)  # cached because it reads files under /sys


def count_threads(n_jobs: int | None, work: float) -> int:
    """Return the number of threads for `work`, limited by `n_jobs` and by the available cores."""
    if n_jobs is None or n_jobs == 1 or work < 2 * MIN_THREAD_WORK:
        return 1
    n_cores = _count_cpu_cores()
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(variable, "").split(",")[0]
        if limit.isdigit() and int(limit) > 0:
            n_cores = min(n_cores, int(limit))
    n_requested = min(n_jobs, n_cores) if n_jobs > 0 else n_cores + 1 + n_jobs
    return int(max(1, min(n_requested, work // MIN_THREAD_WORK)))


def run_jobs[Job](
    jobs: Iterable[Job], worker: Callable[[Iterator[Job]], Iterator[None]], n_threads: int
) -> None:
    """Run the generator function `worker` on `n_threads` threads that share a queue of `jobs`.

    A worker yields after each kernel call, and is cancelled there if another has failed or been
    interrupted. The pool lasts for one call only, because a persistent pool hangs after a fork.
    """
    queue = iter(list(jobs))  # `next` on a list iterator is atomic
    if n_threads <= 1:
        for _ in worker(queue):
            pass
        return
    cancelled = threading.Event()

    def run_worker() -> None:
        try:
            for _ in worker(queue):
                if cancelled.is_set():
                    return
        except BaseException:
            cancelled.set()
            raise

    with ThreadPoolExecutor(n_threads - 1) as pool:
        try:
            futures = [pool.submit(run_worker) for _ in range(n_threads - 1)]
            run_worker()
            for future in futures:
                wait_for_result(future)
        finally:
            cancelled.set()


def wait_for_result[Result](future: Future[Result]) -> Result:
    """Return the result of `future` by polling, as not every interrupt wakes a blocked thread."""
    while wait([future], timeout=0.05).not_done:
        pass
    return future.result()


def call_interruptibly[Result](work: float, function: Callable[..., Result], *args: Any) -> Result:
    """Call a function that releases the GIL, on a background thread if `work` is large.

    After Ctrl-C the thread runs to completion, so `function` must not write to persistent state.
    """
    if work < MAX_BLOCKING_WORK:
        return function(*args)
    future: Future[Result] = Future()

    def set_future() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=set_future, daemon=True).start()  # a pool would delay interpreter exit
    return wait_for_result(future)
