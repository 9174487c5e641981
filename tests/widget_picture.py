"""Makes the README's picture from the real widget in JupyterLab: python tests/widget_picture.py"""

import io
import tempfile
from pathlib import Path

from jupyterlab_driver import open_notebook
from PIL import Image
from playwright.sync_api import expect

TARGET = Path(__file__).resolve().parents[1] / "docs" / "images" / "widget.png"
SET_UP = """
import time
import scanpy as sc, scale_tsne
from scale_tsne._progress.notebook import NotebookDisplay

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


def main():
    with tempfile.TemporaryDirectory() as folder, open_notebook(Path(folder), [SET_UP, RUN]) as notebook:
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
    TARGET.parent.mkdir(parents=True, exist_ok=True)
    Image.open(io.BytesIO(screenshot)).convert("RGB").quantize(128).save(TARGET, optimize=True)
    print(f"Wrote {TARGET} ({TARGET.stat().st_size // 1000} kB)")


if __name__ == "__main__":
    main()
