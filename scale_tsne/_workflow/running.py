"""`scale-tsne run`: one attempt at a workflow, with its log, its record and its checkpoints."""

import io
import shutil
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO, cast

from .._cluster.workers import worker_count, workers_for
from .._errors import Stopped
from .._job import exits
from .._job.job import Say, finish_job
from .._progress.log import LogListener
from .._runtime.checkpoint import Checkpoint
from .._runtime.run import Run
from .._runtime.threads import allowed_threads
from .._version import __version__
from .preparing import prepare, show_plan
from .record import Record, only_run
from .requeue import requeue_when_warned
from .workflow import Workflow, load_workflow


def run_workflow(file: Path, run: Run, signals: list[int], *, dry_run: bool) -> None:
    workflow = load_workflow(file)
    if dry_run:
        print(Record(workflow).what_is_left() or finished_line(workflow))
        show_plan(workflow, with_driver=False)
        return
    with only_run(workflow):
        record = Record(workflow)
        if record.once_finished:  # a kill may have come between the record and this
            _drop_checkpoints(workflow)
        if (reason := record.what_is_left()) is None:
            print(finished_line(workflow))
            return
        with (workflow.workdir / "run.log").open("a", encoding="utf-8") as log_file:
            run.listener = log = LogListener(cast(TextIO, _Copies(sys.stdout, log_file)))
            run.threads = allowed_threads(workflow.spec.cluster.cores)
            if workflow.spec.checkpoint:
                run.checkpoint = Checkpoint(workflow.workdir / "checkpoints", workflow.spec.checkpoint_interval)
            log.say(f"scale_tsne {__version__} runs {workflow.file}, threads: {run.threads}. {reason}")
            with requeue_when_warned(workflow, run, signals, log.say):
                _recorded_attempt(workflow, run, record, signals, log.say, LogListener(log_file).say)


def finished_line(workflow: Workflow) -> str:
    return f"{workflow.file} is finished; there is nothing to do. To run it anew, delete its output."


def _recorded_attempt(
    workflow: Workflow, run: Run, record: Record, signals: list[int], say: Say, say_in_file: Say
) -> None:
    record.begin()
    with _logged_warnings(say) as caveats:
        try:
            result = _attempt(workflow, run, say)
        except (Exception, KeyboardInterrupt) as caught:
            # A scheduler signals the whole job, so after a signal a failure may only be that of its dying workers.
            stopped = run.stop.is_set() and exits.explain(caught)[0] != exits.BAD_INPUT
            error = _stop(run, signals) if stopped else caught
            status, line = exits.explain(error)
            for text in traceback.format_exc().splitlines() if status == exits.FAILURE else ():
                say_in_file(text)
            say_in_file(line)  # the terminal gets it from exit_statuses
            record.end(status, line, warnings=caveats)
            if stopped:
                raise error from caught
            raise
    record.end(exits.DONE, "Finished.", result, warnings=caveats)
    _drop_checkpoints(workflow)
    say(f"Finished. The record is {record.path}.")


def _attempt(workflow: Workflow, run: Run, say: Say) -> dict[str, Any]:
    opened, estimate = prepare(workflow, say)
    run.raise_if_stopped()
    needs_workers = worker_count(workflow.site) > 0 and not run.checkpoint.has("gathered")
    with workers_for(run, workflow.site, estimate, say) if needs_workers else nullcontext():
        return finish_job(workflow.job, opened, run, say)


def _stop(run: Run, signals: list[int]) -> Stopped:
    cause = signal.Signals(signals[0]).name if signals else "request"
    then = "Run it again to continue." if run.checkpoint.folder else "Checkpoints are off, so it would start anew."
    return Stopped(f"Stopped by {cause}. {then}")


def _drop_checkpoints(workflow: Workflow) -> None:
    """They are as large as P, and a changed workflow would be refused because of them."""
    shutil.rmtree(workflow.workdir / "checkpoints", ignore_errors=True)


@contextmanager
def _logged_warnings(say: Say) -> Iterator[list[str]]:
    caveats: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        caveats.append(str(message))
        say(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield caveats


class _Copies(io.TextIOBase):
    """Writes to several streams."""

    def __init__(self, *streams: TextIO) -> None:
        self.streams = streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            stream.write(text)
            stream.flush()
        return len(text)
