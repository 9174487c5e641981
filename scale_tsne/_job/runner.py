"""The one way through a job: `plan_job` opens and checks it, and `run_job` computes, saves and draws."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._cluster.site import Site
from .._cluster.spec import Batch
from .._cluster.workers import worker_count, workers_for
from .._errors import InputError, Stopped
from .._pipeline.problem import needs_search
from .._report.page import write_report
from .._runtime.estimate import Estimate, estimate_memory
from .._runtime.events import Say
from .._runtime.run import Run
from .._storage.scratch import Scratch, scratch_parent
from .computing import Made, compute, steps_before_the_map
from .downsampling import place_the_rest
from .drawing import draw_made
from .job import Job
from .messages import Voice
from .opening import Opened, open_job
from .outputs import rescuing_maps, save_results
from .request import check_request
from .witness import Witness


@dataclass(frozen=True)
class Plan:
    job: Job
    site: Site
    opened: Opened
    estimate: Estimate


def plan_job(job: Job, site: Site, run: Run, voice: Voice) -> Plan:
    """Make every quick check, and compute nothing. What is free here is not checked: the job may run elsewhere."""
    check_request(job)
    opened = open_job(job, _scratch_parent(job, run, make=len(job.inputs) > 1))
    estimate = _estimate(job, opened, site, run)
    for line in (*opened.notes, *([] if job.projection else [f"Memory: {estimate}"])):
        voice.say(line)
    if run.memory and run.memory < estimate.least and not job.projection:
        least = math.ceil(estimate.least / 1e8) / 10
        raise InputError(f"This run needs at least `memory='{least}GB'`. Raise it, or lower the perplexity.")
    return Plan(job, site, opened, estimate)


def run_job(plan: Plan, run: Run, voice: Voice) -> dict[str, Any]:
    """Returns what was made, as JSON values."""
    job, opened, outputs = plan.job, plan.opened, plan.job.outputs
    run.scratch = _scratch_parent(job, run)
    with Scratch(run.scratch) as scratch:
        witness = Witness(job, opened.source, scratch.path, run)
        with _resources(plan, run, voice.say):
            made = compute(job, opened, run, voice.say)
            if job.downsample:
                _place_the_rest(plan, made, witness, run)
            files = save_results(job, opened.source, made, witness)
        notes, keys = list(voice.notes), [options.obsm_key for options in made.maps]
        records = {options.uns_key: _plain(made.cells.uns[options.uns_key]) for options in made.maps}
        for key, record in zip(keys, records.values(), strict=True):
            voice.say(_summary(key, record, made.cells.n_obs))
        voice.say(f"Wrote {job.target}" + (f" ({len(files)} files)" if outputs.is_folder else ""))
        if outputs.plot:
            with _beside_the_map(outputs.plot, job, voice.say):
                draw_made(outputs.plot, made, opened.colors, witness.names)
        if report := outputs.report:
            with _beside_the_map(report, job, voice.say):
                write_report(report, made.cells, keys, run, color=opened.colors, notes=notes, warnings=voice.warnings)
    return {
        "input": str(job.inputs[0]),
        "inputs": list(map(str, job.inputs)),
        "output": str(job.target),
        "files": list(map(str, files)),
        "plots": [str(outputs.plot)] if outputs.plot else [],
        "n_cells": made.cells.n_obs,
        "maps": records,
    }


def _scratch_parent(job: Job, run: Run, make: bool = True) -> Path:
    """By default the output's folder, which has room for large files, and which workers can see."""
    folder = scratch_parent(run.scratch, job.target.resolve().parent)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write working files in {folder}. Choose another with `scratch`.")
    if make:
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _estimate(job: Job, opened: Opened, site: Site, run: Run) -> Estimate:
    def on(threads: int) -> Estimate:
        shape, steps = (opened.n_mapped, opened.features.width), steps_before_the_map(job, opened)
        return estimate_memory(*shape, opened.maps, threads=threads, workers=worker_count(site), **steps)

    cluster, source = site.cluster, opened.source
    estimate = on(cluster.cores if isinstance(cluster, Batch) else run.threads)
    if isinstance(cluster, Batch) and cluster.workers:
        estimate = replace(estimate, worker=on(cluster.workers.cores).worker)
    held = 0 if source.lazy else source.adata.__sizeof__()  # reading it takes as much again
    return replace(estimate, driver=estimate.driver + 2 * held, least=estimate.least + held)


@contextmanager
def _resources(plan: Plan, run: Run, say: Say) -> Iterator[None]:
    """Workers, if there is work left for them. They and what was spilled go when the block ends."""
    run.raise_if_stopped()
    has_work = plan.job.projection or needs_search(run.checkpoint, plan.opened.maps)
    try:
        with workers_for(run, plan.site, plan.estimate, say) if worker_count(plan.site) and has_work else nullcontext():
            yield
    finally:
        run.end_spilling()


def _place_the_rest(plan: Plan, made: Made, witness: Witness, run: Run) -> None:
    try:
        place_the_rest(made.cells, made.maps, run)
    except Stopped:
        raise
    except BaseException:
        with rescuing_maps(plan.job, plan.opened.source, made, witness):  # those of the sample are finished
            raise


@contextmanager
def _beside_the_map(path: Path, job: Job, say: Say) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OSError(f"The map is saved in {job.target}, but {path} could not be made ({error}).") from error
    say(f"Wrote {path}")


def _summary(key: str, record: dict[str, Any], n_cells: int) -> str:
    score = f", KL {record['kl_divergence']:.3f}" if record.get("kl_divergence") is not None else ""
    return f"Made {key}: {n_cells:,} cells in {sum(record['seconds'].values()):.1f} s{score}"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value  # JSON has no NaN
