"""The map has the same bits from any container or file, and lands on the object that was passed."""

import subprocess
import sys
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from scale_tsne import tl
from scale_tsne._engine.matrix import rows
from scale_tsne._io.lazy import open_lazily
from scale_tsne._study.anndata.objects import quietly

VALUES = np.random.default_rng(0).poisson(
    np.random.default_rng(1).gamma(1, 4, (5, 12)).repeat(60, axis=0)
)
VALUES = VALUES.astype(np.float32)


@pytest.fixture(scope="module", autouse=True)
def several_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "block_bounds", lambda n_rows, *_: [*range(0, n_rows, 128), n_rows])
        yield


def map_of(adata, **options):
    with quietly():  # anndata remarks on views that become objects of their own
        tl.tsne(adata, max_iter=30, progress=False, **{"use_rep": "X"} | options)
    assert "kl_divergence" in adata.uns["tsne"]
    return np.asarray(adata.obsm["X_tsne"])


@pytest.fixture(scope="module")
def truth(several_blocks):
    return map_of(ad.AnnData(VALUES))


@pytest.mark.parametrize(
    "matrix",
    [
        VALUES.astype(np.uint8),
        np.asfortranarray(VALUES, np.float64),
        sp.csc_matrix(VALUES),
        pd.DataFrame(VALUES, index=map(str, range(300))),
        da.from_array(VALUES, chunks=((7, 0, 293), (5, 7))),
        da.from_array(VALUES, chunks=(33, -1)).map_blocks(sp.csr_matrix),
    ],
    ids=["uint8", "fortran", "csc", "table", "dask", "sparse-dask"],
)
def test_containers(matrix, truth):
    np.testing.assert_array_equal(
        map_of(ad.AnnData(obsm={"values": matrix}), use_rep="values"), truth
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_files(form, truth, tmp_path):
    adata, h5ad, store = ad.AnnData(form(VALUES)), tmp_path / "in.h5ad", tmp_path / "in.zarr"
    with quietly():
        adata.write_h5ad(h5ad, compression="gzip")
        adata.write_zarr(store)
    for opened in (
        ad.read_h5ad(h5ad, backed="r"),
        open_lazily(store, []),
        ad.experimental.read_lazy(store),
    ):
        np.testing.assert_array_equal(map_of(opened), truth)


def test_a_file_on_workers(truth, tmp_path, worker_client):
    ad.AnnData(sp.csr_matrix(VALUES)).write_h5ad(tmp_path / "in.h5ad")
    np.testing.assert_array_equal(
        map_of(ad.read_h5ad(tmp_path / "in.h5ad", backed="r"), client=worker_client), truth
    )


@pytest.mark.parametrize("backed", [None, "r"])
def test_a_view_with_repeated_names(backed, truth, tmp_path):
    order = np.random.default_rng(2).permutation(600)
    with quietly():
        whole = ad.AnnData(
            np.vstack([VALUES, VALUES + 1])[order], obs=pd.DataFrame({"n": order}, ["same"] * 600)
        )
        whole.write_h5ad(tmp_path / "in.h5ad")
        whole = ad.read_h5ad(tmp_path / "in.h5ad", backed=backed)
    view = whole[np.argsort(order)[:300]]
    np.testing.assert_array_equal(map_of(view), truth)
    np.testing.assert_array_equal(np.asarray(view.X), VALUES)
    assert view.obs["n"].tolist() == list(range(300)) and not whole.obsm and not whole.uns


def test_mudata(truth, mudata):
    with quietly():
        mdata = mudata.MuData({"rna": ad.AnnData(VALUES + 1)})
    mdata.obsm["X_mofa"] = np.hstack([VALUES, VALUES])
    np.testing.assert_array_equal(map_of(mdata, use_rep="X_mofa", n_pcs=12), truth)
    with pytest.raises(ValueError, match=r"no X.*X_mofa"):
        map_of(mdata)


@pytest.mark.slow
def test_counts_of_twice_the_memory_cap(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "memory_cap.py"
    subprocess.run([sys.executable, script, tmp_path], check=True, timeout=1500)
    saved = open_lazily(tmp_path / "map.h5ad")
    assert np.isfinite(saved.obsm["X_tsne"].compute()).all() and saved.obsm["X_pca"].shape == (
        saved.n_obs,
        50,
    )
    for path in tmp_path.glob("*.h5ad"):  # pytest keeps its folders, and these are 4 GB
        path.unlink()
