"""What `run` and `submit` both do before any work: the quick checks, and what a dry run shows."""

from dataclasses import replace

from dask.utils import format_bytes

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import allowed_threads
from scale_tsne._errors import InputError
from scale_tsne._run.messages import UserLog
from scale_tsne._run.runner import Plan, plan_job
from scale_tsne._run.schedulers.scripts import describe_jobs
from scale_tsne._run.schedulers.settings import Batch

from .history import History, finished_line
from .workflow import Workflow


def prepare(workflow: Workflow, run: Run, user_log: UserLog) -> Plan:
    """Make the outputs' folders and any simulated input, open the input, and check the job and its requests."""
    job, cluster = workflow.job, workflow.spec.cluster
    if (n_cells := workflow.spec.input.simulated_cells) and not job.inputs[0].exists():
        from scale_tsne._io.saving.annotated import save_anndata
        from scale_tsne.datasets import simulated_counts

        workflow.workdir.mkdir(parents=True, exist_ok=True)
        save_anndata(simulated_counts(n_cells), job.inputs[0])
    for path in job.targets if all(source.exists() for source in job.sources) else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {path.parent} ({error.strerror}). Change output.") from None

    user_log.spelling, run.threads, run.memory = workflow.spelling, allowed_threads(cluster.cores), workflow.spec.memory
    run.scratch = workflow.locate(workflow.spec.scratch) if workflow.spec.scratch else None
    plan = plan_job(job, workflow.site, run, user_log)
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


def show_plan(workflow: Workflow, user_log: UserLog, *, with_driver: bool) -> None:
    print(History(workflow).what_is_left() or finished_line(workflow))
    plan = prepare(workflow, Run(), user_log)
    print("Will write", " and ".join(map(str, workflow.job.targets)))
    if scripts := describe_jobs(workflow.site, plan.estimate, with_driver):
        print(f"\n{scripts}", end="")
