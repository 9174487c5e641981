"""The joint probabilities P, stored so that many maps can be laid out from them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import Estimate, estimate_maps
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.embedding.conditionals import joint_matrix
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.records.model import Record
from scale_tsne._study.study import Changes, Study

from .sources import check_source, open_source, source_width
from .step import Step, Writes

_COPIES_OF_P = 3  # with SciPy's


class AffinitiesRecord(Record):
    step: str = "affinities"


@dataclass(frozen=True)
class MakeAffinities(Step):
    options: MapOptions

    @property
    def writes(self) -> Writes:
        return Writes(records={self.options.uns_key: AffinitiesRecord})

    def check(self, study: Study) -> None:
        check_source(study, self.options)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        unthinned = self.options.replacing(schedule="classic")
        width = source_width(study, self.options)
        return estimate_maps(study.n_obs, width, [unthinned] * _COPIES_OF_P, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        key = self.options.uns_key
        opened = open_source(study, [self.options], run)
        p, copy_of, facts = joint_matrix(opened.source, self.options, run)
        entries = {f"obsp/{key}": sp.csr_matrix(p)}
        if copy_of is None and f"{key}_copies" in study.obsp:  # those were an earlier P's
            copy_of = np.arange(study.n_obs)
        if copy_of is not None:
            entries[f"obsp/{key}_copies"] = _as_matrix(copy_of)
        facts["params"] |= opened.params
        record = AffinitiesRecord(n_cells=study.n_obs, made_from=opened.origin(), **facts)
        return Changes(record.entries(key, entries))


def _as_matrix(copy_of: np.ndarray) -> sp.csr_matrix:
    """So that it follows a new order of the cells."""
    n = len(copy_of)
    return sp.csr_matrix((np.ones(n, bool), copy_of, np.arange(n + 1)), (n, n))
