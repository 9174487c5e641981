"""The widget in a real JupyterLab, driven in Chromium. Screenshots stay in pytest's tmp_path."""

import time

import nbformat
import pytest
from jupyterlab_driver import CHROMIUM, PATIENCE, open_notebook
from playwright.sync_api import expect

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


def test_watch_interrupt_continue_and_save(tmp_path):
    with open_notebook(tmp_path, [SET_UP, RUN, AFTER_INTERRUPT, READ_MAP, FAIL]) as notebook:
        notebook.start(0)
        expect(notebook.output(0)).to_contain_text("ready")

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
            output.screenshot(path=tmp_path / f"{theme}.png")
        for text in [*LABELS, " left"]:
            expect(output).to_contain_text(text)
        expect(output.get_by_role("img", name="KL by step")).to_be_visible()

        notebook.command("notebook:interrupt-kernel")
        expect(output).to_contain_text("Interrupted. The object is unchanged.")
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
        notebook.command("docmanager:save")
        deadline = time.monotonic() + PATIENCE
        while "InputError" not in (tmp_path / "test.ipynb").read_text():
            assert time.monotonic() < deadline
            notebook.page.wait_for_timeout(200)
        saved = nbformat.read(tmp_path / "test.ipynb", 4)
        nbformat.write(nbformat.v4.new_notebook(cells=[saved.cells[1]]), tmp_path / "copy.ipynb")
        notebook.command(
            "docmanager:open", path="copy.ipynb", kernelPreference={"shouldStart": False, "canStart": False}
        )
        copy = notebook.output(0)
        for text in ["t-SNE of 3,000 cells", *LABELS]:
            expect(copy).to_contain_text(text)
        expect(copy.locator("img")).to_have_js_property("naturalWidth", 600)
        copy.screenshot(path=tmp_path / "saved.png")

    assert notebook.problems == []
    assert "rate exceeded" not in (tmp_path / "server.log").read_text()
