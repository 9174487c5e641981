"""What the package raises and warns with.

A message names an option as Python spells it, in backticks: `key_added`, `use_rep='X'`, `transpose=True`. The command
line and workflow files show it in their own spelling.
"""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType


class InputError(ValueError):
    """Bad input or options. The message is one line that names the cause and the remedy."""


class WorkerError(RuntimeError):
    """The Dask workers cannot do the job."""


class Stopped(Exception):
    """The run was asked to stop. With a checkpoint, running it again continues."""


class TSNEWarning(UserWarning):
    """The map was made, with a caveat."""


_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Gives the texts of this thread's warnings inside the block, which are shown all the same."""
    texts: list[str] = []
    token = _noted.set(texts)
    try:
        yield texts
    finally:
        _noted.reset(token)


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the package this is."""
    if (texts := _noted.get()) is not None:
        texts.append(message)
    package, level = str(Path(__file__).parent), 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TSNEWarning, stacklevel=level)


def suggest(wanted: object, known: Iterable[object], most: int = 30) -> str:
    """A sentence that gives the nearest of the known names, and lists them."""
    names = [str(name) for name in known]
    nearest = difflib.get_close_matches(str(wanted), names, n=1)
    listed = ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Available: {listed or 'none'}."
