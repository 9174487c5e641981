"""`tl.score_genes`, against scanpy's on the log-normalised matrix."""

import inspect

import anndata as ad
import numpy as np
import pytest
import scanpy as sc

import scale_tsne
from scale_tsne._errors import TSNEWarning
from scale_tsne.tl import score_genes

GENES = ["gene3", "gene50", "gene51", "gene200", "gene299"]
HAS_RNG = "rng" in inspect.signature(sc.tl.score_genes).parameters


@pytest.fixture
def adata():
    return scale_tsne.datasets.simulated_counts(200, 300)


def logged(adata):
    logs = adata.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs)
    return logs


def assert_scanpys(ours, logs, genes=GENES, **options):
    sc.tl.score_genes(logs, genes, **options)
    np.testing.assert_allclose(ours, logs.obs["score"], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ctrl_size": 4},
        {"ctrl_size": 4, "random_state": 7, "ctrl_as_ref": False},
        {"ctrl_size": 4, "n_bins": 6, "gene_pool": [f"gene{n}" for n in range(299, 1, -1)]},
        pytest.param(
            {"ctrl_size": 4, "rng": 7},
            marks=pytest.mark.skipif(not HAS_RNG, reason="this scanpy has no rng"),
        ),
    ],
)
def test_the_scores_are_scanpys(adata, options):
    score_genes(adata, GENES, **options)
    assert_scanpys(adata.obs["score"], logged(adata), **options)


def test_counts_on_disk_and_on_workers(worker_client, tmp_path):
    adata = scale_tsne.datasets.simulated_counts(5000, 300)
    scale_tsne.write(tmp_path / "counts.h5ad", adata)
    on_disk = scale_tsne.read(tmp_path / "counts.h5ad")
    score_genes(on_disk, GENES, ctrl_size=4, client=worker_client)
    assert_scanpys(on_disk.obs["score"], logged(adata), ctrl_size=4)


def test_cells_keep_their_totals_when_genes_are_dropped(adata):
    logs = logged(adata)[:, 3:].copy()
    scale_tsne.pp.pca_from_counts(adata, n_comps=5)
    scores = score_genes(adata[:, 3:], GENES, ctrl_size=4, out=True)
    assert_scanpys(scores, logs, ctrl_size=4)


def test_other_values_are_scored_as_they_are():
    adata = ad.AnnData(np.random.default_rng(0).normal(size=(100, 60)).astype(np.float32))
    scores = score_genes(adata, ["1", "2"], n_bins=4, ctrl_size=5, out=True)
    assert_scanpys(scores, adata, ["1", "2"], n_bins=4, ctrl_size=5)


def test_where_the_scores_go(adata):
    state = np.random.get_state()[1].copy()
    scores = score_genes(adata, GENES, out=True)
    copy = score_genes(adata, GENES, copy=True, score_name="set")
    assert not {"score", "set"} & set(adata.obs) and scores.index.equals(adata.obs_names)
    score_genes(adata, GENES, out="obs.set", use="X")
    assert list(scores) == list(copy.obs["set"]) == list(adata.obs["set"])
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_missing_genes_are_left_out_with_a_warning(adata):
    with pytest.warns(TSNEWarning, match="1 of the 6 genes .* 'CD3D'") as caught:
        score_genes(adata, [*GENES, "CD3D"])
    assert len(caught) == 1
    assert_scanpys(adata.obs["score"], logged(adata))


@pytest.mark.parametrize(
    ("genes", "options", "message"),
    [
        (["GENE3"], {}, "names no gene .* Did you mean 'gene3'"),
        ([], {}, "names no gene"),
        (GENES, {"gene_pool": GENES[1:]}, "`gene_pool` lacks 'gene3'"),
        (GENES, {"gene_pool": GENES}, "No control gene"),
        (GENES, {"n_bins": 1}, "n_bins=1"),
        (GENES, {"random_state": -1}, "random_state=-1"),
    ],
)
def test_refusals(adata, genes, options, message):
    with pytest.raises(ValueError, match=message):
        score_genes(adata, genes, **options)
    assert "score" not in adata.obs


def test_real_counts(shared_data):
    genes = ["CD79A", "MS4A1", "CD3D", "NKG7", "LYZ", "PPBP", "FCER1A"]
    adata = scale_tsne.read(shared_data / "pbmc3k.h5ad")
    score_genes(adata, genes)
    assert_scanpys(adata.obs["score"], logged(adata.to_memory()), genes)
