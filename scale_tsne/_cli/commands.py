"""The `run` and `submit` commands. What they need is imported on use, so that --help stays quick."""

from pathlib import Path
from typing import Annotated

import typer

from .._job.exits import exit_statuses, stop_on_signals

File = Annotated[Path, typer.Argument(metavar="FILE", help="The workflow file (YAML).", show_default=False)]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check everything, print the memory estimate and the job scripts, and stop.")
]


def run(file: File, dry_run: DryRun = False) -> None:
    """Run a workflow file here. Running it again continues it, and does nothing once it is finished."""
    with exit_statuses():
        from .._runtime.run import Run

        attempt = Run()
        with stop_on_signals(attempt) as signals:  # before the slow imports: an unhandled warning would end the job
            from .._workflow.running import run_workflow

            run_workflow(file, attempt, signals, dry_run=dry_run)


def submit(file: File, dry_run: DryRun = False) -> None:
    """Submit a workflow file to its batch scheduler, as a job that starts and releases its own workers."""
    with exit_statuses():
        from .._workflow.submitting import submit_workflow

        submit_workflow(file, dry_run=dry_run)
