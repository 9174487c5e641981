"""Hidden working folders beside a file. Those that a killed process left behind go when the next one is made."""

import os
import re
import shutil
import signal
import socket
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, Self

import psutil

PREVIOUS = "previous"  # holds what was moved aside to make room; a folder that has it is never swept

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_owners: dict[Path, int] = {}  # each live folder's process; a forked child owns none of them


class Scratch:
    """A new folder in `parent`. It goes on leaving a `with` block, once nothing refers to it, or with the process."""

    def __init__(self, parent: Path) -> None:
        prefix = f".scale-tsne-{socket.gethostname()}-"
        for folder in parent.glob(".scale-tsne-*"):
            owner = re.fullmatch(re.escape(prefix) + r"(\d+)-\w+", folder.name)
            if owner and not psutil.pid_exists(int(owner[1])) and not os.path.lexists(folder / PREVIOUS):
                shutil.rmtree(folder, ignore_errors=True)
        self.path = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent))
        _owners[self.path] = os.getpid()
        self._remove = weakref.finalize(self, _remove, self.path)
        _change_handlers(signal.SIG_DFL, _remove_all_and_end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self.path),)  # a worker's copy owns nothing


def _remove(path: Path) -> None:
    if _owners.get(path) == os.getpid():
        shutil.rmtree(path, ignore_errors=True)
    _owners.pop(path, None)
    if not _owners:
        _change_handlers(_remove_all_and_end, signal.SIG_DFL)


def _remove_all_and_end(number: int, _: object) -> None:
    for path in list(_owners):
        if not os.path.lexists(path / PREVIOUS):
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _change_handlers(old: Any, new: Any) -> None:
    """A signal that nobody handles ends Python without its exit functions. Anyone else's handler is left alone."""
    for number in _ENDING_SIGNALS:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == old:
            signal.signal(number, new)
