"""The pass that reads and normalises the chosen genes, within the budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.matrix.facts import RowFacts
from scale_tsne._engine.matrix.sizes import is_dense, likely_entries_a_row
from scale_tsne._engine.runtime.estimate import Estimate, gigabytes
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import budget
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError, did_you_mean, say
from scale_tsne._methods.counts.gathering import BYTES_AN_ENTRY, joined, log_normalise, pieces_of
from scale_tsne._methods.counts.genes import median_total
from scale_tsne._methods.counts.sums import estimate_summing, size_factors
from scale_tsne._options.expression import ExpressionOptions
from scale_tsne._steps.step import Step
from scale_tsne._steps.tested_values import matrix_to_test, normalises, refuse_if_empty
from scale_tsne._steps.values import learn_or_run_again
from scale_tsne._study.features.gene_names import genes_of
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.places import markers_in_obs
from scale_tsne._study.features.totals import kept_totals, refuse_if_totals_are_lost
from scale_tsne._study.features.values import LOG_BASES
from scale_tsne._study.study import Changes, Study

from .annotations import annotated, bytes_of_annotations

STAGE = "expression"

_BYTES_A_DENSE_VALUE = 4
_BYTES_IN_A_PIECE = 3  # for a count, as a rule. The heap keeps them after the pieces are joined


@dataclass(frozen=True)
class Normalize(Step):
    options: ExpressionOptions
    genes: Sequence[str] | None
    usual_total: float | None = None
    """For counts, in place of the study's own."""

    def check(self, study: Study) -> None:
        refuse_if_empty(study)
        features = matrix_to_test(study, self.options)
        if len(self._columns(features)) and normalises(features, self.options):
            refuse_if_totals_are_lost(features)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        """Of the pass alone. The result's size is judged in `run`, which knows a better remedy."""
        return estimate_summing(matrix_to_test(study, self.options).matrix, 1, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        features = matrix_to_test(study, self.options)
        columns = self._columns(features)
        has_workers = run.client is not None
        needed = self.memory(study, run.tasks, int(has_workers)).least
        room = _Room(run, needed + bytes_of_annotations(study.adata))
        if len(columns):
            matrix, log_base = self._values(features, columns, room, run)
        else:
            room.check(0)
            matrix, log_base = sp.csr_matrix((study.n_obs, 0), dtype=np.float32), None
        result = annotated(matrix, features, columns, log_base)
        run.report(STAGE, 100, 100)
        return Changes(answer=result)

    def _columns(self, features: FeatureMatrix) -> np.ndarray:
        if self.genes is not None:
            return _find(features, self.genes)
        if features.expected_kind in LOG_BASES or normalises(features, self.options):
            for line in features.notes():
                say(line)
            return np.flatnonzero(features.is_gene)
        return np.arange(len(features.var))

    def _values(
        self, features: FeatureMatrix, columns: np.ndarray, room: "_Room", run: Run
    ) -> tuple[Block, float | None]:
        """The matrix, and the base of its logarithms if it holds any."""
        are_counts = normalises(features, self.options)
        n_cells, width = features.matrix.shape
        stays_dense = is_dense(features.matrix) and not are_counts
        room = room.less(_BYTES_A_DENSE_VALUE * n_cells * len(columns) * stays_dense)
        n_expected = n_cells * likely_entries_a_row(features.matrix) * len(columns) / width
        room.less(_BYTES_IN_A_PIECE * n_expected).check(n_expected)

        rows = features.rows(run, STAGE)
        pieces = []
        facts = []
        n_entries = 0
        for piece in pieces_of(rows, columns, features.is_gene, Executor(run, STAGE)):
            n_entries += len(piece.entries.values)
            room = room.less(sum(array.nbytes for array in piece.entries))
            room.check(n_entries)  # the chosen genes may be fuller than most
            pieces.append(piece.entries)
            facts.append(piece.facts)
        of_all_cells = RowFacts.stacked(facts)
        learn_or_run_again(features, of_all_cells)

        with Threads(run.tasks) as threads:
            matrix = joined(pieces, len(columns), threads)
            if not are_counts:
                return matrix.toarray() if stays_dense else matrix, LOG_BASES.get(features.kind)
            factors = self._size_factors(features, of_all_cells)
            log_normalise(matrix, factors, features.is_gene[columns], rows.bounds, threads)
        return matrix, LOG_BASES["log"]

    def _size_factors(self, counts: FeatureMatrix, facts: RowFacts) -> np.ndarray:
        totals = kept_totals(counts)
        if totals is None:
            totals = facts.totals.astype(np.float32)
        of_cells = totals[:, None]
        target_sum = self.options.target_sum or self.usual_total or counts.target_sum
        return size_factors(of_cells, target_sum or median_total(of_cells))


@dataclass(frozen=True)
class _Room:
    """The budget, and the bytes of it that are spoken for."""

    run: Run
    taken: float

    def less(self, n_bytes: float) -> "_Room":
        return _Room(self.run, self.taken + n_bytes)

    def check(self, n_entries: float) -> None:
        wider_columns = 4 * n_entries if n_entries >= 2**31 else 0
        needed = self.taken + BYTES_AN_ENTRY * n_entries + wider_columns
        if needed > budget(self.run):
            raise InputError(
                f"The result does not fit into {gigabytes(budget(self.run))} of memory; it needs "
                f"over {gigabytes(needed)}. Name only the genes that you need with `genes`, pass "
                "fewer cells, or raise `memory`."
            )


def _find(features: FeatureMatrix, names: Sequence[str]) -> np.ndarray:
    """The columns, in the order of the names. A cytometer's marker in obs comes with obs."""
    genes = genes_of(features.var)
    in_obs = markers_in_obs(features.study)
    missing = [name for name in names if not len(genes.find(name)) and name not in in_obs]
    if missing:
        others = f" (nor are {len(missing) - 1:,} more of `genes`)" if len(missing) > 1 else ""
        hint = did_you_mean(missing[0], genes.symbols) or "Leave it out."
        raise InputError(f"{missing[0]!r} is no gene of {features.name}{others}. {hint}")
    return genes.find_all(names)
