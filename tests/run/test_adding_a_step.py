"""The one file that the architecture names is a whole step, in the shell and in workflows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from workflow_tools import write_workflow

import scale_tsne

EXAMPLE = Path(__file__).parents[2] / "examples" / "depth.py"

# The command, with one more folder in which it finds steps. It takes several lines at once.
COMMANDS = """
import sys
from scale_tsne._steps import optional
optional.__path__.append("steps")
from scale_tsne._run.shell.app import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as end:
        print("status", end.code, "of", line, flush=True)
"""
EMBED = "embed in.h5ad --counts --n-comps 5 --max-iter 5"
LINES = {
    "help": "embed --help",
    "small": f"{EMBED} --depth a.csv --depth-below 900 -o small.h5ad --small --report page.html",
    "csv": f"{EMBED} --depth b.csv --depth-below 900 -o map.csv",
    "markers": f"{EMBED} --markers m.csv --markers-groupby depth --depth c.csv -o marked.h5ad",
    "workflow": "run flows/flow.yaml",
    "onto the input": "embed in.csv --counts --depth in.csv -o out.h5ad",
    "onto an output": f"{EMBED} --depth same.csv -o same.csv",
    "bad value": f"{EMBED} --depth d.csv --depth-below few -o out.h5ad",
    "taken key": f"{EMBED} --depth d.csv --leiden 1 --leiden-key-added depth -o out.h5ad",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("step")
    (folder / "steps").mkdir()
    shutil.copy(EXAMPLE, folder / "steps")
    counts = np.random.default_rng(0).poisson(np.linspace(5, 25, 200)[:, None], (200, 60))
    adata = ad.AnnData(counts.astype(np.float32))
    scale_tsne.write(folder / "in.h5ad", adata)
    adata.to_df().add_prefix("G").to_csv(folder / "in.csv", index=False)
    sections = {"counts": {"n_comps": 5}, "tsne": {"max_iter": 5}, "input": "../in.h5ad"}
    write_workflow(folder / "flows", depth={"path": "tables/d.csv", "below": 900}, **sections)
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    """For each line, its exit status and all that it printed."""
    output = subprocess.run(
        [sys.executable, "-c", COMMANDS, *LINES.values()],
        cwd=folder,
        env=os.environ | {"COLUMNS": "200"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ).stdout
    parts = re.findall(r"(.*?)status (\d+) of [^\n]*\n", output, re.S)
    assert len(parts) == len(LINES), output
    return {name: (int(status), text) for name, (text, status) in zip(LINES, parts, strict=True)}


@pytest.fixture(scope="module")
def truth(folder):
    totals = ad.read_h5ad(folder / "in.h5ad").X.sum(axis=1)
    return np.where(totals < 900, "shallow", "deep").tolist()


def test_it_has_flags(printed):
    _, text = printed["help"]
    assert "Mark the shallow cells" in text and "The least total of a deep cell" in text


def test_its_column_and_table_reach_every_output(folder, printed, truth):
    assert [printed[name][0] for name in ("small", "csv", "workflow")] == [0, 0, 0], printed
    assert ad.read_h5ad(folder / "small.h5ad").obs["depth"].tolist() == truth
    assert pd.read_csv(folder / "map.csv")["depth"].tolist() == truth
    assert ad.read_h5ad(folder / "flows" / "out.h5ad").obs["depth"].tolist() == truth
    sizes = {"deep": truth.count("deep"), "shallow": truth.count("shallow")}
    for table in ("a.csv", "b.csv", "flows/tables/d.csv"):
        assert pd.read_csv(folder / table, index_col="depth")["cells"].to_dict() == sizes


def test_the_report_tells_of_it(folder, printed):
    page = (folder / "page.html").read_text(encoding="utf-8")
    assert "Cells with fewer than 900 counts were called shallow." in page
    assert "depth: 2 groups" in page and "Coloured by depth." in page


def test_a_step_that_reads_its_column_runs_after_it(folder, printed):
    assert printed["markers"][0] == 0, printed["markers"]
    assert set(pd.read_csv(folder / "m.csv")["cluster"]) == {"deep", "shallow"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("onto the input", "in.csv is an input"),
        ("onto an output", "Two outputs both name"),
        ("bad value", "--depth-below 'few' should be a valid integer"),
        ("taken key", "Choose another --leiden-key-added"),
    ],
)
def test_its_paths_and_keys_are_checked(printed, line, words):
    status, text = printed[line]
    assert status == 2 and words in text
