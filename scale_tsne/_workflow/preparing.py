"""What `run` and `submit` both do before any work: the quick checks, and what a dry run shows."""

import shlex
from dataclasses import replace

from dask.utils import format_bytes

from .._cluster import scripts
from .._cluster.spec import Batch, Slurm
from .._cluster.workers import worker_count
from .._errors import InputError
from .._job.job import Say, start_job
from .._job.opening import Opened
from .._runtime.memory import Estimate, estimate_memory
from .._runtime.threads import allowed_threads
from .record import outputs
from .workflow import Workflow


def prepare(workflow: Workflow, say: Say) -> tuple[Opened, Estimate]:
    """Make the outputs' folders and any simulated input, open the input, and check the job and its requests."""
    job, cluster = workflow.job, workflow.spec.cluster
    if (n_cells := workflow.spec.input.simulated_cells) and not job.input.exists():
        from .._files.saving.annotated import save_anndata
        from ..datasets import simulated_counts

        job.input.parent.mkdir(parents=True, exist_ok=True)
        save_anndata(simulated_counts(n_cells), job.input)
    for path in outputs(workflow) if job.input.exists() else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {path.parent} ({error.strerror}). Change output.") from None

    opened = start_job(job, say)

    def estimate_for(threads: int) -> Estimate:
        shape = opened.cells.n_obs, opened.n_features
        return estimate_memory(*shape, opened.maps, threads=threads, workers=worker_count(workflow.site))

    estimate = estimate_for(cluster.cores if isinstance(cluster, Batch) else allowed_threads(cluster.cores))
    if isinstance(cluster, Batch) and cluster.workers:
        estimate = replace(estimate, worker=estimate_for(cluster.workers.cores).worker)
    if not opened.source.lazy:  # it is held whole, and reading it takes as much again
        estimate = replace(estimate, driver=estimate.driver + 2 * opened.source.adata.__sizeof__())
    say(f"Memory: {estimate}")
    if isinstance(cluster, Batch):
        _check_requests(cluster, estimate)
    return opened, estimate


def _check_requests(cluster: Batch, estimate: Estimate) -> None:
    shares_node = isinstance(cluster, Slurm) and cluster.nodes > 1
    for key, asked, needed in (
        ("cluster.memory", cluster.memory, estimate.driver + shares_node * estimate.worker),
        ("cluster.workers.memory", cluster.workers.memory if cluster.workers else None, estimate.worker),
    ):
        if asked and asked < needed:
            raise InputError(
                f"{key} is {format_bytes(asked)}, and about {format_bytes(needed)} is needed. "
                "Raise it, or leave it out to ask for what is needed."
            )


def show_plan(workflow: Workflow, *, with_driver: bool) -> None:
    cluster = workflow.spec.cluster
    _, estimate = prepare(workflow, print)
    print("Will write", " and ".join(map(str, outputs(workflow))))
    if not isinstance(cluster, Batch):
        return
    address = f"{'tls' if cluster.tls else 'tcp'}://DRIVER:PORT"
    if with_driver:
        print("\n# The driver's job", scripts.driver_script(workflow.site, cluster, estimate), sep="\n", end="")
    if cluster.workers:
        job = scripts.worker_job(
            workflow.site, cluster, estimate, address, scripts.job_folder(workflow.site) / "ended" / "worker-0"
        )
        print(f"\n# A worker's job; the driver submits {cluster.workers.jobs}", job.job_script(), sep="\n", end="")
    elif isinstance(cluster, Slurm) and cluster.nodes > 1:
        command = scripts.srun_command(cluster, estimate, address)
        print("\n# The driver starts its workers with", shlex.join(command), sep="\n")
