"""Worker processes and a Dask cluster on loopback return the same results as one process."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

import polspace
from polspace import InputError
from polspace.data import chunked
from polspace.parallel import executor
from polspace.parallel.executor import JobExecutor

# Dask leaves some of its sockets to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "silence_logs": 50,
}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK_OPTIONS) as local_cluster:
        yield local_cluster


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for index in range(6):
        x, y = rng.normal(size=(2, 1500))
        log = {"who": 2 * index + np.arange(1500) // 750, "x": x, "y": y}
        pd.DataFrame(log | {"choice": x + rng.logistic(size=1500) > 0}).to_parquet(f"{index}.parquet")
    return sorted(Path().glob("*.parquet"))


def iter_jobs(files, monkeypatch):
    yield lambda **options: polspace.identify(files, action="choice", by="who", **options).to_dict()
    monkeypatch.setattr(chunked, "MAX_ROW_COUNT", 4000)
    monkeypatch.setattr(chunked, "CHUNK_CELL_COUNT", 20_000)
    yield lambda **options: polspace.identify(files, action="choice", cluster="who", **options).to_dict()


def test_processes_match_serial_result(files, monkeypatch):
    for job in iter_jobs(files, monkeypatch):
        assert job(workers=2) == job()


def test_cluster_matches_serial_result(cluster, files, monkeypatch, run):
    status, stdout, _ = run(
        "identify",
        *files,
        "--action",
        "choice",
        "--by",
        "who",
        "--json",
        "--scheduler",
        cluster.scheduler_address,
    )
    assert (status, json.loads(stdout)["summary"]["used"]) == (0, ["x"])
    for job in iter_jobs(files, monkeypatch):
        initial_task_count = cluster.scheduler.n_tasks
        assert job(scheduler=cluster.scheduler_address) == job()
        assert cluster.scheduler.n_tasks >= initial_task_count + 12
    local_rows, remote_rows = (
        polspace.reproduce("bounds", out=directory, quick=True, **options).rows
        for directory, options in (("local", {}), ("remote", {"scheduler": cluster.scheduler_address}))
    )
    assert local_rows == remote_rows


def test_killed_cluster_worker_does_not_change_result(cluster, files, monkeypatch, tmp_path):
    class KillOnce(WorkerPlugin):
        """Kills the first worker that starts its second job."""

        def __init__(self, marker_path):
            self.marker_path, self.started_count = marker_path, 0

        def transition(self, key, start, finish, **details):
            self.started_count += finish == "executing"
            if self.started_count == 2 and not os.path.exists(self.marker_path):
                open(self.marker_path, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)

    with Client(cluster, set_as_default=False) as client:
        for index, job in enumerate(iter_jobs(files, monkeypatch)):
            client.wait_for_workers(2)
            client.register_plugin(KillOnce(str(marker_path := tmp_path / f"killed-{index}")), name="dies")
            assert job(scheduler=cluster.scheduler_address) == job()
            assert marker_path.exists()


def test_cluster_without_workers_raises_input_error(monkeypatch):
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK_OPTIONS) as small_cluster:
        workers = JobExecutor(scheduler=small_cluster.scheduler_address)
        monkeypatch.setattr(executor, "NO_WORKER_TIMEOUT_SECONDS", 0.3)
        small_cluster.scale(0)
        small_cluster.sync(small_cluster._correct_state)
        with workers, pytest.raises(InputError, match="lost its workers"):
            list(workers.map(abs, [1]))


def test_losing_all_workers_during_a_map_raises_input_error(monkeypatch):
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK_OPTIONS) as small_cluster,
        JobExecutor(scheduler=small_cluster.scheduler_address) as workers,
    ):
        monkeypatch.setattr(executor, "NO_WORKER_TIMEOUT_SECONDS", 0.3)
        results = workers.map(time.sleep, [0.1] * 100)
        next(results)
        small_cluster.scale(0)
        with pytest.raises(InputError, match="lost its workers"):
            list(results)


def test_killed_process_raises_input_error():
    with JobExecutor(2) as workers, pytest.raises(InputError, match="fewer `workers`"):
        list(workers.map(os._exit, [1, 1]))


def test_pool_starts_only_for_long_work(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    with JobExecutor(None) as workers:
        assert (list(workers.map(abs, [-1, -2, -3])), workers.started) == ([1, 2, 3], False)
        monkeypatch.setattr(executor, "MIN_POOL_WORK_SECONDS", 0.01)
        assert (list(workers.map(time.sleep, [0.02] * 3)), workers.started) == ([None] * 3, True)


def test_invalid_options_print_one_line(run, files, monkeypatch):
    def get_error(*options):
        status, _, error = run("identify", files[0], "--action", "choice", *options)
        assert (status, error.count("\n")) == (2, 1)
        return error

    monkeypatch.setattr(executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        assert "no Dask cluster" in get_error(
            "--scheduler", f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        )
    assert "no Dask cluster" in get_error("--scheduler", "what://")
    assert "not both" in get_error("--workers", 2, "--scheduler", "what://")
    assert "whole number" in get_error("--workers", 0)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "polspace[dask]" in get_error("--scheduler", "what://")
