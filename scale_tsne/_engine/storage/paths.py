"""Paths as users give them."""

import os
from pathlib import Path

AnyPath = str | os.PathLike[str]


def local_path(path: AnyPath) -> Path:
    """An absolute path, without .. in it. The links after the last .. keep their names.

    A leading ~ is a home folder, unless something here has that very name, as in ./~old.
    """
    path = Path(path)
    if path.parts and not os.path.lexists(path.parts[0]):
        # Path.expanduser would raise on an unknown user.
        path = Path(os.path.expanduser(path))  # noqa: PTH111
    path = path.absolute()
    for parent in (path, *path.parents):
        if parent.name == os.pardir:  # above a link lies its target's folder
            return Path(os.path.realpath(parent)) / path.relative_to(parent)
    return path


def exists(path: Path) -> bool:
    """Raises where that cannot be told, as in a locked folder.

    From Python 3.14 on, Path.exists says no there.
    """
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def loupe_files(target: Path) -> list[Path]:
    """Loupe Browser imports a map and groups of cells from a file each."""
    return [target.with_suffix(f".loupe_{what}.csv") for what in ("map", "groups")]
