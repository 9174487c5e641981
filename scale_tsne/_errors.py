"""What the package raises, warns with and logs.

A message names an option as Python spells it, in backticks: `key_added`, `use_rep='X'`, `transpose=True`. The command
line and workflow files show it in their own spelling.
"""

import difflib
import logging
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


class _ToTheUser(logging.Handler):
    """Shows the library's lines, unless the program shows its log itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not any(getattr(each, "stream", each) in (sys.stdout, sys.stderr) for each in logging.root.handlers):
            logging.StreamHandler(sys.stdout).emit(record)


log = logging.getLogger("scale_tsne")
log.setLevel(log.level or logging.INFO)
log.addHandler(_ToTheUser())

warnings.filterwarnings("always", category=TSNEWarning, append=True)  # the next call's data are others

_said: ContextVar[list[str] | None] = ContextVar("said", default=None)
_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_warnings(texts: list[str] | None = None) -> Iterator[list[str]]:
    """Gives the texts of this thread's warnings inside the block, which are shown all the same."""
    texts = [] if texts is None else texts
    token = _noted.set(texts)
    try:
        yield texts
    finally:
        _noted.reset(token)


@contextmanager
def noting_lines(lines: list[str]) -> Iterator[None]:
    """Holds back what is said inside the block, for the caller to show."""
    token = _said.set(lines)
    try:
        yield
    finally:
        _said.reset(token)


def say(line: str) -> None:
    """Tell the user of something that was decided for them."""
    (log.info if (lines := _said.get()) is None else lines.append)(line)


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
