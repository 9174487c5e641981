"""Tells the chunks that a sparse zarr matrix has lost from those that were never written.

zarr leaves out a chunk that holds only the fill value, and reads that value for any absent chunk.
In a dense matrix nothing tells the two apart. In a sparse one, the structure does.
"""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

import numpy as np

from scale_tsne._errors import InputError

from .elements import Element, Group, encoding, is_group, is_hdf5

_ARRAYS = ("indptr", "indices", "data")
_SPARSE_CHUNK = re.compile(rf"(?P<matrix>.+)/({'|'.join(_ARRAYS)})/[c\d./]+")


def check_chunks(element: Element) -> None:
    """Refuses if a sparse matrix at or below this element has lost a chunk."""
    if is_hdf5(element) or not is_group(element):
        return
    if encoding(element) == "dataframe":
        return
    if all(name in element for name in _ARRAYS):
        _check_sparse(element)
        return
    for _, group in element.groups():
        check_chunks(group)


def check_missed_chunks(root: Group) -> None:
    """A web server shows that it lacks a chunk only when that is read, so this follows a read."""
    missed = root.store.missed.copy()
    in_sparse_arrays = filter(None, map(_SPARSE_CHUNK.fullmatch, missed))
    for path in sorted({match["matrix"] for match in in_sparse_arrays}):
        check_chunks(root[path])
    root.store.missed -= missed


def _check_sparse(matrix: Group) -> None:
    """Here a line is a row of a CSR matrix, or a column of a CSC one."""
    tests: dict[str, Callable[[Group, np.ndarray, range], bool]] = {
        "indptr": _begins_with_empty_lines,
        "indices": _has_one_entry_a_line,
        "data": _is_within_stored_zeros,
    }
    offsets = None
    for name, is_unwritten in tests.items():
        for key, gap in _gaps(matrix[name]).items():
            if offsets is None:
                offsets = np.asarray(matrix["indptr"][:], np.int64)
            if not is_unwritten(matrix, offsets, gap):
                raise _lost(matrix, name, key)


def _lost(matrix: Group, name: str, key: str) -> InputError:
    message = (
        f"{matrix.path} in {_place_of(matrix.store)} lacks the chunk {name}/{key}, "
        "as after a broken copy. Copy or write the store again."
    )
    if name == "data":
        message += " If those values are stored zeros, call eliminate_zeros() before writing."
    return InputError(message)


def _place_of(store: object) -> str:
    return re.sub("^(file|zip)://", "", str(store))


def _gaps(array: Element) -> dict[str, range]:
    """The entries of each run of absent chunks of a flat array, under the first one's key."""
    (length,) = array.shape
    (size,) = array.shards or array.chunks  # a shard is one file, which lists its own chunks
    starts = range(0, length, size)
    keys = [array.metadata.encode_chunk_key((number,)) for number in range(len(starts))]
    present = _present(array, keys) if keys else None
    if present is None:
        return {}
    gaps = {}
    first_key = None
    for key, start in zip(keys, starts, strict=True):
        if key in present:
            first_key = None
            continue
        if first_key is None:
            first_key, first = key, start
        gaps[first_key] = range(first, min(start + size, length))
    return gaps


def _present(array: Element, keys: list[str]) -> set[str] | None:
    """None if that is not known, as of a store that is not ours, whose listing may be partial."""
    from zarr.core.sync import collect_aiterator
    from zarr.storage import LocalStore, ZipStore

    if hasattr(array.store, "present"):  # a RemoteStore, told without importing fsspec
        return array.store.present(array.path, keys)
    if not isinstance(array.store, LocalStore | ZipStore):
        return None
    folder = PurePosixPath(keys[0]).parent
    place = array.path / folder
    names = set(collect_aiterator(array.store.list_dir(str(place))))
    if array.shards and isinstance(array.store, LocalStore):
        # zarr 3.1 reads an empty file as a shard of fill values.
        names = {name for name in names if (array.store.root / place / name).stat().st_size}
    return {str(folder / name) for name in names}


def _begins_with_empty_lines(matrix: Group, offsets: np.ndarray, gap: range) -> bool:
    """If the first offsets were lost, the line after them has the entries of many."""
    if gap.start > 0:
        return False
    if gap.stop == len(offsets):
        return matrix["indices"].shape == (0,)
    n_entries = int(offsets[gap.stop])
    if n_entries > max(matrix.attrs.get("shape", [n_entries])):
        return False
    return len(np.unique(matrix["indices"][:n_entries])) == n_entries


def _has_one_entry_a_line(matrix: Group, offsets: np.ndarray, gap: range) -> bool:
    """An index comes only once in a line."""
    return bool(np.diff(offsets.clip(gap.start, gap.stop)).max(initial=0) <= 1)


def _is_within_stored_zeros(matrix: Group, offsets: np.ndarray, gap: range) -> bool:
    """Zeros that were stored do not end with the chunks, but go on to the end of a line."""
    values = matrix["data"]
    earlier = offsets[offsets < gap.start].max(initial=0)
    later = offsets[offsets > gap.stop].min(initial=values.shape[0])
    sides = [values[int(earlier) : gap.start], values[gap.stop : int(later)]]
    fill_value = values.fill_value or 0  # in format 2 it may be None
    return any(len(side) and (side == fill_value).all() for side in sides)
