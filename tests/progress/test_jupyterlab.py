"""The live display and the explorer in one real JupyterLab, in Chromium. Screenshots stay in its folder."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from jupyterlab_driver import CHROMIUM, open_notebook
from playwright.sync_api import expect
from viewer_driver import LABELS as KINDS
from viewer_driver import RED, TRIANGLE, YELLOW, Viewer, assert_is_the_triangle, square_of_cells

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]

LABELS = ["<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "$a$ & $b$"]
SET_UP = f"""
import time
import anndata, numpy as np, pandas as pd, scale_tsne
from scale_tsne._runtime.run import Run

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
        time.sleep(pause)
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
READ_MAP = (
    'print("same map:", np.array_equal(adata.obsm["X_tsne"], unbroken), "continued:", steps[0] >= reached - 20 > 20)'
)
FAIL = 'adata.obsm["X_pca"][7, 1] = np.nan\nscale_tsne.tl.tsne(adata, **options)'
RELOADED = """
import os
from scale_tsne._progress.display import open_display
from scale_tsne._runtime.events import Event

with open_display(None, adata, "kind") as shown:
    while not os.path.exists("finish"):
        shown(Event("layout", 1, 2, note="held"))
        time.sleep(0.2)
    shown.finish(unbroken, {})
"""
EXPLORE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from viewer_driver import square_of_cells

square = square_of_cells(20_000)
explorer = scale_tsne.pl.explore(square, "kind", max_cells=3000)
explorer
"""
READ_SELECTION = 'np.save("selection.npy", [explorer.selection, square.obs["mine"]]); print("written")'


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    cells = [SET_UP, RUN, AFTER_INTERRUPT, READ_MAP, FAIL, RELOADED, EXPLORE, READ_SELECTION]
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
    notebook.page.wait_for_timeout(8000)  # longer than the page waits for a busy kernel to list its widgets
    notebook.page.screenshot(path=notebook.folder / "reloaded.png")
    assert "model not found" not in output.inner_text()
    (notebook.folder / "finish").touch()
    expect(output).to_contain_text("t-SNE of 3,000 cells")
    expect(output.locator("img")).to_have_js_property("naturalWidth", 600)


def test_explore_a_sample_and_select_among_all_cells(notebook):
    notebook.start(6)
    page, output, square = notebook.page, notebook.output(6), square_of_cells(20_000)
    viewer = Viewer(page, output.frame_locator("iframe"))
    viewer.move((0, 0))
    expect(viewer.inside.locator(".bk-tooltip-content")).to_contain_text("kind: south-westdonor: private one")

    viewer.inside.get_by_role("button", name=KINDS[1]).click()
    expect(output).to_contain_text(f"kind: {KINDS[1]} ({(square.obs['kind'] == KINDS[1]).sum():,}, 100.0%)")
    viewer.wait_for(RED, lambda found: not len(found))
    viewer.lasso(TRIANGLE)
    expect(output).to_contain_text(f"kind: {KINDS[0]}")
    output.get_by_label("Name").fill("mine")
    output.get_by_role("button", name="Store selection").click()
    expect(output).to_contain_text("Stored as obs['mine']")
    output.screenshot(path=notebook.folder / "explorer-light.png")

    for gene, said in ("upper", "Did you mean 'UPPER'"), ("UPPER", "cells selected"):
        output.get_by_label("Gene").fill(gene)
        output.get_by_label("Gene").press("Enter")
        expect(output).to_contain_text(said)
    viewer.wait_for(YELLOW)
    notebook.start(7)
    expect(notebook.output(7)).to_contain_text("written")
    selection, stored = np.load(notebook.folder / "selection.npy")
    assert_is_the_triangle(selection, square.obsm["X_tsne"])
    assert (selection == stored).all()

    notebook.set_theme("JupyterLab Dark")
    output.screenshot(path=notebook.folder / "explorer-dark.png")
    output.get_by_label("Colour").select_option("kind")
    viewer.inside.locator(".bk-tool-icon-reset").click()
    expect(output).to_contain_text("0 of 20,000 cells selected")
    page.set_viewport_size({"width": 520, "height": 1400})
    viewer.find_landmarks()
    output.screenshot(path=notebook.folder / "explorer-narrow.png")
    viewer.zoom_in()
    page.set_viewport_size({"width": 1000, "height": 1400})


def test_watch_interrupt_continue_and_save(notebook):
    notebook.start(1)
    output = notebook.output(1)
    bar, picture = output.get_by_role("progressbar", name="Layout"), output.locator("img.widget-image")
    expect(output.get_by_role("progressbar", name="Neighbours")).to_have_attribute("aria-valuenow", "100")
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
    notebook.start(2)
    expect(notebook.output(2)).to_contain_text("holds")
    assert "holds ['X_pca'] []" in notebook.output(2).inner_text()

    notebook.start(1)
    expect(output).to_contain_text("t-SNE of 3,000 cells")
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
    notebook.command("docmanager:open", path="copy.ipynb", kernelPreference={"shouldStart": False, "canStart": False})
    copy = notebook.output(0)
    for text in ["t-SNE of 3,000 cells", *LABELS]:
        expect(copy).to_contain_text(text)
    expect(copy.locator("img")).to_have_js_property("naturalWidth", 600)
    copy.screenshot(path=notebook.folder / "saved.png")
    notebook.command("application:close")
