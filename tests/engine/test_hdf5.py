"""A healthy file is never called damaged."""

import errno
import subprocess
import sys

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import pytest

from scale_tsne._engine.matrix.containers import load, unwrap
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily

VALUES = np.arange(600, dtype=np.float32).reshape(100, 6)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP, 524])
def test_a_file_system_without_locks(number, tmp_path, monkeypatch):
    ad.AnnData(VALUES).write_h5ad(tmp_path / "in.h5ad")
    make = h5py._hl.files.make_fid

    def refuse(name, mode, userblock_size, fapl, *others, **options):
        if fapl.get_driver() == h5py.h5fd.SEC2:
            raise OSError(
                number, f"Unable to synchronously open file (unable to lock file, errno = {number})"
            )
        return make(name, mode, userblock_size, fapl, *others, **options)

    monkeypatch.setattr(h5py._hl.files, "make_fid", refuse)
    np.testing.assert_array_equal(load(open_lazily(tmp_path / "in.h5ad").X), VALUES)


def test_the_latest_layout_and_zstd_while_the_driver_has_it_open_for_writing(
    tmp_path, worker_client
):
    with h5py.File(path := tmp_path / "in.h5ad", "w", libver="latest") as file:
        ad.io.write_elem(file, "/", ad.AnnData(VALUES))
        ad.io.write_elem(file, "X", VALUES, dataset_kwargs=dict(hdf5plugin.Zstd()))
    adata = ad.read_h5ad(path, backed="r+")
    np.testing.assert_array_equal(worker_client.submit(load, unwrap(adata.X)).result(), VALUES)


def test_the_mark_of_a_crashed_writer_and_an_unknown_codec_are_named(tmp_path):
    with h5py.File(path := tmp_path / "in.h5ad", "w", libver="latest") as file:
        ad.io.write_elem(file, "/", ad.AnnData(VALUES))
        del file["X"]
        matrix = file.create_dataset(
            "X", (100, 6), "f4", chunks=(100, 6), compression=400, allow_unknown_filter=True
        )
        matrix.id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(InputError, match="codec that is not installed"):
        load(open_lazily(path).X)
    subprocess.run(
        [
            sys.executable,
            "-c",
            "import h5py, os, sys; f = h5py.File(sys.argv[1], 'r+'); os._exit(0)",
            path,
        ]
    )
    with pytest.raises(InputError, match="h5clear"):
        open_lazily(path)
