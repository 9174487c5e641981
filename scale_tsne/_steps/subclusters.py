"""Clusters of one lineage, on its own PCs. Only the clusters stay, joined with the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import noting_lines, say
from scale_tsne._options.cells import CellChoice
from scale_tsne._options.counts import AS_THE_STUDY, CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.anndata.selection import select_cells
from scale_tsne._study.graphs import USUAL_KEY, has_foreign_graph
from scale_tsne._study.labels import joined_labels
from scale_tsne._study.markers import markers_outdated_by
from scale_tsne._study.records.reading import maker_of, read_record
from scale_tsne._study.representation import find_matrix, space_of_graph
from scale_tsne._study.study import Changes, Entries, Study

from .correction import Correct, correction_of
from .graph import ProvideGraph
from .optional.leiden import ClustersRecord, FindClusters, without_colors
from .pcs.fallback import DefaultPCA
from .pcs.from_counts import MakePCs
from .pcs.lineage import batches_among, steps_from_counts
from .plan import Plan, check_steps, run_step
from .preparing import before_a_search
from .step import Step, Writes


@dataclass(frozen=True)
class ClusterLineage(Step):
    """A study within the study: its steps run on the lineage alone."""

    section = "leiden"

    clustering: FindClusters
    """Its options name the lineage."""
    search: MapOptions = field(default_factory=MapOptions)
    counts: CountsOptions = field(default_factory=CountsOptions)
    """Where the lineage's PCs and their correction depart from the study's."""
    from_counts: bool = False
    """Whether its PCs are made from the counts even if the study's were not."""
    _planned: dict[Study, Plan] = field(default_factory=dict, init=False, compare=False)

    @property
    def reads(self) -> list[str]:
        return [f"obs/{self._choice.column}"]

    @property
    def writes(self) -> Writes:
        return self.clustering.writes

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> None:
        if not self._has_to_wait(study):
            self._plan(study)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        if self._has_to_wait(study):
            return Estimate()
        return replace(self._plan(study).memory(threads, workers), stays=0, pinned=0)

    def run(self, study: Study, run: Run) -> Changes:
        plan = self._plan(study)
        self._planned.clear()
        part = plan.states[0]
        *preparing, clustering = plan.steps
        if not preparing:
            say(f"The cells {self._choice} are clustered in their part of the stored graph")
            return run_step(clustering, study, run)

        with _without_checkpoint(run), noting_lines([]):  # those would name slots that stay unused
            for step in preparing:
                part = part.after(run_step(step, part, run))
        account = f"The {part.n_obs:,} cells {self._choice} were clustered on {_basis(preparing)}"
        say(account)
        part = part.after(run_step(clustering, part, run))
        return Changes(self._joined(study, part, account))

    @property
    def _choice(self) -> CellChoice:
        assert self.clustering.options.restrict_to is not None
        return self.clustering.options.restrict_to

    def _has_to_wait(self, study: Study) -> bool:
        """While steps are checked, the study's own PCs or groups may be yet to come."""
        needed = [*self.reads, f"obsm/{study.defaults.use_rep or 'X_pca'}"]
        return any(map(study.is_coming, needed))

    def _plan(self, study: Study) -> Plan:
        """It is remembered, since taking the lineage copies its counts if they are in memory."""
        if study not in self._planned:
            self._planned.clear()
            with noting_lines([]):
                self._planned[study] = check_steps(*self._steps(study))
        return self._planned[study]

    def _steps(self, study: Study) -> tuple[Study, list[Step]]:
        """After the cells that they run on."""
        maker = "pcs" if self.from_counts else self._maker_of_pcs(study)
        if has_foreign_graph(study) and not (maker or self.counts.correct):
            # How that was made, as within each batch, may be beyond us to repeat.
            options = self.clustering.options.replacing(neighbors_key=USUAL_KEY)
            return study, [replace(self.clustering, options=options)]

        column, values = self._choice.column, self._choice.values
        part = study.after(Changes(kept=select_cells(study.column("obs", column), column, values)))
        search = self.search.replacing(use_rep=None) if maker else self.search
        if maker == "pcs":
            steps = steps_from_counts(part, self.counts, is_a_part=True)
        elif maker == "pca":
            steps = self._default_pca(part, search)
        else:
            correct, strength = self.counts.correct, self.counts.correct_strength
            steps, (search,) = before_a_search(part, [search], correct, strength)
        return part, [*steps, ProvideGraph(search), self.clustering]

    def _maker_of_pcs(self, study: Study) -> str | None:
        """The step that made the PCs behind the study's graph, if it was one of ours."""
        if "X_pca" not in study.obsm:
            return None
        by_default = space_of_graph(study) or find_matrix(study, None, None)
        key = self.search.use_rep or by_default.use_rep
        while (found := maker_of(study, key)) and (origin := found[1].made_from):
            if found[1].step in ("pcs", "pca"):
                return found[1].step
            key = origin.key
        return None

    def _default_pca(self, part: Study, search: MapOptions) -> list[Step]:
        steps: list[Step] = [DefaultPCA([search], anew=True)]
        columns, strength = self.counts.correct, self.counts.correct_strength
        if columns == AS_THE_STUDY and (correction := correction_of(part)):
            columns = batches_among(part, np.ones(part.n_obs, bool), correction, [])
            strength = strength or correction.params.strength
        if columns:
            steps.append(Correct(columns, strength=strength))
        return steps

    def _joined(self, study: Study, part: Study, account: str) -> Entries:
        """The records name no PCs and no graph, since those are not kept."""
        assert part.rows is not None
        rows = part.rows if study.rows is None else np.searchsorted(study.rows, part.rows)
        parents = study.column("obs", self._choice.column)
        entries: Entries = {}
        for name in self.writes.labels:
            column = joined_labels(parents, part.entries[f"obs/{name}"], rows)
            of_part = read_record(part, name, ClustersRecord)
            assert of_part is not None
            record = of_part.replacing(
                n_cells=study.n_obs,
                made_from=None,
                of_graph=None,
                methods=[f"{account}.", *of_part.methods],
                older_markers=markers_outdated_by(study, name, column) or None,
            )
            entries |= record.entries(name, {f"obs/{name}": column})
            entries |= without_colors(study, name)
        return entries


def _basis(steps: Sequence[Step]) -> str:
    """What the lineage's graph is made from, in words."""
    basis = "a neighbour graph of their own"
    for step in steps:
        if isinstance(step, MakePCs):
            basis = "their own variable genes and PCs"
        elif isinstance(step, DefaultPCA) and step.anew:
            basis = "their own PCs"
        elif isinstance(step, Correct):
            basis += f", corrected for {' and '.join(map(repr, step.columns))}"
    return basis


@contextmanager
def _without_checkpoint(run: Run) -> Iterator[None]:
    """The lineage's PCs would be saved under the name of the study's."""
    of_the_study = run.checkpoint
    run.checkpoint = Checkpoint()
    try:
        yield
    finally:
        run.checkpoint = of_the_study
