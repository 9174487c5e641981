"""The `embed` and `demo` commands."""

import shlex
from typing import Annotated, Any

import typer

from .._errors import InputError
from .._job.job import Job
from .._job.paths import typed_path
from .._options.counts import CountsOptions
from .._options.maps import Options
from .._options.reading import ReadOptions
from . import common
from .common import READING, RUNNING, chosen_cells, option, path_or_none
from .flags import flag, from_flags, given, with_flags
from .launching import Launch, launch, say_aloud
from .spelling import as_flag
from .terminal import exit_statuses, speaking

_MAP, _COUNTS = "The map", "Raw counts"


@with_flags({Options: _MAP, CountsOptions: _COUNTS, ReadOptions: READING})
def embed_command(
    input: common.Input,
    *,
    output: common.Output = None,
    in_place: common.InPlace = False,
    small: common.Small = False,
    plot: common.Plot = None,
    color: common.Color = None,
    counts: Annotated[
        bool, option(_COUNTS, "Normalise raw counts, take logs, pick genes, and embed their PCs.", "--counts")
    ] = False,
    cells: common.Cells = None,
    threads: common.Threads = None,
    workers: common.Workers = 0,
    scheduler: common.Scheduler = None,
    checkpoint: Annotated[
        str | None, option(RUNNING, "Save progress here. The same command then continues.", metavar="DIR")
    ] = None,
    dry_run: common.DryRun = False,
    quiet: common.Quiet = False,
    **flags: Any,
) -> None:
    """Make a t-SNE map of the cells in a file."""
    with exit_statuses(), speaking(as_flag):
        for name in [] if counts else given(CountsOptions, flags):
            raise InputError(f"{flag(name)} is about raw counts. Add --counts, or leave it out.")
        job = Job(
            input=typed_path(input),
            read=from_flags(ReadOptions, flags),
            cells=chosen_cells(cells),
            counts=from_flags(CountsOptions, flags) if counts else None,
            maps=(from_flags(Options, flags),),
            output=path_or_none(output),
            in_place=in_place,
            small=small,
            plot=path_or_none(plot),
            color=color,
        )
        launch(job, Launch(threads, workers, scheduler, checkpoint, dry_run, quiet))


def demo_command(
    output: Annotated[str, typer.Option("-o", "--output", help="The folder to write to.", metavar="DIR")] = "demo",
    n_cells: Annotated[
        int, typer.Option(help="How many cells to simulate.", metavar="N", min=100, max=1_000_000)
    ] = 10_000,
) -> None:
    """Simulate raw counts and make their map, as an h5ad and a PNG. It needs no download."""
    with exit_statuses(), speaking(as_flag):
        from .._files.saving.annotated import save_anndata
        from ..datasets import simulated_counts

        folder = typed_path(output)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder} ({error.strerror}). Choose another with -o.") from None
        counts, result, plot = folder / "counts.h5ad", folder / "map.h5ad", folder / "map.png"
        save_anndata(simulated_counts(n_cells), counts)
        words = ["scale-tsne", "embed", counts, "--counts", "-o", result, "--plot", plot, "--color", "cell_type"]
        say_aloud(f"Simulated {n_cells:,} cells. The rest is the same as:\n  {shlex.join(map(str, words))}")
        launch(Job(counts, counts=CountsOptions(), output=result, plot=plot, color="cell_type"), Launch())
