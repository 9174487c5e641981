"""Between an AnnData and the pipeline: find what each map is made from, and write the results once all are done."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .._affinity.perplexity import neighbors_needed
from .._errors import InputError, noting_warnings, suggest
from .._matrix.containers import first_columns, load, numeric_matrix
from .._matrix.rows import as_rows
from .._options.maps import STARTS, Options
from .._pipeline.cells import Source, check_size
from .._pipeline.embed import Result, embed
from .._pipeline.problem import Request
from .._runtime.run import Run
from .graphs import clean_distances, stored_affinities, stored_distances
from .representation import Chosen, choose_matrix, find_matrix, named_matrix, recorded_matrix
from .results import check_key, is_map, open_for_results, read_coordinates, write_map

_SHARED_BY_A_SEARCH = ("use_rep", "n_pcs", "neighbors_key", "affinities_key", "metric", "neighbors")


class Opened(NamedTuple):
    source: Source
    params: dict[str, Any]
    """What the record says about the source."""
    computed: dict[str, np.ndarray]
    """New entries for obsm."""


def make_maps(
    adata: AnnData, maps: Sequence[Options], run: Run, init: Any = None, *, write: bool = True
) -> list[Result]:
    """Compute every map, and only then write them. `init` is an array to start from."""
    check_size(adata.n_obs)
    groups: dict[tuple[Any, ...], list[Request]] = {}
    for options in maps:
        if write:
            check_key(adata, options.key_added)
        shared = tuple(getattr(options, name) for name in _SHARED_BY_A_SEARCH)
        groups.setdefault(shared, []).append(_request(adata, options, init))
    with noting_warnings() as caveats:
        opened = [open_source(adata, [request.options for request in group], run) for group in groups.values()]
        jobs = list(zip(opened, groups.values(), strict=True))
        results = embed([(each.source, group) for each, group in jobs], run)
    requests = [(each, request) for each, group in jobs for request in group]
    for (each, request), (coordinates, record) in zip(requests, results, strict=True):
        record["params"] |= each.params | ({} if init is None else {"init": "array"})
        record |= {"warnings": caveats} if caveats else {}
        if write:
            open_for_results(adata, each.computed)
            write_map(adata, request.options, coordinates, record)
    return results


def open_source(adata: AnnData, maps: Sequence[Options], run: Run) -> Opened:
    """The source that these maps share."""
    options = maps[0]
    if graph_key := options.affinities_key or options.neighbors_key:
        entry = adata.uns.get(graph_key)
        made_with = dict(entry.get("params", {})) if isinstance(entry, Mapping) else {}
        params = {key: made_with[key] for key in ("metric", "perplexity") if key in made_with}
        chosen, rows = _beside_graph(adata, options, made_with), None
        if chosen is not None:
            params |= {"use_rep": chosen.use_rep, "n_features": chosen.n_features}
            rows = as_rows(chosen.matrix, chosen.name, run) if any(each.init == "pca" for each in maps) else None
        if options.neighbors_key:
            return Opened(Source(rows, distances=stored_distances(adata, graph_key)), params, {})
        p, copy_of = stored_affinities(adata, graph_key)
        return Opened(Source(rows, affinities=p, copy_of=copy_of), params, {})
    if options.metric == "precomputed":
        matrix, name = named_matrix(adata, options.use_rep or "X")
        most = max(neighbors_needed(each.perplexities, adata.n_obs - 1) for each in maps)
        return Opened(Source(distances=clean_distances(load(matrix), name, most)), {}, {})
    chosen = choose_matrix(adata, options.use_rep, options.n_pcs, run)
    params = {"use_rep": chosen.use_rep, "n_features": chosen.n_features}
    rows = as_rows(chosen.matrix, chosen.name, run)
    if not chosen.name.startswith("obsm"):
        rows = replace(rows, features=adata.var_names)
    return Opened(Source(rows), params, chosen.computed)


def _beside_graph(adata: AnnData, options: Options, made_with: Mapping[str, Any]) -> Chosen | None:
    """The matrix that a stored graph came from, for the start. Without one the start is spectral."""
    if options.use_rep or options.n_pcs is not None:
        chosen = find_matrix(adata, options.use_rep, options.n_pcs)
    else:
        try:
            chosen = recorded_matrix(adata, made_with)
        except InputError:
            return None
    return None if chosen.needs_pca else chosen


def _request(adata: AnnData, options: Options, init: Any) -> Request:
    widths = (options.n_components,)
    if init is not None:
        return Request(options, read_coordinates(init, "init", adata.n_obs, widths))
    if options.init in STARTS:
        return Request(options)
    if options.init not in adata.obsm:
        raise InputError(f"`init={options.init!r}` is no known start. {suggest(options.init, [*STARTS, *adata.obsm])}")
    name, finished = f"obsm[{options.init!r}]", is_map(adata, options.init)
    matrix = numeric_matrix(adata.obsm[options.init], name)
    if not finished and matrix.shape[1] > options.n_components:
        matrix = first_columns(matrix, options.n_components)
    return Request(
        options, read_coordinates(matrix, name, adata.n_obs, widths), "finished" if finished else "arbitrary"
    )
