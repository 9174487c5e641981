"""The default recipe tells types apart better than scanpy's, and invents nothing."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from step_tools import says
from truth import true_neighbors

from scale_tsne import pp, tl
from scale_tsne._errors import InputError
from scale_tsne._methods.batches import harmony
from scale_tsne._methods.counts import balance
from scale_tsne.datasets import simulated_counts

N_GENES = 400


def counts_of(effects, depth=400, **obs):
    """Poisson counts, whose rates differ from cell to cell by these logarithms."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 1, effects.shape[1]) * np.exp(effects)
    depths = rng.lognormal(np.log(depth), 0.6, (len(effects), 1))
    counts = rng.poisson(depths * rates / rates.sum(axis=1, keepdims=True))
    table = pd.DataFrame(obs, index=np.arange(len(effects)).astype(str))
    return ad.AnnData(sp.csr_matrix(counts, dtype="f4"), table)


def programs(count, size, seed, n_genes=N_GENES):
    """Each changes a fifth of the genes."""
    rng = np.random.default_rng(seed)
    return rng.normal(0, size, (count, n_genes)) * (rng.random((count, n_genes)) < 0.2)


def space_of(adata, **options):
    adata = adata.copy()
    pp.pca_from_counts(adata, **options)
    return next(adata.obsm[k] for k in ("X_pca_harmony", "X_pca_unit", "X_pca") if k in adata.obsm)


def others(space, column, by=None):
    """The share of each cell's neighbours that differ in this column, as a mean for each group."""
    codes = pd.factorize(np.asarray(column))[0]
    differs = (codes[true_neighbors(space, 14)[1]] != codes[:, None]).mean(axis=1)
    return pd.Series(differs).groupby(np.asarray(column if by is None else by)).mean()


def test_the_pcs_are_the_documented_linear_projection():
    adata = simulated_counts(500, 300)
    pp.pca_from_counts(adata, n_top_genes=200)
    recipe, counts = adata.uns["tsne_counts"], adata.X.toarray()
    totals = counts.sum(axis=1, keepdims=True)
    logs = np.log1p(counts / totals * np.median(totals))
    chosen = logs[:, adata.var["highly_variable"]]
    by_recipe = (chosen - recipe["means"]) / recipe["scales"] @ recipe["loadings"]
    by_scanpys_slot = (logs - logs.mean(axis=0)) @ adata.varm["PCs"]
    for expected in (by_recipe, by_scanpys_slot):
        np.testing.assert_allclose(adata.obsm["X_pca"], expected, atol=1e-4)
    np.testing.assert_allclose(np.corrcoef(by_recipe.T), np.eye(50), atol=1e-3)
    assert np.all(np.diff(adata.uns["pca"]["variance"]) < 1e-6)


def test_the_first_pcs_do_not_depend_on_how_many_are_asked_for():
    few, many = simulated_counts(500, 300), simulated_counts(500, 300)
    pp.pca_from_counts(few, 5)
    pp.pca_from_counts(many, 80)
    np.testing.assert_allclose(few.obsm["X_pca"], many.obsm["X_pca"][:, :5], atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 300), (3, 300), (40, 300), (300, 1), (300, 2), (300, 12)])
def test_few_cells_or_genes_get_finite_pcs(shape):
    counts = np.random.default_rng(0).poisson(20, shape) * (np.arange(shape[0]) != 1)[:, None]
    adata = ad.AnnData(sp.csr_matrix(counts, dtype="f4"))
    pp.pca_from_counts(adata, min_counts=0, values="counts")
    assert np.linalg.norm(adata.obsm["X_pca_unit"], axis=1).max() < 1.001


def test_noise_is_not_laid_out_by_depth():
    adata = counts_of(np.zeros((2000, N_GENES)))
    depth = np.log(np.ravel(adata.X.sum(axis=1)))

    def follows_depth(space):
        return np.corrcoef(depth, depth[true_neighbors(space, 14)[1]].mean(axis=1))[0, 1]

    assert (
        follows_depth(space_of(adata)) < 0.3 < 0.7 < follows_depth(space_of(adata, flavor="scanpy"))
    )


def test_one_gradient_does_not_fall_into_two_poles(monkeypatch):
    place = np.random.default_rng(1).uniform(-0.5, 0.5, 3000)
    adata = counts_of(place[:, None] * programs(1, 1.5, seed=2))

    def middle_over_fullest():
        heights, _ = np.histogram(space_of(adata)[:, 0], 9)
        return heights[4] / heights.max()

    assert middle_over_fullest() > 0.7
    monkeypatch.setattr(balance, "_LARGEST_SHARE", 1)
    assert middle_over_fullest() < 0.6


def test_more_types_than_pcs_are_not_taken_for_noise():
    types = np.arange(2400) % 60
    adata = counts_of(programs(60, 2, seed=3, n_genes=1500)[types], depth=10_000)
    pp.pca_from_counts(adata)
    assert others(adata.obsm["X_pca_unit"], types).max() < 0.05
    assert adata.obsm["X_pca"][:, -1].std() > 3 * balance._LEAST_WEIGHT


def test_small_batches_of_noise_make_no_clusters(monkeypatch):
    adata = counts_of(np.zeros((3000, N_GENES)), batch=[f"b{at % 100}" for at in range(3000)])

    def spacing(**options):
        return true_neighbors(space_of(adata, **options), 5)[0].mean()

    assert spacing(correct="batch") > 0.9 * spacing()
    monkeypatch.setattr(harmony, "_CELLS_A_SHIFT", 0.01)
    assert spacing(correct="batch") < 0.8 * spacing()


@pytest.mark.parametrize(("n_types", "n_batches"), [(1, 2), (1, 12), (3, 4)])
def test_batches_that_lie_wholly_apart_are_joined(n_types, n_batches):
    rng = np.random.default_rng(4)
    types, batches = rng.integers(n_types, size=1500), rng.integers(n_batches, size=1500)
    effects = programs(n_types, 1.5, seed=5)[types] + programs(n_batches, 1, seed=6)[batches]
    adata = counts_of(effects, batch=batches.astype(str))
    assert others(space_of(adata), batches).mean() < 0.05
    space = space_of(adata, correct="batch")
    assert others(space, batches).mean() > 0.9 * (1 - 1 / n_batches)
    assert others(space, types).max() < 0.02


def test_the_strength_is_recorded_and_a_lineage_inherits_it():
    adata = simulated_counts(600, 200, n_batches=3)
    pp.pca_from_counts(adata, correct="batch", correct_strength=0.2)
    part, by_name = adata[:400].copy(), ad.AnnData(adata.X[:400], adata.obs[:400][["batch"]])
    pp.pca_from_counts(part)
    assert part.uns["tsne_harmony"]["params"]["strength"] == 0.2
    pp.pca_from_counts(by_name, batch_key="batch")
    pp.neighbors(by_name, correct="batch", correct_strength=0.2)
    np.testing.assert_array_equal(part.obsm["X_pca_harmony"], by_name.obsm["X_pca_harmony"])
    pp.neighbors(by_name, correct="batch")
    assert not np.allclose(part.obsm["X_pca_harmony"], by_name.obsm["X_pca_harmony"], atol=0.01)


def test_options_that_would_do_nothing_are_refused():
    adata = simulated_counts(100, 100)
    for call in (pp.pca_from_counts, pp.neighbors, tl.tsne):
        with pytest.raises(InputError, match="Name its batches with `correct`"):
            call(adata, correct_strength=2)
    with pytest.raises(InputError, match="leave `scale` out"):
        pp.pca_from_counts(adata, flavor="balanced", scale=True)
    assert not adata.obsm


def test_a_lineage_keeps_scanpys_recipe_unless_it_is_given_another():
    adata = simulated_counts(400, 200)
    pp.pca_from_counts(adata, scale=True)
    kept, changed = adata[:300].copy(), adata[:300].copy()
    with says("flavor='scanpy'"):
        pp.pca_from_counts(kept)
    pp.pca_from_counts(changed, flavor="balanced")
    assert "X_pca_unit" not in kept.obsm
    np.testing.assert_array_equal(changed.obsm["X_pca_unit"], space_of(ad.AnnData(adata.X[:300])))


def test_the_unit_pcs_are_the_default_only_while_x_pca_is_theirs():
    adata = simulated_counts(300, 200)
    pp.pca_from_counts(adata)
    for change, expected in [
        (lambda pcs: pcs, "X_pca_unit"),
        (lambda pcs: pcs[:, :10], "X_pca"),
        (lambda pcs: -pcs, "X_pca"),
    ]:
        other = adata.copy()
        other.obsm["X_pca"] = change(adata.obsm["X_pca"])
        tl.tsne(other, max_iter=10)
        assert other.uns["tsne"]["made_from"]["key"] == expected
    pp.pca_from_counts(adata, flavor="scanpy")
    tl.tsne(adata, max_iter=10)
    assert adata.uns["tsne"]["made_from"]["key"] == "X_pca"


@pytest.fixture(scope="module")
def kang(shared_data):
    return ad.read_h5ad(shared_data / "kang.h5ad")[::2].copy()


def test_real_types_are_told_apart_better_than_by_scanpys_recipe(shared_data):
    adata = ad.read_h5ad(shared_data / "paul15.h5ad")
    ours, scanpys = (
        others(space_of(adata, flavor=flavor), adata.obs["label"]).mean()
        for flavor in ("balanced", "scanpy")
    )
    assert ours < 0.9 * scanpys


@pytest.mark.long
def test_a_real_continuum_stays_one_island(shared_data):
    adata = ad.read_h5ad(shared_data / "paul15.h5ad")
    pp.pca_from_counts(adata)
    for seed in range(3):
        tl.tsne(adata, random_state=seed)
        tl.islands(adata)
        assert adata.obs["tsne_island"].value_counts(normalize=True).max() > 0.9


@pytest.mark.long
def test_every_type_of_kang_is_joined_across_the_conditions_by_its_strength(kang):
    def least_mixing(**options):
        space = space_of(kang, correct="sample", **options)
        assert others(space, kang.obs["label"]).mean() < 0.14
        return 2 * others(space, kang.obs["condition"], kang.obs["label"]).min()

    assert least_mixing() > 0.6 > 0.3 > least_mixing(correct_strength=0.25)


@pytest.mark.long
@pytest.mark.parametrize(("own", "most"), [("B", 0.1), ("CD16 Mono", 0.1), ("NK", 0.3)])
def test_a_type_that_only_one_condition_has_is_kept(kang, own, most):
    """After scanpy's recipe and harmonypy, these shares are 0.10, 0.09 and 0.38."""
    adata = kang[(kang.obs["label"] != own) | (kang.obs["condition"] == "control")]
    assert others(space_of(adata, correct="sample"), adata.obs["label"])[own] < most


@pytest.mark.parametrize("types", [["B", "NK", "CD14 Mono", "CD4 Naive T"], ["NK", "CD4 Naive T"]])
def test_samples_that_were_sorted_by_type_stay_apart(kang, types):
    is_sorted = kang.obs["label"].isin(types)
    adata = kang[is_sorted & (kang.obs["condition"] == "control")]
    assert others(space_of(adata, correct="label"), adata.obs["label"]).max() < 0.15
