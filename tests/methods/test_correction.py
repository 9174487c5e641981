"""Harmony for a study and Symphony for a query."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.preprocessing import normalize
from step_tools import correct_batches, says
from truth import clusters, true_neighbors

import scale_tsne
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import Checkpoint
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily
from scale_tsne._methods.batches import harmony, symphony
from scale_tsne._steps.correction import correction_of
from scale_tsne._study.anndata.objects import quietly
from scale_tsne._study.study import Study


def corrected_key(adata):
    return getattr(correction_of(Study(adata)), "key", None)


def alike(values, labels):
    """The share of each cell's 15 nearest that have its label."""
    labels = np.asarray(labels)
    return (labels[true_neighbors(values, 15)[1]] == labels[:, None]).mean()


@pytest.fixture
def markers():
    values, types = clusters(900)
    tube = np.arange(900) % 3
    values += 20 + np.float32(np.random.default_rng(1).normal(size=(3, 10)))[tube]
    return ad.AnnData(
        values, obs={"tube": tube.astype(str), "type": types.astype(str), "day": np.arange(900) % 2}
    )


@pytest.fixture
def blood(shared_data):
    return ad.read_h5ad(shared_data / "pbmc_three_chemistries.h5ad")


def test_markers_are_corrected_with_the_same_bits_on_any_threads(markers, monkeypatch):
    again = markers.copy()
    assert correct_batches(markers, ["tube", "day"], Run(threads=1)).defaults.use_rep == "X_harmony"
    corrected = markers.obsm["X_harmony"]
    assert alike(markers.X, markers.obs["tube"]) > 0.8 > 0.4 > alike(corrected, markers.obs["tube"])
    assert alike(corrected, markers.obs["type"]) > 0.99
    correct_batches(again, ["tube", "day"], Run(threads=2))
    np.testing.assert_array_equal(again.obsm["X_harmony"], corrected)
    assert correct_batches(markers, ["tube", "day"], Run()).entries == {}
    assert "obsm/X_harmony" in correct_batches(markers, "tube", Run()).entries


def test_a_correction_is_current_until_it_or_its_source_is_replaced():
    adata = scale_tsne.datasets.simulated_counts(300, 100, n_batches=2)
    scale_tsne.pp.pca_from_counts(adata, 10, correct="batch")
    assert [corrected_key(each) for each in (adata, adata[::-1], adata[5:])] == [
        "X_pca_harmony"
    ] * 3
    for key in ("X_pca", "X_pca_harmony"):
        other = adata.copy()
        other.obsm[key] = -other.obsm[key]
        assert corrected_key(other) is None
    part = adata[5:].copy()
    part.obsm["X_pca"] = part.obsm["X_pca"] + 1
    scale_tsne.pp.pca_from_counts(adata, 10)
    assert corrected_key(part) is corrected_key(adata) is None


def test_what_cannot_be_corrected(markers, monkeypatch):
    with says("nothing to correct"):
        correct_batches(one := markers[::3].copy(), "tube", Run())
    np.testing.assert_allclose(one.obsm["X_harmony"], one.X, atol=1e-3)
    markers.X[7, 2] = np.nan
    with pytest.raises(InputError, match="NaN at row 7"):
        correct_batches(markers, "tube", Run())
    monkeypatch.setattr("scale_tsne._study.batches.MAX_BATCHES", 2)
    with pytest.raises(InputError, match="3 batches are more than"):
        correct_batches(markers, "tube", Run())
    assert not markers.obsm and not markers.uns


def test_the_closed_form_solves_symphonys_regression():
    values, batches = clusters(400)[0], np.arange(100) % 3
    known, query = symphony.find_clusters(values[:300]), values[300:] + np.float32(batches[:, None])
    design, truth = np.vstack([np.ones(100), np.eye(3)[batches].T]), query.astype(float)
    for shares, size, total in zip(
        softmax(20 * normalize(query) @ known.directions.T, axis=1).T,
        known.sizes,
        known.sums,
        strict=True,
    ):
        left, right = design * shares @ design.T + np.diag([size, 1, 1, 1]), design * shares @ query
        right[0] += total
        truth -= (design * shares)[1:].T @ np.linalg.solve(left, right)[1:]
    (corrected,) = symphony.correct_query(
        query, batches, known, symphony.query_shifts(query, batches, known)
    )
    np.testing.assert_allclose(corrected, truth, atol=1e-4)


def test_a_query_of_markers_is_corrected_too(markers):
    reference, query = (
        markers[markers.obs["tube"].isin(tubes).to_numpy()].copy() for tubes in (["0", "1"], ["2"])
    )
    correct_batches(reference, "tube", Run())
    scale_tsne.tl.tsne(reference, use_rep="X_harmony", max_iter=10)
    scale_tsne.tl.project(query, reference)
    assert query.obs["tsne_distance"].median() < 1.1
    is_query = np.arange(900) >= 600
    before, after = (
        np.vstack([reference.obsm["X_harmony"], each])
        for each in (query.X, query.obsm["X_harmony"])
    )
    assert alike(before, is_query) > 0.85 > 0.65 > alike(after, is_query)


def test_a_stored_correction_of_format_1_takes_a_query():
    """The query has been projected once before, so what it got then is replaced."""
    folder = Path(__file__).parents[1] / "fixtures" / "corrected1"
    reference, query = (
        open_lazily(folder / "reference.h5ad"),
        ad.read_h5ad(folder / "projected.h5ad"),
    )
    then = query.obsm["X_pca_harmony"].copy()
    query.obsm["X_pca_harmony"] *= 0
    scale_tsne.tl.project(query, reference)
    assert corrected_key(reference) == "X_pca_harmony" and query.uns["tsne"]["symphony"]
    np.testing.assert_allclose(query.obsm["X_pca_harmony"], then, atol=1e-4)


def test_three_chemistries_mix_as_well_as_by_hand(blood):
    import scanpy as sc

    harmonypy = pytest.importorskip("harmonypy")
    hand = ad.AnnData(blood.X.toarray(), obs=blood.obs)
    with quietly():
        sc.pp.normalize_total(hand)
        sc.pp.log1p(hand)
        sc.pp.highly_variable_genes(hand, n_top_genes=1000, batch_key="chemistry")
        sc.pp.pca(hand, n_comps=30)
    by_hand = harmonypy.run_harmony(
        hand.obsm["X_pca"], hand.obs, "chemistry", verbose=False, ncores=1
    ).Z_corr
    scale_tsne.pp.pca_from_counts(blood, 30, n_top_genes=1000, correct="chemistry")
    np.testing.assert_array_equal(blood.var["highly_variable"], hand.var["highly_variable"])
    spaces = blood.obsm["X_pca"], blood.obsm["X_pca_harmony"], by_hand
    (before, ours, theirs), types = (
        [alike(each, blood.obs[key]) for each in spaces] for key in ("chemistry", "cell_type")
    )
    assert ours < theirs + 0.01 < before - 0.2
    assert types[1] > types[2] - 0.01


def placed_on(reference, query, correct, path, **options):
    reference, query = reference.copy(), query.copy()
    scale_tsne.pp.pca_from_counts(reference, correct=correct)
    scale_tsne.tl.tsne(reference, **options)
    reference.write_h5ad(path)
    scale_tsne.tl.project(query, open_lazily(path, ["cell_type"]), labels="cell_type")
    return reference, query


@pytest.mark.slow
def test_a_held_out_chemistry_lies_among_the_reference(blood, tmp_path):
    right, crowding = np.zeros((2, 2, 3))
    for column, held_out in enumerate(["3pv1", "3pv2", "5p"]):
        new = (blood.obs["chemistry"] == held_out).to_numpy()
        for row, correct in enumerate([None, "chemistry"]):
            reference, query = placed_on(
                blood[~new], blood[new], correct, tmp_path / "reference.h5ad"
            )
            right[row, column] = np.mean(
                query.obs["cell_type_predicted"].to_numpy() == query.obs["cell_type"].to_numpy()
            )
            near = true_neighbors(np.vstack([query.obsm["X_tsne"], reference.obsm["X_tsne"]]), 15)[
                1
            ][: query.n_obs]
            crowding[row, column] = (near < query.n_obs).mean() - new.mean()
    assert (right[1] > right[0] - 0.025).all() and right[1].mean() > right[0].mean() - 0.005
    assert (crowding[1] < crowding[0]).all()


def test_correction_does_not_hide_a_type_that_the_reference_lacks(blood, tmp_path):
    new, is_b = (
        (blood.obs["chemistry"] == "5p").to_numpy(),
        (blood.obs["cell_type"] == "B").to_numpy(),
    )
    query = placed_on(
        blood[~new & ~is_b], blood[new], "chemistry", tmp_path / "reference.h5ad", max_iter=10
    )[1]
    confidence = query.obs["cell_type_confidence"]
    assert confidence[is_b[new]].mean() < 0.4 and confidence[~is_b[new]].mean() > 0.85


def study_of_batches(n=6000):
    """Four batches, the first of them small; a rare type; and a type that only one batch has."""
    rng = np.random.default_rng(0)
    types, batches = (
        rng.choice(5, n, p=[0.5, 0.3, 0.1, 0.09, 0.01]),
        rng.choice(4, n, p=[0.01, 0.33, 0.33, 0.33]),
    )
    types[(types == 3) & (batches != 1)] = 0
    values = (
        2 * rng.normal(size=(5, 20))[types]
        + rng.normal(size=(n, 20))
        + 0.7 * rng.normal(size=(4, 20))[batches]
    )
    obs = {
        "batch": batches.astype(str),
        "type": types.astype(str),
        "site": (batches // 2).astype(str),
    }
    return ad.AnnData(np.float32(values), obs=obs)


def test_a_sample_corrects_rare_types_and_small_batches_as_all_cells_do(monkeypatch, tmp_path):
    harmonypy = pytest.importorskip("harmonypy")
    monkeypatch.setattr(harmony, "LARGEST_SAMPLE", 1500)
    correct_batches(adata := study_of_batches(), "batch", Run(checkpoint=Checkpoint(tmp_path)))
    theirs = harmonypy.run_harmony(
        adata.X - adata.X.mean(axis=0), adata.obs, "batch", verbose=False
    ).Z_corr
    batches, types = adata.obs["batch"].to_numpy(), adata.obs["type"].to_numpy()
    near = [true_neighbors(values, 15)[1] for values in (adata.obsm["X_harmony"], theirs)]
    for cells in (types == "4", types == "3", batches == "0"):
        (own, their_own), (kept, they_keep) = (
            [np.mean(labels[each[cells]] == labels[cells, None]) for each in near]
            for labels in (batches, types)
        )
        assert own < their_own + 0.05 and kept > they_keep - 0.02
    monkeypatch.setattr(harmony, "_fit_rounds", lambda *_: pytest.fail("fitted again"))
    correct_batches(resumed := study_of_batches(), "batch", Run(checkpoint=Checkpoint(tmp_path)))
    np.testing.assert_array_equal(resumed.obsm["X_harmony"], adata.obsm["X_harmony"])


def test_the_scores_tell_how_a_correction_did():
    adata = study_of_batches(3000)
    with says("differ in 'site', so"):
        scale_tsne.tl.tsne(adata, correct="batch", max_iter=10)
    scale_tsne.tl.leiden(adata, 0.1)
    scores, batches = scale_tsne.tl.quality(adata), adata.obs["batch"]
    by_chance = 1 - np.sum(batches.value_counts(normalize=True) ** 2)
    for key, values in {
        "batch_mixing_before": adata.X,
        "batch_mixing": adata.obsm["X_harmony"],
    }.items():
        assert scores[key] == pytest.approx((1 - alike(values, batches)) / by_chance, abs=0.005)
    within = [
        [true_neighbors(each[batches == one], 15)[1] for each in (adata.X, adata.obsm["X_harmony"])]
        for one in "0123"
    ]
    kept = np.mean(
        [np.isin(a, b).mean() for then, now in within for a, b in zip(then, now, strict=True)]
    )
    assert scores["neighbors_kept_in_batches"] == pytest.approx(kept, abs=0.005)
    ((cluster, batch),) = scores["clusters_of_one_batch"][["cluster", "batch"]].to_numpy()
    assert batch == "1" and set(adata.obs["type"][adata.obs["leiden"] == cluster]) == {"3"}
