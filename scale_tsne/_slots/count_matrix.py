"""Where an AnnData keeps its raw counts, and which of their features are genes."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._errors import InputError, suggest
from .._matrix.containers import Block, Matrix, is_table, numeric_matrix
from .._matrix.rows import Rows, as_rows
from .._runtime.executor import constant, task
from .._runtime.run import Run
from .features import is_control
from .parts import layer_keys, matrix_x
from .representation import looks_like_counts
from .selection import raw_parts
from .study import Study

_TYPE_COLUMN = re.compile("(feature.?)?types?|modality|assay", re.IGNORECASE)
_GENE_TYPE = "gene.?expression|gex|rna"


@dataclass(frozen=True)
class Counts:
    matrix: Matrix
    name: str
    """How messages call the matrix."""
    var: pd.DataFrame
    is_gene: np.ndarray
    """False for antibodies, guides, control probes and the like, where they lie beside genes."""

    def including(self, columns: np.ndarray) -> Self:
        """If other features are asked for by name, then all features count."""
        return self if self.is_gene[columns].all() else replace(self, is_gene=np.ones_like(self.is_gene))

    def rows(self, run: Run | None, stage: str = "counts") -> Rows:
        """Blocks in which what is no gene is zero, so that the columns keep their numbers."""
        rows = as_rows(self.matrix, self.name, run, stage)
        if self.is_gene.all():
            return rows
        is_gene = constant("is-gene", self.is_gene)
        return replace(rows, blocks=[task("genes-only", _only, block, is_gene) for block in rows.blocks], sparse=True)

    def notes(self) -> list[str]:
        if self.is_gene.all():
            return []
        sizes = _feature_types(self.var)[~self.is_gene].value_counts()
        return ["Left out what is no gene: " + ", ".join(f"{size:,} {kind}" for kind, size in sizes.items())]


def find_counts(study: Study, layer: str | None, owner: str = "") -> Counts:
    """X, a layer, or with "raw" the matrix of .raw. Messages call the object `owner`."""
    layers, var, lacks = layer_keys(study.adata), study.var, f"{owner} has no" if owner else "There is no"
    if layer in layers:
        matrix, name = study.adata.layers[layer], f"layers[{layer!r}]"
    elif layer in (None, "X"):
        matrix, name = matrix_x(study.adata), "X"
        if matrix is None:
            raise InputError(f"{lacks} X. Name the raw counts with `layer`. {suggest('counts', _places(study))}")
    elif layer in ("raw", "raw.X") and (raw := raw_parts(study.adata)):
        matrix, name, var = raw["X"], "raw.X", raw["var"]
    else:
        raise InputError(f"{lacks} layer {layer!r}. {suggest(layer, _places(study))}")
    var, name = _in_memory(var), f"{owner}'s {name}" if owner else name
    is_gene = _feature_types(var).str.fullmatch(_GENE_TYPE, case=False).to_numpy(bool)
    return Counts(numeric_matrix(matrix, name), name, var, is_gene)


def pointer_to_counts(study: Study) -> str:
    """A sentence for those whose matrix holds no raw counts."""
    for place in _places(study):
        try:
            if looks_like_counts(find_counts(study, place).matrix):
                return f"Pass `layer={place!r}`, which seems to hold them."
        except InputError:
            continue
    return "Name the raw counts with `layer`."


def _in_memory(table: pd.DataFrame) -> pd.DataFrame:
    return table if is_table(table) else table.to_memory()


def _places(study: Study) -> list[str]:
    return [*layer_keys(study.adata), *(["raw"] if raw_parts(study.adata) else [])]


def _feature_types(var: pd.DataFrame) -> pd.Series:
    """By the column that tells genes from other features, if there is one, and by the names of control probes."""
    types = pd.Series("Gene Expression", var.index, object)
    for name in var.columns:
        if _TYPE_COLUMN.fullmatch(str(name)) and var[name].astype(str).str.fullmatch(_GENE_TYPE, case=False).any():
            types = types.where(var[name].isna().to_numpy(), var[name].astype(str).to_numpy())
            break
    controls = np.array([is_control(str(name)) for name in var.index], bool)
    return types if controls.all() else types.mask(controls, "control probes")


def _only(block: Block, is_gene: np.ndarray) -> sp.csr_array:
    block = sp.csr_array(block, copy=True)
    block.data[~is_gene[block.indices]] = 0
    block.eliminate_zeros()
    return block
