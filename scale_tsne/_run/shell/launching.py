"""Hands a job to the runner, with the site and the display that its flags ask for."""

from typing import TYPE_CHECKING

from scale_tsne._errors import InputError, warn
from scale_tsne._options.checks import bytes_from, validated
from scale_tsne._run.exits import stop_on_signals
from scale_tsne._run.job import Job
from scale_tsne._run.messages import UserLog

from .common import RunningFlags, path_or_none

if TYPE_CHECKING:
    from scale_tsne._run.schedulers.site import Site


def launch(job: Job, how: RunningFlags, user_log: UserLog, checkpoint: str | None = None) -> None:
    site, memory = _site(how), None if how.memory is None else bytes_from(how.memory)
    from scale_tsne._display.progress.display import open_display
    from scale_tsne._engine.runtime.limits import available_memory
    from scale_tsne._engine.runtime.memory import budget
    from scale_tsne._engine.runtime.run import Run
    from scale_tsne._engine.runtime.threads import allowed_threads
    from scale_tsne._engine.storage.checkpoint import Checkpoint
    from scale_tsne._run.runner import plan_job, run_job
    from scale_tsne._run.stopping import explaining_stops

    run = Run(allowed_threads(how.threads), memory=memory, scratch=path_or_none(how.scratch))
    plan = plan_job(job, site, run, user_log)
    if how.dry_run:
        user_log.say(f"Free here: {available_memory() / 1e9:.1f} GB")
        if budget(run) < plan.estimate.least and not job.projection:
            warn("The driver needs more memory than is free here. Lower the perplexity, or use a larger machine.")
        user_log.say("Will write " + " and ".join(map(str, job.targets)) + " in place" * job.outputs.in_place)
        return
    run.checkpoint = Checkpoint(path_or_none(checkpoint))
    with stop_on_signals(run) as signals, explaining_stops(run, signals), open_display(not how.quiet) as run.listener:
        run_job(plan, run, user_log)


def _site(how: RunningFlags) -> "Site":
    from scale_tsne._run.schedulers.settings import DaskScheduler, LocalMachine
    from scale_tsne._run.schedulers.site import Site

    if how.workers and how.scheduler:
        raise InputError("--workers starts a Dask scheduler here, and --scheduler uses one that runs. Pass only one.")
    if how.scheduler:
        return Site(validated(DaskScheduler, {"type": "dask", "address": how.scheduler}, lambda _: "--scheduler"))
    return Site(validated(LocalMachine, {"type": "local", "workers": how.workers}, lambda _: "--workers"))
