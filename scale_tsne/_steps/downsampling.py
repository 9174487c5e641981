"""Maps of a seeded sample of each input, on which the other cells are then placed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scale_tsne._engine.matrix.containers import take_rows
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_maps
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say
from scale_tsne._methods.embedding.cells import check_size
from scale_tsne._methods.projection.placing import project
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.anndata.selection import spread_rows
from scale_tsne._study.records.reading import origin_of
from scale_tsne._study.representation import mapped_matrix
from scale_tsne._study.study import Changes, Entries, Study

from .map_records import map_entries, map_record
from .maps import MakeMaps
from .step import Step, Writes

SAMPLED = "tsne_sampled"  # in obs


@dataclass(frozen=True)
class MapSample(Step):
    """The other cells get NaN."""

    releases_workers = True

    making: MakeMaps
    size: int
    """Of the sample of each input."""
    ends: Sequence[int]
    """The row at which each input ends."""

    @property
    def writes(self) -> Writes:
        return Writes(maps=self.making.maps, values=[SAMPLED])

    def needs_workers(self, run: Run) -> bool:
        return self.making.needs_workers(run)

    def check(self, study: Study) -> None:
        if any(options.is_of_graph for options in self.making.maps):
            raise InputError(
                "`downsample` needs the cells' values, and the map is made from a graph. "
                "Leave one out."
            )
        check_size(len(self._sample(study)))
        self.making.check_options(study)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_cells = min(study.n_obs, self.size * len(self.ends))
        return estimate_maps(n_cells, self.making.width(study), self.making.maps, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        sampled = self._sample(study)
        n_others = study.n_obs - len(sampled)
        say(f"Mapping a sample of {len(sampled):,} cells, and placing the other {n_others:,} on it")
        sample = study.after(Changes(kept=sampled))
        sample = sample.after(self.making.run(sample, run))

        is_sampled = np.zeros(study.n_obs, bool)
        is_sampled[sampled] = True
        entries: Entries = {f"obs/{SAMPLED}": is_sampled}
        for options in self.making.maps:
            record = map_record(sample, options.obsm_key)
            record = record.replacing(
                params=record.params.replacing(downsample=self.size),
                n_projected=n_others,
                made_from=origin_of(study, str(record.use_rep), record.params.n_features),
                wrote=[f"obs/{SAMPLED}"],
            )
            places = spread_rows(sample.obsm[options.obsm_key], sampled, study.n_obs)
            entries |= map_entries(study, options, places, record)
        return Changes(entries)

    def _sample(self, study: Study) -> np.ndarray:
        """Rising row numbers: `size` of the cells that are left of each input, or all of them."""
        bounds = np.array([0, *self.ends])
        if study.rows is not None:
            bounds = np.searchsorted(study.rows, bounds)
        seed = self.making.maps[0].random_state
        drawn = []
        for number, (first, last) in enumerate(pairwise(bounds)):
            rng = np.random.default_rng([seed, number])
            n_cells = last - first
            drawn.append(first + rng.choice(n_cells, min(self.size, n_cells), replace=False))
        return np.sort(np.concatenate(drawn))


@dataclass(frozen=True)
class PlaceTheRest(Step):
    maps: Sequence[MapOptions]

    @property
    def reads(self) -> list[str]:
        return [f"obs/{SAMPLED}"]

    @property
    def writes(self) -> Writes:
        return Writes(maps=self.maps)

    def run(self, study: Study, run: Run) -> Changes:
        is_sampled = study.column("obs", SAMPLED).to_numpy()
        if is_sampled.all():
            return Changes()
        sampled, others = np.flatnonzero(is_sampled), np.flatnonzero(~is_sampled)
        entries: Entries = {}
        for options in self.maps:
            record = map_record(study, options.obsm_key)
            mapped, search = mapped_matrix(study, record)
            rest = as_rows(take_rows(mapped.matrix, others), mapped.name, run)
            known = as_rows(take_rows(mapped.matrix, sampled), mapped.name, run)
            places = study.obsm[options.obsm_key].copy()
            places[others] = project(rest, known, places[sampled], search, run).coordinates
            entries |= map_entries(study, options, places, record)
        return Changes(entries)
