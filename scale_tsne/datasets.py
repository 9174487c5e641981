"""Data that needs no download, for the demo and the notebooks."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.checks import Seed, seed_from

if TYPE_CHECKING:
    from anndata import AnnData
    from scipy.sparse import csr_matrix

__all__ = ["simulated_counts"]


class _CellType(NamedTuple):
    share: float
    family: int
    """Types of one family have some gene programs in common."""


_TYPES = {
    "CD4 T": _CellType(share=0.20, family=0),
    "CD8 T": _CellType(share=0.12, family=0),
    "NK": _CellType(share=0.06, family=0),
    "Naive B": _CellType(share=0.09, family=1),
    "Memory B": _CellType(share=0.04, family=1),
    "Plasma": _CellType(share=0.015, family=1),
    "Dendritic": _CellType(share=0.025, family=2),
    "Platelet": _CellType(share=0.01, family=3),
    "Progenitor": _CellType(share=0.08, family=2),
    "Monocyte": _CellType(share=0.20, family=2),
    "Erythroid": _CellType(share=0.16, family=2),
}
_N_FAMILIES = 4
_ROOT = "Progenitor"
_BRANCHES = ("Monocyte", "Erythroid")
_FORK = 0.25  # the pseudotime at which the branches leave the root
_STEPS_PER_BRANCH = 5
_N_STATES = 6  # programs, such as the cell cycle, that vary within every type
_TYPE_STRENGTH = 0.8  # of the programs of a type or a branch, where a family's has 1
_GENES_IN_A_PROGRAM = 0.06  # as a share of all
_BATCH_EFFECT = 0.3  # the standard deviation of a batch's shifts to the genes' log levels
_COUNTS_PER_GENE = 0.6
_VALUES_AT_ONCE = 2**22


def simulated_counts(
    n_cells: int = 5000, n_genes: int = 1000, *, n_batches: int = 1, random_state: Seed = 0
) -> AnnData:
    """Simulate raw counts of a blood-like tissue: eight types and a forked trajectory.

    The types are of unequal size. Their names are only there to make plots readable; no real gene
    is modelled.

    Args:
        n_cells: The number of cells.
        n_genes: The number of genes.
        n_batches: Above 1, the cells come from this many batches, each of which shifts the genes'
            levels in its own way.
        random_state: An integer, `None`, a `RandomState` or a `Generator`.

    Returns:
        An `AnnData` with float32 CSR counts in `X`, `obs["cell_type"]`, `obs["batch"]` and
        `obs["pseudotime"]` (from 0 to 1 along the trajectory, NaN elsewhere).

    Examples:
        >>> adata = scale_tsne.datasets.simulated_counts(2000, n_batches=2)
    """
    import pandas as pd
    from anndata import AnnData

    for name, value in {"n_cells": n_cells, "n_genes": n_genes, "n_batches": n_batches}.items():
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"{name}={value!r} should be a positive integer.")
    rng = np.random.default_rng(seed_from(random_state))
    shares = [cell_type.share for cell_type in _TYPES.values()]
    types = rng.choice(len(_TYPES), n_cells, p=shares)
    batches = rng.integers(n_batches, size=n_cells)
    activity, pseudotime = _program_activity(types, rng)
    counts = _draw_counts(activity, batches, n_batches, n_genes, rng)

    batch_names = [f"batch {number + 1}" for number in range(n_batches)]
    columns = {
        "cell_type": pd.Categorical.from_codes(types, list(_TYPES)).remove_unused_categories(),
        "batch": pd.Categorical.from_codes(batches, batch_names),
        "pseudotime": pseudotime,
    }
    obs = pd.DataFrame(columns, index=[f"cell{row}" for row in range(n_cells)])
    var = pd.DataFrame(index=[f"gene{column}" for column in range(n_genes)])
    return AnnData(counts, obs=obs, var=var)


def _program_activity(types: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """How strongly each cell runs each gene program, and its place on the trajectory."""
    names = list(_TYPES)
    n_cells = len(types)
    families = np.array([cell_type.family for cell_type in _TYPES.values()])[types]
    is_root = types == names.index(_ROOT)
    on_branch = [types == names.index(name) for name in _BRANCHES]
    on_trajectory = is_root | np.any(on_branch, axis=0)

    progress = rng.random(n_cells)  # along the root, or along the cell's branch
    pseudotime = np.where(is_root, _FORK * progress, _FORK + (1 - _FORK) * progress)
    pseudotime[~on_trajectory] = np.nan
    # Along a branch one program after another comes on, so that the path bends as real ones do.
    steps_taken = (np.nan_to_num(pseudotime) - _FORK) * _STEPS_PER_BRANCH / (1 - _FORK)
    ramps = np.clip(steps_taken[:, None] - np.arange(_STEPS_PER_BRANCH), 0, 1)

    of_families = np.eye(_N_FAMILIES)[families]
    of_types = _TYPE_STRENGTH * np.eye(len(names))[types] * ~on_trajectory[:, None]
    of_root = (is_root * (1 - progress))[:, None]
    of_branches = [_TYPE_STRENGTH * ramps * members[:, None] for members in on_branch]
    of_states = rng.normal(0, 0.15, (n_cells, _N_STATES))
    parts = [of_families, of_types, of_root, *of_branches, of_states]
    return np.hstack(parts, dtype=np.float32), pseudotime.astype(np.float32)


def _draw_counts(
    activity: np.ndarray,
    batches: np.ndarray,
    n_batches: int,
    n_genes: int,
    rng: np.random.Generator,
) -> csr_matrix:
    """Poisson counts. A gene's log rate is its level in the batch, plus the active programs."""
    import scipy.sparse as sp

    n_cells, n_programs = activity.shape
    in_program = rng.random((n_programs, n_genes)) < _GENES_IN_A_PROGRAM
    programs = (in_program * rng.normal(1.2, 0.5, in_program.shape)).astype(np.float32)
    batch_effect = _BATCH_EFFECT if n_batches > 1 else 0
    shifts = rng.normal(0, batch_effect, (n_batches, n_genes))
    levels = (rng.normal(0, 1, n_genes) + shifts).astype(np.float32)
    depths = _COUNTS_PER_GENE * n_genes * rng.lognormal(0, 0.3, size=len(activity))

    rows_a_block = max(_VALUES_AT_ONCE // n_genes, 1)
    blocks = []
    for first in range(0, n_cells, rows_a_block):
        rows = slice(first, first + rows_a_block)
        rates = np.exp(activity[rows] @ programs + levels[batches[rows]])
        rates *= (depths[rows] / rates.sum(axis=1))[:, None]
        blocks.append(sp.csr_matrix(rng.poisson(rates).astype(np.float32)))
    return sp.vstack(blocks, format="csr")
