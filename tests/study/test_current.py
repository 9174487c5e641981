"""What goes stale, what does not, and what is done about it."""

import copy
import pickle

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from step_tools import says

import scale_tsne
from scale_tsne import pl, pp, tl
from scale_tsne._display.pictures.color_names import GeneSource, find_column
from scale_tsne._display.pictures.expression import read_genes
from scale_tsne._errors import InputError
from scale_tsne._study.graphs import attached_searches
from scale_tsne._study.study import Study
from scale_tsne.pl import _dotplot

QUICK = {"max_iter": 10, "perplexity": 5}


def counts(seed=0):
    return scale_tsne.datasets.simulated_counts(400, 150, n_batches=2, random_state=seed)


@pytest.fixture
def adata():
    adata = counts()
    pp.pca_from_counts(adata, 8)
    tl.leiden(adata, 0.5)
    tl.markers(adata, "leiden")
    return adata


@pytest.fixture
def dotted(monkeypatch):
    """Gives the genes that the dot plot puts under each group."""
    drawn = []

    def draw_dots(adata, sets, *_):
        drawn.append(sets)
        return plt.figure().gca()

    def dotted(adata, **options):
        pl.dotplot(adata, show=False, **options)
        plt.close("all")
        return drawn[-1]

    monkeypatch.setattr(_dotplot, "draw_dots", draw_dots)
    return dotted


def report_of(adata, folder):
    tl.report(adata, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def rejoined(adata, **how):
    return ad.concat([adata[first::3] for first in range(3)], merge="same", **how)


def test_markers_follow_their_cells_under_any_name(adata, dotted):
    before = dotted(adata)
    swapped = dict(zip(before, reversed(before), strict=True))
    adata.obs["type"] = adata.obs["leiden"].map(lambda label: f"type {label}")
    adata.obs["leiden"] = adata.obs["leiden"].cat.rename_categories(swapped)
    expected = {swapped[label]: genes for label, genes in before.items()}
    assert dotted(adata) == dotted(adata[::-1].copy()) == expected
    assert dotted(adata, groupby="type") == {f"type {k}": genes for k, genes in before.items()}
    adata.obs_names = "renamed " + adata.obs_names
    assert dotted(adata) == expected


def test_groups_of_the_same_sizes_are_other_groups(adata, dotted):
    adata.obs["leiden"] = adata.obs["leiden"].array[::-1]
    with pytest.raises(InputError, match=r"Run `tl\.markers` again"):
        dotted(adata)
    assert dotted(adata, var_names=list(adata.var_names[:2]))


def test_a_saved_commands_markers_follow_a_new_order(tmp_path, dotted):
    from workflow_tools import command

    scale_tsne.write(tmp_path / "in.h5ad", counts())
    flags = [
        "--counts",
        "--min-genes",
        "40",
        "--leiden",
        "1",
        "--markers-n-genes",
        "5",
        "--max-iter",
        "5",
    ]
    command("embed", tmp_path / "in.h5ad", "-o", tmp_path / "out.h5ad", *flags)
    saved = ad.read_h5ad(tmp_path / "out.h5ad")
    assert saved.n_obs < 400 and dotted(saved[::-1].copy()) == dotted(saved)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("resolution", "is_stale"), [(0.5, False), (3, True)])
def test_scanpys_markers_do_not_outlive_our_clusters(adata, dotted, resolution, is_stale):
    sc.tl.rank_genes_groups(adata, "leiden")
    before = dotted(adata)
    tl.leiden(adata, resolution)
    tl.leiden(adata, resolution)
    if is_stale:
        with pytest.raises(InputError, match=r"Run `tl\.markers` again"):
            dotted(adata)
        sc.tl.rank_genes_groups(adata, "leiden")
    assert (dotted(adata) == before) != is_stale


@pytest.mark.filterwarnings("ignore")
def test_filtered_and_dropped_genes_are_passed_over(adata, dotted, tmp_path):
    tl.markers(adata, "leiden", pts=True)
    ranked = adata.uns["rank_genes_groups"]["specific"][0]
    assert dotted(adata[:, adata.var_names != ranked[0]].copy())["0"] == list(ranked[1:4])
    sc.tl.filter_rank_genes_groups(adata, max_out_group_fraction=1)
    kept = pd.Series(adata.uns["rank_genes_groups_filtered"]["names"]["0"]).dropna()
    best = ranked[np.isin(ranked, kept)][:3]
    assert dotted(adata, key="rank_genes_groups_filtered")["0"] == list(best)
    adata.var_names = "other " + adata.var_names
    with pytest.raises(InputError, match="dropped or renamed"):
        dotted(adata)


def test_the_report_names_what_is_stale_and_its_remedy(adata, tmp_path):
    tl.tsne(adata, **QUICK)
    assert "renews" not in report_of(adata, tmp_path)
    pp.pca_from_counts(adata, 5)
    tl.tsne(adata, **QUICK)
    page = report_of(adata, tmp_path)
    assert "`tl.leiden` renews" in page and "The Leiden algorithm" not in page
    assert "Marker genes, against" in page
    tl.leiden(adata, 3)
    page = report_of(adata, tmp_path)
    assert "`tl.markers` renews" in page and "Marker genes, against" not in page


@pytest.mark.parametrize("change", ["ours", "corrected", "scanpy's", "rejoined"])
def test_a_stale_graph_is_made_anew_unless_it_is_named(change):
    adata = counts()
    pp.pca_from_counts(adata, 8, correct="batch")
    pp.affinities(adata)
    tl.leiden(adata)
    if change == "rejoined":
        adata = rejoined(adata, pairwise=True, uns_merge="same")
    elif change == "scanpy's":
        sc.pp.pca(adata, 5)
    else:
        pp.pca_from_counts(adata, 5, correct="batch" if change == "corrected" else False)
    for call in (tl.leiden, tl.tsne):
        with pytest.raises(InputError, match=r"Run `pp\.neighbors` again"):
            call(adata, neighbors_key="neighbors")
    with pytest.raises(InputError, match=r"Run `pp\.affinities` again"):
        tl.tsne(adata, affinities_key="affinities")

    tl.leiden(adata)
    use_rep = {"ours": "X_pca_unit", "scanpy's": "X_pca"}.get(change, "X_pca_harmony")
    fresh = ad.AnnData(obsm={"values": adata.obsm[use_rep]})
    pp.neighbors(fresh, use_rep="values")
    tl.leiden(fresh)
    assert adata.obs["leiden"].tolist() == fresh.obs["leiden"].tolist()


def test_islands_leave_with_their_own_map_alone(adata, tmp_path):
    def columns(adata):
        scale_tsne.write(tmp_path / "map.csv", adata)
        return set(pd.read_csv(tmp_path / "map.csv")) - {"Barcode", "tSNE_1", "tSNE_2"}

    tl.tsne(adata, **QUICK)
    tl.islands(adata)
    part = adata[:300].copy()
    assert columns(adata) == columns(part) == {"leiden", "tsne_island"}
    for each in (adata, part):
        tl.tsne(each, random_state=1, **QUICK)
        assert columns(each) == {"leiden"}


def test_a_graph_that_the_user_put_in_its_place_is_used(adata):
    other = ad.AnnData(obsm={"values": np.random.default_rng(0).random((400, 3))})
    pp.neighbors(other, 5, use_rep="values")
    tl.leiden(other)
    adata.obsp.update(other.obsp)
    tl.leiden(adata)
    assert adata.obs["leiden"].tolist() == other.obs["leiden"].tolist()


def test_another_tools_graph_counts_if_it_came_after_our_pcs(adata):
    def as_another_tool(n_neighbors):
        pp.neighbors(adata, n_neighbors)
        params = {"n_neighbors": n_neighbors, "method": "umap"}
        adata.uns["neighbors"] = {"distances_key": "distances", "params": params}

    as_another_tool(10)
    pp.pca_from_counts(adata, 5)
    tl.leiden(adata)
    assert adata.uns["leiden"]["of_graph"]["key"] == "tsne_neighbors_connectivities"
    as_another_tool(10)
    tl.leiden(adata)
    assert adata.uns["leiden"]["of_graph"]["key"] == "connectivities"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("uns_merge", ["same", "first", "unique", "only", None])
@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.slow
def test_two_whole_studies_can_be_joined_and_done_again(uns_merge, pairwise, tmp_path, dotted):
    parts = [counts(seed) for seed in (0, 1)]
    for part in parts:
        pp.pca_from_counts(part, 8, correct="batch")
        tl.leiden(part)
        tl.markers(part, "leiden")
        tl.tsne(part, **QUICK)
        tl.islands(part)
    if pairwise and uns_merge == "same":  # as if an earlier release had made this one
        for entry in parts[0].uns.values():
            if "format_version" in entry:
                entry["format_version"] -= 1
    joined = ad.concat(parts, uns_merge=uns_merge, pairwise=pairwise, index_unique="-")
    with pytest.raises(InputError, match=r"`tl\.markers`"):
        dotted(joined)
    fresh = ad.AnnData(joined.X)
    for each in (joined, fresh):
        pp.pca_from_counts(each, 8)
        tl.leiden(each)
        tl.markers(each, "leiden")
        tl.tsne(each, **QUICK)
        tl.islands(each)
    assert joined.obs["leiden"].tolist() == fresh.obs["leiden"].tolist()
    np.testing.assert_array_equal(joined.obsm["X_tsne"], fresh.obsm["X_tsne"])
    assert "renews" not in report_of(joined, tmp_path)


@pytest.mark.parametrize("method", ["t-test", "wilcoxon"])
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, lambda X: X.toarray()])
def test_a_cell_keeps_its_total_when_genes_are_dropped(adata, method, form):
    part = adata[:, :40].copy()
    part.X = form(part.X)
    for each in (adata, part):
        tl.markers(each, "leiden", method=method)
    whole, cut = (
        sc.get.rank_genes_groups_df(each, "0").set_index("names") for each in (adata, part)
    )
    statistics = ["scores", "logfoldchanges"]
    np.testing.assert_allclose(cut[statistics], whole.loc[cut.index, statistics], atol=1e-4)

    def color(adata):
        return read_genes([find_column(adata, part.var_names[3], GeneSource())], GeneSource())[0]

    np.testing.assert_allclose(color(part), color(adata), rtol=1e-5)


def test_markers_are_refused_once_the_totals_are_lost(adata):
    part = adata[:, :40].copy()
    part.obs["total_counts"] = np.ravel(part.X.sum(axis=1))
    with pytest.raises(InputError, match=r"run `pp\.pca_from_counts` again"):
        tl.markers(part, "leiden")
    pp.pca_from_counts(part, 5)
    tl.markers(part, "leiden")
    assert len(part.uns["rank_genes_groups"]["names"]) == 40


@pytest.mark.parametrize(
    "recipe",
    [
        {"n_comps": 7, "n_top_genes": 60, "scale": True, "target_sum": 1234, "batch_key": "batch"},
        {"layer": "other", "mask": "chosen", "correct": "batch"},
        {},
    ],
)
def test_a_lineage_gets_the_whole_recipe_of_its_study(recipe, tmp_path):
    adata = counts()
    adata.layers["other"] = counts(1).X
    adata.var["chosen"] = np.arange(adata.n_vars) % 2 == 0
    by_name = adata[:200].copy()
    pp.pca_from_counts(adata, **recipe)
    scale_tsne.write(tmp_path / "study.h5ad", adata)
    part = ad.read_h5ad(tmp_path / "study.h5ad")[:300].copy()
    pp.pca_from_counts(part)
    part = part[:200].copy()
    pp.pca_from_counts(part)
    pp.pca_from_counts(by_name, **recipe)
    for key in by_name.obsm:
        np.testing.assert_array_equal(part.obsm[key], by_name.obsm[key])


def test_an_option_that_is_given_comes_before_the_studys():
    adata = counts()
    adata.var["chosen"] = np.arange(adata.n_vars) % 2 == 0
    by_name = adata[:200].copy()
    pp.pca_from_counts(adata, 7, mask="chosen", scale=True, target_sum=100)
    part = adata[:200].copy()
    with says("whose PCs had `n_comps=7`, `flavor='scanpy'`, and so"):
        pp.pca_from_counts(part, n_top_genes=30, scale=False, target_sum=None)
    pp.pca_from_counts(by_name, 7, n_top_genes=30, flavor="scanpy")
    np.testing.assert_array_equal(part.obsm["X_pca"], by_name.obsm["X_pca"])
    pp.pca_from_counts(adata)  # all the cells are no lineage
    assert adata.obsm["X_pca"].shape[1] == 50


def test_the_search_that_a_graph_carries_is_never_copied():
    adata = ad.AnnData(obsm={"values": np.random.default_rng(0).random((3000, 5))})
    pp.neighbors(adata, use_rep="values", neighbors="buckets")
    assert len(attached_searches(Study(adata))) == 1
    assert b"scale_tsne._" not in pickle.dumps(adata)
    assert not attached_searches(Study(copy.deepcopy(adata)))
