"""What each of a job's maps will be made from."""

from typing import NamedTuple

from anndata import AnnData

from .._errors import InputError, suggest
from .._options.counts import CountsOptions
from .._options.maps import STARTS, Options
from .._slots.correction import check_correction
from .._slots.counts import check_counts
from .._slots.representation import find_matrix, remark_on
from .job import Job


class Features(NamedTuple):
    width: int
    """That of the widest matrix that is searched."""
    lines: tuple[str, ...]
    default_pca: bool = False
    """Whether a map needs the PCA that scanpy falls back on."""


def maps_on_new_pcs(maps: tuple[Options, ...], counts: CountsOptions) -> tuple[Options, ...]:
    pointed = tuple(
        each if each.use_rep or each.n_pcs == 0 or _graph(each) else each.model_copy(update={"use_rep": counts.use_rep})
        for each in maps
    )
    if not any(each.use_rep in _new_keys(counts) and not _graph(each) for each in pointed):
        raise InputError(
            "`counts` makes PCs, but the options name something else to embed. "
            "Leave one of them out; for counts in a layer, pass `layer`."
        )
    return pointed


def find_features(job: Job, cells: AnnData, maps: tuple[Options, ...]) -> Features:
    if job.correct:
        check_correction(cells, job.correct)
    widths, lines, default_pcas = zip(*(_of_one_map(job, cells, options) for options in maps), strict=True)
    return Features(max(widths), tuple(dict.fromkeys(line for some in lines for line in some)), any(default_pcas))


def _of_one_map(job: Job, cells: AnnData, options: Options) -> Features:
    if options.init not in (starts := [*STARTS, *cells.obsm, *_new_keys(job.counts)]):
        raise InputError(
            f"`init` {options.init!r} is no kind of start and no key of obsm. {suggest(options.init, starts)}"
        )
    if key := _graph(options):
        if key not in cells.uns:
            raise InputError(f"There is no stored graph {key!r} in uns. {suggest(key, cells.uns)}")
        return Features(0, (f"Embedding the stored graph {key!r}",))
    if job.counts is not None and options.use_rep in _new_keys(job.counts):
        n_pcs = check_counts(cells, job.counts)
        if (options.n_pcs or 0) > n_pcs:
            raise InputError(f"`n_pcs={options.n_pcs}` is more than the {n_pcs} PCs that are made. Raise `n_comps`.")
        return Features(options.n_pcs or n_pcs, (f"Embedding {options.n_pcs or n_pcs} PCs of the normalised counts",))
    chosen = find_matrix(cells, options.use_rep, options.n_pcs)
    if options.metric != "precomputed":
        remark_on(cells, chosen)  # now, and not after a wait for workers; a warning is shown only once
    line = f"Embedding {chosen.n_features:,} {'PCs' if chosen.needs_pca else 'columns'} of {chosen.name}"
    return Features(chosen.n_features, (line,), chosen.needs_pca)


def _graph(options: Options) -> str | None:
    return options.neighbors_key or options.affinities_key


def _new_keys(counts: CountsOptions | None) -> tuple[str, ...]:
    return ("X_pca", counts.use_rep) if counts else ()
