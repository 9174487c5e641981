"""A few columns of a matrix, picked where its rows lie."""

from dataclasses import replace

import numpy as np

from scale_tsne._engine.runtime.executor import Executor, task
from scale_tsne._engine.runtime.run import Run

from .blocks import Entries
from .containers import Block, Matrix, is_sparse
from .facts import RowFacts, facts_of
from .rows import Rows, as_float32, as_rows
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


def rows_of_columns(matrix: Matrix, wanted: np.ndarray, name: str, run: Run, stage: str) -> Rows:
    """Blocks of these columns alone."""
    if is_sparse(matrix) and matrix.format == "csc":  # the others need not be turned
        matrix, wanted = matrix[:, wanted], np.arange(len(wanted))
    whole = as_rows(matrix, name, run, stage)
    blocks = [task("pick-columns", _columns, block, wanted=wanted) for block in whole.blocks]
    return replace(whole, shape=(whole.shape[0], len(wanted)), blocks=blocks)


def _columns(block: Block, wanted: np.ndarray) -> Block:
    return as_float32(block[:, wanted])
