"""A matrix of features: where an AnnData keeps it, which are genes, and what its values are."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Matrix, numeric_matrix
from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, suggest
from scale_tsne._study.anndata.parts import layer_keys, matrix_x
from scale_tsne._study.anndata.selection import raw_parts
from scale_tsne._study.fingerprints import Array, fingerprint_of_counts
from scale_tsne._study.records.fields import in_memory, step_of
from scale_tsne._study.records.model import RECIPE_KEY, Params, Record
from scale_tsne._study.records.reading import read_record
from scale_tsne._study.study import Study

from .feature_types import PEAK, counted_as_genes, feature_types
from .values import Values, classify_values, sample_of


class NormalisationParams(Params):
    target_sum: float


class Normalisation(Record):
    """The part of the PCs' recipe that holds wherever the study's counts are normalised."""

    params: NormalisationParams
    n_vars: int | None = None
    all_genes: Array | None = None
    """The names of the genes that the totals were over."""
    shares: Array | None = None
    """Each one's mean share of a cell's counts."""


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
        if self.is_gene[columns].all():
            return self
        return replace(self, is_gene=np.ones_like(self.is_gene))

    def rows(self, run: Run | None, stage: str = "counts") -> Rows:
        return as_rows(self.matrix, self.name, run, stage)

    @cached_property
    def normalisation(self) -> Normalisation | None:
        return stored_normalisation(self.study)

    @property
    def target_sum(self) -> float | None:
        """The study's own total, if PCs were made from its counts."""
        return self.normalisation.params.target_sum if self.normalisation else None

    @cached_property
    def values(self) -> Values:
        if self.key == "X" and self._are_of_a_cytometer():
            return Values("intensities")
        sample, has_whole_rows = sample_of(self.matrix)
        if has_whole_rows:
            sample = sample[:, self.is_gene]
        seen = classify_values(sample, has_whole_rows, self._recorded_log_base())
        is_in_doubt = seen.kind in ("other", "normalised", "levels")
        if is_in_doubt and self._gave_the_pcs(sample, has_whole_rows):
            return Values("counts", has_fractions=seen.has_fractions)
        return seen

    def _are_of_a_cytometer(self) -> bool:
        uns = self.study.uns
        paths = np.ravel(in_memory(uns.get("inputs", {})).get("path", ()))
        from_fcs = any(str(path).lower().endswith((".fcs", ".lmd")) for path in paths)
        return from_fcs or "arcsinh" in uns

    def _recorded_log_base(self) -> float | None:
        """scanpy's record of a logarithm does not say of which matrix. It is seldom a layer."""
        if "log1p" not in self.study.uns or self.key not in ("X", "raw"):
            return None
        return in_memory(self.study.uns["log1p"]).get("base") or np.e

    def _gave_the_pcs(self, sample: sp.csr_array, has_whole_rows: bool) -> bool:
        origin = self.normalisation.made_from if self.normalisation else None
        if origin is None or origin.key != self.key:
            return False
        now = fingerprint_of_counts(sample.sum(axis=1), np.diff(sample.indptr))
        return not has_whole_rows or origin.fingerprint.covers(now)

    def refuse_peaks(self) -> None:
        if (self.types[self.is_gene] == PEAK).all() and self.is_gene.any():
            raise InputError(
                f"{self.name} holds ATAC peaks, which the recipe for RNA would lay out by depth. "
                "Compute an LSI or a spectral embedding (Signac, muon, SnapATAC2), and pass that "
                "as `use_rep`."
            )

    def notes(self) -> list[str]:
        sizes = pd.Series(self.types[~self.is_gene]).value_counts()
        left_out = ", ".join(f"{size:,} {kind}" for kind, size in sizes.items())
        return [f"Left out what is no gene: {left_out}"] if left_out else []


def stored_normalisation(study: Study) -> Normalisation | None:
    is_ours = step_of(study.uns.get(RECIPE_KEY))
    return read_record(study, RECIPE_KEY, Normalisation) if is_ours else None


def find_counts(study: Study, layer: str | None, owner: str = "") -> Counts:
    """X, a layer, or with "raw" the matrix of .raw. Messages call the object `owner`."""
    var = study.var
    lacks = f"{owner} has no" if owner else "There is no"
    if layer in layer_keys(study.adata):
        key, name = str(layer), f"layers[{layer!r}]"
        matrix = study.adata.layers[layer]
    elif layer in (None, "X"):
        key = name = "X"
        matrix = matrix_x(study.adata)
        if matrix is None:
            known = suggest("counts", other_places(study))
            raise InputError(f"{lacks} X. Name the raw counts with `layer`. {known}")
    elif layer in ("raw", "raw.X") and (raw := raw_parts(study.adata)):
        key, name = "raw", "raw.X"
        matrix, var = raw["X"], in_memory(raw["var"])
    else:
        raise InputError(f"{lacks} layer {layer!r}. {suggest(layer, other_places(study))}")
    if owner:
        name = f"{owner}'s {name}"
    types = feature_types(var)
    matrix = numeric_matrix(matrix, name)
    return Counts(study, key, matrix, name, var, types, counted_as_genes(types))


def raw_counts(study: Study, layer: str | None, owner: str = "") -> Counts:
    """The matrix to normalise. Where X is no counts and just one other matrix is, that one."""
    counts = find_counts(study, layer, owner)
    counts.refuse_peaks()
    if counts.values.kind not in ("logged", "scaled", "intensities", "mixed"):
        return counts
    others = []
    for place in other_places(study):
        with suppress(InputError):
            other = find_counts(study, place, owner)
            if other.values.kind == "counts":
                others.append(other)
    if len(others) == 1 and layer is None:
        return others[0]
    remedy = "Name them with `layer`."
    if others:
        remedy = f"Pass `layer={others[0].key!r}`, which holds them."
    raise InputError(f"{counts.name} holds {counts.values}, and raw counts are needed. {remedy}")


def other_places(study: Study) -> list[str]:
    """What `layer` can name, beside X."""
    layers = layer_keys(study.adata)
    return [*layers, "raw"] if raw_parts(study.adata) else layers
