"""Putting a finished file or folder in place in one step.

A kill then leaves the old one or the new one.
"""

import ctypes
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from .access import take_over_access
from .paths import AnyPath, local_path
from .scratch import PREVIOUS, Scratch

_AT_FDCWD = -100  # constants of Linux's renameat2
_RENAME_EXCHANGE = 2


@contextmanager
def replacing(target: AnyPath, before_rename: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Gives a path to write a file or a folder to.

    If that and `before_rename` succeed, it becomes the target.
    """
    # A link keeps pointing at the file, which is what changes.
    target = local_path(target).resolve()
    with Scratch(target.parent) as scratch:
        staged = scratch.path / target.name
        yield staged
        flush(staged)
        if target.exists():
            take_over_access(target, staged)
        before_rename()
        if not target.is_dir():
            staged.replace(target)
        elif not _exchange(staged, target):
            move_all([(target, scratch.path / PREVIOUS), (staged, target)])
        flush(target.parent, contents=False)


@contextmanager
def only_writer(target: Path) -> Iterator[None]:
    """Wait until no other save holds `target`. On a file system without locks, it never waits."""
    checksum = zlib.crc32(os.fsencode(target.name))
    path = target.with_name(f".scale-tsne-{checksum:08x}.lock")
    with ExitStack() as stack:
        stack.callback(_unlink_on_windows, path)
        with suppress(OSError):
            while not _lock(path, stack):
                pass
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _lock(path: Path, stack: ExitStack) -> bool:
    """False if the holder removed the file meanwhile: a lock on that one would keep no one out."""
    with ExitStack() as attempt:
        file = attempt.enter_context(path.open("ab"))
        opened = os.fstat(file.fileno())
        attempt.enter_context(locket.lock_file(str(path)))
        held = path.exists() and os.path.samestat(opened, path.stat())
        if held:
            stack.push(attempt.pop_all())
    return held


def _unlink_on_windows(path: Path) -> None:
    if os.name == "nt":  # there only a file that no one has open can go
        with suppress(OSError):
            path.unlink()


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename each path in turn. If one fails, or on Ctrl-C, undo the others."""
    try:
        for old, new in moves:
            old.replace(new)
    except BaseException:
        for old, new in reversed(moves):
            if new.exists() and not old.exists():
                new.replace(old)
        raise


def flush(path: Path, contents: bool = True) -> None:
    """Have a file, or a folder with all that is in it, reach the disk.

    A full network disk only shows here.
    """
    inside = list(path.rglob("*")) if contents and path.is_dir() else []
    for each in [*inside, path]:
        if each.is_dir():
            with suppress(OSError):  # some systems cannot flush a folder
                _fsync(each)
        else:
            _fsync(each)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can: Linux, on a local disk."""
    if sys.platform != "linux":
        return False
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status = renameat2(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE)
    return status == 0
