"""The one way through a job: `plan_job` opens and checks it, and `run_job` computes, saves and draws."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from .._anndata.counts import counts_to_pcs
from .._anndata.maps import make_maps
from .._anndata.representation import RECIPE_KEY
from .._cluster.site import Site
from .._cluster.spec import Batch, LocalMachine
from .._cluster.workers import worker_count, workers_for
from .._pipeline.problem import needs_search
from .._runtime.events import Say
from .._runtime.memory import Estimate, check_memory, estimate_memory
from .._runtime.run import Run
from .exits import interrupts_held_back
from .job import Job
from .opening import Opened, open_job
from .outputs import draw, save_results
from .witness import Witness


@dataclass(frozen=True)
class Plan:
    job: Job
    site: Site
    opened: Opened
    estimate: Estimate


def plan_job(job: Job, site: Site, threads: int, say: Say) -> Plan:
    """Make every quick check, and compute nothing. It never refuses for memory: the job may run elsewhere."""
    opened = open_job(job)
    estimate = _estimate(opened, site, threads)
    for line in (*opened.notes, f"Memory: {estimate}"):
        say(line)
    return Plan(job, site, opened, estimate)


def run_job(plan: Plan, run: Run, say: Say) -> dict[str, Any]:
    """Returns what was made, as JSON values."""
    job, opened = plan.job, plan.opened
    witness = Witness(job.input) if opened.source.lazy else None
    run.raise_if_stopped()
    with _workers(plan, run, say):
        written = _compute(job, opened, run)
        save_results(job, opened, written, witness)
    records = {options.uns_key: _plain(opened.cells.uns[options.uns_key]) for options in opened.maps}
    for options, record in zip(opened.maps, records.values(), strict=True):
        seconds, kl = sum(record["seconds"].values()), record["kl_divergence"]
        say(f"Made {options.obsm_key}: {opened.cells.n_obs:,} cells in {seconds:.1f} s, KL {kl:.3f}")
    say(f"Wrote {job.target}")
    if job.plot is not None:
        draw(job, job.plot, opened)
        say(f"Wrote {job.plot}")
    files = {"input": str(job.input), "output": str(job.target), "plots": [str(job.plot)] if job.plot else []}
    return files | {"n_cells": opened.cells.n_obs, "maps": records}


def _estimate(opened: Opened, site: Site, threads: int) -> Estimate:
    def on(threads: int) -> Estimate:
        shape = opened.cells.n_obs, opened.n_features
        return estimate_memory(*shape, opened.maps, threads=threads, workers=worker_count(site))

    cluster = site.cluster
    estimate = on(cluster.cores if isinstance(cluster, Batch) else threads)
    if isinstance(cluster, Batch) and cluster.workers:
        estimate = replace(estimate, worker=on(cluster.workers.cores).worker)
    if not opened.source.lazy:  # it is held whole, and reading it takes as much again
        estimate = replace(estimate, driver=estimate.driver + 2 * opened.source.adata.__sizeof__())
    return estimate


@contextmanager
def _workers(plan: Plan, run: Run, say: Say) -> Iterator[None]:
    with ExitStack() as stack:
        if worker_count(plan.site) and needs_search(run.checkpoint, plan.opened.maps):
            with interrupts_held_back() if isinstance(plan.site.cluster, LocalMachine) else nullcontext():
                stack.enter_context(workers_for(run, plan.site, plan.estimate, say))
        yield


def _compute(job: Job, opened: Opened, run: Run) -> list[str]:
    """Add the PCs and the maps to the chosen cells, and return the slots to save."""
    written = [name for options in opened.maps for name in (f"obsm/{options.obsm_key}", f"uns/{options.uns_key}")]
    if job.counts is not None:
        check_memory(opened.cells.n_obs, opened.n_features, opened.maps, run)  # the maps check only after the PCs
        counts_to_pcs(opened.cells, job.counts, run)
        written += ["obsm/X_pca", f"uns/{RECIPE_KEY}"]
    elif opened.default_pca and opened.rows is None:  # scanpy would take that of some cells for that of all
        written += ["obsm/X_pca"]
    make_maps(opened.cells, opened.maps, run)
    return written


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if value != value else value  # JSON has no NaN
