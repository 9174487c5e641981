"""Processes for this machine's workers. They start before a job is opened, and wait to be called.

That early they can be forks, which need not import anything again. Dask's own would take seconds.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from scale_tsne._engine.jit.compiling import kernel

_THREADS_OF_LIBRARIES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class WorkerProcess:
    def __init__(self, method: str) -> None:
        context: Any = multiprocessing.get_context(method)
        orders, self._orders = context.Pipe(duplex=False)
        self._process = context.Process(target=_work_when_called, args=(orders,), daemon=True)
        with orders:
            self._process.start()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def call(self, dask_config: dict[str, object], **worker_options: object) -> None:
        with suppress(BrokenPipeError):  # it is dead, and the others take its part
            self._orders.send((dask_config, worker_options))

    def end(self) -> None:
        """It holds nothing that is worth a slow and orderly end."""
        self._process.kill()
        self._process.join()
        self._orders.close()


@contextmanager
def worker_processes(count: int) -> Iterator[Sequence[WorkerProcess]]:
    # In a fork, a lock that another thread held stays locked. macOS's libraries break in any.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    method = "fork" if can_fork else "spawn"
    if can_fork:
        _load_what_all_need()
    processes = []
    with ExitStack() as stack:
        with _children_deaf_to_interrupts(method):
            for _ in range(count):
                processes.append(WorkerProcess(method))
                stack.callback(processes[-1].end)
        yield processes


def _load_what_all_need() -> None:
    import distributed  # noqa: F401

    _first_kernel()


@kernel
def _first_kernel() -> None:
    """Numba loads much of itself with the first."""


@contextmanager
def _children_deaf_to_interrupts(method: str) -> Iterator[None]:
    """Processes that start in this block never get Ctrl-C, which a terminal sends to them too."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    if method == "spawn":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # now, since starting it lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


# What the processes run.


def _work_when_called(orders: Connection) -> None:
    import dask
    from distributed import Worker

    gc.freeze()  # a collection would copy every page that a fork shares
    threading.Thread(target=_end_with_the_driver, daemon=True).start()
    _keep_libraries_to_one_thread()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # the driver tells what failed
    try:
        dask_config, worker_options = orders.recv()
    except EOFError:  # the driver was killed
        return

    async def work() -> None:
        async with Worker(**worker_options) as worker:
            await worker.finished()

    with dask.config.set(dask_config):
        asyncio.run(work())


def _end_with_the_driver() -> None:
    driver = multiprocessing.parent_process()
    assert driver is not None
    driver.join()
    os._exit(1)


def _keep_libraries_to_one_thread() -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    os.environ.update(dict.fromkeys(_THREADS_OF_LIBRARIES, "1"))  # for those not yet loaded
