"""Dask clients for worker processes on this machine and for a scheduler that already runs."""

import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from scale_tsne._errors import InputError, WorkerError

if TYPE_CHECKING:
    from distributed import Client, Security

    from .processes import WorkerProcess

_ANY_LOOPBACK_PORT = "127.0.0.1:0"
_JOIN_SECONDS = 60  # after which a worker that finds no scheduler ends
# What Dask measures for its dashboard, many times a second, and the pages that show it.
_UNWATCHED: dict[str, object] = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# With its usual guesses Dask moves a block of counts to spare a task a short wait.
_BLOCKS_STAY: dict[str, object] = {
    "distributed.scheduler.unknown-task-duration": "20ms",
    "distributed.scheduler.bandwidth": "20MB",
}


@contextmanager
def local_client(
    processes: Sequence["WorkerProcess"], threads: int, folder: Path
) -> Iterator["Client"]:
    """Makes workers of the processes, which share the threads, spill to the folder, and then end.

    All of it listens on loopback only.
    """
    import dask
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    with ExitStack() as stack:
        with dask.config.set(_UNWATCHED | _BLOCKS_STAY), interrupts_held():
            cluster = LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address=_ANY_LOOPBACK_PORT,
                scheduler_kwargs={"dashboard": False},  # Bokeh takes a second to import
                silence_logs=logging.CRITICAL,  # it would log the workers' end as an error
            )
            stack.enter_context(cluster)
            for process in processes:
                stack.callback(process.end)
                process.call(
                    _UNWATCHED | _BLOCKS_STAY,
                    scheduler_ip=cluster.scheduler_address,
                    host="127.0.0.1",
                    dashboard_address=_ANY_LOOPBACK_PORT,
                    nthreads=max(threads // len(processes), 1),
                    memory_limit=MEMORY_LIMIT // len(processes),
                    local_directory=str(folder),
                    death_timeout=_JOIN_SECONDS,
                )
            client = Client(cluster, set_as_default=False, direct_to_workers=True)
            stack.enter_context(client)
        while len(client.nthreads()) < sum(process.is_alive for process in processes):
            time.sleep(0.02)
        yield client


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Put off Ctrl-C until this block ends. A cluster that is half started cannot be closed."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    received = []
    before = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if received:
            signal.raise_signal(signal.SIGINT)


def connect(address: str, security: "Security | None" = None) -> "Client":
    """A client for a `with` block. Closing it leaves the scheduler and its workers running."""
    from distributed import Client

    try:
        return Client(address, security=security, set_as_default=False)
    except OSError as error:
        raise WorkerError(
            f"No Dask scheduler answered at {address} ({error}). Check that it runs."
        ) from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot use the scheduler {address!r} ({error}). Check the address and TLS."
        ) from None
