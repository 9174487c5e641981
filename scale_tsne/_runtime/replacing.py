"""Putting a finished file or folder in place in one step, so that a kill leaves the old one or the new one."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .scratch import PREVIOUS, Scratch


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write a file or a folder to. If the block succeeds, that takes the target's place."""
    target = Path(target).expanduser().resolve()  # a link keeps pointing at the file, which is what changes
    with Scratch(target.parent) as scratch:
        staged = scratch.path / target.name
        yield staged
        if target.exists():
            _take_over_access(target, staged)
        flush(staged)
        if not target.is_dir():
            staged.replace(target)
        elif not _exchange(staged, target):
            move_all([(target, scratch.path / PREVIOUS), (staged, target)])
        flush(target.parent, contents=False)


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
    """Have a file, or a folder with all that is in it, reach the disk. A full network disk only shows here."""
    for each in [*(path.rglob("*") if contents and path.is_dir() else ()), path]:
        with suppress(*([OSError] if each.is_dir() else [])):  # some systems cannot flush a folder
            descriptor = os.open(each, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _take_over_access(old: Path, new: Path) -> None:
    with suppress(OSError):  # only a member of the group may, and not on every file system
        if sys.platform != "win32":
            os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can: Linux, on a local disk."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_fdcwd, rename_exchange = -100, 2
    return swap is not None and swap(at_fdcwd, os.fsencode(one), at_fdcwd, os.fsencode(other), rename_exchange) == 0
