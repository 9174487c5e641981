"""Hands a job to the runner, with the site and the display that its flags ask for."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from scale_tsne._errors import InputError, warn
from scale_tsne._options.checks import bytes_from, validated
from scale_tsne._run.exits import explaining_stops, stop_on_signals
from scale_tsne._run.job import Job
from scale_tsne._run.messages import UserLog
from scale_tsne._run.schedulers.settings import DaskScheduler, LocalMachine
from scale_tsne._run.schedulers.site import Site
from scale_tsne._run.typed_paths import typed_path

from .flags import option

if TYPE_CHECKING:
    from scale_tsne._engine.runtime.run import Run
    from scale_tsne._run.runner import PlannedJob

RUNNING = "Running"

THREADS = option(
    RUNNING, "Use at most this many threads. By default all that are allowed.", metavar="N", min=1
)
WORKERS = option(
    RUNNING, "Start this many Dask worker processes on this machine.", metavar="N", min=0
)
SCHEDULER = option(RUNNING, "Use the workers of a running Dask scheduler.", metavar="ADDRESS")
MEMORY = option(
    RUNNING, "A budget, such as 8GB. What does not fit is spilled to disk.", metavar="SIZE"
)
SCRATCH = option(RUNNING, "Where to spill. By default beside the output.", metavar="DIR")
_DRY_RUN = option(RUNNING, "Check the input, print the memory estimate, and stop.", "--dry-run")
_QUIET = option(RUNNING, "Print only warnings and errors.", "-q", "--quiet")


@dataclass(frozen=True, kw_only=True)
class RunningFlags:
    """Where and how a job runs. None of them changes its results."""

    threads: Annotated[int | None, THREADS] = None
    workers: Annotated[int, WORKERS] = 0
    scheduler: Annotated[str | None, SCHEDULER] = None
    memory: Annotated[str | None, MEMORY] = None
    scratch: Annotated[str | None, SCRATCH] = None
    dry_run: Annotated[bool, _DRY_RUN] = False
    quiet: Annotated[bool, _QUIET] = False


def launch(job: Job, how: RunningFlags, user_log: UserLog, checkpoint: str | None = None) -> None:
    from scale_tsne._engine.runtime.run import Run
    from scale_tsne._engine.runtime.threads import allowed_threads

    site = site_of(how)
    run = Run(allowed_threads(how.threads))
    if how.memory is not None:
        run.memory = bytes_from(how.memory)
    if how.scratch is not None:
        run.scratch = typed_path(how.scratch)
    # Before the slow imports, in which a signal may come too.
    with stop_on_signals(run) as signals, ExitStack() as stack:
        from scale_tsne._display.progress.display import open_display
        from scale_tsne._engine.storage.checkpoint import Checkpoint
        from scale_tsne._run.files import JobFiles
        from scale_tsne._run.runner import plan_job, run_job
        from scale_tsne._run.schedulers.workers import with_processes

        if not how.dry_run:
            site = stack.enter_context(with_processes(site))
        with (
            explaining_stops(run, signals, is_reading=True),
            open_display(not how.quiet) as run.listener,
        ):
            planned = plan_job(job, JobFiles(job), site, run, user_log)
        if how.dry_run:
            _show_plan(planned, run, user_log)
            return
        if checkpoint is not None:
            run.checkpoint = Checkpoint(typed_path(checkpoint))
        with explaining_stops(run, signals), open_display(not how.quiet) as run.listener:
            run_job(planned, run, user_log)


def site_of(how: RunningFlags) -> Site:
    if how.workers and how.scheduler:
        raise InputError(
            "--workers starts a Dask scheduler here, and --scheduler uses one that runs. "
            "Pass only one."
        )
    if how.scheduler:
        given = {"type": "dask", "address": how.scheduler}
        return Site(validated(DaskScheduler, given, lambda _: "--scheduler"))
    local = {"type": "local", "workers": how.workers}
    return Site(validated(LocalMachine, local, lambda _: "--workers"))


def _show_plan(planned: "PlannedJob", run: "Run", user_log: UserLog) -> None:
    from scale_tsne._engine.runtime.limits import available_memory
    from scale_tsne._engine.runtime.memory import budget

    job, files = planned.opened.job, planned.opened.files
    user_log.say(f"Free here: {available_memory() / 1e9:.1f} GB")
    if budget(run) < planned.estimate.least and not job.project:
        warn(
            "The driver needs more memory than is free here. "
            "Lower the perplexity, or use a larger machine."
        )
    line = f"Will write {' and '.join(map(str, files.targets))}"
    user_log.say(f"{line} in place" if job.output.in_place else line)
