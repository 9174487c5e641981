"""How soon the explorer's page answers.

    python benchmarks/zoom.py ../shared/data/cytof930k.h5ad [COLUMN]

It uses the Chromium on PATH, without a graphics card. A file with no map gets its first two PCs as
one. Each time runs from the gesture until a screenshot shows the change, so it includes taking that
screenshot.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import anndata
import numpy as np
from playwright.sync_api import Page, sync_playwright
from sklearn.decomposition import PCA

import scale_tsne


def seconds_until_seen(page: Page, gesture: Callable[[], None]) -> float:
    corner = {"x": 150, "y": 150, "width": 340, "height": 240}  # the hover's box lies elsewhere
    before, began = page.screenshot(clip=corner), time.perf_counter()
    gesture()
    while page.screenshot(clip=corner) == before:
        if time.perf_counter() - began > 60:
            raise TimeoutError("The picture did not change.")
    return time.perf_counter() - began


def main(path: str, column: str = "label") -> None:
    adata = anndata.read_h5ad(path)
    if "X_tsne" not in adata.obsm:
        adata.obsm["X_tsne"] = PCA(2, random_state=0).fit_transform(adata.X)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        scale_tsne.pl.explore(adata, column).save(file := Path(folder, "map.html"))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for sharpness in 1, 2:
            page = browser.new_page(
                offline=True, viewport={"width": 1230, "height": 900}, device_scale_factor=sharpness
            )
            page.goto(file.as_uri())
            page.evaluate(
                "viewer.then(() => new Promise((drawn) => "
                "requestAnimationFrame(() => setTimeout(drawn))))"
            )
            page.mouse.move(500, 430)
            turns = [-200] * 5 + [200] * 5
            zooms = [
                seconds_until_seen(page, lambda by=by, page=page: page.mouse.wheel(0, by))
                for by in turns
            ]
            click = seconds_until_seen(page, page.locator("#key button").first.click)
            print(
                f"{adata.n_obs:,} cells at {sharpness}x pixels: "
                f"a zoom takes {np.median(zooms):.2f} s, "
                f"and at most {max(zooms):.2f} s; selecting a category {click:.2f} s"
            )
            page.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
