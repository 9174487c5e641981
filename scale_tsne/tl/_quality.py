from typing import Any

from anndata import AnnData

from .._anndata.objects import check_annotated
from .._anndata.quality import score_map
from .._runtime.run import start_run


def quality(
    adata: AnnData,
    *,
    labels: str | None = None,
    key: str | None = None,
    use_rep: str | None = None,
    n_jobs: int | None = None,
    client: Any = None,
) -> dict[str, float]:
    """Score how well a map keeps the data's structure, as a whole and cell by cell.

    Args:
        adata: An object with a map and the representation that it was made from.
        labels: A column of `obs` with the cells' classes.
        key: The `key_added` that the map was made with, or any key of `obsm` with two or three columns.
        use_rep: The representation to compare with. By default the one in the map's record.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search.

    Returns:
        Scores for which 1 is best, also written to `uns["tsne_quality"]`. `neighbor_recall` is the share of a cell's 10
        nearest that are its 10 nearest in the map too, over 2,000 cells. `distance_correlation` is Spearman's, between
        the distances of 1,000 cells. With labels, `class_preservation` is the same share for the classes' means and
        their nearest quarter of the classes. In `obs["tsne_quality"]` each cell gets the share of its 10 nearest that
        stay within the nearest 1% of the map: plot it to see where the map misleads.
    """
    check_annotated(adata)
    return score_map(adata, key, use_rep, labels, start_run(n_jobs, client))
