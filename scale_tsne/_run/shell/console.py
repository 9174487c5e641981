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


def user_log_on_console(spelling: Spelling, quiet: bool = False) -> AbstractContextManager[UserLog]:
    def show_note(line: str) -> None:
        # On a terminal, only what goes through stderr is kept clear of the progress bars.
        is_terminal = sys.stdout.isatty() and sys.stderr.isatty()
        if not quiet:
            print(line, file=sys.stderr if is_terminal else sys.stdout)

    def show_warning(line: str) -> None:
        print(line, file=sys.stderr)

    return UserLog(spelling, show_note, show_warning).capturing()


@contextmanager
def exit_statuses() -> Iterator[None]:
    """Turn an exception into one line and an exit status. No closed stream ends the work."""
    stdout: Any = _Unfailing(sys.stdout)
    stderr: Any = _Unfailing(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if is_bug(error):
                traceback.print_exc()
            status, line = explain(error)
            print(line, file=sys.stderr)
            raise typer.Exit(status) from None


class _Unfailing:
    """A stream that falls silent if its reader goes away, as `| head` does, or its disk fills."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()  # None if the shell had closed it

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())  # also for Python's last flush
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
