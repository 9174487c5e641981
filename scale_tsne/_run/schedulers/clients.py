"""Dask clients for worker processes on this machine and for a scheduler that already runs."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from scale_tsne._errors import InputError, WorkerError

if TYPE_CHECKING:
    from distributed import Client, Security


@contextmanager
def local_client(workers: int, threads: int) -> Iterator["Client"]:
    """Worker processes that share the threads. All of it listens on loopback only."""
    import dask
    from distributed import Client, LocalCluster

    # Dask's eager trimming makes each task fault its scratch memory in anew.
    untrimmed = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    with ExitStack() as stack:
        with dask.config.set(untrimmed), interrupts_held(), _children_deaf_to_interrupts():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=max(threads // workers, 1),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                # A closing worker may log its last heartbeat as an error.
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
            client = Client(cluster, set_as_default=False, direct_to_workers=True)
            stack.enter_context(client)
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


@contextmanager
def _children_deaf_to_interrupts() -> Iterator[None]:
    """Threads that start in this block, and their processes, block Ctrl-C.

    A terminal sends it to the workers too.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # now, since starting it lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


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
