import warnings
from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

import numpy as np
from anndata import AnnData
from numpy.typing import ArrayLike

from scale_tsne._display.progress.display import Progress
from scale_tsne._engine.storage.paths import AnyPath
from scale_tsne._errors import InputError
from scale_tsne._options.checks import Seed, from_arguments, seed_from
from scale_tsne._options.counts import batches_from, strength_from
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.values import StatedKind
from scale_tsne._steps.calling import call, study_of
from scale_tsne._steps.maps import MakeMaps
from scale_tsne._steps.preparing import before_a_search
from scale_tsne._study.anndata.selection import spread_rows
from scale_tsne._study.features.places import with_word

from ._accessors import key_to_read, key_to_write

if TYPE_CHECKING:
    from distributed import Client


def tsne(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    n_components: Literal[2, 3] = 2,
    use_rep: str | None = None,
    use: object = None,
    perplexity: float | tuple[float, ...] = 30,
    metric: str = "euclidean",
    early_exaggeration: float | None = None,
    learning_rate: float | Literal["auto"] = "auto",
    random_state: Seed = 0,
    rng: Seed | EllipsisType = ...,
    use_fast_tsne: bool = False,
    n_jobs: int | None = None,
    key_added: str | None = None,
    out: object = False,
    copy: bool = False,
    schedule: Literal["auto", "fast", "classic"] = "auto",
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto",
    init: str | ArrayLike = "pca",
    max_iter: int | None = None,
    exaggeration: float | None = None,
    dof: float = 1.0,
    distance_weight: float = 0.0,
    recipe: Literal["atlas"] | None = None,
    neighbors_key: str | None = None,
    affinities_key: str | None = None,
    values: StatedKind | None = None,
    client: "Client | None" = None,
    progress: Progress = None,
    color: str | None = None,
    checkpoint: AnyPath | None = None,
    correct: str | Sequence[str] | Literal[False] | None = None,
    correct_strength: float | None = None,
    memory: int | str | None = None,
    scratch: AnyPath | None = None,
    **unknown: object,
) -> AnnData | np.ndarray | None:
    """Compute a t-SNE map. It takes every argument of `scanpy.tl.tsne`, with the same meaning.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No file is written to.
        n_pcs: Use only this many columns of the representation; 0 means `X`.
        n_components: 2 or 3 axes.
        use_rep: `"X"`, or a key of `obsm` or `layers`. By default `X` up to 50 variables, and
            otherwise the PCs, which are computed if they are missing.
        use: scanpy's newer way to name the matrix: `"obsm.X_pca"`, `"layers.scaled"`, `"X"`, or
            anndata's accessor.
        perplexity: About how many neighbours each cell keeps close. Several values, such as
            `(30, 300)`, are averaged, which keeps more of the global structure.
        metric: `"euclidean"`, `"cosine"`, `"correlation"` and `"manhattan"` are the fast ones.
            `"jaccard"` and others are searched by scikit-learn or pynndescent. With `"precomputed"`
            the matrix holds the distances.
        early_exaggeration: The factor on attraction in the first steps. By default 12, falling to 4
            between 200,000 and a million cells; none when `init` names a finished map.
        learning_rate: A number is a constant rate in scanpy's units, on the classic schedule.
        random_state: An integer, `None`, a `RandomState` or a `Generator`.
        rng: Another name for `random_state`.
        use_fast_tsne: Accepted for scanpy's sake, and ignored.
        n_jobs: The number of threads. By default all that the process may use.
        key_added: The key in `obsm` and in `uns`.
        out: scanpy's newer way to name the result: `"obsm.KEY"` or anndata's accessor. With `True`
            the coordinates are returned, and nothing is written.
        copy: Return a copy with the result, and leave `adata` as it is.
        schedule: `"classic"` is the full P and the usual 250 + 500 steps; `"fast"` thins P and
            takes fewer steps. `"auto"` is classic up to 3,000 cells, and turns evenly into the fast
            one by 10,000.
        neighbors: The search. `"auto"` is exact for small inputs, and otherwise buckets or
            pynndescent.
        init: `"pca"` (untangled in large maps), `"random"`, `"spectral"`, an array, or a key of
            `obsm`. The key of a t-SNE map continues from it; any other start is shrunk and unfolded
            anew.
        max_iter: The number of steps, the exaggerated ones included.
        exaggeration: The factor on attraction in the last phase; above 1, clusters are more
            compact. By default 1.
        dof: The tail of the map's kernel. Below 1 it is heavier, and splits clusters more finely.
        distance_weight: From 0 to 1, how strongly the distances between clusters follow those in
            the data. 0 is plain t-SNE, and 0.3 is a good choice.
        recipe: `"atlas"` starts from a multi-scale map of a sample, and refines it with
            exaggeration 4.
        neighbors_key: Use the graph that `scanpy.pp.neighbors`, BBKNN or the like stored under this
            key of `uns`.
        affinities_key: Lay out the P that `pp.affinities` stored under this key.
        values: What `X` holds, as in `read`.
        client: A `distributed.Client` for the search. By default the current one, or threads if
            there is none.
        progress: By default a widget in a notebook and a bar in a terminal. `False` is silent. A
            callable receives events, and may return `True` to end the descent. An event has a
            `stage`, a `note`, and the counts `done` and `total`. During the layout it also has
            `kl`, and `positions`, a function from row numbers to their present places. `workers`
            and `dashboard` describe a Dask client.
        color: A column of `obs`, or a gene, that colours the widget's picture.
        checkpoint: A folder in which to save the work as it goes. The same call then continues from
            it.
        correct: Columns of `obs` with the batches for Harmony, which runs first, as for
            the markers of several tubes. For raw counts, pass it to `pp.pca_from_counts`. `False`
            ignores an earlier correction.
        correct_strength: As in `pp.pca_from_counts`.
        memory: A budget for the run, such as `"8GB"`, beside what `adata` holds. By default what
            the machine, the cgroup or the job allows. What does not fit is spilled to disk; the map
            is the same.
        scratch: The folder to spill to. By default the checkpoint's, or else the working folder.

    Returns:
        `None`, unless `copy` or `out` is `True`. It writes the coordinates to `obsm["X_tsne"]`, and
        to `uns["tsne"]` the options really used (`params`), `kl_divergence`, `search_recall`,
        `n_iter`, `stopped_early`, `n_distinct`, `seconds` for each stage, any `warnings`, and what
        the map was made from. A run that continued from a checkpoint also has
        `continued_from_step`, and its `seconds` are only those since then. Given the same matrix
        and start, the options in `params` make the same map again; `perplexity_used` is there if P
        had another.

    Examples:
        >>> scale_tsne.tl.tsne(adata, perplexity=50, color="cell_type")
    """
    study = with_word(study_of(adata, copy), values)
    start = None if isinstance(init, str) else init
    options = from_arguments(
        MapOptions,
        locals(),
        use_rep=key_to_read(adata, use, use_rep),
        key_added=key_to_write(out, key_added),
        random_state=seed_from(random_state if rng is ... else rng),
        init=init if isinstance(init, str) else "random",
        **unknown,
    )
    if use_fast_tsne:
        warnings.warn("use_fast_tsne has no effect; leave it out.", FutureWarning, stacklevel=2)
    only_returns = out is True
    if only_returns and (copy or correct):
        raise InputError(
            "out=True only returns the coordinates. Pass only one of it, `copy` and `correct`."
        )
    steps, maps = before_a_search(
        study, [options], batches_from(correct), strength_from(correct_strength)
    )
    steps.append(MakeMaps(maps, start, replaces_only_maps=not only_returns))
    made = call(
        study,
        steps,
        n_jobs,
        client,
        progress,
        shown=options,
        write=not only_returns,
        memory=memory,
        scratch=scratch,
        checkpoint=checkpoint,
        color=color,
    )
    if only_returns:
        places = made.obsm[options.obsm_key]
        return places if made.rows is None else spread_rows(places, made.rows, study.n_obs)
    return study.adata if copy else None
