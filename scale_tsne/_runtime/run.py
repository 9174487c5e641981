"""Where and how a job runs. Nothing here changes the map."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event as Flag
from typing import Any

from .._errors import Stopped
from .._progress.events import Event, Listener
from .checkpoint import Checkpoint
from .threads import allowed_threads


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
    seconds: dict[str, float] = field(default_factory=dict)
    """The time spent so far in each stage."""
    _last_report: float = field(default_factory=time.perf_counter)

    def report(self, stage: str, done: int, total: int, **details: Any) -> bool:
        """Tell the listener, and return whether it wants the descent to end."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._last_report
        self._last_report = now
        return self.listener is not None and bool(self.listener(Event(stage, done, total, **details)))

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped("Stopped on request.")
