"""Signs that a table is not what it seems. Where they settle the matter it is put right, and else refused."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .notes import Report, listed
from .roles import is_label, names_cells, names_genes, words

AS_IT_IS = "To embed it as it is, name the features with `columns`."
_SUMMARY = re.compile(r"(grand |col(umn)? )?(total|sum|mean|average|avg|median|std|st ?dev)s?( counts)?|sd")
_MARKS = {10.0**digits - 1 for digits in range(3, 8)} | {2.0**31, 2.0**32}  # -999, and integers' limits in float32
_GENE_NAME = re.compile(r"ENS[A-Z]*G\d{11}.*|ACTB|GAPDH|MALAT1|A1BG|XKR4", re.I)
_BARCODE = re.compile(r"[ACGT]{12}")
# Cells without names, or the axes of an embedding of genes.
_AXIS = re.compile(r"(pc|dim|factor|[vx]|)[-_. ]?\d+", re.I)


class GenesInRows(Exception):
    """The table must be read again, transposed: its columns then have other roles."""


def check_rows_are_cells(title: str, rows: Sequence[str], features: Sequence[str], options: ReadOptions) -> None:
    if options.transpose is not None or options.columns:
        return
    if any(map(_GENE_NAME.fullmatch, features)) or any(map(_BARCODE.search, rows[:1])):
        return
    genes = any(map(_GENE_NAME.fullmatch, rows[:100_000]))
    barcodes = 2 * len([*filter(_BARCODE.search, features)]) > len(features)
    if barcodes or (genes and not all(map(_AXIS.fullmatch, features))):
        raise GenesInRows
    if genes or names_genes(title):
        raise InputError(
            f"Its rows ({listed(rows, 3)}) seem to be genes. "
            "Pass `transpose=True` if its columns are the cells, or else `transpose=False`."
        )


def check_not_long(values: np.ndarray, features: Sequence[str], rest: pd.DataFrame) -> None:
    """A long table has few columns of values, and two columns that repeat and are cell and gene, or a key together."""
    if len(features) > 3 or len(values) < 20:
        return
    columns = [(str(name), column.to_numpy()[:100_000]) for name, column in rest.items()]
    if len(features) + len(columns) == 3 and not (values[:100_000, :-1] % 1).any():  # as R's i, j, x
        columns += [(name, values[:100_000, at]) for at, name in enumerate(features[:-1])]
    coded = [(name, pd.factorize(column)[0] + 1) for name, column in columns if len(features) < 2 or not is_label(name)]
    repeating = [(name, codes) for name, codes in coded if 2 <= codes.max() <= len(codes) / 2][:20]
    for (one, these), (other, those) in combinations(repeating, 2):
        named = (names_genes(one) and names_cells(other)) or (names_cells(one) and names_genes(other))
        if named or len(np.unique(these * (those.max() + 1) + those)) == len(these):
            raise InputError(
                f"The table seems to be in long form, with one row for each {one!r} and {other!r}. Pivot it to one row "
                f"for each cell and one column for each feature (pandas: pivot; R: pivot_wider). {AS_IT_IS}"
            )


def check_not_spot_positions(values: np.ndarray) -> None:
    """Space Ranger's older list has no header: a flag, a row and a column on a honeycomb, and two pixel coordinates."""
    if values.shape[1] != 5 or len(values) < 30:
        return
    flag, row, column = values[:, :3].T
    on_the_slide = ((row >= 0) & (row < 128) & (column >= 0) & (column < 224) & ((row + column) % 2 == 0)).all()
    if on_the_slide and np.isin(flag, (0, 1)).all() and len(np.unique(row * 224 + column)) == len(values):
        raise InputError(f"The table seems to hold the positions of Visium spots. Pass the file of counts. {AS_IT_IS}")


def rows_of_cells(values: np.ndarray, rest: pd.DataFrame, report: Report) -> np.ndarray:
    """A mask without the rows that sum up the table, and those in which CosMx counts what lies outside all cells."""
    kept, labels = np.ones(len(values), bool), list[str]()
    for row in sorted({0, *range(max(len(rest) - 5, 0), len(rest))}):
        for at, field in enumerate(rest.iloc[row]):
            if isinstance(field, str) and _SUMMARY.fullmatch(words(field)) and (rest.iloc[:, at] == field).sum() == 1:
                kept[row], labels = False, [*labels, field]
    if not labels and _sums_up(values[-1], values[:-1]):
        kept[-1], labels = False, ["the last"]
    if labels:
        report.decisions.append(f"Rows left out, since they sum up the table: {listed(labels)}")
    places = {words(name): at for at, name in enumerate(rest.columns)}
    if {"fov", "cell id"} <= places.keys():
        ids, totals = rest.iloc[:, places["cell id"]], values.sum(axis=1)
        outside = ids.astype(str).eq("0").to_numpy()  # other programs number their cells from 0
        if outside.any() and (ids.name == "cell_ID" or np.median(totals[outside]) > 3 * np.median(totals)):
            report.decisions.append("Rows with the cell ID 0 are left out: they count what lies outside all cells")
            kept &= ~outside
    return kept


def _sums_up(last: np.ndarray, above: np.ndarray) -> bool:
    """Whether it holds their sums or means. Those of centred columns prove nothing: a real cell may be near zero."""
    if len(above) < 10:
        return False
    largest = np.argsort(-np.abs(last))[:50]
    last, mean, spread = last[largest], above[:, largest].mean(axis=0, dtype=float), above[:, largest].std(axis=0)
    if np.count_nonzero((np.abs(mean) > spread / 10) & (spread > 0)) < 3:
        return False
    return any(np.allclose(last, mean * times, rtol=1e-5, atol=spread / 100) for times in (1, len(above)))


def check_marks(values: np.ndarray, names: Sequence[str], rows: Sequence[object], options: ReadOptions) -> None:
    """Programs that cannot write "missing" write a number far from all others."""
    for at in (int(values.argmax()), int(values.argmin())) if values.size else ():
        mark = values.flat[at]
        size = abs(float(mark))
        if not (size in _MARKS or 1e9 <= size < np.inf) or (options.columns and mark > 0 and size < 1e9):
            continue
        inside = values < min(mark, 1e30) if mark > 0 else values > max(mark, -1e30)
        others = float(values.max(where=inside, initial=0) if mark > 0 else -values.min(where=inside, initial=0))
        usual = 2 * np.count_nonzero(np.abs(values) >= min(size, 1e30)) > np.count_nonzero(values) and size >= 1e9
        if not usual and size >= others * (10 if size in _MARKS else 1e4):
            row, column = divmod(at, values.shape[1])
            raise InputError(
                f"Column {names[column]!r} holds {mark:.7g} for {str(rows[row])!r}, far from all other values, as a "
                "mark for a missing value is. Correct or delete such rows, or set the column aside with "
                f"`exclude_columns`. {AS_IT_IS if 0 < mark < 1e9 else ''}".strip()
            )
