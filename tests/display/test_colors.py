"""Colourings, against scanpy's colours and its normalisation."""

import anndata as ad
import dask.array as da
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from viewer_driver import contrast

from scale_tsne._display.pictures.color_names import GeneSource, check_colors
from scale_tsne._display.pictures.colors import Amounts, Shading, read_colors
from scale_tsne._display.pictures.html_legend import html_legend
from scale_tsne._display.pictures.sampling import sample_rows
from scale_tsne._errors import InputError
from scale_tsne._io.lazy import open_lazily

MISSING = "#d3d3d3"


def with_column(values, **uns):
    return ad.AnnData(
        obs=pd.DataFrame({"c": values}, index=[f"cell{i}" for i in range(len(values))]), uns=uns
    )


def colors_of(adata, name="c", **options):
    return read_colors(adata, [name], **options)[0]


def hexes(colors):
    return ["#" + row.tobytes().hex() for row in colors.rgb(slice(None))]


def by_scanpy(adata, **options):
    import matplotlib.pyplot as plt
    import scanpy as sc

    adata.obsm["X_tsne"] = np.arange(2.0 * adata.n_obs).reshape(-1, 2)
    dots = sc.pl.tsne(adata, color="c", show=False, legend_loc=None, **options).collections[0]
    dots.update_scalarmappable()
    plt.close("all")
    return [
        mpl.colors.to_hex(shade)
        for shade in dots.get_facecolors()[np.argsort(dots.get_offsets()[:, 0])]
    ]


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["b", "a", None, "c"], categories=["c", "unused", "b", "a"]),
        ["type 10", "type 2", "type 1", "type 2"],
        [True, False, True, True],
        pd.Categorical(np.arange(10).astype(str)),
        np.linspace(-3, 5, 50),
    ],
)
def test_cells_get_the_colours_that_scanpy_draws(values):
    adata = with_column(values)
    ours = hexes(colors_of(adata))
    assert not adata.uns and adata.obs["c"].dtype == with_column(values).obs["c"].dtype
    assert ours == by_scanpy(adata)


def numbered(count):
    return with_column(pd.Categorical(np.arange(count).astype(str)))


@pytest.mark.parametrize("count", [2, 10, 11, 20, 21, 28, 36, 60, 102, 103, 1000])
def test_default_colours_stand_out_from_white_from_a_dark_theme_and_from_each_other(count):
    shades = colors_of(numbered(count)).palette[:-1]
    for background in (255, 255, 255), (18, 18, 18), (28, 27, 34):
        assert contrast(shades, background).min() >= 2
    assert pdist(shades).min() >= (20 if count < 200 else 1)


@pytest.mark.parametrize("count", [11, 20])
def test_scanpys_colours_are_kept_unless_they_are_pale(count):
    pairs = list(zip(hexes(colors_of(numbered(count))), by_scanpy(numbered(count)), strict=True))
    for ours, theirs in pairs:
        assert (ours == theirs) == (
            contrast(255 * np.array(mpl.colors.to_rgb(theirs)), (255, 255, 255)) >= 2
        )


def test_a_long_tail_does_not_leave_the_other_cells_one_colour():
    totals = np.random.default_rng(0).lognormal(7, 1, 20_000).round()
    colors = colors_of(with_column(totals))
    assert colors.limits == pytest.approx((totals.min(), np.quantile(totals, 0.99)), rel=0.01)
    assert colors.clipped == (False, True) and "≥" in html_legend(colors)
    assert colors_of(with_column(-totals)).clipped == (True, False)
    assert colors_of(with_column(totals), shading=Shading(vmax="p100")).limits[1] == totals.max()


@pytest.mark.parametrize(
    "values",
    [np.linspace(0, 1, 5000), np.append(np.zeros(5000), np.linspace(0, 1, 20))],
    ids=["even", "rare"],
)
def test_amounts_without_a_long_tail_keep_their_range(values):
    assert colors_of(with_column(values)).limits == (0, 1)


@pytest.mark.parametrize(
    "palette", ["Set2", ["red", "blue"], {"a": "red", "b": "gold", "c": "navy"}]
)
def test_palettes_mean_what_they_do_in_scanpy(palette):
    values = ["b", "a", "c", "a"]
    theirs = by_scanpy(adata := with_column(values), palette=palette)
    assert hexes(colors_of(with_column(values), shading=Shading(palette))) == theirs
    assert hexes(colors_of(with_column(values, **adata.uns))) == theirs


def test_categories_stay_distinct_where_scanpy_makes_all_grey():
    adata = with_column(pd.Categorical(np.arange(200).astype(str)))
    assert len(set(by_scanpy(adata))) == 1
    assert len(set(hexes(colors_of(adata)))) == 200


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.array(["#AA0000ff", "#00bb00ff", "#000000ff"]), ["#aa0000", "#00bb00"]),
        ([(1.0, 0.0, 0.0), (0.0, 0.0, 1.0)], ["#ff0000", "#0000ff"]),
        (["red"], ["#1f77b4", "#ff7f0e"]),
        (["red", '"><script>'], ["#1f77b4", "#ff7f0e"]),
    ],
)
def test_stored_palettes(stored, expected):
    assert hexes(colors_of(with_column(pd.Categorical(["a", "b"]), c_colors=stored))) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([1, None, 2], "Int64"), ["#1f77b4", MISSING, "#ff7f0e"]),
        (pd.array([True, None, False], "boolean"), ["#ff7f0e", MISSING, "#1f77b4"]),
        (pd.array(["b", None, "a"], "string"), ["#ff7f0e", MISSING, "#1f77b4"]),
        ([0.5, np.inf, 2.5, np.nan], ["#440154", MISSING, "#fde725", MISSING]),
        ([7.5, np.nan], ["#440154", MISSING]),
        ([np.nan] * 2, [MISSING] * 2),
        ([None] * 2, [MISSING] * 2),
    ],
)
def test_missing_values_are_grey_and_in_the_key(values, expected):
    colors = colors_of(with_column(values))
    assert hexes(colors) == expected
    assert ">NA<" in html_legend(colors)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([10, -1, 2, 2], ["-1", "2", "10"]),
        ([3.0, 1.0, np.nan], ["1", "3", "NA"]),
        (np.arange(400, dtype=np.uint8) % 200, list(map(str, range(200)))),
        (np.arange(400) % 200 * 7 + 300, None),
        (np.arange(400), None),
    ],
)
def test_cluster_numbers_are_labels_and_other_whole_numbers_are_amounts(values, labels):
    colors = colors_of(with_column(values))
    assert labels == (
        None if isinstance(colors, Amounts) else [label for _, label, _ in colors.legend()[0]]
    )
    assert isinstance(colors_of(with_column(values), shading=Shading(cmap="Reds")), Amounts)


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    matrix = rng.poisson(rng.gamma(0.3, 30, (300, 20))).astype(np.int16)
    matrix[5] = 0
    return ad.AnnData(matrix, var=pd.DataFrame(index=[f"GENE{i}" for i in range(20)]))


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_genes_are_read_from_any_container(counts, form, raw, tmp_path, monkeypatch):
    monkeypatch.setattr("scale_tsne._engine.matrix.scanning._ENTRIES_PER_READ", 300)
    normalised = np.log1p(
        np.median(np.delete(counts.X, 5, axis=0).sum(axis=1))
        * counts.X
        / np.maximum(counts.X.sum(axis=1, keepdims=True), 1)
    )
    dense = counts.X if raw else normalised
    counts.X = form(dense)
    counts.write_h5ad(path := tmp_path / "a.h5ad")
    chunked = ad.AnnData(da.from_array(dense, chunks=(128, 7)).map_blocks(form), var=counts.var)
    backed = ad.read_h5ad(path, backed="r")
    for adata in (
        counts,
        backed,
        backed[::2],
        open_lazily(path, []),
        ad.experimental.read_lazy(path),
        chunked,
    ):
        found = read_colors(adata, ["GENE19", "GENE3"])
        expected = normalised[:: 300 // adata.n_obs, [19, 3]].T
        if raw and adata.n_obs < 300:  # these cells have a median of their own
            half, whole = (
                np.median(each[each > 0]) for each in (dense[::2].sum(axis=1), dense.sum(axis=1))
            )
            expected = np.log1p(np.expm1(expected) * half / whole)
        np.testing.assert_allclose([each.values for each in found], expected, rtol=1e-5)
        top = np.quantile(expected[0][expected[0] > 0], 0.99) if raw else expected[0].max()
        assert found[0].limits == pytest.approx((0, top), rel=1e-5)
        assert ("normalised counts), clipped" in found[0].unit) == raw


def test_genes_are_looked_for_where_scanpy_looks(counts):
    def first(adata, name, **source):
        return colors_of(adata, name, source=GeneSource(**source)).values[0]

    counts.X, counts.layers["other"] = np.full(counts.shape, 0.5), np.full(counts.shape, 1.5)
    counts.var["symbol"] = [f"S{i}" for i in range(20)]
    counts.raw = ad.AnnData(np.full(counts.shape, 2.5), var=counts.var)
    adata = counts[:, :3].copy()
    assert (
        first(adata, "GENE0")
        == first(adata, "GENE19")
        == first(adata, "S9", gene_symbols="symbol")
        == 2.5
    )
    assert (first(adata, "GENE0", use_raw=False), first(adata, "GENE0", layer="other")) == (
        0.5,
        1.5,
    )
    with pytest.raises(InputError, match="Did you mean 'other'"):
        first(adata, "GENE0", layer="others")


def test_names_are_checked_without_reading_obs(counts):
    assert check_colors(counts, ["GENE1", "kind"], obs_columns=["kind", "batch"]) == ["kind"]
    for wrong, right in ("kinds", "kind"), ("Gene12", "GENE12"):
        with pytest.raises(InputError, match=f"Did you mean '{right}'"):
            check_colors(counts, [wrong], obs_columns=["kind"])


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Ms4a1", "Did you mean 'MS4A1'?"),
        ("MS4A", "Did you mean 'MS4A1'?"),
        ("CD3", "Did you mean 'CD3D' or 'CD3E' or 'CD3G'?"),
        ("qqqq", "The columns are 'c'. The genes have names such as 'GENE46'."),
    ],
)
def test_a_mistyped_gene_gets_its_near_matches_and_no_list(typed, hint):
    genes = [
        "MS4A1",
        "CD33",
        "CD93",
        "CD3D",
        "CD3E",
        "CD3G",
        "CD83",
        *(f"GENE{number}" for number in range(100)),
    ]
    adata = ad.AnnData(np.ones((2, len(genes))), with_column([1, 2]).obs, pd.DataFrame(index=genes))
    with pytest.raises(InputError) as refusal:
        check_colors(adata, [typed])
    assert str(refusal.value).endswith(f"nor a gene. {hint}")


def test_a_lazy_obs(tmp_path):
    with_column(pd.Categorical(["b", "a"]), c_colors=["#ff0000", "#0000ff"]).write_h5ad(
        tmp_path / "a.h5ad"
    )
    assert hexes(colors_of(ad.experimental.read_lazy(tmp_path / "a.h5ad"))) == [
        "#0000ff",
        "#ff0000",
    ]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_a_modalitys_columns_and_genes_are_matched_by_cell(mudata):
    protein = ad.AnnData(
        np.array([[0.5], [0.5], [2.5]]), obs=pd.DataFrame(index=["cell1", "extra", "cell0"])
    )
    protein.var_names = ["CD4"]
    rna = ad.AnnData(
        np.ones((2, 1)),
        obs=with_column(pd.Categorical(["a", "b"])).obs,
        uns={"c_colors": ["r", "b"]},
    )
    both = mudata.MuData({"protein": protein, "rna": rna})

    def found(name):
        by_cell = dict(zip(both.obs_names, hexes(colors_of(both, name)), strict=True))
        return [by_cell[cell] for cell in ("cell0", "cell1", "extra")]

    assert found("rna:c") == ["#ff0000", "#0000ff", MISSING]
    assert found("CD4") == found("protein:CD4") == ["#fde725", "#440154", "#440154"]
    with pytest.raises(InputError, match="'rna:c'"):
        check_colors(both, ["c"])


def test_the_sample_is_fixed_and_covers_all_rows():
    rows = sample_rows(250_000_000, 1000)
    np.testing.assert_array_equal(rows, sample_rows(250_000_000, 1000))
    assert len(set(rows)) == 1000 and rows.max() > 240_000_000
    assert sorted(sample_rows(50, 1000)) == list(range(50))


def test_the_sample_keeps_rare_categories_on_top_and_the_others_in_proportion():
    codes = np.repeat([2, 0, 1], [50, 75_000, 25_000])
    rows = sample_rows(len(codes), 4000, [colors_of(with_column(codes))])
    assert len(set(rows)) == 4000 and sorted(rows[-50:]) == list(range(50))
    assert (codes[rows[:2000]] == 1).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("seed", [0, 1, 2, 42])
def test_the_sample_owes_nothing_to_the_seed_of_the_data(seed):
    codes = np.random.default_rng(seed).choice(
        4, 100_000, p=[0.4, 0.3, 0.2, 0.1]
    )  # as simulated_counts draws types
    rows = sample_rows(len(codes), 10_000, [colors_of(with_column(codes))])
    np.testing.assert_allclose(
        np.bincount(codes[rows]) / len(rows), [0.4, 0.3, 0.2, 0.1], atol=0.02
    )


def test_the_twenty_colours_are_scanpys():
    import scanpy as sc

    from scale_tsne._display.pictures.palettes import _SCANPYS_TWENTY

    assert list(_SCANPYS_TWENTY) == list(sc.pl.palettes.default_20)
