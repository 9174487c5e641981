"""Each argument of the installed scanpy's functions is taken, or refused by name."""

import inspect

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.stats import mannwhitneyu

import scale_tsne
from scale_tsne import pp, tl
from scale_tsne._errors import InputError

COUNTERPARTS = [
    (sc.tl.rank_genes_groups, tl.markers, ["cell_type"]),
    (sc.tl.score_genes, tl.score_genes, ["gene1"]),
    (sc.tl.tsne, tl.tsne, []),
    (sc.pp.neighbors, pp.neighbors, []),
    (sc.pp.scrublet, pp.doublets, []),
    (sc.pp.pca, pp.pca_from_counts, []),
]


@pytest.fixture
def adata():
    return scale_tsne.datasets.simulated_counts(200, 60)


def logged(adata):
    logs = adata.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs)
    return logs


def named_arguments(function):
    _, *parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind != each.VAR_KEYWORD}


@pytest.mark.parametrize(("theirs", "ours", "needed"), COUNTERPARTS)
def test_none_is_missed(adata, theirs, ours, needed):
    for name in named_arguments(theirs) - named_arguments(ours):
        with pytest.raises(InputError, match=rf"scanpy's `{name}` is not offered\. \w+"):
            ours(adata, *needed, **{name: np.ones(3)})


def test_a_misspelt_argument_is_no_argument(adata):
    with pytest.raises(TypeError, match="Did you mean 'n_genes'"):
        tl.markers(adata, "cell_type", ngenes=3)


def assert_same_markers(ours, theirs):
    ours, theirs = (
        sc.get.rank_genes_groups_df(each, None).set_index(["group", "names"]).sort_index()
        for each in (ours, theirs)
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("reference", ["rest", "1"])
def test_tie_correct(adata, reference):
    adata.obs["group"] = pd.Categorical((np.arange(adata.n_obs) % 3).astype(str))
    # With one total for all cells, equal counts are equal values.
    counts = adata.X.toarray().astype(float)
    counts[:, 1] = 0
    counts[:, 0] += 2000 - counts.sum(axis=1)
    adata.X = counts
    options = {"method": "wilcoxon", "tie_correct": True, "reference": reference}
    tl.markers(adata, "group", values="counts", **options)
    groups = adata.obs["group"].to_numpy()
    for group in ("0", "2"):
        others = groups != group if reference == "rest" else groups == reference
        # scanpy's own takes long to compile.
        truth = mannwhitneyu(counts[groups == group], counts[others], use_continuity=False)
        ours = sc.get.rank_genes_groups_df(adata, group).set_index("names").loc[adata.var_names]
        np.testing.assert_allclose(ours["pvals"], np.nan_to_num(truth.pvalue, nan=1))


@pytest.fixture
def masked(adata):
    adata.obs["group"] = pd.Categorical((np.arange(adata.n_obs) % 3).astype(str))
    adata.var["chosen"] = np.arange(adata.n_vars) % 4 == 1
    return adata


def test_mask_var(masked):
    logs = logged(masked)[:, masked.var["chosen"]].copy()
    sc.tl.rank_genes_groups(logs, "group", method="t-test")
    for mask in ({"mask_var": "chosen"}, {"mask": masked.var["chosen"].to_numpy()}):
        assert_same_markers(tl.markers(masked, "group", copy=True, **mask), logs)
    assert not masked.uns


def test_a_mask_leaves_the_ranks_of_its_genes(masked):
    tl.markers(masked, "group", method="wilcoxon")
    of_all = sc.get.rank_genes_groups_df(masked, "0").set_index("names")["scores"]
    tl.markers(masked, "group", method="wilcoxon", mask_var="chosen")
    of_some = sc.get.rank_genes_groups_df(masked, "0").set_index("names")["scores"]
    assert of_some.equals(of_all[masked.var["chosen"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_var": "absent"}, "no column of var"),
        ({"mask_var": [True, False]}, "each of the 60 genes"),
        ({"mask_var": np.zeros(60, bool)}, "leaves no gene"),
        ({"mask_var": pd.Series(True, list(map(str, range(60))))}, "labelled by other genes"),
        ({"method": "logreg"}, "get.normalized"),
        ({"use": "obsm.X_pca"}, "no matrix of genes"),
    ],
)
def test_refusals_of_markers(adata, options, message):
    with pytest.raises(InputError, match=message):
        tl.markers(adata, "cell_type", **options)


def test_markers_can_be_returned(adata):
    adata.layers["counts"] = adata.X
    found = tl.markers(adata, "cell_type", method=None, use="layers.counts", out=True)
    assert found["params"]["layer"] == "counts" and not adata.uns


def test_copies_and_harmless_values(adata):
    marked = pp.doublets(adata, copy=True, random_state=0)
    reduced = pp.pca_from_counts(marked, 5, copy=True, zero_center=True, svd_solver=None)
    linked = pp.neighbors(reduced, copy=True, rng=3, metric=None, metric_kwds={}, transformer=None)
    assert "doublet_score" in marked.obs and "doublet_score" not in adata.obs
    assert "X_pca" in reduced.obsm and not marked.obsm
    assert linked.uns["neighbors"]["params"]["random_state"] == 3
