"""A job's comparison of conditions, as a folder with its tables and a page on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import Detail, say
from scale_tsne._io.saving.annotated import save_anndata
from scale_tsne._io.saving.table import save_table
from scale_tsne._options.analysis import CompareOptions
from scale_tsne._options.conditions import SIGNIFICANT
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.conditions.abundance import abundance_in
from scale_tsne._steps.conditions.differences import Differences, FindDifferences
from scale_tsne._steps.conditions.report import DRAWING, write_comparison
from scale_tsne._steps.step import Step, Writes
from scale_tsne._study.study import Changes, Study

_FILES = ("differences.csv", "abundance.csv", "shares.csv", "pseudobulk.h5ad", "comparison.html")


def steps_of_a_job(options: CompareOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [Compare(options)]


@dataclass(frozen=True)
class Compare(FindDifferences):
    options: CompareOptions

    @property
    def writes(self) -> Writes:
        return Writes(files=self._paths)

    @property
    def _paths(self) -> list[Path]:
        return [self.options.path / name for name in _FILES]

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return super().memory(study, threads, workers) + Estimate.of_data(DRAWING)

    def run(self, study: Study, run: Run) -> Changes:
        found = self.find(study, run)
        abundance = abundance_in(found.census)
        say(Detail(_summary(found)))
        writers = (
            partial(save_table, table=found.table),
            partial(save_table, table=abundance.tests),
            partial(save_table, table=abundance.shares),
            partial(_save_pseudobulk, found=found),
            partial(write_comparison, found=found, abundance=abundance, warnings=study.warnings),
        )
        return Changes(files=dict(zip(self._paths, writers, strict=True)))


def _summary(found: Differences) -> str:
    differing = found.table.loc[found.table["padj"] < SIGNIFICANT]
    features = found.summaries.features
    n_groups = len({test.group for test in found.tests})
    return (
        f"{differing['gene'].nunique():,} {features} differ at {SIGNIFICANT:.0%}, in "
        f"{differing['group'].nunique()} of the {n_groups} tested groups"
    )


def _save_pseudobulk(target: Path, found: Differences) -> None:
    design, pools = found.census.design, found.census.pools
    obs = design.with_covariates.iloc[pools.labels["sample"].cat.codes].reset_index(drop=True)
    obs = obs.assign(group=pools.labels["group"], n_cells=pools.sizes)
    save_anndata(found.summaries.annotated(obs[["sample", "group"]], obs), target)
