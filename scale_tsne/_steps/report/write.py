"""The page on finished maps. What tl.quality and tl.islands stored is not computed again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from scale_tsne._display.pictures.color_names import GeneSource, find_column
from scale_tsne._display.report.page import check_report, write_page
from scale_tsne._display.saving import picture_png
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._errors import InputError, noting_warnings, say, warn
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._methods.scores.islands import find_pieces
from scale_tsne._steps.cluster_check import check_clusters
from scale_tsne._steps.correction import correction_of
from scale_tsne._steps.evaluation import open_map
from scale_tsne._steps.map_records import map_record
from scale_tsne._steps.optional.islands import estimate_islands, link_pieces
from scale_tsne._steps.optional.quality import batch_scores, quality_record, sample_scores
from scale_tsne._steps.step import Step
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.islands import Islands, IslandsRecord, stored_islands
from scale_tsne._study.labels import IS_DOUBLET
from scale_tsne._study.maps import map_key, read_map, result_key
from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.records.reading import read_record
from scale_tsne._study.study import Changes, Study

from .cells import cell_summary
from .doublets import doublet_summary
from .findings import Findings
from .groups import group_tables, stale_groups
from .inputs import InputSummary, recipe_behind
from .methods import methods_paragraph

_MOST_GROUPINGS = 4  # that get a picture
_MOST_LABELS = 60  # on a picture
_DRAWING = 160e6  # bytes, for Matplotlib, its pictures, and the scores of a sample


@dataclass(frozen=True)
class WriteReport(Step):
    """Its pictures are of the object itself, so all changes must have reached that."""

    section = "output"

    target: Path
    keys: Sequence[str | None]
    colors: Sequence[str] = ()
    use_rep: str | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """What the user was told on the way. Without them, those in the records are shown."""
    files: Sequence[Location] = ()
    """Those that were read. By default those that the object names."""

    def check(self, study: Study) -> None:
        check_report(self.target)
        check_writable(self.target)
        for key in self.keys:
            map_key(study, key)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        islands = Estimate()
        for key in self.keys:
            islands = islands.then(estimate_islands(study, map_key(study, key), threads, workers))
        return islands + Estimate.of_data(_DRAWING)

    def run(self, study: Study, run: Run) -> Changes:
        groups = group_tables(study)
        drawn = list(groups)[:_MOST_GROUPINGS]
        maps = [self._examine(study, map_key(study, key), drawn, run) for key in self.keys]
        doublets = doublet_summary(study)
        if doublets and doublets.marks is not None:
            picture = _draw(study, maps[0].key, IS_DOUBLET, doublets.marks, on_data=False)
            maps[0].pictures[_caption(IS_DOUBLET)] = picture
        stale = list(stale_groups(study))
        for line in stale:
            say(line)
        write_page(
            self.target,
            methods_paragraph(study, maps),
            study=study,
            input=InputSummary(study, maps[0].record, self.notes, self.files),
            cells=cell_summary(recipe_behind(study, maps[0].record)),
            groups=groups,
            doublets=doublets,
            maps=maps,
            warnings=list(dict.fromkeys([*self._warnings(maps), *stale])),
        )
        return Changes()

    def _warnings(self, maps: Sequence[Findings]) -> list[str]:
        warnings = list(self.warnings)
        if not warnings:
            for found in maps:
                warnings += found.record.warnings or ()
        for found in maps:
            warnings += found.warnings
        return warnings

    def _examine(self, study: Study, key: str, groups: Sequence[str], run: Run) -> Findings:
        found = Findings(key, map_record(study, key))
        for name in groups:
            labels = study.column("obs", name).array
            found.pictures[_caption(name)] = _draw(study, key, name, labels)
        for color in self.colors:
            if color not in groups:
                title = find_column(study.adata, color, GeneSource()).title
                found.pictures[_caption(title)] = picture_png(study.adata, key, [color])
        with noting_warnings() as found.warnings:
            try:
                self._evaluate(found, study, run)
            except InputError as error:  # the rest of the page is still true
                if self.use_rep is not None:
                    raise
                warn(f"obsm[{key!r}] has no scores. {error}")
        if found.correction:
            found.cluster_checks = check_clusters(study, found.correction.batches)
            found.warnings += [f"{check.line}." for check in found.cluster_checks if check.line]
            _draw_batches(found, study, found.correction.batches)
        if found.islands is not None:
            _draw_islands(found, study, found.islands)
        if not found.pictures:
            found.pictures[_caption("density")] = picture_png(study.adata, key)
        return found

    def _evaluate(self, found: Findings, study: Study, run: Run) -> None:
        subject = open_map(study, found.key, self.use_rep)
        found.compared_with = str(subject.origin)
        found.correction = correction_of(study, subject.chosen.use_rep)

        quality = quality_record(study, found.key)
        if quality and subject.is_subject_of(quality):
            found.scores = quality.scores
        else:
            found.scores = sample_scores(subject, subject.read(run))
        found.scores |= batch_scores(subject, run)

        if subject.is_subject_of(
            read_record(study, result_key(found.key, "islands"), IslandsRecord)
        ):
            found.islands = stored_islands(study, found.key)
        is_flat = subject.places.shape[1] == 2
        if found.islands is None and is_flat:
            found.islands = link_pieces(subject, find_pieces(subject.places), run)


def _caption(name: str) -> str:
    return f"Coloured by {name}."


def _draw_batches(found: Findings, study: Study, columns: Sequence[str]) -> None:
    for name in columns:
        if study.has(f"obs/{name}") and _caption(name) not in found.pictures:
            batches = pd.Categorical(study.column("obs", name))
            found.pictures[_caption(name)] = _draw(study, found.key, name, batches, on_data=False)


def _draw_islands(found: Findings, study: Study, islands: Islands) -> None:
    caption = _caption("island")
    if len(islands.cells):
        caption += " A line marks where two touch in the data."
    found.pictures[caption] = _draw(study, found.key, "island", islands.column, islands)


def _draw(
    study: Study,
    key: str,
    name: str,
    groups: object,
    links: bool | Islands = False,
    on_data: bool = True,
) -> bytes:
    """A column that need not be in the object, in the colours that the object has for it."""
    obs = pd.DataFrame({name: groups}).astype("category")
    prefix = f"{name}_colors"
    colors = {entry: value for entry, value in study.uns.items() if entry.startswith(prefix)}
    obsm = {key: read_map(study, key)}
    alone = assemble(None, obs, pd.DataFrame(), obsm=obsm, uns=in_memory(colors))
    return picture_png(alone, key, [name], links, on_data and obs[name].nunique() <= _MOST_LABELS)
