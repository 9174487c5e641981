"""The `project` command."""

from typing import Annotated

from scale_tsne._options.projection import ProjectOptions
from scale_tsne._options.reading import ReadOptions
from scale_tsne._run.job import Job, Projection
from scale_tsne._run.typed_paths import typed_inputs, typed_path

from .common import READING, Cells, Inputs, OutputFlags, RunningFlags, chosen_cells, option
from .console import exit_statuses, speaking
from .flags import Typed, from_flags, further_steps, gathered, with_flags
from .launching import launch
from .spelling import as_flag_after_embed

_PROJECTION = "The projection"


@with_flags({ProjectOptions: _PROJECTION, ReadOptions: READING})
def project_command(
    inputs: Inputs,
    *,
    reference: Annotated[str, option(_PROJECTION, "An h5ad or zarr with a map. It is not changed.", metavar="PATH")],
    cells: Cells = None,
    **flags: Typed,
) -> None:
    """Place new cells on a finished map, and give them its labels."""
    how = gathered(RunningFlags, flags)
    with exit_statuses(), speaking(as_flag_after_embed, how.quiet and not how.dry_run) as user_log:
        further = further_steps(flags)
        outputs = gathered(OutputFlags, flags).outputs().with_table_of(further)
        job = Job(
            typed_inputs(inputs, outputs),
            outputs,
            read=from_flags(ReadOptions, flags),
            cells=chosen_cells(cells),
            projection=Projection(typed_path(reference), from_flags(ProjectOptions, flags)),
            further=further,
        )
        launch(job, how, user_log)
