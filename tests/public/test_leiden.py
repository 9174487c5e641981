"""Clusters, against igraph and scanpy."""

import random

import anndata as ad
import igraph
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score
from step_tools import says
from truth import branching, clusters

import scale_tsne
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError
from scale_tsne._methods.embedding import embed
from scale_tsne._methods.leiden import moves
from scale_tsne._methods.leiden.leiden import leiden
from scale_tsne._study.anndata.objects import quietly


def with_graph(values):
    scale_tsne.pp.neighbors(adata := ad.AnnData(values), use_rep="X")
    return adata


def as_igraph(matrix):
    upper = sp.triu(matrix).tocoo()
    return igraph.Graph(
        matrix.shape[0], np.c_[upper.row, upper.col], edge_attrs={"weight": upper.data.tolist()}
    )


def are_connected(graph, labels):
    edges = sp.coo_array(graph)
    inside = labels[edges.row] == labels[edges.col]
    inner = sp.coo_array((edges.data[inside], (edges.row[inside], edges.col[inside])), edges.shape)
    return connected_components(inner)[0] == len(set(labels))


@pytest.fixture(scope="module")
def tree():
    return with_graph(branching(3000))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "resolution"), [("paul15", 1), ("pbmc3k", 2), ("bendall20k", 0.5), (None, 1)]
)
def test_the_modularity_is_igraphs_and_the_clusters_agree_as_its_seeds_do(
    name, resolution, request, tree
):
    adata = (
        tree.copy()
        if name is None
        else ad.read_h5ad(request.getfixturevalue("shared_data") / f"{name}.h5ad")
    )
    scale_tsne.tl.leiden(adata, resolution)
    labels, graph, theirs = (
        adata.obs["leiden"].cat.codes.to_numpy(),
        as_igraph(adata.obsp["connectivities"]),
        [],
    )
    for seed in range(4):
        random.seed(seed)
        theirs.append(
            graph.community_leiden("modularity", "weight", resolution, n_iterations=2).membership
        )
    ours, *others = (graph.modularity(each, "weight", resolution) for each in (labels, *theirs))
    assert ours > np.mean(others) - 0.005 and adata.uns["leiden"]["modularity"] == pytest.approx(
        ours, abs=1e-4
    )
    among = [
        adjusted_rand_score(one, other) for at, one in enumerate(theirs) for other in theirs[:at]
    ]
    assert np.mean([adjusted_rand_score(labels, each) for each in theirs]) > min(among) - 0.05
    assert (
        are_connected(adata.obsp["connectivities"], labels)
        and (np.diff(np.bincount(labels)) <= 0).all()
    )


def test_any_number_of_threads_gives_the_same_connected_clusters(tree, monkeypatch):
    monkeypatch.setattr(moves, "_ENTRIES_A_TASK", 16)
    sparse = sp.random_array(
        (2000, 2000), density=0.001, rng=0, dtype=np.float32
    )  # with lone nodes, and loops
    for graph in (sp.csr_array(tree.obsp["connectivities"]), sp.csr_array(sparse + sparse.T)):
        results = []
        for count in (1, 2, 16, 64):
            with Threads(count) as threads:
                results.append(leiden(graph, 1, 2, 3, threads, lambda _: None))
        assert all(
            np.array_equal(labels, results[0][0]) and score == results[0][1]
            for labels, score in results
        )
        assert are_connected(graph, results[0][0])


def test_scanpys_arguments_and_slots(tree, tmp_path):
    import scanpy as sc

    adata = scale_tsne.tl.leiden(
        tree, 0.2, flavor="igraph", directed=False, n_iterations=-1, copy=True
    )
    assert "leiden" not in tree.obs and adata.uns["leiden"]["params"]["resolution"] == 0.2
    adata.uns["leiden_colors"] = ["red"] * adata.obs["leiden"].nunique()
    scale_tsne.tl.leiden(adata, [0.5, 1])
    scale_tsne.tl.leiden(adata, obsp="connectivities")
    scale_tsne.tl.leiden(adata, adjacency=sp.triu(adata.obsp["connectivities"]), key_added="upper")
    assert (
        "leiden_colors" not in adata.uns
        and adata.obs["leiden_0.5"].nunique() < adata.obs["leiden_1"].nunique()
    )
    assert adata.obs["leiden"].equals(adata.obs["leiden_1"]) and adata.obs["upper"].equals(
        adata.obs["leiden"]
    )
    scale_tsne.tl.leiden(adata, restrict_to=("leiden", ["0", "1"]))
    with quietly():
        sc.tl.leiden(
            adata,
            restrict_to=("leiden", ["0", "1"]),
            key_added="theirs",
            flavor="igraph",
            n_iterations=2,
        )
    inside = adata.obs["leiden"].isin(["0", "1"])
    assert adata.obs["leiden_R"][~inside].tolist() == adata.obs["theirs"][~inside].tolist()
    assert {"0-1,0", "0-1,1"} <= set(adata.obs["leiden_R"][inside]) & set(adata.obs["theirs"])
    adata.write_h5ad(tmp_path / "a.h5ad")


def test_a_graph_of_other_cells_or_older_pcs_is_made_anew():
    adata = scale_tsne.datasets.simulated_counts(400, 100, n_batches=2)
    with says("no neighbour graph"):
        scale_tsne.tl.leiden(adata)
    scale_tsne.pp.neighbors(adata, 8)
    part = adata[::3].copy()
    scale_tsne.pp.pca_from_counts(adata, 10, correct="batch")
    for each in (adata, part):
        with says("no neighbour graph"):
            scale_tsne.tl.leiden(each)
        assert set(np.diff(each.obsp["distances"].indptr)) == {7}
    assert adata.uns["neighbors"]["params"]["use_rep"] == "X_pca_harmony"


def test_bad_input_changes_nothing(tree):
    adata = tree.copy()
    adata.uns["mine"] = [1]
    for cause, options in {
        "greater than 0": {"resolution": [1, 0]},
        "at least 1, or -1": {"n_iterations": 0},
        "holds distances": {"obsp": "distances"},
        "negative": {"adjacency": -adata.obsp["connectivities"]},
        "a row and a column": {"adjacency": np.eye(3)},
        "Did you mean 'neighbors'": {"neighbors_key": "neighbours"},
        "something else": {"key_added": "mine"},
        "only one": {"obsp": "connectivities", "neighbors_key": "neighbors"},
    }.items():
        with pytest.raises(InputError, match=cause):
            scale_tsne.tl.leiden(adata, **options)
    assert adata.obs.empty and set(adata.uns) == {"neighbors", "mine"}


def test_a_map_takes_the_graphs_search_and_has_the_bits_of_its_own(monkeypatch):
    alone = ad.AnnData(clusters(11_000)[0])
    scale_tsne.tl.tsne(alone, max_iter=10)
    shared = with_graph(alone.X)
    monkeypatch.setattr(embed, "index_of", lambda *_: pytest.fail("searched again"))
    scale_tsne.tl.tsne(shared, max_iter=10)
    np.testing.assert_array_equal(shared.obsm["X_tsne"], alone.obsm["X_tsne"])
    assert shared.uns["tsne"]["search_recall"] == alone.uns["tsne"]["search_recall"]
