"""Chosen columns of all cells, brought into the driver's memory in one pass."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.blocks import Entries
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.facts import RowFacts, facts_of
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor, constant
from scale_tsne._engine.runtime.threads import Threads

from .pca import results_in_order

BYTES_AN_ENTRY = 8  # of the result: a value and its column
_BYTES_A_PIECE = 2**25  # as a rule; it sets how many the driver takes at a time


class Piece(NamedTuple):
    """Of a block of rows."""

    entries: Entries
    """Of the chosen columns."""
    facts: RowFacts
    """Of all genes."""


def pieces_of(
    rows: Rows, columns: np.ndarray, is_gene: np.ndarray, executor: Executor
) -> Iterator[Piece]:
    """From the top."""
    choice = constant("genes", (columns, is_gene))
    tasks = rows.each("pick-genes", _piece, choice, name=rows.name)
    return results_in_order(executor, tasks, (0, 90), "reading counts", _BYTES_A_PIECE)


def _piece(block: Block, choice: tuple[np.ndarray, np.ndarray], name: str, first_row: int) -> Piece:
    columns, is_gene = choice
    if error := not_finite(block, name, first_row):
        raise error
    are_all = np.array_equal(columns, np.arange(block.shape[1]))
    chosen = sp.csr_array(block if are_all else block[:, columns])
    chosen.sort_indices()
    return Piece(Entries.compact(chosen), facts_of(block, is_gene))


def joined(pieces: list[Entries], width: int, threads: Threads) -> sp.csr_matrix:
    """In float32. The list is emptied on the way."""
    lengths = np.concatenate([[0], *(np.diff(piece.offsets) for piece in pieces)])
    offsets = np.cumsum(lengths)
    values = np.empty(offsets[-1], np.float32)
    columns = np.empty(offsets[-1], np.int32 if offsets[-1] < 2**31 else np.int64)
    ends = np.cumsum([len(piece.values) for piece in pieces])
    waiting = dict(enumerate(pieces))
    pieces.clear()

    def move(number: int) -> None:
        piece = waiting.pop(number)
        span = slice(ends[number] - len(piece.values), ends[number])
        values[span] = piece.values
        columns[span] = piece.columns

    threads.map(move, range(len(ends)))
    return sp.csr_matrix((values, columns, offsets), (len(offsets) - 1, width))


def log_normalise(
    counts: sp.csr_matrix,
    factors: np.ndarray,
    is_scaled: np.ndarray,
    bounds: list[int],
    threads: Threads,
) -> None:
    """In place, and a block of rows at a time. Columns that are not `is_scaled` are only logged."""

    def of_block(first: int, last: int) -> None:
        offsets = counts.indptr[first : last + 1]
        span = slice(offsets[0], offsets[-1])
        of_entries = np.repeat(factors[first:last].astype(np.float32), np.diff(offsets))
        if not is_scaled.all():
            of_entries[~is_scaled[counts.indices[span]]] = 1
        values = counts.data[span]
        values *= of_entries
        np.log1p(values, out=values)

    threads.map(of_block, bounds[:-1], bounds[1:])
