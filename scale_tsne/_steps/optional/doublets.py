"""Marks the droplets that held two cells, in each sample on its own, and drops them on request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.unpacking import unpack
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, in_section, say
from scale_tsne._methods.counts.droplets import FEWEST_COUNTS, Barcodes, find_droplets, members_of
from scale_tsne._methods.counts.sums import Summing
from scale_tsne._methods.doublets.model import THRESHOLD
from scale_tsne._methods.doublets.samples import (
    FEWEST_CELLS,
    Doublets,
    estimate_doublets,
    find_doublets,
    has_counts,
)
from scale_tsne._methods.doublets.space import N_GENES, N_PCS
from scale_tsne._options.analysis import DoubletsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.pcs.cell_filters import allowed_cells
from scale_tsne._steps.pcs.from_counts import MakePCs
from scale_tsne._steps.step import AlsoWrites, Step, Writes
from scale_tsne._steps.values import sum_and_learn
from scale_tsne._study.batches import batch_codes
from scale_tsne._study.features.matrix import FeatureMatrix
from scale_tsne._study.features.places import raw_counts
from scale_tsne._study.labels import DOUBLET_SCORE, IS_DOUBLET
from scale_tsne._study.records.model import Params, Record
from scale_tsne._study.study import Changes, Entries, Study

DOUBLETS_KEY = "tsne_doublets"  # in uns
_STAGE = "doublets"
_SAMPLES_NAMED = 100


class DoubletsParams(Params):
    batch_key: str | None = None
    expected_rate: float | None = None
    drop: bool = False


class DoubletsRecord(Record):
    outlasts_subsets = True

    step: str = "doublets"
    params: DoubletsParams
    samples: pd.DataFrame
    """Each one's `cells`, how many were `scored` and `called`, and its expected `rate`."""

    def sentences(self) -> Iterator[str]:
        params = self.params
        where = f" within each {params.batch_key}" if params.batch_key else ""
        yield (
            f"With scale_tsne {self.package_version}, doublets were scored{where} by logistic "
            "regression against simulated pairs of cells, on each cell's depth, its "
            f"{N_PCS} principal components of up to {N_GENES} most expressed genes, and the share "
            "of such pairs among its nearest neighbours (after Wolock et al., 2019, and Germain "
            "et al., 2021)."
        )
        rate = "0.8% for each 1,000 cells, or the rate seen if that was higher, and at most 8%"
        if params.expected_rate is not None:
            rate = f"{100 * params.expected_rate:g}%"
        n_called, n_scored = self.samples["called"].sum(), self.samples["scored"].sum()
        fate = "removed as doublets" if params.drop else "marked as doublets, but not removed"
        yield (
            f"The expected rate was {rate}; {n_called:,} of {n_scored:,} cells scored over "
            f"{THRESHOLD}, and were {fate}."
        )


def steps_of_a_job(options: DoubletsOptions, maps: Sequence[MapOptions]) -> list[Step]:
    """To drop them is part of making the PCs: see `without_doublets`."""
    return [] if options.drop else [FindDoublets(options)]


def without_doublets(steps: Sequence[Step], options: DoubletsOptions) -> list[Step]:
    """These steps, with PCs of the cells that pass the filters and are no doublets."""
    return [
        PCsWithoutDoublets(step, options) if isinstance(step, MakePCs) else step for step in steps
    ]


@dataclass(frozen=True)
class FindDoublets(Step):
    section = "doublets"

    options: DoubletsOptions

    @property
    def writes(self) -> Writes:
        return Writes({DOUBLETS_KEY: DoubletsRecord}, values=[DOUBLET_SCORE, IS_DOUBLET])

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study, among: np.ndarray | None = None) -> None:
        if not study.n_obs:
            raise InputError("There are no cells to look for doublets in.")
        self._counts(study)
        self._samples(study, among)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        column = self._column(study)
        n_samples = study.column("obs", column).nunique() if column else 1
        return estimate_doublets(self._counts(study).matrix, n_samples, threads, workers)

    def unpacks(self, study: Study) -> FeatureMatrix:
        return self._counts(study)

    def run(self, study: Study, run: Run) -> Changes:
        stays, entries = self.sift(study, np.ones(study.n_obs, bool), run)
        return Changes(entries, None if stays.all() else np.flatnonzero(stays))

    def sift(self, study: Study, among: np.ndarray, run: Run) -> tuple[np.ndarray, Entries]:
        """Score these cells. Gives those of them that stay, and their entries."""
        counts = self._counts(study)
        sample_of = np.where(among, self._samples(study, among), -1)
        executor = Executor(run, _STAGE)
        start = unpack(counts.matrix, executor, until=20)
        rows = counts.rows(run)
        # Sums of raw counts are exact, so a sample's do not depend on the rows between its own.
        how = Summing(counts.is_gene, target_sum=None, passes=has_counts)
        n_samples = int(sample_of.max()) + 1
        sums = sum_and_learn(counts, rows, sample_of, n_samples, how, executor, (start, 30))
        barcodes = Barcodes(rows, sums.of_cells, counts.is_gene, executor)
        droplets = find_droplets(barcodes, members_of(sample_of, among, n_samples))
        is_empty = among & (droplets.is_empty | ~has_counts(sums.of_cells))
        of_cells = np.where(is_empty, -1, sample_of)
        found = find_doublets(rows, of_cells, sums, self.options.expected_rate, executor)
        run.report(_STAGE, 100, 100)

        table = self._table(study, sample_of, found)
        for line in _lines(table, int(is_empty.sum()), self.options.drop):
            say(line)
        stays = among & ~found.is_called if self.options.drop else among
        params = self.options.replacing(batch_key=self._column(study), layer=counts.key)
        record = DoubletsRecord(
            params=DoubletsParams(**params.model_dump(exclude_none=True)),
            n_cells=int(stays.sum()),
            samples=table,
        )
        columns = {
            f"obs/{DOUBLET_SCORE}": found.scores[stays],
            f"obs/{IS_DOUBLET}": found.is_called[stays],
        }
        return stays, record.entries(DOUBLETS_KEY, columns)

    def _counts(self, study: Study) -> FeatureMatrix:
        counts = raw_counts(study, self.options.layer or study.defaults.features)
        if counts.expected_kind == "normalised":
            raise InputError(
                f"{counts.holds}, and doublets are simulated from raw counts. "
                "Name those with `layer`."
            )
        return counts

    def _column(self, study: Study) -> str | None:
        if self.options.batch_key is None and study.has("obs/sample"):
            return "sample"
        return self.options.batch_key

    def _samples(self, study: Study, among: np.ndarray | None) -> np.ndarray:
        column = self._column(study)
        return batch_codes(study, [column] if column else [], among)

    def _table(self, study: Study, sample_of: np.ndarray, found: Doublets) -> pd.DataFrame:
        rows = np.flatnonzero(sample_of >= 0)
        samples, firsts, sizes = np.unique(sample_of[rows], return_index=True, return_counts=True)
        names = ["all"]
        if column := self._column(study):
            names = [str(name) for name in study.column("obs", column).iloc[rows[firsts]]]
        n_called = np.bincount(sample_of[found.is_called], minlength=len(found.rates))
        columns = {
            "cells": sizes,
            "scored": found.n_scored[samples],
            "called": n_called[samples],
            "rate": found.rates[samples],
        }
        return pd.DataFrame(columns, pd.Index(names, object))


def _lines(table: pd.DataFrame, n_empty: int, drop: bool) -> Iterator[str]:
    n_called, n_cells = table["called"].sum(), table["cells"].sum()
    if drop:
        yield f"Dropped {n_called:,} of {n_cells:,} cells as doublets"
    else:
        yield f"Marked {n_called:,} of {n_cells:,} cells as doublets, in obs[{IS_DOUBLET!r}]"
    if len(table) > 1:
        for name, cells, called in table[["cells", "called"]][:_SAMPLES_NAMED].itertuples():
            yield f"  {name}: {called:,} doublets in {cells:,}"
    if len(table) > _SAMPLES_NAMED:
        yield f"  and so on; uns[{DOUBLETS_KEY!r}]['samples'] has every sample"
    if n_empty:
        yield (
            f"{n_empty:,} cells have under {FEWEST_COUNTS} counts or are empty droplets, so their "
            "doublet score is 0"
        )
    if n_small := np.count_nonzero(table["scored"] == 0):
        yield (
            f"In {n_small:,} of {len(table):,} samples, under {FEWEST_CELLS} cells have counts. "
            "That is too few to tell doublets, so their doublet score is 0"
        )


@dataclass(frozen=True)
class PCsWithoutDoublets(Step):
    """Doublets are sought after the filters, and go before the genes are picked."""

    section = "counts"

    pcs: MakePCs
    options: DoubletsOptions

    @property
    def finding(self) -> FindDoublets:
        layer = self.options.layer or self.pcs.options.layer
        return FindDoublets(self.options.replacing(layer=layer))

    @property
    def writes(self) -> Writes:
        return self.finding.writes

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> AlsoWrites:
        also = self.pcs.check(study)
        with in_section(FindDoublets.section):
            self.finding.check(study, allowed_cells(study, self.pcs.options, self.pcs.allowed))
        return also

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        of_doublets = self.finding.memory(study, threads, workers) + self.pcs.memory_of_sums(study)
        return of_doublets.then(self.pcs.memory(study, threads, workers))

    def unpacks(self, study: Study) -> FeatureMatrix:
        return self.pcs.unpacks(study)

    def run(self, study: Study, run: Run) -> Changes:
        return replace(self.pcs, sift=self.finding.sift).run(study, run)
