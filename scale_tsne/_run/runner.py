"""The one way through a job: `plan_job` opens and checks it, and `run_job` computes and saves."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from scale_tsne._display.pictures.expression import taking_genes_from
from scale_tsne._engine.matrix.containers import unwrap
from scale_tsne._engine.matrix.stored import is_zarr
from scale_tsne._engine.matrix.unpacking import bytes_to_keep
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.events import Say
from scale_tsne._engine.runtime.heap import reuse_freed_memory
from scale_tsne._engine.runtime.memory import (
    budget,
    can_keep_freed_memory,
    release_freed_memory,
    tasks_that_fit,
)
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import scratch_parent, working_folder
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError, Stopped
from scale_tsne._io.readers import Input
from scale_tsne._io.saving.table import save_table
from scale_tsne._io.snapshot import InputSnapshot
from scale_tsne._methods.layout.compile_ahead import compiling_ahead
from scale_tsne._steps.map_records import MapRecord, map_record
from scale_tsne._steps.maps import KeepMap
from scale_tsne._steps.report.write import WriteReport
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.study import Study

from .drawing import draw_made, with_columns
from .files import JobFiles, check_files
from .job import Job
from .messages import UserLog
from .opening import OpenedJob, open_job
from .results import JobResults
from .schedulers.settings import Batch
from .schedulers.site import Site
from .schedulers.workers import worker_count, workers_for


@dataclass(frozen=True)
class PlannedJob:
    opened: OpenedJob
    site: Site
    estimate: Estimate


def plan_job(job: Job, files: JobFiles, site: Site, run: Run, user_log: UserLog) -> PlannedJob:
    """Make every quick check. What is free here is not checked: the job may run elsewhere."""
    check_files(job, files)
    opened = open_job(job, files, _scratch_parent(files, run), run)
    run.raise_if_stopped()
    estimate = _estimate(opened, site, run)
    for line in opened.notes:
        user_log.say(line)
    if not job.project:
        user_log.say(f"Memory: {estimate}")
    if run.memory and run.memory < estimate.least:
        gigabytes = math.ceil(estimate.least / 1e8) / 10
        remedy = "Raise it, or lower the perplexity" if job.all_maps else "Raise it"
        raise InputError(f"This run needs at least `memory='{gigabytes}GB'`. {remedy}.")
    return PlannedJob(opened, site, estimate)


def run_job(planned: PlannedJob, run: Run, user_log: UserLog) -> dict[str, object]:
    """Returns what was made, as JSON values."""
    opened = planned.opened
    files = opened.files
    run.scratch = _scratch_parent(files, run)
    run.held = _held(opened.source)
    if can_keep_freed_memory(planned.estimate.driver, run):
        reuse_freed_memory()
    if opened.job.only_compares:
        return _run_comparison(planned, run, user_log.say)
    with working_folder(run.scratch) as scratch, ExitStack() as with_counts:
        snapshot = InputSnapshot(
            files.inputs,
            opened.source,
            scratch.path,
            run,
            copies_input=files.is_whole_anndata,
            copies_events=files.is_fcs,
        )
        with_counts.enter_context(_workers(planned, run, user_log.say))
        with_counts.enter_context(run.keeping_counts())
        made = _run_steps(opened, snapshot, run, user_log.say)
        if run.client is not None and not run.client.nthreads():
            with_counts.close()  # the descent has outlasted the workers, so the driver saves alone
        written = JobResults(opened, made, snapshot, run).save()
        if _draws_genes(opened):
            with_counts.enter_context(taking_genes_from(run))
        else:
            with_counts.close()
        notes_on_the_work = list(user_log.notes)
        _say_what_was_saved(opened, made, written, user_log.say)

        keys = [options.obsm_key for options in opened.job.all_maps]
        for path, table in made.tables.items():
            with _beside_the_map(path, files, user_log.say):
                save_table(path, table)
        for path in made.files:
            with _beside_the_map(path, files, user_log.say):
                _write(made, path)
        if files.plot:
            with _beside_the_map(files.plot, files, user_log.say):
                draw_made(files.plot, made, keys, opened.colors, snapshot.names)
        if files.report:
            report = WriteReport(
                files.report,
                keys,
                opened.colors,
                notes=notes_on_the_work,
                warnings=user_log.warnings,
                files=files.inputs,
            )
            with _beside_the_map(files.report, files, user_log.say):
                run.held += planned.estimate.pinned
                release_freed_memory(run)
                with_columns(made, opened.colors)
                with user_log.passing_lines_on():
                    report.run(made, run)
    return _account(opened, made, written)


def _run_comparison(planned: PlannedJob, run: Run, say: Say) -> dict[str, object]:
    opened = planned.opened
    with _workers(planned, run, say), run.keeping_counts():
        *_, made = opened.plan.run(run, say)
    for path in made.files:
        _write(made, path)
        say(f"Wrote {path}")
    return _account(opened, made, list(made.files))


def _write(made: Study, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    made.files[path](path)


def _run_steps(opened: OpenedJob, snapshot: InputSnapshot, run: Run, say: Say) -> Study:
    """If a step after the maps fails, the results so far are rescued."""
    made = opened.plan.states[0]
    try:
        with _compiling_maps(opened.job, run):
            for state in opened.plan.run(run, say):
                made = state
    except BaseException as error:
        has_maps = made.is_new(f"obsm/{opened.job.all_maps[0].obsm_key}")
        if isinstance(error, Stopped) or not has_maps:
            raise
        with JobResults(opened, made, snapshot, run).rescuing():
            raise
    return made


def _compiling_maps(job: Job, run: Run) -> AbstractContextManager[None]:
    """A stated budget has no room for a second process beside the passes over the counts."""
    if job.project or run.memory:
        return nullcontext()
    return compiling_ahead(job.all_maps[0], run.threads)


def _scratch_parent(files: JobFiles, run: Run) -> Path:
    """By default the output's folder, which has room for large files, and which workers can see."""
    folder = scratch_parent(run.scratch, files.target.resolve().parent)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write working files in {folder}. Choose another with `scratch`.")
    return folder


def _held(source: Input) -> int:
    return 0 if source.lazy else source.adata.__sizeof__()


def _estimate(opened: OpenedJob, site: Site, run: Run) -> Estimate:
    def on(threads: int) -> Estimate:
        of_steps = opened.plan.memory(threads, worker_count(site))
        if not opened.files.report:
            return of_steps
        report = WriteReport(opened.files.report, [each.obsm_key for each in opened.job.all_maps])
        return of_steps.then(report.memory(opened.plan.states[-1], threads, workers=0))

    cluster = site.cluster
    if isinstance(cluster, Batch):
        cores, allowed = cluster.cores, run.memory or cluster.memory or math.inf
    else:
        cores, allowed = run.threads, budget(run)
    held = _held(opened.source)
    estimate = on(tasks_that_fit(on, cores, allowed - held))
    if isinstance(cluster, Batch) and cluster.workers:
        estimate = replace(estimate, worker=on(cluster.workers.cores).worker)
    estimate += opened.plan.memory_of_counts(worker_count(site))
    while_reading = 2 * held
    return replace(estimate, driver=estimate.driver + while_reading, least=on(1).least + held)


@contextmanager
def _workers(planned: PlannedJob, run: Run, say: Say) -> Iterator[None]:
    """If there is work left for them."""
    run.raise_if_stopped()
    if worker_count(planned.site) and planned.opened.plan.needs_workers(run):
        with workers_for(run, planned.site, planned.estimate, say):
            if _rewrites_the_counts(planned.opened) or _draws_genes(planned.opened):
                run.release_workers = None
            yield
    else:
        yield


def _rewrites_the_counts(opened: OpenedJob) -> bool:
    """Then the workers stay, to pack or copy them. Only the driver can write an h5ad file."""
    files, source = opened.files, opened.source
    matrix = matrix_x(source.adata)
    if matrix is None or not files.is_whole_anndata or not bytes_to_keep(unwrap(matrix), True):
        return False
    if not source.lazy or isinstance(files.inputs[0], Url):
        return True
    return is_zarr(files.target) and not opened.job.output.in_place


def _draws_genes(opened: OpenedJob) -> bool:
    """Then the counts stay where they are until the pictures are made."""
    at_the_end = opened.plan.states[-1]
    return not all(at_the_end.has(f"obs/{name}") for name in opened.colors)


@contextmanager
def _beside_the_map(path: Path, files: JobFiles, say: Say) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OSError(
            f"The map is saved in {files.target}, but {path} could not be made ({error})."
        ) from error
    say(f"Wrote {path}")


def _say_what_was_saved(opened: OpenedJob, made: Study, written: list[Path], say: Say) -> None:
    if not any(isinstance(step, KeepMap) for step in opened.plan.steps):
        for options in opened.job.all_maps:
            say(_summary(options.obsm_key, map_record(made, options.obsm_key)))
    files = opened.files
    say(
        f"Wrote {files.target} ({len(written)} files)"
        if files.is_folder
        else f"Wrote {files.target}"
    )
    if files.is_csv and len(written) > 1:
        _, of_map, of_groups = written
        say(f"Wrote {of_map.name} and {of_groups.name} beside it, for Loupe Browser")


def _summary(key: str, record: MapRecord) -> str:
    line = f"Made {key}: {record.n_cells:,} cells in {sum(record.seconds.values()):.1f} s"
    if record.continued_from_step is not None:
        line += " since the checkpoint"
    if record.kl_divergence is not None:
        line += f", KL {record.kl_divergence:.3f}"
    return line


def _account(opened: OpenedJob, made: Study, written: list[Path]) -> dict[str, object]:
    files = opened.files
    maps = {each.uns_key: _as_json(map_record(made, each.obsm_key)) for each in opened.job.all_maps}
    return {
        "input": str(files.inputs[0]),
        "inputs": list(map(str, files.inputs)),
        "output": str(files.target),
        "files": list(map(str, written)),
        "plots": [str(files.plot)] if files.plot else [],
        "n_cells": made.n_obs,
        "maps": maps,
    }


def _as_json(record: MapRecord) -> object:
    with_arrays = {"made_from", "matrices", "wrote", "summary", "genes_matched"}
    fields = json.loads(record.model_dump_json(exclude=with_arrays, exclude_none=True))
    return fields | {"params": json.loads(record.params.model_dump_json(exclude_unset=True))}
