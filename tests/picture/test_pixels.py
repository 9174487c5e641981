"""Colours and pixels, against scanpy's and matplotlib's colours and against geometry."""

import io

import anndata as ad
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scale_tsne._errors import InputError
from scale_tsne._picture.colors import MISSING, cell_colors, check_color
from scale_tsne._picture.pixels import rasterize, sample_rows, to_png

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def with_column(values, **uns):
    return ad.AnnData(obs=pd.DataFrame({"c": values}, index=[f"cell{i}" for i in range(len(values))]), uns=uns)


def hexes(colors):
    return ["#" + row.tobytes().hex() for row in colors.rgb]


def pixels_of(picture, rgb):
    return np.argwhere((picture == rgb).all(axis=2))


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["b", "a", None, "c"], categories=["c", "unused", "b", "a"]),
        ["type 10", "type 2", "type 1", "type 2"],
        [True, False, True, True],
    ],
    ids=["categories", "text", "booleans"],
)
def test_categories_get_the_colours_that_scanpy_draws(values):
    import matplotlib.pyplot as plt
    import scanpy as sc

    adata = with_column(values)
    before = cell_colors(adata, "c")
    assert not adata.uns and adata.obs["c"].dtype == with_column(values).obs["c"].dtype
    adata.obsm["X_tsne"] = np.arange(8.0).reshape(4, 2)

    def drawn(**options):
        dots = sc.pl.tsne(adata, color="c", show=False, **options).collections[0]
        plt.close("all")
        return [mpl.colors.to_hex(shade) for shade in dots.get_facecolors()[np.argsort(dots.get_offsets()[:, 0])]]

    assert hexes(before) == drawn()
    theirs = drawn(palette="Set2")
    assert hexes(cell_colors(with_column(values, **adata.uns), "c")) == theirs != hexes(before)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (["red", "tab:blue"], ["#ff0000", "#1f77b4"]),
        (np.array(["#AA0000ff", "#00bb00ff", "#000000ff"]), ["#aa0000", "#00bb00"]),
        ([(1.0, 0.0, 0.0), (0.0, 0.0, 1.0)], ["#ff0000", "#0000ff"]),
        (["red"], ["#1f77b4", "#ff7f0e"]),
        (["red", '"><script>'], ["#1f77b4", "#ff7f0e"]),
    ],
)
def test_stored_palettes(stored, expected):
    colors = cell_colors(with_column(pd.Categorical(["a", "b"]), c_colors=stored), "c")
    assert colors.legend == tuple(zip("ab", expected, strict=True))
    assert hexes(colors) == expected


def test_a_sample_keeps_each_categorys_colour():
    adata = with_column(pd.Categorical(np.arange(300)))
    everything, rows = cell_colors(adata, "c"), np.array([250, 3])
    assert len(set(hexes(everything))) == 300
    np.testing.assert_array_equal(cell_colors(adata, "c", rows).rgb, everything.rgb[rows])


def test_numbers_follow_viridis():
    values = np.linspace(-3, 5, 50)
    colors = cell_colors(with_column([*values, np.nan, np.inf]), "c")
    assert colors.limits == (-3, 5)
    assert np.abs(colors.rgb[:50] - 255 * mpl.colormaps["viridis"]((values + 3) / 8)[:, :3]).max() < 10
    assert hexes(colors)[50:] == [MISSING] * 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([1, None, 2], "Int64"), ["#440154", MISSING, "#fde725"]),
        (pd.array([True, None, False], "boolean"), ["#ff7f0e", MISSING, "#1f77b4"]),
        (pd.array(["b", None, "a"], "string"), ["#ff7f0e", MISSING, "#1f77b4"]),
        ([7, 7], ["#440154"] * 2),
        ([np.nan] * 2, [MISSING] * 2),
        ([None] * 2, [MISSING] * 2),
    ],
)
def test_missing_and_constant_values(values, expected):
    assert hexes(cell_colors(with_column(values), "c")) == expected


def test_a_lazy_obs(tmp_path):
    with_column(pd.Categorical(["b", "a", "b"]), c_colors=["#ff0000", "#0000ff"]).write_h5ad(tmp_path / "a.h5ad")
    lazy = ad.experimental.read_lazy(tmp_path / "a.h5ad")
    assert hexes(cell_colors(lazy, "c", np.array([2, 1]))) == ["#0000ff", "#ff0000"]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_a_modalitys_column_is_matched_by_cell(mudata):
    protein = ad.AnnData(np.ones((3, 1)), obs=pd.DataFrame(index=["cell1", "extra", "cell0"]))
    protein.var_names = ["CD4"]
    rna = ad.AnnData(np.ones((2, 1)), obs=with_column(pd.Categorical(["a", "b"])).obs, uns={"c_colors": ["r", "b"]})
    both = mudata.MuData({"protein": protein, "rna": rna})
    found = dict(zip(both.obs_names, hexes(cell_colors(both, "rna:c")), strict=True))
    assert found == {"cell0": "#ff0000", "cell1": "#0000ff", "extra": MISSING}
    with pytest.raises(InputError, match="'rna:c'"):
        check_color(both, "c")


def test_the_picture_keeps_directions_and_shape():
    picture = rasterize(np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 2.0]]) + 1e4, np.uint8([RED, GREEN, BLUE]))
    origin, right, up = (pixels_of(picture, rgb).mean(axis=0) for rgb in (RED, GREEN, BLUE))
    assert right[1] - origin[1] > 540
    np.testing.assert_allclose([right[0], up[1]], origin)
    assert origin[0] - up[0] == pytest.approx((right[1] - origin[1]) / 2, abs=1)


def test_in_3d_every_axis_shows_and_near_cells_cover_far_ones():
    corners = np.vstack([np.zeros(3), np.eye(3)])
    shades = np.uint8([(0, 0, 0), RED, GREEN, BLUE])
    assert len({len(pixels_of(rasterize(corners, shades), rgb)) for rgb in shades}) == 1
    towards_viewer = np.array([0.470, -0.814, 0.342])
    picture = rasterize(np.vstack([towards_viewer, np.zeros(3), [2, 0, 9]]), np.uint8([RED, GREEN, BLUE]))
    assert len(pixels_of(picture, RED)) > 50 and len(pixels_of(picture, GREEN)) == 0


def test_a_far_cell_does_not_shrink_the_rest():
    points = np.random.default_rng(0).uniform(size=(2000, 2))
    points[0] = 1e6
    assert np.ptp(pixels_of(rasterize(points, np.uint8([RED] * 2000)), RED)[:, 1]) > 350
    assert (rasterize(points) != 255).any(axis=2).sum() > 20_000


@pytest.mark.parametrize("points", [np.zeros((1, 2)), np.ones((5, 3)), np.array([[np.nan, 0], [np.inf, 1]])])
@pytest.mark.filterwarnings("error")
def test_degenerate_maps_are_drawn(points):
    assert (rasterize(points) != 255).any()


def test_crowded_places_are_brighter():
    rng = np.random.default_rng(0)
    picture = rasterize(np.vstack([rng.uniform(size=(5000, 2)), rng.uniform(size=(100, 2)) + np.array([2, 0])])).astype(
        float
    )
    left, right = (half[(half != 255).any(axis=2)][:, 1].mean() for half in np.split(picture, 2, axis=1))
    assert left > 2 * right


@pytest.mark.parametrize("n_shades", [3, 255, 256, 1000])
def test_the_png_holds_the_same_pixels(n_shades):
    points = np.random.default_rng(0).normal(size=(n_shades, 2))
    rgb = np.uint8([(i % 256, i // 256, 9) for i in range(n_shades)])
    picture = rasterize(points, rgb)
    np.testing.assert_array_equal(Image.open(io.BytesIO(to_png(points, rgb))).convert("RGB"), picture)
    assert len(pixels_of(picture, rgb[-1])) > 0


def test_the_sample_is_fixed_and_covers_all_rows():
    rows = sample_rows(250_000_000, 1000)
    np.testing.assert_array_equal(rows, sample_rows(250_000_000, 1000))
    assert len(set(rows)) == 1000 and rows.max() > 240_000_000
    assert sorted(sample_rows(50, 1000)) == list(range(50))
