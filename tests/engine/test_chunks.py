"""Chunks that are read past h5py, against h5py."""

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from scale_tsne._engine.matrix import chunks
from scale_tsne._engine.matrix.blocks import Entries

GZIP = {"compression": "gzip"}


@pytest.mark.parametrize("dtype", ["<f4", ">i8", "u1"])
@pytest.mark.parametrize("shape", [(1000,), (1000, 3)])
@pytest.mark.parametrize(
    "codec", [{}, GZIP, GZIP | {"shuffle": True}, {"compression": "lzf"}, {"fletcher32": True}]
)
def test_any_stretch_has_h5pys_values(codec, shape, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_LEAST_BYTES", 1)
    for seed in range(2):  # the same file, written anew
        values = np.random.default_rng(seed).integers(200, size=shape).astype(dtype)
        with h5py.File(tmp_path / "a.h5", "w") as file:
            array = file.create_dataset(
                "a", shape, dtype, chunks=(64 - seed, *shape[1:]), fillvalue=7, **codec
            )
            array[:500], array[700:] = values[:500], values[700:]
        with h5py.File(tmp_path / "a.h5") as file:
            for first, last in [
                (0, 64),
                (3, 5),
                (63, 400),
                (400, 800),
                (999, 1000),
                (750, 1200),
                (5, 5),
            ]:
                np.testing.assert_array_equal(
                    chunks.read_chunked_rows(file["a"], first, last), file["a"][first:last]
                )


def test_a_damaged_chunk_is_an_error(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        place = (
            file.create_dataset("a", data=np.arange(10**5), **GZIP).id.get_chunk_info(3).byte_offset
        )
    with path.open("r+b") as file:
        file.seek(place + 40)
        file.write(b"damage")
    with (
        h5py.File(path) as file,
        pytest.raises(OSError, match=r"Error|inflate"),
    ):  # an old HDF5 leaves it to h5py
        chunks.read_chunked_rows(file["a"], 0, 10**5)


VALUES = {
    "counts": lambda rng: rng.integers(200, size=1000),
    "columns": lambda rng: rng.integers(2**16, size=1000),
    "one large": lambda rng: np.where(np.arange(1000) == 700, 2**16 + 1, 3),
    "negative": lambda rng: rng.integers(-1, 200, size=1000),
    "fractions": lambda rng: 100 * rng.random(1000),
}


@pytest.mark.parametrize("dtype", ["<f4", "<f8", "<i4", "<i8", ">i4"])
@pytest.mark.parametrize("kind", VALUES)
def test_the_short_ways_of_shuffling_agree_with_hdf5(kind, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_LEAST_BYTES", 1)
    values = VALUES[kind](np.random.default_rng(0)).astype(dtype)
    narrow = Entries.compact(sp.csr_array(values[None].astype(values.dtype.newbyteorder("="))))
    as_saved = narrow.to_scipy(1000).toarray()[0]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("theirs", data=values, chunks=(100,), shuffle=True, **GZIP)
        ours = file.create_dataset("ours", (1000,), dtype, chunks=(1000,), shuffle=True, **GZIP)
        ours.id.write_direct_chunk((0,), chunks.deflated(as_saved, np.dtype(dtype)))
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["ours"][:], values)
        np.testing.assert_array_equal(
            chunks.read_chunked_rows(file["theirs"], 5, 950), values[5:950]
        )
