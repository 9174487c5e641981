"""A table of names for clusters, from the shell, a workflow and Python."""

from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import scale_tsne
from scale_tsne import tl

NAMES = {"0": "T cells", "1": "NA", "2": "T cells", "3": "δ, rare"}
TABLE = 'leiden,annotation\n0,T cells\n1,NA\n2,T cells\n3,"δ, rare"\n'
NAME = "embed study.h5ad --in-place --names names.csv"


@pytest.fixture(scope="module")
def clustered():
    rng = np.random.default_rng(0)
    kind = rng.permutation(np.arange(120) % 4)
    values = 10 * np.eye(4, 6)[kind] + rng.normal(size=(120, 6))
    adata = ad.AnnData(values.astype(np.float32), {"kind": pd.Categorical(kind.astype(str))})
    tl.leiden(adata, 0.1, progress=False)
    tl.tsne(adata, max_iter=5, perplexity=5, progress=False)
    assert list(adata.obs["leiden"].cat.categories) == list(NAMES)
    return adata


@pytest.fixture
def adata(clustered):
    return clustered.copy()


@pytest.fixture
def study(cli, adata):
    scale_tsne.write("study.h5ad", adata)
    Path("names.csv").write_text(TABLE, encoding="utf-8")
    return adata


def names_in(adata, column="annotation"):
    return [name if isinstance(name, str) else None for name in adata.obs[column]]


def expected(adata, names, column="leiden"):
    return [names.get(label) for label in adata.obs[column]]


def test_names_go_into_a_saved_study_and_can_be_corrected(cli, study):
    assert "The stored map is kept" in cli(NAME).out
    saved = ad.read_h5ad("study.h5ad")
    assert names_in(saved) == expected(study, NAMES)
    assert list(saved.obs["annotation"].cat.categories) == ["T cells", "NA", "δ, rare"]
    np.testing.assert_array_equal(saved.obsm["X_tsne"], study.obsm["X_tsne"])

    Path("names.csv").write_text("0,B cells\n1,NK\n")
    assert "No name was given for '2', '3'; 60 cells have no name" in cli(NAME).out
    saved = ad.read_h5ad("study.h5ad")
    assert names_in(saved) == expected(study, {"0": "B cells", "1": "NK"})
    assert list(saved.obs["annotation"].cat.categories) == ["B cells", "NK"]


def test_no_counts_are_read(cli):
    counts = scale_tsne.datasets.simulated_counts(100, 80)
    tl.leiden(counts, progress=False)
    tl.tsne(counts, max_iter=5, perplexity=5, progress=False)
    counts.write_h5ad("study.h5ad", compression="gzip")
    with h5py.File("study.h5ad", "r+") as file:
        file["X/data"].id.write_direct_chunk((0,), b"cannot be unpacked")
    Path("names.csv").write_text("0,T\n")
    cli(NAME)


def test_names_of_the_user_are_replaced_only_on_request(cli, study):
    own = {"0": "mine", "3": "also mine"}
    study.obs["annotation"] = pd.Categorical(expected(study, own))
    scale_tsne.write("study.h5ad", study)
    before = Path("study.h5ad").read_bytes()
    assert "--names-replace" in cli(NAME, status=2).err
    assert "--names-replace" in cli(NAME, "--leiden 0.1", status=2).err
    assert "--names-replace" in cli("embed study.h5ad --names names.csv -o o.h5ad", status=2).err
    assert Path("study.h5ad").read_bytes() == before

    for name in ("B", "corrected"):
        Path("names.csv").write_text(f"1,{name}\n")
        cli(NAME)
        assert names_in(ad.read_h5ad("study.h5ad")) == expected(study, own | {"1": name})
    Path("names.csv").write_text("0,T\n")
    cli(NAME, status=2)
    cli(NAME, "--names-replace")
    assert names_in(ad.read_h5ad("study.h5ad")) == expected(study, own | {"0": "T"})


def test_names_from_the_explorer_outlast_a_corrected_table(adata):
    tl.annotate(adata, {0: "T", 1: "B"})
    explorer = scale_tsne.pl.explore(adata)
    explorer.selection = adata.obs["leiden"] == "3"
    explorer.name("rare")
    colors = dict(zip(["T", "B", "rare"], adata.uns["annotation_colors"], strict=True))
    reordered = adata[::-1].copy()
    tl.annotate(reordered, {0: "NK", 1: "B"})
    assert names_in(reordered) == expected(reordered, {"0": "NK", "1": "B", "3": "rare"})
    names = reordered.obs["annotation"].cat.categories
    now = dict(zip(names, reordered.uns["annotation_colors"], strict=True))
    assert (now["B"], now["rare"]) == (colors["B"], colors["rare"])

    explorer.selection = adata.obs_names == adata.obs_names[adata.obs["leiden"] == "1"][0]
    explorer.name("plasma", replace=True)
    with pytest.raises(ValueError, match="1 of these cells have another name there"):
        tl.annotate(adata, {0: "T", 1: "B"})


def test_one_job_clusters_names_and_marks(cli, study):
    del study.obs["leiden"], study.uns["leiden"]
    scale_tsne.write("in.h5ad", study)
    cli("embed in.h5ad -o o.h5ad --leiden 0.1 --names names.csv --markers m.csv",
        "--markers-groupby annotation")  # fmt: skip
    saved = ad.read_h5ad("o.h5ad")
    assert names_in(saved) == expected(saved, NAMES)
    assert set(pd.read_csv("m.csv", keep_default_na=False)["cluster"]) == set(NAMES.values())


def test_a_changed_table_is_a_changed_input(cli, study):
    Path("flow.yaml").write_text("version: 1\ninput: study.h5ad\nnames: names.csv\noutput: o.h5ad")
    cli("run flow.yaml")
    assert "nothing to do" in cli("run flow.yaml").out
    Path("names.csv").write_text("0,B\n")
    cli("run flow.yaml")
    assert names_in(ad.read_h5ad("o.h5ad")) == expected(study, {"0": "B"})


def test_the_table_is_no_output_and_its_flags_need_it(cli, study):
    assert "is an input" in cli(NAME, "--markers names.csv", status=2).err
    said = cli("embed study.h5ad --in-place --names-groupby leiden", status=2).err
    assert "--names-groupby needs --names" in said


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.partition("\n")[2],
        "\ufeffCluster;Cell type\r\n0;T cells\r\n1;NA\r\n\r\n2; T  cells \r\n3;δ, rare\r\n;\r\n",
        "Names, second try\n\ncluster\tname\n0.0\tT cells\n1.0\tNA\n02\tT cells\n3\tδ, rare\n",
        ',Leiden,annotation\n0,3,"δ, rare"\n1,1,NA\n2,2,T cells\n3,0,T cells\n',
        '"cluster" "name"\n"1" "0" "T cells"\n"2" "1" "NA"\n"3" "2" "T cells"\n"4" "3" "δ, rare"',
        "name;leiden\nT cells;0\nNA;1\nT cells;2\nδ, rare;3\n",
        ',0\n0,T cells\n1,NA\n2,T cells\n3,"δ, rare"\n',
        "cluster;gene;name\n0;CD3D;T cells\n0;IL7R;\n1;X;NA\n2;CD8A;T cells\n3;TRDC;δ, rare\n",
    ],
)
def test_tables_as_people_save_them(adata, tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    tl.annotate(adata, tmp_path / "names.csv")
    assert names_in(adata) == expected(adata, NAMES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,T\n7,B\n", "has no cluster '7'"),
        ("0,T\n0,B\n", "named both 'T' and 'B'"),
        ("0,T\n0.0,B\n", "named both 'T' and 'B'"),
        ("0,T cells\n1,T Cells\n", "Spell them alike"),
        ("0,T\n,B\n", "Row 2 has a name and no cluster"),
        ("0,T\n1,B, naive\n2,NK\n", "Row 2 has more fields"),
        ("T\nB\nNK\nrare\n", "only one column"),
        ("leiden,annotation\n0,\n", "No cluster is given a name"),
        ("leiden_2,annotation\n0,T\n", r"obs\['leiden_2'\], which is not there"),
        ("cluster,first,second\n0,T,B\n", "Keep only those two columns"),
        ("leiden,annotation\n0,0,CD4\n0,1,CD8\n", "has no cluster '0,0', '0,1'"),
    ],
)
def test_bad_tables_are_refused(adata, tmp_path, text, message):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        tl.annotate(adata, tmp_path / "names.csv")
    assert "annotation" not in adata.obs


def test_of_several_clusterings_none_is_guessed(adata, tmp_path):
    tl.leiden(adata, 3, key_added="fine", progress=False)
    with pytest.raises(ValueError, match="'leiden' or 'fine'"):
        tl.annotate(adata, NAMES)
    tl.annotate(adata, {"5": "B"})
    assert names_in(adata) == expected(adata, {"5": "B"}, "fine")

    (tmp_path / "names.csv").write_text("kind,name\n1,T\n")
    named = tl.annotate(adata, tmp_path / "names.csv", key_added="coarse", copy=True)
    assert names_in(named, "coarse") == expected(adata, {"1": "T"}, "kind")
    assert "coarse" not in adata.obs
