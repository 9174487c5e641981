"""The page on finished maps. What tl.quality and tl.islands stored is not computed again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from scale_tsne._display.report.findings import Findings, Input, group_tables
from scale_tsne._display.report.page import check_report, write_page
from scale_tsne._display.saving import picture_png
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, noting_warnings, warn
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._methods.scores.islands import find_pieces
from scale_tsne._study.anndata.objects import assemble
from scale_tsne._study.islands import Islands, stored_islands
from scale_tsne._study.maps import map_key, map_record, read_map, result_key
from scale_tsne._study.records.kinds import Judgement
from scale_tsne._study.records.origins import correction_of, in_memory, origin_of, read_record
from scale_tsne._study.study import Changes, Study

from .judging import open_judged
from .optional.islands import link_pieces
from .optional.quality import batch_scores, sample_scores, stored_scores
from .step import Step

_MOST_GROUPINGS, _MOST_LABELS = 4, 60  # in pictures


@dataclass(frozen=True)
class WriteReport(Step):
    """Its pictures are of the object itself, so all changes must have reached that."""

    target: Path
    keys: Sequence[str | None]
    colors: Sequence[str] = ()
    use_rep: str | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """What the user was told on the way. Without them, those in the records are shown."""
    files: Sequence[Path] = ()
    """Those that were read. By default those that the object names."""

    def check(self, study: Study) -> Changes:
        check_report(self.target)
        check_writable(self.target)
        for key in self.keys:
            map_key(study, key)
        return Changes()

    def run(self, study: Study, run: Run) -> Changes:
        groups = group_tables(study)
        maps = [self._examine(study, map_key(study, key), list(groups)[:_MOST_GROUPINGS], run) for key in self.keys]
        write_page(self.target, study, Input(study, maps, self.notes, self.files), groups, maps, self.warnings)
        return Changes()

    def _examine(self, study: Study, key: str, groups: Sequence[str], run: Run) -> Findings:
        found = Findings(key, map_record(study, key))
        for name in groups:
            found.pictures[f"Coloured by {name}."] = _draw(study, key, name, study.column("obs", name).array)
        for color in (name for name in self.colors if name not in groups):
            found.pictures[f"Coloured by {color}."] = picture_png(study.adata, key, [color])
        with noting_warnings() as found.warnings:
            try:
                self._judge(found, study, run)
            except InputError as error:  # the rest of the page is still true
                if self.use_rep is not None:
                    raise
                warn(f"obsm[{key!r}] has no scores. {error}")
        for name in found.correction.columns if found.correction else ():
            if study.has(f"obs/{name}") and (caption := f"Coloured by {name}.") not in found.pictures:
                batches = pd.Categorical(study.column("obs", name))
                found.pictures[caption] = _draw(study, key, name, batches, on_data=False)
        if found.islands is not None:
            caption = "Coloured by island." + " A line marks where two touch in the data." * bool(
                len(found.islands.cells)
            )
            found.pictures[caption] = _draw(study, key, "island", found.islands.column, found.islands)
        elif not found.pictures:
            found.pictures["Coloured by density."] = picture_png(study.adata, key)
        return found

    def _judge(self, found: Findings, study: Study, run: Run) -> None:
        judged = open_judged(study, found.key, self.use_rep)
        found.compared_with = str(origin_of(study, judged.chosen.use_rep, judged.chosen.n_features))
        found.scores = stored_scores(study, found.key, judged) or sample_scores(study, judged, judged.read(run))
        found.scores |= batch_scores(study, judged, run)
        found.correction = correction_of(study, judged.chosen.use_rep)
        if judged.is_subject_of(read_record(study, result_key(found.key, "islands"), Judgement)):
            found.islands = stored_islands(study, found.key)
        if found.islands is None and judged.places.shape[1] == 2:
            found.islands = link_pieces(judged, find_pieces(judged.places), run)


def _draw(
    study: Study, key: str, name: str, groups: object, links: bool | Islands = False, on_data: bool = True
) -> bytes:
    """A column that need not be in the object, in the colours that the object has for it."""
    obs = pd.DataFrame({name: groups}).astype("category")
    colors = {entry: value for entry, value in study.uns.items() if entry.startswith(f"{name}_colors")}
    alone = assemble(None, obs, pd.DataFrame(), obsm={key: read_map(study, key)}, uns=in_memory(colors))
    return picture_png(alone, key, [name], links, on_data and obs[name].nunique() <= _MOST_LABELS)
