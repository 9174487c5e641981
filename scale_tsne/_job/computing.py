"""A job's steps in order: PCs, correction, and then the maps or the projection."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from .._options.maps import Options
from .._runtime.events import Say
from .._runtime.memory import check_memory
from .._runtime.run import Run
from .._slots.changes import Changes
from .._slots.correction import correct_batches
from .._slots.counts import counts_to_pcs
from .._slots.maps import make_maps
from .._slots.projection import project_onto
from .downsampling import SAMPLED, map_sample, sample_cells
from .job import Job
from .opening import Opened


@dataclass(frozen=True)
class Made:
    cells: AnnData
    """The mapped cells, with all that was made."""
    rows: np.ndarray | None
    """Their row numbers in the input; None for all."""
    maps: tuple[Options, ...]
    written: tuple[str, ...]
    """The slots to save, such as "obsm/X_tsne"."""
    projected: bool = False


def compute(job: Job, opened: Opened, run: Run, say: Say) -> Made:
    cells, rows, maps = opened.cells, opened.rows, opened.maps
    if job.projection and opened.reference is not None:
        changes = project_onto(cells, opened.reference, job.projection.options, run)
        return Made(cells, rows, maps, changes.written, projected=True)

    changes = _prepare(job, opened, run)
    for line in changes.notes:
        say(line)
    if changes.kept is not None:
        rows = changes.kept if rows is None else rows[changes.kept]
    if job.correct:
        maps = tuple(each.model_copy(update={"use_rep": changes.use_rep, "n_pcs": None}) for each in maps)
    written = list(changes.written)
    if job.downsample:
        sampled = sample_cells(opened.source.parts, rows, job.downsample, maps[0].random_state)
        say(f"Mapping a sample of {len(sampled):,} cells, and placing the other {cells.n_obs - len(sampled):,} on it")
        map_sample(cells, sampled, maps, job.downsample, run)
        written.append(f"obs/{SAMPLED}")
    else:
        make_maps(cells, maps, run)
    if opened.features.default_pca and rows is None:  # scanpy would take that of some cells for that of all
        written.append("obsm/X_pca")
    for options in maps:  # X_tsne may have a record under either of its names
        records = {options.uns_key, options.obsm_key, *(["tsne"] if options.obsm_key == "X_tsne" else [])}
        written += [f"obsm/{options.obsm_key}", *(f"uns/{key}" for key in sorted(records) if key in cells.uns)]
    return Made(cells, rows, maps, tuple(dict.fromkeys(written)))


def steps_before_the_map(job: Job, opened: Opened) -> dict[str, Any]:
    """As the estimate of memory takes them."""
    n_genes = min(job.counts.n_top_genes, opened.cells.n_vars) if job.counts else 0
    return {"n_genes": n_genes, "correct": bool(job.correct or (job.counts and job.counts.correct))}


def _prepare(job: Job, opened: Opened, run: Run) -> Changes:
    if job.counts is None and not job.correct:
        return Changes(())
    # The maps check too, but only after these steps.
    check_memory(opened.n_mapped, opened.features.width, opened.maps, run, **steps_before_the_map(job, opened))
    if job.counts is not None:
        return counts_to_pcs(opened.cells, job.counts, run)
    return correct_batches(opened.cells, job.correct, run, opened.maps[0].use_rep, opened.maps[0].n_pcs)
