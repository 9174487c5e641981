"""One attempt at a workflow: the job, its log, its entry in the history, and its checkpoints."""

import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scale_tsne._display.progress.log import LogListener
from scale_tsne._engine.runtime.events import Say
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import allowed_threads
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import InputError
from scale_tsne._run import exits
from scale_tsne._run.messages import UserLog
from scale_tsne._run.runner import run_job
from scale_tsne._run.schedulers.workers import with_processes
from scale_tsne._version import __version__

from .before_the_work import prepare, show_plan
from .history import History, finished_line, holding_workdir
from .requeue import requeue_when_warned
from .workflow import Workflow, load_workflow


def attempt_workflow(
    file: Path, run: Run, signals: list[int], user_log: UserLog, *, dry_run: bool
) -> None:
    workflow = load_workflow(file)
    if dry_run:
        show_plan(workflow, user_log, with_driver=False)
        return
    with holding_workdir(workflow):
        history = History(workflow)
        if history.once_finished:  # a kill may have come between record.json and this
            _drop_checkpoints(workflow)
        reason = history.what_is_left()
        if reason is None:
            print(finished_line(workflow))
            return
        with (workflow.workdir / "run.log").open("a", encoding="utf-8") as log_file:
            run.listener = log = LogListener(sys.stdout, log_file)
            run.threads = allowed_threads(workflow.spec.cluster.cores)
            if workflow.spec.checkpoint:
                folder = workflow.workdir / "checkpoints"
                run.checkpoint = Checkpoint(folder, workflow.spec.checkpoint_interval)
            opening = f"scale_tsne {__version__} runs {workflow.file}, threads: {run.threads}."
            log.say(f"{opening} {reason}")
            with requeue_when_warned(workflow, run, signals, log.say):
                _attempt(history, run, signals, log.say, LogListener(log_file).say)


def _attempt(history: History, run: Run, signals: list[int], log: Say, log_in_file: Say) -> None:
    user_log = UserLog(history.workflow.spelling, log, log)
    history.begin()
    try:
        with (
            user_log.capturing(),
            exits.explaining_stops(run, signals),
            with_processes(history.workflow.site) as site,
        ):
            planned = prepare(history.workflow, run, user_log)
            result = run_job(replace(planned, site=site), run, user_log)
    except (Exception, KeyboardInterrupt) as error:
        status, line = exits.explain(error)
        if status == exits.FAILURE:
            for text in traceback.format_exc().splitlines():
                log_in_file(text)
        log_in_file(line)  # the command line shows it on the terminal
        with suppress(OSError):  # a full disk must not hide the line that says where the map is
            history.end(status, line, warnings=user_log.warnings)
        raise
    history.end(exits.DONE, "Finished.", result, warnings=user_log.warnings)
    _drop_checkpoints(history.workflow)
    log(f"Finished. The record is {history.path}.")


def _drop_checkpoints(workflow: Workflow) -> None:
    """They are as large as P, and a changed workflow would be refused because of them."""
    folder = workflow.workdir / "checkpoints"
    if folder.is_dir():
        with suppress(InputError, OSError):  # the work is done all the same
            Checkpoint(folder).remove()
