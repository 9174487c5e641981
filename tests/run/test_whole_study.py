"""From counts to clusters, markers and a map in one command."""

from pathlib import Path

import anndata as ad
import flowio
import numpy as np
import pandas as pd
import pytest

import scale_tsne
from scale_tsne._study.anndata.objects import quietly

STUDY = "embed counts.h5ad --counts --correct batch --leiden 1 --markers markers.csv --max-iter 10"


@pytest.fixture
def counts(cli):
    adata = scale_tsne.datasets.simulated_counts(600, 150, n_batches=3)
    adata.obs["condition"] = pd.Categorical(
        np.where(adata.obs["batch"] == "batch 1", "<ill>", "well")
    )
    adata.var_names = ["=SUM(A1)", *adata.var_names[1:]]
    scale_tsne.write("counts.h5ad", adata)
    return adata


def test_the_shell_a_workflow_and_python_give_one_study(cli, counts):
    import scanpy as sc

    said = cli(STUDY, "-o study.h5ad --report report.html").out
    Path("flow.yaml").write_text(
        "version: 1\ninput: counts.h5ad\ncounts: true\ncorrect: batch\n"
        "leiden: 1\nmarkers: flow.csv\n"
        "tsne: {max_iter: 10}\noutput: flow.h5ad"
    )
    cli("run flow.yaml")
    scale_tsne.pp.pca_from_counts(counts, correct="batch")
    scale_tsne.tl.leiden(counts)
    scale_tsne.tl.markers(counts, "leiden", save="python.csv")
    scale_tsne.tl.tsne(counts, max_iter=10)
    for study in map(ad.read_h5ad, ("study.h5ad", "flow.h5ad")):
        assert study.obs["leiden"].tolist() == counts.obs["leiden"].tolist()
        np.testing.assert_array_equal(study.obsm["X_tsne"], counts.obsm["X_tsne"])
    assert len({Path(name).read_text() for name in ("markers.csv", "flow.csv", "python.csv")}) == 1

    with quietly():
        sc.pp.normalize_total(counts)
        sc.pp.log1p(counts)
        sc.tl.rank_genes_groups(counts, "leiden", pts=True)
    table, theirs = (
        pd.read_csv("markers.csv", dtype={"cluster": str}),
        sc.get.rank_genes_groups_df(counts, None),
    )
    assert "'=SUM(A1)" in set(table["gene"]) and set(table.groupby("cluster").size()) == {50}
    both = table.merge(theirs, left_on=["cluster", "gene"], right_on=["group", "names"])
    ours = both[["score", "log2_fold_change", "share_inside", "share_outside"]]
    np.testing.assert_allclose(
        ours, both[["scores", "logfoldchanges", "pct_nz_group", "pct_nz_reference"]], 2e-3, 1e-4
    )
    page = Path("report.html").read_text()
    assert (
        "differ in 'condition'" in said
        and "differ in &#39;condition&#39;" in page
        and "<ill>" not in page
    )
    assert all(
        words in page for words in ("batch_mixing", "None is nearly all of", "Traag", "Welch")
    )


@pytest.mark.slow
def test_a_stored_study_is_clustered_again_without_a_new_map(cli, counts):
    cli(STUDY, "-o study.h5ad")
    before = ad.read_h5ad("study.h5ad")
    said = cli(
        "embed study.h5ad --leiden 0.2,3 --markers again.csv --markers-method wilcoxon --in-place"
    ).out
    after = ad.read_h5ad("study.h5ad")
    np.testing.assert_array_equal(after.obsm["X_tsne"], before.obsm["X_tsne"])
    assert (
        "map is kept" in said
        and "no neighbour graph" not in said
        and after.uns["tsne"]["n_iter"] == 10
    )
    assert after.obs["leiden_0.2"].nunique() < after.obs["leiden_3"].nunique()
    assert set(pd.read_csv("again.csv")["groupby"]) == {"leiden_0.2", "leiden_3"}
    cli("embed study.h5ad --leiden 1 --max-iter 5 -o new.h5ad")
    assert ad.read_h5ad("new.h5ad").uns["tsne"]["n_iter"] == 5
    cli("embed study.h5ad --leiden 1 --max-iter 5 --cells condition=well -o some.h5ad")
    some = ad.read_h5ad("some.h5ad")
    assert some.obs["leiden"].equals(before.obs["leiden"])
    assert some.obs["leiden_R"].str.startswith("well,").equals(some.obs["condition"] == "well")
    assert (some.obsp["connectivities"] != before.obsp["connectivities"]).nnz == 0


def test_labels_go_into_the_csv_and_loupe_gets_its_own_files(cli, counts):
    cli(STUDY, "-o study.h5ad")
    cli(STUDY, "-o cells.csv")
    cli("project counts.h5ad --reference study.h5ad --labels cell_type -o placed.csv")
    cells, study = pd.read_csv("cells.csv", dtype={"leiden": str}), ad.read_h5ad("study.h5ad")
    assert cells["leiden"].tolist() == study.obs["leiden"].tolist()
    assert pd.read_csv("cells.loupe_map.csv").equals(cells[["Barcode", "tSNE_1", "tSNE_2"]])
    assert pd.read_csv("cells.loupe_groups.csv", dtype=str).equals(cells[["Barcode", "leiden"]])
    assert (
        np.mean(
            pd.read_csv("placed.csv")["cell_type_predicted"] == study.obs["cell_type"].to_numpy()
        )
        > 0.8
    )
    scale_tsne.write("python.csv", study)
    assert Path("python.csv").read_text() == Path("cells.csv").read_text()


def test_labels_are_numbered_channels_of_fcs_output(cli):
    events = (
        np.sinh(
            np.repeat(np.eye(3) * 5, 100, axis=0) + np.random.default_rng(0).normal(size=(300, 3))
        )
        * 150
    )
    with Path("tube.fcs").open("wb") as file:
        flowio.create_fcs(file, events.ravel(), ["CD3", "CD4", "CD8"])
    cli("embed tube.fcs --cofactor 150 --leiden 0.1 --max-iter 10 -o mapped.fcs")
    written = flowio.FlowData("mapped.fcs")
    labels = written.as_array()[:, written.pnn_labels.index("leiden")].reshape(3, 100)
    assert (
        set(np.median(labels, axis=1)) == {0, 1, 2}
        and scale_tsne.read("mapped.fcs", cofactor=150).n_vars == 3
    )
    adata = scale_tsne.read("tube.fcs", cofactor=150)[::-2].copy()
    adata.obsm["X_tsne"], adata.obs["annotation"] = (
        adata.X[:, :2],
        pd.Categorical(["T/NK"] * 50 + ["B"] * 100),
    )
    scale_tsne.write("named.fcs", adata)
    written = flowio.FlowData("named.fcs")
    labels = written.as_array()[:, written.pnn_labels.index("annotation")]
    assert np.isnan(labels[::2]).all() and labels[::-2].tolist() == [2] * 50 + [1] * 100
    assert written.text["scale_tsne_annotation_2"] == "T/NK"


def test_what_cannot_be_done_is_refused_at_once(cli, counts):
    for flags, cause in {
        "--markers m.csv": "Add --leiden 1",
        "--leiden 1 --markers m.xlsx": "End its name with .csv",
        "--leiden 1 --markers out.csv": "both name",
        "--leiden fine": "--leiden 'fine'",
        "--markers m.csv --markers-groupby type": "no column 'type'",
    }.items():
        assert cause in cli("embed counts.h5ad --counts -o out.csv", flags, status=2).err
    assert [path.name for path in Path().iterdir()] == ["counts.h5ad"]
