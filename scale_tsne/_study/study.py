"""An AnnData with the changes so far, none of which has reached the object yet."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._engine.matrix.containers import Matrix, first_columns, numeric_matrix
from scale_tsne._engine.matrix.hashing import Hashes
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.matrix.scanning import Tiles
from scale_tsne._errors import InputError, suggest
from scale_tsne._options.values import StatedKind

from .anndata.parts import layer_keys, matrix_x
from .anndata.private import become
from .anndata.selection import detach_backed_view, take_cells, take_entry
from .fingerprints import GONE, Edges, Fingerprint, edges_of, fingerprint, from_blocks

_NAMES_AT_ONCE = 2**14  # pandas 3 makes a Python string of each that is read

SAMPLE_COLUMNS = ("sample", "batch")  # of obs, which usually name the samples

Entries = dict[str, object]
"""Values under paths such as "obsm/X_pca" and "obs/leiden". None deletes an entry of uns."""


@dataclass(frozen=True)
class Defaults:
    """What the following steps take, unless their options name something else."""

    use_rep: str | None = None
    """A key of obsm."""
    graph: str | None = None
    """A key of uns."""
    clusters: Sequence[str] = ()
    """Columns of obs."""
    features: str | None = None
    """The matrix of features, as `layer` names it."""
    kind: StatedKind | None = None
    """What that matrix holds."""

    def updated(self, newer: "Defaults") -> "Defaults":
        return replace(self, **{name: value for name, value in vars(newer).items() if value})


@dataclass(frozen=True)
class Changes:
    entries: Mapping[str, object] = field(default_factory=dict)
    kept: np.ndarray | None = None
    """The rising row numbers of the cells that stay, if any go. The entries are of those."""
    defaults: Defaults = Defaults()
    tables: Mapping[Path, pd.DataFrame] = field(default_factory=dict)
    """To be saved as CSV files, once the entries are."""
    files: Mapping[Path, Callable[[Path], None]] = field(default_factory=dict)
    """Likewise other files, each with what writes it."""
    answer: Any = None
    """What a public function returns, if the step stores nothing."""
    are_coming: bool = False
    """The entries only stand in for what is yet to be computed, as while steps are checked."""


class ObsOnDisk(Protocol):
    """The part of obs that was left in the object's file."""

    categorical: list[str]

    def __iter__(self) -> Iterator[str]: ...

    def __getitem__(self, name: str) -> pd.Series: ...

    def head(self, name: str, n_cells: int) -> pd.Series: ...

    def cell_names(self, rows: np.ndarray | None) -> Iterator[pd.Index]: ...


class Study:
    def __init__(self, adata: AnnData, on_disk: ObsOnDisk | None = None) -> None:
        self.adata = adata
        self.entries: dict[str, Any] = {}
        self.tables: dict[Path, pd.DataFrame] = {}
        self.files: dict[Path, Callable[[Path], None]] = {}
        self.answer: Any = None
        self.defaults = Defaults()
        self.rows: np.ndarray | None = None
        """Those of the first object that are left, once cells have gone."""
        self.n_at_first = adata.n_obs
        self._on_disk = on_disk
        self._coming: set[str] = set()
        # All later states share these four.
        self.warnings: list[str] = []
        self.seen: dict[tuple[str, int], Any] = {}
        """What passes over the matrices of features found, by their key and number of cells."""
        self._fingerprints: dict[tuple[object, ...], Fingerprint] = {}
        self._edges: dict[tuple[object, ...], Edges] = {}
        self._overlay()

    def _overlay(self) -> None:
        self.obsm = ChainMap(self._changed("obsm"), self.adata.obsm)
        self.obsp = ChainMap(self._changed("obsp"), self.adata.obsp)
        self.varm = ChainMap(self._changed("varm"), self.adata.varm)
        uns = {**self.adata.uns, **self._changed("uns")}
        self.uns = {key: value for key, value in uns.items() if value is not None}
        self._new_columns = {"obs": self._changed("obs"), "var": self._changed("var")}

    def _changed(self, slot: str) -> dict[str, Any]:
        prefix = f"{slot}/"
        paths = [path for path in self.entries if path.startswith(prefix)]
        return {path.removeprefix(prefix): self.entries[path] for path in paths}

    def after(self, changes: Changes) -> Self:
        later = copy(self)
        if (kept := changes.kept) is not None:
            later.adata = take_cells(self.adata, kept)
            later.rows = kept if self.rows is None else self.rows[kept]
            later.entries = {
                path: take_entry(path, value, kept) for path, value in self.entries.items()
            }
        later.entries = {**later.entries, **changes.entries}
        later.tables = {**self.tables, **changes.tables}
        later.files = {**self.files, **changes.files}
        later.answer = changes.answer
        later.defaults = self.defaults.updated(changes.defaults)
        paths = set(changes.entries)
        later._coming = self._coming | paths if changes.are_coming else self._coming - paths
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
        var = self.adata.var
        return var if isinstance(var, pd.DataFrame) else var.to_memory()

    def cell_names(self) -> Iterator[pd.Index]:
        """In blocks."""
        if self._on_disk is not None:
            return self._on_disk.cell_names(self.rows)
        names = self.adata.obs_names
        firsts = range(0, max(len(names), 1), _NAMES_AT_ONCE)
        return (names[first : first + _NAMES_AT_ONCE] for first in firsts)

    def columns(self, table: str) -> list[str]:
        """Those of "obs" or of "var"."""
        names = list(getattr(self.adata, table).columns)
        if table == "obs" and self._on_disk is not None:
            names += self._on_disk
        return list(dict.fromkeys([*names, *self._new_columns[table]]))

    def quick_columns(self) -> list[str]:
        """Those of obs that are in memory, or are stored as categories."""
        stored = [] if self._on_disk is None else self._on_disk.categorical
        return list(dict.fromkeys([*self.adata.obs.columns, *stored]))

    def column(self, table: str, name: str) -> pd.Series:
        frame = getattr(self.adata, table)
        if name in self._new_columns[table]:
            return pd.Series(self._new_columns[table][name], copy=False)
        if name in frame.columns:
            is_lazy = not isinstance(frame, pd.DataFrame)
            return frame[[name]].to_memory()[name] if is_lazy else frame[name]
        known = self.columns(table)
        if self._on_disk is None or name not in known:
            raise InputError(f"{table} has no column {name!r}. {suggest(name, known)}")
        values = self._on_disk[name]
        return values if self.rows is None else values.iloc[self.rows]

    def first_of_obs(self, name: str, n_cells: int) -> pd.Series:
        """A column's first values. The others stay on disk, if they are there."""
        is_in_memory = name in self._new_columns["obs"] or name in self.adata.obs.columns
        if is_in_memory or self._on_disk is None:
            return self.column("obs", name).iloc[:n_cells]
        if self.rows is None:
            return self._on_disk.head(name, n_cells)
        rows = self.rows[:n_cells]
        return self._on_disk.head(name, rows[-1] + 1).iloc[rows]

    def has(self, path: str) -> bool:
        slot, key = path.split("/", 1)
        return key in (self.columns(slot) if slot in ("obs", "var") else getattr(self, slot))

    def is_new(self, path: str) -> bool:
        """Whether an earlier step of this very call writes the entry."""
        return path in self.entries

    def is_coming(self, path: str) -> bool:
        """Whether it is new, and has no value yet."""
        return path in self._coming

    def has_matrix(self, key: str) -> bool:
        if key in self.obsm or key in layer_keys(self.adata):
            return True
        return key == "X" and matrix_x(self.adata) is not None

    def matrix(self, key: str) -> tuple[Matrix, str]:
        """The numeric matrix in obsm, X or layers, and its name in messages."""
        if not self.has_matrix(key):
            raise self._no_matrix(key)
        if key in self.obsm:
            matrix, name = self.obsm[key], f"obsm[{key!r}]"
        elif key == "X":
            matrix, name = matrix_x(self.adata), "X"
        else:
            matrix, name = self.adata.layers[key], f"layers[{key!r}]"
        return numeric_matrix(matrix, name), name

    def _no_matrix(self, key: str) -> InputError:
        modalities = getattr(self.adata, "mod", ())
        known = [name for name in self.obsm if name not in modalities] + layer_keys(self.adata)
        if key == "X":
            remedy = "Name a matrix in obsm or layers with `use_rep`."
            return InputError(f"There is no X. {remedy} {suggest('', known)}")
        return InputError(f"There is no {key!r} in obsm or layers. {suggest(key, known)}")

    def fingerprint(
        self, key: str, width: int | None = None, pieces: Tiles | None = None
    ) -> Fingerprint:
        """Of a matrix, or of its first columns. `pieces` is a pass that serves others too."""
        if self.is_coming(f"obsm/{key}"):
            return GONE
        matrix, _ = self.matrix(key)
        width = min(width or matrix.shape[1], matrix.shape[1])
        cache_key = self._cache_key(key, width)
        if cache_key not in self._fingerprints:
            self._fingerprints[cache_key] = fingerprint(first_columns(matrix, width), pieces)
        return self._fingerprints[cache_key]

    def edges(self, key: str) -> Edges:
        """Of a graph in obsp."""
        cache_key = key, self.n_obs, id(self.entries.get(f"obsp/{key}"))
        if cache_key not in self._edges:
            self._edges[cache_key] = edges_of(self.obsp[key])
        return self._edges[cache_key]

    def hashed_on_the_way(self, rows: Rows, key: str) -> Rows:
        """Blocks of this matrix, a search in which leaves its fingerprint here."""
        cache_key = self._cache_key(key, rows.shape[1])
        if cache_key in self._fingerprints:
            return rows

        def remember(blocks: list[Hashes]) -> None:
            self._fingerprints[cache_key] = from_blocks(blocks)

        return replace(rows, on_hashes=remember)

    def _cache_key(self, key: str, width: int) -> tuple[object, ...]:
        return key, width, self.n_obs, id(self.entries.get(f"obsm/{key}"))

    def fingerprints_of(self, matrices: Mapping[str, Matrix]) -> dict[str, Fingerprint]:
        """For the record of matrices that are about to go to obsm."""
        later = self.after(Changes({f"obsm/{key}": matrix for key, matrix in matrices.items()}))
        return {key: later.fingerprint(key) for key in matrices}


def write_entries(adata: AnnData, entries: Mapping[str, object]) -> None:
    """All of them, or none."""
    earlier: Entries = {}
    try:
        for path, value in entries.items():
            earlier[path] = _get(adata, path)
            _put(adata, path, value)
    except BaseException:
        for path, value in earlier.items():
            _put(adata, path, value)
        raise


def _get(adata: AnnData, path: str) -> object:
    slot, key = path.split("/", 1)
    values = getattr(adata, slot)
    return values[key] if key in values else None  # noqa: SIM401 - a lazy table has no `get`


def _put(adata: AnnData, path: str, value: object) -> None:
    slot, key = path.split("/", 1)
    if value is not None:
        getattr(adata, slot)[key] = value
    elif key in getattr(adata, slot):
        del getattr(adata, slot)[key]
