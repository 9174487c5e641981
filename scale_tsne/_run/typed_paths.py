"""Paths and patterns as users type them."""

import glob
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from scale_tsne._engine.storage.paths import Location, check_is_local
from scale_tsne._engine.storage.urls import Url, is_url
from scale_tsne._errors import InputError
from scale_tsne._io.readers import find_inputs


def typed_path(text: str, folder: Path = Path()) -> Path:
    """The path that this text names, seen from `folder`. Only text tells ./~old from a home."""
    if not text:
        raise InputError("A path is empty. If it comes from a variable, check that it is set.")
    check_is_local(text)
    path = folder / _from_home(text)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass  # whoever opens it knows the remedy
    except OSError as error:
        raise InputError(f"Cannot use {path} ({error.strerror}). Check the path.") from None
    return path.absolute() if str(path).startswith("~") else path


def typed_location(text: str, folder: Path = Path()) -> Location:
    """For what is only read, and may be a zarr store at a URL."""
    return Url.parse(text) if is_url(text) else typed_path(text, folder)


def typed_inputs(
    texts: Iterable[str], outputs: Collection[Path], folder: Path
) -> tuple[Location, ...]:
    """The inputs that these paths, URLs and patterns name. No pattern matches an output."""
    found: list[Location] = []
    for text in texts:
        path = typed_location(text, folder)
        is_pattern = not path.exists() and bool(set(text) & set("*?["))
        found += _matches(text, outputs, folder) if is_pattern else [path]
    return find_inputs(found)


def _matches(pattern: str, outputs: Collection[Path], folder: Path) -> list[Path]:
    ours = {path.resolve() for path in outputs}
    whole_pattern = os.path.join(glob.escape(str(folder)), _from_home(pattern))  # noqa: PTH118
    matches = []
    for match in find_inputs(whole_pattern):
        assert isinstance(match, Path)
        if ours.isdisjoint([match.resolve(), match.resolve().parent]):
            matches.append(typed_path(os.path.join(os.curdir, match)))  # noqa: PTH118
    if not matches:
        raise InputError(f"{pattern} matches only what would be written. Choose another `output`.")
    return matches


def _from_home(text: str) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 - Path.expanduser raises on an unknown ~name
