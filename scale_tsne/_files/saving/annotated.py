"""Saving results. An existing file is never edited where it lies, and a failed write never loses a finished map."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anndata as ad
from dask.utils import format_bytes

from ..._anndata.objects import quietly
from ..._errors import InputError
from ..._matrix.stored import is_zarr, open_store
from ..._runtime.replacing import flush, move_all, replacing
from ..._runtime.scratch import PREVIOUS, Scratch
from ..lazy import count_cells, is_legacy, open_anndata, read_cell_names, read_legacy
from .elements import consolidate, copy_group, open_for_writing, stored_bytes, write_anndata, write_entries

AnyPath = str | os.PathLike[str]
MARGIN = 2**20  # bytes, for metadata and the like


class SaveError(OSError):
    """The result could not be saved where it was wanted. The message says where it is instead."""


def check_writable(target: AnyPath, source: AnyPath | None = None) -> None:
    """Refuse an output that cannot be written. `source` is the h5ad file or zarr store whose content it will keep."""
    if "://" in str(target) or any(part.endswith(":") for part in Path(target).parts[-3:-1] if len(part) > 2):
        raise InputError(f"{target} is not on a file system. Save to a local path, and upload that.")
    target = _resolved(target)
    source = None if source is None else _resolved(source)
    if target.suffix.lower() == ".zip":
        raise InputError(f"{target} is a zip archive, which cannot be written safely. Choose an .h5ad or .zarr output.")
    if source is not None and source != target and (target.is_relative_to(source) or source.is_relative_to(target)):
        raise InputError(f"{target} and the input {source} lie one inside the other. Choose another output.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it, or choose another output.")
    try:
        Scratch(target.parent).__exit__()
        _check_replaceable(target, in_place=source == target)
    except OSError as error:
        raise InputError(f"Cannot write {target} ({error.strerror}). Choose another output.") from None
    _check_room(target, _bytes_to_copy(source, target) if source else 0)


def save_with_input(source: AnyPath, target: AnyPath, entries: Mapping[str, Any]) -> None:
    """Save all of `source` with these entries, such as "obsm/X_tsne", added or replaced. The two paths may be one."""
    source, target, entries = _resolved(source), _resolved(target), dict(entries)
    with rescuing(target, lambda: _results_alone(source, entries)):
        check_writable(target, source)
        _check_room(target, _bytes_to_copy(source, target) + sum(getattr(v, "nbytes", 0) for v in entries.values()))
        with open_anndata(source) as root:
            _check_cells(source, count_cells(root), entries)
            whole = read_legacy(source, root) if is_legacy(root) else None
        if whole is not None:
            for name, value in entries.items():
                slot, key = name.split("/", 1)
                getattr(whole, slot)[key] = value
            _write_whole(whole, target)
        elif source == target and target.is_dir():
            _edit_store(target, entries)
        else:
            _write_copy(source, target, entries)


def save_anndata(adata: ad.AnnData, target: AnyPath) -> None:
    """Save an object as h5ad, or as zarr if the name ends so."""
    target = _resolved(target)
    with rescuing(target, lambda: ad.AnnData(obs=adata.obs[[]], obsm=dict(adata.obsm), uns=dict(adata.uns))):
        check_writable(target)
        _write_whole(adata, target)


@contextmanager
def rescuing(target: AnyPath, results: Callable[[], ad.AnnData]) -> Iterator[None]:
    """If the block fails to write `target`, save results() in the first folder that takes it, and raise SaveError."""
    try:
        yield
    except SaveError:
        raise
    except Exception as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        failure = f"Could not save {target}: {' '.join(reason.split()).rstrip('.')}."
        for folder in (lambda: _resolved(target).parent, Path.cwd, Path.home, lambda: Path(tempfile.gettempdir())):
            with suppress(Exception), quietly():
                rescued = _unused_name(folder(), Path(target).stem[:100])
                _write_whole(results(), rescued)
                break
        else:
            raise SaveError(f"{failure} No other folder could take the map either.") from error
        raise SaveError(f"{failure} The map is safe in {rescued}") from error


def _resolved(path: AnyPath) -> Path:
    return Path(path).expanduser().resolve()


def _unused_name(folder: Path, stem: str) -> Path:
    number = 1
    while (path := folder / f"{stem}.rescued{f'-{number}' if number > 1 else ''}.h5ad").exists():
        number += 1
    return path


def _check_replaceable(target: Path, in_place: bool) -> None:
    if not target.exists():
        return
    if target.is_dir():
        is_store = any((target / name).exists() for name in (".zgroup", "zarr.json")) or not any(target.iterdir())
        if not is_store or not (in_place or target.suffix.lower() == ".zarr"):
            raise InputError(f"{target} is a folder, and replacing it would delete its files. Name a file instead.")
    elif not target.is_file() or is_zarr(target):
        raise InputError(f"{target} exists and is not the kind of file that its name says. Choose another output.")
    # A rename would get past the file's own permissions, but its owner meant them.
    for path in filter(Path.exists, (target, target / "obsm", target / "uns")):
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise InputError(f"{path} is read-only. Make it writable, or choose another output.")


def _bytes_to_copy(source: Path, target: Path) -> int:
    if target == source and target.is_dir():
        return 0
    if is_zarr(source) and not is_zarr(target) and target.suffix.lower() == ".h5ad":
        with open_anndata(source) as root:
            return stored_bytes(root)
    size = sum(path.stat().st_size for path in (source.rglob("*") if source.is_dir() else [source]) if path.is_file())
    return size if is_zarr(source) == is_zarr(target) else size // 4  # zarr compresses, by a factor not yet known


def _check_room(target: Path, size: int) -> None:
    if (free := shutil.disk_usage(target.parent).free) < size + MARGIN:
        raise InputError(
            f"Writing {target.name} needs {format_bytes(size + MARGIN)}, and {target.parent} has "
            f"{format_bytes(free)} free. Make room, or choose another output."
        )


def _check_cells(source: Path, n_cells: int, entries: dict[str, Any]) -> None:
    for name, value in entries.items():
        if name.startswith("obsm/") and len(value) != n_cells:
            raise InputError(f"{source} now has {n_cells} cells and the map has {len(value)}; it changed in the run.")


def _results_alone(source: Path, entries: dict[str, Any]) -> ad.AnnData:
    slots: dict[str, dict[str, Any]] = {}
    for name, value in entries.items():
        slot, key = name.split("/", 1)
        slots.setdefault(slot, {})[key] = value
    adata = ad.AnnData(**slots)
    with suppress(Exception):  # the input may be just what went missing
        adata.obs_names = read_cell_names(source)
    return adata


def _write_whole(adata: ad.AnnData, target: Path) -> None:
    with replacing(target) as staged:
        with open_for_writing(staged) as root:
            write_anndata(root, adata)
        if is_zarr(target):
            consolidate(staged)


def _write_copy(source: Path, target: Path, entries: dict[str, Any]) -> None:
    with replacing(target) as staged:
        if source.is_dir() and is_zarr(target):
            _copy_files(source, staged)
            _drop_consolidated(staged)
        elif not is_zarr(source) and not is_zarr(target):
            with open_store(source):  # HDF5's lock keeps writers out meanwhile
                shutil.copyfile(source, staged)
        else:
            with open_store(source) as old, open_for_writing(staged) as new:
                copy_group(old, new, skipped=frozenset(entries))
        with open_for_writing(staged) as root:
            write_entries(root, entries)
        if is_zarr(target):
            consolidate(staged)


def _copy_files(source: Path, target: Path) -> None:
    """shutil.copytree, less the permissions: a copy of a read-only store must be writable."""
    target.mkdir()
    for path in source.iterdir():
        (_copy_files if path.is_dir() else shutil.copyfile)(path, target / path.name)


def _edit_store(store: Path, entries: dict[str, Any]) -> None:
    """Stage the entries outside the store, and rename them in."""
    with Scratch(store.parent) as scratch:
        staged, previous = scratch.path / "new.zarr", scratch.path / PREVIOUS
        with open_for_writing(staged, zarr_format=3 if (store / "zarr.json").exists() else 2) as root:
            write_entries(root, entries)
        flush(staged)
        previous.mkdir()
        # Records leave last and arrive first, so that no map is ever seen beside another map's record.
        names = sorted(entries, key=lambda name: name.startswith("uns/"))
        leaving = [(store / name, previous / str(place)) for place, name in enumerate(names) if (store / name).exists()]
        roots = [name if (store / name).parent.exists() else name.split("/")[0] for name in reversed(names)]
        arriving = [(staged / name, store / name) for name in dict.fromkeys(roots)]
        consolidated = _drop_consolidated(store, scratch.path)
        try:
            move_all(leaving + arriving)
        finally:
            if consolidated:
                consolidate(store)
        for _, path in arriving:
            flush(path.parent, contents=False)


def _drop_consolidated(store: Path, scratch: Path | None = None) -> bool:
    """Remove the store's summary of its own metadata, and say whether it had one."""
    if (store / ".zmetadata").exists():
        (store / ".zmetadata").unlink()
        return True
    if not (store / "zarr.json").exists():
        return False
    metadata = json.loads((store / "zarr.json").read_bytes())
    if metadata.pop("consolidated_metadata", None) is None:
        return False
    staged = (scratch or store.parent) / "zarr.json"
    staged.write_text(json.dumps(metadata))
    flush(staged)
    staged.replace(store / "zarr.json")
    return True
