"""What `run` and `submit` both do before any work: the quick checks, and what a dry run shows."""

from dataclasses import replace

from dask.utils import format_bytes

from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import allowed_threads
from scale_tsne._errors import InputError
from scale_tsne._io.saving.annotated import save_anndata
from scale_tsne._run.files import JobFiles
from scale_tsne._run.messages import UserLog
from scale_tsne._run.runner import PlannedJob, plan_job
from scale_tsne._run.schedulers.scripts import describe_jobs
from scale_tsne._run.schedulers.settings import Batch
from scale_tsne.datasets import simulated_counts

from .history import History, finished_line
from .workflow import Workflow


def prepare(workflow: Workflow, run: Run, user_log: UserLog) -> PlannedJob:
    """Make the outputs' folders and any simulated input, open the input, and check the job."""
    spec, files = workflow.spec, workflow.files
    if spec.input.simulated_cells and not files.inputs[0].exists():
        workflow.workdir.mkdir(parents=True, exist_ok=True)
        save_anndata(simulated_counts(spec.input.simulated_cells), str(files.inputs[0]))
    if all(source.exists() for source in files.sources):  # else the job is refused, and leaves none
        _make_folders(files)

    user_log.spelling = workflow.spelling
    run.threads = allowed_threads(spec.cluster.cores)
    run.memory = spec.memory
    run.scratch = workflow.locate(spec.scratch) if spec.scratch else None
    planned = plan_job(spec, files, workflow.site, run, user_log)
    estimate = planned.estimate
    if run.memory:  # a batch job need ask for no more
        estimate = replace(estimate, driver=min(estimate.driver, run.memory))
    if isinstance(spec.cluster, Batch) and not spec.project:
        _check_requests(spec.cluster, estimate)
    return replace(planned, estimate=estimate)


def _make_folders(files: JobFiles) -> None:
    for path in files.targets:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the folder {path.parent} ({error.strerror}). Change output."
            ) from None


def _check_requests(cluster: Batch, estimate: Estimate) -> None:
    on_the_first_node = estimate.least + (estimate.worker if cluster.worker_nodes else 0)
    _check_request("cluster.memory", cluster.memory, on_the_first_node)
    if cluster.workers:
        _check_request("cluster.workers.memory", cluster.workers.memory, estimate.worker)


def _check_request(key: str, asked: int | None, needed: int) -> None:
    if asked and asked < needed:
        raise InputError(
            f"{key} is {format_bytes(asked)}, and about {format_bytes(needed)} is needed. "
            "Raise it, or leave it out to ask for what is needed."
        )


def show_plan(workflow: Workflow, user_log: UserLog, *, with_driver: bool) -> None:
    print(History(workflow).what_is_left() or finished_line(workflow))
    planned = prepare(workflow, Run(), user_log)
    print("Will write", " and ".join(map(str, workflow.files.targets)))
    if scripts := describe_jobs(workflow.site, planned.estimate, with_driver):
        print(f"\n{scripts}", end="")
