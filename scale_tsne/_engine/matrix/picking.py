"""A few columns of a matrix that a run has unpacked, picked where its rows lie."""

import numpy as np

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.run import Run

from .blocks import Entries
from .containers import Matrix
from .facts import RowFacts, facts_of
from .scanning import read_columns
from .unpacking import unpacked_bands


def pick_columns(
    matrix: Matrix, wanted: np.ndarray, is_gene: np.ndarray, run: Run
) -> tuple[np.ndarray, RowFacts] | None:
    """A float32 row for each, and the facts of the genes. None unless it is unpacked."""
    bands = unpacked_bands(matrix, run)
    if bands is None:
        return None
    tasks = [task("pick-columns", _pick, band, wanted=wanted, is_gene=is_gene) for band in bands]
    values, facts = zip(*Executor(run, "colors").compute(tasks, span=None), strict=True)
    return np.hstack(values), RowFacts.stacked(facts)


def _pick(band: Entries, wanted: np.ndarray, is_gene: np.ndarray) -> tuple[np.ndarray, RowFacts]:
    block = band.to_scipy(len(is_gene))
    return read_columns(block, wanted), facts_of(block, is_gene)
