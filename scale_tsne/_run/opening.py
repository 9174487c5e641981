"""Opens a job's input and checks all its steps, so that nothing fails after hours of work."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scale_tsne._display.pictures.color_names import check_colors
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import StoredColumns, can_stay_on_disk, open_lazily
from scale_tsne._io.readers import Input, format_of, read_inputs
from scale_tsne._io.saving.fcs import check_fcs_output
from scale_tsne._io.saving.targets import check_writable
from scale_tsne._steps.step import Plan, check_steps
from scale_tsne._study.anndata.selection import select_cells
from scale_tsne._study.records.kinds import RECIPE_KEY
from scale_tsne._study.records.origins import is_ours
from scale_tsne._study.study import Changes, Study

from .job import Job
from .planning import steps_of


@dataclass(frozen=True)
class Opened:
    source: Input
    plan: Plan
    colors: list[str]
    notes: Sequence[str]


def open_job(job: Job, scratch: Path, run: Run) -> Opened:
    reference = _open_reference(job.projection.reference) if job.projection else None
    source = read_inputs(job.inputs, job.read, [], scratch=scratch, run=run)
    _check_target(job, source)
    study, notes = study_in(source), list(source.notes)
    if job.cells is not None:
        study = study.after(Changes(kept=select_cells(study.column("obs", job.cells[0]), *job.cells)))
        notes.append(f"Chose {study.n_obs:,} cells whose {job.cells[0]} is {' or '.join(map(repr, job.cells[1]))}")
    plan = check_steps(study, steps_of(job, study, reference, source.parts))
    if job.outputs.in_place:
        _check_nothing_is_lost(job, study, plan.states[-1])
    return Opened(source, plan, find_colors(plan.states[-1], job.outputs.colors), [*notes, *plan.notes])


def study_in(source: Input) -> Study:
    """Of a file that stays on disk, only the columns of obs that a step asks for are loaded."""
    return Study(source.adata, StoredColumns(source.parts[0].path) if source.lazy else {})


def find_colors(study: Study, given: Sequence[str], layer: str | None = None) -> list[str]:
    """The colours, checked and read. Commas part names, unless a name has them."""
    columns, colors = study.columns("obs"), []
    for text in given:
        whole = text in columns or text in study.adata.var_names
        colors += [text] if whole else next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [""])
    for name in check_colors(study.adata, colors, layer=layer, obs_columns=columns):
        study.column("obs", name)
    return colors


def _open_reference(path: Path) -> Study:
    try:
        return Study(open_lazily(path, ()), StoredColumns(path) if can_stay_on_disk(path) else {})
    except InputError as error:
        raise InputError(f"The reference: {error}") from None


def _check_target(job: Job, source: Input) -> None:
    if job.outputs.in_place and format_of(job.inputs[0]).reader:
        raise InputError(f"`in_place=True` works on h5ad and zarr only, not on {job.target}. Use `output=OUTPUT`.")
    if job.outputs.is_fcs:
        check_fcs_output(job.target, source.parts, job.read, as_folder=job.outputs.is_folder)
    elif source.lazy and job.outputs.is_whole_anndata:
        check_writable(job.target, job.inputs[0])


def _check_nothing_is_lost(job: Job, before: Study, after: Study) -> None:
    """In the user's only file, a job replaces the maps that it names and what we wrote, and nothing else."""
    if job.drops_cells:
        raise InputError("The filters would drop cells from the input itself. Use `output=OUTPUT`.")
    if job.cells and (f"uns/{RECIPE_KEY}" in after.entries or job.correct or job.projection):
        raise InputError("The new values of some cells would pass for those of the whole file. Use `output=OUTPUT`.")
    named = {f"{slot}/{key}" for each in job.made for slot in ("obsm", "uns") for key in (each.obsm_key, each.uns_key)}
    named |= {"uns/tsne"} if "obsm/X_tsne" in named else set()
    for path in sorted(filter(before.has, after.entries)):
        slot, key = path.split("/", 1)
        if job.cells:
            raise InputError(
                f"A result for some cells would replace the file's {slot}[{key!r}]. Name it with `key_added`."
            )
        if path not in named and not is_ours(before, path):
            raise InputError(
                f"This would replace {slot}[{key!r}] of {job.target}, which we did not make. Use `output=OUTPUT`."
            )
