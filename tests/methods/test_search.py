import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph
from truth import annotated, clusters, embedded, label_agreement, true_neighbors

import scale_tsne
from scale_tsne._methods.neighbors import any_metric, shards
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


@pytest.mark.long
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


def found_share(X, **options):
    """The share of the first cells' true neighbours that a graph has, and the object."""
    adata = annotated(X)
    scale_tsne.pp.neighbors(adata, 46, use_rep="rep", **options)
    graph = adata.obsp["distances"][:500].toarray()
    distances = euclidean_distances(X[:500].astype(float), X.astype(float))
    true = np.argsort(distances, axis=1)[:, 1:46]
    return (np.take_along_axis(graph, true, axis=1) > 0).mean(), adata


@pytest.mark.slow
def test_high_dimensional_noise_is_searched_until_the_aim_is_met(caplog):
    X = np.random.default_rng(0).normal(size=(60_000, 100)).astype(np.float32)
    assert found_share(X)[0] > 0.95
    assert "the search is wider" in caplog.text


def test_an_aim_beyond_half_of_the_buckets_gives_the_exact_search(monkeypatch, caplog):
    monkeypatch.setattr(shards, "USUAL_PROBES", 14)
    monkeypatch.setattr(shards, "MEAN_RECALL", 1)
    X = np.random.default_rng(0).normal(size=(15_000, 60))
    P, record = affinities(X)
    assert "the search is exact" in caplog.text
    assert (record["params"]["neighbors"], record["search_recall"]) == ("exact", 1)
    assert (affinities(X, neighbors="exact")[0] != P).nnz == 0


@pytest.fixture
def few_probes(monkeypatch):
    """A small input then needs a wider search, as a large one does with the usual limits."""
    monkeypatch.setattr(shards, "USUAL_PROBES", 12)
    monkeypatch.setattr(shards, "_USUAL_REGIONS", 1)
    return np.random.default_rng(0).normal(size=(40_000, 15)).astype(np.float32)


def test_the_buckets_are_probed_further_until_the_aim_is_met(few_probes, caplog):
    share, adata = found_share(few_probes)
    assert share > 0.95 and adata.uns["neighbors"]["search"] == "buckets"
    assert "hard to find" in caplog.text
    assert 0.95 <= affinities(few_probes)[1]["search_recall"] < 0.98


@pytest.mark.slow
def test_a_wider_search_is_the_same_on_any_threads_and_workers(few_probes, worker_client):
    alone = found_share(few_probes, n_jobs=1)[1].obsp["distances"]
    for options in ({"n_jobs": 3}, {"client": worker_client}):
        assert (found_share(few_probes, **options)[1].obsp["distances"] != alone).nnz == 0


@pytest.mark.slow
@pytest.mark.parametrize(("wider", "method"), [((0.2, 0.3), "pynndescent"), ((), "exact")])
def test_pynndescent_searches_further_in_noise(monkeypatch, wider, method):
    monkeypatch.setattr(any_metric, "_WIDER_EPSILONS", wider)
    monkeypatch.setattr(any_metric, "_LOW_RECALL", 0.95)
    X = np.random.default_rng(0).normal(size=(12_000, 200)).astype(np.float32)
    share, adata = found_share(X, neighbors="pynndescent")
    assert share > 0.95 and adata.uns["neighbors"]["search"] == method


@pytest.mark.slow
def test_pynndescent_finds_the_same_on_any_threads():
    X = np.random.default_rng(0).normal(size=(12_000, 200)).astype(np.float32)
    alone = found_share(X, neighbors="pynndescent", n_jobs=1)[1].obsp["distances"]
    for n_jobs in (2, 3, 4):
        _, adata = found_share(X, neighbors="pynndescent", n_jobs=n_jobs)
        assert (adata.obsp["distances"] != alone).nnz == 0


@pytest.mark.slow
def test_pynndescent_on_workers(worker_client):
    X, labels = clusters(3000)
    adata = embedded(
        X, neighbors="pynndescent", metric="manhattan", max_iter=300, client=worker_client
    )
    assert adata.uns["tsne"]["params"]["neighbors"] == "pynndescent"
    assert adata.uns["tsne"]["search_recall"] > 0.95
    assert label_agreement(adata.obsm["X_tsne"], labels) > 0.99
