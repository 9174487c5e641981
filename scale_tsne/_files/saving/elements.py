"""Writing elements, and copying them between h5ad and zarr piece by piece, so that no large array is ever loaded."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np

from ..._anndata.objects import quietly
from ..._matrix.hdf5 import writable_hdf5
from ..._matrix.stored import encoding, is_group, is_zarr

ELEMENTS_PER_COPY = 2**23
ELEMENTS_PER_CHUNK = 2**20


@contextmanager
def open_for_writing(path: Path, zarr_format: Any = None) -> Iterator[Any]:
    """The root group of a staged file or store, which is made if it is not there."""
    with quietly(), ad.settings.override(allow_write_nullable_strings=True):
        if is_zarr(path):
            import zarr

            usual: Any = getattr(ad.settings, "zarr_write_format", 3)  # newer anndata has dropped the choice
            version = None if path.exists() else zarr_format or usual
            yield zarr.open_group(path, mode="a", zarr_format=version, use_consolidated=False)
        else:
            with writable_hdf5(path) as root:
                yield root


def consolidate(store: Path) -> None:
    import zarr

    with quietly():
        zarr.consolidate_metadata(store)


def write_anndata(root: Any, adata: ad.AnnData) -> None:
    """As adata.write does, but into an open group, and with no change to the object."""
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    for slot in ("X", "obs", "var", "raw"):
        if (value := getattr(adata, slot)) is not None:
            ad.io.write_elem(root, slot, value)
    for slot in ("layers", "obsm", "varm", "obsp", "varp", "uns"):
        ad.io.write_elem(root, slot, {key: value for key, value in getattr(adata, slot).items() if key is not None})


def write_entries(root: Any, entries: dict[str, Any]) -> None:
    for name, value in entries.items():
        slot, key = name.split("/", 1)
        if slot not in root:
            ad.io.write_elem(root, slot, {})
        ad.io.write_elem(root[slot], key, value)


def copy_group(source: Any, target: Any, skipped: frozenset[str] = frozenset()) -> None:
    """Both formats lay an AnnData out alike, so even an encoding that this anndata does not know survives."""
    _copy_attributes(source, target)
    for key in sorted(source):
        element = source[key]
        if element.name.lstrip("/") in skipped:
            continue
        if _needs_anndata(element):
            ad.io.write_elem(target, key, ad.io.read_elem(element))
        elif is_group(element):
            copy_group(element, target.create_group(key), skipped)
        else:
            _copy_array(element, target, key)


def _needs_anndata(element: Any) -> bool:
    """Scalars, records and the tables of anndata 0.7 are stored differently in the two formats."""
    if is_group(element):
        return encoding(element) == "dataframe" and element.attrs["encoding-version"] == "0.1.0"
    plain = element.dtype.kind in "biufc" or encoding(element) == "string-array"
    return not (plain and element.shape and all(element.shape))


def _copy_array(source: Any, group: Any, key: str) -> None:
    text, shape = source.dtype.kind not in "biufc", tuple(source.shape)
    row_size = int(np.prod(shape[1:])) * (16 if text else 1)
    chunk_rows = max(ELEMENTS_PER_CHUNK // row_size, 1)
    chunks = (min(chunk_rows, shape[0]), *shape[1:])
    if isinstance(group, h5py.Group):
        target = group.create_dataset(key, shape, h5py.string_dtype() if text else source.dtype)
    else:
        target = group.create_array(key, shape=shape, dtype=str if text else source.dtype, chunks=chunks)
    _copy_attributes(source, target)
    reader = source.asstr() if text and isinstance(source, h5py.Dataset) else source
    step = chunk_rows * (ELEMENTS_PER_COPY // ELEMENTS_PER_CHUNK)
    for first in range(0, shape[0], step):
        piece = reader[first : first + step]
        target[first : first + step] = piece.astype(object) if text else piece


def _copy_attributes(source: Any, target: Any) -> None:
    attributes = json.loads(json.dumps(dict(source.attrs), default=_plain))
    if isinstance(target, h5py.HLObject):
        for key, value in attributes.items():
            # HDF5 has no attributes that are null or mappings.
            target.attrs[key] = json.dumps(value) if value is None or isinstance(value, dict) else value
    elif attributes:
        target.update_attributes(attributes)  # at once, since zarr rewrites a file for each change


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def stored_bytes(group: Any) -> int:
    """The bytes that a group's arrays take when nothing is compressed."""
    elements = (group[key] for key in group)
    return sum(
        stored_bytes(element) if is_group(element) else int(np.prod(element.shape or ())) * element.dtype.itemsize
        for element in elements
    )
