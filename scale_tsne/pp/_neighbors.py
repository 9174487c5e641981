from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._errors import InputError
from scale_tsne._options.analysis import GraphOptions
from scale_tsne._options.checks import Seed, from_arguments, seed_from
from scale_tsne._options.counts import batches_from, strength_from
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.not_offered import OF_NEIGHBORS, refuse_not_offered
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.graph import MakeGraph
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._study.features.places import with_word
from scale_tsne._study.graphs import USUAL_KEY

if TYPE_CHECKING:
    from distributed import Client


def neighbors(
    adata: AnnData,
    n_neighbors: int = 15,
    n_pcs: int | None = None,
    *,
    use_rep: str | None = None,
    knn: Literal[True] = True,
    method: Literal["umap"] = "umap",
    metric: str | None = "euclidean",
    random_state: Seed = 0,
    rng: Seed | EllipsisType = ...,
    key_added: str | None = None,
    copy: bool = False,
    correct: str | Sequence[str] | Literal[False] | None = None,
    correct_strength: float | None = None,
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto",
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    **of_scanpy: object,
) -> AnnData | None:
    """Compute the neighbour graph of `scanpy.pp.neighbors` with our search, for Leiden, PAGA and
    UMAP to run on.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No file is written to.
        n_neighbors: The size of a neighbourhood. As in scanpy, the cell itself counts.
        n_pcs: Use only this many columns of a representation in `obsm`; 0 means `X`.
        use_rep: The matrix to search, chosen by default as in `tl.tsne`.
        knn: Only scanpy's default is offered.
        method: Only scanpy's default is offered.
        metric: As in `tl.tsne`, but not `"precomputed"`.
        random_state: It is recorded, for scanpy's sake. The graph depends on the data alone.
        rng: Another name for `random_state`.
        key_added: The key in `uns`; those in `obsp` then begin with it and an underscore.
        copy: Return a copy with the result, and leave `adata` as it is.
        correct: Columns of `obs` with the batches for Harmony, which runs first, as in `tl.tsne`.
        correct_strength: As in `pp.pca_from_counts`.
        neighbors: The search, as in `tl.tsne`.
        values: What `X` holds, as in `read`.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search. By default the current one, or threads if
            there is none.
        progress: As in `tl.tsne`.
        **of_scanpy: scanpy's other arguments are refused by name, with the remedy.

    Returns:
        `None`, unless `copy` is `True`. It writes each cell's distances to its `n_neighbors - 1`
        nearest to `obsp["distances"]`, UMAP's symmetric weights to `obsp["connectivities"]`, and
        the options to `uns["neighbors"]`.

    Examples:
        >>> scale_tsne.pp.neighbors(adata, n_neighbors=20)
    """
    refuse_not_offered(of_scanpy, OF_NEIGHBORS, locals())
    if not knn or method != "umap" or metric == "precomputed":
        raise InputError(
            "Only `knn=True` with `method='umap'`, on the cells' values, is offered. For others, "
            "use scanpy's."
        )
    graph = from_arguments(GraphOptions, locals())
    seed = seed_from(random_state if rng is ... else rng)
    options = from_arguments(MapOptions, locals(), metric=metric or ..., random_state=seed)
    study = with_word(study_of(adata, copy), values)
    # Its key tells the steps before it which record it will replace.
    search = options.replacing(key_added=key_added or USUAL_KEY)
    steps, (search,) = before_a_search(
        study, [search], batches_from(correct), strength_from(correct_strength), follow_graph=False
    )
    steps.append(MakeGraph(graph.n_neighbors, search.replacing(key_added=key_added), [search]))
    call(study, steps, n_jobs, client, progress)
    return study.adata if copy else None
