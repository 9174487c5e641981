"""The saved page in Chromium, with the network off. Screenshots stay in pytest's tmp_path."""

import numpy as np
import pandas as pd
import pytest
from jupyterlab_driver import CHROMIUM, open_browser, watch
from playwright.sync_api import expect
from viewer_driver import (
    BLUE,
    CYAN,
    LABELS,
    MAGENTA,
    RED,
    TRIANGLE,
    YELLOW,
    Viewer,
    assert_is_the_triangle,
    contrast,
    sixty_clusters,
    square_of_cells,
)

from scale_tsne import pl

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]


def test_hover_lasso_download_zoom_and_recolour(tmp_path):
    adata = square_of_cells(
        30_000
    )  # so many that some are hidden, and must be selected all the same
    pl.explore(adata, ["kind", "UPPER"]).save(tmp_path / "map.html")
    with open_browser() as browser:
        page = browser.new_page(offline=True, viewport={"width": 900, "height": 620})
        problems = watch(page, "file:")
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.goto((tmp_path / "map.html").as_uri())
        viewer = Viewer(page, page)

        def downloaded():
            with page.expect_download() as download:
                page.get_by_role("button", name="Download names").click()
            return download.value.path().read_text().splitlines()

        viewer.move((0, 0))
        expect(page.get_by_role("tooltip")).to_contain_text(
            "=1+1 <b>first</b>kind: south-westUPPER: 0.5"
        )
        legend = page.locator("#key").bounding_box()
        viewer.lasso(TRIANGLE)
        assert_is_the_triangle(adata.obs_names.isin(downloaded()), adata.obsm["X_tsne"])
        expect(page.get_by_role("status")).to_contain_text(LABELS[0])
        page.screenshot(path=tmp_path / "light.png")
        assert page.locator("#key").bounding_box() == legend
        viewer.press("Reset view")
        assert_is_the_triangle(adata.obs_names.isin(downloaded()), adata.obsm["X_tsne"])

        page.get_by_role("button", name=LABELS[1]).click()
        viewer.wait_for(RED, lambda found: not len(found))
        page.get_by_role("button", name=LABELS[2]).click(modifiers=["Shift"])
        assert sorted(downloaded()) == sorted(adata.obs_names[adata.obs["kind"].isin(LABELS[1:3])])
        page.keyboard.press("Escape")
        expect(page.get_by_role("status")).to_have_text("0 cells selected")

        page.emulate_media(color_scheme="dark")
        viewer.wait_for_theme(dark=True)
        viewer.choose("UPPER")
        assert viewer.wait_for(YELLOW)[:, 1].mean() < 250 and not len(viewer.pixels(BLUE))
        page.screenshot(path=tmp_path / "dark.png")
        viewer.choose("kind")
        viewer.zoom_in()

        viewer.press("Reset view")
        page.set_viewport_size({"width": 380, "height": 700})
        viewer.find_landmarks()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.screenshot(path=tmp_path / "narrow.png")
    assert problems == []


@pytest.mark.parametrize("sharpness", [1, 2])
def test_the_hover_names_the_cell_that_is_seen(tmp_path, sharpness):
    adata = square_of_cells(100_000)
    mixed = np.append([2, 3], np.random.default_rng(1).integers(2, size=adata.n_obs - 2))
    adata.obs["kind"] = pd.Categorical.from_codes(mixed, ["red", "blue", "one corner", "the other"])
    pl.explore(adata, "kind").save(tmp_path / "map.html")
    with open_browser() as browser:
        page = browser.new_page(
            viewport={"width": 900, "height": 620}, device_scale_factor=sharpness
        )
        page.goto((tmp_path / "map.html").as_uri())
        viewer = Viewer(page, page)
        picture, box, seen = viewer.picture(), viewer.map.bounding_box(), []
        for x, y in np.random.default_rng(2).integers(200, 400, (60, 2)).tolist():
            page.mouse.move(box["x"] + x, box["y"] + y)
            if kind := {RED: "red", BLUE: "blue"}.get(tuple(picture[sharpness * y, sharpness * x])):
                name, fact = page.get_by_role("tooltip").inner_text().splitlines()
                assert fact == f"kind: {kind}" and adata.obs["kind"][name] == kind
                seen.append(kind)
    assert min(seen.count("red"), seen.count("blue")) > 15


def test_pan_click_and_zoom_need_no_graphics_card(tmp_path):
    pl.explore(adata := square_of_cells(), "kind").save(tmp_path / "map.html")
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 900, "height": 620})
        page.goto((tmp_path / "map.html").as_uri())
        viewer = Viewer(page, page)
        assert page.evaluate("document.getElementById('map').getContext('2d') !== null")
        before = viewer.pixels(MAGENTA).mean(axis=0)
        page.mouse.move(300, 300)
        page.mouse.down()
        page.mouse.move(340, 290, steps=3)
        page.mouse.up()
        viewer.wait_for(
            MAGENTA, lambda found: np.abs(found.mean(axis=0) - before - (40, -10)).max() < 1.5
        )
        viewer.press("Reset view")
        viewer.wait_for(MAGENTA, lambda found: np.abs(found.mean(axis=0) - before).max() < 1)
        viewer.move(adata.obsm["X_tsne"][adata.obsm["X_tsne"][:, 0] < 3][1])
        page.mouse.down()
        page.mouse.up()
        expect(page.get_by_role("status")).to_contain_text(
            f"{(adata.obs['kind'] == LABELS[0]).sum():,} cells selected"
        )
        width = np.ptp(viewer.pixels(RED)[:, 0])
        viewer.press("Zoom out")
        viewer.wait_for(RED, lambda found: np.ptp(found[:, 0]) < 0.7 * width)

        viewer.press("Clear selection")
        viewer.press("Reset view")
        viewer.wait_for(
            MAGENTA, lambda found: len(found) and np.abs(found.mean(axis=0) - before).max() < 1
        )
        x, y = before + 0.5 + (0, viewer.map.bounding_box()["y"])
        viewer.map.evaluate(  # a quick hand turns the wheel several times between two paintings
            "(map, turn) => [1, 2, 3].forEach("
            "() => map.dispatchEvent(new WheelEvent('wheel', turn)))",
            {"clientX": x, "clientY": y, "deltaY": -200},
        )
        viewer.wait_for(CYAN, lambda found: not len(found))
        assert np.abs(viewer.wait_for(MAGENTA).mean(axis=0) - before).max() < 4


def colors_on(viewer):
    """The background, and all other colours on the map."""
    picture = viewer.picture()
    shades = np.unique(picture[4:-4, 4:-4].reshape(-1, 3), axis=0)
    return picture[4, 4], shades[(shades != picture[4, 4]).any(axis=1)]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_each_of_sixty_clusters_stands_out_from_the_background(tmp_path, theme):
    pl.explore(sixty_clusters(square_of_cells()), ["kind", "cluster"]).save(tmp_path / "map.html")
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 900, "height": 620}, color_scheme=theme)
        page.goto((tmp_path / "map.html").as_uri())
        viewer = Viewer(page, page)
        viewer.choose("cluster")
        viewer.wait_for(RED, lambda found: len(found) < 5000)
        background, shades = colors_on(viewer)
        page.screenshot(path=tmp_path / "clusters.png")
    assert len(shades) == 60 and contrast(shades, background).min() >= 2


def test_stored_colours_and_the_ramp_leave_no_holes_in_a_dark_theme(tmp_path):
    adata = square_of_cells()
    adata.uns["donor_colors"] = ["#000000", "#000035"]
    pl.explore(adata, ["kind", "donor", "UPPER"]).save(tmp_path / "map.html")
    with open_browser() as browser:
        page = browser.new_page(viewport={"width": 900, "height": 620}, color_scheme="dark")
        page.goto((tmp_path / "map.html").as_uri())
        viewer = Viewer(page, page)
        for coloring, is_painted in ("UPPER", len), ("donor", lambda found: not len(found)):
            viewer.choose(coloring)
            viewer.wait_for(YELLOW, is_painted)
            background, shades = colors_on(viewer)
            assert len(shades) == 2 and contrast(shades, background).min() >= 2
        swatches = page.locator("#key span").evaluate_all(
            "spans => spans.map(span => span.style.backgroundColor)"
        )
    assert sorted(swatches) == sorted(f"rgb{tuple(shade)}" for shade in shades.tolist())
