"""Maps in obsm and their records in uns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .._errors import InputError, suggest, warn
from .._matrix.containers import load, numeric_matrix
from .._matrix.values import not_finite
from .._options.maps import Options
from .representation import recorded_key

FORMAT_VERSION = 1


def open_for_results(adata: AnnData, computed: Mapping[str, np.ndarray] | None = None) -> None:
    """Call before the first write. It also stores what had to be computed on the way, such as a PCA."""
    if adata.is_view and adata.isbacked:  # anndata would refuse to write to it
        from .selection import detach_backed_view

        detach_backed_view(adata)
    for key, value in (computed or {}).items():
        adata.obsm[key] = value


def write_map(adata: AnnData, options: Options, coordinates: np.ndarray, record: dict[str, Any]) -> list[str]:
    """Gives the entries that it wrote, such as "obsm/X_tsne"."""
    open_for_results(adata)
    adata.obsm[options.obsm_key] = coordinates
    # X_tsne can have two records, and neither may go on describing the map that was there before.
    for key in (keys := sorted({options.uns_key, *_record_keys(adata, options.obsm_key)})):
        adata.uns[key] = {"format_version": FORMAT_VERSION, **record}
    if options.key_added is None and "tsne" in adata.obsm:
        warn("The map is in obsm['X_tsne'], but scanpy may plot the older obsm['tsne'] in its place. Delete that one.")
    return [f"obsm/{options.obsm_key}", *(f"uns/{key}" for key in keys)]


def no_map_under(adata: AnnData, key_added: str | None) -> str | None:
    """The entry that a map with this key would replace, if it is no t-SNE map or record of one."""
    if key_added is None or is_map(adata, key_added):
        return None
    if key_added in adata.obsm:
        flat = getattr(adata.obsm[key_added], "shape", ())[1:] in ((2,), (3,))
        return None if flat and "tsne" in key_added.lower() else f"obsm[{key_added!r}]"
    return f"uns[{key_added!r}]" if key_added in adata.uns else None


def check_key(adata: AnnData, key_added: str | None) -> None:
    if entry := no_map_under(adata, key_added):
        raise InputError(f"`key_added={key_added!r}` would replace {entry}, which is no t-SNE map. Choose another key.")


def map_key(adata: AnnData, key: str | None) -> str:
    """The key in obsm of the map with this `key_added`, or with this name in scanpy's plots, such as "umap"."""
    wanted = ("X_tsne", "tsne") if key is None else (key, f"X_{key}")
    for candidate in wanted:
        if candidate in adata.obsm:
            return candidate
    raise InputError(f"There is no map {wanted[0]!r} in obsm. Run `tl.tsne` first. {suggest(wanted[0], adata.obsm)}")


def result_key(obsm_key: str, suffix: str) -> str:
    """The key in obs or uns of what was found out about a map, such as "tsne_quality"."""
    return f"{'tsne' if obsm_key == 'X_tsne' else obsm_key}_{suffix}"


def read_map(adata: AnnData, key: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """A map's coordinates and the options in its record. `key` is the key_added that it was made with."""
    key = map_key(adata, key)
    coordinates = read_coordinates(adata.obsm[key], f"obsm[{key!r}]", adata.n_obs, (2, 3))
    params = [dict(read_record(adata, each).get("params", {})) for each in _record_keys(adata, key)]
    if len({str(recorded_key(each)) for each in params}) > 1:
        warn("uns['X_tsne'] and uns['tsne'] name different matrices for one map. The first is used: delete the older.")
    return coordinates, params[0] if params else {}


def map_record(adata: AnnData, obsm_key: str) -> Mapping[str, Any]:
    """The whole record of a map, which is empty if there is none."""
    return next((read_record(adata, key) for key in _record_keys(adata, obsm_key)), {})


def read_record(adata: AnnData, key: str, version: int = FORMAT_VERSION) -> Mapping[str, Any]:
    """uns[key] in memory, or nothing if that is no record."""
    record = adata.uns.get(key)
    record = record if isinstance(record, Mapping) else {}
    if record.get("format_version", 0) > version:
        raise InputError(f"uns[{key!r}] was written by a newer scale_tsne. Upgrade to read it.")
    return _in_memory(record)


def is_map(adata: AnnData, key: str) -> bool:
    """Whether obsm[key] is a t-SNE map, ours or scanpy's, rather than some other start."""
    record = adata.uns.get(key)
    return key in ("X_tsne", "tsne") or (
        isinstance(record, Mapping) and ("early_exaggeration" in record.get("params", ()) or "n_reference" in record)
    )


def _in_memory(value: Any) -> Any:
    """anndata's read_lazy leaves even the arrays and tables of uns on disk."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {key: _in_memory(item) for key, item in value.items()}
    return value.compute() if hasattr(value, "compute") else value


def _record_keys(adata: AnnData, obsm_key: str) -> list[str]:
    """Where uns describes this map. uns["tsne"] does for X_tsne, unless it was made with the map in obsm["tsne"]."""
    keys = [obsm_key, "tsne"] if obsm_key == "X_tsne" and not _tsne_has_its_own_record(adata) else [obsm_key]
    return [key for key in keys if isinstance(adata.uns.get(key), Mapping)]


def _tsne_has_its_own_record(adata: AnnData) -> bool:
    record = adata.uns.get("tsne")
    if "tsne" not in adata.obsm or not isinstance(record, Mapping):
        return False
    return "format_version" not in record or record.get("params", {}).get("key_added") == "tsne"


def read_coordinates(matrix: Any, name: str, n_cells: int, widths: tuple[int, ...]) -> np.ndarray:
    values = load(numeric_matrix(matrix, name))
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float32)
    if len(values) != n_cells or values.shape[1] not in widths:
        raise InputError(f"{name} has shape {values.shape}. It needs {n_cells} rows and {widths[0]} columns.")
    if error := not_finite(values, name):
        raise error
    return values
