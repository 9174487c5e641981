"""Refuses features of which one, or a few, would decide all distances by their scale."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.matrix.scanning import read_columns
from scale_tsne._engine.matrix.spread import OnSquares
from scale_tsne._errors import InputError, say
from scale_tsne._study.representation import Representation
from scale_tsne._study.study import Study

_MOST_DOMINANT = 10  # columns; more are the measurements themselves
_TIMES_THE_MEDIAN = 10  # among two or three columns, one often outweighs the rest
_WITHIN_HALVES = 1 - 2 / np.pi  # the share of a normal distribution's variance


def column_check(
    study: Study, chosen: Representation, columns: np.ndarray | None = None
) -> OnSquares | None:
    """The check for all of a matrix's columns, or for these.

    None for a latent space, whose first axes may rightly hold the most.
    """
    if chosen.use_rep in study.obsm and not chosen.needs_pca:
        return None
    if columns is None:
        columns = np.arange(chosen.matrix.shape[1])
    return partial(_check, chosen, study.adata.var_names, columns)


def _check(
    chosen: Representation, names: Sequence[str], columns: np.ndarray, squares: np.ndarray
) -> None:
    suspects, bar = _outweighing(squares)
    if not len(suspects):
        return
    listed = " and ".join(repr(str(names[column])) for column in columns[suspects])
    share = squares[suspects].sum() / squares.sum()
    finding = f"{share:.0%} of the variance of {chosen.name} lies in {listed}"
    if not chosen.named and _varies_throughout(chosen.matrix, columns[suspects], bar):
        raise InputError(
            f"{finding}, which would decide all distances. Leave out what is no measurement, by "
            "`exclude_columns` when a table is read, or by subsetting the variables. Bring "
            "measurements to one scale, by `cofactor` or by scaling each. To take the values as "
            "they are, pass `use_rep='X'` for the graph or the map."
        )
    say(finding)


def _outweighing(squares: np.ndarray) -> tuple[np.ndarray, float]:
    """The few columns of which each outweighs all the rest together, and the bar that they pass."""
    order = np.argsort(-squares, kind="stable")
    falling = squares[order]
    falling = falling[falling > 0]
    most = min(len(falling) // 2, _MOST_DOMINANT)
    for count in range(most, 0, -1):
        rest = falling[count:]
        bar = max(rest.sum(), _TIMES_THE_MEDIAN * np.median(rest))
        if falling[count - 1] > bar:
            return order[:count], float(bar)
    return order[:0], np.inf


def _varies_throughout(matrix: Matrix, columns: np.ndarray, bar: float) -> bool:
    """Whether any of these columns passes the bar also within each half of its range.

    One that only parts the cells in two, as a clean marker or a wild value does, leaves the
    distances within each part to the other columns.
    """
    for values in read_columns(matrix, columns):
        is_high = values > values.min() / 2 + values.max() / 2
        halves = [half for half in (values[is_high], values[~is_high]) if len(half)]
        within = sum(len(half) * half.var(dtype=np.float64) for half in halves)
        if within > _WITHIN_HALVES * bar:
            return True
    return False
