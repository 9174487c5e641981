"""What the values of a matrix of features show of their kind, by exact facts about all of them.

`FeatureMatrix.kind` asks the user and the records first.
"""

import math
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import Block, Matrix, is_sparse
from scale_tsne._engine.matrix.facts import ROUNDING, RowFacts, is_fraction
from scale_tsne._engine.matrix.scanning import small_tiles, tiles
from scale_tsne._options.values import StatedKind
from scale_tsne._study.fingerprints import Stored

Kind = StatedKind | Literal["normalised", "unsure", "levels", "amounts", "mixed"]

IN_WORDS: dict[Kind, str] = {
    "counts": "raw counts",
    "normalised": "counts that were normalised to one total",
    "unsure": "fractions, which may be corrected counts or other measurements",
    "levels": "whole numbers that do not look like counts",
    "amounts": "measurements that do not look like counts",
    "log": "logarithms of counts",
    "log2": "logarithms of counts, to base 2",
    "log10": "logarithms of counts, to base 10",
    "scaled": "scaled or other negative values",
    "intensities": "a cytometer's intensities",
    "other": "values of no known kind, such as logarithms or shares",
    "mixed": "values of different kinds",
}
LOG_BASES: dict[Kind, float] = {"log": math.e, "log2": 2, "log10": 10}
CERTAIN_COUNTS: tuple[Kind, ...] = ("counts", "normalised")
"""These are normalised and logged unasked."""
LIKELY_COUNTS: tuple[Kind, ...] = (*CERTAIN_COUNTS, "unsure")
POSSIBLE_COUNTS: tuple[Kind, ...] = (*LIKELY_COUNTS, "levels", "amounts")
"""These are, where counts are asked for."""

LARGEST_LOG = 30  # even to base 2, it stands for a billion
_FEWEST_CELLS = 10  # fewer can agree by chance
_NEARLY_WHOLE = 0.05
_LARGEST_RATIO = round(_NEARLY_WHOLE / ROUNDING)  # beyond it, rounding hides what is whole
NARROW = 50  # so few features are embedded as they are, as by scanpy


class Values(Stored):
    """What the values of a matrix show, as records keep it."""

    kind: Kind
    least: float = 0.0
    largest: float = 0.0
    """These two leave out the zeros."""
    are_whole: bool = True
    mixture: str = ""
    """Which samples differ, and how."""


def values_of(cells: RowFacts, n_features: int, samples: pd.Series | None = None) -> Values:
    is_filled = ~np.isnan(cells.least)
    if not is_filled.any():
        return Values(kind="levels")
    cells = cells[is_filled]
    values = Values(
        kind=_kind_of(cells, n_features),
        least=cells.least.min(),
        largest=cells.largest.max(),
        are_whole=not cells.n_fractions.any(),
    )
    if values.kind == "mixed" and values.least < 0:
        row = np.flatnonzero(is_filled)[cells.least.argmin()]
        return values.replacing(
            mixture=f"counts are never negative, and row {row} has {values.least:g}"
        )
    if samples is None or values.are_whole:
        return values
    mixture = _mixture_of_samples(cells, n_features, samples[is_filled])
    return values.replacing(kind="mixed", mixture=mixture) if mixture else values


def _mixture_of_samples(cells: RowFacts, n_features: int, samples: pd.Series) -> str:
    """Which samples differ in kind, in words. Empty if none do."""
    codes, names = pd.factorize(samples, use_na_sentinel=False)
    rows_by_sample = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    example_of: dict[Kind, str] = {}
    for sample, rows in zip(names, rows_by_sample, strict=True):
        if len(rows) >= _FEWEST_CELLS:
            example_of.setdefault(_kind_of(cells[rows], n_features), str(sample))
    if "mixed" in example_of:
        return f"within {example_of['mixed']!r}"
    if not are_mixed(example_of):
        return ""
    return "; ".join(f"{IN_WORDS[kind]} in {name!r}" for kind, name in example_of.items())


def are_mixed(kinds: Collection[Kind]) -> bool:
    """Whether samples of these kinds were surely prepared in different ways."""
    if "mixed" in kinds:
        return True
    distinct = {kind for kind in kinds if kind in (*CERTAIN_COUNTS, *LOG_BASES, "scaled")}
    has_counts = any(kind in (*LIKELY_COUNTS, "levels") for kind in kinds)
    has_no_counts = any(kind not in POSSIBLE_COUNTS for kind in kinds)
    return len(distinct) > 1 or (has_counts and has_no_counts)


def _kind_of(cells: RowFacts, n_features: int) -> Kind:
    """Of cells that all have values."""
    is_signed = cells.least < 0
    if is_signed.any():
        is_among_counts = _most(~is_signed) and _kind_of(cells[~is_signed], n_features) == "counts"
        return "mixed" if is_among_counts else "scaled"
    largest = cells.largest.max()
    fractional = cells[cells.n_fractions > 0]
    small = fractional[fractional.largest <= LARGEST_LOG]
    if logs := _logs_by_ratio(small):
        return logs if small.largest.max() == largest else "mixed"

    has_a_ceiling = _most(cells.largest == largest)  # as pixels and shares do; counts thin out
    has_zeros = cells.n_values < n_features
    are_whole = not len(fractional) or _have_shared_reads(fractional)
    if are_whole and not has_a_ceiling and _most(has_zeros | (cells.least <= 1)):
        return "counts"
    if not len(fractional):
        return "levels"
    is_like_genes = _most(has_zeros) and not has_a_ceiling
    if is_like_genes and _shared_total(cells.totals):
        return "normalised"

    if is_like_genes and n_features > NARROW:
        if len(small) < len(fractional):
            return "unsure"
        whole = cells[cells.n_fractions == 0]
        if small.largest.max() < largest and _kind_of(whole, n_features) == "counts":
            return "mixed"
    return "other" if largest <= LARGEST_LOG else "amounts"


def _most(is_so: np.ndarray) -> bool:
    return 2 * int(np.count_nonzero(is_so)) > len(is_so)


def _have_shared_reads(cells: RowFacts) -> bool:
    """A read that is shared between genes leaves a few fractions among whole numbers.

    A transform that keeps the ones, as a square root does, makes a fraction of the largest count.
    """
    are_mostly_whole = 2 * cells.n_fractions.sum() < cells.n_values.sum()
    return bool(are_mostly_whole) and _most(~is_fraction(cells.largest))


def _logs_by_ratio(cells: RowFacts) -> Kind | None:
    """A cell's least value stands for one count, so its largest is a whole multiple of that.

    This holds once the logarithm is undone, by any size factor, and for any choice of genes.
    """
    is_telling = (cells.largest > cells.least) & is_fraction(cells.largest)
    least, largest = cells.least[is_telling], cells.largest[is_telling]
    # Files often keep three decimals. So wide a margin is met by chance in a few cells.
    precision = 1e-3 if len(least) >= _FEWEST_CELLS else ROUNDING
    for kind, base in LOG_BASES.items():
        with np.errstate(all="ignore"):
            ratios = np.fmin(unlogged(largest, base) / unlogged(least, base), _LARGEST_RATIO)
        multiples = np.rint(ratios)
        is_near = np.abs(ratios - multiples) < np.minimum(precision * ratios, _NEARLY_WHOLE)
        if _most(is_near & (multiples > 1) & (multiples < _LARGEST_RATIO)):
            return kind
    return None


def logs_by_total(matrix: Matrix, is_gene: np.ndarray) -> tuple[Kind, float] | None:
    """The logarithm whose undoing gives all cells one total, and that total. It takes a pass.

    This tells the logarithms of TPM or of corrected counts, and rounded ones.
    """
    totals = np.zeros((len(LOG_BASES), matrix.shape[0]))
    for top, left, piece in small_tiles(tiles(matrix)):
        height, width = piece.shape
        weights = is_gene[left : left + width].astype(np.float32)
        for own_totals, base in zip(totals, LOG_BASES.values(), strict=True):
            with np.errstate(over="ignore", invalid="ignore"):  # then they are no logarithms
                own_totals[top : top + height] += unlogged(piece, base) @ weights
    for kind, own_totals in zip(LOG_BASES, totals, strict=True):
        if total := _shared_total(own_totals):
            return kind, total
    return None


def unlogged(logs: Block, base: float) -> Block:
    natural = logs * np.float32(math.log(base))
    return natural.expm1() if is_sparse(natural) else np.expm1(natural)


def _shared_total(totals: np.ndarray) -> float | None:
    """To a hundredth, which allows for rounding, and for rare genes that were dropped since."""
    totals = totals[totals > 0]
    is_shared = len(totals) > 1 and totals.min() > 0.99 * totals.max()
    are_shares = totals.max(initial=0) <= LARGEST_LOG  # those add up to 1
    return float(totals.max()) if is_shared and not are_shares else None
