"""Runs the job of `embed` or `demo` in this process, with its workers and its display."""

import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

from .._cluster.clients import connect, local_client
from .._errors import InputError, warn
from .._options.counts import CountsOptions
from .._progress.display import open_display
from .._runtime.checkpoint import Checkpoint
from .._runtime.run import Run
from .._runtime.threads import allowed_threads
from .exits import stop_on_signals
from .job import Job, finish_job, plan_job, start_job


def describe_job(job: Job, *, threads: int | None, workers: int) -> str:
    from .._runtime.memory import available_memory

    plan = plan_job(job, threads=allowed_threads(threads), workers=workers)
    if (free := available_memory()) < plan.estimate.driver:
        warn("The driver needs more memory than is free here. Lower the perplexity, or use a larger machine.")
    return f"{plan.description}\nMemory: {plan.estimate}; {free / 1e9:.1f} GB is free here"


def embed_here(
    job: Job,
    *,
    threads: int | None = None,
    workers: int = 0,
    scheduler: str | None = None,
    checkpoint: Path | None = None,
    quiet: bool = False,
) -> None:
    say = (lambda _: None) if quiet else _say
    opened = start_job(job, say)
    with open_display(not quiet) as display, ExitStack() as cluster:
        run = Run(allowed_threads(threads), listener=display, checkpoint=Checkpoint(checkpoint))
        if (workers or scheduler) and not run.checkpoint.has("gathered"):
            run.client = cluster.enter_context(connect(scheduler) if scheduler else local_client(workers, run.threads))
            cluster.callback(setattr, run, "client", None)
            run.release_workers = cluster.close
        with stop_on_signals(run):
            finish_job(job, opened, run, say)


def run_demo(folder: Path, n_cells: int) -> None:
    from .._files.saving.annotated import save_anndata
    from ..datasets import simulated_counts

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder} ({error.strerror}). Choose another with -o.") from None
    counts, output, plot = folder / "counts.h5ad", folder / "map.h5ad", folder / "map.png"
    save_anndata(simulated_counts(n_cells), counts)
    words = ["scale-tsne", "embed", counts, "--counts", "-o", output, "--plot", plot, "--color", "cell_type"]
    _say(f"Simulated {n_cells:,} cells. The rest is the same as:\n  {shlex.join(map(str, words))}")
    embed_here(Job(counts, counts=CountsOptions(), output=output, plot=plot, color="cell_type"))


def _say(line: str) -> None:
    # On a terminal, only what goes through stderr is kept clear of the progress bars.
    print(line, file=sys.stderr if sys.stdout.isatty() and sys.stderr.isatty() else sys.stdout)
