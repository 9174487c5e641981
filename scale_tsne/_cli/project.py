"""The `project` command."""

from typing import Annotated

from .._job.job import Job, Projection
from .._job.paths import typed_inputs, typed_path
from .._options.projection import ProjectOptions
from .._options.reading import ReadOptions
from . import common
from .common import READING, chosen_cells, chosen_outputs, option
from .flags import Typed, from_flags, further_steps, with_flags
from .launching import Launch, launch
from .spelling import as_flag_after_embed
from .terminal import exit_statuses, speaking

_PROJECTION = "The projection"


@with_flags({ProjectOptions: _PROJECTION, ReadOptions: READING})
def project_command(
    inputs: common.Inputs,
    *,
    reference: Annotated[str, option(_PROJECTION, "An h5ad or zarr with a map. It is not changed.", metavar="PATH")],
    output: common.Output = None,
    in_place: common.InPlace = False,
    small: common.Small = False,
    plot: common.Plot = None,
    color: common.Color = None,
    report: common.Report = None,
    cells: common.Cells = None,
    threads: common.Threads = None,
    workers: common.Workers = 0,
    scheduler: common.Scheduler = None,
    memory: common.Memory = None,
    scratch: common.Scratch = None,
    dry_run: common.DryRun = False,
    quiet: common.Quiet = False,
    **flags: Typed,
) -> None:
    """Place new cells on a finished map, and give them its labels."""
    with exit_statuses(), speaking(as_flag_after_embed, quiet and not dry_run) as voice:
        further = further_steps(flags)
        outputs = chosen_outputs(output, in_place, small, plot, color, report).with_table_of(further)
        job = Job(
            typed_inputs(inputs, outputs),
            outputs,
            read=from_flags(ReadOptions, flags),
            cells=chosen_cells(cells),
            projection=Projection(typed_path(reference), from_flags(ProjectOptions, flags)),
            further=further,
        )
        launch(job, Launch(threads, workers, scheduler, memory, scratch, dry_run, quiet), voice)
