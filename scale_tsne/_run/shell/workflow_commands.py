"""The `run` and `submit` commands."""

from typing import Annotated

import typer

from scale_tsne._run.exits import stop_on_signals
from scale_tsne._run.typed_paths import typed_path
from scale_tsne._run.workflow.spelling import as_key

from .console import exit_statuses, user_log_on_console

_FILE = typer.Argument(metavar="FILE", help="The workflow file (YAML).", show_default=False)
_DRY_RUN = typer.Option(
    "--dry-run", help="Check everything, print the memory estimate and the job scripts, and stop."
)


def run_command(file: Annotated[str, _FILE], dry_run: Annotated[bool, _DRY_RUN] = False) -> None:
    """Run a workflow file here. Running it again continues it, or does nothing if it finished."""
    with exit_statuses():
        from scale_tsne._engine.runtime.run import Run

        run = Run()
        with stop_on_signals(run) as signals:  # before the slow imports, in which one may come too
            from scale_tsne._run.workflow.attempt import attempt_workflow

            with user_log_on_console(as_key) as user_log:
                attempt_workflow(typed_path(file), run, signals, user_log, dry_run=dry_run)


def submit_command(file: Annotated[str, _FILE], dry_run: Annotated[bool, _DRY_RUN] = False) -> None:
    """Submit a workflow file to its batch scheduler, as a job that starts its own workers."""
    with exit_statuses():
        from scale_tsne._run.workflow.submitting import submit_workflow

        with user_log_on_console(as_key) as user_log:
            submit_workflow(typed_path(file), user_log, dry_run=dry_run)
