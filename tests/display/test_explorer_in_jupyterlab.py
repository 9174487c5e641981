"""The explorer's controls in a real JupyterLab, by keys and pointer. The kernel confirms."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from jupyterlab_driver import CHROMIUM, open_notebook
from playwright.sync_api import expect
from viewer_driver import (
    LABELS,
    MAGENTA,
    RED,
    TRIANGLE,
    YELLOW,
    Viewer,
    assert_is_the_triangle,
    square_of_cells,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]
EXPLORER, OTHER_WORK = 0, 1  # the notebook's two cells
LEFT, RIGHT = LABELS[:2]
N_LEFT = int((square_of_cells().obs["kind"] == LEFT).sum())
SET_UP = f"""
import json, os, sys, time
sys.path.append({str(Path(__file__).parents[1])!r})
import anndata, numpy as np, pandas as pd, scale_tsne
from viewer_driver import sixty_clusters, square_of_cells

square = sixty_clusters(square_of_cells())
upper, genes = square.X, pd.DataFrame(index=["UPPER", "LOWER", "FLAT"])
matrix = np.hstack([upper, 2 - upper, 0 * upper + 0.5])
adata = anndata.AnnData(matrix, square.obs, genes, square.uns, obsm=square.obsm)
"""
HOLD_THE_KERNEL = """
print("held")
while not os.path.exists("release"):
    time.sleep(0.05)
os.remove("release")
"""


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with open_notebook(tmp_path_factory.mktemp("lab"), ["", ""]) as notebook:
        yield notebook
    assert notebook.problems == []


def explore(notebook, before=""):
    notebook.run(
        EXPLORER,
        f"{SET_UP}\n{before}\nexplorer = scale_tsne.pl.explore(adata, 'kind')\ndisplay(explorer)",
    )
    return Viewer(notebook.page, notebook.output(EXPLORER).frame_locator("iframe"))


def from_kernel(notebook, expression):
    notebook.run(OTHER_WORK, f"with open('value.json', 'w') as file: json.dump({expression}, file)")
    return json.loads((notebook.folder / "value.json").read_text())


def counts_in(notebook, column):
    return from_kernel(notebook, f"adata.obs[{column!r}].value_counts().to_dict()")


def notice(viewer):
    return viewer.inside.get_by_role("alert")


def summary(viewer):
    return viewer.inside.get_by_role("status")


def give(viewer, kind, name):
    viewer.press(kind)
    viewer.type("Name", name, then="Enter")


def start_holding(notebook, then=""):
    notebook.write(OTHER_WORK, HOLD_THE_KERNEL + then)
    notebook.start(OTHER_WORK)
    expect(notebook.output(OTHER_WORK)).to_contain_text("held")


@contextmanager
def trusted_page(notebook, name):
    notebook.command("docmanager:open", path=name, factory="HTML Viewer")
    try:
        notebook.page.get_by_role("button", name="Trust HTML").click()
        yield notebook.page.frame_locator(".jp-HTMLViewer iframe")
    finally:
        notebook.command("application:close")
        notebook.command("docmanager:open", path="test.ipynb")
        expect(notebook.cell(EXPLORER)).to_be_visible()


def test_two_groups_are_named_by_typing_in_every_box(notebook):
    viewer = explore(notebook)
    viewer.type("in column", "my types")
    give(viewer, LEFT, "B cells")
    expect(summary(viewer)).to_contain_text("my types: B cells")
    viewer.press(RIGHT)
    viewer.type("Name", "NK/Tx", then="Backspace")
    viewer.page.keyboard.press("Tab")
    viewer.page.keyboard.press("Enter")
    expect(summary(viewer)).to_contain_text("my types: NK/T")
    assert counts_in(notebook, "my types") == {"B cells": N_LEFT, "NK/T": 2998 - N_LEFT}


def test_replace_stores_the_name_as_it_was_corrected(notebook):
    viewer = explore(notebook, "adata.obs['annotation'] = pd.Categorical(['old'] * 3000)")
    give(viewer, LEFT, "Bcel")
    expect(notice(viewer)).to_contain_text("have another name")
    viewer.type("Name", "B lymphocytes")
    viewer.press("Replace")
    expect(notice(viewer)).to_contain_text("Stored")
    assert counts_in(notebook, "annotation") == {"B lymphocytes": N_LEFT, "old": 3000 - N_LEFT}


@pytest.mark.parametrize(
    ("button", "box"), [("Name cells", "in column"), ("Store selection", "Name")]
)
def test_replace_overwrites_only_the_column_that_it_asked_about(notebook, button, box):
    viewer = explore(
        notebook, "adata.obs['first'] = adata.obs['second'] = pd.Categorical(['old'] * 3000)"
    )
    viewer.press(LEFT)
    viewer.type("Name", "B")
    viewer.type(box, "first")
    viewer.press(button)
    for other in "second", "new":  # the second is taken too, and so is asked about in its turn
        viewer.type(box, other)
        viewer.press("Replace")
    expect(notice(viewer)).to_contain_text("Stored")
    assert counts_in(notebook, "first") == counts_in(notebook, "second") == {"old": 3000}
    assert N_LEFT in counts_in(notebook, "new").values()


def test_a_question_is_withdrawn_when_other_cells_are_selected(notebook):
    viewer = explore(notebook)
    viewer.press(LEFT)
    viewer.type("Name", "donor")
    viewer.press("Store selection")
    expect(viewer.inside.get_by_role("button", name="Replace")).to_be_visible()
    notebook.run(OTHER_WORK, "explorer.selection = ~explorer.selection")
    expect(viewer.inside.get_by_role("button", name="Replace")).to_be_hidden()
    expect(notice(viewer)).to_be_empty()


def test_it_shows_that_it_waits_for_a_busy_kernel(notebook):
    viewer = explore(notebook)
    give(viewer, LEFT, "B")
    expect(notice(viewer)).to_contain_text("Stored")
    start_holding(notebook)
    try:
        give(viewer, RIGHT, "T")
        expect(notice(viewer)).to_have_text("Waiting for the kernel…")
    finally:
        (notebook.folder / "release").touch()
    expect(notice(viewer)).to_have_text("Stored as obs['annotation'].")
    assert counts_in(notebook, "annotation") == {"B": N_LEFT, "T": 2998 - N_LEFT}


def test_it_follows_new_clusters(notebook):
    cluster = "scale_tsne.tl.leiden(adata, resolution={}, progress=False)\n"
    graph = "scale_tsne.pp.neighbors(adata, use_rep='X_tsne', progress=False)\n"
    viewer = explore(notebook, graph + cluster.format(0.05))
    viewer.choose("leiden")
    notebook.run(OTHER_WORK, cluster.format(1))
    sizes = counts_in(notebook, "leiden")
    expect(viewer.inside.locator("#key button")).to_have_count(len(sizes))
    viewer.press("1")
    expect(summary(viewer)).to_contain_text(f"leiden: 1 ({sizes['1']:,}, 100.0%)")
    assert from_kernel(notebook, "bool((explorer.selection == (adata.obs['leiden'] == '1')).all())")
    name, *facts = viewer.tip_at((0, 0))
    assert f"leiden: {from_kernel(notebook, f'adata.obs.leiden[{name!r}]')}" in facts


def test_a_click_on_clusters_that_are_being_replaced_names_no_cell(notebook):
    viewer = explore(notebook)
    viewer.press(RIGHT)
    expect(summary(viewer)).to_contain_text(RIGHT)
    start_holding(notebook, then="adata.obs['kind'] = adata.obs['kind'].array[::-1]")
    try:
        give(viewer, LEFT, "B")
    finally:
        (notebook.folder / "release").touch()
    expect(notice(viewer)).to_contain_text("The picture changed while you selected")
    assert "annotation" not in from_kernel(notebook, "list(adata.obs)")


def test_it_follows_a_new_map(notebook):
    viewer = explore(notebook)
    before = viewer.pixels(MAGENTA).mean(axis=0)
    viewer.inside.locator("body").evaluate(
        "body => body.classList.add('old')"
    )  # no screenshot while it is replaced
    notebook.run(OTHER_WORK, "adata.obsm['X_tsne'] = 10 - adata.obsm['X_tsne']")
    expect(viewer.inside.locator("body:not(.old) #title")).to_have_text("kind")
    viewer.wait_for(MAGENTA, lambda found: len(found) and found[:, 0].mean() > before[0] + 100)
    viewer.find_landmarks()  # they turned with the map, so the same cells are in the triangle
    viewer.lasso(TRIANGLE)
    expect(summary(viewer)).to_contain_text("donor: ")
    selection = np.array(from_kernel(notebook, "explorer.selection.tolist()"))
    assert_is_the_triangle(selection, square_of_cells().obsm["X_tsne"])


def test_the_tip_has_only_the_gene_on_show(notebook):
    viewer = explore(notebook)
    for gene in "UPPER", "FLAT", "LOWER":
        viewer.type("Gene", gene, then="Enter")
        expect(viewer.inside.locator("#title")).to_have_text(gene)
    assert viewer.tip_at((0, 0))[1:] == [
        "kind: south-west",
        "donor: private one",
        "cluster: cell type 0",
        "LOWER: 1.5",
    ]


def test_enter_shows_the_gene_in_the_box_again(notebook):
    viewer = explore(notebook)
    viewer.type("Gene", "UPPER", then="Enter")
    viewer.wait_for(YELLOW)
    viewer.choose("kind")
    viewer.wait_for(RED)
    viewer.inside.get_by_label("Gene").click()
    viewer.page.keyboard.press("Enter")
    expect(viewer.inside.locator("#title")).to_have_text("UPPER")


def test_a_narrow_window_shows_the_whole_legend(notebook):
    viewer = explore(notebook)
    viewer.choose("cluster")
    notebook.page.set_viewport_size({"width": 520, "height": 1400})
    try:
        fits = "page => innerWidth < 520 && page.scrollHeight <= innerHeight + 1"
        deadline = time.monotonic() + 60
        while not viewer.inside.locator("html").evaluate(fits):
            assert time.monotonic() < deadline
        notebook.page.screenshot(path=notebook.folder / "narrow.png")
        assert len(viewer.names_in_legend()) == 60
    finally:
        notebook.page.set_viewport_size({"width": 1000, "height": 1400})


def test_a_saved_page_has_the_names_on_show(notebook):
    viewer = explore(notebook)
    give(viewer, LEFT, "B cells")
    expect(notice(viewer)).to_contain_text("Stored")
    viewer.choose("annotation")
    notebook.run(OTHER_WORK, "explorer.save('named.html')")
    with trusted_page(notebook, "named.html") as inside:
        expect(inside.locator("#key button")).to_have_text(["B cells", "NA"])


def test_names_leave_jupyterlabs_viewer_though_it_blocks_downloads(notebook):
    explore(notebook)
    notebook.run(OTHER_WORK, "explorer.save('plain.html')")
    with trusted_page(notebook, "plain.html") as inside:
        viewer = Viewer(notebook.page, inside)
        viewer.press(LEFT)
        viewer.press("Download names")
        expect(notice(viewer)).to_contain_text("press Copy names")
        viewer.press("Copy names")
        expect(notice(viewer)).to_have_text(f"Copied the names of {N_LEFT:,} cells.")
    notebook.cell(OTHER_WORK).locator(".cm-content").click()
    notebook.page.keyboard.press("Control+a")
    notebook.page.keyboard.press("Control+v")
    obs = square_of_cells().obs
    pasted = notebook.page.evaluate(
        f"jupyterapp.shell.currentWidget.model.sharedModel.cells[{OTHER_WORK}].source"
    )
    notebook.write(OTHER_WORK, "")
    assert pasted.splitlines() == sorted(obs.index[obs["kind"] == LEFT])


@pytest.mark.parametrize("end", ["restart", "crash", "shutdown"])
def test_it_says_that_its_kernel_is_gone(notebook, end):
    viewer = explore(notebook)
    give(viewer, LEFT, "B")
    expect(notice(viewer)).to_contain_text("Stored")
    session = "jupyterapp.shell.currentWidget.sessionContext"
    if end == "crash":
        notebook.write(OTHER_WORK, "os._exit(1)")
        notebook.start(OTHER_WORK)
        notebook.page.get_by_role("dialog").get_by_role("button", name="Ok").click()
    else:
        notebook.page.evaluate(f"{session}.{'restartKernel' if end == 'restart' else 'shutdown'}()")
    expect(notice(viewer)).to_contain_text("can store nothing. Run its cell again")
    expect(viewer.inside.get_by_role("button", name="Name cells")).to_be_disabled()
    notebook.output(EXPLORER).screenshot(path=notebook.folder / f"{end}.png")
