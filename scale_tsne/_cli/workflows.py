"""The `run` and `submit` commands."""

from typing import Annotated

import typer

from .._job.exits import stop_on_signals
from .._job.paths import typed_path
from .terminal import exit_statuses, speaking

File = Annotated[str, typer.Argument(metavar="FILE", help="The workflow file (YAML).", show_default=False)]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check everything, print the memory estimate and the job scripts, and stop.")
]


def run_command(file: File, dry_run: DryRun = False) -> None:
    """Run a workflow file here. Running it again continues it, and does nothing once it is finished."""
    with exit_statuses():
        from .._runtime.run import Run

        run = Run()
        with stop_on_signals(run) as signals:  # before the slow imports: an unhandled warning would end the job
            from .._workflow.attempt import attempt_workflow
            from .._workflow.spelling import as_key

            with speaking(as_key) as voice:
                attempt_workflow(typed_path(file), run, signals, voice, dry_run=dry_run)


def submit_command(file: File, dry_run: DryRun = False) -> None:
    """Submit a workflow file to its batch scheduler, as a job that starts and releases its own workers."""
    with exit_statuses():
        from .._workflow.spelling import as_key
        from .._workflow.submitting import submit_workflow

        with speaking(as_key) as voice:
            submit_workflow(typed_path(file), voice, dry_run=dry_run)
