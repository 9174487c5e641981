"""The comparison of conditions from the shell and from a workflow."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from condition_tools import RAISED, counts_study, cytometry_study

import scale_tsne

FILES = {"differences.csv", "abundance.csv", "shares.csv", "pseudobulk.h5ad", "comparison.html"}
DESIGN = "--by condition --within type --paired donor"


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_the_command_writes_what_python_gives(cli):
    adata = counts_study()
    formula = "=<script>1</script>"
    adata.obs["type"] = adata.obs["type"].cat.rename_categories({"T": formula})
    scale_tsne.write("study.h5ad", adata)
    before = Path("study.h5ad").read_bytes()
    printed = cli("compare study.h5ad", DESIGN, "-o new/results/")
    assert "too few cells" in printed.err and "'rare'" in printed.err
    assert names_in("new/results") == FILES and names_in(".") == {"new", "study.h5ad"}
    assert Path("study.h5ad").read_bytes() == before

    table = pd.read_csv("new/results/differences.csv")
    assert set(table["gene"][:3]) == set(RAISED) and set(table["group"]) == {"B", f"'{formula}"}
    found = scale_tsne.tl.abundance(adata, "condition", "type", paired="donor")
    saved = pd.read_csv("new/results/abundance.csv")
    np.testing.assert_allclose(saved["padj"], found.tests["padj"], rtol=1e-3)
    assert list(pd.read_csv("new/results/shares.csv")["sample"]) == list(found.shares["sample"])
    bulk = ad.read_h5ad("new/results/pseudobulk.h5ad")
    assert np.array_equal(bulk.X, scale_tsne.tl.pseudobulk(adata, "type")[bulk.obs_names].X)

    page = Path("new/results/comparison.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/png") == 2
    assert "paired by donor" in page and "Love, Huber and Anders" in page and "<td>rare" in page


def test_a_workflow_that_only_compares(cli):
    scale_tsne.write("study.h5ad", cytometry_study())
    section = "{by: condition, paired: donor, path: results}"
    Path("w.yaml").write_text(f"version: 1\ninput: study.h5ad\ncompare: {section}\n")
    cli("run w.yaml")
    assert names_in("results") == FILES
    assert pd.read_csv("results/differences.csv")["gene"][0] == "pS6"
    assert "nothing to do" in cli("run w.yaml").out
    Path("results/shares.csv").unlink()
    assert "shares.csv" in cli("run w.yaml --dry-run").out.splitlines()[0]


def test_a_job_compares_the_clusters_that_it_makes(cli):
    adata = cytometry_study()
    adata.X[:, 1] += 8 * (adata.obs["type"] == "B").to_numpy()
    adata.X[:, 0] += 8 * (adata.obs["type"] != "B").to_numpy()
    scale_tsne.write("study.h5ad", adata)
    design = "--compare-by condition --compare-within leiden --compare-paired donor"
    cli("embed study.h5ad --leiden 0.05 -o map.h5ad --compare results", design)
    made = scale_tsne.read("map.h5ad")
    truth = scale_tsne.tl.compare(made, "condition", within="leiden", paired="donor")
    saved = pd.read_csv("results/differences.csv")
    np.testing.assert_allclose(saved["pvalue"], truth["pvalue"], rtol=1e-3)
    assert saved["group"].nunique() == 2 and "X_tsne" in made.obsm


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare study.h5ad -o results", "conditions with --by"),
        ("compare study.h5ad --by condition -o study.h5ad", "is a file, and the results need"),
        ("compare study.h5ad --by sample -o results", "name those with --sample"),
        ("compare study.h5ad --by sex --paired donor -o results", "pass --sample donor"),
        ("embed study.h5ad -o map.h5ad --compare results", "--compare needs --compare-by"),
        (
            "embed study.h5ad -o map.h5ad --leiden 1 --compare results --compare-by sex "
            "--compare-within leiden --compare-paired donor",
            "pass --compare-sample donor",
        ),
        ("embed study.h5ad --leiden 1 --compare results --compare-by sex", "where the map goes"),
    ],
)
def test_refusals_come_before_the_work(cli, words, message):
    adata = cytometry_study()
    adata.obs["sex"] = np.where(adata.obs["donor"].isin(["d0", "d1"]), "f", "m")
    scale_tsne.write("study.h5ad", adata)
    assert message in cli(words, status=2).err
    assert names_in(".") == {"study.h5ad"}
