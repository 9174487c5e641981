"""Paths as users give them."""

import os
from pathlib import Path

from scale_tsne._errors import InputError

from .urls import Url, is_url, without_secrets

AnyPath = str | os.PathLike[str]
Location = Path | Url
"""Where an input lies. All that is written has a Path."""


def located(path: AnyPath | Url) -> Location:
    """A URL, or else a `local_path`."""
    if isinstance(path, Url):
        return path
    return Url.parse(os.fspath(path)) if is_url(path) else local_path(path)


def check_is_local(path: AnyPath) -> None:
    if is_url(path):
        raise InputError(
            f"{without_secrets(os.fspath(path))} is not on a file system, and a URL is taken only "
            "for a zarr store that is read. Use a local path, and download or upload the file."
        )


def local_path(path: AnyPath) -> Path:
    """An absolute path, without .. in it. The links after the last .. keep their names.

    A leading ~ is a home folder, unless something here has that very name, as in ./~old.
    """
    check_is_local(path)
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
