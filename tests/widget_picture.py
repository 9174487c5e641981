"""Makes the pictures of widgets in docs/images, from the real ones in JupyterLab.

python tests/widget_picture.py
python tests/widget_picture.py explorer ../shared/data/bendall20k.h5ad
"""

import io
import sys
import tempfile
from pathlib import Path

from jupyterlab_driver import open_notebook
from PIL import Image
from playwright.sync_api import expect

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
SET_UP = """
import time
import scanpy as sc, scale_tsne
from scale_tsne._display.progress.notebook import NotebookDisplay

adata = scale_tsne.datasets.simulated_counts(30_000, 600)
sc.pp.normalize_total(adata, target_sum=1e4)
sc.pp.log1p(adata)
sc.pp.pca(adata, 20)
scale_tsne.tl.tsne(adata.copy(), progress=False, max_iter=20)  # compiles

# Hold the run at a late frame for the screenshot.
show = NotebookDisplay.__call__
def show_and_hold(display, event):
    hold = event.stage == "layout" and event.done > 0.8 * event.total
    if hold:
        display._bar_pace.due = display._picture_pace.due = lambda: True
    show(display, event)
    if hold:
        open("held", "w").close()
        time.sleep(600)
NotebookDisplay.__call__ = show_and_hold
print("ready")
"""
RUN = 'scale_tsne.tl.tsne(adata, color="cell_type")'
MARROW = """
import anndata, scale_tsne
adata = anndata.read_h5ad({path!r})
adata.obs["gate"] = adata.obs.pop("label").astype(int)
scale_tsne.tl.tsne(adata, progress=False)
print("ready")
"""
EXPLORE = 'scale_tsne.pl.explore(adata, color="gate")'
NAME = "CD4 T cells"
LASSO = [
    (0.52, 0.2),
    (0.65, 0.09),
    (0.88, 0.25),
    (0.86, 0.52),
    (0.66, 0.52),
    (0.53, 0.33),
]  # as shares of the viewer


def save(png, name):
    Image.open(io.BytesIO(png)).convert("RGB").quantize(255, Image.Quantize.FASTOCTREE).save(
        IMAGES / name, optimize=True
    )
    print(f"Wrote {IMAGES / name} ({(IMAGES / name).stat().st_size // 1000} kB)")


def explorer(path):
    cells = [MARROW.format(path=str(path)), EXPLORE]
    with tempfile.TemporaryDirectory() as folder, open_notebook(Path(folder), cells) as notebook:
        page = notebook.page
        notebook.start(0)
        expect(notebook.output(0)).to_contain_text("ready")
        notebook.start(1)
        viewer = notebook.output(1).frame_locator("iframe")
        expect(viewer.locator("#title")).to_have_text("gate")
        viewer.locator("#map").scroll_into_view_if_needed()
        viewer.get_by_label("Lasso").check()
        box = viewer.locator("#map").bounding_box()
        for number, (x, y) in enumerate(LASSO):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if number == 0:
                page.mouse.down()
        page.mouse.up()
        expect(viewer.locator("#genes button").first).to_be_visible()
        viewer.get_by_label("Name").fill(NAME)
        viewer.get_by_role("button", name="Name cells").click()
        expect(viewer.get_by_role("status")).to_contain_text(NAME)
        page.mouse.move(0, 0)
        page.add_style_tag(content=".jp-cell-toolbar { display: none }")
        page.wait_for_timeout(2000)
        save(notebook.cell(1).screenshot(), "explorer.png")


def live_display():
    with (
        tempfile.TemporaryDirectory() as folder,
        open_notebook(Path(folder), [SET_UP, RUN]) as notebook,
    ):
        notebook.page.set_viewport_size({"width": 900, "height": 1400})
        notebook.start(0)
        expect(notebook.output(0)).to_contain_text("ready")
        notebook.start(1)
        expect(notebook.output(1)).to_contain_text("at step")
        while not (Path(folder) / "held").exists():
            notebook.page.wait_for_timeout(200)
        notebook.page.add_style_tag(content=".jp-cell-toolbar { display: none }")
        notebook.page.wait_for_timeout(2000)
        screenshot = notebook.cell(1).screenshot()
        notebook.command("notebook:interrupt-kernel")
    save(screenshot, "widget.png")


if __name__ == "__main__":
    if sys.argv[1:2] == ["explorer"]:
        explorer(Path(sys.argv[2]).resolve())
    else:
        live_display()
