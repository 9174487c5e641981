"""What `run` and `submit` both do before any work: the quick checks, and what a dry run shows."""

from dataclasses import replace

from dask.utils import format_bytes

from .._cluster.scripts import describe_jobs
from .._cluster.spec import Batch
from .._errors import InputError
from .._job.messages import Voice
from .._job.runner import Plan, plan_job
from .._runtime.estimate import Estimate
from .._runtime.run import Run
from .._runtime.threads import allowed_threads
from .history import History, finished_line
from .workflow import Workflow


def prepare(workflow: Workflow, run: Run, voice: Voice) -> Plan:
    """Make the outputs' folders and any simulated input, open the input, and check the job and its requests."""
    job, cluster = workflow.job, workflow.spec.cluster
    if (n_cells := workflow.spec.input.simulated_cells) and not job.inputs[0].exists():
        from .._files.saving.annotated import save_anndata
        from ..datasets import simulated_counts

        workflow.workdir.mkdir(parents=True, exist_ok=True)
        save_anndata(simulated_counts(n_cells), job.inputs[0])
    for path in job.targets if all(source.exists() for source in job.sources) else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {path.parent} ({error.strerror}). Change output.") from None

    voice.spelling, run.threads, run.memory = workflow.spelling, allowed_threads(cluster.cores), workflow.spec.memory
    run.scratch = workflow.locate(workflow.spec.scratch) if workflow.spec.scratch else None
    plan = plan_job(job, workflow.site, run, voice)
    if run.memory:  # a batch job need ask for no more
        plan = replace(plan, estimate=replace(plan.estimate, driver=min(plan.estimate.driver, run.memory)))
    if isinstance(cluster, Batch) and not job.projection:
        _check_requests(cluster, plan.estimate)
    return plan


def _check_requests(cluster: Batch, estimate: Estimate) -> None:
    for key, asked, needed in (
        ("cluster.memory", cluster.memory, estimate.least + (estimate.worker if cluster.worker_nodes else 0)),
        ("cluster.workers.memory", cluster.workers.memory if cluster.workers else None, estimate.worker),
    ):
        if asked and asked < needed:
            raise InputError(
                f"{key} is {format_bytes(asked)}, and about {format_bytes(needed)} is needed. "
                "Raise it, or leave it out to ask for what is needed."
            )


def show_plan(workflow: Workflow, voice: Voice, *, with_driver: bool) -> None:
    print(History(workflow).what_is_left() or finished_line(workflow))
    plan = prepare(workflow, Run(), voice)
    print("Will write", " and ".join(map(str, workflow.job.targets)))
    if scripts := describe_jobs(workflow.site, plan.estimate, with_driver):
        print(f"\n{scripts}", end="")
