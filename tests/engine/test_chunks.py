"""Chunks that are read past h5py, against h5py."""

import h5py
import numpy as np
import pytest

from scale_tsne._engine.matrix import chunks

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
