"""What the package raises, warns with and logs.

A message names an option as Python spells it, in backticks: `key_added`, `use_rep='X'`,
`transpose=True`. The command line and workflow files show it in their own spelling.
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

_MOST_LISTED = 30  # names in a message
_MOST_NEAR = 3

OptionPath = tuple[str, ...]
"""Where an option or a section lies in a job, such as ("leiden", "key_added")."""


class InputError(ValueError):
    """Bad input or options. The message is one line that names the cause and the remedy."""

    def __init__(self, message: str, path: OptionPath = ()) -> None:
        super().__init__(message)
        self.path = path
        """It tells which `key_added` is meant, and on which line of a workflow file."""


class SaveError(OSError):
    """The results could not be saved where they were wanted. The message says where they are."""


class WorkerError(RuntimeError):
    """The Dask workers cannot do the job."""


class Stopped(Exception):
    """The run was asked to stop. With a checkpoint, running it again continues."""


class TSNEWarning(UserWarning):
    """The map was made, with a caveat."""


class Detail(str):
    """A line that tells of no decision of ours. Commands show it, and functions only log it."""


class _ToTheUser(logging.Handler):
    """Shows the library's lines, unless the program shows its log itself."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = [getattr(handler, "stream", handler) for handler in logging.root.handlers]
        if sys.stdout not in streams and sys.stderr not in streams:
            logging.StreamHandler(sys.stdout).emit(record)


log = logging.getLogger("scale_tsne")
log.setLevel(log.level or logging.INFO)
log.addHandler(_ToTheUser())

# Each time, since the next call's data are others.
warnings.filterwarnings("always", category=TSNEWarning, append=True)

_said: ContextVar[list[str] | None] = ContextVar("said", default=None)
_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


@contextmanager
def in_section(*path: str) -> Iterator[None]:
    """The options that an error of this block names are those of this section of a job."""
    try:
        yield
    except InputError as error:
        error.path = error.path or path
        raise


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
    held_back = _said.get()
    if held_back is None:
        log.info(line)
    else:
        held_back.append(line)


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the package this is."""
    if (texts := _noted.get()) is not None:
        if message in texts:  # this call has said so already
            return
        texts.append(message)
    package = str(Path(__file__).parent)
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, TSNEWarning, stacklevel=level)


def suggest(wanted: object, known: Iterable[object]) -> str:
    """The nearest of the known names, and all of them if they are few. Else the first ones."""
    names = [str(name) for name in known]
    is_long = len(names) > _MOST_LISTED
    question = did_you_mean(str(wanted), names, most=_MOST_NEAR if is_long else 1)
    if question and is_long:
        return question
    listed = ", ".join(map(repr, names[:_MOST_LISTED])) + (", ..." if is_long else "")
    return f"{question} Available: {listed or 'none'}.".lstrip()


def did_you_mean(wanted: str, names: Iterable[str], most: int = _MOST_NEAR) -> str:
    """Empty if no name is near. Case is ignored: genes are often typed in another species' case."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), []).append(name)
    matches = _nearest(wanted.casefold(), list(spellings), most)
    nearest = [repr(name) for match in matches for name in spellings[match]][:most]
    return f"Did you mean {' or '.join(nearest)}?" if nearest else ""


def _nearest(wanted: str, names: list[str], most: int) -> list[str]:
    if wanted in names:
        return [wanted]
    # One more letter names a member of a family, as CD3D does for CD3. One more digit names
    # another gene.
    members = [name for name in names if wanted and name[:-1] == wanted and name[-1].isalpha()]
    return list(dict.fromkeys(members + difflib.get_close_matches(wanted, names, n=most)))
