"""A public function's way through its steps: check, run, and only then change the object."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from anndata import AnnData

from scale_tsne._display.progress.display import Progress, open_display
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import Detail, log
from scale_tsne._io.saving.table import save_table
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.study import Study

from .plan import check_steps
from .step import Step

if TYPE_CHECKING:
    from distributed import Client


def study_of(adata: AnnData, copy: bool = False, name: str = "adata") -> Study:
    check_annotated(adata, name)
    if not copy:
        return Study(adata)
    return Study(adata.to_memory(copy=True) if adata.isbacked else adata.copy())


def call(
    study: Study,
    steps: Sequence[Step],
    n_jobs: int | None,
    client: "Client | None",
    progress: Progress,
    *,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    checkpoint: AnyPath | None = None,
    color: str | None = None,
    shown: MapOptions | None = None,
    write: bool = True,
) -> Study:
    """Gives the study after the steps. `shown` is the map that the display ends on."""
    plan = check_steps(study, steps)
    lines = list(plan.notes)
    run = start_run(n_jobs, client, None, checkpoint, memory=memory, scratch=scratch)
    made = study
    with (
        open_display(progress, study.adata, color, run.checkpoint) as display,
        run.keeping_counts(),
    ):
        run.listener = display
        for state in plan.run(run, lines.append):
            if state.n_obs < made.n_obs:
                display.keep_cells(state.adata)
            made = state
        if shown is not None:
            display.finish(made.obsm[shown.obsm_key], made.uns[shown.uns_key])
    if progress is not False:
        for line in lines:
            log.log(logging.DEBUG if isinstance(line, Detail) else logging.INFO, line)
    if write:
        made.commit(study.adata)
    for path, table in made.tables.items():
        save_table(path, table)
    return made
