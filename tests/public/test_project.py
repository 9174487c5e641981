import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from truth import annotated, clusters, embedded

import scale_tsne
from scale_tsne._methods.projection import placing as projection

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
    unknown = query.obs["type_predicted"] == "unknown"
    assert unknown[~known].all() and unknown[known].mean() < 0.1
    assert (
        projected(X[14_000:], reference, unknown_below=0).obs["type_predicted"].astype(int)
        == labels
    )[known].mean() > 0.99
    assert (
        query.obs["type_confidence"][known].between(0.5, 1).mean() > 0.92
    )  # 0.95 by design, in a large sample
    assert query.obs["type_confidence"][~known].max() < 0.05
    assert query.obs["tsne_distance"][known].median() == pytest.approx(1, abs=0.05)
    assert query.obs["tsne_distance"][~known].min() > 2 > query.obs["tsne_distance"][known].max()
    np.testing.assert_array_equal(reference.obsm["X_tsne"], before)


def test_a_cell_does_not_depend_on_the_other_query_cells_or_on_workers(reference, worker_client):
    together, some = projected(X[14_000:], reference), np.flatnonzero(LABELS[14_000:] != 5)
    for rows, options in ((some[:1], {}), (some[::-7], {"client": worker_client})):
        apart = projected(X[14_000:][rows], reference, **options)
        np.testing.assert_array_equal(apart.obsm["X_tsne"], together.obsm["X_tsne"][rows])
        np.testing.assert_array_equal(
            apart.obs["tsne_distance"], together.obs["tsne_distance"].iloc[rows]
        )


def test_representations_that_do_not_match_are_refused(reference):
    with pytest.raises(ValueError, match="9 columns and the reference's has 10"):
        projected(X[:50, :9], reference)
    with pytest.raises(ValueError, match="The query has no 'rep'"):
        scale_tsne.tl.project(anndata.AnnData(X[:50]), reference)


def test_a_far_query_is_placed_only_on_request(reference):
    far = annotated(X[:50] * 10)
    with pytest.raises(ValueError, match=r"same space.*`unknown_below=0`"):
        scale_tsne.tl.project(far, reference)
    scale_tsne.tl.project(far, reference, unknown_below=0)
    assert far.obs["tsne_distance"].median() > 3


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
    del halves[0].varm["PCs"]
    with pytest.raises(ValueError, match=r"a PCA of its own.*no loadings in varm\['PCs'\]"):
        scale_tsne.tl.project(halves[1], halves[0])


@pytest.mark.slow
def test_batches_and_spilling_change_nothing_and_keep_the_row_numbers(reference, monkeypatch, disk):
    values = X[:4200].copy()
    whole = projected(values, reference)
    monkeypatch.setattr(projection, "CELLS_A_BATCH", 1)
    with pytest.raises(ValueError, match="need a budget of at least"):
        projected(values, reference, memory="200MB")
    monkeypatch.setattr(
        "scale_tsne._engine.runtime.memory.row_bytes", lambda *_: 1e4
    )  # so that the reference is spilled
    spilled = []
    in_batches = projected(
        values,
        reference,
        memory="600MB",
        scratch=disk,
        progress=lambda _: spilled.extend(disk.iterdir()),
    )
    assert spilled and not list(disk.iterdir())
    np.testing.assert_array_equal(in_batches.obsm["X_tsne"], whole.obsm["X_tsne"])
    pd.testing.assert_frame_equal(in_batches.obs, whole.obs)
    values[4100, 3] = np.nan
    with pytest.raises(ValueError, match=r"query's .* NaN at row 4100, column 3"):
        projected(values, reference)


def test_cells_of_an_absent_type_can_be_called_unknown(reference, tmp_path):
    reference = reference.copy()
    reference.obs["type"], reference.uns["type_colors"] = LABELS[KNOWN], ["red"] * 5
    query, absent = projected(X[14_000:], reference, unknown_below=0.5), LABELS[14_000:] == 5
    called = query.obs["type_predicted"] == "unknown"
    assert called[absent].all() and called[~absent].mean() < 0.08
    assert len(query.uns["type_predicted_colors"]) == 6
    query.write_h5ad(tmp_path / "query.h5ad")


def test_a_map_without_a_record_compares_what_is_named_on_both_sides(reference):
    foreign = reference[:500].copy()
    del foreign.uns["tsne"]
    foreign.obsm["X_pca"] = foreign.obsm["rep"][:, ::-1].copy()
    query = projected(X[KNOWN[-200:]], foreign, use_rep="rep", unknown_below=0)
    assert (query.obs["type_predicted"].astype(int) == LABELS[KNOWN[-200:]]).all()
    query.obsm["X_pca"] = query.obsm["rep"][:, ::-1].copy()
    with pytest.raises(ValueError, match=r"No record says what the map was made from.*'rep'"):
        scale_tsne.tl.project(query, foreign)


def test_copies_of_one_cell_and_tiny_references_get_finite_scores():
    values = np.vstack([np.tile(X[0], (60, 1)), X[1:40]])
    for known in (values, values[-5:]):
        reference = annotated(known)
        reference.obsm["X_tsne"], reference.obs["type"] = known[:, :2].copy(), "one"
        query = projected(known[:3], reference, use_rep="rep")
        assert (
            query.obs["tsne_distance"].between(0, 2).all()
            and query.obs["type_confidence"].gt(0.99).all()
        )
