import shutil

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import scale_tsne
from scale_tsne._engine.matrix.containers import as_dense, load
from scale_tsne._errors import InputError

N = 200
LAYOUTS = {
    "format 2": (2, {}),
    "nested format 2": (2, {"chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    "format 3": (3, {}),
    "flat format 3": (3, {"chunk_key_encoding": {"name": "default", "separator": "."}}),
    "shards": (3, {"shards": (64,)}),
}


def counts(form=sp.csr_matrix):
    return form(np.random.default_rng(0).poisson(0.04, (N, N)).astype(np.float32))


def stored(folder, matrix, layout="format 3", place="X"):
    """A store whose matrix at this place has chunks of 32 entries. Empty ones are not written."""
    zarr_format, options = LAYOUTS[layout]
    adata = anndata.AnnData(counts())
    if place != "X":
        adata.layers["counts"], adata.obsp["graph"] = counts(), counts()
        adata.raw = adata
    path = folder / "cells.zarr"
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    anndata.io.write_elem(root, "/", adata)
    group = root[place]
    group.attrs["encoding-type"] = f"{matrix.format}_matrix"
    for name in ("data", "indices", "indptr"):
        del group[name]
        group.create_array(name, data=getattr(matrix, name), chunks=(32,), **options)
    return path


def lose(path, array, number):
    key = zarr.open_array(path / array, mode="r").metadata.encode_chunk_key((number,))
    (path / array / key).unlink()


def packed(path):
    return shutil.make_archive(path, "zip", path)


@pytest.fixture(scope="module", params=LAYOUTS)
def whole_store(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("whole"), counts(), request.param)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("array", ["data", "indices", "indptr"])
@pytest.mark.parametrize("number", [0, 2])
def test_a_lost_chunk_is_refused(tmp_path, number, array, zipped, whole_store):
    path = shutil.copytree(whole_store, tmp_path / "cells.zarr")
    lose(path, f"X/{array}", number)
    with pytest.raises(InputError, match=f"X in .*cells.zarr.* lacks the chunk {array}/"):
        scale_tsne.read(packed(path) if zipped else path)


@pytest.mark.long
@pytest.mark.parametrize("place", ["X", "layers/counts", "raw/X", "obsp/graph"])
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
def test_every_matrix_is_checked_however_it_is_read(tmp_path, form, place):
    path = stored(tmp_path, counts(form), place=place)
    lose(path, f"{place}/indices", (counts().nnz - 1) // 32)
    for paths, backed in ((path, None), (path, False), ([path], None)):
        with pytest.raises(InputError, match=f"{place} in .* lacks the chunk"):
            scale_tsne.read(paths, backed)
    with pytest.raises(InputError, match="lacks the chunk"):
        load(anndata.io.sparse_dataset(zarr.open_group(path, mode="r")[place]))


def test_an_emptied_shard_is_refused(tmp_path):
    path = stored(tmp_path, counts(), "shards")
    (path / "X/indices/c/2").write_bytes(b"")
    with pytest.raises(InputError, match="lacks the chunk indices/c/2"):
        scale_tsne.read(path)


def test_a_chunk_that_goes_after_the_opening_is_noticed(tmp_path):
    path = stored(tmp_path, counts())
    adata = scale_tsne.read(path)
    lose(path, "X/indices", 3)
    with pytest.raises(InputError, match="has changed"):
        load(adata.X)


def with_stored_zeros():
    matrix = counts()
    matrix.data[matrix.indptr[20] : matrix.indptr[90]] = 0
    return matrix


def with_first_rows(row):
    dense = counts().toarray()
    dense[:150] = row
    return sp.csr_matrix(dense)


@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "matrix",
    [with_stored_zeros(), with_first_rows(0), with_first_rows(np.eye(N)[0]), 0 * sp.eye(N, k=N)],
    ids=["stored zeros", "empty rows", "a run of index 0", "no entries"],
)
def test_chunks_that_were_never_written_are_read(tmp_path, matrix, layout):
    path = stored(tmp_path, matrix.tocsr(), layout)
    for source in (path, packed(path)):
        adata = scale_tsne.read(source)
        np.testing.assert_array_equal(as_dense(load(adata.X)), matrix.toarray())


def test_a_dense_matrix_may_lack_chunks(tmp_path):
    values = np.eye(N, dtype=np.float32)
    anndata.AnnData(values).write_zarr(tmp_path / "cells.zarr", chunks=(20, 20))
    np.testing.assert_array_equal(scale_tsne.read(tmp_path / "cells.zarr", False).X, values)


def test_what_we_write_opens_even_if_all_values_are_stored_zeros(tmp_path):
    matrix = counts()
    matrix.data[:] = 0
    scale_tsne.write(tmp_path / "cells.zarr", anndata.AnnData(matrix))
    scale_tsne.write(tmp_path / "again.zarr", scale_tsne.read(tmp_path / "cells.zarr"))
    assert scale_tsne.read(tmp_path / "again.zarr", False).X.nnz == matrix.nnz
