import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from step_tools import says

import scale_tsne
from scale_tsne._engine.matrix import rows
from scale_tsne._errors import InputError
from scale_tsne._methods.counts import ranks

RNG = np.random.default_rng(0)
CODES = RNG.integers(3, size=300)
COUNTS = RNG.poisson(RNG.gamma(0.5, 2, (3, 40))[CODES]).astype(np.float32)
COUNTS[:, 7] = 0
LOGS = np.log1p(
    np.median(COUNTS.sum(axis=1)) * COUNTS.astype(float) / COUNTS.sum(axis=1, keepdims=True)
)


def annotated(matrix, **slots):
    groups = pd.Categorical.from_codes(np.r_[[-1] * 5, CODES[5:]], ["T", "B", "NK"])
    obs = pd.DataFrame({"type": groups}, [f"cell{i}" for i in range(300)])
    return anndata.AnnData(
        matrix, obs, pd.DataFrame(index=[f"gene{i}" for i in range(40)]), **slots
    )


def table(adata):
    return sc.get.rank_genes_groups_df(adata, None)


def ours(adata, **options):
    scale_tsne.tl.markers(adata, "type", **options)
    return table(adata)


def scanpys(values=LOGS, **options):
    adata = annotated(values)
    sc.tl.rank_genes_groups(adata, "type", method="t-test", **options)
    return table(adata)


def assert_same(left, right):
    pd.testing.assert_frame_equal(left, right, rtol=1e-4, atol=0)


@pytest.fixture(scope="module")
def truth():
    return scanpys()


@pytest.mark.parametrize(
    "options",
    [
        {"pts": True},
        {"groups": ["NK", "T"], "reference": "B", "n_genes": 5, "corr_method": "bonferroni"},
        {"rankby_abs": True, "n_genes": 10},
    ],
)
def test_options_mean_what_they_mean_in_scanpy(options):
    assert_same(ours(annotated(COUNTS), **options), scanpys(**options))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_counts_on_disk_in_many_blocks(form, truth, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "block_bounds", lambda n, *_: [*range(0, n, 70), n])
    annotated(form(COUNTS)).write_h5ad(tmp_path / "in.h5ad")
    adata = scale_tsne.read(tmp_path / "in.h5ad", verbose=False)
    assert_same(ours(adata), truth)
    scale_tsne.write(tmp_path / "out.h5ad", adata)
    assert_same(table(anndata.read_h5ad(tmp_path / "out.h5ad")), truth)


def test_nothing_is_normalised_twice(truth):
    assert_same(ours(annotated(LOGS)), truth)
    assert_same(ours(annotated(-LOGS, layers={"counts": COUNTS}), layer="counts"), truth)
    assert_same(ours(annotated(-LOGS, raw=annotated(LOGS))), truth)
    assert_same(ours(annotated(LOGS, raw=annotated(-LOGS)), use_raw=False), truth)
    assert_same(
        ours(annotated(COUNTS * 1.5), normalize=True, target_sum=np.median(COUNTS.sum(axis=1))),
        truth,
    )
    assert_same(ours(annotated(LOGS / np.log(2), uns={"log1p": {"base": 2}})), truth)
    assert_same(ours(annotated(np.expm1(LOGS))), truth)
    with pytest.raises(InputError, match="values of different kinds"):
        ours(annotated(np.vstack([COUNTS[:150], LOGS[150:]])))


def test_the_counts_and_the_total_of_the_pcs_are_used():
    adata = annotated(-LOGS, layers={"counts": COUNTS})
    scale_tsne.pp.pca_from_counts(adata, layer="counts", target_sum=100, progress=False)
    assert_same(ours(adata), scanpys(np.log1p(100 * COUNTS / COUNTS.sum(axis=1, keepdims=True))))


def test_antibodies_are_no_genes(truth):
    var = pd.DataFrame(
        {"feature_types": ["Gene Expression"] * 40 + ["Antibody Capture"]},
        [*annotated(None).var_names, "x"],
    )
    assert_same(ours(anndata.AnnData(np.c_[COUNTS, 500 * CODES], annotated(None).obs, var)), truth)


def test_bad_input_is_named_and_changes_nothing():
    for value, cause in [(np.nan, "NaN at row 250"), (-1, "never negative")]:
        adata = annotated(COUNTS.copy())
        adata.X[250, 3] = value
        with pytest.raises(InputError, match=cause):
            ours(adata)
        assert not adata.uns
    for options, cause in [
        ({"groups": ["NKT"]}, "mean 'NK'"),
        ({"method": "logreg"}, "t-test"),
        ({"use_raw": True}, ".raw"),
    ]:
        with pytest.raises(InputError, match=cause):
            ours(annotated(COUNTS), **options)


def test_a_group_of_one_cell_is_left_out_and_numbers_are_groups():
    adata = annotated(COUNTS)
    adata.obs["type"] = np.r_[7, CODES[1:] * 5]
    with says("left out: '7'"):
        assert list(ours(adata)["group"].cat.categories) == ["0", "5", "10"]


@pytest.mark.slow
def test_on_workers_and_in_scanpys_plots(truth, worker_client, tmp_path):
    annotated(sp.csr_matrix(COUNTS)).write_h5ad(tmp_path / "in.h5ad")
    adata = scale_tsne.read(tmp_path / "in.h5ad", verbose=False)
    assert_same(ours(adata, client=worker_client), truth)
    panels = sc.pl.rank_genes_groups(adata, n_genes=3, show=False)
    assert [text.get_text() for text in panels[0].texts] == list(truth["names"][:3])
    adata = adata[:, truth.groupby("group", observed=True).head(2)["names"].unique()].to_memory()
    dots = sc.pl.rank_genes_groups_dotplot(
        adata, n_genes=2, values_to_plot="scores", dendrogram=False, return_fig=True
    )
    assert dots.dot_color_df.loc["T"].max() == pytest.approx(truth["scores"][0])


@pytest.mark.parametrize("options", [{}, {"reference": "B"}])
@pytest.mark.parametrize("values", [COUNTS, LOGS.round(1) - 4 * (LOGS > 5)])
def test_wilcoxons_scores_are_scanpys(values, options, monkeypatch):
    monkeypatch.setattr(rows, "block_bounds", lambda n, *_: [*range(0, n, 70), n])
    monkeypatch.setattr(ranks, "_ENTRIES_A_TASK", 4000)
    monkeypatch.setattr(ranks, "_ENTRIES_A_SORT", 500)
    theirs = annotated(LOGS if values is COUNTS else values)
    sc.tl.rank_genes_groups(theirs, "type", method="wilcoxon", **options)
    found, truth = (
        each.set_index(["group", "names"]).sort_index()
        for each in (ours(annotated(values), method="wilcoxon", **options), table(theirs))
    )
    pd.testing.assert_frame_equal(
        *(each.drop(columns="logfoldchanges") for each in (found, truth)), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize("ending", [".h5ad", ".zarr"])
@pytest.mark.parametrize(
    "groups",
    [
        ["NK/T", "Mono/DC", "B"],
        ["NK", "NK/T", "/", "B"],
        pytest.param([f"cluster {number}" for number in range(900)], marks=pytest.mark.slow),
    ],
)
def test_any_table_of_markers_is_saved_and_read_whole(groups, ending, tmp_path):
    if len(groups) > 100 and ending == ".zarr":
        groups = groups[:20]  # zarr has no such limit, and a file for each column
    adata = anndata.AnnData(
        np.random.default_rng(0).poisson(2, (3 * len(groups), 8)).astype(np.float32)
    )
    adata.obs["group"] = pd.Categorical(groups * 3)
    scale_tsne.tl.markers(adata, "group", pts=True)
    scale_tsne.write(tmp_path / f"a{ending}", adata)
    then, now = (
        adata.uns["rank_genes_groups"],
        scale_tsne.read(tmp_path / f"a{ending}").uns["rank_genes_groups"],
    )
    for key in ("names", "scores", "pvals_adj"):
        assert (
            now[key].dtype.names == then[key].dtype.names
            and now[key].tolist() == then[key].tolist()
        )
    pd.testing.assert_frame_equal(
        now["pts"], then["pts"], check_index_type=False, check_column_type=False
    )


def test_scanpy_reads_the_saved_markers_of_a_group_with_a_slash(tmp_path):
    import scanpy as sc

    adata = anndata.AnnData(np.random.default_rng(0).poisson(2, (30, 8)).astype(np.float32))
    adata.obs["group"] = pd.Categorical(["NK/T", "B"] * 15)
    scale_tsne.tl.markers(adata, "group", pts=True)
    scale_tsne.write(tmp_path / "a.h5ad", adata)
    then, now = (
        sc.get.rank_genes_groups_df(each, "NK/T")
        for each in (adata, anndata.read_h5ad(tmp_path / "a.h5ad"))
    )
    assert "pct_nz_group" in now and now.to_csv() == then.to_csv()
