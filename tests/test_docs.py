"""The manual: its links, its site, its API page, and every snippet in it.

Python snippets are run, and YAML snippets are loaded as workflows. In shell snippets the lines that
begin with `scale-tsne` are run, `submit` as a dry run. Other programs (pip, benchmarks, Snakemake)
are only parsed, by bash. The two real studies run on their data, and all else on small simulations.
"""

import glob
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import scale_tsne
from scale_tsne._run.shell.app import main
from scale_tsne._run.workflow.workflow import load_workflow

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
KANG, BCR_XL = ROOT / "docs" / "first-study.md", ROOT / "docs" / "cytometry-study.md"
SHELLS = ("sh", "bash")
NOT_OURS = ("", "text", "r")


def snippets(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def public_names(module):
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public_names(member)
        elif callable(member):
            yield f"{module.__name__}.{name}"


def test_the_api_page_names_all_that_is_public():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), flags=re.MULTILINE)
    assert sorted(listed) == sorted(public_names(scale_tsne))


@each_page(PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_site_builds_and_loads_nothing_from_other_hosts(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    for page in tmp_path.glob("*.html"):
        assert (
            re.findall(r"""<(?:script|link|img)[^>]*=["'](?:https?:)?//[^>]*""", page.read_text())
            == []
        )
    assert "n_batches" in (tmp_path / "api.html").read_text()
    assert (tmp_path / "workflows" / "schema.json").is_file()


def write_cell_ranger(path, cells):
    path.parent.mkdir(parents=True)
    genes = np.array(cells.var_names, "S")
    with h5py.File(path, "w") as file:
        file.create_group("matrix").update(
            {name: getattr(cells.X, name) for name in ("data", "indices", "indptr")}
            | {"shape": cells.shape[::-1], "barcodes": np.array(cells.obs_names, "S")}
            | {"features/id": genes, "features/name": genes}
            | {"features/feature_type": np.full(len(genes), b"Gene Expression")}
        )


def write_tube(path, cells):
    import flowio

    path.parent.mkdir(exist_ok=True)
    events = 150 * np.sinh(cells.obsm["X_pca"][:, :3] / 4)
    with path.open("wb") as file:
        keywords = {"SPILLOVER": "3,CD3,CD4,CD8,1,0.1,0,0,1,0,0,0,1", "CYT": "a cytometer"}
        flowio.create_fcs(
            file, events.ravel().tolist(), ["CD3", "CD4", "CD8"], metadata_dict=keywords
        )


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with small simulated files, under the names that the snippets use."""
    folder = tmp_path_factory.mktemp("stand_ins")
    cells = scale_tsne.datasets.simulated_counts(700, 800, n_batches=2)
    proteins = (
        "ND1",
        "ND2",
        "ND3",
        "ND4",
        "ND4L",
        "ND5",
        "ND6",
        "CO1",
        "CO2",
        "CO3",
        "ATP6",
        "ATP8",
        "CYB",
    )
    named = ["MS4A1", *(f"MT-{protein}" for protein in proteins)]
    cells.var_names = [*named, *cells.var_names[len(named) :]]
    cells.obs["sample"] = cells.obs.pop("batch").cat.rename_categories(["s1", "s2"])
    cells[600:].copy().write_h5ad(folder / "new.h5ad")
    cells = cells[:600].copy()
    cells.write_h5ad(folder / "counts.h5ad")
    scale_tsne.pp.pca_from_counts(cells)
    scale_tsne.tl.tsne(cells)
    for name in ("atlas", "study", "map", "map.rescued"):
        cells.write_h5ad(folder / f"{name}.h5ad")
    for sample in ("s1", "s2"):
        part = cells[cells.obs["sample"] == sample].copy()
        write_cell_ranger(folder / "runs" / sample / "filtered_feature_bc_matrix.h5", part)
        write_tube(folder / "tubes" / f"{sample}.fcs", part)
    (folder / "sheet.csv").write_text("sample,donor,condition\ns1,D1,control\ns2,D1,treated\n")
    shutil.copytree(ROOT / "workflows", folder / "workflows")
    shutil.copy(folder / "counts.h5ad", folder / "workflows" / "atlas.h5ad")
    return folder


def run_shell(script):
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("scale-tsne "):
            typed = shlex.split(line, comments=True)[1:]
            words = [match for word in typed for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
            with pytest.raises(SystemExit) as end:
                main([*words, "--dry-run"] if words[0] == "submit" else words)
            assert end.value.code == 0, line


def load_yaml(text):
    """A first line such as `# atlas.yaml` names the file, for the commands that follow."""
    named = re.match(r"# (\S+\.yaml)\n", text)
    file = Path(named[1] if named else "snippet.yaml").resolve()
    file.write_text(text)
    load_workflow(file)


def run_snippets(page, names, kinds=(*SHELLS, "python", "yaml")):
    """In the working folder. `names` are the variables of the Python snippets."""
    import matplotlib.pyplot as plt

    for snippet in snippets(page):
        if table := re.fullmatch(r'csv title="(.+)"', snippet.info):
            Path(table[1]).write_text(snippet.content)
        elif snippet.info not in kinds:
            assert snippet.info in (*NOT_OURS, *SHELLS, "python")
        elif snippet.info == "python":
            padding = "\n" * (snippet.map[0] + 1)  # so that a traceback shows the page's own line
            exec(compile(padding + snippet.content, page, "exec"), names)
            plt.close("all")
        elif snippet.info == "yaml":
            load_yaml(snippet.content)
        else:
            run_shell(snippet.content)


def needs_stand_ins(page):
    is_ours = [snippet.info not in NOT_OURS for snippet in snippets(page)]
    return any(is_ours) and page not in (KANG, BCR_XL)


@pytest.mark.slow
@each_page(list(filter(needs_stand_ins, PAGES)))
def test_snippets_run_in_order(page, stand_ins, tmp_path, monkeypatch):
    import scanpy

    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    objects = {"adata": "map.h5ad", "reference": "study.h5ad", "query": "new.h5ad"}
    names = {name: anndata.read_h5ad(file) for name, file in objects.items()}
    run_snippets(page, {"scale_tsne": scale_tsne, "sc": scanpy} | names)


def run_both_ways(page):
    """Gives the cells' names and the changes, in which the shell and Python must agree."""
    run_snippets(page, {}, SHELLS)
    named = scale_tsne.read("study.h5ad").obs["annotation"]
    saved = pd.read_csv("results/differences.csv")
    names = {}
    run_snippets(page, names, ["python"])
    assert list(names["adata"].obs["annotation"]) == list(named)
    assert list(names["changes"]["gene"]) == list(saved["gene"])
    np.testing.assert_allclose(names["changes"]["padj"], saved["padj"], rtol=1e-3, atol=1e-300)
    return names["adata"], saved


@pytest.mark.slow
def test_the_first_study(shared_data, tmp_path, monkeypatch):
    kang = anndata.read_h5ad(shared_data / "kang.h5ad")
    runpy.run_path(ROOT / "examples" / "download.py")["save_runs"](kang, tmp_path)
    monkeypatch.chdir(tmp_path)
    # Only the strong genes, since PyDESeq2 takes minutes for all.
    monkeypatch.setattr("scale_tsne._methods.conditions.deseq.FEWEST_COUNTS", 2000)
    adata, changes = run_both_ways(KANG)

    authors = kang.obs["label"][adata.obs_names]
    ours_by_label = pd.crosstab(authors, adata.obs["annotation"]).idxmax(axis="columns")
    assert ours_by_label.to_dict() == {
        "B": "B",
        "B Activated": "B",
        "CD14 Mono": "CD14 monocytes",
        "CD16 Mono": "CD16 monocytes",
        "CD4 Memory T": "CD4 T",
        "CD4 Naive T": "CD4 T",
        "CD8 T": "NK and CD8 T",
        "DC": "Dendritic cells",
        "NK": "NK and CD8 T",
        "T activated": "Activated T",
    }
    target = changes[changes["gene"] == "ISG15"]
    assert len(target) == 7 and target["log2_fold_change"].min() > 3 and target["padj"].max() < 1e-9


@pytest.mark.slow
def test_the_second_study(shared_data, tmp_path, monkeypatch):
    (tmp_path / "tubes").symlink_to(shared_data / "bcr_xl")
    shutil.copy(tmp_path / "tubes" / "sheet.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    adata, changes = run_both_ways(BCR_XL)

    b_cells = adata[adata.obs["annotation"] == "B"].to_memory().to_df()
    assert np.mean((b_cells["CD20"] > 2) & (b_cells["CD3"] < 2)) > 0.8
    of_b_cells = changes[changes["group"] == "B"].set_index("gene")
    assert of_b_cells.index[0] == of_b_cells["log2_fold_change"].abs().idxmax() == "pS6"
