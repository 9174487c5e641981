"""What can be known about an output before anything is written."""

import os
import shutil
import stat
from pathlib import Path

from anndata import AnnData
from dask.utils import format_bytes

from scale_tsne._engine.matrix.stored import is_zarr
from scale_tsne._engine.storage.paths import AnyPath, Location, exists, local_path, located
from scale_tsne._engine.storage.scratch import Scratch
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_anndata
from scale_tsne._study.anndata.parts import layer_keys, matrix_x

from .sizes import least_bytes, stored_bytes
from .stores import is_group_folder

MARGIN = 2**20  # bytes, for metadata and the like
_GUESSED_COMPRESSION = 4  # by zarr; the true factor is known only afterwards
_WRITABLE_BY_ANYONE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def resolved(path: AnyPath) -> Path:
    return local_path(path).resolve()


def check_writable(target: AnyPath, source: AnyPath | Location | None = None) -> None:
    """Refuse an output that cannot be written.

    `source` is the h5ad file or zarr store whose content it will keep.
    """
    target = resolved(target)
    source = None if source is None else located(source).resolve()
    if target.suffix.lower() == ".zip":
        raise InputError(
            f"{target} is a zip archive, which cannot be written safely. "
            "Choose an .h5ad or .zarr output."
        )
    if source is not None and (source in target.parents or target in source.parents):
        raise InputError(
            f"{target} and the input {source} lie one inside the other. Choose another output."
        )
    try:
        _check_folder(target.parent)
        if exists(target):
            _check_replaceable(target, in_place=source == target)
    except OSError as error:
        raise InputError(
            f"Cannot write {target} ({error.strerror}). Choose another output."
        ) from None
    check_room(target, 0 if source is None else bytes_to_copy(source, target))


def check_writable_in_new_folder(target: Path) -> None:
    """Its own folder may be missing, and is then made when it is written."""
    folder = target.parent
    if folder.is_dir():
        check_writable(target)
    elif folder.exists():
        raise InputError(f"{folder} is a file, and the results need a folder. Choose another.")
    else:
        check_writable_in_new_folder(folder)


def _check_folder(folder: Path) -> None:
    if not (exists(folder) and folder.is_dir()):
        raise InputError(
            f"The folder {folder} does not exist. Create it, or choose another output."
        )
    Scratch(folder).remove()  # only a try tells whether it can be written to


def _check_replaceable(target: Path, in_place: bool) -> None:
    if target.is_dir():
        is_store_or_empty = is_group_folder(target) or not any(target.iterdir())
        is_meant_as_store = in_place or target.suffix.lower() == ".zarr"
        if not (is_store_or_empty and is_meant_as_store):
            raise InputError(
                f"{target} is a folder, and replacing it would delete its files. "
                "Name a file instead."
            )
    elif not target.is_file() or is_zarr(target):
        raise InputError(
            f"{target} exists and is not the kind of file that its name says. "
            "Choose another output."
        )
    # A rename would get past the file's own permissions, but its owner meant them.
    for path in (target, target / "obsm", target / "uns"):
        if path.exists() and _is_read_only(path):
            raise InputError(f"{path} is read-only. Make it writable, or choose another output.")


def _is_read_only(path: Path) -> bool:
    """The mode counts too, since root has access to everything."""
    return not os.access(path, os.W_OK) or not path.stat().st_mode & _WRITABLE_BY_ANYONE


def bytes_to_copy(source: Location, target: Path) -> int:
    if target == source and target.is_dir():
        return 0
    if is_zarr(source) and not is_zarr(target) and target.suffix.lower() == ".h5ad":
        with open_anndata(source) as root:
            return stored_bytes(root)
    if isinstance(source, Url):  # it is packed anew, to a size that is not known
        return 0
    paths = source.rglob("*") if source.is_dir() else [source]
    size = sum(path.stat().st_size for path in paths if path.is_file())
    if is_zarr(source) == is_zarr(target):
        return size
    return size // _GUESSED_COMPRESSION


def bytes_to_write(adata: AnnData, target: Path) -> int:
    """A lower bound on what `save_anndata` will write for the matrices, whose values are not read.

    For zarr it is 0: values can compress to any degree, and chunks of zeros are not stored at all.
    """
    if is_zarr(target):
        return 0
    matrices = [matrix_x(adata), *adata.obsm.values(), *adata.obsp.values()]
    matrices += [adata.layers[key] for key in layer_keys(adata)]
    if adata.raw is not None:
        matrices.append(adata.raw.X)
    return sum(map(least_bytes, matrices))


def check_room(target: Path, size: int) -> None:
    needed = size + MARGIN
    free = shutil.disk_usage(target.parent).free
    if free < needed:
        raise InputError(
            f"Writing {target.name} needs {format_bytes(needed)}, and {target.parent} has "
            f"{format_bytes(free)} free. Make room, or choose another output."
        )
