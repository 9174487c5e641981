"""What is saved has nothing that anndata 0.11 cannot open, or that SciPy trips over."""

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse as sp

import scale_tsne
from scale_tsne._engine.matrix.stored import open_store
from scale_tsne._engine.runtime.run import Run
from scale_tsne._io.saving import sparse
from scale_tsne._io.saving.annotated import save_with_input
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.study import Study

NEW = {"obs/new": np.arange(60)}
COUNTS = sp.random(60, 30, 0.4, "csr", np.float32, 0)


def save(adata, path):
    adata.write_zarr(path) if path.suffix == ".zarr" else adata.write_h5ad(path)
    return path


def load(path):
    return ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)


def nulls_in(value, path=""):
    if isinstance(value, dict):
        return [null for key in value for null in nulls_in(value[key], f"{path}/{key}")]
    return [path] if value is None else []


def index_types(path, name):
    with open_store(path) as root:
        return {root[f"{name}/{key}"].dtype.name for key in ("indices", "indptr")}


def with_types(matrix, of_indices, of_offsets):
    matrix = matrix.copy()
    matrix.indices = matrix.indices.astype(of_indices)
    matrix.indptr = matrix.indptr.astype(of_offsets)
    return matrix


def test_no_record_has_a_null():
    adata = scale_tsne.datasets.simulated_counts(200, 60, n_batches=2)
    scale_tsne.pp.doublets(adata, batch_key="batch")
    scale_tsne.pp.pca_from_counts(adata, 5, qc=True, correct="batch", mask=None)
    scale_tsne.tl.leiden(adata)
    scale_tsne.tl.markers(adata, "leiden")
    scale_tsne.tl.tsne(adata, max_iter=300)
    assert nulls_in(dict(adata.uns)) == []


def test_islands_without_links_leave_no_empty_matrix():
    """CELLxGENE's validator fails on one."""
    places = np.random.default_rng(0).uniform(size=(200, 2))
    adata = ad.AnnData(places, obsm={"X_tsne": places})
    assert scale_tsne.tl.islands(adata).empty
    assert adata.uns["tsne_islands"]["pairs"].shape == (0,)
    assert stored_islands(Study(adata), None).table.empty


@pytest.fixture
def with_nulls():
    params = {"layer": None, "method": "t-test"}
    ours = {"format_version": 3, "step": "islands", "params": params, "pairs": np.zeros((0, 2))}
    return ad.AnnData(COUNTS, uns={"ours": ours, "log1p": {"base": None}, "nothing": None})


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_older_records_are_repaired(with_nulls, ending, tmp_path):
    source = save(with_nulls, tmp_path / f"in.{ending}")
    scale_tsne.write(written := tmp_path / f"written.{ending}", scale_tsne.read(source))
    save_with_input(source, copy := tmp_path / f"copy.{ending}", NEW)
    save_with_input(source, source, NEW)
    for path in (written, copy, source):
        uns = dict(load(path).uns)
        assert uns["ours"]["params"] == {"method": "t-test"}
        assert uns["ours"]["pairs"].shape == (0,)
        # In place, what is not ours stays as it is.
        assert sorted(nulls_in(uns)) == (["/log1p/base", "/nothing"] if path == source else [])


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_each_matrix_gets_one_index_type(ending, tmp_path):
    adata = ad.AnnData(with_types(COUNTS, np.int32, np.int64))
    adata.layers["columns"] = with_types(COUNTS.tocsc(), np.int32, np.int64)
    adata.obsp["graph"] = with_types(sp.eye(60, format="csr"), np.int64, np.int32)
    source = save(adata, tmp_path / f"in.{ending}")
    assert len(index_types(source, "X")) == 2
    scale_tsne.write(written := tmp_path / f"written.{ending}", adata)
    save_with_input(source, copy := tmp_path / f"copy.{ending}", NEW)
    for path in (written, copy):
        for name in ("X", "layers/columns", "obsp/graph"):
            assert len(index_types(path, name)) == 1
        saved = load(path)
        assert (saved.X != COUNTS).nnz == (saved.layers["columns"] != COUNTS).nnz == 0
        np.testing.assert_array_equal(saved.obsp["graph"].toarray(), np.eye(60))


@pytest.mark.parametrize("ending", ["h5ad", pytest.param("zarr", marks=pytest.mark.slow)])
def test_both_are_wide_beyond_the_limit(ending, tmp_path, monkeypatch):
    source = save(ad.AnnData(with_types(COUNTS, np.int32, np.int64)), tmp_path / f"in.{ending}")
    monkeypatch.setattr(sparse, "_LARGEST_INT32", 500)
    save_with_input(source, copy := tmp_path / f"copy.{ending}", NEW, Run(1))
    scale_tsne.write(foreseen := tmp_path / f"foreseen.{ending}", scale_tsne.read(source))
    monkeypatch.setattr(sparse, "likely_entries_a_row", lambda matrix: 1)
    scale_tsne.write(unforeseen := tmp_path / f"unforeseen.{ending}", scale_tsne.read(source))
    for path in (copy, foreseen, unforeseen):
        assert index_types(path, "X") == {"int64"}
        assert (load(path).X != COUNTS).nnz == 0


def test_a_copy_needs_no_plugin(tmp_path):
    adata = ad.AnnData(COUNTS, obsm={"X_pca": np.ones((60, 5))})
    adata.write_h5ad(tmp_path / "in.h5ad", compression=hdf5plugin.FILTERS["zstd"])
    save_with_input(tmp_path / "in.h5ad", tmp_path / "out.h5ad", NEW)
    with h5py.File(tmp_path / "out.h5ad") as file:
        assert file["X/data"].compression == "gzip"
        assert file["obsm/X_pca"].id.get_create_plist().get_nfilters() == 0
    assert (load(tmp_path / "out.h5ad").X != COUNTS).nnz == 0
