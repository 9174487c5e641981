"""A SLURM job that is warned of its walltime puts itself back in the queue."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from scale_tsne._engine.runtime.events import Say
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import Stopped
from scale_tsne._run.exits import WALLTIME_WARNING
from scale_tsne._run.schedulers.scripts import warning_time
from scale_tsne._run.schedulers.settings import Slurm

from .workflow import Workflow


@contextmanager
def requeue_when_warned(workflow: Workflow, run: Run, signals: list[int], say: Say) -> Iterator[None]:
    """Only the warning requeues: SIGTERM may be the user's scancel, and on pre-emption SLURM requeues by itself."""
    cluster, job_id = workflow.spec.cluster, os.environ.get("SLURM_JOB_ID")
    if not isinstance(cluster, Slurm) or job_id is None or run.checkpoint.folder is None:
        yield
        return
    ended, decided = threading.Event(), threading.Lock()

    def requeue() -> None:
        if WALLTIME_WARNING not in signals or not decided.acquire(blocking=False):
            return
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= cluster.requeues:
            say(f"Not requeued: cluster.requeues is {cluster.requeues}. Submit the workflow again to continue.")
            return
        say(f"Requeueing job {job_id} before its walltime.")
        answer = subprocess.run(["scontrol", "requeue", job_id], capture_output=True, text=True)
        if answer.returncode > 0:  # below 0, the requeue itself has ended scontrol
            say(f"SLURM refused ({answer.stderr.strip()}). Submit the workflow again to continue.")

    def watch() -> None:
        """A step that cannot be interrupted, such as writing a large output, must not cost the job its place."""
        while not ended.wait(1):
            if WALLTIME_WARNING in signals and not ended.wait(0.8 * warning_time(cluster)):
                return requeue()

    threading.Thread(target=watch, name="scale-tsne-requeue", daemon=True).start()
    try:
        yield
    except Stopped:
        requeue()
        raise
    finally:
        ended.set()
