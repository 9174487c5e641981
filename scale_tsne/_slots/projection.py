"""Between two AnnData objects and the projection: what the map was made from, and what the query is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError, warn
from .._matrix.rows import as_rows
from .._options.maps import Options, make_options
from .._options.projection import ProjectOptions
from .._pipeline.projection import Vote, project
from .._runtime.run import Run
from .._version import __version__
from .changes import Changes, write_entries
from .parts import layer_keys, table_column
from .query import find_route, follow_route, reference_batches
from .representation import Chosen, find_matrix, other_representations, recorded_key, recorded_matrix
from .results import check_key, map_key, map_record, read_map, write_map

UNKNOWN = "unknown"
_FAR = 3.0  # when most cells score above this, the two spaces are unlikely to be one


def query_columns(reference: AnnData, options: ProjectOptions) -> tuple[str, ...]:
    """The columns of the query's obs that are read if it has them."""
    return options.correct or reference_batches(reference)


def check_projection(query: AnnData, reference: AnnData, options: ProjectOptions) -> str:
    """Every check that is quick. Gives a line on what is compared."""
    mapped, _ = _checked(query, reference, options)
    return f"Comparing the reference's {mapped.name} with {find_route(query, reference, mapped, options)}"


def project_onto(query: AnnData, reference: AnnData, options: ProjectOptions, run: Run) -> Changes:
    mapped, search = _checked(query, reference, options)
    route = find_route(query, reference, mapped, options)
    places, params = read_map(reference, options.key)
    _remark_on_guess(reference, params, mapped, options)
    labels = {label: pd.Categorical(table_column(reference, "obs", label)) for label in options.labels}
    own, judged, entries = follow_route(route, query, reference, mapped, run)
    rows = as_rows(own.matrix, f"The query's {own.name}", run), as_rows(mapped.matrix, mapped.name, run)
    result = project(*rows, places, search, run, [column.codes for column in labels.values()], judged)
    if np.median(result.distance) > _FAR:
        warn("Most query cells lie far from every reference cell. Check that both are in the same space.")

    entries[f"obs/{options.uns_key}_distance"] = result.distance
    for (label, column), vote in zip(labels.items(), result.votes, strict=True):
        entries |= _label_entries(label, column, vote, reference.uns.get(f"{label}_colors"), options.unknown_below)
    used = {"use_rep": own.use_rep, "n_features": mapped.n_features, "metric": search.metric}
    seconds = {stage: round(time, 3) for stage, time in run.seconds.items()}
    record = {"package_version": __version__, "params": used, "n_reference": reference.n_obs, "seconds": seconds}
    record |= {} if judged is None else {"symphony": True}
    written = write_map(query, options.target, result.coordinates, record)
    return Changes((*written, *write_entries(query, entries)))


def mapped_matrix(adata: AnnData, params: Mapping[str, Any], use_rep: str | None = None) -> tuple[Chosen, Options]:
    """The matrix that a map was made from, and the options that a search in it needs."""
    if use_rep is None and params.get("metric") == "precomputed":
        raise InputError("This map was made from distances, not from the cells' values. Name those with `use_rep`.")
    chosen = find_matrix(adata, use_rep, None) if use_rep else recorded_matrix(adata, params)
    if chosen.needs_pca:
        raise InputError("The PCs that this map was made from are gone. Put them back in obsm['X_pca'].")
    metric, method = str(params.get("metric", "euclidean")), str(params.get("neighbors", "auto"))
    used = {"metric": "euclidean" if metric == "precomputed" else metric, "dof": params.get("dof", 1.0)}
    return chosen, make_options(neighbors="auto" if method == "stored" else method, **used)


def _checked(query: AnnData, reference: AnnData, options: ProjectOptions) -> tuple[Chosen, Options]:
    """A matrix that the user names, and that both sides have, is compared with its namesake."""
    params, named = map_record(reference, map_key(reference, options.key)).get("params", {}), options.use_rep
    check_key(query, options.target.key_added)
    for label in options.labels:
        table_column(reference, "obs", label)
    if not query.n_obs:
        raise InputError("The query has no cells. Pass an object with at least one.")
    recorded = recorded_key(params)
    if named != recorded and (named in reference.obsm or (not recorded and named in ("X", *layer_keys(reference)))):
        return mapped_matrix(reference, params, named)
    return mapped_matrix(reference, params)


def _remark_on_guess(reference: AnnData, params: Mapping[str, Any], mapped: Chosen, options: ProjectOptions) -> None:
    if (recorded := recorded_key(params)) not in (None, mapped.use_rep):
        warn(f"The map was made from {recorded!r}, but cells are compared by {mapped.name}, as `use_rep` says.")
    elif not params and options.use_rep != mapped.use_rep and (others := other_representations(reference, mapped)):
        warn(
            f"The reference has no record of what its map was made from, so its {mapped.name} is used. "
            f"If it was another, such as {others[0]!r}, name that with `use_rep`."
        )


def _label_entries(
    label: str, column: pd.Categorical, vote: Vote, colors: Any, unknown_below: float | None
) -> dict[str, Any]:
    predicted = pd.Categorical.from_codes(vote.winners, dtype=column.dtype)
    colors = None if colors is None else list(np.asarray(colors))
    if unknown_below is not None:
        predicted = predicted.rename_categories(str)  # numbers beside a word could not be saved
        if UNKNOWN not in predicted.categories:
            predicted, colors = predicted.add_categories(UNKNOWN), colors and [*colors, "#bbbbbb"]
        predicted[vote.confidence < unknown_below] = UNKNOWN
    entries = {f"obs/{label}_predicted": predicted, f"obs/{label}_confidence": vote.confidence}
    return entries | ({f"uns/{label}_predicted_colors": colors} if colors else {})
