"""An AnnData as the steps see it: with the changes so far, none of which has reached the object yet."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.matrix.containers import Matrix, first_columns, numeric_matrix
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._errors import InputError, suggest

from .anndata.parts import layer_keys, matrix_x
from .anndata.private import become
from .anndata.selection import detach_backed_view, take_cells, take_entry
from .fingerprints import GONE, Fingerprint, fingerprint, from_blocks

COMING = "to be computed"  # a check's stand-in for an entry


class Detail(str):
    """A line that a command shows, and a function only logs for debugging: it tells of no decision of ours."""


@dataclass(frozen=True)
class Changes:
    entries: Mapping[str, object] = field(default_factory=dict)
    """Under names such as "obsm/X_pca" and "obs/leiden". None deletes an entry of uns."""
    kept: np.ndarray | None = None
    """The rising row numbers of the cells that stay, if any go. The entries are of those."""
    use_rep: str | None = None
    """The key in obsm that the following steps take by default."""
    clusters: Sequence[str] = ()
    """The columns of obs that they take for groups of cells."""


def coming_matrix(n_cells: int, width: int) -> np.ndarray:
    """A check's stand-in for a matrix. It takes no memory."""
    return np.broadcast_to(np.float32("nan"), (n_cells, width))


class Study:
    """`on_disk` gives the columns of obs that were left in the object's file."""

    def __init__(self, adata: AnnData, on_disk: Mapping[str, pd.Series] = {}) -> None:
        self.adata, self._on_disk = adata, on_disk
        self.entries: dict[str, Any] = {}
        self.rows: np.ndarray | None = None  # of the first object, once cells have gone
        self.use_rep: str | None = None
        self.clusters: Sequence[str] = ()
        self.warnings: list[str] = []  # like the fingerprints, shared by all later states
        self._fingerprints: dict[tuple[object, ...], Fingerprint] = {}
        self._overlay()

    def _overlay(self) -> None:
        def changed(slot: str) -> dict[str, Any]:
            return {path.split("/", 1)[1]: value for path, value in self.entries.items() if path.startswith(f"{slot}/")}

        self.obsm, self.obsp, self.varm = (
            ChainMap(changed(slot), getattr(self.adata, slot)) for slot in ("obsm", "obsp", "varm")
        )
        self.uns = {key: value for key, value in {**self.adata.uns, **changed("uns")}.items() if value is not None}
        self._tables = {table: changed(table) for table in ("obs", "var")}

    def after(self, changes: Changes) -> Self:
        later = copy(self)
        if (kept := changes.kept) is not None:
            later.adata, later.rows = take_cells(self.adata, kept), kept if self.rows is None else self.rows[kept]
            later.entries = {path: take_entry(path, value, kept) for path, value in self.entries.items()}
        later.entries, later.use_rep = {**later.entries, **changes.entries}, changes.use_rep or self.use_rep
        later.clusters = changes.clusters or self.clusters
        later._overlay()
        return later

    def commit(self, adata: AnnData) -> None:
        """Let all the changes reach the object that the study began with, or none."""
        before = dict(vars(adata))
        try:
            if self.adata is adata and self.entries:
                detach_backed_view(adata)
            write_entries(self.adata, self.entries)
            if self.adata is not adata:
                become(adata, self.adata)
        except BaseException:
            vars(adata).update(before)
            raise

    @property
    def n_obs(self) -> int:
        return self.adata.n_obs

    @cached_property
    def var(self) -> pd.DataFrame:
        return self.adata.var if isinstance(self.adata.var, pd.DataFrame) else self.adata.var.to_memory()

    def columns(self, table: str) -> list[str]:
        stored = self._on_disk if table == "obs" else ()
        return list(dict.fromkeys([*getattr(self.adata, table).columns, *stored, *self._tables[table]]))

    def quick_columns(self) -> list[str]:
        """Those of obs that are in memory, or are stored as categories."""
        return list(dict.fromkeys([*self.adata.obs.columns, *getattr(self._on_disk, "categorical", ())]))

    def column(self, table: str, name: str) -> pd.Series:
        frame = getattr(self.adata, table)
        if name in self._tables[table]:
            return pd.Series(self._tables[table][name], copy=False)
        if name in frame.columns:
            return frame[name] if isinstance(frame, pd.DataFrame) else frame[[name]].to_memory()[name]
        if name not in self.columns(table):
            raise InputError(f"{table} has no column {name!r}. {suggest(name, self.columns(table))}")
        return self._on_disk[name] if self.rows is None else self._on_disk[name].iloc[self.rows]

    def has(self, path: str) -> bool:
        slot, key = path.split("/", 1)
        return key in (self.columns(slot) if slot in self._tables else getattr(self, slot))

    def is_coming(self, path: str) -> bool:
        """Whether an earlier step has only promised this entry, as it does while a list is checked."""
        value = self.entries.get(path)
        return value is COMING or getattr(value, "strides", None) == (0, 0)

    def has_matrix(self, key: str) -> bool:
        return key in self.obsm or key in layer_keys(self.adata) or (key == "X" and matrix_x(self.adata) is not None)

    def matrix(self, key: str) -> tuple[Matrix, str]:
        """The numeric matrix under a key of obsm, "X", or a key of layers, and its name in messages."""
        if not self.has_matrix(key):
            modalities = getattr(self.adata, "mod", ())
            known = [name for name in self.obsm if name not in modalities] + layer_keys(self.adata)
            if key == "X":
                raise InputError(f"There is no X. Name a matrix in obsm or layers with `use_rep`. {suggest('', known)}")
            raise InputError(f"There is no {key!r} in obsm or layers. {suggest(key, known)}")
        if key in self.obsm:
            matrix, name = self.obsm[key], f"obsm[{key!r}]"
        else:
            matrix, name = (matrix_x(self.adata), "X") if key == "X" else (self.adata.layers[key], f"layers[{key!r}]")
        return numeric_matrix(matrix, name), name

    def fingerprint(self, key: str, width: int | None = None) -> Fingerprint:
        """Of a matrix, or of its first columns."""
        if self.is_coming(f"obsm/{key}"):
            return GONE
        matrix, _ = self.matrix(key)
        width = min(width or matrix.shape[1], matrix.shape[1])
        if (name := self._name_of(key, width)) not in self._fingerprints:
            self._fingerprints[name] = fingerprint(first_columns(matrix, width))
        return self._fingerprints[name]

    def hashed_on_the_way(self, rows: Rows, key: str) -> Rows:
        """Blocks of this matrix, a search in which leaves its fingerprint here."""
        if (name := self._name_of(key, rows.shape[1])) in self._fingerprints:
            return rows
        return replace(rows, on_hashes=lambda blocks: self._fingerprints.update({name: from_blocks(blocks)}))

    def _name_of(self, key: str, width: int) -> tuple[object, ...]:
        return key, width, self.n_obs, id(self.entries.get(f"obsm/{key}"))

    def fingerprints_of(self, matrices: Mapping[str, Matrix]) -> dict[str, Fingerprint]:
        """For the record of matrices that are about to go to obsm."""
        later = self.after(Changes({f"obsm/{key}": matrix for key, matrix in matrices.items()}))
        return {key: later.fingerprint(key) for key in matrices}


def write_entries(adata: AnnData, entries: Mapping[str, object]) -> None:
    """All of them, or none."""
    earlier: dict[str, object] = {}
    try:
        for path, value in entries.items():
            slot, key = path.split("/", 1)
            earlier[path] = getattr(adata, slot)[key] if key in getattr(adata, slot) else None  # noqa: SIM401
            _put(adata, path, value)
    except BaseException:
        for path, value in earlier.items():
            _put(adata, path, value)
        raise


def _put(adata: AnnData, path: str, value: object) -> None:
    slot, key = path.split("/", 1)
    if value is not None:
        getattr(adata, slot)[key] = value
    elif key in getattr(adata, slot):
        del getattr(adata, slot)[key]
