"""The `scale-tsne` command. What does the work is imported on use, so that --help stays quick."""

import io
import sys
from typing import Annotated, Any

import typer

from scale_tsne._engine.runtime.heap import collect_garbage_less_often
from scale_tsne._engine.storage.urls import without_secrets
from scale_tsne._run.exits import BAD_INPUT
from scale_tsne._version import __version__

from .flags import option
from .job_commands import compare_command, demo_command, embed_command, project_command
from .plot_command import plot_command
from .workflow_commands import run_command, submit_command

# It is click's, of which newer typer carries a private copy.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo_command)
app.command("embed")(embed_command)
app.command("compare")(compare_command)
app.command("project")(project_command)
app.command("plot")(plot_command)
app.command("run")(run_command)
app.command("submit")(submit_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"scale-tsne {__version__}")
        raise typer.Exit


_VERSION = option(None, "Print the version.", "--version", callback=_print_version, is_eager=True)


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    """Take a single-cell study of any size from its files to clusters, markers and a t-SNE map.

    To try it, run: scale-tsne demo
    """


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A gene's name must not end a job whose log is ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        collect_garbage_less_often()
        arguments = sys.argv[1:]
    try:
        status = app(arguments or ["--help"], prog_name="scale-tsne", standalone_mode=False)
    except _UsageError as error:
        print(
            "Error:",
            *without_secrets(error.format_message()).split(),
            "See --help.",
            file=sys.stderr,
        )
        status = BAD_INPUT
    sys.exit(status or 0)
