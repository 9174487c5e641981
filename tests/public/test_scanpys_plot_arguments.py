"""Each argument of scanpy's plots is taken, or refused by name."""

from inspect import signature

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

from scale_tsne import pl
from scale_tsne._display.pictures.dots import LOOKS
from scale_tsne._errors import InputError

GENES = ["c", "a", "b"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame(index=np.arange(90).astype(str))
    obs["kind"] = pd.Categorical(np.repeat(list("xyz"), 30))
    obs["early"] = np.arange(90) < 45
    places = np.column_stack([np.arange(90), rng.normal(size=90)])
    values = np.float32(rng.normal(size=(90, 3)))
    return ad.AnnData(values, obs, pd.DataFrame(index=sorted(GENES)), obsm={"X_tsne": places})


@pytest.mark.parametrize(("name", "given"), [("tsne", ["kind"]), ("dotplot", [GENES, "kind"])])
def test_none_is_unknown(adata, name, given):
    ours = getattr(pl, name)
    theirs = signature(getattr(sc.pl, name)).parameters.values()
    defaults = {each.name: each.default for each in theirs if each.default is not each.empty}
    defaults.pop("color", None)
    ours(adata, *given, **defaults)

    taken = [*signature(ours).parameters, *(LOOKS if name == "dotplot" else ())]
    for argument in defaults.keys() - taken:
        with pytest.raises(InputError, match=rf"scanpy's `{argument}` is not offered\. [A-Z`]"):
            ours(adata, *given, **{argument: "something"})
    with pytest.raises(TypeError, match="Did you mean 'title'"):
        ours(adata, *given, titel="A")


@pytest.mark.parametrize(
    "options",
    [
        {"expression_cutoff": -0.5, "mean_only_expressed": True, "cmap": "Blues", "vmax": 0.5},
        {"swap_axes": True, "categories_order": list("zxy"), "dot_max": 0.9, "figsize": (5, 4)},
        {"dot_min": 0.3, "smallest_dot": 9, "vmin": -1, "vcenter": 0, "title": "Three"},
    ],
)
def test_dots_are_scanpys(adata, options):
    ours = pl.dotplot(adata, GENES, "kind", show=False, **options)
    theirs = sc.pl.dotplot(adata, GENES, "kind", show=False, **options)["mainplot_ax"]
    for labels in "get_xticklabels", "get_yticklabels":
        assert str(getattr(ours, labels)()) == str(getattr(theirs, labels)())
    dots, their_dots = ours.collections[0], theirs.collections[0]
    np.testing.assert_allclose(dots.get_sizes(), their_dots.get_sizes(), rtol=1e-5)
    np.testing.assert_allclose(dots.get_facecolors(), their_dots.get_facecolors(), atol=0.01)
    if "figsize" in options:
        assert tuple(ours.figure.get_size_inches()) == options["figsize"]


def test_an_order_that_lacks_a_group_is_refused(adata):
    with pytest.raises(InputError, match="each group that has cells"):
        pl.dotplot(adata, GENES, "kind", categories_order=["x", "y"])


def test_a_mask_greys_out_the_other_cells(adata):
    for axes in pl.tsne(adata, ["kind", "a"], mask_obs="early", show=False):
        pixels = np.asarray(axes.images[0].get_array())
        left, right = (half[half[..., 3] > 0, :3] for half in (pixels[:, :450], pixels[:, 550:]))
        assert (right == 211).all() and not (left == 211).all(axis=1).any()
    with pytest.raises(InputError, match="True or False for each of 90"):
        pl.tsne(adata, "kind", mask_obs=np.arange(90))


def test_fonts_gaps_and_the_colour_bar(adata):
    options = {"legend_fontweight": "light", "colorbar_loc": None, "wspace": 0.5}
    kinds, gene = pl.tsne(adata, ["kind", "a"], legend_loc="on data", show=False, **options)
    assert {text.get_weight() for text in kinds.texts if text.get_text() == "x"} == {"light"}
    assert not gene.child_axes
    assert gene.bbox.x0 - kinds.bbox.x1 == pytest.approx(0.5 * kinds.bbox.width)
