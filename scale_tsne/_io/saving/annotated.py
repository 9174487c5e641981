"""Results as h5ad or zarr. An existing h5ad file is never edited where it lies."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.checksum import note_addition
from scale_tsne._engine.matrix.stored import encoding, is_group, is_zarr, open_store
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import AnyPath, Location, located
from scale_tsne._engine.storage.replacing import only_writer, replacing
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import cell_name_blocks, count_rows, open_anndata, read_raw_var
from scale_tsne._study.anndata.objects import assemble

from .copying import copy_group, rewrite_nullable_text
from .elements import open_for_writing, store_entries, write_value
from .folders import copy_files
from .portable import match_index_types, needs_plugins, repairs_of_uns
from .stores import consolidate, edit_store, summaries_renewed, zarr_groups_of
from .targets import bytes_to_copy, check_room, check_writable, resolved
from .whole import write_whole

CELL_SLOTS = ("obs", "obsm", "obsp", "layers")
GENE_SLOTS = ("var", "varm", "varp")
_SLOTS = (*CELL_SLOTS, *GENE_SLOTS, "X", "raw", "uns")
ATTEMPTS = 5


class _SourceChanged(InputError):
    """Another program wrote to the source while it was copied."""


def save_with_input(
    source: AnyPath | Location,
    target: AnyPath,
    entries: Mapping[str, Any],
    run: Run | None = None,
    *,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Save all of `source` with these entries, such as "obsm/X_tsne", added or replaced.

    The two paths may be one; saves that overlap then take turns, and each keeps the other's
    entries. `check` raises if the source is no longer the one that the entries belong to.
    """
    source = located(source).resolve()
    target = resolved(target)
    entries = dict(entries)
    check_writable(target, source)
    with only_writer(target):
        new_bytes = sum(getattr(value, "nbytes", 0) for value in entries.values())
        check_room(target, bytes_to_copy(source, target) + new_bytes)
        # Without locks, another save may finish while this one copies.
        for _ in range(ATTEMPTS - 1):
            with suppress(_SourceChanged):
                _save_once(source, target, entries, run or Run(), check)
                return
        _save_once(source, target, entries, run or Run(), check)


def save_anndata(adata: ad.AnnData, target: AnyPath, run: Run | None = None) -> None:
    """Save as h5ad, or as zarr if the name ends so. Lazy matrices are written block by block."""
    target = resolved(target)
    check_writable(target)
    write_whole(adata, target, run)


def copy_cell_names(source: AnyPath, target: AnyPath, rows: np.ndarray | None = None) -> None:
    """Write an AnnData that has nothing but the names of these cells. `rows` must rise."""
    with open_anndata(resolved(source)) as root:
        n_cells = count_rows(root, "obs") if rows is None else len(rows)
    save_cell_names(cell_name_blocks(source, rows), n_cells, target)


def save_cell_names(blocks: Iterator[pd.Index], n_cells: int, target: AnyPath) -> None:
    first = next(blocks)
    numbered_cells = pd.DataFrame(index=pd.RangeIndex(n_cells, name=first.name))
    no_features = pd.DataFrame(index=pd.Index([], object))
    adata = assemble(None, numbered_cells, no_features)
    write_whole(adata, resolved(target), names=chain([first], blocks))


def _save_once(
    source: Location, target: Path, entries: dict[str, Any], run: Run, check: Callable[[], None]
) -> None:
    before = _file_version(source)

    def check_unchanged() -> None:
        if _file_version(source) != before:
            raise _SourceChanged(f"another program keeps changing {source}")

    check()
    with open_anndata(source) as root:
        _check_lengths(source, root, entries)
    in_place = source == target
    if in_place and target.is_dir():
        with open_store(target) as root:
            repairs = repairs_of_uns(root, skipped=entries, only_ours=True)
        edit_store(target, repairs | entries)
    else:
        with replacing(target, check_unchanged) as staged:
            _write_copy(source, staged, entries, in_place, run)


def _file_version(path: Location) -> tuple[int, int, int] | None:
    """What any other save changes. The inode tells one even within a tick of the clock."""
    if not isinstance(path, Path):
        return None
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _check_lengths(source: Location, root: Any, entries: dict[str, Any]) -> None:
    for table, slots, what in (("obs", CELL_SLOTS, "cells"), ("var", GENE_SLOTS, "features")):
        for name, value in entries.items():
            slot, _, _ = name.partition("/")
            if slot not in slots:
                continue
            length = count_rows(root, table)
            if length != value.shape[0]:
                raise InputError(
                    f"{source} now has {length} {what} and {name} has {value.shape[0]}; "
                    "it has changed."
                )


def _mark_raw_var_as_table(old: Any, new: Any) -> None:
    """SeuratDisk does not, so scanpy would not find in .raw the genes that our markers name."""
    if "raw/var" in old and is_group(old["raw/var"]) and not encoding(old["raw/var"]):
        write_value(new["raw"], "var", read_raw_var(old["raw/var"]))


def _write_copy(
    source: Location, staged: Path, entries: dict[str, Any], in_place: bool, run: Run
) -> None:
    replaced = frozenset(entries)
    are_hdf5 = not is_zarr(source) and not is_zarr(staged)
    with open_store(source) as old:  # HDF5's lock keeps writers out meanwhile
        if isinstance(source, Path) and source.is_dir() and is_zarr(staged):
            copy_files(source, staged, run)
        elif isinstance(source, Path) and are_hdf5 and (in_place or not needs_plugins(old)):
            shutil.copyfile(source, staged)
        else:
            with open_for_writing(staged) as new:
                copy_group(source, old, new, replaced, run)
        changed_groups = zarr_groups_of(staged, [*entries, *_SLOTS]) if is_zarr(staged) else []
        with summaries_renewed(changed_groups), open_for_writing(staged) as new:
            if not in_place:  # in place, the rest of the file is the user's own and stays as it is
                rewrite_nullable_text(old, new, skipped=replaced)
                _mark_raw_var_as_table(old, new)
                match_index_types(old, new, skipped=replaced)
            elif isinstance(source, Path) and not is_zarr(staged):
                note_addition(new, source)
            repairs = repairs_of_uns(new, skipped=replaced, only_ours=in_place)
            store_entries(new, repairs | entries)
    if is_zarr(staged):
        consolidate(staged)
