"""The `run` and `submit` commands."""

from typing import Annotated

import typer

from scale_tsne._run.exits import stop_on_signals
from scale_tsne._run.typed_paths import typed_path

from .console import exit_statuses, speaking

File = Annotated[str, typer.Argument(metavar="FILE", help="The workflow file (YAML).", show_default=False)]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check everything, print the memory estimate and the job scripts, and stop.")
]


def run_command(file: File, dry_run: DryRun = False) -> None:
    """Run a workflow file here. Running it again continues it, and does nothing once it is finished."""
    with exit_statuses():
        from scale_tsne._engine.runtime.run import Run

        run = Run()
        with stop_on_signals(run) as signals:  # before the slow imports: an unhandled warning would end the job
            from scale_tsne._run.workflow.attempt import attempt_workflow
            from scale_tsne._run.workflow.spelling import as_key

            with speaking(as_key) as user_log:
                attempt_workflow(typed_path(file), run, signals, user_log, dry_run=dry_run)


def submit_command(file: File, dry_run: DryRun = False) -> None:
    """Submit a workflow file to its batch scheduler, as a job that starts and releases its own workers."""
    with exit_statuses():
        from scale_tsne._run.workflow.spelling import as_key
        from scale_tsne._run.workflow.submitting import submit_workflow

        with speaking(as_key) as user_log:
            submit_workflow(typed_path(file), user_log, dry_run=dry_run)
