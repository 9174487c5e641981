"""A public function's way through its steps: check, run under a display, and only then change the object."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from anndata import AnnData

from scale_tsne._display.progress.display import Progress, open_display
from scale_tsne._engine.runtime.run import start_run
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import log
from scale_tsne._study.anndata.objects import check_annotated
from scale_tsne._study.study import Detail, Study

from .step import Step, check_steps

if TYPE_CHECKING:
    from distributed import Client

    from scale_tsne._options.maps import MapOptions


def study_of(adata: AnnData, copy: bool = False, name: str = "adata") -> Study:
    check_annotated(adata, name)
    return Study(adata if not copy else adata.to_memory(copy=True) if adata.isbacked else adata.copy())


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
    shown: "MapOptions | None" = None,
    write: bool = True,
) -> Study:
    """`shown` is the map that the display ends on."""
    adata, lines = study.adata, list[str]()
    plan = check_steps(study, steps)
    run = start_run(n_jobs, client, None, checkpoint, memory=memory, scratch=scratch)
    with open_display(progress, adata, color, run.checkpoint) as display:
        run.listener = display
        for study in plan.run(run, lines.append):  # noqa: B007
            pass
        if shown is not None:
            display.finish(study.obsm[shown.obsm_key], study.uns[shown.uns_key])
    for line in (*plan.notes, *lines) if progress is not False else ():
        log.log(logging.DEBUG if isinstance(line, Detail) else logging.INFO, line)
    if write:
        study.commit(adata)
    return study
