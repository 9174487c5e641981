"""The `scale-tsne` command. What it needs to work is imported on use, so that --help stays quick."""

import inspect
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from .._errors import InputError, TSNEWarning
from .._job.exits import BAD_INPUT, exit_statuses
from .._job.job import Job
from .._options.counts import CountsOptions
from .._options.maps import Options
from .._options.reading import ReadOptions
from .._version import __version__
from . import commands
from .flags import flag, flags_of, from_flags, given

_OUTPUT, _MAP, _COUNTS, _READING, _RUNNING = "Output", "The map", "Raw counts", "Reading", "Running"
_UsageError: Any = typer.BadParameter.__base__  # click's, which newer typer carries a private copy of

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)


def _option(*names: str, help: str, panel: str | None = None, metavar: str | None = None, **limits: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **limits)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"scale-tsne {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool, _option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Fast t-SNE for single-cell data of any size. To try it, run: scale-tsne demo"""
    context.with_resource(_plain_warnings())


def embed(
    input: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="h5ad, zarr, Cell Ranger output, h5mu, loom, FCS, CSV, TSV, Parquet or npy.",
            readable=False,
        ),
    ],
    *,
    output: Annotated[
        Path | None,
        _option(
            "-o", "--output", help="An .h5ad or .zarr with the input and the map, or a .csv of the map.", panel=_OUTPUT
        ),
    ] = None,
    in_place: Annotated[
        bool, _option("--in-place", help="Add the map to the input, an h5ad or zarr.", panel=_OUTPUT)
    ] = False,
    small: Annotated[
        bool, _option("--small", help="Save only the map, the cell names and the run's record.", panel=_OUTPUT)
    ] = False,
    plot: Annotated[Path | None, _option(help="Draw the map as .png, .pdf or .svg.", panel=_OUTPUT)] = None,
    color: Annotated[
        str | None, _option(help="Colour the plot by a column of obs or a feature.", panel=_OUTPUT, metavar="KEY")
    ] = None,
    counts: Annotated[
        bool,
        _option("--counts", help="Normalise raw counts, take logs, pick genes, and embed their PCs.", panel=_COUNTS),
    ] = False,
    cells: Annotated[
        list[str] | None,
        _option(
            help="Embed only the cells with this value in obs. Repeat it for more values.",
            panel=_READING,
            metavar="KEY=VALUE",
        ),
    ] = None,
    threads: Annotated[
        int | None,
        _option(
            help="Use at most this many threads. By default all that are allowed.", panel=_RUNNING, metavar="N", min=1
        ),
    ] = None,
    workers: Annotated[
        int,
        _option(
            help="Search on this many Dask worker processes on this machine.",
            panel=_RUNNING,
            metavar="N",
            min=0,
        ),
    ] = 0,
    scheduler: Annotated[
        str | None,
        _option(help="Search on the workers of a running Dask scheduler.", panel=_RUNNING, metavar="ADDRESS"),
    ] = None,
    checkpoint: Annotated[
        Path | None, _option(help="Save progress here. The same command then continues.", panel=_RUNNING, metavar="DIR")
    ] = None,
    dry_run: Annotated[
        bool, _option("--dry-run", help="Check the input, print the memory estimate, and stop.", panel=_RUNNING)
    ] = False,
    quiet: Annotated[bool, _option("-q", "--quiet", help="Print only warnings and errors.", panel=_RUNNING)] = False,
    **flags: Any,
) -> None:
    """Make a t-SNE map of the cells in a file."""
    with exit_statuses():
        for name in [] if counts else given(CountsOptions, flags):
            raise InputError(f"{flag(name)} is about raw counts. Add --counts, or leave it out.")
        if workers and scheduler:
            raise InputError("--workers starts a cluster here, and --scheduler uses one that runs. Pass only one.")
        job = Job(
            input=input.expanduser(),
            read=from_flags(ReadOptions, flags),
            cells=_chosen_cells(cells) if cells else None,
            counts=from_flags(CountsOptions, flags) if counts else None,
            maps=(from_flags(Options, flags),),
            output=output and output.expanduser(),
            in_place=in_place,
            small=small,
            plot=plot and plot.expanduser(),
            color=color,
        )
        from .._job.embedding import describe_job, embed_here

        if dry_run:
            print(describe_job(job, threads=threads, workers=workers or int(bool(scheduler))))
        else:
            embed_here(job, threads=threads, workers=workers, scheduler=scheduler, checkpoint=checkpoint, quiet=quiet)


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to write to.", metavar="DIR")] = Path(
        "demo"
    ),
    n_cells: Annotated[
        int, typer.Option(help="How many cells to simulate.", metavar="N", min=100, max=1_000_000)
    ] = 10_000,
) -> None:
    """Simulate raw counts and make their map, as an h5ad and a PNG. It needs no download."""
    with exit_statuses():
        from .._job.embedding import run_demo

        run_demo(output.expanduser(), n_cells)


def _chosen_cells(choices: list[str]) -> tuple[str, tuple[str, ...]]:
    columns, signs, values = zip(*(choice.partition("=") for choice in choices), strict=True)
    if not all(signs) or len(set(columns)) > 1:
        raise InputError("--cells takes KEY=VALUE for one column of obs, as in --cells type=B --cells type=NK.")
    return columns[0], values


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """One line for each warning, and none about the libraries' own future."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print("Warning:", *str(message).split(), file=sys.stderr, flush=True)

    with warnings.catch_warnings():
        for category in (FutureWarning, DeprecationWarning, PendingDeprecationWarning):
            warnings.simplefilter("ignore", category)
        warnings.simplefilter("default", TSNEWarning)
        warnings.showwarning = show
        yield


embed.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        *(parameter for name, parameter in inspect.signature(embed).parameters.items() if name != "flags"),
        *flags_of(Options, _MAP),
        *flags_of(CountsOptions, _COUNTS),
        *flags_of(ReadOptions, _READING),
    ]
)
for command in (demo, embed, commands.run, commands.submit):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a gene's name must not end a job whose log is ASCII
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        status = app(arguments or ["--help"], prog_name="scale-tsne", standalone_mode=False)
    except _UsageError as error:
        print("Error:", *error.format_message().split(), "See --help.", file=sys.stderr)
        status = BAD_INPUT
    sys.exit(status or 0)
