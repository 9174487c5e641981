"""Opens a job's input and makes every check that is quick, so that nothing fails after hours of work."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from anndata import AnnData

from .._errors import InputError
from .._files.lazy import open_lazily
from .._files.readers import Input, read_inputs
from .._files.readers.formats import format_of
from .._files.saving.annotated import check_writable
from .._files.saving.fcs import check_fcs_output
from .._options.counts import OPTIONAL_COLUMNS, QUALITY_COLUMNS
from .._options.maps import MAX_CELLS, Options
from .._slots.projection import check_projection, query_columns
from .._slots.representation import N_PCS
from .._slots.results import map_key, map_record
from .._slots.selection import select_cells, take_cells
from .downsampling import SAMPLED
from .features import Features, find_features, maps_on_new_pcs
from .job import Job, Projection
from .overwriting import check_nothing_is_lost
from .reading import find_colors, with_columns


@dataclass(frozen=True)
class Opened:
    source: Input
    rows: np.ndarray | None
    """The row numbers of the chosen cells; None for all."""
    cells: AnnData
    """The chosen cells."""
    reference: AnnData | None
    maps: tuple[Options, ...]
    """The job's maps, pointed at the PCs if the job makes them."""
    n_mapped: int
    """The most cells that a descent or a search will have."""
    features: Features
    colors: list[str]
    notes: tuple[str, ...]


def open_job(job: Job, scratch: Path) -> Opened:
    reference = _open_reference(job.projection) if job.projection else None
    source = read_inputs(job.inputs, job.read, [], scratch=scratch)
    _check_target(job, source)
    colors = find_colors(source, job.outputs.colors, coming=_coming_columns(job))
    source = _with_the_jobs_columns(job, source, reference, colors)
    cells, rows, notes = source.adata, None, list(source.notes)
    if job.cells is not None:
        rows = select_cells(cells, *job.cells)
        cells = take_cells(cells, rows)
        notes.append(f"Chose {len(rows):,} cells whose {job.cells[0]} is {' or '.join(map(repr, job.cells[1]))}")

    maps: tuple[Options, ...]
    if job.projection and reference is not None:
        maps, n_mapped = (job.projection.options.target,), reference.n_obs
        line = check_projection(cells, reference, job.projection.options)
        params = map_record(reference, map_key(reference, job.projection.options.key)).get("params", {})
        features = Features(int(params.get("n_features", N_PCS)), (line,))
    else:
        n_mapped = min(cells.n_obs, (job.downsample or cells.n_obs) * len(job.inputs))
        if n_mapped > MAX_CELLS:
            raise InputError(f"{n_mapped:,} cells are over the limit of {MAX_CELLS:,}. Use `cells` or `downsample`.")
        maps = maps_on_new_pcs(job.maps, job.counts) if job.counts else job.maps
        features = find_features(job, cells, maps)
    check_nothing_is_lost(job, cells, maps, makes_pcs=job.counts is not None or features.default_pca)
    if "tsne" in cells.obsm and any(options.key_added is None for options in maps):
        notes.append("The file has obsm['tsne'], which scanpy plots instead of X_tsne. `key_added='tsne'` replaces it.")
    return Opened(source, rows, cells, reference, maps, n_mapped, features, colors, (*notes, *features.lines))


def _open_reference(projection: Projection) -> AnnData:
    try:
        return open_lazily(projection.reference, projection.options.labels)
    except InputError as error:
        raise InputError(f"The reference: {error}") from None


def _check_target(job: Job, source: Input) -> None:
    if job.outputs.in_place and format_of(job.inputs[0]).reader:
        raise InputError(f"`in_place=True` works on h5ad and zarr only, not on {job.target}. Use `output=OUTPUT`.")
    if job.outputs.is_fcs:
        check_fcs_output(job.target, source.parts, job.read, as_folder=job.outputs.is_folder)
    elif source.lazy and job.outputs.is_whole_anndata:
        check_writable(job.target, job.inputs[0])


def _with_the_jobs_columns(job: Job, source: Input, reference: AnnData | None, colors: list[str]) -> Input:
    needed, optional = [*(job.cells[:1] if job.cells else ()), *job.correct], colors
    if job.counts:
        needed, optional = [*needed, *job.counts.obs_columns], [*optional, *OPTIONAL_COLUMNS]
    if job.projection and reference is not None:
        needed += job.projection.options.correct
        optional = [*optional, *query_columns(reference, job.projection.options)]
    return with_columns(source, needed, optional)


def _coming_columns(job: Job) -> list[str]:
    """Those that the job adds to obs, and that can colour its picture."""
    if job.projection is None:
        return [*(QUALITY_COLUMNS if job.counts else ()), *([SAMPLED] if job.downsample else ())]
    options = job.projection.options
    voted = (f"{label}_{kind}" for label in options.labels for kind in ("predicted", "confidence"))
    return [f"{options.uns_key}_distance", *voted]
