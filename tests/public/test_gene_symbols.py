"""A gene is found by its ID or its symbol, and shown by its symbol, in the files of each tool."""

import anndata as ad
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scale_tsne
from scale_tsne import datasets, pl, pp, tl
from scale_tsne._errors import InputError
from scale_tsne._io.saving.annotated import save_with_input
from scale_tsne._run.drawing import draw_stored

N_GENES = 60
SYMBOLS = [f"gene{number}" for number in range(N_GENES)]
IDS = [f"ENSG{number:011}" for number in range(N_GENES)]
ID_OF = dict(zip(SYMBOLS, IDS, strict=True))

pytestmark = pytest.mark.filterwarnings(
    "ignore::anndata.OldFormatWarning", "ignore:Variable names are not unique"
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def plain():
    adata = datasets.simulated_counts(300, N_GENES)
    adata.var_names = SYMBOLS
    adata.obs["half"] = pd.Categorical(np.where(adata.X[:, 5].toarray().ravel() > 0, "a", "b"))
    adata.obsm["X_tsne"] = np.random.default_rng(0).normal(size=(300, 2))
    return adata


def as_seuratdisk(plain, path):
    """Scaled values of some genes, and a raw/var that is not marked as a table."""
    export = plain[:, 10:20].copy()
    export.X = export.X.toarray() - 0.5
    export.raw = plain
    export.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        del file["raw/var"]
        file.create_dataset("raw/var/_index", data=SYMBOLS, dtype=h5py.string_dtype())
        file["raw/var"].attrs["_index"] = "_index"
    return path


def in_form(plain, form, tmp_path):
    if form.startswith("SeuratDisk"):
        path = as_seuratdisk(plain, tmp_path / "seurat.h5ad")
        return ad.read_h5ad(path) if form.endswith("anndata") else scale_tsne.read(path)
    adata = plain.copy()
    names = {"feature_name": pd.Categorical(SYMBOLS)}
    if form == "Cell Ranger":
        adata.var["gene_ids"] = IDS
    elif form == "Census":
        numbers = np.arange(N_GENES)
        columns = {"soma_joinid": numbers, "feature_id": IDS, **names}
        adata.var = pd.DataFrame(columns, numbers.astype(str))
        adata.obs_names = np.arange(adata.n_obs).astype(str)
    else:
        adata.var = pd.DataFrame(names, IDS)
        raw_var = adata.var[[]] if form == "bare raw" else adata.var
        adata.raw = ad.AnnData(adata.X.copy(), var=raw_var)
        adata.X = adata.X.log1p()
    adata.write_h5ad(tmp_path / "file.h5ad")
    return scale_tsne.read(tmp_path / "file.h5ad")


WITH_IDS = ["CELLxGENE", "bare raw", "Census", "Cell Ranger"]
FORMS = [*WITH_IDS, "SeuratDisk", "SeuratDisk through anndata"]


def labels_of(axes):
    return [text.get_text() for text in axes.get_xticklabels()]


@pytest.mark.long
@pytest.mark.parametrize("form", FORMS)
def test_markers_are_shown_by_symbol_and_stored_by_var_names(plain, form, tmp_path):
    adata = in_form(plain, form, tmp_path)
    tl.markers(plain, "half", save=tmp_path / "plain.csv")
    tl.markers(adata, "half", save=tmp_path / "other.csv")
    expected, table = pd.read_csv(tmp_path / "plain.csv"), pd.read_csv(tmp_path / "other.csv")
    if form in WITH_IDS:
        expected.insert(3, "gene_id", expected["gene"].map(ID_OF))
    pd.testing.assert_frame_equal(table, expected)

    var_names = adata.var_names if adata.raw is None else adata.raw.var_names
    assert set(adata.uns["rank_genes_groups"]["names"]["a"]) <= set(var_names)
    assert labels_of(pl.dotplot(adata, show=False)) == labels_of(pl.dotplot(plain, show=False))

    explorers = pl.explore(adata), pl.explore(plain)
    for explorer in explorers:
        explorer.selection = (plain.obs["half"] == "a").to_numpy()
    pd.testing.assert_frame_equal(explorers[0].top_genes(), explorers[1].top_genes())


@pytest.mark.parametrize("form", FORMS)
def test_either_name_colours_and_the_symbol_is_shown(plain, form, tmp_path):
    adata = in_form(plain, form, tmp_path)
    expected = pl.explore(plain, "gene5")._view.shown.values
    for name in ["gene5", IDS[5], f"{IDS[5]}.12"] if form in WITH_IDS else ["gene5"]:
        assert pl.tsne(adata, name, show=False).get_title() == "gene5"
        assert labels_of(pl.dotplot(adata, {"set": [name]}, "half", show=False)) == ["gene5"]
        explorer = pl.explore(adata, name)
        assert explorer.color == "gene5" and list(explorer._view.named_colorings()) == ["gene5"]
        np.testing.assert_allclose(explorer._view.shown.values, expected, rtol=1e-6)
        explorer.selection = np.arange(300) < 9
        with pytest.raises(InputError, match="would hide the gene"):
            explorer.store(name)
    assert '<option value="gene5">' in explorer._view.page_for_notebook()
    with pytest.raises(InputError, match="Did you mean 'gene5'"):
        pl.tsne(adata, "GENE5")


def test_the_users_column_of_var_also_names_the_genes_of_raw(plain, tmp_path):
    adata = in_form(plain, "CELLxGENE", tmp_path)
    adata.var["mine"] = IDS
    assert pl.tsne(adata, IDS[5], gene_symbols="mine", show=False).get_title() == IDS[5]


def test_the_shell_draws_a_gene_by_either_name(plain, tmp_path):
    in_form(plain, "CELLxGENE", tmp_path)
    picture = tmp_path / "map.svg"
    options = {"layer": None, "values": None, "dimensions": (0, 1), "links": False}
    draw_stored(tmp_path / "file.h5ad", picture, [], [f"gene5,{IDS[6]}"], **options)
    assert ">gene5<" in picture.read_text() and ">gene6<" in picture.read_text()


def test_the_report_shows_symbols(plain, tmp_path):
    adata = in_form(plain, "bare raw", tmp_path)
    adata.obsm["X_pca"] = adata.obsm["X_tsne"]
    tl.markers(adata, "half")
    tl.report(adata, tmp_path / "report.html", color=[IDS[7]])
    page = (tmp_path / "report.html").read_text()
    assert "gene5" in page and "Coloured by gene7." in page and "ENSG000" not in page


def test_mitochondrial_genes_of_a_raw_without_columns(plain, tmp_path):
    adata = in_form(plain, "bare raw", tmp_path)
    adata.var["feature_name"] = ["MT-ND1", *SYMBOLS[1:]]
    pp.pca_from_counts(adata, 5, layer="raw", min_counts=0)
    counts = plain.X.toarray()
    shares = counts[:, 0] / counts.sum(axis=1)
    np.testing.assert_allclose(adata.obs["pct_counts_mt"], 100 * shares, rtol=1e-5)


def test_a_shared_symbol_is_refused_and_each_gene_keeps_its_own_row(plain, tmp_path):
    plain.var = pd.DataFrame({"gene_ids": IDS}, ["gene5", *SYMBOLS[1:]])
    twins = [f"gene5_{IDS[0]}", f"gene5_{IDS[5]}"]
    with pytest.raises(InputError, match=f"2 genes are called 'gene5'.*{twins[0]}.*{twins[1]}"):
        pl.tsne(plain, "gene5")
    assert pl.tsne(plain, IDS[5], show=False).get_title() == twins[1]

    tl.markers(plain, "half", save=tmp_path / "markers.csv")
    best = pd.read_csv(tmp_path / "markers.csv").iloc[0]
    assert (best["gene"], best["gene_id"]) == ("gene5", IDS[5])
    assert labels_of(pl.dotplot(plain, n_genes=1, show=False))[:2] == twins


def test_a_column_of_obs_does_not_take_a_genes_title(plain):
    plain.var["gene_ids"] = IDS
    plain.obs["gene5"] = plain.obs["half"]
    assert pl.explore(plain, IDS[5]).color == IDS[5]


def test_a_modalitys_gene_by_either_name(plain, mudata):
    protein = ad.AnnData(np.ones((300, 1)), plain.obs[[]], pd.DataFrame(index=["gene5"]))
    plain.var = pd.DataFrame({"feature_name": SYMBOLS, "mine": np.char.upper(SYMBOLS)}, IDS)
    both = mudata.MuData({"rna": plain, "protein": protein})
    both.obsm["X_tsne"] = plain.obsm["X_tsne"]
    assert np.ptp(pl.explore(both, "gene5")._view.shown.values) == 0  # var_names come first
    assert pl.explore(both, "gene6").color == "gene6"
    assert pl.explore(both, IDS[5]).color == "rna:gene5"
    assert pl.explore(both, "GENE6", gene_symbols="mine").color == "GENE6"


@pytest.mark.parametrize("ending", ["h5ad", "zarr"])
def test_scanpy_finds_our_markers_in_a_copy_of_seuratdisks_file(plain, ending, tmp_path):
    source, copy = as_seuratdisk(plain, tmp_path / "seurat.h5ad"), tmp_path / f"copy.{ending}"
    adata = scale_tsne.read(source)
    assert list(adata.raw.var_names) == SYMBOLS
    tl.markers(adata, "half")
    save_with_input(source, copy, {"uns/rank_genes_groups": adata.uns["rank_genes_groups"]})
    loaded = ad.read_h5ad(copy) if ending == "h5ad" else ad.read_zarr(copy)
    best = loaded.uns["rank_genes_groups"]["names"]["a"][0]
    assert sc.get.obs_df(loaded, [best], use_raw=True).columns.tolist() == ["gene5"]


def test_seuratdisks_file_can_be_saved_after_anndata_loaded_it(plain, tmp_path):
    scale_tsne.write(tmp_path / "new.h5ad", in_form(plain, "SeuratDisk through anndata", tmp_path))
    assert pl.explore(scale_tsne.read(tmp_path / "new.h5ad"), "gene5").color == "gene5"


def test_slices_of_the_census_are_joined_by_id(plain, tmp_path):
    whole = in_form(plain, "Census", tmp_path).to_memory()
    other = whole[150:, ::-1].copy()
    other.obs_names, other.var_names = whole.obs_names[:150], whole.var_names
    whole[:150].copy().write_h5ad(tmp_path / "a.h5ad")
    other.write_h5ad(tmp_path / "b.h5ad")
    joined = scale_tsne.read([tmp_path / "a.h5ad", tmp_path / "b.h5ad"])
    shown = [pl.dotplot(each, ["gene5"], "half", show=False) for each in (joined, plain)]
    np.testing.assert_allclose(*(axes.collections[0].get_sizes() for axes in shown))


def test_spike_ins_change_neither_totals_nor_pcs_nor_markers(plain):
    amounts = np.random.default_rng(0).poisson(200, (300, 5)).astype(np.float32)
    var = pd.DataFrame(index=[f"ERCC-0000{number}" for number in range(5)])
    spikes = ad.AnnData(type(plain.X)(amounts), plain.obs[[]], var)
    spiked = ad.concat([spikes, plain], axis=1, merge="first")
    for adata in (plain, spiked):
        pp.pca_from_counts(adata, 5)
        tl.markers(adata, "half")
    np.testing.assert_array_equal(spiked.obs["total_counts"], plain.obs["total_counts"])
    np.testing.assert_allclose(spiked.obsm["X_pca"], plain.obsm["X_pca"], atol=1e-3)
    names = [each.uns["rank_genes_groups"]["names"].tolist() for each in (plain, spiked)]
    assert names[0] == names[1]
