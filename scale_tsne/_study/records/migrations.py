"""Older records in today's form. The object is never changed.

Where a record lacks a fingerprint, the marks that it does have are checked, and today's is taken.
"""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.matrix.collecting import pieces
from scale_tsne._engine.matrix.containers import load
from scale_tsne._study.fingerprints import GONE, Fingerprint, Partition, checksums_by_row, groups_of
from scale_tsne._study.study import Study

from .fields import in_memory, step_of
from .model import CORRECTION_KEY, FORMAT_VERSION, KINDS, Origin, Record

Fields = dict[str, Any]
AssumeOrigin = Callable[[str, int | None], Origin]
"""From a matrix's key and the number of its columns that were used."""

_DELETED = Fingerprint(n_rows=1)  # unlike GONE, it has not been replaced


def migrated(fields: Fields, key: str, study: Study, assume_origin: AssumeOrigin) -> Fields:
    version = fields["format_version"]
    if version == 1:
        fields = _from_version_1(fields, key, study, assume_origin)
    if version <= 2:
        fields = _from_version_2(fields, key, study)
    if version == 1:  # it kept no sentences
        record = KINDS.get(fields["step"], Record).model_validate(fields)
        fields["methods"] = list(record.sentences())
    return fields | {"format_version": FORMAT_VERSION}


def matrices_in(fields: Any) -> list[str]:
    """The keys of obsm that a record of any version lays claim to, without migrating it."""
    step = step_of(fields)
    if step and "matrices" in fields:
        return list(fields["matrices"])
    if step == "pcs":
        return ["X_pca"]
    if step in ("correction", "query"):
        keys = fields.get("key", fields.get("keys", ()))
        return [str(key) for key in np.ravel(keys)]
    return []


# Version 2 knew a matrix by its content, but not a graph or a partition of the cells.


def _from_version_2(fields: Fields, key: str, study: Study) -> Fields:
    fields = dict(fields)
    step = fields["step"]
    if "made_from" in fields:
        fields["made_from"] = _with_source(Origin.model_validate(fields["made_from"]), study)
        if step in ("pcs", "markers"):
            fields["made_from"] = fields["made_from"].replacing(of_totals=True)
    if "older_graph" in fields:
        use_rep, _, serial = fields["older_graph"].rpartition(" ")
        fields["older_graph"] = {
            "serial": serial,
            "use_rep": None if use_rep == "None" else use_rep,
        }
    if step == "pcs":
        fields["asked"] = _options_asked(fields, study)
    elif step == "graph":
        fields["n_edges"] = fields["n_cells"] * (fields["params"]["n_neighbors"] - 1)
    elif step == "markers":
        fields["tested"] = list(pd.DataFrame(fields["names"]).columns)
        fields["partition"] = _partition(fields, study)
    elif step == "map":
        fields["thinned"] = fields["params"].get("schedule") == "fast"
    elif step in ("islands", "quality"):
        name = key.rpartition("_")[0]
        map_key = "X_tsne" if name == "tsne" and "X_tsne" in study.obsm else name
        fields["of_map"] = {"key": map_key, "checksum": fields.get("of_map", "")}
    return fields


def _with_source(origin: Origin, study: Study) -> Origin:
    if not origin.corrected or origin.source:
        return origin
    for entry in study.uns.values():
        if step_of(entry) == "correction" and origin.key in entry.get("matrices", ()):
            correction = in_memory(entry)
            made = Fingerprint.model_validate(correction["matrices"][origin.key])
            if made.covers(origin.fingerprint) and "made_from" in correction:
                return origin.replacing(source=Origin.model_validate(correction["made_from"]))
    return origin


def _options_asked(fields: Fields, study: Study) -> Fields:
    """The record has the values that were used. Those that no default gives were asked for."""
    params = fields["params"]
    asked = {name: params[name] for name in ("layer", "mask", "scale") if params.get(name)}
    if math.log10(params["target_sum"]).is_integer():
        asked["target_sum"] = params["target_sum"]
    if "mask" not in params and params["n_top_genes"] not in (2000, fields.get("n_vars")):
        asked["n_top_genes"] = params["n_top_genes"]
    if params["n_comps"] != 50:
        asked["n_comps"] = params["n_comps"]
    if params.get("batch_key") not in (None, "", _corrected_batches(study)):
        asked["batch_key"] = params["batch_key"]
    return asked


def _corrected_batches(study: Study) -> str:
    """As `batch_key` names them where it follows `correct`."""
    params = in_memory(study.uns.get(CORRECTION_KEY, {}).get("params", {}))
    return " and ".join(np.ravel(params.get("correct", ())))


def _partition(fields: Fields, study: Study) -> Partition:
    """Today's, if the groups have the names and the sizes that they had."""
    column = fields["params"]["groupby"]
    unknown = Partition(column=column)
    if not study.has(f"obs/{column}") or study.is_new(f"obs/{column}"):
        return unknown
    groups = groups_of(study.column("obs", column))
    sizes = np.sort(groups.value_counts().to_numpy())
    has_same_sizes = np.array_equal(sizes, np.ravel(fields.pop("group_sizes", sizes)))
    labels = list(map(str, groups.categories))
    has_same_names = set(fields["tested"]) <= set(labels)
    if has_same_sizes and has_same_names:
        return Partition(column=column, labels=labels, by_row=checksums_by_row(groups))
    return unknown


# Version 1 had no fingerprints at all.


def _from_version_1(fields: Fields, key: str, study: Study, assume_origin: AssumeOrigin) -> Fields:
    step = step_of(fields)
    params = fields.get("params", {})
    fields = {"n_cells": study.n_obs, **fields, "step": step}
    if "neighbor_recall" in fields:
        name = "neighbors_kept" if step == "quality" else "search_recall"
        fields.setdefault(name, fields.pop("neighbor_recall"))
    if step == "pcs":
        return _recipe(fields, study)
    if step == "correction":
        return _correction(fields, study, assume_origin)
    if step == "query":
        return _query(fields, study)

    use_rep = params.get("use_rep")
    if use_rep is None and step == "graph":
        use_rep = params.get("layer")
    if use_rep:
        fields["made_from"] = assume_origin(use_rep, params.get("n_features", params.get("n_pcs")))
    if step == "map":
        return _map(fields, key, study)
    if step == "graph":
        return _graph(fields, study)
    if step in ("islands", "quality"):
        return _evaluation(fields, key, study)
    return fields


def _recipe(fields: Fields, study: Study) -> Fields:
    maxima = np.atleast_1d(fields.pop("pc_maxima"))
    is_there = _is_same_pca(study, fields.get("variance")) and _has_maxima(
        study, "X_pca", maxima, fields["n_cells"], tolerance=1e-3
    )
    columns = [path for path in np.ravel(fields.pop("columns", ())) if path]
    return fields | {
        "params": {"batch_key": _corrected_batches(study)} | fields["params"],
        "matrices": {"X_pca": _todays(study, "X_pca") if is_there else GONE},
        "wrote": [*columns, "varm/PCs", "uns/pca"],
    }


def _correction(fields: Fields, study: Study, assume_origin: AssumeOrigin) -> Fields:
    key = fields["key"]
    source = fields["params"]["use_rep"]
    maxima = fields.pop("marks")[1]
    source_maxima = fields.pop("source_marks")[1]
    is_same_pca = _is_same_pca(study, fields.pop("pca_variance", None))
    if not (is_same_pca and _has_maxima(study, source, source_maxima, fields["n_cells"])):
        made_from = Origin(key=source, fingerprint=GONE)
    elif study.has_matrix(source):
        made_from = assume_origin(source, len(maxima))
    else:
        made_from = Origin(key=source, fingerprint=_DELETED)
    is_there = _has_maxima(study, key, maxima, fields["n_cells"])
    matrices = {key: _todays(study, key) if is_there else GONE}
    return fields | {"made_from": made_from, "matrices": matrices}


def _query(fields: Fields, study: Study) -> Fields:
    matrices = {name: _todays(study, name) for name in np.ravel(fields["keys"])}
    if "pca" in study.uns:  # the query's own PCA has come since
        matrices["X_pca"] = GONE
    return fields | {"matrices": matrices}


def _map(fields: Fields, key: str, study: Study) -> Fields:
    usual_key = "X_tsne" if key == "tsne" and "X_tsne" in study.obsm else key
    obsm_key = fields["params"].get("key_added", usual_key)
    wrote = []
    if "n_reference" in fields:
        wrote = [f"obs/{key}_distance"]
        for column in study.columns("obs"):
            if column.endswith("_predicted"):
                label = column.removesuffix("_predicted")
                wrote += [f"obs/{column}", f"obs/{label}_confidence", f"uns/{column}_colors"]
    elif "n_projected" in fields:
        wrote = ["obs/tsne_sampled"]
    n_mapped = fields.get("n_distinct", 0) + fields.get("n_projected", 0)
    return fields | {
        "n_cells": max(study.n_obs, n_mapped),
        "matrices": {obsm_key: _todays(study, obsm_key)},
        "wrote": wrote,
    }


def _graph(fields: Fields, study: Study) -> Fields:
    distances = fields["distances_key"]
    n_edges = study.n_obs * (fields["params"]["n_neighbors"] - 1)
    is_whole = distances in study.obsp and sp.csr_array(load(study.obsp[distances])).nnz == n_edges
    return fields | {
        "n_cells": fields["n_cells"] if is_whole else 0,
        "wrote": [f"obsp/{distances}", f"obsp/{fields['connectivities_key']}"],
    }


def _evaluation(fields: Fields, key: str, study: Study) -> Fields:
    name = key.rpartition("_")[0]
    checksum = fields.pop("map_checksum")
    for obsm_key in (name, f"X_{name}"):
        if obsm_key in study.obsm:
            places = np.ascontiguousarray(load(study.obsm[obsm_key]), "<f4")
            if zlib.crc32(places.data) == checksum:
                fields["of_map"] = study.fingerprint(obsm_key).checksum
    return fields | {"wrote": [f"obs/{key.removesuffix('s')}"]}


def _todays(study: Study, key: str) -> Fingerprint:
    return study.fingerprint(key) if key in study.obsm else _DELETED


def _is_same_pca(study: Study, variance: np.ndarray | None) -> bool:
    now = study.uns.get("pca", {}).get("variance")
    if variance is None or now is None:
        return True
    return np.array_equal(np.ravel(np.asarray(now)), np.ravel(variance))


def _has_maxima(
    study: Study, key: str, maxima: np.ndarray, n_cells: int, tolerance: float = 0
) -> bool:
    """A choice of cells could not be told from a replacement, and is more likely."""
    if key not in study.obsm or study.fingerprint(key).n_rows != n_cells:
        return True
    now = np.fmax.reduce([np.fmax.reduce(values) for _, values in pieces(study.obsm[key])])
    return np.allclose(now[: len(maxima)], maxima[: len(now)], rtol=tolerance, atol=0)
