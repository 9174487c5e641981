"""Older records in today's form. Version 1 had no fingerprints, so its own marks are checked and today's are taken."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import load
from scale_tsne._study.fingerprints import GONE, Fingerprint
from scale_tsne._study.study import Study

from .kinds import CORRECTION_KEY, KINDS, Origin, Record

Fields = dict[str, Any]

# Version 1 did not name its step. The first of these fields that it has tells.
_TELLTALES = {
    "loadings": "pcs",
    "clusters": "correction",
    "seconds": "map",
    "distances_key": "graph",
    "names": "markers",
    "pairs": "islands",
    "distance_correlation": "quality",
    "keys": "query",
    "n_cells": "affinities",
}


def step_of(fields: object) -> str:
    """The step that an entry of uns is a record of. Empty if it is none of ours."""
    if not (isinstance(fields, Mapping) and "format_version" in fields):
        return ""
    return str(np.ravel(fields.get("step", next((step for name, step in _TELLTALES.items() if name in fields), "")))[0])


def matrices_in(fields: Any) -> list[str]:
    """The keys of obsm that a record lays claim to, without migrating it."""
    if not (step := step_of(fields)) or "matrices" in fields:
        return list(fields["matrices"]) if step else []
    keys = "X_pca" if step == "pcs" else fields.get({"correction": "key", "query": "keys"}.get(step), ())
    return [str(key) for key in np.ravel(keys)]


def from_version_1(fields: Fields, key: str, study: Study, origin: Callable[[str, int | None], Origin]) -> Fields:
    step, params = step_of(fields), fields.get("params", {})
    fields = {"n_cells": study.n_obs, **fields, "format_version": 2, "step": step}
    if "neighbor_recall" in fields:
        fields.setdefault("neighbors_kept" if step == "quality" else "search_recall", fields.pop("neighbor_recall"))
    if step == "pcs":
        fields |= _recipe(fields, study)
    elif step == "correction":
        fields |= _correction(fields, study, origin)
    elif step == "query":
        fields["matrices"] = {name: _now(study, name) for name in np.ravel(fields["keys"])}
        fields["matrices"] |= {"X_pca": GONE} if "pca" in study.uns else {}  # the query's own PCA has come since
    elif use_rep := params.get("use_rep", params.get("layer") if step == "graph" else None):
        fields["made_from"] = origin(use_rep, params.get("n_features", params.get("n_pcs")))
    if step == "map":
        fields |= _map(fields, key, study)
    elif step == "graph":
        fields["wrote"] = [f"obsp/{fields[name]}" for name in ("distances_key", "connectivities_key")]
        fields["n_cells"] *= _has_all_neighbors(study, fields["distances_key"], params["n_neighbors"] - 1)
    elif step in ("islands", "quality"):
        fields |= _judgement(fields, key, study)
    return fields | {"methods": list(KINDS.get(step, Record).model_validate(fields).told())}


def _recipe(fields: Fields, study: Study) -> Fields:
    maxima = np.atleast_1d(fields.pop("pc_maxima"))
    holds = _same_pca(study, fields.get("variance")) and _bears(study, "X_pca", maxima, fields["n_cells"], 1e-3)
    batches = study.uns.get(CORRECTION_KEY, {}).get("params", {}).get("correct", ())
    return {
        "params": {"batch_key": " and ".join(np.ravel(batches))} | fields["params"],
        "matrices": {"X_pca": _now(study, "X_pca") if holds else GONE},
        "wrote": [*filter(None, np.ravel(fields.pop("columns", ()))), "varm/PCs", "uns/pca"],
    }


def _correction(fields: Fields, study: Study, origin: Callable[[str, int | None], Origin]) -> Fields:
    key, source, n_cells = fields["key"], fields["params"]["use_rep"], fields["n_cells"]
    maxima, source_maxima = fields.pop("marks")[1], fields.pop("source_marks")[1]
    made_from = origin(source, len(maxima)) if study.has_matrix(source) else Origin(key=source, fingerprint=_ABSENT)
    if not (_same_pca(study, fields.pop("pca_variance", None)) and _bears(study, source, source_maxima, n_cells)):
        made_from = Origin(key=source, fingerprint=GONE)
    holds = _bears(study, key, maxima, n_cells)
    return {"made_from": made_from, "matrices": {key: _now(study, key) if holds else GONE}}


def _map(fields: Fields, key: str, study: Study) -> Fields:
    obsm_key = fields["params"].get("key_added", "X_tsne" if key == "tsne" and "X_tsne" in study.obsm else key)
    labels = [name.removesuffix("_predicted") for name in study.columns("obs") if name.endswith("_predicted")]
    wrote = [f"obs/{label}_{kind}" for label in labels for kind in ("predicted", "confidence")]
    wrote += [f"uns/{label}_predicted_colors" for label in labels] + [f"obs/{key}_distance"]
    return {
        "n_cells": max(study.n_obs, fields.get("n_distinct", 0) + fields.get("n_projected", 0)),
        "matrices": {obsm_key: _now(study, obsm_key)},
        "wrote": wrote if "n_reference" in fields else ["obs/tsne_sampled"] * ("n_projected" in fields),
    }


def _judgement(fields: Fields, key: str, study: Study) -> Fields:
    name, checksum = key.rpartition("_")[0], fields.pop("map_checksum")
    for obsm_key in filter(study.obsm.__contains__, (name, f"X_{name}")):
        if checksum == zlib.crc32(np.ascontiguousarray(load(study.obsm[obsm_key]), "<f4").data):
            fields["of_map"] = study.fingerprint(obsm_key).checksum
    return {"wrote": [f"obs/{key.removesuffix('s')}"]}


_ABSENT = Fingerprint(n_rows=1)  # a matrix that was deleted has not been replaced


def _now(study: Study, key: str) -> Fingerprint:
    return study.fingerprint(key) if key in study.obsm else _ABSENT


def _same_pca(study: Study, variance: np.ndarray | None) -> bool:
    now = study.uns.get("pca", {}).get("variance")
    return variance is None or now is None or np.array_equal(np.ravel(np.asarray(now)), np.ravel(variance))


def _bears(study: Study, key: str, maxima: np.ndarray, n_cells: int, tolerance: float = 0) -> bool:
    """A choice of cells could not be told from a replacement, and is more likely."""
    if key not in study.obsm or study.fingerprint(key).n_rows != n_cells:
        return True
    now = np.fmax.reduce([np.fmax.reduce(values) for _, values in pieces(study.obsm[key])])
    return np.allclose(now[: len(maxima)], maxima[: len(now)], rtol=tolerance, atol=0)


def _has_all_neighbors(study: Study, key: str, k: int) -> bool:
    return key in study.obsp and sp.csr_array(load(study.obsp[key])).nnz == k * study.n_obs
