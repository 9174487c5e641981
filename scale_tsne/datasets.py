"""Data that needs no download, for the demo and the notebooks."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.checks import Seed, seed_from

if TYPE_CHECKING:
    from anndata import AnnData

__all__ = ["simulated_counts"]

# Each type's share of the cells, and its family. Types of one family have some gene programs in common.
_TYPES = {
    "CD4 T": (0.20, 0),
    "CD8 T": (0.12, 0),
    "NK": (0.06, 0),
    "Naive B": (0.09, 1),
    "Memory B": (0.04, 1),
    "Plasma": (0.015, 1),
    "Dendritic": (0.025, 2),
    "Platelet": (0.01, 3),
    "Progenitor": (0.08, 2),
    "Monocyte": (0.20, 2),
    "Erythroid": (0.16, 2),
}
_ROOT, _BRANCHES = "Progenitor", ("Monocyte", "Erythroid")
_N_FAMILIES, _STEPS_PER_BRANCH, _N_STATES = 4, 5, 6
_COUNTS_PER_GENE = 0.6


def simulated_counts(
    n_cells: int = 5000, n_genes: int = 1000, *, n_batches: int = 1, random_state: Seed = 0
) -> AnnData:
    """Simulate raw counts of a blood-like tissue: eight types of unequal size, and a forked trajectory.

    The types' names are only there to make plots readable; no real gene is modelled.

    Args:
        n_cells: The number of cells.
        n_genes: The number of genes.
        n_batches: Above 1, the cells come from this many batches, each of which shifts the genes' levels in its own
            way.
        random_state: An integer, `None`, a `RandomState` or a `Generator`.

    Returns:
        An `AnnData` with float32 CSR counts in `X`, `obs["cell_type"]`, `obs["batch"]` and `obs["pseudotime"]`
        (from 0 to 1 along the trajectory, NaN elsewhere).

    Examples:
        >>> adata = scale_tsne.datasets.simulated_counts(2000, n_batches=2)
    """
    import pandas as pd
    import scipy.sparse as sp
    from anndata import AnnData

    for name, value in {"n_cells": n_cells, "n_genes": n_genes, "n_batches": n_batches}.items():
        if not isinstance(value, Integral) or value < 1:
            raise InputError(f"{name}={value!r} should be a positive integer.")
    rng = np.random.default_rng(seed_from(random_state))
    kind = rng.choice(len(_TYPES), n_cells, p=[share for share, _ in _TYPES.values()])
    batch = rng.integers(n_batches, size=n_cells)
    activity, pseudotime = _program_activity(kind, rng)

    shape = (activity.shape[1], n_genes)
    programs = ((rng.random(shape) < 0.06) * rng.normal(1.2, 0.5, shape)).astype(np.float32)
    shifts = rng.normal(0, 0.3 if n_batches > 1 else 0, (n_batches, n_genes))
    baseline = (rng.normal(0, 1, n_genes) + shifts).astype(np.float32)
    depth = _COUNTS_PER_GENE * n_genes * rng.lognormal(0, 0.3, n_cells)

    blocks, size = [], max(2**22 // n_genes, 1)
    for first in range(0, n_cells, size):
        rows = slice(first, first + size)
        rate = np.exp(activity[rows] @ programs + baseline[batch[rows]])
        rate *= (depth[rows] / rate.sum(axis=1))[:, None]
        blocks.append(sp.csr_matrix(rng.poisson(rate).astype(np.float32)))

    columns = {
        "cell_type": pd.Categorical.from_codes(kind, list(_TYPES)).remove_unused_categories(),
        "batch": pd.Categorical.from_codes(batch, [f"batch {number + 1}" for number in range(n_batches)]),
        "pseudotime": pseudotime,
    }
    obs = pd.DataFrame(columns, index=[f"cell{row}" for row in range(n_cells)])
    var = pd.DataFrame(index=[f"gene{column}" for column in range(n_genes)])
    return AnnData(sp.vstack(blocks, format="csr"), obs=obs, var=var)


def _program_activity(kind: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """How strongly each cell runs each gene program, and its place on the trajectory."""
    names, n_cells = list(_TYPES), len(kind)
    family = np.array([family for _, family in _TYPES.values()])[kind]
    is_root = kind == names.index(_ROOT)
    on_branch = [kind == names.index(name) for name in _BRANCHES]
    on_trajectory = is_root | np.any(on_branch, axis=0)
    place = rng.random(n_cells)
    pseudotime = np.where(on_trajectory, np.where(is_root, 0.25 * place, 0.25 + 0.75 * place), np.nan)

    # Along a branch one program after another comes on, so that the path bends as real ones do.
    ramps = np.clip(
        (np.nan_to_num(pseudotime)[:, None] - 0.25) * _STEPS_PER_BRANCH / 0.75 - np.arange(_STEPS_PER_BRANCH), 0, 1
    )
    parts = [
        np.eye(_N_FAMILIES)[family],
        0.8 * np.eye(len(names))[kind] * ~on_trajectory[:, None],
        (is_root * (1 - place))[:, None],
        *(0.8 * ramps * members[:, None] for members in on_branch),
        rng.normal(0, 0.15, (n_cells, _N_STATES)),  # states, such as the cell cycle, that vary within every type
    ]
    return np.hstack(parts, dtype=np.float32), pseudotime.astype(np.float32)
