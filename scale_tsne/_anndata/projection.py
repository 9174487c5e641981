"""Between two AnnData objects and the projection: match their representations, and transfer labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError, warn
from .._matrix.containers import first_columns
from .._matrix.rows import as_rows
from .._options.maps import Options, make_options
from .._pipeline.projection import Projection, check_widths, project
from .._runtime.run import Run
from .._version import __version__
from .representation import RECIPE_KEY, Chosen, find_matrix, recorded_key, table_column
from .results import read_map, write_map

_FAR = 3.0  # when most cells score above this, the two spaces are unlikely to be one


def mapped_matrix(adata: AnnData, params: Mapping[str, Any], use_rep: str | None = None) -> tuple[Chosen, Options]:
    """The matrix that a map was made from, and the options that a search in it needs."""
    if use_rep is None and params.get("metric") == "precomputed":
        raise InputError("This map was made from distances, not from the cells' values. Make it from a representation.")
    width = None if use_rep else params.get("n_features", params.get("n_pcs"))
    use_rep = use_rep or recorded_key(params)
    chosen = find_matrix(adata, use_rep, None if width is None else int(width))
    if chosen.needs_pca:
        raise InputError("The PCs that this map was made from are gone. Put them back in obsm['X_pca'].")
    metric, method = str(params.get("metric", "euclidean")), str(params.get("neighbors", "auto"))
    used = {"metric": "euclidean" if metric == "precomputed" else metric, "dof": params.get("dof", 1.0)}
    return chosen, make_options(neighbors="auto" if method == "stored" else method, **used)


def project_onto(
    query: AnnData, reference: AnnData, key: str | None, target: Options, labels: Sequence[str], run: Run
) -> None:
    places, params = read_map(reference, key)
    known, options = mapped_matrix(reference, params)
    columns = {label: pd.Categorical(table_column(reference, "obs", label)) for label in labels}
    if not query.n_obs:
        raise InputError("The query has no cells. Pass an object with at least one.")
    matrix, name = _matching_matrix(query, reference, known, target.use_rep, run)
    result = project(as_rows(matrix, name, run), as_rows(known.matrix, known.name, run), places, options, run)
    if np.median(result.distance) > _FAR:
        warn("Most query cells lie far from every reference cell. Check that both are in the same space.")

    used = {"use_rep": target.use_rep or known.use_rep, "n_features": known.n_features, "metric": options.metric}
    seconds = {stage: round(time, 3) for stage, time in run.seconds.items()}
    record = {"package_version": __version__, "params": used, "n_reference": reference.n_obs, "seconds": seconds}
    write_map(query, target, result.coordinates, record)
    query.obs[f"{target.uns_key}_distance"] = result.distance
    for label, column in columns.items():
        query.obs[f"{label}_predicted"], query.obs[f"{label}_confidence"] = _vote(column, result)
        if f"{label}_colors" in reference.uns:
            query.uns[f"{label}_predicted_colors"] = list(reference.uns[f"{label}_colors"])


def _matching_matrix(
    query: AnnData, reference: AnnData, known: Chosen, use_rep: str | None, run: Run
) -> tuple[Any, str]:
    if use_rep is None and known.use_rep == "X_pca" and RECIPE_KEY in reference.uns:
        from .counts import project_counts

        if "X_pca" not in query.obsm or not _same(query.uns.get(RECIPE_KEY), reference.uns[RECIPE_KEY]):
            return project_counts(query, reference, run)[:, : known.n_features], "projected counts"
    elif use_rep is None and known.use_rep in ("X_pca", "pca"):
        own = query.uns.get(RECIPE_KEY, query.uns.get("pca"))
        if own is not None and not _same(own, reference.uns.get("pca")):
            raise InputError(
                "The query's PCs come from a PCA of its own, so its axes are not the reference's. Put it through the "
                "reference's loadings, or integrate both, and name the result with use_rep."
            )
    chosen, whole = find_matrix(query, use_rep or known.use_rep, None), find_matrix(reference, known.use_rep, None)
    if chosen.n_features != known.n_features:
        check_widths(chosen.name, chosen.n_features, whole.n_features)
    by_variable = chosen.use_rep not in query.obsm and known.use_rep not in reference.obsm
    if by_variable and list(query.var_names[: known.n_features]) != list(reference.var_names[: known.n_features]):
        raise InputError("The query's variables are not the reference's. Pass query[:, reference.var_names].copy().")
    return first_columns(chosen.matrix, known.n_features), chosen.name


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return all(_same(left[key], right[key]) for key in left.keys() & right.keys() if left[key] is not None)
    return bool(np.array_equal(left, right))


def _vote(column: pd.Categorical, result: Projection) -> tuple[pd.Categorical, np.ndarray]:
    """The label with the most weight among each cell's neighbours, and that weight. A missing label gets no vote."""
    codes = column.codes[result.neighbors]
    weights = result.weights * (codes >= 0)
    support = np.stack([(weights * (codes == codes[:, [a]])).sum(axis=1) for a in range(codes.shape[1])], axis=1)
    winners = np.take_along_axis(codes, support.argmax(axis=1)[:, None], axis=1)[:, 0]
    return pd.Categorical.from_codes(winners, dtype=column.dtype), support.max(axis=1).clip(max=1)
