"""The joint probabilities P, stored so that many maps can be laid out from them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import Estimate, estimate_maps
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.embedding.conditionals import joint_matrix
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.maps import check_record_key
from scale_tsne._study.records.kinds import Record
from scale_tsne._study.study import Changes, Study

from .sources import check_source, open_source, source_width
from .step import Step


@dataclass(frozen=True)
class MakeAffinities(Step):
    options: MapOptions

    def check(self, study: Study) -> Changes:
        check_record_key(study, self.options.uns_key, "affinities")
        check_source(study, self.options)
        return Changes()

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        whole, width = self.options.replacing(schedule="classic"), source_width(study, self.options)
        return estimate_maps(study.n_obs, width, [whole] * 3, threads, workers)  # with SciPy's copies

    def run(self, study: Study, run: Run) -> Changes:
        opened, key, n = open_source(study, [self.options], run), self.options.uns_key, study.n_obs
        p, copy_of, facts = joint_matrix(opened.source, self.options, run)
        entries = {f"obsp/{key}": sp.csr_matrix(p)}
        if copy_of is not None or f"{key}_copies" in study.obsp:  # a matrix too, so that it follows a new order
            copy_of = np.arange(n) if copy_of is None else copy_of
            entries[f"obsp/{key}_copies"] = sp.csr_matrix((np.ones(n, bool), copy_of, np.arange(n + 1)), (n, n))
        facts["params"] |= opened.params
        return Changes(Record(step="affinities", n_cells=n, made_from=opened.origin(), **facts).entries(key, entries))
