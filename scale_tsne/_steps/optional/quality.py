"""A map's scores in uns, and each cell's in obs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import as_dense, load, take_rows
from scale_tsne._engine.runtime.estimate import Estimate, estimate_judging
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError
from scale_tsne._methods.batches.mixing import SAMPLE, clusters_of_one_batch, judge_mixing
from scale_tsne._methods.scores.islands import Pieces, find_pieces
from scale_tsne._methods.scores.scores import Data, score, score_cells
from scale_tsne._methods.scores.stability import compare_islands
from scale_tsne._options.analysis import QualityOptions
from scale_tsne._options.maps import STARTS, MapOptions, map_options
from scale_tsne._steps.judging import Judged, judged_width, open_judged
from scale_tsne._steps.maps import MakeMaps
from scale_tsne._steps.step import Step
from scale_tsne._study.batches import batches_of
from scale_tsne._study.labels import cluster_columns
from scale_tsne._study.maps import map_key, map_record, result_key
from scale_tsne._study.records.kinds import Judgement
from scale_tsne._study.records.origins import correction_of, is_gone, read_record
from scale_tsne._study.study import COMING, Changes, Study

from .islands import FindIslands, island_entries, link_pieces

Scores = dict[str, float | pd.DataFrame]

_MAX_CLASSES = 5000
_CELLS_AT_ONCE = 10_000_000  # over all the maps that share one search


def steps_of_a_job(options: QualityOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [ScoreMap(options, each.obsm_key) for each in maps]


@dataclass(frozen=True)
class ScoreMap(Step):
    options: QualityOptions
    key: str | None
    use_rep: str | None = None

    def check(self, study: Study) -> Changes:
        if not study.is_coming(f"obs/{self.options.labels}"):
            self._classes(study)
        name = result_key(map_key(study, self.key), "quality")
        islands = FindIslands(self.key).check(study).entries if self.options.seeds else {}
        return Changes({f"obs/{name}": COMING, f"uns/{name}": COMING, **islands})

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return estimate_judging(study.n_obs, study.n_obs, judged_width(study, self.key), threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        judged, seeds, entries = open_judged(study, self.key, self.use_rep), self.options.seeds, dict[str, object]()
        data = judged.read(run)
        scores, each = sample_scores(study, judged, data, self._classes(study)), score_cells(data, judged.places)
        scores |= batch_scores(study, judged, run)
        del data  # other maps need the room
        if seeds:
            pieces = find_pieces(judged.places)
            scores |= {"seeds": seeds, "islands": compare_islands(pieces, _other_maps(study, judged, seeds, run))}
            entries = island_entries(judged, link_pieces(judged, pieces, run))
        name = result_key(judged.key, "quality")
        return Changes(
            entries | judged.subject.replacing(step="quality", **scores).entries(name, {f"obs/{name}": each})
        )

    def _classes(self, study: Study) -> np.ndarray | None:
        if (labels := self.options.labels) is None:
            return None
        codes, classes = study.column("obs", labels).factorize()
        if not 3 <= len(classes) <= _MAX_CLASSES:
            raise InputError(f"obs[{labels!r}] has {len(classes)} classes. Give `labels` one of 3 to {_MAX_CLASSES}.")
        return codes.astype(np.int16)


def sample_scores(study: Study, judged: Judged, data: Data, classes: np.ndarray | None = None) -> Scores:
    recall = map_record(study, judged.key).search_recall
    return {**score(data, judged.places, classes), **({} if recall is None else {"search_recall": recall})}


def batch_scores(study: Study, judged: Judged, run: Run) -> Scores:
    """For a map of values that we corrected, while those from before the correction are still there."""
    made = correction_of(study, judged.chosen.use_rep)
    if not (made and (origin := made.made_from) and set(made.columns) <= set(study.columns("obs"))):
        return {}
    if (
        not study.has_matrix(origin.key)
        or is_gone(study, origin)
        or (batches := batches_of(study, made.columns)).size < 2
    ):
        return {}
    rows, width = batches.sample(SAMPLE), judged.chosen.n_features
    both = [as_dense(load(take_rows(study.matrix(key)[0], rows)))[:, :width] for key in (origin.key, made.key)]
    with Threads(run.threads) as threads:
        before, after = (np.ascontiguousarray(each, np.float32) for each in both)
        scores: Scores = {**judge_mixing(before, after, batches.of_cells[rows], threads)}
    columns = cluster_columns(study) or ["leiden"]
    tables = [
        clusters_of_one_batch(study.column("obs", name), study.column("obs", batch)).assign(column=name)
        for name in columns
        for batch in made.columns
        if study.has(f"obs/{name}")
    ]
    return scores | ({"clusters_of_one_batch": pd.concat(tables, ignore_index=True)} if tables else {})


def stored_scores(study: Study, key: str, judged: Judged | None = None) -> Scores | None:
    """What tl.quality found. With `judged`, only if that was of this very map and matrix."""
    record = read_record(study, result_key(key, "quality"), Judgement)
    return record.model_extra if record and (judged is None or judged.is_subject_of(record)) else None


def _other_maps(study: Study, judged: Judged, count: int, run: Run) -> Iterator[Pieces]:
    given = _options_used(study, judged)
    first = given.pop("random_state", 0) + 1
    maps = [map_options(**given, random_state=seed, key_added=f"seed {seed}") for seed in range(first, first + count)]
    step = max(_CELLS_AT_ONCE // study.n_obs, 1)
    for some in (maps[turn : turn + step] for turn in range(0, count, step)):
        made = study.after(MakeMaps(some).run(study, replace(run, seconds={})))
        yield from (find_pieces(made.obsm[options.obsm_key]) for options in some)


def _options_used(study: Study, judged: Judged) -> dict:
    """The options in our record of the map. Another tool's map, or a projection, is made again with our defaults."""
    record = map_record(study, judged.key)
    names = (record.params.keys() & MapOptions.model_fields) - {"key_added"} if record.n_iter else set()
    if record.params.get("init") not in {*STARTS, *study.obsm} - {judged.key}:  # gone, and its steps with it
        names -= {"init", "early_exaggeration", "max_iter"}
    given = {name: np.asarray(record.params[name]).tolist() for name in names}
    matrix = {"use_rep": judged.chosen.use_rep, "n_pcs": judged.chosen.n_features}
    return given | matrix | judged.options.model_dump(include={"metric", "neighbors"})
