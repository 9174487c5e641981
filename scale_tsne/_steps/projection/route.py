"""Bring a query into the space that a reference's map was made from, or refuse: like is compared with like."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scale_tsne._engine.matrix.collecting import collect, pieces
from scale_tsne._engine.matrix.containers import (
    Block,
    Matrix,
    as_dense,
    first_columns,
    load,
    take_rows,
    unwrap,
)
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._engine.matrix.rows import Rows, as_rows
from scale_tsne._engine.runtime.executor import task
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._methods.batches.symphony import (
    Clusters,
    correct_query,
    find_clusters,
    query_shifts,
)
from scale_tsne._methods.projection.placing import check_widths
from scale_tsne._options.projection import ProjectOptions
from scale_tsne._study.anndata.parts import layer_keys
from scale_tsne._study.batches import batch_codes
from scale_tsne._study.features.gene_names import gene_names, match_genes
from scale_tsne._study.records.kinds import PROJECTED_KEY, RECIPE_KEY, Record
from scale_tsne._study.records.origins import (
    correction_of,
    in_memory,
    is_gone,
    maker_of,
    read_record,
    recipe_of,
)
from scale_tsne._study.representation import PCA_KEYS, Chosen, find_matrix
from scale_tsne._study.study import Study

from .loadings import loadings_key, through_loadings
from .recipe import ThroughPCA, through_recipe

STAGE = "correction"


@dataclass(frozen=True)
class Route:
    """The way of a query into the reference's space: a matrix of its own or a PCA, and then perhaps a correction."""

    known: Chosen
    """The reference's matrix before any correction that the query has yet to get."""
    own: Chosen | None = None
    to_pcs: ThroughPCA | None = None
    batch_columns: tuple[str, ...] | None = None
    """Of the query; None if it is not corrected."""

    def __str__(self) -> str:
        start = f"the query's {self.own.name}" if self.own else "the query, through the reference's PCA"
        if self.batch_columns is None:
            return start
        columns = " and ".join(map(repr, self.batch_columns))
        return f"{start}, corrected for {columns}" if columns else f"{start}, corrected as one batch"


class Arrived(NamedTuple):
    own: Chosen
    """The query's matrix to compare."""
    judged: Rows | None
    """For a corrected query, the rows that tell how new a cell is: each batch moved as a whole. Symphony moves each
    cluster by itself, which lays a type that the reference lacks onto one that it has."""
    entries: dict[str, object]
    """They keep what was computed."""
    uncorrected: Matrix


def find_route(query: Study, reference: Study, mapped: Chosen, options: ProjectOptions) -> Route:
    """Every check that is quick."""
    source = None if options.use_rep else _source_of_correction(reference, mapped)
    if source is None:
        if options.correct:
            raise InputError("`correct` needs a map of corrected values, and no `use_rep`. Leave it out.")
        return _uncorrected_route(query, reference, mapped, options)
    if options.correct == () and not options.layer and _made_together(query, reference, mapped.use_rep):
        return Route(mapped, _own_matrix(query, reference, mapped, mapped.use_rep))
    route = _uncorrected_route(query, reference, source, options)
    if options.correct is False:
        return route
    theirs = correction.columns if (correction := correction_of(reference, mapped.use_rep)) else ()
    columns = options.correct or tuple(key for key in theirs if key in query.columns("obs"))
    batch_codes(query, columns)
    return replace(route, batch_columns=columns)


def follow_route(route: Route, query: Study, reference: Study, mapped: Chosen, run: Run) -> Arrived:
    computed, own, judged = {}, route.own, None
    if route.to_pcs is not None:
        own = _computed(query, route.known.use_rep, route.to_pcs.pcs(run))
        computed[own.use_rep] = own.matrix
    assert own is not None
    uncorrected = own.matrix
    if route.batch_columns is not None:
        clusters, batches = _clusters(reference, mapped), batch_codes(query, route.batch_columns)
        values = first_columns(unwrap(own.matrix), clusters.sums.shape[1])
        run.report(STAGE, 10, 100, note="Symphony")
        for rows, piece in pieces(values):
            if error := not_finite(piece, f"The query's {own.name}", rows.start):
                raise error
        shifts = query_shifts(values, batches, clusters, _batch_effect(reference, route.known, mapped))
        judged = _shifted(as_rows(first_columns(values, mapped.n_features), own.name, run), batches, shifts.overall)
        corrected = collect(correct_query(values, batches, clusters, shifts), values.shape, run)
        own = _computed(query, mapped.use_rep, corrected)
        run.report(STAGE, 100, 100)
        computed[own.use_rep] = own.matrix
    entries: dict[str, object] = {}
    if computed:
        earlier = read_record(query, PROJECTED_KEY, Record) or Record()
        matrices = earlier.matrices | query.fingerprints_of(computed)
        said = "The cells were brought into the space of a reference."
        record = Record(step="query", n_cells=query.n_obs, matrices=matrices, methods=[said])
        record = record.replacing(keys=np.array(sorted(matrices), object))
        entries = record.entries(PROJECTED_KEY, {f"obsm/{key}": values for key, values in computed.items()})
    own = replace(own, matrix=first_columns(unwrap(own.matrix), mapped.n_features), n_features=mapped.n_features)
    return Arrived(own, judged, entries, uncorrected)


def _shifted(rows: Rows, batches: np.ndarray, shifts: np.ndarray) -> Rows:
    spans = zip(rows.blocks, rows.bounds, rows.bounds[1:], strict=False)
    blocks = [task("shift", _shift, block, batches=batches[a:b], shifts=shifts) for block, a, b in spans]
    return replace(rows, blocks=blocks, sparse=False)


def _shift(block: Block, batches: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return as_dense(block) - shifts[batches, : block.shape[1]]


def _source_of_correction(reference: Study, mapped: Chosen) -> Chosen | None:
    """The matrix whose correction the map was made from. Other tools' Harmony is known by scanpy's keys."""
    if (correction := correction_of(reference, mapped.use_rep)) and (origin := correction.made_from):
        if is_gone(reference, origin):
            raise InputError(
                f"The reference's {origin.key!r} was replaced after the map was made from its correction, so new cells "
                "cannot follow. Correct and map the reference again."
            )
        return Chosen(None, origin.key, origin.key, correction.clusters["sums"].shape[1])
    if mapped.use_rep == "X_pca_harmony" and "X_pca" in reference.obsm:
        return Chosen(None, "X_pca", "X_pca", mapped.n_features)
    return None


def _uncorrected_route(query: Study, reference: Study, known: Chosen, options: ProjectOptions) -> Route:
    key = known.use_rep
    if options.use_rep:
        return Route(known, _own_matrix(query, reference, known, options.use_rep))
    recipe = recipe_of(reference) if key == "X_pca" else None
    has_loadings = key in reference.obsm and loadings_key(reference, key) is not None
    if key not in reference.obsm and not recipe:
        return Route(known, _own_matrix(query, reference, known, options.layer or key))
    if not options.layer and _made_together(query, reference, key):
        return Route(known, _own_matrix(query, reference, known, key))
    if recipe:
        return Route(known, to_pcs=through_recipe(query, reference, recipe, options.layer))
    if has_loadings and not (key == "X_pca" and _has_loadings_of_recipe(reference)):
        return Route(known, to_pcs=through_loadings(query, reference, key, options.layer))
    if key == "X_pca" and RECIPE_KEY in reference.uns:
        raise InputError(
            "The reference's obsm['X_pca'] was replaced after its recipe was saved, so counts cannot be "
            "projected onto it. Make its PCs again with `pp.pca_from_counts`."
        )
    if key in query.obsm and not options.layer:
        cause = f"The query's obsm[{key!r}] comes from a PCA of its own, or from another reference"
    else:
        cause = f"The query has no {key!r} in obsm"
    raise InputError(
        f"{cause}, and the reference has no loadings in varm['PCs'] that lead there. Put both through one model and "
        "name the result with `use_rep`, or make the reference's PCs with `pp.pca_from_counts`."
    )


def _has_loadings_of_recipe(reference: Study) -> bool:
    """Whether no other PCA has left its own in their place."""
    recipe, pca = (in_memory(reference.uns.get(key, {})) for key in (RECIPE_KEY, "pca"))
    return "variance" in recipe and np.array_equal(recipe["variance"], pca.get("variance", ()))


def _made_together(query: Study, reference: Study, key: str) -> bool:
    """Whether the query has this matrix too, and no record says that it was made apart from the reference's."""
    if key not in query.obsm or _is_projected(query, key):
        return False
    if correction := correction_of(reference, key):
        return getattr(correction_of(query, key), "digest", None) == correction.digest
    if key == "X_pca" and (recipe := recipe_of(reference)):
        return np.array_equal(getattr(recipe_of(query), "loadings", ()), recipe.loadings)
    name = loadings_key(query, "X_pca" if key == "X_pca_harmony" else key)
    if name and not _same_loadings(query, reference, name):
        return False
    if key in (*PCA_KEYS, "X_pca_harmony"):
        own, theirs = query.uns.get("pca", query.uns.get(RECIPE_KEY)), reference.uns.get("pca", {})
    else:
        own, theirs = query.uns.get(key), reference.uns.get(key, {})
    if not (isinstance(own, Mapping) and isinstance(theirs, Mapping) and "variance_ratio" in own):
        return True
    return np.array_equal(own["variance_ratio"], theirs.get("variance_ratio", ()))


def _same_loadings(query: Study, reference: Study, key: str) -> bool:
    if key not in reference.varm:
        return False
    own, theirs = (np.nan_to_num(np.asarray(load(each.varm[key]))[:, 0]) for each in (query, reference))
    places = match_genes(gene_names(query.var), reference.var, least=0)
    return bool((places >= 0).any()) and np.allclose(own[places >= 0], theirs[places[places >= 0]], atol=1e-5)


def _batch_effect(reference: Study, source: Chosen, mapped: Chosen) -> float:
    """How far the correction moved the reference's own cells."""
    if not reference.has_matrix(source.use_rep):
        return np.inf
    rows = np.unique(np.linspace(0, reference.n_obs - 1, 2000).astype(int))
    before, after = (
        next(pieces(take_rows(first_columns(matrix, mapped.n_features), rows)))[1]
        for matrix in (reference.matrix(source.use_rep)[0], mapped.matrix)
    )
    return float(np.sqrt(np.nanmean(np.square(after - before).sum(axis=1))))


def _own_matrix(query: Study, reference: Study, known: Chosen, key: str) -> Chosen:
    if key not in (keys := [*query.obsm, *layer_keys(query.adata)]) and key != "X":
        raise InputError(
            f"The query has no {key!r} in obsm or layers. Name its matrix with `use_rep`. {suggest(key, keys)}"
        )
    own = find_matrix(query, key, None)
    if own.n_features != known.n_features:
        check_widths(own.name, own.n_features, find_matrix(reference, known.use_rep, None).n_features)
    by_variable = key not in query.obsm and known.use_rep not in reference.obsm
    used = slice(known.n_features)
    if by_variable and list(query.adata.var_names[used]) != list(reference.adata.var_names[used]):
        raise InputError("The query's variables are not the reference's. Pass query[:, reference.var_names].copy().")
    return own


def _is_projected(query: Study, key: str) -> bool:
    return (found := maker_of(query, key)) is not None and found[1].step == "query"


def _computed(query: Study, key: str, values: Matrix) -> Chosen:
    """It goes under the reference's key, unless the query has something of its own there."""
    if key in query.obsm and not _is_projected(query, key):
        key += "_projected"
    return Chosen(values, f"obsm[{key!r}]", key, values.shape[1])


def _clusters(reference: Study, mapped: Chosen) -> Clusters:
    if correction := correction_of(reference, mapped.use_rep):
        return Clusters(**correction.clusters)
    say(
        f"Another tool made the reference's {mapped.name}. It is taken for Harmony's correction of obsm['X_pca'], and "
        "the query is corrected against clusters found in it anew"
    )
    return find_clusters(mapped.matrix)
