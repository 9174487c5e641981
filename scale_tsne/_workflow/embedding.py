"""Runs the job of `embed` or `demo` in this process, with its workers and its display."""

import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .._data.counts import CountsOptions
from .._errors import InputError, WorkerError
from .._progress.display import open_display
from .._runtime.checkpoint import Checkpoint
from .._runtime.run import Run
from .._runtime.threads import allowed_threads
from .exits import stop_on_signals
from .job import Job, finish_job, plan_job, start_job


def describe_job(job: Job, *, threads: int | None, workers: int) -> str:
    from .._runtime.memory import available_memory

    plan = plan_job(job, threads=allowed_threads(threads), workers=workers)
    return f"{plan.description}\n{plan.estimate}\nFree here: {available_memory() / 1e9:.1f} GB"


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
            run.client = cluster.enter_context(_client(scheduler, workers, run.threads))
            run.release_workers = cluster.close
        with stop_on_signals(run):
            finish_job(job, opened, run, say)


def run_demo(folder: Path, n_cells: int) -> None:
    from .._data.saving import save_anndata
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


@contextmanager
def _client(scheduler: str | None, workers: int, threads: int) -> Iterator[object]:
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=max(threads // workers, 1),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
        )
        try:
            client = Client(cluster, set_as_default=False)
        except ValueError as error:
            raise InputError(f"--scheduler {scheduler!r} is no address ({error}). Pass tcp://HOST:PORT.") from None
        except OSError as error:
            raise WorkerError(f"No Dask scheduler answers ({error}). Check the address, and that it runs.") from None
        yield stack.enter_context(client)
