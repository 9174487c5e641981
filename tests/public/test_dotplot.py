"""pl.dotplot, against the dots that scanpy draws from normalised values in memory."""

import tracemalloc

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from distributed import get_task_stream

from scale_tsne import datasets, pl, tl
from scale_tsne._display.pictures import dot_sums
from scale_tsne._engine.runtime import executor, memory
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily
from scale_tsne._methods.counts import dots


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def counts():
    adata = datasets.simulated_counts(300, 40)
    adata.obs["kind"] = adata.obs["cell_type"].cat.set_categories(
        [*adata.obs["cell_type"].unique()[:3], "unused"]
    )
    adata.obs["first"] = np.arange(300) < 100
    return adata


def normalised(counts):
    values = counts.X.toarray()
    return ad.AnnData(
        np.log1p(np.median(values.sum(axis=1)) * values / values.sum(axis=1, keepdims=True)),
        counts.obs.copy(),
        counts.var,
    )


def assert_same_dots(ours, theirs):
    theirs = theirs["mainplot_ax"]
    for labels in "get_xticklabels", "get_yticklabels":
        assert (
            len(
                {
                    tuple(text.get_text() for text in getattr(axes, labels)())
                    for axes in (ours, theirs)
                }
            )
            == 1
        )
    np.testing.assert_allclose(
        ours.collections[0].get_sizes(), theirs.collections[0].get_sizes(), rtol=1e-5
    )
    np.testing.assert_allclose(
        ours.collections[0].get_facecolors(), theirs.collections[0].get_facecolors(), atol=0.01
    )


def test_the_key_names_no_total_that_was_not_used(counts):
    titles = [
        axes.get_title() for axes in pl.dotplot(counts, "gene1", "first", return_fig=True).axes
    ]
    assert "Mean of log(1 +\nnormalised counts)" in titles


@pytest.mark.parametrize("opened", [open_lazily, ad.experimental.read_lazy])
def test_the_stored_markers_of_counts_on_disk(counts, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(dots, "_VALUES_AT_ONCE", 1000)
    counts.layers["counts"], truth = counts.X, normalised(counts[counts.obs["kind"].notna()])
    counts.X = sp.csr_matrix(counts.shape)
    tl.markers(counts, "kind", layer="counts")
    counts.write_h5ad(tmp_path / "a.h5ad")
    ranked = counts.uns["rank_genes_groups"]["names"]
    theirs = sc.pl.dotplot(
        truth, {kind: list(ranked[kind][:2]) for kind in ranked.dtype.names}, "kind", show=False
    )
    assert_same_dots(pl.dotplot(opened(tmp_path / "a.h5ad"), n_genes=2, show=False), theirs)


@pytest.mark.parametrize("scale", [None, "var"])
def test_named_genes_by_true_and_false(counts, scale):
    truth, genes = normalised(counts), ["gene7", "gene3", "gene20", "gene7"]
    truth.obs["first"] = truth.obs["first"].astype(str).astype("category")
    theirs = sc.pl.dotplot(truth, genes, "first", standard_scale=scale, show=False)
    counts.obs["gene3"] = 5.5  # a column does not stand in for the gene
    for adata in counts, normalised(counts):
        assert_same_dots(
            pl.dotplot(adata, genes, "first", standard_scale=scale, show=False), theirs
        )


def test_markers_of_true_and_false_under_their_symbols(counts, tmp_path):
    counts.var["symbol"] = counts.var_names.str.upper()
    tl.markers(counts, "first")
    axes = pl.dotplot(
        counts, n_genes=1, gene_symbols="symbol", show=False, save=tmp_path / "dots.svg"
    )
    best = [gene.upper() for gene in counts.uns["rank_genes_groups"]["names"][0]]
    assert [text.get_text() for text in axes.get_xticklabels()] == best
    assert f">{best[0]}</text>" in (tmp_path / "dots.svg").read_text()


def test_a_gene_that_no_cell_has(counts):
    counts.X = sp.csr_matrix(counts.X.multiply(np.arange(40) > 0))
    assert not pl.dotplot(counts, "gene0", "first", show=False).collections[0].get_sizes().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name one column"),
        ({"groupby": "kind"}, "no markers of 'kind'"),
        ({"var_names": "Gene1", "groupby": "kind"}, "is no gene. Did you mean 'gene1'"),
        ({"var_names": "gene1", "groupby": "kinds"}, "Did you mean 'kind'"),
        ({"var_names": "gene1", "groupby": "pseudotime"}, "holds amounts"),
        ({"var_names": [], "groupby": "kind"}, "1 to 600 genes"),
        ({"groupby": "kind", "n_genes": 0}, "above 0"),
        ({"var_names": "gene1", "groupby": "kind", "cmap": "reds"}, "Did you mean 'Reds'"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(counts, options, message):
    with pytest.raises(InputError, match=message):
        pl.dotplot(counts, **options)
    assert not plt.get_fignums()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_genes():
    matrix = sp.random(200_000, 100, 0.02, "csr", np.float32, np.random.default_rng(0))
    adata, peaks = ad.AnnData(matrix, {"half": pd.Categorical(np.arange(200_000) % 2)}), []
    for n_genes in 10, 100:
        tracemalloc.start()
        pl.dotplot(adata, adata.var_names[:n_genes], "half", show=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 90 * 200_000 * 4


def test_the_workers_read_the_counts_once(worker_client, tmp_path):
    counts = datasets.simulated_counts(5000, 60)
    counts.write_h5ad(tmp_path / "a.h5ad")
    genes = ["gene7", "gene3", "gene20"]
    theirs = sc.pl.dotplot(normalised(counts), genes, "cell_type", show=False)
    stored = open_lazily(tmp_path / "a.h5ad")
    with get_task_stream(worker_client) as stream:
        ours = pl.dotplot(stored, genes, "cell_type", client=worker_client, show=False)
    assert_same_dots(ours, theirs)
    assert sum(task["key"].startswith("pick-genes") for task in stream.data) == 2  # the blocks


def test_genes_wait_on_disk_if_the_budget_is_small(counts, tmp_path, monkeypatch):
    monkeypatch.setattr(dot_sums, "_BYTES_A_COLUMN_NUMBER", 10**6)  # as if there were many cells
    monkeypatch.setattr(memory, "is_in_memory", lambda _: False)
    shelved, shelve = [], executor.shelve
    monkeypatch.setattr(executor, "shelve", lambda *given: shelved.append(1) or shelve(*given))
    theirs = sc.pl.dotplot(normalised(counts), "gene7", "cell_type", show=False)
    ours = pl.dotplot(counts, "gene7", "cell_type", memory="600MB", scratch=tmp_path, show=False)
    assert_same_dots(ours, theirs)
    assert shelved and not list(tmp_path.rglob("*.npz"))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_genes_of_two_modalities_that_have_other_cells(counts, mudata):
    some = np.arange(299, 100, -2)
    protein = ad.AnnData(np.float32(some[:, None] - 150.5), var=pd.DataFrame(index=["CD4"]))
    protein.obs_names = counts.obs_names[some]
    both = mudata.MuData({"rna": counts, "protein": protein})
    both.obs["kind"] = counts.obs["cell_type"]
    sizes = (
        pl.dotplot(both, "protein:CD4", "kind", dot_max=1, show=False).collections[0].get_sizes()
    )
    shares = (some > 150).astype(float)
    kinds = counts.obs["cell_type"].iloc[some]
    expected = pd.Series(shares, kinds.index).groupby(kinds, observed=False).mean().fillna(0)
    np.testing.assert_allclose((sizes / 200) ** (1 / 1.5), expected, atol=1e-6)
