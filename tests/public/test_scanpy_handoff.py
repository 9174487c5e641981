"""scanpy's functions on a study that was saved and read again."""

import shutil

import anndata as ad
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import scale_tsne
from scale_tsne._engine.matrix.containers import is_dask
from scale_tsne._io import loading

GENES = ["GENE3", "GENE10", "GENE40"]


@pytest.fixture(scope="module")
def study():
    """Its genes go by IDs, as CELLxGENE's do."""
    adata = scale_tsne.datasets.simulated_counts(300, 120)
    adata.var["feature_name"] = adata.var_names.str.upper()
    adata.var_names = [f"ENSG{number:011}" for number in range(adata.n_vars)]
    scale_tsne.pp.pca_from_counts(adata, n_comps=15)
    scale_tsne.tl.leiden(adata, resolution=0.3)
    scale_tsne.tl.markers(adata, "leiden", pts=True)
    scale_tsne.tl.tsne(adata, max_iter=300)
    return adata


@pytest.fixture(scope="module")
def saved(study, tmp_path_factory):
    path = tmp_path_factory.mktemp("handoff") / "study.h5ad"
    scale_tsne.write(path, study)
    return path


@pytest.fixture
def reopened(saved):
    yield scale_tsne.read(saved)
    plt.close("all")


@pytest.fixture
def cells(reopened):
    return scale_tsne.get.normalized(reopened, target_sum=None)


def paga_of(adata):
    sc.tl.paga(adata, "leiden")
    return adata.uns["paga"]["connectivities"].toarray()


@pytest.mark.parametrize("name", ["study.h5ad", pytest.param("study.zarr", marks=pytest.mark.slow)])
def test_paga_is_that_of_the_study_before_it_was_saved(study, name, tmp_path):
    scale_tsne.write(tmp_path / name, study)
    adata = scale_tsne.read(tmp_path / name)
    assert is_dask(adata.X) and is_dask(adata.obsm["X_pca"])
    np.testing.assert_array_equal(paga_of(adata), paga_of(study.copy()))
    some = np.arange(study.n_obs) % 3 > 0
    np.testing.assert_array_equal(paga_of(adata[some].copy()), paga_of(study[some].copy()))


def test_a_large_graph_stays_on_disk_until_it_is_asked_for(study, saved, monkeypatch, caplog):
    monkeypatch.setattr(loading, "_LARGEST_GRAPH", 1000)
    adata = scale_tsne.read(saved)
    assert all(map(is_dask, adata.obsp.values()))
    assert "get.normalized(adata, genes=[])" in caplog.text
    some = np.arange(study.n_obs) % 3 > 0
    loaded = scale_tsne.get.normalized(adata[some], genes=[])
    np.testing.assert_array_equal(paga_of(loaded), paga_of(study[some].copy()))


def test_a_damaged_graph_does_not_keep_the_counts_from_opening(saved, tmp_path):
    with h5py.File(path := shutil.copy(saved, tmp_path), "r+") as file:
        file["obsp/distances/indices"][0] = -1
    adata = scale_tsne.read(path)
    with pytest.raises(ValueError, match=r"obsp/distances .* is damaged"):
        adata.obsp["distances"].compute()


def test_leiden(reopened):
    sc.tl.leiden(reopened, resolution=0.3, flavor="igraph", n_iterations=2, key_added="theirs")
    assert adjusted_rand_score(reopened.obs["leiden"], reopened.obs["theirs"]) > 0.7


def test_diffusion_and_layouts_of_the_graph(reopened):
    sc.tl.diffmap(reopened, n_comps=10)
    reopened.uns["iroot"] = 0
    sc.tl.dpt(reopened)
    assert reopened.obs["dpt_pseudotime"].iloc[0] == 0
    sc.tl.draw_graph(reopened, layout="fr", niter=5)
    sc.tl.dendrogram(reopened, "leiden")
    ordered = reopened.uns["dendrogram_leiden"]["categories_ordered"]
    assert set(ordered) == set(reopened.obs["leiden"])


@pytest.mark.slow
def test_umap(reopened):
    from sklearn.neighbors import KNeighborsClassifier

    sc.tl.umap(reopened)
    [key] = {"X_umap", "umap"} & set(reopened.obsm)
    places, clusters = reopened.obsm[key], reopened.obs["leiden"]
    assert KNeighborsClassifier().fit(places, clusters).score(places, clusters) > 0.9


def test_the_map_by_a_column(study, reopened):
    sc.tl.embedding_density(reopened, "tsne")
    axes = sc.pl.tsne(reopened, color="leiden", show=False)
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), study.obsm["X_tsne"])
    sc.pl.embedding(reopened, "tsne", color="tsne_density", show=False)


def test_quality_of_the_file_as_anndata_loads_it(study, saved):
    of_cells, _ = sc.pp.calculate_qc_metrics(ad.read_h5ad(saved), percent_top=None)
    np.testing.assert_array_equal(of_cells["total_counts"], study.obs["total_counts"])


def test_genes_in_tables_and_scores(study, reopened, cells):
    counts = study[:, study.var["feature_name"].isin(GENES)].X.toarray()
    target = study.uns["tsne_counts"]["params"]["target_sum"]
    expected = np.log1p(counts * target / study.obs[["total_counts"]].to_numpy())
    np.testing.assert_allclose(sc.get.obs_df(cells, GENES), expected, rtol=1e-5)
    means = sc.get.aggregate(cells[:, GENES], "leiden", "mean").layers["mean"]
    by_cluster = pd.DataFrame(expected).groupby(study.obs["leiden"].cat.codes.to_numpy())
    np.testing.assert_allclose(means, by_cluster.mean(), rtol=1e-5)

    sc.tl.score_genes(cells, GENES)
    scale_tsne.tl.score_genes(reopened, GENES)
    np.testing.assert_allclose(reopened.obs["score"], cells.obs["score"], atol=1e-5)


@pytest.mark.parametrize("plot", ["dotplot", "violin", "matrixplot", "heatmap"])
def test_plots_of_genes(cells, plot):
    getattr(sc.pl, plot)(cells, GENES[:1], groupby="leiden", show=False)
    assert plt.gcf().axes


def test_the_map_by_a_gene(cells):
    axes = sc.pl.tsne(cells, color="GENE3", sort_order=False, show=False)
    np.testing.assert_array_equal(
        axes.collections[0].get_array(), cells[:, "GENE3"].X.toarray().flat
    )


def test_markers_as_they_were_saved(study, reopened):
    table = sc.get.rank_genes_groups_df(reopened, None)
    pd.testing.assert_frame_equal(table, sc.get.rank_genes_groups_df(study, None))
    sc.pl.rank_genes_groups(reopened, groups=["0"], n_genes=3, show=False)
    sc.tl.filter_rank_genes_groups(reopened)
    filtered = sc.get.rank_genes_groups_df(reopened, "0", key="rank_genes_groups_filtered")
    assert 0 < len(filtered.dropna()) < study.n_vars


def test_markers_of_the_normalised_values_go_by_symbols(study, cells):
    ours = sc.get.rank_genes_groups_df(cells, "0").set_index("names")
    sc.pl.rank_genes_groups_dotplot(cells, n_genes=1, show=False)
    sc.tl.filter_rank_genes_groups(cells)
    sc.tl.rank_genes_groups(cells, "leiden", groups=["0"], method="t-test", pts=True)
    theirs = sc.get.rank_genes_groups_df(cells, "0").set_index("names")
    pd.testing.assert_frame_equal(ours.loc[theirs.index], theirs, atol=1e-3, check_dtype=False)
    assert study.uns["rank_genes_groups"]["names"]["0"][0].startswith("ENSG")


@pytest.mark.slow
def test_a_study_that_anndata_opened_lazily(saved, cells):
    lazy = scale_tsne.get.normalized(ad.experimental.read_lazy(saved), target_sum=None)
    assert (lazy.X != cells.X).nnz == 0
    ours, theirs = (sc.get.rank_genes_groups_df(each, "0") for each in (cells, lazy))
    assert ours.to_csv() == theirs.to_csv()


def test_the_normalised_copy_can_be_saved_by_anndata(cells, tmp_path):
    assert type(cells.X) is type(cells.obsp["connectivities"]) is sp.csr_matrix
    cells.write_h5ad(tmp_path / "cells.h5ad")
    assert (ad.read_h5ad(tmp_path / "cells.h5ad").X != cells.X).nnz == 0
