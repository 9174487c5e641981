"""pl.tsne, judged by the pixels that it puts at known places."""

import tracemalloc

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scale_tsne import pl, tl
from scale_tsne._errors import InputError
from scale_tsne._files.lazy import open_lazily
from scale_tsne._picture import blocks
from scale_tsne._picture.saving import save_picture
from scale_tsne._slots.objects import assemble

RED, GREEN, BLUE, GREY, BACKDROP = (255, 0, 0), (0, 255, 0), (0, 0, 255), (211, 211, 211), (228, 228, 228)
PALETTE = ["#ff0000", "#00ff00", "#0000ff"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def mapped(points, codes, labels="abc"):
    obs = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, list(labels))})
    return assemble(None, obs, pd.DataFrame(), obsm={"X_tsne": np.float32(points)}, uns={"kind_colors": PALETTE})


@pytest.fixture
def three():
    """Three cells, one of each kind."""
    obs = pd.DataFrame({"kind": pd.Categorical(list("abc")), "batch": [1, 2, 2]}, index=list("xyz"))
    points = np.array([[0.0, 0, 5], [4, 0, 1], [0, 2, 3]])
    genes = pd.DataFrame(index=["CD4"])
    return ad.AnnData(np.array([[0.5], [np.nan], [1.5]]), obs, genes, {"kind_colors": PALETTE}, obsm={"X_tsne": points})


def shown_at(axes, *points):
    """The colours on the finished figure, at places of the map."""
    axes.figure.canvas.draw()
    screen = np.asarray(axes.figure.canvas.buffer_rgba())[::-1, :, :3]
    return [tuple(screen[int(y), int(x)].tolist()) for x, y in axes.transData.transform(points)]


def area(axes, rgb):
    return (np.asarray(axes.images[0].get_array()) == (*rgb, 255)).all(axis=2).sum()


def texts(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_cells_lie_at_their_coordinates_on_the_chosen_axes(three):
    kinds, gene = pl.tsne(three, ["kind", "CD4"], show=False)
    assert shown_at(kinds, (0, 0), (4, 0), (0, 2)) == [RED, GREEN, BLUE]
    assert shown_at(gene, (0, 0), (4, 0), (0, 2)) == [(68, 1, 84), GREY, (253, 231, 37)]
    assert (texts(kinds), texts(gene), gene.get_title()) == (["a", "b", "c"], ["NA"], "CD4")
    for choice in {"dimensions": (2, 0)}, {"components": "3,1"}:
        axes = pl.tsne(three, "kind", show=False, **choice)
        assert shown_at(axes, (5, 0), (1, 4), (3, 0)) == [RED, GREEN, BLUE] and axes.get_xlabel() == "t-SNE 3"
    assert list(three.uns) == ["kind_colors"]


def test_groups_split_and_reference_grey_out_the_rest(three):
    axes = pl.tsne(three, "kind", groups="b", ax=plt.subplots()[1])
    assert shown_at(axes, (0, 0), (4, 0)) == [GREY, GREEN] and texts(axes) == ["b", "other"]
    one, two = pl.tsne(three, "kind", split="batch", show=False)
    assert shown_at(one, (0, 0), (4, 0)) == [RED, BACKDROP] and shown_at(two, (0, 0), (4, 0)) == [BACKDROP, GREEN]
    assert one.axis() == two.axis() and two.get_title() == "kind, batch: 2"
    reference = mapped([[0, 0], [9, 9]], [0, 0])
    axes = pl.tsne(three, "kind", reference=reference, show=False)
    assert shown_at(axes, (0, 0), (9, 9)) == [RED, BACKDROP]


def test_labels_on_the_data_and_cells_without_a_place(three):
    three.obsm["X_tsne"][0, 1] = np.nan
    axes = pl.tsne(three, "kind", legend_loc="on data", show=False)
    found = {text.get_text(): text.get_position() for text in axes.texts}
    assert (found["b"], found["c"]) == ((4, 0), (0, 2)) and "a" not in found
    assert "2 cells\n1 without a place" in found and area(axes, RED) == 0


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_mixed_categories_show_in_proportion_and_a_rare_one_on_top(order):
    codes = np.repeat([2, 0, 1], [50, 900_000, 300_000])
    points = np.random.default_rng(0).uniform(size=(len(codes), 2))
    axes = pl.tsne(mapped(points[order], codes[order]), "kind", show=False)
    assert area(axes, RED) / area(axes, GREEN) == pytest.approx(3, rel=0.03)
    assert all(blue > 200 and red < 60 for red, _, blue in shown_at(axes, *points[:50]))


def test_overlapping_amounts_are_averaged_or_the_highest_is_shown():
    adata = mapped([[0, 0], [0, 0], [1, 1]], [0, 0, 0])
    adata.obs["amount"] = [1.0, 0.0, 0.25]
    mean, highest = (pl.tsne(adata, "amount", cmap="gray", sort_order=on, show=False) for on in (False, True))
    assert area(mean, (128,) * 3) == area(highest, (255,) * 3) == area(mean, (64,) * 3) > 100


def test_a_legend_of_long_names_is_whole_and_inside_the_figure():
    labels = [f"_$a$ {'CD4-positive alpha-beta T cell ' * (1 + number // 190)}{number}" for number in range(200)]
    axes = pl.tsne(mapped(np.random.default_rng(0).normal(size=(200, 2)), range(200), labels), "kind", show=False)
    assert ["".join(text.split()) for text in texts(axes)] == ["".join(label.split()) for label in labels]
    assert all(map(axes.figure.bbox.contains, *axes.get_legend().get_window_extent().get_points().T))
    assert axes.bbox.width == pytest.approx(4 * axes.figure.dpi)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": "cd4"}, "Did you mean 'CD4'"),
        ({"color": "kind", "groups": "aa"}, "Did you mean 'a'"),
        ({"split": "batches"}, "Did you mean 'batch'"),
        ({"key": "X_tsnee"}, "Did you mean 'X_tsne'"),
        ({"legend_loc": "ondata"}, "Did you mean 'on data'"),
        ({"color": "CD4", "cmap": "virdis"}, "Did you mean 'viridis'"),
        ({"color": "CD4", "vmax": "high"}, "a percentile"),
        ({"color": "kind", "palette": ["rde"]}, "is no colour"),
        ({"dimensions": (0, 3)}, "has 3 axes"),
        ({"size": [1, 2, 3]}, "one number"),
        ({"links": True, "key": "flat"}, "tl.islands"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(three, options, message):
    three.obsm["flat"] = three.obsm["X_tsne"][:, :2]
    with pytest.raises(InputError, match=message):
        pl.tsne(three, **options)
    assert not plt.get_fignums()


def test_links_join_the_halves_of_a_cut_continuum():
    data = np.random.default_rng(0).uniform(size=(2000, 2)) * [2, 1]
    adata = ad.AnnData(np.float32(data), obsm={"X_tsne": data + [2, 0] * (data[:, :1] > 1)})
    tl.islands(adata)
    ((one, other),) = pl.tsne(adata, links=True, show=False).collections[0].get_segments()
    assert sorted([one[0], other[0]]) == pytest.approx([1, 3], abs=0.2)


@pytest.mark.slow
def test_a_map_on_disk_is_drawn_in_blocks_like_one_in_memory(tmp_path, monkeypatch):
    import h5py

    monkeypatch.setattr(blocks, "CELLS_PER_BLOCK", 2**16)
    peaks, rng = [], np.random.default_rng(0)
    for n_cells in 500_000, 1_500_000:
        adata = mapped(rng.uniform(size=(n_cells, 2)), np.arange(n_cells) % 3)
        with h5py.File(tmp_path / "a.h5ad", "w") as file:
            for name, element in {"obs": adata.obs, "var": adata.var, "obsm": dict(adata.obsm), "uns": {}}.items():
                ad.io.write_elem(file, name, element)
        lazy = open_lazily(tmp_path / "a.h5ad", ["kind"])
        lazy.uns = adata.uns
        tracemalloc.start()
        save_picture(tmp_path / "lazy.png", lazy, ["X_tsne"], ["kind"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 1_000_000
    save_picture(tmp_path / "memory.png", adata, ["X_tsne"], ["kind"])
    np.testing.assert_array_equal(Image.open(tmp_path / "lazy.png"), Image.open(tmp_path / "memory.png"))
