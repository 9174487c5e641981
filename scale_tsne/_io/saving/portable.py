"""What a copy of the input must not keep, if anndata 0.11 is to open it and scanpy to use it."""

from collections.abc import Container, Iterator
from typing import Any

import anndata as ad
import h5py
import numpy as np

from scale_tsne._engine.matrix.chunks import filters_of
from scale_tsne._engine.matrix.elements import encoding, is_compressed, is_group

from .arrays import ELEMENTS_PER_STEP
from .growing import growing_array
from .sparse import index_type

_SLOTS_OF_MATRICES = ("X", "raw", "layers", "obsm", "varm", "obsp", "varp")
_FILTERS_OF_H5PY = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_NBIT,
    h5py.h5z.FILTER_SCALEOFFSET,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_SZIP,
}


def needs_plugins(file: h5py.File) -> bool:
    """Whether any array is packed by a codec that h5py alone cannot unpack, such as Zstandard."""
    arrays = (each for _, each in _elements(file, "") if not is_group(each))
    return any(not _FILTERS_OF_H5PY.issuperset(filters_of(array)) for array in arrays)


def repairs_of_uns(root: Any, skipped: Container[str], only_ours: bool) -> dict[str, Any]:
    """Entries that write our earlier releases' records anew, and delete other nulls."""
    repairs: dict[str, Any] = {}
    for key in root.get("uns", ()):
        path = f"uns/{key}"
        entry = root.get(path)
        if entry is None or path in skipped:
            continue
        elements = _elements(entry, path)
        if is_group(entry) and "format_version" in entry:
            if any(_is_null(each) or _is_empty_matrix(each) for _, each in elements):
                repairs[path] = ad.io.read_elem(entry)
        elif not only_ours:
            repairs |= {place: None for place, each in elements if _is_null(each)}
    return repairs


def _is_null(element: Any) -> bool:
    return encoding(element) == "null"


def _is_empty_matrix(element: Any) -> bool:
    return encoding(element) == "array" and element.ndim > 1 and 0 in element.shape


def match_index_types(source: Any, copy: Any, skipped: Container[str]) -> None:
    """Give each sparse matrix of the copy one type for its indices and its offsets."""
    for slot in _SLOTS_OF_MATRICES:
        if slot not in copy:
            continue
        for path, element in list(_elements(copy[slot], slot)):
            if encoding(element) in ("csr_matrix", "csc_matrix") and path not in skipped:
                _match_types(source[path], element)


def _match_types(source: Any, copy: Any) -> None:
    """The offsets give way if they can, since they are few."""
    if copy["indices"].dtype == copy["indptr"].dtype:
        return
    largest = max(copy["indices"].shape[0], *copy.attrs["shape"])
    dtype = np.dtype(np.int64) if copy["indices"].dtype == np.int64 else index_type(largest)
    for key in ("indices", "indptr"):
        if copy[key].dtype != dtype:
            del copy[key]
            _copy_as(source[key], copy, key, dtype)


def _copy_as(source: Any, group: Any, key: str, dtype: np.dtype) -> None:
    length = source.shape[0]
    array = growing_array(group, key, dtype, is_compressed(source))
    pack = array.grow_to(length)
    step = array.chunk * max(ELEMENTS_PER_STEP // array.chunk, 1)
    for start in range(0, length, step):
        values = source[start : start + step].astype(dtype)
        array.store(start, pack(start, values))


def _elements(element: Any, path: str) -> Iterator[tuple[str, Any]]:
    """This one and all inside it, with their paths. A link that leads nowhere is passed over."""
    yield path, element
    if is_group(element):
        for key in sorted(element):
            if (inner := element.get(key)) is not None:
                yield from _elements(inner, f"{path}/{key}")
