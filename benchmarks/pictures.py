"""pl.tsne beside scanpy's, and the saved page.

    python benchmarks/pictures.py [CELLS_DRAWN [CELLS_IN_THE_PAGE]]

The maps are simulated: 25 round types of unequal size, and one of 50 cells in the middle of the
largest. The page is opened in the Chromium on PATH, without a graphics card.
"""

import io
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from PIL import Image

import scale_tsne


def simulate(n_cells: int, barcodes: bool = False) -> anndata.AnnData:
    rng = np.random.default_rng(0)
    codes = np.append(
        np.full(50, 25),
        rng.choice(25, n_cells - 50, p=(shares := 0.85 ** np.arange(25)) / shares.sum()),
    )
    centres = np.vstack([20.0 * np.column_stack(np.divmod(np.arange(25), 5)), [0, 0]])
    points = centres[codes] + rng.normal(size=(n_cells, 2)) * np.where(codes == 25, 0.3, 3)[:, None]
    obs = pd.DataFrame(
        {"type": pd.Categorical.from_codes(codes, [f"type {code}" for code in range(26)])}
    )
    obs["sample"] = pd.Categorical.from_codes(
        rng.integers(100, size=n_cells), [f"S{code}" for code in range(100)]
    )
    obs["score"] = rng.normal(size=n_cells)
    obs.index = obs.index.astype(str)
    if barcodes:  # random ones, which pack worse than real ones
        letters = (
            np.frombuffer(b"ACGT", np.uint8)[rng.integers(4, size=(n_cells, 16))]
            .view("S16")
            .ravel()
        )
        obs.index = [
            f"{code.decode()}-1_{sample}"
            for code, sample in zip(letters, obs["sample"], strict=True)
        ]
    colors = {"type_colors": [*sc.pl.palettes.default_28[:25], "#ff0000"]}
    return anndata.AnnData(obs=obs, obsm={"X_tsne": points.astype(np.float32)}, uns=colors)


def draw_and_save(draw: Callable, adata: anndata.AnnData, color: str) -> tuple[float, int]:
    """The seconds, and how many pixels of the map have the rare type's red."""
    began, file = time.perf_counter(), io.BytesIO()
    draw(adata, color=color, show=False).figure.savefig(
        file, format="png", dpi=150, bbox_inches="tight"
    )
    seconds = time.perf_counter() - began
    plt.close("all")
    picture = np.asarray(Image.open(file).convert("RGB"), int)
    lower_left = picture[len(picture) // 2 :, : len(picture) // 2]
    return seconds, int((np.abs(lower_left - (255, 0, 0)).max(axis=2) < 30).sum())


def seconds_to_open(page_file: Path, chromium: str) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"]
        ).new_page(offline=True)
        began = time.perf_counter()
        page.goto(page_file.as_uri(), timeout=0)
        page.evaluate("viewer.then(() => null)")
        print(f"  ready to draw after {time.perf_counter() - began:.1f} s")
        while (
            len(Image.open(io.BytesIO(page.locator("#map").screenshot(timeout=0))).getcolors(2**24))
            < 20
        ):
            pass
        return time.perf_counter() - began


def main(n_drawn: int = 5_000_000, n_in_page: int = 1_000_000) -> None:
    plt.switch_backend("agg")
    small, adata = simulate(1000), simulate(n_drawn)
    for draw in scale_tsne.pl.tsne, sc.pl.tsne:
        draw_and_save(draw, small, "type")
    for color in "type", "score":
        (ours, our_red), (theirs, their_red) = (
            draw_and_save(f, adata, color) for f in (scale_tsne.pl.tsne, sc.pl.tsne)
        )
        rare = f"; pixels of the rare type: {our_red} and {their_red}" * (color == "type")
        print(
            f"{n_drawn:,} cells by {color}: {ours:.2f} s, "
            f"scanpy {theirs:.1f} s ({theirs / ours:.0f} x){rare}"
        )

    adata = simulate(n_in_page, barcodes=True)
    with tempfile.TemporaryDirectory() as folder:
        began, page_file = time.perf_counter(), Path(folder, "map.html")
        scale_tsne.pl.explore(adata, ["type", "sample", "score"]).save(page_file)
        seconds, megabytes = time.perf_counter() - began, page_file.stat().st_size / 1e6
        print(
            f"A page of {n_in_page:,} cells with three colourings: {megabytes:.1f} MB, "
            f"made in {seconds:.1f} s"
        )
        if chromium := shutil.which("chromium") or shutil.which("google-chrome"):
            print(f"  drawn after {seconds_to_open(page_file, chromium):.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
