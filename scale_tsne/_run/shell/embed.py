"""The `embed` and `demo` commands."""

import shlex
from typing import Annotated

import typer

from scale_tsne._errors import InputError
from scale_tsne._options.counts import CountsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run.job import Job, Outputs
from scale_tsne._run.typed_paths import typed_inputs, typed_path

from .common import READING, RUNNING, Cells, Inputs, OutputFlags, RunningFlags, chosen_cells, option
from .console import exit_statuses, speaking
from .flags import Typed, flag, from_flags, further_steps, gathered, given, with_flags
from .launching import launch
from .spelling import as_flag

_MAP, _COUNTS = "The map", "Raw counts and batches"


@with_flags({MapOptions: _MAP, CountsOptions: _COUNTS, ReadOptions: READING})
def embed_command(
    inputs: Inputs,
    *,
    counts: Annotated[
        bool, option(_COUNTS, "Normalise raw counts, take logs, pick genes, and embed their PCs.", "--counts")
    ] = False,
    downsample: Annotated[
        int | None, option(_MAP, "Map N cells of each input, and place the others on that map.", metavar="N", min=1)
    ] = None,
    cells: Cells = None,
    checkpoint: Annotated[
        str | None, option(RUNNING, "Save progress here. The same command then continues.", metavar="DIR")
    ] = None,
    **flags: Typed,
) -> None:
    """Make a t-SNE map of the cells in one file or many, and find their clusters and markers if asked."""
    how = gathered(RunningFlags, flags)
    with exit_statuses(), speaking(as_flag, how.quiet and not how.dry_run) as user_log:
        for name in [] if counts else sorted(given(CountsOptions, flags).keys() - {"correct"}):
            raise InputError(f"{flag(name)} is about raw counts. Add --counts, or leave it out.")
        further = further_steps(flags)
        outputs = gathered(OutputFlags, flags).outputs().with_table_of(further)
        recipe = from_flags(CountsOptions, flags)
        job = Job(
            typed_inputs(inputs, outputs),
            outputs,
            read=from_flags(ReadOptions, flags),
            cells=chosen_cells(cells),
            counts=recipe if counts else None,
            correct=() if counts else recipe.correct,
            downsample=downsample,
            maps=(from_flags(MapOptions, flags),),
            further=further,
        )
        launch(job, how, user_log, checkpoint)


def demo_command(
    output: Annotated[str, typer.Option("-o", "--output", help="The folder to write to.", metavar="DIR")] = "demo",
    n_cells: Annotated[
        int, typer.Option(help="How many cells to simulate.", metavar="N", min=100, max=1_000_000)
    ] = 10_000,
) -> None:
    """Simulate raw counts and make their map, as an h5ad and a PNG. It needs no download."""
    with exit_statuses(), speaking(as_flag) as user_log:
        from scale_tsne._io.saving.annotated import save_anndata
        from scale_tsne.datasets import simulated_counts

        folder = typed_path(output)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder} ({error.strerror}). Choose another with -o.") from None
        counts, result, plot = folder / "counts.h5ad", folder / "map.h5ad", folder / "map.png"
        save_anndata(simulated_counts(n_cells), counts)
        words = ["scale-tsne", "embed", counts, "--counts", "-o", result, "--plot", plot, "--color", "cell_type"]
        user_log.say(f"Simulated {n_cells:,} cells. The rest is the same as:\n  {shlex.join(map(str, words))}")
        job = Job((counts,), Outputs(result, plot=plot, colors=("cell_type",)), counts=CountsOptions())
        launch(job, RunningFlags(), user_log)
