"""Hands a job to the runner, with the site and the display that its flags ask for."""

from typing import TYPE_CHECKING

from .._errors import InputError, warn
from .._job.exits import stop_on_signals
from .._job.job import Job
from .._job.messages import Voice
from .._options.checks import bytes_from, validated
from .common import RunningFlags, path_or_none

if TYPE_CHECKING:
    from .._cluster.site import Site


def launch(job: Job, how: RunningFlags, voice: Voice, checkpoint: str | None = None) -> None:
    site, memory = _site(how), None if how.memory is None else bytes_from(how.memory)
    from .._job.runner import plan_job, run_job
    from .._job.stopping import explaining_stops
    from .._progress.display import open_display
    from .._runtime.limits import available_memory
    from .._runtime.memory import budget
    from .._runtime.run import Run
    from .._runtime.threads import allowed_threads
    from .._storage.checkpoint import Checkpoint

    run = Run(allowed_threads(how.threads), memory=memory, scratch=path_or_none(how.scratch))
    plan = plan_job(job, site, run, voice)
    if how.dry_run:
        voice.say(f"Free here: {available_memory() / 1e9:.1f} GB")
        if budget(run) < plan.estimate.least and not job.projection:
            warn("The driver needs more memory than is free here. Lower the perplexity, or use a larger machine.")
        voice.say("Will write " + " and ".join(map(str, job.targets)) + " in place" * job.outputs.in_place)
        return
    run.checkpoint = Checkpoint(path_or_none(checkpoint))
    with stop_on_signals(run) as signals, explaining_stops(run, signals), open_display(not how.quiet) as run.listener:
        run_job(plan, run, voice)


def _site(how: RunningFlags) -> "Site":
    from .._cluster.site import Site
    from .._cluster.spec import DaskScheduler, LocalMachine

    if how.workers and how.scheduler:
        raise InputError("--workers starts a Dask scheduler here, and --scheduler uses one that runs. Pass only one.")
    if how.scheduler:
        return Site(validated(DaskScheduler, {"type": "dask", "address": how.scheduler}, lambda _: "--scheduler"))
    return Site(validated(LocalMachine, {"type": "local", "workers": how.workers}, lambda _: "--workers"))
