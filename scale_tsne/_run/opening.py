"""Opens a job's input and checks all its steps, so that nothing fails after hours of work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from scale_tsne._display.pictures.color_names import check_colors, is_a_gene
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import StoredColumns, can_stay_on_disk, open_lazily
from scale_tsne._io.readers import Input, format_of, read_inputs
from scale_tsne._io.saving.fcs import check_fcs_output
from scale_tsne._io.saving.fcs_study import check_study
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._options.checks import split_list
from scale_tsne._steps.pcs.left_out import left_out_line, without_empty_cells
from scale_tsne._steps.plan import Plan, check_steps
from scale_tsne._study.anndata.selection import select_cells
from scale_tsne._study.current import is_ours
from scale_tsne._study.features.places import with_word
from scale_tsne._study.records.model import RECIPE_KEY
from scale_tsne._study.study import Changes, Study

from .files import JobFiles
from .job import Job
from .lineages import sparing_parents, split_lineage
from .planning import steps_of
from .room import check_room_for_results
from .schedulers.settings import as_list

_MOST_LABELS_IN_FCS = 10_000


@dataclass(frozen=True)
class OpenedJob:
    job: Job
    files: JobFiles
    source: Input
    plan: Plan
    colors: list[str]
    notes: Sequence[str]


def open_job(job: Job, files: JobFiles, scratch: Path, run: Run) -> OpenedJob:
    reference = without_empty_cells(_open_reference(files.reference)) if files.reference else None
    source = read_inputs(files.inputs, files.read, [], scratch=scratch, run=run)
    _check_target(job, files, source)
    study = with_word(study_in(source), job.input.values, job.layer)
    notes = list(source.notes)
    job = sparing_parents(job, files, study)
    of_the_study, _ = split_lineage(job, study)
    if not (of_the_study.counts or job.project):
        study = without_empty_cells(study, job.all_maps)
        if n_empty := study.n_at_first - study.n_obs:
            notes.append(left_out_line(n_empty))
    if cells := job.input.cells:
        rows = select_cells(study.column("obs", cells.column), cells.column, cells.values)
        study = study.after(Changes(kept=rows))
        notes.append(f"Chose {study.n_obs:,} cells {cells}")

    plan = check_steps(study, steps_of(job, files, study, reference, source.parts))
    planned = plan.states[-1]
    if job.output.in_place:
        _check_nothing_is_lost(job, files, study, planned)
    check_room_for_results(job, files, source, planned)
    _check_columns(job, files, planned)
    if files.is_fcs and not reads_tubes(source):
        notes.append(check_study(files.target, study, as_folder=files.is_folder))
    colors = find_colors(planned, as_list(job.output.color or ()))
    return OpenedJob(job, files, source, plan, colors, [*notes, *plan.notes])


def study_in(source: Input) -> Study:
    """Of a file that stays on disk, only the columns of obs that a step asks for are loaded."""
    return Study(source.adata, StoredColumns(source.parts[0].path) if source.lazy else None)


def reads_tubes(source: Input) -> bool:
    return all(part.is_fcs for part in source.parts)


def _check_columns(job: Job, files: JobFiles, planned: Study) -> None:
    """Those that the output is asked to carry."""
    for name in job.output.obs:
        column = planned.column("obs", name)
        is_text = not pd.api.types.is_numeric_dtype(column)
        if files.is_fcs and is_text and (n_labels := column.nunique()) > _MOST_LABELS_IN_FCS:
            raise InputError(
                f"obs[{name!r}] has {n_labels:,} labels, too many for the keywords of an FCS file. "
                "Leave it out of `obs`, or save as .csv."
            )


def find_colors(study: Study, given: Sequence[str], layer: str | None = None) -> list[str]:
    """The colours, checked and read. Commas part names, unless a name has them."""
    columns = study.columns("obs")
    colors = []
    for text in given:
        is_one_name = text in columns or is_a_gene(study.adata, text)
        colors += [text] if is_one_name else split_list([text])
    for name in check_colors(study.adata, colors, layer=layer, obs_columns=columns):
        study.column("obs", name)
    return colors


def _open_reference(path: Location) -> Study:
    try:
        return Study(open_lazily(path, ()), StoredColumns(path) if can_stay_on_disk(path) else None)
    except InputError as error:
        raise InputError(f"The reference: {error}") from None


def _check_target(job: Job, files: JobFiles, source: Input) -> None:
    if job.output.in_place and format_of(files.target).reader:
        raise InputError(
            f"`in_place=True` works on h5ad and zarr only, not on {files.target}. "
            "Use `output=OUTPUT`."
        )
    if files.is_fcs and reads_tubes(source):
        check_fcs_output(files.target, source.parts, files.read, as_folder=files.is_folder)
    elif source.lazy and files.is_whole_anndata:
        check_writable(files.target, files.inputs[0])


def _check_nothing_is_lost(job: Job, files: JobFiles, before: Study, after: Study) -> None:
    """In the user's only file, a job replaces the maps that it names and what we wrote."""
    if job.drops_cells:
        raise InputError("The filters would drop cells from the input itself. Use `output=OUTPUT`.")
    makes_a_matrix = after.is_new(f"uns/{RECIPE_KEY}") or job.correct or job.project
    if job.input.cells and makes_a_matrix:
        raise InputError(
            "The new values of some cells would pass for those of the whole file. "
            "Use `output=OUTPUT`."
        )
    keys_of_maps = {key for each in job.all_maps for key in (each.obsm_key, each.uns_key)}
    for path in sorted(filter(before.has, after.entries)):
        slot, key = path.split("/", 1)
        if job.input.cells:
            raise InputError(
                f"A result for some cells would replace the file's {slot}[{key!r}]. "
                "Name it with `key_added`."
            )
        is_named_map = slot in ("obsm", "uns") and key in keys_of_maps
        is_for_names = job.names and path == f"obs/{job.names.key_added}"  # their step guards it
        if not (is_named_map or is_for_names or is_ours(before, path)):
            raise InputError(
                f"This would replace {slot}[{key!r}] of {files.target}, which we did not make. "
                "Use `output=OUTPUT`."
            )
