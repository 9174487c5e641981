"""Paths as users type them, and the signs that a file has changed."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from .._errors import InputError
from .._files.readers import find_inputs
from .._storage.paths import loupe_files
from .job import OUTPUT_ENDINGS, Outputs

Stamp = tuple[str, int, int, int]


def typed_path(text: str, folder: Path = Path()) -> Path:
    """The path that this text names, seen from `folder`. Only the text tells ./~old from a home folder."""
    if not text:
        raise InputError("A path is empty. If it comes from a variable, check that it is set.")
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


def typed_inputs(texts: Iterable[str], outputs: Outputs, folder: Path = Path()) -> tuple[Path, ...]:
    """The paths that these paths and patterns name. No pattern matches what an earlier run of the job has written."""
    beside = loupe_files(outputs.path) if outputs.path and outputs.is_csv else []
    ours, found = {path.resolve() for path in (*outputs.files, *beside)}, []
    for text in texts:
        path = typed_path(text, folder)
        if path.exists() or not set(text) & set("*?["):
            found.append(path)
            continue
        matches = find_inputs(os.path.join(glob.escape(str(folder)), os.path.expanduser(text)))  # noqa: PTH111, PTH118
        if not (theirs := [match for match in matches if not ours & {match.resolve(), match.resolve().parent}]):
            raise InputError(f"{text} matches only what would be written. Choose another `output`.")
        found += [typed_path(os.path.join(os.curdir, match)) for match in theirs]  # noqa: PTH118
    return find_inputs(found)


def names_a_folder(text: str | None, folder: Path = Path()) -> bool:
    """Whether an output is typed as a folder. A shell also ends the name of a zarr store with a slash."""
    if text is None or Path(text).suffix.lower() in OUTPUT_ENDINGS:
        return False
    return text.endswith(("/", os.sep)) or typed_path(text, folder).is_dir()


def stamps(source: Path, others: Iterable[Path] = ()) -> list[Stamp]:
    """Each file's size and times. The change time catches what `cp -p` and `rsync -t` hide from the other.

    If `source` is a folder, what lies in it under the paths `others` is no part of it.
    """
    source = source.resolve()
    apart = [path for path in map(Path.resolve, others) if source in path.parents]
    found = []
    for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if path.is_file() and not any(map(path.is_relative_to, apart)) and not path.match(".scale-tsne-*/*"):
            facts = path.stat()
            found.append((str(path.relative_to(source)), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    return found
