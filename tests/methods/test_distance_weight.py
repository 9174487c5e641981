"""`distance_weight` gives the distances between clusters a meaning, and invents nothing."""

import anndata
import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from truth import (
    annotated,
    branching,
    clusters,
    distance_correlation,
    embedded,
    label_agreement,
    map_of,
    neighbors_kept,
)

import scale_tsne

WEIGHT = 0.3
X, LABELS = clusters(2400, types=20)


def assert_better_distances(X, share=1 / 3, **options):
    plain, pulled = (map_of(X, distance_weight=weight, **options) for weight in (0, WEIGHT))
    before, after, of_pcs = (
        distance_correlation(X, Y) for Y in (plain, pulled, PCA(plain.shape[1]).fit_transform(X))
    )
    assert after - before > share * abs(of_pcs - before)
    assert neighbors_kept(X, pulled) > 0.97 * neighbors_kept(X, plain)


@pytest.mark.parametrize(
    "options",
    [{}, {"schedule": "fast"}, {"n_components": 3}, {"init": "random"}, {"init": "spectral"}],
    ids=str,
)
@pytest.mark.slow
def test_distances_gain_and_neighbours_stay(options):
    assert_better_distances(X, **options)


@pytest.mark.slow
def test_a_tree_gains_too():
    assert_better_distances(branching(20_000))


@pytest.mark.long
def test_real_cells_gain(shared_data):
    X = anndata.read_h5ad(shared_data / "cytof930k.h5ad").X
    assert_better_distances(X[np.random.default_rng(0).permutation(len(X))[:10_000]])


@pytest.mark.long
@pytest.mark.parametrize("width", [3, 20])
def test_noise_gets_no_spikes_and_no_clumps(width):
    noise = np.random.default_rng(0).normal(size=(12_000, width))

    def spikes_and_clumps(Y):
        radii, spacing = np.linalg.norm(Y, axis=1), KDTree(Y).query(Y, [30])[0]
        return np.array(
            [
                np.quantile(radii, 0.999) / np.median(radii),
                np.divide(*np.quantile(spacing, [0.9, 0.1])),
            ]
        )

    pulled = embedded(noise, distance_weight=WEIGHT, neighbors="exact")
    assert (
        spikes_and_clumps(pulled.obsm["X_tsne"])
        < 1.15 * spikes_and_clumps(map_of(noise, neighbors="exact"))
    ).all()
    scale_tsne.tl.islands(pulled)
    assert pulled.obs["tsne_island"].nunique() == 1


def test_it_continues_from_a_checkpoint_on_the_same_bits(tmp_path):
    def stop(event):
        if event.stage == "layout" and event.done >= 50:
            raise KeyboardInterrupt

    options, seen = {"distance_weight": WEIGHT, "schedule": "fast"}, []
    with pytest.raises(KeyboardInterrupt):
        map_of(X, checkpoint=tmp_path, progress=stop, **options)
    resumed = map_of(X, checkpoint=tmp_path, progress=seen.append, **options)
    assert min(event.done for event in seen if event.stage == "layout") >= 50
    np.testing.assert_array_equal(resumed, map_of(X, n_jobs=1, **options))
    np.testing.assert_array_equal(
        resumed, scale_tsne.TSNE(random_state=0, **options).fit_transform(X)
    )


def test_new_cells_land_on_their_type_and_the_report_tells_of_the_weight(tmp_path):
    reference, query = embedded(X[:2000], distance_weight=WEIGHT), annotated(X[2000:])
    scale_tsne.tl.project(query, reference)
    assert (
        label_agreement(np.vstack([reference.obsm["X_tsne"], query.obsm["X_tsne"]]), LABELS) > 0.99
    )
    scale_tsne.tl.report(reference, tmp_path / "report.html")
    assert "with weight 0.3" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::scale_tsne._errors.TSNEWarning")
@pytest.mark.parametrize("few", [X[:4], X[:20], np.repeat(X[:5], 20, axis=0), X[:300, :1]], ids=len)
def test_few_or_flat_cells_get_a_finite_map(few):
    assert np.abs(map_of(few, distance_weight=1)).max() < 1e4


def test_distances_without_values_are_refused():
    adata = anndata.AnnData(np.linalg.norm(X[:200, None] - X[:200], axis=2))
    with pytest.raises(ValueError, match="needs the cells' values"):
        scale_tsne.tl.tsne(adata, metric="precomputed", distance_weight=WEIGHT)
