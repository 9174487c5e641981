"""The shell and a workflow take paths and refuse input as Python does."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(cli):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.normal(2, 1, (200, 4)), columns=["CD3", "CD4", "CD8", "CD19"])
    cells.assign(DAPI=rng.normal(9000, 2000, 200)).to_csv("cells.csv", index=False)


@pytest.mark.parametrize("flags", ["", "--leiden 1", "--downsample 100"])
def test_the_shell_names_a_dominant_column_and_its_flags(cli, table, flags):
    refusal = " ".join(cli("embed cells.csv -o map.h5ad", flags, status=2).err.split())
    assert "lies in 'DAPI'" in refusal and "--exclude-columns" in refusal
    assert not Path("map.h5ad").exists()
    cli("embed cells.csv -o map.h5ad --max-iter 1 --use-rep X", flags)


def test_a_workflow_names_a_dominant_column(cli, table):
    Path("job.yaml").write_text("version: 1\ninput: {path: cells.csv}\noutput: {path: map.h5ad}\n")
    assert "'DAPI'" in cli("run job.yaml", status=2).err


def test_a_relative_and_an_absolute_path_save_the_same(cli, table):
    saved = []
    for path in ("./cells.csv", Path("cells.csv").resolve()):
        cli("embed", [path], "-o map.h5ad --max-iter 1 --exclude-columns DAPI")
        saved.append(anndata.read_h5ad("map.h5ad"))
    relative, absolute = saved
    pd.testing.assert_frame_equal(relative.obs, absolute.obs)
    np.testing.assert_equal(relative.uns["inputs"], absolute.uns["inputs"])
