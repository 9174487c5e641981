"""A matrix of features: where an AnnData keeps it, which of them are genes, and what kind of values it holds."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import Matrix, numeric_matrix
from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, suggest
from scale_tsne._study.anndata.parts import layer_keys, matrix_x
from scale_tsne._study.anndata.selection import raw_parts
from scale_tsne._study.fingerprints import Fingerprint, fingerprint
from scale_tsne._study.records.kinds import Recipe
from scale_tsne._study.records.origins import in_memory, stored_recipe
from scale_tsne._study.study import Study

from .feature_types import PEAK, counted_as_genes, feature_types
from .values import Values, look_at, sample_of


@dataclass(frozen=True)
class Counts:
    study: Study
    key: str
    """As `layer` names it."""
    matrix: Matrix
    name: str
    """How messages call the matrix."""
    var: pd.DataFrame
    types: np.ndarray
    is_gene: np.ndarray
    """False for antibodies, guides, control probes and the like, where they lie beside genes."""

    def including(self, columns: np.ndarray) -> Self:
        """If other features are asked for by name, then all features count."""
        return self if self.is_gene[columns].all() else replace(self, is_gene=np.ones_like(self.is_gene))

    def rows(self, run: Run | None, stage: str = "counts") -> Rows:
        return as_rows(self.matrix, self.name, run, stage)

    @cached_property
    def recipe(self) -> Recipe | None:
        return stored_recipe(self.study)

    @cached_property
    def values(self) -> Values:
        uns, (sample, whole_rows) = self.study.uns, sample_of(self.matrix)
        paths = np.ravel(in_memory(uns.get("inputs", {})).get("path", ()))
        from_fcs = any(str(path).lower().endswith((".fcs", ".lmd")) for path in paths)
        if self.key == "X" and ("arcsinh" in uns or from_fcs):
            return Values("intensities")
        # scanpy's record of a logarithm does not say of which matrix, but that is seldom a layer.
        logged = "log1p" in uns and self.key in ("X", "raw")
        sample = sample[:, self.is_gene] if whole_rows else sample
        seen = look_at(sample, whole_rows, (in_memory(uns["log1p"]).get("base") or np.e) if logged else None)
        if seen.kind in ("other", "normalised", "levels") and self.recipe and (origin := self.recipe.made_from):
            now = fingerprint_of_cells(np.column_stack([sample.sum(axis=1), np.diff(sample.indptr)]))
            if origin.key == self.key and (not whole_rows or origin.fingerprint.covers(now)):
                return Values("counts", has_fractions=seen.has_fractions)
        return seen

    @property
    def target_sum(self) -> float | None:
        """The study's own total, if PCs were made from its counts."""
        return self.recipe.params["target_sum"] if self.recipe else None

    def refuse_peaks(self) -> None:
        if (self.types[self.is_gene] == PEAK).all() and self.is_gene.any():
            raise InputError(
                f"{self.name} holds ATAC peaks, which the recipe for RNA would lay out by depth. Compute an LSI or a "
                "spectral embedding (Signac, muon, SnapATAC2), and pass that as `use_rep`."
            )

    def notes(self) -> list[str]:
        sizes = pd.Series(self.types[~self.is_gene]).value_counts()
        left_out = ", ".join(f"{size:,} {kind}" for kind, size in sizes.items())
        return [f"Left out what is no gene: {left_out}"] if left_out else []


def fingerprint_of_cells(totals: np.ndarray) -> Fingerprint:
    """Counts are known by each cell's total and its number of genes, which a pass over them gives for nothing."""
    return fingerprint(totals[:, :2].astype(np.float32))


def find_counts(study: Study, layer: str | None, owner: str = "") -> Counts:
    """X, a layer, or with "raw" the matrix of .raw. Messages call the object `owner`."""
    var, lacks = study.var, f"{owner} has no" if owner else "There is no"
    if layer in layer_keys(study.adata):
        key, matrix, name = str(layer), study.adata.layers[layer], f"layers[{layer!r}]"
    elif layer in (None, "X"):
        key, matrix, name = "X", matrix_x(study.adata), "X"
        if matrix is None:
            raise InputError(f"{lacks} X. Name the raw counts with `layer`. {suggest('counts', _places(study))}")
    elif layer in ("raw", "raw.X") and (raw := raw_parts(study.adata)):
        key, matrix, name, var = "raw", raw["X"], "raw.X", in_memory(raw["var"])
    else:
        raise InputError(f"{lacks} layer {layer!r}. {suggest(layer, _places(study))}")
    name, types = f"{owner}'s {name}" if owner else name, feature_types(var)
    return Counts(study, key, numeric_matrix(matrix, name), name, var, types, counted_as_genes(types))


def raw_counts(study: Study, layer: str | None, owner: str = "") -> Counts:
    """The matrix that is to be normalised. Where X is no counts and just one other matrix is, it is that one."""
    counts = find_counts(study, layer, owner)
    counts.refuse_peaks()
    if counts.values.kind not in ("logged", "scaled", "intensities", "mixed"):
        return counts
    others = []
    for place in _places(study):
        with suppress(InputError):
            if (other := find_counts(study, place, owner)).values.kind == "counts":
                others.append(other)
    if len(others) == 1 and layer is None:
        return others[0]
    remedy = f"Pass `layer={others[0].key!r}`, which holds them." if others else "Name them with `layer`."
    raise InputError(f"{counts.name} holds {counts.values}, and raw counts are needed. {remedy}")


def _places(study: Study) -> list[str]:
    return [*layer_keys(study.adata), *(["raw"] if raw_parts(study.adata) else [])]
