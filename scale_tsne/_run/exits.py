"""How a command ends: its exit status, its last line, and the signals that ask it to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from scale_tsne._errors import InputError, Stopped, WorkerError

if TYPE_CHECKING:
    from scale_tsne._engine.runtime.run import Run

DONE = 0
FAILURE = 1
BAD_INPUT = 2
RESUMABLE = 75  # EX_TEMPFAIL in sysexits.h
INTERRUPTED = 130

WALLTIME_WARNING = getattr(signal, "SIGUSR1", None)  # Windows has neither of the two user signals
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


def explain(error: BaseException) -> tuple[int, str]:
    """The exit status for an exception, and one line on it."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, InputError):
        return BAD_INPUT, f"Error: {text}"
    if isinstance(error, Stopped):
        return RESUMABLE, text
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED, f"Interrupted. {text}".rstrip()
    if isinstance(error, MemoryError):
        return FAILURE, f"Failed: out of memory. {text}".rstrip()
    if isinstance(error, WorkerError | OSError):
        return FAILURE, f"Failed: {text}"
    return FAILURE, f"Failed: {type(error).__name__}: {text}"


def is_bug(error: BaseException) -> bool:
    """Only a bug is worth its traceback."""
    return not isinstance(error, InputError | Stopped | KeyboardInterrupt | MemoryError | WorkerError | OSError)


@contextmanager
def stop_on_signals(run: "Run") -> Iterator[list[int]]:
    """Inside this block a scheduler's signal sets run.stop. It gives the list of the signals that have come."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        run.stop.set()

    on_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    before = {number: signal.signal(number, stop) for number in _STOP_SIGNALS if on_main_thread}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
