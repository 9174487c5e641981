"""The pieces that the eye sees in a map, and which of them are joined in the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scale_tsne._engine.runtime.estimate import Estimate, estimate_judging
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._methods.scores.islands import Pieces, find_pieces
from scale_tsne._methods.scores.links import (
    NEIGHBORS,
    SEARCHED,
    as_links,
    cells_to_search,
    find_links,
)
from scale_tsne._options.analysis import IslandsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.judging import Judged, judged_width, open_judged
from scale_tsne._steps.step import Step
from scale_tsne._study.islands import Islands
from scale_tsne._study.maps import map_key, result_key
from scale_tsne._study.study import COMING, Changes, Study


def steps_of_a_job(options: IslandsOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [FindIslands(each.obsm_key) for each in maps]


@dataclass(frozen=True)
class FindIslands(Step):
    key: str | None
    use_rep: str | None = None

    def check(self, study: Study) -> Changes:
        key = map_key(study, self.key)
        if study.matrix(key)[0].shape[1] == 3:
            raise InputError(f"obsm[{key!r}] has three axes, and islands are found in flat maps. Make a 2-D map.")
        return Changes({f"obs/{result_key(key, 'island')}": COMING, f"uns/{result_key(key, 'islands')}": COMING})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return estimate_judging(
            study.n_obs, min(study.n_obs, SEARCHED), judged_width(study, self.key), threads, workers
        )

    def run(self, study: Study, run: Run) -> Changes:
        judged = open_judged(study, self.key, self.use_rep)
        return Changes(island_entries(judged, link_pieces(judged, find_pieces(judged.places), run)))


def link_pieces(judged: Judged, pieces: Pieces, run: Run) -> Islands:
    if len(pieces.sizes) == 1:
        return Islands(pieces.of_cell, pieces.sizes, *as_links(), 0)
    rows = cells_to_search(pieces)
    data = judged.read(run, rows, "islands")
    neighbors = np.vstack([part for _, part in data.neighbors(min(NEIGHBORS, len(rows) - 1))])
    links = find_links(neighbors, pieces.of_cell[rows], pieces.stray[rows], judged.places[rows])
    return Islands(pieces.of_cell, pieces.sizes, *links, len(rows))


def island_entries(judged: Judged, found: Islands) -> dict[str, object]:
    column, links = result_key(judged.key, "island"), {k: v for k, v in vars(found).items() if k != "of_cell"}
    entries = {f"obs/{column}": found.column, f"uns/{column}_colors": None}  # those were another map's
    return judged.subject.replacing(step="islands", **links).entries(result_key(judged.key, "islands"), entries)
