from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._options.checks import from_arguments
from scale_tsne._options.counts import AS_THE_STUDY
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.affinities import MakeAffinities
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._study.features.places import with_word

if TYPE_CHECKING:
    from distributed import Client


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
    values: StatedKind | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
) -> None:
    """Compute the joint probabilities P once, so that `tl.tsne(adata, affinities_key=...)` can try
    many layouts.

    The other arguments are those of `tl.tsne`. The cells may be reordered afterwards, but not
    subset.

    Args:
        key_added: The key in `obsp` and in `uns`.

    Returns:
        `None`. It writes P, which is symmetric and sums to 1, to `obsp["affinities"]`, and its
        record to `uns["affinities"]`. Of identical cells only the first has entries;
        `obsp["affinities_copies"]` then links the others to it.

    Examples:
        >>> scale_tsne.pp.affinities(adata)
        >>> scale_tsne.tl.tsne(adata, affinities_key="affinities", dof=0.7)
    """
    # With a spectral start, no matrix is read beside a stored graph.
    options = from_arguments(MapOptions, locals(), init="spectral")
    study = with_word(study_of(adata), values)
    steps, (options,) = before_a_search(study, [options], AS_THE_STUDY)
    call(study, [*steps, MakeAffinities(options)], n_jobs, client, progress)
