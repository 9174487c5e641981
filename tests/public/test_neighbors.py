import os
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import brentq
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from step_tools import says
from truth import annotated, clusters, label_agreement, true_neighbors

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._methods.affinities import connectivities
from scale_tsne._study.anndata.objects import quietly

X, LABELS = clusters(400)
WITH_COPIES = np.vstack([X, X[:20], X[[20] * 6], X[[21] * 30]])


def graph_of(values, *arguments, **options):
    adata = annotated(values)
    scale_tsne.pp.neighbors(adata, *arguments, use_rep="rep", **options)
    return adata


def as_table(graph):
    return graph.indices.reshape(graph.shape[0], -1), graph.data.reshape(graph.shape[0], -1)


@pytest.mark.parametrize(
    ("metric", "scale"),
    [("euclidean", 1), ("euclidean", 1e-12), ("cosine", 1), ("correlation", 1), ("manhattan", 1)],
)
def test_distances_equal_brute_force(metric, scale):
    ids, distances = as_table(graph_of(X * scale, 10, 6, metric=metric).obsp["distances"])
    index = NearestNeighbors(n_neighbors=9, metric=metric, algorithm="brute").fit(
        X[:, :6].astype(float)
    )
    true_distances, true_ids = index.kneighbors()
    assert (ids == true_ids).mean() > 0.999
    np.testing.assert_allclose(distances / scale, true_distances, rtol=1e-3)


def test_connectivities_follow_umaps_definition_in_any_blocks(monkeypatch):
    monkeypatch.setattr(connectivities, "_ENTRIES", 1000)
    weights = np.zeros((400, 400))
    for row, distances, ids in zip(weights, *true_neighbors(X, 14), strict=True):
        beyond = distances - distances[0]
        width = brentq(lambda s, beyond=beyond: np.exp(-beyond / s).sum() - np.log2(15), 1e-6, 1e3)
        row[ids] = np.exp(-beyond / width)
    found = graph_of(X).obsp["connectivities"]
    np.testing.assert_allclose(found.toarray(), 1 - (1 - weights) * (1 - weights.T), atol=1e-4)
    assert (found != found.T).nnz == 0


def test_copies_of_a_cell_are_its_nearest_neighbours():
    adata = graph_of(WITH_COPIES)
    ids, distances = as_table(adata.obsp["distances"])
    assert list(ids[:20, 0]) == list(range(400, 420))
    assert not distances[:20, 0].any() and not distances[21].any()
    assert (adata.obsp["connectivities"][21, ids[21]].toarray() == 1).all()


def test_recall_in_noisy_dimensions():
    values = np.random.default_rng(0).standard_normal((12_000, 16), np.float32)
    adata = graph_of(values)
    found, true = as_table(adata.obsp["distances"])[0][:2000], true_neighbors(values, 14, 2000)[1]
    assert adata.uns["neighbors"]["search"] == "buckets"
    assert (found[:, :, None] == true[:, None]).any(axis=1).mean() >= 0.95


def test_slots_and_a_map_from_them(tmp_path):
    anndata.AnnData(sp.csr_matrix(X)).write_h5ad(tmp_path / "a.h5ad")
    adata = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    copy = scale_tsne.pp.neighbors(adata, key_added="mine", copy=True)
    assert not adata.obsp and set(copy.obsp) == {"mine_distances", "mine_connectivities"}
    assert copy.uns["mine"]["params"] == {
        "n_neighbors": 15,
        "method": "umap",
        "metric": "euclidean",
        "random_state": 0,
        "use_rep": "X",
    }
    scale_tsne.pp.neighbors(adata)
    assert (adata.obsp["connectivities"] != copy.obsp["mine_connectivities"]).nnz == 0


def test_what_we_corrected_is_searched_and_that_is_said(capsys):
    batch = np.arange(400) % 2
    adata = anndata.AnnData(X + 3 * np.float32(batch[:, None]), {"batch": batch})

    def mixing(**options):
        scale_tsne.pp.neighbors(adata, **options)
        return (
            batch[as_table(adata.obsp["distances"])[0]] != batch[:, None]
        ).mean(), capsys.readouterr().out

    assert mixing() == (pytest.approx(0, abs=0.01), "")
    corrected = mixing(correct="batch")
    assert corrected[0] > 0.3 and "corrected for 'batch'" in corrected[1]
    assert mixing() == corrected
    assert mixing(use_rep="X") == (pytest.approx(0, abs=0.01), "")


def test_bad_options_change_nothing():
    adata = annotated(X)
    for options, cause in [
        ({"n_neighbors": 1}, "n_neighbors"),
        ({"method": "gauss"}, "scanpy"),
        ({"n_pcs": 11}, "10"),
    ]:
        with pytest.raises(InputError, match=cause):
            scale_tsne.pp.neighbors(adata, use_rep="rep", **options)
    assert not adata.obsp and not adata.uns
    with says("so 6 is used"):
        assert graph_of(X[:10]).obsp["distances"].nnz == 50


@pytest.mark.slow
def test_workers_give_the_same_graph(worker_client):
    one, other = (
        graph_of(X, client=client).obsp["connectivities"] for client in (None, worker_client)
    )
    assert (one != other).nnz == 0


SCANPYS_SIDE = """
import numpy as np, scanpy as sc
from scanpy.neighbors._connectivity import umap

adata, copies = sc.read_h5ad("plain.h5ad"), sc.read_h5ad("copies.h5ad")
sc.pp.neighbors(adata, use_rep="rep", key_added="theirs")
sc.tl.leiden(adata, flavor="igraph", resolution=0.3)
sc.tl.paga(adata, "halves")
# It prunes the graph.
copy = sc.tl.umap(adata, maxiter=30, init_pos=adata.obsm["rep"][:, :2].copy(), copy=True)
adata.obsm["X_umap"] = copy.obsm["X_umap"]
adata.write_h5ad("plain.h5ad")

for k in (2, 15):  # among equally near cells the choice is free, so scanpy is given ours
    graph, n = copies.obsp[f"k{k}_distances"], copies.n_obs
    ids = np.c_[np.arange(n), graph.indices.reshape(n, -1)]
    distances = np.c_[np.zeros(n), graph.data.reshape(n, -1)]
    copies.obsp[f"k{k}_theirs"] = umap(ids, distances, n_obs=n, n_neighbors=k)
copies.write_h5ad("copies.h5ad")
"""


def run_scanpys_side(folder):
    """Without Numba it takes seconds at this size; with it, over a minute of compiling."""
    command = [sys.executable, "-c", SCANPYS_SIDE]
    uncompiled = subprocess.run(command, cwd=folder, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    if uncompiled.returncode:  # scanpy 1.13 calls parts of umap-learn that exist only compiled
        subprocess.run(command, cwd=folder, check=True)


@pytest.mark.slow
def test_the_graph_is_scanpys_and_its_tools_run_on_it(tmp_path):
    adata, copies = graph_of(X), annotated(WITH_COPIES)
    adata.obs["halves"] = pd.Categorical((2 * LABELS + np.arange(400) % 2).astype(str))
    adata.write_h5ad(tmp_path / "plain.h5ad")
    for k in (2, 15):
        scale_tsne.pp.neighbors(copies, k, use_rep="rep", key_added=f"k{k}")
    copies.write_h5ad(tmp_path / "copies.h5ad")
    run_scanpys_side(tmp_path)
    adata, copies = (anndata.read_h5ad(tmp_path / name) for name in ("plain.h5ad", "copies.h5ad"))

    for k in (2, 15):
        assert abs(copies.obsp[f"k{k}_connectivities"] - copies.obsp[f"k{k}_theirs"]).max() < 1e-4
    for key in ("distances", "connectivities"):
        assert abs(adata.obsp[key] - adata.obsp[f"theirs_{key}"]).max() < 1e-4
    assert adata.uns["neighbors"]["params"] == adata.uns["theirs"]["params"]
    assert adjusted_rand_score(adata.obs["leiden"], LABELS) == 1
    joined = adata.uns["paga"]["connectivities"].toarray() > 0.5
    np.testing.assert_array_equal(joined, np.kron(np.eye(5), [[0, 1], [1, 0]]))
    scale_tsne.tl.tsne(adata, neighbors_key="theirs")
    assert min(label_agreement(adata.obsm[key], LABELS) for key in ("X_tsne", "X_umap")) > 0.95


def test_scanpys_ingest_takes_our_pcs_and_graph(monkeypatch):
    import scanpy as sc

    # It would compile for minutes.
    monkeypatch.setattr(sc.tl.Ingest, "_init_pynndescent", lambda *_, **__: None, raising=False)
    cells = scale_tsne.datasets.simulated_counts(900, 300)
    scale_tsne.pp.pca_from_counts(reference := cells[:700].copy(), n_top_genes=200, target_sum=1e4)
    scale_tsne.pp.neighbors(reference)
    with quietly():
        for each in (reference, query := cells[:700].copy()):
            sc.pp.normalize_total(each, target_sum=1e4)
            sc.pp.log1p(each)
        sc.tl.ingest(query, reference, embedding_method="pca")
    np.testing.assert_allclose(query.obsm["X_pca"], reference.obsm["X_pca"], atol=1e-3)
