"""Reads HDF5's chunks straight from the file, since h5py holds one lock while it reads and inflates."""

import os
from functools import lru_cache

import h5py
import numpy as np
from isal import igzip_lib, isal_zlib

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_LEAST_BYTES = 2**18


def read_rows(array: h5py.Dataset, first: int, last: int) -> np.ndarray:
    """array[first:last]. Other codecs, and chunks that cut across the rows, are left to h5py."""
    settings, file, shape, dtype = array.id.get_create_plist(), array.file, array.shape, array.dtype
    filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    out, chunks = np.empty((len(range(shape[0])[first:last]), *shape[1:]), dtype), array.chunks
    plain = file.mode == "r" and file.driver == "sec2" and not file.userblock_size and dtype.kind in "iuf"
    simple = filters in ([], [_DEFLATE], [_SHUFFLE, _DEFLATE]) and chunks and chunks[1:] == shape[1:]
    if not (plain and simple and out.nbytes >= _LEAST_BYTES and hasattr(array.id, "chunk_iter")):
        return array[first:last]
    descriptor, height = file.id.get_vfd_handle(), chunks[0]
    facts = os.fstat(descriptor)
    if not (known := _listed((facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctime_ns, array.name))):
        known.append(_places(array))
    if (places := known[0][first // height : -(-(first + len(out)) // height)]).min() <= 0:
        return array[first:last]
    for top, (offset, size) in zip(range(first // height * height, last, height), places.tolist(), strict=False):
        part, skipped = out[max(top - first, 0) : top + height - first], max(first - top, 0)
        if not filters:
            if os.preadv(descriptor, [part.data], offset + skipped * out.strides[0]) < part.nbytes:
                raise OSError("a chunk is cut short")
            continue
        try:
            data = np.frombuffer(
                isal_zlib.decompress(os.pread(descriptor, size, offset), bufsize=height * out.strides[0]), "u1"
            )
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise OSError(error) from None
        data = np.stack([*data.reshape(dtype.itemsize, -1)], axis=1) if _SHUFFLE in filters else data
        part[:] = data.ravel().view(dtype).reshape(chunks)[skipped : skipped + len(part)]
    return out


@lru_cache(256)
def _listed(_: tuple[object, ...]) -> list[np.ndarray]:
    """Room for the places of one array, in one state of its file."""
    return []


def _places(array: h5py.Dataset) -> np.ndarray:
    """Each chunk's offset and size; zeros for one that was never written, or that skipped a filter."""
    height = array.chunks[0]
    places = np.zeros((-(-len(array) // height), 2), np.int64)

    def note(chunk: h5py.h5d.StoreInfo) -> None:
        places[chunk.chunk_offset[0] // height] = (0, 0) if chunk.filter_mask else (chunk.byte_offset, chunk.size)

    array.id.chunk_iter(note)
    return places
