"""Thread counts, with a BLAS that threadpoolctl knows and with one that it does not."""

import os
from threading import Barrier

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from polspace.parallel import threads
from polspace.parallel.executor import JobExecutor


def simulate_unknown_blas(monkeypatch):
    """Simulate four CPUs with Apple's Accelerate, for which threadpoolctl reports no library."""
    monkeypatch.setattr(threads, "_get_blas_controller", lambda: ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def count_threads_without_blas(_):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulate_unknown_blas(monkeypatch)
        return threads.get_thread_count()


def test_overlapping_limits_restore_blas_thread_count():
    with threadpool_limits(2):
        first, second = threads.limit_to_one_thread(), threads.limit_to_one_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads.get_thread_count() == 1
        second.__exit__(None, None, None)
        assert list(threads.map_in_threads(lambda _: threads.get_thread_count(), range(3))) == [1, 1, 1]
        assert threads.get_thread_count() == 2


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 4),
        ({"OMP_NUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "64"}, 4),
        ({"VECLIB_MAXIMUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3", "VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "0", "VECLIB_MAXIMUM_THREADS": "many"}, 4),
    ],
)
def test_unknown_blas_uses_cpu_count_within_environment_limits(monkeypatch, variables, expected):
    simulate_unknown_blas(monkeypatch)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads.get_thread_count() == expected


def test_unknown_blas_runs_concurrently_and_nested_calls_get_one_thread(monkeypatch):
    simulate_unknown_blas(monkeypatch)
    barrier = Barrier(4, timeout=30)

    def count_after_barrier(_):
        barrier.wait()
        return threads.get_thread_count()

    assert list(threads.map_in_threads(count_after_barrier, range(4))) == [1] * 4
    assert threads.get_thread_count() == 4


@pytest.mark.parametrize("worker_count", [1, 2])
def test_unknown_blas_jobs_get_one_thread(worker_count):
    assert count_threads_without_blas(None) == 4
    with JobExecutor(worker_count) as workers:
        assert list(workers.map(count_threads_without_blas, range(2))) == [1, 1]
