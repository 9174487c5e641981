"""Opens a job's input and makes every check that is quick, so that nothing fails after hours of work."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._anndata.counts import check_counts, looks_like_counts
from .._anndata.representation import find_matrix
from .._anndata.selection import select_cells, take_cells
from .._errors import InputError, suggest, warn
from .._files.readers import Input, read_input
from .._files.saving.annotated import check_writable
from .._options.maps import MAX_CELLS, Options
from .job import Job

OUTPUT_ENDINGS = (".h5ad", ".zarr", ".csv")
PLOT_ENDINGS = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class Opened:
    source: Input
    rows: np.ndarray | None
    """The row numbers of the chosen cells; None for all."""
    cells: Any
    """The AnnData of the chosen cells."""
    maps: tuple[Options, ...]
    """The job's maps, pointed at the PCs if the job makes them."""
    n_features: int
    """The width of the widest matrix that is searched."""
    notes: tuple[str, ...]


def open_job(job: Job) -> Opened:
    _check_request(job)
    source = _read(job)
    _check_target(job, source)
    cells, rows, notes = source.adata, None, list(source.notes)
    if job.cells is not None:
        rows = select_cells(cells, *job.cells)
        cells = take_cells(cells, rows)
        notes.append(f"Chose {len(rows):,} cells whose {job.cells[0]} is {' or '.join(map(repr, job.cells[1]))}")
    if cells.n_obs > MAX_CELLS:
        raise InputError(f"{cells.n_obs:,} cells are over the limit of {MAX_CELLS:,}. Choose some with --cells.")

    maps = job.maps if job.counts is None else _on_new_pcs(job.maps)
    widths, lines = zip(*(_find_features(job, cells, options) for options in maps), strict=True)
    _check_nothing_is_lost(job, cells, maps)
    if "tsne" in cells.obsm and any(options.key_added is None for options in maps):
        notes.append("The file has obsm['tsne'], which scanpy plots instead of X_tsne. --key-added tsne replaces it.")
    return Opened(source, rows, cells, maps, max(widths), (*notes, *dict.fromkeys(lines)))


def _check_request(job: Job) -> None:
    """What can be refused without opening the input, which for a large table takes minutes."""
    if job.in_place == (job.output is not None):
        raise InputError("Say where the map goes: either -o OUTPUT (.h5ad, .zarr or .csv) or --in-place.")
    if job.in_place and job.small:
        raise InputError("--small would replace the input by the map alone. Use -o OUTPUT instead of --in-place.")
    if job.color is not None and job.plot is None:
        raise InputError("--color colours a picture. Add --plot map.png, or leave it out.")
    if job.counts is not None and job.read.cofactor:
        raise InputError("--cofactor and --counts are two ways to transform the values. Pass only one.")
    for key, count in Counter(key for options in job.maps for key in {options.obsm_key, options.uns_key}).items():
        if count > 1:
            raise InputError(f"{count} maps would be saved as {key!r}. Give each its own key_added.")
    for path, endings in ((job.output, OUTPUT_ENDINGS), (job.plot, PLOT_ENDINGS)):
        if path is None:
            continue
        if path.suffix.lower() not in endings:
            raise InputError(f"Cannot write {path}: its name should end in {', '.join(endings[:-1])} or {endings[-1]}.")
        if path.exists() and job.input.exists() and path.samefile(job.input):
            raise InputError(f"{path} is the input. Choose another name, or use --in-place for h5ad and zarr.")
        check_writable(path)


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
        raise InputError(f"--color {job.color!r} is neither a column of obs nor a feature. {suggest(job.color, known)}")
    return source


def _check_target(job: Job, source: Input) -> None:
    if job.in_place and not source.lazy:
        raise InputError(f"--in-place works on h5ad and zarr only, not on {job.input}. Use -o OUTPUT.")
    if source.lazy and not job.small and job.target.suffix.lower() != ".csv":
        check_writable(job.target, job.input)


def _check_nothing_is_lost(job: Job, cells: Any, maps: tuple[Options, ...]) -> None:
    if not (job.in_place and job.cells):
        return
    for options in maps:
        if options.obsm_key in cells.obsm:
            raise InputError(
                f"A map of some cells would replace the file's obsm[{options.obsm_key!r}]. Name it with --key-added."
            )
    if job.counts is not None:
        raise InputError("The PCs of some cells would become the whole file's obsm['X_pca']. Use -o OUTPUT.")


def _on_new_pcs(maps: tuple[Options, ...]) -> tuple[Options, ...]:
    def uses_pcs(options: Options) -> bool:
        stored_graph = options.neighbors_key or options.affinities_key
        return options.use_rep in (None, "X_pca") and options.n_pcs != 0 and not stored_graph

    if not any(map(uses_pcs, maps)):
        raise InputError(
            "--counts makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass --layer."
        )
    return tuple(options.model_copy(update={"use_rep": "X_pca"}) if uses_pcs(options) else options for options in maps)


def _find_features(job: Job, cells: Any, options: Options) -> tuple[int, str]:
    """The number of columns that a map is made from, and a line that says what they are."""
    if options.init not in ("pca", "random", "spectral") and options.init not in cells.obsm:
        known = ["pca", "random", "spectral", *cells.obsm, *(["X_pca"] if job.counts else [])]
        if options.init not in known:
            raise InputError(
                f"--init {options.init!r} is no kind of start and no key of obsm. {suggest(options.init, known)}"
            )
    if key := options.neighbors_key or options.affinities_key:
        if key not in cells.uns:
            raise InputError(f"There is no stored graph {key!r} in uns. {suggest(key, cells.uns)}")
        return 0, f"Embedding the stored graph {key!r}"
    if job.counts is not None and options.use_rep == "X_pca":
        n_pcs = check_counts(cells, job.counts)
        if (options.n_pcs or 0) > n_pcs:
            raise InputError(f"--n-pcs {options.n_pcs} is more than the {n_pcs} PCs that are made. Raise --n-comps.")
        return options.n_pcs or n_pcs, f"Embedding {options.n_pcs or n_pcs} PCs of the normalised counts"
    chosen = find_matrix(cells, options.use_rep, options.n_pcs)
    if options.metric != "precomputed" and looks_like_counts(chosen.matrix):
        warn(f"{chosen.name} looks like raw counts, whose map mostly shows sequencing depth. Pass --counts if it is.")
    return (
        chosen.n_features,
        f"Embedding {chosen.n_features:,} {'PCs' if chosen.needs_pca else 'columns'} of {chosen.name}",
    )
