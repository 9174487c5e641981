"""What can be known about an output before anything is written."""

import os
import re
import shutil
from pathlib import Path

from dask.utils import format_bytes

from scale_tsne._engine.matrix.stored import is_zarr
from scale_tsne._engine.storage.paths import AnyPath, exists, local_path
from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_anndata

from .copying import stored_bytes
from .stores import is_group_folder

MARGIN = 2**20  # bytes, for metadata and the like


def resolved(path: AnyPath) -> Path:
    return local_path(path).resolve()


def check_writable(target: AnyPath, source: AnyPath | None = None) -> None:
    """Refuse an output that cannot be written. `source` is the h5ad file or zarr store whose content it will keep."""
    if re.match(r"[a-z][a-z0-9+]+:[/\\]", str(target)) and not os.path.lexists(Path(target).parts[0]):
        raise InputError(f"{target} is not on a file system. Save to a local path, and upload that.")
    target = resolved(target)
    source = None if source is None else resolved(source)
    if target.suffix.lower() == ".zip":
        raise InputError(f"{target} is a zip archive, which cannot be written safely. Choose an .h5ad or .zarr output.")
    if source is not None and source != target and (target.is_relative_to(source) or source.is_relative_to(target)):
        raise InputError(f"{target} and the input {source} lie one inside the other. Choose another output.")
    try:
        if not (exists(target.parent) and target.parent.is_dir()):
            raise InputError(f"The folder {target.parent} does not exist. Create it, or choose another output.")
        Scratch(target.parent).remove()
        _check_replaceable(target, in_place=source == target)
    except OSError as error:
        raise InputError(f"Cannot write {target} ({error.strerror}). Choose another output.") from None
    check_room(target, bytes_to_copy(source, target) if source else 0)


def _check_replaceable(target: Path, in_place: bool) -> None:
    if not exists(target):
        return
    if target.is_dir():
        is_store = is_group_folder(target) or not any(target.iterdir())
        if not is_store or not (in_place or target.suffix.lower() == ".zarr"):
            raise InputError(f"{target} is a folder, and replacing it would delete its files. Name a file instead.")
    elif not target.is_file() or is_zarr(target):
        raise InputError(f"{target} exists and is not the kind of file that its name says. Choose another output.")
    # A rename would get past the file's own permissions, but its owner meant them.
    for path in filter(Path.exists, (target, target / "obsm", target / "uns")):
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise InputError(f"{path} is read-only. Make it writable, or choose another output.")


def bytes_to_copy(source: Path, target: Path) -> int:
    if target == source and target.is_dir():
        return 0
    if is_zarr(source) and not is_zarr(target) and target.suffix.lower() == ".h5ad":
        with open_anndata(source) as root:
            return stored_bytes(root)
    size = sum(path.stat().st_size for path in (source.rglob("*") if source.is_dir() else [source]) if path.is_file())
    return size if is_zarr(source) == is_zarr(target) else size // 4  # zarr compresses, by a factor not yet known


def check_room(target: Path, size: int) -> None:
    if (free := shutil.disk_usage(target.parent).free) < size + MARGIN:
        raise InputError(
            f"Writing {target.name} needs {format_bytes(size + MARGIN)}, and {target.parent} has "
            f"{format_bytes(free)} free. Make room, or choose another output."
        )
