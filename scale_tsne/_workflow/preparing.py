"""What `run` and `submit` both do before any work: the quick checks, and what a dry run shows."""

import shlex

from dask.utils import format_bytes

from .._cluster import scripts
from .._cluster.spec import Batch, Slurm
from .._errors import InputError
from .._job.runner import Plan, plan_job
from .._runtime.events import Say
from .._runtime.memory import Estimate
from .._runtime.threads import allowed_threads
from .spelling import say_aloud
from .workflow import Workflow


def prepare(workflow: Workflow, say: Say) -> Plan:
    """Make the outputs' folders and any simulated input, open the input, and check the job and its requests."""
    job, cluster = workflow.job, workflow.spec.cluster
    if (n_cells := workflow.spec.input.simulated_cells) and not job.input.exists():
        from .._files.saving.annotated import save_anndata
        from ..datasets import simulated_counts

        job.input.parent.mkdir(parents=True, exist_ok=True)
        save_anndata(simulated_counts(n_cells), job.input)
    for path in job.targets if job.input.exists() else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {path.parent} ({error.strerror}). Change output.") from None

    plan = plan_job(job, workflow.site, allowed_threads(cluster.cores), say)
    if isinstance(cluster, Batch):
        _check_requests(cluster, plan.estimate)
    return plan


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
    estimate = prepare(workflow, say_aloud).estimate
    print("Will write", " and ".join(map(str, workflow.job.targets)))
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
