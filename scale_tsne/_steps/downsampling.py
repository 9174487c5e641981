"""Maps of a seeded sample of each input, on which the other cells are then placed."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from scale_tsne._study.maps import map_changes, map_record
from scale_tsne._study.records.origins import origin_of
from scale_tsne._study.representation import mapped_matrix
from scale_tsne._study.study import COMING, Changes, Study

from .maps import MakeMaps
from .step import Step

SAMPLED = "tsne_sampled"  # in obs


@dataclass(frozen=True)
class MapSample(Step):
    """The other cells get NaN."""

    maps: MakeMaps
    size: int
    """Of the sample of each input."""
    ends: Sequence[int]
    """The row at which each input ends."""

    def check(self, study: Study) -> Changes:
        if any(options.is_of_graph for options in self.maps.maps):
            raise InputError("`downsample` needs the cells' values, and the map is made from a graph. Leave one out.")
        check_size(len(self._sample(study)))
        return Changes(self.maps.coming(study) | {f"obs/{SAMPLED}": COMING})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n_cells = min(study.n_obs, self.size * len(self.ends))
        return estimate_maps(n_cells, self.maps.width(study), self.maps.maps, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        sampled = self._sample(study)
        sample, n_others = study.after(Changes(kept=sampled)), study.n_obs - len(sampled)
        say(f"Mapping a sample of {len(sampled):,} cells, and placing the other {n_others:,} on it")
        sample = sample.after(self.maps.run(sample, run))
        entries: dict[str, object] = {f"obs/{SAMPLED}": np.isin(np.arange(study.n_obs), sampled, kind="table")}
        for options in self.maps.maps:
            record = map_record(sample, options.obsm_key)
            record = record.replacing(
                params=record.params | {"downsample": self.size},
                n_projected=n_others,
                made_from=origin_of(study, record.params["use_rep"], record.params["n_features"]),
                wrote=[f"obs/{SAMPLED}"],
            )
            places = spread_rows(sample.obsm[options.obsm_key], sampled, study.n_obs)
            entries |= map_changes(study, options, places, record)
        return Changes(entries)

    def _sample(self, study: Study) -> np.ndarray:
        """Rising row numbers: `size` of the cells that are left of each input, or all of them."""
        ends, seed = np.array([0, *self.ends]), self.maps.maps[0].random_state
        ends = ends if study.rows is None else np.searchsorted(study.rows, ends)
        drawn = [
            first + np.random.default_rng([seed, number]).choice(count, min(self.size, count), replace=False)
            for number, (first, count) in enumerate(zip(ends[:-1], np.diff(ends), strict=True))
        ]
        return np.sort(np.concatenate(drawn))


@dataclass(frozen=True)
class PlaceTheRest(Step):
    maps: Sequence[MapOptions]

    def check(self, study: Study) -> Changes:
        return Changes()

    def run(self, study: Study, run: Run) -> Changes:
        is_sampled, entries = study.column("obs", SAMPLED).to_numpy(), dict[str, object]()
        sampled, others = np.flatnonzero(is_sampled), np.flatnonzero(~is_sampled)
        for options in self.maps if len(others) else ():
            record, places = map_record(study, options.obsm_key), study.obsm[options.obsm_key].copy()
            mapped, search = mapped_matrix(study, record)
            rest, known = (as_rows(take_rows(mapped.matrix, rows), mapped.name, run) for rows in (others, sampled))
            places[others] = project(rest, known, places[sampled], search, run).coordinates
            entries |= map_changes(study, options, places, record)
        return Changes(entries)
