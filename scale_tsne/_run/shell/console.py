"""What a command shows, and how it ends."""

import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

import typer

from scale_tsne._run.exits import explain, is_bug
from scale_tsne._run.messages import Spelling, UserLog


def speaking(spelling: Spelling, quiet: bool = False) -> AbstractContextManager[UserLog]:
    def show_note(line: str) -> None:
        if not quiet:  # on a terminal, only what goes through stderr is kept clear of the progress bars
            print(line, file=sys.stderr if sys.stdout.isatty() and sys.stderr.isatty() else sys.stdout)

    return UserLog(spelling, show_note, lambda line: print(line, file=sys.stderr)).speaking()


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn an exception into one line on standard error and an exit status. No closed stream ends the work."""
    with redirect_stdout(_Unfailing(sys.stdout)), redirect_stderr(_Unfailing(sys.stderr)):  # type: ignore[type-var]
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if is_bug(error):
                traceback.print_exc()
            status, line = explain(error)
            print(line, file=sys.stderr)
            raise typer.Exit(status) from None


class _Unfailing:
    """A stream whose reader may go away, as `| head` does, or whose disk may fill. It then shows nothing more."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # None if the shell had closed it

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())  # also for Python's last flush
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
