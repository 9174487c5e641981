"""The PCA that scanpy falls back on where X is wide and there are no PCs."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._options.maps import Options
from .._runtime.estimate import Estimate
from .._runtime.run import Run
from .._slots.records.kinds import Record
from .._slots.records.origins import origin_of
from .._slots.representation import Chosen, find_matrix, remark_on, variable_genes
from .._slots.study import Changes, Study, coming_matrix
from .step import Step

RECORD_KEY = "tsne_pca"


@dataclass(frozen=True)
class DefaultPCA(Step):
    searches: Sequence[Options]
    """Those that follow. If none needs PCs that are missing, this does nothing."""

    def check(self, study: Study) -> Changes:
        if (chosen := self._wanted(study)) is None:
            return Changes()
        remark_on(study, chosen)
        return Changes({"obsm/X_pca": coming_matrix(study.n_obs, chosen.n_features)})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return Estimate(stays=4 * study.n_obs * chosen.n_features if (chosen := self._wanted(study)) else 0)

    def run(self, study: Study, run: Run) -> Changes:
        if (chosen := self._wanted(study)) is None:
            return Changes()
        from .._counts.pca import default_pca

        genes = variable_genes(study)
        pcs = default_pca(chosen.matrix, genes, chosen.n_features, run)
        record = Record(
            step="pca",
            n_cells=study.n_obs,
            made_from=origin_of(study, "X"),
            matrices=study.fingerprints_of({"X_pca": pcs}),
            methods=[f"{pcs.shape[1]} principal components were computed from {len(genes):,} features."],
        )
        return Changes(record.entries(RECORD_KEY, {"obsm/X_pca": pcs}))

    def _wanted(self, study: Study) -> Chosen | None:
        chosen = (find_matrix(study, each.use_rep, each.n_pcs) for each in self.searches if not each.is_of_graph)
        return max((each for each in chosen if each.needs_pca), key=lambda each: each.n_features, default=None)
