"""What happens around a run never costs a finished map, attaches it to other cells, or replaces
other work.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from workflow_tools import watch_reports, write_cells

import scale_tsne
from scale_tsne._run import results as outputs

EMBED = "embed in.h5ad -q --max-iter 30"
OUTPUTS = ["-o out.h5ad", "--in-place", "-o out.csv", "-o out.h5ad --small"]


@pytest.fixture
def cells(cli):
    write_cells("in.h5ad")
    return anndata.read_h5ad("in.h5ad")


@pytest.fixture
def expected(cli, cells):
    cli(EMBED, "-o expected.csv")
    return read_map("expected.csv")


def read_map(path):
    if path.endswith(".csv"):
        return pd.read_csv(
            path, index_col=0, dtype={"tSNE_1": np.float32, "tSNE_2": np.float32}
        ).T.to_dict("list")
    adata = anndata.read_h5ad(path)
    return dict(zip(adata.obs_names, adata.obsm["X_tsne"].tolist(), strict=True))


def rescued(line):
    return read_map(re.search(r"safe in (.*\.h5ad)", line)[1])


def as_the_descent_ends(monkeypatch, action):
    waiting = [action]

    def once(stage, done, total):
        if stage == "layout" and done == total and waiting:
            waiting.pop()()

    watch_reports(monkeypatch, once)


@pytest.mark.parametrize("output", OUTPUTS)
def test_an_input_rewritten_in_another_order_gets_no_map(cli, cells, expected, monkeypatch, output):
    as_the_descent_ends(monkeypatch, lambda: cells[::-1].copy().write_h5ad("in.h5ad"))
    line = cli(EMBED, output, status=1).err
    assert "was rewritten during the run" in line and rescued(line) == expected
    assert (
        not list(Path().glob("out.[ch][s5]*")) and "X_tsne" not in anndata.read_h5ad("in.h5ad").obsm
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, sp.csc_matrix])
def test_other_values_under_the_same_names_get_no_map(cli, cells, monkeypatch, form):
    values, cells.X = cells.X, form(cells.X)
    cells.write_h5ad("in.h5ad")
    cells.X = form(np.vstack([values[:250], values[:249:-1]]))
    as_the_descent_ends(monkeypatch, lambda: cells.write_h5ad("in.h5ad"))
    assert "was rewritten" in cli(EMBED, "--in-place", status=1).err


def test_a_map_that_another_run_adds_meanwhile_is_kept(cli, cells, monkeypatch):
    as_the_descent_ends(monkeypatch, lambda: cli(EMBED, "--in-place --key-added other"))
    cli(EMBED, "--in-place")
    assert set(anndata.read_h5ad("in.h5ad").obsm) == {"X_tsne", "other"}


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_moved_input_costs_no_map(cli, expected, monkeypatch, output):
    as_the_descent_ends(monkeypatch, lambda: Path("in.h5ad").rename("moved.h5ad"))
    if output in OUTPUTS[:2]:  # these hold the input too
        assert rescued(cli(EMBED, output, status=1).err) == expected
    else:
        cli(EMBED, output)
        assert read_map(output.split()[1]) == expected


@pytest.mark.parametrize(
    ("error", "status"), [(MemoryError, 1), (ZeroDivisionError, 1), (KeyboardInterrupt, 130)]
)
def test_any_failure_after_the_descent_saves_the_map(cli, expected, monkeypatch, error, status):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(outputs, "save_with_input", fail)
    assert rescued(cli(EMBED, "-o out.h5ad", status=status).err) == expected


@pytest.mark.parametrize("key", ["X_pca", "neighbors", "pca", "X_umap"])
def test_a_map_replaces_only_a_map(cli, cells, key):
    cells.obsm.update(X_pca=cells.X[:, :5], X_umap=cells.X[:, :2])
    cells.uns.update(neighbors={"params": {"n_neighbors": 15}}, pca={"variance": np.ones(5)})
    cells.write_h5ad("in.h5ad")
    before = Path("in.h5ad").read_bytes()
    assert "no t-SNE map" in cli(EMBED, "--in-place --key-added", key, status=2).err
    assert Path("in.h5ad").read_bytes() == before


def test_a_map_replaces_an_earlier_one(cli, cells):
    cli(EMBED, "--in-place --key-added mine")
    cli(EMBED, "--in-place --key-added mine --perplexity 7")
    assert anndata.read_h5ad("in.h5ad").uns["mine"]["params"]["perplexity"] == 7


def test_a_folder_whose_name_begins_with_a_tilde(cli, cells):
    Path("~old").mkdir()
    Path("in.h5ad").rename("~old/in.h5ad")
    cli("embed ./~old/in.h5ad -o ./~old/out.h5ad --max-iter 9 --checkpoint ./~old/saved")
    assert len(read_map(str(Path("~old/out.h5ad").absolute()))) == 300


def test_a_link_to_itself(cli):
    Path("in.h5ad").symlink_to("in.h5ad")
    assert "symbolic links" in cli(EMBED, "-o out.h5ad", status=2).err


@pytest.mark.slow
def test_streams_that_nobody_reads(expected):
    reading, writing = os.pipe()
    os.close(reading)
    command = [
        sys.executable,
        "-m",
        "scale_tsne",
        "embed",
        "in.h5ad",
        "--max-iter",
        "30",
        "-o",
        "out.csv",
    ]
    status = subprocess.run(command, stdout=writing, stderr=writing).returncode
    os.close(writing)
    assert status == 0 and read_map("out.csv") == expected


def test_many_names_are_copied_with_progress_and_any_change_in_them_is_seen(
    cli, cells, expected, monkeypatch
):
    monkeypatch.setattr("scale_tsne._io.lazy.NAMES_PER_BLOCK", 100)
    shares = []

    def watch(stage, done, total):
        if stage == "names":
            shares.append(done / total)
        if stage == "layout" and done == total and cells.obs_names[-1] != "another":
            cells.obs_names = [*cells.obs_names[:-1], "another"]
            cells.write_h5ad("in.h5ad")

    watch_reports(monkeypatch, watch)
    assert rescued(cli(EMBED, "-o out.h5ad", status=1).err) == expected
    assert shares == [*(np.arange(0, cells.n_obs, 100) / cells.n_obs), 1]


@pytest.mark.parametrize("name", ["in.h5ad", pytest.param("in.zarr", marks=pytest.mark.slow)])
def test_in_place_replaces_what_we_wrote_and_nothing_else(cli, name):
    adata = scale_tsne.datasets.simulated_counts(200, 100, n_batches=2)
    theirs = adata.obsm["X_pca_harmony"] = np.ones((200, 4))
    scale_tsne.write(name, adata)
    for flags in (
        "--correct batch --islands",
        "--correct batch --quality",
        "--n-comps 7 --islands",
    ):
        cli(f"embed {name} --in-place --counts --max-iter 10 {flags}")
    adata = scale_tsne.read(name, backed=False)
    assert adata.obsm["X_pca"].shape[1] == 7 and np.array_equal(adata.obsm["X_pca_harmony"], theirs)
    assert "tsne_harmony" not in adata.uns and {"tsne_island", "tsne_quality"} <= set(adata.obs)
    adata.obsm["X_pca"] = theirs
    scale_tsne.write(name, adata)
    assert "obsm['X_pca']" in cli(f"embed {name} --in-place --counts", status=2).err


def test_a_lineage_is_corrected_as_its_study_was_unless_that_is_declined(cli):
    scale_tsne.datasets.simulated_counts(400, 100, n_batches=2).write_h5ad("in.h5ad")
    cli("embed in.h5ad --counts --correct batch --max-iter 10 -o study.h5ad")
    lineage = (
        "embed study.h5ad --counts --cells cell_type=Monocyte --max-iter 10 "
        "--perplexity 5 -o part.h5ad"
    )
    assert "--no-correct declines" in cli(lineage).out
    assert anndata.read_h5ad("part.h5ad").uns["tsne"]["params"]["use_rep"] == "X_pca_harmony"
    cli(lineage, "--no-correct")
    assert anndata.read_h5ad("part.h5ad").uns["tsne"]["params"]["use_rep"] == "X_pca_unit"
