"""The live picture, against geometry."""

import io

import numpy as np
import pytest
from PIL import Image

from scale_tsne._display.pictures.preview import to_png

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def rasterize(points, rgb=None):
    return np.asarray(Image.open(io.BytesIO(to_png(points, rgb))).convert("RGB"))


def pixels_of(picture, rgb):
    return np.argwhere((picture == rgb).all(axis=2))


def test_the_picture_keeps_directions_and_shape():
    picture = rasterize(
        np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 2.0]]) + 1e4, np.uint8([RED, GREEN, BLUE])
    )
    origin, right, up = (pixels_of(picture, rgb).mean(axis=0) for rgb in (RED, GREEN, BLUE))
    assert right[1] - origin[1] > 540
    np.testing.assert_allclose([right[0], up[1]], origin)
    assert origin[0] - up[0] == pytest.approx((right[1] - origin[1]) / 2, abs=1)


def test_in_3d_every_axis_shows_and_near_cells_cover_far_ones():
    corners = np.vstack([np.zeros(3), np.eye(3)])
    shades = np.uint8([(0, 0, 0), RED, GREEN, BLUE])
    assert len({len(pixels_of(rasterize(corners, shades), rgb)) for rgb in shades}) == 1
    towards_viewer = np.array([0.470, -0.814, 0.342])
    picture = rasterize(
        np.vstack([towards_viewer, np.zeros(3), [2, 0, 9]]), np.uint8([RED, GREEN, BLUE])
    )
    assert len(pixels_of(picture, RED)) > 50 and len(pixels_of(picture, GREEN)) == 0


def test_a_far_cell_does_not_shrink_the_rest():
    points = np.random.default_rng(0).uniform(size=(2000, 2))
    points[0] = 1e6
    assert np.ptp(pixels_of(rasterize(points, np.uint8([RED] * 2000)), RED)[:, 1]) > 350
    assert (rasterize(points) != 255).any(axis=2).sum() > 20_000


@pytest.mark.parametrize(
    "points", [np.zeros((1, 2)), np.ones((5, 3)), np.array([[np.nan, 0], [np.inf, 1]])]
)
@pytest.mark.filterwarnings("error")
def test_degenerate_maps_are_drawn(points):
    assert (rasterize(points) != 255).any()


def test_crowded_places_are_brighter():
    rng = np.random.default_rng(0)
    picture = rasterize(
        np.vstack([rng.uniform(size=(5000, 2)), rng.uniform(size=(100, 2)) + np.array([2, 0])])
    ).astype(float)
    left, right = (
        half[(half != 255).any(axis=2)][:, 1].mean() for half in np.split(picture, 2, axis=1)
    )
    assert left > 2 * right


@pytest.mark.parametrize("n_shades", [3, 255, 256, 1000])
def test_the_png_holds_any_number_of_shades(n_shades):
    points = np.column_stack(np.divmod(np.arange(n_shades), 32)).astype(float)
    rgb = np.uint8([(i % 256, i // 256, 9) for i in range(n_shades)])
    assert len(np.unique(rasterize(points, rgb) @ [1, 1 << 8, 1 << 16])) == n_shades + 1
