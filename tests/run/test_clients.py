"""Worker processes on this machine."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import psutil
import pytest
from workflow_tools import command, wait_for, write_cells

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import WorkerError
from scale_tsne._run.schedulers.settings import LocalMachine
from scale_tsne._run.schedulers.site import Site
from scale_tsne._run.schedulers.workers import with_processes, workers_for

# With a second thread the processes are spawned, and else forked.
SCRIPT = """
import pathlib, signal, sys, threading, time
from scale_tsne._run.schedulers.clients import local_client
from scale_tsne._run.schedulers.processes import worker_processes
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "spawn":
    threading.Thread(target=time.sleep, args=(300,), daemon=True).start()
try:
    with worker_processes(2) as processes:
        print("started", flush=True)
        with local_client(processes, 2, pathlib.Path.cwd()):
            print("joined", flush=True)
            time.sleep(200)
except KeyboardInterrupt:
    sys.exit(130)
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")


def start_driver(method, folder):
    line = [sys.executable, "-c", SCRIPT, method]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, cwd=folder, start_new_session=True, **pipes)


def workers_once(driver, said):
    assert said + b"\n" in driver.stdout
    children = psutil.Process(driver.pid).children()
    workers = [each for each in children if "resource_tracker" not in " ".join(each.cmdline())]
    assert len(workers) == 2
    return workers


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ctrl_c_while_workers_start_is_quiet_and_leaves_none(method, tmp_path):
    with start_driver(method, tmp_path) as driver:
        workers = workers_once(driver, b"started")
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        assert (driver.communicate(timeout=200)[1], driver.returncode) == (b"", 130)
    assert not any(worker.is_running() for worker in workers)


@ON_LINUX
def test_forks_listen_on_loopback_and_end_with_a_driver_that_is_killed(tmp_path):
    with start_driver("fork", tmp_path) as driver:
        try:
            workers = workers_once(driver, b"joined")
            own = psutil.Process(driver.pid)
            assert all(worker.cmdline() == own.cmdline() for worker in workers)
            sockets = [each for process in (own, *workers) for each in process.net_connections()]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        finally:
            driver.kill()
    wait_for(lambda: all(map(has_ended, workers)), 60)


@ON_LINUX
def test_the_command_forks_its_workers_and_gets_the_map_of_threads(tmp_path):
    write_cells(tmp_path / "in.h5ad")
    script = """
        import os
        from scale_tsne._run.shell.app import main
        os.register_at_fork(after_in_parent=lambda: print("forked"))
        main()
    """
    line = ["embed", tmp_path / "in.h5ad", "--max-iter", "20", "-q", "-o"]
    program = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        [*program, *line, tmp_path / "workers.csv", "--workers", "2"], capture_output=True
    )
    assert (done.stdout, done.stderr, done.returncode) == (b"forked\nforked\n", b"", 0)
    command(*line, tmp_path / "threads.csv")
    maps = [pd.read_csv(tmp_path / name) for name in ("workers.csv", "threads.csv")]
    np.testing.assert_array_equal(*maps)
    assert not list(tmp_path.glob(".scale-tsne-*"))


@pytest.mark.slow
def test_a_run_goes_on_while_one_worker_lives_and_ends_with_the_last(tmp_path):
    run = Run(scratch=tmp_path)
    before = set(multiprocessing.active_children())
    with (
        with_processes(Site(LocalMachine(type="local", workers=2))) as site,
        workers_for(run, site, Estimate(), print),
    ):
        first, second = set(multiprocessing.active_children()) - before
        first.kill()
        assert Executor(run, "check").compute([task("pid", os.getpid)]) == [second.pid]
        second.kill()
        with pytest.raises(WorkerError, match="The workers died"):
            Executor(run, "check").compute([task("pid", os.getpid)])
