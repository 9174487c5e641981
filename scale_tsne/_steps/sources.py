"""What a map or its P is made from: a matrix to search, one of distances, or a stored graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from scale_tsne._engine.matrix.containers import load
from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import Detail, InputError, say
from scale_tsne._methods.affinities.perplexity import neighbors_needed
from scale_tsne._methods.embedding.cells import Source
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.edges import clean_distances, stored_affinities, stored_distances
from scale_tsne._study.features.dominance import column_check
from scale_tsne._study.graphs import named_affinities, named_graph
from scale_tsne._study.records.model import Origin, StoredGraph
from scale_tsne._study.records.reading import origin_of
from scale_tsne._study.representation import (
    Representation,
    find_matrix,
    recorded_matrix,
    remark_on,
)
from scale_tsne._study.study import Study


class OpenedSource(NamedTuple):
    source: Source
    params: dict[str, object]
    """What the record says about the source."""
    origin: Callable[[], Origin | None]
    """To be asked once the source has been read, which gives its fingerprint on the way."""


def check_source(study: Study, options: MapOptions) -> None:
    if _named_graph(study, options):
        key = options.affinities_key or options.neighbors_key
        say(Detail(f"Embedding the stored graph {key!r}"))
        return
    if options.metric == "precomputed":
        chosen = find_matrix(study, options.use_rep or "X", options.n_pcs)
    else:
        chosen = find_matrix(study, options.use_rep, options.n_pcs)
        remark_on(study, chosen)
    say(Detail(f"Embedding {chosen.n_features:,} columns of {chosen.name}"))


def source_width(study: Study, options: MapOptions) -> int:
    if options.is_of_graph:
        return 0
    return find_matrix(study, options.use_rep, options.n_pcs).n_features


def open_source(study: Study, maps: Sequence[MapOptions], run: Run) -> OpenedSource:
    """The source that these maps share."""
    options = maps[0]
    if graph := _named_graph(study, options):
        return _open_graph(study, graph, maps, run)
    if options.metric == "precomputed":
        matrix, name = study.matrix(options.use_rep or "X")
        most = max(neighbors_needed(each.perplexities, study.n_obs - 1) for each in maps)
        distances = clean_distances(load(matrix), name, most)
        return OpenedSource(Source(distances=distances), {}, lambda: None)
    chosen = find_matrix(study, options.use_rep, options.n_pcs)
    return OpenedSource(
        Source(rows_to_search(study, chosen, run)),
        {"use_rep": chosen.use_rep, "n_features": chosen.n_features},
        lambda: origin_of(study, chosen.use_rep, chosen.n_features),
    )


def rows_to_search(study: Study, chosen: Representation, run: Run) -> Rows:
    """The search's reading of them also gives their fingerprint, and checks their columns."""
    rows = study.hashed_on_the_way(as_rows(chosen.matrix, chosen.name, run), chosen.use_rep)
    return replace(rows, on_squares=column_check(study, chosen))


def _named_graph(study: Study, options: MapOptions) -> StoredGraph | None:
    if options.affinities_key:
        return named_affinities(study, options.affinities_key)
    if options.neighbors_key:
        return named_graph(study, options.neighbors_key)
    return None


def _open_graph(
    study: Study, graph: StoredGraph, maps: Sequence[MapOptions], run: Run
) -> OpenedSource:
    options = maps[0]
    params = graph.params.model_dump(include={"metric", "perplexity"}, exclude_none=True)
    origin = graph.made_from
    rows = None
    if chosen := _beside_graph(study, options, graph):
        params |= {"use_rep": chosen.use_rep, "n_features": chosen.n_features}
        if any(each.init == "pca" or each.distance_weight for each in maps):
            rows = as_rows(chosen.matrix, chosen.name, run)
        if origin is None:  # another tool's graph, whose own history is unknown
            origin = origin_of(study, chosen.use_rep, chosen.n_features).replacing(history=[])
    if origin is not None:
        origin = origin.replacing(history=[*origin.history, *graph.methods])
    if options.affinities_key:
        p, copy_of = stored_affinities(study, options.affinities_key)
        source = Source(rows, affinities=p, copy_of=copy_of)
    else:
        source = Source(rows, distances=stored_distances(study, graph))
    return OpenedSource(source, params, lambda: origin)


def _beside_graph(study: Study, options: MapOptions, graph: StoredGraph) -> Representation | None:
    """The matrix that a stored graph came from, for the start. Without one that is spectral."""
    if options.use_rep or options.n_pcs is not None:
        chosen = find_matrix(study, options.use_rep, options.n_pcs)
        return None if chosen.needs_pca else chosen
    try:
        return recorded_matrix(study, graph)
    except InputError:
        return None
