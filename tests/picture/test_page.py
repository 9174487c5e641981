"""The saved page in Chromium, with the network off. Screenshots stay in pytest's tmp_path."""

import pytest
from jupyterlab_driver import CHROMIUM, open_browser, watch
from playwright.sync_api import expect
from viewer_driver import BLUE, LABELS, RED, TRIANGLE, YELLOW, Viewer, assert_is_the_triangle, square_of_cells

from scale_tsne import pl

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")]


def test_hover_lasso_download_zoom_and_recolour(tmp_path):
    adata = square_of_cells(30_000)  # so many that some are hidden, and must be selected all the same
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
        expect(page.locator(".bk-tooltip-content")).to_contain_text("=1+1 <b>first</b>kind: south-westUPPER: 0.5")
        viewer.lasso(TRIANGLE)
        assert_is_the_triangle(adata.obs_names.isin(downloaded()), adata.obsm["X_tsne"])
        expect(page.get_by_role("status")).to_contain_text(LABELS[0])
        page.screenshot(path=tmp_path / "light.png")

        page.get_by_role("button", name=LABELS[1]).click()
        viewer.wait_for(RED, lambda found: not len(found))
        page.get_by_role("button", name=LABELS[2]).click(modifiers=["Shift"])
        assert sorted(downloaded()) == sorted(adata.obs_names[adata.obs["kind"].isin(LABELS[1:3])])
        page.keyboard.press("Escape")
        expect(page.get_by_role("status")).to_have_text("0 cells selected")

        page.emulate_media(color_scheme="dark")
        page.get_by_label("Colour").select_option("UPPER")
        assert viewer.wait_for(YELLOW)[:, 1].mean() < 250 and not len(viewer.pixels(BLUE))
        page.screenshot(path=tmp_path / "dark.png")
        page.get_by_label("Colour").select_option("kind")
        viewer.zoom_in()

        page.locator(".bk-tool-icon-reset").click()
        page.set_viewport_size({"width": 380, "height": 700})
        viewer.find_landmarks()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.screenshot(path=tmp_path / "narrow.png")
    assert problems == []
