from collections.abc import Sequence
from typing import Any, Literal

from anndata import AnnData

from .._options.maps import make_options
from .._pipeline.affinities import joint_matrix
from .._progress.display import open_display
from .._runtime.events import Listener
from .._runtime.run import start_run
from .._slots.graphs import store_affinities
from .._slots.maps import open_source
from .._slots.objects import check_annotated
from .._slots.representation import say_if_corrected
from .._slots.results import open_for_results


def affinities(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    use_rep: str | None = None,
    perplexity: float | Sequence[float] = 30,
    metric: str = "euclidean",
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto",
    neighbors_key: str | None = None,
    key_added: str = "affinities",
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
) -> None:
    """Compute the joint probabilities P once, so that `tl.tsne(adata, affinities_key=...)` can try many layouts.

    The other arguments are those of `tl.tsne`. The cells may be reordered afterwards, but not subset.

    Args:
        key_added: The key in `obsp` and in `uns`.

    Returns:
        `None`. It writes P, which is symmetric and sums to 1, to `obsp["affinities"]`, and its record to
        `uns["affinities"]`. Of identical cells only the first has entries; `obsp["affinities_copies"]` then links the
        others to it.
    """
    check_annotated(adata)
    options = make_options(
        n_pcs=n_pcs,
        use_rep=use_rep,
        perplexity=perplexity,
        metric=metric,
        neighbors=neighbors,
        neighbors_key=neighbors_key,
        key_added=key_added,
        init="spectral",  # no start is needed, so no matrix is read beside a stored graph
    )
    with open_display(progress, adata) as display:
        run = start_run(n_jobs, client, display)
        source, params, computed = open_source(adata, [options], run)
        p, copy_of, record = joint_matrix(source, options, run)
    open_for_results(adata, computed)
    record["params"] |= params
    store_affinities(adata, key_added, p, copy_of, record)
    say_if_corrected(adata, params.get("use_rep"), progress)
