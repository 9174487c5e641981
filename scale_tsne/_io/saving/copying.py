"""Copying elements between h5ad and zarr piece by piece, so that no large array is ever loaded."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np

from scale_tsne._engine.matrix.stored import encoding, is_group

from .arrays import create_array, rows_per_step
from .elements import write_value


def copy_files(source: Path, target: Path) -> None:
    """shutil.copytree, less the permissions: a copy of a read-only store must be writable."""
    target.mkdir()
    for path in source.iterdir():
        (copy_files if path.is_dir() else shutil.copyfile)(path, target / path.name)


def copy_group(source: Any, target: Any, skipped: frozenset[str] = frozenset()) -> None:
    """Both formats lay an AnnData out alike, so even an encoding that this anndata does not know survives."""
    _copy_attributes(source, target)
    for key in sorted(source):
        element = source[key]
        if element.name.lstrip("/") in skipped:
            continue
        if _needs_anndata(element):
            write_value(target, key, ad.io.read_elem(element))
        elif is_group(element):
            copy_group(element, target.create_group(key), skipped)
        else:
            _copy_array(element, target, key)


def rewrite_nullable_text(source: Any, copy: Any, skipped: frozenset[str]) -> None:
    """R's readers fail on nullable strings, which pandas 3 makes of all text."""
    for element in _nullable_text(source, skipped):
        parent, _, key = element.name.strip("/").rpartition("/")
        group = copy[parent] if parent else copy
        if key not in group or encoding(group[key]) != "nullable-string-array":
            continue
        del group[key]
        mask, step = element["mask"], rows_per_step(element["mask"].shape, bool)
        if mask.shape[0] and not any(mask[first : first + step].any() for first in range(0, mask.shape[0], step)):
            _copy_array(element["values"], group, key)
        else:
            write_value(group, key, ad.io.read_elem(element))


def _nullable_text(group: Any, skipped: frozenset[str]) -> Iterator[Any]:
    for element in map(group.get, sorted(group)):
        if element is not None and is_group(element) and element.name.lstrip("/") not in skipped:
            yield from [element] if encoding(element) == "nullable-string-array" else _nullable_text(element, skipped)


def _needs_anndata(element: Any) -> bool:
    """Scalars, records and the tables of anndata 0.7 are stored differently in the two formats."""
    if is_group(element):
        return encoding(element) == "dataframe" and element.attrs["encoding-version"] == "0.1.0"
    plain = element.dtype.kind in "biufc" or encoding(element) == "string-array"
    return not (plain and element.shape and all(element.shape))


def _copy_array(source: Any, group: Any, key: str) -> None:
    text, shape = source.dtype.kind not in "biufc", tuple(source.shape)
    dtype = object if text else source.dtype
    target = create_array(group, key, shape, dtype)
    _copy_attributes(source, target)
    reader = source.asstr() if text and isinstance(source, h5py.Dataset) else source
    step = rows_per_step(shape, dtype)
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
