"""How a command ends: its exit status, its last line, and the signals that ask it to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from scale_tsne._errors import InputError, SaveError, Stopped, WorkerError

if TYPE_CHECKING:
    from scale_tsne._engine.runtime.run import Run

DONE = 0
FAILURE = 1
BAD_INPUT = 2
RESUMABLE = 75  # EX_TEMPFAIL in sysexits.h
INTERRUPTED = 130

# Windows has neither of the two user signals.
WALLTIME_WARNING = getattr(signal, "SIGUSR1", None)
_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
_NO_BUGS = (InputError, Stopped, KeyboardInterrupt, MemoryError, WorkerError, OSError)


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
    return not isinstance(error, _NO_BUGS)


@contextmanager
def stop_on_signals(run: "Run") -> Iterator[list[int]]:
    """Inside this block a scheduler's signal sets run.stop. It gives those that have come."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        run.stop.set()

    handlers_before = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        handlers_before = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        yield received
    finally:
        for number, handler in handlers_before.items():
            signal.signal(number, handler)


@contextmanager
def explaining_stops(run: "Run", signals: list[int], is_reading: bool = False) -> Iterator[None]:
    """Say why the block stopped, and what was kept.

    A scheduler signals the whole job, so a failure after that may only be of its dying workers.
    """
    try:
        yield
    except (InputError, SaveError):
        raise
    except (Exception, KeyboardInterrupt) as error:
        if run.stop.is_set():
            cause = signal.Signals(signals[0]).name if signals else "request"
            kept = (
                "It was still reading, and changed nothing." if is_reading else _what_was_kept(run)
            )
            raise Stopped(f"Stopped by {cause}. {kept}") from error
        if isinstance(error, KeyboardInterrupt) and not error.args and run.checkpoint.folder:
            raise KeyboardInterrupt(_what_was_kept(run)) from None
        raise


def _what_was_kept(run: "Run") -> str:
    checkpoint = run.checkpoint
    if checkpoint.used and checkpoint.kept:
        return f"Run it again to continue. The checkpoint holds {checkpoint.kept}."
    reason = "Nothing was saved yet" if checkpoint.folder else "Checkpoints are off"
    return f"{reason}, so it would start anew."
