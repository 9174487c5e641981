"""tl.pseudobulk, tl.compare and tl.abundance, against scanpy, PyDESeq2, SciPy and pandas."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import statsmodels.formula.api as smf
from condition_tools import RAISED, by_pydeseq2, counts_study, cytometry_study
from scipy import stats

import scale_tsne
from scale_tsne import pl, tl
from scale_tsne._errors import TSNEWarning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydeseq2")
TREATED = ["condition", "treated", "control"]


def of_type(adata, name):
    return adata[adata.obs["type"] == name].copy()


def b_medians(adata, columns=()):
    b_cells = of_type(adata, "B")
    table = b_cells.to_df().assign(pS6=b_cells.obs["pS6"])
    keys = [b_cells.obs[name] for name in ("condition", "donor", *columns)]
    return table.groupby(keys, observed=True).median()


@pytest.fixture(scope="module")
def paired_table():
    with pytest.warns(TSNEWarning, match=r"too few cells or counts to test 'treated'.*: 'rare'.$"):
        return tl.compare(counts_study(), "condition", within="type", paired="donor")


@pytest.mark.parametrize("ending", [None, "h5ad", "zarr"])
def test_the_sums_are_scanpys(ending, tmp_path):
    adata = given = counts_study()
    adata.obs["depth"] = np.arange(adata.n_obs)
    if ending:
        scale_tsne.write(tmp_path / f"study.{ending}", adata)
        given = scale_tsne.read(tmp_path / f"study.{ending}")
    bulk = tl.pseudobulk(given, "type")
    truth = sc.get.aggregate(adata, ["sample", "type"], "sum")
    assert np.array_equal(bulk[truth.obs_names].X, truth.layers["sum"])
    assert list(bulk.obs) == ["sample", "type", "condition", "donor", "n_cells"]
    assert list(bulk.obs["n_cells"]) == list(
        adata.obs.groupby(["sample", "type"], observed=True).size()
    )
    assert (bulk.obs["sample"].astype(str).str[:2] == bulk.obs["donor"].astype(str)).all()


def test_only_genes_and_labelled_cells_are_summed():
    adata = counts_study()
    adata.var["feature_types"] = ["Antibody Capture"] + ["Gene Expression"] * 39
    adata.obs["type"] = adata.obs["type"].cat.remove_categories("T")
    bulk = tl.pseudobulk(adata, "type")
    assert bulk.X.sum() == adata[adata.obs["type"].notna(), 1:].X.sum()
    assert list(bulk.var_names) == list(adata.var_names[1:])


@pytest.mark.parametrize("place", ["layer", "raw", "X"])
def test_the_counts_are_found_beside_logarithms(place):
    adata = counts_study()
    truth = tl.pseudobulk(adata).X
    logs = adata.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs)
    with pytest.raises(ValueError, match=r"holds logarithms of counts.*raw counts.*`layer`"):
        tl.pseudobulk(logs)
    if place == "layer":
        logs.layers["counts"] = adata.X
    elif place == "raw":
        logs.raw = adata
    else:
        adata.raw = logs
    assert np.array_equal(tl.pseudobulk(adata if place == "X" else logs).X, truth)


def test_intensities_go_by_their_medians():
    adata = cytometry_study()
    bulk = tl.pseudobulk(adata, "type")
    table = adata.to_df().assign(pS6=adata.obs["pS6"])
    truth = table.groupby([adata.obs["sample"], adata.obs["type"]], observed=True).median()
    np.testing.assert_allclose(bulk.X, truth, rtol=1e-6)
    assert list(bulk.var_names) == list(truth) and bulk.uns["summary"] == "median"


def test_a_paired_comparison_is_pydeseq2s(paired_table):
    truth = by_pydeseq2(of_type(counts_study(), "B"), "~donor + condition", TREATED)
    ours = paired_table[paired_table["group"] == "B"].set_index("gene")
    assert set(ours.index) == set(truth.index) and "g39" not in ours.index
    ours = ours.loc[truth.index]
    np.testing.assert_allclose(ours["log2_fold_change"], truth["log2FoldChange"], atol=1e-3)
    np.testing.assert_allclose(ours["padj"], truth["padj"], atol=1e-3)


def test_the_true_differences_come_first(paired_table):
    assert list(paired_table["group"].unique()) == ["B", "T"]
    assert set(paired_table["gene"][:3]) == set(RAISED)
    np.testing.assert_allclose(paired_table["log2_fold_change"][:3], 2, atol=0.4)
    assert (paired_table["padj"] < 0.01).sum() == 3


def test_an_adjusted_comparison_is_pydeseq2s():
    adata = of_type(counts_study(), "B")
    adata.obs["batch"] = adata.obs["donor"].cat.codes % 2 + 1
    table = tl.compare(adata, "condition", covariates="batch", reference="treated")
    adata.obs["batch"] = adata.obs["batch"].astype(str).astype("category")
    backwards = ["condition", "control", "treated"]
    truth = by_pydeseq2(adata, "~batch + condition", backwards, ["sample", "batch", "condition"])
    ours = table.set_index("gene").loc[truth.index]
    np.testing.assert_allclose(ours["log2_fold_change"], truth["log2FoldChange"], atol=1e-3)
    np.testing.assert_allclose(ours["pvalue"], truth["pvalue"], atol=1e-3)


def test_groups_with_next_to_no_counts_do_not_end_the_comparison():
    adata = counts_study(2)
    counts = adata.X.toarray()
    counts[adata.obs["type"] == "B"] = 0
    counts[adata.obs["type"] == "T", 2:] = 0
    counts[(adata.obs["type"] == "T") & (adata.obs["donor"] == "d0"), 0] = 0
    counts[(adata.obs["type"] == "T") & (adata.obs["donor"] == "d1"), 1] = 0
    adata.X = counts
    with pytest.warns(TSNEWarning, match="cells: 'rare', 'B'"):
        table = tl.compare(adata, "condition", within="type", values="counts")
    assert set(table["gene"]) == {"g0", "g1"} and not (table["padj"] < 0.05).any()


@pytest.mark.long
def test_workers_give_the_same_tables(paired_table, worker_client):
    adata = of_type(counts_study(), "B")
    table = tl.compare(adata, "condition", within="type", paired="donor", client=worker_client)
    pd.testing.assert_frame_equal(table, paired_table[paired_table["group"] == "B"])
    medians = [tl.pseudobulk(cytometry_study(), client=each).X for each in (worker_client, None)]
    assert np.array_equal(*medians)


@pytest.mark.parametrize("paired", ["donor", None])
def test_medians_get_scipys_tests(paired):
    adata = cytometry_study()
    table = tl.compare(of_type(adata, "B"), "condition", paired=paired)
    assert table["gene"][0] == "pS6"
    medians = b_medians(adata)
    treated, control = medians.loc["treated"], medians.loc["control"]
    truth = stats.ttest_ind(treated, control, equal_var=False)
    if paired:
        truth = stats.ttest_rel(treated, control)
    table = table.set_index("gene").loc[medians.columns]
    np.testing.assert_allclose(table["pvalue"], truth.pvalue, rtol=1e-3)
    np.testing.assert_allclose(table["padj"], stats.false_discovery_control(truth.pvalue), 1e-3)
    np.testing.assert_allclose(table["difference"], (treated - control).mean(), rtol=1e-3)
    np.testing.assert_allclose(table["log2_fold_change"], table["difference"] / np.log(2))


def test_medians_are_adjusted_as_by_statsmodels():
    adata = cytometry_study(6)
    adata.obs["age"] = np.array([31, 45, 52, 38, 70, 64])[adata.obs["donor"].cat.codes]
    table = tl.compare(of_type(adata, "B"), "condition", covariates="age").set_index("gene")
    fit = smf.ols("CD3 ~ age + condition", b_medians(adata, ["age"]).reset_index()).fit()
    assert table["pvalue"]["CD3"] == pytest.approx(fit.pvalues["condition[T.treated]"], rel=1e-3)
    # A donor's age says nothing that the donor does not.
    paired = [
        tl.compare(adata, "condition", paired="donor", covariates=each) for each in ("age", ())
    ]
    pd.testing.assert_frame_equal(*paired)


def test_untransformed_intensities_have_their_ratio():
    adata = of_type(cytometry_study(), "B")
    adata.X = 1000 * adata.X * np.where(adata.obs[["condition"]] == "treated", 4, 1)
    adata.uns.clear()
    table = tl.compare(adata, "condition", paired="donor", values="intensities")
    np.testing.assert_allclose(table["log2_fold_change"], 2, atol=0.2)


def test_a_marker_that_does_not_vary_has_no_p_value():
    adata = cytometry_study()
    adata.X[:, 0] = 0
    adata.X[:, 1] = np.where(adata.obs["condition"] == "treated", 0.3, 0.1)
    table = tl.compare(adata, "condition", paired="donor")
    assert list(table["gene"][table["padj"].isna()]) == ["CD3", "CD20"]


def test_a_donors_libraries_are_one_replicate():
    adata = cytometry_study()
    truth = tl.compare(adata, "condition", paired="donor")
    lanes = np.arange(adata.n_obs) % 3
    adata.obs["sample"] = adata.obs["sample"].astype(str) + lanes.astype(str).astype(object)
    pd.testing.assert_frame_equal(tl.compare(adata, "condition", paired="donor"), truth)
    with pytest.raises(ValueError, match=r"not independent. Pass `sample='donor'`"):
        tl.compare(adata, "condition")
    pd.testing.assert_frame_equal(tl.compare(adata, "condition", sample="donor"), truth)
    assert tl.compare(adata, "condition", sample="sample")["n_samples"][0] == 24


def test_each_condition_meets_the_reference():
    adata = cytometry_study(5)
    obs = adata.obs
    doses = np.where(obs["donor"].isin(["d0", "d1"]), 10, 2)
    doses[obs["donor"] == "d4"] = 50
    obs["dose"] = np.where(obs["condition"] == "control", 0.0, doses)
    with pytest.warns(TSNEWarning, match="'50' is not tested. '50' has only one sample"):
        table = tl.compare(adata, "dose", paired="donor")
    assert list(table["condition"].unique()) == ["2", "10"] and set(table["reference"]) == {"0"}
    alone = tl.compare(adata[obs["donor"].isin(["d0", "d1"])], "dose", paired="donor", reference=0)
    assert list(table["pvalue"][table["condition"] == "10"]) == list(alone["pvalue"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "condition", "sample": "lane"}, "only one sample.*needs replicates"),
        ({"by": "sample"}, "only one sample.*needs replicates"),
        ({"by": "donor", "paired": "donor"}, "`by` and `paired` both name 'donor'"),
        ({"by": "disease", "paired": "donor"}, "confounded: no donor has.*`sample='donor'`"),
        ({"by": "condition", "covariates": "lane"}, "confounded: lane cannot be told from"),
        ({"by": "condition", "covariates": ["age", "mixed"]}, "confounded: mixed"),
        ({"by": "condition", "covariates": "type"}, "varies within a replicate"),
        ({"by": "condition", "covariates": "gaps"}, "2 samples have no value"),
        ({"by": "condition", "reference": "Control"}, "Did you mean 'control'"),
        ({"by": "Condition"}, "Did you mean 'condition'"),
        ({"by": "site"}, "only one value"),
        ({"by": "pS6"}, "too many for labels"),
        ({"by": "condition", "within": "donor"}, "No group of obs..donor.. can be tested"),
        ({"by": "condition", "min_cells": 0}, "min_cells=0 should be"),
    ],
)
def test_a_design_that_cannot_tell_is_refused(arguments, message):
    adata = cytometry_study()
    obs = adata.obs
    obs["lane"] = obs["condition"].map({"control": "L1", "treated": "L2"})
    obs["disease"] = np.where(obs["donor"].isin(["d0", "d1"]), "lupus", "healthy")
    obs["age"] = np.array([31.0, 45, 52, 38])[obs["donor"].cat.codes]
    obs["mixed"] = obs["age"] + 10 * (obs["condition"] == "treated")
    obs["gaps"] = obs["age"].where(obs["donor"] != "d0")
    obs["site"] = "one"
    with pytest.raises(ValueError, match=message):
        tl.compare(adata, **arguments)


def test_cells_are_never_the_replicates():
    adata = cytometry_study()
    del adata.obs["sample"]
    with pytest.raises(ValueError, match=r"cells are no replicates.*`sample='donor'`"):
        tl.compare(adata, "condition")


def test_batches_that_follow_the_conditions_are_named():
    adata = cytometry_study()
    adata.obs["batch"] = adata.obs["condition"].map({"control": "May", "treated": "June"})
    with pytest.warns(TSNEWarning, match="Each batch holds only one condition"):
        tl.compare(adata, "condition", paired="donor")


def test_counts_without_pydeseq2_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("scale_tsne._methods.conditions.deseq.find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pydeseq2"):
        tl.compare(counts_study(), "condition")


def test_sums_that_pass_the_budget_are_refused():
    obs = pd.DataFrame({"sample": np.arange(8000) // 2}, np.arange(8000).astype(str))
    counts = counts_study().X[np.arange(8000) % 500]
    counts.resize(8000, 30_000)
    with pytest.raises(ValueError, match=r"need a budget of at least 1\.\d GB"):
        tl.pseudobulk(ad.AnnData(counts, obs), memory="1GB")


def test_shares_and_their_tests():
    obs = counts_study().obs
    obs = obs[(obs["type"] != "rare") | (obs["donor"] != "d3")]  # a share of zero counts too
    shares, tests = tl.abundance(ad.AnnData(obs=obs), "condition", "type", paired="donor")
    truth = pd.crosstab(obs["sample"].astype(str), obs["type"].astype(str), normalize="index")
    np.testing.assert_allclose(shares.pivot(index="sample", columns="group")["share"], truth)
    treated, control = truth.filter(like="treated", axis=0), truth.filter(like="control", axis=0)
    test = stats.ttest_rel(np.arcsin(treated**0.5), np.arcsin(control**0.5))
    np.testing.assert_allclose(tests["pvalue"], test.pvalue)
    np.testing.assert_allclose(tests["log2_fold_change"], np.log2(treated.mean() / control.mean()))


def test_shares_that_differ_by_donor_alone_are_seldom_called():
    """Where each cell counted as a replicate, nearly all of these would be."""
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(10):
        sizes = [rng.multinomial(2000, rng.dirichlet(np.full(20, 3))) for _ in range(8)]
        samples, types = np.divmod(np.repeat(np.arange(160), np.ravel(sizes)), 20)
        obs = pd.DataFrame({"sample": samples, "type": types, "arm": samples % 2})
        adata = ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))
        pvalues += list(tl.abundance(adata, "arm", "type").tests["pvalue"])
    assert 0.01 <= np.mean(np.array(pvalues) < 0.05) <= 0.08


def test_the_picture_shows_every_sample():
    found = tl.abundance(counts_study(), "condition", "type", paired="donor")
    panels = pl.abundance(found, show=False)
    for panel, (group, own) in zip(panels, found.shares.groupby("group"), strict=True):
        places, heights = panel.collections[0].get_offsets().T
        assert panel.get_title() == group and len(panel.lines) == 4
        assert [label.get_text() for label in panel.get_xticklabels()] == ["control", "treated"]
        assert sorted(heights[places > 0.5]) == sorted(own["share"][own["condition"] == "treated"])
        assert len(heights) == 8
    plt.close("all")
    with pytest.raises(TypeError, match=r"what tl\.abundance returns"):
        pl.abundance(counts_study())


@pytest.fixture(scope="module")
def monocytes(shared_data):
    """With a tenth of the genes, for time. benchmarks/conditions.py takes all."""
    kang = ad.read_h5ad(shared_data / "kang.h5ad")
    return kang[kang.obs["label"] == "CD14 Mono", kang.var_names[::10]].copy()


@pytest.mark.slow
def test_kangs_monocytes_are_as_by_hand(monocytes):
    ours = tl.compare(monocytes, "condition", paired="donor", n_jobs=1).set_index("gene")
    truth = by_pydeseq2(monocytes, "~donor + condition", ["condition", "stimulated", "control"])
    found, by_hand = (set(table.index[table["padj"] < 0.05]) for table in (ours, truth))
    assert len(by_hand) > 250 and len(found ^ by_hand) <= 2
    changes = ours["log2_fold_change"][truth.index]
    np.testing.assert_allclose(changes, truth["log2FoldChange"], atol=0.01)


@pytest.mark.slow
def test_donors_split_by_chance_differ_only_to_a_test_of_cells(monocytes):
    cells = monocytes[monocytes.obs["condition"] == "control", monocytes.var_names[::3]].copy()
    rng = np.random.default_rng(0)
    by_samples, by_cells = [], []
    for _ in range(20):
        half = rng.permutation(cells.obs["donor"].unique())[:4]
        cells.obs["half"] = np.where(cells.obs["donor"].isin(half), "a", "b")
        by_samples.append(sum(tl.compare(cells, "half")["padj"] < 0.05))
        with pytest.warns(TSNEWarning, match=r"tl\.compare"):
            tl.markers(cells, "half", groups=["a"])
        by_cells.append(sum(sc.get.rank_genes_groups_df(cells, "a")["pvals_adj"] < 0.05))
    assert np.median(by_samples) == 0 and np.median(by_cells) >= 2


def test_markers_of_a_condition_point_to_compare():
    adata = counts_study()
    with pytest.warns(TSNEWarning, match=r"goes with obs..sample..*`tl\.compare`"):
        tl.markers(adata, "condition")
    tl.markers(adata, "type")  # any warning of ours fails a test
