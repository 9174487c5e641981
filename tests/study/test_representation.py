"""Which matrix is taken, and what is said about it."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from step_tools import choose_matrix, find_matrix, says

from scale_tsne._engine.runtime.run import Run
from scale_tsne._steps.map_records import map_record
from scale_tsne._study.representation import recorded_matrix
from scale_tsne._study.study import Study

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.7, (80, 60)).astype(np.float32)
PCS = RNG.normal(size=(80, 10)).astype(np.float32)


def with_obsm(*keys):
    return anndata.AnnData(
        np.log1p(COUNTS), obsm={key: PCS + i for i, key in enumerate(keys)}, layers={"raw": COUNTS}
    )


@pytest.mark.parametrize(
    ("keys", "taken"),
    [
        (["X_pca", "pca"], "pca"),
        (["X_PCA", "X_pca"], "X_pca"),
        (["X_umap", "X_PCA"], "X_PCA"),
        (["PCA"], "PCA"),
    ],
)
def test_the_pcs_are_found_under_scanpys_keys_and_rs(keys, taken):
    assert choose_matrix(with_obsm(*keys), None, None, Run()).use_rep == taken


def test_our_own_pcs_come_before_an_older_pca():
    adata = with_obsm("pca", "X_pca")
    adata.uns["tsne_counts"] = {}
    assert find_matrix(adata, None, None).use_rep == "X_pca"


def test_a_table_of_pcs_beside_counts_as_zellkonverter_writes_it():
    adata = anndata.AnnData(sp.csc_matrix(COUNTS))
    adata.obsm["X_PCA"] = pd.DataFrame(PCS, index=adata.obs_names).add_prefix("PC")
    np.testing.assert_array_equal(choose_matrix(adata, None, 4, Run()).matrix, PCS[:, :4])


def test_n_pcs_cuts_only_obsm():
    adata = with_obsm("X_pca")
    widths = [find_matrix(adata, key, 5).n_features for key in ("X", "raw", "X_pca")]
    assert widths == [60, 60, 5]


def recorded(adata, params, **fields):
    adata.uns["tsne"] = {"params": params, "package_version": "0.1", **fields}
    return recorded_matrix(Study(adata), map_record(Study(adata), "X_tsne"))


def test_a_record_gives_the_columns_that_were_really_used():
    adata = with_obsm("X_pca")
    assert (
        recorded(
            adata,
            {"use_rep": "X", "n_pcs": 10, "n_features": 10},
            format_version=1,
            seconds={},
            n_reference=9,
        ).n_features
        == 10
    )
    assert recorded(adata, {"use_rep": "X", "n_pcs": 10}).n_features == 60  # scanpy
    assert recorded(adata, {"n_pcs": np.array([4])}).n_features == 4  # R has no scalars
    assert recorded(adata, {"n_pcs": 0}).use_rep == "X"


def test_the_fallback_pca_names_what_else_could_be_embedded():
    with says("PCA is computed first.*'X_scVI'"):
        choose_matrix(with_obsm("X_scVI"), None, 3, Run())


def test_another_tools_correction_is_only_mentioned():
    adata = with_obsm("X_pca", "X_pca_harmony")
    with says("`use_rep='X_pca_harmony'`"):
        assert choose_matrix(adata, None, None, Run()).use_rep == "X_pca"
    assert choose_matrix(adata, "X_pca", None, Run()).use_rep == "X_pca"


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_raw_counts_are_known_on_disk_too(form, tmp_path):
    anndata.AnnData(form(COUNTS)).write_h5ad(tmp_path / "a.h5ad")
    for backed in (None, "r"):
        with says("raw counts.*`pp.pca_from_counts`"):
            choose_matrix(anndata.read_h5ad(tmp_path / "a.h5ad", backed=backed), None, 3, Run())
