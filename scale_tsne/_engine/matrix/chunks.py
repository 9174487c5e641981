"""HDF5's chunks without HDF5, since h5py holds one lock to read, inflate and deflate them."""

import math
import os
from functools import lru_cache

import h5py
import imagecodecs
import numpy as np
from isal import igzip_lib

_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_DEFLATE = h5py.h5z.FILTER_DEFLATE
_KNOWN_FILTERS: tuple[list[int], ...] = ([], [_DEFLATE], [_SHUFFLE, _DEFLATE])
_WIDE_INTEGERS = ("<i4", "<u4", "<i8", "<u8")
_LEVEL = 1  # of ISA-L, whose higher ones save nothing on counts
_BUFFER = igzip_lib.MEM_LEVEL_SMALL  # its codes then suit each plane of bytes
_LEAST_BYTES = 2**18  # a smaller read is left to h5py


def read_chunked_rows(array: h5py.Dataset, first: int, last: int) -> np.ndarray:
    """array[first:last], perhaps in a narrower type.

    Other codecs, and chunks that cut across the rows, are left to h5py.
    """
    dtype, row_shape = array.dtype, array.shape[1:]
    n_rows = len(range(array.shape[0])[first:last])
    row_bytes = math.prod(row_shape) * dtype.itemsize
    filters = filters_of(array)
    is_small = n_rows * row_bytes < _LEAST_BYTES
    if is_small or filters not in _KNOWN_FILTERS or not _has_plain_chunks(array):
        return array[first:last]

    descriptor = array.file.id.get_vfd_handle()
    height = array.chunks[0]
    first_chunk = first // height
    last_chunk = math.ceil((first + n_rows) / height)
    places = _cached_places(array, descriptor)[first_chunk:last_chunk].tolist()
    if not all(offset for offset, _ in places):  # a chunk was never written, or skipped a filter
        return array[first:last]

    tops = range(first_chunk * height, last_chunk * height, height)
    spans = [slice(max(first - top, 0), min(first + n_rows - top, height)) for top in tops]
    if not filters:
        out = np.empty((n_rows, *row_shape), dtype)
        _read_plain(descriptor, [offset for offset, _ in places], spans, out)
        return out
    parts = []
    for (offset, size), span in zip(places, spans, strict=True):
        data = _inflate(os.pread(descriptor, size, offset), height * row_bytes)
        values = _unshuffled(data, dtype) if _SHUFFLE in filters else data.view(dtype)
        parts.append(values.reshape(height, *row_shape)[span])
    return np.concatenate(parts)


def _read_plain(descriptor: int, offsets: list[int], spans: list[slice], out: np.ndarray) -> None:
    """Fill `out` with these rows of the chunks at the offsets."""
    done = 0
    for offset, span in zip(offsets, spans, strict=True):
        part = out[done : done + span.stop - span.start]
        done += len(part)
        if os.preadv(descriptor, [part.data], offset + span.start * out.strides[0]) < part.nbytes:
            raise OSError("a chunk is cut short")


def filters_of(array: h5py.Dataset) -> list[int]:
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
    """By libdeflate, which inflates twice as fast as ISA-L, and deflates a third as fast."""
    try:
        return np.frombuffer(imagecodecs.deflate_decode(packed, out=n_bytes), np.uint8)
    except imagecodecs.DeflateError:
        raise OSError("a chunk cannot be inflated") from None


def _unshuffled(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The shuffle filter stores the first bytes of all values, then the second, and so on.

    Of counts and their columns all but two of those planes are zeros, and two are quick to join.
    """
    planes = data.reshape(dtype.itemsize, -1)
    if dtype.str in _WIDE_INTEGERS and not planes[2:].max():
        return _joined(planes[0], planes[1])
    if dtype.str == "<f4" and not planes[:2].max():
        return np.left_shift(_joined(planes[2], planes[3]), 16, dtype=np.uint32).view(np.float32)
    return np.stack(list(planes), axis=1).ravel().view(dtype)


def _joined(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    words = np.multiply(high, 256, dtype=np.uint16)
    words |= low
    return words


def deflated(values: np.ndarray, dtype: np.dtype) -> bytes:
    """A chunk of this type, as HDF5's shuffle and deflate filters would store it."""
    planes = np.zeros((dtype.itemsize, len(values)), np.uint8)
    if dtype.str in _WIDE_INTEGERS and values.dtype == np.uint16:
        _split(values, planes[:2])
    elif dtype.str == "<f4" and values.dtype == np.uint8:  # these fit a float's upper half
        _split(values.astype(dtype).view(np.uint32) >> 16, planes[2:])
    elif dtype.itemsize == 4:
        _split(values.astype(dtype, copy=False).view("<u4"), planes)
    else:
        planes[:] = values.astype(dtype).view(np.uint8).reshape(len(values), -1).T
    return igzip_lib.compress(planes.data, _LEVEL, igzip_lib.COMP_ZLIB, _BUFFER)


def _split(words: np.ndarray, planes: np.ndarray) -> None:
    """Shifts are several times as fast as a transposition of bytes."""
    for at, plane in enumerate(planes):
        plane[:] = words >> 8 * at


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
