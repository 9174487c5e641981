"""The flags that several commands have. Paths stay text until `typed_path` has seen them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .._errors import InputError
from .._job.paths import typed_path

OUTPUT, READING, RUNNING = "Output", "Reading", "Running"


def option(panel: str | None, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


Input = Annotated[
    str,
    typer.Argument(metavar="INPUT", help="h5ad, zarr, Cell Ranger output, h5mu, loom, FCS, CSV, TSV, Parquet or npy."),
]
Output = Annotated[
    str | None,
    option(
        OUTPUT, "An .h5ad or .zarr with the input and the map, or a .csv of the map.", "-o", "--output", metavar="PATH"
    ),
]
InPlace = Annotated[bool, option(OUTPUT, "Add the map to the input, an h5ad or zarr.", "--in-place")]
Small = Annotated[bool, option(OUTPUT, "Save only the map, the cell names and the map's record.", "--small")]
Plot = Annotated[str | None, option(OUTPUT, "Draw the map as .png, .pdf or .svg.", metavar="PATH")]
Color = Annotated[str | None, option(OUTPUT, "Colour the plot by a column of obs or a feature.", metavar="KEY")]
Cells = Annotated[
    list[str] | None,
    option(READING, "Map only the cells with this value in obs. Repeat it for more values.", metavar="KEY=VALUE"),
]
Threads = Annotated[
    int | None, option(RUNNING, "Use at most this many threads. By default all that are allowed.", metavar="N", min=1)
]
Workers = Annotated[
    int, option(RUNNING, "Search on this many Dask worker processes on this machine.", metavar="N", min=0)
]
Scheduler = Annotated[
    str | None, option(RUNNING, "Search on the workers of a running Dask scheduler.", metavar="ADDRESS")
]
DryRun = Annotated[bool, option(RUNNING, "Check the input, print the memory estimate, and stop.", "--dry-run")]
Quiet = Annotated[bool, option(RUNNING, "Print only warnings and errors.", "-q", "--quiet")]


def path_or_none(text: str | None) -> Path | None:
    return None if text is None else typed_path(text)


def chosen_cells(choices: list[str] | None) -> tuple[str, tuple[str, ...]] | None:
    if not choices:
        return None
    columns, signs, values = zip(*(choice.partition("=") for choice in choices), strict=True)
    if not all(signs) or len(set(columns)) > 1:
        raise InputError("--cells takes KEY=VALUE for one column of obs, as in --cells type=B --cells type=NK.")
    return columns[0], values
