"""Hands a job to the runner, with the site and the display that its flags ask for."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import InputError, warn
from .._job.exits import stop_on_signals
from .._job.job import Job
from .._job.messages import respell
from .._job.paths import typed_path
from .._options.checks import validated
from .spelling import as_flag

if TYPE_CHECKING:
    from .._cluster.site import Site


@dataclass(frozen=True)
class Launch:
    threads: int | None = None
    workers: int = 0
    scheduler: str | None = None
    checkpoint: str | None = None
    dry_run: bool = False
    quiet: bool = False


def launch(job: Job, how: Launch) -> None:
    site = _site(how)
    from .._job.runner import plan_job, run_job
    from .._progress.display import open_display
    from .._runtime.checkpoint import Checkpoint
    from .._runtime.memory import available_memory
    from .._runtime.run import Run
    from .._runtime.threads import allowed_threads

    say, threads = (lambda _: None) if how.quiet and not how.dry_run else say_aloud, allowed_threads(how.threads)
    plan = plan_job(job, site, threads, say)
    if how.dry_run:
        say(f"Free here: {(free := available_memory()) / 1e9:.1f} GB")
        if free < plan.estimate.driver:
            warn("The driver needs more memory than is free here. Lower the perplexity, or use a larger machine.")
        say("Will write " + " and ".join(map(str, job.targets)) + " in place" * job.in_place)
        return
    checkpoint = Checkpoint(typed_path(how.checkpoint) if how.checkpoint else None)
    with open_display(not how.quiet, checkpoint=checkpoint.folder) as display:
        run = Run(threads, listener=display, checkpoint=checkpoint)
        with stop_on_signals(run):
            run_job(plan, run, say)


def say_aloud(line: str) -> None:
    # On a terminal, only what goes through stderr is kept clear of the progress bars.
    print(respell(line, as_flag), file=sys.stderr if sys.stdout.isatty() and sys.stderr.isatty() else sys.stdout)


def _site(how: Launch) -> "Site":
    from .._cluster.site import Site
    from .._cluster.spec import DaskScheduler, LocalMachine

    if how.workers and how.scheduler:
        raise InputError("--workers starts a cluster here, and --scheduler uses one that runs. Pass only one.")
    if how.scheduler:
        return Site(validated(DaskScheduler, {"type": "dask", "address": how.scheduler}, lambda _: "--scheduler"))
    return Site(validated(LocalMachine, {"type": "local", "workers": how.workers}, lambda _: "--workers"))
