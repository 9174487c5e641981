"""Paths as users type them, and the signs that a file has changed."""

import os
from collections.abc import Iterable
from pathlib import Path

from .._errors import InputError

Stamp = tuple[str, int, int, int]


def typed_path(text: str, folder: Path = Path()) -> Path:
    """The path that this text names, seen from `folder`. Only the text tells ./~old from a home folder."""
    if "://" in text:
        raise InputError(f"{text} is not on a file system. Use a local path, and download or upload the file.")
    path = folder / os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown ~name
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass  # whoever opens it knows the remedy
    except OSError as error:
        raise InputError(f"Cannot use {path} ({error.strerror}). Check the path.") from None
    return path.absolute() if str(path).startswith("~") else path


def stamps(source: Path, others: Iterable[Path] = ()) -> list[Stamp]:
    """Each file's size and times. The change time catches what `cp -p` and `rsync -t` hide from the other.

    If `source` is a folder, what lies in it under the paths `others` is no part of it.
    """
    source = source.resolve()
    apart = [path for path in map(Path.resolve, others) if source in path.parents]
    found = []
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file() and not any(map(path.is_relative_to, apart)):
            facts = path.stat()
            found.append((str(path.relative_to(source)), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return found
