"""The live display and the explorer in one real JupyterLab, in Chromium.

Screenshots stay in its folder.
"""

import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from jupyterlab_driver import CHROMIUM, open_notebook
from playwright.sync_api import expect
from viewer_driver import LABELS as KINDS
from viewer_driver import RED, TRIANGLE, YELLOW, Viewer, assert_is_the_triangle, square_of_cells

from scale_tsne import pl

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]

LABELS = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "$a$ & $b$"]
SET_UP = f"""
import time
import anndata, numpy as np, pandas as pd, scale_tsne
from scale_tsne._engine.runtime.run import Run

kind = np.arange(3000) % 3
adata = anndata.AnnData(obs={{"kind": pd.Categorical.from_codes(kind, {LABELS})}})
adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(3000, 10)) + 4 * np.eye(10)[kind]
options = dict(use_rep="X_pca", color="kind", max_iter=2000)
unbroken = scale_tsne.tl.tsne(adata, **options, progress=False, copy=True).obsm["X_tsne"]

# Note the steps, and brake the first descent so that the browser sees it on a machine of any speed.
steps, pause, report = [], 0.7, Run.report
def braked(run, stage, done, total, **details):
    if stage == "layout" and done:
        steps.append(done)
        time.sleep(pause * (1 + (done / 400) ** 2))  # ever longer, to outlast a slow browser
    return report(run, stage, done, total, **details)
Run.report = braked
print("ready")
"""
RUN = 'scale_tsne.tl.tsne(adata, **options, checkpoint="checkpoint")'
AFTER_INTERRUPT = """
print("holds", list(adata.obsm), list(adata.uns))
reached, pause = steps[-1], 0
steps.clear()
"""
READ_MAP = """
is_same = np.array_equal(adata.obsm["X_tsne"], unbroken)
print("same map:", is_same, "continued:", steps[0] >= reached - 20 > 20)
"""
FAIL = 'adata.obsm["X_pca"][7, 1] = np.nan\nscale_tsne.tl.tsne(adata, **options)'
RELOADED = """
import os
from scale_tsne._display.progress.display import open_display
from scale_tsne._engine.runtime.events import Event

with open_display(None, adata, "kind") as shown:
    while not os.path.exists("finish"):
        shown(Event("layout", 1, 2, note="held"))
        time.sleep(0.2)
    shown.finish(unbroken, {})
"""
COMPILES = """
import os
from scale_tsne._engine.jit.compiling import COMPILING
from scale_tsne._display.progress.display import open_display
from scale_tsne._engine.runtime.events import Event

with open_display(None) as shown:
    shown(Event("layout", 0, 2, note=COMPILING))
    while not os.path.exists("compiled"):
        pass
"""
EXPLORE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from viewer_driver import square_of_cells

square = square_of_cells(20_000)
for number in range(40):
    square.obs[f"column {{number}}"] = 0.5
explorer = scale_tsne.pl.explore(square, "kind", max_cells=3000)
explorer
"""
NAMING = f"""
import sys, scipy.sparse
sys.path.append({str(Path(__file__).parents[1])!r})
from viewer_driver import square_of_cells

counts = square_of_cells(5000)
right = counts.obsm["X_tsne"][:, :1] > 5
matrix = np.random.default_rng(0).poisson(np.hstack([9 * right, 9 * ~right, np.ones((5000, 20))]))
genes = pd.DataFrame(index=["<b>RIGHT</b>", "LEFT", *map(str, range(20))])
matrix = scipy.sparse.csr_matrix(matrix)
counts = anndata.AnnData(matrix, counts.obs, genes, counts.uns, obsm=counts.obsm)
counts.write_h5ad("counts.h5ad")
counts = anndata.read_h5ad("counts.h5ad", backed="r")
scale_tsne.pl.explore(counts, "kind")
"""
READ_NAMES = 'counts.obs.to_pickle("obs.pkl"); print("written")'
FILTER = 'import scanpy; scanpy.pp.sample(square, n=100); print("filtered")'
READ_SELECTION = (
    'np.save("selection.npy", [explorer.selection, square.obs["mine"]]); print("written")'
)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    cells = [SET_UP, RUN, AFTER_INTERRUPT, READ_MAP, FAIL, RELOADED, EXPLORE, READ_SELECTION]
    cells += [NAMING, READ_NAMES, FILTER, COMPILES]
    with open_notebook(tmp_path_factory.mktemp("lab"), cells) as notebook:
        notebook.start(0)
        expect(notebook.output(0)).to_contain_text("ready")
        yield notebook
    assert notebook.problems == []
    assert "rate exceeded" not in (notebook.folder / "server.log").read_text()


def test_a_page_reloaded_during_a_run_gets_the_final_picture(notebook):
    notebook.start(5)
    output = notebook.output(5)
    expect(output).to_contain_text("held")
    notebook.save("t-SNE is running")
    notebook.page.reload()
    expect(output).to_be_attached()
    notebook.page.wait_for_timeout(
        8000
    )  # longer than the page waits for a busy kernel to list its widgets
    notebook.page.screenshot(path=notebook.folder / "reloaded.png")
    assert "model not found" not in output.inner_text()
    (notebook.folder / "finish").touch()
    expect(output).to_contain_text("t-SNE of 3,000 cells")
    expect(output.locator("img")).to_have_js_property("naturalWidth", 600)
    notebook.save("image/png")
    picture, caption = (
        nbformat.read(notebook.folder / "test.ipynb", 4).cells[5].outputs
    )  # they outlast the kernel
    assert (
        set(picture.data) == {"image/png", "text/plain"}
        and "t-SNE of 3,000 cells" in caption.data["text/html"]
    )


def test_the_display_moves_while_the_kernel_compiles_in_silence(notebook):
    notebook.start(11)
    expect(notebook.output(11)).to_contain_text("compiling")
    spinner = notebook.output(11).get_by_role("img", name="working")
    looks = {spinner.screenshot() for _ in range(6)}
    (notebook.folder / "compiled").touch()
    expect(notebook.cell(11).locator(".jp-InputPrompt")).not_to_contain_text("*")
    expect(spinner).to_have_count(0)
    assert len(looks) > 2


def test_explore_a_sample_and_select_among_all_cells(notebook):
    notebook.start(6)
    page, output, square = notebook.page, notebook.output(6), square_of_cells(20_000)
    viewer = Viewer(page, output.frame_locator("iframe"))
    inside = viewer.inside
    summary, notice = inside.get_by_role("status"), inside.get_by_role("alert")
    expect(inside.locator("datalist")).to_be_hidden()
    viewer.move((0, 0))
    expect(inside.get_by_role("tooltip")).to_contain_text("kind: south-westdonor: private one")
    assert inside.get_by_label("Colour").locator("option").all_inner_texts() == [
        "kind",
        "donor",
        *(f"column {number}" for number in range(40)),
    ]

    legend = inside.locator("#key").bounding_box()["y"] - viewer.map.bounding_box()["y"]
    viewer.press(KINDS[1])
    expect(summary).to_contain_text(
        f"kind: {KINDS[1]} ({(square.obs['kind'] == KINDS[1]).sum():,}, 100.0%)"
    )
    viewer.wait_for(RED, lambda found: not len(found))
    assert inside.locator("#key").bounding_box()["y"] - viewer.map.bounding_box()["y"] == legend
    for name, said in ("UPPER", "would hide the gene"), ("mine", "Stored as obs['mine']"):
        viewer.type("Name", name)
        viewer.press("Store selection")
        expect(notice).to_contain_text(said)
    viewer.lasso(TRIANGLE)
    expect(summary).to_contain_text(f"kind: {KINDS[0]}")
    viewer.press("Reset view")
    viewer.press("Store selection")
    expect(notice).to_have_text("obs already has a column 'mine'.")
    expect(inside.locator("#genes")).to_have_text("No gene is raised in these cells.")
    output.screenshot(path=notebook.folder / "explorer-light.png")
    viewer.press("Replace")
    expect(notice).to_contain_text("Stored as obs['mine']")

    for gene, said in ("upper", re.compile("Did you mean 'UPPER'")), ("UPPER", ""):
        viewer.type("Gene", gene, then="Enter")
        expect(notice).to_have_text(said)
    viewer.wait_for(YELLOW)
    notebook.start(7)
    expect(notebook.output(7)).to_contain_text("written")
    selection, stored = np.load(notebook.folder / "selection.npy")
    assert_is_the_triangle(selection, square.obsm["X_tsne"])
    assert (selection == stored).all()

    viewer.wait_for_theme(dark=False)
    notebook.set_theme("JupyterLab Dark")
    viewer.wait_for_theme(dark=True)
    output.screenshot(path=notebook.folder / "explorer-dark.png")
    viewer.choose("kind")
    viewer.press("Clear selection")
    expect(summary).to_have_text("0 of 20,000 cells selected")
    page.set_viewport_size({"width": 520, "height": 1400})
    viewer.find_landmarks()
    output.screenshot(path=notebook.folder / "explorer-narrow.png")
    viewer.zoom_in()
    page.set_viewport_size({"width": 1000, "height": 1400})

    notebook.start(10)
    expect(notebook.output(10)).to_contain_text("filtered")
    viewer.press(KINDS[0])
    expect(notice).to_contain_text("Call `pl.explore` again")


def test_from_a_group_to_its_genes_and_its_name(notebook):
    notebook.start(8)
    viewer = Viewer(notebook.page, notebook.output(8).frame_locator("iframe"))
    inside, notice = viewer.inside, viewer.inside.get_by_role("alert")
    for kind, gene, name in (KINDS[0], "LEFT", "LEFT"), (KINDS[1], "<b>RIGHT</b>", "右 <i>/ side"):
        viewer.press(kind)
        expect(inside.locator("#genes button").first).to_have_text(gene)
        viewer.type("Name", name, then="Enter")
        expect(inside.get_by_role("status")).to_contain_text(f"annotation: {name}")
    viewer.press("<b>RIGHT</b>")
    expect(inside.locator("#title")).to_have_text("<b>RIGHT</b>")
    assert viewer.wait_for(YELLOW)[:, 0].min() > viewer.map.bounding_box()["width"] / 2 - 10

    viewer.lasso(TRIANGLE)
    viewer.type("Name", "triangle")
    viewer.press("Name cells")
    expect(notice).to_contain_text("have another name")
    expect(inside.get_by_role("status")).not_to_contain_text("triangle")
    viewer.press("Replace")
    expect(inside.get_by_role("status")).to_contain_text("annotation: triangle")
    viewer.move((4, 4))
    expect(inside.get_by_role("tooltip")).to_contain_text("annotation: triangle")
    viewer.choose("annotation")
    expect(inside.locator("#key button")).to_have_text(["LEFT", "右 <i>/ side", "triangle", "NA"])
    notebook.output(8).screenshot(path=notebook.folder / "naming.png")

    notebook.start(9)
    expect(notebook.output(9)).to_contain_text("written")
    obs = pd.read_pickle(notebook.folder / "obs.pkl")
    assert_is_the_triangle(
        (obs["annotation"] == "triangle").to_numpy(), square_of_cells(5000).obsm["X_tsne"]
    )
    others = obs[obs["annotation"] != "triangle"].dropna()
    assert set(zip(others["kind"], others["annotation"], strict=True)) == {
        (KINDS[0], "LEFT"),
        (KINDS[1], "右 <i>/ side"),
    }


def test_a_saved_page_shows_the_map_and_a_hint_until_it_is_trusted(notebook):
    pl.explore(square_of_cells(), "kind").save(notebook.folder / "map.html")
    notebook.command("docmanager:open", path="map.html", factory="HTML Viewer")
    inside = notebook.page.frame_locator(".jp-HTMLViewer iframe")
    expect(inside.get_by_role("img", name="The map")).to_be_visible()
    expect(inside.locator("noscript b")).to_have_text("Trust HTML")
    notebook.page.screenshot(path=notebook.folder / "untrusted.png")
    notebook.page.get_by_role("button", name="Trust HTML").click()
    expect(inside.locator("#title")).to_have_text("kind")
    Viewer(notebook.page, inside).zoom_in()
    notebook.command("application:close")


def test_watch_interrupt_continue_and_save(notebook):
    notebook.start(1)
    output = notebook.output(1)
    bar, picture = (
        output.get_by_role("progressbar", name="Layout"),
        output.locator("img.widget-image"),
    )
    expect(output.get_by_role("progressbar", name="Neighbours")).to_have_attribute(
        "aria-valuenow", "100"
    )
    expect(picture).to_be_visible()
    for theme in "Dark", "Light":
        percent, pixels = int(bar.get_attribute("aria-valuenow")), picture.screenshot()
        expect(bar).not_to_have_attribute("aria-valuenow", str(percent))
        expect(picture).not_to_have_attribute("src", picture.get_attribute("src"))
        assert int(bar.get_attribute("aria-valuenow")) > percent and picture.screenshot() != pixels
        notebook.set_theme(f"JupyterLab {theme}")
        output.screenshot(path=notebook.folder / f"{theme}.png")
    for text in [*LABELS, " left"]:
        expect(output).to_contain_text(text)
    expect(output.get_by_role("img", name="KL by step")).to_be_visible()

    notebook.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("Interrupted. The object is unchanged. Kept in")
    expect(output).to_contain_text("KeyboardInterrupt")
    notebook.wait_until_ended(1)
    notebook.start(2)
    expect(notebook.output(2)).to_contain_text("holds")
    assert "holds ['X_pca'] []" in notebook.output(2).inner_text()

    notebook.start(1)
    expect(output).to_contain_text("t-SNE of 3,000 cells")
    first, more = re.search(
        r"from a checkpoint at step ([\d,]+), ([\d,]+) more steps", output.inner_text()
    ).groups()
    assert int(first.replace(",", "")) + int(more.replace(",", "")) == 2000
    notebook.start(3)
    expect(notebook.output(3)).to_contain_text("same map")
    assert "same map: True continued: True" in notebook.output(3).inner_text()

    notebook.start(4)
    expect(notebook.output(4).locator(".jp-RenderedHTML")).to_contain_text("InputError")
    expect(notebook.output(4)).to_contain_text("Traceback")

    # A colleague's copy: not trusted, and with no kernel behind it.
    notebook.save("InputError")
    saved = nbformat.read(notebook.folder / "test.ipynb", 4)
    nbformat.write(nbformat.v4.new_notebook(cells=[saved.cells[1]]), notebook.folder / "copy.ipynb")
    notebook.command(
        "docmanager:open",
        path="copy.ipynb",
        kernelPreference={"shouldStart": False, "canStart": False},
    )
    copy = notebook.output(0)
    for text in ["t-SNE of 3,000 cells", *LABELS]:
        expect(copy).to_contain_text(text)
    expect(copy.locator("img")).to_have_js_property("naturalWidth", 600)
    copy.screenshot(path=notebook.folder / "saved.png")
    notebook.command("application:close")
