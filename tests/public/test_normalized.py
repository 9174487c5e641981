"""`get.normalized`, against the arithmetic written out."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import scale_tsne
from scale_tsne._steps.normalized import step
from scale_tsne.get import normalized


@pytest.fixture
def adata():
    return scale_tsne.datasets.simulated_counts(200, 80)


def logs_of(counts, target=1e4):
    counts = counts.toarray().astype(float)
    totals = counts.sum(axis=1, keepdims=True)
    target = target or np.median(totals[totals > 0])
    return np.log1p(counts * target / np.maximum(totals, 1))


def assert_values(result, expected):
    assert result.X.dtype == np.float32
    np.testing.assert_allclose(result.X.toarray(), expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["csr", "csc", "dense"])
@pytest.mark.parametrize("opened", [scale_tsne.read, ad.read_h5ad, "backed"])
def test_any_form_gives_the_same_values(adata, form, opened, tmp_path):
    expected = logs_of(adata.X)
    adata.X = adata.X.toarray() if form == "dense" else adata.X.asformat(form)
    adata.write_h5ad(path := tmp_path / "counts.h5ad")
    source = ad.read_h5ad(path, backed="r") if opened == "backed" else opened(path)
    assert_values(normalized(source), expected)
    some = normalized(source, ["gene9", "gene2", "gene9"])
    assert list(some.var_names) == ["gene9", "gene2"]
    assert_values(some, expected[:, [9, 2]])


def test_on_workers_and_in_many_blocks(worker_client, tmp_path):
    adata = scale_tsne.datasets.simulated_counts(9000, 60)
    scale_tsne.write(tmp_path / "counts.h5ad", adata)
    result = normalized(scale_tsne.read(tmp_path / "counts.h5ad"), client=worker_client)
    assert_values(result, logs_of(adata.X))


def test_a_part_keeps_the_totals_of_the_study(adata):
    scale_tsne.pp.pca_from_counts(adata, n_comps=5)
    expected = logs_of(adata.X, None)
    deep = (adata.obs["total_counts"] > adata.obs["total_counts"].median()).to_numpy()
    assert_values(normalized(adata[deep, :30], target_sum=None), expected[deep, :30])
    assert_values(normalized(adata[deep, :30]), logs_of(adata.X)[deep, :30])


@pytest.mark.parametrize("target", [None, 500])
def test_other_totals(adata, target):
    assert_values(normalized(adata, target_sum=target), logs_of(adata.X, target))


def test_by_default_it_is_what_celltypist_expects(adata):
    scale_tsne.pp.pca_from_counts(adata, n_comps=5)
    np.testing.assert_allclose(normalized(adata).X.expm1().sum(axis=1), 1e4, atol=1)


def test_the_result_is_a_copy_and_is_not_normalised_again(adata):
    scale_tsne.pp.pca_from_counts(adata, n_comps=5)
    before = adata.copy()
    result = normalized(adata, ["gene1", "gene2", "gene3"])
    assert_values(normalized(result), result.X.toarray())
    result.obsm["X_pca"][:] = 0
    result.obs.iloc[:, -1] = 0
    result.uns["pca"]["variance"][:] = 0
    np.testing.assert_array_equal(adata.obsm["X_pca"], before.obsm["X_pca"])
    np.testing.assert_array_equal(adata.uns["pca"]["variance"], before.uns["pca"]["variance"])
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    assert (adata.X != before.X).nnz == 0 and "log1p" not in adata.uns


def test_counts_in_raw_and_their_markers(adata):
    expected = logs_of(adata.X)
    adata.raw = adata
    adata = adata[:, :10].copy()
    scale_tsne.tl.markers(adata, "cell_type")
    result = normalized(adata)
    assert_values(result, expected)
    assert result.raw is None and not result.uns["rank_genes_groups"]["params"]["use_raw"]
    assert adata.uns["rank_genes_groups"]["params"]["use_raw"]


def test_genes_go_by_symbol_and_are_found_by_id(adata):
    adata.var["feature_name"] = ["TWIN", "TWIN", *adata.var_names[2:].str.upper()]
    adata.var_names = [f"ENSG{number:011}" for number in range(adata.n_vars)]
    result = normalized(adata, ["ENSG00000000007", "GENE5", "TWIN"])
    assert list(result.var_names) == ["GENE7", "GENE5", "TWIN", "TWIN-1"]
    assert list(result.var["gene_ids"]) == list(adata.var_names[[7, 5, 0, 1]])
    assert_values(result, logs_of(adata.X)[:, [7, 5, 0, 1]])


def test_antibodies_are_in_no_total_and_only_logged(adata):
    adata.var["feature_types"] = ["Gene Expression"] * 78 + ["Antibody Capture"] * 2
    of_genes = logs_of(adata.X[:, :78])
    assert_values(normalized(adata), of_genes)
    expected = np.column_stack([of_genes[:, 0], np.log1p(adata.X[:, 79].toarray())])
    assert_values(normalized(adata, ["gene0", "gene79"]), expected)


def test_other_values_come_as_they_are():
    values = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
    result = normalized(ad.AnnData(values))
    np.testing.assert_array_equal(result.X, values)
    assert "log1p" not in result.uns
    with pytest.raises(ValueError, match="`target_sum` would do nothing"):
        normalized(ad.AnnData(values), target_sum=500)


def test_logarithms_after_the_first_rows_of_counts_are_refused():
    counts = scale_tsne.datasets.simulated_counts(600, 80).X
    mixed = sp.vstack([counts[:300], sp.csr_matrix(logs_of(counts[300:]))], format="csr")
    with pytest.raises(ValueError, match="different kinds"):
        normalized(ad.AnnData(mixed))


@pytest.mark.parametrize(
    ("genes", "message"), [(["Gene3"], "Did you mean 'gene3'"), ([3], "a list of names")]
)
def test_bad_genes(adata, genes, message):
    with pytest.raises(ValueError, match=message):
        normalized(adata, genes)


@pytest.mark.parametrize("function", [normalized, scale_tsne.tl.score_genes])
def test_no_cells(adata, function):
    with pytest.raises(ValueError, match="has no cells"):
        function(adata[:0], ["gene1"])


def test_what_cannot_fit_is_refused_before_the_pass(adata, monkeypatch):
    monkeypatch.setattr(step, "BYTES_AN_ENTRY", 10**6)
    assert normalized(adata, "gene1", memory="2GB").shape == (200, 1)
    monkeypatch.delattr(step, "pieces_of")
    with pytest.raises(ValueError, match=r"not fit into 2.0 GB .* with `genes`"):
        normalized(adata, memory="2GB")


def test_a_gene_that_is_fuller_than_most_cannot_pass_the_budget(monkeypatch):
    counts = sp.lil_matrix((200, 500), dtype=np.float32)
    counts[:, 0] = np.arange(1, 201)[:, None]
    monkeypatch.setattr(step, "BYTES_AN_ENTRY", 10**8)
    with pytest.raises(ValueError, match="with `genes`"):
        normalized(ad.AnnData(counts.tocsr()), "0", memory="2GB")
