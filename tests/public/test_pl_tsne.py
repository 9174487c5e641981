"""pl.tsne, judged by the pixels that it puts at known places."""

import tracemalloc
from itertools import combinations

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager
from matplotlib.colors import to_hex
from PIL import Image

from scale_tsne import pl, tl
from scale_tsne._display.pictures import blocks
from scale_tsne._display.saving import save_picture
from scale_tsne._errors import InputError, TSNEWarning
from scale_tsne._io.lazy import open_lazily
from scale_tsne._study.anndata.objects import assemble

RED, GREEN, BLUE, GREY, BACKDROP = (
    (255, 0, 0),
    (0, 255, 0),
    (0, 0, 255),
    (211, 211, 211),
    (228, 228, 228),
)
PALETTE = ["#ff0000", "#00ff00", "#0000ff"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def mapped(points, codes, labels="abc"):
    obs = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, list(labels))})
    return assemble(
        None, obs, pd.DataFrame(), obsm={"X_tsne": np.float32(points)}, uns={"kind_colors": PALETTE}
    )


@pytest.fixture
def three():
    """Three cells, one of each kind."""
    obs = pd.DataFrame({"kind": pd.Categorical(list("abc")), "batch": [1, 2, 2]}, index=list("xyz"))
    points = np.array([[0.0, 0, 5], [4, 0, 1], [0, 2, 3]])
    genes = pd.DataFrame(index=["CD4"])
    return ad.AnnData(
        np.array([[0.5], [np.nan], [1.5]]),
        obs,
        genes,
        {"kind_colors": PALETTE},
        obsm={"X_tsne": points},
    )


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
        assert (
            shown_at(axes, (5, 0), (1, 4), (3, 0)) == [RED, GREEN, BLUE]
            and axes.get_xlabel() == "t-SNE 3"
        )
    assert list(three.uns) == ["kind_colors"]


def test_groups_split_and_reference_grey_out_the_rest(three):
    axes = pl.tsne(three, "kind", groups="b", ax=plt.subplots()[1])
    assert shown_at(axes, (0, 0), (4, 0)) == [GREY, GREEN] and texts(axes) == ["b", "other"]
    one, two = pl.tsne(three, "kind", split="batch", show=False)
    assert shown_at(one, (0, 0), (4, 0)) == [RED, BACKDROP] and shown_at(two, (0, 0), (4, 0)) == [
        BACKDROP,
        GREEN,
    ]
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
    mean, highest = (
        pl.tsne(adata, "amount", cmap="gray", sort_order=on, show=False) for on in (False, True)
    )
    assert area(mean, (128,) * 3) == area(highest, (255,) * 3) == area(mean, (64,) * 3) > 100


def test_a_legend_of_long_names_is_whole_and_inside_the_figure():
    labels = [
        f"_$a$ {'CD4-positive alpha-beta T cell ' * (1 + number // 190)}{number}"
        for number in range(200)
    ]
    axes = pl.tsne(
        mapped(np.random.default_rng(0).normal(size=(200, 2)), range(200), labels),
        "kind",
        show=False,
    )
    assert ["".join(text.split()) for text in texts(axes)] == [
        "".join(label.split()) for label in labels
    ]
    assert all(
        map(axes.figure.bbox.contains, *axes.get_legend().get_window_extent().get_points().T)
    )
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
        ({"save": "map.xyz"}, "End the name"),
        ({"links": True, "key": "flat"}, "tl.islands"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(three, options, message):
    three.obsm["flat"] = three.obsm["X_tsne"][:, :2]
    with pytest.raises(InputError, match=message):
        pl.tsne(three, **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize(("n_labels", "own_axes"), [(12, True), (90, False)])
def test_labels_on_the_data_never_overlap(n_labels, own_axes):
    labels, codes = (
        [f"memory T cell {number}" for number in range(n_labels)],
        np.arange(2000) % n_labels,
    )
    adata = mapped(np.random.default_rng(0).normal(size=(2000, 2)), codes, labels)
    axes = pl.tsne(
        adata, "kind", legend_loc="on data", show=False, ax=plt.subplots()[1] if own_axes else None
    )
    axes.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text() in labels]
    assert len(boxes) == n_labels and not any(
        one.overlaps(other) for one, other in combinations(boxes, 2)
    )
    assert all(axes.figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())
    ends = {tuple(line.get_xydata()[1]): line.get_xydata()[0] for line in axes.lines}
    for text in axes.texts:  # each lies on one of its cells, or has a line to one
        if text.get_text() in labels:
            own = adata.obsm["X_tsne"][codes == labels.index(text.get_text())]
            assert (
                (own == ends.get(tuple(text.get_position()), text.get_position())).all(axis=1).any()
            )


def legend_colors(axes):
    return dict(
        zip(
            texts(axes),
            (to_hex(dot.get_color()) for dot in axes.get_legend().legend_handles),
            strict=True,
        )
    )


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([f"type/{code}" for code in range(12)]),
        list("abcdefghijkl"),
        range(12),
        np.arange(12) > 5,
    ],
    ids=["categorical", "text", "numbers", "booleans"],
)
def test_a_category_keeps_its_colour_in_subsets(values, tmp_path):
    adata = ad.AnnData(
        obs={"c": values}, obsm={"X_tsne": np.random.default_rng(0).normal(size=(12, 2))}
    )
    of_view = legend_colors(pl.tsne(adata[8:], "c", show=False))
    whole = legend_colors(pl.tsne(adata, "c", show=False))
    adata[8:].copy().write_h5ad(tmp_path / "part.h5ad")
    assert of_view.items() < whole.items() and len(set(whole.values())) == len(whole)
    for part in adata[8:].copy(), ad.experimental.read_lazy(tmp_path / "part.h5ad"):
        assert legend_colors(pl.tsne(part, "c", show=False)) == of_view
    assert not set(np.concatenate([np.ravel(each) for each in adata.uns.values()])) & set(whole)


def test_true_has_one_colour_where_nothing_is_false():
    obs = {
        "mixed": [False, True],
        "plain": [True, True],
        "categorical": pd.Categorical([True, True]),
    }
    found = [
        pl.tsne(ad.AnnData(obs=obs, obsm={"X_tsne": np.eye(2)}), column, show=False)
        for column in obs
    ]
    assert {legend_colors(axes)["True"] for axes in found} == {"#ff7f0e"}


@pytest.mark.parametrize("together", [True, False])
def test_a_category_has_one_colour_in_all_columns(together):
    obs = {
        "truth": pd.Categorical(["B", "NK", "T"]),
        "guess": pd.Categorical(["NK", "T", "Unknown"]),
    }
    adata = ad.AnnData(obs=obs, obsm={"X_tsne": np.eye(3)})
    panels = (
        pl.tsne(adata, list(obs), show=False)
        if together
        else [pl.tsne(adata, each, show=False) for each in obs]
    )
    truth, guess = map(legend_colors, panels)
    assert (guess["NK"], guess["T"]) == (truth["NK"], truth["T"]) and len(set(guess.values())) == 3


def write_font(path, letters):
    """Each letter is a black square."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    pen, font = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    for corner in (0, 900), (900, 900), (900, 0):
        pen.lineTo(corner)
    pen.closePath()
    font.setupGlyphOrder([".notdef", "square"])
    font.setupCharacterMap(dict.fromkeys(map(ord, letters), "square"))
    font.setupGlyf(dict.fromkeys([".notdef", "square"], pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys([".notdef", "square"], (1000, 0)))
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path)
    return str(path)


@pytest.mark.filterwarnings("error:Glyph")
def test_japanese_names_get_an_installed_font(tmp_path, monkeypatch):
    (broken := tmp_path / "a.ttf").write_text("no font")
    monkeypatch.setattr(
        font_manager,
        "findSystemFonts",
        lambda: [str(broken), write_font(tmp_path / "b.ttf", "細胞")],
    )
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    axes = pl.tsne(
        mapped(np.eye(2), [0, 1], ["T細胞", "B"]),
        "kind",
        title="細胞",
        show=False,
        save=tmp_path / "a.pdf",
    )
    axes.figure.canvas.draw()
    left, bottom, right, top = axes.title.get_window_extent().extents.astype(int)
    assert (
        np.asarray(axes.figure.canvas.buffer_rgba())[::-1][bottom:top, left:right, 0] == 0
    ).mean() > 0.5
    pl.tsne(mapped(np.eye(2), [0, 1]), "kind", show=False, save=tmp_path / "plain.pdf")
    assert [b"/Type3" in (tmp_path / name).read_bytes() for name in ("a.pdf", "plain.pdf")] == [
        True,
        False,
    ]


def test_a_missing_font_gives_one_message_and_one_note_in_the_picture(monkeypatch, tmp_path):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.warns(TSNEWarning, match="Noto Sans CJK") as said:
        adata = mapped(np.eye(2), [0, 1], ["T細胞", "B細胞"])
        axes, _ = pl.tsne(adata, "kind", split="kind", show=False, save=tmp_path / "a.pdf")
        axes.figure.canvas.draw()  # as a notebook does, after the call
    assert len(said) == 1
    (note,) = (
        text
        for panel in axes.figure.axes
        for text in panel.texts
        if "Noto Sans CJK" in text.get_text()
    )
    assert all(
        axes.figure.bbox.contains(*corner) for corner in note.get_window_extent().get_points()
    )


def test_save_takes_a_path_or_one_of_scanpys_endings(three, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for save in "new/map.png", "_kinds.svg", True:
        pl.tsne(three, "kind", save=save, show=False)
    written = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*"))
    assert written == ["figures/tsne.pdf", "figures/tsne_kinds.svg", "new/map.png"]
    assert {RED, GREEN, BLUE} < {
        shade for _, shade in Image.open("new/map.png").convert("RGB").getcolors(2**16)
    }


@pytest.mark.parametrize("seed", [0, 1])
def test_the_cell_on_top_owes_nothing_to_the_seed_of_the_data(seed):
    codes = np.random.default_rng(seed).integers(2**32, size=60_000) >> 31
    axes = pl.tsne(
        mapped(np.random.default_rng(9).uniform(size=(60_000, 2)), codes),
        "kind",
        size=9,
        show=False,
    )
    assert area(axes, RED) / area(axes, GREEN) == pytest.approx(1, rel=0.1)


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
            for name, element in {
                "obs": adata.obs,
                "var": adata.var,
                "obsm": dict(adata.obsm),
                "uns": {},
            }.items():
                ad.io.write_elem(file, name, element)
        lazy = open_lazily(tmp_path / "a.h5ad", ["kind"])
        lazy.uns = adata.uns
        tracemalloc.start()
        save_picture(tmp_path / "lazy.png", lazy, ["X_tsne"], ["kind"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 1_000_000
    save_picture(tmp_path / "memory.png", adata, ["X_tsne"], ["kind"])
    np.testing.assert_array_equal(
        Image.open(tmp_path / "lazy.png"), Image.open(tmp_path / "memory.png")
    )
