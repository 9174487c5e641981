from collections.abc import Iterable
from types import EllipsisType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._methods.counts.gene_scores import Randomness
from scale_tsne._options.checks import Seed, from_arguments, names_from
from scale_tsne._options.gene_scores import GeneScoreOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.gene_scores import ScoreGenes
from scale_tsne._study.features.places import with_word_on_expression

from ._accessors import layer_to_read

if TYPE_CHECKING:
    from distributed import Client


def score_genes(
    adata: AnnData,
    gene_list: str | Iterable[str],
    *,
    ctrl_as_ref: bool = True,
    ctrl_size: int = 50,
    gene_pool: Iterable[str] | None = None,
    n_bins: int = 25,
    score_name: str | None = None,
    random_state: Seed = 0,
    rng: Seed | EllipsisType = ...,
    copy: bool = False,
    use_raw: bool | None = None,
    layer: str | None = None,
    use: object = None,
    out: str | bool = False,
    values: StatedKind | None = None,
    target_sum: float | None = None,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
) -> AnnData | pd.Series | None:
    """Score each cell for a set of genes, in counts that may stay on disk.

    The score is the mean of those genes, less that of control genes of like expression. It is that
    of `scanpy.tl.score_genes` on `get.normalized(adata, target_sum=None)`, with the same controls
    for the same seed. One pass finds every gene's mean, and a second scores the cells. Packed
    counts are read from their file once for both, if there is room to keep them.

    Args:
        adata: An AnnData: in memory, backed, or lazy.
        gene_list: The genes, by symbol or ID. Those that are not there are left out with a warning.
        ctrl_as_ref: Let the scored genes take part in the draw of the controls. Either way they do
            not become controls.
        ctrl_size: How many controls are drawn from each bin that has a scored gene.
        gene_pool: The genes to draw from, which must include the scored ones. By default all.
        n_bins: The number of bins of mean expression.
        score_name: The column of `obs`. By default `"score"`.
        random_state: The seed, which draws as scanpy's `random_state` does.
        rng: A seed that draws as newer scanpy's `rng` does.
        copy: Return a copy with the result, and leave `adata` as it is.
        use_raw: Whether to score `.raw`. By default the matrix that `tl.markers` tests.
        layer: The layer to score.
        use: scanpy's newer way to name the matrix: `"layers.counts"`, `"X"`, or anndata's accessor.
        out: scanpy's newer way to name the column: `"obs.NAME"`. With `True` the scores are
            returned, and nothing is written.
        values: What the matrix holds, as in `read`.
        target_sum: Each cell's total after normalising, as in `markers`.
        n_jobs: The number of threads.
        client: A `distributed.Client` for the passes. By default the current one, or threads if
            there is none.
        progress: As in `tsne`.
        memory: A budget, as in `tsne`.
        scratch: Where counts wait that the budget cannot hold.

    Returns:
        `None`, unless `copy` or `out` is `True`. It writes the scores to `obs[score_name]`.

    Examples:
        >>> scale_tsne.tl.score_genes(adata, ["ISG15", "IFI6", "MX1"], score_name="interferon")
    """
    only_returns = out is True
    study = study_of(adata, copy and not only_returns)
    layer = layer_to_read(use, layer)
    options = from_arguments(
        GeneScoreOptions,
        locals(),
        gene_list=names_from(gene_list, "gene_list"),
        gene_pool=None if gene_pool is None else names_from(gene_pool, "gene_pool"),
        score_name=_column_to_write(out, score_name),
    )
    step = ScoreGenes(options, _randomness(random_state, rng))
    study = with_word_on_expression(study, values, layer, use_raw)
    made = call(
        study,
        [step],
        n_jobs,
        client,
        progress,
        memory=memory,
        scratch=scratch,
        write=not only_returns,
    )
    if only_returns:
        return made.column("obs", options.score_name).set_axis(adata.obs_names)
    return study.adata if copy else None


def _column_to_write(out: object, score_name: str | None) -> str:
    if isinstance(out, bool):
        return "score" if score_name is None else score_name
    if score_name is not None:
        raise InputError("`out` and `score_name` both name the result. Pass only one.")
    if not (isinstance(out, str) and out.startswith("obs.")):
        raise InputError(
            f"`out={out!r}` is not offered. Write 'obs.NAME', or True to have the scores returned."
        )
    return out.removeprefix("obs.")


def _randomness(random_state: Seed, rng: Seed | EllipsisType) -> Randomness:
    """As in scanpy, one number draws other genes as `rng` than as `random_state`."""
    seed = random_state if rng is ... else rng
    if isinstance(seed, np.random.RandomState):
        return seed
    try:
        if rng is ... and isinstance(seed, int | np.integer):
            return np.random.RandomState(seed)
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        name = "random_state" if rng is ... else "rng"
        raise InputError(f"`{name}={seed!r}` should be a whole number from 0 to 2**32.") from None
