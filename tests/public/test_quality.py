import numpy as np
import pytest
from truth import clusters, distance_correlation, embedded, neighbors_kept, true_neighbors

import scale_tsne


def test_scores_equal_brute_force():
    X, labels = clusters(900, types=12)
    adata = embedded(X)
    adata.obs["type"] = labels
    Y, scores = adata.obsm["X_tsne"], scale_tsne.tl.quality(adata, labels="type")
    means = [np.array([values[labels == label].mean(axis=0) for label in range(12)]) for values in (X, Y)]
    expected = neighbors_kept(X, Y), distance_correlation(X, Y), neighbors_kept(*means, k=3)
    assert list(scores.values()) == pytest.approx(expected, abs=1e-6)
    each = [np.isin(a, b).mean() for a, b in zip(true_neighbors(X, 10)[1], true_neighbors(Y, 10)[1], strict=True)]
    np.testing.assert_allclose(adata.obs["tsne_quality"], each, atol=1e-6)
    assert adata.uns["tsne_quality"]["neighbor_recall"] == scores["neighbor_recall"]


def test_misplaced_cells_get_low_scores():
    adata = embedded(clusters(12_000, width=4)[0])
    adata.obsm["X_tsne"][:100] = adata.obsm["X_tsne"][100:200]
    scale_tsne.tl.quality(adata)
    assert adata.obs["tsne_quality"][:100].mean() < 0.1 < 0.7 < adata.obs["tsne_quality"][100:].mean()
