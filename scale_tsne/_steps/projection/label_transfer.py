"""The reference's labels for new cells, and "unknown" for those that are unlike it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.counts.sums import Summing, sum_counts
from scale_tsne._methods.projection.placing import Projection, Vote
from scale_tsne._methods.projection.profiles import UNLIKE, unlikeness

from .through_pca import ThroughPCA

UNKNOWN = "unknown"
_GREY = "#bbbbbb"
_FAMILIAR = 0.5  # a cell with less familiarity is unknown by default
_FAR = 2.0  # times the distance of the median reference cell


class Transferred(NamedTuple):
    predicted: pd.Categorical
    confidence: np.ndarray
    colors: list[str]
    """Empty if the reference has none."""


def familiarity_by_genes(
    pca: ThroughPCA, groups: np.ndarray, batch_of_group: np.ndarray, result: Projection, run: Run
) -> np.ndarray:
    """Each cell's, from its group of like cells.

    In the PCs a shallow cell is distant too, so there only a great distance counts.
    """
    sizes = np.bincount(groups, minlength=len(batch_of_group))
    genes = pca.genes(run)
    as_they_are = Summing(np.ones(genes.shape[1], bool), None)
    sums = sum_counts(genes, groups, len(sizes), as_they_are, Executor(run, "labels"), (0, 100))
    moments = sums.of_genes[:, pca.is_found, 1:]

    assert result.surroundings is not None
    n_missing = len(sizes) - len(result.surroundings)
    surroundings = np.pad(result.surroundings, ((0, n_missing), (0, 0)))
    expected = pca.expected(surroundings / sizes.clip(1)[:, None])
    unlike = unlikeness(moments, sizes, expected, batch_of_group)[groups] / UNLIKE

    # Each falls through one half at its limit.
    by_group = np.clip(2.5 - 2 * unlike, 0, 1)
    by_distance = np.clip(0.5 + 2 * (_FAR - result.distance), result.familiarity, 1)
    both = np.minimum(by_group, by_distance)
    return np.where(np.isnan(unlike), result.familiarity, both).astype(np.float32)


def transfer(
    labels: pd.Categorical,
    colors: ArrayLike | None,
    vote: Vote,
    familiarity: np.ndarray,
    unknown_below: float | None,
) -> Transferred:
    """`labels` and `colors` are the reference's."""
    confidence = vote.shares * familiarity
    is_unknown = familiarity < _FAMILIAR if unknown_below is None else confidence < unknown_below
    predicted = pd.Categorical.from_codes(vote.winners, dtype=labels.dtype)
    palette = [] if colors is None else np.asarray(colors).tolist()
    if unknown_below or is_unknown.any():
        predicted = predicted.rename_categories(str)  # numbers beside a word could not be saved
        if UNKNOWN not in predicted.categories:
            predicted = predicted.add_categories(UNKNOWN)
            if palette:
                palette.append(_GREY)
        predicted[is_unknown] = UNKNOWN
    return Transferred(predicted, confidence, palette)
