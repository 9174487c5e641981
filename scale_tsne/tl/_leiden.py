from collections.abc import Sequence
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.matrix.containers import Block
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._options.analysis import LeidenOptions
from scale_tsne._options.checks import Seed, from_arguments, seed_from
from scale_tsne._options.counts import AS_THE_STUDY
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.not_offered import NotOffered, refuse_not_offered
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.graph import ProvideGraph
from scale_tsne._steps.optional.leiden import FindClusters
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._steps.step import Step
from scale_tsne._steps.subclusters import ClusterLineage
from scale_tsne._study.features.places import with_word
from scale_tsne._study.graphs import USUAL_KEY, current_graph, has_foreign_graph
from scale_tsne._study.study import Study

if TYPE_CHECKING:
    from distributed import Client

_OF_ITS_LIBRARIES = NotOffered("The algorithm is our own; for igraph's options, use scanpy's.")
_NOT_OFFERED = {
    "out": NotOffered("Name the column with `key_added`.", (False,)),
    "use": NotOffered("Name the graph with `neighbors_key` or `obsp`."),
    # scanpy hands these to igraph or leidenalg.
    "beta": _OF_ITS_LIBRARIES,
    "initial_membership": _OF_ITS_LIBRARIES,
    "max_comm_size": _OF_ITS_LIBRARIES,
    "node_sizes": _OF_ITS_LIBRARIES,
    "node_weights": _OF_ITS_LIBRARIES,
    "objective_function": NotOffered("Only modularity is offered.", ("modularity",)),
}


def leiden(
    adata: AnnData,
    resolution: float | Sequence[float] = 1,
    *,
    restrict_to: tuple[str, Sequence[str]] | None = None,
    random_state: Seed = 0,
    rng: Seed | EllipsisType = ...,
    key_added: str | None = None,
    adjacency: Block | None = None,
    directed: bool | None = None,
    use_weights: bool = True,
    n_iterations: int = 2,
    partition_type: None = None,
    neighbors_key: str | None = None,
    obsp: str | None = None,
    copy: bool = False,
    flavor: Literal["igraph", "leidenalg", "networkit"] | None = None,
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **of_scanpy: object,
) -> AnnData | None:
    """Cluster the cells by the Leiden algorithm (Traag et al. 2019), in place of
    `scanpy.tl.leiden`.

    Every cluster is connected in the graph, and the clusters are the same on any number of threads.
    Where the object has no graph, or only one of other cells or older PCs, `pp.neighbors` runs
    first. After a correction, a line names the clusters that are nearly all of one sample, or of
    one value of a column that describes the samples, such as a condition.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No file is written to.
        resolution: A higher one gives more clusters. Several give a column each, such as
            `leiden_0.5`.
        restrict_to: A column of `obs` and some of its values. Only those cells are clustered, into
            `leiden_R`, where the others keep their values. If the study's PCs are ours, those cells
            get their own genes, PCs, correction and graph by its recipe, none of which is kept.
            Other values, such as intensities, get a new graph. A graph that you name is cut down to
            those cells as in scanpy, and so is one that another tool made of its own PCs.
        random_state: The seed.
        rng: Another name for `random_state`.
        key_added: The column in `obs`, and the key in `uns`. By default `"leiden"`.
        adjacency: A matrix of the cells' similarities, in place of the stored graph.
        directed: It is ignored: an edge joins its two cells both ways.
        use_weights: Whether the edges' weights count.
        n_iterations: How often the algorithm runs, each time from its last result. With -1, until
            it gains nothing.
        partition_type: Only modularity is offered.
        neighbors_key: The key in `uns` of the graph.
        obsp: The key in `obsp` of a matrix of similarities.
        copy: Return a copy with the result, and leave `adata` as it is.
        flavor: It is ignored, so that calls for scanpy run as they are.
        values: What `X` holds, as in `read`, for a graph that has to be made from it.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search, if there is one to make.
        progress: As in `tsne`.
        memory: A budget, as in `tsne`.
        scratch: Where rows wait that the budget cannot hold.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        `None`, unless `copy` is `True`. It writes the clusters to `obs["leiden"]`, numbered by size
        from `"0"`, and the options and the modularity to `uns["leiden"]`.

    Examples:
        >>> scale_tsne.tl.leiden(adata, resolution=[0.5, 1])
        >>> scale_tsne.pl.tsne(adata, color="leiden_0.5")
        >>> scale_tsne.tl.leiden(adata, 0.5, restrict_to=("leiden_0.5", ["0"]))
    """
    refuse_not_offered(of_scanpy, _NOT_OFFERED, locals())
    if partition_type is not None:
        raise InputError("Only modularity is offered. Leave `partition_type` out, or use scanpy's.")
    if sum(each is not None for each in (adjacency, obsp, neighbors_key)) > 1:
        raise InputError(
            "`adjacency`, `obsp` and `neighbors_key` each give the graph. Pass only one."
        )
    options = from_arguments(
        LeidenOptions,
        locals(),
        key_added=key_added or "leiden",
        restrict_to=_choice(restrict_to),
        random_state=seed_from(random_state if rng is ... else rng),
    )

    study = with_word(study_of(adata, copy), values)
    steps = _steps(study, FindClusters(options, obsp or adjacency, use_weights))
    call(study, steps, n_jobs, client, progress, memory=memory, scratch=scratch)
    return study.adata if copy else None


def _choice(restrict_to: object) -> dict[str, object] | None:
    if restrict_to is None:
        return None
    if not (isinstance(restrict_to, tuple | list) and len(restrict_to) == 2):
        raise InputError("`restrict_to` takes a column and its values, as in ('leiden', ['0']).")
    column, values = restrict_to
    return {"column": column, "values": values}


def _steps(study: Study, clustering: FindClusters) -> list[Step]:
    options = clustering.options
    if clustering.adjacency is not None or options.neighbors_key:
        return [clustering]
    if options.restrict_to:
        return [ClusterLineage(clustering)]
    if key := _stored_graph(study):
        return [replace(clustering, options=options.replacing(neighbors_key=key))]
    steps, (search,) = before_a_search(study, [MapOptions()], AS_THE_STUDY)
    return [*steps, ProvideGraph(search, [search]), clustering]


def _stored_graph(study: Study) -> str | None:
    """A current one, or else another tool's: how that was made may be beyond us to repeat."""
    if key := current_graph(study, MapOptions()):
        return key
    return USUAL_KEY if has_foreign_graph(study) else None
