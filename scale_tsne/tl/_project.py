from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from .._anndata.objects import check_annotated
from .._anndata.projection import project_onto
from .._options.maps import make_options
from .._progress.display import open_display
from .._runtime.events import Listener
from .._runtime.run import start_run


def project(
    query: AnnData,
    reference: AnnData,
    *,
    labels: str | Sequence[str] | None = None,
    key: str | None = None,
    key_added: str | None = None,
    use_rep: str | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
) -> None:
    """Place new cells on a finished map, which does not move. A cell's result does not depend on the other new cells.

    Args:
        query: The new cells. They need the representation that the map was made from, in the same space; or raw
            counts, if the reference's PCs were made by `scale-tsne embed --counts`.
        reference: An object with a map and the representation that it was made from. It is not changed.
        labels: Columns of the reference's `obs` to transfer by a vote of each cell's nearest reference cells.
        key: The `key_added` that the reference's map was made with.
        key_added: The key to write in the query. By default the reference's.
        use_rep: Where the query keeps the representation, if not under the reference's key.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search.
        progress: As in `tsne`.

    Returns:
        `None`. It writes `obsm["X_tsne"]` and `uns["tsne"]` in the query, and in its `obs`: `tsne_distance`, which is
        about 1 for a cell like the reference's and higher for a type that the reference lacks; and for each label,
        `<label>_predicted` and `<label>_confidence`.
    """
    check_annotated(query, "query")
    check_annotated(reference, "reference")
    target = make_options(key_added=key_added or (None if key == "X_tsne" else key), use_rep=use_rep)
    names = [labels] if isinstance(labels, str) else list(labels or ())
    with open_display(progress, query) as display:
        project_onto(query, reference, key, target, names, start_run(n_jobs, client, display))
        display.finish(query.obsm[target.obsm_key], query.uns[target.uns_key])
