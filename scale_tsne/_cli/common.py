"""The flags that several commands have. Paths stay text until `typed_path` has seen them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .._errors import InputError
from .._job.job import Outputs
from .._job.paths import names_a_folder, typed_path

OUTPUT, READING, RUNNING = "Output", "Reading", "Running"


def option(panel: str | None, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


_FORMATS = "h5ad, zarr, Cell Ranger output, h5mu, loom, FCS, CSV, TSV, Parquet or npy."
_OUTPUTS = (
    "An .h5ad or .zarr with the input and the results, or a .csv of the map and the labels. "
    "For FCS also an .fcs, or a FOLDER/."
)

Inputs = Annotated[list[str], typer.Argument(metavar="INPUT", help=f"Files, folders or patterns: {_FORMATS}")]
Output = Annotated[str | None, option(OUTPUT, _OUTPUTS, "-o", "--output", metavar="PATH")]
InPlace = Annotated[bool, option(OUTPUT, "Add the map to the input, an h5ad or zarr.", "--in-place")]
Small = Annotated[
    bool, option(OUTPUT, "Save only the map and its record, and the cells' names, labels and scores.", "--small")
]
Plot = Annotated[str | None, option(OUTPUT, "Draw the map as .png, .pdf or .svg, or as an .html page.", metavar="PATH")]
Color = Annotated[list[str] | None, option(OUTPUT, "Colour the plot by columns of obs or genes.", metavar="KEY,...")]
Report = Annotated[
    str | None, option(OUTPUT, "Write an .html page on the run, the map's scores and the methods.", metavar="PATH")
]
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
Memory = Annotated[
    str | None, option(RUNNING, "A budget, such as 8GB. What does not fit is spilled to disk.", metavar="SIZE")
]
Scratch = Annotated[str | None, option(RUNNING, "Where to spill. By default beside the output.", metavar="DIR")]
DryRun = Annotated[bool, option(RUNNING, "Check the input, print the memory estimate, and stop.", "--dry-run")]
Quiet = Annotated[bool, option(RUNNING, "Print only warnings and errors.", "-q", "--quiet")]


def path_or_none(text: str | None) -> Path | None:
    return None if text is None else typed_path(text)


def chosen_outputs(
    output: str | None, in_place: bool, small: bool, plot: str | None, color: list[str] | None, report: str | None
) -> Outputs:
    return Outputs(
        path=path_or_none(output),
        is_folder=names_a_folder(output),
        in_place=in_place,
        small=small,
        plot=path_or_none(plot),
        colors=tuple(color or ()),
        report=path_or_none(report),
    )


def chosen_cells(choices: list[str] | None) -> tuple[str, tuple[str, ...]] | None:
    if not choices:
        return None
    columns, signs, values = zip(*(choice.partition("=") for choice in choices), strict=True)
    if not all(signs) or len(set(columns)) > 1:
        raise InputError("--cells takes KEY=VALUE for one column of obs, as in --cells type=B --cells type=NK.")
    return columns[0], values
