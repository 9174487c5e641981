"""Stored graphs and affinities, earlier maps, and the options for global structure."""

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.neighbors import kneighbors_graph
from step_tools import says
from truth import (
    annotated,
    clusters,
    distance_correlation,
    embedded,
    label_agreement,
    map_of,
    neighbors_kept,
)

import scale_tsne

X, LABELS = clusters(600)


def with_graph(graph):
    adata = annotated(X)
    adata.obsp["distances"] = sp.csr_matrix(graph)
    adata.uns["neighbors"] = {"distances_key": "distances", "params": {"use_rep": "rep"}}
    return adata


def p_of_graph(graph):
    adata = with_graph(graph)
    scale_tsne.pp.affinities(adata, neighbors_key="neighbors")
    return adata.obsp["affinities"].toarray()


def test_a_graph_of_fifteen_neighbours():
    adata = annotated(X)
    scale_tsne.pp.neighbors(adata, use_rep="rep", key_added="mine")
    scale_tsne.tl.tsne(adata, neighbors_key="mine")
    assert neighbors_kept(X, adata.obsm["X_tsne"]) > neighbors_kept(X, map_of(X)) - 0.03
    assert adata.uns["tsne"]["params"]["neighbors"] == "stored"


def test_a_stored_graph_gives_the_p_of_a_search():
    searched = annotated(X)
    scale_tsne.pp.affinities(searched, use_rep="rep")
    difference = (
        p_of_graph(kneighbors_graph(X, 120, mode="distance"))
        - searched.obsp["affinities"].toarray()
    )
    assert np.abs(difference).sum() < 1e-3


def test_ragged_rows_zeros_self_edges_and_minus_one():
    rows = [
        ([i, (i + 1) % 600, -1], [0, 0, 0]) if i % 2 else ([(i + 1) % 600, (i + 2) % 600], [1, 2])
        for i in range(600)
    ]
    columns, values = (np.concatenate(side) for side in zip(*rows, strict=True))
    graph = sp.csr_matrix(
        (values.astype(float), columns, np.cumsum([0, *(len(row) for row, _ in rows)])), (600, 600)
    )
    P = p_of_graph(graph) * 1200
    assert np.count_nonzero(P) == 2 * 900
    np.testing.assert_allclose([P[1, 2], P[2, 3], P[2, 4]], [1, 0.5, 0.5], rtol=1e-3)


def shared_neighbors(diagonal):
    """Seurat's graph: the Jaccard index of two cells' 20 nearest."""
    near = kneighbors_graph(X, 20, include_self=True)
    shared = (near @ near.T).toarray()
    np.fill_diagonal(shared, 20 * diagonal)
    return np.where(shared > 2, shared / (40 - shared), 0)


@pytest.mark.parametrize(("diagonal", "method"), [(1, "snn"), (0, "snn"), (1, "other")])
def test_in_a_graph_of_similarities_the_more_similar_weigh_more(diagonal, method):
    similar = shared_neighbors(diagonal)
    adata, edges = with_graph(similar), shared_neighbors(0) > 0
    adata.uns["neighbors"] = {"params": {"method": np.array([method], object)}}
    with says("holds similarities"):
        scale_tsne.pp.affinities(adata, neighbors_key="neighbors")
    assert spearmanr(adata.obsp["affinities"].toarray()[edges], similar[edges])[0] > 0.8


def test_similarities_with_no_mark_are_known_by_their_overlap_or_refused():
    with says("holds similarities"):
        p_of_graph(shared_neighbors(0))
    with pytest.raises(ValueError, match="holds similarities"):
        map_of(np.corrcoef(X), metric="precomputed")


def test_affinities_report_their_progress():
    events = []
    scale_tsne.pp.affinities(annotated(X), use_rep="rep", progress=events.append)
    assert {event.stage for event in events if event.done == event.total} >= {"check", "neighbors"}


def test_a_graph_left_stale_by_subsetting_is_refused():
    subset = with_graph(kneighbors_graph(X, 5, mode="distance"))[::10].copy()
    empty = np.sum(np.diff(subset.obsp["distances"].indptr) == 0)
    with pytest.raises(ValueError, match=f"{empty} cells have no neighbours"):
        scale_tsne.tl.tsne(subset, neighbors_key="neighbors")


def test_stored_affinities_follow_a_reordering_and_refuse_a_subset(tmp_path):
    values, labels = np.vstack([X, X[:1].repeat(100, axis=0)]), np.r_[LABELS, [LABELS[0]] * 100]
    adata, order = annotated(values), np.random.default_rng(0).permutation(700)
    scale_tsne.pp.affinities(adata, use_rep="rep")
    adata[order].copy().write_h5ad(tmp_path / "a.h5ad")
    shuffled = anndata.read_h5ad(tmp_path / "a.h5ad")
    scale_tsne.tl.tsne(shuffled, affinities_key="affinities")
    Y = shuffled.obsm["X_tsne"][np.argsort(order)]
    assert (Y[600:] == Y[0]).all()
    assert label_agreement(Y, labels) > 0.99
    assert neighbors_kept(X, Y[:600]) == pytest.approx(neighbors_kept(X, map_of(X)), abs=0.02)
    with pytest.raises(ValueError, match=r"subset.*`pp.affinities` again"):
        scale_tsne.tl.tsne(adata[::2].copy(), affinities_key="affinities")


def test_precomputed_distances():
    Y = map_of(cdist(X, X), metric="precomputed")
    assert neighbors_kept(X, Y) == pytest.approx(neighbors_kept(X, map_of(X)), abs=0.02)
    with pytest.raises(ValueError, match="square"):
        map_of(X, metric="precomputed")


@pytest.mark.parametrize("schedule", ["classic", "fast"])
def test_a_run_continues_from_an_earlier_map(schedule):
    adata = embedded(X, max_iter=400, schedule=schedule)
    scale_tsne.tl.tsne(
        adata, use_rep="rep", init="X_tsne", key_added="more", max_iter=100, schedule=schedule
    )
    assert neighbors_kept(adata.obsm["X_tsne"], adata.obsm["more"]) > 0.85
    assert adata.uns["more"]["kl_divergence"] < adata.uns["tsne"]["kl_divergence"] + 0.005


def test_several_perplexities_average_their_ps():
    def p_for(perplexity):
        adata = annotated(X[:150])
        scale_tsne.pp.affinities(adata, use_rep="rep", perplexity=perplexity)
        return adata.obsp["affinities"].toarray()

    assert np.abs(p_for((5, 40)) - (p_for(5) + p_for(40)) / 2).sum() < 0.02


def test_exaggeration_makes_clusters_compact():
    def looseness(Y):
        return np.mean([Y[label == LABELS].std(axis=0) for label in range(5)]) / Y.std()

    assert looseness(map_of(X, exaggeration=4)) < looseness(map_of(X)) / 2


def test_a_spectral_start_unrolls_a_spiral():
    t = np.sort(np.random.default_rng(0).uniform(2, 20, 2000))
    Y = map_of(np.c_[t * np.cos(t), t * np.sin(t)], init="spectral", max_iter=1)
    assert abs(np.corrcoef(Y[:, 0], t)[0, 1]) > 0.9


@pytest.mark.slow
def test_the_atlas_recipe_keeps_families_of_types_together():
    rng = np.random.default_rng(0)
    types = rng.integers(40, size=12_000)
    centres = rng.normal(size=(5, 30)).repeat(8, axis=0) * 4 + rng.normal(size=(40, 30)) * 1.2
    values = centres[types] + rng.normal(size=(12_000, 30))
    adata = embedded(values, recipe="atlas")
    assert adata.uns["tsne"]["params"]["exaggeration"] == 4
    assert label_agreement(adata.obsm["X_tsne"], types) > 0.98
    assert distance_correlation(values, adata.obsm["X_tsne"]) > distance_correlation(
        values, map_of(values)
    )
