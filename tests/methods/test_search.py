import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import kneighbors_graph
from truth import annotated, clusters, embedded, label_agreement, true_neighbors

import scale_tsne
from scale_tsne._errors import TSNEWarning
from scale_tsne._methods.neighbors import shards
from scale_tsne._methods.neighbors.points import distinct_rows


def affinities(X, **options):
    adata = annotated(X)
    scale_tsne.pp.affinities(adata, use_rep="rep", **options)
    return adata.obsp["affinities"], adata.uns["affinities"]


def scikit_learns(X, metric):
    graph = kneighbors_graph(X.astype(float), 90, mode="distance", metric=metric)
    graph.data **= 2
    return _joint_probabilities_nn(graph, 30, 0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan", "chebyshev"])
def test_p_equals_scikit_learns_for_each_metric(metric):
    X, _ = clusters(600)
    assert abs(affinities(X, metric=metric)[0] - scikit_learns(X, metric)).sum() < 2e-3


def test_clusters_far_from_the_origin_keep_their_digits():
    X, labels = clusters(3000)
    X += np.float32(1e4) * labels[:, None].astype(np.float32)
    assert abs(affinities(X)[0] - scikit_learns(X, "euclidean")).sum() < 2e-3


def test_wide_sparse_rows_give_the_dense_result():
    X = sp.random_array((300, 3000), density=0.05, random_state=0, dtype=np.float32).tocsr()
    assert (
        abs(affinities(X, metric="cosine")[0] - scikit_learns(X.toarray(), "cosine")).sum() < 2e-3
    )


def test_the_bucket_search_reaches_and_reports_its_recall():
    X, _ = clusters(20_000, width=30, types=2)
    P, record = affinities(X)
    true = true_neighbors(X, 90)[1]
    rows = np.repeat(np.arange(len(X)), 90)
    present = (np.asarray(P[rows, true.ravel()]).reshape(true.shape) > 0).mean()
    assert record["params"]["neighbors"] == "buckets"
    assert 0.95 <= record["search_recall"] < 0.97
    assert (
        record["search_recall"] - 0.01 < present < 1
    )  # P also holds the pairs that only the other cell found


@pytest.mark.filterwarnings("ignore:The search finds")
@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.slow
def test_cells_beside_a_heap_of_near_copies_find_neighbours(seed):
    """The heap attracts many equal centres, of which all but one stay empty."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12_600, 8)) + rng.normal(size=(6, 8))[rng.integers(6, size=12_600)] * 3
    X = np.vstack([X, np.tile(X[0] if seed == 2 else X.mean(axis=0), (25_200, 1))])
    X = np.column_stack([X, np.arange(len(X)) * 1e-30])  # no two rows have the same bits
    P, _ = affinities(X)
    assert np.isfinite(P.data).all()
    assert P.sum(axis=1).min() > 0.999 / (2 * len(X))


@pytest.mark.parametrize("kinds", [2, 50, 5000])
def test_each_copy_is_traced_to_its_first_row(kinds):
    hashes = np.random.default_rng(0).integers(kinds, size=300).astype(np.uint64)
    kept, sets = distinct_rows(hashes)
    firsts = [hashes.tolist().index(value) for value in hashes]
    assert kept.tolist() == sorted(set(firsts)) and kept[sets].tolist() == firsts


def test_recall_out_of_reach_is_a_warning(monkeypatch):
    monkeypatch.setattr(shards, "MAX_PROBES", 14)
    with pytest.warns(TSNEWarning, match="of the true neighbours.*fewer PCs"):
        _, record = affinities(np.random.default_rng(0).normal(size=(15_000, 60)))
    assert record["search_recall"] < 0.9


@pytest.mark.slow
def test_pynndescent_on_workers(worker_client):
    X, labels = clusters(3000)
    adata = embedded(
        X, neighbors="pynndescent", metric="manhattan", max_iter=300, client=worker_client
    )
    assert adata.uns["tsne"]["params"]["neighbors"] == "pynndescent"
    assert adata.uns["tsne"]["search_recall"] > 0.95
    assert label_agreement(adata.obsm["X_tsne"], labels) > 0.99
