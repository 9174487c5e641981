"""Where and how a job runs. Nothing here changes the map."""

import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event as Flag
from typing import TYPE_CHECKING, Any

from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._engine.storage.paths import AnyPath, local_path
from scale_tsne._engine.storage.scratch import Scratch, scratch_parent
from scale_tsne._errors import InputError, Stopped
from scale_tsne._options.checks import bytes_from

from .events import Event, Listener
from .threads import allowed_threads

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Run:
    threads: int = field(default_factory=allowed_threads)
    client: Any = None
    """A distributed.Client, or None for Dask's threads."""
    listener: Listener | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    stop: Flag = field(default_factory=Flag)
    """Set, from a signal handler say, to save what can be saved and raise Stopped."""
    release_workers: Callable[[], None] | None = None
    """Called once the last P is gathered; the client is not used after that."""
    worker_wait: float = 600.0
    """Seconds to wait while the client has no worker."""
    more_workers_may_come: bool = False
    """Whether a job queue is still delivering workers, so that their number means little."""
    check_workers: Callable[[], None] | None = None
    """Called while the client has no worker; it raises if none can come any more."""
    checked_workers: set[str] = field(default_factory=set)
    """The addresses of those that have this version."""
    has_dashboard: bool = True
    """False if the client's link to it would lead nowhere."""
    memory: int | None = None
    """This process's budget in bytes. By default what the machine, the cgroup or the job allows."""
    free: int | None = None
    """That default, as it was when the steps began."""
    held: int = 0
    """The part of it that a job's input and the results of earlier steps take."""
    most_tasks: int | None = None
    """How many tasks the budget has room for at once, if that was worked out."""
    scratch: Path | None = None
    """The folder for working files, if one was chosen."""
    spill: Scratch | None = None
    """Where the driver puts what later tasks read, when memory cannot hold it."""
    spare: int = 0
    """The part of the budget that no step needs."""
    held_by_counts: int = 0
    """What the matrices that were unpacked into memory take of that."""
    unpacked: dict[Hashable, Any] = field(default_factory=dict)
    """The matrices that `unpack` has read."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time spent so far in each stage."""
    _last_report: float = field(default_factory=time.perf_counter)

    @property
    def tasks(self) -> int:
        """The threads for work whose memory grows with them, as far as the budget allows."""
        return min(self.threads, self.most_tasks or self.threads)

    def threads_for_tasks(self) -> int:
        """Those of all workers, or else `tasks`."""
        return self.tasks if self.client is None else max(sum(self.client.nthreads().values()), 2)

    @property
    def scratch_parent(self) -> Path:
        return scratch_parent(self.scratch, self.checkpoint.folder)

    def report(self, stage: str, done: int, total: int, **details: Any) -> bool:
        """Tell the listener, and return whether it wants the descent to end."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._last_report
        self._last_report = now
        if self.listener is None:
            return False
        return bool(self.listener(Event(stage, done, total, **details)))

    def restart_clock(self) -> None:
        """Leave the time since the last report out of every stage."""
        self._last_report = time.perf_counter()

    @contextmanager
    def keeping_counts(self) -> Iterator[None]:
        """What is unpacked in this block is let go at its end."""
        try:
            yield
        finally:
            self.forget_counts()

    def forget_counts(self) -> None:
        self.held_by_counts = 0
        while self.unpacked:
            _, kept = self.unpacked.popitem()
            if kept.folder is not None:
                kept.folder.remove()

    def end_spilling(self) -> None:
        if self.spill is not None:
            spill = self.spill
            self.spill = None
            spill.remove()

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped("Stopped on request.")


def start_run(
    n_jobs: int | None,
    client: "Client | None",
    listener: Listener | None = None,
    checkpoint: AnyPath | None = None,
    *,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> Run:
    """A run from the arguments that the public functions share."""
    budget = None if memory is None else bytes_from(memory)
    folder = None if scratch is None else local_path(scratch)
    return Run(
        threads=allowed_threads(n_jobs),
        client=_find_client(client),
        listener=listener,
        checkpoint=Checkpoint(checkpoint),
        memory=budget,
        scratch=folder,
    )


def _find_client(client: "Client | None") -> "Client | None":
    """The client that was passed, else the current one, else None."""
    distributed = sys.modules.get("distributed")
    if client is not None:
        if distributed is None or not isinstance(client, distributed.Client):
            raise InputError(
                f"client={client!r} is not a distributed.Client. "
                "Pass Client(address), or leave it out."
            )
        return client
    if distributed is None:  # it was never imported, so there is no client
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None
