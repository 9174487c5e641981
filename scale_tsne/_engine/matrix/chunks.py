"""Reads HDF5's chunks straight from the file, since h5py holds one lock to read and inflate."""

import math
import os
from functools import lru_cache

import h5py
import numpy as np
from isal import igzip_lib, isal_zlib

_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_DEFLATE = h5py.h5z.FILTER_DEFLATE
_KNOWN_FILTERS: tuple[list[int], ...] = ([], [_DEFLATE], [_SHUFFLE, _DEFLATE])
_LEAST_BYTES = 2**18  # a smaller read is left to h5py


def read_chunked_rows(array: h5py.Dataset, first: int, last: int) -> np.ndarray:
    """array[first:last]. Other codecs, and chunks that cut across the rows, are left to h5py."""
    n_rows = len(range(array.shape[0])[first:last])
    out = np.empty((n_rows, *array.shape[1:]), array.dtype)
    filters = _filters(array)
    if out.nbytes < _LEAST_BYTES or filters not in _KNOWN_FILTERS or not _has_plain_chunks(array):
        return array[first:last]

    descriptor = array.file.id.get_vfd_handle()
    chunk_shape = array.chunks
    height = chunk_shape[0]
    first_chunk = first // height
    last_chunk = math.ceil((first + n_rows) / height)
    places = _cached_places(array, descriptor)[first_chunk:last_chunk]
    if places.min() <= 0:  # a chunk was never written, or skipped a filter
        return array[first:last]

    row_bytes = out.strides[0]
    for number, (offset, size) in enumerate(places.tolist(), first_chunk):
        top = number * height
        part = out[max(top - first, 0) : top + height - first]
        skipped = max(first - top, 0)  # rows of the chunk that lie before the first
        if filters:
            data = _inflate(os.pread(descriptor, size, offset), height * row_bytes)
            if _SHUFFLE in filters:
                data = _unshuffle(data, out.itemsize)
            part[:] = data.view(out.dtype).reshape(chunk_shape)[skipped : skipped + len(part)]
        else:
            n_read = os.preadv(descriptor, [part.data], offset + skipped * row_bytes)
            if n_read < part.nbytes:
                raise OSError("a chunk is cut short")
    return out


def _filters(array: h5py.Dataset) -> list[int]:
    settings = array.id.get_create_plist()
    return [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]


def _has_plain_chunks(array: h5py.Dataset) -> bool:
    """Whether they hold whole rows of numbers, and lie in the file where HDF5 says they do."""
    file = array.file
    is_plain_file = file.mode == "r" and file.driver == "sec2" and not file.userblock_size
    has_whole_rows = array.chunks is not None and array.chunks[1:] == array.shape[1:]
    can_be_listed = hasattr(array.id, "chunk_iter")  # not with an old HDF5
    return is_plain_file and has_whole_rows and can_be_listed and array.dtype.kind in "iuf"


def _inflate(packed: bytes, n_bytes: int) -> np.ndarray:
    try:
        return np.frombuffer(isal_zlib.decompress(packed, bufsize=n_bytes), np.uint8)
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        raise OSError(error) from None


def _unshuffle(data: np.ndarray, itemsize: int) -> np.ndarray:
    """The shuffle filter stores the first bytes of all values, then the second, and so on."""
    planes = list(data.reshape(itemsize, -1))
    return np.stack(planes, axis=1).ravel()


def _cached_places(array: h5py.Dataset, descriptor: int) -> np.ndarray:
    status = os.fstat(descriptor)
    key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, array.name)
    slot = _cache_slot(key)
    if not slot:
        slot.append(_places(array))
    return slot[0]


@lru_cache(256)
def _cache_slot(key: tuple[object, ...]) -> list[np.ndarray]:
    """Room for the places of one array, in one state of its file."""
    return []


def _places(array: h5py.Dataset) -> np.ndarray:
    """Each chunk's offset and size; zeros for one that was never written, or skipped a filter."""
    height = array.chunks[0]
    n_chunks = math.ceil(len(array) / height)
    places = np.zeros((n_chunks, 2), np.int64)

    def note(chunk: h5py.h5d.StoreInfo) -> None:
        if not chunk.filter_mask:
            top = chunk.chunk_offset[0]
            places[top // height] = chunk.byte_offset, chunk.size

    array.id.chunk_iter(note)
    return places
