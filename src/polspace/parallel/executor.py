"""Execution of independent jobs: in this process, in a process pool, or on a Dask cluster.

joblib is not used: its Dask backend waits indefinitely if the cluster loses all its workers during a call.
"""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from polspace.errors import InputError, validate_count
from polspace.parallel import threads

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

MAX_WORKER_COUNT = 1024
MIN_POOL_WORK_SECONDS = 2.0
"""The estimated remaining work above which a pool is started. Starting one takes about 0.5 s."""
CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 20
"""How long a cluster may have no worker."""
PENDING_JOBS_PER_WORKER = 4


class JobExecutor(ExitStack):
    """A context manager that runs jobs, and on exit terminates its processes or disconnects.

    Args:
        worker_count: The number of processes; 1 runs the jobs in this process. None is one process per CPU,
            started only once the remaining work is estimated to exceed `MIN_POOL_WORK_SECONDS`.
        scheduler: The address of a Dask scheduler, to use instead of local processes.
        long_jobs: Whether to start the processes without first timing a job.

    Raises:
        InputError: If the arguments conflict, or the cluster is unreachable or has another polspace version.
    """

    def __init__(
        self, worker_count: int | None = 1, scheduler: str | None = None, long_jobs: bool = False
    ) -> None:
        super().__init__()
        if worker_count is not None:
            validate_count(worker_count, "workers", maximum=MAX_WORKER_COUNT)
        if scheduler is not None and worker_count not in (None, 1):
            raise InputError("Pass `workers` or `scheduler`, not both: a cluster has its own workers.")
        self._starts_lazily = worker_count is None and not long_jobs
        self._worker_count = worker_count or os.process_cpu_count() or 1
        self._check_liveness: Callable[[], object] = lambda: None
        self._worker_loss_errors: tuple[type[BaseException], ...] = ()
        self._worker_loss_message = ""
        self._executor = None if scheduler is None else self._connect_to_cluster(scheduler)

    @property
    def started(self) -> bool:
        """Whether jobs now run outside this process."""
        return self._executor is not None

    def map[A, B](
        self, function: Callable[[A], B], items: Sequence[A], one_thread: bool = True
    ) -> Iterator[B]:
        """Apply `function` to each of `items`, and yield the results in order.

        Args:
            function: A picklable function of one item.
            items: One picklable argument per job.
            one_thread: Whether jobs in this process are limited to one thread, as those on workers always
                are. Floating-point results are then identical for any number of workers.

        Raises:
            InputError: If a worker process dies, or the cluster stops or loses all its workers.
        """
        remaining, start_time = deque(items), time.monotonic()
        while remaining and not self.started:
            completed_count = len(items) - len(remaining)
            remaining_seconds = (time.monotonic() - start_time) * len(remaining) / max(completed_count, 1)
            is_pool_due = not self._starts_lazily or remaining_seconds > MIN_POOL_WORK_SECONDS
            if is_pool_due and min(self._worker_count, len(remaining)) > 1:
                self._executor = self._start_pool()
            elif one_thread:
                yield _call_with_one_thread(function, remaining.popleft())
            else:
                yield function(remaining.popleft())
        pending: deque[Future[B]] = deque()
        while self._executor and (remaining or pending):
            try:
                while remaining and len(pending) < PENDING_JOBS_PER_WORKER * self._worker_count:
                    pending.append(
                        self._executor.submit(_call_with_one_thread, function, remaining.popleft())
                    )
                result = self._wait_for_result(pending.popleft())
            except BaseException as error:
                for future in pending:
                    future.cancel()
                if isinstance(error, self._worker_loss_errors):
                    raise InputError(self._worker_loss_message) from error
                raise
            yield result

    def _wait_for_result[B](self, future: Future[B]) -> B:
        from concurrent.futures import wait

        # Dask keeps a job pending indefinitely if no worker is left.
        while not wait([future], timeout=1).done:
            self._check_liveness()
        return future.result()

    def _start_pool(self) -> Executor:
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
        from multiprocessing import get_context

        self._worker_loss_errors = (BrokenExecutor,)
        self._worker_loss_message = (
            "A worker process died. If memory ran out, use fewer `workers`. A script must call polspace "
            'under `if __name__ == "__main__"`.'
        )
        # JAX is not fork-safe.
        pool = ProcessPoolExecutor(self._worker_count, get_context("spawn"), _initialize_worker)
        self.callback(pool.terminate_workers)
        return pool

    def _connect_to_cluster(self, address: str) -> Executor:
        from concurrent.futures import CancelledError
        from importlib.metadata import version
        from logging import CRITICAL

        try:
            from distributed import Client, KilledWorker
            from distributed.utils import silence_logging_cmgr
        except ImportError as error:
            raise InputError("`scheduler` needs Dask: pip install 'polspace[dask]'.") from error
        self._worker_loss_errors = (KilledWorker, CancelledError, OSError)
        self._worker_loss_message = f"The cluster at {address} stopped, or lost its workers. See its log."
        # Dask's client logs a traceback for each lost connection.
        self.enter_context(silence_logging_cmgr(CRITICAL))
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            self.enter_context(client)
            self._check_liveness = lambda: client.wait_for_workers(1, timeout=NO_WORKER_TIMEOUT_SECONDS)
            self._check_liveness()
            remote_versions = {
                *client.run(version, "polspace").values(),
                client.run_on_scheduler(version, "polspace"),
            }
        except ImportError:
            remote_versions = set()
        except (OSError, ValueError) as error:
            self.close()
            raise InputError(
                f"`scheduler`: no Dask cluster with a worker responds at {address!r}. Start one, and pass "
                "its address, as in tcp://127.0.0.1:8786."
            ) from error
        if remote_versions != {local_version := version("polspace")}:
            self.close()
            raise InputError(
                f"`scheduler`: install polspace {local_version} for the scheduler and for every worker."
            )
        self._worker_count = sum(client.nthreads().values())
        return client.get_executor(pure=False)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process terminates its workers
    # XLA reads these at start-up. By default it uses every CPU and preallocates most of a GPU's memory.
    os.environ["PJRT_NPROC"] = "1"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _call_with_one_thread[A, B](function: Callable[[A], B], item: A) -> B:
    with threads.limit_to_one_thread():
        return function(item)
