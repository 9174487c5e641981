"""What a map or its P is made from: a matrix to search, a matrix of distances, or a stored graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from scale_tsne._engine.matrix.containers import load
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.embedding.cells import Source
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.graphs import (
    clean_distances,
    graph_record,
    stored_affinities,
    stored_distances,
)
from scale_tsne._study.records.kinds import Origin, Record
from scale_tsne._study.records.origins import origin_of
from scale_tsne._study.representation import Chosen, find_matrix, recorded_matrix, remark_on
from scale_tsne._study.study import Detail, Study


class Opened(NamedTuple):
    source: Source
    params: dict[str, object]
    """What the record says about the source."""
    origin: Callable[[], Origin | None]
    """To be asked once the source has been read."""


def check_source(study: Study, options: MapOptions) -> None:
    if key := options.affinities_key or options.neighbors_key:
        graph_record(study, key, affinities=bool(options.affinities_key))
        return say(Detail(f"Embedding the stored graph {key!r}"))
    chosen = find_matrix(study, options.use_rep or ("X" if options.is_of_graph else None), options.n_pcs)
    if not options.is_of_graph:
        remark_on(study, chosen)
    say(Detail(f"Embedding {chosen.n_features:,} columns of {chosen.name}"))


def source_width(study: Study, options: MapOptions) -> int:
    return 0 if options.is_of_graph else find_matrix(study, options.use_rep, options.n_pcs).n_features


def open_source(study: Study, maps: Sequence[MapOptions], run: Run) -> Opened:
    """The source that these maps share."""
    options = maps[0]
    if key := options.affinities_key or options.neighbors_key:
        record = graph_record(study, key, affinities=bool(options.affinities_key))
        params: dict[str, object] = {
            name: record.params[name] for name in ("metric", "perplexity") if name in record.params
        }
        chosen, rows, origin = _beside_graph(study, options, record), None, record.made_from
        if chosen is not None:
            params |= {"use_rep": chosen.use_rep, "n_features": chosen.n_features}
            rows = (
                as_rows(chosen.matrix, chosen.name, run)
                if any(each.init == "pca" or each.distance_weight for each in maps)
                else None
            )
            origin = origin or origin_of(study, chosen.use_rep, chosen.n_features).model_copy(update={"history": []})
        origin = origin and origin.model_copy(update={"history": [*origin.history, *record.methods]})
        if options.neighbors_key:
            return Opened(Source(rows, distances=stored_distances(study, key)), params, lambda: origin)
        p, copy_of = stored_affinities(study, key)
        return Opened(Source(rows, affinities=p, copy_of=copy_of), params, lambda: origin)
    if options.metric == "precomputed":
        matrix, name = study.matrix(options.use_rep or "X")
        most = max(neighbors_needed(each.perplexities, study.n_obs - 1) for each in maps)
        return Opened(Source(distances=clean_distances(load(matrix), name, most)), {}, lambda: None)
    chosen = find_matrix(study, options.use_rep, options.n_pcs)
    rows = study.hashed_on_the_way(as_rows(chosen.matrix, chosen.name, run), chosen.use_rep)
    if chosen.use_rep not in study.obsm:
        rows = replace(rows, features=study.adata.var_names)
    params = {"use_rep": chosen.use_rep, "n_features": chosen.n_features}
    return Opened(Source(rows), params, lambda: origin_of(study, chosen.use_rep, chosen.n_features))


def _beside_graph(study: Study, options: MapOptions, record: Record) -> Chosen | None:
    """The matrix that a stored graph came from, for the start. Without one the start is spectral."""
    if options.use_rep or options.n_pcs is not None:
        chosen = find_matrix(study, options.use_rep, options.n_pcs)
        return None if chosen.needs_pca else chosen
    try:
        return recorded_matrix(study, record)
    except InputError:
        return None
