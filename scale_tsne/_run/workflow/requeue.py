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

_PATIENCE = 0.8  # the share of the time after the warning in which the run may stop by itself


@contextmanager
def requeue_when_warned(
    workflow: Workflow, run: Run, signals: list[int], say: Say
) -> Iterator[None]:
    """Only the warning requeues.

    SIGTERM may be the user's scancel, and on pre-emption SLURM requeues by itself.
    """
    cluster = workflow.spec.cluster
    job_id = os.environ.get("SLURM_JOB_ID")
    if not isinstance(cluster, Slurm) or job_id is None or run.checkpoint.folder is None:
        yield
        return
    ended = threading.Event()
    decided = threading.Lock()  # taken for good by the first thread to act

    def requeue_if_warned() -> None:
        if WALLTIME_WARNING in signals and decided.acquire(blocking=False):
            _requeue(job_id, cluster, say)

    def watch() -> None:
        """A step that cannot be interrupted, such as a large write, must not cost the requeue."""
        while not ended.wait(1):
            if WALLTIME_WARNING in signals and not ended.wait(_PATIENCE * warning_time(cluster)):
                requeue_if_warned()
                return

    threading.Thread(target=watch, name="scale-tsne-requeue", daemon=True).start()
    try:
        yield
    except Stopped:
        requeue_if_warned()
        raise
    finally:
        ended.set()


def _requeue(job_id: str, cluster: Slurm, say: Say) -> None:
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= cluster.requeues:
        say(
            f"Not requeued: cluster.requeues is {cluster.requeues}. "
            "Submit the workflow again to continue."
        )
        return
    say(f"Requeueing job {job_id} before its walltime.")
    answer = subprocess.run(["scontrol", "requeue", job_id], capture_output=True, text=True)
    if answer.returncode > 0:  # below 0, the requeue itself has ended scontrol
        say(f"SLURM refused ({answer.stderr.strip()}). Submit the workflow again to continue.")
