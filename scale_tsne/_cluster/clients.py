"""Dask clients for worker processes on this machine and for a scheduler that already runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import InputError, WorkerError


@contextmanager
def local_client(workers: int, threads: int) -> Iterator[Any]:
    """Worker processes that share the threads. All of it listens on loopback only."""
    import dask
    from distributed import Client, LocalCluster

    # Dask's eager trimming makes each task fault its scratch memory in anew.
    with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=max(threads // workers, 1),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,  # a closing worker may log its last heartbeat as an error
        )
    with cluster, Client(cluster, set_as_default=False, direct_to_workers=True) as client:
        yield client


def connect(address: str, security: Any = None) -> Any:
    """A client to use in a `with` block. Closing it leaves the scheduler and its workers running."""
    from distributed import Client

    try:
        return Client(address, security=security, set_as_default=False)
    except OSError as error:
        raise WorkerError(f"No Dask scheduler answered at {address} ({error}). Check that it runs.") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot use the scheduler {address!r} ({error}). Check the address and TLS.") from None
