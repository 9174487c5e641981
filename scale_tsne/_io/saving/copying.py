"""Copies elements between h5ad and zarr piece by piece, so that no large array is ever loaded."""

import json
from collections.abc import Iterator
from typing import Any

import anndata as ad
import numpy as np

from scale_tsne._engine.matrix.elements import encoding, is_group, is_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.paths import Location

from .arrays import create_array, steps
from .elements import write_value

_NULLABLE_TEXT = "nullable-string-array"


def copy_group(path: Location, source: Any, target: Any, skipped: frozenset[str], run: Run) -> None:
    """Both formats lay an AnnData out alike, so even an encoding unknown to anndata survives.

    `source` is a group of the file at `path`.
    """
    _copy_attributes(source, target)
    for key in sorted(source):
        element = source[key]
        if element.name.lstrip("/") in skipped:
            continue
        if _needs_anndata(element):
            write_value(target, key, ad.io.read_elem(element))
        elif encoding(element) == "csr_matrix":
            write_value(target, key, StoredMatrix.describe(path, element), run)
        elif is_group(element):
            copy_group(path, element, target.create_group(key), skipped, run)
        else:
            _copy_array(element, target, key)


def rewrite_nullable_text(source: Any, copy: Any, skipped: frozenset[str]) -> None:
    """R's readers fail on nullable strings, which pandas 3 makes of all text."""
    for element in _nullable_text(source, skipped):
        parent, _, key = element.name.strip("/").rpartition("/")
        group = copy[parent] if parent else copy
        if key not in group or encoding(group[key]) != _NULLABLE_TEXT:
            continue
        del group[key]
        mask = element["mask"]
        has_gaps = any(mask[rows].any() for rows in steps(mask.shape, bool))
        if has_gaps or mask.shape[0] == 0:
            write_value(group, key, ad.io.read_elem(element))
        else:
            _copy_array(element["values"], group, key)


def _nullable_text(group: Any, skipped: frozenset[str]) -> Iterator[Any]:
    for key in sorted(group):
        element = group.get(key)
        if element is None or not is_group(element) or element.name.lstrip("/") in skipped:
            continue
        if encoding(element) == _NULLABLE_TEXT:
            yield element
        else:
            yield from _nullable_text(element, skipped)


def _needs_anndata(element: Any) -> bool:
    """Scalars, records and the tables of anndata 0.7 are stored differently in the two formats."""
    if is_group(element):
        return encoding(element) == "dataframe" and element.attrs["encoding-version"] == "0.1.0"
    is_numbers_or_text = element.dtype.kind in "biufc" or encoding(element) == "string-array"
    is_scalar_or_empty = not element.shape or 0 in element.shape
    return is_scalar_or_empty or not is_numbers_or_text


def _copy_array(source: Any, group: Any, key: str) -> None:
    is_text = source.dtype.kind not in "biufc"
    shape = tuple(source.shape)
    dtype = object if is_text else source.dtype
    target = create_array(group, key, shape, dtype)
    _copy_attributes(source, target)
    reader = source.asstr() if is_text and is_hdf5(source) else source
    for rows in steps(shape, dtype):
        piece = reader[rows]
        target[rows] = piece.astype(object) if is_text else piece


def _copy_attributes(source: Any, target: Any) -> None:
    attributes = json.loads(json.dumps(dict(source.attrs), default=_for_json))
    if is_hdf5(target):
        for key, value in attributes.items():
            fits_hdf5 = value is not None and not isinstance(value, dict)
            target.attrs[key] = value if fits_hdf5 else json.dumps(value)
    elif attributes:
        target.update_attributes(attributes)  # at once, since zarr rewrites a file for each change


def _for_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value)
