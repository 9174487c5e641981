"""Uses the viewer as a person does, with the mouse and the keys, and reads it from screenshots
alone.
"""

import io
import time

import anndata as ad
import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import expect

LABELS = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)> $a$ & $b$",
    "south-west",
    "north-east",
]
RED, BLUE, MAGENTA, CYAN, YELLOW = (
    (255, 0, 0),
    (0, 0, 255),
    (255, 0, 255),
    (0, 255, 255),
    (253, 231, 37),
)
TRIANGLE = np.array([[2.0, 1.0], [8.0, 3.0], [3.0, 8.0]])
_UNCOVERED = """entries => entries.filter(entry => {
    const box = entry.getBoundingClientRect();
    return [entry.closest("#key"), entry.closest("aside")].every(around => {
        const {top, bottom} = around.getBoundingClientRect();
        return box.top >= top - 1 && box.bottom <= bottom + 1;
    });
}).map(entry => entry.textContent)"""


def square_of_cells(n_cells=3000):
    """Red cells on the left and blue ones on the right, and two landmarks at (0, 0) and
    (10, 10).
    """
    rng = np.random.default_rng(0)
    points = np.vstack([[0, 0], [10, 10], rng.uniform(1, 9, (n_cells - 2, 2))])
    obs = pd.DataFrame(
        index=["=1+1 <b>first</b>", *(f"cell{number}" for number in range(1, n_cells))]
    )
    obs["kind"] = pd.Categorical.from_codes([2, 3, *(points[2:, 0] > 5)], LABELS)
    obs["donor"] = pd.Categorical.from_codes(np.arange(n_cells) % 2, ["private one", "private two"])
    uns = {"kind_colors": ["#ff0000", "#0000ff", "#ff00ff", "#00ffff"]}
    return ad.AnnData(
        (points[:, 1:] > 5) + 0.5, obs, pd.DataFrame(index=["UPPER"]), uns, obsm={"X_tsne": points}
    )


def sixty_clusters(adata):
    """Stripes from left to right, in the default colours."""
    stripes = np.clip((adata.obsm["X_tsne"][:, 0] - 1) / 8 * 60, 0, 59).astype(int)
    adata.obs["cluster"] = pd.Categorical.from_codes(
        stripes, [f"cell type {number}" for number in range(60)]
    )
    return adata


def contrast(one, other):
    """WCAG 2's ratio, from 1 to 21, for rows of red, green and blue."""
    shares = [np.asarray(rgb) / 255 for rgb in (one, other)]
    linear = [
        np.where(share <= 0.04045, share / 12.92, ((share + 0.055) / 1.055) ** 2.4)
        for share in shares
    ]
    first, second = (light @ [0.2126, 0.7152, 0.0722] + 0.05 for light in linear)
    return np.maximum(first / second, second / first)


def assert_is_the_triangle(selected, points):
    """The mouse moves in whole pixels, so cells within about two of the edge may fall either
    way.
    """
    sides = np.roll(TRIANGLE, -1, axis=0) - TRIANGLE
    inward = sides[:, ::-1] * [-1, 1] / np.linalg.norm(sides, axis=1, keepdims=True)
    depth = ((points[:, None] - TRIANGLE) * inward).sum(axis=2).min(axis=1)
    assert selected[depth > 0.05].all() and not selected[depth < -0.05].any()


class Viewer:
    def __init__(self, page, inside):
        """`inside` is the page itself, or the frame in it that holds the viewer."""
        self.page, self.inside, self.map = page, inside, inside.locator("#map")
        self.find_landmarks()

    def picture(self):
        return np.asarray(Image.open(io.BytesIO(self.map.screenshot())).convert("RGB"))

    def pixels(self, rgb):
        return np.argwhere((self.picture() == rgb).all(axis=2))[:, ::-1]

    def press(self, name, **options):
        self.inside.get_by_role("button", name=name, exact=True).click(**options)

    def type(self, label, text, then=None):
        """Key by key, over what the box holds.

        Playwright's `fill` would get past the page's handlers of keys.
        """
        box = self.inside.get_by_label(label, exact=True)
        box.click()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.type(text)
        assert box.input_value() == text
        if then:
            self.page.keyboard.press(then)

    def choose(self, coloring):
        menu = self.inside.get_by_label("Colour")
        menu.click()
        self.page.keyboard.type(coloring)
        self.page.keyboard.press("Enter")
        expect(self.inside.locator("#title")).to_have_text(coloring)

    def tip_at(self, point):
        self.move(np.add(point, 0.5))
        self.move(point)
        return self.inside.get_by_role("tooltip").inner_text().splitlines()

    def names_in_legend(self):
        """Those that the pointer can reach without scrolling inside the legend."""
        return self.inside.locator("#key button").evaluate_all(_UNCOVERED)

    def wait_for_theme(self, dark):
        deadline = time.monotonic() + 60
        while (self.picture()[2, 2].mean() < 128) != dark:
            assert time.monotonic() < deadline

    def wait_for(self, rgb, test=len):
        deadline = time.monotonic() + 60
        while not test(found := self.pixels(rgb)):
            assert time.monotonic() < deadline, f"the map has {len(found)} pixels of {rgb}"
            self.page.wait_for_timeout(300)
        return found

    def find_landmarks(self):
        self.wait_for(RED)
        self._origin, self._far = (self.wait_for(rgb).mean(axis=0) + 0.5 for rgb in (MAGENTA, CYAN))

    def move(self, point, steps=1):
        box = self.map.bounding_box()
        x, y = (
            [box["x"], box["y"]] + self._origin + (self._far - self._origin) * np.array(point) / 10
        )
        self.page.mouse.move(x, y, steps=steps)

    def lasso(self, corners):
        self.inside.get_by_label("Lasso").check()
        self.move(corners[0])
        self.page.mouse.down()
        self.page.wait_for_timeout(500)  # as a careful hand does
        for corner in *corners[1:], corners[0]:
            self.move(corner, steps=4)
        self.page.mouse.up()

    def zoom_in(self):
        """Towards the lower left landmark, until the other is out of sight."""
        self.move((0, 0))
        for _ in range(3):
            self.page.mouse.wheel(
                0, -100
            )  # a deeper zoom would magnify the pixel by which the mouse misses
        self.wait_for(CYAN, lambda found: not len(found))
        assert np.abs(self.wait_for(MAGENTA).mean(axis=0) - self._origin).max() < 4
