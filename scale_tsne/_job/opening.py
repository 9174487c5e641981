"""Opens a job's input and makes every check that is quick, so that nothing fails after hours of work."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from anndata import AnnData

from .._anndata.counts import check_counts, looks_like_counts
from .._anndata.representation import find_matrix
from .._anndata.selection import select_cells, take_cells
from .._errors import InputError, suggest, warn
from .._files.readers import Input, read_input
from .._files.saving.annotated import check_writable
from .._options.maps import MAX_CELLS, STARTS, Options
from .job import Job
from .overwriting import check_nothing_is_lost
from .request import check_request


@dataclass(frozen=True)
class Opened:
    source: Input
    rows: np.ndarray | None
    """The row numbers of the chosen cells; None for all."""
    cells: AnnData
    """The chosen cells."""
    maps: tuple[Options, ...]
    """The job's maps, pointed at the PCs if the job makes them."""
    n_features: int
    """The width of the widest matrix that is searched."""
    default_pca: bool
    """Whether a map needs the PCA that scanpy falls back on."""
    notes: tuple[str, ...]


class _Features(NamedTuple):
    count: int
    line: str
    default_pca: bool = False


def open_job(job: Job) -> Opened:
    check_request(job)
    source = _read(job)
    _check_target(job, source)
    cells, rows, notes = source.adata, None, list(source.notes)
    if job.cells is not None:
        rows = select_cells(cells, *job.cells)
        cells = take_cells(cells, rows)
        notes.append(f"Chose {len(rows):,} cells whose {job.cells[0]} is {' or '.join(map(repr, job.cells[1]))}")
    if cells.n_obs > MAX_CELLS:
        raise InputError(f"{cells.n_obs:,} cells are over the limit of {MAX_CELLS:,}. Choose some with `cells`.")

    maps = job.maps if job.counts is None else _on_new_pcs(job.maps)
    widths, lines, default_pcas = zip(*(_find_features(job, cells, options) for options in maps), strict=True)
    check_nothing_is_lost(job, cells, makes_pcs=job.counts is not None or any(default_pcas))
    if "tsne" in cells.obsm and any(options.key_added is None for options in maps):
        notes.append("The file has obsm['tsne'], which scanpy plots instead of X_tsne. `key_added='tsne'` replaces it.")
    return Opened(source, rows, cells, maps, max(widths), any(default_pcas), (*notes, *dict.fromkeys(lines)))


def _read(job: Job) -> Input:
    wanted = [job.cells[0] if job.cells else None, job.counts.batch_key if job.counts else None]
    needed = [name for name in wanted if name is not None]
    source = read_input(job.input, job.read, needed)
    if job.color is None or job.color in source.adata.obs.columns:
        return source
    is_feature = source.adata.X is not None and job.color in source.adata.var_names
    if source.lazy and not is_feature:
        return read_input(job.input, job.read, [*needed, job.color])
    if not is_feature:
        known = [*source.adata.obs.columns, *source.adata.var_names]
        raise InputError(f"`color` {job.color!r} is neither a column of obs nor a feature. {suggest(job.color, known)}")
    return source


def _check_target(job: Job, source: Input) -> None:
    if job.in_place and not source.lazy:
        raise InputError(f"`in_place=True` works on h5ad and zarr only, not on {job.input}. Use `output=OUTPUT`.")
    if source.lazy and job.keeps_input:
        check_writable(job.target, job.input)


def _on_new_pcs(maps: tuple[Options, ...]) -> tuple[Options, ...]:
    def uses_pcs(options: Options) -> bool:
        stored_graph = options.neighbors_key or options.affinities_key
        return options.use_rep in (None, "X_pca") and options.n_pcs != 0 and not stored_graph

    if not any(map(uses_pcs, maps)):
        raise InputError(
            "`counts` makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass `layer`."
        )
    return tuple(options.model_copy(update={"use_rep": "X_pca"}) if uses_pcs(options) else options for options in maps)


def _find_features(job: Job, cells: AnnData, options: Options) -> _Features:
    """What a map is made from."""
    if options.init not in (starts := [*STARTS, *cells.obsm, *(["X_pca"] if job.counts else [])]):
        raise InputError(
            f"`init` {options.init!r} is no kind of start and no key of obsm. {suggest(options.init, starts)}"
        )
    if key := options.neighbors_key or options.affinities_key:
        if key not in cells.uns:
            raise InputError(f"There is no stored graph {key!r} in uns. {suggest(key, cells.uns)}")
        return _Features(0, f"Embedding the stored graph {key!r}")
    if job.counts is not None and options.use_rep == "X_pca":
        n_pcs = check_counts(cells, job.counts)
        if (options.n_pcs or 0) > n_pcs:
            raise InputError(f"`n_pcs={options.n_pcs}` is more than the {n_pcs} PCs that are made. Raise `n_comps`.")
        return _Features(options.n_pcs or n_pcs, f"Embedding {options.n_pcs or n_pcs} PCs of the normalised counts")
    chosen = find_matrix(cells, options.use_rep, options.n_pcs)
    if options.metric != "precomputed" and looks_like_counts(chosen.matrix):
        warn(
            f"{chosen.name} looks like raw counts, whose map mostly shows sequencing depth. "
            "Pass `counts=True` if it is."
        )
    line = f"Embedding {chosen.n_features:,} {'PCs' if chosen.needs_pca else 'columns'} of {chosen.name}"
    return _Features(chosen.n_features, line, chosen.needs_pca)
