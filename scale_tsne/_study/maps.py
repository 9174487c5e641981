"""Where maps lie in obsm and uns, ours and other tools'."""

from collections.abc import Mapping

import numpy as np
from anndata import AnnData

from scale_tsne._engine.matrix.containers import load, numeric_matrix
from scale_tsne._engine.matrix.finite import not_finite
from scale_tsne._errors import InputError, suggest

from .records.fields import step_of
from .study import Study


def map_key(study: Study | AnnData, key: str | None) -> str:
    """The key in obsm of the map with this `key_added`, or with a name such as "umap"."""
    candidates = ("X_tsne", "tsne") if key is None else (key, f"X_{key}")
    for candidate in candidates:
        if candidate in study.obsm:
            return candidate
    wanted = candidates[0]
    raise InputError(
        f"There is no map {wanted!r} in obsm. Run `tl.tsne` first. {suggest(wanted, study.obsm)}"
    )


def result_key(obsm_key: str, suffix: str) -> str:
    """The key in obs or uns of what was found out about a map, such as "tsne_quality"."""
    name = "tsne" if obsm_key == "X_tsne" else obsm_key
    return f"{name}_{suffix}"


def is_map(study: Study | AnnData, key: str) -> bool:
    """Whether obsm[key] is a t-SNE map, ours or scanpy's, rather than some other start."""
    if key in ("X_tsne", "tsne"):
        return True
    record = study.uns.get(key)
    if not isinstance(record, Mapping):
        return False
    return step_of(record) == "map" or "early_exaggeration" in record.get("params", ())


def record_keys(study: Study, obsm_key: str) -> list[str]:
    """Where uns describes this map. X_tsne can have two records."""
    keys = [obsm_key]
    if obsm_key == "X_tsne" and not _tsne_has_its_own_record(study):
        keys.append("tsne")
    return [key for key in keys if isinstance(study.uns.get(key), Mapping)]


def _tsne_has_its_own_record(study: Study) -> bool:
    """Whether uns["tsne"] was made with a map in obsm["tsne"]."""
    record = study.uns.get("tsne")
    if "tsne" not in study.obsm or not isinstance(record, Mapping):
        return False
    return not step_of(record) or record.get("params", {}).get("key_added") == "tsne"


def read_map(study: Study, obsm_key: str) -> np.ndarray:
    return read_coordinates(study.obsm[obsm_key], f"obsm[{obsm_key!r}]", study.n_obs, (2, 3))


def read_coordinates(
    matrix: object, name: str, n_cells: int, widths: tuple[int, ...]
) -> np.ndarray:
    loaded = load(numeric_matrix(matrix, name))
    values = np.asarray(loaded.toarray() if hasattr(loaded, "toarray") else loaded, np.float32)
    if len(values) != n_cells or values.shape[1] not in widths:
        raise InputError(
            f"{name} has shape {values.shape}. It needs {n_cells} rows and {widths[0]} columns."
        )
    if error := not_finite(values, name):
        raise error
    return values
