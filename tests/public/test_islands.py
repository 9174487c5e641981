import anndata
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from truth import branching, clusters, embedded

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._methods.scores import links
from scale_tsne._study.islands import stored_islands
from scale_tsne._study.study import Study

pytestmark = pytest.mark.usefixtures("share_of_cores")


def ribbon(n, shift=30):
    """A continuum of length 100 whose map is cut at 40, beside a blob.

    Also gives each cell's piece.
    """
    rng = np.random.default_rng(0)
    values = np.c_[rng.uniform(0, 100, n), rng.uniform(0, 8, n), rng.normal(0, 0.3, (n, 6))].astype(
        np.float32
    )
    values[: n // 20] = rng.normal(size=(n // 20, 8)) + np.eye(8)[1] * -30
    piece = np.where(np.arange(n) < n // 20, 2, values[:, 0] < 40)
    places = values[:, :2] + np.outer(piece == 1, [0, shift])
    return anndata.AnnData(values, obsm={"X_tsne": places.astype(np.float32)}), piece


def test_the_halves_of_a_cut_continuum_are_linked_where_it_was_cut():
    adata, piece = ribbon(3000)
    table = scale_tsne.tl.islands(adata)
    assert list(table.columns) == ["island", "joined_to", "cells"]
    assert table[["island", "joined_to"]].to_numpy().tolist() == [["0", "1"]]
    np.testing.assert_array_equal(adata.obs["tsne_island"].astype(int), piece)
    np.testing.assert_allclose(
        stored_islands(Study(adata), None).ends[0], [[40, 4], [40, 34]], atol=2
    )

    apart = np.linalg.norm(adata.X[:, None] - adata.X, axis=2)
    near = apart <= np.sort(apart)[:, [14]]
    assert table["cells"][0] == (near & near.T & (piece[:, None] != piece)).any(axis=1).sum()


@pytest.mark.parametrize(
    ("options", "serves"), [({}, True), ({"n_neighbors": 30}, False), ({"metric": "cosine"}, False)]
)
def test_a_graph_of_the_same_neighbours_spares_the_search(options, serves):
    adata, _ = ribbon(3000)
    searched = scale_tsne.tl.islands(adata.copy())
    scale_tsne.pp.neighbors(adata, use_rep="X", **options)
    stages = set()
    table = scale_tsne.tl.islands(adata, progress=lambda event: stages.add(event.stage))
    assert table.equals(searched) and len(table) == 1
    assert ("check" not in stages) == serves


def test_a_sample_finds_the_same_link(monkeypatch):
    monkeypatch.setattr(links, "SEARCHED", 2000)
    adata, _ = ribbon(20_000)
    assert scale_tsne.tl.islands(adata)[["island", "joined_to"]].to_numpy().tolist() == [["0", "1"]]
    assert adata.uns["tsne_islands"]["n_searched"] < 2500


def test_separate_blobs_are_not_linked_even_by_misplaced_cells():
    values, labels = clusters(1000)
    adata = embedded(values)
    assert scale_tsne.tl.islands(adata).empty
    assert (
        len(set(zip(adata.obs["tsne_island"], labels, strict=True)))
        == adata.obs["tsne_island"].nunique()
        == 5
    )
    adata.obsm["X_tsne"][:15] = adata.obsm["X_tsne"][15:30]
    assert scale_tsne.tl.islands(adata).empty


def islands_of(adata):
    scale_tsne.tl.islands(adata)
    return adata.obs["tsne_island"].to_numpy(int)


def islands_in_noise(n, width, draws, **options):
    noises = (
        np.random.default_rng([n, width, draw]).normal(size=(n, width)) for draw in range(draws)
    )
    return [islands_of(embedded(noise, **options)).max() + 1 for noise in noises]


@pytest.mark.parametrize("width, draws", [(2, 8), (3, 8), (10, 2), (40, 2)])
@pytest.mark.slow
def test_noise_is_one_island(width, draws):
    assert islands_in_noise(1500, width, draws) == [1] * draws


@pytest.mark.slow
def test_noise_of_any_size_is_one_island_99_times_in_100():
    sizes = {300: 8, 800: 12, 2500: 8, 6000: 4, 20_000: 2, 60_000: 1}
    counts = {
        (n, width): islands_in_noise(n, width, draws)
        for n, draws in sizes.items()
        for width in (2, 3, 4, 7, 30)
    }
    for name, value in {
        "schedule": "classic",
        "init": "random",
        "perplexity": 10,
        "max_iter": 150,
    }.items():
        counts |= {
            (name, width): islands_in_noise(2000, width, 4, **{name: value}) for width in (3, 10)
        }
    assert np.mean(np.concatenate(list(counts.values())) > 1) <= 0.01, counts


@pytest.mark.parametrize(
    "sizes, width",
    [
        ([1200, 400, 60, 25, 12], 3),
        ([1200, 400, 60, 25, 12], 10),
        ([30] * 12, 12),
        pytest.param([6000, 2500, 500, 100, 40], 30, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_each_type_is_an_island_whatever_its_size(sizes, width):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    centres = 15 * np.vstack([np.eye(width), -np.eye(width)])[labels]
    found = []
    for draw in range(3):
        islands = islands_of(
            embedded(centres + np.random.default_rng(draw).normal(size=centres.shape))
        )
        homes = np.array(
            [np.bincount(islands[labels == label]).argmax() for label in range(len(sizes))]
        )
        found.append((len(set(homes)), islands.max() + 1, np.mean(homes[labels] == islands) > 0.99))
    assert found == [(len(sizes), len(sizes), True)] * 3


def disc(rng, n, centre, density=1):
    return centre + np.sqrt(rng.uniform(0, n / density / np.pi, n)) * np.exp(
        2j * np.pi * rng.random(n)
    )


@pytest.mark.parametrize(
    "n, density, apart", [(40, 1, False), (40, 6, True), (500, 1, False), (2000, 1, True)]
)
def test_a_narrow_gap_parts_only_a_dense_or_a_large_piece(n, density, apart):
    """A far island is there too, which must not get the cells of a piece that is not apart."""
    rng, radius = np.random.default_rng(0), np.sqrt(n / density / np.pi)
    pieces = (
        disc(rng, 3000, -31),
        disc(rng, n, 3.1 + radius, density),
        disc(rng, 100, 2 * radius + 20),
    )
    places = np.concatenate(pieces).view(float).reshape(-1, 2)
    islands = np.split(
        islands_of(anndata.AnnData(places, obsm={"X_tsne": places})), [3000, 3000 + n]
    )
    first, second, far = (set(part) for part in islands)
    assert (
        len(first) == len(second) == len(far) == 1
        and (first != second) == apart
        and not far & (first | second)
    )


@pytest.mark.parametrize("n, gap", [(1000, 0.1), pytest.param(5000, 0.06, marks=pytest.mark.slow)])
def test_the_tears_of_a_tree_part_islands(n, gap):
    tears = 0
    for seed in range(3):
        adata = embedded(branching(n, seed), init="random", max_iter=200)
        places, islands = adata.obsm["X_tsne"], islands_of(adata)
        piece = fcluster(linkage(places, "single"), gap * np.ptp(places, axis=0).max(), "distance")
        homes = [
            np.bincount(islands[piece == each]).argmax()
            for each in np.flatnonzero(np.bincount(piece) > 20)
        ]
        assert len(set(homes)) == len(homes)
        tears += len(homes) - 1
    assert tears


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_real_types_keep_their_islands(shared_data, seed):
    def homes(adata, *kinds):
        scale_tsne.tl.tsne(adata, random_state=seed)
        islands = islands_of(adata)
        return islands, [np.bincount(islands[np.asarray(kind)]).argmax() for kind in kinds]

    blood, marrow, gated = (
        anndata.read_h5ad(shared_data / f"{n}.h5ad") for n in ("pbmc3k", "paul15", "bendall20k")
    )
    marked = [blood[:, gene].to_df()[gene] > 2 for gene in ("CD3D", "LYZ", "CD79A", "PPBP")]
    for counts in blood, marrow:
        scale_tsne.pp.pca_from_counts(counts)
    islands, found = homes(blood, *marked)
    assert len(set(found)) == 4 and islands.max() < 6 and np.sum(islands == found[-1]) < 20
    islands, found = homes(
        marrow, *(marrow.obs["label"] == name for name in ("2Ery", "14Mo", "19Lymph", "11DC"))
    )
    assert found[:2] == [0, 0] and len(set(found)) == islands.max() + 1 == 3
    assert (
        len(
            set(
                homes(gated, *(gated.obs["label"].astype(int) == gate for gate in (4, 19, 3, 8)))[1]
            )
        )
        == 4
    )


def test_a_gap_of_a_hundredth_counts_and_stray_cells_close_none():
    rng = np.random.default_rng(0)
    places = rng.uniform(0, [100, 5], (60_000, 2))
    places[:, 0] += 1.05 * (places[:, 0] > 30) + 0.3 * (places[:, 0] > 50) + 3 * (places[:, 0] > 80)
    places[:8] = np.c_[np.linspace(81.5, 84.2, 8), np.full(8, 2)]
    places[8] = 1e6
    adata = anndata.AnnData(places, obsm={"X_tsne": places})
    scale_tsne.tl.islands(adata)
    assert adata.uns["tsne_islands"]["sizes"] == pytest.approx([30_000, 18_000, 12_000], rel=0.03)


@pytest.mark.parametrize("shift", [0, 30])
def test_links_are_saved_and_go_stale_with_their_map(shift, tmp_path):
    adata, _ = ribbon(1000, shift)
    table = scale_tsne.tl.islands(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")
    read = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert len(table) == bool(shift) and stored_islands(Study(read), None).table.equals(table)
    assert stored_islands(Study(read[:500]), None) is None
    read.obsm["X_tsne"] = -read.obsm["X_tsne"]
    assert stored_islands(Study(read), None) is None


def test_any_flat_map_is_taken_and_a_guess_at_its_matrix_is_refused():
    adata, _ = ribbon(1000)
    adata.obsm = {"X_umap": adata.obsm["X_tsne"], "X_scVI": adata.X, "solid": adata.X[:, :3]}
    with pytest.raises(InputError, match=r"No record says.*'X_scVI'"):
        scale_tsne.tl.islands(adata, "X_umap")
    adata.uns["neighbors"] = {"params": {"use_rep": "X_scVI"}}
    assert len(scale_tsne.tl.islands(adata, "umap")) == 1
    assert (
        adata.uns["X_umap_islands"]["params"]["use_rep"] == "X_scVI"
        and "X_umap_island" in adata.obs
    )
    with pytest.raises(InputError, match="three axes"):
        scale_tsne.tl.islands(adata, "solid", use_rep="X")
    with pytest.raises(InputError, match="no map 'X_tsne'"):
        scale_tsne.tl.islands(adata)


def test_a_map_of_one_spot_is_one_island():
    adata = anndata.AnnData(np.eye(5), obsm={"X_tsne": np.zeros((5, 2))})
    assert scale_tsne.tl.islands(adata).empty and adata.obs["tsne_island"].nunique() == 1
