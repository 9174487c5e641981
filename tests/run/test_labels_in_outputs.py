"""CSV and FCS output with any column of obs, and FCS from any input, as flowio reads it."""

import shutil
from pathlib import Path

import anndata as ad
import flowio
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from step_tools import says

import scale_tsne
from scale_tsne._io.saving import fcs_values

N_CELLS = 60
MARKERS = ["CD3", "CD4,CD8", "CD19"]


@pytest.fixture
def adata(cli, monkeypatch):
    monkeypatch.setattr(fcs_values, "_VALUES_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    obs = pd.DataFrame(
        {
            "sample": pd.Categorical(rng.choice(["b/1", "a"], N_CELLS), ["b/1", "unused", "a"]),
            "type": pd.Categorical(rng.choice(["T, naive", "=B", None], N_CELLS)),
            "donor": rng.choice([101, 1015], N_CELLS),
            "is_ill": rng.random(N_CELLS) < 0.5,
            "tSNE_1": rng.random(N_CELLS, np.float32),
        },
        index=[f"cell{number}" for number in range(N_CELLS)],
    )
    values = rng.normal(size=(N_CELLS, 3)).astype(np.float32)
    adata = ad.AnnData(values, obs, pd.DataFrame(index=MARKERS))
    adata.obsm["X_tsne"] = rng.normal(size=(N_CELLS, 2)).astype(np.float32)
    scale_tsne.write("study.h5ad", adata)
    return adata


def read_fcs(path):
    file = flowio.FlowData(str(path))
    return pd.DataFrame(file.as_array(preprocess=False), columns=file.pnn_labels), file.text


def labels_in(events, keywords, channel, keyword=None):
    numbers = events[channel].fillna(0).astype(int)
    return [keywords.get(f"scale_tsne_{keyword or channel}_{number}") for number in numbers]


def as_texts(column):
    return [None if pd.isna(value) else str(value) for value in column]


def test_a_csv_carries_the_columns_that_are_asked_for(cli, adata):
    asked = ["type", "donor", "is_ill", "tSNE_1"]
    assert "map is kept" in cli("embed study.h5ad -o shell.csv --obs", ",".join(asked)).out
    Path("flow.yaml").write_text(
        f"version: 1\ninput: study.h5ad\noutput: {{path: flow.csv, obs: {asked}}}"
    )
    cli("run flow.yaml")
    scale_tsne.write("python.csv", adata, obs=asked)
    assert len({Path(f"{name}.csv").read_text() for name in ("shell", "flow", "python")}) == 1

    cells = pd.read_csv("shell.csv", index_col=0)
    assert as_texts(cells["type"].replace("'=B", "=B")) == as_texts(adata.obs["type"])
    assert cells["donor"].equals(adata.obs["donor"]) and cells["is_ill"].equals(adata.obs["is_ill"])
    np.testing.assert_allclose(cells[["tSNE_1", "tSNE_2"]], adata.obsm["X_tsne"], 1e-6)
    np.testing.assert_allclose(cells["obs_tSNE_1"], adata.obs["tSNE_1"], 1e-6)
    assert list(pd.read_csv("shell.loupe_groups.csv")) == ["Barcode", *asked[:3]]


def test_a_small_output_of_some_cells_carries_them(cli, adata):
    cli("embed study.h5ad -o s.h5ad --small --obs type,donor --cells sample=a --perplexity 3",
        "--max-iter 5")  # fmt: skip
    small, chosen = ad.read_h5ad("s.h5ad").obs, adata.obs[adata.obs["sample"] == "a"]
    assert as_texts(small["type"]) == as_texts(chosen["type"])
    assert small["donor"].to_dict() == chosen["donor"].to_dict()


@pytest.mark.parametrize(
    ("name", "form"),
    [("in.h5ad", np.asarray), ("in.h5ad", sp.csc_matrix), ("in.zarr", sp.csr_matrix)],
)
def test_a_saved_study_becomes_fcs_with_its_stored_map(cli, adata, name, form):
    values = adata.X
    adata.X = form(values)
    scale_tsne.write(name, adata)
    said = cli("embed", name, "-o out.fcs --obs type,donor,sample").out
    assert "the 3 features, with the values that X holds" in said
    events, keywords = read_fcs("out.fcs")
    np.testing.assert_array_equal(events[["CD3", "CD4_CD8", "CD19"]], values)
    np.testing.assert_array_equal(events[["tSNE_1", "tSNE_2"]], adata.obsm["X_tsne"])
    np.testing.assert_array_equal(events["donor"], adata.obs["donor"])
    assert labels_in(events, keywords, "type") == as_texts(adata.obs["type"])
    samples = as_texts(adata.obs["sample"])
    assert labels_in(events, keywords, "SampleID", "sample") == samples
    assert labels_in(events, keywords, "sample", "obs_sample") == samples
    np.testing.assert_array_equal(scale_tsne.read("out.fcs", cofactor=0).X, values)


def test_a_folder_gets_a_file_for_each_sample(adata):
    adata.X = adata.X.astype(np.float64) / 3
    for _ in range(2):
        scale_tsne.write("tubes/", adata)
    assert {path.name for path in Path("tubes").iterdir()} == {"a.fcs", "b_1.fcs"}
    events, _ = read_fcs("tubes/b_1.fcs")
    of_sample = adata[adata.obs["sample"] == "b/1"]
    np.testing.assert_array_equal(events.iloc[:, :3], of_sample.X)
    np.testing.assert_array_equal(events[["tSNE_1", "tSNE_2"]], of_sample.obsm["X_tsne"])


def test_a_table_becomes_fcs(cli, adata):
    adata.to_df().assign(type=adata.obs["type"]).to_csv("in.csv")
    cli("embed in.csv -o out.fcs --obs type --max-iter 5 --perplexity 3")
    events, keywords = read_fcs("out.fcs")
    np.testing.assert_array_equal(events.iloc[:, :3], adata.X)
    assert labels_in(events, keywords, "type") == as_texts(adata.obs["type"])


def test_of_many_genes_only_the_antibodies_become_channels(adata):
    counts = ad.AnnData(sp.csr_matrix(np.random.default_rng(0).poisson(1, (N_CELLS, 600))))
    counts.obsm["X_tsne"] = adata.obsm["X_tsne"]
    with says("600 features are too many"):
        scale_tsne.write("genes.fcs", counts)
    assert list(read_fcs("genes.fcs")[0]) == ["tSNE_1", "tSNE_2", "SampleID"]
    counts.var_names = [*(f"gene{number}" for number in range(598)), "CD3", "CD19"]
    counts.var["feature_types"] = ["Gene Expression"] * 598 + ["Antibody Capture"] * 2
    scale_tsne.write("both.fcs", counts)
    events, _ = read_fcs("both.fcs")
    assert list(events) == ["CD3", "CD19", "tSNE_1", "tSNE_2", "SampleID"]
    np.testing.assert_array_equal(events[["CD3", "CD19"]], counts.X[:, -2:].toarray())


def test_a_named_cytometry_study_goes_back_onto_its_tubes(cli):
    rng = np.random.default_rng(0)
    raw = rng.lognormal(5, 1, (2, 30, 4)).astype(np.float32)
    Path("raw").mkdir()
    for name, events in zip("ab", raw, strict=True):
        with Path(f"raw/{name}.fcs").open("wb") as file:
            flowio.create_fcs(file, events.ravel(), ["FSC-A", "CD3", "CD4", "CD8"])
    study = scale_tsne.read("raw/*.fcs", cofactor=150, exclude_columns=["CD8"])
    study.obsm["X_tsne"] = rng.normal(size=(60, 2)).astype(np.float32)
    study.obs["leiden"] = pd.Categorical(rng.choice(["0", "1"], 60))
    scale_tsne.tl.annotate(study, {"0": "T", "1": "B"})
    scale_tsne.write("study.h5ad", study[5:])

    cli("embed study.h5ad -o named.fcs")
    events, keywords = read_fcs("named.fcs")
    np.testing.assert_array_equal(events.iloc[:, :4], raw.reshape(60, 4))
    np.testing.assert_array_equal(events[["tSNE_1", "tSNE_2"]][5:], study.obsm["X_tsne"][5:])
    assert labels_in(events, keywords, "annotation") == [None] * 5 + [*study.obs["annotation"][5:]]
    assert "is an input" in cli("embed study.h5ad -o raw/", status=2).err

    shutil.move("raw", "moved")
    assert "we did not write" in cli("embed study.h5ad -o moved/", status=2).err
    assert "a.fcs is no longer there" in cli("embed study.h5ad -o named.fcs").out
    events, keywords = read_fcs("named.fcs")
    np.testing.assert_allclose(
        events.iloc[:, :3], np.arcsinh(raw.reshape(60, 4)[5:, 1:] / 150), 1e-5
    )
    assert labels_in(events, keywords, "annotation") == list(study.obs["annotation"][5:])
