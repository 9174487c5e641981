"""The `scale-tsne` command. What its commands need to work is imported on use, so that --help stays quick."""

import io
import sys
from typing import Annotated, Any

import typer

from scale_tsne._run.exits import BAD_INPUT
from scale_tsne._version import __version__

from .common import option
from .embed import demo_command, embed_command
from .plot import plot_command
from .project import project_command
from .run_and_submit import run_command, submit_command

_UsageError: Any = typer.BadParameter.__base__  # click's, which newer typer carries a private copy of

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (demo_command, embed_command, project_command, plot_command, run_command, submit_command):
    app.command(command.__name__.removesuffix("_command"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"scale-tsne {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, option(None, "Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Take a whole single-cell study, of any size, from the samples' files to clusters, markers and a t-SNE map.

    To try it, run: scale-tsne demo
    """


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a gene's name must not end a job whose log is ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = app(arguments or ["--help"], prog_name="scale-tsne", standalone_mode=False)
    except _UsageError as error:
        print("Error:", *error.format_message().split(), "See --help.", file=sys.stderr)
        status = BAD_INPUT
    sys.exit(status or 0)
