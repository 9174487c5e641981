import os
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from anndata import AnnData

from .._errors import InputError
from .._options.checks import one_line_errors, refuse_unknown, seed_from
from .._options.maps import Options
from .._progress.display import open_display
from .._runtime.events import Listener
from .._runtime.run import start_run
from .._slots.accessors import key_to_read, key_to_write
from .._slots.maps import make_maps
from .._slots.objects import check_annotated
from .._slots.representation import say_if_corrected
from .._slots.results import check_key

_UNSET: Any = object()


def tsne(
    adata: AnnData,
    n_pcs: int | None = None,
    *,
    n_components: Literal[2, 3] = 2,
    use_rep: str | None = None,
    use: Any = None,
    perplexity: float | tuple[float, ...] = 30,
    metric: str = "euclidean",
    early_exaggeration: float | None = None,
    learning_rate: float | Literal["auto"] = "auto",
    random_state: Any = 0,
    rng: Any = _UNSET,
    use_fast_tsne: bool = False,
    n_jobs: int | None = None,
    key_added: str | None = None,
    out: Any = False,
    copy: bool = False,
    schedule: Literal["auto", "fast", "classic"] = "auto",
    neighbors: Literal["auto", "exact", "buckets", "pynndescent"] = "auto",
    init: Any = "pca",
    max_iter: int | None = None,
    exaggeration: float | None = None,
    dof: float = 1.0,
    recipe: Literal["atlas"] | None = None,
    neighbors_key: str | None = None,
    affinities_key: str | None = None,
    client: Any = None,
    progress: bool | Listener | None = None,
    color: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    correct: str | Sequence[str] | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    **unknown: Any,
) -> Any:
    """Compute a t-SNE map. It takes every argument of `scanpy.tl.tsne`, with the same meaning.

    Args:
        adata: An AnnData or a MuData: in memory, backed, or lazy. No file is written to.
        n_pcs: Use only this many columns of the representation; 0 means `X`.
        n_components: 2 or 3 axes.
        use_rep: `"X"`, or a key of `obsm` or `layers`. By default `X` up to 50 variables, and otherwise the PCs, which
            are computed if they are missing.
        use: scanpy's newer way to name the matrix: `"obsm.X_pca"`, `"layers.scaled"`, `"X"`, or anndata's accessor.
        perplexity: About how many neighbours each cell keeps close. Several values, such as `(30, 300)`, are averaged,
            which keeps more of the global structure.
        metric: `"euclidean"`, `"cosine"`, `"correlation"` and `"manhattan"` are the fast ones. `"jaccard"` and others
            are searched by scikit-learn or pynndescent. With `"precomputed"` the matrix holds the distances.
        early_exaggeration: The factor on attraction in the first steps. By default 12, and none when `init` names a
            finished map.
        learning_rate: A number is a constant rate in scanpy's units, on the classic schedule.
        random_state: An integer, `None`, a `RandomState` or a `Generator`.
        rng: Another name for `random_state`.
        use_fast_tsne: Accepted for scanpy's sake, and ignored.
        n_jobs: The number of threads. By default all that the process may use.
        key_added: The key in `obsm` and in `uns`.
        out: scanpy's newer way to name the result: `"obsm.KEY"` or anndata's accessor. With `True` the coordinates are
            returned, and nothing is written.
        copy: Return a copy with the result, and leave `adata` as it is.
        schedule: `"classic"` is the full P and the usual 250 + 500 steps; `"fast"` thins P and takes fewer steps.
            `"auto"` is classic below 10,000 cells.
        neighbors: The search. `"auto"` is exact for small inputs, and otherwise buckets or pynndescent.
        init: `"pca"` (untangled, from 10,000 cells on), `"random"`, `"spectral"`, an array, or a key of `obsm`.
            The key of a t-SNE map continues from it; any other start is shrunk and unfolded anew.
        max_iter: The number of steps, the exaggerated ones included.
        exaggeration: The factor on attraction in the last phase; above 1, clusters are more compact. By default 1.
        dof: The tail of the map's kernel. Below 1 it is heavier, and splits clusters more finely.
        recipe: `"atlas"` starts from a multi-scale map of a sample, and refines it with exaggeration 4.
        neighbors_key: Use the graph that `scanpy.pp.neighbors`, BBKNN or the like stored under this key of `uns`.
        affinities_key: Lay out the P that `pp.affinities` stored under this key.
        client: A `distributed.Client` for the search. By default the current one, or threads if there is none.
        progress: By default a widget in a notebook and a bar in a terminal. `False` is silent. A callable receives
            events with `stage`, `done`, `total` and `kl`, and may return `True` to end the descent.
        color: A column of `obs`, or a gene, that colours the widget's picture.
        checkpoint: A folder in which to save the work as it goes. The same call then continues from it.
        correct: Columns of `obs` whose batch effects Harmony removes from the matrix first, as for the markers of
            several tubes. For raw counts, pass it to `pp.pca_from_counts`.
        memory: A budget for the run, such as `"8GB"`, beside what `adata` holds. By default what the machine, the
            cgroup or the job allows. What does not fit is spilled to disk; the map is the same.
        scratch: The folder to spill to. By default the checkpoint's, or else the temporary one.

    Returns:
        `None`, unless `copy` or `out` is `True`. It writes the coordinates to `obsm["X_tsne"]`, and to `uns["tsne"]`
        the options really used (`params`), `kl_divergence`, `search_recall` (also under its older
        name `neighbor_recall`), `n_iter`, `stopped_early`, `n_distinct`, `seconds` for each stage, any `warnings`,
        `format_version` and `package_version`.
    """
    check_annotated(adata)
    refuse_unknown(Options, unknown)
    with one_line_errors():
        options = Options(
            n_pcs=n_pcs,
            n_components=n_components,
            use_rep=key_to_read(adata, use, use_rep),
            perplexity=perplexity,
            metric=metric,
            early_exaggeration=early_exaggeration,
            learning_rate=learning_rate,
            random_state=seed_from(random_state if rng is _UNSET else rng),
            key_added=key_to_write(out, key_added),
            schedule=schedule,
            neighbors=neighbors,
            init=init if isinstance(init, str) else "random",
            max_iter=max_iter,
            exaggeration=exaggeration,
            dof=dof,
            recipe=recipe,
            neighbors_key=neighbors_key,
            affinities_key=affinities_key,
        )
    if use_fast_tsne:
        warnings.warn("use_fast_tsne has no effect; leave it out.", FutureWarning, stacklevel=2)
    if copy and out is True:
        raise InputError("copy=True returns an object and out=True the coordinates. Pass only one.")
    if correct and (out is True or neighbors_key or affinities_key or metric == "precomputed"):
        raise InputError("`correct` stores a corrected matrix and searches it, so it goes with no graph or `out=True`.")
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    run = start_run(n_jobs, client, None, checkpoint, memory=memory, scratch=scratch)
    with open_display(progress, adata, color, run.checkpoint) as display:
        run.listener = display
        if correct:
            from .._slots.correction import correct_batches

            check_key(adata, options.key_added)
            corrected = correct_batches(adata, correct, run, options.use_rep, options.n_pcs)
            options = options.model_copy(update={"use_rep": corrected.use_rep, "n_pcs": None})
        (result,) = make_maps(adata, [options], run, None if isinstance(init, str) else init, write=out is not True)
        display.finish(*result)
    say_if_corrected(adata, result.record.get("params", {}).get("use_rep"), progress)
    return result.coordinates if out is True else adata if copy else None
