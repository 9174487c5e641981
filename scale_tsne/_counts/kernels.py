"""The loops over sparse counts. Each reads a block once, copies nothing, and adds in a fixed order."""

import numpy as np
from numpy import uint32, uint64

from .._jit.compiling import inlined, kernel

GENE, MITOCHONDRIAL = 1, 2


@kernel
def add_upper_products(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    by_column: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the upper triangle of X'X for CSR X. Taking the entries column by column keeps one row of `out` in cache."""
    for place in range(len(by_column)):
        entry = by_column[place]
        value, target = np.float64(values[entry]), out[columns[entry]]
        for other in range(uint64(entry), uint64(offsets[rows[place] + 1])):
            target[np.uint32(columns[other])] += value * values[other]


@kernel
def sum_cells(offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> int:
    """Each cell's total, its genes with counts, and its mitochondrial total. Gives the entries that are no counts."""
    n_bad = 0
    for cell in range(len(out)):
        total, n_genes, mito = 0.0, 0, 0.0
        for entry in range(uint64(offsets[cell]), uint64(offsets[cell + 1])):
            value, kind = values[entry], kinds[uint32(columns[entry])]
            total, n_genes = total + (value if kind else 0.0), n_genes + (kind != 0)
            n_bad += not (value >= 0) & (value < np.inf)
            if kind == MITOCHONDRIAL:
                mito += value
        out[cell, 0], out[cell, 1], out[cell, 2] = total, n_genes, mito
    return n_bad


@inlined
def _logged(value: float, factor: float, known: np.ndarray) -> float:
    """log(1 + value * factor). Most counts are small whole numbers, so a cell's few logarithms are remembered."""
    whole = int(min(value, len(known) - 1.0))
    if whole != value:
        return np.log1p(value * factor)
    if known[uint64(whole)] < 0:
        known[uint64(whole)] = np.log1p(value * factor)
    return known[uint64(whole)]


@kernel
def sum_genes(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    factors: np.ndarray,
    known: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add up each gene's cells, its scaled values and their squares. If `known` has room, the values are logged."""
    for cell in cells:
        known[:], factor = -1, factors[cell]
        for entry in range(uint64(offsets[cell]), uint64(offsets[cell + 1])):
            value = _logged(values[entry], factor, known) if len(known) else values[entry] * factor
            gene = uint32(columns[entry])
            out[gene, 0] += 1
            out[gene, 1] += value
            out[gene, 2] += value * value


@kernel
def take_logged(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    is_gene: np.ndarray,
    places: np.ndarray,
    target_sum: float,
    known: np.ndarray,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    """The log-normalised genes whose places are not negative, as CSR. Gives the entries that are no counts."""
    (new_values, new_columns, new_offsets), end, n_bad = out, uint64(0), 0
    for cell in range(len(offsets) - 1):
        total, first = 0.0, end
        for entry in range(uint64(offsets[cell]), uint64(offsets[cell + 1])):
            value, gene = values[entry], uint32(columns[entry])
            total += value if is_gene[gene] else 0.0
            n_bad += not (value >= 0) & (value < np.inf)
            new_values[end], new_columns[end] = value, places[gene]
            end += uint64(places[gene] >= 0)
        if n_bad:
            break
        known[:], new_offsets[cell + 1] = -1, end
        for entry in range(first, end):
            new_values[entry] = _logged(new_values[entry], target_sum / total, known)
    return n_bad
