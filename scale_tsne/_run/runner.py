"""The one way through a job: `plan_job` opens and checks it, and `run_job` computes, saves and draws."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.events import Say
from scale_tsne._engine.runtime.memory import budget, tasks_that_fit
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import scratch_parent, working_folder
from scale_tsne._errors import InputError, Stopped
from scale_tsne._io.readers import Input
from scale_tsne._io.snapshot import InputSnapshot
from scale_tsne._methods.embedding.problem import needs_search
from scale_tsne._steps.maps import KeepMap
from scale_tsne._steps.optional.markers import save_markers
from scale_tsne._steps.report import WriteReport
from scale_tsne._study.maps import map_record
from scale_tsne._study.records.kinds import MapRecord
from scale_tsne._study.study import Study

from .drawing import draw_made, with_columns
from .job import Job
from .messages import UserLog
from .opening import Opened, open_job
from .request import check_request
from .results import rescuing_maps, save_results
from .schedulers.settings import Batch
from .schedulers.site import Site
from .schedulers.workers import worker_count, workers_for


@dataclass(frozen=True)
class Plan:
    job: Job
    site: Site
    opened: Opened
    estimate: Estimate


def plan_job(job: Job, site: Site, run: Run, user_log: UserLog) -> Plan:
    """Make every quick check, and compute nothing. What is free here is not checked: the job may run elsewhere."""
    check_request(job)
    opened = open_job(job, _scratch_parent(job, run), run)
    estimate = _estimate(opened, site, run)
    for line in (*opened.notes, *([] if job.projection else [f"Memory: {estimate}"])):
        user_log.say(line)
    if run.memory and run.memory < estimate.least:
        least = math.ceil(estimate.least / 1e8) / 10
        raise InputError(f"This run needs at least `memory='{least}GB'`. Raise it, or lower the perplexity.")
    return Plan(job, site, opened, estimate)


def run_job(plan: Plan, run: Run, user_log: UserLog) -> dict[str, object]:
    """Returns what was made, as JSON values."""
    job, opened, outputs = plan.job, plan.opened, plan.job.outputs
    run.scratch, run.held = _scratch_parent(job, run), _held(opened.source)
    with working_folder(run.scratch) as scratch:
        snapshot = InputSnapshot(job.inputs, opened.source, scratch.path, run, copies_input=outputs.is_whole_anndata, copies_events=outputs.is_fcs)
        with _workers(plan, run, user_log.say):
            made = _run_steps(plan, snapshot, run, user_log.say)
            files = save_results(job, opened.source, made, snapshot)
        notes, records = list(user_log.notes), {each.obsm_key: map_record(made, each.obsm_key) for each in job.made}
        for key, record in () if any(isinstance(step, KeepMap) for step in opened.plan.steps) else records.items():
            user_log.say(_summary(key, record))
        user_log.say(f"Wrote {job.target}" + (f" ({len(files)} files)" if outputs.is_folder else ""))
        if outputs.is_csv and files[1:]:
            user_log.say(f"Wrote {files[1].name} and {files[2].name} beside it, for Loupe Browser")
        if outputs.markers:
            with _beside_the_map(outputs.markers, job, user_log.say):
                save_markers(outputs.markers, made)
        if outputs.plot:
            with _beside_the_map(outputs.plot, job, user_log.say):
                draw_made(outputs.plot, made, list(records), opened.colors, snapshot.names)
        if outputs.report:
            with _beside_the_map(outputs.report, job, user_log.say):
                with_columns(made, opened.colors)
                said = notes, user_log.warnings, job.inputs
                WriteReport(outputs.report, list(records), opened.colors, None, *said).run(made, run)
    return {
        "input": str(job.inputs[0]),
        "inputs": list(map(str, job.inputs)),
        "output": str(job.target),
        "files": list(map(str, files)),
        "plots": [str(outputs.plot)] if outputs.plot else [],
        "n_cells": made.n_obs,
        "maps": {each.uns_key: _plain(records[each.obsm_key]) for each in job.made},
    }


def _run_steps(plan: Plan, snapshot: InputSnapshot, run: Run, say: Say) -> Study:
    """If a step after the maps fails, they are rescued."""
    made = plan.opened.plan.states[0]
    try:
        for made in plan.opened.plan.run(run, say):  # noqa: B007
            pass
    except BaseException as error:
        if isinstance(error, Stopped) or f"obsm/{plan.job.made[0].obsm_key}" not in made.entries:
            raise
        with rescuing_maps(plan.job, plan.opened.source, made, snapshot):
            raise
    return made


def _scratch_parent(job: Job, run: Run) -> Path:
    """By default the output's folder, which has room for large files, and which workers can see."""
    folder = scratch_parent(run.scratch, job.target.resolve().parent)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write working files in {folder}. Choose another with `scratch`.")
    return folder


def _held(source: Input) -> int:
    return 0 if source.lazy else source.adata.__sizeof__()


def _estimate(opened: Opened, site: Site, run: Run) -> Estimate:
    def on(threads: int) -> Estimate:
        return opened.plan.memory(threads, worker_count(site))

    cluster, source = site.cluster, opened.source
    held = _held(source)
    cores, allowed = (
        (cluster.cores, run.memory or cluster.memory) if isinstance(cluster, Batch) else (run.threads, budget(run))
    )
    estimate = replace(on(tasks_that_fit(on, cores, (allowed or math.inf) - held)), least=on(1).least)
    if isinstance(cluster, Batch) and cluster.workers:
        estimate = replace(estimate, worker=on(cluster.workers.cores).worker)
    return replace(estimate, driver=estimate.driver + 2 * held, least=estimate.least + held)  # reading takes twice


@contextmanager
def _workers(plan: Plan, run: Run, say: Say) -> Iterator[None]:
    """If there is work left for them."""
    run.raise_if_stopped()
    has_work = (
        plan.job.projection
        or plan.job.further.keys() & {"leiden", "markers"}
        or needs_search(run.checkpoint, plan.job.maps)
    )
    with workers_for(run, plan.site, plan.estimate, say) if worker_count(plan.site) and has_work else nullcontext():
        yield


@contextmanager
def _beside_the_map(path: Path, job: Job, say: Say) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OSError(f"The map is saved in {job.target}, but {path} could not be made ({error}).") from error
    say(f"Wrote {path}")


def _summary(key: str, record: MapRecord) -> str:
    score = "" if record.kl_divergence is None else f", KL {record.kl_divergence:.3f}"
    time = f"{sum(record.seconds.values()):.1f} s"
    if record.continued_from_step is not None:
        time += " since the checkpoint"
    return f"Made {key}: {record.n_cells:,} cells in {time}{score}"


def _plain(record: MapRecord) -> object:
    return json.loads(
        record.model_dump_json(
            exclude={"made_from", "matrices", "wrote", "summary", "genes_matched"}, exclude_none=True
        )
    )
