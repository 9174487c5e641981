"""Paths as users type them."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from scale_tsne._engine.storage.paths import loupe_files
from scale_tsne._errors import InputError
from scale_tsne._io.readers import find_inputs

from .job import OUTPUT_ENDINGS, Outputs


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
