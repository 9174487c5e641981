"""pl.heatmap, against pandas' medians."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import get_task_stream

import scale_tsne
from scale_tsne import datasets, pl
from scale_tsne._errors import InputError

TYPES = {"CD4 T": [4, 4, 0], "B": [0, 0, 4], "CD8 T": [4, 1, 0], "$rare$": [0, 0, 3]}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def tubes():
    """No cell has CD34, only the rare type has CD123, and pS6 was left out of the map."""
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat([0, 1, 2, 3, -1], [2500, 1500, 900, 10, 90]))
    levels = np.column_stack([list(TYPES.values()), [0, 0, 0, 0], [0, 0, 0, 5]])
    values = np.float32(levels[codes] + rng.normal(0, 0.3, (len(codes), 5)))
    obs = pd.DataFrame(index=np.arange(len(codes)).astype(str))
    obs["leiden"] = pd.Categorical.from_codes(codes, [*TYPES, "unused"])
    obs["pS6"] = np.float32(rng.normal(3 * np.isin(codes, [0, 1]), 0.3))
    var = pd.DataFrame(index=["CD3", "CD4", "CD20", "CD34", "CD123"])
    return ad.AnnData(values, obs, var, uns={"markers_in_obs": ["pS6"]})


def squares(axes):
    rows, columns = (
        [text.get_text() for text in labels]
        for labels in (axes.get_yticklabels(), axes.get_xticklabels())
    )
    values = axes.collections[0].get_array().filled(np.nan)
    return pd.DataFrame(values.reshape(len(rows), -1), rows, columns)


def drawn(adata, *arguments, **options):
    return squares(pl.heatmap(adata, *arguments, show=False, **options))


def cells_of(adata):
    return adata.to_df().join(adata.obs["pS6"])


def medians_of(adata):
    return cells_of(adata).groupby(adata.obs["leiden"].astype(object)).median()


def assert_same(found, expected):
    assert sorted(found.index) == sorted(expected.index)
    assert sorted(found.columns) == sorted(expected.columns)
    np.testing.assert_allclose(found, expected.loc[found.index, found.columns], atol=1e-6)


def test_all_markers_are_scaled_by_their_cells(tubes):
    axes = pl.heatmap(tubes, show=False)
    found, medians, cells = squares(axes), medians_of(tubes), cells_of(tubes)
    low = np.minimum(cells.quantile(0.01).clip(lower=0), medians.min())
    high = np.maximum(cells.quantile(0.99), medians.max())
    assert_same(found, (medians - low) / (high - low))
    assert found["CD34"].max() < 0.3
    assert found["CD123"].round().to_dict() == {"$rare$": 1, "B": 0, "CD4 T": 0, "CD8 T": 0}

    assert found.columns[-1] == "pS6"
    assert abs(found.index.get_loc("CD4 T") - found.index.get_loc("CD8 T")) == 1
    sizes = [text.get_text() for part in axes.figure.axes for text in part.texts]
    shares = {"CD4 T": "50.0% (2,500)", "B": "30.0% (1,500)", "CD8 T": "18.0% (900)"}
    expected = [shares.get(name, "0.2% (10)") for name in found.index]
    assert [text.strip() for text in sizes if "%" in text] == expected
    whole = axes.figure.get_tightbbox()
    assert (whole.p0 >= 0).all() and (whole.p1 <= axes.figure.get_size_inches()).all()


def test_named_markers_keep_their_order_in_other_scales(tubes):
    medians = medians_of(tubes)[["pS6", "CD4", "CD3"]]
    tubes.X = sp.csc_matrix(tubes.X)
    sets = {"state": "pS6", "type": ["CD4", "CD3"]}
    found = drawn(tubes, "leiden", sets, standard_scale=None, dendrogram=False)
    assert (list(found.index), list(found.columns)) == (list(TYPES), list(medians.columns))
    assert_same(found, medians)
    by_marker = (medians - medians.min()) / (medians.max() - medians.min())
    assert_same(drawn(tubes, "leiden", sets, standard_scale="var"), by_marker)
    by_group = medians.apply(lambda row: (row - row.min()) / np.ptp(row.to_numpy()), axis=1)
    assert_same(drawn(tubes, "leiden", sets, standard_scale="group", ax=plt.subplot()), by_group)


def test_a_file_is_read_on_the_workers(tubes, worker_client, tmp_path):
    expected = medians_of(tubes)
    tubes.X = sp.csr_matrix(tubes.X)
    tubes.write_h5ad(tmp_path / "tubes.h5ad")
    stored = scale_tsne.read(tmp_path / "tubes.h5ad")
    with get_task_stream(worker_client) as stream:
        assert_same(drawn(stored, standard_scale=None, client=worker_client), expected)
    assert any(task["key"].startswith("medians") for task in stream.data)


def test_missing_values_and_one_group(tubes):
    tubes.X[::3, 0] = np.nan
    tubes.X[tubes.obs["leiden"] == "B", 1] = np.nan
    assert_same(drawn(tubes, standard_scale=None, values="intensities"), medians_of(tubes))
    tubes.obs["all"] = True
    assert drawn(tubes, "all", "CD20", values="intensities").shape == (1, 1)


def test_counts_are_refused_unless_they_are_said_to_be_intensities():
    counts = datasets.simulated_counts(200, 700)
    for genes in None, ["gene1"]:
        with pytest.raises(InputError, match=r"raw counts.*pl\.dotplot"):
            pl.heatmap(counts, "cell_type", genes)
    assert list(drawn(counts, "cell_type", ["gene1"], values="intensities")) == ["gene1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "Leiden"}, "Did you mean 'leiden'"),
        ({"groupby": ["CD3", "CD4"], "var_names": "leiden"}, "then markers as `var_names`"),
        ({"var_names": "cd20"}, "Did you mean 'CD20'"),
        ({"standard_scale": "obs"}, "should be 'cells'"),
        ({"cmap": "virdis"}, "Did you mean 'viridis'"),
        ({"memory": "100MB"}, "need a budget of at least"),
    ],
)
def test_bad_arguments_are_refused_before_a_figure_opens(tubes, options, message):
    with pytest.raises(InputError, match=message):
        pl.heatmap(tubes, **options)
    assert not plt.get_fignums()


def test_a_gate_on_real_b_cells_shows_their_markers(shared_data):
    files = sorted((shared_data / "bcr_xl").glob("*patient1_*.fcs"))
    adata = scale_tsne.read(files, cofactor=5, columns=["CD*", "IgM", "HLA-DR"])
    adata.obs["is_b"] = np.ravel(adata[:, "CD20"].to_memory().X) > 3
    found = drawn(adata, "is_b")
    assert found.shape == (2, 24)
    assert {"CD20", "HLA-DR"} <= set((found.loc["True"] - found.loc["False"]).nlargest(4).index)
