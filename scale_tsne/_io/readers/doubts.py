"""Signs that a table is not what it seems. It is put right if they settle it, or else refused."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError
from scale_tsne._options.reading import ReadOptions

from .notes import ReadingNotes, listed
from .roles import is_label, names_cells, names_genes, words

AS_IT_IS = "To embed it as it is, name the features with `columns`."

_SUMMARY = re.compile(
    r"(grand |col(umn)? )?(total|sum|mean|average|avg|median|std|st ?dev)s?( counts)?|sd"
)
_GENE_NAME = re.compile(r"ENS[A-Z]*G\d{11}.*|ACTB|GAPDH|MALAT1|A1BG|XKR4", re.I)
_BARCODE = re.compile(r"[ACGT]{12}")
# Cells without names, or the axes of an embedding of genes.
_AXIS = re.compile(r"(pc|dim|factor|[vx]|)[-_. ]?\d+", re.I)

_ROWS_LOOKED_AT = 100_000
_LAST_ROWS = 5  # where summaries stand, unless in the first row
_SLIDE_ROWS, _SLIDE_COLUMNS = 128, 224  # of spots, on Visium's largest slide

# Marks for missing values, by their size.
_USUAL_MARKS = {10.0**digits - 1 for digits in range(3, 8)}  # 999 and so on
_USUAL_MARKS |= {2.0**31, 2.0**32}  # the limits of integers, in float32
_HUGE = 1e9  # from here on any number may be one
_LIMIT_OF_FLOATS = 1e30  # all beyond it count as one mark


class GenesInRows(Exception):
    """The table must be read again, transposed: its columns then have other roles."""


def check_rows_are_cells(
    title: str, rows: Sequence[str], features: Sequence[str], options: ReadOptions
) -> None:
    if options.transpose is not None or options.columns:
        return
    genes_in_columns = any(map(_GENE_NAME.fullmatch, features))
    barcodes_in_rows = any(map(_BARCODE.search, rows[:1]))
    if genes_in_columns or barcodes_in_rows:
        return
    genes_in_rows = any(map(_GENE_NAME.fullmatch, rows[:_ROWS_LOOKED_AT]))
    n_barcodes = sum(_BARCODE.search(name) is not None for name in features)
    barcodes_in_columns = 2 * n_barcodes > len(features)
    axes_in_columns = all(map(_AXIS.fullmatch, features))
    if barcodes_in_columns or (genes_in_rows and not axes_in_columns):
        raise GenesInRows
    if genes_in_rows or names_genes(title):
        raise InputError(
            f"Its rows ({listed(rows, 3)}) seem to be genes. "
            "Pass `transpose=True` if its columns are the cells, or else `transpose=False`."
        )


def check_not_long(values: np.ndarray, features: Sequence[str], rest: pd.DataFrame) -> None:
    """A long table has few columns of values, and two columns that repeat.

    Those two are named as cell and gene, or are a key together.
    """
    if len(features) > 3 or len(values) < 20:
        return
    repeating = _repeating_columns(values[:_ROWS_LOOKED_AT], features, rest)
    for (one, these), (other, those) in combinations(repeating[:20], 2):
        gene_and_cell = names_genes(one) and names_cells(other)
        cell_and_gene = names_cells(one) and names_genes(other)
        pairs = these * (those.max() + 1) + those
        if gene_and_cell or cell_and_gene or len(np.unique(pairs)) == len(pairs):
            raise InputError(
                f"The table seems to be in long form, with one row for each {one!r} and {other!r}. "
                "Pivot it to one row for each cell and one column for each feature "
                f"(pandas: pivot; R: pivot_wider). {AS_IT_IS}"
            )


def _repeating_columns(
    values: np.ndarray, features: Sequence[str], rest: pd.DataFrame
) -> list[tuple[str, np.ndarray]]:
    """The name of each column whose fields come twice on average or more, and codes for them."""
    columns = [(str(name), column.to_numpy()[: len(values)]) for name, column in rest.items()]
    is_triplet = len(features) + len(columns) == 3  # as R's i, j, x
    if is_triplet and not (values[:, :-1] % 1).any():
        columns += [(name, values[:, at]) for at, name in enumerate(features[:-1])]
    repeating = []
    for name, column in columns:
        if len(features) > 1 and is_label(name):
            continue
        codes = pd.factorize(column)[0] + 1  # 0 for a missing field
        if 2 <= codes.max() <= len(codes) / 2:
            repeating.append((name, codes))
    return repeating


def check_not_spot_positions(values: np.ndarray) -> None:
    """Space Ranger's older list of spots has no header.

    It holds a flag, a row and a column on a honeycomb, and two pixel coordinates.
    """
    if values.shape[1] != 5 or len(values) < 30:
        return
    flag, row, column = values[:, :3].T
    on_the_slide = (row >= 0) & (row < _SLIDE_ROWS) & (column >= 0) & (column < _SLIDE_COLUMNS)
    on_the_honeycomb = (row + column) % 2 == 0
    if not (on_the_slide.all() and on_the_honeycomb.all() and np.isin(flag, (0, 1)).all()):
        return
    n_spots = len(np.unique(row * _SLIDE_COLUMNS + column))
    if n_spots == len(values):
        raise InputError(
            "The table seems to hold the positions of Visium spots. "
            f"Pass the file of counts. {AS_IT_IS}"
        )


def rows_of_cells(values: np.ndarray, rest: pd.DataFrame, report: ReadingNotes) -> np.ndarray:
    """A mask without the rows that sum up the table, or that count what lies outside all cells."""
    kept = np.ones(len(values), bool)
    summaries = _labelled_summaries(rest)
    if not summaries and _sums_up(values[-1], values[:-1]):
        summaries = [(len(values) - 1, "the last")]
    if summaries:
        kept[[row for row, _ in summaries]] = False
        labels = [label for _, label in summaries]
        report.decisions.append(f"Rows left out, since they sum up the table: {listed(labels)}")
    outside = _outside_all_cells(values, rest)
    if outside is not None:
        report.decisions.append(
            "Rows with the cell ID 0 are left out: they count what lies outside all cells"
        )
        kept &= ~outside
    return kept


def _labelled_summaries(rest: pd.DataFrame) -> list[tuple[int, str]]:
    """The rows at either end that alone in some column say Total or the like, and what they say."""
    last_rows = range(max(len(rest) - _LAST_ROWS, 0), len(rest))
    found = []
    for row in sorted({0, *last_rows}):
        for at, field in enumerate(rest.iloc[row]):
            says_so = isinstance(field, str) and _SUMMARY.fullmatch(words(field))
            if says_so and (rest.iloc[:, at] == field).sum() == 1:
                found.append((row, field))
    return found


def _sums_up(last: np.ndarray, above: np.ndarray) -> bool:
    """Whether the last row holds the sums or the means of those above it."""
    if len(above) < 10:
        return False
    largest = np.argsort(-np.abs(last))[:50]
    last = last[largest]
    mean = above[:, largest].mean(axis=0, dtype=float)
    spread = above[:, largest].std(axis=0)
    # Centred columns prove nothing: a real cell may be near zero.
    telling = (np.abs(mean) > spread / 10) & (spread > 0)
    if np.count_nonzero(telling) < 3:
        return False
    summaries = (mean, mean * len(above))
    return any(np.allclose(last, summary, rtol=1e-5, atol=spread / 100) for summary in summaries)


def _outside_all_cells(values: np.ndarray, rest: pd.DataFrame) -> np.ndarray | None:
    """A mask of the rows in which CosMx counts what belongs to no cell, if there are any."""
    places = {words(name): at for at, name in enumerate(rest.columns)}
    if "fov" not in places or "cell id" not in places:
        return None
    ids = rest.iloc[:, places["cell id"]]
    outside = ids.astype(str).eq("0").to_numpy()
    if not outside.any():
        return None
    # Other programs number their cells from 0, so it takes CosMx's spelling or far higher totals.
    totals = values.sum(axis=1)
    if ids.name == "cell_ID" or np.median(totals[outside]) > 3 * np.median(totals):
        return outside
    return None


def check_marks(
    values: np.ndarray, names: Sequence[str], rows: Sequence[object], options: ReadOptions
) -> None:
    """Programs that cannot write "missing" write a number far from all others."""
    if not values.size:
        return
    for at in (int(values.argmax()), int(values.argmin())):
        extreme = values.flat[at]
        may_be_measured = 0 < float(extreme) < _HUGE
        if may_be_measured and options.columns:
            continue
        if _is_mark(extreme, values):
            row, column = divmod(at, values.shape[1])
            message = (
                f"Column {names[column]!r} holds {extreme:.7g} for {str(rows[row])!r}, far from "
                "all other values, as a mark for a missing value is. Correct or delete such rows, "
                "or set the column aside with `exclude_columns`."
            )
            raise InputError(f"{message} {AS_IT_IS}" if may_be_measured else message)


def _is_mark(extreme: float, values: np.ndarray) -> bool:
    size = abs(float(extreme))
    is_huge = _HUGE <= size < np.inf
    if not (size in _USUAL_MARKS or is_huge):
        return False
    if is_huge:
        n_as_large = np.count_nonzero(np.abs(values) >= min(size, _LIMIT_OF_FLOATS))
        if 2 * n_as_large > np.count_nonzero(values):  # most values are that large
            return False
    if extreme > 0:
        next_size = values.max(where=values < min(extreme, _LIMIT_OF_FLOATS), initial=0)
    else:
        next_size = -values.min(where=values > max(extreme, -_LIMIT_OF_FLOATS), initial=0)
    least_ratio = 10 if size in _USUAL_MARKS else 1e4
    return size >= float(next_size) * least_ratio
