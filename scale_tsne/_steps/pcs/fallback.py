"""The PCA that scanpy falls back on where X is wide and there are no PCs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.counts.pca import default_pca
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.step import AlsoWrites, Step
from scale_tsne._study.features.dominance import column_check
from scale_tsne._study.features.matrix import feature_matrix
from scale_tsne._study.records.model import Params, Record
from scale_tsne._study.records.reading import origin_of
from scale_tsne._study.representation import (
    Representation,
    find_matrix,
    marked_genes,
    pca_to_compute,
    remark_on,
)
from scale_tsne._study.study import Changes, Defaults, Study

RECORD_KEY = "tsne_pca"


class PcaRecord(Record):
    step: str = "pca"

    def sentences(self) -> Iterator[str]:
        yield (
            f"{self.params.n_pcs} principal components were computed from "
            f"{self.params.n_features:,} features."
        )


@dataclass(frozen=True)
class DefaultPCA(Step):
    searches: Sequence[MapOptions]
    """Those that follow. If none needs PCs that are missing, this does nothing."""
    anew: bool = False
    """Whether they take the place of those that are there, as for a lineage."""

    def check(self, study: Study) -> AlsoWrites | None:
        wanted = self._wanted(study)
        if wanted is None:
            return None
        remark_on(study, wanted)
        return AlsoWrites(matrices={"X_pca": wanted.n_features}, defaults=self._defaults)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        wanted = self._wanted(study)
        return Estimate(stays=4 * study.n_obs * wanted.n_features) if wanted else Estimate()

    def run(self, study: Study, run: Run) -> Changes:
        wanted = self._wanted(study)
        if wanted is None:
            return Changes()
        features = feature_matrix(study, None)
        study.fingerprint("X", pieces=features.tiles())  # for the record; the pass tells the kind
        if features.kind in ("mixed", "unsure"):  # it takes its own pass if X was hashed before
            features.refuse_if_unclear()
        genes = marked_genes(study)
        check = column_check(study, wanted, genes)
        pcs = default_pca(wanted.matrix, genes, wanted.n_features, run, check)
        record = PcaRecord(
            params=Params(n_pcs=pcs.shape[1], n_features=len(genes)),
            n_cells=study.n_obs,
            made_from=origin_of(study, "X"),
            matrices=study.fingerprints_of({"X_pca": pcs}),
        )
        entries = record.entries(RECORD_KEY, {"obsm/X_pca": pcs})
        return Changes(entries, defaults=self._defaults)

    @property
    def _defaults(self) -> Defaults:
        return Defaults(use_rep="X_pca" if self.anew else None)

    def _wanted(self, study: Study) -> Representation | None:
        """The widest of the PCs that are missing."""
        if self.anew:
            return pca_to_compute(study, self.searches[0].n_pcs)
        missing = []
        for search in self.searches:
            if not search.is_of_graph:
                chosen = find_matrix(study, search.use_rep, search.n_pcs)
                if chosen.needs_pca:
                    missing.append(chosen)
        return max(missing, key=lambda chosen: chosen.n_features, default=None)
