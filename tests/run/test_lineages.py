"""One lineage's clusters, on its own PCs, beside the study's."""

import copy
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import scale_tsne
from scale_tsne import pp, tl
from scale_tsne._study.current import why_stale
from scale_tsne._study.records.reading import our_records
from scale_tsne._study.study import Study

LINEAGE = ("leiden", ["0"])
SLOW = pytest.mark.slow


@pytest.fixture(scope="module")
def finished():
    adata = scale_tsne.datasets.simulated_counts(400, 120, n_batches=2)
    pp.pca_from_counts(adata, 8, n_top_genes=60, correct="batch", progress=False)
    tl.leiden(adata, 0.2, progress=False)
    tl.markers(adata, "leiden", progress=False)
    tl.tsne(adata, max_iter=5, perplexity=5, progress=False)
    return adata


@pytest.fixture
def study(cli, finished):
    scale_tsne.write("study.h5ad", finished)
    return copy.deepcopy(finished)


def by_hand(adata, **recipe):
    """The lineage as an object of its own, as the manual does it."""
    inside = adata.obs["leiden"] == "0"
    part = adata[inside].copy()
    pp.pca_from_counts(part, progress=False, **recipe)
    tl.leiden(part, progress=False)
    assert part.obs["leiden"].nunique() > 1
    joined = adata.obs["leiden"].astype(str)
    joined[inside] = "0," + part.obs["leiden"].astype(str)
    return joined.tolist()


@pytest.fixture(scope="module")
def joined(finished):
    return by_hand(finished)


def assert_only_gained_clusters(after, before):
    assert set(after.uns) == {*before.uns, "leiden_R"}
    pd.testing.assert_frame_equal(after.obs.drop(columns="leiden_R"), before.obs)
    pd.testing.assert_frame_equal(after.var, before.var)
    assert set(after.obsm) == set(before.obsm) and set(after.obsp) == set(before.obsp)
    for key in before.obsm:
        np.testing.assert_array_equal(after.obsm[key], before.obsm[key])
    assert not (after.obsp["connectivities"] != before.obsp["connectivities"]).nnz
    study = Study(after)
    assert not [key for key, record in our_records(study) if why_stale(study, record)]


def test_python_gives_the_lineage_its_own_pcs_and_leaves_the_study(study, finished, joined):
    tl.leiden(study, restrict_to=("leiden", [0]))
    assert study.obs["leiden_R"].tolist() == joined
    assert list(study.obs["leiden_R"].cat.categories[:2]) == ["0,0", "0,1"]
    assert_only_gained_clusters(study, finished)
    tl.leiden(study, restrict_to=LINEAGE, neighbors_key="neighbors", key_added="cut")
    assert study.obs["cut"].tolist() != joined


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("embed study.h5ad --in-place --leiden-restrict-to leiden=0", marks=SLOW),
        "embed study.h5ad --in-place --cells leiden=0 --counts --leiden 1",
        pytest.param("run flow.yaml", marks=SLOW),
    ],
)
def test_the_shell_and_a_workflow_give_the_same(cli, study, joined, command):
    Path("flow.yaml").write_text(
        "version: 1\ninput: study.h5ad\noutput: {in_place: true}\n"
        "leiden: {restrict_to: {column: leiden, values: 0}}"
    )
    before = ad.read_h5ad("study.h5ad")
    cli(command)
    saved = ad.read_h5ad("study.h5ad")
    assert saved.obs["leiden_R"].tolist() == joined
    assert_only_gained_clusters(saved, before)


@SLOW
def test_options_of_the_pcs_are_the_lineages(cli, study):
    before = ad.read_h5ad("study.h5ad")
    cli(
        "embed study.h5ad -o o.h5ad --leiden-restrict-to leiden=0 --counts --n-comps 3 --no-correct"
    )
    saved = ad.read_h5ad("o.h5ad")
    assert saved.obs["leiden_R"].tolist() == by_hand(study, n_comps=3, correct=False)
    assert_only_gained_clusters(saved, before)


def test_a_map_of_some_cells_blanks_neither_clusters_nor_names(cli, study, joined):
    study.obs["annotation"] = pd.Categorical(np.where(study.obs["leiden"] == "1", "B", None))
    study.uns["annotation_colors"] = ["#123456"]
    scale_tsne.write("study.h5ad", study)
    Path("names.csv").write_text("0,0,naive\n")
    cli(
        "embed study.h5ad -o o.h5ad --cells leiden=0 --counts --leiden 1 --names names.csv",
        "--max-iter 5 --perplexity 5",
    )
    saved = ad.read_h5ad("o.h5ad")
    obs, colors = saved.obs, saved.uns["annotation_colors"]
    assert dict(zip(obs["annotation"].cat.categories, colors, strict=True))["B"] == "#123456"
    assert obs["leiden"].tolist() == study.obs["leiden"].tolist()
    assert obs["leiden_R"].tolist() == joined
    assert obs["annotation"].eq("B").equals(obs["leiden"] == "1")
    assert obs["annotation"].eq("naive").equals(obs["leiden_R"] == "0,0")


def test_the_joined_column_is_marked_and_its_names_add_to_the_studys(cli, study, joined):
    Path("all.csv").write_text("leiden,annotation\n0,T\n1,B\n")
    Path("t.csv").write_text('cluster,name\n"0,0",naive\n0,1,memory\n')
    cli("embed study.h5ad --in-place --leiden-restrict-to leiden=0 --markers m.csv --names all.csv")
    assert set(pd.read_csv("m.csv", dtype=str)["cluster"]) == set(joined)
    cli("embed study.h5ad --in-place --names t.csv")
    obs = ad.read_h5ad("study.h5ad").obs
    of_study = obs["leiden"].astype(str).map({"0": "T", "1": "B"})
    names = obs["leiden_R"].astype(str).map({"0,0": "naive", "0,1": "memory"}).fillna(of_study)
    assert obs["annotation"].astype(object).fillna("").tolist() == names.fillna("").tolist()


def nested_types(n_columns):
    """Two lineages. The first has two types, which differ little beside the noise of the second."""
    rng = np.random.default_rng(0)
    kind = np.repeat([0, 1, 2], [60, 60, 120])
    values = rng.normal(size=(240, n_columns))
    values[kind < 2] *= 0.1
    values[kind == 1, 0] += 1
    values[kind == 2] += 5
    obs = {"lineage": np.where(kind < 2, "T", "B"), "batch": np.tile(["a", "b"], 120)}
    return ad.AnnData(values.astype(np.float32), obs), kind


@pytest.mark.parametrize(
    ("n_columns", "basis"),
    [(6, "a neighbour graph of their own"), (60, "their own PCs, corrected for 'batch'")],
)
def test_values_that_are_no_counts(n_columns, basis):
    adata, kind = nested_types(n_columns)
    tl.tsne(adata, correct="batch", max_iter=5, perplexity=5, progress=False)
    before = {key: value.copy() for key, value in adata.obsm.items()}
    tl.leiden(adata, 0.1, restrict_to=("lineage", "T"))
    assert adjusted_rand_score(adata.obs["leiden_R"], kind) == 1
    assert basis in adata.uns["leiden_R"]["methods"][0]
    np.testing.assert_equal(dict(adata.obsm), before)
    assert not adata.obsp


def test_another_tools_graph_is_cut_as_in_scanpy():
    adata, _ = nested_types(6)
    halves = np.arange(240) % 2
    graph = sp.csr_matrix((halves[:, None] == halves).astype(np.float32) - np.eye(240))
    adata.obsp["connectivities"] = adata.obsp["distances"] = graph
    adata.uns["neighbors"] = {"params": {"bbknn": True}}
    tl.leiden(adata, restrict_to=("lineage", ["T"]))
    assert adjusted_rand_score(adata.obs["leiden_R"][:120], halves[:120]) == 1


@SLOW
def test_a_lineage_on_workers(study, joined, worker_client):
    adata = scale_tsne.read("study.h5ad")
    tl.leiden(adata, restrict_to=LINEAGE, client=worker_client)
    assert adjusted_rand_score(adata.obs["leiden_R"], joined) > 0.99


@SLOW
def test_a_lineage_of_new_pcs_leaves_their_checkpoint(cli, study):
    line = "embed study.h5ad -o o.h5ad --counts --max-iter 5 --checkpoint work"
    cli(line, "--leiden-restrict-to leiden=0")
    assert ad.read_h5ad("o.h5ad").obs["leiden_R"].nunique() > study.obs["leiden"].nunique()


def test_a_lineage_that_is_not_there_is_refused(cli, study):
    line = "embed study.h5ad --in-place --leiden-restrict-to"
    assert "No cell has '99'" in cli(line, "leiden=99", status=2).err
    assert "--leiden-restrict-to takes KEY=VALUE" in cli(line, "0", status=2).err
    with pytest.raises(ValueError, match="a column and its values"):
        tl.leiden(study, restrict_to="leiden")
