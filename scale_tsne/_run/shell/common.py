"""The flags that `embed` and `project` share. Paths stay text until `typed_path` has seen them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from scale_tsne._errors import InputError
from scale_tsne._run.job import Outputs
from scale_tsne._run.typed_paths import names_a_folder, typed_path

OUTPUT, READING, RUNNING = "Output", "Reading", "Running"


def option(panel: str | None, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **more)


_FORMATS = "h5ad, zarr, Cell Ranger output, h5mu, loom, FCS, CSV, TSV, Parquet or npy."
_OUTPUTS = (
    "An .h5ad or .zarr with the input and the results, or a .csv of the map and the labels. "
    "For FCS also an .fcs, or a FOLDER/."
)

Inputs = Annotated[list[str], typer.Argument(metavar="INPUT", help=f"Files, folders or patterns: {_FORMATS}")]
Cells = Annotated[
    list[str] | None,
    option(READING, "Map only the cells with this value in obs. Repeat it for more values.", metavar="KEY=VALUE"),
]


@dataclass(frozen=True, kw_only=True)
class OutputFlags:
    output: Annotated[str | None, option(OUTPUT, _OUTPUTS, "-o", "--output", metavar="PATH")] = None
    in_place: Annotated[bool, option(OUTPUT, "Add the map to the input, an h5ad or zarr.", "--in-place")] = False
    small: Annotated[
        bool, option(OUTPUT, "Save only the map and its record, and the cells' names, labels and scores.", "--small")
    ] = False
    plot: Annotated[
        str | None, option(OUTPUT, "Draw the map as .png, .pdf or .svg, or as an .html page.", metavar="PATH")
    ] = None
    color: Annotated[
        list[str] | None, option(OUTPUT, "Colour the plot by columns of obs or genes.", metavar="KEY,...")
    ] = None
    report: Annotated[
        str | None, option(OUTPUT, "Write an .html page on the run, the map's scores and the methods.", metavar="PATH")
    ] = None

    def outputs(self) -> Outputs:
        return Outputs(
            path=path_or_none(self.output),
            is_folder=names_a_folder(self.output),
            in_place=self.in_place,
            small=self.small,
            plot=path_or_none(self.plot),
            colors=tuple(self.color or ()),
            report=path_or_none(self.report),
        )


@dataclass(frozen=True, kw_only=True)
class RunningFlags:
    threads: Annotated[
        int | None,
        option(RUNNING, "Use at most this many threads. By default all that are allowed.", metavar="N", min=1),
    ] = None
    workers: Annotated[
        int, option(RUNNING, "Search on this many Dask worker processes on this machine.", metavar="N", min=0)
    ] = 0
    scheduler: Annotated[
        str | None, option(RUNNING, "Search on the workers of a running Dask scheduler.", metavar="ADDRESS")
    ] = None
    memory: Annotated[
        str | None, option(RUNNING, "A budget, such as 8GB. What does not fit is spilled to disk.", metavar="SIZE")
    ] = None
    scratch: Annotated[str | None, option(RUNNING, "Where to spill. By default beside the output.", metavar="DIR")] = (
        None
    )
    dry_run: Annotated[bool, option(RUNNING, "Check the input, print the memory estimate, and stop.", "--dry-run")] = (
        False
    )
    quiet: Annotated[bool, option(RUNNING, "Print only warnings and errors.", "-q", "--quiet")] = False


def path_or_none(text: str | None) -> Path | None:
    return None if text is None else typed_path(text)


def chosen_cells(choices: list[str] | None) -> tuple[str, tuple[str, ...]] | None:
    if not choices:
        return None
    columns, signs, values = zip(*(choice.partition("=") for choice in choices), strict=True)
    if not all(signs) or len(set(columns)) > 1:
        raise InputError("--cells takes KEY=VALUE for one column of obs, as in --cells type=B --cells type=NK.")
    return columns[0], values
