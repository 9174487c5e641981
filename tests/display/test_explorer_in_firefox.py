"""One pass of the explorer in an ordinary Firefox, which Selenium drives and Playwright cannot."""

import io
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jupyterlab_driver import KERNEL_IS_IDLE, PATIENCE, serving
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from viewer_driver import (
    CYAN,
    LABELS,
    MAGENTA,
    TRIANGLE,
    YELLOW,
    assert_is_the_triangle,
    square_of_cells,
)

FIREFOX, DRIVER = (
    shutil.which("firefox-esr") or shutil.which("firefox"),
    shutil.which("geckodriver"),
)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (FIREFOX and DRIVER), reason="no Firefox or geckodriver"),
]

EXPLORE = f"""
import sys, scale_tsne
sys.path.append({str(Path(__file__).parents[1])!r})
from viewer_driver import square_of_cells
adata = square_of_cells()
scale_tsne.pl.explore(adata, "kind")
"""
SAVE_NAMES = 'adata.obs.to_pickle("obs.pkl"); print("names", "written")'


class Firefox:
    def __init__(self, driver):
        self.driver = driver

    def until(self, condition):
        return WebDriverWait(self.driver, PATIENCE, poll_frequency=0.2).until(lambda _: condition())

    def find(self, selector):
        return self.until(lambda: self.driver.find_element(By.CSS_SELECTOR, selector))

    def expect(self, selector, text):
        self.until(lambda: text in self.find(selector).text)

    def type(self, selector, *keys):
        chain = ActionChains(self.driver).click(self.find(selector))
        chain.key_down(Keys.CONTROL).send_keys("a").key_up(Keys.CONTROL).send_keys(*keys).perform()

    def run_cell(self, index):
        editor = self.driver.find_elements(By.CSS_SELECTOR, ".jp-Notebook .cm-content")[index]
        ActionChains(self.driver).click(editor).key_down(Keys.CONTROL).send_keys(Keys.ENTER).key_up(
            Keys.CONTROL
        ).perform()

    def place_of(self, rgb):
        """The mean of this colour's pixels, from the centre of the map, once there are any."""

        def found():
            picture = np.asarray(
                Image.open(io.BytesIO(self.find("#map").screenshot_as_png)).convert("RGB")
            )
            pixels = (
                np.argwhere((picture == rgb).all(axis=2)) + 0.5 - np.array(picture.shape[:2]) / 2
            )
            return len(pixels) and pixels.mean(axis=0)[::-1].tolist()

        return np.array(self.until(found))


@contextmanager
def open_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # it has no business beyond loopback
    options.set_preference("network.connectivity-service.enabled", False)
    with webdriver.Firefox(options, webdriver.FirefoxService(DRIVER)) as driver:
        driver.set_window_size(1200, 1400)
        yield Firefox(driver)


def test_select_name_correct_and_colour(tmp_path):
    with serving(tmp_path, [EXPLORE, SAVE_NAMES]) as (address, token), open_firefox() as firefox:
        driver = firefox.driver
        driver.get(f"{address}/doc/tree/test.ipynb?token={token}")
        firefox.until(lambda: driver.execute_script(f"return {KERNEL_IS_IDLE}"))
        firefox.until(lambda: not driver.find_elements(By.ID, "jupyterlab-splash"))
        firefox.run_cell(0)
        driver.switch_to.frame(firefox.find(".jp-OutputArea iframe"))
        origin, far, canvas = (
            firefox.place_of(MAGENTA),
            firefox.place_of(CYAN),
            firefox.find("#map"),
        )

        def pointer_at(point, chain):
            offset = origin + (far - origin) * np.array(point) / 10
            return chain.move_to_element_with_offset(canvas, *offset.round().astype(int).tolist())

        pointer_at((0, 0), ActionChains(driver)).perform()
        firefox.expect("#tip", "kind: south-west")
        firefox.find("#key button").click()
        firefox.type("#name", "B cells", Keys.ENTER)
        firefox.expect("#summary", "annotation: B cells")

        firefox.find("#lasso").click()
        chain = pointer_at(TRIANGLE[0], ActionChains(driver)).click_and_hold()
        for corner in TRIANGLE[[1, 2, 0]]:
            pointer_at(corner, chain)
        chain.release().perform()
        firefox.type("#name", "tirangle", Keys.ENTER)
        firefox.expect("#notice", "have another name")
        firefox.type("#name", "triangle")
        firefox.find("#replace").click()
        firefox.expect("#summary", "annotation: triangle")

        firefox.find("#clear").click()
        firefox.type("#gene", "UPPER", Keys.ENTER)
        assert firefox.place_of(YELLOW)[1] < 0
        driver.save_screenshot(tmp_path / "firefox.png")
        driver.switch_to.default_content()
        firefox.run_cell(1)
        firefox.expect(".jp-Notebook", "names written")

    obs = pd.read_pickle(tmp_path / "obs.pkl")
    in_triangle = (obs["annotation"] == "triangle").to_numpy()
    assert_is_the_triangle(in_triangle, square_of_cells().obsm["X_tsne"])
    assert ((obs["annotation"] == "B cells") == ((obs["kind"] == LABELS[0]) & ~in_triangle)).all()
