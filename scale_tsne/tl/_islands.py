from typing import TYPE_CHECKING

import pandas as pd
from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.optional.islands import FindIslands
from scale_tsne._steps.pcs.left_out import leaving_out_empty_cells
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.maps import map_key

if TYPE_CHECKING:
    from distributed import Client


def islands(
    adata: AnnData,
    key: str | None = None,
    *,
    use_rep: str | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
) -> pd.DataFrame:
    """Find the pieces that the eye sees in a map, and tell which of them are joined in the data.

    Two islands lie at least a hundredth of the map's width apart, or more among few cells. They are
    joined if three cells or more of each are mutual neighbours, among their 14 nearest in the data,
    of cells of the other. Such a gap is the map's doing, or thinner in the data than it looks.
    `pl.tsne(links=True)` draws the joins.

    Args:
        adata: An object with a 2-D map and the representation that it was made from.
        key: The `key_added` that the map was made with, or any key of `obsm` with two columns, such
            as `"X_umap"`.
        use_rep: The representation to compare with. By default the one in the map's record.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the search.
        progress: As in `tsne`.

    Returns:
        A row for each pair of joined islands, the strongest first, with `island`, `joined_to`, and
        `cells`, the number of cells on both sides that join them. Above 200,000 cells, they are
        counted in a sample of about that size. It writes `obs["tsne_island"]`, in which `"0"` is
        the largest and stray cells belong to the nearest, and the links to `uns["tsne_islands"]`.
        For another map, its key takes the place of `tsne`.

    Examples:
        >>> links = scale_tsne.tl.islands(adata)
        >>> scale_tsne.pl.tsne(adata, color="tsne_island", links=True)
    """
    study = study_of(adata)
    key = map_key(study, key)
    steps = [*leaving_out_empty_cells(study), FindIslands(key, use_rep)]
    made = call(study, steps, n_jobs, client, progress)
    found = stored_islands(made, key)
    assert found is not None
    return found.table
