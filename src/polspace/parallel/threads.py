"""Thread-level parallelism for array work.

polspace starts as many threads as BLAS may use, and limits BLAS to one thread while they run.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np  # noqa: F401  (threadpoolctl finds only a BLAS that is already loaded)
from threadpoolctl import ThreadpoolController

THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_LIMITERS_LOCK = Lock()
_ACTIVE_LIMITERS: list[Any] = []


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def get_thread_count() -> int:
    """Return the number of threads that the caller may start.

    This is BLAS's thread limit, so `OMP_NUM_THREADS` and `threadpool_limits` bound polspace's threads too. If
    threadpoolctl does not know the BLAS, as with Apple's Accelerate, it is the number of CPUs, capped by
    `THREAD_LIMIT_VARIABLES`. Inside `limit_to_one_thread` it is 1.
    """
    if libraries := _get_blas_controller().lib_controllers:
        return min(library.num_threads for library in libraries)
    if _ACTIVE_LIMITERS:
        return 1
    # OpenMP accepts one count for each nesting level, as in "4,2". The first is the outermost.
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_LIMIT_VARIABLES)
    limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return min([os.process_cpu_count() or 1, *limits])


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS and polspace to one thread, process-wide, until the last overlapping context exits."""
    with _LIMITERS_LOCK:
        _ACTIVE_LIMITERS.append(_get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _LIMITERS_LOCK:
            _ACTIVE_LIMITERS.pop().restore_original_limits()


def map_in_threads[A, B](function: Callable[[A], B], items: Sequence[A]) -> Iterator[B]:
    """Apply `function` to `items` in a thread pool, and yield the results in order.

    At most two results per thread are buffered. A nested call from `function` runs on one thread.
    """
    if len(items) < 2 or (thread_count := get_thread_count()) < 2:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with limit_to_one_thread(), ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)
