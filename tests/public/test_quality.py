import anndata
import numpy as np
import pytest
from sklearn.decomposition import PCA
from truth import clusters, distance_correlation, embedded, neighbors_kept, true_neighbors

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._methods.scores import scores as scoring
from scale_tsne._steps.optional import quality


def test_scores_equal_brute_force(monkeypatch):
    monkeypatch.setattr(scoring, "_SCANNED", 400)
    X, labels = clusters(900, types=12)
    adata = embedded(X, key_added="X_tsne")
    adata.obs["type"] = labels
    Y, scores = adata.obsm["X_tsne"], scale_tsne.tl.quality(adata, labels="type")
    means = [
        np.array([values[labels == label].mean(axis=0) for label in range(12)]) for values in (X, Y)
    ]
    each = [
        np.isin(a, b).mean()
        for a, b in zip(true_neighbors(X, 10)[1], true_neighbors(Y, 10)[1], strict=True)
    ]
    pcs = PCA(2).fit_transform(X)
    expected = {
        "neighbors_kept": neighbors_kept(X, Y),
        "neighbors_kept_by_pca": neighbors_kept(X, pcs),
        "neighbors_kept_by_chance": 10 / 899,
        "neighbors_nearby": np.mean(each),
        "distance_correlation": distance_correlation(X, Y),
        "distance_correlation_of_pca": distance_correlation(X, pcs),
        "class_preservation": neighbors_kept(*means, k=3),
        "search_recall": 1,
    }
    assert scores == pytest.approx(expected, abs=2e-4)
    np.testing.assert_allclose(adata.obs["tsne_quality"], each, atol=1e-6)
    assert adata.uns["tsne_quality"]["neighbors_kept"] == scores["neighbors_kept"]


def test_misplaced_cells_get_low_scores_in_any_blocks(monkeypatch):
    places = np.random.default_rng(0).uniform(size=(5000, 2))
    adata = anndata.AnnData(places.copy(), obsm={"X_tsne": places})
    places[:100] = places[100:200]
    scale_tsne.tl.quality(adata)
    whole = adata.obs["tsne_quality"].to_numpy()
    assert whole[:100].mean() < 0.1 < 0.9 < whole[100:].mean()
    monkeypatch.setattr(scoring, "_ASKED", 1800)
    scale_tsne.tl.quality(adata)
    np.testing.assert_array_equal(adata.obs["tsne_quality"], whole)


@pytest.mark.slow
def test_other_seeds_tell_true_islands_from_a_cut_and_a_collision(tmp_path):
    X, labels = clusters(800, types=4)
    adata = embedded(X)
    Y = adata.obsm["X_tsne"]
    Y[(labels == 0) & (Y[:, 0] > np.median(Y[labels == 0, 0]))] += 100
    Y[labels == 1] += Y[labels == 2].mean(axis=0) - Y[labels == 1].mean(axis=0)
    table = scale_tsne.tl.quality(adata, seeds=2)["islands"].set_index("island")
    halves, (collided,), (true,) = (
        sorted(set(adata.obs["tsne_island"][labels == label])) for label in (0, 1, 3)
    )
    assert table.loc[true, "stays_whole":].tolist() == [1, 1, ""]
    assert table.loc[halves, "stays_whole":].to_numpy().tolist() == [
        [1, 0, halves[1]],
        [1, 0, halves[0]],
    ]
    assert table.loc[collided, "stays_whole"] == pytest.approx(0.5, abs=0.05)
    assert set(adata.obsm) == {"rep", "X_tsne"}
    adata.write_h5ad(tmp_path / "a.h5ad")
    with pytest.raises(InputError, match="seeds"):
        scale_tsne.tl.quality(adata, seeds=-1)


@pytest.mark.parametrize(
    "options", [{"perplexity": (5, 20), "n_pcs": 6, "metric": "cosine"}, {"schedule": "fast"}]
)
def test_other_seeds_change_nothing_but_the_seed(options, monkeypatch):
    X, made, find_pieces = clusters(300)[0], [], quality.find_pieces
    monkeypatch.setattr(
        quality, "find_pieces", lambda places: made.append(places) or find_pieces(places)
    )
    scale_tsne.tl.quality(embedded(X, random_state=4, **options), seeds=1)
    np.testing.assert_array_equal(
        made, [embedded(X, random_state=seed, **options).obsm["X_tsne"] for seed in (4, 5)]
    )
