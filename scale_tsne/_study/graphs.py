"""Which stored graph a step takes."""

from collections.abc import Mapping

import scipy.sparse as sp

from scale_tsne._errors import InputError, suggest
from scale_tsne._methods.embedding.sharing import SharedSearch
from scale_tsne._options.maps import MapOptions

from .current import current_correction, is_current, is_ours, is_overtaken, refuse_if_stale
from .records.model import StoredGraph
from .records.reading import our_records, read_record
from .study import Study

USUAL_KEY = "neighbors"
_OUR_KEY = "tsne_neighbors"  # where another tool's graph has the usual one


def matrix_keys(key: str | None) -> tuple[str, str]:
    """Where scanpy puts the distances and the connectivities of the graph with this `key_added`."""
    prefix = "" if key is None else f"{key}_"
    return f"{prefix}distances", f"{prefix}connectivities"


def read_graph(study: Study, key: str) -> StoredGraph | None:
    """With the keys of its matrices, which some tools leave out."""
    graph = read_record(study, key, StoredGraph)
    if graph is None:
        return None
    distances, connectivities = matrix_keys(None if key == USUAL_KEY else key)
    return graph.replacing(
        distances_key=graph.distances_key or distances,
        connectivities_key=graph.connectivities_key or connectivities,
    )


def named_graph(study: Study, key: str) -> StoredGraph:
    """The graph that uns[key] describes, or obsp[key] itself. A stale one is refused."""
    bare = StoredGraph(distances_key=key, connectivities_key=f"{key}_connectivities")
    graph = read_graph(study, key) or bare
    if graph.distances_key not in study.obsp:
        known = [
            name
            for name, entry in study.uns.items()
            if isinstance(entry, Mapping) and "distances_key" in entry and name != key
        ]
        raise InputError(
            f"There is no neighbour graph {key!r}; `pp.neighbors` makes one. {suggest(key, known)}"
        )
    refuse_if_stale(study, graph, f"The neighbour graph {key!r}", "`pp.neighbors`")
    return graph


def named_affinities(study: Study, key: str) -> StoredGraph:
    """The record of the P that pp.affinities stored. A stale one is refused."""
    record = read_record(study, key, StoredGraph)
    if record is None or record.step != "affinities" or key not in study.obsp:
        known = [name for name, _ in our_records(study, "affinities") if name in study.obsp]
        raise InputError(
            f"There are no affinities {key!r}; `pp.affinities` makes them. {suggest(key, known)}"
        )
    refuse_if_stale(study, record, f"The matrix of affinities {key!r}", "`pp.affinities`")
    return record


def current_graph(study: Study, search: MapOptions) -> str | None:
    """The key of a current graph of the matrix that this search would take."""
    for key in (USUAL_KEY, _OUR_KEY):
        graph = read_graph(study, key)
        if graph is None or not {graph.distances_key, graph.connectivities_key} <= set(study.obsp):
            continue
        if not _answers(study, graph, search) or _has_newer_matrix(study, key, graph):
            continue
        if is_current(study, graph):
            return key
    return None


def _answers(study: Study, graph: StoredGraph, search: MapOptions) -> bool:
    """Whether the graph has all that the search asks for."""
    if wanted := search.use_rep or study.defaults.use_rep:
        searched = graph.use_rep or "X_pca"
        if wanted != searched or study.is_new(f"obsm/{wanted}"):
            return False
    width = graph.made_from.fingerprint.width if graph.made_from else graph.params.n_pcs
    if search.n_pcs and search.n_pcs != width:
        return False
    return search.metric in ("euclidean", graph.params.metric)


def _has_newer_matrix(study: Study, key: str, graph: StoredGraph) -> bool:
    if key == USUAL_KEY:
        return is_overtaken(study, graph)
    correction = current_correction(study)
    return correction is not None and graph.use_rep not in correction.matrices


def has_foreign_graph(study: Study) -> bool:
    """Whether the usual graph is another tool's, and no older than our PCs."""
    graph = read_graph(study, USUAL_KEY)
    if graph is None or graph.step or graph.distances_key not in study.obsp:
        return False
    return not is_overtaken(study, graph)


def free_graph_key(study: Study) -> str:
    """Another tool's graph stays."""
    is_taken = study.has(f"uns/{USUAL_KEY}") or study.has("obsp/connectivities")
    return _OUR_KEY if is_taken and not is_ours(study, f"uns/{USUAL_KEY}") else USUAL_KEY


def attach_search(connectivities: sp.csr_matrix, search: SharedSearch | None) -> None:
    """Let a graph carry what its search found for a map. It is never saved or copied."""
    connectivities.shared_search = search


def attached_searches(study: Study) -> list[SharedSearch]:
    searches = (getattr(graph, "shared_search", None) for graph in study.obsp.values())
    return [search for search in searches if isinstance(search, SharedSearch)]
