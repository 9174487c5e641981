from collections.abc import Sequence
from typing import Any, Literal

from anndata import AnnData

from .._errors import InputError
from .._options.analysis import GraphOptions
from .._options.checks import seed_from, validated
from .._options.maps import make_options
from .._progress.display import open_display
from .._runtime.events import Listener
from .._runtime.run import start_run
from .._slots.neighbors import make_graph
from .._slots.objects import check_annotated
from .._slots.representation import say_if_corrected


def neighbors(
    adata: AnnData,
    n_neighbors: int = 15,
    n_pcs: int | None = None,
    *,
    use_rep: str | None = None,
    knn: Literal[True] = True,
    method: Literal["umap"] = "umap",
    metric: str = "euclidean",
    random_state: Any = 0,
    key_added: str | None = None,
    copy: bool = False,
    correct: str | Sequence[str] | None = None,
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto",
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
) -> AnnData | None:
    """Compute the neighbour graph of `scanpy.pp.neighbors` with our search, for Leiden, PAGA and UMAP to run on.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No file is written to.
        n_neighbors: The size of a neighbourhood. As in scanpy, the cell itself counts.
        n_pcs: Use only this many columns of a representation in `obsm`; 0 means `X`.
        use_rep: The matrix to search, chosen by default as in `tl.tsne`.
        knn: Only scanpy's default is offered.
        method: Only scanpy's default is offered.
        metric: As in `tl.tsne`, but not `"precomputed"`.
        random_state: It is recorded, for scanpy's sake. The graph depends on the data alone.
        key_added: The key in `uns`; those in `obsp` then begin with it and an underscore.
        copy: Return a copy with the result, and leave `adata` as it is.
        correct: Columns of `obs` whose batch effects Harmony removes first, as in `tl.tsne`.
        neighbors: The search, as in `tl.tsne`.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search. By default the current one, or threads if there is none.
        progress: As in `tl.tsne`.

    Returns:
        `None`, unless `copy` is `True`. It writes each cell's distances to its `n_neighbors - 1` nearest to
        `obsp["distances"]`, UMAP's symmetric weights to `obsp["connectivities"]`, and the options to
        `uns["neighbors"]`.
    """
    check_annotated(adata)
    if not knn or method != "umap" or metric == "precomputed":
        raise InputError(
            "Only `knn=True` with `method='umap'`, on the cells' values, is offered. For others, use scanpy's."
        )
    graph = validated(GraphOptions, {"n_neighbors": n_neighbors})
    options = make_options(
        n_pcs=n_pcs,
        use_rep=use_rep,
        metric=metric,
        random_state=seed_from(random_state),
        key_added=key_added,
        neighbors=neighbors,
    )
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    with open_display(progress, adata) as display:
        used = make_graph(adata, graph.n_neighbors, correct, options, start_run(n_jobs, client, display))
    say_if_corrected(adata, used, progress)
    return adata if copy else None
