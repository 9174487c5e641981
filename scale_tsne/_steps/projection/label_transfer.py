"""The reference's labels for new cells, and "unknown" for those that are unlike it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scale_tsne._engine.matrix.collecting import collect, pieces
from scale_tsne._engine.matrix.containers import Matrix
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.batches.soft_clusters import unit
from scale_tsne._methods.counts.sums import Summing, sum_counts
from scale_tsne._methods.projection.limits import SAME_PLACE, Landing
from scale_tsne._methods.projection.placing import Grouping, Projection, Vote
from scale_tsne._methods.projection.profiles import diversity_of, like_groups, unlikeness
from scale_tsne._methods.projection.samples import SampleOfPCs, drawn_rows

from .through_pca import ThroughPCA

UNKNOWN = "unknown"
_GREY = "#bbbbbb"
_FAMILIAR = 0.5  # a cell with less familiarity is unknown by default
_FAR = 2.0  # times the distance of the median reference cell
_SURPLUS_GENES = 50
_SURPLUS_WEIGHT = 0.15  # of their logarithms, beside PCs at unit length
_SAMPLE, _SMALL_SAMPLE = 20_000, 1000  # of the reference's cells


class Transferred(NamedTuple):
    predicted: pd.Categorical
    confidence: np.ndarray
    colors: list[str]
    """Empty if the reference has none."""


class GeneCheck:
    """Tells how new cells are from the genes of groups of like cells."""

    def __init__(
        self, pca: ThroughPCA, pcs: Matrix, known_pcs: Matrix, batches: np.ndarray, run: Run
    ) -> None:
        self._pca = pca
        self._known = SampleOfPCs(known_pcs, _SAMPLE)
        self._run = run
        # The reference's PCs alone would put a new type into the groups of a known one.
        surplus = pca.surplus(_SURPLUS_GENES, run)
        parts = (
            np.hstack([self._known.directions(own), _SURPLUS_WEIGHT * genes])
            for (_, own), (_, genes) in zip(pieces(pcs), pieces(surplus), strict=True)
        )
        both = collect(parts, (len(batches), pcs.shape[1] + surplus.shape[1]), run)
        groups, self._batch_of_group = like_groups(both, batches)
        self.grouping = Grouping(groups, as_rows(known_pcs, "The reference's PCs", run))

    def familiarity(self, result: Projection) -> np.ndarray:
        """Each cell's. In the PCs a shallow cell is far too, so only a great distance counts."""
        assert result.surroundings is not None
        unlike = self._unlikeness(result.surroundings)[self.grouping.groups]
        # Each falls through one half at its limit.
        by_group = np.clip(2.5 - 2 * unlike, 0, 1)
        by_distance = np.clip(0.5 + 2 * (_FAR - result.distance), result.familiarity, 1)
        both = np.minimum(by_group, by_distance)
        return np.where(np.isnan(unlike), result.familiarity, both).astype(np.float32)

    def _unlikeness(self, surroundings: np.ndarray) -> np.ndarray:
        pca, known, groups = self._pca, self._known, self.grouping.groups
        sizes = np.bincount(groups, minlength=len(self._batch_of_group))
        genes = pca.genes(self._run)
        as_they_are = Summing(np.ones(genes.shape[1], bool), None)
        executor = Executor(self._run, "labels")
        sums = sum_counts(genes, groups, len(sizes), as_they_are, executor, (0, 100))
        moments = np.array([of_group[:, 1:] for of_group in sums.of_genes])
        del sums

        divisors = sizes.clip(1)[:, None]
        neighbors = np.pad(surroundings, ((0, len(sizes) - len(surroundings)), (0, 0))) / divisors
        # Corrected neighbours are of all batches and conditions, and these of the nearest.
        own_pcs = pca.pcs_of(moments[:, :, 0] / divisors)
        uncorrected = known.around(own_pcs[:, : neighbors.shape[1]])
        expectations = [pca.expected(neighbors), pca.expected(uncorrected)]

        some = known.values[drawn_rows(len(known.values), _SMALL_SAMPLE)]
        diversity = diversity_of(pca.expected(some))
        places = unit(neighbors.astype(np.float32))
        landing = Landing(places, np.mean(places @ unit(some).T > SAME_PLACE, axis=1))
        measured = moments[:, pca.is_found]
        return unlikeness(measured, sizes, expectations, self._batch_of_group, landing, diversity)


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
