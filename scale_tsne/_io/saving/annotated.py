"""Saving results. An existing file is never edited where it lies, and a failed write never loses a finished map."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.checksum import ADDED_TO, stamp
from scale_tsne._engine.matrix.stored import is_zarr, open_store
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._engine.storage.replacing import only_writer, replacing
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import cell_name_blocks, count_rows, open_anndata
from scale_tsne._study.anndata.objects import assemble

from .copying import copy_files, copy_group, rewrite_nullable_text
from .elements import open_for_writing, write_entries
from .rescue import CELL_SLOTS, GENE_SLOTS, rescuing
from .stores import consolidate, edit_store, groups_of, summaries_renewed
from .targets import bytes_to_copy, check_room, check_writable, resolved
from .whole import write_whole

ATTEMPTS = 5


class _Changed(InputError):
    """Another program wrote to the source while it was copied."""


def save_with_input(
    source: AnyPath,
    target: AnyPath,
    entries: Mapping[str, Any],
    *,
    names: Path | None = None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Save all of `source` with these entries, such as "obsm/X_tsne" or "obs/cluster", added or replaced.

    The two paths may be one; saves that overlap then take turns, and each keeps the other's entries. `check` raises if
    the source is no longer the one that the entries belong to. A rescue takes the cells' names from the file `names`.
    """
    source, target, entries = resolved(source), resolved(target), dict(entries)
    with rescuing(target, lambda: entries, names or source):
        check_writable(target, source)
        with only_writer(target):
            check_room(target, bytes_to_copy(source, target) + sum(getattr(v, "nbytes", 0) for v in entries.values()))
            for _ in range(ATTEMPTS - 1):  # without locks, another save may finish while this one copies
                with suppress(_Changed):
                    return _save_once(source, target, entries, check)
            _save_once(source, target, entries, check)


def save_anndata(adata: ad.AnnData, target: AnyPath) -> None:
    """Save an object as h5ad, or as zarr if the name ends so. Lazy matrices are written block by block."""
    target = resolved(target)

    def results() -> ad.AnnData:
        in_memory = {key: value for key, value in adata.obsm.items() if isinstance(value, np.ndarray)}
        return assemble(
            None, adata.obs[[]], pd.DataFrame(index=pd.Index([], object)), obsm=in_memory, uns=dict(adata.uns)
        )

    with rescuing(target, results):
        check_writable(target)
        write_whole(adata, target)


def copy_cell_names(source: AnyPath, target: AnyPath, rows: np.ndarray | None = None) -> None:
    """Write an AnnData that has nothing but the names of these cells. `rows` must rise."""
    with open_anndata(resolved(source)) as root:
        n_cells = count_rows(root, "obs") if rows is None else len(rows)
    save_cell_names(cell_name_blocks(source, rows), n_cells, target)


def save_cell_names(blocks: Iterator[pd.Index], n_cells: int, target: AnyPath) -> None:
    first = next(blocks)
    obs = pd.DataFrame(index=pd.RangeIndex(n_cells, name=first.name))
    write_whole(assemble(None, obs, pd.DataFrame(index=pd.Index([], object))), resolved(target), chain([first], blocks))


def _save_once(source: Path, target: Path, entries: dict[str, Any], check: Callable[[], None]) -> None:
    before = _stamp(source)

    def check_unchanged() -> None:
        if _stamp(source) != before:
            raise _Changed(f"another program keeps changing {source}")

    check()
    with open_anndata(source) as root:
        _check_lengths(source, root, entries)
    if source == target and target.is_dir():
        edit_store(target, entries)
    else:
        with replacing(target, check_unchanged) as staged:
            _write_copy(source, staged, entries, in_place=source == target)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _check_lengths(source: Path, root: Any, entries: dict[str, Any]) -> None:
    for slots, what in ((CELL_SLOTS, "cells"), (GENE_SLOTS, "features")):
        for name, value in entries.items():
            if name.split("/")[0] in slots and (length := count_rows(root, slots[0])) != value.shape[0]:
                raise InputError(f"{source} now has {length} {what} and {name} has {value.shape[0]}; it has changed.")


def _write_copy(source: Path, staged: Path, entries: dict[str, Any], in_place: bool) -> None:
    with open_store(source) as old:  # HDF5's lock keeps writers out meanwhile
        if source.is_dir() and is_zarr(staged):
            copy_files(source, staged)
        elif not is_zarr(source) and not is_zarr(staged):
            shutil.copyfile(source, staged)
        else:
            with open_for_writing(staged) as new:
                copy_group(old, new, skipped=frozenset(entries))
        with summaries_renewed(groups_of(staged, [*entries, "obs", "var"]) if is_zarr(staged) else ()):  # noqa: SIM117
            with open_for_writing(staged) as new:
                if not in_place:  # there the rest of the file is the user's own, and stays as it is
                    rewrite_nullable_text(old, new, skipped=frozenset(entries))
                elif not is_zarr(staged):
                    new.attrs[ADDED_TO] = " ".join([*str(new.attrs.get(ADDED_TO, "")).split()[-100:], stamp(source)])
                write_entries(new, entries)
    if is_zarr(staged):
        consolidate(staged)
