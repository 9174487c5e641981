"""Maps in obsm and their records in uns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .._errors import InputError, suggest, warn
from .._matrix.containers import load, numeric_matrix
from .._matrix.values import not_finite
from .._options.maps import Options

FORMAT_VERSION = 1


def open_for_results(adata: AnnData, computed: Mapping[str, np.ndarray] | None = None) -> None:
    """Call before the first write. It also stores what had to be computed on the way, such as a PCA."""
    if adata.is_view and adata.isbacked:  # anndata would refuse to write to it
        from .selection import detach_backed_view

        detach_backed_view(adata)
    for key, value in (computed or {}).items():
        adata.obsm[key] = value


def write_map(adata: AnnData, options: Options, coordinates: np.ndarray, record: dict[str, Any]) -> None:
    open_for_results(adata)
    adata.obsm[options.obsm_key] = coordinates
    adata.uns[options.uns_key] = {"format_version": FORMAT_VERSION, **record}
    if options.key_added is None and "tsne" in adata.obsm:
        warn("The map is in obsm['X_tsne'], but scanpy may plot the older obsm['tsne'] in its place. Delete that one.")


def read_map(adata: AnnData, key: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """A map's coordinates and the options in its record. `key` is the key_added that it was made with."""
    obsm_key, uns_key = ("X_tsne", "tsne") if key in (None, "X_tsne") else (key, key)
    if obsm_key not in adata.obsm:
        raise InputError(f"There is no map {obsm_key!r} in obsm. Run tl.tsne first. {suggest(obsm_key, adata.obsm)}")
    record = adata.uns.get(uns_key)
    record = record if isinstance(record, Mapping) else {}
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"uns[{uns_key!r}] was written by a newer scale_tsne. Upgrade to read it.")
    coordinates = read_coordinates(adata.obsm[obsm_key], f"obsm[{obsm_key!r}]", adata.n_obs, (2, 3))
    return coordinates, dict(record.get("params", {}))


def is_map(adata: AnnData, key: str) -> bool:
    """Whether obsm[key] is a t-SNE map, ours or scanpy's, rather than some other start."""
    record = adata.uns.get(key)
    return key in ("X_tsne", "tsne") or (
        isinstance(record, Mapping) and "early_exaggeration" in record.get("params", ())
    )


def read_coordinates(matrix: Any, name: str, n_cells: int, widths: tuple[int, ...]) -> np.ndarray:
    values = load(numeric_matrix(matrix, name))
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float32)
    if len(values) != n_cells or values.shape[1] not in widths:
        raise InputError(f"{name} has shape {values.shape}. It needs {n_cells} rows and {widths[0]} columns.")
    if error := not_finite(values, name):
        raise error
    return values
