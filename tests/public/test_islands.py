import anndata
import numpy as np
import pytest
from truth import clusters, embedded

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._slots.islands import stored_islands
from scale_tsne._slots.study import Study
from scale_tsne._trust import links


def ribbon(n, shift=30):
    """A continuum of length 100 whose map is cut at 40, beside a blob. Also gives each cell's piece."""
    rng = np.random.default_rng(0)
    values = np.c_[rng.uniform(0, 100, n), rng.uniform(0, 8, n), rng.normal(0, 0.3, (n, 6))].astype(np.float32)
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
    np.testing.assert_allclose(stored_islands(Study(adata), None).ends[0], [[40, 4], [40, 34]], atol=2)

    apart = np.linalg.norm(adata.X[:, None] - adata.X, axis=2)
    near = apart <= np.sort(apart)[:, [15]]
    assert table["cells"][0] == (near & near.T & (piece[:, None] != piece)).any(axis=1).sum()


def test_a_sample_finds_the_same_link(monkeypatch):
    monkeypatch.setattr(links, "SEARCHED", 2000)
    adata, _ = ribbon(20_000)
    assert scale_tsne.tl.islands(adata)[["island", "joined_to"]].to_numpy().tolist() == [["0", "1"]]
    assert adata.uns["tsne_islands"]["n_searched"] < 2500


def test_separate_blobs_are_not_linked_even_by_misplaced_cells():
    values, labels = clusters(1000)
    adata = embedded(values)
    assert scale_tsne.tl.islands(adata).empty
    assert len(set(zip(adata.obs["tsne_island"], labels, strict=True))) == adata.obs["tsne_island"].nunique() == 5
    adata.obsm["X_tsne"][:15] = adata.obsm["X_tsne"][15:30]
    assert scale_tsne.tl.islands(adata).empty


@pytest.mark.parametrize("width", [3, 10, 40])
def test_noise_is_one_island(width):
    adata = embedded(np.random.default_rng(1).normal(size=(1500, width)))
    assert scale_tsne.tl.islands(adata).empty
    assert list(adata.obs["tsne_island"].cat.categories) == ["0"]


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
    assert adata.uns["X_umap_islands"]["params"]["use_rep"] == "X_scVI" and "X_umap_island" in adata.obs
    with pytest.raises(InputError, match="three axes"):
        scale_tsne.tl.islands(adata, "solid", use_rep="X")
    with pytest.raises(InputError, match="no map 'X_tsne'"):
        scale_tsne.tl.islands(adata)


def test_a_map_of_one_spot_is_one_island():
    adata = anndata.AnnData(np.eye(5), obsm={"X_tsne": np.zeros((5, 2))})
    assert scale_tsne.tl.islands(adata).empty and adata.obs["tsne_island"].nunique() == 1
