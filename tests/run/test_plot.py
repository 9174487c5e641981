"""What `scale-tsne plot` draws beside a plain map."""

import re
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream

from scale_tsne import datasets, pl, tl
from scale_tsne._display.pictures import colors, figure
from scale_tsne._errors import InputError


def texts(name):
    return re.findall(r">([^<>]+)</text>", Path(name).read_text())


@pytest.fixture
def tubes(tmp_path):
    rng = np.random.default_rng(0)
    codes = np.arange(180) % 3
    obs = pd.DataFrame(index=np.arange(180).astype(str))
    obs["leiden"] = pd.Categorical.from_codes(codes, ["T", "B", "NK"])
    obs["sample"] = pd.Categorical([f"tube{row // 10}" for row in range(180)])
    obs["day"] = np.arange(180) // 90
    obs["pS6"] = np.float32(codes + rng.normal(size=180))
    values = np.float32(4 * np.eye(3)[codes] + rng.normal(size=(180, 3)))
    var = pd.DataFrame(index=["CD3", "CD19,CD20", "CD56"])
    adata = ad.AnnData(
        values, obs, var, {"markers_in_obs": ["pS6"]}, obsm={"X_tsne": values[:, :2]}
    )
    adata.write_h5ad(tmp_path / "tubes.h5ad")
    return adata


def test_the_heatmap_is_pythons(cli, tubes, tmp_path, worker_client):
    before = (tmp_path / "tubes.h5ad").read_bytes()
    with get_task_stream(worker_client) as stream:
        cli(
            "plot tubes.h5ad --heatmap leiden -o a.svg --scheduler", worker_client.scheduler.address
        )
    assert any(task["key"].startswith("medians") for task in stream.data)
    pl.heatmap(tubes, show=False, save="b.svg")
    plt.close("all")
    assert texts("a.svg") == texts("b.svg") and "pS6" in texts("a.svg")
    fills = [re.findall(r"fill: #\w+", Path(name).read_text()) for name in ("a.svg", "b.svg")]
    assert fills[0] == fills[1]

    cli("plot tubes.h5ad --heatmap day --genes pS6,CD3 --genes CD19,CD20 -o c.svg")
    assert texts("c.svg")[:3] == ["pS6", "CD3", "CD19,CD20"]
    assert (tmp_path / "tubes.h5ad").read_bytes() == before


def test_the_dot_plot_takes_stored_markers_or_finds_them(cli):
    counts = datasets.simulated_counts(300, 40)
    counts.obs["first"] = counts.obs["cell_type"] == counts.obs["cell_type"].iloc[0]
    counts.obs["named"] = counts.obs["cell_type"].cat.rename_categories(lambda name: f"my {name}")
    tl.markers(counts, "cell_type", key_added="of_types")
    counts.write_h5ad("counts.h5ad")
    tl.markers(counts, "first")
    for column, key in ("named", "of_types"), ("first", "rank_genes_groups"):
        said = cli(f"plot counts.h5ad --dotplot {column} -o a.svg").out
        assert ("found now" in said) == (column == "first")
        pl.dotplot(counts, groupby=column, key=key, show=False, save="b.svg")
        assert texts("a.svg") == texts("b.svg")
    plt.close("all")
    refusal = cli("plot counts.h5ad --heatmap named -o a.png", status=2).err
    assert "Use --dotplot" in refusal and "--values intensities" in refusal


def test_a_panel_for_each_value(cli, tubes):
    cli("plot tubes.h5ad --split day --color leiden -o a.svg")
    found = texts("a.svg")
    assert {"leiden, day: 0", "leiden, day: 1"} < set(found)
    assert (found.count("90 cells"), found.count("NK")) == (2, 1)


def test_many_panels_are_small_and_none_is_lost(tubes, monkeypatch):
    monkeypatch.setattr(colors, "LEGEND_LIMIT", 5)
    tubes.obs.loc["0", "sample"] = np.nan
    tubes.obsm["X_tsne"][11] = np.nan
    panels = pl.tsne(tubes, "leiden", split="sample", show=False)
    plt.close("all")
    names = [axes.get_title().split()[-1] for axes in panels]
    assert names == [*tubes.obs["sample"].cat.categories, "NA"]
    assert len({axes.axis() for axes in panels}) == 1
    assert panels[1].texts[0].get_text() == "9 cells\n1 without a place"

    image = panels[-1].images[0]
    pixels = np.asarray(image.get_array())
    assert len(pixels) < 1000
    left, right, bottom, _ = image.get_extent()
    rows, columns = np.nonzero((pixels[..., 3] > 0) & (pixels[..., :3] != 228).any(axis=2))
    middle = (np.mean([columns, rows], axis=1) + 0.5) * (right - left) / len(pixels)
    np.testing.assert_allclose(np.add(middle, (left, bottom)), tubes.obsm["X_tsne"][0], atol=0.03)

    monkeypatch.setattr(figure, "_MOST_SPLITS", 18)
    with pytest.raises(InputError, match="would make 19 panels"):
        pl.tsne(tubes, split="sample")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--heatmap leidn -o a.png", "Did you mean 'leiden'"),
        ("--heatmap pS6 -o a.png", "--heatmap pS6 holds amounts"),
        ("--heatmap leiden --genes CD4 -o a.png", "'CD4' is no gene"),
        ("--heatmap leiden --dotplot leiden -o a.png", "--dotplot does not go with --heatmap"),
        ("--dotplot leiden --color CD3 -o a.png", "--color does not go with --dotplot"),
        ("--heatmap leiden -o a.html", "Only a map can be a page"),
        ("--heatmap leiden --memory 100MB -o a.png", "Raise --memory"),
        ("--genes CD3 -o a.png", "--genes needs --heatmap or --dotplot"),
        ("--split samples -o a.png", "Did you mean 'sample'"),
        ("--split pS6 -o a.png", "--split pS6 holds amounts"),
        ("--split sample -o a.html", "For --split, end"),
    ],
)
def test_refusals_name_the_flags(cli, tubes, flags, message, tmp_path):
    assert message in cli("plot tubes.h5ad", flags, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["tubes.h5ad"]
