"""`write` saves any AnnData as anndata itself would read it, without loading what lies on disk."""

import tracemalloc
from importlib.metadata import version

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from packaging.version import Version
from saving_tools import encodings, files, plain, read, rich, write

import scale_tsne
from scale_tsne._engine.matrix import by_columns, containers
from scale_tsne._engine.matrix.stored import open_store
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily
from scale_tsne._io.saving import arrays, growing, sparse
from scale_tsne._io.saving.elements import open_for_writing, store_entries
from scale_tsne._run.shell.app import main

VALUES = np.random.default_rng(0).poisson(0.7, (60, 9)).astype(np.float32)
ROWS = np.random.default_rng(1).permutation(60)[:40]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "ELEMENTS_PER_STEP", 100)
    monkeypatch.setattr(containers, "ELEMENTS_PER_READ", 150)
    monkeypatch.setattr(by_columns, "ENTRIES_PER_STRIP", 100)


def dense(matrix):
    matrix = containers.load(matrix)
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.slow
def test_every_slot_of_a_lazily_opened_file_is_kept(suffix, tmp_path):
    adata = rich()
    adata.varm["PCs"], adata.varp["links"] = np.ones((6, 2)), sp.csr_matrix(adata.X)
    adata.obsm["text"] = adata.obs[["type"]]
    adata.uns["ranks"] = np.rec.fromarrays([[1.0], [2.0]], names="a,b")
    lazy = open_lazily(write(adata, tmp_path, "h5ad"))
    assert all(isinstance(matrix, da.Array) for matrix in (lazy.X, lazy.raw.X, lazy.varm["PCs"]))
    scale_tsne.write(tmp_path / f"out{suffix}", lazy)
    adata.layers["csc"] = adata.layers["csc"].tocsr()
    np.testing.assert_equal(plain(read(tmp_path / f"out{suffix}")), plain(adata))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_chosen_stacked_and_backed_matrices(form, tmp_path, small_blocks):
    path = write(ad.AnnData(form(VALUES)), tmp_path, "h5ad")
    lazy, stored = open_lazily(path), containers.unwrap(open_lazily(path).X)
    chosen = containers.as_dask(stored.take(ROWS).take_columns(np.array([7, 2, 3])))
    for adata, truth in [
        (ad.AnnData(chosen), VALUES[ROWS][:, [7, 2, 3]]),
        (lazy[ROWS], VALUES[ROWS]),
        (lazy[:0], VALUES[:0]),
        (ad.AnnData(da.concatenate([lazy.X, 2 * lazy.X])), np.vstack([VALUES, 2 * VALUES])),
        (ad.read_h5ad(path, backed="r")[ROWS], VALUES[ROWS]),
        (ad.experimental.read_lazy(path), VALUES),
    ]:
        scale_tsne.write(tmp_path / "out.h5ad", adata)
        found = read(tmp_path / "out.h5ad")
        np.testing.assert_array_equal(dense(found.X), truth)
        assert sp.issparse(found.X) == (form is not np.asarray) and list(found.obs_names) == list(
            adata.obs_names
        )
    np.testing.assert_array_equal(dense(chosen.compute()), VALUES[ROWS][:, [7, 2, 3]])


@pytest.mark.parametrize("kind", ["h5ad", "zarr3"])
@pytest.mark.slow
def test_writing_over_the_file_that_is_read_from(kind, tmp_path):
    adata = ad.AnnData(sp.csr_matrix(VALUES), obsm={"a": VALUES})
    adata.raw = adata
    path, order = write(adata, tmp_path, kind), np.arange(60)[::-1]
    before = open_lazily(path)
    turned = before[order].copy()
    for _ in range(2):
        scale_tsne.write(path, turned)
        for matrix in (read(path).X, turned.X, turned.raw.X, turned.obsm["a"]):
            np.testing.assert_array_equal(dense(matrix), VALUES[order])
    with pytest.raises(InputError, match="changed since it was opened"):
        before.X.compute()


def test_a_backed_object_follows_its_file(tmp_path):
    adata = ad.read_h5ad(path := write(ad.AnnData(VALUES), tmp_path, "h5ad"), backed="r+")
    scale_tsne.write(path, adata)
    adata.X[0, 0] = 99
    adata.file.close()
    assert read(path).X[0, 0] == 99


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.slow
def test_no_matrix_is_loaded(form, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "ELEMENTS_PER_STEP", 2**15)
    monkeypatch.setattr(containers, "ELEMENTS_PER_READ", 2**15)
    monkeypatch.setattr(sparse, "ENTRIES_PER_BLOCK", 2**15)
    monkeypatch.setattr(growing, "HDF5_CHUNK", 2**13)
    matrix = np.ones((1500, 4000), np.float32)
    lazy = open_lazily(write(ad.AnnData(form(matrix)), tmp_path, "h5ad"))
    scale_tsne.write(tmp_path / "out.h5ad", lazy[:2])  # the imports
    for adata in (lazy, lazy[1:]):
        tracemalloc.start()
        scale_tsne.write(tmp_path / "out.h5ad", adata)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < matrix.nbytes / 2  # a few blocks wait for the garbage collector


def test_text_is_never_stored_as_nullable_strings(tmp_path):
    with pd.option_context("future.infer_string", True):  # as in pandas 3
        obs = pd.DataFrame(
            {"full": ["a", "b"], "gap": ["a", None], "kind": pd.Categorical(["x", "y"])}, ["c", "d"]
        )
        obs["flag"] = np.array([True, None], object)
        adata = ad.AnnData(
            obs=obs, obsm={"table": obs}, uns={"deep": {"table": obs, "words": obs["full"].array}}
        )
        assert isinstance(adata.obs["full"].dtype, pd.StringDtype)
        scale_tsne.write(tmp_path / "out.h5ad", adata)
    assert "nullable-string-array" not in encodings(tmp_path / "out.h5ad")
    assert read(tmp_path / "out.h5ad").obs.to_csv(na_rep="?") == obs.to_csv(na_rep="?")
    with h5py.File(tmp_path / "out.h5ad") as file:
        assert file["obs/_index"].asstr()[:].tolist() == ["c", "d"]


def test_a_csv_has_the_maps(tmp_path):
    scale_tsne.write(tmp_path / "out.csv", rich())
    assert (tmp_path / "out.csv").read_text().splitlines()[:2] == [
        "Barcode,tSNE_1,tSNE_2",
        "a,0.0,0.0",
    ]


def test_what_cannot_be_written_changes_nothing(tmp_path):
    path, adata = write(rich(), tmp_path, "h5ad"), ad.AnnData(VALUES, uns={"model": {"fit": print}})
    before = files(tmp_path)
    for name, cause in [
        (path, "uns/model/fit cannot be stored"),
        ("a.loom", "should end in"),
        ("a.csv", "no t-SNE map"),
    ]:
        with pytest.raises(InputError, match=cause):
            scale_tsne.write(tmp_path / name, adata)
    with pytest.raises(TypeError, match="a path and then an AnnData"):
        scale_tsne.write(adata, path)
    assert files(tmp_path) == before


def test_columns_with_a_slash_come_back_from_an_h5ad_under_their_names(tmp_path):
    obs = pd.DataFrame(index=pd.Index(["c", "d"], object))
    obs["CD4/CD8"], obs["type/fine"], obs["type"] = (
        [0.5, 2.0],
        pd.Categorical(["x", "y"]),
        pd.Categorical(["z", "z"]),
    )
    obs["a/b/c"], obs["with/gaps"] = ["one", "two"], pd.array([1, None], "Int64")
    scale_tsne.write(tmp_path / "out.h5ad", ad.AnnData(obs=obs))
    for reader in ad.read_h5ad, open_lazily:
        assert reader(tmp_path / "out.h5ad").obs.to_csv() == obs.to_csv()


@pytest.mark.parametrize("columns", [["CD4/CD8", "CD4"], ["/X"], ["per/"]])
def test_a_slash_that_would_damage_an_h5ad_is_refused(tmp_path, columns):
    obs = pd.DataFrame(1.5, pd.Index(["c", "d"], object), columns)
    with pytest.raises(InputError, match=f"{columns[0]!r}, because of its slash"):
        scale_tsne.write(tmp_path / "out.h5ad", ad.AnnData(obs=obs))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(
    Version(version("anndata")) < Version("0.14"), reason="this anndata has no such layout"
)
@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_a_file_whose_keys_go_by_number_is_read_and_embedded(tmp_path, ending):
    adata = scale_tsne.datasets.simulated_counts(200, 60)
    adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(200, 5))
    getattr(adata, f"write_{ending}")(path := tmp_path / f"in.{ending}", compat="0.14")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["embed", str(path), "--use-rep", "X_pca", "-o", str(tmp_path / "out.h5ad")])
    for found in scale_tsne.read(path), read(tmp_path / "out.h5ad"):
        assert found.obs.to_csv() == adata.obs.to_csv()
        np.testing.assert_array_equal(found.obsm["X_pca"], adata.obsm["X_pca"])
    assert found.obsm["X_tsne"].shape == (200, 2)


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
@pytest.mark.parametrize(("largest", "offsets"), [(2**31 - 1, np.int32), (500, np.int64)])
def test_offsets_are_as_narrow_as_the_indices_while_they_fit(
    tmp_path, monkeypatch, name, largest, offsets
):
    """With two types, anndata 0.12 loads a matrix that cannot be sliced in steps."""
    monkeypatch.setattr(sparse, "_LARGEST_INT32", largest)
    monkeypatch.setattr(arrays, "ELEMENTS_PER_STEP", 100)
    matrix = sp.random(100, 40, 0.3, "csr", np.float32, 0)
    scale_tsne.write(tmp_path / "in.h5ad", ad.AnnData(matrix))
    scale_tsne.write(tmp_path / name, scale_tsne.read(tmp_path / "in.h5ad"))
    with open_store(tmp_path / name) as root:
        assert root["X/indptr"].dtype == offsets
        np.testing.assert_array_equal(root["X/indptr"][:], matrix.indptr)


@pytest.mark.parametrize("kind", ["zarr2", "zarr3"])
def test_a_record_in_zarr_replaces_its_own_entry_and_no_other(kind, tmp_path):
    adata = ad.AnnData(VALUES, uns={"record": {"old": 1}, "other": {"kept": "yes"}})
    path = write(adata, tmp_path, kind)
    record = {"params": {"zeros": np.zeros(3), "name": "é"}, "nothing": {}}
    with open_for_writing(path) as root:
        root["uns"].attrs["note"] = "mine"
        store_entries(root, {"uns/record": record})
    with open_for_writing(path) as root:
        assert root["uns"].attrs["note"] == "mine"
        found = ad.io.read_elem(root["uns"])
    np.testing.assert_equal(found, {"record": record, "other": {"kept": "yes"}})
