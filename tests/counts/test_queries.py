"""A query's way into the reference's PCs."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scale_tsne
from scale_tsne._errors import InputError, TSNEWarning
from scale_tsne._files.lazy import open_lazily
from scale_tsne._slots.objects import quietly
from scale_tsne.tl import project

COUNTS = scale_tsne.datasets.simulated_counts(400, 120)
IDS = [f"ENSG{number:011}" for number in range(120)]


def mapped(adata, key="X_pca"):
    adata.obsm["X_tsne"], adata.uns["tsne"] = adata.obsm[key][:, :2].copy(), {"params": {"use_rep": key}}
    return adata


def pcs_of(query, reference, **options):
    project(query, reference, **options)
    return query.obsm["X_pca"]


def by_scanpy(n_cells=400, scale=False, pca=True, target_sum=1e4):
    import scanpy as sc

    adata = ad.AnnData(COUNTS.X[:n_cells].toarray(), var=COUNTS.var.copy())
    with quietly():
        sc.pp.normalize_total(adata, target_sum=target_sum)
        sc.pp.log1p(adata)
        if pca:
            sc.pp.highly_variable_genes(adata, n_top_genes=70)
        if scale:  # as sc.pp.scale does, which compiles
            adata.var["mean"], adata.var["std"] = adata.X.mean(axis=0), adata.X.std(axis=0, ddof=1)
            adata.X = np.minimum((adata.X - adata.var["mean"].to_numpy()) / adata.var["std"].to_numpy(), 3)
        if pca:
            sc.pp.pca(adata, n_comps=10)
    return mapped(adata) if pca else adata


@pytest.fixture
def ours():
    reference = COUNTS.copy()
    reference.var["gene_ids"] = IDS
    scale_tsne.pp.pca_from_counts(reference, 10, n_top_genes=70)
    return mapped(reference)


def test_genes_match_by_symbol_or_by_ensembl_id(ours):
    for var in (
        pd.DataFrame(index=[f"{name}.7" for name in IDS]),
        pd.DataFrame({"feature_name": pd.Categorical(COUNTS.var_names)}, np.arange(120).astype(str)),
        pd.DataFrame({"id": IDS}, ours.var_names[::-1].str.upper()),
    ):
        query = ad.AnnData(COUNTS.X[:50], var=var)[:, ::-1].copy()
        np.testing.assert_array_equal(pcs_of(query, ours), ours.obsm["X_pca"][:50])


def test_the_layer_of_counts_can_be_named(ours):
    logs = COUNTS.X[:50].log1p().toarray()
    query = ad.AnnData(logs - 1, var=COUNTS.var, layers={"logs": logs, "counts": COUNTS.X[:50]})
    with pytest.raises(InputError, match=r"query's X has negative.*`layer='counts'`"):
        project(query, ours)
    assert not query.obsm and not query.uns
    with pytest.warns(TSNEWarning, match="fractions.*`layer='counts'`"):
        project(query, ours, layer="logs")
    np.testing.assert_array_equal(pcs_of(query, ours, layer="counts"), ours.obsm["X_pca"][:50])


def test_the_querys_own_pcs_stay_and_projected_ones_are_not_taken_for_anothers(ours):
    query = COUNTS[:50].copy()
    scale_tsne.pp.pca_from_counts(query, 10)
    own = query.obsm["X_pca"].copy()
    np.testing.assert_array_equal(pcs_of(query, ours), own)
    np.testing.assert_array_equal(query.obsm["X_pca_projected"], ours.obsm["X_pca"][:50])
    query, other = COUNTS[:50].copy(), by_scanpy()
    project(query, ours)
    np.testing.assert_allclose(pcs_of(query, other), other.obsm["X_pca"][:50], atol=1e-3)


def test_a_reference_that_was_cut_to_few_genes_gets_a_warning():
    reference = COUNTS[:, :60].copy()
    scale_tsne.pp.pca_from_counts(reference, 10)
    with pytest.warns(TSNEWarning, match="unlike totals"):
        project(COUNTS[:50].copy(), mapped(reference))


@pytest.mark.parametrize("scale", [False, True])
def test_a_query_goes_through_scanpys_loadings(scale, tmp_path):
    reference, query = by_scanpy(scale=scale), by_scanpy(50, pca=False)[:, ::-1].copy()
    reference.write_h5ad(tmp_path / "reference.h5ad")
    for each in (reference, reference[300:].copy(), open_lazily(tmp_path / "reference.h5ad", [])):
        np.testing.assert_allclose(pcs_of(query, each), reference.obsm["X_pca"][:50], atol=1e-3)


def test_what_scanpys_reference_cannot_take_is_refused():
    plain, scaled, regressed, emptied = by_scanpy(), by_scanpy(scale=True), by_scanpy(scale=True), by_scanpy()
    regressed.var["mean"], emptied.X = 0.0, COUNTS.X.toarray()
    for query, reference, cause in [
        (by_scanpy(300, scale=True, pca=False), plain, "is scaled, and not as"),
        (by_scanpy(300, scale=True, pca=False), scaled, "is scaled, and not as"),
        (by_scanpy(50, pca=False), regressed, "centred or regressed"),
        (by_scanpy(50, pca=False), emptied, "Neither X nor a layer"),
    ]:
        with pytest.raises(InputError, match=cause):
            project(query, reference)
    with pytest.warns(TSNEWarning, match="normalised to 5,000 counts a cell, and the reference to 10,000"):
        project(by_scanpy(50, pca=False, target_sum=5000), plain)


def test_another_tools_harmony_gets_clusters_anew():
    reference, query = by_scanpy(), by_scanpy(pca=False)
    reference.obsm["X_pca_harmony"] = reference.obsm["X_pca"] + 1
    with pytest.warns(TSNEWarning, match="Another tool made"):
        project(query, mapped(reference, "X_pca_harmony"))
    assert np.mean(query.obsm["X_pca_harmony"] - query.obsm["X_pca"]) == pytest.approx(1, abs=0.2)


def test_the_reported_inputs(shared_data):
    def placed(name, **options):
        query, reference = (
            ad.read_h5ad(shared_data / f"reports/project_{name}_{side}.h5ad") for side in ("query", "reference")
        )
        project(query, reference, labels=["cell_type"], **options)
        return query, (query.obs["cell_type_predicted"].astype(str) == query.obs["cell_type"].astype(str)).sum()

    assert placed("foreign_map", use_rep="X_harmony")[1] == 95
    assert placed("counts_layer", layer="counts")[1] == 100
    query, right = placed("scanpy_loadings")
    assert right == 100 and query.obsm["X_pca"][0, :3] == pytest.approx([12.516, -2.585, -8.073], abs=1e-3)
