import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from truth import annotated, clusters, embedded

import scale_tsne
from scale_tsne._anndata.counts import counts_to_pcs
from scale_tsne._errors import TSNEWarning
from scale_tsne._options.counts import CountsOptions
from scale_tsne._runtime.run import Run

X, LABELS = clusters(15_000, types=6)
KNOWN = np.flatnonzero(LABELS[:14_000] != 5)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    adata, path = embedded(X[KNOWN]), tmp_path_factory.mktemp("reference") / "reference.h5ad"
    adata.obs["type"] = pd.Categorical(LABELS[KNOWN].astype(str))
    adata.write_h5ad(path)
    return anndata.read_h5ad(path)


def projected(values, reference, **options):
    query = annotated(values)
    scale_tsne.tl.project(query, reference, labels="type", **options)
    return query


def test_cells_land_on_their_type_and_an_absent_type_is_flagged(reference):
    before = reference.obsm["X_tsne"].copy()
    query, labels = projected(X[14_000:], reference), LABELS[14_000:]
    known = labels != 5
    landed_on = LABELS[KNOWN][KDTree(before).query(query.obsm["X_tsne"])[1]]
    assert (landed_on == labels)[known].mean() > 0.99
    assert (query.obs["type_predicted"].astype(int) == labels)[known].mean() > 0.99
    assert query.obs["type_confidence"][known].between(0.5, 1).all()
    assert query.obs["tsne_distance"][known].median() == pytest.approx(1.05, abs=0.1)
    assert query.obs["tsne_distance"][~known].min() > 2 > query.obs["tsne_distance"][known].max()
    np.testing.assert_array_equal(reference.obsm["X_tsne"], before)


def test_a_cell_does_not_depend_on_the_other_query_cells_or_on_workers(reference, worker_client):
    together, some = projected(X[14_000:], reference), np.flatnonzero(LABELS[14_000:] != 5)
    for rows, options in ((some[:1], {}), (some[::-7], {"client": worker_client})):
        apart = projected(X[14_000:][rows], reference, **options)
        np.testing.assert_array_equal(apart.obsm["X_tsne"], together.obsm["X_tsne"][rows])
        np.testing.assert_array_equal(apart.obs["tsne_distance"], together.obs["tsne_distance"].iloc[rows])


def test_representations_that_do_not_match_are_refused(reference):
    with pytest.raises(ValueError, match="9 columns and the reference's has 10"):
        projected(X[:50, :9], reference)
    with pytest.raises(ValueError, match="no 'rep'"):
        scale_tsne.tl.project(anndata.AnnData(X[:50]), reference)
    with pytest.warns(TSNEWarning, match="same space"):
        projected(X[:50] * 10, reference)


def test_other_variables_and_separate_pcas_are_refused():
    import scanpy as sc

    narrow = anndata.AnnData(X[:200])
    scale_tsne.tl.tsne(narrow, max_iter=10)
    with pytest.raises(ValueError, match="variables are not the reference's"):
        scale_tsne.tl.project(narrow[:, ::-1].copy(), narrow)
    halves = [anndata.AnnData(clusters(200, width=60, seed=seed)[0]) for seed in (0, 1)]
    for half in halves:
        sc.pp.pca(half, n_comps=10)
    scale_tsne.tl.tsne(halves[0], max_iter=10)
    with pytest.raises(ValueError, match="a PCA of its own"):
        scale_tsne.tl.project(halves[1], halves[0])


def test_raw_counts_go_through_the_references_recipe():
    counts = scale_tsne.datasets.simulated_counts(1500, 400)
    reference, query = counts[:1200].copy(), counts[1200:, ::-1].copy()
    counts_to_pcs(reference, CountsOptions(), Run())
    scale_tsne.tl.tsne(reference, n_pcs=20)
    scale_tsne.tl.project(query, reference, labels="cell_type")
    assert (query.obs["cell_type_predicted"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.8
