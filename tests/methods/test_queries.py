"""A query's way into the reference's PCs."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from step_tools import says
from truth import clusters

import scale_tsne
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily
from scale_tsne._study.anndata.objects import quietly
from scale_tsne.tl import project

COUNTS = scale_tsne.datasets.simulated_counts(400, 120)
IDS = [f"ENSG{number:011}" for number in range(120)]


def mapped(adata, key="X_pca"):
    adata.obsm["X_tsne"], adata.uns["tsne"] = (
        adata.obsm[key][:, :2].copy(),
        {"params": {"use_rep": key}},
    )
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
            adata.X = np.minimum(
                (adata.X - adata.var["mean"].to_numpy()) / adata.var["std"].to_numpy(), 3
            )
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
        pd.DataFrame(
            {"feature_name": pd.Categorical(COUNTS.var_names)}, np.arange(120).astype(str)
        ),
        pd.DataFrame({"id": IDS}, ours.var_names[::-1].str.upper()),
    ):
        query = ad.AnnData(COUNTS.X[:50], var=var)[:, ::-1].copy()
        np.testing.assert_array_equal(pcs_of(query, ours), ours.obsm["X_pca"][:50])


def test_the_layer_of_counts_can_be_named(ours):
    logs = COUNTS.X[:50].log1p().toarray()
    query = ad.AnnData(logs - 1, var=COUNTS.var, layers={"logs": logs, "counts": COUNTS.X[:50]})
    with pytest.raises(InputError, match=r"query's X holds scaled.*`layer='counts'`"):
        project(query, ours, layer="X")
    assert not query.obsm and not query.uns
    np.testing.assert_array_equal(pcs_of(query, ours), ours.obsm["X_pca"][:50])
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


@pytest.mark.parametrize("scale", [False, True])
def test_a_query_goes_through_scanpys_loadings(scale, tmp_path):
    reference, query = by_scanpy(scale=scale), by_scanpy(50, pca=False)[:, ::-1].copy()
    reference.write_h5ad(tmp_path / "reference.h5ad")
    for each in (reference, reference[300:].copy(), open_lazily(tmp_path / "reference.h5ad", [])):
        np.testing.assert_allclose(pcs_of(query, each), reference.obsm["X_pca"][:50], atol=1e-3)


def test_what_scanpys_reference_cannot_take_is_refused():
    plain, scaled, regressed, emptied = (
        by_scanpy(),
        by_scanpy(scale=True),
        by_scanpy(scale=True),
        by_scanpy(),
    )
    regressed.var["mean"], emptied.X = 0.0, COUNTS.X.toarray()
    for query, reference, cause in [
        (by_scanpy(300, scale=True, pca=False), plain, "is scaled, and not as"),
        (by_scanpy(300, scale=True, pca=False), scaled, "is scaled, and not as"),
        (by_scanpy(50, pca=False), regressed, "centred or regressed"),
        (by_scanpy(50, pca=False), emptied, "Neither X nor a layer"),
    ]:
        with pytest.raises(InputError, match=cause):
            project(query, reference)
    np.testing.assert_allclose(
        pcs_of(by_scanpy(50, pca=False, target_sum=5000), plain),
        plain.obsm["X_pca"][:50],
        atol=1e-3,
    )


def test_another_tools_harmony_gets_clusters_anew():
    reference, query = by_scanpy(), by_scanpy(pca=False)
    reference.obsm["X_pca_harmony"] = reference.obsm["X_pca"] + 1
    with says("Another tool made"):
        project(query, mapped(reference, "X_pca_harmony"))
    assert np.mean(query.obsm["X_pca_harmony"] - query.obsm["X_pca"]) == pytest.approx(1, abs=0.3)


def test_the_reported_inputs(shared_data):
    def placed(name, **options):
        query, reference = (
            ad.read_h5ad(shared_data / f"reports/project_{name}_{side}.h5ad")
            for side in ("query", "reference")
        )
        project(query, reference, labels=["cell_type"], unknown_below=0, **options)
        return query, (
            query.obs["cell_type_predicted"].astype(str) == query.obs["cell_type"].astype(str)
        ).sum()

    assert placed("foreign_map", use_rep="X_harmony")[1] == 95
    assert placed("counts_layer", layer="counts")[1] == 100
    query, right = placed("scanpy_loadings")
    assert right == 100 and query.obsm["X_pca"][0, :3] == pytest.approx(
        [12.516, -2.585, -8.073], abs=1e-3
    )


def test_a_total_is_over_the_references_genes():
    reference = COUNTS[:, :60].copy()
    scale_tsne.pp.pca_from_counts(reference, 10)
    cut = mapped(reference)[:, :30].copy()  # the recipe outlasts var
    np.testing.assert_array_equal(pcs_of(COUNTS[:50].copy(), cut), reference.obsm["X_pca"][:50])


@pytest.mark.parametrize(("total", "base"), [(1e4, None), (None, None), (1e6, 2)])
def test_logarithms_get_the_pcs_of_their_counts(ours, total, base):
    import scanpy as sc

    sc.pp.normalize_total(query := COUNTS[:50].copy(), target_sum=total)
    sc.pp.log1p(query, base=base)
    for each in (query, ad.AnnData(query.X, var=query.var)):
        np.testing.assert_allclose(pcs_of(each, ours), ours.obsm["X_pca"][:50], atol=1e-3)


def test_loadings_without_a_record_mark_a_pca_of_the_querys_own():
    reference, query = by_scanpy(), by_scanpy(100)
    del query.uns["pca"], query.obsm["X_tsne"]
    project(query, reference)
    np.testing.assert_allclose(
        query.obsm["X_pca_projected"], reference.obsm["X_pca"][:100], atol=1e-3
    )


@pytest.fixture(scope="module")
def study():
    """A corrected reference without any B cells, and a third batch."""
    cells = scale_tsne.datasets.simulated_counts(2400, 1500, n_batches=3, random_state=3)
    cells.obs["is_b"], new = (
        cells.obs["cell_type"].isin(["Naive B", "Memory B", "Plasma"]),
        cells.obs["batch"] == "batch 3",
    )
    scale_tsne.pp.pca_from_counts(
        reference := cells[~new & ~cells.obs["is_b"]].copy(), correct="batch"
    )
    scale_tsne.tl.tsne(reference, max_iter=10)
    return reference, cells[new].copy()


def labelled(query, reference, **options):
    project(query := query.copy(), reference, labels="cell_type", **options)
    return query.obs["cell_type_predicted"].astype(str), query


@pytest.mark.long
def test_an_absent_type_is_unknown_mixed_or_sorted_and_known_ones_are_not(study, tmp_path):
    reference, query = study
    (called, placed), is_b = labelled(query, reference), query.obs["is_b"]
    assert (called[is_b] == "unknown").mean() > 0.8 and (called[~is_b] == "unknown").mean() < 0.1
    assert (labelled(query[is_b], reference)[0] == "unknown").mean() > 0.8
    for kind in ("CD4 T", "Monocyte"):
        assert (labelled(query[query.obs["cell_type"] == kind], reference)[0] == kind).mean() > 0.85
    assert "unknown" not in set(labelled(query, reference, unknown_below=0)[0])
    assert (
        placed.uns["tsne"]["summary"].loc["batch 3", "cell_type: unknown"]
        == (called == "unknown").mean()
    )
    scale_tsne.write(tmp_path / "placed.h5ad", placed)
    scale_tsne.tl.report(ad.read_h5ad(tmp_path / "placed.h5ad"), tmp_path / "r.html")
    assert f"unknown {(called == 'unknown').mean():.0%}" in (tmp_path / "r.html").read_text()


def test_a_sorted_type_is_not_shifted_as_if_it_were_a_batch():
    values, types = clusters(1500)
    reference = ad.AnnData(values[types != 0], obs={"tube": np.arange(np.sum(types != 0)) % 2})
    scale_tsne.tl.tsne(reference, correct="tube", max_iter=10)
    with says("far from every reference cell"):
        project(query := ad.AnnData(values[types == 0]), reference, unknown_below=0)
    assert (
        np.abs(query.obsm["X_harmony"] - query.X).max() < 1
        and query.obs["tsne_distance"].min() > 1.5
    )
    project(uncorrected := ad.AnnData(values[:50]), reference, correct=False)
    assert "X_harmony" not in uncorrected.obsm and "symphony" not in uncorrected.uns["tsne"]


def test_genes_that_do_not_look_like_the_references_are_refused(study):
    reference, query = study
    for names, cause in [
        (np.roll(query.var_names, 1), "shuffled or shifted"),
        (query.var_names.str.upper(), "species"),
    ]:
        with pytest.raises(InputError, match=cause):
            project(ad.AnnData(query.X, var=pd.DataFrame(index=names)), reference)


def test_a_panel_is_fitted_to_the_genes_that_it_has(study):
    reference, query = study
    query = query[~query.obs["is_b"]]
    with says("fitted to the others"):
        called = labelled(query[:, np.arange(1500) % 5 < 3], reference)[0]
    assert (called == labelled(query, reference)[0]).mean() > 0.8


def test_variable_genes_that_a_real_query_lacks_are_not_taken_for_zeros(shared_data):
    """They hold few of the counts, as after another annotation. As zeros they cost a third."""
    cells = ad.read_h5ad(shared_data / "baron.h5ad")
    reference, query = cells[::2].copy(), cells[1::2]
    scale_tsne.pp.pca_from_counts(reference)
    scale_tsne.tl.tsne(reference, max_iter=10)
    shares = np.ravel(query.X.sum(axis=0)) / query.X.sum()
    is_lacking = reference.var["highly_variable"] & (shares < 1e-3)
    query = query[:, ~is_lacking | (np.arange(query.n_vars) % 3 > 0)].copy()
    project(query, reference, labels="label")
    assert (query.obs["label_predicted"].astype(str) == query.obs["label"]).mean() > 0.95


def test_two_stray_cells_win_no_distant_ones():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(size=(300, 5)), [[9, 0, 0, 0, 0], [9, 1, 0, 0, 0]]])
    reference = ad.AnnData(
        values, obs={"type": ["common"] * 300 + ["stem"] * 2}, obsm={"X_tsne": values[:, :2]}
    )
    project(
        query := ad.AnnData(np.array([[9, 0.5, 0, 0, 0], [9, 0, 4, 0, 0]])),
        reference,
        labels="type",
        unknown_below=0,
    )
    assert query.obs["type_predicted"].tolist() == ["stem", "common"]
