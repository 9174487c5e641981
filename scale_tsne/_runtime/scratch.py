"""Hidden working folders beside a file. Those that a killed process left behind go when the next one is made."""

import os
import re
import shutil
import socket
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import psutil

PREVIOUS = "previous"  # holds what was moved aside to make room; a folder that has it is never swept


class Scratch:
    """A new folder inside `parent`, removed on leaving a `with` block, or once nothing refers to it."""

    def __init__(self, parent: Path) -> None:
        prefix = f".scale-tsne-{socket.gethostname()}-"
        for folder in parent.glob(".scale-tsne-*"):
            owner = re.fullmatch(re.escape(prefix) + r"(\d+)-\w+", folder.name)
            if owner and not psutil.pid_exists(int(owner[1])) and not os.path.lexists(folder / PREVIOUS):
                shutil.rmtree(folder, ignore_errors=True)
        self.path = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent))
        self._remove = weakref.finalize(self, _remove, self.path, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove()

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self.path),)  # a worker's copy owns nothing


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(path, ignore_errors=True)
